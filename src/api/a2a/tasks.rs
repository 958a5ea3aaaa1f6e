//! Tasks as A2A shows them, and their changes as it streams them.

use std::collections::HashMap;

use a2a::{
    Artifact, Message, Part, Role, StreamResponse, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus,
    TaskStatusUpdateEvent,
};
use futures_util::{Stream, StreamExt};

use crate::{
    api::{Api, convert::Shown},
    engine::{Entry, Filter, LiveKind, Previews},
    outside::to_part,
    store::TaskRow,
    task::Outcome,
    types::{Fault, Json, object},
};

/// The key of a task's metadata that has its context's id.
pub const CONTEXT: &str = "a2a_context_id";

fn status(state: TaskState, parts: Vec<Part>) -> TaskStatus {
    TaskStatus { state, message: (!parts.is_empty()).then(|| Message::new(Role::Agent, parts)), timestamp: None }
}

fn update(task: &Task, status: TaskStatus) -> StreamResponse {
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id: task.id.clone(),
        context_id: task.context_id.clone(),
        status,
        metadata: None,
    })
}

/// Whether whoever sent a message has waited long enough.
fn is_at_rest(task: &Task) -> bool {
    task.status.state != TaskState::Working
}

impl Api {
    pub(super) async fn a2a_task(&self, mut row: TaskRow) -> Result<Task, Fault> {
        let (id, summary, store) = (&row.id, &mut row.summary, &self.engine.store);
        let mut asked = if summary.approvals > 0 { store.approvals(Some(id), None, 0, 1).await?.pop() } else { None };
        let ending = summary.end.iter_mut().flat_map(|(_, outcome)| outcome.payloads());
        let question = asked.iter_mut().flat_map(|asked| asked.question.payloads());
        let payloads = ending.chain(question).chain(&mut summary.submission.metadata).chain(&mut summary.unsupported);
        store.fetch(payloads.map(|payload| (id, payload)).collect()).await?;
        let (previews, outcome) = (Previews::default(), summary.end.as_ref().map(|(_, outcome)| outcome));
        let why = |failure| vec![Part::text(Shown(id, &previews).error(failure, "").message)];
        let status = match (outcome, asked) {
            (Some(Outcome::Failed(failure)), _) => status(TaskState::Failed, why(failure)),
            (Some(Outcome::Cancelled(failure)), _) => status(TaskState::Canceled, why(failure)),
            (Some(_), _) => status(TaskState::Completed, Vec::new()),
            (None, None) => status(TaskState::Working, Vec::new()),
            (None, Some(asked)) => {
                let content = asked.question.content.and_then(|content| content.body);
                let unsupported = previews.strings(id, asked.question.unsupported.as_ref());
                let detail = object! {"step": asked.step, "content": content, "unsupported": unsupported};
                status(
                    TaskState::InputRequired,
                    vec![Part::text(previews.string(id, &asked.question.text)), to_part(&detail)],
                )
            }
        };
        let unsupported = previews.strings(id, summary.unsupported.as_ref());
        let artifact = |output: &Json| Artifact {
            artifact_id: "output".into(),
            name: Some("output".into()),
            description: None,
            parts: vec![to_part(output)],
            metadata: (!unsupported.is_empty()).then(|| HashMap::from([("unsupported".into(), unsupported.into())])),
            extensions: None,
        };
        let context =
            summary.submission.metadata.as_ref().and_then(|metadata| metadata.body.as_ref()?.get(CONTEXT)?.as_str());
        Ok(Task {
            id: id.to_string(),
            context_id: context.unwrap_or(id.as_str()).into(),
            status,
            artifacts: outcome.and_then(|outcome| outcome.output()?.body.as_ref()).map(|output| vec![artifact(output)]),
            history: None,
            metadata: None,
        })
    }

    /// The task as it is, and then its changes until it has ended or waits for a person.
    pub(super) fn a2a_updates(&self, row: TaskRow) -> impl Stream<Item = Result<StreamResponse, Fault>> + use<> {
        let api = self.clone();
        async_stream::try_stream! {
            let (id, position) = (row.id.clone(), row.head.position);
            let mut task = api.a2a_task(row).await?;
            yield StreamResponse::Task(task.clone());
            let types = ["task", "approval", LiveKind::Progress.into()].map(String::from).into();
            let filter = Filter { chain: Some(id.clone()), types, ..Filter::default() };
            let mut pages = api.engine.watch(filter, Some(position), false).await?.boxed();
            while !is_at_rest(&task) && let Some(page) = pages.next().await {
                for entry in page?.entries {
                    match entry {
                        Entry::Live(live) => yield update(&task, status(TaskState::Working, vec![Part::text(&live.text)])),
                        Entry::Logged(_) => task = api.a2a_task(api.engine.task(&id, None).await?).await?,
                    }
                }
                if is_at_rest(&task) {
                    for artifact in task.artifacts.take().into_iter().flatten() {
                        let (task_id, context_id) = (task.id.clone(), task.context_id.clone());
                        let event = TaskArtifactUpdateEvent { task_id, context_id, artifact, append: None, last_chunk: Some(true), metadata: None };
                        yield StreamResponse::ArtifactUpdate(event);
                    }
                    yield update(&task, task.status.clone());
                }
            }
        }
    }
}
