//! What a prompt agent's model may call: granted tools, its delegates, memory, and the rest of a long result.

use std::{sync::Arc, time::Duration};

use indexmap::{IndexMap, IndexSet};
use ripieno_core::{Code, Digest, Error, Json, Name, object, shorten};
use ripieno_machine::task::{Assignment, CallKind, Outcome, Request, ToolInvocation, ToolPolicy};
use ripieno_plan::{PromptAgent, Schema, is_code_tool};
use serde_json::json;
use smol_str::format_smolstr;

use super::{Prompter, code_tools, memory_tools, readable::readable, results::Shown, shape::Shape, turns::patiently};
use crate::{
    agents::mcp::{CallFailure, ToolCall, fits},
    gateway::{self, Content, Message, Part},
    runtime::Acting,
};

/// How much of a result the model gets at once, unless its context is small.
const PIECE_BYTES: usize = 16_000;
/// Reading a key again, or giving it the same value again, does no harm.
const MEMORY_POLICY: ToolPolicy =
    ToolPolicy { confirm: false, is_idempotent: true, has_effects: false, timeout: Duration::from_secs(60) };
const READ_MORE: &str = "read_more";
/// After a restart, how long delegates have to come back. The model must be told of them what it was told before.
const RETURN_WITHIN: Duration = Duration::from_secs(3);

pub struct Toolbox {
    /// By the names that the model knows, each with its entry in a request's `tools`.
    entries: IndexMap<String, (Entry, Json)>,
    long_results: IndexSet<String>,
    context_tokens: Option<u32>,
}

enum Entry {
    Tool(Name),
    Delegate(Name, Shape),
    Memory(Name, Arc<Schema>),
    ReadMore,
}

impl Toolbox {
    /// Fails if any of the agent's `tools` cannot be offered, as a model that lacks a tool may claim to have used it.
    pub async fn gather(prompter: &Prompter, assignment: &Assignment, agent: &PromptAgent) -> Result<Self, Error> {
        let mut this =
            Self { entries: IndexMap::new(), long_results: IndexSet::new(), context_tokens: agent.context_tokens };
        let unlisted = |error: Error| {
            error.within(format!(
                "agent {:?} cannot run without its tools {}",
                assignment.agent,
                agent.tools.join(", ")
            ))
        };
        let mut tools = prompter.tools.list(Some(&assignment.agent), &agent.tools).await.map_err(unlisted)?;
        tools.extend(code_tools::find(prompter, agent).await.map_err(unlisted)?.into_iter().map(Arc::new));
        for tool in &tools {
            this.add(&tool.name, &tool.description, &tool.source, Entry::Tool(tool.name.clone()));
        }
        for name in
            PromptAgent::MEMORY_TOOLS.into_iter().filter(|name| agent.tools.iter().any(|pattern| fits(pattern, name)))
        {
            let (description, source) = memory_tools::describe(name);
            let schema = Schema::compile(&source).map_err(|why| Code::Internal.error(why))?;
            this.add(name, description, &source, Entry::Memory(name.into(), Arc::new(schema)));
        }
        let offered = || tools.iter().map(|tool| tool.name.as_str()).chain(PromptAgent::MEMORY_TOOLS);
        if let Some(pattern) = agent.tools.iter().find(|pattern| !offered().any(|name| fits(pattern, name))) {
            return Err(missing_tool(prompter, &assignment.agent, pattern).await);
        }
        for (name, (description, schema)) in
            agent.delegates.iter().zip(describe_delegates(prompter, assignment, agent).await?)
        {
            let shape = Shape::new(&schema.unwrap_or_else(|| object! {"description": "What it is to work on."}));
            let (description, parameters) =
                (format!("Asks the agent {name:?}, and gives its answer. {description}"), shape.schema.clone());
            this.add(&format!("ask_{name}"), description.trim(), &parameters, Entry::Delegate(name.clone(), shape));
        }
        Ok(this)
    }

    /// Providers take up to 64 ASCII letters, digits, `_` and `-` in a name, and some no digit first. A name that
    /// loses more than its dots ends in a digest of the real one, which the description then gives.
    fn add(&mut self, real: &str, description: &str, parameters: &Json, entry: Entry) -> String {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        let (mut name, mut description) = (real.replace('.', "_"), description.to_owned());
        let is_valid = name.len() <= 64 && name.chars().all(is_allowed) && name.starts_with(char::is_alphabetic);
        if !is_valid || self.entries.contains_key(&name) {
            let words: Vec<_> = name.split(|c| c == '_' || !is_allowed(c)).filter(|word| !word.is_empty()).collect();
            let stem = words.join("_");
            let stem = if stem.starts_with(char::is_alphabetic) { stem } else { format!("tool{stem}") };
            name = format!("{stem:.55}_{:.8}", Digest::of(&[real.as_bytes()]).to_string());
            description = format!("{real}: {description}");
        }
        let offer = object! {"type": "function", "function": object! {"name": name, "description": description, "parameters": parameters}};
        self.entries.insert(name.clone(), (entry, offer));
        name
    }

    pub fn offer(&self) -> Option<Json> {
        (!self.entries.is_empty()).then(|| Json::list(self.entries.values().map(|(_, offer)| offer)))
    }

    /// Makes a turn's calls in order, and returns a message for each. A mistake goes back to the model.
    pub async fn run(
        &mut self,
        prompter: &Prompter,
        acting: &Acting,
        calls: &[gateway::ToolCall],
        turn: u32,
    ) -> Result<Vec<Message>, Error> {
        // So that one turn's results take about a third of the context at most.
        let room = self
            .context_tokens
            .map_or(PIECE_BYTES, |tokens| (tokens as usize / 2 / calls.len().max(1)).clamp(64, PIECE_BYTES));
        let mut messages = Vec::new();
        for (place, call) in calls.iter().enumerate() {
            let id = format_smolstr!("{turn}.{place}");
            let Shown { text, images } = match self.call(prompter, acting, id, call, room).await {
                Ok(shown) => shown,
                // The model can do nothing about these.
                Err(error) if matches!(error.code, Code::StaleAttempt | Code::BoundReached | Code::BudgetExhausted) => {
                    return Err(error);
                }
                Err(error) => Shown::text(
                    self.first_piece(format!("Error ({}): {}", error.code.as_str(), error.message), room.max(500)),
                ),
            };
            let content = match (text.is_empty(), images.is_empty()) {
                (_, true) => Content::Text(text),
                (true, false) => Content::Parts(images),
                (false, false) => Content::Parts([Part::text(text)].into_iter().chain(images).collect()),
            };
            messages.push(Message::tool_result(call, content));
        }
        Ok(messages)
    }

    async fn call(
        &mut self,
        prompter: &Prompter,
        acting: &Acting,
        id: Name,
        asked: &gateway::ToolCall,
        room: usize,
    ) -> Result<Shown, Error> {
        let (name, arguments) = (asked.name.as_str(), asked.arguments.as_str());
        let names = || self.entries.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        // A prompt that speaks of `memory.put` leads a model to use that name.
        let mut entries = self.entries.values();
        let by_own_name =
            || entries.find(|(entry, _)| matches!(entry, Entry::Tool(own) | Entry::Memory(own, _) if own == name));
        let Some((entry, _)) = self.entries.get(name).or_else(by_own_name) else {
            let error =
                Code::NotFound.error(format!("there is no tool {:?}; you have: {}", shorten(name, 200), names()));
            return Err(patiently(prompter, || prompter.tools.refuse(acting, name, error.clone())).await?);
        };
        let arguments = if arguments.trim().is_empty() { "{}" } else { arguments };
        let arguments =
            prompter.engine.limits.admit("the text of the arguments", arguments.into(), Code::InvalidArgument)?;
        let call = |name: &Name| ToolCall {
            id: id.clone(),
            place: Default::default(),
            name: name.clone(),
            arguments: arguments.clone(),
        };
        let outcome = match entry {
            Entry::ReadMore => return self.read_more(&arguments, room).map(Shown::text),
            Entry::Tool(name) if is_code_tool(name) => {
                Some(patiently(prompter, || prompter.tools.call_listed(acting.clone(), call(name))).await?.1)
            }
            Entry::Tool(name) => Some(patiently(prompter, || prompter.tools.call(acting.clone(), call(name))).await?.1),
            Entry::Delegate(agent, shape) => {
                let kind = CallKind::Message { wait: true, priority: None, reply_to: None };
                let input = shape.unwrap(arguments.clone());
                let message = Request::new(id.clone(), Default::default(), agent.clone(), input, kind);
                patiently(prompter, || prompter.engine.child(&acting.attempt, message.clone(), ())).await?.1
            }
            // Recorded like any tool's, so that a later attempt reads what this one read.
            Entry::Memory(name, schema) => {
                schema.require(&arguments, Code::InvalidArgument, "the arguments miss the tool's schema")?;
                let record = || {
                    let (engine, author, tool) = (prompter.engine.clone(), acting.clone(), name.clone());
                    let run = move |call: ToolInvocation| {
                        let using = memory_tools::run(engine.clone(), author.clone(), tool.clone(), call.arguments);
                        async move { using.await.map_err(CallFailure::Failed) }
                    };
                    prompter.tools.record(acting.clone(), call(name), MEMORY_POLICY, run)
                };
                Some(patiently(prompter, record).await?.1)
            }
        };
        if let Some(failure) = outcome.as_ref().and_then(Outcome::failure) {
            return Err(failure.code.error(readable(&failure.message.json())));
        }
        let output = outcome.as_ref().and_then(Outcome::output).map_or_else(Json::null, |output| output.json());
        let mut shown =
            if matches!(entry, Entry::Tool(_)) { Shown::of_mcp(&output) } else { Shown::text(readable(&output)) };
        shown.text = self.first_piece(shown.text, room);
        Ok(shown)
    }

    /// The rest of a long text is kept for the model to ask for.
    fn first_piece(&mut self, text: String, room: usize) -> String {
        if text.len() <= room {
            return text;
        }
        // The same result is shown in the same words, so that a repeated call can be told.
        let (index, _) = self.long_results.insert_full(text);
        self.piece(index + 1, 0, room)
    }

    fn read_more(&mut self, arguments: &Json, room: usize) -> Result<String, Error> {
        let number = |key| usize::try_from(arguments.get(key)?.as_i64()?).ok();
        let place =
            number("result").filter(|result| (1..=self.long_results.len()).contains(result)).zip(number("offset"));
        let (result, offset) =
            place.ok_or_else(|| Code::InvalidArgument.error("give `result` and `offset` as the cut result did"))?;
        Ok(self.piece(result, offset, room))
    }

    fn piece(&mut self, result: usize, offset: usize, room: usize) -> String {
        let reader =
            self.entries.iter().find(|(_, (entry, _))| matches!(entry, Entry::ReadMore)).map(|(name, _)| name.clone());
        let reader = reader.unwrap_or_else(|| {
            let number = json!({"type": "integer"});
            let parameters = json!({"type": "object", "properties": {"result": number, "offset": number}, "required": ["result", "offset"]});
            self.add(READ_MORE, "Reads on in a result that was cut.", &Json::of(&parameters), Entry::ReadMore)
        });
        let text = &self.long_results[result - 1];
        let start = text.floor_char_boundary(offset);
        let end = text.floor_char_boundary(start + room);
        let rest = format!(
            "\n[Cut at byte {end} of {}. For more, call {reader} with {{\"result\": {result}, \"offset\": {end}}}.]",
            text.len()
        );
        format!("{}{}", &text[start..end], if end < text.len() { &rest } else { "" })
    }
}

/// Why an entry of an agent's `tools` gives it none.
async fn missing_tool(prompter: &Prompter, agent: &Name, pattern: &Name) -> Error {
    let exists = prompter.tools.list(None, std::slice::from_ref(pattern)).await.map(|tools| !tools.is_empty());
    let lists = format!("agent {agent:?} lists the tool {pattern:?}");
    if exists.unwrap_or(true) {
        let advice = format!("add {pattern:?} to allow_tools under [agents.{agent:?}] in the server's config");
        Code::PermissionDenied.error(format!("{lists}, which it is not granted; {advice}"))
    } else {
        Code::NotFound.error(format!("{lists}, which does not exist; `ripieno tool list` shows those that do"))
    }
}

/// Each one's description and input schema.
async fn describe_delegates(
    prompter: &Prompter,
    assignment: &Assignment,
    agent: &PromptAgent,
) -> Result<Vec<(String, Option<Json>)>, Error> {
    let give_up = tokio::time::Instant::now() + RETURN_WITHIN;
    let is_remote = |name| !assignment.colleagues.contains_key(name);
    loop {
        let workers = if agent.delegates.iter().any(is_remote) {
            patiently(prompter, || prompter.engine.store.workers()).await?
        } else {
            Vec::new()
        };
        let describe = |name: &Name| match assignment.colleagues.get(name) {
            Some(declared) => Some((
                declared.description.clone(),
                declared.input_schema.as_ref().map(|schema| schema.source().clone()),
            )),
            None => {
                let served = workers
                    .iter()
                    .filter_map(|worker| Some((worker.connected, worker.agents.iter().find(|row| row.name == *name)?)));
                let (_, newest) = served.max_by_key(|(connected, _)| *connected)?;
                Some((newest.description.clone(), Json::parse(newest.input_schema.clone()).ok()))
            }
        };
        let found: Vec<_> = agent.delegates.iter().map(describe).collect();
        if found.iter().all(Option::is_some) || tokio::time::Instant::now() > give_up {
            return Ok(found.into_iter().map(Option::unwrap_or_default).collect());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
