//! Everything that one transaction writes.

use std::collections::HashMap;

use indexmap::IndexMap;
use ripieno_core::{CallId, Digest, Json, LeaseOwner, Name, NodeId, TaskId};

use super::StoredClock;
use crate::{
    ledger::{Account, Scope},
    log::{Head, Record},
    plans::PlanRow,
    quality::Spending,
    rows::{
        ApprovalRow, CacheRow, CopyKind, HoldRow, KeyRow, MemoryRow, QueueRow, SpaceOwner, SubjectKey, SubjectRow,
        TaskRow, WorkerRow,
    },
    task::Version,
};

/// In the maps, `None` deletes the row.
#[derive(Default)]
pub struct Batch {
    pub events: Vec<Record>,
    pub payloads: HashMap<(TaskId, Digest), Json>,
    pub tasks: IndexMap<TaskId, TaskRow>,
    pub chains: HashMap<TaskId, Head>,
    pub accounts: HashMap<Scope, Account>,
    pub holds: HashMap<CallId, Option<HoldRow>>,
    pub workers: IndexMap<LeaseOwner, Option<WorkerRow>>,
    /// Each node's beat.
    pub nodes: HashMap<NodeId, Option<i64>>,
    /// By name and version.
    pub plans: HashMap<(Name, i64), PlanRow>,
    /// By plan.
    pub triggers: HashMap<Name, Option<crate::triggers::TriggerRow>>,
    pub keys: HashMap<Name, KeyRow>,
    /// By task and the sequence number of the question.
    pub approvals: HashMap<(TaskId, u64), Option<ApprovalRow>>,
    pub cache: HashMap<Digest, CacheRow>,
    pub knowledge: KnowledgeChanges,
    pub removals: Removals,
    pub queues: QueueChanges,
    /// The ids of messages that became no task, each with the turn that it answered, which takes its files.
    pub answers: Vec<(TaskId, TaskId)>,
    pub spending: Spending,
    /// To be written with anything else, and on its own if it differs in skew from what is stored.
    pub clock: StoredClock,
}

#[derive(Default)]
pub struct KnowledgeChanges {
    /// Each with its value's content. A deletion also empties the key's earlier versions.
    pub versions: Vec<MemoryRow>,
    pub spaces: HashMap<Name, SpaceOwner>,
    /// Versions to empty, as the task that wrote them is being erased.
    pub erased: Vec<Version>,
    /// Versions to empty, each with those before it.
    pub expired: Vec<Version>,
}

impl KnowledgeChanges {
    pub fn is_empty(&self) -> bool {
        self.versions.is_empty() && self.erased.is_empty() && self.expired.is_empty()
    }
}

#[derive(Default)]
pub struct QueueChanges {
    pub rows: HashMap<Name, Option<QueueRow>>,
    pub subjects: HashMap<SubjectKey, Option<SubjectRow>>,
    /// Those of users who are forgotten. They are deleted before any account is written.
    pub dropped_accounts: Vec<Scope>,
}

#[derive(Default)]
pub struct Removals {
    pub begun: Vec<Removal>,
    /// The positions of the checkpoints that are taken.
    pub checkpoints: Vec<i64>,
    /// By source and target.
    pub copies: HashMap<(TaskId, TaskId), CopyKind>,
}

pub struct Removal {
    pub id: TaskId,
    /// That of the act.
    pub position: i64,
    /// The position of the chain's last event, if it is pruned and not only erased.
    pub pruned_to: Option<i64>,
}

impl Removals {
    /// Records that `target` holds content of `source`, so that erasing `source` reaches it.
    pub fn copied(&mut self, source: &TaskId, target: &TaskId, kind: CopyKind) {
        if source != target && source.is_task() {
            self.copies.entry((source.clone(), target.clone())).or_insert(kind);
        }
    }
}
