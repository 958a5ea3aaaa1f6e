//! What attempts and people ask of a task that has begun: tool calls, memory, answers, signals and resumption.

use std::time::Duration;

use ripieno_core::{AttemptId, Code, Error, FrameId, Json, Layer, Limit, Name, Payload, TaskId};
use ripieno_machine::{
    node::{Admin, AttemptRequest, ChildCallAnswer, Command, MemoryValue, Reply, Written},
    quality::Rating,
    rows::{ApprovalRow, TaskRow},
    task::{self, Change, Journaled, Outcome, SERVER, Signal, Verdict},
};

use super::{Engine, chores::Chore};

pub enum Author {
    Attempt(AttemptId),
    Key(Name, MemoryOwner),
}

/// Whose memory.
#[derive(Clone)]
pub enum MemoryOwner {
    Task(TaskId),
    Space(Name),
}

/// A running attempt, with its agent.
#[derive(Clone, Debug)]
pub struct Acting {
    pub attempt: AttemptId,
    pub agent: Name,
}

impl Engine {
    async fn decide(
        &self,
        (id, bytes): (TaskId, usize),
        command: task::Command,
        actor: Name,
    ) -> Result<TaskRow, Error> {
        self.try_ask((id, bytes), |reply| Command::Decide { command: Box::new(command), actor, reply }).await
    }

    pub(super) async fn ask_for<T: Send + 'static>(
        &self,
        (attempt, bytes): (AttemptId, usize),
        request: impl FnOnce(Reply<T>) -> AttemptRequest,
    ) -> Result<T, Error> {
        self.try_ask((attempt.task.clone(), bytes), |reply| Command::Attempt { attempt, request: request(reply) }).await
    }

    /// Gives the payloads of an answer their content.
    pub(super) async fn complete(&self, task: &TaskId, mut payloads: Vec<&mut Payload>) -> Result<(), Error> {
        self.store.fetch(payloads.iter_mut().map(|payload| (task, &mut **payload)).collect()).await?;
        let is_whole = payloads.iter().all(|payload| payload.body.is_some() || payload.withheld);
        is_whole.then_some(()).ok_or_else(|| Code::Internal.error(format!("a payload of task {task} is missing")))
    }

    pub async fn cancel(&self, id: TaskId, reason: String, actor: Name) -> Result<TaskRow, Error> {
        let reason = if reason.is_empty() { format!("cancelled by {actor}") } else { reason };
        self.decide((id, reason.len()), task::Command::Cancel { reason }, actor).await
    }

    pub async fn answer(&self, id: TaskId, verdict: Verdict, actor: Name) -> Result<TaskRow, Error> {
        self.check_edit(&id, &verdict, &actor).await?;
        self.decide((id, verdict.value.as_ref().map_or(0, Json::size)), task::Command::Decide(verdict), actor).await
    }

    pub async fn resume(&self, id: TaskId, budget: Option<Limit>, fresh: bool, actor: Name) -> Result<TaskRow, Error> {
        self.decide((id, 0), task::Command::Resume { budget, fresh }, actor).await
    }

    pub async fn signal(&self, id: TaskId, signal: Signal, actor: Name) -> Result<TaskRow, Error> {
        self.decide((id, signal.value.size()), task::Command::Signal(signal), actor).await
    }

    pub async fn require_running(&self, attempt: AttemptId) -> Result<(), Error> {
        self.ask_for((attempt, 0), AttemptRequest::Check).await
    }

    pub async fn rate(&self, row: TaskRow, detail: Json, actor: Name) -> Result<(), Error> {
        if row.summary.end.is_none() {
            return Err(
                Code::FailedPrecondition.error(format!("task {} has not ended, so it has no result to rate", row.id))
            );
        }
        let place = (row.id, detail.size());
        self.decide(place, task::Command::Note { attempt: None, kind: Rating::EVENT, detail }, actor).await.map(drop)
    }

    /// Never returns for a call that ends in another way.
    pub async fn tool_call_cancelled(&self, task: &TaskId, frame: FrameId) {
        loop {
            // Most calls end sooner, and so cost no command.
            tokio::time::sleep(Duration::from_millis(200)).await;
            match self.await_answer(task.clone(), None, |reply| Command::WatchToolCall { frame, reply }).await {
                Ok(ChildCallAnswer::Done { outcome: None | Some(Outcome::Cancelled(_)), .. }) => return,
                Ok(_) => return std::future::pending().await,
                // The node is rejoining its store.
                Err(_) => {}
            }
        }
    }

    pub async fn end_tool_call(&self, task: TaskId, frame: FrameId, answer: Result<Json, Error>) -> Result<(), Error> {
        let bytes = answer.as_ref().map_or(0, Json::size);
        let command = Box::new(task::Command::Answer { frame, answer });
        self.ask((task, bytes), |reply| Command::Decide { command, actor: SERVER, reply }).await.map(drop)
    }

    pub async fn lose_tool_result(&self, task: TaskId, frame: FrameId, error: Error) -> Result<(), Error> {
        let command = Box::new(task::Command::LoseToolResult { frame, error });
        self.ask((task, 0), |reply| Command::Decide { command, actor: SERVER, reply }).await.map(drop)
    }

    pub async fn note(&self, acting: &Acting, kind: &'static str, detail: Json) -> Result<(), Error> {
        self.ask_for((acting.attempt.clone(), detail.size()), |reply| AttemptRequest::Note { kind, detail, reply })
            .await
    }

    pub async fn note_forced_reply(&self, acting: &Acting, reason: task::ForcedBy) -> Result<(), Error> {
        self.ask_for((acting.attempt.clone(), 0), |reply| AttemptRequest::ForceReply { reason, reply }).await
    }

    /// The value and its version.
    pub async fn get_memory(
        &self,
        attempt: AttemptId,
        layer: Layer,
        key: Name,
        journaled: Option<Journaled>,
    ) -> Result<Option<(Json, i64)>, Error> {
        let task = attempt.task.clone();
        let found =
            self.ask_for((attempt, 0), |reply| AttemptRequest::GetMemory { layer, key, journaled, reply }).await?;
        let Some(MemoryValue { mut value, version }) = found else { return Ok(None) };
        self.complete(&task, vec![&mut value]).await?;
        Ok(Some((value.json(), version)))
    }

    pub async fn put_memory(&self, author: Author, change: Change) -> Result<Written, Error> {
        if change.expire.is_some() && (change.layer != Layer::Knowledge || change.value.is_none()) {
            let message = "only a value of knowledge can expire; the other layers go with their task or conversation";
            return Err(Code::InvalidArgument.error(message));
        }
        let (is_deletion, bytes) = (change.value.is_none(), change.value.as_ref().map_or(0, Json::size));
        let change = Box::new(change);
        match author {
            Author::Attempt(attempt) => {
                self.ask_for((attempt, bytes), |reply| AttemptRequest::PutMemory { change, reply }).await
            }
            Author::Key(key, MemoryOwner::Task(id)) => {
                self.try_ask((id, bytes), |reply| Command::PutMemory { key, change, reply }).await
            }
            Author::Key(key, MemoryOwner::Space(space)) => {
                let put = |reply| Admin::PutKnowledge { space: space.clone(), change, reply };
                let written = self.administer((key, bytes), put).await?;
                if is_deletion {
                    self.update_index(&space).await?;
                    self.scrub().await?;
                }
                Ok(written)
            }
        }
    }

    pub async fn claim_announcements(&self, lease: Duration) -> Result<Vec<ApprovalRow>, Error> {
        self.chore(|done| Chore::ClaimAnnouncements(lease, done)).await
    }

    pub async fn announced(&self, approval: &ApprovalRow, again: Option<Duration>) -> Result<(), Error> {
        self.chore(|done| Chore::Announced { position: approval.position, again, done }).await
    }
}
