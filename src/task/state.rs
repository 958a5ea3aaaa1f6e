//! What a task remembers, and the indexes over it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    iter,
    ops::Index,
    sync::{Arc, OnceLock},
};

use super::{Outcome, Submission, Try, flows};
use crate::{
    ledger::Balance,
    plan::{Op, Plan},
    types::{Digest, FrameId, Holder, Json, Limit, Name, Payload, Priority, Salt, TaskId, Time},
};

#[derive(Debug)]
pub struct Task {
    pub id: TaskId,
    pub salt: Salt,
    pub submission: Submission,
    /// Of the last event.
    pub sequence: u64,
    pub(super) frames: Vec<Frame>,
    /// Jobs that want a slot, by agent, in the order in which they should get one.
    pub(super) queued: BTreeMap<Name, BTreeSet<(Time, FrameId)>>,
    pub(super) timers: BTreeSet<(Time, FrameId)>,
    pub(super) running: BTreeMap<Holder, BTreeSet<FrameId>>,
    pub(super) attempts: usize,
    pub(super) open_calls: usize,
    /// One copy of each distinct output, and their total size.
    pub(super) outputs: HashMap<Digest, Option<Json>>,
    pub(super) output_bytes: usize,
    /// What `decide` has yet to look at. It is not stored: [`Task::rescan`] finds it again from the frames.
    pub(super) work: VecDeque<Work>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Work {
    /// Asks the frame's flow what comes next, perhaps because the child in this slot has ended.
    Advance(FrameId, Option<u32>),
    Open(FrameId, u32),
}

#[derive(Debug, Default)]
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
    pub budget: Option<Limit>,
    /// With everything inside it.
    pub balance: Balance,
    pub job: Option<Box<Job>>,
    pub end: Option<(Time, Outcome)>,
    pub(super) children: BTreeMap<u32, FrameId>,
    pub(super) open_children: u32,
    pub(super) failed_child: Option<FrameId>,
    /// How many jobs inside it want a slot.
    pub(super) queued_inside: u32,
    pub(super) op: OnceLock<Arc<Op>>,
}

/// ```text
/// Queued ─assigned→ Running ─attempt failed→ Queued, or Resting ─requeued→ Queued
/// ```
/// The end of its frame takes it from any of these to `Over`.
#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    Queued { since: Time },
    Running { holder: Holder, deadline: Time, retries: u32, assignment: u64 },
    Resting { until: Time },
    Over,
}

#[derive(Debug)]
pub struct Job {
    pub agent: Name,
    pub state: JobState,
    pub attempts: u32,
    /// The attempts that used up a retry.
    pub(super) failures: u32,
    pub(super) feedback: Option<Payload>,
    /// Model replies by request, each with the last attempt that got it.
    pub(super) replies: HashMap<Digest, Vec<(u32, Payload)>>,
    /// Replies to attempts before this one were paid for, but led to a failure.
    pub(super) trusted_from: u32,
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

    pub(super) fn is_open(&self) -> bool {
        self.end.is_none()
    }
}

impl Task {
    /// In the order of opening.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// The plan is needed to decide, but not to apply.
    pub fn attach(&mut self, plan: &Plan) {
        _ = self[FrameId::ROOT].op.set(plan.root.clone());
    }

    pub(super) fn op(&self, id: FrameId) -> &Arc<Op> {
        let frame = &self[id];
        frame.op.get_or_init(|| {
            let parent = frame.parent.expect("the plan is attached before the task decides");
            flows::of(self.op(parent)).expect("only a flow opens children").op(frame.slot).clone()
        })
    }

    /// The frame itself, then each one that it is inside.
    pub(super) fn outwards(&self, id: FrameId) -> impl Iterator<Item = FrameId> {
        iter::successors(Some(id), |&id| self[id].parent)
    }

    /// Who has the attempt, if it is the one that is running.
    pub fn holder(&self, attempt: Try) -> Option<&Holder> {
        let job = self.frames.get(attempt.frame.0 as usize)?.job.as_ref()?;
        match &job.state {
            JobState::Running { holder, .. } if job.attempts == attempt.number => Some(holder),
            _ => None,
        }
    }

    pub fn held_by(&self, matches: impl Fn(&Holder) -> bool) -> Vec<Try> {
        let frames = self.running.iter().filter(|(holder, _)| matches(holder)).flat_map(|(_, frames)| frames);
        frames.filter_map(|&frame| Some(Try { frame, number: self[frame].job.as_ref()?.attempts })).collect()
    }

    /// Starts afresh the list of what to look at, after a replay. `unfinished` is as the last writer left it.
    pub fn rescan(&mut self, unfinished: bool) {
        self.work.clear();
        if unfinished {
            let open = self.frames.iter().zip(0..).filter(|(frame, _)| frame.is_open() && frame.job.is_none());
            self.work.extend(open.map(|(_, id)| Work::Advance(FrameId(id), None)));
        }
    }
}
