//! What attempts and people ask of a task that has begun: errands, memory, answers and resumption.

use std::time::Duration;

use ripieno_core::{AttemptId, Code, Fault, FrameId, Json, Layer, Limit, Name, Priority, TaskId};
use ripieno_machine::{
    quality::Rating,
    rows::{ApprovalRow, TaskRow},
    task::{self, Change, Outcome, Request, SERVER, Verdict, Wish},
};
use smol_str::format_smolstr;

use super::{
    Author, Engine, Errand, Place,
    command::{Command, Remember},
    stopping,
};

/// A running attempt, with its agent.
#[derive(Clone, Debug)]
pub struct Acting {
    pub attempt: AttemptId,
    pub agent: Name,
}

impl Engine {
    pub async fn answer(&self, id: TaskId, verdict: Verdict, actor: Name) -> Result<TaskRow, Fault> {
        self.check_edit(&id, &verdict, &actor).await?;
        self.decide(id, task::Command::Decide(verdict), actor).await
    }

    pub async fn resume(&self, id: TaskId, budget: Option<Limit>, actor: Name) -> Result<TaskRow, Fault> {
        self.decide(id, task::Command::Resume { budget }, actor).await
    }

    pub async fn rate(&self, row: TaskRow, detail: Json, actor: Name) -> Result<(), Fault> {
        if row.summary.end.is_none() {
            return Err(
                Code::FailedPrecondition.because(format!("task {} has not ended, so it has no result to rate", row.id))
            );
        }
        self.decide(row.id, task::Command::Note { attempt: None, kind: Rating::EVENT, detail }, actor).await.map(drop)
    }

    /// Waits for as long as the errand is open.
    pub async fn errand(&self, attempt: &AttemptId, request: &Request) -> Result<Errand, Fault> {
        let answer = self.ask(|reply| Command::Errand(attempt.clone(), Box::new(request.clone()), reply));
        self.stopping.run_until_cancelled(answer).await.ok_or_else(stopping)?
    }

    /// Returns the child's step, and its outcome if it was waited for or was refused at once.
    pub async fn message(
        &self,
        attempt: &AttemptId,
        (id, target, input): (Name, Name, Json),
        (wait, priority, reply_to): (bool, Option<Priority>, Option<u64>),
    ) -> Result<(Name, Option<Outcome>), Fault> {
        match self
            .errand(attempt, &Request { id, target, input, wish: Wish::Message { wait, priority, reply_to } })
            .await?
        {
            Errand::Done(step, outcome) => Ok((step, outcome)),
            _ => Err(Code::Internal.because("a message was taken for a tool call")),
        }
    }

    /// Never returns for a call that ends in another way.
    pub async fn tool_call_cancelled(&self, task: &TaskId, frame: FrameId) {
        loop {
            // Most calls end sooner, and so cost no command.
            tokio::time::sleep(Duration::from_millis(200)).await;
            match self.insist(|reply| Command::WatchToolCall(task.clone(), frame, reply)).await {
                Ok(Errand::Done(_, None | Some(Outcome::Cancelled(_)))) => return,
                Ok(_) => return std::future::pending().await,
                // The node is rejoining its store.
                Err(_) => {}
            }
        }
    }

    pub async fn end_tool_call(&self, task: TaskId, frame: FrameId, answer: Result<Json, Fault>) -> Result<(), Fault> {
        let command = Box::new(task::Command::Answer { frame, answer });
        self.insist(|reply| Command::Decide(task, command, SERVER, reply)).await.map(drop)
    }

    pub async fn note(&self, acting: &Acting, kind: &'static str, detail: Json) -> Result<(), Fault> {
        let command = task::Command::Note { attempt: Some((&acting.attempt).into()), kind, detail };
        self.decide(acting.attempt.task.clone(), command, format_smolstr!("@agent:{}", acting.agent)).await.map(drop)
    }

    pub async fn recall(&self, attempt: AttemptId, layer: Layer, key: Name) -> Result<Option<(Json, i64)>, Fault> {
        self.ask(|reply| Command::Recall(attempt, layer, key, reply)).await
    }

    /// Returns the new version.
    pub async fn remember(&self, author: Author, change: Change) -> Result<i64, Fault> {
        let is_forgetting = change.value.is_none() && matches!(author, Author::Key(_, Place::Space(_)));
        let version = self.ask(|reply| Command::Remember(Box::new(Remember { author, change }), reply)).await?;
        if is_forgetting {
            self.scrub().await?;
        }
        Ok(version)
    }

    pub async fn claim_announcements(&self, lease: Duration) -> Result<Vec<ApprovalRow>, Fault> {
        self.ask(|reply| Command::ClaimAnnouncements(lease, reply)).await
    }

    pub async fn announced(&self, approval: &ApprovalRow, again: Option<Duration>) -> Result<(), Fault> {
        self.insist(|reply| Command::Announced(approval.position, again, reply)).await
    }
}
