//! An attempt's own key. It is signed and not stored, so any node can read it at no cost. Whether its attempt is still
//! running is for the node to say, in the transaction that acts on it.

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use ripieno_core::{AttemptId, Code, Error, Name};
use ripieno_machine::task::Assignment;
use sha2::Sha256;

const PREFIX: &str = "rpa_";
const SIGNATURE_BYTES: usize = 16;

pub struct AttemptKey {
    pub attempt: AttemptId,
    pub agent: Name,
    pub owner: Name,
}

fn signer(secret: &[u8], claims: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(secret).expect("HMAC takes a key of any length").chain_update(claims)
}

impl AttemptKey {
    pub fn issue(assignment: &Assignment, secret: &[u8]) -> String {
        let Assignment { id, agent, owner, .. } = assignment;
        let mut token = format!("{id} {agent} {owner}").into_bytes();
        token.extend_from_slice(&signer(secret, &token).finalize().into_bytes()[..SIGNATURE_BYTES]);
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(token))
    }

    /// `None` if it does not claim to be an attempt's key.
    pub(super) fn open(key: &str, secret: &[u8]) -> Option<Result<Self, Error>> {
        let read = |encoded: &str| {
            let token = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
            let (claims, signature) = token.split_last_chunk::<SIGNATURE_BYTES>()?;
            signer(secret, claims).verify_truncated_left(signature).ok()?;
            let mut claims = str::from_utf8(claims).ok()?.split(' ');
            Some(Self {
                attempt: claims.next()?.parse().ok()?,
                agent: claims.next()?.into(),
                owner: claims.next()?.into(),
            })
        };
        key.strip_prefix(PREFIX).map(|encoded| {
            read(encoded).ok_or_else(|| Code::Unauthenticated.error("the attempt's key was not issued by this store"))
        })
    }
}
