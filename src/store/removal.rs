//! Erasing and pruning: finding what is to go, and deleting it a bounded piece at a time.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use ripieno_core::{Error, TaskId};
use ripieno_machine::{
    log::{Head, Record},
    rows::{CopyKind, CopyRow, TaskRow},
};

use super::{
    Driver,
    driver::{Cell, Query, Row},
    reads::{readable, record, task},
};

/// What one commit deletes at most: this many rows of each table, and payloads until their bytes pass this.
const SWEEP_ROWS: usize = 1024;
const SWEEP_BYTES: i64 = 8 << 20;

/// A batch's part in the audit.
#[derive(Default)]
pub struct Removals {
    pub begun: Vec<Removal>,
    pub swept: Leftovers,
    /// Its position, if one is taken.
    pub checkpoint: Option<i64>,
    /// By source and target.
    copies: HashMap<(TaskId, TaskId), CopyKind>,
}

pub struct Removal {
    pub id: TaskId,
    /// That of the act.
    pub position: i64,
    /// The position of the chain's last event, if it is pruned and not only erased.
    pub pruned_to: Option<i64>,
}

/// Rows of chains that have been erased or pruned.
#[derive(Default)]
pub struct Leftovers {
    cache: Vec<String>,
    payloads: Vec<(TaskId, Bytes)>,
    events: Vec<i64>,
    /// There are no others.
    pub is_all: bool,
}

impl Removals {
    /// Records that `target` holds content of `source`, so that erasing `source` reaches it.
    pub fn copied(&mut self, source: &TaskId, target: &TaskId, kind: CopyKind) {
        if source != target && source.is_task() {
            self.copies.entry((source.clone(), target.clone())).or_insert(kind);
        }
    }

    pub(super) fn queries(&self) -> impl Iterator<Item = Query> {
        let begun = self
            .begun
            .iter()
            .map(|it| [(&it.id).into(), it.position.into(), it.pruned_to.unwrap_or(0).into(), 1i64.into()]);
        let pruned = || self.begun.iter().filter(|it| it.pruned_to.is_some()).map(|it| [(&it.id).into()]);
        let Leftovers { cache, payloads, events, is_all } = &self.swept;
        let copies =
            self.copies.iter().map(|((source, target), kind)| [source.into(), target.into(), Cell::json(kind)]);
        let queries = [
            Query::many("INSERT INTO copies {rows} ON CONFLICT DO NOTHING", copies),
            // The rows of a pruned task stay only if they lead on to content that still exists.
            Query::many(
                "WITH gone (id) AS ({rows}) DELETE FROM copies WHERE target IN (SELECT id FROM gone \
                 WHERE NOT EXISTS (SELECT 1 FROM copies c WHERE c.source = gone.id) \
                 AND NOT EXISTS (SELECT 1 FROM knowledge k WHERE k.chain = gone.id))",
                pruned(),
            ),
            Query::many("INSERT INTO checkpoints {rows}", self.checkpoint.map(|position| [position.into()])),
            Query::many(
                "INSERT INTO removals {rows} ON CONFLICT (id) DO UPDATE \
                 SET position = excluded.position, pruned_to = excluded.pruned_to, pending = 1",
                begun,
            ),
            Query::many("WITH gone (id) AS ({rows}) DELETE FROM tasks WHERE id IN (SELECT id FROM gone)", pruned()),
            Query::many("WITH gone (id) AS ({rows}) DELETE FROM chains WHERE id IN (SELECT id FROM gone)", pruned()),
            Query::many(
                "WITH gone (id) AS ({rows}) DELETE FROM cache WHERE id IN (SELECT id FROM gone)",
                cache.iter().map(|id| [id.as_str().into()]),
            ),
            Query::many(
                "WITH gone (chain, digest) AS ({rows}) DELETE FROM payloads WHERE (chain, digest) IN (SELECT chain, digest FROM gone)",
                payloads.iter().map(|(chain, digest)| [chain.into(), digest.clone().into()]),
            ),
            Query::many(
                "WITH gone (position) AS ({rows}) DELETE FROM events WHERE position IN (SELECT position FROM gone)",
                events.iter().map(|&position| [position.into()]),
            ),
        ];
        queries.into_iter().chain(is_all.then(|| Query::one("UPDATE removals SET pending = 0 WHERE pending = 1", [])))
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
        let is_all = payloads.len() == found && found.max(cache.len()).max(events.len()) < SWEEP_ROWS;
        Ok(Leftovers { cache, payloads, events, is_all })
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
        let rows: Vec<_> =
            self.rows(Query::one(sql, [after.into(), limit.into()]), |row| Ok((row.int()?, task(row)?))).await?;
        let last = rows.last().map(|(created, _)| *created);
        Ok((readable(rows.into_iter().map(|(_, row)| row).collect()), last))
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

    /// Those of these erased chains that have payloads which nothing is going to delete.
    pub async fn unswept(&self, ids: &[TaskId]) -> Result<Vec<TaskId>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT id FROM k WHERE (SELECT chain FROM payloads WHERE chain = k.id LIMIT 1) IS NOT NULL \
                   AND COALESCE((SELECT pending FROM removals WHERE id = k.id), 0) <> 1";
        self.rows(Query::many(sql, ids.iter().map(|id| [id.into()])), Row::task_id).await
    }
}
