//! What one task says about how it went. It needs neither the plan nor any payload's content.

use std::{collections::BTreeMap, time::Duration};

use ripieno_core::{Code, Error, FrameId, Name, Payload, Salt, TaskId};

use super::Rating;
use crate::task::{ChildCallKind, Event, EventData, Outcome, Tree};

#[derive(Default)]
pub struct History {
    /// Each with its agent, and its latency if it succeeded.
    pub(super) attempts: Vec<(Name, Option<Duration>)>,
    /// For each step that was reviewed: the agent of its first draft, and how many reviews it had.
    pub(super) reviews: Vec<(Name, i64)>,
    /// How long the task waited for each agent.
    pub(super) critical: BTreeMap<Name, Duration>,
    /// The outputs that agents gave before the last agent began, or to an agent that called them.
    pub handed_on: Vec<(Name, Payload)>,
    /// The detail of each key's last rating.
    pub ratings: BTreeMap<Name, Payload>,
}

/// Takes a task's events one at a time, so that they need not all be in memory.
pub struct HistoryReader {
    tree: Tree,
    history: History,
    /// The frames whose output an attempt gave.
    results: Vec<FrameId>,
}

impl HistoryReader {
    pub fn begin(id: TaskId, salt: Salt, event: &Event) -> Result<Self, Error> {
        Ok(Self { tree: Tree::begin(id, salt, event)?, history: History::default(), results: Vec::new() })
    }

    pub fn apply(&mut self, event: Event) -> Result<(), Error> {
        self.tree.apply(&event)?;
        match event.data {
            EventData::AttemptFailed { failure, .. } if !matches!(failure.code, Code::Undelivered | Code::Parked) => {
                self.history.attempts.push((event.agent, None));
            }
            EventData::Ended { frame, outcome: Outcome::Succeeded(_), attempt: Some(_), .. } => {
                let latency = self.tree.task()[frame].job.as_ref().map(|job| event.time.since(job.assigned));
                self.history.attempts.push((event.agent, latency));
                self.results.push(frame);
            }
            EventData::Noted(detail) if event.kind == Rating::EVENT => {
                self.history.ratings.insert(event.actor, detail);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> History {
        let (reviews, handed_on) = (self.reviews(), self.handed_on());
        History { reviews, handed_on, critical: self.tree.critical_path().agents, ..self.history }
    }

    fn jobs(&self) -> impl Iterator<Item = FrameId> {
        let frames = self.tree.task().frames().iter().zip(0..);
        frames.filter(|(frame, _)| frame.job.is_some()).map(|(_, id)| FrameId(id))
    }

    fn reviews(&self) -> Vec<(Name, i64)> {
        let task = self.tree.task();
        let counted = (0..task.frames().len() as u32).map(FrameId).map(|id| (id, self.tree.reviews(id)));
        let mut reviews: BTreeMap<FrameId, (Name, i64)> =
            counted.filter(|(_, count)| *count > 0).map(|(id, count)| (id, (Name::default(), count as i64))).collect();
        for job in self.jobs() {
            for outer in task.outwards(job) {
                if let Some((author, _)) = reviews.get_mut(&outer).filter(|(author, _)| author.is_empty()) {
                    *author = task[job].agent();
                }
            }
        }
        reviews.into_values().collect()
    }

    /// Reviews and the drafts that they sent back are left out: a figure that a revision drops was meant to go.
    fn handed_on(&self) -> Vec<(Name, Payload)> {
        let (tree, task) = (&self.tree, self.tree.task());
        let is_kept = |id: &FrameId| !tree.is_set_aside_by_review(*id) && !task[*id].is_judge();
        let Some(last) = tree.last_begun(self.jobs().filter(is_kept)) else { return Vec::new() };
        let is_called = |id| task[id].child_call().is_some_and(|call| call.kind != ChildCallKind::Send);
        let is_upstream = |id: &FrameId| is_called(*id) || tree.precedes(*id, last);
        let given = self.results.iter().copied().filter(is_kept).filter(is_upstream);
        given.filter_map(|id| Some((task[id].agent(), task[id].outcome()?.output()?.clone()))).collect()
    }
}
