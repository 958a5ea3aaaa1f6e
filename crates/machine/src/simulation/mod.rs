//! One to three real nodes over a model of the store, on a virtual clock, under random faults.
//!
//! `SEED=n` runs one seed alone, and `SEEDS=n` the first `n`.

mod clients;
mod faults;
mod gateway;
mod invariants;
mod process;
mod store;
mod triggers;
mod turns;
mod workers;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::Range,
    panic,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use ripieno_core::{AttemptId, TaskId, Time};

use self::{
    clients::Clients, faults::Backup, gateway::Gateway, invariants::Audit, process::Process, store::Store,
    workers::Worker,
};
use crate::task::Task;

// All times and durations that are plain numbers are in milliseconds of real time.
const STEP: u64 = 50;
const LEASE: u64 = 2000;
const FAULTS_END: u64 = 30_000;
const GIVE_UP: u64 = 600_000;
const START: Time = Time(1_800_000_000_000);

struct World {
    dice: StdRng,
    now: u64,
    /// The sum of the steps that the wall clock has made.
    skew: i64,
    /// A new process was the first to read the clock after a step, and could not tell that from an outage.
    is_time_in_doubt: bool,
    is_shared: bool,
    attempt_timeout: u64,
    /// For runs, streams, requests and calls.
    serial: u64,
    store: Store,
    audit: Audit,
    backup: Option<Backup>,
    processes: Vec<Process>,
    workers: Vec<Worker>,
    gateway: Gateway,
    clients: Clients,
    /// Each task as its log alone gives it.
    replays: HashMap<TaskId, Task>,
    /// Including those that a restore took back.
    attempts_ever: HashSet<AttemptId>,
    /// The rare things that have happened.
    met: BTreeSet<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut dice = StdRng::seed_from_u64(seed);
        let processes = dice.random_range(1..=3);
        Self {
            now: 0,
            skew: 0,
            is_time_in_doubt: false,
            is_shared: processes > 1 || dice.random_bool(0.3),
            // A short one would make up for an attempt that the nodes had lost track of.
            attempt_timeout: if dice.random_bool(0.3) { 3000 } else { 3_600_000 },
            serial: 0,
            store: Store::default(),
            audit: Audit::default(),
            backup: None,
            processes: (0..processes).map(|_| Process::default()).collect(),
            workers: (0..dice.random_range(2..=4)).map(|n| Worker::new(n, dice.random_range(1..=3))).collect(),
            gateway: Gateway::new(dice.random_range(500..2400)),
            clients: Clients::new(&mut dice, seed % 8 == 7),
            replays: HashMap::new(),
            attempts_ever: HashSet::new(),
            met: BTreeSet::new(),
            dice,
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn has_faults(&self) -> bool {
        self.now < FAULTS_END
    }

    /// Never true once the faults have stopped.
    fn fault(&mut self, chance: f64) -> bool {
        self.has_faults() && self.dice.random_bool(chance)
    }

    fn meet(&mut self, what: &str) {
        if !self.met.contains(what) {
            self.met.insert(what.into());
        }
    }

    fn run(mut self) -> Self {
        loop {
            self.now += STEP;
            self.inject_faults();
            self.step_clients();
            self.step_triggers();
            self.step_gateway();
            (0..self.workers.len()).for_each(|worker| self.step_worker(worker));
            let (count, first) = (self.processes.len(), self.dice.random_range(0..self.processes.len()));
            (0..count).for_each(|n| self.step_process((first + n) % count));
            if !self.has_faults() {
                let Some(left) = self.unfinished().or_else(|| self.unfinished_triggers()) else { break };
                assert!(self.now < GIVE_UP, "long after the last fault, {left}");
            }
        }
        self.check_outputs();
        self
    }
}

fn seeds(default: Range<u64>) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("SEED").map(|seed| seed..seed + 1).or(number("SEEDS").map(|count| 0..count)).unwrap_or(default)
}

fn simulate(seed: u64) -> World {
    panic::catch_unwind(|| World::new(seed).run()).unwrap_or_else(|_| panic!("it fails with SEED={seed}"))
}

#[test]
fn nodes_keep_the_promises_under_random_faults() {
    const DEFAULT: Range<u64> = 0..32;
    let met: BTreeSet<String> = seeds(DEFAULT).flat_map(|seed| simulate(seed).met).collect();
    let rare = [
        "attempt.adopted",
        "call.reused",
        "clock.stepped",
        "task.cancelled",
        "task.resumed",
        "a timeout",
        "a stale result",
        "a scheduled run",
        "a skipped run",
        "an outdated run",
        "a duplicate message",
        "a restore",
        "a fenced node",
        "an evaluation",
        "a snapshot that was loaded",
        "an adopted hold",
        "a forfeited hold",
        "an exhausted budget",
        "an answer from a child",
        "a suspension",
        "a release",
        "a turn that waited",
        "a history of several turns",
        "an interrupted turn",
    ];
    let missed: Vec<_> = rare.into_iter().filter(|what| !met.contains(*what)).collect();
    assert!(seeds(DEFAULT) != DEFAULT || missed.is_empty(), "it never met {missed:?}");
}

#[test]
fn a_seed_gives_the_same_log_every_time() {
    for seed in 0..2 {
        let log = || Vec::from_iter(simulate(seed).store.events.iter().map(|record| record.hash));
        assert!(log() == log(), "two runs of seed {seed} differ");
    }
}
