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
    plan::PromptAgent,
    task::Assignment,
    types::{Code, Fault, Json, object},
};

struct Attempt<'a> {
    prompter: &'a Prompter,
    assignment: &'a Assignment,
    agent: &'a PromptAgent,
    acting: Acting,
}

pub async fn run(prompter: &Prompter, assignment: &Assignment) -> Result<Answer, Fault> {
    let name = &assignment.agent;
    if assignment.declared.is_some() {
        patiently(prompter, || prompter.engine.check_new_agents(vec![name])).await?;
    }
    let agent = assignment.declared.as_ref().or_else(|| prompter.agents.get(name));
    let agent = agent.ok_or_else(|| Code::Internal.because(format!("this node has no prompt agent {name:?}")))?;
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

impl Attempt<'_> {
    async fn run(&self) -> Result<Answer, Fault> {
        let Attempt { prompter, assignment, agent, acting } = self;
        let shape =
            assignment.schema.as_ref().or(agent.output_schema.as_ref()).map(|schema| Shape::new(schema.source()));
        let mut toolbox = Toolbox::gather(prompter, assignment, agent).await?;
        if !toolbox.withheld.is_empty() {
            self.note("tools.withheld", object! {"tools": toolbox.withheld}).await?;
        }
        let system = [Some(agent.prompt.trim().to_owned()), shape.as_ref().map(Shape::instruction)];
        let mut conversation = Conversation::new(system.into_iter().flatten(), &assignment.message.payload.json());
        assignment.feedback.iter().for_each(|feedback| conversation.add_feedback(feedback));
        let mode = prompter.gateway.catalog().structured_output(&agent.model)?;
        // A provider that is made to answer in JSON calls no tools, so an agent that has some is only asked to.
        let mut format =
            shape.as_ref().filter(|_| toolbox.offer().is_none()).and_then(|shape| shape.response_format(mode));

        let most = agent.max_turns.unwrap_or(PromptAgent::MAX_TURNS);
        for turn in 1..=most {
            let tools = toolbox.offer();
            if let Some(detail) =
                agent.context_tokens.map(|budget| conversation.fit(budget, tools.as_ref())).transpose()?.flatten()
            {
                self.note("context.trimmed", detail).await?;
            }
            let reply = self.ask(&conversation, tools.as_ref(), &mut format).await?;
            let gateway::Answer { text, finish_reason, tool_calls } = gateway::Answer::of(&reply);
            let is_cut = finish_reason == "length";
            let Some(calls) = tool_calls.filter(|_| !is_cut) else {
                return self.conclude(&text, is_cut, shape.as_ref()).await;
            };
            if turn < most {
                // As the provider sent it where that is possible, since some need their own fields back.
                let said = reply.get("choices").and_then(|choices| choices.as_list()?.first()?.get("message")).cloned();
                let said = said.unwrap_or_else(|| object! {"role": "assistant", "content": text, "tool_calls": calls});
                let results = toolbox.run(prompter, acting, calls.as_list().unwrap_or_default(), turn).await?;
                conversation.add_turn([said].into_iter().chain(results).collect());
            }
        }
        Err(Code::BoundReached.because(format!("max_turns ({most}) was reached, and the model still calls tools")))
    }

    async fn note(&self, kind: &'static str, detail: Json) -> Result<(), Fault> {
        patiently(self.prompter, || self.prompter.engine.note(&self.acting, kind, detail.clone())).await
    }

    async fn conclude(&self, text: &str, is_cut: bool, shape: Option<&Shape>) -> Result<Answer, Fault> {
        let said = extract::without_thoughts(text);
        let unusable = |why: &str| Ok(Answer::Unusable(said.into(), why.into()));
        match shape {
            _ if is_cut && (shape.is_some() || said.is_empty()) => {
                unusable("the answer was cut short by max_tokens; give a shorter one")
            }
            _ if said.is_empty() => unusable("the answer is empty"),
            Some(shape) => match extract::json(said) {
                Ok(json) => Ok(Answer::Output(shape.unwrap(json).text().into())),
                Err(error) => unusable(&format!("the answer is not JSON: {error}")),
            },
            None => {
                if is_cut {
                    self.note("reply.truncated", object! {"max_tokens": self.agent.max_tokens}).await?;
                }
                Ok(Answer::Output(Json::of(said).text().into()))
            }
        }
    }

    /// Providers' modes take only some schemas. If `format` is refused, the prompt and the check are left to do its work.
    async fn ask(
        &self,
        conversation: &Conversation,
        tools: Option<&Json>,
        format: &mut Option<Json>,
    ) -> Result<Json, Fault> {
        loop {
            let fields = [
                ("model", Some(Json::of(&self.agent.model))),
                ("messages", Some(conversation.messages())),
                ("tools", tools.cloned()),
                ("response_format", format.clone()),
                ("temperature", self.agent.temperature.as_ref().map(Json::of)),
                ("max_tokens", self.agent.max_tokens.as_ref().map(Json::of)),
                ("stream", Some(Json::of(&true))),
            ];
            let body = Json::map(fields.iter().filter_map(|(key, value)| Some((*key, value.as_ref()?))));
            self.prompter.engine.limits.check_payload("the request to the model", &body)?;
            match patiently(self.prompter, || self.call(body.clone())).await? {
                Ok(reply) => return Ok(reply),
                Err(_) if format.take().is_some() => {}
                Err(fault) => return Err(fault),
            }
        }
    }

    /// The inner failure is the provider's refusal of the request as it is written.
    async fn call(&self, body: Json) -> Result<Result<Json, Fault>, Fault> {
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
                Ok(Output::Done(completion)) => return Ok(Ok(completion.body)),
                Err(CallError { fault, refusal: Some((400 | 422, _)) }) => return Ok(Err(fault)),
                Err(error) => return Err(error.fault),
            }
        }
    }
}
