//! Going on with what failed. Frames reopen in place, from the root down, so finished work inside them stands.

use std::collections::BTreeSet;

use ripieno_core::{Code, Error, FrameId, Limit};
use ripieno_plan::About;

use super::{
    Event, EventData, Outcome, Reopening, Task,
    flows::{self, At},
    frames::kind,
    state::Work,
    turn::Turn,
};

impl Task {
    /// Whether the frame failed or was cancelled, or holds a failure that the task went on past.
    pub(super) fn is_owed(&self, id: FrameId) -> bool {
        let frame = &self[id];
        match frame.outcome() {
            Some(Outcome::Failed(_) | Outcome::Cancelled(_)) => true,
            Some(Outcome::Succeeded(_)) if !frame.extras.as_ref().is_some_and(|extras| extras.finished_early) => {
                self.owed_slots(id).next().is_some()
            }
            _ => false,
        }
    }

    fn owed_slots(&self, id: FrameId) -> impl Iterator<Item = u32> {
        let matters = move |slot| flows::of(self.op(id)).is_some_and(|flow| flow.matters(At::new(self, id), slot));
        self[id]
            .children
            .iter()
            .filter(move |&(&slot, &child)| matters(slot) && self.is_owed(child))
            .map(|(&slot, _)| slot)
    }

    /// The slots to reopen, and those to start afresh: what read them, and what has no work inside to keep.
    fn to_redo(&self, id: FrameId) -> (Vec<u32>, Vec<u32>) {
        let (at, Some(flow)) = (At::new(self, id), flows::of(self.op(id))) else { return Default::default() };
        let owed: Vec<u32> = self.owed_slots(id).collect();
        let (mut afresh, mut unread) = (BTreeSet::new(), owed.clone());
        while let Some(slot) = unread.pop() {
            unread.extend(flow.readers(at, slot).into_iter().filter(|&reader| afresh.insert(reader)));
        }
        let holds_work = |slot: u32| {
            at.inner(slot).is_some_and(|child| {
                let frame = child.frame();
                !frame.passed && (frame.job.is_some() || flows::of(self.op(child.id)).is_some())
            })
        };
        afresh.extend(owed.iter().filter(|&&slot| !holds_work(slot)));
        (owed.into_iter().filter(|slot| !afresh.contains(slot)).collect(), afresh.into_iter().collect())
    }
}

impl Turn<'_> {
    pub fn resume(&mut self, raise: Option<Limit>, fresh: bool) -> Result<(), Error> {
        if self.task[FrameId::ROOT].is_open() {
            self.retry_parked(raise, fresh);
            return Ok(());
        }
        if !self.task.is_owed(FrameId::ROOT) {
            return Err(Code::FailedPrecondition
                .error(format!("task {} succeeded, and has no failed step to run again", self.task.id)));
        }
        if fresh {
            self.drop_journals(FrameId::ROOT);
        }
        self.reopen(FrameId::ROOT, raise);
        // Nothing else would come back to these, as their senders may have succeeded.
        let is_lost = |id: &FrameId| self.task[*id].is_sent() && !self.task[*id].passed && self.task.is_owed(*id);
        for id in (0..self.task.frames.len() as u32).map(FrameId).filter(is_lost).collect::<Vec<_>>() {
            self.reopen(id, None);
        }
        Ok(())
    }

    /// Of the jobs inside a frame where a failure began. One that was only cancelled, or that passed on the failure of
    /// an agent that it had called, keeps its own.
    fn drop_journals(&mut self, within: FrameId) {
        let mut unvisited = vec![within];
        while let Some(id) = unvisited.pop() {
            let (task, frame) = (&*self.task, &self.task[id]);
            let Some(job) = &frame.job else {
                unvisited.extend(frame.children.values());
                continue;
            };
            let called = job.causes.iter().copied().filter(|&child| task[child].job.is_some() && !task[child].passed);
            let mut inner: Vec<FrameId> = called.collect();
            let began_here = inner.is_empty() && matches!(frame.outcome(), Some(Outcome::Failed(_)));
            inner.extend(frame.children.values().filter(|&&child| task[child].is_sent()));
            unvisited.append(&mut inner);
            if began_here && job.journal.is_some() {
                self.emit(id, Event::draft("journal.dropped", EventData::JournalDropped(id)));
            }
        }
    }

    fn retry_parked(&mut self, raise: Option<Limit>, fresh: bool) {
        let is_parked =
            |id: &FrameId| self.task[*id].question().is_some_and(|question| question.about == About::Failure);
        let parked: Vec<FrameId> = self.task.waits.iter().copied().filter(is_parked).collect();
        if raise.is_some() || !parked.is_empty() {
            let (root, budget) = (FrameId::ROOT, self.budget(FrameId::ROOT, raise));
            let reopening =
                Reopening { frame: root, deadline: self.task[root].deadline, budget, raise, ..Reopening::default() };
            self.emit(root, Event::draft("task.resumed", EventData::Reopened(Box::new(reopening))));
        }
        for wait in parked {
            self.end(wait, Outcome::Cancelled(self.failure(wait, &Code::Cancelled.error("the step is retried"))));
            let Some(step) = self.task[wait].parent else { continue };
            if fresh {
                self.drop_journals(step);
            }
            self.reopen(step, None);
        }
    }

    /// `raise` is for the root.
    pub fn reopen(&mut self, id: FrameId, raise: Option<Limit>) {
        let (frame, (again, afresh)) = (&self.task[id], self.task.to_redo(id));
        let at_bound = self.code(id).is_some_and(|code| matches!(code, Code::BoundReached | Code::Undecided));
        let timeout = self.task.op(id).timeout.filter(|_| frame.job.is_none());
        let reopening = Reopening {
            frame: id,
            deadline: if frame.is_open() { frame.deadline } else { timeout.map(|timeout| self.now + timeout) },
            budget: self.budget(id, raise),
            raise,
            extended: at_bound && again.is_empty() && afresh.is_empty(),
            again,
            afresh,
        };
        self.effort += (reopening.again.len() + reopening.afresh.len()) as u64 / 100;
        self.emit(id, Event::draft(kind(id, &self.task[id].part, "resumed"), EventData::Reopened(Box::new(reopening))));
        self.task.work.push_front(Work::Advance(id, None));
    }

    fn code(&self, id: FrameId) -> Option<Code> {
        self.task[id].outcome()?.failure().map(|failure| failure.code)
    }

    /// The task's limit is replaced. A step's is only raised, and only if it ran out.
    fn budget(&self, id: FrameId, raise: Option<Limit>) -> Option<Limit> {
        let own = self.task[id].budget;
        match (raise, self.task.raise.zip(own)) {
            (Some(raise), _) => Some(Limit::each(|unit| raise.of(unit).or(own?.of(unit)))),
            (None, Some((raise, own))) if id != FrameId::ROOT && self.code(id) == Some(Code::BudgetExhausted) => {
                Some(Limit::each(|unit| Some(own.of(unit)?.max(raise.of(unit).unwrap_or(0)))))
            }
            _ => own,
        }
    }
}
