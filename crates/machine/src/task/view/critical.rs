//! The chain of work that decided when a task ended or, while it runs, that it is waiting on.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use ripieno_core::{FrameId, Name};

use super::{Tree, children};
use crate::task::Outcome;

#[derive(Debug, Default)]
pub struct CriticalPath {
    /// With the steps that they are inside.
    pub steps: BTreeSet<FrameId>,
    /// How long the task waited for each agent: with queueing and retries, but without the agents that it called.
    pub agents: BTreeMap<Name, Duration>,
}

impl Tree {
    /// A frame opens in the turn in which what it waited for ends. So the path runs back from the work that ended last,
    /// each time to the last that ended before this opened. The same holds for what an agent on the path has called.
    pub fn critical_path(&self) -> CriticalPath {
        let (mut awaited, mut path) = (self.awaited(), CriticalPath::default());
        let mut waiters = vec![(FrameId::ROOT, Duration::ZERO)];
        while let Some((waiter, mut own)) = waiters.pop() {
            let mut works = awaited.remove(&waiter).unwrap_or_default();
            works.sort_by_key(|&id| self.finish(id));
            let mut before = self.trail(waiter).ended.unwrap_or(u64::MAX);
            for id in works.into_iter().rev() {
                if self.finish(id) < before {
                    let trail = self.trail(id);
                    let took = self.task[id].end.as_ref().map_or(Duration::ZERO, |(end, _)| end.since(trail.began_at));
                    (before, own) = (trail.began, own.saturating_sub(took));
                    waiters.push((id, took));
                }
            }
            path.steps.extend(self.task.outwards(waiter).filter(|&id| self.task.is_step(id)));
            if let Some(job) = &self.task[waiter].job {
                *path.agents.entry(job.agent.clone()).or_default() += own;
            }
        }
        path
    }

    /// Of work that is still open, the oldest counts as the last to end.
    fn finish(&self, id: FrameId) -> u64 {
        self.trail(id).ended.unwrap_or(u64::MAX - self.trail(id).began)
    }

    /// The frames that take time themselves, by the job that waits for them, or else the root.
    fn awaited(&self) -> HashMap<FrameId, Vec<FrameId>> {
        let was_cancelled = |id: FrameId| matches!(self.task[id].outcome(), Some(Outcome::Cancelled(_)));
        let (mut waiters, mut awaited) = (vec![FrameId::ROOT], HashMap::<_, Vec<_>>::new());
        for (frame, id) in self.task.frames().iter().zip((0..).map(FrameId)).skip(1) {
            let parent = frame.parent.unwrap_or(FrameId::ROOT);
            let waiter = match frame.child_call() {
                Some(_) if frame.is_sent() => FrameId::ROOT,
                Some(_) => parent,
                None if frame.is_judge() => parent,
                None => waiters.get(parent.0 as usize).copied().unwrap_or(FrameId::ROOT),
            };
            waiters.push(waiter);
            let is_work = !frame.passed && (frame.job.is_some() || children(frame).next().is_none());
            // Nobody waited to the end for what was cancelled, unless they were cancelled with it.
            if is_work && (!was_cancelled(id) || was_cancelled(waiter)) {
                awaited.entry(waiter).or_default().push(id);
            }
        }
        awaited
    }
}
