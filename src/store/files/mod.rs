//! Files: who holds each, and reading their content.
//!
//! A file's content is rows of `chunks` under a chain of its own, each keyed by the offset of its end. A row of `files`
//! lets one task hold it, so another task takes a file over without a copy. Content goes with the last such row.
//!
//! A row that `expires` is an upload: a key's own, or one that was offered to a task which may never be created. A row
//! counts for a task only if it has that task's owner.

mod sweep;
mod write;

use std::collections::HashMap;

use bytes::Bytes;
use ripieno_core::{Digest, Error, File, FileId, Name, TaskId, Time};
use ripieno_machine::{
    node::Batch,
    rows::{CopyKind, CopyRow, TaskRow},
};

pub use self::write::{FileChange, Gift, Piece, PieceEnd};
use super::{
    Driver,
    driver::{Cell, Query, Row},
    encoding,
};

/// The most that one commit stores of a file, and that one read gives.
pub const PIECE_BYTES: usize = 1 << 20;

/// Conditions on a row `f` of `files`.
const IS_KEPT: &str = "NOT EXISTS (SELECT 1 FROM removals r WHERE r.id = f.chain)";
const HAS_TASK: &str = "EXISTS (SELECT 1 FROM tasks t WHERE t.id = f.chain AND t.owner = f.owner)";

/// A task, or a key whose uploads no task has been given.
#[derive(Clone)]
pub struct Holder {
    pub chain: TaskId,
    pub owner: Name,
}

impl Holder {
    pub fn task(row: &TaskRow) -> Self {
        Self { chain: row.id.clone(), owner: row.summary.submission.owner.clone() }
    }

    pub fn key(name: &Name) -> Self {
        Self { chain: TaskId::trusted(format!("@key:{name}")), owner: name.clone() }
    }
}

#[derive(Clone)]
pub struct FileRow {
    pub file: File,
    /// The chain of its chunks.
    pub content: TaskId,
    /// The chain of the holder that wrote it.
    origin: TaskId,
}

const COLUMNS: &str = "f.record, f.content, f.origin";

fn file_row(row: &mut Row) -> Result<FileRow, Error> {
    Ok(FileRow { file: row.json()?, content: row.task_id()?, origin: row.task_id()? })
}

/// An upload that has not ended.
pub struct OpenUpload {
    pub size: u64,
    /// The state of SHA-256 after that many bytes.
    pub hasher: Bytes,
}

/// A task that takes content from another, such as a fork or a cache hit, also takes the files which that names.
pub(super) fn follow_copies(batch: &Batch) -> Query {
    let mut sources: HashMap<&TaskId, Vec<(&TaskId, CopyKind)>> = HashMap::new();
    let copies = batch.removals.copies.iter().map(|(pair, kind)| (pair, *kind));
    for ((source, target), kind) in copies.chain(batch.answers.iter().map(|pair| (pair, CopyKind::Conversation))) {
        sources.entry(target).or_default().push((source, kind));
    }
    let mut rows: Vec<[Cell; 3]> = Vec::new();
    for ((target, _), json) in &batch.payloads {
        let Some(sources) = sources.get(target) else { continue };
        // A conversation's messages hold values as text.
        let is_turn = sources.iter().any(|(_, kind)| *kind == CopyKind::Conversation);
        for id in if is_turn { FileId::mentioned_in(json.text()) } else { FileId::all_in(json.text()) } {
            rows.extend(sources.iter().map(|&(source, _)| [source.into(), target.into(), id.as_str().into()]));
        }
    }
    let sql = "WITH k (source, target, id) AS ({rows}) INSERT INTO files \
               SELECT t.id, f.id, t.owner, f.origin, f.content, f.sha256, 0, 0, f.record \
               FROM k CROSS JOIN files f CROSS JOIN tasks t WHERE f.chain = k.source AND f.id = k.id AND t.id = k.target \
               ON CONFLICT DO NOTHING";
    Query::many(sql, rows)
}

impl dyn Driver + '_ {
    async fn first_file(&self, query: Query) -> Result<Option<FileRow>, Error> {
        Ok(self.rows::<_, Vec<_>>(query, file_row).await?.pop())
    }

    pub async fn held_file(&self, holder: &Holder, id: &FileId) -> Result<Option<FileRow>, Error> {
        let sql =
            format!("SELECT {COLUMNS} FROM files f WHERE f.chain = $1 AND f.id = $2 AND f.owner = $3 AND {IS_KEPT}");
        self.first_file(Query::one(sql, [(&holder.chain).into(), id.as_str().into(), (&holder.owner).into()])).await
    }

    /// Among a key's uploads and the files of its tasks.
    pub async fn file_of_key(&self, key: &Name, id: &FileId) -> Result<Option<FileRow>, Error> {
        let sql = format!("SELECT {COLUMNS} FROM files f WHERE f.id = $1 AND f.owner = $2 AND {IS_KEPT} LIMIT 1");
        self.first_file(Query::one(sql, [id.as_str().into(), key.into()])).await
    }

    pub async fn file_of_any_task(&self, id: &FileId) -> Result<Option<FileRow>, Error> {
        let sql = format!("SELECT {COLUMNS} FROM files f WHERE f.id = $1 AND {IS_KEPT} AND {HAS_TASK} LIMIT 1");
        self.first_file(Query::one(sql, [id.as_str().into()])).await
    }

    /// A file with this content, among a task's own or among all of a key's.
    pub async fn file_like(&self, holder: &Holder, sha256: Digest) -> Result<Option<FileRow>, Error> {
        let is_task = holder.chain.is_task();
        let within = if is_task { "AND f.chain = $3" } else { "" };
        let sql = format!(
            "SELECT {COLUMNS} FROM files f WHERE f.sha256 = $1 AND f.owner = $2 {within} AND {IS_KEPT} LIMIT 1"
        );
        let cells = [sha256.into(), (&holder.owner).into()].into_iter().chain(is_task.then(|| (&holder.chain).into()));
        self.first_file(Query::one(sql, cells)).await
    }

    pub async fn open_upload(&self, holder: &Holder, content: &TaskId, now: Time) -> Result<Option<OpenUpload>, Error> {
        let sql = "SELECT size, hasher FROM file_uploads WHERE content = $1 AND chain = $2 AND expires > $3";
        let query = Query::one(sql, [content.into(), (&holder.chain).into(), now.0.into()]);
        let read = |row: &mut Row| Ok(OpenUpload { size: row.int()? as u64, hasher: row.bytes()? });
        Ok(self.rows::<_, Vec<_>>(query, read).await?.pop())
    }

    /// Some of the content from an offset before its end. `None` if that is missing or damaged.
    pub async fn file_piece(&self, content: &TaskId, offset: u64) -> Result<Option<Vec<u8>>, Error> {
        let sql = "SELECT id, body FROM chunks WHERE chain = $1 AND id > $2 AND id <= $3 ORDER BY id";
        let [after, until] = [offset, offset + PIECE_BYTES as u64].map(|end| end.to_be_bytes().to_vec().into());
        let read = |row: &mut Row| Ok((row.bytes()?, row.bytes()?));
        let chunks: Vec<(Bytes, Bytes)> = self.rows(Query::one(sql, [content.into(), after, until]), read).await?;
        let bytes = chunks.len() * encoding::MAX_CHUNK_BYTES;
        let join = move || {
            let mut piece = Vec::with_capacity(bytes);
            for (end, body) in chunks {
                let (end, chunk) = (u64::from_be_bytes(end[..].try_into().ok()?), encoding::decompress(&body)?);
                // Only the first chunk can start before the offset, and one that starts after it leaves a gap.
                let wanted = end.checked_sub(offset + piece.len() as u64)? as usize;
                piece.extend_from_slice(&chunk[chunk.len().checked_sub(wanted)?..]);
            }
            (!piece.is_empty()).then_some(piece)
        };
        super::content::decode_elsewhere(bytes, join).await
    }

    /// The other tasks that hold a file which one of these wrote.
    pub async fn holders_of_files(&self, origins: &[TaskId]) -> Result<Vec<CopyRow>, Error> {
        let sql = format!(
            "WITH k (id) AS ({{rows}}) SELECT DISTINCT f.origin, f.chain FROM k CROSS JOIN files f \
             WHERE f.origin = k.id AND f.origin <> f.chain AND {HAS_TASK}"
        );
        let read = |row: &mut Row| Ok(CopyRow { source: row.task_id()?, target: row.task_id()?, kind: CopyKind::File });
        self.rows(Query::many(sql, origins.iter().map(|id| [id.into()])), read).await
    }
}
