//! `decide`: one command, and then a bounded share of the work that follows from it.

use super::{
    Call, CallEnd, Envelope, Event, Fact, Failure, Outcome, Report, Submission, Task, Terms, Try, state::Work,
};
use crate::{
    plan::Plan,
    types::{Code, Fault, FrameId, Holder, Json, Limits, Name, Salt, TaskId, Time},
};

/// A unit is one frame opened or advanced. What is left over waits for the next [`Command::Tick`].
const EFFORT_A_TURN: u64 = 2000;

pub enum Command {
    /// Gives the first job that is queued for the agent to a worker.
    Assign {
        agent: Name,
        holder: Holder,
        terms: Terms,
    },
    Report {
        attempt: Try,
        holder: Holder,
        report: Report,
    },
    /// The worker that has the attempt is now on this node.
    Adopt {
        attempt: Try,
        holder: Holder,
    },
    StartCall {
        call: Call,
        request: Option<Json>,
    },
    ReuseCall {
        call: Call,
    },
    EndCall {
        call: Call,
        end: CallEnd,
    },
    Note {
        kind: &'static str,
        detail: Json,
    },
    Cancel {
        reason: String,
    },
    /// Fires what is due, and goes on with unfinished work.
    Tick,
}

/// What a decision is given besides the task and the command.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Time,
    pub actor: &'a Name,
    pub limits: &'a Limits,
}

pub(super) struct Turn<'a> {
    pub task: &'a mut Task,
    pub now: Time,
    pub limits: &'a Limits,
    pub effort: u64,
    actor: &'a Name,
    events: Vec<Event>,
}

impl Submission {
    /// `version` is zero for a plan that is not stored.
    pub fn new(salt: &Salt, plan: &Plan, version: i64, input: Json, metadata: Option<Json>, context: Context) -> Self {
        Self {
            plan: salt.payload(plan.text.clone()),
            plan_name: plan.name.clone(),
            plan_version: version,
            input: salt.payload(input),
            owner: context.actor.clone(),
            metadata: metadata.map(|metadata| salt.payload(metadata)),
            budget: plan.root.budget,
            deadline: plan.root.timeout.map(|timeout| context.now + timeout),
        }
    }
}

impl Task {
    pub fn submit(
        id: TaskId,
        salt: Salt,
        plan: &Plan,
        submission: Submission,
        context: Context,
    ) -> Result<(Self, Vec<Event>), Fault> {
        let draft = Event::draft("task.submitted", Fact::Submitted(Box::new(submission)));
        let first = Event { sequence: 1, time: context.now, actor: context.actor.clone(), ..draft };
        let mut task = Self::begin(id, salt, &first)?;
        task.attach(plan);
        task.rescan(true);
        let events = task.decide(Command::Tick, context)?;
        Ok((task, [first].into_iter().chain(events).collect()))
    }

    /// A refusal changes nothing.
    pub fn decide(&mut self, command: Command, context: Context) -> Result<Vec<Event>, Fault> {
        let Context { now, actor, limits } = context;
        let mut turn = Turn { task: self, now, limits, effort: 0, actor, events: Vec::new() };
        match command {
            Command::Assign { agent, holder, terms } => turn.assign(&agent, holder, terms),
            Command::Report { attempt, holder, report } => turn.report(attempt, &holder, report)?,
            Command::Adopt { attempt, holder } => turn.adopt(attempt, holder)?,
            Command::StartCall { call, request } => turn.start_call(call, request)?,
            Command::ReuseCall { call } => turn.reuse_call(call)?,
            Command::EndCall { call, end } => turn.end_call(call, end),
            Command::Note { kind, detail } => {
                turn.emit(FrameId::ROOT, Event::draft(kind, Fact::Noted(turn.task.salt.payload(detail))))
            }
            Command::Cancel { reason } => {
                let failure = turn.failure(FrameId::ROOT, &Code::Cancelled.because(reason));
                turn.end(FrameId::ROOT, Outcome::Cancelled(failure));
            }
            Command::Tick => turn.fire_timers(),
        }
        turn.work();
        Ok(turn.events)
    }
}

impl Turn<'_> {
    fn work(&mut self) {
        while self.effort < EFFORT_A_TURN
            && let Some(work) = self.task.work.pop_front()
        {
            self.effort += 1;
            match work {
                Work::Advance(frame, ended) => self.advance(frame, ended),
                Work::Open(parent, slot) => self.open(parent, slot),
            }
        }
        if !self.task[FrameId::ROOT].is_open() {
            self.task.work.clear();
        }
    }

    fn fire_timers(&mut self) {
        while self.effort < EFFORT_A_TURN
            && let Some(&(_, frame)) = self.task.timers.first().filter(|(time, _)| *time <= self.now)
        {
            self.effort += 1;
            if self.task[frame].job.is_some() { self.job_is_due(frame) } else { self.frame_is_due(frame) }
        }
    }

    /// Records an event about a frame that exists.
    pub fn emit(&mut self, frame: FrameId, draft: Event) {
        let frame = &self.task[frame];
        let agent = frame.job.as_ref().map(|job| job.agent.clone()).unwrap_or_default();
        self.append(Event { step: frame.step.clone(), part: frame.part.clone(), agent, ..draft });
    }

    pub fn append(&mut self, draft: Event) {
        let event = Event { sequence: self.task.sequence + 1, time: self.now, actor: self.actor.clone(), ..draft };
        self.task.apply(&event).expect("a decision follows from the state");
        self.events.push(event);
    }

    /// Fills in what every message of an attempt carries.
    pub fn stamp(&self, attempt: Try, envelope: Envelope) -> Envelope {
        let metadata = self.task.submission.metadata.clone();
        Envelope { priority: self.task[attempt.frame].priority, retry_count: attempt.number - 1, metadata, ..envelope }
    }

    pub fn failure(&self, frame: FrameId, fault: &Fault) -> Failure {
        Failure::new(&self.task.salt, fault, &self.task[frame].step)
    }
}
