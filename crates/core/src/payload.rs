//! References to users' content. Events hold only these, so content can be erased while the chain still verifies.

use std::{fmt, iter, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{Contents, Json};

/// How much [`Payload::each`] fetches at once.
const BYTES_PER_FETCH: usize = 2 << 20;
const VALUES_PER_FETCH: usize = 2048;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(parts: &[&[u8]]) -> Self {
        Self(parts.iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part)).finalize().into())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).ok().map(|()| Self(bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        hex::serde::deserialize(deserializer).map(Self)
    }
}

/// One a chain. Without it, a digest does not confirm a guess at the content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salt(#[serde(with = "hex::serde")] pub [u8; 16]);

impl Salt {
    /// The content's own hash goes in, not the content, so the costly part can be done before the salt is known.
    pub fn digest(&self, json: &Json) -> Digest {
        Digest::of(&[&self.0, json.hash()])
    }

    pub fn payload(&self, json: Json) -> Payload {
        Payload { digest: self.digest(&json), size: json.size(), withheld: false, body: Some(json), contents: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    pub digest: Digest,
    pub size: usize,
    /// The content was never stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
    /// The content, if this payload carries it.
    #[serde(skip)]
    pub body: Option<Json>,
    /// Otherwise where it is to be had, for a payload in a task's state.
    #[serde(skip)]
    pub(crate) contents: Option<Arc<Contents>>,
}

impl Payload {
    /// One whose content is not at hand.
    pub fn stored(digest: Digest, size: usize) -> Self {
        Self { digest, size, withheld: false, body: None, contents: None }
    }

    pub fn withhold(self) -> Self {
        Self { withheld: true, ..self.reference() }
    }

    pub fn reference(&self) -> Self {
        Self { withheld: self.withheld, ..Self::stored(self.digest, self.size) }
    }

    /// For a payload that leaves its task: it carries its content if that is in memory, and never fetches it.
    pub fn pin(&mut self) {
        let contents = self.contents.take();
        self.body = self.body.take().or_else(|| contents?.resident(&self.digest));
    }

    /// The content of a payload that carries it or is part of a task. It may block to fetch it: see [`crate::catch`].
    pub fn json(&self) -> Json {
        let content = self.content();
        debug_assert!(content.is_some(), "payload {} was not fetched", self.digest);
        content.unwrap_or_else(Json::null)
    }

    /// As [`Payload::json`], for one that may have no content.
    pub fn content(&self) -> Option<Json> {
        self.body.clone().or_else(|| Some(self.contents.as_ref()?.get(self.digest)))
    }

    /// The content of many payloads of one task, in order. What is not in memory is fetched in batches, and not kept.
    pub fn each<'a>(payloads: impl IntoIterator<Item = &'a Payload>) -> impl Iterator<Item = Json> {
        let mut payloads = payloads.into_iter();
        let batches = iter::from_fn(move || {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while bytes < BYTES_PER_FETCH
                && batch.len() < VALUES_PER_FETCH
                && let Some(payload) = payloads.next()
            {
                bytes += payload.size;
                batch.push((
                    payload,
                    payload.body.clone().or_else(|| payload.contents.as_ref()?.resident(&payload.digest)),
                ));
            }
            (!batch.is_empty()).then_some(batch)
        });
        batches.flat_map(|batch| {
            let missing = || batch.iter().filter(|(_, json)| json.is_none()).map(|(payload, _)| *payload);
            let digests: Vec<Digest> = missing().map(|payload| payload.digest).collect();
            let contents = missing().find_map(|payload| payload.contents.as_ref());
            let fetched = contents.map(|contents| contents.fetch(&digests)).unwrap_or_default();
            batch.into_iter().map(move |(payload, json)| {
                json.or_else(|| fetched.get(&payload.digest).cloned()).unwrap_or_else(|| payload.json())
            })
        })
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}
