//! What a running attempt asks for: messages to other agents, tool calls and waits. Each is a child of its job, and an
//! entry of its journal. A later attempt that asks for it again is told how it ended, or joins it while it is open.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use ripieno_core::{Code, Digest, Error, FrameId, Json, Name, NodeId, Priority};
use ripieno_plan::{AgentCall, Kind, Op};
use smol_str::format_smolstr;

use super::{
    AttemptRef, Awaits, ChildCall, ChildCallKind, Claim, Event, EventData, Frame, Opening, Outcome, Task, ToolPolicy,
    frames::FrameSpec,
    journal::{Entry, EntryId, EntryPlace, Journal, JournalPlace, Occurrence, Outstanding, Record},
    turn::Turn,
};

#[derive(Clone, Debug)]
pub struct Request {
    /// The same id again, from the same attempt, is the same child call.
    pub id: Name,
    pub place: JournalPlace,
    /// The agent, the tool or the signal. Otherwise empty.
    pub target: Name,
    pub input: Json,
    pub kind: CallKind,
    /// For how long [`Task::check_replay`] has held it.
    pub held: Duration,
    /// It is not to wait, and wants only an answer that was there before its attempt began.
    pub peeks: bool,
}

#[derive(Clone, Debug)]
pub enum CallKind {
    Message {
        wait: bool,
        priority: Option<Priority>,
        reply_to: Option<u64>,
    },
    Tool {
        policy: ToolPolicy,
        /// The node that would make the call, and those of [`Task::tool_callers`] that are gone. The node sets both.
        node: NodeId,
        lost: Vec<NodeId>,
    },
    /// A tool that a worker serves. With `is_granted` it need not be among the agent's delegates.
    CodeTool {
        is_granted: bool,
    },
    Signal {
        timeout: Option<Duration>,
    },
    Sleep(Duration),
    /// `text` is a JSON string.
    Question {
        text: Json,
        schema: Option<Json>,
        timeout: Option<Duration>,
    },
    /// About the request's input.
    Approval {
        text: Json,
        timeout: Option<Duration>,
    },
}

/// Where a request stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Open(FrameId),
    /// A person has agreed to a tool call, and the request is to be made again.
    Confirmed,
    /// With its step. A message that nobody waits for has no outcome yet.
    Done(Name, Option<Outcome>),
}

pub(super) fn op(is_job: bool) -> Arc<Op> {
    static MESSAGE: LazyLock<Arc<Op>> =
        LazyLock::new(|| Arc::new(Kind::Agent(Arc::new(AgentCall::unplanned())).into()));
    static OTHER: LazyLock<Arc<Op>> = LazyLock::new(|| Arc::new(Kind::Pause.into()));
    if is_job { MESSAGE.clone() } else { OTHER.clone() }
}

impl Request {
    pub fn new(id: Name, place: JournalPlace, target: Name, input: Json, kind: CallKind) -> Self {
        Self { id, place, target, input, kind, held: Duration::ZERO, peeks: false }
    }

    fn child_kind(&self) -> ChildCallKind {
        match self.kind {
            CallKind::Message { wait: true, .. } => ChildCallKind::Call,
            CallKind::Message { wait: false, .. } => ChildCallKind::Send,
            CallKind::Tool { node, .. } => ChildCallKind::Tool(node),
            CallKind::CodeTool { .. } => ChildCallKind::CodeTool,
            CallKind::Signal { .. } => ChildCallKind::Signal,
            CallKind::Sleep(_) => ChildCallKind::Sleep,
            CallKind::Question { .. } => ChildCallKind::Question,
            CallKind::Approval { .. } => ChildCallKind::Approval,
        }
    }

    /// What people know it by.
    pub(super) fn shown(&self) -> &Json {
        if let CallKind::Question { text, .. } | CallKind::Approval { text, .. } = &self.kind {
            text
        } else {
            &self.input
        }
    }
}

impl ChildCallKind {
    /// As in the name of its step.
    pub(super) fn verb(self) -> &'static str {
        match self {
            ChildCallKind::Call => "call",
            ChildCallKind::Send => "send",
            ChildCallKind::Confirm | ChildCallKind::Tool(_) | ChildCallKind::CodeTool => "tool",
            ChildCallKind::Signal => "wait",
            ChildCallKind::Sleep => "sleep",
            ChildCallKind::Question => "ask",
            ChildCallKind::Approval => "approval",
        }
    }

    /// Whether anyone would notice if it were made twice.
    pub(super) fn is_effect(self) -> bool {
        !matches!(self, ChildCallKind::Signal | ChildCallKind::Sleep)
    }

    /// Whether it waits for a person, a signal or a time.
    pub(super) fn is_wait(self) -> bool {
        !matches!(self, ChildCallKind::Call | ChildCallKind::Send | ChildCallKind::Tool(_) | ChildCallKind::CodeTool)
    }
}

impl ChildCall {
    pub(super) fn entry(&self) -> EntryId {
        let occurrence = Occurrence { digest: self.place.key.unwrap_or(self.request), nth: self.nth };
        EntryId { scope: self.place.scope.clone(), occurrence }
    }
}

impl Task {
    fn request_digest(&self, request: &Request) -> Digest {
        let text: &[u8] = match &request.kind {
            CallKind::Question { text, .. } | CallKind::Approval { text, .. } => text.hash(),
            _ => request.target.as_bytes(),
        };
        let input =
            if let CallKind::Question { schema: Some(schema), .. } = &request.kind { schema } else { &request.input };
        Digest::of(&[&self.salt.0, request.child_kind().verb().as_bytes(), input.hash(), text])
    }

    /// The entry of the job's journal that a request stands for.
    pub(super) fn locate_child(&self, job: FrameId, request: &Request) -> (ChildCallKind, EntryPlace, EntryId) {
        let (kind, journal) = (request.child_kind(), self[job].journal());
        let mut place = request.place.salted(&self.salt, kind.verb());
        // An approval is of its content, so no name can carry it over to other content.
        if kind == ChildCallKind::Approval && place.key.take().is_some() {
            place.nth = None;
        }
        let known = journal.and_then(|journal| journal.current.child_calls.get(&request.id));
        place.nth = known.map(|entry| entry.occurrence.nth).or(place.nth);
        let entry = Journal::locate(journal, &place, self.request_digest(request));
        (kind, EntryPlace { nth: None, ..place }, entry)
    }

    /// For a request that has its answer: whether that must wait its turn.
    pub fn outstanding(&self, attempt: AttemptRef, id: &str) -> Option<Outstanding> {
        let journal = self[attempt.frame].journal()?;
        journal.outstanding(journal.current.child_calls.get(id)?)
    }

    /// Of a request that has been decided.
    pub fn progress(&self, attempt: AttemptRef, id: &str) -> Result<Progress, Error> {
        self.require_running(attempt)?;
        let found =
            self[attempt.frame].journal().and_then(|journal| journal.child(journal.current.child_calls.get(id)?));
        let id =
            found.ok_or_else(|| Code::FailedPrecondition.error("the step that made this request has ended"))?.frame;
        let frame = &self[id];
        let kind = frame.child_call().map(|child_call| child_call.kind);
        Ok(match frame.outcome() {
            outcome if frame.is_sent() => Progress::Done(frame.step.clone(), outcome.filter(|_| frame.passed).cloned()),
            None => Progress::Open(id),
            // The handler is to give it up again.
            Some(_) if frame.is_abandoned() => Progress::Open(id),
            Some(Outcome::Succeeded(_)) if kind == Some(ChildCallKind::Confirm) => Progress::Confirmed,
            outcome => Progress::Done(frame.step.clone(), outcome.cloned()),
        })
    }
}

/// What to do about a request.
enum Move {
    Join(FrameId),
    /// An agent's job failed or was cancelled, and goes on from its own journal.
    Resume(FrameId),
    /// Also for a tool call that a person has approved, or whose node is gone.
    Start,
}

impl Turn<'_> {
    pub fn child_call(&mut self, attempt: AttemptRef, request: Request) -> Result<(), Error> {
        self.task.require_running(attempt)?;
        let (job, claim) = (&self.task[attempt.frame], Claim { attempt: attempt.number, id: request.id.clone() });
        let (kind, place, entry) = self.task.locate_child(attempt.frame, &request);
        if job.journal().and_then(|it| it.current.child_calls.get(&request.id)).is_some_and(|first| *first != entry) {
            return Err(Code::InvalidArgument.error("this request_id was already used for another request"));
        }
        let (digest, nth) = (self.task.request_digest(&request), entry.occurrence.nth);
        let child_call =
            ChildCall { kind, request: digest, nth, claim: claim.clone(), reply_to: None, repeats: None, place };
        let recorded = job.journal().and_then(|journal| journal.get(&entry));
        let next = recorded.map_or(Move::Start, |recorded| self.choose(recorded, &child_call, &request.kind));
        if let Move::Join(frame) | Move::Resume(frame) = next {
            if matches!(next, Move::Resume(_)) {
                self.reopen(frame, None);
            }
            if self.task[frame].child_call().is_some_and(|child_call| child_call.claim != claim) {
                self.emit(frame, Event::draft("step.reused", EventData::Joined { frame, claim }));
            }
            return Ok(());
        }
        self.check_request(attempt, &request)?;
        let slot = job.children.len() as u32;
        let opening =
            Opening { parent: attempt.frame, slot, priority: job.priority, hops: job.hops, ..Opening::default() };
        let step = format_smolstr!("{}:{}[{slot}]", job.step, kind.verb());
        self.start(FrameSpec { opening, step, ..FrameSpec::default() }, child_call, request);
        Ok(())
    }

    fn choose(&self, entry: &Entry, asked: &ChildCall, kind: &CallKind) -> Move {
        let Record::Child(child) = &entry.record else { return Move::Start };
        let (id, frame): (_, &Frame) = (child.frame, &self.task[child.frame]);
        let Some(recorded) = frame.child_call() else { return Move::Start };
        let is_same_attempt = recorded.claim.attempt == asked.claim.attempt;
        if entry.is_optional && recorded.request != asked.request {
            return Move::Start;
        }
        match (frame.outcome(), recorded.kind, kind) {
            _ if frame.is_abandoned() && recorded.claim == asked.claim => Move::Join(id),
            _ if frame.is_abandoned() && !entry.is_optional && !is_same_attempt => Move::Join(id),
            _ if frame.is_abandoned() => Move::Start,
            (None, ChildCallKind::Tool(caller), CallKind::Tool { lost, .. }) if lost.contains(&caller) => Move::Start,
            (Some(Outcome::Succeeded(_)), ChildCallKind::Confirm, _) => Move::Start,
            (None | Some(Outcome::Succeeded(_)), ..) => Move::Join(id),
            _ if is_same_attempt => Move::Join(id),
            (Some(Outcome::Failed(_)), ..) if !child.is_due => Move::Join(id),
            _ if frame.job.is_some() && !frame.passed => Move::Resume(id),
            _ => Move::Start,
        }
    }

    fn check_request(&self, attempt: AttemptRef, request: &Request) -> Result<(), Error> {
        self.check_room()?;
        let reply_to = match request.kind {
            CallKind::Message { reply_to, .. } => reply_to,
            CallKind::CodeTool { is_granted: false } => None,
            _ => return Ok(()),
        };
        let Some(job) = &self.task[attempt.frame].job else { return Ok(()) };
        if reply_to.is_some_and(|sequence| sequence > self.task.sequence) {
            return Err(Code::InvalidArgument.error("reply_to names no message of this task"));
        }
        job.delegates.as_ref().filter(|delegates| !delegates.contains(&request.target)).map_or(Ok(()), |delegates| {
            let delegates = if delegates.is_empty() { "it has none".into() } else { delegates.join(", ") };
            let message =
                format!("{:?} is not among the delegates of agent {:?}: {delegates}", request.target, job.agent);
            Err(Code::PermissionDenied.error(message))
        })
    }

    fn start(&mut self, mut spec: FrameSpec, mut child_call: ChildCall, request: Request) {
        let Request { target, mut input, kind, .. } = request;
        let (mut outcome, mut has_input) = (Ok(None), true);
        let (mut timeout, mut refusal) = (None, None);
        match kind {
            CallKind::Message { priority, reply_to, .. } => {
                let opening = &mut spec.opening;
                (opening.hops, opening.priority) = (opening.hops + 1, priority.unwrap_or(opening.priority));
                opening.declared = self.task.declared(opening.parent, &target).is_some();
                (spec.agent, child_call.reply_to) = (target, reply_to);
                outcome = self.check_hops(&spec).map(|()| None);
            }
            CallKind::Tool { mut policy, node, .. } => {
                if self.task.stand_in(&target).is_some() {
                    (policy.confirm, policy.is_idempotent) = (false, true);
                } else if policy.has_effects {
                    refusal = self.task.check_real_tool(&target).err();
                    outcome = refusal.clone().map_or(Ok(None), Err);
                }
                spec.tool = target;
                input = self.prepare_tool_call(&mut spec, &mut child_call, input, policy, node);
            }
            CallKind::CodeTool { .. } => {
                (spec.agent, spec.tool) = (target.clone(), target);
                spec.opening.hops += 1;
                outcome = self.check_hops(&spec).map(|()| None);
            }
            CallKind::Signal { timeout: allowed } => {
                (spec.opening.awaits, timeout, has_input) = (Some(Awaits::Signal(target)), allowed, false)
            }
            CallKind::Sleep(duration) => {
                (spec.opening.awaits, timeout, has_input) = (Some(Awaits::Time), Some(duration), false)
            }
            CallKind::Question { text, schema, timeout: allowed } => {
                (spec.question, spec.schema, timeout, has_input) = (Some(text), schema, allowed, false)
            }
            CallKind::Approval { text, timeout: allowed } => (spec.question, timeout) = (Some(text), allowed),
        }
        spec.opening.deadline = spec.opening.deadline.or(timeout.map(|timeout| self.now + timeout));
        let is_message = matches!(child_call.kind, ChildCallKind::Call | ChildCallKind::Send);
        spec.opening.child_call = Some(Box::new(child_call));
        spec.origin = self.mark_side_output(spec.opening.parent, &input, is_message);
        spec.opening.input = has_input.then(|| self.payload(input));
        self.begin(spec, outcome);
        // An agent that went on without its tool would be measured as something that it is not.
        if let Some(error) = refusal {
            self.fail_task(&error);
        }
    }
}
