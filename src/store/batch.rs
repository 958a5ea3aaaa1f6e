//! Everything that one transaction writes. Each table takes one statement, however many rows it gets.

use std::collections::HashMap;

use bytes::Bytes;
use ripieno_core::{CallId, Digest, Json, LeaseOwner, NodeId, TaskId, Time};
use ripieno_machine::{
    ledger::{Account, Scope},
    log::{Head, Record},
    quality::Spending,
    rows::{ApprovalRow, CacheRow, HoldRow, KeyRow, PlanRow, TaskRow, WorkerRow},
};

use super::{
    driver::{Cell, Query},
    knowledge::KnowledgeChanges,
    removal::Removals,
};

/// In the maps, `None` deletes the row.
#[derive(Default)]
pub struct Batch {
    pub events: Vec<Record>,
    pub payloads: HashMap<(TaskId, Digest), Json>,
    pub tasks: Vec<TaskRow>,
    pub chains: HashMap<TaskId, Head>,
    pub accounts: HashMap<Scope, Account>,
    pub holds: HashMap<CallId, Option<HoldRow>>,
    pub workers: HashMap<LeaseOwner, Option<WorkerRow>>,
    pub nodes: HashMap<NodeId, Option<i64>>,
    pub plans: Vec<PlanRow>,
    pub keys: Vec<KeyRow>,
    /// By task and the sequence number of the question.
    pub approvals: HashMap<(TaskId, u64), Option<ApprovalRow>>,
    /// When the approval at each position is next to be announced. Zero is never.
    pub announcements: HashMap<i64, Time>,
    pub cache: HashMap<Digest, CacheRow>,
    pub knowledge: KnowledgeChanges,
    pub removals: Removals,
    pub spending: Spending,
}

macro_rules! put {
    ($table:literal) => {
        concat!("INSERT INTO ", $table, " {rows} ON CONFLICT (id) DO UPDATE SET record = excluded.record")
    };
}

macro_rules! delete {
    ($table:literal) => {
        concat!("WITH gone (id) AS ({rows}) DELETE FROM ", $table, " WHERE id IN (SELECT id FROM gone)")
    };
}

impl Batch {
    pub fn queries(&self) -> Vec<Query> {
        let worker_id = |lease_owner: &LeaseOwner| {
            Cell::from(format!("{}/{}/{}", lease_owner.node.0, lease_owner.key, lease_owner.worker))
        };
        let bytes = |text: &str| Cell::from(text.as_bytes().to_vec());
        let events = self.events.iter().map(|record| {
            let Record { position, chain, sequence, kind, agent, owner, body, hash } = record;
            [
                (*position).into(),
                chain.into(),
                (*sequence as i64).into(),
                kind.into(),
                agent.into(),
                owner.into(),
                body.clone().into(),
                (*hash).into(),
            ]
        });
        let tasks = self.tasks.iter().map(|row| {
            let (submission, active) = (&row.summary.submission, i64::from(!row.summary.needs.is_empty()));
            [
                row.created.into(),
                (&row.id).into(),
                (&submission.owner).into(),
                (&submission.plan_name).into(),
                row.status().into(),
                active.into(),
                Cell::json(row),
            ]
        });
        let payloads = self
            .payloads
            .iter()
            .map(|((chain, digest), json)| [chain.into(), (*digest).into(), Bytes::from_owner(json.clone()).into()]);
        let plans = self.plans.iter().map(|plan| {
            [
                (&plan.name).into(),
                plan.version.into(),
                plan.created.0.into(),
                bytes(&plan.description),
                bytes(&plan.text),
            ]
        });
        let queries = [
            Query::many("INSERT INTO events {rows}", events),
            Query::many("INSERT INTO payloads {rows} ON CONFLICT DO NOTHING", payloads),
            Query::many(
                "INSERT INTO tasks {rows} ON CONFLICT (created) DO UPDATE SET status = excluded.status, active = excluded.active, record = excluded.record",
                tasks,
            ),
            Query::many(put!("chains"), self.chains.iter().map(|(id, head)| [id.into(), Cell::json(head)])),
            Query::many(
                put!("accounts"),
                self.accounts.iter().map(|(scope, account)| [scope.to_string().into(), Cell::json(account)]),
            ),
            Query::many(put!("holds"), kept(&self.holds).map(|(id, hold)| [(&id.0).into(), Cell::json(hold)])),
            Query::many(delete!("holds"), gone(&self.holds).map(|id| [(&id.0).into()])),
            Query::many(
                put!("workers"),
                kept(&self.workers).map(|(lease_owner, row)| [worker_id(lease_owner), Cell::json(row)]),
            ),
            Query::many(delete!("workers"), gone(&self.workers).map(|lease_owner| [worker_id(lease_owner)])),
            Query::many(
                "INSERT INTO nodes {rows} ON CONFLICT (id) DO UPDATE SET beat = excluded.beat",
                kept(&self.nodes).map(|(id, beat)| [id.0.into(), (*beat).into()]),
            ),
            Query::many(delete!("nodes"), gone(&self.nodes).map(|id| [id.0.into()])),
            Query::many("INSERT INTO plans {rows}", plans),
            Query::many(
                "INSERT INTO keys {rows} ON CONFLICT (id) DO UPDATE SET hash = excluded.hash, record = excluded.record",
                self.keys.iter().map(|key| [(&key.name).into(), key.hash.into(), Cell::json(key)]),
            ),
        ];
        let head = self.events.last().map(|last| Query::one("UPDATE head SET position = $1", [last.position.into()]));
        queries
            .into_iter()
            .chain(self.collaboration())
            .chain(self.knowledge.queries())
            .chain(self.removals.queries())
            .chain(super::spending::queries(&self.spending))
            .filter(|query| !query.is_void())
            .chain(head)
            .collect()
    }

    fn collaboration(&self) -> impl Iterator<Item = Query> {
        let approval_id = |(task, sequence): &(TaskId, u64)| Cell::from(format!("{task}/{sequence}"));
        let approvals = kept(&self.approvals).map(|(id, row)| {
            let due = row.question.time.0;
            [row.position.into(), approval_id(id), (&row.task).into(), (&row.owner).into(), due.into(), Cell::json(row)]
        });
        let cache = self
            .cache
            .iter()
            .map(|(id, row)| [id.to_string().into(), (&row.task).into(), row.expires.0.into(), Cell::json(row)]);
        // Each write to the cache clears out more than it adds.
        let sweep = self.cache.values().next().map(|row| {
            let sql =
                "DELETE FROM cache WHERE id IN (SELECT id FROM cache WHERE expires < $1 ORDER BY expires LIMIT $2)";
            Query::one(sql, [row.time.0.into(), (2 * self.cache.len()).into()])
        });
        let queries = [
            Query::many("INSERT INTO approvals {rows}", approvals),
            Query::many(delete!("approvals"), gone(&self.approvals).map(|id| [approval_id(id)])),
            Query::many(
                "WITH k (position, due) AS ({rows}) UPDATE approvals SET due = k.due FROM k WHERE approvals.position = k.position",
                self.announcements.iter().map(|(position, due)| [(*position).into(), due.0.into()]),
            ),
            Query::many(
                "INSERT INTO cache {rows} ON CONFLICT (id) DO UPDATE SET chain = excluded.chain, expires = excluded.expires, record = excluded.record",
                cache,
            ),
        ];
        queries.into_iter().chain(sweep)
    }
}

fn kept<K, V>(changes: &HashMap<K, Option<V>>) -> impl Iterator<Item = (&K, &V)> {
    changes.iter().filter_map(|(key, row)| Some((key, row.as_ref()?)))
}

fn gone<K, V>(changes: &HashMap<K, Option<V>>) -> impl Iterator<Item = &K> {
    changes.iter().filter(|(_, row)| row.is_none()).map(|(key, _)| key)
}
