//! The same work for each element of a list, which is the frame's input. An element's slot is its index.

use std::{ops::Range, sync::Arc};

use ripieno_core::{Code, Error, Json, JsonBuilder, Limits, object};
use ripieno_plan::{ForEach, Fuel, Op};

use super::{At, Child, Flow, Next, output_bytes, with_outputs};
use crate::task::Frame;

/// No further element opens while this many jobs wait for a slot, so a long list costs no more at once than a short one.
const WINDOW: u32 = 256;

impl Flow for ForEach {
    fn next(&self, at: At, _: Option<u32>, fuel: &mut Fuel) -> Result<Next, Error> {
        let frame = at.frame();
        let fresh = frame.children.last_key_value().map_or(0, |(&slot, _)| slot + 1);
        let slot = frame.vacant().next().map_or(fresh, |(slot, _)| slot.min(fresh));
        Ok(if let Some(failure) = at.failure() {
            Next::Fail(failure)
        } else if (slot as usize) < frame.input().count().unwrap_or(0) {
            let has_room =
                frame.queued_inside < WINDOW && self.concurrency.is_none_or(|most| frame.open_children < most);
            if has_room { Next::Open { slots: vec![slot], again: true } } else { Next::WAIT }
        } else if frame.open_children == 0 {
            let elements: Vec<&Frame> = at.children().collect();
            let size = output_bytes(&elements) + elements.len().max(1) + 1;
            fuel.check_size("the outputs of for_each", size)?;
            let mut list = JsonBuilder::list(size);
            with_outputs(&elements).for_each(|(_, output)| _ = list.push(&output));
            Next::Succeed(list.finish())
        } else {
            Next::WAIT
        })
    }

    fn op(&self, _: At, _: u32) -> Result<Arc<Op>, Error> {
        Ok(self.body.clone())
    }

    fn child(&self, at: At, slot: u32) -> Child {
        at.named(format_args!("[{slot}]"))
    }

    fn check_input(&self, list: &Json, limits: &Limits) -> Result<(), Error> {
        match list.is_list().then(|| list.count()).flatten() {
            None => Err(Code::ExpressionError.error(format!("for_each needs a list, and got {}", list.kind()))),
            Some(count) if count > limits.for_each_elements => Err(Limits::exceeded(
                format_args!("for_each has {count} elements"),
                "for_each_elements",
                limits.for_each_elements,
            )),
            Some(_) => Ok(()),
        }
    }

    fn bind(&self, at: At, slot: u32, name: &str) -> Option<Json> {
        match name {
            "item" => at.frame().input().element(slot as usize),
            "index" => Some(Json::of(&slot)),
            _ => None,
        }
    }

    fn has_window(&self) -> bool {
        true
    }

    fn error(&self, at: At) -> Option<Json> {
        let error = |element: &Frame| {
            let failure = element.outcome()?.failure()?;
            Some(object! {"index": element.slot, "code": failure.code, "message": failure.message.json()})
        };
        let mut errors = JsonBuilder::list(0);
        at.children().filter_map(error).for_each(|error| _ = errors.push(&error));
        Some(errors.finish())
    }

    fn readers(&self, _: At, _: u32) -> Vec<u32> {
        Vec::new()
    }

    fn shows(&self, _: u32) -> Range<u32> {
        0..0
    }
}
