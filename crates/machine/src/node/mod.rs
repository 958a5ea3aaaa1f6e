//! One run of a node: everything that it decides. `docs/architecture.md` states the contract under which it is called.

mod action;
mod admin;
mod answers;
mod batch;
mod calls;
mod clock;
mod command;
mod decide;
mod dispatch;
mod evaluation;
mod execute;
mod idle;
mod journal;
mod knowledge;
mod liveness;
mod loaded;
mod mailboxes;
mod memory;
mod memory_queries;
mod plans;
mod queues;
mod record;
mod removal;
mod scheduler;
mod sessions;
mod step_cache;
mod subjects;
mod submit;
mod tables;
mod task_cache;
mod transaction;
mod triggers;
mod waiters;
mod workers;

use std::{
    collections::{BTreeSet, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use ripieno_core::{CallId, ContentSource, Error, Limit, Limits, Moment, NodeId, TaskId, Time, TraceParent};

pub use self::{
    action::{Action, Delivery, Grant, News, SuspensionOffer, ToWorker},
    batch::{Batch, KnowledgeChanges, QueueChanges, Removal, Removals},
    clock::{Clock, Reading, StoredClock},
    command::*,
    evaluation::{Evaluated, Evaluation},
    loaded::{Load, Loaded, LoadedTask, Replay},
    memory_queries::{PastSpace, QuerySource},
    plans::{EndTrial, NewTrial, PutPlan, StoredVersion},
    subjects::{Forgetting, Handles, Introduction},
    tables::{PastKey, Reads, Rows},
    task_cache::MANY_EVENTS,
    triggers::{Fired, Firing, Publication, Published, Subscriber, SubscriberResult, Triggered},
};
use self::{
    calls::Holds, liveness::Liveness, mailboxes::Mailboxes, scheduler::Scheduler, tables::Tables,
    task_cache::TaskCache, transaction::Transaction, waiters::Waiters, workers::Workers,
};
use crate::{
    rows::TaskRow,
    task::{AttemptRef, Event, Needs, Task},
};

const MAX_TICKS_PER_BATCH: usize = 256;
/// Work that another node has left unfinished is that node's to go on with, unless it has stopped.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(1);

/// What a node needs from outside that cannot be an input or an action. None of it can change a decision.
pub trait Environment: Send + Sync {
    fn content_source(&self, task: &TaskId) -> Box<dyn ContentSource>;
    /// For metrics and traces. The event is not yet committed. `task` has it behind it, and a model call may have none.
    fn observe(&self, task: Option<&Task>, event: &Event);
    /// That of an attempt's own span, if the node sends traces.
    fn traceparent(&self, task: &Task, attempt: AttemptRef) -> Option<TraceParent>;
}

#[derive(Clone)]
pub struct Config {
    pub limits: Arc<Limits>,
    pub lease: Duration,
    /// How long an attempt does nothing but wait before its worker is offered its suspension.
    pub suspend_after: Duration,
    /// For each task whose plan has no budget.
    pub task_budget: Option<Limit>,
    /// Other nodes may use the store.
    pub is_shared: bool,
    /// The store's.
    pub secret: Vec<u8>,
    pub environment: Arc<dyn Environment>,
}

/// What one run starts from.
pub struct Start {
    pub id: NodeId,
    /// All of its randomness.
    pub seed: [u8; 32],
    /// Of the log's last event.
    pub position: i64,
    pub past: Past,
}

/// What a process keeps from one run to the next.
#[derive(Clone, Default)]
pub struct Past {
    pub runs: HashSet<NodeId>,
    /// The model calls that it has begun, and has yet to settle.
    pub calls: HashSet<CallId>,
    /// Tasks that made a decision panic. They are refused, and the rest go on.
    pub quarantined: HashSet<TaskId>,
}

pub enum Input {
    /// The id names a mailbox. The commands in one mailbox run in the order of their arrival.
    Command(TaskId, Command),
    Loaded(Loaded),
    Evaluated(Box<Evaluated>),
}

/// A chain to which another node has added.
pub struct Change {
    pub id: TaskId,
    /// Of its last event.
    pub position: i64,
    /// `None` unless it is a task that can be read.
    pub row: Option<TaskRow>,
}

/// Why a command cannot run yet. It has changed nothing, and runs again from its start.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Blocked {
    /// Until the next [`Node::supply`].
    Read,
    /// Until its task is back from a load or an evaluation.
    Task,
}

pub struct Node {
    id: NodeId,
    config: Config,
    /// The task to blame for a panic.
    deciding: Option<TaskId>,
    /// Tasks whose last evaluation was void. Their next is made under the lock, where nothing can come in between.
    contended: HashSet<TaskId>,
    mailboxes: Mailboxes,
    tables: Tables,
    tasks: TaskCache,
    scheduler: Scheduler,
    workers: Workers,
    waiters: Waiters,
    holds: Holds,
    liveness: Liveness,
    transaction: Transaction,
}

impl Node {
    /// Its first transaction registers it, and must be committed before it is given any command.
    pub fn new(config: Config, start: Start) -> Self {
        let Start { id, seed, position, past } = start;
        let mut mailboxes = Mailboxes::default();
        let tasks = TaskCache::new(&past.quarantined, &config.limits);
        mailboxes.post(TaskId::NODE, Command::Join(Box::new(past)));
        Self {
            id,
            deciding: None,
            contended: HashSet::new(),
            mailboxes,
            tables: Tables::default(),
            tasks,
            scheduler: Scheduler::default(),
            workers: Workers::new(config.suspend_after),
            waiters: Waiters::default(),
            holds: Holds::default(),
            liveness: Liveness::new(&config),
            transaction: Transaction::new(position, seed, config.environment.clone()),
            config,
        }
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    /// Of the last event that it knows of.
    pub fn position(&self) -> i64 {
        self.transaction.position
    }

    /// After a panic in one of its methods: the task that it was deciding for.
    pub fn suspect(&self) -> Option<&TaskId> {
        self.deciding.as_ref()
    }

    /// For each active task, oldest first, after the first commit.
    pub fn index(&mut self, id: &TaskId, needs: &Needs) {
        self.scheduler.set(id, needs, self.transaction.now.steady());
        if needs.place.is_some() {
            self.mailboxes.post(id.clone(), Command::TakeTurn);
        }
    }

    /// Learns what other nodes have committed after its position. Between transactions this needs no lock.
    pub fn catch_up(&mut self, mut changes: Vec<Change>) -> Vec<Action> {
        let now = self.transaction.now.steady();
        changes.sort_by_key(|change| change.position);
        let mut actions = Vec::from_iter((!changes.is_empty()).then_some(Action::FundsReleased));
        let mut queues = BTreeSet::new();
        for Change { id, position, row } in changes {
            self.tables.forget_shared();
            self.transaction.position = self.transaction.position.max(position);
            if id.is_task() {
                self.tasks.mark_stale(&id, position, row.as_ref().is_none_or(|row| row.summary.closed));
                let mut needs = row.as_ref().map(|row| row.summary.needs.clone()).unwrap_or_default();
                if mem::take(&mut needs.unfinished) {
                    let later = (now + TAKE_OVER_AFTER).shifted(needs.skew);
                    needs.wake_at = Some(needs.wake_at.map_or(later, |time| time.min(later)));
                }
                self.scheduler.set(&id, &needs, now);
                queues.extend(self.queues_behind(row.as_ref()));
                // An attempt that runs here, or that something here waits on, may have ended.
                if self.workers.runs(&id) || self.waiters.has(&id) {
                    self.mailboxes.post(id.clone(), Command::Sync);
                }
            }
            let news = row.map_or(if id.is_task() { News::Unknown } else { News::Grew }, |row| News::of(&row));
            actions.push(Action::Changed(id, news));
        }
        queues.iter().for_each(|queue| self.wake_queue(queue));
        actions
    }

    /// Starts a transaction. The caller holds the lock, and has caught up.
    pub fn begin(&mut self, now: Moment) {
        self.transaction.begin(now);
        self.tables.forget_expired(now.wall);
        if self.liveness.take_beat(now.steady()) {
            self.mailboxes.post_first(TaskId::NODE, Command::Beat);
        }
        self.workers.offer_suspensions(now.steady());
        for lease_owner in self.workers.take_expired(now.steady()) {
            for id in self.scheduler.leased_to(&lease_owner) {
                self.mailboxes.post(id.clone(), Command::Lose(lease_owner.clone()));
            }
        }
    }

    pub fn handle(&mut self, input: Input) {
        match input {
            Input::Command(id, command) => {
                self.read_ahead(&command);
                self.mailboxes.post(id, command);
            }
            Input::Loaded(loaded) => self.take_loaded(loaded),
            Input::Evaluated(evaluated) => {
                self.mailboxes.wake(evaluated.id());
                self.tasks.take_evaluated(evaluated);
            }
        }
    }

    /// Decides as much as it can. Until it returns `None`, the caller must [`Node::supply`] the reads and call it again.
    pub fn run(&mut self) -> Option<Reads> {
        // Only now, so that a result comes before the timeout that it arrived together with.
        if mem::take(&mut self.transaction.is_new) {
            for id in self.scheduler.take_due(self.transaction.now.steady(), MAX_TICKS_PER_BATCH) {
                self.mailboxes.post(id, Command::Tick);
            }
        }
        while self.transaction.has_room()
            && let Some((id, command)) = self.mailboxes.next()
        {
            match self.step(&id, &command) {
                Ok(()) => self.mailboxes.done(id),
                Err(blocked) => self.mailboxes.put_back(id, command, blocked),
            }
        }
        self.reads().or_else(|| {
            self.dispatch();
            self.reads()
        })
    }

    fn reads(&mut self) -> Option<Reads> {
        Some(self.tables.take_reads(self.tasks.take_loads())).filter(|reads| !reads.is_empty())
    }

    /// Every read must be answered, apart from loads, which may come back later as [`Input::Loaded`].
    pub fn supply(&mut self, mut rows: Rows) {
        for loaded in mem::take(&mut rows.tasks) {
            self.take_loaded(loaded);
        }
        self.tables.supply(rows, &self.transaction.batch.knowledge.versions);
        self.mailboxes.retry_reads();
    }

    /// Ends the transaction. If the batch may not have been committed, the node must be dropped.
    pub fn flush(&mut self) -> Batch {
        for id in self.transaction.take_touched() {
            self.seal(&id);
        }
        self.transaction.flush()
    }

    /// What is to be done now that the batch is on disk, in order.
    pub fn committed(&mut self) -> Vec<Action> {
        let mut actions = self.workers.take_deliveries();
        actions.append(&mut self.transaction.actions);
        self.tables.end_transaction(self.transaction.now.steady());
        self.tasks.tidy(self.transaction.now.steady(), |id| self.workers.runs(id), &mut actions);
        actions
    }

    /// The steady time at which it needs its next transaction, if no input comes first.
    pub fn next_wake(&self) -> Option<Time> {
        if self.mailboxes.has_ready() || self.can_dispatch() {
            return Some(self.transaction.now.steady());
        }
        let timers = [self.scheduler.next_wake(), self.workers.next_expiry(), self.liveness.next_beat()];
        timers.into_iter().flatten().chain(self.tasks.next_tidy()).min()
    }

    fn reply<T: Send + 'static>(&mut self, reply: Reply<T>, result: Result<T, Error>) {
        self.transaction.reply(reply, result);
    }
}
