//! The same work until a condition holds. A round's slot is its number less one.

use std::{ops::Range, sync::Arc};

use ripieno_core::{Error, Json};
use ripieno_plan::{Fuel, Op, Repeat};

use super::{At, Child, Flow, Next};
use crate::task::{Frame, scope::WithOutput};

pub fn first_round(name: &str) -> Option<Json> {
    match name {
        "round" => Some(Json::of(&1)),
        "previous" => Some(Json::null()),
        _ => None,
    }
}

fn previous<'a>(at: At<'a>, slot: u32) -> Option<&'a Frame> {
    at.child(slot.checked_sub(1)?)
}

impl Flow for Repeat {
    fn next(&self, at: At, _: Option<u32>, fuel: &mut Fuel) -> Result<Next, Error> {
        let Some(last) = at.last() else { return Ok(Next::open(0)) };
        match Next::unless_succeeded(last) {
            Some(Next::Fail(failure)) => return Ok(Next::fail(&failure, previous(at, last.slot))),
            Some(next) => return Ok(next),
            None => {}
        }
        let is_last = last.slot + 1 >= at.bound(self.max);
        if self.until.is_none() && !is_last {
            return Ok(Next::open(last.slot + 1));
        }
        let output = last.output();
        let scope = WithOutput(at.slot(last.slot), &output);
        Ok(match self.until.as_ref().map_or(Ok(is_last), |until| until.holds(&scope, fuel)) {
            Ok(true) => Next::Succeed(output),
            Ok(false) if is_last => Next::bound("repeat.max", self.max, "until is still false", output),
            Ok(false) => Next::open(last.slot + 1),
            Err(error) => Next::Stop(error, output),
        })
    }

    fn op(&self, _: At, _: u32) -> Result<Arc<Op>, Error> {
        Ok(self.body.clone())
    }

    fn child(&self, at: At, slot: u32) -> Child {
        at.named(format_args!("#{}", slot + 1))
    }

    fn bind(&self, at: At, slot: u32, name: &str) -> Option<Json> {
        match name {
            "round" => Some(Json::of(&(slot + 1))),
            "previous" => Some(previous(at, slot).map_or_else(Json::null, Frame::output)),
            _ => None,
        }
    }

    fn shows(&self, slot: u32) -> Range<u32> {
        slot.saturating_sub(1)..slot
    }
}
