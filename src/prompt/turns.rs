//! One attempt of a prompt agent: the model, its tools, the model again, until it answers.
//!
//! It keeps nothing of its own. After a crash the next attempt makes the same requests in the same order, and the task
//! answers those that had finished from its log.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::{Prompter, conversation::Conversation, extract, shape::Shape, toolbox::Toolbox};
use crate::{
    engine::{Acting, Answer, Payer},
    gateway::{self, CallError, Dialect, ModelRequest, Output},
    plan::{PromptAgent, Schema},
    task::Assignment,
    types::{Code, Fault, Json, object},
};

struct Attempt<'a> {
    prompter: &'a Prompter,
    assignment: &'a Assignment,
    agent: &'a PromptAgent,
    acting: Acting,
}

pub async fn run(prompter: &Prompter, assignment: &Assignment, agent: &PromptAgent) -> Result<Answer, Fault> {
    let name = &assignment.agent;
    if assignment.declared.is_some() {
        patiently(prompter, || prompter.engine.check_new_agents(vec![name])).await?;
    }
    Attempt { prompter, assignment, agent, acting: Acting { attempt: assignment.id.clone(), agent: name.clone() } }
        .run()
        .await
}

/// Bears with a database that is briefly away or busy, as an SDK would. The attempt's cancellation ends the wait.
pub async fn patiently<T, F: Future<Output = Result<T, Fault>>>(
    prompter: &Prompter,
    ask: impl Fn() -> F,
) -> Result<T, Fault> {
    loop {
        if prompter.engine.stopping.is_cancelled() {
            // Another run of a node takes the attempt up. It has not failed.
            std::future::pending::<()>().await;
        }
        match ask().await {
            Err(fault) if matches!(fault.code, Code::Unavailable | Code::Overloaded) => {
                tokio::time::sleep(fault.retry_after.unwrap_or(Duration::from_millis(200))).await
            }
            result => return result,
        }
    }
}

/// What is sent with the conversation.
struct Terms {
    tools: Option<Json>,
    format: Option<Json>,
}

/// How a model call ended, if asking again would not change it.
enum Reply {
    Given(Json),
    /// With the provider's status.
    Refused(u16, Fault),
}

impl Attempt<'_> {
    async fn run(&self) -> Result<Answer, Fault> {
        let Attempt { prompter, assignment, agent, acting } = self;
        let mode = prompter.gateway.catalog().structured_output(&agent.model)?;
        let mut toolbox = Toolbox::gather(prompter, assignment, agent).await?;
        if !toolbox.withheld.is_empty() {
            self.note("tools.withheld", object! {"tools": toolbox.withheld}).await?;
        }
        let mut schemas = self.schemas().map(Schema::source);
        let shape = schemas.next().map(Shape::new);
        let system =
            [Some(agent.prompt.trim().to_owned()), shape.as_ref().map(|shape| shape.instruction(schemas.next()))];
        let mut conversation = Conversation::new(system.into_iter().flatten(), &assignment.message.payload.json());
        assignment.feedback.iter().for_each(|feedback| conversation.add_feedback(feedback));
        // Many providers call no tools when made to answer in JSON. So an agent that has tools is at first only asked
        // to, and the provider's mode is kept for when that has not been enough.
        let mut format = shape.as_ref().and_then(|shape| shape.response_format(mode));
        let mut reserve = format.take_if(|_| toolbox.offer().is_some());
        let mut terms = Terms { tools: None, format };

        let most = agent.max_turns.unwrap_or(PromptAgent::MAX_TURNS);
        for turn in 1..=most {
            terms.tools = toolbox.offer();
            if let Some(budget) = agent.context_tokens
                && let Some(detail) = conversation.fit(budget, terms.tools.as_ref())?
            {
                self.note("context.trimmed", detail).await?;
            }
            let reply = match self.ask(&conversation, &mut terms).await? {
                Reply::Given(reply) => reply,
                Reply::Refused(_, fault) => return Ok(Answer::Failure { fault, fatal: true }),
            };
            let gateway::Answer { text, finish_reason, tool_calls } = gateway::Answer::of(&reply);
            let (said, is_cut) = (extract::without_thoughts(&text), finish_reason == "length");
            match tool_calls {
                // Half a text may be of use. Half a value or half a call is not.
                _ if is_cut && (shape.is_some() || said.is_empty() || tool_calls.is_some()) => {
                    let why = "the answer was cut short by max_tokens; give a shorter one";
                    return Ok(Answer::Unusable(said.into(), why.into()));
                }
                None if said.is_empty() => return Ok(Answer::Unusable(String::new(), "the answer is empty".into())),
                None => {
                    let output = shape
                        .as_ref()
                        .map_or(Ok(Json::of(said)), |shape| extract::json(said).map(|json| shape.unwrap(json)));
                    if turn < most && reserve.is_some() && !output.as_ref().is_ok_and(|output| self.fits(output)) {
                        conversation.add_reminder(said);
                        terms.format = reserve.take();
                        continue;
                    }
                    if is_cut {
                        self.note("reply.truncated", object! {"max_tokens": agent.max_tokens}).await?;
                    }
                    return Ok(match output {
                        Ok(output) => Answer::Output(output.text().into(), Default::default()),
                        Err(error) => Answer::Unusable(said.into(), format!("the answer is not JSON: {error}")),
                    });
                }
                // Nobody would read their results.
                Some(_) if turn == most => {}
                Some(calls) => {
                    // As the provider sent it where that is possible, since some need their own fields back.
                    let asked =
                        reply.get("choices").and_then(|choices| choices.as_list()?.first()?.get("message")).cloned();
                    let asked =
                        asked.unwrap_or_else(|| object! {"role": "assistant", "content": text, "tool_calls": calls});
                    let results = toolbox.run(prompter, acting, calls.as_list().unwrap_or_default(), turn).await?;
                    conversation.add_turn([asked].into_iter().chain(results).collect());
                }
            }
        }
        Err(Code::BoundReached.because(format!("max_turns ({most}) was reached, and the model still calls tools")))
    }

    /// The step's, then the agent's.
    fn schemas(&self) -> impl Iterator<Item = &Schema> {
        self.assignment.schema.as_deref().into_iter().chain(self.agent.output_schema.as_deref())
    }

    fn fits(&self, output: &Json) -> bool {
        self.schemas().all(|schema| schema.issues(output).is_ok_and(|issues| issues.is_empty()))
    }

    async fn note(&self, kind: &'static str, detail: Json) -> Result<(), Fault> {
        patiently(self.prompter, || self.prompter.engine.note(&self.acting, kind, detail.clone())).await
    }

    /// Providers' modes take only some schemas. If the format is refused, the prompt and the check do its work.
    async fn ask(&self, conversation: &Conversation, terms: &mut Terms) -> Result<Reply, Fault> {
        loop {
            let fields = [
                ("model", Some(Json::of(&self.agent.model))),
                ("messages", Some(conversation.messages())),
                ("tools", terms.tools.clone()),
                ("tool_choice", terms.tools.as_ref().and(terms.format.as_ref()).map(|_| Json::of("none"))),
                ("response_format", terms.format.clone()),
                ("temperature", self.agent.temperature.as_ref().map(Json::of)),
                ("max_tokens", self.agent.max_tokens.as_ref().map(Json::of)),
                ("stream", Some(Json::of(&true))),
            ];
            let body = Json::map(fields.iter().filter_map(|(key, value)| Some((*key, value.as_ref()?))));
            self.prompter.engine.limits.check_payload("the request to the model", &body)?;
            match patiently(self.prompter, || self.call(body.clone())).await? {
                Reply::Refused(400 | 422, _) if terms.format.take().is_some() => {}
                reply => return Ok(reply),
            }
        }
    }

    async fn call(&self, body: Json) -> Result<Reply, Fault> {
        let Assignment { id, agent, owner, message, .. } = self.assignment;
        let mut outputs = self.prompter.gateway.call(ModelRequest {
            payer: Payer { attempt: Some((id.clone(), agent.clone())), owner: owner.clone() },
            deadline: Instant::now() + message.deadline.unwrap_or_default().since(SystemTime::now().into()),
            dialect: Dialect::Chat,
            translate: true,
            body,
            headers: Default::default(),
        });
        loop {
            match outputs.recv().await.ok_or_else(crate::engine::stopping)? {
                // The gateway has shown it to whoever watches.
                Ok(Output::Frame(_)) => {}
                Ok(Output::Done(completion)) => return Ok(Reply::Given(completion.body)),
                Err(CallError { fault, refusal: Some((status @ (400..=404 | 413 | 422), _)) }) => {
                    return Ok(Reply::Refused(status, fault));
                }
                Err(error) => return Err(error.fault),
            }
        }
    }
}
