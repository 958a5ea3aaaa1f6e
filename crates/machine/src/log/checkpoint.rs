//! A statement of what the log held up to a position, and its signed form. docs/audit.md fixes both formats.

use std::{collections::HashMap, fmt};

use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use ripieno_core::{Digest, Name, TaskId, Time};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::Point;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub store: Name,
    pub position: i64,
    pub time: Time,
    pub digest: Digest,
}

/// Over where each chain stood, in the order of the log.
pub(super) fn digest(chains: &HashMap<TaskId, Point>) -> Digest {
    let mut chains: Vec<_> = chains.iter().collect();
    chains.sort_by_key(|(id, point)| (point.position, *id));
    let hasher = chains.into_iter().fold(Sha256::new(), |hasher, (id, Point { position, sequence, time, hash })| {
        hasher.chain_update(format!("{position} {id} {sequence} {} {hash}\n", time.0))
    });
    Digest(hasher.finalize().into())
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "hex::serde")] pub [u8; 32]);

impl From<&Ed25519KeyPair> for PublicKey {
    fn from(pair: &Ed25519KeyPair) -> Self {
        Self(pair.public_key().as_ref().try_into().expect("an Ed25519 public key has 32 bytes"))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Signed {
    version: u32,
    #[serde(flatten)]
    checkpoint: Checkpoint,
    /// Tells people which key to ask for. Whoever forges a checkpoint chooses it, so it is never what is trusted.
    pub public_key: PublicKey,
    #[serde(with = "hex::serde")]
    signature: Vec<u8>,
}

impl Checkpoint {
    fn message(&self) -> String {
        let Self { store, position, time, digest } = self;
        format!("ripieno checkpoint {VERSION}\n{store}\n{position}\n{}\n{digest}\n", time.0)
    }

    pub fn sign(self, pair: &Ed25519KeyPair) -> Signed {
        let signature = pair.sign(self.message().as_bytes()).as_ref().into();
        Signed { version: VERSION, checkpoint: self, public_key: pair.into(), signature }
    }
}

impl Signed {
    pub fn open(self, trusted: PublicKey) -> Result<Checkpoint, String> {
        if self.version != VERSION {
            return Err(format!("has version {}, and this ripieno knows only version {VERSION}", self.version));
        }
        if self.public_key != trusted {
            return Err(format!("is signed by the key {}, not by {trusted}", self.public_key));
        }
        let verdict =
            UnparsedPublicKey::new(&ED25519, trusted.0).verify(self.checkpoint.message().as_bytes(), &self.signature);
        verdict.map(|()| self.checkpoint).map_err(|_| "does not match its signature, so it was changed".into())
    }
}
