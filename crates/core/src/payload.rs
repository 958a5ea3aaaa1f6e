//! References to users' content. Events hold only these, so content can be erased while the chain still verifies.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::Json;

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
        Payload { digest: self.digest(&json), size: json.size(), withheld: false, body: Some(json) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    pub digest: Digest,
    pub size: usize,
    /// The content was never stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
    /// The content, once someone has fetched it.
    #[serde(skip)]
    pub body: Option<Json>,
}

impl Payload {
    pub fn withhold(self) -> Self {
        Self { withheld: true, body: None, ..self }
    }

    pub fn reference(&self) -> Self {
        Self { body: None, ..self.clone() }
    }

    /// The content of a payload that is known to have been fetched.
    pub fn json(&self) -> Json {
        debug_assert!(self.body.is_some(), "payload {} was not fetched", self.digest);
        self.body.clone().unwrap_or_else(Json::null)
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}
