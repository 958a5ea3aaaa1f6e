//! Named steps, each started when those that it needs have ended. A step's slot is its place in the plan.

use std::sync::Arc;

use ripieno_core::{Code, Error, Json, JsonBuilder, Limits};
use ripieno_plan::{Fuel, Group, Op, SUMMARY_STEP};

use super::{At, Child, Flow, Next, output_bytes, with_outputs};
use crate::task::{Frame, Outcome};

impl Flow for Group {
    fn next(&self, at: At, ended: Option<u32>, fuel: &mut Fuel) -> Result<Next, Error> {
        if let Some(failure) = at.failure() {
            return Ok(Next::Fail(failure));
        }
        if at.frame().open_children == 0 && at.frame().children.len() == self.steps.len() {
            at.require_approvals_for_output(self)?;
            return Ok(Next::Succeed(match &self.output {
                Some(output) => output.render(&at, fuel)?,
                None => {
                    let steps: Vec<&Frame> = at.children().collect();
                    let keys: usize = self.steps.keys().map(|name| Json::size_of(name) + ":,".len()).sum();
                    let size = output_bytes(&steps) + keys + 1;
                    fuel.check_size("the outputs of its steps", size)?;
                    let mut object = JsonBuilder::object(size);
                    for (name, (_, output)) in self.steps.keys().zip(with_outputs(&steps)) {
                        if name != SUMMARY_STEP {
                            object.field(name, &output);
                        }
                    }
                    object.finish()
                }
            }));
        }
        let has_ended = |&slot: &u32| at.child(slot).is_some_and(|child| !child.is_open());
        // From the last, which is the likeliest still to be running.
        let is_ready =
            |&slot: &u32| at.child(slot).is_none() && self.steps[slot as usize].needs.iter().rev().all(has_ended);
        let slots = match ended {
            Some(slot) => self.steps[slot as usize].dependents.iter().copied().filter(is_ready).collect(),
            None => (0..self.steps.len() as u32).filter(is_ready).collect(),
        };
        Ok(Next::Open { slots, again: false })
    }

    fn op(&self, _: At, slot: u32) -> Result<Arc<Op>, Error> {
        Ok(self.steps[slot as usize].op.clone())
    }

    fn child(&self, at: At, slot: u32) -> Child {
        Child {
            priority: self.steps[slot as usize].priority,
            ..at.named(format_args!(".{}", self.steps.keys()[slot as usize]))
        }
    }

    fn check_input(&self, input: &Json, limits: &Limits) -> Result<(), Error> {
        limits.check_payload("the input", input)?;
        let schema = self.header.as_ref().and_then(|header| header.input_schema.as_ref());
        schema.map_or(Ok(()), |schema| {
            schema.require(input, Code::InvalidInput, "the input does not match the plan's input_schema")
        })
    }

    fn readers(&self, _: At, slot: u32) -> Vec<u32> {
        self.steps[slot as usize].dependents.clone()
    }

    fn admits(&self, at: At, slot: u32, fuel: &mut Fuel) -> Result<bool, Error> {
        let step = &self.steps[slot as usize];
        let skipped = |name| at.step_at(name).and_then(|step| step.frame().outcome()) == Some(&Outcome::Skipped);
        let runs = match &step.when {
            Some(when) => when.holds(&at, fuel)?,
            None => step.reads.is_empty() || !step.reads.iter().all(|name| skipped(name)),
        };
        if runs {
            at.require_approvals()?;
        }
        Ok(runs)
    }

    fn composes(&self) -> bool {
        true
    }
}
