//! A job's attempts: assigning them, fencing off stale ones, and retrying.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ripieno_core::{
    AttemptId, Code, Digest, Error, FrameId, Json, LeaseOwner, Limits, Name, Payload, Time, TraceParent,
};
use ripieno_plan::{AgentCall, Issue, Kind, PromptAgent, Schema};

use super::{
    AttemptRef, Citations, Envelope, Event, EventData, Evidence, Failure, JobState, Outcome, Queue, Reroute, Task,
    event::COORDINATOR,
    flows::{self, At},
    state::Work,
    turn::Turn,
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// A failure is searched for the messages of this many failed children, from the last.
const MAX_SUSPECTS: usize = 64;
/// By this much of each, as a message may have been cut short on its way.
const QUOTED_BYTES: usize = 200;

/// What a worker registered for an agent. A step's own keys win over it.
#[derive(Clone, Debug, Default)]
pub struct AgentDefaults {
    pub version: Name,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub delegates: Option<Vec<Name>>,
    /// Set if the agent is a tool.
    pub tool: Option<super::CodeTool>,
    /// An object that describes each agent that is connected, if [`Task::wants_agent_list`].
    pub roster: Option<Json>,
}

#[derive(Clone, Debug)]
pub enum Report {
    /// It has passed every schema.
    Output(Json, Citations),
    Rejected {
        output: Json,
        issues: Vec<Issue>,
    },
    Failed {
        error: Error,
        fatal: bool,
        diagnostics: Option<Box<Diagnostics>>,
    },
    /// The worker hands the attempt back. `offer` is the [`super::Idle::activity`] at which it agreed to suspend it.
    Released {
        offer: Option<u64>,
    },
    /// The input failed the schema of the worker that it was assigned to, and was not sent.
    Unfit {
        error: Error,
        schema: Name,
        /// The ids of the input schemas of all the agent's workers.
        connected: Vec<Name>,
    },
}

/// What a worker knows of a failure besides its error.
#[derive(Clone, Debug)]
pub struct Diagnostics {
    /// Its name for people.
    pub worker: String,
    pub traceback: String,
    /// The failed results that it passes on.
    pub failed_results: Vec<super::JournalPlace>,
}

/// What an attempt's failure records besides its error.
#[derive(Default)]
pub(super) struct Circumstances {
    pub feedback: Option<Json>,
    pub reroute: Option<Box<Reroute>>,
    pub causes: Box<super::Causes>,
    pub diagnostics: Option<Box<Diagnostics>>,
}

impl Report {
    pub fn failed(error: Error) -> Self {
        Self::Failed { error, fatal: false, diagnostics: None }
    }

    pub fn fatal(error: Error) -> Self {
        Self::Failed { error, fatal: true, diagnostics: None }
    }
}

/// What a worker is sent.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub id: AttemptId,
    pub agent: Name,
    /// Empty unless it was asked for as a tool.
    pub tool: Name,
    pub step: Name,
    pub owner: Name,
    pub idempotency_key: String,
    /// The submitter's, unless the node puts the attempt's own in its place.
    pub traceparent: Option<TraceParent>,
    pub feedback: Option<Json>,
    /// Its journal has results of named steps.
    pub has_results: bool,
    pub is_isolated: bool,
    /// The step's own, for the output.
    pub schema: Option<Arc<Schema>>,
    /// It is asked for verdicts on claims.
    pub is_judge: bool,
    /// Set if the agent is one of the plan's.
    pub declared: Option<Arc<PromptAgent>>,
    /// Those of its delegates that are the plan's too.
    pub colleagues: BTreeMap<Name, Arc<PromptAgent>>,
    /// The `attempt.assigned` event's place and time, and its message, which has the input.
    pub sequence: u64,
    pub time: Time,
    pub message: Envelope,
}

impl Task {
    /// `None` unless `event` assigns an attempt that is still running.
    pub fn assignment(&self, event: &Event) -> Option<Assignment> {
        let EventData::Assigned { attempt, ref delegates, .. } = event.data else { return None };
        self.lease_owner(attempt)?;
        Some(Assignment {
            id: self.attempt_id(attempt),
            agent: event.agent.clone(),
            tool: event.tool.clone(),
            step: event.step.clone(),
            owner: self.submission.owner.clone(),
            idempotency_key: self.idempotency_key(attempt.frame),
            traceparent: self.submission.traceparent,
            feedback: self[attempt.frame].job.as_ref()?.feedback.as_ref().map(Payload::json),
            has_results: self[attempt.frame].journal().is_some_and(|journal| journal.has_results),
            is_isolated: self.is_isolated(),
            schema: self.output_schema(attempt),
            is_judge: self[attempt.frame].is_judge(),
            declared: self.declared(attempt.frame, &event.agent).cloned(),
            colleagues: delegates
                .iter()
                .flatten()
                .filter_map(|name| Some((name.clone(), self.declared(attempt.frame, name)?.clone())))
                .collect(),
            sequence: event.sequence,
            time: event.time,
            message: (**event.message.as_ref()?).clone(),
        })
    }

    /// The same for each frame that does the same work again.
    pub(super) fn idempotency_key(&self, frame: FrameId) -> String {
        let mut path = Vec::new();
        for id in self.outwards(frame) {
            let identity = self[id].parent.and_then(|parent| flows::of(self.op(parent))?.identity(self[id].slot));
            path.extend(identity.into_iter().flat_map(u32::to_be_bytes));
            let frame = &self[id];
            if frame.is_judge() {
                path.extend(b"judge".iter().chain(&frame.slot.to_be_bytes()));
            }
            if let Some(call) = frame.child_call() {
                path.extend(call.request.0.into_iter().chain(call.nth.to_be_bytes()));
                path.extend(call.place.scope.bytes().chain(call.place.key.into_iter().flat_map(|key| key.0)));
            }
            // A step that a resumption starts afresh with another input is other work.
            let first = self.was_resumed.then(|| self.first_inputs.get(&(frame.step.clone(), frame.part.clone())));
            let input =
                frame.input.as_ref().filter(|input| first.flatten().is_some_and(|first| *first != input.digest));
            path.extend(input.into_iter().flat_map(|input| input.digest.0));
        }
        hex::encode(&Digest::of(&[b"idempotency", &self.salt.0, &path]).0[..16])
    }

    /// The step's own schema for this attempt's output.
    pub fn output_schema(&self, attempt: AttemptRef) -> Option<Arc<Schema>> {
        self.op(attempt.frame).output_schema.clone()
    }

    /// The prompt agent of that name in the nearest plan round the frame that has one.
    pub fn declared(&self, frame: FrameId, agent: &str) -> Option<&Arc<PromptAgent>> {
        // A plan further in, which a supervisor may have written, cannot put an agent of its own in a judge's place.
        let judged = self[frame].parent.filter(|_| self[frame].is_judge());
        let home = judged.and_then(|job| self.judge(job)).map_or(frame, |(home, _)| home);
        self.headers(home).find_map(|(_, header)| header.agents.get(agent))
    }

    /// Whether the next job in a queue is to be told which agents there are.
    pub fn wants_agent_list(&self, queue: &Queue) -> bool {
        let parent = self.queued.get(queue).and_then(|jobs| self[jobs.first()?.1].parent);
        parent.is_some_and(|parent| matches!(self.op(parent).kind, Kind::Supervise(_)))
    }

    /// The agents that passed the work on to a frame's child, from the last to the first.
    pub(super) fn senders(&self, parent: FrameId, slot: u32, hops: u32) -> impl Iterator<Item = Name> {
        let mut child = (slot, hops);
        self.outwards(parent).filter_map(move |id| {
            let (slot, hops) = std::mem::replace(&mut child, (self[id].slot, self[id].hops));
            // If it is no job, then it is a plan, and its author stands just before it.
            let author = || At::new(self, id).child(slot.checked_sub(1)?);
            let sender = if self[id].job.is_some() { Some(&self[id]) } else { author() };
            sender.filter(|_| hops > self[id].hops).map(|sender| sender.agent())
        })
    }

    /// Whom a job answers to.
    fn principal(&self, id: FrameId) -> Name {
        let frame = &self[id];
        let parent = frame.parent.filter(|_| frame.hops > 0);
        parent.and_then(|parent| self.senders(parent, frame.slot, frame.hops).next()).unwrap_or(COORDINATOR)
    }

    /// How long to wait before the try that follows this many failures.
    pub(super) fn backoff(&self, frame: FrameId, first: Duration, failures: u32) -> Duration {
        let delay = first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(LONGEST_BACKOFF.max(first));
        let dice = Digest::of(&[&self.salt.0, &frame.0.to_be_bytes(), &failures.to_be_bytes()]).0[0];
        delay + delay * u32::from(dice) / 1024
    }

    /// The failed children whose errors a job's own error passes on.
    fn causes(&self, job: FrameId, error: &Error, traceback: &str) -> Vec<FrameId> {
        let children = self[job].journal().into_iter().flat_map(|journal| journal.children());
        let failure =
            |id: FrameId| if let Outcome::Failed(failure) = self[id].outcome()? { Some(failure) } else { None };
        let mut failed: Vec<_> = children.filter_map(|child| Some((child.frame, failure(child.frame)?))).collect();
        failed.sort_by_key(|(id, _)| std::cmp::Reverse(*id));
        let is_quoted = |failure: &Failure| {
            let message = failure.message.json();
            let message = message.as_str().unwrap_or_default();
            let start = &message[..message.floor_char_boundary(QUOTED_BYTES)];
            !start.is_empty() && (error.message.contains(start) || traceback.contains(start))
        };
        let is_cause = |(place, (_, failure)): &(usize, (FrameId, &Failure))| {
            error.code.is_final() && failure.code == error.code || *place < MAX_SUSPECTS && is_quoted(failure)
        };
        failed.into_iter().enumerate().filter(is_cause).map(|(_, (id, _))| id).collect()
    }

    fn policy(&self, frame: FrameId) -> (Option<u32>, Duration) {
        match &self.op(frame).kind {
            Kind::Agent(call) => (call.retries, call.backoff),
            _ => (None, AgentCall::BACKOFF),
        }
    }
}

impl Turn<'_> {
    pub fn assign(&mut self, queue: &Queue, lease_owner: LeaseOwner, mut defaults: AgentDefaults) {
        let Some(&(_, id)) = self.task.queued.get(queue).and_then(|jobs| jobs.first()) else { return };
        if !self.admit_job(id, defaults.tool.as_ref()) {
            return;
        }
        if self.task.attempts >= self.limits.task_attempts {
            return self.fail_task(&Limits::exceeded(
                "the task needs another attempt",
                "task_attempts",
                self.limits.task_attempts,
            ));
        }
        let frame = &self.task[id];
        let (Some(job), Some(input)) = (&frame.job, frame.input.clone()) else { return };
        let attempt = AttemptRef { frame: id, number: job.attempts + 1 };
        let deadline = self.now + self.task.op(id).timeout.or(defaults.timeout).unwrap_or(AgentCall::TIMEOUT);
        let retries = self.task.policy(id).0.or(defaults.retries).unwrap_or(AgentCall::RETRIES);
        let enclosing = self.task.outwards(id).map(|id| &self.task[id]).filter(|frame| frame.is_open());
        let soonest = enclosing.filter_map(|frame| frame.deadline).fold(deadline, Time::min);
        if let Some(declared) = self.task.declared(id, &job.agent) {
            (defaults.version, defaults.delegates) = (declared.version(), Some(declared.delegates.clone()));
        }
        let briefing = frame.parent.zip(defaults.roster).and_then(|(parent, roster)| {
            flows::of(self.task.op(parent))?.brief(At::new(self.task, parent), &input.json(), &roster)
        });
        let input = briefing.map_or(input, |briefing| self.task.salt.payload(briefing));
        let message = Envelope {
            deadline: Some(soonest),
            reply_to: frame.child_call().and_then(|child_call| child_call.reply_to),
            sources: self.task.input_uris(id),
            ..Envelope::new("assignment", self.task.principal(id), job.agent.clone(), input)
        };
        let data = EventData::Assigned {
            attempt,
            epoch: lease_owner.node,
            lease_owner,
            deadline,
            retries,
            version: defaults.version,
            delegates: defaults.delegates,
        };
        self.emit(id, Event::draft("attempt.assigned", data).carrying(self.stamp(attempt, message)));

        let windows =
            self.task.outwards(id).filter(|&id| flows::of(self.task.op(id)).is_some_and(|flow| flow.has_window()));
        let windows: Vec<Work> = windows.map(|id| Work::Advance(id, None)).collect();
        windows.into_iter().rev().for_each(|work| self.task.work.push_front(work));
    }

    /// Stops the attempt's timeout for this long, unless half of that is already allowed for.
    pub fn extend(&mut self, attempt: AttemptRef, wait: Duration) -> Result<(), Error> {
        self.task.require_running(attempt)?;
        if self.task.extended_until(attempt.frame) < self.now + wait / 2 {
            let data = EventData::Extended { attempt, until: self.now + wait };
            self.emit(attempt.frame, Event::draft("attempt.extended", data));
        }
        Ok(())
    }

    fn check_lease(&self, attempt: AttemptRef, lease_owner: &LeaseOwner) -> Result<&LeaseOwner, Error> {
        let current = self.task.lease_owner(attempt).filter(|current| current.same_worker(lease_owner));
        current.ok_or_else(|| Code::StaleAttempt.error("the attempt has ended"))
    }

    pub fn adopt(&mut self, attempt: AttemptRef, lease_owner: LeaseOwner) -> Result<(), Error> {
        // A journal must know of any lost connection, as a reply may have broken off with it.
        if *self.check_lease(attempt, &lease_owner)? != lease_owner || self.task[attempt.frame].journal().is_some() {
            self.emit(attempt.frame, Event::draft("attempt.adopted", EventData::Adopted { attempt, lease_owner }));
        }
        Ok(())
    }

    pub fn report(&mut self, attempt: AttemptRef, lease_owner: &LeaseOwner, report: Report) -> Result<(), Error> {
        self.check_lease(attempt, lease_owner)?;
        match report {
            Report::Output(output, cited) => {
                if let Err(error) = self.take_output(attempt, output, cited) {
                    self.fail_attempt(attempt, &error, true);
                }
            }
            Report::Rejected { output, issues } => self.refuse(attempt, &output, &issues, None),
            Report::Failed { error, fatal, diagnostics } => {
                let traceback = diagnostics.as_ref().map_or("", |diagnostics| &diagnostics.traceback);
                let children = self.task.causes(attempt.frame, &error, traceback);
                // A retry would wait for as long again, which is not what the wait's timeout said.
                let fatal = fatal || error.code == Code::Timeout && children.iter().any(|&id| self.task[id].is_wait());
                let failed = diagnostics.iter().flat_map(|diagnostics| &diagnostics.failed_results);
                let results = failed.map(|place| place.salted(&self.task.salt, "result")).collect();
                let causes = Box::new(super::Causes { children, results });
                let circumstances = Circumstances { causes, diagnostics, ..Default::default() };
                if let Some(failure) = self.end_attempt(attempt, &error, fatal, circumstances) {
                    self.end(attempt.frame, Outcome::Failed(failure));
                }
            }
            Report::Released { offer } => self.release(attempt, offer),
            Report::Unfit { error, schema, connected } => self.reroute(attempt, &error, schema, connected),
        }
        Ok(())
    }

    /// The attempt may just have ended, and its last lines may say why.
    pub fn log(&mut self, attempt: AttemptRef, lines: Json) {
        let lines = self.payload(lines);
        self.emit(attempt.frame, Event::draft("attempt.logged", EventData::Logged { attempt, lines }));
    }

    pub fn job_is_due(&mut self, frame: FrameId) {
        match self.task[frame].job.as_deref().map(|job| (&job.state, job.attempts)) {
            Some((JobState::Running { .. }, number)) => {
                let error = Code::Timeout.error(format!("attempt {number} ran past its timeout"));
                self.fail_attempt(AttemptRef { frame, number }, &error, false);
            }
            _ => self.requeue(frame),
        }
    }

    pub fn requeue(&mut self, frame: FrameId) {
        self.emit(frame, Event::draft("step.requeued", EventData::Requeued(frame)));
    }

    pub(super) fn fail_attempt(&mut self, attempt: AttemptRef, error: &Error, fatal: bool) {
        if let Some(failure) = self.end_attempt(attempt, error, fatal, Circumstances::default()) {
            self.end(attempt.frame, Outcome::Failed(failure));
        }
    }

    /// Returns the failure if no attempt follows, and so the frame is to end.
    pub(super) fn end_attempt(
        &mut self,
        attempt: AttemptRef,
        error: &Error,
        fatal: bool,
        circumstances: Circumstances,
    ) -> Option<Failure> {
        let job = self.task[attempt.frame].job.as_ref()?;
        let (JobState::Running { retries, .. } | JobState::Judging { retries, .. }) = job.state else { return None };
        let retry_at = match error.code {
            Code::Undelivered => Some(self.now),
            // A tool has acted by then, and makes nothing of feedback.
            Code::InvalidOutput if job.is_confirmed || self.task[attempt.frame].is_code_tool() => None,
            code if fatal || job.failures >= retries || code.is_final() => None,
            Code::WorkerLost => Some(self.now),
            _ => Some(self.now + self.task.backoff(attempt.frame, self.task.policy(attempt.frame).1, job.failures + 1)),
        };
        let failure = self.record_failure(attempt, error, retry_at, circumstances);
        retry_at.is_none().then_some(failure)
    }

    pub(super) fn record_failure(
        &mut self,
        attempt: AttemptRef,
        error: &Error,
        retry_at: Option<Time>,
        circumstances: Circumstances,
    ) -> Failure {
        let Circumstances { feedback, reroute, causes, diagnostics } = circumstances;
        let failure = self.failure(attempt.frame, error);
        let message = self.answer(attempt, "error", failure.message.clone());
        let feedback = feedback.map(|feedback| self.payload(feedback));
        let evidence = diagnostics.map(|it| {
            Box::new(Evidence {
                worker: self.payload(Json::of(&it.worker)),
                traceback: self.payload(Json::of(&it.traceback)),
            })
        });
        let data = EventData::AttemptFailed {
            attempt,
            failure: failure.clone(),
            feedback,
            retry_at,
            reroute,
            causes,
            evidence,
        };
        self.emit(attempt.frame, Event::draft("attempt.failed", data).carrying(message));
        failure
    }

    pub(super) fn answer(&self, attempt: AttemptRef, kind: &'static str, payload: Payload) -> Envelope {
        let job = self.task[attempt.frame].job.as_deref();
        let reply_to = job.and_then(|job| match job.state {
            JobState::Running { assignment, .. } | JobState::Judging { assignment, .. } => Some(assignment),
            _ => None,
        });
        let sender = job.map(|job| job.agent.clone()).unwrap_or_default();
        self.stamp(
            attempt,
            Envelope { reply_to, ..Envelope::new(kind, sender, self.task.principal(attempt.frame), payload) },
        )
    }
}
