//! Attempts that leave their worker without having failed: to wait, or because the worker is going.

use ripieno_core::{Code, Error, FrameId};

use super::{AttemptRef, Awaits, Event, EventData, JobState, Outcome, Task, turn::Turn};

/// A running attempt that does nothing but wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Idle {
    /// The sequence number of the last thing that it asked for or was told.
    pub activity: u64,
    /// How many children it waits for.
    pub requests: u32,
}

impl Task {
    /// `None` if the job's attempt is at work, waits for a child that is, or could not be replayed.
    pub fn idleness(&self, job: FrameId) -> Option<Idle> {
        let current = &self[job].journal().filter(|journal| !journal.has_gaps)?.current;
        let is_suspended = |id: FrameId| self[id].job.as_ref().is_some_and(|job| job.state == JobState::Suspended);
        let only_waits = || {
            current.awaited.iter().rev().all(|&id| self[id].is_wait() || self[id].is_unconfirmed() || is_suspended(id))
        };
        (current.calls == 0 && !current.awaited.is_empty() && only_waits())
            .then_some(Idle { activity: current.activity, requests: current.awaited.len() as u32 })
    }

    /// Whether that wait had ended before the attempt began.
    pub fn is_replayed(&self, attempt: AttemptRef, request_id: &str) -> bool {
        let Some(JobState::Running { assignment, .. }) = self[attempt.frame].job.as_ref().map(|job| &job.state) else {
            return false;
        };
        let child = self[attempt.frame].journal().and_then(|it| it.child(it.current.child_calls.get(request_id)?));
        child.is_some_and(|child| {
            child.ended.is_some_and(|ended| ended < *assignment) && !self[child.frame].is_abandoned()
        })
    }

    /// The wait that the running attempt made with this request.
    pub fn wait_of(&self, attempt: AttemptRef, request_id: &str) -> Option<FrameId> {
        let journal = self[attempt.frame].journal()?;
        Some(journal.child(journal.current.child_calls.get(request_id)?)?.frame).filter(|&id| self[id].is_wait())
    }
}

impl Turn<'_> {
    /// `offer` is the [`Idle::activity`] at which the worker agreed to suspend it. If anything has happened since, the
    /// handler has not seen it, so the next attempt comes at once.
    pub(super) fn release(&mut self, attempt: AttemptRef, offer: Option<u64>) {
        let suspended = self.task.idleness(attempt.frame).is_some_and(|idle| Some(idle.activity) == offer);
        let kind = if suspended { "attempt.suspended" } else { "attempt.released" };
        self.emit(attempt.frame, Event::draft(kind, EventData::Released { attempt, suspended }));
    }

    pub(super) fn abandon(&mut self, attempt: AttemptRef, request_id: &str) -> Result<(), Error> {
        self.task.require_running(attempt)?;
        let wait = self.task.wait_of(attempt, request_id);
        let id = wait.ok_or_else(|| Code::NotFound.error("the attempt has made no wait with this request_id"))?;
        if self.task[id].is_abandoned() {
            return Ok(());
        }
        self.end(id, Outcome::Cancelled(self.failure(id, &Code::Cancelled.error("its handler went on without it"))));
        self.emit(id, Event::draft("wait.abandoned", EventData::Abandoned(id)));
        if let Some(Awaits::Signal(name)) = self.task[id].awaits().cloned() {
            self.deliver(&name);
        }
        Ok(())
    }
}
