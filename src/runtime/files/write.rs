//! Writing a file, a piece at a time. All that is known of an upload is in the store, so any node takes the next piece.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use ripieno_core::{Code, Digest, Error, File, FileId, FileLabel, Json, Limits, TaskId, object};
use sha2::{Digest as _, Sha256, digest::common::hazmat::SerializableState};

use super::FileUser;
use crate::{
    runtime::{Engine, offload},
    store::{FileChange, PIECE_BYTES, Piece, PieceEnd},
};

/// Smaller pieces would cost the store more in commits and rows than they hold.
const MIN_PIECE_BYTES: usize = 64 << 10;
const CONTENT_PREFIX: &str = "@file-";

/// As `ripieno.v1.WriteFileRequest`.
pub struct FileWrite {
    pub upload: Option<String>,
    pub offset: u64,
    pub data: Bytes,
    pub is_last: bool,
    pub label: FileLabel,
    pub sha256: Option<Digest>,
    /// Of the whole file, or 0.
    pub size: u64,
}

pub enum Written {
    /// With the upload's id.
    Open(String),
    Done(File),
}

impl FileWrite {
    fn check(&self, limits: &Limits) -> Result<(), Error> {
        let size = self.data.len();
        if size > PIECE_BYTES || size < MIN_PIECE_BYTES && !self.is_last {
            return Err(Code::InvalidArgument.error(format!(
                "the piece has {size} bytes; it may have at most {PIECE_BYTES}, and needs {MIN_PIECE_BYTES} unless it \
                 is the last"
            )));
        }
        if self.upload.is_none() != (self.offset == 0) {
            let message = "the first piece has no upload_id and no offset, and every later one has both";
            return Err(Code::InvalidArgument.error(message));
        }
        if self.upload.as_ref().is_some_and(|id| Digest::parse(id).is_none()) {
            return Err(FileChange::lost());
        }
        let least = self.size.max(self.offset.saturating_add(size as u64));
        if least > limits.file_bytes {
            let what = format!("the file {:?} has at least {least} bytes", self.label.name);
            return Err(Limits::exceeded(what, "file_bytes", limits.file_bytes));
        }
        Ok(())
    }
}

impl Engine {
    /// The id depends on nothing that a retry changes. Without the secret, it does not confirm a guess at the content.
    fn describe_file(&self, user: &FileUser, label: FileLabel, size: u64, sha256: Digest) -> File {
        let chain = user.holder().chain;
        let identity = Json::of(&("file", &chain, &label, sha256));
        let author = match user {
            FileUser::Attempt(acting, _) => acting.agent.clone(),
            FileUser::Key { .. } => chain.as_str().into(),
        };
        File {
            id: FileId::from_digest(Digest::of(&[&self.identity.secret, identity.hash()])),
            label,
            size,
            sha256,
            author,
        }
    }

    pub async fn write_file(&self, user: &FileUser, write: FileWrite) -> Result<Written, Error> {
        write.check(&self.limits)?;
        self.require_active(user).await?;
        let written = match self.reuse_content(user, &write).await? {
            Some(file) => Written::Done(file),
            None => self.append(user, write).await?,
        };
        if let (FileUser::Attempt(acting, _), Written::Done(file)) = (user, &written) {
            let detail = object! {"file": file.reference(), "sha256": file.sha256};
            self.note(acting, "file.stored", detail).await?;
        }
        Ok(written)
    }

    /// Spares a handler that runs again its upload, and answers a last piece that is sent again.
    async fn reuse_content(&self, user: &FileUser, write: &FileWrite) -> Result<Option<File>, Error> {
        let Some(sha256) = write.sha256.filter(|_| write.upload.is_none() || write.is_last) else { return Ok(None) };
        let holder = user.holder();
        let Some(found) = self.store.file_like(&holder, sha256).await? else { return Ok(None) };
        if let Some(upload) = &write.upload
            && self.store.open_upload(&holder, &content_chain(upload), self.clock.steady()).await?.is_some()
        {
            // Its last piece discards it.
            return Ok(None);
        }
        let file = self.describe_file(user, write.label.clone(), found.file.size, sha256);
        match self.change_files(FileChange::Reuse(holder, Box::new(file.clone())), 0).await {
            Err(error) if error.code == Code::NotFound => Ok(None),
            result => result.map(|()| Some(file)),
        }
    }

    async fn append(&self, user: &FileUser, write: FileWrite) -> Result<Written, Error> {
        let FileWrite { upload, offset, data, is_last, label, sha256: expected, .. } = write;
        let (holder, bytes) = (user.holder(), data.len());
        let upload = upload.unwrap_or_else(|| Digest(rand::random()).to_string());
        let (content, size) = (content_chain(&upload), offset + bytes as u64);
        let mut hasher = Sha256::new();
        if offset > 0 {
            let open = self.store.open_upload(&holder, &content, self.clock.steady()).await?;
            let open = open.ok_or_else(FileChange::lost)?;
            if open.size >= size && !is_last {
                return Ok(Written::Open(upload));
            }
            if open.size != offset {
                let message = format!("the piece has the offset {offset}, but the upload has {} bytes", open.size);
                return Err(Code::InvalidArgument.error(message));
            }
            let state = (&open.hasher[..]).try_into().ok();
            hasher = state.and_then(|state| Sha256::deserialize(state).ok()).ok_or_else(FileChange::lost)?;
        }
        let (engine, user) = (self.clone(), user.clone());
        let prepare = move || {
            hasher.update(&data);
            let (end, written) = if is_last {
                let sha256 = Digest(hasher.finalize().into());
                if expected.is_some_and(|expected| expected != sha256) {
                    let message =
                        "the content does not have the SHA-256 that was given; did the file change meanwhile?";
                    return Err(Code::InvalidArgument.error(message));
                }
                let file = engine.describe_file(&user, label, size, sha256);
                (PieceEnd::Last(file.clone()), Written::Done(file))
            } else {
                (PieceEnd::More(hasher.serialize().to_vec()), Written::Open(upload))
            };
            Ok((Piece::new(holder, content, offset, &data, end), written))
        };
        let (piece, written) = offload(bytes, prepare).await?;
        self.change_files(FileChange::Append(Box::new(piece)), bytes).await?;
        Ok(written)
    }

    /// Stores content that comes in parts of any size. `size` is that of the whole, or 0.
    pub async fn store_stream(
        &self,
        user: &FileUser,
        label: FileLabel,
        size: u64,
        parts: impl Stream<Item = Result<Bytes, Error>>,
    ) -> Result<File, Error> {
        let (mut parts, mut rest) = (pin!(parts.fuse()), Bytes::new());
        let (mut upload, mut offset) = (None, 0);
        loop {
            let mut data = Vec::new();
            while data.len() < PIECE_BYTES {
                if rest.is_empty() {
                    let Some(part) = parts.next().await else { break };
                    rest = part?;
                }
                data.extend_from_slice(&rest.split_to(rest.len().min(PIECE_BYTES - data.len())));
            }
            let (bytes, label) = (data.len(), label.clone());
            let is_last = bytes < PIECE_BYTES;
            let write = FileWrite { upload, offset, data: data.into(), is_last, label, sha256: None, size };
            match self.write_file(user, write).await? {
                Written::Open(id) => (upload, offset) = (Some(id), offset + bytes as u64),
                Written::Done(file) => return Ok(file),
            }
        }
    }

    pub async fn store_bytes(&self, user: &FileUser, label: FileLabel, content: Bytes) -> Result<File, Error> {
        self.store_stream(user, label, content.len() as u64, stream::iter([Ok(content)])).await
    }
}

fn content_chain(upload: &str) -> TaskId {
    TaskId::trusted(format!("{CONTENT_PREFIX}{upload}"))
}
