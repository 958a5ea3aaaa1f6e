//! Erasing and pruning: finding what is to go, and deleting it a bounded piece at a time.

use std::collections::HashSet;

use bytes::Bytes;
use ripieno_core::{Error, TaskId};
use ripieno_machine::{
    log::{Head, Record},
    node::Removals,
    rows::{CopyRow, TaskRow},
};

use super::{
    Driver,
    driver::{Cell, Query, Row},
    reads::record,
};

/// What one commit deletes at most: this many rows of each table, and payloads until their bytes pass this.
const SWEEP_ROWS: usize = 1024;
const SWEEP_BYTES: i64 = 8 << 20;

/// Rows of chains that have been erased or pruned.
pub struct Leftovers {
    cache: Vec<String>,
    payloads: Vec<(TaskId, Bytes)>,
    chunks: Vec<(TaskId, Bytes)>,
    events: Vec<i64>,
    /// There are no others.
    pub is_all: bool,
}

pub(super) fn queries(removals: &Removals) -> [Query; 7] {
    let Removals { begun, checkpoints, copies } = removals;
    let pruned = || begun.iter().filter(|it| it.pruned_to.is_some()).map(|it| [(&it.id).into()]);
    [
        Query::many(
            "INSERT INTO copies {rows} ON CONFLICT DO NOTHING",
            copies.iter().map(|((source, target), kind)| [source.into(), target.into(), Cell::json(kind)]),
        ),
        // The rows of a pruned task stay only if they lead on to content that still exists.
        Query::many(
            "WITH gone (id) AS ({rows}) DELETE FROM copies WHERE target IN (SELECT id FROM gone \
             WHERE NOT EXISTS (SELECT 1 FROM copies c WHERE c.source = gone.id) \
             AND NOT EXISTS (SELECT 1 FROM knowledge k WHERE k.chain = gone.id))",
            pruned(),
        ),
        Query::many("INSERT INTO checkpoints {rows}", checkpoints.iter().map(|&position| [position.into()])),
        Query::many(
            "INSERT INTO removals (id, position, pruned_to, pending) {rows} ON CONFLICT (id) DO UPDATE \
             SET position = excluded.position, pruned_to = excluded.pruned_to, pending = 1",
            begun.iter().map(|it| [(&it.id).into(), it.position.into(), it.pruned_to.unwrap_or(0).into(), 1i64.into()]),
        ),
        Query::many(
            "WITH gone (id) AS ({rows}) UPDATE removals SET conversation = t.conversation, user_handle = t.user_handle \
             FROM gone CROSS JOIN tasks t WHERE t.id = gone.id AND removals.id = t.id \
             AND (t.conversation <> '' OR t.user_handle <> '') \
             AND (EXISTS (SELECT 1 FROM knowledge k WHERE k.chain = t.id) \
             OR EXISTS (SELECT 1 FROM copies c WHERE c.source = t.id) \
             OR EXISTS (SELECT 1 FROM files f WHERE f.origin = t.id AND f.origin <> f.chain))",
            pruned(),
        ),
        Query::many("DELETE FROM tasks WHERE id IN ({rows})", pruned()),
        Query::many("DELETE FROM chains WHERE id IN ({rows})", pruned()),
    ]
}

impl Leftovers {
    pub fn delete(self) -> Vec<Query> {
        let Self { cache, payloads, chunks, events, is_all } = self;
        let keys = |keys: Vec<(TaskId, Bytes)>| keys.into_iter().map(|(chain, id)| [(&chain).into(), id.into()]);
        let queries = [
            Query::many("DELETE FROM cache WHERE id IN ({rows})", cache.into_iter().map(|id| [id.into()])),
            Query::many("DELETE FROM payloads WHERE (chain, digest) IN ({rows})", keys(payloads)),
            Query::many("DELETE FROM chunks WHERE (chain, id) IN ({rows})", keys(chunks)),
            Query::many(
                "DELETE FROM events WHERE position IN ({rows})",
                events.into_iter().map(|position| [position.into()]),
            ),
        ];
        let done = is_all.then(|| Query::one("UPDATE removals SET pending = 0 WHERE pending = 1", []));
        queries.into_iter().filter(|query| !query.is_void()).chain(done).collect()
    }
}

impl dyn Driver + '_ {
    pub async fn has_leftovers(&self) -> Result<bool, Error> {
        Ok(!self.query(Query::one("SELECT id FROM removals WHERE pending = 1 LIMIT 1", [])).await?.is_empty())
    }

    /// As many as one commit should delete.
    pub async fn leftovers(&self) -> Result<Leftovers, Error> {
        let find = |columns: &str, table: &str, also: &str| {
            let sql = format!(
                "SELECT {columns} FROM removals r CROSS JOIN {table} t WHERE r.pending = 1 AND t.chain = r.id {also} LIMIT $1"
            );
            Query::one(sql, [SWEEP_ROWS.into()])
        };
        let cache: Vec<_> = self.rows(find("t.id", "cache", ""), Row::text).await?;
        let events: Vec<_> = self.rows(find("t.position", "events", "AND r.pruned_to > 0"), Row::int).await?;
        let sized = find("t.chain, t.digest, CAST(length(t.body) AS BIGINT)", "payloads", "");
        let sized: Vec<_> = self.rows(sized, |row| Ok(((row.task_id()?, row.bytes()?), row.int()?))).await?;
        let (found, mut room) = (sized.len(), SWEEP_BYTES);
        let fitting = sized.into_iter().take_while(|(_, size)| {
            let fits = room > 0;
            room -= size;
            fits
        });
        let payloads: Vec<_> = fitting.map(|(key, _)| key).collect();
        let chunks: Vec<_> =
            self.rows(find("t.chain, t.id", "chunks", ""), |row| Ok((row.task_id()?, row.bytes()?))).await?;
        let is_all = payloads.len() == found
            && [found, cache.len(), events.len(), chunks.len()].iter().all(|&rows| rows < SWEEP_ROWS);
        Ok(Leftovers { cache, payloads, chunks, events, is_all })
    }

    /// Whether the chain has been erased or pruned.
    pub(super) async fn is_removed(&self, chain: &TaskId) -> Result<bool, Error> {
        Ok(!self.query(Query::one("SELECT id FROM removals WHERE id = $1", [chain.into()])).await?.is_empty())
    }

    /// The tasks that hold content of these.
    pub async fn copies_of(&self, sources: &[TaskId]) -> Result<Vec<CopyRow>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT t.source, t.target, t.record FROM k CROSS JOIN copies t WHERE t.source = k.id";
        let read = |row: &mut Row| Ok(CopyRow { source: row.task_id()?, target: row.task_id()?, kind: row.json()? });
        self.rows(Query::many(sql, sources.iter().map(|id| [id.into()])), read).await
    }

    /// The position of the last act that erased or pruned something, or 0.
    pub async fn last_removal(&self) -> Result<i64, Error> {
        self.query_one(Query::one("SELECT COALESCE(MAX(position), 0) FROM removals", [])).await?.int()
    }

    /// The position of the last event that was pruned, or 0. After it the log has no gaps.
    pub async fn horizon(&self) -> Result<i64, Error> {
        self.query_one(Query::one("SELECT COALESCE(MAX(pruned_to), 0) FROM removals", [])).await?.int()
    }

    /// The chains that acts after this position have erased or pruned.
    pub async fn removed_after(&self, position: i64) -> Result<Vec<TaskId>, Error> {
        self.rows(Query::one("SELECT id FROM removals WHERE position > $1", [position.into()]), Row::task_id).await
    }

    /// Those of these chains that were pruned.
    pub async fn pruned(&self, ids: &[TaskId]) -> Result<HashSet<TaskId>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT r.id FROM k CROSS JOIN removals r WHERE r.id = k.id AND r.pruned_to + 0 > 0";
        self.rows(Query::many(sql, ids.iter().map(|id| [id.into()])), Row::task_id).await
    }

    /// Oldest first, from those created after a position. With the position to go on from, unless there were none.
    pub async fn oldest_tasks(&self, after: i64, limit: usize) -> Result<(Vec<TaskRow>, Option<i64>), Error> {
        let sql = "SELECT created, id, record FROM tasks WHERE created > $1 ORDER BY created LIMIT $2";
        self.page_of_tasks(Query::one(sql, [after.into(), limit.into()])).await
    }

    /// The chains of calls outside tasks, of which there is one a day.
    pub async fn call_chains(&self) -> Result<Vec<(TaskId, Head)>, Error> {
        let query = Query::one("SELECT id, record FROM chains WHERE id > $1 ORDER BY id", [(&TaskId::ADMIN).into()]);
        self.rows(query, |row| Ok((row.task_id()?, row.json()?))).await
    }

    /// The positions of those taken between two others.
    pub async fn checkpoints(&self, after: i64, before: i64) -> Result<Vec<i64>, Error> {
        let sql = "SELECT position FROM checkpoints WHERE position > $1 AND position < $2 ORDER BY position";
        self.rows(Query::one(sql, [after.into(), before.into()]), Row::int).await
    }

    /// Each chain's last event at or before its position, if it has one.
    pub async fn last_events(&self, places: &[(TaskId, i64)]) -> Result<Vec<Record>, Error> {
        let sql = "WITH k (chain, position) AS ({rows}) \
                   SELECT e.position, e.chain, e.sequence, e.type, e.agent, e.owner, e.body, e.hash FROM k CROSS JOIN events e \
                   WHERE e.position = (SELECT l.position FROM events l WHERE l.chain = k.chain AND l.position <= k.position \
                   ORDER BY l.chain DESC, l.position DESC LIMIT 1)";
        self.rows(Query::many(sql, places.iter().map(|(id, position)| [id.into(), (*position).into()])), record).await
    }

    /// Some of the tasks whose first event is not there, or that are said to be pruned.
    pub async fn stray_tasks(&self) -> Result<Vec<TaskId>, Error> {
        let (mut after, mut strays) = (i64::MIN, Vec::new());
        while strays.is_empty() {
            let sql = "SELECT created FROM tasks WHERE created > $1 ORDER BY created LIMIT 16384";
            let page: Vec<_> = self.rows(Query::one(sql, [after.into()]), Row::int).await?;
            let Some(&last) = page.last() else { break };
            let sql = "SELECT id FROM tasks t WHERE created > $1 AND created <= $2 \
                       AND (COALESCE((SELECT chain FROM events WHERE position = t.created), '') <> t.id \
                       OR (SELECT pruned_to FROM removals WHERE id = t.id) > 0) ORDER BY created";
            strays = self.rows(Query::one(sql, [after.into(), last.into()]), Row::task_id).await?;
            after = last;
        }
        Ok(strays)
    }

    /// Those of these erased chains that have payloads or files which nothing is going to delete.
    pub async fn unswept(&self, ids: &[TaskId]) -> Result<Vec<TaskId>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT id FROM k \
                   WHERE COALESCE((SELECT chain FROM payloads WHERE chain = k.id LIMIT 1), \
                   (SELECT chain FROM chunks WHERE chain = k.id LIMIT 1), \
                   (SELECT chain FROM files WHERE chain = k.id LIMIT 1)) IS NOT NULL \
                   AND COALESCE((SELECT pending FROM removals WHERE id = k.id), 0) <> 1";
        self.rows(Query::many(sql, ids.iter().map(|id| [id.into()])), Row::task_id).await
    }
}
