//! Each task's events form a SHA-256 chain over their stored bytes.

use bytes::Bytes;
use ripieno_core::{Code, Digest, Error, Name, Salt, TaskId};
use serde::{Deserialize, Serialize};

use crate::task::Event;

const NO_SALT: Salt = Salt([0; 16]);

/// The end of a chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub salt: Salt,
    pub sequence: u64,
    pub position: i64,
    pub hash: Digest,
}

/// An event as it is stored.
#[derive(Clone, Debug)]
pub struct Record {
    /// In the whole log: from 1, without gaps, in the order of commits.
    pub position: i64,
    pub chain: TaskId,
    pub sequence: u64,
    /// These three are for filters. `owner` is the key whose task or call it is.
    pub kind: Name,
    pub agent: Name,
    pub owner: Name,
    /// The event as JSON.
    pub body: Bytes,
    pub hash: Digest,
}

/// A chain starts from its own name, so that its events verify under no other.
pub(super) fn origin(chain: &TaskId) -> Digest {
    Digest::of(&[chain.as_str().as_bytes()])
}

/// The position goes in, so that an event cannot be moved among those of other chains either.
pub(super) fn link(previous: Digest, position: i64, body: &[u8]) -> Digest {
    Digest::of(&[&previous.0, &position.to_be_bytes(), body])
}

impl Head {
    pub fn new(chain: &TaskId, salt: Salt) -> Self {
        Self { salt, sequence: 0, position: 0, hash: origin(chain) }
    }

    /// Without the salt, no digest in the chain can confirm a guess at its content.
    pub fn erase(&mut self) {
        self.salt = NO_SALT;
    }

    pub fn is_erased(&self) -> bool {
        self.salt == NO_SALT
    }

    pub fn append(&mut self, chain: &TaskId, owner: &Name, event: &Event, position: i64) -> Record {
        let mut body = Vec::with_capacity(768);
        serde_json::to_writer(&mut body, event).expect("an event is plain data");
        *self = Self { sequence: event.sequence, position, hash: link(self.hash, position, &body), ..*self };
        let (kind, agent, owner) = (event.kind.clone(), event.agent.clone(), owner.clone());
        Record {
            position,
            chain: chain.clone(),
            sequence: event.sequence,
            kind,
            agent,
            owner,
            body: body.into(),
            hash: self.hash,
        }
    }
}

impl Record {
    pub fn event(&self) -> Result<Event, Error> {
        let unreadable = |error| format!("event {} of task {} cannot be read: {error}", self.sequence, self.chain);
        serde_json::from_slice(&self.body).map_err(|error| Code::Internal.error(unreadable(error)))
    }
}
