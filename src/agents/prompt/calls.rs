//! The model calls of a prompt agent's attempt: its turns, and the summaries of old ones.

use indexmap::IndexMap;
use ripieno_core::{Code, Error, Json, Name, object};
use ripieno_machine::task::Assignment;
use tokio::time::Instant;

use super::{
    history::History,
    summary,
    turns::{Attempt, patiently},
};
use crate::{
    gateway::{ATTEMPT_DEADLINE, Answered, CallError, Dialect, Mode, ModelRequest, Output},
    runtime::{Answer, Payer},
};

/// Less is not worth a call.
const MIN_SUMMARY_TOKENS: u64 = 20;

/// What is sent with the conversation.
pub struct Terms {
    pub tools: Option<Json>,
    pub format: Option<Json>,
    /// The model must answer. It still sees its tools, as providers want those that the conversation has called.
    pub is_last: bool,
    /// The call is refused unless the budgets have room for a last turn after it.
    pub leaves_room: bool,
}

/// How a model call ended, if asking again would not change it.
pub enum Asked {
    Answered(Box<Answered>),
    /// With the provider's status.
    Refused(u16, Error),
    /// The attempt ends with this.
    Ended(Answer),
}

impl Attempt<'_> {
    /// Keeps the history within `context_tokens`. Returns how a summary ended, if it was not written.
    ///
    /// The attempt cannot just go on without it. Its replay might get the summary, and so take another course.
    pub async fn make_room(&self, history: &mut History, terms: &Terms) -> Result<Option<Asked>, Error> {
        let (Some(budget), tools) = (self.agent.context_tokens, terms.tools.as_ref()) else { return Ok(None) };
        let model = self.agent.summarize.as_ref();
        let target = if model.is_some() { summary::target(budget) } else { budget };
        let Some(trimmed) = history.fit(budget, target, tools)? else { return Ok(None) };
        let (mut text, mut summarized_by) = (history.take_summary().unwrap_or_default(), None);
        let room = summary::room(budget, history.size(tools));
        history.set_summary(&text, room);
        let mut refusal = None;
        if let Some(model) = model.filter(|_| room >= MIN_SUMMARY_TOKENS) {
            for transcript in summary::transcripts(&trimmed.turns, budget) {
                match self.summarize(model, summary::messages(history, &text, &transcript, room)).await {
                    Ok(Asked::Answered(answered)) => {
                        let written = answered.reply.message.content.text();
                        if !written.trim().is_empty() {
                            (text, summarized_by) = (written.trim().into(), Some(model));
                        }
                    }
                    Ok(unanswered) => return Ok(Some(unanswered)),
                    // What is left is for the answer, after which there is no course to take.
                    Err(error) if error.code == Code::BudgetExhausted && terms.is_last => break,
                    // A last turn follows, without the turns that have been dropped.
                    Err(error) if error.code == Code::BudgetExhausted && terms.leaves_room => {
                        refusal = Some(error);
                        break;
                    }
                    Err(error) => return Err(error.within(format!("summarising with model {model:?}"))),
                }
                history.set_summary(&text, room);
            }
        }
        let detail = object! {
            "dropped_turns": trimmed.turns.len(),
            "tokens_before": trimmed.tokens_before,
            "tokens_after": history.size(tools),
            "context_tokens": budget,
            "summarized_by": summarized_by,
        };
        self.note("context.trimmed", detail.without_nulls()).await?;
        refusal.map_or(Ok(None), Err)
    }

    /// It is not streamed, as watchers would take it for the agent's answer.
    async fn summarize(&self, model: &Name, messages: Json) -> Result<Asked, Error> {
        let body = object! {"model": model, "messages": messages};
        patiently(self.prompter, || self.call(body.clone(), true)).await
    }

    /// Providers' modes take only some schemas. If the format is refused, the prompt and the check do its work.
    pub async fn ask(&self, history: &History, terms: &mut Terms) -> Result<Asked, Error> {
        let attach = || super::files::attach(&self.prompter.engine, self.assignment, history.messages());
        let (messages, _reserved) = patiently(self.prompter, attach).await?;
        loop {
            let must_answer = terms.tools.is_some() && (terms.format.is_some() || terms.is_last);
            let own = [
                ("model", Some(Json::of(&self.agent.model))),
                ("messages", Some(messages.clone())),
                ("tools", terms.tools.clone()),
                ("tool_choice", must_answer.then(|| Json::of("none"))),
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
            match patiently(self.prompter, || self.call(body.clone(), terms.leaves_room)).await? {
                Asked::Refused(400 | 422, _) if terms.format.take().is_some() => {}
                asked => return Ok(asked),
            }
        }
    }

    async fn call(&self, body: Json, leaves_room: bool) -> Result<Asked, Error> {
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
            leaves_room,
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
