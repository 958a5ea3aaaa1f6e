//! How each event changes a task.

use std::{collections::BTreeMap, mem};

use ripieno_core::{Code, Error, FrameId, Name, Payload, Salt, TaskId, Time};

use super::{
    Awaits, Event, EventData, Frame, JobState, MemoryEntry, Opening, Outcome, PROMPT_QUEUE, Reopening, Task,
    claims::Judging,
    state::{Extras, Job},
};
use crate::ledger::Balance;

/// A loop opens no more elements while 256 units wait inside it, which is 16 MiB of inputs.
const QUEUED_BYTES_PER_UNIT: usize = 64 << 10;

impl Task {
    /// A task as its first event leaves it.
    pub fn begin(id: TaskId, salt: Salt, event: &Event) -> Result<Self, Error> {
        let EventData::Submitted(submission) = &event.data else { return Err(damaged(event)) };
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
            start: None,
            sequence: event.sequence,
            time: event.time,
            skew: submission.skew,
            frames: vec![root],
            queued: BTreeMap::new(),
            served: Default::default(),
            timers: submission.deadline.map(|deadline| (deadline, FrameId::ROOT)).into_iter().collect(),
            running: BTreeMap::new(),
            attempts: 0,
            open_calls: 0,
            outputs: Default::default(),
            output_bytes: 0,
            memory: Default::default(),
            inbox: Default::default(),
            records: 0,
            first_inputs: Default::default(),
            waits: Default::default(),
            lookups: Default::default(),
            tools: Default::default(),
            unknown_outcomes: Default::default(),
            questions: Default::default(),
            decision_requests: Default::default(),
            sent: Default::default(),
            raise: None,
            was_resumed: false,
            has_marks: false,
            has_refusals: false,
            program: None,
            contents: None,
            effort: 0,
            work: Default::default(),
            look_at: event.time,
            knowledge: Default::default(),
            names: Default::default(),
        })
    }

    /// Fails only on a log that was damaged.
    pub fn apply(&mut self, event: &Event) -> Result<(), Error> {
        (event.sequence == self.sequence + 1).then(|| self.change(event)).flatten().ok_or_else(|| damaged(event))?;
        self.sequence = event.sequence;
        Ok(())
    }

    fn change(&mut self, event: &Event) -> Option<()> {
        self.time = event.time;
        self.has_marks |= event.origin.has_findings();
        self.has_refusals |= !event.origin.refusals.is_empty();
        match &event.data {
            EventData::Submitted(_) => return None,
            EventData::Started(start) => self.started(start, &event.origin),
            EventData::Opened(opening) => self.open(opening, event)?,
            EventData::Passed(opening, outcome) => {
                self.open(opening, event)?;
                self.frame(opening.frame)?.passed = true;
                self.end(opening.frame, outcome, event)?;
            }
            EventData::Ended { frame, outcome, early, .. } => {
                self.end(*frame, outcome, event)?;
                if *early {
                    self.extras(*frame)?.finished_early = true;
                }
            }
            EventData::Reopened(reopening) => self.reopen(reopening, event.time)?,
            EventData::Joined { frame, claim } => self.claim_child(*frame, claim, event)?,
            EventData::Asked(frame, question) => {
                self.close_question(*frame);
                self.extras(*frame)?.question = Some((**question).clone());
                self.open_question(*frame);
                self.waits.insert(*frame);
                if self[*frame].job.is_some() {
                    self.set_state(*frame, JobState::Unconfirmed)?;
                }
            }
            EventData::Decided(frame, _, decision) => {
                self.extras(*frame)?.decision = Some((**decision).clone());
                if let Some(request) = &decision.request {
                    self.decision_requests.insert(request.id, request.verdict);
                }
                if let Some(input) = decision.value.as_ref().filter(|_| self[*frame].is_unconfirmed()) {
                    self.confirm_job(*frame, input, event.time)?;
                }
            }
            EventData::Wrote(memo) => self.wrote(memo, event)?,
            EventData::Read(memo) => {
                self.job(memo.attempt?.frame)?.used_memory = true;
                self.memory.note_knowledge(memo, &event.origin);
                self.memory_read(memo, event)?;
            }
            EventData::WriteReused(memo) => self.memory_written(memo, true, event)?,
            EventData::Queried(result) => {
                self.job(result.attempt.frame)?.used_memory = true;
                self.memory_queried(result, event)?;
            }
            EventData::Recorded(result) => self.result_recorded(result, event)?,
            EventData::BudgetRead { attempt, place, remaining } => {
                self.budget_read(*attempt, place, *remaining, event)?
            }
            EventData::ResultReused { attempt, place } => self.result_reused(*attempt, place, event)?,
            EventData::JournalDropped(frame) => self.drop_journal(*frame)?,
            EventData::Signalled { name, value, id } => {
                self.records += 1;
                self.inbox.receive(name, value, *id);
            }
            EventData::SignalTaken(frame) => {
                let Some(Awaits::Signal(name)) = self.extras(*frame)?.awaits.clone() else { return None };
                self.inbox.take(&name)?;
            }
            EventData::Abandoned(id) => {
                self.extras(*id)?.is_abandoned = true;
                let frame = &self.frames[id.0 as usize];
                if let (Some(Awaits::Signal(name)), Some(value)) = (frame.awaits(), frame.outcome()?.output()) {
                    self.inbox.put_back(name, value);
                }
            }
            EventData::Assigned { attempt, lease_owner, deadline, retries, epoch, version, delegates } => {
                self.attempts += 1;
                let job = self.job(attempt.frame)?;
                (job.attempts, job.version, job.delegates) = (attempt.number, version.clone(), delegates.clone());
                (job.assigned, job.epoch, job.worker) = (event.time, *epoch, lease_owner.worker.clone());
                job.forced_by = None;
                job.journal.iter_mut().for_each(|journal| journal.begin_attempt());
                let state = JobState::Running {
                    lease_owner: lease_owner.clone(),
                    deadline: *deadline,
                    retries: *retries,
                    assignment: event.sequence,
                };
                let agent = job.line.clone();
                self.served.insert(agent);
                self.set_state(attempt.frame, state)?;
            }
            EventData::Adopted { attempt, lease_owner: new } => {
                let JobState::Running { lease_owner, .. } = &mut self.job(attempt.frame)?.state else { return None };
                let old = mem::replace(lease_owner, new.clone());
                remove(&mut self.running, &old, &attempt.frame);
                self.running.entry(new.clone()).or_default().insert(attempt.frame);
                self.attempt_adopted(*attempt, event);
            }
            EventData::Extended { attempt, until } => {
                self.job(attempt.frame)?;
                self.extend(attempt.frame, *until);
            }
            EventData::ReplyForced { attempt, reason } => self.job(attempt.frame)?.forced_by = Some(*reason),
            EventData::ClockStepped { skew } => self.step_clock(*skew),
            EventData::AttemptFailed { attempt, failure, feedback, retry_at, reroute, causes, .. } => {
                let job = self.job(attempt.frame)?;
                job.refused_by.extend(reroute.iter().map(|reroute| reroute.from.clone()));
                job.is_confirmed &= !matches!(failure.code, Code::WorkerLost | Code::Timeout);
                job.failures += u32::from(!matches!(failure.code, Code::Undelivered | Code::Parked));
                (job.feedback, job.causes) = (feedback.clone().or(job.feedback.take()), causes.children.clone());
                self.attempt_failed(*attempt, failure.code, causes, feedback.is_some());
                let state = match *retry_at {
                    Some(until) if until > event.time => JobState::Backoff { until },
                    Some(since) => self.queued_state(attempt.frame, since, reroute.as_ref().map(|it| it.to.clone())),
                    None if failure.code == Code::Parked => JobState::Suspended,
                    None => JobState::Over,
                };
                self.set_state(attempt.frame, state)?;
            }
            EventData::Released { attempt: super::AttemptRef { frame, .. }, suspended } => {
                self.job(*frame)?;
                let state = if *suspended { JobState::Suspended } else { self.queued_state(*frame, event.time, None) };
                self.set_state(*frame, state)?;
            }
            EventData::Answered { attempt, draft } => {
                let JobState::Running { retries, assignment, .. } = self.job(attempt.frame)?.state else { return None };
                self.set_state(attempt.frame, JobState::Judging { retries, assignment })?;
                let first_slot = self[attempt.frame].children.len() as u32;
                let judging = Judging { draft: (**draft).clone(), origin: event.origin.clone(), first_slot };
                self.job(attempt.frame)?.judging = Some(Box::new(judging));
            }
            EventData::Requeued(frame) => {
                let state = match self.job(*frame)?.state {
                    JobState::Queued { .. } => JobState::Queued { since: event.time, schema: None, is_pinned: false },
                    _ => self.queued_state(*frame, event.time, None),
                };
                self.set_state(*frame, state)?;
            }
            EventData::CallStarted(call) => {
                self.open_calls += 1;
                self.each_balance(call.attempt?.frame, |balance| balance.reserve(call.hold))?;
                self.extend(call.attempt?.frame, event.time);
                self.call_started(call, false, event)?;
            }
            EventData::CallEnded(call, settlement) => {
                self.open_calls = self.open_calls.checked_sub(1)?;
                self.each_balance(call.attempt?.frame, |balance| balance.settle(call.hold, settlement.charge))?;
                self.call_ended(call, settlement, event);
            }
            EventData::CallReused(call) => self.call_started(call, true, event)?,
            EventData::Logged { .. } | EventData::Noted(_) => {}
        }
        Some(())
    }

    fn frame(&mut self, id: FrameId) -> Option<&mut Frame> {
        self.frames.get_mut(id.0 as usize)
    }

    fn job(&mut self, id: FrameId) -> Option<&mut Job> {
        self.frame(id)?.job.as_deref_mut()
    }

    fn extras(&mut self, id: FrameId) -> Option<&mut Extras> {
        Some(self.frame(id)?.extras.get_or_insert_default())
    }

    /// A job that has a journal goes back to the version of its agent that wrote it.
    pub(super) fn queued_state(&self, id: FrameId, since: Time, schema: Option<Name>) -> JobState {
        let has_version = self[id].job.as_ref().is_some_and(|job| !job.version.is_empty() && job.line != PROMPT_QUEUE);
        let is_pinned = schema.is_none() && has_version && self[id].journal().is_some_and(|it| !it.is_empty());
        JobState::Queued { since, schema, is_pinned }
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
            line: if opening.declared { PROMPT_QUEUE } else { event.agent.clone() },
            feedback: opening.feedback.clone(),
            ..Job::default()
        });
        let extras =
            (opening.child_call.is_some() || opening.awaits.is_some() || opening.is_judge || !event.tool.is_empty())
                .then(|| Extras {
                    is_judge: opening.is_judge,
                    child_call: opening.child_call.as_deref().cloned(),
                    tool: event.tool.clone(),
                    awaits: opening.awaits.clone(),
                    ..Extras::default()
                });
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
            extras: extras.map(Box::new),
            ..Frame::default()
        });
        if let Some(child_call) = &opening.child_call {
            self.claim_child(id, &child_call.claim, event)?;
            self.follow_tool_call(id);
        }
        self.follow_wait(id, true);
        if opening.lookup {
            self.lookups.insert(id);
            self.look_at = event.time;
            self.count_queued(id, 1)?;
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
            parent.extras.iter_mut().for_each(|extras| _ = extras.vacant.remove(&slot));
        }
        if is_job { self.set_state(id, self.queued_state(id, time, None)) } else { Some(()) }
    }

    /// For a frame that opens or ends, and may be a wait.
    fn follow_wait(&mut self, id: FrameId, is_open: bool) {
        if let Some(awaits) = self.frames[id.0 as usize].awaits() {
            self.inbox.set_waiting(id, awaits, is_open);
        }
        if self[id].is_wait() {
            self.note_waiting(id, if is_open { 1 } else { -1 });
        }
    }

    fn wrote(&mut self, memo: &MemoryEntry, event: &Event) -> Option<()> {
        if let Some(job) = memo.attempt.and_then(|attempt| self.job(attempt.frame)) {
            job.used_memory = true;
        }
        if memo.attempt.is_some() {
            self.memory_written(memo, false, event)?;
        }
        self.memory.record(memo, event, self.frames.len(), self.is_isolated());
        Some(())
    }

    fn end(&mut self, id: FrameId, outcome: &Outcome, event: &Event) -> Option<()> {
        let outcome = outcome.clone();
        if let Some(output) = outcome.output().filter(|output| self.outputs.insert(output.digest)) {
            self.output_bytes += output.size;
        }
        let spreads = matches!(&outcome, Outcome::Failed(failure) if !failure.tolerated);
        let is_done = outcome.output().is_some();
        let frame = self.frame(id).filter(|frame| frame.is_open())?;
        (frame.end, frame.output_origin) = (Some((event.time, outcome)), event.origin.clone());
        let (parent, deadline, is_tool) = (frame.parent, frame.deadline, frame.is_code_tool());
        if let Some(job) = &mut frame.job {
            // One that failed keeps all that it needs to be resumed.
            if is_done {
                (job.feedback, job.delegates, job.journal) = Default::default();
                // A tool's arguments are still compared with its result, for `grounded`.
                if !is_tool {
                    frame.input = frame.input.as_ref().map(Payload::reference);
                }
            }
            self.set_state(id, JobState::Over)?;
        }
        if let Some(deadline) = deadline {
            self.timers.remove(&(deadline, id));
        }
        self.follow_wait(id, false);
        self.child_ended(id, event.sequence);
        self.waits.remove(&id);
        self.close_question(id);
        self.follow_tool_call(id);
        if self.lookups.remove(&id) {
            self.count_queued(id, -1)?;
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
            self.extras(id)?.vacant.insert(slot, Some(child));
        }
        for &slot in afresh {
            let dormant = self.extras(id)?.vacant.insert(slot, None).flatten();
            if let Some(child) = self.frame(id)?.children.remove(&slot).or(dormant) {
                self.frame(child)?.dropped = true;
                self.keep_first_inputs(child);
            }
        }
        self.extras(id)?.extensions += u32::from(extended);
        if id == FrameId::ROOT {
            (self.raise, self.was_resumed) = (raise, true);
        }
        let frame = self.frame(id)?;
        (frame.budget, frame.failed_child) = (budget, None);
        if frame.end.take().is_some() {
            (frame.deadline, frame.output_origin) = (deadline, Default::default());
            frame.job.iter_mut().for_each(|job| (job.failures, job.is_confirmed) = (0, false));
            self.extras(id)?.revivals += 1;
            self.enter(id, time)?;
        }
        Some(())
    }

    /// For a frame that is dropped, and the jobs inside it.
    fn keep_first_inputs(&mut self, id: FrameId) {
        let mut unvisited = vec![id];
        while let Some(id) = unvisited.pop() {
            let frame = &self.frames[id.0 as usize];
            match frame.input.as_ref().filter(|_| frame.job.is_some()) {
                Some(input) => {
                    _ = self.first_inputs.entry((frame.step.clone(), frame.part.clone())).or_insert(input.digest)
                }
                None => unvisited.extend(frame.children.values()),
            }
        }
    }

    /// `sign` is 1 when the frame begins to wait, and -1 when it stops.
    fn count_queued(&mut self, id: FrameId, sign: i32) -> Option<()> {
        let weight = 1 + (self.frame(id)?.input_size() / QUEUED_BYTES_PER_UNIT) as i32;
        self.each_outwards(id, |frame| frame.queued_inside = frame.queued_inside.saturating_add_signed(sign * weight))
    }

    /// The one place where a job changes state, so that the indexes always agree with it.
    pub(super) fn set_state(&mut self, id: FrameId, new: JobState) -> Option<()> {
        let handicap = self.frame(id)?.priority.handicap();
        let job = self.job(id)?;
        job.was_running = matches!(job.state, JobState::Running { .. } | JobState::Judging { .. });
        job.judging = None;
        match mem::replace(&mut job.state, new.clone()) {
            JobState::Queued { since, schema, is_pinned } => {
                let queue = self.queue_of(id, schema, is_pinned)?;
                remove(&mut self.queued, &queue, &(since + handicap, id));
                self.count_queued(id, -1)?;
                self.note_waiting(id, -1);
            }
            JobState::Running { lease_owner, deadline, .. } => {
                remove(&mut self.running, &lease_owner, &id);
                self.timers.remove(&(deadline, id));
            }
            JobState::Backoff { until } => _ = self.timers.remove(&(until, id)),
            JobState::Unconfirmed => self.note_waiting(id, -1),
            JobState::Judging { .. } | JobState::Suspended | JobState::Over => {}
        }
        match new {
            JobState::Queued { since, schema, is_pinned } => {
                let queue = self.queue_of(id, schema, is_pinned)?;
                self.queued.entry(queue).or_default().insert((since + handicap, id));
                self.count_queued(id, 1)?;
                self.note_waiting(id, 1);
            }
            JobState::Running { lease_owner, .. } => {
                self.running.entry(lease_owner).or_default().insert(id);
                self.start_clock(id);
            }
            JobState::Backoff { until } => _ = self.timers.insert((until, id)),
            JobState::Unconfirmed => self.note_waiting(id, 1),
            JobState::Judging { .. } | JobState::Suspended | JobState::Over => {}
        }
        Some(())
    }
}

fn remove<K: Ord, V: Ord>(index: &mut BTreeMap<K, std::collections::BTreeSet<V>>, key: &K, value: &V) {
    if index.get_mut(key).is_some_and(|values| values.remove(value) && values.is_empty()) {
        index.remove(key);
    }
}

fn damaged(event: &Event) -> Error {
    Code::Internal.error(format!("event {} does not follow from those before it", event.sequence))
}
