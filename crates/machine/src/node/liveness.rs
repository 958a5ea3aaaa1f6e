//! Which nodes are alive, and clearing up after those that are not.
//!
//! A node raises a counter at each beat. Another is dead once this one has *itself* beaten for a whole lease without
//! seeing that counter move. So after an outage or a restart every worker has a full lease in which to come back.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use ripieno_core::{Code, NodeId, TaskId, Time};

use super::{Action, Blocked, Command, Config, Node, Past};
use crate::{
    rows::HoldRow,
    task::{CallEnd, Settlement},
};

/// Fences a node. The row stays until nothing of the node is left, so a crash cannot cut the clearing up short.
const DEAD: i64 = -1;

pub struct Liveness {
    interval: Duration,
    beats_per_lease: u32,
    is_shared: bool,
    beat: i64,
    /// In steady time. `None` during a beat, and once a node that can have no others has outlived its predecessors.
    next: Option<Time>,
    others: BTreeMap<NodeId, Seen>,
    /// The earlier runs of this process, whose tool calls go on.
    own_runs: HashSet<NodeId>,
}

#[derive(Clone, Copy)]
struct Seen {
    beat: i64,
    /// For how many of this node's beats it has not moved.
    still: u32,
}

impl Liveness {
    pub fn new(config: &Config) -> Self {
        let interval = (config.lease / 5).min(Duration::from_secs(1));
        Self {
            interval,
            beats_per_lease: config.lease.div_duration_f64(interval).ceil() as u32,
            is_shared: config.is_shared,
            beat: 0,
            next: None,
            others: BTreeMap::new(),
            own_runs: HashSet::new(),
        }
    }

    pub fn next_beat(&self) -> Option<Time> {
        self.next
    }

    pub fn take_beat(&mut self, now: Time) -> bool {
        self.next.take_if(|next| *next <= now).is_some()
    }

    /// Whether nothing that this other node began can still be running. `nodes` is the store's table.
    pub fn is_gone(&self, node: NodeId, nodes: &BTreeMap<NodeId, i64>) -> bool {
        // A store that admits one process proves that the others have ended.
        nodes.get(&node).is_none_or(|beat| *beat == DEAD) || !self.is_shared && !self.own_runs.contains(&node)
    }

    /// Takes note of the other nodes' counters, and returns those that are dead.
    fn observe(&mut self, others: impl Iterator<Item = (NodeId, i64)>, now: Time) -> Vec<NodeId> {
        let still = |id, beat| self.others.get(&id).filter(|last| last.beat == beat).map_or(0, |last| last.still + 1);
        self.others = others.map(|(id, beat)| (id, Seen { beat, still: still(id, beat) })).collect();
        self.beat += 1;
        self.next = (self.is_shared || !self.others.is_empty()).then(|| now + self.interval);
        let dead = self.others.iter().filter(|(_, seen)| seen.beat == DEAD || seen.still >= self.beats_per_lease);
        dead.map(|(id, _)| *id).collect()
    }
}

impl Node {
    pub(super) fn join(&mut self, past: &Past) -> Result<(), Blocked> {
        self.tables.workers.require([&()]).and(self.tables.holds.require([&()]))?;
        let is_over = |node: NodeId| !self.config.is_shared || past.runs.contains(&node);
        let gone = self.tables.workers.get(&())?.iter().filter(|row| is_over(row.lease_owner.node));
        self.transaction.batch.workers.extend(gone.map(|row| (row.lease_owner.clone(), None)));
        self.transaction.batch.nodes.insert(self.id, Some(0));
        let holds: Vec<HoldRow> =
            self.tables.holds.get(&())?.iter().filter(|hold| is_over(hold.node)).cloned().collect();
        for hold in holds {
            // Its call is still being made, and will say what it really cost.
            if !hold.forfeited && past.calls.contains(&hold.call.id) {
                self.holds.keep(HoldRow { node: self.id, ..hold }, &mut self.transaction);
            } else {
                self.forfeit(hold);
            }
        }
        (self.liveness.next, self.liveness.own_runs) = (Some(self.transaction.now.steady()), past.runs.clone());
        Ok(())
    }

    /// Nobody knows what the call cost, so it is charged the most that it could have.
    fn forfeit(&mut self, hold: HoldRow) {
        let settlement = Settlement { charge: hold.call.hold, estimated: true, ..Settlement::default() };
        let reply = Err(Code::Unavailable.error("the node that made this call was lost"));
        let end = Box::new(CallEnd { settlement, reply, record: false, started: 0 });
        let mailbox = if hold.chain.is_task() { hold.chain.clone() } else { TaskId::CALLS };
        self.mailboxes.post(mailbox, Command::Settle { call: hold.call.id.clone(), end, reply: None });
        self.holds.keep(HoldRow { node: self.id, forfeited: true, ..hold }, &mut self.transaction);
    }

    pub(super) fn beat(&mut self) -> Result<(), Blocked> {
        let nodes = self.tables.nodes.get(&())?.clone();
        let others = nodes.iter().map(|(id, beat)| (*id, *beat)).filter(|(id, _)| *id != self.id);
        let is_suspect = |(id, beat): (NodeId, i64)| {
            beat == DEAD
                || self.liveness.others.get(&id).is_some_and(|seen| seen.still + 1 >= self.liveness.beats_per_lease)
        };
        if others.clone().any(is_suspect) {
            self.tables.workers.require([&()]).and(self.tables.holds.require([&()]))?;
        }
        let dead = self.liveness.observe(others, self.transaction.now.steady());
        self.transaction.batch.nodes.insert(self.id, Some(self.liveness.beat));
        for &node in &dead {
            self.clear_up(node, nodes.get(&node) != Some(&DEAD))?;
        }
        self.waiters.wake_orphans(|node| self.liveness.is_gone(node, &nodes), &mut self.transaction);
        Ok(())
    }

    fn clear_up(&mut self, node: NodeId, is_news: bool) -> Result<(), Blocked> {
        let holds = self.tables.holds.get(&())?.iter().filter(|hold| hold.node == node);
        let holds: Vec<HoldRow> =
            holds.filter(|hold| !self.transaction.batch.holds.contains_key(&hold.call.id)).cloned().collect();
        let mut has_attempts = false;
        for lease_owner in self.scheduler.lease_owners().filter(|lease_owner| lease_owner.node == node) {
            has_attempts = true;
            for id in self.scheduler.leased_to(lease_owner) {
                self.mailboxes.post(id.clone(), Command::Lose(lease_owner.clone()));
            }
        }
        if is_news && (has_attempts || !holds.is_empty()) {
            self.transaction.actions.push(Action::NodeLost(node));
        }
        holds.into_iter().for_each(|hold| self.forfeit(hold));
        self.transaction.batch.nodes.insert(node, has_attempts.then_some(DEAD));
        let workers = self.tables.workers.get(&())?.iter().filter(|row| row.lease_owner.node == node);
        self.transaction.batch.workers.extend(workers.map(|row| (row.lease_owner.clone(), None)));
        Ok(())
    }
}
