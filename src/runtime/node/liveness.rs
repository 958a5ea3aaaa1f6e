//! Which nodes are alive, and clearing up after those that are not.
//!
//! A node raises a counter at each beat. Another is dead once this one has *itself* beaten for a whole lease without
//! seeing that counter move. So no clocks are compared, and after an outage or a restart every worker has a full lease
//! in which to come back.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use ripieno_core::{Code, Error, NodeId};
use ripieno_machine::{
    rows::HoldRow,
    task::{CallEnd, Settlement},
};

use super::Node;
use crate::{runtime::command::Command, store::Driver};

/// Fences a node. The row stays until nothing of the node is left, so a crash cannot cut the clearing up short.
const DEAD: i64 = -1;

pub struct Liveness {
    interval: Duration,
    beats_a_lease: u32,
    beat: i64,
    /// `None` once a node that can have no others has outlived its predecessors.
    next: Option<Instant>,
    /// Each other node's counter, and for how many beats it has stood still.
    others: HashMap<NodeId, (i64, u32)>,
}

impl Liveness {
    pub fn new(lease: Duration) -> Self {
        let interval = (lease / 5).min(Duration::from_secs(1));
        Self {
            interval,
            beats_a_lease: lease.div_duration_f64(interval).ceil() as u32,
            beat: 0,
            next: Some(Instant::now()),
            others: HashMap::new(),
        }
    }

    pub fn next_beat(&self) -> Option<Duration> {
        self.next.map(|next| next.saturating_duration_since(Instant::now()))
    }
}

impl Node {
    pub(super) async fn announce(
        &mut self,
        db: &dyn Driver,
        previous: Option<NodeId>,
        pending: &mut VecDeque<Command>,
    ) -> Result<(), Error> {
        self.round.batch.nodes.insert(self.id, Some(0));
        let is_alone = !self.engine.feed.is_shared();
        let gone = db.workers().await?.into_iter().filter(|row| is_alone || Some(row.lease_owner.node) == previous);
        self.round.batch.workers.extend(gone.map(|row| (row.lease_owner, None)));
        // The file's lock proves that whoever made these calls is gone.
        if is_alone && previous.is_none() {
            pending.extend(db.all_holds().await?.into_iter().map(forfeit));
        }
        Ok(())
    }

    pub(super) async fn beat(&mut self, db: &dyn Driver, pending: &mut VecDeque<Command>) -> Result<(), Error> {
        if self.liveness.next_beat() != Some(Duration::ZERO) {
            return Ok(());
        }
        let mut nodes = db.nodes().await?;
        nodes.remove(&self.id);
        let this = &mut self.liveness;
        this.beat += 1;
        this.next = (self.engine.feed.is_shared() || !nodes.is_empty()).then(|| Instant::now() + this.interval);
        self.round.batch.nodes.insert(self.id, Some(this.beat));
        let still = |id, beat| this.others.get(id).filter(|(last, _)| *last == beat).map_or(0, |(_, beats)| beats + 1);
        this.others = nodes.iter().map(|(id, &beat)| (*id, (beat, still(id, beat)))).collect();
        let dead = this.others.iter().filter(|(_, (beat, beats))| *beat == DEAD || *beats >= this.beats_a_lease);
        for node in dead.map(|(id, _)| *id).collect::<Vec<_>>() {
            let attempts = self
                .scheduler
                .held_by(|lease_owner| lease_owner.node == node)
                .into_iter()
                .map(|(id, lease_owner)| Command::Lose(id, lease_owner));
            let holds = db.all_holds().await?.into_iter().filter(|hold| hold.node == node).map(forfeit);
            let left: Vec<Command> = holds.chain(attempts).collect();
            if !left.is_empty() {
                tracing::warn!(
                    node = node.0,
                    "a node is dead: its holds are charged, and its attempts are given to others"
                );
            }
            self.round.batch.nodes.insert(node, (!left.is_empty()).then_some(DEAD));
            self.round.batch.workers.extend(
                db.workers()
                    .await?
                    .into_iter()
                    .filter(|row| row.lease_owner.node == node)
                    .map(|row| (row.lease_owner, None)),
            );
            pending.extend(left);
        }
        Ok(())
    }
}

/// Nobody knows what the call cost, so it is charged the most that it could have.
fn forfeit(hold: HoldRow) -> Command {
    let settlement = Settlement { charge: hold.call.hold, estimated: true, ..Settlement::default() };
    let reply = Err(Code::Unavailable.error("the node that made this call was lost"));
    Command::Settle(hold.call.id, Box::new(CallEnd { settlement, reply, record: false, started: 0 }), None)
}
