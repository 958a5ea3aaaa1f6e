//! How each fact changes a task.

use std::{collections::BTreeMap, mem};

use ripieno_core::{Code, Fault, FrameId, Name, Payload, Salt, TaskId, Time};

use super::{
    Claim, ErrandKind, Event, Fact, Frame, JobState, Memo, Opening, Outcome, PROMPT_LINE, Reopening, Task, routed_line,
    state::{Dealings, Job, Rare},
};
use crate::ledger::Balance;

impl Task {
    /// A task as its first event leaves it.
    pub fn begin(id: TaskId, salt: Salt, event: &Event) -> Result<Self, Fault> {
        let Fact::Submitted(submission) = &event.fact else { return Err(damaged(event)) };
        let root = Frame {
            opened: event.time,
            deadline: submission.deadline,
            input: Some(submission.input.clone()),
            budget: submission.budget,
            ..Frame::default()
        };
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
            memory: Default::default(),
            waits: Default::default(),
            lookups: Default::default(),
            tools: Default::default(),
            decision_requests: Default::default(),
            sent: Default::default(),
            raise: None,
            was_resumed: false,
            has_marks: false,
            has_refusals: false,
            program: None,
            work: Default::default(),
            look_at: event.time,
            knowledge: Default::default(),
            names: Default::default(),
        })
    }

    /// Fails only on a log that was damaged.
    pub fn apply(&mut self, event: &Event) -> Result<(), Fault> {
        (event.sequence == self.sequence + 1).then(|| self.change(event)).flatten().ok_or_else(|| damaged(event))?;
        self.sequence = event.sequence;
        Ok(())
    }

    fn change(&mut self, event: &Event) -> Option<()> {
        self.has_marks |= event.origin.unsupported.is_some();
        self.has_refusals |= !event.origin.refusals.is_empty();
        match &event.fact {
            Fact::Submitted(_) => return None,
            Fact::Opened(opening) => self.open(opening, event)?,
            Fact::Passed(opening, outcome) => {
                self.open(opening, event)?;
                self.frame(opening.frame)?.passed = true;
                self.end(opening.frame, outcome, event)?;
            }
            Fact::Ended { frame, outcome, early, .. } => {
                self.end(*frame, outcome, event)?;
                if *early {
                    self.rare(*frame)?.finished_early = true;
                }
            }
            Fact::Reopened(reopening) => self.reopen(reopening, event.time)?,
            Fact::Joined { frame, claim } => self.claim(*frame, claim)?,
            Fact::Asked(frame, question) => {
                self.rare(*frame)?.question = Some((**question).clone());
                self.waits.insert(*frame);
            }
            Fact::Decided(frame, _, decision) => {
                self.rare(*frame)?.decision = Some((**decision).clone());
                if let Some(request) = &decision.request {
                    self.decision_requests.insert(request.id, request.verdict);
                }
            }
            Fact::Wrote(memo) => self.wrote(memo, event)?,
            Fact::Read(memo) => {
                self.job(memo.attempt?.frame)?.used_memory = true;
                if let Some(value) = &memo.value {
                    let current = &mut self.dealings(memo.attempt?.frame)?.current;
                    current.reads.insert((&**memo).into());
                    current.values.insert((memo.layer, memo.key.clone()), ((&**memo).into(), value.clone()));
                }
            }
            Fact::Assigned { attempt, holder, deadline, retries, version, delegates } => {
                self.attempts += 1;
                let job = self.job(attempt.frame)?;
                (job.attempts, job.version, job.delegates) = (attempt.number, version.clone(), delegates.clone());
                (job.assigned, job.worker) = (event.time, holder.worker.clone());
                job.dealings.iter_mut().for_each(|dealings| dealings.current = Default::default());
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
            Fact::AttemptFailed { attempt, failure, feedback, retry_at, reroute } => {
                let job = self.job(attempt.frame)?;
                job.refused_by.extend(reroute.iter().map(|reroute| reroute.from.clone()));
                job.failures += u32::from(!matches!(failure.code, Code::Undelivered | Code::Parked));
                job.feedback = feedback.clone().or(job.feedback.take());
                if !matches!(failure.code, Code::WorkerLost | Code::Undelivered | Code::Parked) {
                    job.replies.clear();
                    job.trusted_from = attempt.number + 1;
                }
                let state = match *retry_at {
                    Some(until) if until > event.time => JobState::Resting { until },
                    Some(since) => {
                        JobState::Queued { since, schema: reroute.as_ref().map(|reroute| reroute.to.clone()) }
                    }
                    None if failure.code == Code::Parked => JobState::Parked,
                    None => JobState::Over,
                };
                self.set_state(attempt.frame, state)?;
            }
            Fact::Requeued(frame) => self.set_state(*frame, JobState::Queued { since: event.time, schema: None })?,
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

    fn rare(&mut self, id: FrameId) -> Option<&mut Rare> {
        Some(self.frame(id)?.rare.get_or_insert_default())
    }

    fn dealings(&mut self, id: FrameId) -> Option<&mut Dealings> {
        Some(self.job(id)?.dealings.get_or_insert_default())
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
        let job = (!event.agent.is_empty()).then(|| Job {
            agent: event.agent.clone(),
            line: if opening.declared { PROMPT_LINE } else { event.agent.clone() },
            feedback: opening.feedback.clone(),
            ..Job::default()
        });
        let errand =
            |errand: &super::Errand| Rare { errand: Some(errand.clone()), tool: event.tool.clone(), ..Rare::default() };
        self.frames.push(Frame {
            parent: Some(opening.parent),
            slot: opening.slot,
            step: event.step.clone(),
            part: event.part.clone(),
            priority: opening.priority,
            hops: opening.hops,
            opened: event.time,
            deadline: opening.deadline,
            input: opening.input.clone(),
            input_origin: event.origin.clone(),
            budget: opening.budget,
            job: job.map(Box::new),
            rare: opening.errand.as_deref().map(errand).map(Box::new),
            ..Frame::default()
        });
        if let Some(errand) = &opening.errand {
            self.claim(id, &errand.claim)?;
            self.tools.extend(matches!(errand.kind, ErrandKind::Tool(_)).then_some(id));
        }
        if opening.lookup {
            self.lookups.insert(id);
            self.look_at = event.time;
            self.each_outwards(id, |frame| frame.queued_inside += 1)?;
        }
        self.enter(id, event.time)
    }

    /// Puts a frame that has just opened, or reopened, into its parent and the indexes.
    fn enter(&mut self, id: FrameId, time: Time) -> Option<()> {
        let frame = self.frame(id)?;
        let (parent, slot, deadline, is_sent, is_job) =
            (frame.parent, frame.slot, frame.deadline, frame.is_sent(), frame.job.is_some());
        self.timers.extend(deadline.map(|deadline| (deadline, id)));
        self.sent.extend(is_sent.then_some(id));
        if let Some(parent) = parent {
            let parent = self.frame(parent)?;
            parent.children.insert(slot, id);
            parent.open_children += u32::from(!is_sent);
            parent.rare.iter_mut().for_each(|rare| _ = rare.vacant.remove(&slot));
        }
        if is_job { self.set_state(id, JobState::Queued { since: time, schema: None }) } else { Some(()) }
    }

    fn claim(&mut self, id: FrameId, claim: &Claim) -> Option<()> {
        let errand = self.rare(id)?.errand.as_mut()?;
        errand.claim = claim.clone();
        let (request, nth, parent) = (errand.request, errand.nth, self.frame(id)?.parent?);
        let Dealings { errands, current } = self.dealings(parent)?;
        let frames = errands.entry(request).or_default();
        match frames.get_mut(nth as usize) {
            Some(newest) => *newest = id,
            None => frames.push(id),
        }
        if current.errands.insert(claim.id.clone(), (request, nth)).is_none() {
            *current.occurrences.entry(request).or_default() += 1;
        }
        Some(())
    }

    fn wrote(&mut self, memo: &Memo, event: &Event) -> Option<()> {
        if let Some(job) = memo.attempt.and_then(|attempt| self.job(attempt.frame)) {
            job.used_memory = true;
        }
        if let Some(attempt) = memo.attempt.filter(|_| !memo.request.is_empty()) {
            self.dealings(attempt.frame)?.current.writes.insert(memo.request.clone(), memo.version);
        }
        self.memory.record(memo, event, self.frames.len());
        Some(())
    }

    fn end(&mut self, id: FrameId, outcome: &Outcome, event: &Event) -> Option<()> {
        let mut outcome = outcome.clone();
        if let Outcome::Succeeded(output) = &mut outcome {
            self.share(output);
        }
        let spreads = matches!(&outcome, Outcome::Failed(failure) if !failure.tolerated);
        let is_done = outcome.output().is_some();
        let frame = self.frame(id).filter(|frame| frame.is_open())?;
        (frame.end, frame.output_origin) = (Some((event.time, outcome)), event.origin.clone());
        let (parent, deadline) = (frame.parent, frame.deadline);
        if let Some(job) = &mut frame.job {
            // One that failed keeps all that it needs to be resumed.
            if is_done {
                (job.feedback, job.replies, job.delegates, job.dealings) = Default::default();
                frame.input = frame.input.as_ref().map(Payload::reference);
            }
            self.set_state(id, JobState::Over)?;
        }
        if let Some(deadline) = deadline {
            self.timers.remove(&(deadline, id));
        }
        self.waits.remove(&id);
        self.tools.remove(&id);
        if self.lookups.remove(&id) {
            self.each_outwards(id, |frame| frame.queued_inside -= 1)?;
        }
        if let Some(parent) = parent.filter(|_| !self.sent.remove(&id)) {
            let parent = self.frame(parent)?;
            parent.open_children -= 1;
            parent.failed_child = parent.failed_child.or(spreads.then_some(id));
        }
        Some(())
    }

    fn reopen(&mut self, reopening: &Reopening, time: Time) -> Option<()> {
        let Reopening { frame: id, deadline, budget, raise, extended, ref again, ref afresh } = *reopening;
        for &slot in again {
            let child = self.frame(id)?.children.remove(&slot)?;
            self.rare(id)?.vacant.insert(slot, Some(child));
        }
        for &slot in afresh {
            let dormant = self.rare(id)?.vacant.insert(slot, None).flatten();
            if let Some(child) = self.frame(id)?.children.remove(&slot).or(dormant) {
                self.frame(child)?.dropped = true;
            }
        }
        self.rare(id)?.extensions += u32::from(extended);
        if id == FrameId::ROOT {
            (self.raise, self.was_resumed) = (raise, true);
        }
        let frame = self.frame(id)?;
        (frame.budget, frame.failed_child) = (budget, None);
        if frame.end.take().is_some() {
            (frame.deadline, frame.output_origin) = (deadline, Default::default());
            frame.job.iter_mut().for_each(|job| job.failures = 0);
            self.rare(id)?.revivals += 1;
            self.enter(id, time)?;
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
        let agent = job.line.clone();
        let line = |schema: Option<Name>| schema.map_or_else(|| agent.clone(), |schema| routed_line(&agent, &schema));
        job.was_running = matches!(job.state, JobState::Running { .. });
        match mem::replace(&mut job.state, new.clone()) {
            JobState::Queued { since, schema } => {
                remove(&mut self.queued, &line(schema), &(since + handicap, id));
                self.each_outwards(id, |frame| frame.queued_inside -= 1)?;
            }
            JobState::Running { holder, deadline, .. } => {
                remove(&mut self.running, &holder, &id);
                self.timers.remove(&(deadline, id));
            }
            JobState::Resting { until } => _ = self.timers.remove(&(until, id)),
            JobState::Parked | JobState::Over => {}
        }
        match new {
            JobState::Queued { since, schema } => {
                self.queued.entry(line(schema)).or_default().insert((since + handicap, id));
                self.each_outwards(id, |frame| frame.queued_inside += 1)?;
            }
            JobState::Running { holder, deadline, .. } => {
                self.running.entry(holder).or_default().insert(id);
                self.timers.insert((deadline, id));
            }
            JobState::Resting { until } => _ = self.timers.insert((until, id)),
            JobState::Parked | JobState::Over => {}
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
