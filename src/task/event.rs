//! The facts of the log. Their serde form is the stored format: add to it, and never change what is there.

use serde::{Deserialize, Serialize};

use crate::{
    ledger::Usage,
    types::{
        Amount, CallId, Code, Digest, Fault, FrameId, Holder, Json, Limit, Name, Payload, Priority, Salt, Time, shorten,
    },
};

/// The actor behind timers and dispatch.
pub const SERVER: Name = Name::new_static("@server");
pub(super) const COORDINATOR: Name = Name::new_static("@coordinator");

const MAX_ERROR_BYTES: usize = 16 << 10;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The fields before `fact` repeat what state would tell, so that an event can be shown on its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub sequence: u64,
    pub time: Time,
    #[serde(rename = "type")]
    pub kind: Name,
    pub actor: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub part: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Box<Envelope>>,
    pub fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// Opens the root frame.
    Submitted(Box<Submission>),
    Opened(Opening),
    /// A frame that ends as soon as it is reached.
    Passed(Opening, Outcome),
    Ended {
        frame: FrameId,
        outcome: Outcome,
        /// The attempt whose result this is.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        attempt: Option<u32>,
    },
    Assigned {
        attempt: Try,
        holder: Holder,
        deadline: Time,
        retries: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        version: Name,
    },
    Adopted {
        attempt: Try,
        holder: Holder,
    },
    AttemptFailed {
        attempt: Try,
        failure: Failure,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        feedback: Option<Payload>,
        /// `None` if the frame's end comes next.
        retry_at: Option<Time>,
    },
    /// A backoff is over.
    Requeued(FrameId),
    CallStarted(Box<Call>),
    CallEnded(Box<Call>, Box<Settlement>),
    CallReused(Box<Call>),
    /// Something to know, which changes no task.
    Noted(Payload),
}

/// An attempt, within its task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Try {
    pub frame: FrameId,
    pub number: u32,
}

impl From<&crate::types::AttemptId> for Try {
    fn from(id: &crate::types::AttemptId) -> Self {
        Self { frame: id.frame, number: id.number }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub plan: Payload,
    pub plan_name: Name,
    /// Zero if the plan came as text.
    pub plan_version: i64,
    pub input: Payload,
    pub owner: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Payload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Limit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
}

/// It opens a job if the event names an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub frame: FrameId,
    pub parent: FrameId,
    /// Which of its parent's children it is. The parent's flow gives the number its meaning.
    pub slot: u32,
    #[serde(default, skip_serializing_if = "Priority::is_normal")]
    pub priority: Priority,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Payload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Limit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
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

    pub fn failure(&self) -> Option<&Failure> {
        if let Outcome::Failed(failure) | Outcome::Cancelled(failure) = self { Some(failure) } else { None }
    }

    pub fn payloads(&mut self) -> Option<&mut Payload> {
        match self {
            Outcome::Succeeded(output) => Some(output),
            Outcome::Failed(failure) | Outcome::Cancelled(failure) => Some(&mut failure.message),
            Outcome::Skipped => None,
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
}

impl Failure {
    pub fn new(salt: &Salt, fault: &Fault, step: &Name) -> Self {
        let message = salt.payload(Json::of(&shorten(&fault.message, MAX_ERROR_BYTES)));
        Self { code: fault.code, message, step: step.clone() }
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
}

impl Envelope {
    pub(super) fn new(kind: &'static str, sender: Name, receiver: Name, payload: Payload) -> Self {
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
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: CallId,
    /// `None` for a call made with a client's key, outside any task.
    pub attempt: Option<Try>,
    /// The agent, or "@key:NAME".
    pub caller: Name,
    pub model: Name,
    pub provider: Name,
    pub hold: Amount,
    pub request: Digest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settlement {
    pub charge: Amount,
    pub usage: Usage,
    pub estimated: bool,
    pub latency_ms: u64,
    pub model_version: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

impl Event {
    /// Whoever appends it sets the sequence number, the time and the actor.
    pub fn draft(kind: impl Into<Name>, fact: Fact) -> Self {
        let empty = Name::default;
        Self {
            sequence: 0,
            time: Time(0),
            kind: kind.into(),
            actor: SERVER,
            step: empty(),
            part: empty(),
            agent: empty(),
            message: None,
            fact,
        }
    }

    pub(super) fn carrying(self, message: Envelope) -> Self {
        Self { message: Some(Box::new(message)), ..self }
    }

    pub fn payloads(&mut self) -> Vec<&mut Payload> {
        let mut payloads = self.fact.payloads();
        if let Some(message) = &mut self.message {
            payloads.push(&mut message.payload);
            payloads.extend(&mut message.metadata);
        }
        payloads
    }
}

impl Fact {
    /// These are all that `decide` may later need to read. A message's payload is only ever shown.
    pub fn payloads(&mut self) -> Vec<&mut Payload> {
        match self {
            Fact::Submitted(submission) => submission.payloads(),
            Fact::Opened(opening) => opening.input.iter_mut().collect(),
            Fact::Passed(opening, outcome) => opening.input.iter_mut().chain(outcome.payloads()).collect(),
            Fact::Ended { outcome, .. } => outcome.payloads().into_iter().collect(),
            Fact::AttemptFailed { failure, feedback, .. } => {
                feedback.iter_mut().chain([&mut failure.message]).collect()
            }
            Fact::CallEnded(_, settlement) => {
                settlement.failure.iter_mut().map(|failure| &mut failure.message).collect()
            }
            Fact::Noted(detail) => vec![detail],
            Fact::Assigned { .. }
            | Fact::Adopted { .. }
            | Fact::Requeued(_)
            | Fact::CallStarted(_)
            | Fact::CallReused(_) => Vec::new(),
        }
    }
}

impl Submission {
    pub fn payloads(&mut self) -> Vec<&mut Payload> {
        [&mut self.plan, &mut self.input].into_iter().chain(&mut self.metadata).collect()
    }
}
