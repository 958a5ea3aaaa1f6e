//! A compiled plan. A step is a nest of ops, one for each of its keys that has a life of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexMap;
use ripieno_core::{Json, Limit, Limits, Name, Priority};
use serde::{Deserialize, Serialize};

use super::{Header, Problem, Schema, StepUses, Template};

#[derive(Debug)]
pub struct Plan {
    pub name: Name,
    pub description: String,
    /// The source, as a JSON string. A task stores this and compiles it again after a restart.
    pub text: Json,
    pub header: Arc<Header>,
    /// A group, with the plan's header, budget and timeout.
    pub root: Arc<Op>,
    /// The stored plans that its steps run.
    pub uses: BTreeSet<Name>,
    /// The tools that its `tool` steps call.
    pub tools: BTreeSet<Name>,
    /// The models on which its supervisors may define agents.
    pub supervisor_models: BTreeSet<Name>,
    /// The spaces and keys of knowledge that its expressions read.
    pub knowledge: BTreeSet<(Name, Name)>,
    /// Empty if it was compiled only to load a task.
    pub triggers: Vec<crate::Trigger>,
    /// In the order of the text. Empty if it was compiled only to load a task.
    pub warnings: Vec<Problem>,
}

/// A plan with every stored plan that it reaches, as they stood when its task began.
#[derive(Clone, Debug)]
pub struct Program {
    pub plan: Arc<Plan>,
    pub library: BTreeMap<Name, Arc<Plan>>,
}

impl Program {
    pub fn plans(&self) -> impl Iterator<Item = &Arc<Plan>> {
        [&self.plan].into_iter().chain(self.library.values())
    }
}

#[derive(Debug)]
pub struct Op {
    pub kind: Kind,
    /// `None` if it takes none, or is given one by the op that it is part of.
    pub input: Option<Template>,
    pub budget: Option<Limit>,
    /// For an agent, of each attempt. Otherwise of the whole.
    pub timeout: Option<Duration>,
    pub output_schema: Option<Arc<Schema>>,
    /// For the agents inside it.
    pub grounded: Option<Grounded>,
    /// The agent that checks their sentences.
    pub judge: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(ascii_case_insensitive)]
pub enum Grounded {
    Mark,
    Strict,
}

impl From<Kind> for Op {
    fn from(kind: Kind) -> Self {
        Self { kind, input: None, budget: None, timeout: None, output_schema: None, grounded: None, judge: None }
    }
}

#[derive(Debug)]
pub enum Kind {
    // The primitives.
    Agent(Arc<AgentCall>),
    Value(Template),
    Wait(Wait),
    /// Takes the oldest unread signal of this name.
    Signal(Template),
    /// For this duration.
    Sleep(Template),
    /// Succeeds at the deadline that it is opened with.
    Pause,
    /// Asks the store for an output no older than this.
    Lookup(Duration),

    // Ways of putting them together.
    Group(Group),
    ForEach(ForEach),
    Stored(Stored),
    Finish(Finish),
    Fallback(Fallback),
    Cache(Cache),
    Repeat(Repeat),
    Retry(Retry),
    Review(Review),
    Vote(Vote),
    Debate(Debate),
    Supervise(Supervise),
    Blackboard(Blackboard),
}

#[derive(Debug)]
pub struct AgentCall {
    pub agent: Template,
    /// Empty unless it is a `tool` step. Its agent is then the tool in code, or else [`AgentCall::PLAN`].
    pub tool: Name,
    /// `None` leaves it to the agent.
    pub retries: Option<u32>,
    pub backoff: Duration,
}

/// The name of an MCP server's tool has a dot, and only those are matched by patterns.
pub fn is_code_tool(name: &str) -> bool {
    !name.contains(['.', '*'])
}

impl AgentCall {
    /// The built-in agent that makes the calls of `tool` steps to MCP servers. Its grants are those of all plans.
    pub const PLAN: Name = Name::new_static("@plan");
    pub const RETRIES: u32 = 2;
    pub const BACKOFF: Duration = Duration::from_secs(1);
    pub const TIMEOUT: Duration = Duration::from_secs(600);

    /// For a job that is no step of a plan, whose agent is named when it opens.
    pub fn unplanned() -> Self {
        Self { agent: Template::Constant(Json::null()), tool: Name::default(), retries: None, backoff: Self::BACKOFF }
    }
}

/// A wait for a person.
#[derive(Debug)]
pub struct Wait {
    pub about: About,
    /// `None` asks about the failure beside it.
    pub question: Option<Template>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum About {
    Step,
    Failure,
    Tool,
    /// The task's owner may answer it. The others are for an approver.
    Question,
    /// What a handler wants approved.
    Handler,
}

#[derive(Debug, Default)]
pub struct Group {
    /// In the order of the text. A step's place here is its slot in the log.
    pub steps: IndexMap<Name, Step>,
    pub output: Option<Template>,
    pub output_uses: StepUses,
    /// Set if it is a whole plan. No expression inside sees past it.
    pub header: Option<Arc<Header>>,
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
    pub kind: StepKind,
    /// Of its own keys, without those of the steps inside it.
    pub uses: StepUses,
}

/// As far as approvals treat kinds of step differently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepKind {
    Approval,
    Group,
    Value,
    Other,
}

/// Its input is the list.
#[derive(Debug)]
pub struct ForEach {
    pub concurrency: Option<u32>,
    pub body: Arc<Op>,
}

/// A stored plan, by its name in the task's library.
#[derive(Debug)]
pub struct Stored(pub Name);

#[derive(Debug)]
pub struct Finish {
    pub body: Arc<Op>,
    pub when: Option<Template>,
    /// `None` is the step's own.
    pub output: Option<Template>,
    pub uses: StepUses,
}

/// `on_failure`.
#[derive(Debug)]
pub struct Fallback {
    pub body: Arc<Op>,
    pub remedies: Vec<Arc<Op>>,
    /// Whether the task goes on if they all fail.
    pub tolerates: bool,
    /// The step has a `repeat`, so a remedy's input is that of its first round.
    pub repeats: bool,
}

#[derive(Debug)]
pub struct Cache {
    /// Its input is all that the output depends on.
    pub lookup: Arc<Op>,
    pub body: Arc<Op>,
    pub repeats: bool,
    /// The input alone decides the output, so tasks share it whatever their metadata.
    pub shared: bool,
    /// Its rounds read `memory` or `task`, which the lookup's input does not cover.
    pub reads_task_state: bool,
}

#[derive(Debug)]
pub struct Repeat {
    pub body: Arc<Op>,
    /// `None` runs every round.
    pub until: Option<Template>,
    pub max: u32,
}

/// Further tries of something that is not an agent, which counts its own attempts.
#[derive(Debug)]
pub struct Retry {
    pub retries: u32,
    pub backoff: Duration,
    pub body: Arc<Op>,
    pub pause: Arc<Op>,
}

#[derive(Debug)]
pub struct Review {
    pub body: Arc<Op>,
    pub critic: Arc<Op>,
    /// A map from names to descriptions, a list of names, or null.
    pub checklist: Json,
    pub max_rounds: u32,
}

#[derive(Debug)]
pub struct Vote {
    pub voters: Vec<Arc<Op>>,
    pub by: Option<Template>,
    pub quorum: u32,
    /// Without its schema, which depends on the ballots.
    pub judge: Option<Arc<Op>>,
}

#[derive(Debug)]
pub struct Debate {
    pub speakers: Vec<Arc<Op>>,
    pub judge: Arc<Op>,
    /// The same agent, who now has to decide.
    pub final_judge: Arc<Op>,
    pub max_rounds: u32,
}

#[derive(Debug)]
pub struct Supervise {
    pub supervisor: Arc<Op>,
    pub allow: Vec<Name>,
    /// For the roles that it may define.
    pub models: Vec<Name>,
    pub max_rounds: u32,
    pub limits: Limits,
}

#[derive(Debug)]
pub struct Blackboard {
    /// Each with its `when`.
    pub agents: Vec<(Arc<Op>, Option<Template>)>,
    /// `None` ends when nobody can act.
    pub until: Option<Template>,
    pub max_turns: u32,
}
