//! A task's reply, with as much of its waits and its end as the caller may see.

use futures_util::{StreamExt, stream::BoxStream};
use ripieno_core::{Error, Json, Name, Payload, TaskId, Time};
use ripieno_machine::rows::{ApprovalRow, TaskRow};
use ripieno_plan::About;

use crate::{
    agents::builtin::BuiltinAgent,
    api::{Api, auth::Caller, guard::expect_large_replies},
    proto::{self, ReplyDone, ReplyReset, ReplyWaiting, TaskStatus, watch_reply_response::Event},
    query::{Previews, ReplyChange},
};

/// Small enough that the reply's room in memory is kept until `done`.
const DELTA_BYTES: usize = 8 << 10;
const MAX_SHOWN_WAITS: usize = 16;
/// A longer text is shortened, and a larger schema or content is left out.
const MAX_WAIT_BYTES: usize = 64 << 10;
pub const AWAITS_APPROVAL: &str = "This needs a person's approval.";

pub enum Update {
    Delta {
        text: String,
        is_tentative: bool,
    },
    Reset,
    /// Questions first, and each kind oldest first. Empty once nothing waits.
    Waits(Vec<Wait>),
    Done(Ending),
    Heartbeat,
}

pub struct Wait {
    pub id: String,
    pub is_question: bool,
    pub text: String,
    /// Of a question's answer.
    pub schema: Option<Json>,
    /// What is to be approved.
    pub content: Option<Json>,
    pub deadline: Option<Time>,
}

pub struct Ending {
    pub status: TaskStatus,
    pub output: Result<Json, proto::Error>,
}

impl Ending {
    pub fn text(&self) -> &str {
        self.output.as_ref().map_or("", |output| output.as_str().unwrap_or(output.text()))
    }
}

impl Update {
    /// `None` for a heartbeat.
    pub fn into_event(self) -> Option<Event> {
        Some(match self {
            Update::Delta { text, .. } => Event::Delta(text),
            Update::Reset => Event::Reset(ReplyReset {}),
            Update::Waits(waits) => {
                let mut waiting =
                    ReplyWaiting { awaits_approval: waits.iter().any(|wait| !wait.is_question), ..Default::default() };
                if let Some(Wait { id, text, schema, .. }) = waits.into_iter().find(|wait| wait.is_question) {
                    (waiting.question, waiting.question_id) = (text, id);
                    waiting.schema_json = schema.map(|schema| schema.text().into()).unwrap_or_default();
                }
                Event::Waiting(waiting)
            }
            Update::Done(ending) => {
                let text = ending.text().into();
                Event::Done(ReplyDone { text, status: ending.status.into(), error: ending.output.err() })
            }
            Update::Heartbeat => return None,
        })
    }
}

impl Api {
    /// For a task that the caller may see. The deltas since the last reset add up to the text of `Done`.
    pub(in crate::api) fn reply(&self, caller: &Caller, id: TaskId) -> BoxStream<'static, Result<Update, Error>> {
        let (api, caller, agents) = (self.clone(), caller.clone(), self.builtin_agents.clone());
        let configured = move |name: &Name| match agents.get(name) {
            Some(BuiltinAgent::Prompt(agent)) => Some(agent.clone()),
            _ => None,
        };
        let mut changes = self.engine.follow_reply(id, Box::new(configured)).boxed();
        expect_large_replies();
        Box::pin(async_stream::try_stream! {
            while let Some(change) = changes.next().await {
                match change? {
                    ReplyChange::Delta { text, is_tentative } => yield Update::Delta { text, is_tentative },
                    ReplyChange::Reset => yield Update::Reset,
                    ReplyChange::Heartbeat => yield Update::Heartbeat,
                    ReplyChange::Waits(rows) => yield Update::Waits(api.show_waits(&caller, rows).await?),
                    ReplyChange::Ended(row, shown) => {
                        let ending = api.ending(&caller, *row).await?;
                        let rest = shown.rest_of(ending.text());
                        if rest.is_none() {
                            yield Update::Reset;
                        }
                        let mut rest = rest.unwrap_or(ending.text());
                        while !rest.is_empty() {
                            let (text, later) = rest.split_at(rest.floor_char_boundary(DELTA_BYTES));
                            yield Update::Delta { text: text.into(), is_tentative: false };
                            rest = later;
                        }
                        yield Update::Done(ending);
                    }
                }
            }
        })
    }

    pub(super) async fn ending(&self, caller: &Caller, row: TaskRow) -> Result<Ending, Error> {
        let task = self.show(row).await?.unwrap_or_default();
        let status = task.status();
        let output = task.error.map_or(Ok(task.output_json), |error| Err(caller.shown_error(error)));
        Ok(Ending { status, output: output.map(Json::trusted) })
    }

    /// A token learns of an approval only that there is one.
    pub(super) async fn show_waits(&self, caller: &Caller, mut rows: Vec<ApprovalRow>) -> Result<Vec<Wait>, Error> {
        rows.sort_by_key(|row| row.question.about != About::Question);
        let mut waits = Vec::new();
        for ApprovalRow { task, question, .. } in rows.into_iter().take(MAX_SHOWN_WAITS) {
            let is_question = question.about == About::Question;
            let (id, text, deadline) = (question.approval_id(&task), AWAITS_APPROVAL.into(), question.deadline);
            let mut wait = Wait { id, is_question, text, schema: None, content: None, deadline };
            if is_question || caller.token().is_none() {
                wait.text = match self.if_small(&task, Some(&question.text)).await? {
                    Some(text) => text.as_str().unwrap_or_default().into(),
                    None => {
                        let previews = Previews::fetch(&*self.engine.store, [(&task, &question.text)]).await?;
                        previews.string(&task, &question.text)
                    }
                };
                wait.schema = self.if_small(&task, question.schema.as_ref()).await?;
                wait.content = self.if_small(&task, question.content.as_ref().filter(|_| !is_question)).await?;
            }
            waits.push(wait);
        }
        Ok(waits)
    }

    async fn if_small(&self, task: &TaskId, payload: Option<&Payload>) -> Result<Option<Json>, Error> {
        let Some(mut payload) = payload.filter(|payload| payload.size <= MAX_WAIT_BYTES).cloned() else {
            return Ok(None);
        };
        self.engine.store.fetch(vec![(task, &mut payload)]).await?;
        Ok(payload.body)
    }
}
