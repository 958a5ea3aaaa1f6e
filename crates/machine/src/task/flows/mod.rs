//! The ways in which a frame runs its children, behind one interface.
//!
//! A flow has no state and no events of its own. It reads its children and says what should happen next, and must
//! give a sound answer however often it is asked, so a crash at any commit costs it nothing.

mod cache;
mod fallback;
mod finish;
mod for_each;
mod group;
mod repeat;
mod retry;
mod stored;

use std::{ops::Range, sync::Arc, time::Duration};

use ripieno_core::{Code, Error, FrameId, Json, Limits, Name, Payload, Priority};
use ripieno_plan::{Fuel, Kind, Op};
use smol_str::format_smolstr;

use super::{Failure, Frame, Outcome, Task, sources::Seen};

pub fn of(op: &Op) -> Option<&dyn Flow> {
    Some(match &op.kind {
        Kind::Agent(_)
        | Kind::Value(_)
        | Kind::Wait(_)
        | Kind::Signal(_)
        | Kind::Sleep(_)
        | Kind::Pause
        | Kind::Lookup(_) => return None,
        Kind::Group(flow) => flow,
        Kind::ForEach(flow) => flow,
        Kind::Stored(flow) => flow,
        Kind::Finish(flow) => flow,
        Kind::Fallback(flow) => flow,
        Kind::Cache(flow) => flow,
        Kind::Repeat(flow) => flow,
        Kind::Retry(flow) => flow,
        Kind::Review(flow) => flow,
        Kind::Vote(flow) => flow,
        Kind::Debate(flow) => flow,
        Kind::Supervise(flow) => flow,
        Kind::Blackboard(flow) => flow,
    })
}

fn output_of(frame: &Frame) -> Option<&Payload> {
    frame.outcome()?.output()
}

/// Each frame with its output, which is null unless it succeeded.
pub fn with_outputs<'a>(frames: &[&'a Frame]) -> impl Iterator<Item = (&'a Frame, Json)> {
    let mut outputs = Payload::each(frames.iter().copied().filter_map(output_of));
    frames.iter().map(move |&frame| (frame, output_of(frame).and_then(|_| outputs.next()).unwrap_or_else(Json::null)))
}

/// The size of all that `with_outputs` would give, known without reading any.
pub fn output_bytes(frames: &[&Frame]) -> usize {
    frames.iter().map(|frame| output_of(frame).map_or("null".len(), |output| output.size)).sum()
}

/// The first three make a flow. The rest are what some have to add.
pub trait Flow {
    /// `ended` is a hint: the slot of the child whose end prompted the question.
    fn next(&self, at: At, ended: Option<u32>, fuel: &mut Fuel) -> Result<Next, Error>;

    /// Once it has given a slot an op, it must give one whenever it is asked.
    fn op(&self, at: At, slot: u32) -> Result<Arc<Op>, Error>;

    fn child(&self, at: At, slot: u32) -> Child;

    /// Refuses the frame's own input, before it opens.
    fn check_input(&self, _input: &Json, _limits: &Limits) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the child runs, or is skipped.
    fn admits(&self, _at: At, _slot: u32, _fuel: &mut Fuel) -> Result<bool, Error> {
        Ok(true)
    }

    /// The input of a child whose op has none.
    fn give(&self, _at: At, _slot: u32, _fuel: &mut Fuel) -> Result<Option<Json>, Error> {
        Ok(None)
    }

    /// The slots whose outputs go into what this child is given, what is bound for it, and its feedback.
    fn shows(&self, slot: u32) -> Range<u32> {
        0..slot
    }

    /// Whether its output is made by expressions or from memory, and not of its children's.
    fn composes(&self) -> bool {
        false
    }

    /// Whether this answer of a child only steers the work, so that `grounded: strict` has no reason to refuse it.
    fn is_remark(&self, _slot: u32, _answer: &Json) -> bool {
        false
    }

    /// A child's input as its agent gets it, once it is known which agents are connected.
    fn brief(&self, _at: At, _input: &Json, _roster: &Json) -> Option<Json> {
        None
    }

    /// For a child that waits for a person, and has no question of its own.
    fn question(&self, _at: At) -> Option<Json> {
        None
    }

    /// A name that the flow gives to expressions inside this child.
    fn bind(&self, _at: At, _slot: u32, _name: &str) -> Option<Json> {
        None
    }

    /// For the agents inside this child. Null is none, and hides any from further out.
    fn feedback(&self, _at: At, _slot: u32) -> Option<Json> {
        None
    }

    /// The only agents that steps inside this child may use.
    fn allows(&self, _slot: u32) -> Option<&[Name]> {
        None
    }

    /// Whether its children's outputs are merged into the working memory.
    fn absorbs(&self) -> bool {
        false
    }

    /// What the child adds to idempotency keys. `None` if it is the same work as its siblings, done again.
    fn identity(&self, slot: u32) -> Option<u32> {
        Some(slot)
    }

    /// Whether it should be asked again whenever a job inside it gets a slot.
    fn has_window(&self) -> bool {
        false
    }

    /// `steps.NAME.error`, if that is not just the frame's failure.
    fn error(&self, _at: At) -> Option<Json> {
        None
    }

    /// For a resumption: whether a failure in this child still counts, or the flow has got past it.
    fn matters(&self, _at: At, _slot: u32) -> bool {
        true
    }

    /// For a resumption: the children that rest directly on this one. By default each rests on the one before.
    fn readers(&self, at: At, slot: u32) -> Vec<u32> {
        at.frame().children.range(slot + 1..).map(|(&slot, _)| slot).take(1).collect()
    }
}

pub enum Next {
    /// With `again`, the flow is asked once more after these are open.
    Open {
        slots: Vec<u32>,
        again: bool,
    },
    Succeed(Json),
    /// Succeeds with `output`, and ends the plan that it is in with `result`.
    Finish {
        output: Json,
        result: Json,
    },
    /// Passes on a child's failure.
    Fail(Failure),
    /// Fails by its own finding, with the last output that it has.
    Stop(Error, Json),
}

impl Next {
    pub const WAIT: Next = Next::Open { slots: Vec::new(), again: false };

    pub fn open(slot: u32) -> Self {
        Next::Open { slots: vec![slot], again: false }
    }

    /// Ends as the child has, or waits for it.
    pub fn after(child: &Frame) -> Self {
        Self::unless_succeeded(child).unwrap_or_else(|| Next::Succeed(child.output()))
    }

    /// Fails as the child has, or waits for it. It does not read the child's output.
    pub fn unless_succeeded(child: &Frame) -> Option<Self> {
        child.outcome().map_or(Some(Next::WAIT), |outcome| outcome.failure().cloned().map(Next::Fail))
    }

    /// A child's failure, with an earlier child's output as the last one if it has none of its own.
    pub fn fail(failure: &Failure, earlier: Option<&Frame>) -> Self {
        let earlier = || Some(Box::new(earlier?.outcome()?.output()?.clone()));
        Next::Fail(Failure { output: failure.output.clone().or_else(earlier), ..failure.clone() })
    }

    /// `why` says what had not happened when the bound named `key` was reached.
    pub fn bound(key: &str, most: u32, why: &str, last: Json) -> Self {
        Next::Stop(Code::BoundReached.error(format!("{key} ({most}) was reached, and {why}")), last)
    }
}

#[derive(Default)]
pub struct Child {
    pub step: Name,
    pub part: Name,
    pub priority: Option<Priority>,
    /// How long it pauses.
    pub delay: Option<Duration>,
    /// It is work that an agent has passed on.
    pub is_hop: bool,
}

/// A frame in its task. With a slot, it is also the scope of that child's expressions.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub task: &'a Task,
    pub id: FrameId,
    pub slot: Option<u32>,
    /// Where to note what is read.
    pub seen: Option<&'a Seen>,
}

impl<'a> At<'a> {
    pub fn new(task: &'a Task, id: FrameId) -> Self {
        Self { task, id, slot: None, seen: None }
    }

    pub fn slot(self, slot: u32) -> Self {
        Self { slot: Some(slot), ..self }
    }

    pub fn frame(&self) -> &'a Frame {
        &self.task[self.id]
    }

    pub fn child(&self, slot: u32) -> Option<&'a Frame> {
        self.frame().children.get(&slot).map(|&id| &self.task[id])
    }

    pub fn inner(&self, slot: u32) -> Option<At<'a>> {
        self.frame().children.get(&slot).map(|&id| At::new(self.task, id))
    }

    pub fn last(&self) -> Option<&'a Frame> {
        self.children().next_back()
    }

    /// A bound on rounds, with as many again for each time that it was resumed there.
    pub fn bound(&self, most: u32) -> u32 {
        most.saturating_mul(self.frame().extensions() + 1)
    }

    pub fn has_succeeded(&self) -> bool {
        self.frame().outcome().is_some_and(|outcome| outcome.output().is_some())
    }

    pub fn error(self) -> Json {
        let flow = Some(self).filter(|at| !at.frame().passed).and_then(|at| of(at.task.op(at.id)));
        let own = || self.frame().outcome().and_then(Outcome::failure).map_or_else(Json::null, Failure::to_json);
        flow.and_then(|flow| flow.error(self)).unwrap_or_else(own)
    }

    pub fn children(&self) -> impl DoubleEndedIterator<Item = &'a Frame> + use<'a> {
        let task = self.task;
        self.frame().children.values().map(move |&id| &task[id])
    }

    /// The failure of the first child that failed, as one of the whole, which has no output.
    pub fn failure(&self) -> Option<Failure> {
        let failure = self.task[self.frame().failed_child?].outcome()?.failure()?;
        Some(Failure { output: None, ..failure.clone() })
    }

    /// A child that is a step of its own, named by this suffix to its parent's name.
    pub fn named(&self, suffix: std::fmt::Arguments) -> Child {
        let step = format_smolstr!("{}{suffix}", self.frame().step);
        Child { step: step.strip_prefix('.').map_or(step.clone(), Name::new), ..Child::default() }
    }

    /// A child that is only a part of its parent's step.
    pub fn part(&self, label: std::fmt::Arguments) -> Child {
        let Frame { step, part, .. } = self.frame();
        let part = format_smolstr!("{part}{}{label}", if part.is_empty() { "" } else { ", " });
        Child { step: step.clone(), part, ..Child::default() }
    }
}
