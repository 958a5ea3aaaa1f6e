//! Tasks as A2A shows them, and their changes as it streams them.

use std::{
    collections::HashMap,
    slice,
    time::{Duration, UNIX_EPOCH},
};

use a2a::{
    Artifact, Message, Part, Role, StreamResponse, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus,
    TaskStatusUpdateEvent,
};
use futures_util::{Stream, StreamExt};
use ripieno_core::{Error, Time, object};
use ripieno_machine::{log::Cursor, rows::TaskRow, task::Outcome};

use super::VISIT;
use crate::{
    api::{Api, convert::Encoder, guard::expect_large_replies},
    query::{Entry, Filter, Previews},
    runtime::LiveKind,
    store::Holder,
};

/// The key of a task's metadata that has its context's id.
pub const CONTEXT: &str = "a2a_context_id";

/// Where a stream of updates ends.
#[derive(Clone, Copy)]
pub enum Until {
    /// When the task ends or waits for a person, as the reply to a message does.
    Interrupted,
    /// When the task ends, as a subscription does.
    Terminal,
}

impl Until {
    pub fn is_reached(self, task: &Task) -> bool {
        match self {
            Until::Interrupted => task.status.state != TaskState::Working,
            Until::Terminal => task.status.state.is_terminal(),
        }
    }
}

pub fn state(row: &TaskRow) -> TaskState {
    match &row.summary.end {
        Some((_, Outcome::Failed(_))) => TaskState::Failed,
        Some((_, Outcome::Cancelled(_))) => TaskState::Canceled,
        Some(_) => TaskState::Completed,
        None if row.summary.approvals > 0 => TaskState::InputRequired,
        None => TaskState::Working,
    }
}

fn visited_base() -> String {
    VISIT.try_with(|visit| visit.base.clone()).unwrap_or_default()
}

fn agent_message(task_id: &str, context_id: &str, parts: Vec<Part>) -> Message {
    Message { task_id: Some(task_id.into()), context_id: Some(context_id.into()), ..Message::new(Role::Agent, parts) }
}

fn update(task: &Task, status: TaskStatus) -> StreamResponse {
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id: task.id.clone(),
        context_id: task.context_id.clone(),
        status,
        metadata: None,
    })
}

impl Api {
    /// For each task, the context that its first message named, or else its own id.
    pub(super) async fn context_ids(&self, rows: &mut [TaskRow]) -> Result<Vec<String>, Error> {
        let metadata = rows.iter_mut().filter_map(|row| Some((&row.id, row.summary.submission.metadata.as_mut()?)));
        self.engine.store.fetch(metadata.collect()).await?;
        let context_id = |row: &TaskRow| {
            let metadata = row.summary.submission.metadata.as_ref().and_then(|metadata| metadata.body.as_ref());
            metadata.and_then(|metadata| metadata.get(CONTEXT)?.as_str()).unwrap_or(row.id.as_str()).to_owned()
        };
        Ok(rows.iter().map(context_id).collect())
    }

    /// For each task, when it ended, or else the time of its last event.
    pub(super) async fn status_times(&self, rows: &[TaskRow]) -> Result<Vec<Time>, Error> {
        let open = rows.iter().filter(|row| row.summary.end.is_none());
        let before_last: Vec<_> = open.map(|row| (row.id.clone(), row.head.position - 1)).collect();
        let mut last = HashMap::new();
        if !before_last.is_empty() {
            for record in self.engine.store.tails(&before_last).await? {
                last.entry(record.chain.clone()).or_insert(record.event()?.time);
            }
        }
        let time = |row: &TaskRow| match &row.summary.end {
            Some((time, _)) => *time,
            None => last.get(&row.id).copied().unwrap_or(row.summary.created),
        };
        Ok(rows.iter().map(time).collect())
    }

    pub(super) async fn a2a_task(&self, row: TaskRow) -> Result<Task, Error> {
        self.a2a_task_at(row, &visited_base()).await
    }

    /// Its files are links under `base`.
    async fn a2a_task_at(&self, mut row: TaskRow, base: &str) -> Result<Task, Error> {
        let holder = Holder::task(&row);
        let context_id = self.context_ids(slice::from_mut(&mut row)).await?.concat();
        let time = self.status_times(slice::from_ref(&row)).await?.pop().unwrap_or(row.summary.created);
        let row_state = state(&row);
        let (id, summary, store) = (&row.id, &mut row.summary, &self.engine.store);
        let mut asked = if summary.approvals > 0 { store.approvals(Some(id), None, 0, 1).await?.pop() } else { None };
        let ending = summary.end.iter_mut().flat_map(|(_, outcome)| outcome.payloads());
        let question = asked.iter_mut().flat_map(|asked| asked.question.payloads());
        let payloads: Vec<_> = ending.chain(question).chain(&mut summary.unsupported).map(|it| (id, it)).collect();
        self.budgets.reserve_reply(payloads.iter().map(|(_, payload)| payload.size).sum()).await;
        store.fetch(payloads).await?;
        let (previews, outcome) = (Previews::default(), summary.end.as_ref().map(|(_, outcome)| outcome));
        let status = |state, said: Option<(&str, Vec<Part>)>| TaskStatus {
            state,
            message: said.map(|(message_id, parts)| Message {
                message_id: message_id.into(),
                ..agent_message(id.as_str(), &context_id, parts)
            }),
            timestamp: Some((UNIX_EPOCH + Duration::from_millis(time.0.max(0) as u64)).into()),
        };
        let status = match (outcome, asked) {
            (Some(Outcome::Failed(failure) | Outcome::Cancelled(failure)), _) => {
                let why = Part::text(Encoder(id, &previews).error(failure, "").message);
                status(row_state, Some((format!("{id}/end/{}", time.0).as_str(), vec![why])))
            }
            (Some(_), _) => status(row_state, None),
            (None, None) => status(TaskState::Working, None),
            (None, Some(asked)) => {
                let approval_id = asked.question.approval_id(id);
                let content = asked.question.content.and_then(|content| content.body);
                let unsupported = previews.strings(id, asked.question.unsupported.as_ref());
                let detail = object! {
                    "step": asked.step, "approval_id": approval_id.as_str(), "content": content, "unsupported": unsupported
                };
                let mut parts = vec![Part::text(previews.string(id, &asked.question.text))];
                parts.extend(self.value_parts(&holder, &detail, base).await?);
                status(TaskState::InputRequired, Some((approval_id.as_str(), parts)))
            }
        };
        let unsupported = previews.strings(id, summary.unsupported.as_ref());
        let parts = match outcome.and_then(|outcome| outcome.output()?.body.as_ref()) {
            Some(output) => Some(self.value_parts(&holder, output, base).await?),
            None => None,
        };
        let artifact = |parts: Vec<Part>| Artifact {
            artifact_id: "output".into(),
            name: Some("output".into()),
            description: None,
            parts,
            metadata: (!unsupported.is_empty()).then(|| HashMap::from([("unsupported".into(), unsupported.into())])),
            extensions: None,
        };
        Ok(Task {
            id: id.to_string(),
            context_id,
            status,
            artifacts: parts.map(|parts| vec![artifact(parts)]),
            history: None,
            metadata: None,
        })
    }

    /// The task as it is, and then its changes.
    pub(super) fn a2a_updates(
        &self,
        row: TaskRow,
        until: Until,
    ) -> impl Stream<Item = Result<StreamResponse, Error>> + use<> {
        let (api, base) = (self.clone(), visited_base());
        expect_large_replies();
        async_stream::try_stream! {
            let (id, cursor) = (row.id.clone(), Cursor::at(row.head.position, row.head.hash));
            let mut task = api.a2a_task_at(row, &base).await?;
            yield StreamResponse::Task(task.clone());
            let types = ["task", "approval", "question", "step", "part", LiveKind::Progress.into()].map(String::from).into();
            let filter = Filter { chain: Some(id.clone()), types, ..Filter::default() };
            let mut pages = api.engine.watch(filter, Some(cursor), false).await?.boxed();
            while !until.is_reached(&task) && let Some(page) = pages.next().await {
                let mut may_have_changed = false;
                for entry in page?.entries {
                    match entry {
                        Entry::Live(live) if task.status.state == TaskState::Working => {
                            let message = agent_message(&task.id, &task.context_id, vec![Part::text(&live.text)]);
                            yield update(&task, TaskStatus { message: Some(message), ..task.status.clone() });
                        }
                        Entry::Live(_) => {}
                        // A step's end matters only as the end of a wait that has timed out.
                        Entry::Logged(logged) => {
                            let (record, _) = *logged;
                            let is_of_step = record.kind.starts_with("step.") || record.kind.starts_with("part.");
                            may_have_changed |= !is_of_step || task.status.state == TaskState::InputRequired;
                        }
                    }
                }
                if !may_have_changed {
                    continue;
                }
                let before = task.status;
                task = api.a2a_task_at(api.engine.task(&id, None).await?, &base).await?;
                for artifact in task.artifacts.take().into_iter().flatten() {
                    let (task_id, context_id) = (task.id.clone(), task.context_id.clone());
                    let event = TaskArtifactUpdateEvent { task_id, context_id, artifact, append: None, last_chunk: Some(true), metadata: None };
                    yield StreamResponse::ArtifactUpdate(event);
                }
                if before.state != task.status.state || before.message != task.status.message {
                    yield update(&task, task.status.clone());
                }
            }
        }
    }
}
