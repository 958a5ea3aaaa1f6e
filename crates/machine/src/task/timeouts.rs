//! An attempt's timeout counts only the time in which it could work. It stands still while the attempt waits in one of
//! the server's own queues, or for a person, a signal or a time. It moves with the clock when that is set.

use ripieno_core::{FrameId, Time};
use serde::{Deserialize, Serialize};

use super::{JobState, Task, state::Job};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct AttemptClock {
    /// How many of the job's children, and of theirs, want a slot or are waits.
    waiting: u32,
    stopped: Option<Time>,
    /// The deadline already allows for a wait for a model call until then.
    extended_until: Time,
}

impl AttemptClock {
    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.is_some()
    }
}

impl Task {
    /// The jobs whose attempts wait for this frame, from the nearest outwards.
    fn callers(&self, id: FrameId) -> Vec<FrameId> {
        let calls = self.outwards(id).take_while(|&id| self[id].child_call().is_some() && !self[id].is_sent());
        calls.filter_map(|id| self[id].parent).collect()
    }

    /// Keeps the timer of a running attempt true to a change of its clock or its deadline.
    fn adjust(&mut self, id: FrameId, change: impl FnOnce(&mut AttemptClock, Option<&mut Time>)) {
        let is_blocked = self[id].is_blocked();
        let Some(Job { state, clock, .. }) = self.frames[id.0 as usize].job.as_deref_mut() else { return };
        let JobState::Running { deadline, .. } = state else { return change(clock, None) };
        self.timers.remove(&(*deadline, id));
        if let Some(stopped) = clock.stopped.take() {
            *deadline = *deadline + self.time.since(stopped);
        }
        change(clock, Some(deadline));
        if clock.waiting > 0 && is_blocked {
            clock.stopped = Some(self.time);
        } else {
            self.timers.insert((*deadline, id));
        }
    }

    /// For an attempt that has just been assigned.
    pub(super) fn start_clock(&mut self, id: FrameId) {
        if let Some(job) = &mut self.frames[id.0 as usize].job {
            job.clock = AttemptClock { waiting: job.clock.waiting, ..AttemptClock::default() };
        }
        self.adjust(id, |_, _| {});
    }

    /// For a job whose attempt has begun or ceased to wait for a child.
    pub(super) fn follow_awaited(&mut self, id: FrameId) {
        self.adjust(id, |_, _| {});
    }

    /// For a job that has joined a queue or left one, and for a wait that has begun or ended.
    pub(super) fn note_waiting(&mut self, id: FrameId, change: i32) {
        for caller in self.callers(id) {
            self.adjust(caller, |clock, _| clock.waiting = clock.waiting.saturating_add_signed(change));
        }
    }

    /// Stops the timeouts of a job and its callers until then. An earlier time takes back what was not used.
    pub(super) fn extend(&mut self, id: FrameId, until: Time) {
        let now = self.time;
        if until <= now && self[id].job.as_ref().is_none_or(|job| job.clock.extended_until <= now) {
            return;
        }
        for job in self.callers(id).into_iter().chain([id]) {
            self.adjust(job, |clock, deadline| {
                let Some(deadline) = deadline else { return };
                let granted = clock.extended_until.max(now);
                clock.extended_until = if until > now { until.max(granted) } else { now };
                *deadline = deadline.shifted(clock.extended_until.0 - granted.0);
            });
        }
    }

    /// Until when a wait for a model call is already allowed for.
    pub(super) fn extended_until(&self, id: FrameId) -> Time {
        self[id].job.as_ref().map(|job| job.clock.extended_until).unwrap_or_default()
    }

    pub(super) fn step_clock(&mut self, skew: i64) {
        let step = skew - std::mem::replace(&mut self.skew, skew);
        let shift = |time: &mut Time| *time = time.shifted(step);
        self.timers = self.timers.iter().map(|&(time, id)| (time.shifted(step), id)).collect();
        shift(&mut self.look_at);
        for frame in self.frames.iter_mut().filter(|frame| frame.is_open()) {
            frame.deadline.iter_mut().for_each(shift);
            let Some(Job { state, clock, .. }) = frame.job.as_deref_mut() else { continue };
            clock.stopped.iter_mut().chain([&mut clock.extended_until]).for_each(shift);
            if let JobState::Running { deadline: time, .. } | JobState::Backoff { until: time } = state {
                shift(time);
            }
        }
    }
}
