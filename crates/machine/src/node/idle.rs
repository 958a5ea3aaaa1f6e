//! When to offer each idle attempt on this node its suspension. Offers are not logged: a lost one is made again.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use ripieno_core::{FrameId, TaskId, Time};

use crate::task::Idle;

/// A worker with this many blocked attempts is soon given no more work, so its idle ones get less time.
const CROWD: usize = 512;
const PATIENCE_IN_A_CROWD: Duration = Duration::from_millis(250);

type Job = (TaskId, FrameId);

/// All times are steady.
pub struct IdleAttempts {
    patience: Duration,
    /// Of the transaction.
    now: Time,
    idle: HashMap<Job, (Idle, Time)>,
    due: BTreeSet<(Time, Job)>,
}

impl IdleAttempts {
    pub fn new(patience: Duration) -> Self {
        Self { patience, now: Time(0), idle: HashMap::new(), due: BTreeSet::new() }
    }

    /// Any activity starts its time again. `blocked` is how many attempts of its agent wait in its worker.
    pub fn set(&mut self, task: &TaskId, frame: FrameId, idle: Option<Idle>, blocked: usize) {
        if idle.is_none() && self.idle.is_empty() {
            return;
        }
        let job = (task.clone(), frame);
        if self.idle.get(&job).map(|(known, _)| *known) == idle {
            return;
        }
        if let Some((_, time)) = self.idle.remove(&job) {
            self.due.remove(&(time, job.clone()));
        }
        let patience = if blocked > CROWD { self.patience.min(PATIENCE_IN_A_CROWD) } else { self.patience };
        idle.into_iter().for_each(|idle| self.schedule(job.clone(), idle, patience));
    }

    fn schedule(&mut self, job: Job, idle: Idle, after: Duration) {
        self.due.insert((self.now + after, job.clone()));
        self.idle.insert(job, (idle, self.now + after));
    }

    pub fn next_due(&self) -> Option<Time> {
        self.due.first().map(|(time, _)| *time)
    }

    /// Each is due again later, in case its worker declines.
    pub fn take_due(&mut self, now: Time) -> Vec<(Job, Idle)> {
        self.now = now;
        let mut due = Vec::new();
        while self.next_due().is_some_and(|time| time <= now)
            && let Some((_, job)) = self.due.pop_first()
        {
            due.extend(self.idle.remove(&job).map(|(idle, _)| (job, idle)));
        }
        let again = self.patience.max(PATIENCE_IN_A_CROWD);
        due.iter().for_each(|(job, idle)| self.schedule(job.clone(), *idle, again));
        due
    }
}
