//! The queries that write a batch. Each table takes one statement, however many rows it gets.

use std::collections::HashSet;

use ripieno_core::{LeaseOwner, TaskId};
use ripieno_machine::{
    log::Record,
    node::{Batch, MANY_EVENTS, StoredClock},
};

use super::{
    Encoder,
    driver::{Cell, Query},
    encoding::{self, ChunkId},
    knowledge, removal, snapshots, spending,
};

pub struct Writes {
    /// Empty if the batch is.
    pub queries: Vec<Query>,
    /// For [`Encoder::stored`], once the queries are committed.
    pub chunks: HashSet<ChunkId>,
}

macro_rules! put {
    ($table:literal) => {
        concat!("INSERT INTO ", $table, " {rows} ON CONFLICT (id) DO UPDATE SET record = excluded.record")
    };
}

macro_rules! delete {
    ($table:literal) => {
        concat!("DELETE FROM ", $table, " WHERE id IN ({rows})")
    };
}

impl Writes {
    pub fn of(batch: &Batch, encoder: &Encoder) -> Self {
        let worker_id = |lease_owner: &LeaseOwner| {
            Cell::from(format!("{}/{}/{}", lease_owner.node.0, lease_owner.key, lease_owner.worker))
        };
        let events = batch.events.iter().map(|record| {
            let Record { position, chain, sequence, kind, agent, owner, body, hash } = record;
            [
                (*position).into(),
                chain.into(),
                (*sequence as i64).into(),
                kind.into(),
                agent.into(),
                owner.into(),
                encoding::event::encode(body).into(),
                (*hash).into(),
            ]
        });
        let tasks = batch.tasks.values().map(|row| {
            let (submission, active) = (&row.summary.submission, i64::from(!row.summary.needs.is_empty()));
            [
                row.created.into(),
                (&row.id).into(),
                (&submission.owner).into(),
                (&submission.plan_name).into(),
                row.status().into(),
                active.into(),
                Cell::json(row),
                submission.conversation.as_deref().unwrap_or_default().into(),
                submission.user.as_deref().unwrap_or_default().into(),
                i64::from(submission.isolation.is_some()).into(),
            ]
        });
        let (content, chunks) = encoder.queries(&batch.payloads);
        let closed = batch.tasks.values().filter(|row| row.summary.closed && row.head.sequence >= MANY_EVENTS);
        let removed = batch.removals.begun.iter().map(|removal| &removal.id);
        let queries = [
            Query::many("INSERT INTO events {rows}", events),
            snapshots::delete(closed.map(|row| &row.id).chain(removed)),
            Query::many(
                "INSERT INTO tasks {rows} ON CONFLICT (created) DO UPDATE SET status = excluded.status, active = excluded.active, record = excluded.record",
                tasks,
            ),
            Query::many(put!("chains"), batch.chains.iter().map(|(id, head)| [id.into(), Cell::json(head)])),
            Query::many(
                put!("accounts"),
                batch.accounts.iter().map(|(scope, account)| [scope.to_string().into(), Cell::json(account)]),
            ),
            Query::many(put!("holds"), kept(&batch.holds).map(|(id, hold)| [(&id.0).into(), Cell::json(hold)])),
            Query::many(delete!("holds"), gone(&batch.holds).map(|id| [(&id.0).into()])),
            Query::many(
                put!("workers"),
                kept(&batch.workers).map(|(lease_owner, row)| [worker_id(lease_owner), Cell::json(row)]),
            ),
            Query::many(delete!("workers"), gone(&batch.workers).map(|lease_owner| [worker_id(lease_owner)])),
            Query::many(
                "INSERT INTO nodes {rows} ON CONFLICT (id) DO UPDATE SET heartbeat = excluded.heartbeat",
                kept(&batch.nodes).map(|(id, beat)| [id.0.into(), (*beat).into()]),
            ),
            Query::many(delete!("nodes"), gone(&batch.nodes).map(|id| [id.0.into()])),
            super::plans::query(batch),
            Query::many(
                "INSERT INTO keys {rows} ON CONFLICT (id) DO UPDATE SET hash = excluded.hash, record = excluded.record",
                batch.keys.values().map(|key| [(&key.name).into(), key.hash.into(), Cell::json(key)]),
            ),
        ];
        let mut queries: Vec<Query> = super::conversations::queries(&batch.queues)
            .into_iter()
            .chain(queries)
            .chain(content)
            .chain(collaboration(batch))
            .chain(super::triggers::queries(batch))
            .chain(knowledge::queries(&batch.knowledge))
            .chain([super::files::follow_copies(batch)])
            .chain(removal::queries(&batch.removals))
            .chain(spending::queries(&batch.spending))
            .filter(|query| !query.is_void())
            .collect();
        let StoredClock { skew, steady } = batch.clock;
        if let Some(last) = batch.events.last() {
            let sql = "UPDATE head SET position = $1, skew = $2, steady = $3";
            queries.push(Query::one(sql, [last.position.into(), skew.into(), steady.0.into()]));
        } else if !queries.is_empty() {
            queries.push(set_clock(batch.clock));
        }
        Self { queries, chunks }
    }
}

pub fn set_clock(StoredClock { skew, steady }: StoredClock) -> Query {
    Query::one("UPDATE head SET skew = $1, steady = $2", [skew.into(), steady.0.into()])
}

fn collaboration(batch: &Batch) -> impl Iterator<Item = Query> {
    let approval_id = |(task, sequence): &(TaskId, u64)| Cell::from(format!("{task}/{sequence}"));
    let approvals = kept(&batch.approvals).map(|(id, row)| {
        // A time long past, which keeps announcements in the order of their questions.
        let due = row.position;
        [row.position.into(), approval_id(id), (&row.task).into(), (&row.owner).into(), due.into(), Cell::json(row)]
    });
    let cache = batch
        .cache
        .iter()
        .map(|(id, row)| [id.to_string().into(), (&row.task).into(), row.expires.0.into(), Cell::json(row)]);
    // Each write to the cache clears out more than it adds.
    let sweep = batch.cache.values().next().map(|row| {
        let sql = "DELETE FROM cache WHERE id IN (SELECT id FROM cache WHERE expires < $1 ORDER BY expires LIMIT $2)";
        Query::one(sql, [row.time.0.into(), (2 * batch.cache.len()).into()])
    });
    let queries = [
        Query::many("INSERT INTO approvals {rows}", approvals),
        Query::many(delete!("approvals"), gone(&batch.approvals).map(|id| [approval_id(id)])),
        Query::many(
            "INSERT INTO cache {rows} ON CONFLICT (id) DO UPDATE SET chain = excluded.chain, expires = excluded.expires, record = excluded.record",
            cache,
        ),
    ];
    queries.into_iter().chain(sweep)
}

fn kept<'a, K: 'a, V: 'a>(
    changes: impl IntoIterator<Item = (&'a K, &'a Option<V>)>,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    changes.into_iter().filter_map(|(key, row)| Some((key, row.as_ref()?)))
}

fn gone<'a, K: 'a, V: 'a>(changes: impl IntoIterator<Item = (&'a K, &'a Option<V>)>) -> impl Iterator<Item = &'a K> {
    changes.into_iter().filter(|(_, row)| row.is_none()).map(|(key, _)| key)
}
