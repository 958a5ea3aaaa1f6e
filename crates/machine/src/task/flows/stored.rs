//! A stored plan, run on the frame's input. Its one child is the plan's root.

use std::sync::Arc;

use ripieno_core::{Code, Error, Json};
use ripieno_plan::{Fuel, Op, Stored};

use super::{At, Child, Flow, Next};

impl Flow for Stored {
    fn next(&self, at: At, _: Option<u32>, _: &mut Fuel) -> Result<Next, Error> {
        Ok(at.last().map_or_else(|| Next::open(0), Next::after))
    }

    fn op(&self, at: At, _: u32) -> Result<Arc<Op>, Error> {
        let plan = at.task.program.as_ref().and_then(|program| program.library.get(&self.0));
        plan.map(|plan| plan.root.clone())
            .ok_or_else(|| Code::Internal.error(format!("the task has no plan {:?}", self.0)))
    }

    fn child(&self, at: At, _: u32) -> Child {
        at.part(format_args!("plan {}", self.0))
    }

    fn give(&self, at: At, _: u32, _: &mut Fuel) -> Result<Option<Json>, Error> {
        Ok(Some(at.frame().input()))
    }
}
