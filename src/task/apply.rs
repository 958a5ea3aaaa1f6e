//! How each fact changes a task.

use std::{collections::BTreeMap, mem};

use super::{Event, Fact, Frame, JobState, Opening, Outcome, Task, state::Job};
use crate::{
    ledger::Balance,
    types::{Code, Fault, FrameId, Payload, Salt, TaskId, Time},
};

impl Task {
    /// A task as its first event leaves it.
    pub fn begin(id: TaskId, salt: Salt, event: &Event) -> Result<Self, Fault> {
        let Fact::Submitted(submission) = &event.fact else { return Err(damaged(event)) };
        let root =
            Frame { opened: event.time, deadline: submission.deadline, budget: submission.budget, ..Frame::default() };
        Ok(Self {
            id,
            salt,
            submission: (**submission).clone(),
            sequence: event.sequence,
            frames: vec![root],
            queued: BTreeMap::new(),
            timers: submission.deadline.map(|deadline| (deadline, FrameId::ROOT)).into_iter().collect(),
            running: BTreeMap::new(),
            attempts: 0,
            open_calls: 0,
            outputs: Default::default(),
            output_bytes: 0,
            work: Default::default(),
        })
    }

    /// Fails only on a log that was damaged.
    pub fn apply(&mut self, event: &Event) -> Result<(), Fault> {
        (event.sequence == self.sequence + 1).then(|| self.change(event)).flatten().ok_or_else(|| damaged(event))?;
        self.sequence = event.sequence;
        Ok(())
    }

    fn change(&mut self, event: &Event) -> Option<()> {
        match &event.fact {
            Fact::Submitted(_) => return None,
            Fact::Opened(opening) => self.open(opening, event)?,
            Fact::Passed(opening, outcome) => {
                self.open(opening, event)?;
                self.end(opening.frame, outcome, event.time)?;
            }
            Fact::Ended { frame, outcome, .. } => self.end(*frame, outcome, event.time)?,
            Fact::Assigned { attempt, holder, deadline, retries, .. } => {
                self.attempts += 1;
                self.job(attempt.frame)?.attempts = attempt.number;
                let state = JobState::Running {
                    holder: holder.clone(),
                    deadline: *deadline,
                    retries: *retries,
                    assignment: event.sequence,
                };
                self.set_state(attempt.frame, state)?;
            }
            Fact::Adopted { attempt, holder } => {
                let JobState::Running { deadline, retries, assignment, .. } = self.job(attempt.frame)?.state else {
                    return None;
                };
                self.set_state(
                    attempt.frame,
                    JobState::Running { holder: holder.clone(), deadline, retries, assignment },
                )?;
            }
            Fact::AttemptFailed { attempt, failure, feedback, retry_at } => {
                let job = self.job(attempt.frame)?;
                job.failures += u32::from(failure.code != Code::Undelivered);
                job.feedback = feedback.clone().or(job.feedback.take());
                if !matches!(failure.code, Code::WorkerLost | Code::Undelivered) {
                    job.replies.clear();
                    job.trusted_from = attempt.number + 1;
                }
                let state = match *retry_at {
                    Some(until) if until > event.time => JobState::Resting { until },
                    Some(since) => JobState::Queued { since },
                    None => JobState::Over,
                };
                self.set_state(attempt.frame, state)?;
            }
            Fact::Requeued(frame) => self.set_state(*frame, JobState::Queued { since: event.time })?,
            Fact::CallStarted(call) => {
                self.open_calls += 1;
                self.each_balance(call.attempt?.frame, |balance| balance.reserve(call.hold))?;
            }
            Fact::CallEnded(call, settlement) => {
                let attempt = call.attempt?;
                self.open_calls = self.open_calls.checked_sub(1)?;
                self.each_balance(attempt.frame, |balance| balance.settle(call.hold, settlement.charge))?;
                let (job, reply) = (self.job(attempt.frame)?, &event.message.as_ref()?.payload);
                if settlement.failure.is_none()
                    && !reply.withheld
                    && attempt.number >= job.trusted_from
                    && job.state != JobState::Over
                {
                    job.replies.entry(call.request).or_default().push((attempt.number, reply.reference()));
                }
            }
            Fact::CallReused(call) => {
                let attempt = call.attempt?;
                let replies = self.job(attempt.frame)?.replies.get_mut(&call.request)?;
                replies.iter_mut().find(|(last, _)| *last < attempt.number)?.0 = attempt.number;
            }
            Fact::Noted(_) => {}
        }
        Some(())
    }

    fn frame(&mut self, id: FrameId) -> Option<&mut Frame> {
        self.frames.get_mut(id.0 as usize)
    }

    fn job(&mut self, id: FrameId) -> Option<&mut Job> {
        self.frame(id)?.job.as_deref_mut()
    }

    fn each_outwards(&mut self, id: FrameId, mut change: impl FnMut(&mut Frame)) -> Option<()> {
        let mut next = Some(id);
        while let Some(id) = next {
            let frame = self.frame(id)?;
            change(frame);
            next = frame.parent;
        }
        Some(())
    }

    fn each_balance(&mut self, id: FrameId, change: impl Fn(&mut Balance)) -> Option<()> {
        self.each_outwards(id, |frame| change(&mut frame.balance))
    }

    fn open(&mut self, opening: &Opening, event: &Event) -> Option<()> {
        let id = Some(opening.frame).filter(|id| id.0 as usize == self.frames.len())?;
        let parent = self.frame(opening.parent)?;
        parent.children.insert(opening.slot, id);
        parent.open_children += 1;
        self.timers.extend(opening.deadline.map(|deadline| (deadline, id)));
        self.frames.push(Frame {
            parent: Some(opening.parent),
            slot: opening.slot,
            step: event.step.clone(),
            part: event.part.clone(),
            priority: opening.priority,
            opened: event.time,
            deadline: opening.deadline,
            input: opening.input.clone(),
            budget: opening.budget,
            ..Frame::default()
        });
        if !event.agent.is_empty() {
            let agent = event.agent.clone();
            let job = Job {
                agent,
                state: JobState::Over,
                attempts: 0,
                failures: 0,
                feedback: None,
                replies: Default::default(),
                trusted_from: 0,
            };
            self.frame(id)?.job = Some(Box::new(job));
            self.set_state(id, JobState::Queued { since: event.time })?;
        }
        Some(())
    }

    fn end(&mut self, id: FrameId, outcome: &Outcome, time: Time) -> Option<()> {
        let mut outcome = outcome.clone();
        if let Outcome::Succeeded(output) = &mut outcome {
            self.share(output);
        }
        let failed = matches!(outcome, Outcome::Failed(_));
        let frame = self.frame(id).filter(|frame| frame.is_open())?;
        frame.end = Some((time, outcome));
        let (parent, deadline) = (frame.parent, frame.deadline);
        if let Some(job) = &mut frame.job {
            (job.feedback, job.replies) = Default::default();
            frame.input = frame.input.as_ref().map(Payload::reference);
            self.set_state(id, JobState::Over)?;
        }
        if let Some(deadline) = deadline {
            self.timers.remove(&(deadline, id));
        }
        if let Some(parent) = parent {
            let parent = self.frame(parent)?;
            parent.open_children -= 1;
            parent.failed_child = parent.failed_child.or(failed.then_some(id));
        }
        Some(())
    }

    fn share(&mut self, output: &mut Payload) {
        let first = self.outputs.entry(output.digest).or_insert_with(|| {
            self.output_bytes += output.size;
            output.body.clone()
        });
        output.body = first.clone();
    }

    /// The one place where a job changes state, so that the indexes always agree with it.
    fn set_state(&mut self, id: FrameId, new: JobState) -> Option<()> {
        let handicap = self.frame(id)?.priority.handicap();
        let job = self.job(id)?;
        let agent = job.agent.clone();
        match mem::replace(&mut job.state, new.clone()) {
            JobState::Queued { since } => {
                remove(&mut self.queued, &agent, &(since + handicap, id));
                self.each_outwards(id, |frame| frame.queued_inside -= 1)?;
            }
            JobState::Running { holder, deadline, .. } => {
                remove(&mut self.running, &holder, &id);
                self.timers.remove(&(deadline, id));
            }
            JobState::Resting { until } => _ = self.timers.remove(&(until, id)),
            JobState::Over => {}
        }
        match new {
            JobState::Queued { since } => {
                self.queued.entry(agent).or_default().insert((since + handicap, id));
                self.each_outwards(id, |frame| frame.queued_inside += 1)?;
            }
            JobState::Running { holder, deadline, .. } => {
                self.running.entry(holder).or_default().insert(id);
                self.timers.insert((deadline, id));
            }
            JobState::Resting { until } => _ = self.timers.insert((until, id)),
            JobState::Over => {}
        }
        Some(())
    }
}

fn remove<K: Ord, V: Ord>(index: &mut BTreeMap<K, std::collections::BTreeSet<V>>, key: &K, value: &V) {
    if index.get_mut(key).is_some_and(|values| values.remove(value) && values.is_empty()) {
        index.remove(key);
    }
}

fn damaged(event: &Event) -> Fault {
    Code::Internal.because(format!("event {} does not follow from those before it", event.sequence))
}
