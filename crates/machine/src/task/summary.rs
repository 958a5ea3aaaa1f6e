//! The few facts about a task that are stored beside its events, so that it can be listed and woken without a replay.

use ripieno_core::{FrameId, LeaseOwner, Name, Payload, Priority, Time};
use serde::{Deserialize, Serialize};

use super::{Outcome, Queue, Submission, Task, event::is_default};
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvals: usize,
    /// The first few signals that it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signals: Vec<Name>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sleeps: bool,
    /// An agent or a tool is at work, and not only waiting on a child.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub busy: bool,
    /// A cached step waits for its twin.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows: bool,
    /// It has ended and its model calls are settled, so no event will follow.
    pub closed: bool,
    /// One of those that wait for a person asks a question, and not for an approval.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_question: bool,
    /// It is in a queue, and its turn has not come, or never did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handover: Option<Box<super::Handover>>,
}

/// What a task needs of the nodes. One that needs nothing can be forgotten until a command names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake_at: Option<Time>,
    /// The clock's skew when `wake_at` was set.
    #[serde(skip_serializing_if = "is_default")]
    pub skew: i64,
    /// A turn ran out of effort.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wants: Vec<Want>,
    #[serde(rename = "holders", skip_serializing_if = "Vec::is_empty")]
    pub lease_owners: Vec<LeaseOwner>,
    /// It waits there for its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<super::Place>,
}

/// The jobs that a task has in one [`Queue`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Want {
    pub agent: Name,
    /// Of the first of them.
    pub priority: Priority,
    pub count: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub schema: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub nested: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub large: bool,
    /// The agent has already worked for this task, or one of its attempts waits for these jobs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started: bool,
}

impl Want {
    pub fn queue(&self) -> Queue {
        let Self { agent, schema, version, nested, large, .. } = self.clone();
        Queue { agent, schema, version, nested, large }
    }
}

impl Needs {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Task {
    pub fn want(&self, queue: &Queue) -> Option<Want> {
        let jobs = self.queued.get(queue)?;
        let (priority, Queue { agent, schema, version, nested, large }) =
            (self[jobs.first()?.1].priority, queue.clone());
        let started = nested || self.served.contains(&agent);
        Some(Want { agent, priority, count: jobs.len(), schema, version, nested, large, started })
    }

    pub fn needs(&self) -> Needs {
        let timer = self.timers.first().map(|&(time, _)| time);
        let wake_at = timer.into_iter().chain(self.lookups.first().map(|_| self.look_at)).min();
        Needs {
            wake_at,
            skew: if wake_at.is_some() { self.skew } else { 0 },
            unfinished: !self.work.is_empty(),
            wants: self.queued.keys().filter_map(|queue| self.want(queue)).collect(),
            lease_owners: self.running.keys().cloned().collect(),
            place: self.submission.place.clone().filter(|_| self.is_held() && self[FrameId::ROOT].is_open()),
        }
    }

    /// It has ended and its model calls are settled.
    pub fn is_closed(&self) -> bool {
        !self[FrameId::ROOT].is_open() && self.open_calls == 0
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
            signals: self.inbox.awaited_names(),
            sleeps: self.inbox.has_sleepers(),
            busy: !self.tools.is_empty() || self.running.values().flatten().any(|&id| !self[id].is_blocked()),
            follows: !self.lookups.is_empty(),
            closed: self.is_closed(),
            has_question: self.has_question(),
            is_held: self.is_held(),
            handover: self.handover(),
        }
    }
}
