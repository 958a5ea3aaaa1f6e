//! What must hold at every commit, and once the faults have stopped.

use std::collections::{BTreeSet, HashMap, HashSet};

use ripieno_core::{AttemptId, CallId, Code, Digest, FrameId, LeaseOwner, Moment, NodeId, TaskId};

use super::{LEASE, World, clients::TASK_BUDGET, gateway::SCOPE, process::Process};
use crate::{
    ledger::{Balance, Period},
    log::Record,
    node::Batch,
    task::{AttemptRef, Call, Event, EventData, Settlement, Task},
};

/// What the commits so far have said. A restore takes it back with the store.
#[derive(Clone, Default)]
pub struct Audit {
    /// The sequence number and the hash of each chain's last event.
    chains: HashMap<TaskId, (u64, Digest)>,
    running: HashMap<(TaskId, FrameId), Running>,
    /// The tokens of each call that has started and not ended.
    held: HashMap<CallId, i64>,
    spent: i64,
    /// The last run that had each hold in order to settle it at its real cost.
    holders: HashMap<CallId, NodeId>,
    last_beats: HashMap<NodeId, u64>,
    dead: HashSet<NodeId>,
    /// Those of them that another process was the first to declare dead.
    evicted: HashSet<NodeId>,
    pub queues: super::turns::Queues,
}

#[derive(Clone)]
struct Running {
    id: AttemptId,
    lease_owner: LeaseOwner,
    since: u64,
}

impl Audit {
    pub fn is_dead(&self, node: NodeId) -> bool {
        self.dead.contains(&node)
    }
}

impl World {
    /// Commits a batch, and checks it and the store that it leaves.
    pub fn commit(&mut self, process: usize, batch: Batch) {
        let node = self.processes[process].id().unwrap();
        assert!(!self.audit.is_dead(node), "a node committed after it was declared dead");
        for &other in batch.nodes.keys() {
            if other == node {
                self.audit.last_beats.insert(node, self.now);
            } else {
                self.declare_dead(process, other);
            }
        }
        for hold in batch.holds.values().flatten().filter(|hold| !hold.forfeited) {
            if self.audit.holders.insert(hold.call.id.clone(), hold.node).is_some() {
                self.meet("an adopted hold");
            }
        }
        let (records, position) = (batch.events.clone(), self.store.position());
        let chains: BTreeSet<TaskId> = records.iter().map(|it| &it.chain).chain(batch.tasks.keys()).cloned().collect();
        self.check_triggers(&batch);
        self.store.commit(batch);
        for (record, expected) in records.iter().zip(position + 1..) {
            assert_eq!(record.position, expected, "the log's positions have a gap, or recur");
            self.check_event(record);
        }
        chains.iter().for_each(|chain| self.check_row(chain));
        self.check_account();
    }

    pub fn declare_dead(&mut self, process: usize, node: NodeId) {
        if self.audit.dead.insert(node) {
            let silent_for = self.now - self.audit.last_beats[&node];
            assert!(self.is_time_in_doubt || silent_for >= LEASE, "a node was declared dead within its lease");
            if !self.processes[process].has_had(node) {
                self.audit.evicted.insert(node);
            }
        }
    }

    fn check_event(&mut self, record: &Record) {
        let (chain, mut event) = (&record.chain, record.event().unwrap());
        let origin = || (0, Digest::of(&[chain.as_str().as_bytes()]));
        let (sequence, hash) = self.audit.chains.entry(chain.clone()).or_insert_with(origin);
        (*sequence, *hash) = (*sequence + 1, Digest::of(&[&hash.0, &record.position.to_be_bytes(), &record.body]));
        assert_eq!((record.sequence, event.sequence), (*sequence, *sequence), "chain {chain} has a gap, or forks");
        assert_eq!(record.hash, *hash, "chain {chain} does not hash");
        let salt = self.store.head(chain).salt;
        for payload in event.payloads().into_iter().filter(|payload| !payload.withheld) {
            let stored = self.store.payloads.get(chain, payload.digest).map(|json| salt.digest(&json));
            assert_eq!(stored, Some(payload.digest), "a payload of a {} is not stored", record.kind);
        }
        self.meet(&record.kind);
        self.check_attempts(chain, &event);
        self.check_turn(chain, &event);
        match &event.data {
            EventData::CallStarted(call) => {
                assert!(self.audit.held.insert(call.id.clone(), call.hold.tokens).is_none(), "a call was held twice")
            }
            EventData::CallEnded(call, settlement) => self.check_settlement(call, settlement),
            _ => {}
        }
        if let Some(task) = self.replays.get_mut(chain) {
            task.apply(&event).unwrap();
        }
    }

    fn running(&mut self, task: &TaskId, attempt: AttemptRef) -> &mut Running {
        let running = self.audit.running.get_mut(&(task.clone(), attempt.frame));
        running.filter(|running| running.id.number == attempt.number).expect("an attempt acted after its end")
    }

    fn check_attempts(&mut self, task: &TaskId, event: &Event) {
        match &event.data {
            EventData::Assigned { attempt: AttemptRef { frame, number }, lease_owner, epoch, .. } => {
                let id = AttemptId { task: task.clone(), frame: *frame, number: *number, epoch: *epoch };
                assert!(self.attempts_ever.insert(id.clone()), "the attempt id {id} recurs");
                let running = Running { id, lease_owner: lease_owner.clone(), since: self.now };
                let other = self.audit.running.insert((task.clone(), *frame), running);
                assert!(other.is_none(), "a step has two attempts at once");
            }
            EventData::Adopted { attempt, lease_owner } => {
                let running = self.running(task, *attempt);
                assert_eq!(running.lease_owner.worker, lease_owner.worker, "another worker adopted an attempt");
                running.lease_owner = lease_owner.clone();
            }
            EventData::AttemptFailed { attempt, failure, .. } => {
                let age = self.now - self.running(task, *attempt).since;
                if failure.code == Code::Timeout {
                    assert!(self.is_time_in_doubt || age >= self.attempt_timeout, "a timeout fired early");
                    self.meet("a timeout");
                }
                self.audit.running.remove(&(task.clone(), attempt.frame));
            }
            EventData::Released { attempt, suspended } => {
                self.running(task, *attempt);
                self.meet(if *suspended { "a suspension" } else { "a release" });
                self.audit.running.remove(&(task.clone(), attempt.frame));
            }
            EventData::Ended { frame, outcome, attempt, .. } => {
                if let Some((number, output)) = attempt.zip(outcome.output()) {
                    let output = self.store.payloads.get(task, output.digest).unwrap();
                    let signed = |key| output.field(key).unwrap().as_str().unwrap().to_owned();
                    let Running { id, lease_owner, .. } = self.running(task, AttemptRef { frame: *frame, number });
                    assert_eq!(signed("attempt"), id.to_string(), "a stale result was taken");
                    assert_eq!(signed("worker"), lease_owner.worker.as_str(), "a result was taken from another worker");
                }
                self.audit.running.remove(&(task.clone(), *frame));
            }
            EventData::CallStarted(call) => _ = call.attempt.map(|attempt| self.running(task, attempt)),
            _ => {}
        }
    }

    fn check_settlement(&mut self, call: &Call, settlement: &Settlement) {
        let held = self.audit.held.remove(&call.id).expect("a hold was settled twice");
        self.audit.spent += settlement.charge.tokens;
        if settlement.estimated {
            self.meet("a forfeited hold");
            let is_lost = !self.gateway.calls.contains_key(&call.id)
                || self.audit.evicted.contains(&self.audit.holders[&call.id]);
            assert!(is_lost, "a call whose process lived on was charged its hold");
        }
        let due = if settlement.estimated { held } else { self.gateway.costs[&call.id] };
        assert_eq!(settlement.charge.tokens, due, "a call was charged a wrong amount");
    }

    fn check_row(&mut self, chain: &TaskId) {
        let head = self.store.head(chain);
        assert_eq!((head.sequence, head.hash), self.audit.chains[chain], "the head of {chain} is not its last event");
        let Some(row) = self.store.tasks.get(chain) else { return };
        let replay = self.replays.entry(chain.clone()).or_insert_with(|| {
            let mut events = self.store.events_of(chain, 0).map(|record| record.event().unwrap());
            let mut task = Task::begin(chain.clone(), head.salt, &events.next().unwrap()).unwrap();
            events.for_each(|event| task.apply(&event).unwrap());
            task
        });
        let mut summary = replay.summary();
        // The log says neither whether work is left over, nor when to look in the cache again.
        summary.needs.unfinished = row.summary.needs.unfinished;
        if summary.follows {
            summary.needs.wake_at = row.summary.needs.wake_at;
        }
        assert_eq!(row.summary, summary, "the row of {chain} is not a replay of its log");
        let first = &self.store.events[row.created as usize - 1];
        assert_eq!((&first.chain, first.sequence), (chain, 1), "a row does not point to its first event");
        let Balance { spent, held } = summary.balance;
        assert!(spent.tokens + held.tokens <= TASK_BUDGET, "a task's budget was passed");
    }

    fn check_account(&self) {
        let account = self.store.accounts.get(&SCOPE);
        let Balance { spent, held } = account.map(|it| it.balance(Period::Ever, Moment::default())).unwrap_or_default();
        assert!(spent.tokens + held.tokens <= self.gateway.budget, "a key's budget was passed");
        let logged = (self.audit.spent, self.audit.held.values().sum());
        assert_eq!((spent.tokens, held.tokens), logged, "an account differs from the log");
        let holds = &self.store.holds;
        let is_same = holds.len() == self.audit.held.len() && holds.keys().all(|id| self.audit.held.contains_key(id));
        assert!(is_same, "the holds differ from the log");
    }

    /// Something that has yet to happen, if anything has.
    pub fn unfinished(&self) -> Option<String> {
        if let Some(id) = self.clients.unacknowledged() {
            return Some(format!("the submit of {id} is not acknowledged"));
        }
        if let Some(hold) = self.store.holds.values().next() {
            return Some(format!("the hold {} is left", hold.call.id.0));
        }
        if let Some(row) = self.clients.ids().map(|id| &self.store.tasks[id]).find(|row| !row.summary.closed) {
            return Some(format!("task {} is open, with {:?}", row.id, row.summary.needs));
        }
        let mut runs = self.processes.iter().filter_map(|process| process.run.as_ref());
        if let Some(asker) = runs.find_map(|run| run.unanswered.values().next()) {
            return Some(format!("the request {asker:?} is not answered"));
        }
        if let Some(id) = self.workers.iter().flat_map(|it| it.running.keys().chain(it.results.keys())).next() {
            return Some(format!("a worker still has attempt {id}"));
        }
        let live: Vec<NodeId> = self.processes.iter().filter_map(Process::id).collect();
        let mut named = self.store.nodes.keys().chain(self.store.workers.keys().map(|lease_owner| &lease_owner.node));
        if let Some(node) = named.find(|node| !live.contains(node)) {
            return Some(format!("rows of the run {} are left", node.0));
        }
        self.gateway.calls.keys().next().map(|id| format!("the call {} is not settled", id.0))
    }
}
