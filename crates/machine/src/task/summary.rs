//! The few facts about a task that are stored beside its events, so that it can be listed and woken without a replay.

use std::collections::BTreeSet;

use ripieno_core::{FrameId, LeaseOwner, Name, Payload, Priority, Time};
use serde::{Deserialize, Serialize};

use super::{Outcome, Submission, Task, routed_line, split_line};
use crate::ledger::Balance;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub submission: Submission,
    pub created: Time,
    pub end: Option<(Time, Outcome)>,
    /// As [`super::Origin::unsupported`], for the output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsupported: Option<Payload>,
    pub balance: Balance,
    pub needs: Needs,
    /// The first few steps that wait for a person, and how many do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub approvals: usize,
    /// An agent or a tool is at work, and not only waiting on a child.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub busy: bool,
    /// A cached step waits for its twin.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows: bool,
    /// It has ended and its model calls are settled, so no event will follow.
    pub closed: bool,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// What a task needs of the nodes. One that needs nothing can be forgotten until a command names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake_at: Option<Time>,
    /// A turn ran out of effort.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wants: Vec<Want>,
    #[serde(rename = "holders", skip_serializing_if = "Vec::is_empty")]
    pub lease_owners: Vec<LeaseOwner>,
}

/// Jobs that wait for slots of one agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Want {
    pub agent: Name,
    /// Of the first in line.
    pub priority: Priority,
    pub count: usize,
    /// Set if only the workers that registered this input schema will do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Name>,
}

impl Want {
    pub fn line(&self) -> Name {
        self.schema.as_ref().map_or_else(|| self.agent.clone(), |schema| routed_line(&self.agent, schema))
    }
}

impl Needs {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Task {
    pub fn wanted(&self, agent: &str) -> Option<Priority> {
        self.queued.get(agent)?.first().map(|&(_, frame)| self[frame].priority)
    }

    pub fn needs(&self) -> Needs {
        let want = |(line, queue): (&Name, &BTreeSet<_>)| {
            let (agent, schema) = split_line(line);
            let schema = schema.map(Name::new);
            Some(Want { agent: agent.into(), priority: self.wanted(line)?, count: queue.len(), schema })
        };
        Needs {
            wake_at: self
                .timers
                .first()
                .map(|&(time, _)| time)
                .into_iter()
                .chain(self.lookups.first().map(|_| self.look_at))
                .min(),
            unfinished: !self.work.is_empty(),
            wants: self.queued.iter().filter_map(want).collect(),
            lease_owners: self.running.keys().cloned().collect(),
        }
    }

    pub fn summary(&self) -> Summary {
        let root = &self[FrameId::ROOT];
        Summary {
            submission: self.submission.clone(),
            created: root.opened,
            end: root.end.clone(),
            unsupported: root.output_origin.unsupported.as_deref().cloned(),
            balance: root.balance,
            needs: self.needs(),
            asks: self.waits.iter().take(5).map(|&id| self[id].step.clone()).collect(),
            approvals: self.waits.len(),
            busy: !self.tools.is_empty() || self.running.values().flatten().any(|&id| !self[id].is_blocked()),
            follows: !self.lookups.is_empty(),
            closed: !root.is_open() && self.open_calls == 0,
        }
    }
}
