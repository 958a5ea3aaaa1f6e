//! What goes wrong from outside. Commits, loads and attempts also fail or run late where they are made.

use rand::RngExt;

use super::{
    LEASE, World,
    invariants::Audit,
    store::{PayloadTable, Store},
};

const HOUR: i64 = 3_600_000;

pub struct Backup {
    store: Store,
    payloads: PayloadTable,
    audit: Audit,
}

impl World {
    pub fn inject_faults(&mut self) {
        let process = self.dice.random_range(0..self.processes.len());
        let worker = self.dice.random_range(0..self.workers.len());
        // As often shorter than a lease as longer.
        let pause = self.dice.random_range(0..5 * LEASE / 2);
        if self.fault(0.003) {
            self.crash(process, pause);
        }
        if self.fault(0.004) {
            self.processes[process].idle_until = self.now + pause;
        }
        if self.fault(0.01) {
            self.disconnect(worker, 0);
        }
        if self.fault(0.006) {
            self.disconnect(worker, pause);
        }
        if self.fault(0.002) {
            self.disconnect(worker, pause);
            self.workers[worker].running.clear();
            self.workers[worker].results.clear();
        }
        if self.fault(0.01) {
            self.report_for_another(worker);
        }
        if self.fault(0.2) {
            self.report_late(worker);
        }
        // Just after it has been declared dead is the worst moment for a node to thaw.
        if self.processes[process].id().is_some_and(|node| self.audit.is_dead(node)) && self.fault(0.3) {
            self.processes[process].idle_until = self.now;
        }
        if self.fault(0.003) {
            self.skew += self.dice.random_range(2..30) * if self.dice.random_bool(0.5) { HOUR } else { -HOUR };
        }
        if self.fault(0.01) {
            let payloads = self.store.payloads.table().clone();
            self.backup = Some(Backup { store: self.store.clone(), payloads, audit: self.audit.clone() });
        }
        if self.fault(0.0015) {
            self.restore();
        }
    }

    /// Each process either is stopped for it, or loses its connection and so its run.
    fn restore(&mut self) {
        let Some(Backup { store, payloads, audit }) = self.backup.take() else { return };
        self.meet("a restore");
        for process in 0..self.processes.len() {
            if self.dice.random_bool(0.3) { self.crash(process, 0) } else { self.drop_run(process) }
        }
        (self.store, self.audit) = (store, audit);
        *self.store.payloads.table() = payloads;
        self.replays.clear();
        self.resubmit_lost_tasks();
    }
}
