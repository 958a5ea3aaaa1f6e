//! `decide`: one command, and then a bounded share of the work that follows from it.

use std::{sync::Arc, time::Duration};

use ripieno_core::{
    Code, Contents, Error, FrameId, Json, LeaseOwner, Limit, Limits, Moment, Name, Payload, Salt, TaskId, Time,
    TraceParent,
};
use ripieno_plan::Program;

use super::{
    AgentDefaults, AttemptRef, Call, CallEnd, Change, Envelope, Event, EventData, Failure, JournalPlace, Knowledge,
    MemoryEntry, Outcome, Queue, Report, Request, Signal, Submission, Task, Verdict, Writer, state::Work,
};

/// A unit is one frame opened or advanced. What is left over waits for the next [`Command::Tick`].
pub(super) const MAX_EFFORT_PER_TURN: u64 = 1000;

#[derive(Clone)]
pub enum Command {
    /// The first command of every task.
    Start,
    /// The turn of a held task has come.
    Begin(Box<super::Legacy>),
    /// Gives the first job in a queue to a worker.
    Assign {
        queue: Queue,
        lease_owner: LeaseOwner,
        defaults: AgentDefaults,
    },
    Report {
        attempt: AttemptRef,
        lease_owner: LeaseOwner,
        report: Report,
    },
    /// The worker that has the attempt is now on this node.
    Adopt {
        attempt: AttemptRef,
        lease_owner: LeaseOwner,
    },
    /// The attempt expects to wait this long for a model call's turn.
    Extend {
        attempt: AttemptRef,
        wait: Duration,
    },
    /// It must come before any other command once the clock's skew differs from [`Task::skew`].
    StepClock {
        skew: i64,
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
        end: Box<CallEnd>,
    },
    ChildCall {
        attempt: AttemptRef,
        request: Request,
    },
    /// The store's answer to a lookup, or a tool's to its call.
    Answer {
        frame: FrameId,
        answer: Result<Json, Error>,
    },
    /// A tool call was sent, and its result cannot be had.
    LoseToolResult {
        frame: FrameId,
        error: Error,
    },
    /// `stored` is the key's newest version and whether that has a value.
    Write {
        writer: Writer,
        change: Change,
        stored: (i64, bool),
    },
    /// An earlier attempt made the write, as this version.
    ReuseWrite {
        attempt: AttemptRef,
        change: Change,
        version: i64,
    },
    Read(MemoryEntry),
    RecordQuery {
        attempt: AttemptRef,
        query: super::MemoryQuery,
        matches: Vec<super::Match>,
    },
    RecordResult {
        attempt: AttemptRef,
        place: JournalPlace,
        value: Json,
        failed: bool,
    },
    ReuseResult {
        attempt: AttemptRef,
        place: JournalPlace,
    },
    ReadBudget {
        attempt: AttemptRef,
        place: JournalPlace,
        remaining: Limit,
    },
    /// `lines` is a list of strings.
    Log {
        attempt: AttemptRef,
        lines: Json,
    },
    /// The handler has given up the wait that it made with this request.
    Abandon {
        attempt: AttemptRef,
        request_id: Name,
    },
    /// Ends the attempt, as [`Task::check_replay`] or [`Task::replay_write`] has found.
    Diverge {
        attempt: AttemptRef,
        error: Error,
    },
    Signal(Signal),
    /// No worker has this queue's schema or version any more.
    Unroute {
        queue: Queue,
    },
    Decide(Verdict),
    Resume {
        budget: Option<Limit>,
        /// Drops the journals of the jobs where the failure began.
        fresh: bool,
    },
    /// About an attempt, or else the task.
    Note {
        attempt: Option<AttemptRef>,
        kind: &'static str,
        detail: Json,
    },
    ForceReply {
        attempt: AttemptRef,
        reason: super::ForcedBy,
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
    /// The keys that [`Task::knowledge_reads`] names. Without them nothing is evaluated, and the work is left over.
    pub knowledge: Option<&'a Knowledge>,
}

pub(super) struct Turn<'a> {
    pub task: &'a mut Task,
    pub now: Time,
    pub limits: &'a Limits,
    pub effort: u64,
    pub actor: &'a Name,
    events: Vec<Event>,
}

/// What a task is given besides its plan.
#[derive(Clone)]
pub struct TaskInput {
    pub input: Json,
    pub metadata: Option<Json>,
    pub inheritance: Option<Json>,
    pub traceparent: Option<TraceParent>,
    /// As [`Submission::confined`].
    pub confined: bool,
    pub names: super::Names,
    pub isolation: Option<super::IsolationRequest>,
}

impl Submission {
    /// `version` is zero for a plan that is not stored.
    pub fn new(salt: &Salt, program: &Program, version: i64, order: TaskInput, owner: Name, now: Moment) -> Self {
        let TaskInput { input, metadata, inheritance, traceparent, confined, names, isolation } = order;
        let Program { plan, library } = program;
        let texts = library.iter().map(|(name, plan)| (name.as_str(), &plan.text));
        Self {
            plan: salt.payload(plan.text.clone()),
            plan_name: plan.name.clone(),
            plan_version: version,
            library: (!library.is_empty()).then(|| salt.payload(Json::map(texts))),
            input: salt.payload(input),
            owner,
            metadata: metadata.map(|metadata| salt.payload(metadata)),
            inheritance: inheritance.map(|inheritance| salt.payload(inheritance)),
            traceparent,
            confined,
            budget: plan.root.budget.into_iter().chain(isolation.and_then(|it| it.budget)).reduce(Limit::tighter),
            default_budget: false,
            deadline: plan.root.timeout.map(|timeout| now.wall + timeout),
            skew: now.skew,
            nesting: ripieno_plan::NESTING,
            names: (names != super::Names::default()).then(|| salt.payload(Json::of(&names))),
            conversation: None,
            user: None,
            place: None,
            hops: 0,
            isolation: None,
        }
    }

    /// Gives it the server's `task_budget`, unless its plan has a budget.
    pub fn or_budget(self, default: Option<Limit>) -> Self {
        Self { budget: self.budget.or(default), default_budget: self.budget.is_none() && default.is_some(), ..self }
    }
}

impl Task {
    /// A new task and its first event. It does nothing until [`Command::Start`].
    pub fn submit(
        id: TaskId,
        salt: Salt,
        program: Program,
        submission: Submission,
        contents: &Arc<Contents>,
        now: Time,
    ) -> Result<(Self, Event), Error> {
        let actor = submission.owner.clone();
        let draft = Event::draft("task.submitted", EventData::Submitted(Box::new(submission)));
        let mut first = Event { sequence: 1, time: now, actor, ..draft };
        first.state_payloads().for_each(|payload| contents.adopt(payload));
        let mut task = Self::begin(id, salt, &first)?;
        task.contents = Some(contents.clone());
        task.attach(program);
        task.rescan(true);
        Ok((task, first))
    }

    /// A refusal changes nothing.
    pub fn decide(&mut self, command: Command, context: Context) -> Result<Vec<Event>, Error> {
        let Context { now, actor, limits, knowledge } = context;
        self.knowledge = knowledge.cloned().unwrap_or_default();
        let mut turn = Turn { task: self, now, limits, effort: 0, actor, events: Vec::new() };
        match command {
            Command::Start => turn.inherit_memory(FrameId::ROOT, turn.task.seeds()),
            Command::Begin(legacy) => turn.leave_queue(*legacy),
            Command::Assign { queue, lease_owner, defaults } => turn.assign(&queue, lease_owner, defaults),
            Command::Extend { attempt, wait } => turn.extend(attempt, wait)?,
            Command::StepClock { skew } => {
                turn.emit(FrameId::ROOT, Event::draft("clock.stepped", EventData::ClockStepped { skew }))
            }
            Command::Report { attempt, lease_owner, report } => turn.report(attempt, &lease_owner, report)?,
            Command::Adopt { attempt, lease_owner } => turn.adopt(attempt, lease_owner)?,
            Command::StartCall { call, request } => turn.start_call(call, request)?,
            Command::ReuseCall { call } => turn.reuse_call(call)?,
            Command::EndCall { call, end } => turn.end_call(call, *end),
            Command::ChildCall { attempt, request } => turn.child_call(attempt, request)?,
            Command::Answer { frame, answer } => turn.take_answer(frame, answer),
            Command::LoseToolResult { frame, error } => turn.lose_tool_result(frame, &error),
            Command::Write { writer, change, stored } => turn.write(writer, change, stored)?,
            Command::Read(memo) => turn.read(memo)?,
            Command::RecordQuery { attempt, query, matches } => turn.record_query(attempt, query, matches)?,
            Command::ReuseWrite { attempt, change, version } => turn.reuse_write(attempt, change, version)?,
            Command::RecordResult { attempt, place, value, failed } => {
                turn.record_result(attempt, &place, value, failed)?
            }
            Command::ReuseResult { attempt, place } => turn.reuse_result(attempt, &place),
            Command::ReadBudget { attempt, place, remaining } => turn.read_budget(attempt, &place, remaining)?,
            Command::Log { attempt, lines } => turn.log(attempt, lines),
            Command::Abandon { attempt, request_id } => turn.abandon(attempt, &request_id)?,
            Command::Diverge { attempt, error } => turn.fail_attempt(attempt, &error, true),
            Command::Signal(signal) => turn.signal(signal)?,
            Command::Unroute { queue } => turn.unroute(&queue),
            Command::Decide(verdict) => turn.resolve_approval(verdict)?,
            Command::Resume { budget, fresh } => turn.resume(budget, fresh)?,
            Command::Note { attempt, kind, detail } => {
                attempt.map(|attempt| turn.task.require_running(attempt)).transpose()?;
                let note = Event::draft(kind, EventData::Noted(turn.task.salt.payload(detail)));
                turn.emit(attempt.map_or(FrameId::ROOT, |attempt| attempt.frame), note);
            }
            Command::ForceReply { attempt, reason } => {
                turn.task.require_running(attempt)?;
                turn.emit(attempt.frame, Event::draft("reply.forced", EventData::ReplyForced { attempt, reason }));
            }
            Command::Cancel { reason } => {
                let failure = turn.failure(FrameId::ROOT, &Code::Cancelled.error(reason));
                turn.end(FrameId::ROOT, Outcome::Cancelled(failure));
            }
            Command::Tick => turn.fire_timers(),
        }
        turn.work(knowledge.is_some());
        let Turn { events, effort, .. } = turn;
        (self.effort, self.knowledge) = (effort, Knowledge::new());
        Ok(events)
    }
}

impl Turn<'_> {
    fn work(&mut self, may_evaluate: bool) {
        if self.task.is_held() {
            self.task.work.clear();
        }
        while may_evaluate
            && self.effort < MAX_EFFORT_PER_TURN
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
        while self.effort < MAX_EFFORT_PER_TURN
            && let Some(&(_, frame)) = self.task.timers.first().filter(|(time, _)| *time <= self.now)
        {
            self.effort += 1;
            if self.task[frame].job.is_some() { self.job_is_due(frame) } else { self.frame_is_due(frame) }
        }
    }

    /// Records an event about a frame that exists.
    pub fn emit(&mut self, frame: FrameId, draft: Event) {
        let frame = &self.task[frame];
        self.append(Event {
            step: frame.step.clone(),
            part: frame.part.clone(),
            agent: frame.agent(),
            tool: frame.tool(),
            ..draft
        });
    }

    pub fn append(&mut self, draft: Event) {
        let mut event = Event { sequence: self.task.sequence + 1, time: self.now, actor: self.actor.clone(), ..draft };
        if let Some(contents) = &self.task.contents {
            event.state_payloads().for_each(|payload| contents.adopt(payload));
        }
        self.task.apply(&event).expect("a decision follows from the state");
        self.events.push(event);
    }

    /// Fills in what every message of an attempt carries.
    pub fn stamp(&self, attempt: AttemptRef, envelope: Envelope) -> Envelope {
        let metadata = self.task.submission.metadata.clone();
        let frame = &self.task[attempt.frame];
        Envelope {
            priority: frame.priority,
            hop_count: frame.hops,
            retry_count: attempt.number - 1,
            metadata,
            ..envelope
        }
    }

    pub fn payload(&mut self, json: Json) -> Payload {
        self.effort += json.size() as u64 / 8192;
        self.task.salt.payload(json)
    }

    pub fn failure(&self, frame: FrameId, error: &Error) -> Failure {
        Failure::new(&self.task.salt, error, &self.task[frame].step)
    }
}
