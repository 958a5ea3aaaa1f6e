//! What can be asked of a node. Any command may be sent again if its commit was in doubt.

use std::{any::Any, collections::BTreeMap, marker::PhantomData, time::Duration};

use ripieno_core::{AttemptId, CallId, Error, FrameId, Json, Layer, LeaseOwner, Limit, Name, Payload, TaskId, Time};
use ripieno_plan::{Overlap, Program};

use super::{EndTrial, Handles, Past, PutPlan, StoredVersion};
use crate::{
    ledger::{Budget, Hold, Policy, Scope},
    log::Tombstone,
    plans::{PlanVersions, Trials},
    rows::{AgentRow, CopyKind, KeyRow, TaskRow},
    task::{self, CallEnd, JournalPlace, Journaled, Outcome, Queue, Report, Request, TaskInput, Version},
};

/// Each goes to the mailbox of the task that it is about, unless it says otherwise. `execute.rs` runs it.
pub enum Command {
    Submit {
        submit: Box<Submit>,
        reply: Reply<Submitted>,
    },
    /// For the commands that need nothing of the node but their task.
    Decide {
        command: Box<task::Command>,
        actor: Name,
        reply: Reply<TaskRow>,
    },
    /// Something that a running attempt asks for.
    Attempt {
        attempt: AttemptId,
        request: AttemptRequest,
    },
    /// Answers when a tool call has ended. There is no outcome if its whole task has.
    WatchToolCall {
        frame: FrameId,
        reply: Reply<ChildCallAnswer>,
    },
    /// A key writes to a task's own memory. Answered with the new version.
    PutMemory {
        key: Name,
        change: Box<task::Change>,
        reply: Reply<Written>,
    },
    /// A worker's result. The receipt is answered once the command is committed.
    Report {
        session: Session,
        attempt: AttemptId,
        report: Box<Report>,
        receipt: Option<Reply<()>>,
    },
    /// Lines of an attempt's log, as a list of strings. The receipt is answered once the command is committed.
    Log {
        attempt: AttemptId,
        lines: Json,
        receipt: Option<Reply<()>>,
    },
    /// These two go to [`TaskId::CALLS`] for a call outside any task. One that was in doubt is settled at no cost, and
    /// never sent again, which would hold twice.
    Reserve {
        reservation: Box<Reservation>,
        reply: Reply<Admitted>,
    },
    /// Does nothing, and answers false, if the hold is already settled or was never taken.
    Settle {
        call: CallId,
        end: Box<CallEnd>,
        reply: Option<Reply<bool>>,
    },
    Erase {
        actor: Name,
        reply: Reply<()>,
    },
    /// To the task that a schedule's run is to be.
    Fire {
        firing: Box<super::Firing>,
        reply: Reply<super::Fired>,
    },
    /// To the task of the attempt that publishes, or else to that of the first subscriber.
    Publish {
        publication: Box<super::Publication>,
        reply: Reply<super::Published>,
    },
    /// Nobody waits for these replies any more.
    Forget(Vec<RequestId>),
    /// To [`TaskId::ADMIN`].
    Admin {
        actor: Name,
        act: Admin,
    },

    // To `TaskId::NODE`.
    Connect {
        connect: Box<Connect>,
        reply: Reply<LeaseOwner>,
    },
    Drain(Session),
    /// These large inputs have left the node's memory.
    Sent {
        session: Session,
        attempts: Vec<AttemptId>,
    },
    Disconnect {
        session: Session,
        grace: Duration,
    },
    /// How many jobs wait for each agent, over all nodes.
    CountQueued(Reply<BTreeMap<Name, usize>>),

    // The node sends these to itself.
    Join(Box<Past>),
    Beat,
    /// Fires the task's timers, and goes on with its unfinished work.
    Tick,
    /// Another node has changed the task.
    Sync,
    /// A worker has come back, and the log says that it has attempts of this task.
    Reclaim(Session),
    /// Takes the task's attempts away from a worker that is gone.
    Lose(LeaseOwner),
    Unroute(Queue),
    /// A submission, with its id, is to answer this turn's question.
    AnswerWith {
        message: TaskId,
        submit: Box<Submit>,
        reply: Reply<Submitted>,
    },
    /// Starts a held task, if those before it in its queue have ended.
    TakeTurn,
    /// Cancels a task for a later one of its queue.
    Interrupt,
}

pub enum AttemptRequest {
    /// Fails unless the attempt is running.
    Check(Reply<()>),
    Note {
        kind: &'static str,
        detail: Json,
        reply: Reply<()>,
    },
    ForceReply {
        reason: task::ForcedBy,
        reply: Reply<()>,
    },
    /// Its timeout is to stand still for this long, as a model call of its waits in a queue.
    Extend {
        wait: Duration,
        reply: Reply<()>,
    },
    /// The reply waits for as long as the child is open. The receipt is answered once the command is committed.
    ChildCall {
        request: Box<Request>,
        reply: Reply<ChildCallAnswer>,
        receipt: Reply<()>,
    },
    GetMemory {
        layer: Layer,
        key: Name,
        /// `None` keeps it out of the journal.
        journaled: Option<Journaled>,
        reply: Reply<Option<MemoryValue>>,
    },
    BeginQuery {
        query: Box<task::MemoryQuery>,
        reply: Reply<super::QuerySource>,
    },
    /// Answered with the matches that the attempt may be told of.
    EndQuery {
        query: Box<task::MemoryQuery>,
        matches: Vec<task::Match>,
        reply: Reply<Vec<task::Match>>,
    },
    GetResult {
        place: JournalPlace,
        reply: Reply<Option<task::RecordedResult>>,
    },
    RecordResult {
        place: JournalPlace,
        value: Json,
        failed: bool,
        reply: Reply<()>,
    },
    /// Whether a recorded answer that has been held for this long is to be given now.
    IsAnswerDue {
        outstanding: task::Outstanding,
        held: Duration,
        reply: Reply<bool>,
    },
    /// `scopes` are the budgets above the attempt that lie outside its task.
    RemainingBudget {
        place: JournalPlace,
        scopes: Vec<(Scope, Policy)>,
        reply: Reply<Limit>,
    },
    Abandon {
        request_id: Name,
        reply: Reply<()>,
    },
    PutMemory {
        change: Box<task::Change>,
        reply: Reply<Written>,
    },
}

pub enum Admin {
    PutPlan(PutPlan, Reply<StoredVersion>),
    EndTrial(EndTrial, Reply<PlanVersions>),
    /// `None` goes back to the config's budget.
    SetBudget {
        scope: Scope,
        budget: Option<Budget>,
        reply: Reply<()>,
    },
    /// With `replace`, a key of that name gets the new secret. Otherwise its name must be new.
    CreateKey {
        key: Box<KeyRow>,
        replace: bool,
        reply: Reply<KeyRow>,
    },
    RevokeKey(Name, Reply<KeyRow>),
    PauseTriggers {
        plan: Name,
        paused: bool,
        reply: Reply<crate::triggers::TriggerRow>,
    },
    PutKnowledge {
        space: Name,
        change: Box<task::Change>,
        reply: Reply<Written>,
    },
    EraseKnowledge(Vec<Version>, Reply<()>),
    ExpireKnowledge(Vec<Version>, Reply<()>),
    /// Answered with whether it was done.
    Forget(Box<super::Forgetting>, Reply<bool>),
    Introduce(Box<super::Introduction>, Reply<super::Handles>),
    Checkpoint(Reply<Checkpointed>),
    /// Passes over a chain that has gone on since its tombstone was made. Answered with how many it took.
    Prune(Vec<Tombstone>, Reply<usize>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(pub u64);

/// Names a request, and the type of its answer.
pub struct Reply<T>(pub RequestId, PhantomData<fn() -> T>);

/// An answer on its way. Only the [`Reply`] that it was made for can open it.
pub struct Response(Box<dyn Any + Send>);

impl<T> Clone for Reply<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Reply<T> {}

impl<T: Send + 'static> Reply<T> {
    pub fn new(request: RequestId) -> Self {
        Self(request, PhantomData)
    }

    pub(super) fn wrap(self, answer: T) -> Response {
        Response(Box::new(answer))
    }

    pub fn open(self, response: Response) -> T {
        *response.0.downcast().expect("a request has one type of answer")
    }
}

#[derive(Clone)]
pub struct Submit {
    pub program: Program,
    /// Zero for a plan that is not stored.
    pub version: i64,
    pub input: TaskInput,
    pub actor: Name,
    /// The task that a fork or a replay takes its content from.
    pub copy_of: Option<(TaskId, CopyKind)>,
    pub queue: Option<Enqueue>,
}

/// The keyed queue that a task joins.
#[derive(Clone)]
pub enum Enqueue {
    /// That of the conversation which it names.
    Turn {
        /// Why the input can start no task. It may still answer a question.
        refusal: Option<Error>,
        /// Those that the turn takes part in, as the later turns then do.
        trials: Trials,
        /// Set for a token's message, which must not bring back names that were forgotten while it was on its way.
        handles: Option<Handles>,
    },
    Named {
        id: Name,
        overlap: Overlap,
    },
}

pub struct Submitted {
    pub task: TaskRow,
    /// Otherwise a task of that id was there already.
    pub created: bool,
}

/// What has come of an attempt's request for a child.
pub enum ChildCallAnswer {
    /// A message that nobody waits for has no outcome yet. The outcome's content may have to be fetched.
    Done {
        step: Name,
        outcome: Option<Outcome>,
    },
    /// As `Done`, once [`AttemptRequest::IsAnswerDue`] says so.
    Early(Box<ChildCallAnswer>, task::Outstanding),
    /// Whoever asked is to call the tool, answer the frame, and ask again.
    CallTool(task::ToolInvocation),
    AskAgain,
    /// The attempt has yet to catch up with its journal. Ask again shortly.
    Held(Box<Request>),
}

/// What has come of a write to memory.
pub struct Written {
    pub version: i64,
    /// False if the key had this value already, and the write asked to change nothing then.
    pub is_new: bool,
}

impl Written {
    pub(super) fn new(version: i64) -> Self {
        Self { version, is_new: true }
    }

    pub(super) fn unchanged(version: i64) -> Self {
        Self { version, is_new: false }
    }
}

pub struct MemoryValue {
    /// Its content may have to be fetched.
    pub value: Payload,
    pub version: i64,
}

pub struct Checkpointed {
    pub position: i64,
    pub time: Time,
}

/// One stream of a worker. The serial number tells it from that worker's earlier and later ones.
#[derive(Clone, Debug)]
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
    /// Those that it says it has.
    pub attempts: Vec<AttemptId>,
    pub drain: bool,
}

/// Who makes a model call.
#[derive(Clone, Debug)]
pub struct Payer {
    /// With its agent. `None` outside any task.
    pub attempt: Option<(AttemptId, Name)>,
    /// The key that makes the call, or that submitted its task.
    pub owner: Name,
}

impl Payer {
    /// Where the commands about its calls go.
    pub fn mailbox(&self) -> TaskId {
        self.attempt.as_ref().map_or(TaskId::CALLS, |(attempt, _)| attempt.task.clone())
    }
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
    pub place: JournalPlace,
    /// Whether the request may be stored.
    pub record: bool,
    /// Other calls wait in this queue, so this one is to be refused or sent there, but not admitted.
    pub behind: Option<String>,
}

pub enum Admitted {
    /// `position` is that of its `call.started`.
    Held { position: i64, step: Name },
    /// If it is outstanding, the caller gets it once [`AttemptRequest::IsAnswerDue`] says so.
    Recorded(Payload, Option<task::Outstanding>),
    /// As [`task::Admission::Refused`].
    Refused { message: Payload, status: Option<u16> },
    /// Ask again when a call has settled, or after the delay.
    Wait { queue: String, delay: Option<Duration> },
}
