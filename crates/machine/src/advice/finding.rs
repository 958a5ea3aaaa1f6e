//! What is found, and the sums behind it.

use std::time::Duration;

use ripieno_core::{Amount, Name, TaskId};

const MAX_EXAMPLES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FindingKind {
    UnreadOutput,
    RepeatedCalls,
    CircularWork,
    CriticNeverObjects,
    CriticAlwaysObjects,
    RetriesNeverHelp,
    Bottleneck,
}

/// Its sentences have only names and numbers, and no task's content.
pub struct Finding {
    pub kind: FindingKind,
    pub step: Name,
    /// Empty if it is about no one agent.
    pub agent: Name,
    pub evidence: String,
    pub edit: String,
    pub cost: Cost,
}

/// The cases of something, summed. Those of one task are added together.
#[derive(Default)]
pub struct Cost {
    pub spent: Amount,
    pub time: Duration,
    /// The first few tasks.
    pub examples: Vec<TaskId>,
    pub(super) cases: i64,
    pub(super) tasks: i64,
    last: Option<TaskId>,
}

impl Cost {
    pub(super) fn add(&mut self, task: &TaskId, spent: Amount, time: Duration) {
        (self.cases, self.spent, self.time) = (self.cases + 1, self.spent + spent, self.time + time);
        if self.last.as_ref() != Some(task) {
            (self.tasks, self.last) = (self.tasks + 1, Some(task.clone()));
            if self.examples.len() < MAX_EXAMPLES && !self.examples.contains(task) {
                self.examples.push(task.clone());
            }
        }
    }
}

/// An agent in a step.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    pub step: Name,
    pub agent: Name,
}

impl Site {
    pub fn finding(self, kind: FindingKind, evidence: String, edit: String, cost: Cost) -> Finding {
        Finding { kind, step: self.step, agent: self.agent, evidence, edit, cost }
    }
}
