//! `on_failure`. Slot 0 is the step's work, and the later ones are its remedies, in order.

use std::sync::Arc;

use ripieno_core::{Code, Error, Json};
use ripieno_plan::{Fallback, Fuel, Kind, Op};

use super::{At, Child, Flow, Next, repeat::first_round};
use crate::task::{Failure, Frame, Outcome};

fn last_output(at: At) -> Option<Json> {
    Some(at.child(0)?.outcome()?.failure()?.output.as_ref()?.json())
}

impl Flow for Fallback {
    fn next(&self, at: At, _: Option<u32>, _: &mut Fuel) -> Result<Next, Error> {
        let Some(last) = at.last() else { return Ok(Next::open(0)) };
        let Some(Next::Fail(failure)) = Next::unless_succeeded(last) else { return Ok(Next::after(last)) };
        // No other agent is given work that a person has rejected, and a rejection of the failed step itself is final.
        let is_rejected =
            |child: &Frame| child.outcome().and_then(Outcome::failure).is_some_and(|it| it.code == Code::Rejected);
        let may_try = |remedy: &Op| !(at.child(0).is_some_and(is_rejected) && matches!(remedy.kind, Kind::Agent(_)));
        let next = (last.slot..self.remedies.len() as u32).find(|&place| may_try(&self.remedies[place as usize]));
        if let Some(place) = next.filter(|_| last.slot == 0 || !is_rejected(last)) {
            return Ok(Next::open(place + 1));
        }
        let output = at.child(0).and_then(|work| work.outcome()?.failure()?.output.clone());
        Ok(Next::Fail(Failure { tolerated: self.tolerates, output, ..failure }))
    }

    fn op(&self, _: At, slot: u32) -> Result<Arc<Op>, Error> {
        Ok(slot.checked_sub(1).map_or(&self.body, |remedy| &self.remedies[remedy as usize]).clone())
    }

    fn child(&self, at: At, slot: u32) -> Child {
        match slot.checked_sub(1).map(|remedy| (remedy, &self.remedies[remedy as usize].kind)) {
            None => at.part(format_args!("before on_failure")),
            Some((remedy, Kind::Agent(_))) => at.named(format_args!(":fallback[{remedy}]")),
            Some((_, Kind::Wait(_))) => at.part(format_args!("ask")),
            Some(_) => at.part(format_args!("default")),
        }
    }

    /// Only a person is given the last output. An agent's op has the step's input.
    fn give(&self, at: At, slot: u32, _: &mut Fuel) -> Result<Option<Json>, Error> {
        Ok(last_output(at).filter(|_| slot > 0))
    }

    fn question(&self, at: At) -> Option<Json> {
        let (failure, step) = (at.last()?.outcome()?.failure()?, &at.frame().step);
        let message = failure.message.json();
        let why = format!("{}: {}", failure.code.as_str(), message.as_str().unwrap_or_default());
        Some(Json::of(&format!(
            "Step {step:?} failed ({why}). Approve an output for it, reject it, or resume the task to retry it."
        )))
    }

    fn bind(&self, at: At, slot: u32, name: &str) -> Option<Json> {
        match name {
            _ if slot == 0 => None,
            "output" => Some(last_output(at).unwrap_or_else(Json::null)),
            _ => first_round(name).filter(|_| self.repeats),
        }
    }

    fn matters(&self, at: At, slot: u32) -> bool {
        slot == 0 && (!at.has_succeeded() || at.last().is_none_or(|last| last.slot == 0))
    }
}
