//! A compiled plan. A step is a nest of ops, one for each of its keys that has a life of its own.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;

use super::{Schema, Template};
use crate::types::{Json, Limit, Name, Priority};

#[derive(Debug)]
pub struct Plan {
    pub name: Name,
    pub description: String,
    /// The source, as a JSON string. A task stores this and compiles it again after a restart.
    pub text: Json,
    pub input_schema: Option<Arc<Schema>>,
    /// A group, with the plan's budget and timeout.
    pub root: Arc<Op>,
}

#[derive(Debug)]
pub struct Op {
    pub kind: Kind,
    pub budget: Option<Limit>,
    /// For an agent, of each attempt. Otherwise of the whole.
    pub timeout: Option<Duration>,
    pub output_schema: Option<Arc<Schema>>,
}

impl From<Kind> for Op {
    fn from(kind: Kind) -> Self {
        Self { kind, budget: None, timeout: None, output_schema: None }
    }
}

#[derive(Debug)]
pub enum Kind {
    Agent(AgentCall),
    Value(Template),
    /// Succeeds at the deadline that it is opened with.
    Pause,
    Group(Group),
    ForEach(ForEach),
    Retry(Retry),
}

#[derive(Debug)]
pub struct AgentCall {
    pub agent: Template,
    pub input: Template,
    /// `None` leaves it to the agent.
    pub retries: Option<u32>,
    pub backoff: Duration,
}

impl AgentCall {
    pub const RETRIES: u32 = 2;
    pub const BACKOFF: Duration = Duration::from_secs(1);
    pub const TIMEOUT: Duration = Duration::from_secs(600);
}

#[derive(Debug)]
pub struct Group {
    /// In the order of the text. A step's place here is its slot in the log.
    pub steps: IndexMap<Name, Step>,
    pub output: Option<Template>,
}

#[derive(Debug)]
pub struct Step {
    pub op: Arc<Op>,
    pub when: Option<Template>,
    /// `None` takes the priority of whatever it is inside.
    pub priority: Option<Priority>,
    /// Every step that it reads or comes after, in this group or further out.
    pub reads: Vec<Name>,
    /// The slots of those that are in this group.
    pub needs: Vec<u32>,
    /// The slots of the steps that need this one.
    pub dependents: Vec<u32>,
}

#[derive(Debug)]
pub struct ForEach {
    pub list: Template,
    pub concurrency: Option<u32>,
    pub body: Arc<Op>,
}

/// Further tries of something that is not an agent, which counts its own attempts.
#[derive(Debug)]
pub struct Retry {
    pub retries: u32,
    pub backoff: Duration,
    pub body: Arc<Op>,
    pub pause: Arc<Op>,
}
