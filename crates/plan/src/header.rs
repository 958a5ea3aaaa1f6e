//! What a plan says for all of its steps: who may write memory, how far work may be passed on, and its prompt agents.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use indexmap::IndexMap;
use ripieno_core::{Code, Digest, Error, Json, Layer, Name, object};

use super::Schema;

#[derive(Debug, Default)]
pub struct Header {
    pub input_schema: Option<Arc<Schema>>,
    pub max_hops: Option<u32>,
    /// A layer that is missing here has the writers of the plan that this one runs inside, or else its default.
    pub writers: BTreeMap<Layer, Vec<Name>>,
    pub space: Option<Name>,
    pub agents: IndexMap<Name, Arc<PromptAgent>>,
    /// A supervisor wrote it.
    pub is_written: bool,
    pub conversation: Conversation,
}

impl Header {
    pub const MAX_HOPS: u32 = 12;
    /// The tree of steps is walked by recursion, so no plan lifts `max_hops` above this.
    pub const HOPS_CEILING: u32 = 100;
}

/// The last step of a plan with `summarize`. No step of a user's can have this name.
pub const SUMMARY_STEP: &str = "@summarize";

/// How a plan behaves as a turn of a conversation.
#[derive(Clone, Copy, Debug)]
pub struct Conversation {
    /// The most messages in `conversation.messages`.
    pub history: u32,
    pub summarizes: bool,
    pub overlap: Overlap,
    pub expire: Option<Duration>,
}

impl Default for Conversation {
    fn default() -> Self {
        Self { history: 40, summarizes: false, overlap: Overlap::Queue, expire: None }
    }
}

/// What becomes of a task that joins a keyed queue while an earlier one is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Overlap {
    #[default]
    Queue,
    Reject,
    /// The earlier ones are cancelled.
    Interrupt,
}

#[derive(Debug, Default)]
pub struct PromptAgent {
    pub description: String,
    pub model: Name,
    pub prompt: String,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u32>,
    pub input_schema: Option<Arc<Schema>>,
    pub output_schema: Option<Arc<Schema>>,
    pub tools: Vec<Name>,
    pub delegates: Vec<Name>,
    pub max_turns: Option<u32>,
    pub context_tokens: Option<u32>,
    /// The model that summarises the turns that do not fit in `context_tokens`.
    pub summarize: Option<Name>,
    /// Further fields for its requests to the model: an object with at least one field.
    pub options: Option<Json>,
    pub examples: Vec<Example>,
}

/// An exchange that the model is shown before its input.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Example {
    pub input: Json,
    pub output: Json,
}

impl PromptAgent {
    pub const MAX_TURNS: u32 = 10;
    /// They need no grant but a place among a layer's writers.
    pub const MEMORY_TOOLS: [&str; 3] = ["memory.get", "memory.put", "memory.search"];

    /// An example must not teach the model an answer that would be refused.
    pub fn check_example(&self, example: &Example) -> Result<(), Error> {
        let check = |schema: &Arc<Schema>| {
            schema.require(&example.output, Code::InvalidPlan, "the example's output does not match output_schema")
        };
        self.output_schema.as_ref().map_or(Ok(()), check)
    }

    pub fn models(&self) -> impl Iterator<Item = &Name> {
        [&self.model].into_iter().chain(&self.summarize)
    }

    /// As a plan would declare it.
    pub fn declaration(&self) -> Json {
        let source = |schema: &Option<Arc<Schema>>| schema.as_ref().map(|schema| schema.source().clone());
        object! {
            "description": self.description,
            "model": self.model,
            "prompt": self.prompt,
            "temperature": self.temperature,
            "max_tokens": self.max_tokens,
            "input_schema": source(&self.input_schema),
            "output_schema": source(&self.output_schema),
            "tools": self.tools,
            "delegates": self.delegates,
            "max_turns": self.max_turns,
            "context_tokens": self.context_tokens,
            "summarize": self.summarize,
            "options": self.options,
            "examples": (!self.examples.is_empty()).then_some(&self.examples),
        }
        .without_nulls()
    }

    /// Changes with anything that could change its answers.
    pub fn version(&self) -> Name {
        let declaration = self.declaration();
        let fields = declaration.as_map().into_iter().flatten().filter(|(key, _)| *key != "description");
        Digest(*Json::map(fields.map(|(key, value)| (key.as_str(), value))).hash()).to_string()[..12].into()
    }
}
