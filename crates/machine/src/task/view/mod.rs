//! A task as people see it: a tree of steps. The API, the command line, the dashboard and statistics all show this one.
//!
//! [`Task`] keeps what is needed to decide. [`Tree`] follows the same events, and adds what is only needed to show:
//! when each frame waited, and when each step last changed. Like `Task::apply`, it needs neither the plan nor any
//! payload's content, so it also serves a task that was erased.

mod critical;
mod layout;
mod step;

use std::time::Duration;

use ripieno_core::{Error, FrameId, Salt, TaskId, Time};

use self::layout::Layout;
pub use self::{
    critical::CriticalPath,
    step::{Elements, StepStatus, StepView},
};
use super::{Event, EventData, Frame, JobState, Task};

/// How many of a step's waits for a slot are kept one by one. Its total counts them all.
const MAX_QUEUE_SPANS: usize = 16;

#[derive(Debug)]
pub struct Tree {
    task: Task,
    /// One for each frame.
    trails: Vec<Trail>,
    /// The sequence number of the task's last resumption, or zero.
    resumed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: Time,
    pub end: Option<Time>,
}

/// What the events have said of a frame, beyond its state.
#[derive(Debug, Default)]
struct Trail {
    layout: Layout,
    /// The sequence numbers of the events that last opened and ended it. Times can tie, and these cannot.
    began: u64,
    ended: Option<u64>,
    /// Its opening, or its last resumption.
    began_at: Time,
    /// Of the last event that may have changed how it is shown.
    changed: u64,
    queue_time: Duration,
    queue_spans: Vec<Span>,
}

impl Trail {
    fn note_queue(&mut self, is_queued: bool, now: Time) {
        match self.queue_spans.last_mut().filter(|span| span.end.is_none()) {
            Some(span) if !is_queued => {
                span.end = Some(now);
                self.queue_time += now.since(span.start);
            }
            None if is_queued => {
                if self.queue_spans.len() == MAX_QUEUE_SPANS {
                    self.queue_spans.remove(0);
                }
                self.queue_spans.reserve_exact(1);
                self.queue_spans.push(Span { start: now, end: None });
            }
            _ => {}
        }
    }
}

/// The frame that an event changes, as far as it is shown.
fn subject(data: &EventData) -> Option<FrameId> {
    match data {
        EventData::Opened(opening) | EventData::Passed(opening, _) => Some(opening.frame),
        EventData::Reopened(reopening) => Some(reopening.frame),
        EventData::Ended { frame, .. }
        | EventData::Requeued(frame)
        | EventData::Asked(frame, _)
        | EventData::Decided(frame, ..) => Some(*frame),
        EventData::Assigned { attempt, .. }
        | EventData::AttemptFailed { attempt, .. }
        | EventData::ReplyForced { attempt, .. }
        | EventData::Answered { attempt, .. }
        | EventData::Released { attempt, .. } => Some(attempt.frame),
        EventData::CallEnded(call, _) => call.attempt.map(|attempt| attempt.frame),
        EventData::Submitted(_)
        | EventData::Started(_)
        | EventData::Adopted { .. }
        | EventData::Extended { .. }
        | EventData::ClockStepped { .. }
        | EventData::Joined { .. }
        | EventData::Logged { .. }
        | EventData::Recorded(_)
        | EventData::ResultReused { .. }
        | EventData::BudgetRead { .. }
        | EventData::JournalDropped(_)
        | EventData::Abandoned(_)
        | EventData::Signalled { .. }
        | EventData::SignalTaken(_)
        | EventData::WriteReused(_)
        | EventData::Wrote(_)
        | EventData::Read(_)
        | EventData::Queried(_)
        | EventData::CallStarted(_)
        | EventData::CallReused(_)
        | EventData::Noted(_) => None,
    }
}

impl Tree {
    pub fn begin(id: TaskId, salt: Salt, event: &Event) -> Result<Self, Error> {
        let root = Trail { began: event.sequence, began_at: event.time, changed: event.sequence, ..Trail::default() };
        Ok(Self { task: Task::begin(id, salt, event)?, trails: vec![root], resumed: 0 })
    }

    pub fn task(&self) -> &Task {
        &self.task
    }

    /// Fails only on a log that was damaged, after which the tree is of no use.
    pub fn apply(&mut self, event: &Event) -> Result<(), Error> {
        let dropped = self.dropped_by(event);
        self.task.apply(event)?;
        let Some(id) = subject(&event.data) else { return Ok(()) };
        let (sequence, index) = (event.sequence, id.0 as usize);
        if id == FrameId::ROOT && matches!(event.data, EventData::Reopened(_)) {
            self.resumed = sequence;
        }
        self.trails.resize_with(self.task.frames().len(), Trail::default);
        let (frame, trail) = (&self.task[id], &mut self.trails[index]);
        let is_new = trail.began == 0;
        if is_new || (frame.is_open() && trail.ended.is_some()) {
            (trail.began, trail.began_at, trail.ended) = (sequence, event.time, None);
        }
        if !frame.is_open() {
            trail.ended.get_or_insert(sequence);
        }
        let is_queued = frame.job.as_ref().is_some_and(|job| matches!(job.state, JobState::Queued { .. }));
        trail.note_queue(is_queued, event.time);

        let mut stale = dropped;
        if !stale.is_empty() && self.trail(id).layout.supersedes() {
            stale.push(id);
        }
        if let Some(parent) = frame.parent.filter(|_| is_new) {
            let outer = &mut self.trails[parent.0 as usize];
            if frame.slot == 0 {
                outer.layout = Layout::of(&self.task[parent], frame);
            } else if outer.layout.supersedes() {
                stale.push(parent);
            }
        }
        // What is dropped or superseded has no event of its own to say so.
        while let Some(inner) = stale.pop() {
            self.trails[inner.0 as usize].changed = sequence;
            stale.extend(children(&self.task[inner]));
        }
        for outer in self.task.outwards(id) {
            self.trails[outer.0 as usize].changed = sequence;
        }
        Ok(())
    }

    fn dropped_by(&self, event: &Event) -> Vec<FrameId> {
        let EventData::Reopened(reopening) = &event.data else { return Vec::new() };
        let Some(frame) = self.task.frames().get(reopening.frame.0 as usize) else { return Vec::new() };
        let dormant = |slot| *frame.extras.as_ref()?.vacant.get(slot)?;
        reopening.afresh.iter().filter_map(|slot| frame.children.get(slot).copied().or_else(|| dormant(slot))).collect()
    }

    fn trail(&self, id: FrameId) -> &Trail {
        &self.trails[id.0 as usize]
    }

    /// The steps after `after`, in the order in which they started. With `changed_after` they are only those that
    /// have changed since that event, and include those that have been dropped since.
    pub fn steps(&self, after: FrameId, changed_after: Option<u64>) -> impl Iterator<Item = FrameId> {
        let later = (after.0.saturating_add(1)..self.trails.len() as u32).map(FrameId);
        later.filter(move |&id| match changed_after {
            Some(sequence) => self.trail(id).changed > sequence && self.task[id].part.is_empty(),
            None => self.task.is_step(id),
        })
    }

    /// The step that a frame is, or is a part of. The root stands for the task.
    pub fn step_of(&self, id: FrameId) -> FrameId {
        self.task.outwards(id).find(|&id| self.task[id].part.is_empty()).unwrap_or(FrameId::ROOT)
    }

    /// Whether the task has been resumed since its event with this sequence number.
    pub fn is_resumed_after(&self, sequence: u64) -> bool {
        self.resumed > sequence
    }

    /// Whether it ended before the other began.
    pub fn precedes(&self, id: FrameId, other: FrameId) -> bool {
        self.trail(id).ended.is_some_and(|ended| ended < self.trail(other).began)
    }

    /// Of these frames, the one that was last opened or resumed.
    pub fn last_begun(&self, ids: impl IntoIterator<Item = FrameId>) -> Option<FrameId> {
        ids.into_iter().max_by_key(|&id| self.trail(id).began)
    }
}

/// With those that a resumption has set aside, to reopen them later.
fn children(frame: &Frame) -> impl Iterator<Item = FrameId> {
    frame.children.values().copied().chain(frame.vacant().filter_map(|(_, dormant)| dormant))
}
