//! What a prompt agent's model may call: granted tools, its delegates, memory, and the rest of a long result.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde_json::json;
use smol_str::format_smolstr;

use super::{Prompter, conversation::as_text, shape::Shape, turns::patiently};
use crate::{
    engine::{Acting, Author, Engine},
    plan::{PromptAgent, Schema},
    task::{Assignment, Change, Outcome},
    tools::{ToolCall, fits},
    types::{Code, Fault, Json, Layer, Name, check_key, object, shorten},
};

/// How much of a result the model gets at once, unless its context is small.
const PIECE_BYTES: usize = 16_000;
const READ_MORE: &str = "read_more";
/// After a restart, how long delegates have to come back. The model must be told of them what it was told before.
const RETURN_WITHIN: Duration = Duration::from_secs(3);

pub struct Toolbox {
    /// By the names that the model knows, each with its entry in a request's `tools`.
    entries: IndexMap<String, (Entry, Json)>,
    /// Those of the agent's `tools` that do not exist, or that it is not granted.
    pub withheld: Vec<Name>,
    long_results: Vec<String>,
    context_tokens: Option<u32>,
}

enum Entry {
    Tool(Name),
    Delegate(Name, Shape),
    Memory(Name, Arc<Schema>),
    ReadMore,
}

impl Toolbox {
    pub async fn gather(prompter: &Prompter, assignment: &Assignment, agent: &PromptAgent) -> Result<Self, Fault> {
        let mut this = Self {
            entries: IndexMap::new(),
            withheld: Vec::new(),
            long_results: Vec::new(),
            context_tokens: agent.context_tokens,
        };
        let tools = prompter.tools.list(Some(&assignment.agent), &agent.tools).await?;
        for tool in &tools {
            this.add(&tool.name, &tool.description, &tool.source, Entry::Tool(tool.name.clone()));
        }
        for name in
            PromptAgent::MEMORY_TOOLS.into_iter().filter(|name| agent.tools.iter().any(|pattern| fits(pattern, name)))
        {
            let (description, source) = describe_memory(name);
            let schema = Schema::compile(&source).map_err(|why| Code::Internal.because(why))?;
            this.add(name, description, &source, Entry::Memory(name.into(), Arc::new(schema)));
        }
        let offered = || tools.iter().map(|tool| tool.name.as_str()).chain(PromptAgent::MEMORY_TOOLS);
        this.withheld =
            agent.tools.iter().filter(|pattern| !offered().any(|name| fits(pattern, name))).cloned().collect();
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

    /// Providers take up to 64 ASCII letters, digits, `_` and `-` in a name.
    fn add(&mut self, name: &str, description: &str, parameters: &Json, entry: Entry) -> String {
        let mut name: String =
            name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).take(58).collect();
        while self.entries.contains_key(&name) {
            name = format!("{name}{}", self.entries.len());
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
        calls: &[Json],
        turn: u32,
    ) -> Result<Vec<Json>, Fault> {
        // So that one turn's results take about a third of the context at most.
        let room = self
            .context_tokens
            .map_or(PIECE_BYTES, |tokens| (tokens as usize / 2 / calls.len().max(1)).clamp(64, PIECE_BYTES));
        let mut messages = Vec::new();
        for (place, call) in calls.iter().enumerate() {
            let part =
                |key| call.get("function").and_then(|function| function.get(key)).map(as_text).unwrap_or_default();
            let id = format_smolstr!("{turn}.{place}");
            let content = match self.call(prompter, acting, (id, part("name"), part("arguments")), room).await {
                Ok(content) => content,
                // The model can do nothing about these.
                Err(fault) if matches!(fault.code, Code::StaleAttempt | Code::BoundReached | Code::BudgetExhausted) => {
                    return Err(fault);
                }
                Err(fault) => {
                    format!("Error ({}): {}", fault.code.as_str(), shorten(&fault.message, room.max(500)))
                }
            };
            messages.push(object! {"role": "tool", "tool_call_id": call.get("id"), "content": content});
        }
        Ok(messages)
    }

    async fn call(
        &mut self,
        prompter: &Prompter,
        acting: &Acting,
        (id, name, arguments): (Name, &str, &str),
        room: usize,
    ) -> Result<String, Fault> {
        let names = || self.entries.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        // A prompt that speaks of `memory.put` leads a model to use that name.
        let mut entries = self.entries.values();
        let by_own_name =
            || entries.find(|(entry, _)| matches!(entry, Entry::Tool(own) | Entry::Memory(own, _) if own == name));
        let Some((entry, _)) = self.entries.get(name).or_else(by_own_name) else {
            let fault =
                Code::NotFound.because(format!("there is no tool {:?}; you have: {}", shorten(name, 200), names()));
            return Err(patiently(prompter, || prompter.tools.refuse(acting, name, fault.clone())).await?);
        };
        let arguments = if arguments.trim().is_empty() { "{}" } else { arguments };
        let arguments =
            prompter.engine.limits.admit("the text of the arguments", arguments.into(), Code::InvalidArgument)?;
        let call = |name: &Name| ToolCall { id: id.clone(), name: name.clone(), arguments: arguments.clone() };
        let outcome = match entry {
            Entry::ReadMore => return self.read_more(&arguments, room),
            Entry::Tool(name) => Some(patiently(prompter, || prompter.tools.call(acting.clone(), call(name))).await?.1),
            Entry::Delegate(agent, shape) => {
                let message = (id.clone(), agent.clone(), shape.unwrap(arguments.clone()));
                patiently(prompter, || prompter.engine.message(&acting.attempt, message.clone(), (true, None, None)))
                    .await?
                    .1
            }
            // Recorded like any tool's, so that a later attempt reads what this one read.
            Entry::Memory(name, schema) => {
                schema.require(&arguments, Code::InvalidArgument, "the arguments miss the tool's schema")?;
                let record = || {
                    let (engine, author, writes) = (prompter.engine.clone(), acting.clone(), name == "memory.put");
                    let run = move |arguments| use_memory(engine.clone(), author.clone(), writes, arguments);
                    prompter.tools.record(acting.clone(), call(name), (false, Duration::from_secs(60)), run)
                };
                Some(patiently(prompter, record).await?.1)
            }
        };
        if let Some(failure) = outcome.as_ref().and_then(Outcome::failure) {
            return Err(failure.code.because(as_text(&failure.message.json())));
        }
        let output = outcome.as_ref().and_then(Outcome::output).map_or_else(Json::null, |output| output.json());
        if as_text(&output).len() <= room {
            return Ok(as_text(&output).into());
        }
        self.long_results.push(as_text(&output).into());
        Ok(self.piece(self.long_results.len(), 0, room))
    }

    fn read_more(&mut self, arguments: &Json, room: usize) -> Result<String, Fault> {
        let number = |key| usize::try_from(arguments.get(key)?.as_i64()?).ok();
        let place =
            number("result").filter(|result| (1..=self.long_results.len()).contains(result)).zip(number("offset"));
        let (result, offset) =
            place.ok_or_else(|| Code::InvalidArgument.because("give `result` and `offset` as the cut result did"))?;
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

fn describe_memory(tool: &str) -> (&'static str, Json) {
    let layer = json!({"type": "string", "enum": Layer::NAMES, "description": "By default, working."});
    let mut schema =
        json!({"type": "object", "properties": {"key": {"type": "string"}, "layer": layer}, "required": ["key"]});
    if tool == "memory.get" {
        return ("Reads a key of the memory that the team shares.", Json::of(&schema));
    }
    schema["properties"]["value"] = json!({"description": "Any JSON value."});
    schema["properties"]["if_version"] =
        json!({"type": "integer", "description": "Writes only if the key still has this version."});
    schema["required"] = json!(["key", "value"]);
    ("Writes a key of the memory that the team shares.", Json::of(&schema))
}

async fn use_memory(engine: Engine, acting: Acting, writes: bool, arguments: Json) -> Result<Json, Fault> {
    let key = check_key(arguments.get("key").map(as_text).unwrap_or_default())?;
    let layer = arguments.get("layer").and_then(|layer| as_text(layer).parse().ok()).unwrap_or(Layer::Working);
    if !writes {
        let (value, version) = engine.recall(acting.attempt, layer, key).await?.unzip();
        return Ok(object! {"value": value, "version": version.unwrap_or(0)});
    }
    let if_version = arguments.get("if_version").and_then(Json::as_i64);
    let change = Change { layer, key, value: arguments.get("value").cloned(), if_version, request: Name::default() };
    Ok(object! {"version": engine.remember(Author::Attempt(acting.attempt, acting.agent), change).await?})
}

/// Each one's description and input schema.
async fn describe_delegates(
    prompter: &Prompter,
    assignment: &Assignment,
    agent: &PromptAgent,
) -> Result<Vec<(String, Option<Json>)>, Fault> {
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
