//! The rows that the node has read, as this batch has changed them. Asking for one that is not here orders its read.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    time::Duration,
};

use indexmap::IndexSet;
use ripieno_core::{Digest, Error, Json, Name, NodeId, TaskId, Time};

use super::{Blocked, Load, Loaded, transaction::Transaction};
use crate::{
    ledger::{Account, Scope},
    log::Head,
    plans::PlanVersions,
    rows::{CacheRow, HoldRow, KeyRow, MemoryRow, QueueRow, SpaceOwner, SubjectKey, SubjectRow, TaskRow, WorkerRow},
    task::Version,
    triggers::TriggerRow,
};

/// Rows that outlast a transaction are dropped this often, or at this size.
const KEEP_FOR: Duration = Duration::from_secs(2);
const MAX_KNOWLEDGE_BYTES: usize = 8 << 20;

pub struct Table<K, V> {
    known: HashMap<K, V>,
    wanted: IndexSet<K>,
    asked: Vec<K>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { known: HashMap::new(), wanted: IndexSet::new(), asked: Vec::new() }
    }
}

impl<K: Clone + Eq + Hash, V: Default> Table<K, V> {
    /// A row that the store lacks has the default value.
    pub(super) fn get(&mut self, key: &K) -> Result<&mut V, Blocked> {
        self.known.get_mut(key).ok_or_else(|| {
            self.wanted.insert(key.clone());
            Blocked::Read
        })
    }

    /// Orders all that are missing at once.
    pub(super) fn require<'k>(&mut self, keys: impl IntoIterator<Item = &'k K>) -> Result<(), Blocked>
    where
        K: 'k,
    {
        let missing = keys.into_iter().filter(|key| self.get(key).is_err()).count();
        if missing == 0 { Ok(()) } else { Err(Blocked::Read) }
    }

    pub fn peek(&self, key: &K) -> Option<&V> {
        self.known.get(key)
    }

    pub fn set(&mut self, key: K, value: V) {
        self.known.insert(key, value);
    }

    fn clear(&mut self) {
        self.known.clear();
    }

    fn ask(&mut self) -> Vec<K> {
        self.asked = self.wanted.drain(..).collect();
        self.asked.clone()
    }

    fn supply(&mut self, found: impl IntoIterator<Item = (K, V)>) {
        let mut found: HashMap<K, V> = found.into_iter().collect();
        for key in self.asked.drain(..) {
            let value = found.remove(&key).unwrap_or_default();
            self.known.entry(key).or_insert(value);
        }
    }
}

/// A space and a key.
pub type KnowledgeKey = (Name, Name);
/// A key of knowledge, and the position as of which it is read.
pub type PastKey = (KnowledgeKey, i64);

#[derive(Default)]
pub struct Tables {
    // These hold until another node commits.
    pub accounts: Table<Scope, Account>,
    pub chains: Table<TaskId, Option<Head>>,
    /// The newest version of each key.
    pub knowledge: Table<KnowledgeKey, Option<MemoryRow>>,
    pub spaces: Table<Name, Option<SpaceOwner>>,
    pub knowledge_bytes: usize,
    /// When the first of the versions in `knowledge` expires.
    first_expiry: Option<Time>,
    kept_since: Time,
    // These hold for one transaction.
    /// Only of keys that have been written since.
    pub past_knowledge: Table<PastKey, Option<MemoryRow>>,
    /// Only of tasks that are not in memory. One that was pruned is an error.
    pub rows: Table<TaskId, Option<Result<TaskRow, Error>>>,
    /// The chain that wrote each version of knowledge that still has its value.
    pub versions: Table<Version, Option<TaskId>>,
    pub keys: Table<Name, Option<KeyRow>>,
    pub plans: Table<Name, Option<PlanVersions>>,
    pub triggers: Table<Name, Option<TriggerRow>>,
    pub cache: Table<Digest, Option<CacheRow>>,
    pub queues: Table<Name, QueueRow>,
    pub subjects: Table<SubjectKey, Option<SubjectRow>>,
    pub content: Table<(TaskId, Digest), Option<Json>>,
    /// These three are read whole, and do not show this batch's changes.
    pub workers: Table<(), Vec<WorkerRow>>,
    pub nodes: Table<(), BTreeMap<NodeId, i64>>,
    pub holds: Table<(), Vec<HoldRow>>,
}

/// What the node needs from the store in order to go on.
pub struct Reads {
    pub accounts: Vec<Scope>,
    pub chains: Vec<TaskId>,
    pub knowledge: Vec<KnowledgeKey>,
    pub past_knowledge: Vec<PastKey>,
    pub spaces: Vec<Name>,
    pub versions: Vec<Version>,
    pub rows: Vec<TaskId>,
    pub keys: Vec<Name>,
    pub plans: Vec<Name>,
    pub triggers: Vec<Name>,
    pub cache: Vec<Digest>,
    pub queues: Vec<Name>,
    pub subjects: Vec<SubjectKey>,
    pub content: Vec<(TaskId, Digest)>,
    pub workers: bool,
    pub nodes: bool,
    pub holds: bool,
    pub tasks: Vec<Load>,
}

/// The answer to [`Reads`]. What the store lacks is left out.
pub struct Rows {
    pub accounts: Vec<(Scope, Account)>,
    pub chains: HashMap<TaskId, Head>,
    /// With their values' content.
    pub knowledge: Vec<MemoryRow>,
    pub past_knowledge: HashMap<PastKey, MemoryRow>,
    pub spaces: HashMap<Name, SpaceOwner>,
    pub versions: HashMap<Version, TaskId>,
    pub rows: HashMap<TaskId, Result<TaskRow, Error>>,
    pub keys: HashMap<Name, KeyRow>,
    pub plans: Vec<PlanVersions>,
    pub triggers: Vec<TriggerRow>,
    pub cache: HashMap<Digest, CacheRow>,
    pub queues: HashMap<Name, QueueRow>,
    pub subjects: Vec<SubjectRow>,
    pub content: HashMap<(TaskId, Digest), Json>,
    pub workers: Vec<WorkerRow>,
    pub nodes: BTreeMap<NodeId, i64>,
    pub holds: Vec<HoldRow>,
    pub tasks: Vec<Loaded>,
}

impl Reads {
    pub fn is_empty(&self) -> bool {
        let Self {
            accounts,
            chains,
            knowledge,
            versions,
            past_knowledge,
            spaces,
            rows,
            keys,
            plans,
            triggers,
            cache,
            queues,
            subjects,
            content,
            workers,
            nodes,
            holds,
            tasks,
        } = self;
        let keyed = [accounts.len(), chains.len(), knowledge.len(), spaces.len(), rows.len(), keys.len(), plans.len()];
        keyed.iter().sum::<usize>()
            + past_knowledge.len()
            + cache.len()
            + versions.len()
            + queues.len()
            + subjects.len()
            + content.len()
            + tasks.len()
            + triggers.len()
            == 0
            && !(*workers || *nodes || *holds)
    }
}

fn some<K, V>(rows: HashMap<K, V>) -> impl Iterator<Item = (K, Option<V>)> {
    rows.into_iter().map(|(key, row)| (key, Some(row)))
}

impl Tables {
    pub fn take_reads(&mut self, tasks: Vec<Load>) -> Reads {
        Reads {
            accounts: self.accounts.ask(),
            chains: self.chains.ask(),
            knowledge: self.knowledge.ask(),
            past_knowledge: self.past_knowledge.ask(),
            spaces: self.spaces.ask(),
            versions: self.versions.ask(),
            rows: self.rows.ask(),
            keys: self.keys.ask(),
            plans: self.plans.ask(),
            triggers: self.triggers.ask(),
            cache: self.cache.ask(),
            queues: self.queues.ask(),
            subjects: self.subjects.ask(),
            content: self.content.ask(),
            workers: !self.workers.ask().is_empty(),
            nodes: !self.nodes.ask().is_empty(),
            holds: !self.holds.ask().is_empty(),
            tasks,
        }
    }

    /// `unstored` is the knowledge that this batch has written, which the store does not have yet.
    pub fn supply(&mut self, found: Rows, unstored: &[MemoryRow]) {
        let Rows {
            accounts,
            chains,
            knowledge,
            versions,
            past_knowledge,
            spaces,
            rows,
            keys,
            plans,
            triggers,
            cache,
            queues,
            subjects,
            content,
            workers,
            nodes,
            holds,
            tasks: _,
        } = found;
        self.knowledge_bytes += knowledge.iter().map(|row| row.memo.size()).sum::<usize>();
        knowledge.iter().for_each(|row| self.note_expiry(row));
        self.versions.supply(some(versions));
        self.accounts.supply(accounts);
        self.chains.supply(some(chains));
        self.knowledge
            .supply(knowledge.into_iter().map(|row| ((row.memo.space.clone(), row.memo.key.clone()), Some(row))));
        let recent = self.past_knowledge.asked.iter().filter_map(|asked @ ((space, key), as_of)| {
            let is_it = |row: &&MemoryRow| row.position <= *as_of && row.memo.key == *key && row.memo.space == *space;
            Some((asked.clone(), Some(unstored.iter().rfind(is_it)?.clone())))
        });
        let recent: Vec<_> = recent.collect();
        self.past_knowledge.supply(some(past_knowledge).chain(recent));
        self.spaces.supply(some(spaces));
        self.rows.supply(some(rows));
        self.keys.supply(some(keys));
        self.plans.supply(plans.into_iter().map(|versions| (versions.current.name.clone(), Some(versions))));
        self.triggers.supply(triggers.into_iter().map(|row| (row.plan.clone(), Some(row))));
        self.cache.supply(some(cache));
        self.queues.supply(queues);
        self.subjects.supply(subjects.into_iter().map(|row| (row.key.clone(), Some(row))));
        self.content.supply(some(content));
        self.workers.supply([((), workers)]);
        self.nodes.supply([((), nodes)]);
        self.holds.supply([((), holds)]);
    }

    /// The head of one of the server's own chains, which is started if it is new.
    pub(super) fn chain(&mut self, id: &TaskId, transaction: &mut Transaction) -> Result<&mut Head, Blocked> {
        Ok(self.chains.get(id)?.get_or_insert_with(|| Head::new(id, transaction.new_salt())))
    }

    /// Only between transactions, when the store has every change that was made here.
    pub fn forget_shared(&mut self) {
        self.accounts.clear();
        self.chains.clear();
        self.knowledge.clear();
        self.spaces.clear();
        self.knowledge_bytes = 0;
        self.first_expiry = None;
    }

    pub(super) fn note_expiry(&mut self, row: &MemoryRow) {
        let expires = row.memo.expires.filter(|_| row.memo.value.is_some());
        self.first_expiry = self.first_expiry.into_iter().chain(expires).min();
    }

    /// Only between transactions. The store gives a version that has expired without its value.
    pub fn forget_expired(&mut self, now: Time) {
        if self.first_expiry.is_some_and(|time| time <= now) {
            self.forget_shared();
        }
    }

    /// Has the rows that outlast a transaction dropped at the end of this one.
    pub fn expire(&mut self) {
        self.kept_since = Time(0);
    }

    pub fn end_transaction(&mut self, now: Time) {
        if now.since(self.kept_since) > KEEP_FOR || self.knowledge_bytes > MAX_KNOWLEDGE_BYTES {
            self.forget_shared();
            self.kept_since = now;
        }
        self.past_knowledge.clear();
        self.rows.clear();
        self.versions.clear();
        self.keys.clear();
        self.plans.clear();
        self.triggers.clear();
        self.cache.clear();
        self.queues.clear();
        self.subjects.clear();
        self.content.clear();
        self.workers.clear();
        self.nodes.clear();
        self.holds.clear();
    }
}
