//! Further tries of a group. Even slots are tries, and odd ones the pauses between them.

use std::sync::Arc;

use ripieno_core::Error;
use ripieno_plan::{Fuel, Op, Retry};

use super::{At, Child, Flow, Next};
use crate::task::Outcome;

impl Flow for Retry {
    fn next(&self, at: At, _: Option<u32>, _: &mut Fuel) -> Result<Next, Error> {
        let Some(last) = at.last() else { return Ok(Next::open(0)) };
        Ok(match last.outcome() {
            None => Next::WAIT,
            Some(_) if last.slot % 2 == 1 => Next::open(last.slot + 1),
            Some(Outcome::Failed(failure)) => {
                if failure.code.is_final() || last.slot / 2 >= self.retries {
                    Next::Fail(failure.clone())
                } else {
                    Next::open(last.slot + 1)
                }
            }
            Some(_) => Next::Succeed(last.output()),
        })
    }

    fn op(&self, _: At, slot: u32) -> Result<Arc<Op>, Error> {
        Ok(if slot % 2 == 1 { &self.pause } else { &self.body }.clone())
    }

    fn child(&self, at: At, slot: u32) -> Child {
        let number = slot / 2 + 1;
        match slot {
            0 => at.part(format_args!("try 1")),
            _ if slot % 2 == 1 => Child {
                delay: Some(at.task.backoff(at.id, self.backoff, number)),
                ..at.part(format_args!("backoff {number}"))
            },
            // A name of its own, so that the steps inside it have theirs.
            _ => at.named(format_args!("#{number}")),
        }
    }

    fn identity(&self, _: u32) -> Option<u32> {
        None
    }

    fn matters(&self, at: At, slot: u32) -> bool {
        at.last().is_some_and(|last| last.slot == slot)
    }
}
