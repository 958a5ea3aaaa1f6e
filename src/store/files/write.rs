//! Storing files, and giving them to tasks. Each change is checked under the lock, and is one small commit.

use std::time::Duration;

use ripieno_core::{Code, Error, File, Limits, Name, TaskId, Time};

use super::{FileRow, Holder, IS_KEPT};
use crate::store::{
    Driver,
    driver::{Cell, Query},
    encoding::{MAX_CHUNK_BYTES, compress},
};

/// How long an upload is kept without a further piece, or without a task.
const UPLOAD_LIFETIME: Duration = Duration::from_secs(3600);
/// Each file counts as at least this towards its task's limit, which so bounds their number too.
const MIN_COUNTED_BYTES: u64 = 4096;

pub enum FileChange {
    Append(Box<Piece>),
    /// Names content that the holder has already.
    Reuse(Holder, Box<File>),
    Give(Gift),
}

pub struct Piece {
    holder: Holder,
    content: TaskId,
    offset: u64,
    size: u64,
    /// Rows of `chunks`.
    chunks: Vec<[Cell; 3]>,
    end: PieceEnd,
}

pub enum PieceEnd {
    /// With the state of SHA-256 after this piece.
    More(Vec<u8>),
    Last(File),
}

impl Piece {
    /// It compresses the data.
    pub fn new(holder: Holder, content: TaskId, offset: u64, data: &[u8], end: PieceEnd) -> Self {
        let (mut chunks, mut reached) = (Vec::new(), offset);
        for chunk in data.chunks(MAX_CHUNK_BYTES) {
            reached += chunk.len() as u64;
            chunks.push([(&content).into(), reached.to_be_bytes().to_vec().into(), compress(chunk).into()]);
        }
        Self { holder, content, offset, size: data.len() as u64, chunks, end }
    }
}

/// Files that a key gives to a task.
pub struct Gift {
    pub giver: Name,
    pub to: Holder,
    /// The task has no row yet, and may never get one.
    pub is_new: bool,
    pub files: Vec<FileRow>,
}

/// The queries of a change, or why it is refused.
type Checked = Result<Vec<Query>, Error>;

impl FileChange {
    pub fn lost() -> Error {
        Code::NotFound.error("the upload is unknown, has ended or has expired; send the file again from its start")
    }
}

/// `total` is what its task's files count as, with this one.
fn hold(holder: &Holder, file: &File, content: &TaskId, total: u64, now: Time) -> Query {
    let expires = if holder.chain.is_task() { 0 } else { (now + UPLOAD_LIFETIME).0 };
    let row = [
        (&holder.chain).into(),
        file.id.as_str().into(),
        (&holder.owner).into(),
        (&holder.chain).into(),
        content.into(),
        file.sha256.into(),
        (total as i64).into(),
        expires.into(),
        Cell::json(file),
    ];
    Query::many(
        "INSERT INTO files {rows} ON CONFLICT (chain, id, owner) DO UPDATE SET expires = excluded.expires",
        [row],
    )
}

fn give(Gift { giver, to, is_new, files }: Gift, now: Time) -> Vec<Query> {
    let expires = if is_new { (now + UPLOAD_LIFETIME).0 } else { 0 };
    // The files were found outside the lock, so each is checked again.
    let add = format!(
        "WITH k (chain, id, owner, origin, content, sha256, expires, record) AS ({{rows}}) INSERT INTO files \
         SELECT k.chain, k.id, k.owner, k.origin, k.content, k.sha256, 0, k.expires, k.record FROM k \
         WHERE EXISTS (SELECT 1 FROM files f WHERE f.id = k.id AND f.content = k.content AND {IS_KEPT}) \
         AND NOT EXISTS (SELECT 1 FROM removals r WHERE r.id = k.chain) \
         ON CONFLICT (chain, id, owner) DO UPDATE SET expires = excluded.expires"
    );
    let rows = files.iter().map(|FileRow { file, content, origin }| {
        [
            (&to.chain).into(),
            file.id.as_str().into(),
            (&to.owner).into(),
            origin.into(),
            content.into(),
            file.sha256.into(),
            expires.into(),
            Cell::json(file),
        ]
    });
    // Otherwise the upload would outlive its task.
    let take = "WITH k (chain, id, task) AS ({rows}) DELETE FROM files WHERE (chain, id, content) IN \
                (SELECT k.chain, f.id, f.content FROM k CROSS JOIN files f WHERE f.chain = k.task AND f.id = k.id)";
    let uploads = Holder::key(&giver).chain;
    let taken = files.iter().map(|row| [(&uploads).into(), row.file.id.as_str().into(), (&to.chain).into()]);
    vec![Query::many(add, rows), Query::many(take, taken)]
}

impl dyn Driver + '_ {
    /// Under the lock.
    pub async fn change_files(&self, change: FileChange, limits: &Limits, now: Time) -> Result<Checked, Error> {
        let checked = match change {
            FileChange::Append(piece) => self.append(*piece, limits, now).await?,
            FileChange::Reuse(holder, file) => match self.file_like(&holder, file.sha256).await? {
                Some(found) => self.reuse(&holder, &file, &found.content, limits, now).await?,
                None => Err(FileChange::lost()),
            },
            FileChange::Give(gift) => Ok(give(gift, now)),
        };
        Ok(checked.map(|queries| queries.into_iter().filter(|query| !query.is_void()).collect()))
    }

    async fn append(&self, piece: Piece, limits: &Limits, now: Time) -> Result<Checked, Error> {
        let Piece { holder, content, offset, size, chunks, end } = piece;
        if self.is_removed(&holder.chain).await? {
            return Ok(Err(Error::erased(&holder.chain)));
        }
        if let PieceEnd::Last(file) = &end
            && let Some(found) = self.file_like(&holder, file.sha256).await?
        {
            let discard = Query::one("UPDATE file_uploads SET expires = 0 WHERE content = $1", [(&content).into()]);
            let reused = self.reuse(&holder, file, &found.content, limits, now).await?;
            return Ok(reused.map(|queries| queries.into_iter().chain([discard]).collect()));
        }
        if offset > 0 {
            match self.open_upload(&holder, &content, now).await?.map(|upload| upload.size) {
                Some(stored) if stored == offset => {}
                // The same piece came twice at once.
                Some(stored) if stored >= offset + size && matches!(end, PieceEnd::More(_)) => {
                    return Ok(Ok(Vec::new()));
                }
                _ => return Ok(Err(FileChange::lost())),
            }
        }
        let total = match self.room_for_files(&holder, size.max(MIN_COUNTED_BYTES), limits, now).await? {
            Ok(total) => total,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut queries = vec![Query::many("INSERT INTO chunks {rows}", chunks)];
        match end {
            PieceEnd::More(hasher) => {
                let sql = "INSERT INTO file_uploads {rows} ON CONFLICT (content) DO UPDATE \
                           SET size = excluded.size, expires = excluded.expires, hasher = excluded.hasher";
                let (size, expires) = ((offset + size) as i64, (now + UPLOAD_LIFETIME).0);
                let row = [(&content).into(), (&holder.chain).into(), size.into(), expires.into(), hasher.into()];
                queries.push(Query::many(sql, [row]));
            }
            PieceEnd::Last(file) => queries.extend([
                Query::one("DELETE FROM file_uploads WHERE content = $1", [(&content).into()]),
                hold(&holder, &file, &content, total + file.size.max(MIN_COUNTED_BYTES), now),
            ]),
        }
        Ok(Ok(queries))
    }

    async fn reuse(
        &self,
        holder: &Holder,
        file: &File,
        content: &TaskId,
        limits: &Limits,
        now: Time,
    ) -> Result<Checked, Error> {
        let is_held = self.held_file(holder, &file.id).await?.is_some();
        let total = if is_held { Ok(0) } else { self.room_for_files(holder, MIN_COUNTED_BYTES, limits, now).await? };
        Ok(total.map(|total| vec![hold(holder, file, content, total + MIN_COUNTED_BYTES, now)]))
    }

    /// What a task's finished files count as. The inner error says that it has no room for `more`.
    async fn room_for_files(
        &self,
        holder: &Holder,
        more: u64,
        limits: &Limits,
        now: Time,
    ) -> Result<Result<u64, Error>, Error> {
        if !holder.chain.is_task() {
            return Ok(Ok(0));
        }
        let sql = "SELECT COALESCE((SELECT MAX(total) FROM files WHERE chain = $1), 0), \
                   CAST(COALESCE((SELECT SUM(size) FROM file_uploads WHERE chain = $1 AND expires > $2), 0) AS BIGINT)";
        let mut row = self.query_one(Query::one(sql, [(&holder.chain).into(), now.0.into()])).await?;
        let (finished, open) = (row.int()? as u64, row.int()? as u64);
        if finished + open + more > limits.task_file_bytes {
            let what = format!("the files of task {} would have {} bytes", holder.chain, finished + open + more);
            return Ok(Err(Limits::exceeded(what, "task_file_bytes", limits.task_file_bytes)));
        }
        Ok(Ok(finished))
    }
}
