//! One attempt of a prompt agent: the model, its tools, the model again, until it answers.
//!
//! It keeps nothing of its own. After a crash the next attempt makes the same requests in the same order, and the task
//! answers those that had finished from its log.

use std::time::Duration;

use indexmap::IndexMap;
use ripieno_core::{Code, Error, Json, object};
use ripieno_machine::task::Assignment;
use ripieno_plan::{PromptAgent, Schema};
use tokio::time::Instant;

use super::{Prompter, extract, history::History, shape::Shape, toolbox::Toolbox};
use crate::{
    gateway::{ATTEMPT_DEADLINE, Answered, CallError, Dialect, Ending, Message, Mode, ModelRequest, Output, Reply},
    runtime::{Acting, Answer, Payer},
};

struct Attempt<'a> {
    prompter: &'a Prompter,
    assignment: &'a Assignment,
    agent: &'a PromptAgent,
    acting: Acting,
}

pub async fn run(prompter: &Prompter, assignment: &Assignment, agent: &PromptAgent) -> Result<Answer, Error> {
    let name = &assignment.agent;
    if assignment.declared.is_some() {
        patiently(prompter, || prompter.engine.check_new_agents(vec![name])).await?;
    }
    Attempt { prompter, assignment, agent, acting: Acting { attempt: assignment.id.clone(), agent: name.clone() } }
        .run()
        .await
}

/// Bears with a database that is briefly away or busy, as an SDK would. The attempt's cancellation ends the wait.
pub async fn patiently<T, F: Future<Output = Result<T, Error>>>(
    prompter: &Prompter,
    ask: impl Fn() -> F,
) -> Result<T, Error> {
    loop {
        if prompter.engine.stopping.is_cancelled() {
            // Another run of a node takes the attempt up. It has not failed.
            std::future::pending::<()>().await;
        }
        match ask().await {
            Err(error) if matches!(error.code, Code::Unavailable | Code::Overloaded) => {
                tokio::time::sleep(error.retry_after.unwrap_or(Duration::from_millis(200))).await
            }
            result => return result,
        }
    }
}

/// Fields of a request that an agent's `options` cannot set, in any API's words.
const RESERVED: [&str; 16] = [
    "model",
    "messages",
    "input",
    "system",
    "instructions",
    "tools",
    "functions",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "n_predict",
    "n",
    "stream",
    "stream_options",
    "previous_response_id",
    "conversation",
];

/// What is sent with the conversation.
struct Terms {
    tools: Option<Json>,
    format: Option<Json>,
}

/// How a model call ended, if asking again would not change it.
enum Asked {
    Answered(Box<Answered>),
    /// With the provider's status.
    Refused(u16, Error),
    /// The attempt ends with this.
    Ended(Answer),
}

impl Attempt<'_> {
    async fn run(&self) -> Result<Answer, Error> {
        let Attempt { prompter, assignment, agent, acting } = self;
        if let Some((key, _)) = self.options().find(|(key, _)| RESERVED.contains(&key.to_lowercase().as_str())) {
            let message = format!("the options of agent {:?} cannot set {key:?}; remove it", assignment.agent);
            return Err(Code::InvalidArgument.error(message));
        }
        let mode = prompter.gateway.catalog().structured_output(&agent.model)?;
        let mut toolbox = Toolbox::gather(prompter, assignment, agent).await?;
        let mut schemas = self.schemas().map(Schema::source);
        let shape = schemas.next().map(Shape::new);
        let system =
            [Some(agent.prompt.trim().to_owned()), shape.as_ref().map(|shape| shape.instruction(schemas.next()))];
        let mut history = History::new(system.into_iter().flatten(), &assignment.message.payload.json());
        history.add_examples(super::examples::messages(&agent.examples, shape.as_ref()));
        assignment.feedback.iter().for_each(|feedback| history.add_feedback(feedback));
        // Many providers call no tools when made to answer in JSON. So an agent that has tools is at first only asked
        // to, and the provider's mode is kept for when that has not been enough.
        let mut format = shape.as_ref().and_then(|shape| shape.response_format(mode));
        let mut reserve = format.take_if(|_| toolbox.offer().is_some());
        let mut terms = Terms { tools: None, format };

        let most = agent.max_turns.unwrap_or(PromptAgent::MAX_TURNS);
        for turn in 1..=most {
            terms.tools = toolbox.offer();
            if let Some(budget) = agent.context_tokens
                && let Some(detail) = history.fit(budget, terms.tools.as_ref())?
            {
                self.note("context.trimmed", detail).await?;
            }
            let answered = match self.ask(&history, &mut terms).await? {
                Asked::Answered(answered) => answered,
                Asked::Refused(_, error) => return Ok(Answer::Failure { error, fatal: true }),
                Asked::Ended(answer) => return Ok(answer),
            };
            let Reply { message, ending, .. } = &answered.reply;
            let text = message.content.text();
            let said = text.trim();
            match ending {
                Ending::Length => return self.cut_short(&answered, said, shape.is_some()).await,
                // Nobody would read their results.
                Ending::ToolCalls if turn == most => {}
                Ending::ToolCalls => {
                    let results = toolbox.run(prompter, acting, &message.tool_calls, turn).await?;
                    history.add_turn([message].into_iter().chain(&results).map(Message::to_json).collect());
                }
                _ if said.is_empty() => return Ok(Answer::Unusable(String::new(), "the answer is empty".into())),
                _ => {
                    let found = |shape| extract::answer(said, shape, |value| self.fits(value));
                    let output = shape.as_ref().map_or(Ok(Json::of(said)), found);
                    if turn < most && reserve.is_some() && !output.as_ref().is_ok_and(|output| self.fits(output)) {
                        history.add_reminder(message.to_json());
                        terms.format = reserve.take();
                        continue;
                    }
                    return Ok(match output {
                        Ok(output) => Answer::Output(output.text().into(), Default::default()),
                        Err(why) => Answer::Unusable(said.into(), why.to_string()),
                    });
                }
            }
        }
        Err(Code::BoundReached.error(format!("max_turns ({most}) was reached, and the model still calls tools")))
    }

    /// Half a value is of no use. Half a text is an answer only where somebody chose the cap to bound its length.
    async fn cut_short(&self, answered: &Answered, said: &str, is_json: bool) -> Result<Answer, Error> {
        let Reply { has_reasoned, usage, .. } = answered.reply;
        let is_answer = !is_json && !said.is_empty() && answered.is_cap_chosen;
        if has_reasoned && (!is_answer || usage.reasoning > usage.output / 2) {
            // Telling the model to be shorter would only pay for the same reasoning again.
            return Err(answered.cap_used_up());
        }
        if !is_answer {
            let why = "the answer was cut short by max_tokens; give a shorter one";
            return Ok(Answer::Unusable(said.into(), why.into()));
        }
        self.note("reply.truncated", object! {"max_tokens": self.agent.max_tokens}).await?;
        Ok(Answer::Output(Json::of(said).text().into(), Default::default()))
    }

    fn options(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.agent.options.iter().filter_map(Json::as_map).flatten()
    }

    /// The step's, then the agent's.
    fn schemas(&self) -> impl Iterator<Item = &Schema> {
        self.assignment.schema.as_deref().into_iter().chain(self.agent.output_schema.as_deref())
    }

    fn fits(&self, output: &Json) -> bool {
        self.schemas().all(|schema| schema.issues(output).is_ok_and(|issues| issues.is_empty()))
    }

    async fn note(&self, kind: &'static str, detail: Json) -> Result<(), Error> {
        patiently(self.prompter, || self.prompter.engine.note(&self.acting, kind, detail.clone())).await
    }

    /// Providers' modes take only some schemas. If the format is refused, the prompt and the check do its work.
    async fn ask(&self, history: &History, terms: &mut Terms) -> Result<Asked, Error> {
        let attach = || super::files::attach(&self.prompter.engine, self.assignment, history.messages());
        let (messages, _reserved) = patiently(self.prompter, attach).await?;
        loop {
            let own = [
                ("model", Some(Json::of(&self.agent.model))),
                ("messages", Some(messages.clone())),
                ("tools", terms.tools.clone()),
                ("tool_choice", terms.tools.as_ref().and(terms.format.as_ref()).map(|_| Json::of("none"))),
                ("response_format", terms.format.clone()),
                ("temperature", self.agent.temperature.as_ref().map(Json::of)),
                ("max_tokens", self.agent.max_tokens.as_ref().map(Json::of)),
                ("stream", Some(Json::of(&true))),
            ];
            let mut fields: IndexMap<&str, &Json> =
                own.iter().filter_map(|(key, value)| Some((*key, value.as_ref()?))).collect();
            for (key, value) in self.options() {
                fields.entry(key).or_insert(value);
            }
            let body = Json::map(fields);
            self.prompter.engine.limits.check_payload("the request to the model", &body)?;
            match patiently(self.prompter, || self.call(body.clone())).await? {
                Asked::Refused(400 | 422, _) if terms.format.take().is_some() => {}
                asked => return Ok(asked),
            }
        }
    }

    async fn call(&self, body: Json) -> Result<Asked, Error> {
        let Assignment { id, agent, owner, .. } = self.assignment;
        let mut outputs = self.prompter.gateway.call(ModelRequest {
            payer: Payer { attempt: Some((id.clone(), agent.clone())), owner: owner.clone() },
            deadline: Instant::now() + ATTEMPT_DEADLINE,
            dialect: Dialect::Chat,
            mode: Mode::Conversation,
            body,
            place: Default::default(),
            headers: Default::default(),
            reserved: None,
        });
        loop {
            return match outputs.recv().await.ok_or_else(crate::runtime::stopping)? {
                // The gateway has shown it to whoever watches.
                Ok(Output::StreamEvent(_)) => continue,
                Ok(Output::Done(mut completion)) => Ok(Asked::Answered(Box::new(completion.take_answer()?))),
                Err(CallError { inner: error, refusal: Some((status @ (400..=404 | 413 | 422), _)), .. }) => {
                    Ok(Asked::Refused(status, error))
                }
                Err(CallError { inner: error, is_final: true, .. }) => {
                    Ok(Asked::Ended(Answer::Failure { error, fatal: true }))
                }
                Err(CallError { inner: error, .. }) if error.code == Code::InvalidOutput => {
                    Ok(Asked::Ended(Answer::Unusable(String::new(), error.message)))
                }
                Err(error) => Err(error.inner),
            };
        }
    }
}
