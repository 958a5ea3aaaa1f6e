//! What a task remembers, and the indexes over it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    iter,
    ops::Index,
    sync::{Arc, OnceLock},
};

use ripieno_core::{
    AttemptId, Code, Contents, Digest, Error, FrameId, Json, LeaseOwner, Limit, Name, NodeId, Payload, Priority, Salt,
    TaskId, Time,
};
use ripieno_plan::{Header, Kind, Op, Program};
use serde::{Deserialize, Serialize};

use super::{
    AttemptRef, Awaits, ChildCall, ChildCallKind, Decision, Knowledge, Origin, Outcome, Question, Queue, Submission,
    child_calls,
    flows::{self, At},
    inbox::Inbox,
    journal::Journal,
    memory::Memory,
};
use crate::ledger::Balance;

/// The queue in which the jobs of a plan's own prompt agents wait, whatever their names.
pub const PROMPT_QUEUE: Name = Name::new_static("@prompt");

/// Its serde form is that of a snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub salt: Salt,
    pub submission: Submission,
    /// `None` unless it is in a queue and its turn has come.
    pub(super) start: Option<super::Start>,
    /// Of the last event.
    pub sequence: u64,
    pub(super) time: Time,
    /// The clock's skew that its deadlines go by.
    pub skew: i64,
    pub(super) frames: Vec<Frame>,
    /// Jobs that want a slot, in the order in which they should get one.
    pub(super) queued: BTreeMap<Queue, BTreeSet<(Time, FrameId)>>,
    /// The agents that have had one of its attempts.
    pub(super) served: BTreeSet<Name>,
    pub(super) timers: BTreeSet<(Time, FrameId)>,
    pub(super) running: BTreeMap<LeaseOwner, BTreeSet<FrameId>>,
    pub(super) attempts: usize,
    pub(super) open_calls: usize,
    /// Its distinct outputs, and their total size.
    pub(super) outputs: HashSet<Digest>,
    pub(super) output_bytes: usize,
    pub(super) memory: Memory,
    pub(super) inbox: Inbox,
    /// How many results, reads and signals it has recorded. Each counts as a step.
    pub(super) records: usize,
    /// For each job that a resumption has started afresh, by its step and part: the first input that it had.
    pub(super) first_inputs: HashMap<(Name, Name), Digest>,
    /// The frames that are open and wait for a person, the store and a tool.
    pub(super) waits: BTreeSet<FrameId>,
    pub(super) lookups: BTreeSet<FrameId>,
    pub(super) tools: BTreeSet<FrameId>,
    pub(super) unknown_outcomes: super::tool_calls::UnknownOutcomes,
    pub(super) questions: super::people::Questions,
    /// The digest of each verdict that has decided a wait, by the digest of its request id.
    pub(super) decision_requests: HashMap<Digest, Digest>,
    /// The messages that are open and that nobody waits for.
    pub(super) sent: BTreeSet<FrameId>,
    /// The budget that the last resumption gave.
    pub(super) raise: Option<Limit>,
    pub(super) was_resumed: bool,
    /// Until something in it has findings, no content needs to be searched for marks.
    pub(super) has_marks: bool,
    /// Likewise, until an approval is refused no step needs to be checked for one.
    pub(super) has_refusals: bool,

    // The rest does not come from the log.
    #[serde(skip)]
    pub(super) program: Option<Program>,
    /// Without it, each payload carries its own content.
    #[serde(skip)]
    pub(super) contents: Option<Arc<Contents>>,
    /// What the last decision cost, in the units of [`super::turn::MAX_EFFORT_PER_TURN`].
    #[serde(skip)]
    pub effort: u64,
    /// What `decide` has yet to look at. [`Task::rescan`] finds it again from the frames.
    #[serde(skip)]
    pub(super) work: VecDeque<Work>,
    /// When the store is next to be asked about `lookups`.
    pub(super) look_at: Time,
    /// As `decide` was last handed it.
    #[serde(skip)]
    pub(super) knowledge: Knowledge,
    /// The steps among the first so many frames. It grows only when an agent cites one.
    #[serde(skip)]
    pub(super) names: (usize, HashMap<Name, FrameId>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Work {
    /// Asks the frame's flow what comes next, perhaps because the child in this slot has ended.
    Advance(FrameId, Option<u32>),
    Open(FrameId, u32),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Frame {
    pub parent: Option<FrameId>,
    pub slot: u32,
    /// Such as `each[17].parse`. Empty for the root.
    pub step: Name,
    /// Empty if the frame is the step itself. Otherwise what it is to the step, such as `try 1`.
    pub part: Name,
    pub priority: Priority,
    pub opened: Time,
    pub deadline: Option<Time>,
    pub input: Option<Payload>,
    pub input_origin: Origin,
    pub output_origin: Origin,
    pub budget: Option<Limit>,
    /// With everything inside it.
    pub balance: Balance,
    pub job: Option<Box<Job>>,
    pub end: Option<(Time, Outcome)>,
    /// How many agents passed the work on before it.
    pub hops: u32,
    /// Fields that most frames leave empty, boxed to keep `Frame` small.
    pub extras: Option<Box<Extras>>,
    /// It ended as soon as it was reached.
    pub(super) passed: bool,
    /// A resumption has started its slot afresh.
    pub(super) dropped: bool,
    pub(super) children: BTreeMap<u32, FrameId>,
    /// Apart from messages that nobody waits for.
    pub(super) open_children: u32,
    /// The first whose failure is not tolerated.
    pub(super) failed_child: Option<FrameId>,
    /// How many jobs inside it want a slot, and lookups an answer. One with a large input counts as several.
    pub(super) queued_inside: u32,
    #[serde(skip)]
    pub(super) op: OnceLock<Arc<Op>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Extras {
    pub child_call: Option<ChildCall>,
    pub tool: Name,
    pub question: Option<Question>,
    pub(super) decision: Option<Decision>,
    pub(super) awaits: Option<Awaits>,
    /// A wait that its handler has gone on without.
    pub(super) is_abandoned: bool,
    pub(super) is_judge: bool,
    /// Slots that a resumption emptied, each with the frame to reopen in it, if it is not to start afresh.
    pub(super) vacant: BTreeMap<u32, Option<FrameId>>,
    /// How often it was resumed at its bound.
    pub(super) extensions: u32,
    pub(super) finished_early: bool,
    /// How often it was resumed after it had ended.
    pub revivals: u32,
}

/// ```text
/// Queued ─assigned→ Running ─attempt failed or released→ Queued, or Backoff or Suspended ─requeued→ Queued
/// ```
/// The end of its frame takes it from any of these to `Over`, and a resumption from there to `Queued`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum JobState {
    Queued {
        since: Time,
        /// Set if it waits only for the workers that registered this input schema.
        schema: Option<Name>,
        /// It waits only for workers of the version that wrote its journal.
        is_pinned: bool,
    },
    Running {
        lease_owner: LeaseOwner,
        deadline: Time,
        retries: u32,
        assignment: u64,
    },
    /// Its attempt has given an output and left its worker. A judge checks that, and the attempt then ends.
    Judging {
        retries: u32,
        assignment: u64,
    },
    Backoff {
        until: Time,
    },
    /// Its attempt has left its worker, until a child ends.
    Suspended,
    /// It has left its queue until a person agrees to it.
    Unconfirmed,
    #[default]
    Over,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub agent: Name,
    /// The agent, or [`PROMPT_QUEUE`].
    pub line: Name,
    /// Of the agent, on the last attempt.
    pub version: Name,
    /// That had the last attempt.
    pub(super) worker: Name,
    pub state: JobState,
    pub attempts: u32,
    /// When the last one began, and under which run of a node.
    pub assigned: Time,
    pub epoch: NodeId,
    pub(super) clock: super::timeouts::AttemptClock,
    /// Whether it was running until its state last changed.
    pub was_running: bool,
    /// The attempts that used up a retry.
    pub(super) failures: u32,
    pub(super) feedback: Option<Payload>,
    /// The children whose failures its last attempt passed on.
    pub(super) causes: Vec<FrameId>,
    pub(super) delegates: Option<Vec<Name>>,
    pub(super) journal: Option<Box<Journal>>,
    /// Set while its state is `Judging`.
    pub(super) judging: Option<Box<super::claims::Judging>>,
    /// The workers' input schemas that its input has failed.
    pub(super) refused_by: Vec<Name>,
    /// One of its attempts has read or written memory.
    pub(super) used_memory: bool,
    /// A person has agreed to it, and no attempt has since ended with an unknown outcome.
    pub(super) is_confirmed: bool,
    /// Set if its last attempt was made to answer with what it had.
    pub(super) forced_by: Option<super::ForcedBy>,
}

impl Index<FrameId> for Task {
    type Output = Frame;
    fn index(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }
}

impl Frame {
    pub fn outcome(&self) -> Option<&Outcome> {
        self.end.as_ref().map(|(_, outcome)| outcome)
    }

    /// Null unless it succeeded.
    pub(super) fn output(&self) -> Json {
        self.outcome().and_then(Outcome::output).map_or_else(Json::null, Payload::json)
    }

    pub(super) fn input(&self) -> Json {
        self.input.as_ref().map_or_else(Json::null, Payload::json)
    }

    pub fn input_size(&self) -> usize {
        self.input.as_ref().map_or(0, |input| input.size)
    }

    pub fn is_open(&self) -> bool {
        self.end.is_none()
    }

    /// Of a step's [`Task::parts`], the one that has its agent, or else the first that has an input.
    pub fn work<'a>(parts: &[&'a Frame]) -> Option<&'a Frame> {
        parts.iter().find(|part| part.job.is_some()).or_else(|| parts.iter().find(|part| part.input.is_some())).copied()
    }

    pub fn child_call(&self) -> Option<&ChildCall> {
        self.extras.as_ref()?.child_call.as_ref()
    }

    pub fn question(&self) -> Option<&Question> {
        self.extras.as_ref()?.question.as_ref()
    }

    pub fn tool(&self) -> Name {
        self.extras.as_ref().map(|extras| extras.tool.clone()).unwrap_or_default()
    }

    pub(super) fn is_sent(&self) -> bool {
        self.child_call().is_some_and(|child_call| child_call.kind == ChildCallKind::Send)
    }

    /// For a job: its attempt waits on a child, and so needs no slot. A child that an earlier attempt left open does
    /// not count until this one has asked for it.
    pub fn is_blocked(&self) -> bool {
        self.journal().is_some_and(|journal| !journal.current.awaited.is_empty())
    }

    /// Whether it is a handler's wait for a person, a signal or a time.
    pub(super) fn is_wait(&self) -> bool {
        self.child_call().is_some_and(|child_call| child_call.kind.is_wait())
    }

    pub fn awaits(&self) -> Option<&Awaits> {
        self.extras.as_ref()?.awaits.as_ref()
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_abandoned)
    }

    pub(super) fn vacant(&self) -> impl Iterator<Item = (u32, Option<FrameId>)> {
        self.extras.iter().flat_map(|extras| &extras.vacant).map(|(slot, frame)| (*slot, *frame))
    }

    pub(super) fn extensions(&self) -> u32 {
        self.extras.as_ref().map_or(0, |extras| extras.extensions)
    }

    pub fn agent(&self) -> Name {
        self.job.as_ref().map(|job| job.agent.clone()).unwrap_or_default()
    }

    pub(super) fn journal(&self) -> Option<&Journal> {
        self.job.as_ref()?.journal.as_deref()
    }
}

impl Task {
    /// In the order of opening.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// The plans are needed to decide, but not to apply.
    pub fn attach(&mut self, program: Program) {
        _ = self[FrameId::ROOT].op.set(program.plan.root.clone());
        self.program = Some(program);
    }

    pub(super) fn op(&self, id: FrameId) -> &Arc<Op> {
        let frame = &self[id];
        frame.op.get_or_init(|| {
            let parent = frame.parent.expect("the plan is attached before the task decides");
            match flows::of(self.op(parent)) {
                Some(flow) => flow.op(At::new(self, parent), frame.slot).expect("it had an op when it opened"),
                None if frame.is_judge() => super::claims::judge_op(),
                None => child_calls::op(frame.job.is_some()),
            }
        })
    }

    /// The plans that the frame is inside, from the nearest outwards, each with its frame.
    pub(super) fn headers(&self, id: FrameId) -> impl Iterator<Item = (FrameId, &Header)> {
        self.outwards(id).filter_map(|id| match &self.op(id).kind {
            Kind::Group(group) => Some((id, group.header.as_deref()?)),
            _ => None,
        })
    }

    /// The frame itself, then each one that it is inside.
    pub fn outwards(&self, id: FrameId) -> impl Iterator<Item = FrameId> {
        iter::successors(Some(id), |&id| self[id].parent)
    }

    /// Who has the attempt, if it is the one that is running.
    pub fn lease_owner(&self, attempt: AttemptRef) -> Option<&LeaseOwner> {
        let job = self.frames.get(attempt.frame.0 as usize)?.job.as_ref()?;
        match &job.state {
            JobState::Running { lease_owner, .. } if job.attempts == attempt.number => Some(lease_owner),
            _ => None,
        }
    }

    /// The attempt that an id names, if it is the one that is running.
    pub fn attempt(&self, id: &AttemptId) -> Result<AttemptRef, Error> {
        self.require_running(id.into())?;
        let is_same = self.attempt_id(id.into()) == *id;
        is_same
            .then(|| id.into())
            .ok_or_else(|| Code::StaleAttempt.error("the attempt was lost when a backup was restored"))
    }

    /// For the last attempt of a job.
    pub fn attempt_id(&self, AttemptRef { frame, number }: AttemptRef) -> AttemptId {
        let epoch = self[frame].job.as_ref().map(|job| job.epoch).unwrap_or_default();
        AttemptId { task: self.id.clone(), frame, number, epoch }
    }

    pub fn held_by(&self, matches: impl Fn(&LeaseOwner) -> bool) -> Vec<AttemptRef> {
        let frames = self.running.iter().filter(|(lease_owner, _)| matches(lease_owner)).flat_map(|(_, frames)| frames);
        frames.filter_map(|&frame| Some(AttemptRef { frame, number: self[frame].job.as_ref()?.attempts })).collect()
    }

    /// Whether the frame is a step of its own, and the one that its name now means.
    pub fn is_step(&self, id: FrameId) -> bool {
        id != FrameId::ROOT && self[id].part.is_empty() && !self.outwards(id).any(|id| self[id].dropped)
    }

    /// Starts afresh the list of what to look at, after a replay. `unfinished` is as the last writer left it.
    pub fn rescan(&mut self, unfinished: bool) {
        self.work.clear();
        if unfinished {
            let open = self
                .frames
                .iter()
                .zip(0..)
                .filter(|(frame, _)| frame.is_open() && (frame.job.is_none() || frame.is_judged()));
            self.work.extend(open.map(|(_, id)| Work::Advance(FrameId(id), None)));
        }
    }
}
