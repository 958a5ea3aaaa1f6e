//! One run of a node: all that it holds in memory, and the transaction in which it moves on.
//!
//! A round goes: lock, catch up, load what the commands need, decide, dispatch, commit, and only then act.

mod admin;
mod cache;
mod calls;
mod child_calls;
mod liveness;
mod lookups;
mod memory;
mod removal;
mod routing;
mod scheduler;
mod sessions;
mod tasks;
mod workers;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    mem,
    time::{Duration, Instant},
};

use ripieno_core::{CallId, Code, Error, NodeId, TaskId, Time};
use ripieno_machine::{
    ledger::{Account, Scope},
    log::Head,
    rows::{HoldRow, WorkerRow},
    task::{self, SERVER},
};
use tokio::sync::mpsc;

use self::{
    cache::Cache, child_calls::Waiter, liveness::Liveness, memory::KnowledgeCache, scheduler::Scheduler,
    workers::Workers,
};
use super::{
    Engine,
    command::{Admin, Author, Command, MemoryOwner, Reply},
};
use crate::{
    store::{Batch, Driver, Signal, Writer},
    telemetry::Observations,
};

/// A round stops taking on work at either of these, so that none keeps the others waiting long.
const EVENTS_PER_BATCH: usize = 4096;
const BYTES_PER_BATCH: usize = 32 << 20;
const TIME_PER_BATCH: Duration = Duration::from_millis(100);
const COMMANDS_PER_BATCH: usize = 512;
const TICKS_PER_BATCH: usize = 256;
const MAX_ANNOUNCEMENTS_PER_CLAIM: usize = 16;
const TIDY_EVERY: Duration = Duration::from_secs(2);

pub struct Node {
    pub id: NodeId,
    pub stopped: bool,
    /// The task to blame for a panic.
    pub deciding: Option<TaskId>,
    engine: Engine,
    /// Of the last event that this node knows of, or has decided in this round.
    position: i64,
    /// The store's time at the start of this round, and that moment on this machine.
    now: Time,
    clock: Instant,
    tidied: Instant,
    cache: Cache,
    scheduler: Scheduler,
    workers: Workers,
    liveness: Liveness,
    waiters: HashMap<TaskId, Vec<Waiter>>,
    /// These three hold only until another node commits.
    knowledge: KnowledgeCache,
    accounts: HashMap<Scope, Account>,
    chains: HashMap<TaskId, Head>,
    holds: HashMap<CallId, HoldRow>,
    round: Round,
}

#[derive(Default)]
struct Round {
    batch: Batch,
    bytes: usize,
    observations: Observations,
    /// When it began to decide.
    began: Option<Instant>,
    touched: indexmap::IndexSet<TaskId>,
    /// The workers of every node, once something has needed them.
    roster: Option<Vec<WorkerRow>>,
    replies: Vec<Box<dyn FnOnce() + Send>>,
    /// Someone wants the store scrubbed after the commit.
    scrub: Option<Reply<bool>>,
}

impl Node {
    /// `previous` is this process's last run, if it had one.
    pub async fn join(
        engine: Engine,
        writer: &mut dyn Writer,
        previous: Option<NodeId>,
        quarantined: &HashSet<TaskId>,
        pending: &mut VecDeque<Command>,
    ) -> Result<Self, Error> {
        let id = NodeId(rand::random_range(1..1 << 53));
        let locked = writer.lock(id).await?;
        let mut node = Self {
            id,
            stopped: false,
            deciding: None,
            position: locked.position,
            now: locked.now,
            clock: Instant::now(),
            tidied: Instant::now(),
            cache: Cache::new(quarantined),
            scheduler: Scheduler::default(),
            workers: Workers::default(),
            liveness: Liveness::new(engine.lease),
            waiters: HashMap::new(),
            knowledge: KnowledgeCache::default(),
            accounts: HashMap::new(),
            chains: HashMap::new(),
            holds: HashMap::new(),
            round: Round::default(),
            engine,
        };
        node.announce(writer, previous, pending).await?;
        writer.commit(mem::take(&mut node.round).batch.queries()).await?;
        // Outside the lock, as it may be long. Whatever changes meanwhile is caught up with later.
        for row in (writer as &dyn Driver).active_tasks().await? {
            node.scheduler.set(&row.id, &row.summary.needs, node.now);
        }
        Ok(node)
    }

    /// How long the node has nothing to do, unless a command comes.
    pub fn idle_for(&self) -> Duration {
        if self.dispatchable().next().is_some() {
            return Duration::ZERO;
        }
        let until = |time: Time| time.since(self.now).saturating_sub(self.clock.elapsed());
        let timers = self.scheduler.next_wake().into_iter().chain(self.workers.next_expiry()).map(until);
        timers.chain(self.liveness.next_beat()).fold(TIDY_EVERY, Duration::min)
    }

    pub async fn round(
        &mut self,
        writer: &mut dyn Writer,
        pending: &mut VecDeque<Command>,
        queue: &mut mpsc::Receiver<Command>,
    ) -> Result<(), Error> {
        let locked = writer.lock(self.id).await?;
        if !locked.alive || locked.position < self.position {
            return Err(
                Code::Unavailable.error("another node declared this one dead, or the database went back in time")
            );
        }
        (self.now, self.clock) = (self.now.max(locked.now), Instant::now());
        let db: &dyn Driver = writer;
        if locked.position > self.position {
            self.catch_up(db).await?;
        }
        // Only now, so that whatever came during the wait for the lock shares this commit.
        while pending.len() < COMMANDS_PER_BATCH
            && let Ok(command) = queue.try_recv()
        {
            pending.push_back(command);
        }
        self.beat(db, pending).await?;
        self.expire_sessions(pending);
        pending.extend(self.scheduler.take_due(self.now, TICKS_PER_BATCH).into_iter().map(Command::Tick));
        self.prefetch(db, pending).await?;
        self.round.began = Some(Instant::now());
        while self.has_room()
            && let Some(command) = pending.pop_front()
        {
            if matches!(command, Command::Admin(_, Admin::Audit(_))) && !self.round.batch.events.is_empty() {
                pending.push_front(command);
                break;
            }
            // Administrative acts read tables that the batch has not written yet, so a round has only one.
            let is_last = matches!(command, Command::Admin(..) | Command::Stop);
            self.run(db, command).await?;
            if is_last {
                break;
            }
        }
        self.release_stranded_jobs(db).await?;
        self.dispatch(db).await?;
        self.seal();
        let (queries, began) = (self.round.batch.queries(), Instant::now());
        let committed = writer.commit(queries).await;
        // One that failed may have happened all the same.
        if !self.round.batch.plans.is_empty() {
            self.engine.plans.forget_newest();
        }
        committed?;
        if !self.round.batch.events.is_empty() {
            self.engine.telemetry.metrics.committed(began.elapsed());
        }
        let scrub = self.round.scrub.take();
        self.act();
        if let Some(reply) = scrub {
            _ = reply.send(writer.scrub().await);
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        let Round { batch, bytes, began, .. } = &self.round;
        batch.events.len() < EVENTS_PER_BATCH
            && *bytes < BYTES_PER_BATCH
            && began.is_none_or(|began| began.elapsed() < TIME_PER_BATCH)
    }

    /// A few queries load all that the commands will need, however many they are.
    async fn prefetch(&mut self, db: &dyn Driver, pending: &VecDeque<Command>) -> Result<(), Error> {
        let mut tasks = self.prefetch_ledger(db, pending).await?;
        // Only a person has business with a task that is over.
        let mut even_closed = Vec::new();
        for command in pending {
            match command {
                Command::Submit(submit, _) => {
                    tasks.push(submit.id.clone());
                    tasks.extend(submit.copy_of.iter().map(|(source, _)| source.clone()));
                }
                Command::Decide(id, command, ..)
                    if matches!(
                        **command,
                        task::Command::Decide(_)
                            | task::Command::Resume { .. }
                            | task::Command::Note { attempt: None, .. }
                    ) =>
                {
                    even_closed.push(id.clone())
                }
                Command::Decide(id, ..) | Command::Tick(id) | Command::Lose(id, _) | Command::WatchToolCall(id, ..) => {
                    tasks.push(id.clone())
                }
                Command::PutMemory(put_memory, _) => match &put_memory.author {
                    Author::Attempt(attempt, _) => tasks.push(attempt.task.clone()),
                    Author::Key(_, MemoryOwner::Task(id)) => even_closed.push(id.clone()),
                    Author::Key(_, MemoryOwner::Space(_)) => {}
                },
                Command::Results(_, results) => tasks.extend(results.iter().map(|(id, _)| id.task.clone())),
                Command::Check(attempt, _) | Command::ChildCall(attempt, ..) | Command::GetMemory(attempt, ..) => {
                    tasks.push(attempt.task.clone())
                }
                _ => {}
            }
        }
        self.cache.load(db, &self.engine, even_closed.clone(), true).await?;
        self.load(db, tasks.into_iter().chain(even_closed).collect()).await
    }

    /// Fails only if the database does. A refusal goes to whoever asked.
    async fn run(&mut self, db: &dyn Driver, command: Command) -> Result<(), Error> {
        match command {
            Command::Submit(submit, reply) => {
                let result = self.submit(*submit);
                self.reply(reply, result);
            }
            Command::Decide(id, command, actor, reply) => {
                // The row then says why: the task is over, erased or unknown. Only an attempt is told that it has ended.
                let is_moot =
                    self.cache.get(&id).is_none() && !matches!(*command, task::Command::Note { attempt: Some(_), .. });
                let decided = if is_moot { Ok(()) } else { self.decide(&id, *command, &actor) };
                self.reply(reply, decided.and_then(|()| self.cache.row(&id)));
            }
            Command::ChildCall(attempt, request, reply) => self.child_call(attempt, *request, reply),
            Command::WatchToolCall(task, frame, reply) => self.watch_tool_call(task, frame, reply),
            Command::GetMemory(attempt, layer, key, reply) => {
                let result = self.get_memory(db, &attempt, layer, key).await?;
                self.reply(reply, result);
            }
            Command::PutMemory(put_memory, reply) => {
                let result = self.put_memory(db, *put_memory).await?;
                self.reply(reply, result);
            }
            Command::ClaimAnnouncements(lease, reply) => {
                let due = db.unannounced(self.now, MAX_ANNOUNCEMENTS_PER_CLAIM).await?;
                self.round.batch.announcements.extend(due.iter().map(|row| (row.position, self.now + lease)));
                self.reply(reply, Ok(due));
            }
            Command::Announced(position, again, reply) => {
                self.round.batch.announcements.insert(position, again.map_or(Time(0), |delay| self.now + delay));
                self.reply(reply, Ok(()));
            }
            Command::Tick(id) => {
                _ = self.decide(&id, task::Command::Tick, &SERVER);
                self.look_up(db, &id).await?;
            }
            Command::Connect(connect, reply) => {
                let lease_owner = self.connect(db, *connect).await?;
                self.reply(reply, Ok(lease_owner));
            }
            Command::Results(session, mut results) => {
                self.offer_other_schemas(db, &mut results).await?;
                self.results(&session, results);
            }
            Command::Drain(session) => self.workers.drain(&session),
            Command::Disconnect(session, grace) => self.disconnect(&session, grace),
            Command::Lose(id, lease_owner) => self.lose(&id, &lease_owner),
            Command::Check(attempt, reply) => self.reply(reply, self.attempt_task(&attempt).map(drop)),
            Command::Reserve(reservation, reply) => {
                let result = self.reserve(db, *reservation).await?;
                self.reply(reply, result);
            }
            Command::Settle(id, end, reply) => {
                self.settle(db, &id, *end).await?;
                reply.into_iter().for_each(|reply| self.reply(reply, Ok(())));
            }
            Command::Admin(actor, act) => self.administer(db, &actor, act).await?,
            Command::Stop => self.stopped = true,
        }
        Ok(())
    }

    /// Even a refusal waits for the commit, as it may rest on something decided in this round.
    fn reply<T: Send + 'static>(&mut self, reply: Reply<T>, result: Result<T, Error>) {
        self.round.replies.push(Box::new(move || _ = reply.send(result)));
    }

    fn act(&mut self) {
        let Round { batch, replies, observations, .. } = mem::take(&mut self.round);
        self.deliver();
        self.engine.telemetry.publish(observations);
        replies.into_iter().for_each(|reply| reply());
        let feed = &self.engine.feed;
        if !batch.events.is_empty() {
            feed.publish(
                batch.tasks.iter().map(|row| (&row.id, Some(row))).chain(batch.chains.keys().map(|id| (id, None))),
            );
            feed.publish(batch.removals.begun.iter().map(|removal| (&removal.id, None)));
            feed.signal(|| Signal::Committed);
        }
        if batch.holds.values().any(Option::is_none) || batch.chains.contains_key(&TaskId::ADMIN) {
            feed.released.send_replace(());
        }
        if batch.approvals.values().any(Option::is_some) {
            feed.asked.send_replace(());
        }
        for record in &batch.events {
            let (task_id, sequence, agent) =
                (record.chain.as_str(), record.sequence, Some(record.agent.as_str()).filter(|agent| !agent.is_empty()));
            if record.kind.starts_with("task.") || record.kind.ends_with(".failed") || record.chain == TaskId::ADMIN {
                tracing::info!(task_id, sequence, agent, "{}", record.kind);
            } else {
                tracing::debug!(task_id, sequence, agent, "{}", record.kind);
            }
        }
        if !batch.knowledge.erased.is_empty() {
            self.knowledge.clear();
        }
        self.cache.forget_closed(batch.tasks.iter().filter(|row| row.summary.closed).map(|row| &row.id));
        self.tidy();
    }

    pub fn deliver(&mut self) {
        self.workers.deliver();
    }

    /// Lets idle tasks leave memory.
    pub fn tidy(&mut self) {
        if self.tidied.elapsed() >= TIDY_EVERY || self.cache.is_crowded() {
            self.tidied = Instant::now();
            self.cache.evict(|id| self.workers.runs(id) || self.waiters.contains_key(id));
            self.accounts.clear();
            self.knowledge.clear();
        }
    }
}
