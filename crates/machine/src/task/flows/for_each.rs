//! The same work for each element of a list, which is the frame's input. An element's slot is its index.

use std::{ops::Range, sync::Arc};

use ripieno_core::{Code, Error, Json, Limits, object};
use ripieno_plan::{ForEach, Fuel, Op};

use super::{At, Child, Flow, Next};
use crate::task::Frame;

/// No further element opens while this many jobs wait for a slot, so a long list costs no more at once than a short one.
const WINDOW: u32 = 256;

impl Flow for ForEach {
    fn next(&self, at: At, _: Option<u32>, _: &mut Fuel) -> Result<Next, Error> {
        let frame = at.frame();
        let fresh = frame.children.last_key_value().map_or(0, |(&slot, _)| slot + 1);
        let slot = frame.vacant().next().map_or(fresh, |(slot, _)| slot.min(fresh));
        Ok(if let Some(failure) = at.failure() {
            Next::Fail(failure)
        } else if (slot as usize) < frame.input().as_list().map_or(0, <[_]>::len) {
            let has_room =
                frame.queued_inside < WINDOW && self.concurrency.is_none_or(|most| frame.open_children < most);
            if has_room { Next::Open { slots: vec![slot], again: true } } else { Next::WAIT }
        } else if frame.open_children == 0 {
            Next::Succeed(Json::list(&at.children().map(Frame::output).collect::<Vec<_>>()))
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
        match list.as_list().map(<[_]>::len) {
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
            "item" => at.frame().input().as_list()?.get(slot as usize).cloned(),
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
        Some(Json::list(&at.children().filter_map(error).collect::<Vec<_>>()))
    }

    fn readers(&self, _: At, _: u32) -> Vec<u32> {
        Vec::new()
    }

    fn shows(&self, _: u32) -> Range<u32> {
        0..0
    }
}
