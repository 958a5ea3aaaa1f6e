//! The same work for each element of a list, which is the frame's input. An element's slot is its index.

use std::sync::Arc;

use super::{At, Child, Flow, Next};
use crate::{
    plan::{ForEach, Fuel, Op},
    task::Frame,
    types::{Code, Fault, Json, Limits},
};

/// No further element opens while this many jobs wait for a slot, so a long list costs no more at once than a short one.
const WINDOW: u32 = 256;

impl Flow for ForEach {
    fn next(&self, at: At, _: Option<u32>, _: &mut Fuel) -> Result<Next, Fault> {
        let frame = at.frame();
        let opened = frame.children.len();
        Ok(if let Some(failure) = at.failure() {
            Next::Fail(failure)
        } else if opened < frame.input().as_list().map_or(0, <[_]>::len) {
            let has_room =
                frame.queued_inside < WINDOW && self.concurrency.is_none_or(|most| frame.open_children < most);
            if has_room { Next::Open { slots: vec![opened as u32], again: true } } else { Next::WAIT }
        } else if frame.open_children == 0 {
            Next::Succeed(Json::list(&at.children().map(Frame::output).collect::<Vec<_>>()))
        } else {
            Next::WAIT
        })
    }

    fn op(&self, _: u32) -> &Arc<Op> {
        &self.body
    }

    fn child(&self, at: At, slot: u32) -> Child {
        at.step(format_args!("[{slot}]"))
    }

    fn input(&self, at: At, limits: &Limits, fuel: &mut Fuel) -> Result<Option<Json>, Fault> {
        let list = self.list.render(&at, fuel)?;
        match list.as_list().map(<[_]>::len) {
            None => Err(Code::ExpressionError.because(format!("for_each needs a list, and got {}", list.kind()))),
            Some(count) if count > limits.for_each_elements => Err(Limits::exceeded(
                format_args!("for_each has {count} elements"),
                "for_each_elements",
                limits.for_each_elements,
            )),
            Some(_) => Ok(Some(list)),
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
}
