//! Runs the node of `ripieno_machine` against a store, threads and clocks. It knows nothing of gRPC, HTTP or providers.
//!
//! [`Engine`] is the handle. A write becomes a command for `writer`, which has the node decide and then commits. Only
//! after the commit do replies, assignments and the feed hear of it.

mod admin;
mod admission;
mod calls;
mod chores;
mod clock;
mod collaborate;
mod drafts;
mod erasure;
pub mod feed;
mod files;
mod forgetting;
mod isolation;
mod journal;
mod link;
mod loader;
mod plans;
mod pool;
mod provenance;
mod removal;
mod requests;
mod run;
mod schedules;
mod search;
mod submit;
mod topics;
mod trials;
mod writer;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use ripieno_core::{CallId, Code, Error, Limit, Limits, Name, TaskId};
pub use ripieno_machine::node::{Admitted, ChildCallAnswer, Payer, Reservation, ToWorker};
use ripieno_machine::{log::Cursors, node::Command};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    admission::AgentCheck,
    collaborate::{Acting, Author, MemoryOwner},
    drafts::DraftKey,
    erasure::{Erasure, ErasureScope},
    feed::{Feed, Live, LiveKind},
    files::{FileUser, FileWrite, Giver, Written},
    forgetting::Subject,
    isolation::NewIsolation,
    link::{Answer, FromWorker, Hello, Outgoing},
    plans::{PlanSource, Versioned},
    provenance::Rerun,
    search::{KeyRange, Search},
    submit::NewTask,
    topics::NewMessage,
};
use self::{clock::SteadyClock, plans::PlanCache, pool::Pool, requests::Message};
use crate::{
    byte_budget::ByteBudget,
    store::{Driver, Encoder, Identity, Signal, Store},
    telemetry::Telemetry,
};

/// Parsers and expressions recurse, to a bounded depth.
pub const STACK_BYTES: usize = 16 << 20;
/// Of the content in commands that are not yet committed, and of the large inputs on their way to workers.
const QUEUED_BYTES: u32 = 48 << 20;
const TRANSIT_BYTES: u32 = 64 << 20;
/// An input is held as text, as a message and as a frame.
const TRANSIT_COPIES: usize = 3;
/// Of the files in prompt agents' model calls, each of which is in its message, its request and what is sent.
const ATTACHMENT_BYTES: u32 = 96 << 20;
const ATTACHMENT_COPIES: usize = 4;

#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// What the operator's config says of the engine.
pub struct Settings {
    pub limits: Limits,
    pub lease: Duration,
    pub suspend_after: Duration,
    /// For each task whose plan has no budget.
    pub task_budget: Option<Limit>,
    /// The webhook is to hear of the end of each task.
    pub announces_ends: bool,
}

pub struct Shared {
    pub limits: Limits,
    task_budget: Option<Limit>,
    suspend_after: Duration,
    announces_ends: bool,
    agent_check: OnceLock<Box<dyn AgentCheck>>,
    pub lease: Duration,
    pub store: Arc<dyn Driver>,
    pub identity: Identity,
    pub cursors: Cursors,
    pub feed: Feed,
    pub telemetry: Telemetry,
    pub clock: SteadyClock,
    /// Cancelled when the node begins to shut down. Streams and waits end then.
    pub stopping: CancellationToken,
    plans: PlanCache,
    indexer: search::Indexer,
    pub served: link::Served,
    pub replayed: crate::query::Replayed,
    /// Held while many events are read at once, so that however many ask, they take one reader and one core.
    pub history_lock: tokio::sync::Mutex<()>,
    messages: mpsc::UnboundedSender<Message>,
    queue_places: Arc<Semaphore>,
    queued_bytes: ByteBudget,
    transit_bytes: ByteBudget,
    pub attachment_bytes: ByteBudget,
    pool: Pool,
    /// That of the node's current run.
    encoder: Mutex<Arc<Encoder>>,
    /// The model calls that may have a hold, each with its mailbox.
    calls: Mutex<HashMap<CallId, TaskId>>,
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
        let Settings { limits, lease, suspend_after, task_budget, announces_ends } = settings;
        let Store { reader, writer, signals, identity } = store;
        let (messages, queue) = mpsc::unbounded_channel();
        let (send, receive) = signals.map(|signals| (signals.send, signals.receive)).unzip();
        let engine = Self(Arc::new(Shared {
            queue_places: Arc::new(Semaphore::new(limits.queued_commands.get() as usize)),
            limits,
            task_budget,
            suspend_after,
            announces_ends,
            agent_check: OnceLock::new(),
            lease,
            store: reader,
            cursors: Cursors { store: identity.name.clone() },
            identity,
            feed: Feed::new(send),
            telemetry,
            clock: SteadyClock::default(),
            stopping: CancellationToken::new(),
            plans: PlanCache::default(),
            indexer: search::Indexer::default(),
            served: link::Served::default(),
            replayed: crate::query::Replayed::default(),
            history_lock: Default::default(),
            messages,
            queued_bytes: ByteBudget::new(QUEUED_BYTES, 1),
            transit_bytes: ByteBudget::new(TRANSIT_BYTES, TRANSIT_COPIES),
            attachment_bytes: ByteBudget::new(ATTACHMENT_BYTES, ATTACHMENT_COPIES),
            pool: Pool::default(),
            encoder: Mutex::default(),
            calls: Mutex::default(),
            links: TaskTracker::new(),
            writable: AtomicBool::new(false),
        }));
        receive.map(|signals| tokio::spawn(engine.clone().relay(signals)));
        writer::spawn(engine.clone(), writer, queue).await?;
        Ok(engine)
    }

    async fn relay(self, mut signals: mpsc::Receiver<Signal>) {
        while let Some(signal) = signals.recv().await {
            match signal {
                Signal::Committed => _ = self.messages.send(Message::OthersCommitted),
                Signal::Live(text) => self.feed.hear(&text),
            }
        }
    }

    /// Commits what is queued and closes the store. Attempts keep their leases, for their workers to claim elsewhere.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.links.close();
        self.links.wait().await;
        // It is answered behind the links' last commands.
        _ = self.queued_steps().await;
        _ = self.messages.send(Message::Stop);
        self.messages.closed().await;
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

    /// How many steps wait for each agent, over all nodes.
    pub async fn queued_steps(&self) -> Result<BTreeMap<Name, usize>, Error> {
        self.await_answer(TaskId::NODE, None, Command::CountQueued).await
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
