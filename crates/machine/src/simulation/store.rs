//! The tables that the nodes share, in memory.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    sync::{Arc, Mutex, MutexGuard},
};

use ripieno_core::{
    CallId, ContentSource, Contents, Digest, Error, Json, LeaseOwner, Name, NodeId, TaskId, TraceParent,
};

use super::clients::program;
use crate::{
    ledger::{Account, Scope},
    log::{Head, Record},
    node::{Batch, Change, Environment, Load, Loaded, Reads, Replay, Rows, StoredClock},
    rows::{CacheRow, HoldRow, QueueRow, SubjectKey, SubjectRow, TaskRow, WorkerRow},
    task::{AttemptRef, Event, Task},
};

pub type PayloadTable = HashMap<(TaskId, Digest), Json>;

/// Its clones are one table.
#[derive(Clone, Default)]
pub struct Payloads(Arc<Mutex<PayloadTable>>);

struct TaskPayloads {
    payloads: Payloads,
    task: TaskId,
}

impl Payloads {
    pub fn table(&self) -> MutexGuard<'_, PayloadTable> {
        self.0.lock().unwrap()
    }

    pub fn get(&self, task: &TaskId, digest: Digest) -> Option<Json> {
        self.table().get(&(task.clone(), digest)).cloned()
    }
}

impl ContentSource for TaskPayloads {
    fn fetch(&self, digests: &[Digest]) -> Result<HashMap<Digest, Json>, Error> {
        Ok(digests.iter().filter_map(|digest| Some((*digest, self.payloads.get(&self.task, *digest)?))).collect())
    }
}

impl Environment for Payloads {
    fn content_source(&self, task: &TaskId) -> Box<dyn ContentSource> {
        Box::new(TaskPayloads { payloads: self.clone(), task: task.clone() })
    }

    fn observe(&self, _: Option<&Task>, _: &Event) {}

    fn traceparent(&self, _: &Task, _: AttemptRef) -> Option<TraceParent> {
        None
    }
}

#[derive(Clone, Default)]
pub struct Store {
    pub events: Vec<Record>,
    pub payloads: Payloads,
    pub tasks: BTreeMap<TaskId, TaskRow>,
    pub chains: HashMap<TaskId, Head>,
    pub accounts: HashMap<Scope, Account>,
    pub holds: BTreeMap<CallId, HoldRow>,
    pub workers: BTreeMap<LeaseOwner, WorkerRow>,
    pub nodes: BTreeMap<NodeId, i64>,
    pub cache: HashMap<Digest, CacheRow>,
    pub queues: BTreeMap<Name, QueueRow>,
    pub subjects: HashMap<SubjectKey, SubjectRow>,
    pub triggers: BTreeMap<Name, crate::triggers::TriggerRow>,
    pub snapshots: HashMap<TaskId, Vec<u8>>,
    pub clock: StoredClock,
}

fn write<K: Ord, V>(table: &mut BTreeMap<K, V>, changes: impl IntoIterator<Item = (K, Option<V>)>) {
    for (key, row) in changes {
        match row {
            Some(row) => table.insert(key, row),
            None => table.remove(&key),
        };
    }
}

fn select<K: Eq + Hash, V, C: FromIterator<(K, V)>>(keys: Vec<K>, get: impl Fn(&K) -> Option<V>) -> C {
    keys.into_iter().filter_map(|key| get(&key).map(|row| (key, row))).collect()
}

impl Store {
    pub fn position(&self) -> i64 {
        self.events.len() as i64
    }

    pub fn commit(&mut self, batch: Batch) {
        let is_empty = batch.events.is_empty() && batch.nodes.is_empty() && batch.workers.is_empty();
        if !is_empty || batch.clock.skew != self.clock.skew {
            self.clock = batch.clock;
        }
        self.events.extend(batch.events);
        self.payloads.table().extend(batch.payloads);
        // Through its stored form, which holds no content.
        let stored = |row: &TaskRow| serde_json::from_slice(&serde_json::to_vec(row).unwrap()).unwrap();
        self.tasks.extend(batch.tasks.into_iter().map(|(id, row)| (id, stored(&row))));
        self.chains.extend(batch.chains);
        self.accounts.extend(batch.accounts);
        self.cache.extend(batch.cache);
        write(&mut self.queues, batch.queues.rows);
        self.subjects.extend(batch.queues.subjects.into_iter().filter_map(|(key, row)| Some((key, row?))));
        write(&mut self.triggers, batch.triggers);
        write(&mut self.holds, batch.holds);
        write(&mut self.workers, batch.workers);
        write(&mut self.nodes, batch.nodes);
    }

    pub fn changes_after(&self, position: i64) -> Vec<Change> {
        let chains: BTreeSet<&TaskId> = self.events[position as usize..].iter().map(|record| &record.chain).collect();
        let change =
            |id: &TaskId| Change { id: id.clone(), position: self.head(id).position, row: self.tasks.get(id).cloned() };
        chains.into_iter().map(change).collect()
    }

    pub fn queued_jobs(&self) -> BTreeMap<Name, usize> {
        let mut jobs = BTreeMap::new();
        for want in self.tasks.values().flat_map(|row| &row.summary.needs.wants) {
            *jobs.entry(want.agent.clone()).or_default() += want.count;
        }
        jobs
    }

    pub fn head(&self, chain: &TaskId) -> &Head {
        self.tasks.get(chain).map(|row| &row.head).or(self.chains.get(chain)).expect("a chain has no row")
    }

    pub fn events_of<'a>(&'a self, chain: &'a TaskId, after: i64) -> impl Iterator<Item = &'a Record> {
        self.events.iter().skip(after as usize).filter(move |record| record.chain == *chain)
    }

    /// Apart from the loads. The tables that the simulation never writes are empty.
    pub fn read(&self, reads: Reads) -> Rows {
        Rows {
            accounts: select(reads.accounts, |scope| self.accounts.get(scope).cloned()),
            chains: select(reads.chains, |id| self.chains.get(id).cloned()),
            rows: select(reads.rows, |id| self.tasks.get(id).cloned().map(Ok)),
            content: select(reads.content, |(task, digest)| self.payloads.get(task, *digest)),
            cache: select(reads.cache, |id| self.cache.get(id).cloned()),
            queues: select(reads.queues, |id| self.queues.get(id).cloned()),
            subjects: reads.subjects.iter().filter_map(|key| self.subjects.get(key).cloned()).collect(),
            workers: self.workers.values().filter(|_| reads.workers).cloned().collect(),
            nodes: if reads.nodes { self.nodes.clone() } else { BTreeMap::new() },
            holds: self.holds.values().filter(|_| reads.holds).cloned().collect(),
            triggers: reads.triggers.iter().filter_map(|plan| self.triggers.get(plan).cloned()).collect(),
            knowledge: Vec::new(),
            versions: HashMap::new(),
            past_knowledge: HashMap::new(),
            spaces: HashMap::new(),
            keys: HashMap::new(),
            plans: Vec::new(),
            tasks: Vec::new(),
        }
    }

    /// It reads no more than `most` bytes of content ahead.
    pub fn load(&self, load: Load, most: usize) -> Loaded {
        let id = load.row.id.clone();
        let mut replay = Replay::new(load, || Contents::new(self.payloads.content_source(&id)));
        if let Some(snapshot) = self.snapshots.get(&id) {
            let task = Task::read_snapshot(&snapshot[..]).expect("a snapshot cannot be read");
            if let Some(last) = self.events_of(&id, 0).find(|record| record.sequence == task.sequence) {
                replay.restore(task, last);
            }
        }
        let finish = || {
            self.events_of(&id, replay.position()).try_for_each(|record| replay.apply(record))?;
            let wanted: BTreeSet<Digest> = replay.wanted(most)?.into_keys().collect();
            wanted.into_iter().try_for_each(|digest| replay.preload(digest, self.payloads.get(&id, digest)))?;
            replay.finish(|submission| Ok(program(&submission.plan_name)))
        };
        Loaded { result: finish(), id }
    }
}
