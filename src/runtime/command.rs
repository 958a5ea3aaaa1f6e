//! What can be asked of the commit loop. Any command may be sent again if its commit was in doubt.

use std::{sync::Arc, time::Duration};

use ripieno_core::{AttemptId, CallId, Error, FrameId, Json, Layer, LeaseOwner, Name, Payload, TaskId, TraceParent};
use ripieno_machine::{
    ledger::{Budget, Hold, Policy, Scope},
    rows::{AgentRow, ApprovalRow, CopyKind, KeyRow, PlanRow, TaskRow},
    task::{self, CallEnd, Change, Outcome, Report, Request},
};
use ripieno_plan::{Plan, Program};
use tokio::sync::{mpsc, oneshot};

use super::{link::Delivery, removal::Act};

/// Dropping it tells the caller that the node is unavailable.
pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Command {
    Submit(Box<Submit>, Reply<(TaskRow, bool)>),
    /// With its actor. It needs nothing of the node but its task.
    Decide(TaskId, Box<task::Command>, Name, Reply<TaskRow>),
    ChildCall(AttemptId, Box<Request>, Reply<ChildCall>),
    /// Answers when a tool call has ended. There is no outcome if its whole task has.
    WatchToolCall(TaskId, FrameId, Reply<ChildCall>),
    /// The value and version of a key of memory.
    GetMemory(AttemptId, Layer, Name, Reply<Option<(Json, i64)>>),
    PutMemory(Box<PutMemory>, Reply<i64>),
    /// Takes the approvals that are due to be announced, and keeps other nodes off them for this long.
    ClaimAnnouncements(Duration, Reply<Vec<ApprovalRow>>),
    /// When the approval at a position is to be announced again. `None` is never.
    Announced(i64, Option<Duration>, Reply<()>),
    Tick(TaskId),
    Connect(Box<Connect>, Reply<LeaseOwner>),
    Results(Session, Vec<(AttemptId, Report)>),
    Drain(Session),
    /// The worker has this long to come back.
    Disconnect(Session, Duration),
    /// Takes a task's attempts away from a worker that is gone.
    Lose(TaskId, LeaseOwner),
    Check(AttemptId, Reply<()>),
    Reserve(Box<Reservation>, Reply<Admitted>),
    Settle(CallId, Box<CallEnd>, Option<Reply<()>>),
    /// With its actor.
    Admin(Name, Admin),
    Stop,
}

/// What has come of an attempt's request.
pub enum ChildCall {
    /// With its step. A message that nobody waits for has no outcome yet.
    Done(Name, Option<Outcome>),
    /// Whoever asked is to call the tool with these arguments, answer the frame, and ask again.
    Call(FrameId, Json),
    AskAgain,
}

pub struct PutMemory {
    pub author: Author,
    pub change: Change,
}

pub enum Author {
    /// With its agent.
    Attempt(AttemptId, Name),
    Key(Name, MemoryOwner),
}

/// Whose memory.
#[derive(Clone)]
pub enum MemoryOwner {
    Task(TaskId),
    Space(Name),
}

pub enum Admin {
    PutPlan(Arc<Plan>, Reply<PlanRow>),
    SetBudget(Scope, Option<Budget>, Reply<()>),
    CreateKey { key: KeyRow, replace: bool, reply: Reply<KeyRow> },
    RevokeKey(Name, Reply<KeyRow>),
    Audit(Act),
}

pub enum PlanSource {
    Text(String),
    Stored(Name),
}

pub struct NewTask {
    pub id: TaskId,
    pub plan: PlanSource,
    /// Not yet known to be JSON.
    pub input: String,
    pub metadata: Option<Json>,
    pub traceparent: Option<TraceParent>,
    pub actor: Name,
    /// The actor has the role `client`, and not an admin's rights.
    pub is_client: bool,
}

pub struct Submit {
    pub id: TaskId,
    pub program: Program,
    pub version: i64,
    pub order: task::TaskInput,
    pub actor: Name,
    /// The task that a fork or a replay takes its content from.
    pub copy_of: Option<(TaskId, CopyKind)>,
}

/// One stream of a worker. The serial number tells it from that worker's earlier and later ones.
#[derive(Clone)]
pub struct Session {
    pub lease_owner: LeaseOwner,
    pub serial: u64,
}

pub struct Connect {
    pub key: Name,
    pub worker: Name,
    pub serial: u64,
    pub name: String,
    pub agents: Vec<AgentRow>,
    pub attempts: Vec<AttemptId>,
    pub drain: bool,
    pub outbox: mpsc::UnboundedSender<Delivery>,
}

/// Who makes a model call.
#[derive(Clone, Debug)]
pub struct Payer {
    /// With its agent. `None` outside any task.
    pub attempt: Option<(AttemptId, Name)>,
    /// The key that makes the call, or that submitted its task.
    pub owner: Name,
}

#[derive(Clone)]
pub struct Reservation {
    pub id: CallId,
    pub payer: Payer,
    pub model: Name,
    pub provider: Name,
    pub embeds: bool,
    pub hold: Hold,
    pub scopes: Vec<(Scope, Policy)>,
    pub request: Json,
    /// Whether the request may be stored.
    pub record: bool,
    /// Other calls wait in this line, so this one is to be refused or sent there, but not admitted.
    pub behind: Option<String>,
}

pub enum Admitted {
    /// With the position of its `call.started`, and its step.
    Held(i64, Name),
    Recorded(Payload),
    /// Ask again when a call has settled, or after the delay.
    Wait {
        line: String,
        delay: Option<Duration>,
    },
}
