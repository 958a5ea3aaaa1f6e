//! The ways in which a frame runs its children, behind one interface.
//!
//! A flow has no state and no events of its own. It reads its children and says what should happen next, and must
//! give a sound answer however often it is asked, so a crash at any commit costs it nothing.

mod for_each;
mod group;
mod retry;

use std::{sync::Arc, time::Duration};

use smol_str::format_smolstr;

use super::{Failure, Frame, Task};
use crate::{
    plan::{Fuel, Kind, Op},
    types::{Fault, FrameId, Json, Limits, Name, Priority},
};

pub fn of(op: &Op) -> Option<&dyn Flow> {
    match &op.kind {
        Kind::Agent(_) | Kind::Value(_) | Kind::Pause => None,
        Kind::Group(flow) => Some(flow),
        Kind::ForEach(flow) => Some(flow),
        Kind::Retry(flow) => Some(flow),
    }
}

pub trait Flow {
    /// `ended` is a hint: the slot of the child whose end prompted the question.
    fn next(&self, at: At, ended: Option<u32>, fuel: &mut Fuel) -> Result<Next, Fault>;

    fn op(&self, slot: u32) -> &Arc<Op>;

    fn child(&self, at: At, slot: u32) -> Child;

    /// A value to record as the frame opens. `at` is its parent.
    fn input(&self, _at: At, _limits: &Limits, _fuel: &mut Fuel) -> Result<Option<Json>, Fault> {
        Ok(None)
    }

    /// Whether the child runs, or is skipped.
    fn admits(&self, _at: At, _slot: u32, _fuel: &mut Fuel) -> Result<bool, Fault> {
        Ok(true)
    }

    /// A name that the flow gives to expressions inside this child.
    fn bind(&self, _at: At, _slot: u32, _name: &str) -> Option<Json> {
        None
    }

    /// What the child adds to idempotency keys. `None` if it is the same work as its siblings, done again.
    fn identity(&self, slot: u32) -> Option<u32> {
        Some(slot)
    }

    /// Whether it should be asked again whenever a job inside it gets a slot.
    fn has_window(&self) -> bool {
        false
    }
}

pub enum Next {
    /// With `again`, the flow is asked once more after these are open.
    Open {
        slots: Vec<u32>,
        again: bool,
    },
    Succeed(Json),
    Fail(Failure),
}

impl Next {
    const WAIT: Next = Next::Open { slots: Vec::new(), again: false };

    fn open(slot: u32) -> Self {
        Next::Open { slots: vec![slot], again: false }
    }
}

#[derive(Default)]
pub struct Child {
    pub step: Name,
    pub part: Name,
    pub priority: Option<Priority>,
    /// How long it pauses.
    pub delay: Option<Duration>,
}

/// A frame in its task. With a slot, it is also the scope of that child's expressions.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub task: &'a Task,
    pub id: FrameId,
    pub slot: Option<u32>,
}

impl<'a> At<'a> {
    pub fn new(task: &'a Task, id: FrameId) -> Self {
        Self { task, id, slot: None }
    }

    pub fn slot(self, slot: u32) -> Self {
        Self { slot: Some(slot), ..self }
    }

    fn frame(&self) -> &'a Frame {
        &self.task[self.id]
    }

    pub fn child(&self, slot: u32) -> Option<&'a Frame> {
        self.frame().children.get(&slot).map(|&id| &self.task[id])
    }

    fn children(&self) -> impl DoubleEndedIterator<Item = &'a Frame> + use<'a> {
        let task = self.task;
        self.frame().children.values().map(move |&id| &task[id])
    }

    /// The failure of the first child that failed.
    fn failure(&self) -> Option<Failure> {
        self.task[self.frame().failed_child?].outcome()?.failure().cloned()
    }

    /// A child that is a step of its own, named by this suffix to its parent's name.
    fn step(&self, suffix: std::fmt::Arguments) -> Child {
        let step = format_smolstr!("{}{suffix}", self.frame().step);
        Child { step: step.strip_prefix('.').map_or(step.clone(), Name::new), ..Child::default() }
    }

    /// A child that is only a part of its parent's step.
    fn part(&self, label: std::fmt::Arguments) -> Child {
        let Frame { step, part, .. } = self.frame();
        let part = format_smolstr!("{part}{}{label}", if part.is_empty() { "" } else { ", " });
        Child { step: step.clone(), part, ..Child::default() }
    }
}
