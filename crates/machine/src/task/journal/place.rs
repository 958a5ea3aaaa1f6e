//! Where a request stands in a journal: as the handler says it, and as the log keeps it.

use ripieno_core::{Digest, Name, Salt};
use serde::{Deserialize, Serialize};

use crate::task::event::is_default;

/// As the handler says it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JournalPlace {
    /// The named pieces of the handler that it is inside, from the outermost, each with its occurrence.
    pub scope: Vec<(String, u32)>,
    /// Empty if it has no name.
    pub key: String,
    /// `None` leaves the counting to the journal.
    pub occurrence: Option<u32>,
}

/// As the log keeps it. Names may quote users' content, so they are salted digests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EntryPlace {
    /// Sixteen hexadecimal digits for each piece of the handler that it is inside.
    #[serde(skip_serializing_if = "is_default")]
    pub scope: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nth: Option<u32>,
}

fn segment(salt: &Salt, name: &str, nth: u32) -> String {
    hex::encode(&Digest::of(&[&salt.0, b"scope", &nth.to_be_bytes(), name.as_bytes()]).0[..8])
}

impl JournalPlace {
    /// Entries of different kinds may have the same name.
    pub fn salted(&self, salt: &Salt, kind: &str) -> EntryPlace {
        let key = || Digest::of(&[&salt.0, b"key", kind.as_bytes(), b":", self.key.as_bytes()]);
        EntryPlace {
            scope: self.scope.iter().map(|(name, nth)| segment(salt, name, *nth)).collect(),
            key: (!self.key.is_empty()).then(key),
            nth: self.occurrence,
        }
    }

    /// For a model call. One that the worker has numbered is kept apart from one that the journal numbers, as an SDK's own
    /// call and a plain client's may ask the same.
    pub fn of_call(&self, salt: &Salt, request: Digest, embeds: bool) -> EntryPlace {
        let place = self.salted(salt, if embeds { "embed" } else { "chat" });
        EntryPlace { key: place.key.or(place.nth.map(|_| Digest::of(&[b"numbered", &request.0]))), ..place }
    }

    /// The scope of what is asked for inside the piece of the handler that has this place.
    pub(super) fn inner_scope(&self, salt: &Salt) -> Name {
        let outer = self.scope.iter().map(|(name, nth)| (name.as_str(), *nth));
        let pieces = outer.chain([(self.key.as_str(), self.occurrence.unwrap_or(0))]);
        pieces.map(|(name, nth)| segment(salt, name, nth)).collect()
    }
}
