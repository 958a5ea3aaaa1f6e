//! Runs tasks: one commit loop that writes, and readers of what it wrote. It knows nothing of gRPC, HTTP or providers.
//!
//! [`Engine`] is the handle. A write becomes a command in a bounded queue. `commit_loop` drains the queue into one
//! transaction, in which `node` decides. Only after the commit do replies, assignments and the feed hear of it.

mod admission;
mod collaborate;
mod command;
mod commit_loop;
mod erasure;
pub mod feed;
mod link;
mod node;
mod plans;
mod provenance;
pub mod removal;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use ripieno_core::{AttemptId, CallId, Code, Error, Json, Limit, Limits, Name, TaskId};
use ripieno_machine::{
    ledger::{Budget, Scope},
    log::Cursors,
    rows::{KeyRow, PlanRow, TaskRow},
    task::{self, CallEnd},
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    admission::AgentCheck,
    collaborate::Acting,
    command::{Admitted, Author, ChildCall, MemoryOwner, NewTask, Payer, PlanSource, Reservation},
    erasure::{Erasure, ErasureScope},
    feed::{Feed, Live, LiveKind},
    link::{Answer, FromWorker, Hello, ToWorker},
    provenance::Rerun,
};
use self::{
    command::{Admin, Command, Reply},
    plans::PlanCache,
};
use crate::{
    store::{Driver, Identity, Store},
    telemetry::Telemetry,
};

/// Parsers and expressions recurse, to a bounded depth.
pub const STACK_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// What the operator's config says of the engine.
pub struct Settings {
    pub limits: Limits,
    pub lease: Duration,
    /// For each task whose plan has no budget.
    pub task_budget: Option<Limit>,
}

pub struct Shared {
    pub limits: Limits,
    task_budget: Option<Limit>,
    agent_check: OnceLock<Box<dyn AgentCheck>>,
    pub lease: Duration,
    pub store: Arc<dyn Driver>,
    pub identity: Identity,
    pub cursors: Cursors,
    pub feed: Feed,
    pub telemetry: Telemetry,
    /// Cancelled when the node begins to shut down. Streams and waits end then.
    pub stopping: CancellationToken,
    plans: PlanCache,
    pub served: link::Served,
    pub replayed: crate::query::Replayed,
    /// Held while many events are read at once, so that however many ask, they take one reader and one core.
    pub history_lock: tokio::sync::Mutex<()>,
    pub commands: mpsc::Sender<Command>,
    links: TaskTracker,
    writable: AtomicBool,
}

impl std::ops::Deref for Engine {
    type Target = Shared;
    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Engine {
    /// Returns once the node has joined the store and knows what work is open.
    pub async fn start(store: Store, settings: Settings, telemetry: Telemetry) -> Result<Self, Error> {
        let Settings { limits, lease, task_budget } = settings;
        let Store { reader, writer, signals, identity } = store;
        let (commands, queue) = mpsc::channel(limits.queued_commands.get() as usize);
        let (send, receive) = signals.map(|signals| (signals.send, signals.receive)).unzip();
        let engine = Self(Arc::new(Shared {
            limits,
            task_budget,
            agent_check: OnceLock::new(),
            lease,
            store: reader,
            cursors: Cursors { store: identity.name.clone() },
            identity,
            feed: Feed::new(send),
            telemetry,
            stopping: CancellationToken::new(),
            plans: PlanCache::default(),
            served: link::Served::default(),
            replayed: crate::query::Replayed::default(),
            history_lock: Default::default(),
            commands,
            links: TaskTracker::new(),
            writable: AtomicBool::new(false),
        }));
        commit_loop::spawn(engine.clone(), writer, queue, receive).await?;
        Ok(engine)
    }

    /// Commits what is queued and closes the store. Attempts keep their leases, for their workers to claim elsewhere.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.links.close();
        self.links.wait().await;
        _ = self.commands.send(Command::Stop).await;
        self.commands.closed().await;
    }

    /// Whether the node can serve requests now.
    pub async fn is_ready(&self) -> bool {
        let answers = async {
            tokio::time::timeout(Duration::from_secs(2), self.store.position())
                .await
                .is_ok_and(|position| position.is_ok())
        };
        !self.stopping.is_cancelled() && self.writable.load(Ordering::Relaxed) && answers.await
    }

    /// Refused at once if the queue is full.
    async fn try_send<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        if !self.writable.load(Ordering::Relaxed) {
            return Err(unavailable());
        }
        let (reply, answer) = oneshot::channel();
        self.commands.try_send(command(reply)).map_err(|error| match error {
            mpsc::error::TrySendError::Closed(_) => unavailable(),
            mpsc::error::TrySendError::Full(_) => {
                let message =
                    format!("{} requests are already queued (limits.queued_commands)", self.limits.queued_commands);
                Error::overloaded(message, Duration::from_millis(100))
            }
        })?;
        answer.await.map_err(|_| unavailable())?
    }

    /// Waits for room in the queue: for work that is already under way.
    async fn send<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).await.map_err(|_| unavailable())?;
        answer.await.map_err(|_| unavailable())?
    }

    /// Returns the task, and whether it is new.
    pub async fn submit(&self, request: NewTask) -> Result<(TaskRow, bool), Error> {
        let NewTask { id, plan, input, metadata, traceparent, actor, is_client } = request;
        let (program, version) = self.program_of(plan).await?;
        let (limits, schema) = (self.limits.clone(), program.plan.header.input_schema.clone());
        let input = offload(input.len() + if schema.is_some() { HEAVY } else { 0 }, move || {
            let input = limits.admit("the task's input", input, Code::InvalidInput)?;
            schema.map_or(Ok(()), |schema| {
                schema.require(&input, Code::InvalidInput, "the task's input does not match input_schema")
            })?;
            Ok(input)
        })
        .await?;
        let order =
            task::TaskInput { input, metadata, inheritance: None, traceparent, confined: is_client && version == 0 };
        self.start_task(command::Submit { id, program, version, order, actor, copy_of: None }).await
    }

    /// A task of that id that was submitted in the same way is joined.
    async fn start_task(&self, submit: command::Submit) -> Result<(TaskRow, bool), Error> {
        let (plan, version, actor) = (submit.program.plan.clone(), submit.version, submit.actor.clone());
        let (input, inherits) = (submit.order.input.clone(), submit.order.inheritance.is_some());
        // A request that is sent again joins its task, even if it would not be admitted now.
        if let Err(error) = self.admit(&submit).await
            && self.store.task(&submit.id).await?.is_none()
        {
            return Err(error);
        }
        let (row, created) = self.try_send(|reply| Command::Submit(Box::new(submit), reply)).await?;
        if !created {
            let first = &row.summary.submission;
            let same_name = version > 0 && first.plan_version > 0 && first.plan_name == plan.name;
            let differs = if first.owner != actor {
                Some("another key")
            } else if !same_name && first.plan.digest != row.head.salt.digest(&plan.text) {
                Some("another plan")
            } else if first.inheritance.is_some() != inherits {
                Some("another origin")
            } else if first.input.digest != row.head.salt.digest(&input) {
                // Clients space their JSON differently.
                let value = |json: &Json| serde_json::from_str::<serde_json::Value>(json.text()).ok();
                let stored = self.store.payload(&row.id, first.input.digest).await?;
                stored
                    .as_ref()
                    .and_then(value)
                    .is_none_or(|stored| Some(stored) != value(&input))
                    .then_some("another input")
            } else {
                None
            };
            if let Some(difference) = differs {
                return Err(Code::AlreadyExists
                    .error(format!("task {} already exists, submitted with {difference}; choose another id", row.id)));
            }
        }
        Ok((row, created))
    }

    pub async fn cancel(&self, id: TaskId, reason: String, actor: Name) -> Result<TaskRow, Error> {
        let reason = if reason.is_empty() { format!("cancelled by {actor}") } else { reason };
        self.decide(id, task::Command::Cancel { reason }, actor).await
    }

    async fn decide(&self, id: TaskId, command: task::Command, actor: Name) -> Result<TaskRow, Error> {
        self.try_send(|reply| Command::Decide(id, Box::new(command), actor, reply)).await
    }

    pub async fn reserve(&self, reservation: Reservation) -> Result<Admitted, Error> {
        self.try_send(|reply| Command::Reserve(Box::new(reservation), reply)).await
    }

    /// Does nothing if the hold is already settled, or was never taken.
    pub async fn settle(&self, id: CallId, end: CallEnd) -> Result<(), Error> {
        self.send(|reply| Command::Settle(id, Box::new(end), Some(reply))).await
    }

    pub async fn require_running(&self, attempt: AttemptId) -> Result<(), Error> {
        self.try_send(|reply| Command::Check(attempt, reply)).await
    }

    pub async fn put_plan(&self, text: String, actor: Name) -> Result<PlanRow, Error> {
        let (plan, _) = self.resolve(PlanSource::Text(text)).await?;
        if plan.name.is_empty() {
            return Err(Code::InvalidPlan.error("a plan needs a `name` to be stored under"));
        }
        self.try_send(|reply| Command::Admin(actor, Admin::PutPlan(plan, reply))).await
    }

    /// `None` goes back to the config's budget.
    pub async fn set_budget(&self, scope: Scope, budget: Option<Budget>, actor: Name) -> Result<(), Error> {
        self.try_send(|reply| Command::Admin(actor, Admin::SetBudget(scope, budget, reply))).await
    }

    /// With `replace`, a key of that name gets the new secret. Otherwise its name must be new.
    pub async fn create_key(&self, key: KeyRow, replace: bool, actor: Name) -> Result<KeyRow, Error> {
        self.try_send(|reply| Command::Admin(actor, Admin::CreateKey { key, replace, reply })).await
    }

    pub async fn revoke_key(&self, name: Name, actor: Name) -> Result<KeyRow, Error> {
        self.try_send(|reply| Command::Admin(actor, Admin::RevokeKey(name, reply))).await
    }
}

fn unavailable() -> Error {
    Code::Unavailable.error("the node cannot write to its database now; try again, on any node")
}

pub fn stopping() -> Error {
    Code::Unavailable.error("the node is shutting down; try again, on any node")
}

const HEAVY: usize = 32 << 10;

/// Does work on this many bytes where it holds up no other request. A little is quicker done here.
pub async fn offload<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    if bytes < HEAVY {
        work()
    } else {
        tokio::task::spawn_blocking(work).await.map_err(|error| Code::Internal.error(error.to_string()))?
    }
}
