//! One line of an audit export, and which lines an export has.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use ripieno_core::{Digest, Name, Salt, TaskId, Time};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Record;

/// The default is the whole log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<TaskId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// The first moment that is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

impl Selection {
    pub fn is_whole(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it may have some events of a chain and not others.
    pub fn splits_chains(&self) -> bool {
        self.agent.is_some() || self.since.is_some() || self.until.is_some()
    }

    /// An event that cannot be read has no time, and is kept for the verifier to name.
    pub fn admits(&self, record: &Record, time: Option<Time>) -> bool {
        let is_in_time =
            |time| self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until);
        self.task_id.as_ref().is_none_or(|id| *id == record.chain)
            && self.agent.as_ref().is_none_or(|agent| *agent == record.agent)
            && time.is_none_or(is_in_time)
    }
}

/// An event with all that is needed to check it.
#[derive(Clone)]
pub struct Line {
    pub record: Record,
    /// On the first line of an export that is not of the whole log.
    pub filter: Option<Selection>,
    /// The hash of the chain's event before this one, if the filter left that out.
    pub previous: Option<Digest>,
    /// On a chain's first line, unless it was erased.
    pub salt: Option<Salt>,
    /// The payloads that this line is the first of its chain to name, as far as the store has them.
    pub payloads: BTreeMap<Digest, String>,
}

#[derive(Serialize, Deserialize)]
struct Written<'a> {
    position: i64,
    task_id: TaskId,
    sequence: u64,
    #[serde(rename = "type")]
    kind: Name,
    hash: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    filter: Option<Selection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    previous: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    salt: Option<Salt>,
    #[serde(borrow)]
    event: &'a RawValue,
    #[serde(default)]
    payloads: Cow<'a, BTreeMap<Digest, String>>,
}

impl Line {
    pub fn write(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        let Record { position, chain, sequence, kind, hash, body, .. } = &self.record;
        let written = Written {
            position: *position,
            task_id: chain.clone(),
            sequence: *sequence,
            kind: kind.clone(),
            hash: *hash,
            filter: self.filter.clone(),
            previous: self.previous,
            salt: self.salt,
            event: serde_json::from_slice(body)?,
            payloads: Cow::Borrowed(&self.payloads),
        };
        serde_json::to_writer(&mut *out, &written)?;
        out.push(b'\n');
        Ok(())
    }

    pub fn read(text: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Filed {
            #[serde(default)]
            agent: Name,
        }
        let Written { position, task_id, sequence, kind, hash, filter, previous, salt, event, payloads } =
            serde_json::from_str(text)?;
        let Filed { agent } = serde_json::from_str(event.get())?;
        let body = Bytes::copy_from_slice(event.get().as_bytes());
        let record = Record { position, chain: task_id, sequence, kind, agent, owner: Name::default(), body, hash };
        Ok(Self { record, filter, previous, salt, payloads: payloads.into_owned() })
    }
}
