//! One line of an audit export.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;

use super::Record;
use crate::types::{Digest, Name, Salt, TaskId};

/// An event with all that is needed to check it.
pub struct Line {
    pub record: Record,
    /// On a chain's first line.
    pub salt: Option<Salt>,
    /// The payloads that this event is the first of its chain to name, as far as the store has them.
    pub payloads: BTreeMap<Digest, String>,
}

impl Line {
    pub fn write(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        #[derive(Serialize)]
        struct Written<'a> {
            position: i64,
            task_id: &'a TaskId,
            sequence: u64,
            #[serde(rename = "type")]
            kind: &'a Name,
            hash: Digest,
            #[serde(skip_serializing_if = "Option::is_none")]
            salt: Option<Salt>,
            event: &'a RawValue,
            payloads: &'a BTreeMap<Digest, String>,
        }
        let Record { position, chain, sequence, kind, hash, body, .. } = &self.record;
        let event = serde_json::from_slice(body)?;
        let written = Written {
            position: *position,
            task_id: chain,
            sequence: *sequence,
            kind,
            hash: *hash,
            salt: self.salt,
            event,
            payloads: &self.payloads,
        };
        serde_json::to_writer(&mut *out, &written)?;
        out.push(b'\n');
        Ok(())
    }
}
