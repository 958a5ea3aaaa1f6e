//! What attempts and people ask of a task that has begun: child calls, memory, answers and resumption.

use std::time::Duration;

use ripieno_core::{AttemptId, Code, Error, FrameId, Json, Layer, Limit, Name, Priority, TaskId};
use ripieno_machine::{
    quality::Rating,
    rows::{ApprovalRow, TaskRow},
    task::{self, CallKind, Change, Outcome, Request, SERVER, Verdict},
};
use smol_str::format_smolstr;

use super::{
    Author, ChildCall, Engine, MemoryOwner,
    command::{Command, PutMemory},
    stopping,
};

/// A running attempt, with its agent.
#[derive(Clone, Debug)]
pub struct Acting {
    pub attempt: AttemptId,
    pub agent: Name,
}

impl Engine {
    pub async fn answer(&self, id: TaskId, verdict: Verdict, actor: Name) -> Result<TaskRow, Error> {
        self.check_edit(&id, &verdict, &actor).await?;
        self.decide(id, task::Command::Decide(verdict), actor).await
    }

    pub async fn resume(&self, id: TaskId, budget: Option<Limit>, actor: Name) -> Result<TaskRow, Error> {
        self.decide(id, task::Command::Resume { budget }, actor).await
    }

    pub async fn rate(&self, row: TaskRow, detail: Json, actor: Name) -> Result<(), Error> {
        if row.summary.end.is_none() {
            return Err(
                Code::FailedPrecondition.error(format!("task {} has not ended, so it has no result to rate", row.id))
            );
        }
        self.decide(row.id, task::Command::Note { attempt: None, kind: Rating::EVENT, detail }, actor).await.map(drop)
    }

    /// Waits for as long as the child call is open.
    pub async fn child_call(&self, attempt: &AttemptId, request: &Request) -> Result<ChildCall, Error> {
        let answer = self.try_send(|reply| Command::ChildCall(attempt.clone(), Box::new(request.clone()), reply));
        self.stopping.run_until_cancelled(answer).await.ok_or_else(stopping)?
    }

    /// Returns the child's step, and its outcome if it was waited for or was refused at once.
    pub async fn message(
        &self,
        attempt: &AttemptId,
        (id, target, input): (Name, Name, Json),
        (wait, priority, reply_to): (bool, Option<Priority>, Option<u64>),
    ) -> Result<(Name, Option<Outcome>), Error> {
        match self
            .child_call(attempt, &Request { id, target, input, kind: CallKind::Message { wait, priority, reply_to } })
            .await?
        {
            ChildCall::Done(step, outcome) => Ok((step, outcome)),
            _ => Err(Code::Internal.error("a message was taken for a tool call")),
        }
    }

    /// Never returns for a call that ends in another way.
    pub async fn tool_call_cancelled(&self, task: &TaskId, frame: FrameId) {
        loop {
            // Most calls end sooner, and so cost no command.
            tokio::time::sleep(Duration::from_millis(200)).await;
            match self.send(|reply| Command::WatchToolCall(task.clone(), frame, reply)).await {
                Ok(ChildCall::Done(_, None | Some(Outcome::Cancelled(_)))) => return,
                Ok(_) => return std::future::pending().await,
                // The node is rejoining its store.
                Err(_) => {}
            }
        }
    }

    pub async fn end_tool_call(&self, task: TaskId, frame: FrameId, answer: Result<Json, Error>) -> Result<(), Error> {
        let command = Box::new(task::Command::Answer { frame, answer });
        self.send(|reply| Command::Decide(task, command, SERVER, reply)).await.map(drop)
    }

    pub async fn note(&self, acting: &Acting, kind: &'static str, detail: Json) -> Result<(), Error> {
        let command = task::Command::Note { attempt: Some((&acting.attempt).into()), kind, detail };
        self.decide(acting.attempt.task.clone(), command, format_smolstr!("@agent:{}", acting.agent)).await.map(drop)
    }

    pub async fn get_memory(&self, attempt: AttemptId, layer: Layer, key: Name) -> Result<Option<(Json, i64)>, Error> {
        self.try_send(|reply| Command::GetMemory(attempt, layer, key, reply)).await
    }

    /// Returns the new version.
    pub async fn put_memory(&self, author: Author, change: Change) -> Result<i64, Error> {
        let is_forgetting = change.value.is_none() && matches!(author, Author::Key(_, MemoryOwner::Space(_)));
        let version = self.try_send(|reply| Command::PutMemory(Box::new(PutMemory { author, change }), reply)).await?;
        if is_forgetting {
            self.scrub().await?;
        }
        Ok(version)
    }

    pub async fn claim_announcements(&self, lease: Duration) -> Result<Vec<ApprovalRow>, Error> {
        self.try_send(|reply| Command::ClaimAnnouncements(lease, reply)).await
    }

    pub async fn announced(&self, approval: &ApprovalRow, again: Option<Duration>) -> Result<(), Error> {
        self.send(|reply| Command::Announced(approval.position, again, reply)).await
    }
}
