//! Deleting the files of erased and pruned tasks, and uploads that have expired, a bounded part at a time.
//!
//! Content that loses its last holder becomes an expired upload, so there is one way to delete chunks.

use std::collections::HashSet;

use ripieno_core::{Error, Time};

use super::HAS_TASK;
use crate::store::{
    Driver,
    driver::{Cell, Query, Row},
};

const ROWS_PER_COMMIT: usize = 256;
/// 4 MiB at most, which SQLite overwrites.
const CHUNKS_PER_COMMIT: usize = 128;

/// A condition on a row `u` of `file_uploads`, at the time `$1`.
const IS_OVER: &str = "(u.expires <= $1 OR u.chain IN (SELECT id FROM removals WHERE pending = 1))";
const COLUMNS: &str = "f.chain, f.id, f.owner, f.content";

/// A row of `files`.
struct Holding {
    chain: String,
    id: String,
    owner: String,
    content: String,
}

impl Holding {
    fn read(row: &mut Row) -> Result<Self, Error> {
        Ok(Self { chain: row.text()?, id: row.text()?, owner: row.text()?, content: row.text()? })
    }

    fn key(&self) -> [Cell; 3] {
        [&self.chain, &self.id, &self.owner].map(|text| text.as_str().into())
    }
}

fn release(holdings: &[Holding]) -> [Query; 2] {
    let delete = "DELETE FROM files WHERE (chain, id, owner) IN ({rows})";
    let discard = "WITH k (content, hasher) AS ({rows}) INSERT INTO file_uploads SELECT k.content, '', 0, 0, k.hasher \
                   FROM k WHERE NOT EXISTS (SELECT 1 FROM files f WHERE f.content = k.content) ON CONFLICT DO NOTHING";
    [
        Query::many(delete, holdings.iter().map(Holding::key)),
        Query::many(discard, holdings.iter().map(|it| [it.content.as_str().into(), Vec::<u8>::new().into()])),
    ]
}

impl dyn Driver + '_ {
    pub async fn has_expired_files(&self, now: Time) -> Result<bool, Error> {
        let sql = "SELECT content FROM file_uploads WHERE expires <= $1 \
                   UNION ALL SELECT content FROM files WHERE expires > 0 AND expires <= $1 LIMIT 1";
        Ok(!self.query(Query::one(sql, [now.0.into()])).await?.is_empty())
    }

    /// Under the lock: the queries of the next commit, or none if nothing is left to do.
    pub async fn sweep_files(&self, now: Time) -> Result<Vec<Query>, Error> {
        let mut queries = self.release_removed().await?;
        if queries.is_empty() {
            queries = self.settle_expired(now).await?;
        }
        if queries.is_empty() {
            queries = self.delete_content(now).await?;
        }
        queries.retain(|query| !query.is_void());
        Ok(queries)
    }

    async fn release_removed(&self) -> Result<Vec<Query>, Error> {
        let sql = format!(
            "SELECT {COLUMNS}, r.pruned_to FROM removals r CROSS JOIN files f WHERE r.pending = 1 AND f.chain = r.id LIMIT $1"
        );
        let read = |row: &mut Row| Ok((Holding::read(row)?, row.int()? == 0));
        let found: Vec<(Holding, bool)> = self.rows(Query::one(sql, [ROWS_PER_COMMIT.into()]), read).await?;
        if found.is_empty() {
            return Ok(Vec::new());
        }
        // An erased file must not stay behind with a submission that was refused. A key's new upload of it stays.
        let erased: HashSet<&str> = found.iter().filter(|(_, is_erased)| *is_erased).map(|(it, _)| &*it.id).collect();
        let sql = format!(
            "WITH k (id) AS ({{rows}}) SELECT {COLUMNS} FROM k CROSS JOIN files f \
             WHERE f.id = k.id AND f.expires + 0 > 0 AND f.chain NOT LIKE '@%' AND NOT {HAS_TASK}"
        );
        let uploads = Query::many(sql, erased.into_iter().map(|id| [id.into()]));
        let mut holdings: Vec<_> = self.rows(uploads, Holding::read).await?;
        holdings.extend(found.into_iter().map(|(holding, _)| holding));
        Ok(release(&holdings).into())
    }

    /// A file that was offered to a task stays for good if the task was created.
    async fn settle_expired(&self, now: Time) -> Result<Vec<Query>, Error> {
        let find = |condition: String| {
            let sql = format!(
                "SELECT {COLUMNS} FROM files f WHERE f.expires > 0 AND f.expires <= $1 AND {condition} LIMIT $2"
            );
            Query::one(sql, [now.0.into(), ROWS_PER_COMMIT.into()])
        };
        let kept: Vec<_> = self.rows(find(HAS_TASK.into()), Holding::read).await?;
        if !kept.is_empty() {
            let sql = "UPDATE files SET expires = 0 WHERE (chain, id, owner) IN ({rows})";
            return Ok(vec![Query::many(sql, kept.iter().map(Holding::key))]);
        }
        let unused: Vec<_> = self.rows(find(format!("NOT {HAS_TASK}")), Holding::read).await?;
        Ok(if unused.is_empty() { Vec::new() } else { release(&unused).into() })
    }

    async fn delete_content(&self, now: Time) -> Result<Vec<Query>, Error> {
        let sql = format!("SELECT u.content FROM file_uploads u WHERE {IS_OVER} LIMIT $2");
        let over: Vec<_> = self.rows(Query::one(sql, [now.0.into(), CHUNKS_PER_COMMIT.into()]), Row::text).await?;
        let (mut queries, mut room) = (Vec::new(), CHUNKS_PER_COMMIT);
        for content in over.iter().map(String::as_str) {
            let sql = "SELECT id FROM chunks WHERE chain = $1 ORDER BY id LIMIT $2";
            let ids: Vec<_> = self.rows(Query::one(sql, [content.into(), room.into()]), Row::bytes).await?;
            if let Some(last) = ids.last() {
                let sql = "DELETE FROM chunks WHERE chain = $1 AND id <= $2";
                queries.push(Query::one(sql, [content.into(), last.clone().into()]));
            }
            room -= ids.len();
            if room == 0 {
                break;
            }
            queries.push(Query::one("DELETE FROM file_uploads WHERE content = $1", [content.into()]));
        }
        Ok(queries)
    }
}
