//! A step that may end its plan early. Its one child is the step's work.

use std::sync::Arc;

use ripieno_core::{Error, Json};
use ripieno_plan::{Finish, Fuel, Op};

use super::{At, Child, Flow, Next};
use crate::task::scope::WithOutput;

impl Flow for Finish {
    fn next(&self, at: At, _: Option<u32>, fuel: &mut Fuel) -> Result<Next, Error> {
        let output = match at.last().map_or_else(|| Next::open(0), Next::after) {
            Next::Succeed(output) => output,
            next => return Ok(next),
        };
        let scope = WithOutput(at, &output);
        if !self.when.as_ref().map_or(Ok(true), |when| when.holds(&scope, fuel))? {
            return Ok(Next::Succeed(output));
        }
        at.require_approvals_to_finish(self)?;
        let result = self.output.as_ref().map_or_else(|| Ok(output.clone()), |result| result.render(&scope, fuel))?;
        Ok(Next::Finish { output, result })
    }

    fn op(&self, _: At, _: u32) -> Result<Arc<Op>, Error> {
        Ok(self.body.clone())
    }

    fn child(&self, at: At, _: u32) -> Child {
        at.part(format_args!("before finish"))
    }

    fn error(&self, at: At) -> Option<Json> {
        at.inner(0).map(At::error)
    }

    fn composes(&self) -> bool {
        true
    }
}
