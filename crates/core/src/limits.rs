//! The bounds on what users send, and the refusal that names one.

use std::num::NonZeroU32;

use serde::Deserialize;

use super::{Code, Error, Json};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub plan_bytes: usize,
    pub plan_depth: usize,
    pub payload_bytes: usize,
    #[serde(deserialize_with = "depth")]
    pub payload_depth: usize,
    pub value_bytes: usize,
    pub task_bytes: usize,
    pub file_bytes: u64,
    pub task_file_bytes: u64,
    pub for_each_elements: usize,
    pub task_attempts: usize,
    pub task_steps: usize,
    pub unread_signals: usize,
    pub attempt_log_bytes: usize,
    pub expression_fuel: u64,
    pub connections: NonZeroU32,
    pub open_streams: NonZeroU32,
    pub queued_commands: NonZeroU32,
    pub requests_per_second: NonZeroU32,
    pub token_requests_per_minute: NonZeroU32,
    pub builtin_attempts: NonZeroU32,
    /// The memory that the process may use. It is measured, not configured.
    #[serde(skip)]
    pub memory_bytes: usize,
}

fn depth<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let depth = Some(usize::deserialize(deserializer)?).filter(|&depth| depth <= Limits::MAX_DEPTH);
    depth.ok_or_else(|| serde::de::Error::custom(format!("payload_depth can be at most {}", Limits::MAX_DEPTH)))
}

impl Default for Limits {
    fn default() -> Self {
        let count = |n| NonZeroU32::new(n).unwrap_or(NonZeroU32::MIN);
        Self {
            plan_bytes: 1 << 20,
            plan_depth: 16,
            payload_bytes: 16 << 20,
            payload_depth: 100,
            value_bytes: 256 << 20,
            task_bytes: 1 << 30,
            file_bytes: 1 << 30,
            task_file_bytes: 16 << 30,
            for_each_elements: 100_000,
            task_attempts: 1_000_000,
            task_steps: 2_000_000,
            unread_signals: 1000,
            attempt_log_bytes: 1 << 20,
            expression_fuel: 1_000_000,
            connections: count(10_000),
            open_streams: count(4096),
            queued_commands: count(8192),
            requests_per_second: count(50_000),
            token_requests_per_minute: count(120),
            builtin_attempts: count(1024),
            memory_bytes: usize::MAX,
        }
    }
}

impl Limits {
    /// Parsers recurse, so no setting lifts `payload_depth` above this.
    pub const MAX_DEPTH: usize = 120;

    /// Lowers the defaults that would let one task take more memory than the process has.
    pub fn within_memory(self, memory_bytes: usize) -> Self {
        let default = Self::default();
        let lowered =
            |value: usize, default: usize, most: usize| if value == default { value.min(most) } else { value };
        Self {
            value_bytes: lowered(self.value_bytes, default.value_bytes, (memory_bytes / 8).max(self.payload_bytes)),
            task_steps: lowered(self.task_steps, default.task_steps, memory_bytes / 2048),
            memory_bytes,
            ..self
        }
    }

    /// For reading a plan that was accepted once, perhaps under other limits.
    pub fn for_accepted_plans(&self) -> Self {
        Self { plan_bytes: usize::MAX, plan_depth: usize::MAX, payload_depth: Self::MAX_DEPTH, ..self.clone() }
    }

    pub fn exceeded(what: impl std::fmt::Display, name: &str, limit: impl std::fmt::Display) -> Error {
        Code::LimitExceeded.error(format!("{what}, over the limit of {limit} (limits.{name})"))
    }

    pub fn check_payload_size(&self, what: &str, size: usize) -> Result<(), Error> {
        if size > self.payload_bytes {
            return Err(Self::exceeded(format_args!("{what} is {size} bytes"), "payload_bytes", self.payload_bytes));
        }
        Ok(())
    }

    pub fn check_payload(&self, what: &str, json: &Json) -> Result<(), Error> {
        self.check_payload_size(what, json.size())?;
        if json.depth() > self.payload_depth {
            let found = format_args!("{what} is nested {} deep", json.depth());
            return Err(Self::exceeded(found, "payload_depth", self.payload_depth));
        }
        Ok(())
    }

    /// Checks and hashes JSON from outside, so that the writer need not. Text that is not JSON gets `code`.
    pub fn admit(&self, what: &str, text: String, code: Code) -> Result<Json, Error> {
        self.check_payload_size(what, text.len())?;
        let json = Json::parse(text).map_err(|error| code.error(format!("{what} is not JSON: {error}")))?;
        self.check_payload(what, &json)?;
        json.hash();
        Ok(json)
    }
}
