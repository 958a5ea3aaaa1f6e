//! The records of the tables beside the log. Their serde form is the stored format.

use ripieno_core::{Code, Digest, Error, FrameId, LeaseOwner, Name, NodeId, Payload, TaskId, Time};
use serde::{Deserialize, Serialize};

use crate::{
    ledger::{Policy, Scope},
    log::Head,
    plans::Trials,
    task::{Call, Contributor, MemoryEntry, Question, Summary},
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
    pub fn require_content(&self) -> Result<&Self, Error> {
        if self.head.is_erased() { Err(Error::erased(&self.id)) } else { Ok(self) }
    }

    /// For erasing and pruning.
    pub fn require_closed(&self) -> Result<(), Error> {
        let why = match self.summary.end {
            None => "has not ended; wait for it, or cancel it",
            Some(_) if !self.summary.closed => "has model calls in flight; try again once they end",
            Some(_) => return Ok(()),
        };
        Err(Code::FailedPrecondition.error(format!("task {} {why}", self.id)))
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
    /// The steady time and the sequence number of its `call.started`.
    pub taken: Time,
    pub started: u64,
    pub scopes: Vec<(Scope, Policy)>,
    /// `node` has taken it over from a dead node, only to charge it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forfeited: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerRow {
    #[serde(rename = "holder")]
    pub lease_owner: LeaseOwner,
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tool: bool,
    /// Each of its jobs waits for a person.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confirm: bool,
}

impl AgentRow {
    /// Equal for workers that accept the same inputs.
    pub fn input_schema_id(&self) -> Name {
        Digest::of(&[self.input_schema.as_bytes()]).to_string()[..12].into()
    }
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
    /// The hashes of its earlier secrets, none of which it takes again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<Digest>,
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
    /// `None` until the step has ended.
    pub output: Option<Payload>,
    /// The agents that had a part in the output, with where each one's behaviour was defined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub contributors: Vec<Contributor>,
    /// The step succeeded with an output that cannot be reused, so its twins need not wait for each other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uncacheable: bool,
}

/// A keyed queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueRow {
    /// The last task that began, and then those that have joined since.
    pub tasks: Vec<TaskId>,
    /// How many have ever joined.
    pub joined: u64,
    /// The latest messages of a conversation that answered a question.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answered: Vec<Answered>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answered {
    /// The id that its task would have had.
    pub message: TaskId,
    pub turn: TaskId,
    /// Of what it said and who said it, with the turn's salt.
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SubjectKind {
    Conversation,
    User,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SubjectKey {
    pub kind: SubjectKind,
    pub name: Name,
    /// The key that named it.
    pub owner: Name,
}

/// A conversation or a user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubjectRow {
    pub key: SubjectKey,
    /// Random. It stands for the name in events, and is the id of a conversation's queue.
    pub handle: Name,
    /// How many it has had. One that only tokens have named has none, and expires with the last of them.
    pub tasks: i64,
    /// Of a conversation's latest turn.
    pub plan: Name,
    pub created: Time,
    /// The time of its latest message, and the position of the log then.
    pub updated: Time,
    pub position: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expiry: Option<Expiry>,
    /// The trials that a conversation was drawn for.
    #[serde(default, skip_serializing_if = "Trials::is_empty")]
    pub trials: Trials,
}

/// A plan's `expire`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    pub plan: Name,
    pub after: std::time::Duration,
}

impl SubjectRow {
    /// The earliest time at which it may be erased.
    pub fn expires(&self) -> Option<Time> {
        self.expiry.as_ref().map(|expiry| self.updated + expiry.after)
    }
}

/// A version of a key of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryRow {
    pub memo: MemoryEntry,
    /// Where it was written.
    pub chain: TaskId,
    pub step: Name,
    pub time: Time,
    /// Of the event that wrote a version of knowledge. Zero in format 1.
    #[serde(default)]
    pub position: i64,
}

/// It decides what a client may do with a space of knowledge, other than through a stored plan that names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpaceOwner {
    /// Only admins have written to it. Every client may read it.
    Admin,
    /// This client's own plan wrote to it first, and no other client's task has since. Only it may read and write.
    Client(Name),
    /// Only this client's tasks have written to it, the first through a stored plan. Only it may read.
    Reader(Name),
    /// It holds the data of several keys, so no client may read or write it.
    StoredPlans,
}

#[derive(Clone, Copy)]
pub enum SpaceWriter<'a> {
    /// Or a task of an admin's.
    Admin,
    /// A client's task, with a plan of that client's own or with a stored one.
    Client(&'a Name),
    StoredPlan(&'a Name),
}

impl SpaceOwner {
    /// `owner` is `None` for a space that nobody has written yet.
    pub fn after_write(owner: Option<&Self>, writer: SpaceWriter) -> Self {
        match (owner, writer) {
            (None | Some(Self::Admin), SpaceWriter::Admin) => Self::Admin,
            (None, SpaceWriter::Client(key)) => Self::Client(key.clone()),
            (None, SpaceWriter::StoredPlan(key)) => Self::Reader(key.clone()),
            (Some(owner @ Self::Client(_)), SpaceWriter::Admin) => owner.clone(),
            (
                Some(owner @ (Self::Client(client) | Self::Reader(client))),
                SpaceWriter::Client(key) | SpaceWriter::StoredPlan(key),
            ) if client == key => owner.clone(),
            _ => Self::StoredPlans,
        }
    }

    pub fn require(owner: Option<&Self>, space: &str, client: &Name, writes: bool) -> Result<(), Error> {
        let why = match owner {
            None => return Ok(()),
            Some(Self::Client(owner)) if owner == client => return Ok(()),
            Some(Self::Admin) if !writes => return Ok(()),
            Some(Self::Admin) => "an admin began it, so clients can only read it",
            Some(Self::Reader(owner)) if owner == client && !writes => return Ok(()),
            Some(Self::Reader(owner)) if owner == client => "a stored plan began it",
            Some(Self::Client(_) | Self::Reader(_)) => "it belongs to another key",
            Some(Self::StoredPlans) => "it holds the data of several keys",
        };
        Err(Code::PermissionDenied.error(format!(
            "the key {client:?} may not {} the space {space:?}: {why}; use a stored plan that names it, or another space",
            if writes { "write to" } else { "read" }
        )))
    }
}

/// The server copied content of `source` into `target`.
#[derive(Clone, Debug, PartialEq)]
pub struct CopyRow {
    pub source: TaskId,
    pub target: TaskId,
    pub kind: CopyKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyKind {
    Fork,
    Replay,
    Cache,
    Knowledge,
    File,
    /// The target is the next turn.
    Conversation,
    Message,
}
