//! What events are made of. Their serde form is the stored format too.

use ripieno_core::{
    Amount, CallId, Code, Digest, Error, FrameId, Json, Layer, Limit, Name, NodeId, Payload, Priority, Salt, Time,
    TraceParent, shorten,
};
use ripieno_plan::About;
use serde::{Deserialize, Serialize};

use super::{Cited, Confidence, is_default};
use crate::{ledger::Usage, task::EntryPlace};

const MAX_ERROR_BYTES: usize = 16 << 10;

/// An attempt, within its task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttemptRef {
    pub frame: FrameId,
    pub number: u32,
}

impl From<&ripieno_core::AttemptId> for AttemptRef {
    fn from(id: &ripieno_core::AttemptId) -> Self {
        Self { frame: id.frame, number: id.number }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub plan: Payload,
    pub plan_name: Name,
    /// Zero if the plan came as text.
    pub plan_version: i64,
    /// An object with the text of each stored plan that it reaches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub library: Option<Payload>,
    pub input: Payload,
    pub owner: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Payload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Limit>,
    /// `budget` is the server's `task_budget`, as the plan has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_budget: bool,
    /// A client wrote the plan, so its space of knowledge is reached with that client's own rights.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confined: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    /// What a fork or a replay takes over from another task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inheritance: Option<Payload>,
    /// The submitter's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<TraceParent>,
    /// The clock's [`ripieno_core::Moment::skew`] when `deadline` was set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skew: i64,
    /// The [`ripieno_plan::NESTING`] of its plans, to which the slots of its frames refer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nesting: u32,
    /// Its [`crate::task::Names`], if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names: Option<Payload>,
    /// The handles of the conversation that it is a turn of, and of its user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<crate::task::Place>,
    /// How often the work had been passed on when an attempt's message to a topic started this task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hops: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Box<crate::task::Isolation>>,
}

/// It opens a job if the event names an agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Opening {
    pub frame: FrameId,
    pub parent: FrameId,
    /// Which of its parent's children it is. The parent's flow gives the number its meaning.
    pub slot: u32,
    #[serde(skip_serializing_if = "Priority::is_normal")]
    pub priority: Priority,
    #[serde(skip_serializing_if = "is_default")]
    pub hops: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Payload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feedback: Option<Payload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Limit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    /// Its agent is a prompt agent of the plan, which no worker has registered.
    #[serde(skip_serializing_if = "is_default")]
    pub declared: bool,
    /// It waits for the store's answer.
    #[serde(skip_serializing_if = "is_default")]
    pub lookup: bool,
    /// It judges sentences of its parent's draft.
    #[serde(skip_serializing_if = "is_default")]
    pub is_judge: bool,
    #[serde(rename = "errand", skip_serializing_if = "Option::is_none")]
    pub child_call: Option<Box<ChildCall>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaits: Option<Awaits>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaits {
    Signal(Name),
    /// Its deadline.
    Time,
}

/// Why a prompt agent was given a last turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ForcedBy {
    MaxTurns,
    Budget,
    RepeatedCalls,
}

/// What a named piece of a handler gave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepResult {
    pub attempt: AttemptRef,
    pub place: EntryPlace,
    /// The scope of what it asked for itself.
    pub inner_scope: Name,
    /// A JSON string.
    pub name: Payload,
    pub value: Payload,
    /// The value says how it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
}

/// An attempt's output, with what its agent said of it, before it is taken as the result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub output: Payload,
    #[serde(default, skip_serializing_if = "is_default")]
    pub citations: Vec<Cited>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<Confidence>,
}

impl Draft {
    pub fn payloads(&mut self) -> Vec<&mut Payload> {
        self.citations
            .iter_mut()
            .flat_map(|cited| [&mut cited.uri, &mut cited.text])
            .chain([&mut self.output])
            .collect()
    }
}

/// The failures that an attempt's own failure passed on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Causes {
    #[serde(skip_serializing_if = "is_default")]
    pub children: Vec<FrameId>,
    #[serde(skip_serializing_if = "is_default")]
    pub results: Vec<EntryPlace>,
}

/// What a worker knew of a failure. Both are JSON strings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub worker: Payload,
    pub traceback: Payload,
}

/// Something that an attempt asked for, as a child of its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChildCall {
    pub kind: ChildCallKind,
    /// These three tell it from the job's others: what was asked, how many like it came before, and its scope and name.
    pub request: Digest,
    pub nth: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub place: EntryPlace,
    pub claim: Claim,
    /// The sequence number of the message that this one answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<u64>,
    /// The tool call of unknown outcome that this one makes again, with the same idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<FrameId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChildCallKind {
    Call,
    /// Nobody waits for it, and it outlives the job.
    Send,
    Confirm,
    /// With the run of a node that makes the call.
    Tool(NodeId),
    /// A job of a tool that a worker serves.
    CodeTool,
    Signal,
    Sleep,
    Question,
    Approval,
}

/// The last attempt that asked for a child call, and the id of its request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub attempt: u32,
    pub id: Name,
}

/// Both are ids of input schemas, as workers registered them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reroute {
    pub from: Name,
    pub to: Name,
}

/// A frame goes on. Those of its children that are to run again are set aside until its flow comes to them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reopening {
    pub frame: FrameId,
    pub deadline: Option<Time>,
    pub budget: Option<Limit>,
    /// On the root: what whoever resumed the task gave as its budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raise: Option<Limit>,
    /// It had reached its bound, and gets as many rounds again.
    #[serde(skip_serializing_if = "is_default")]
    pub extended: bool,
    /// The slots whose frames will themselves be reopened, and those that will start afresh.
    pub again: Vec<u32>,
    pub afresh: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub about: About,
    /// A JSON string.
    pub text: Payload,
    pub content: Option<Payload>,
    /// For the answer to an [`About::Question`], or for an edit of the arguments of a tool in code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Payload>,
    /// As [`super::Origin::unsupported`], for the content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsupported: Option<Payload>,
    /// Of the event that asked it.
    pub sequence: u64,
    /// A short digest of what was asked and when. After a restore sequence numbers recur, and this tells the
    /// questions apart. Empty in format 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tag: Name,
    pub time: Time,
    pub deadline: Option<Time>,
}

impl Question {
    pub fn payloads(&mut self) -> Vec<&mut Payload> {
        self.content.iter_mut().chain(&mut self.schema).chain(&mut self.unsupported).chain([&mut self.text]).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub by: Name,
    pub approved: bool,
    /// `None` with a rejection.
    pub value: Option<Payload>,
    /// A JSON string.
    pub comment: Payload,
    /// `None` if the caller gave its request no id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<DecisionRequest>,
}

/// Tells a retry from a new answer. Both fields are salted digests, so that erasing a task leaves no caller's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DecisionRequest {
    pub id: Digest,
    /// Of who answered, and of all that they said.
    pub verdict: Digest,
}

/// A version of a key of memory, as it is written or read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryEntry {
    pub layer: Layer,
    #[serde(default, skip_serializing_if = "is_default")]
    pub space: Name,
    pub key: Name,
    pub version: i64,
    /// `None` deletes the key.
    pub value: Option<Payload>,
    /// The agent that wrote this version, or "@key:NAME".
    pub writer: Name,
    /// Who now writes or reads it. `None` for a key.
    pub attempt: Option<AttemptRef>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Name,
    /// Its version in the task that this one took it over from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: i64,
    /// When a version of knowledge is to be deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Time>,
    /// `None` unless it is an entry of its attempt's journal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<Box<MemoryAccess>>,
    /// For knowledge outside any task: [`super::Origin::shared`]. It is content, so it is never in an event.
    #[serde(skip)]
    pub findings: Option<Json>,
}

impl MemoryEntry {
    /// Of its content.
    pub fn size(&self) -> usize {
        self.value.as_ref().map_or(0, |value| value.size) + self.findings.as_ref().map_or(0, Json::size)
    }
}

/// A read or a write as an entry of a journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryAccess {
    #[serde(default, skip_serializing_if = "is_default")]
    pub place: EntryPlace,
    pub request: Digest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_update: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded(Payload),
    Failed(Failure),
    Cancelled(Failure),
    Skipped,
}

impl Outcome {
    pub fn status(&self) -> &'static str {
        match self {
            Outcome::Succeeded(_) => "succeeded",
            Outcome::Failed(_) => "failed",
            Outcome::Cancelled(_) => "cancelled",
            Outcome::Skipped => "skipped",
        }
    }

    pub fn output(&self) -> Option<&Payload> {
        if let Outcome::Succeeded(output) = self { Some(output) } else { None }
    }

    /// For a failure, what the step had got to.
    pub fn last_output(&self) -> Option<&Payload> {
        self.output().or_else(|| self.failure()?.output.as_deref())
    }

    pub fn failure(&self) -> Option<&Failure> {
        if let Outcome::Failed(failure) | Outcome::Cancelled(failure) = self { Some(failure) } else { None }
    }

    pub fn payloads(&mut self) -> Vec<&mut Payload> {
        match self {
            Outcome::Succeeded(output) => vec![output],
            Outcome::Failed(failure) | Outcome::Cancelled(failure) => {
                failure.output.as_deref_mut().into_iter().chain([&mut failure.message]).collect()
            }
            Outcome::Skipped => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub code: Code,
    /// A JSON string. It is a payload because it may quote users' content.
    pub message: Payload,
    /// Where it began. It stays the same as the failure passes outwards.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Name,
    /// The last that the step produced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Box<Payload>>,
    /// Under `on_failure: continue`, so it goes no further.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerated: bool,
    /// Of a tool call that was sent, and whose result was lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_have_acted: bool,
}

impl Failure {
    pub fn new(salt: &Salt, error: &Error, step: &Name) -> Self {
        let message = salt.payload(Json::of(&shorten(&error.message, MAX_ERROR_BYTES)));
        Self { code: error.code, message, step: step.clone(), output: None, tolerated: false, may_have_acted: false }
    }

    /// As expressions and agents see it.
    pub fn to_json(&self) -> Json {
        Json::map([("code", &Json::of(&self.code)), ("message", &self.message.json())])
    }
}

/// A message's id is its event's place in the task, and its time is the event's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    #[serde(rename = "type")]
    pub kind: Name,
    pub sender: Name,
    pub receiver: Name,
    pub payload: Payload,
    #[serde(default, skip_serializing_if = "Priority::is_normal")]
    pub priority: Priority,
    /// The sequence number of the message that this answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hop_count: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_count: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Payload>,
    /// On an assignment: the URIs of what its input was made from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Vec<Name>,
    /// These two are on a result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub citations: Vec<Cited>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<Confidence>,
}

impl Envelope {
    pub(in crate::task) fn new(kind: &'static str, sender: Name, receiver: Name, payload: Payload) -> Self {
        Self {
            kind: Name::new_static(kind),
            sender,
            receiver,
            payload,
            priority: Priority::Normal,
            reply_to: None,
            hop_count: 0,
            retry_count: 0,
            deadline: None,
            metadata: None,
            sources: Vec::new(),
            citations: Vec::new(),
            confidence: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: CallId,
    /// `None` for a call made with a client's key, outside any task.
    pub attempt: Option<AttemptRef>,
    /// The agent, or "@key:NAME".
    pub caller: Name,
    pub model: Name,
    pub provider: Name,
    /// It asks for embeddings, and not for text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub embeds: bool,
    pub hold: Amount,
    pub request: Digest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub place: EntryPlace,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settlement {
    pub charge: Amount,
    pub usage: Usage,
    pub estimated: bool,
    pub latency_ms: u64,
    pub model_version: Name,
    /// Of the provider's refusal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

impl Submission {
    pub fn payloads(&mut self) -> Vec<&mut Payload> {
        [&mut self.plan, &mut self.input]
            .into_iter()
            .chain(&mut self.library)
            .chain(&mut self.metadata)
            .chain(&mut self.names)
            .chain(&mut self.inheritance)
            .chain(self.isolation.as_mut().map(|isolation| &mut isolation.tools))
            .collect()
    }
}
