//! The events of the log. Their serde form is the stored format: add to it, and never change what is there.

mod origin;
mod records;

use ripieno_core::{Digest, FrameId, Layer, LeaseOwner, Limit, Name, NodeId, Payload, Time};
use serde::{Deserialize, Serialize};

pub use self::{origin::*, records::*};
use super::EntryPlace;

/// The actor behind timers and dispatch.
pub const SERVER: Name = Name::new_static("@server");
pub(super) const COORDINATOR: Name = Name::new_static("@coordinator");

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The fields before `data` repeat what state would tell, so that an event can be shown on its own.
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Name,
    /// Of the input that it opens a frame with, the output that it ends one with, or the value that it writes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Origin,
    #[serde(rename = "fact")]
    pub data: EventData,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventData {
    /// Opens the root frame.
    Submitted(Box<Submission>),
    Started(super::Start),
    Opened(Opening),
    /// A frame that ends as soon as it is reached.
    Passed(Opening, Outcome),
    Ended {
        frame: FrameId,
        outcome: Outcome,
        /// The attempt whose result this is.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        attempt: Option<u32>,
        /// A `finish` ended it, so what it had not done by then is not owed.
        #[serde(default, skip_serializing_if = "is_default")]
        early: bool,
    },
    Reopened(Box<Reopening>),
    Assigned {
        attempt: AttemptRef,
        #[serde(rename = "holder")]
        lease_owner: LeaseOwner,
        deadline: Time,
        retries: u32,
        #[serde(default, skip_serializing_if = "NodeId::is_none")]
        epoch: NodeId,
        #[serde(default, skip_serializing_if = "is_default")]
        version: Name,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        delegates: Option<Vec<Name>>,
    },
    Adopted {
        attempt: AttemptRef,
        #[serde(rename = "holder")]
        lease_owner: LeaseOwner,
    },
    AttemptFailed {
        attempt: AttemptRef,
        failure: Failure,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        feedback: Option<Payload>,
        /// `None` if the frame's end comes next, or the job is parked.
        retry_at: Option<Time>,
        /// Set if the input did not fit the worker's schema, and the job goes on to workers that have another.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reroute: Option<Box<Reroute>>,
        #[serde(default, skip_serializing_if = "is_default")]
        causes: Box<Causes>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        evidence: Option<Box<Evidence>>,
    },
    /// Its worker has handed it back. If it is `suspended`, the next attempt comes when a child has ended.
    Released {
        attempt: AttemptRef,
        suspended: bool,
    },
    /// Its worker has given an output, which waits for a judge. The event's origin is that of the output.
    Answered {
        attempt: AttemptRef,
        draft: Box<Draft>,
    },
    /// `lines` is a list of strings.
    Logged {
        attempt: AttemptRef,
        lines: Payload,
    },
    Recorded(Box<StepResult>),
    ResultReused {
        attempt: AttemptRef,
        place: Box<EntryPlace>,
    },
    BudgetRead {
        attempt: AttemptRef,
        place: Box<EntryPlace>,
        remaining: Limit,
    },
    /// A prompt agent was made to answer with what it had.
    ReplyForced {
        attempt: AttemptRef,
        reason: ForcedBy,
    },
    /// The job is to start over.
    JournalDropped(FrameId),
    /// The handler has gone on without this wait, which has ended.
    Abandoned(FrameId),
    /// `id` is a salted digest of the sender's id for it, with its name.
    Signalled {
        name: Name,
        value: Payload,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        id: Option<Digest>,
    },
    /// This wait has taken the oldest unread signal of its name.
    SignalTaken(FrameId),
    /// The attempt waits in a queue for a model call, so its timeout stands still until then, or until a call starts.
    Extended {
        attempt: AttemptRef,
        until: Time,
    },
    /// The clock has been set. Deadlines move with it, so that durations stay what they were.
    ClockStepped {
        skew: i64,
    },
    /// A backoff or a suspension is over, or the workers that it was waiting for are gone.
    Requeued(FrameId),
    /// An attempt asks for a child call that an earlier one began.
    Joined {
        frame: FrameId,
        claim: Claim,
    },
    Asked(FrameId, Box<Question>),
    Decided(FrameId, Box<Question>, Box<Decision>),
    Wrote(Box<MemoryEntry>),
    /// An earlier attempt made this write. It has no value.
    WriteReused(Box<MemoryEntry>),
    /// Without a value, the key had none.
    Read(Box<MemoryEntry>),
    /// A search or a listing, after a read of each value that it gave.
    Queried(Box<super::QueryResult>),
    CallStarted(Box<Call>),
    CallEnded(Box<Call>, Box<Settlement>),
    CallReused(Box<Call>),
    /// Something to know, which changes no task.
    Noted(Payload),
}

impl Event {
    /// Whoever appends it sets the sequence number, the time and the actor.
    pub fn draft(kind: impl Into<Name>, data: EventData) -> Self {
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
            tool: empty(),
            origin: Origin::default(),
            data,
        }
    }

    pub(super) fn carrying(self, message: Envelope) -> Self {
        Self { message: Some(Box::new(message)), ..self }
    }

    /// The versions of knowledge that its expressions or its agent read.
    pub fn knowledge_read(&self) -> impl Iterator<Item = Version> {
        let by_expressions = self.origin.sources.iter().filter_map(|source| match source {
            Source::Memory(version) => Some((**version).clone()),
            _ => None,
        });
        let by_agent = match &self.data {
            EventData::Read(memo) if memo.value.is_some() => Some(Version::from(&**memo)),
            _ => None,
        };
        by_expressions.chain(by_agent).filter(|version| version.layer == Layer::Knowledge)
    }

    /// Those of its payloads that a later decision may read. A message's payload is only ever shown.
    pub fn state_payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.data.payloads().into_iter().chain(self.origin.payloads())
    }

    pub fn payloads(&mut self) -> Vec<&mut Payload> {
        let mut payloads = self.data.payloads();
        if let Some(message) = &mut self.message {
            payloads.push(&mut message.payload);
            payloads.extend(&mut message.metadata);
            payloads.extend(message.citations.iter_mut().flat_map(|cited| [&mut cited.uri, &mut cited.text]));
        }
        payloads.extend(self.origin.payloads());
        payloads
    }
}

impl EventData {
    /// The attempt in whose journal it is an entry, unless it is about a child.
    pub fn acting(&self) -> Option<AttemptRef> {
        match self {
            EventData::Recorded(result) => Some(result.attempt),
            EventData::Queried(result) => Some(result.attempt),
            EventData::ResultReused { attempt, .. } | EventData::BudgetRead { attempt, .. } => Some(*attempt),
            EventData::Wrote(entry) | EventData::WriteReused(entry) | EventData::Read(entry) => entry.attempt,
            EventData::CallStarted(call) | EventData::CallEnded(call, _) | EventData::CallReused(call) => call.attempt,
            _ => None,
        }
    }

    pub fn payloads(&mut self) -> Vec<&mut Payload> {
        match self {
            EventData::Submitted(submission) => submission.payloads(),
            EventData::Started(start) => start.history.iter_mut().collect(),
            EventData::Opened(opening) => opening.input.iter_mut().chain(&mut opening.feedback).collect(),
            EventData::Passed(opening, outcome) => {
                opening.input.iter_mut().chain(&mut opening.feedback).chain(outcome.payloads()).collect()
            }
            EventData::Ended { outcome, .. } => outcome.payloads(),
            EventData::Asked(_, question) => question.payloads(),
            EventData::Decided(_, question, decision) => {
                question.payloads().into_iter().chain(&mut decision.value).chain([&mut decision.comment]).collect()
            }
            EventData::Wrote(memo) | EventData::Read(memo) => memo.value.iter_mut().collect(),
            EventData::AttemptFailed { failure, feedback, evidence, .. } => {
                let evidence = evidence.as_deref_mut().into_iter().flat_map(|it| [&mut it.worker, &mut it.traceback]);
                feedback.iter_mut().chain([&mut failure.message]).chain(evidence).collect()
            }
            EventData::Answered { draft, .. } => draft.payloads(),
            EventData::Recorded(result) => vec![&mut result.name, &mut result.value],
            EventData::Logged { lines: payload, .. } | EventData::Signalled { value: payload, .. } => vec![payload],
            EventData::CallEnded(_, settlement) => {
                settlement.failure.iter_mut().map(|failure| &mut failure.message).collect()
            }
            EventData::Noted(detail) => vec![detail],
            EventData::Queried(result) => vec![&mut result.request],
            EventData::Assigned { .. }
            | EventData::Adopted { .. }
            | EventData::Extended { .. }
            | EventData::Released { .. }
            | EventData::ResultReused { .. }
            | EventData::BudgetRead { .. }
            | EventData::ReplyForced { .. }
            | EventData::JournalDropped(_)
            | EventData::Abandoned(_)
            | EventData::SignalTaken(_)
            | EventData::WriteReused(_)
            | EventData::ClockStepped { .. }
            | EventData::Requeued(_)
            | EventData::Reopened(_)
            | EventData::Joined { .. }
            | EventData::CallStarted(_)
            | EventData::CallReused(_) => Vec::new(),
        }
    }
}
