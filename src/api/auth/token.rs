//! A conversation's token, for a browser. It is signed and not stored, and is good only while the key that made it is,
//! and until its conversation or its user is forgotten.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use ripieno_core::{Code, Digest, Error, FileId, Json, Name, TaskId, Time};
use ripieno_machine::{
    node::Handles,
    rows::{SubjectKey, SubjectKind},
    task::{Names, Submission},
};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::{ANONYMOUS, Auth, Caller, Meter, Principal};
use crate::{
    proto,
    runtime::{NewTask, PlanSource},
};

pub(super) const PREFIX: &str = "rpc_";
const SIGNATURE_BYTES: usize = 16;
const MAX_MESSAGE_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct ConversationToken {
    /// The key that made it, and that its turns belong to.
    pub owner: Name,
    pub plan: Name,
    pub conversation: Name,
    pub user: Option<Name>,
    pub handles: Handles,
    pub expires: Time,
}

impl ConversationToken {
    pub const LIFETIME: Duration = Duration::from_secs(3600);
    pub const MAX_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

    /// Whether the task is a turn of its own plan, conversation and user.
    pub fn reaches(&self, task: &Submission) -> bool {
        // A plan that came as text may have any name.
        task.plan_version > 0
            && task.plan_name == self.plan
            && task.conversation.as_ref() == Some(&self.handles.conversation)
            && task.user == self.handles.user
    }

    /// Ids are shared by all keys, so a token that chose its own could take or probe those of others.
    pub fn task_id(&self, chosen: &TaskId) -> TaskId {
        let id = Digest(*Json::of(&(&self.plan, &self.handles, chosen)).hash()).to_string();
        TaskId::trusted(&id[..32])
    }
}

impl Auth {
    /// The hash of the key's secret is signed too, so that replacing the secret ends its tokens.
    fn signer(&self, key: Digest, claims: &[u8]) -> Hmac<Sha256> {
        let signer = Hmac::new_from_slice(&self.0.engine.identity.secret).expect("HMAC takes a key of any length");
        Hmac::<Sha256>::chain_update(signer, PREFIX).chain_update(key.0).chain_update(claims)
    }

    /// `None` if no such key can call now.
    async fn hash_of(&self, key: &Name) -> Result<Option<Digest>, Error> {
        if !self.keys_are_on() {
            return Ok((*key == ANONYMOUS).then(Digest::default));
        }
        Ok(self.0.engine.store.keys(std::slice::from_ref(key)).await?.remove(key).map(|row| row.hash))
    }

    pub async fn issue_token(&self, token: &ConversationToken) -> Result<String, Error> {
        let key = self.hash_of(&token.owner).await?.ok_or_else(|| Code::Unauthenticated.error("the key is gone"))?;
        let mut bytes = Json::of(token).text().as_bytes().to_vec();
        bytes.extend_from_slice(&self.signer(key, &bytes).finalize().into_bytes()[..SIGNATURE_BYTES]);
        Ok(format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)))
    }

    /// Refuses a token whose conversation or user has been forgotten since it was made.
    pub async fn require_remembered(&self, token: &ConversationToken) -> Result<(), Error> {
        let key = |kind, name: &Name| SubjectKey { kind, name: name.clone(), owner: token.owner.clone() };
        let mut keys = vec![key(SubjectKind::Conversation, &token.conversation)];
        keys.extend(token.user.iter().map(|user| key(SubjectKind::User, user)));
        let rows = self.0.engine.store.subjects(&keys).await?;
        let is_known = |handle: &Name| rows.iter().any(|row| row.handle == *handle);
        if is_known(&token.handles.conversation) && token.handles.user.iter().all(is_known) {
            return Ok(());
        }
        Err(Handles::forgotten())
    }

    pub(super) async fn authenticate_token(&self, encoded: &str) -> Result<Caller, Error> {
        let forged = || Code::Unauthenticated.error("the token was not issued by this store, or its key was replaced");
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).map_err(|_| forged())?;
        let (claims, signature) = bytes.split_last_chunk::<SIGNATURE_BYTES>().ok_or_else(forged)?;
        let token: ConversationToken = serde_json::from_slice(claims).map_err(|_| forged())?;
        ripieno_core::check_name("key name", &token.owner, &['-']).map_err(|_| forged())?;
        let hash = self.hash_of(&token.owner).await?.ok_or_else(forged)?;
        self.signer(hash, claims).verify_truncated_left(signature).map_err(|_| forged())?;
        if token.expires <= Time::from(SystemTime::now()) {
            return Err(Code::Unauthenticated.error("the token has expired"));
        }
        let key = if hash == Digest::default() { self.0.anonymous.clone() } else { self.caller_with(hash).await? };
        // All the tokens of a conversation share an allowance, so that asking for more gains nothing.
        let (mut meters, conversation) =
            (self.0.conversations.lock(), (token.owner.clone(), token.conversation.clone()));
        let meter = meters.get(&conversation).cloned().unwrap_or_else(|| {
            let meter = Meter::for_conversation(&self.0.engine.limits);
            meters.insert(conversation, meter.clone());
            meter
        });
        let expires = Some(key.expires.map_or(token.expires, |time| time.min(token.expires)));
        Ok(Caller { principal: Principal::Conversation(Arc::new(token)), meter, expires, ..key })
    }
}

impl Caller {
    pub fn token(&self) -> Option<&ConversationToken> {
        if let Principal::Conversation(token) = &self.principal { Some(token) } else { None }
    }

    /// Holds a token's task to its plan, its conversation and its user. A key's is left as it is.
    pub fn confine(&self, task: NewTask) -> Result<NewTask, Error> {
        let Some(token) = self.token() else { return Ok(task) };
        let is_own = matches!(&task.plan, PlanSource::Stored(name) if *name == token.plan)
            && task.names.conversation.as_ref().is_none_or(|named| *named == token.conversation)
            && (task.names.user.is_none() || task.names.user == token.user);
        if !is_own || task.metadata.is_some() || task.isolation.is_some() {
            return Err(Code::PermissionDenied
                .error("a token sends messages to its own plan and conversation, as its own user, without metadata"));
        }
        if task.input.len() > MAX_MESSAGE_BYTES {
            return Err(Code::LimitExceeded.error(format!(
                "the message is {} bytes, over a token's limit of {MAX_MESSAGE_BYTES}",
                task.input.len()
            )));
        }
        // The key's files are those of all its users.
        if !FileId::all_in(&task.input).is_empty() {
            return Err(Code::PermissionDenied.error("a token's message cannot name a file"));
        }
        let names = Names { conversation: Some(token.conversation.clone()), user: token.user.clone() };
        let handles = Some(token.handles.clone());
        Ok(NewTask { id: token.task_id(&task.id), names, handles, traceparent: None, ..task })
    }

    /// A turn's error may name steps, quote prompts or state a budget, so a token is told only its kind.
    pub fn shown_error(&self, error: proto::Error) -> proto::Error {
        let message = match error.code.parse() {
            _ if self.token().is_none() => return error,
            Ok(Code::BudgetExhausted) => "the budget is used up",
            Ok(Code::Cancelled) => "the turn was cancelled",
            Ok(Code::Erased) => "the turn was erased",
            Ok(Code::Rejected) => "the request was not approved",
            Ok(Code::Timeout) => "the turn took too long",
            _ => "the turn failed",
        };
        proto::Error { message: message.into(), ..error }
    }
}
