//! Notices a model that makes the same tool calls again, and gets the same results. Pure.

use std::collections::HashSet;

use ripieno_core::{Digest, Json};

use super::history::with_note;
use crate::gateway::{Message, ToolCall};

/// The first such turn is pointed out, and the second ends the loop.
const MAX_STALE_TURNS: u32 = 2;
const NOTE: &str = "You have already made this call, with the same result. Do something else, or give your answer.";

#[derive(Default)]
pub struct Repeats {
    seen: HashSet<Digest>,
    /// The latest turns in a row that brought nothing new.
    stale_turns: u32,
}

impl Repeats {
    /// The results as the model is to see them.
    pub fn review(&mut self, calls: &[ToolCall], results: &[Message]) -> Vec<Json> {
        let known = self.seen.len();
        let shown = calls.iter().zip(results).map(|(call, result)| {
            let arguments =
                Json::parse(call.arguments.clone()).map_or_else(|_| Json::of(&call.arguments), |it| it.canonical());
            let result = result.to_json();
            let outcome = Json::of(&(&call.name, arguments, result.get("content")));
            if self.seen.insert(Digest(*outcome.hash())) { result } else { with_note(&result, NOTE) }
        });
        let shown = shown.collect();
        self.stale_turns = if self.seen.len() > known { 0 } else { self.stale_turns + 1 };
        shown
    }

    pub fn is_stuck(&self) -> bool {
        self.stale_turns >= MAX_STALE_TURNS
    }
}
