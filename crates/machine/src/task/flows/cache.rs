//! Reuse across tasks. Slot 0 asks the store, and slot 1 does the work if that has nothing.

use std::sync::Arc;

use ripieno_core::{Error, Json};
use ripieno_plan::{Cache, Fuel, Op};

use super::{At, Child, Flow, Next, repeat::first_round};

impl Flow for Cache {
    fn next(&self, at: At, _: Option<u32>, _: &mut Fuel) -> Result<Next, Error> {
        let Some(last) = at.last() else { return Ok(Next::open(0)) };
        Ok(match Next::after(last) {
            Next::Succeed(answer) if last.slot == 0 => {
                answer.get("output").cloned().map_or_else(|| Next::open(1), Next::Succeed)
            }
            next => next,
        })
    }

    fn op(&self, _: At, slot: u32) -> Result<Arc<Op>, Error> {
        Ok(if slot == 0 { &self.lookup } else { &self.body }.clone())
    }

    fn child(&self, at: At, slot: u32) -> Child {
        at.part(format_args!("cache {}", if slot == 0 { "lookup" } else { "miss" }))
    }

    fn bind(&self, _: At, slot: u32, name: &str) -> Option<Json> {
        first_round(name).filter(|_| slot == 0 && self.repeats)
    }

    /// Work that a critic has sent back is not to be answered from the cache.
    fn admits(&self, at: At, slot: u32, _: &mut Fuel) -> Result<bool, Error> {
        Ok(slot > 0 || at.feedback().is_none())
    }
}
