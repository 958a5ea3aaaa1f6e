//! The records of the tables beside the log. Their serde form is the stored format.

use serde::{Deserialize, Serialize};

use crate::{
    journal::Head,
    ledger::{Policy, Scope},
    task::{Call, Memo, Question, Summary},
    types::{Digest, Fault, FrameId, Holder, Name, NodeId, Payload, TaskId, Time},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRow {
    pub id: TaskId,
    /// The position of its first event.
    pub created: i64,
    pub head: Head,
    pub summary: Summary,
}

impl TaskRow {
    pub const OPEN: &str = "open";

    /// For whatever needs the task's payloads, and not only its events.
    pub fn require_content(&self) -> Result<&Self, Fault> {
        if self.head.is_erased() { Err(Fault::erased(&self.id)) } else { Ok(self) }
    }

    pub fn status(&self) -> &'static str {
        self.summary.end.as_ref().map_or(Self::OPEN, |(_, outcome)| outcome.status())
    }
}

/// A model call that has not been settled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldRow {
    pub call: Call,
    pub node: NodeId,
    pub chain: TaskId,
    pub owner: Name,
    /// The time and sequence number of its `call.started`.
    pub taken: Time,
    pub started: u64,
    pub scopes: Vec<(Scope, Policy)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerRow {
    pub holder: Holder,
    pub name: String,
    pub connected: Time,
    pub agents: Vec<AgentRow>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentRow {
    pub name: Name,
    pub description: String,
    pub version: Name,
    pub slots: u32,
    pub input_schema: String,
    pub output_schema: String,
    pub timeout_ms: Option<u64>,
    pub retries: Option<u32>,
    pub delegates: Option<Vec<Name>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlanRow {
    pub name: Name,
    pub version: i64,
    pub created: Time,
    pub description: String,
    /// Empty in a listing.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Admin,
    Client,
    Worker,
    Approver,
    Viewer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRow {
    pub name: Name,
    /// Of the secret, which is not kept.
    pub hash: Digest,
    pub role: Role,
    pub agents: Vec<Name>,
    pub created: Time,
    pub expires: Option<Time>,
    pub revoked: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalRow {
    /// Of the event that asked.
    pub position: i64,
    pub task: TaskId,
    pub owner: Name,
    pub step: Name,
    pub question: Question,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheRow {
    /// The step that did the work, or is doing it.
    pub task: TaskId,
    pub frame: FrameId,
    pub time: Time,
    pub expires: Time,
    /// With the agent's version. `None` until the step has ended.
    pub output: Option<(Payload, Name)>,
}

/// A version of a key of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryRow {
    pub memo: Memo,
    /// Where it was written.
    pub chain: TaskId,
    pub step: Name,
    pub time: Time,
}
