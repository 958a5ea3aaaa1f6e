//! The node's one writer. It gives the node its inputs and reads, commits its batches, and then runs its actions.
//!
//! No timer fills a batch: whatever arrived during one commit makes up the next.

use std::{
    collections::VecDeque,
    mem,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::FutureExt;
use ripieno_core::{Code, Error, Moment, TaskId};
use ripieno_machine::{
    log::Record,
    node::{Action, Change, Clock, Command, Config, Delivery, Input, Node, Past, Reading, RequestId, Start},
};
use tokio::sync::{mpsc, oneshot};

use super::{
    Engine, STACK_BYTES,
    chores::Chore,
    loader::Allowance,
    requests::{Message, Pending},
    run::Run,
    unavailable,
};
use crate::store::{self, Driver, Locked, Signal, Writes, set_clock};

const REJOIN_AFTER: Duration = Duration::from_millis(200);
/// Sleeping does not count the time for which the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);

struct Writer {
    engine: Engine,
    db: Box<dyn store::Writer>,
    messages: mpsc::UnboundedReceiver<Message>,
    clock: Clock,
    past: Past,
    inbox: Inbox,
    is_stopping: bool,
}

/// What has been taken from the queue for one run.
#[derive(Default)]
struct Inbox {
    inputs: Vec<Input>,
    chores: VecDeque<Chore>,
    pending: HashMap<RequestId, Pending>,
    /// The task of each submission among those.
    submissions: HashMap<RequestId, TaskId>,
    links: HashMap<u64, mpsc::UnboundedSender<Delivery>>,
    have_others_committed: bool,
}

/// Returns once the node has joined the store.
pub async fn spawn(
    engine: Engine,
    db: Box<dyn store::Writer>,
    messages: mpsc::UnboundedReceiver<Message>,
) -> Result<(), Error> {
    let (clock, past, inbox) = Default::default();
    let mut writer = Writer { engine, db, messages, clock, past, inbox, is_stopping: false };
    let (started, has_started) = oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    let work = async move || match writer.join().await {
        Ok((node, run)) => {
            _ = started.send(Ok(()));
            writer.work(node, run).await;
        }
        Err(error) => _ = started.send(Err(error)),
    };
    let thread = std::thread::Builder::new().name("writer".into()).stack_size(STACK_BYTES);
    thread
        .spawn(move || runtime.block_on(tokio::task::unconstrained(work())))
        .map_err(|error| Code::Internal.error(error.to_string()))?;
    has_started.await.map_err(|_| unavailable())?
}

impl Writer {
    /// After a failure nothing in memory can be trusted, as the commit may or may not have happened. So the node
    /// becomes a new one, exactly as if the process had restarted, and there is one way to recover and not two.
    async fn work(mut self, mut node: Node, mut run: Arc<Run>) {
        loop {
            let served = AssertUnwindSafe(self.serve(&mut node, &run)).catch_unwind().await;
            let Err(error) = served.unwrap_or_else(|cause| Err(self.blame(&node, cause))) else { return };
            tracing::error!("the node stops writing until it has rejoined the store: {error}");
            self.engine.writable.store(false, Ordering::Relaxed);
            drop(node);
            self.db.abandon().await;
            (node, run) = loop {
                self.take_messages(None);
                self.inbox = Inbox::default();
                if self.is_stopping {
                    return;
                }
                tokio::time::sleep(REJOIN_AFTER).await;
                match self.join().await {
                    Ok(joined) => break joined,
                    Err(error) => tracing::debug!("cannot rejoin the store yet: {error}"),
                }
            };
            tracing::info!("the node has rejoined the store");
        }
    }

    /// For a panic, or for content that could not be fetched.
    fn blame(&mut self, node: &Node, cause: Box<dyn std::any::Any + Send>) -> Error {
        let error = cause.downcast().map_or_else(|_| Code::Internal.error("a decision panicked"), |error| *error);
        match node.suspect().filter(|_| error.code != Code::Unavailable) {
            Some(task) => {
                self.past.quarantined.insert(task.clone());
                error.within(format_args!("task {task} is set aside"))
            }
            None => error,
        }
    }

    async fn join(&mut self) -> Result<(Node, Arc<Run>), Error> {
        let run = Run::new(self.engine.clone());
        let joined = self.start(&run).await;
        match joined {
            Ok(_) => {
                *self.engine.encoder.lock() = run.encoder.clone();
                self.engine.plans.forget_in_use();
                self.engine.feed.wake_all();
            }
            Err(_) => self.db.abandon().await,
        }
        self.engine.writable.store(joined.is_ok(), Ordering::Relaxed);
        joined.map(|node| (node, run))
    }

    async fn start(&mut self, run: &Arc<Run>) -> Result<Node, Error> {
        let (locked, now) = self.lock(run).await?;
        let engine = &self.engine;
        let config = Config {
            limits: Arc::new(engine.limits.clone()),
            lease: engine.lease,
            suspend_after: engine.suspend_after,
            task_budget: engine.task_budget,
            is_shared: engine.feed.is_shared(),
            secret: engine.identity.secret.clone(),
            environment: run.clone(),
        };
        let past = Past { calls: engine.calls.lock().keys().cloned().collect(), ..self.past.clone() };
        let mut node = Node::new(config, Start { id: run.id, seed: rand::random(), position: locked.position, past });
        // Even a run whose first commit fails may leave rows.
        self.past.runs.insert(run.id);
        node.begin(now);
        let committed = AssertUnwindSafe(self.commit(&mut node, run, &locked)).catch_unwind().await;
        committed.unwrap_or_else(|cause| Err(self.blame(&node, cause)))?;
        // Outside the lock, as it may be long. Whatever changes meanwhile is caught up with later.
        let mut after = Some(0);
        while let Some(position) = after {
            let (rows, last) = (&*self.db as &dyn Driver).active_tasks(position).await?;
            rows.iter().for_each(|row| node.index(&row.id, &row.summary.needs));
            after = last;
        }
        Ok(node)
    }

    async fn lock(&mut self, run: &Run) -> Result<(Locked, Moment), Error> {
        let before = self.engine.clock.uptime();
        let locked = self.db.lock(run.id).await?;
        let after = self.engine.clock.uptime();
        let now = self.clock.read(Reading { wall: locked.now, before, after }, locked.clock);
        self.engine.clock.set(now.steady(), after);
        Ok((locked, now))
    }

    async fn lock_for(&mut self, node: &Node, run: &Run) -> Result<(Locked, Moment), Error> {
        let (locked, now) = self.lock(run).await?;
        if !locked.alive || locked.position < node.position() {
            return Err(Code::Unavailable.error("another node declared this one dead, or the database was restored"));
        }
        Ok((locked, now))
    }

    async fn serve(&mut self, node: &mut Node, run: &Arc<Run>) -> Result<(), Error> {
        while !self.is_stopping {
            let until_wake = node.next_wake().map(|time| time.since(self.engine.clock.steady()));
            let sleep = until_wake.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP);
            if !sleep.is_zero() && self.inbox.chores.is_empty() && self.inbox.inputs.is_empty() {
                let Ok(message) = tokio::time::timeout(sleep, self.messages.recv()).await else { continue };
                self.take(message.unwrap_or(Message::Stop), Some(run));
            }
            self.take_messages(Some(run));
            if sleep.is_zero() || !self.inbox.inputs.is_empty() {
                self.transact(node, run).await?;
            }
            if let Some(chore) = self.inbox.chores.pop_front() {
                let (_, now) = self.lock_for(node, run).await?;
                let is_submitting = |task: &TaskId| self.inbox.submissions.values().any(|other| other == task);
                chore.run(&mut *self.db, (run, now), is_submitting).await?;
            }
            if self.inbox.inputs.is_empty() && mem::take(&mut self.inbox.have_others_committed) {
                // Without the lock, which is taken only if the news gives this node something to do.
                self.catch_up(node, run).await?;
            }
        }
        Ok(())
    }

    fn take_messages(&mut self, run: Option<&Run>) {
        while let Ok(message) = self.messages.try_recv() {
            self.take(message, run);
        }
    }

    fn take(&mut self, message: Message, run: Option<&Run>) {
        let inbox = &mut self.inbox;
        match message {
            Message::Command { mailbox, command, pending } => {
                match &command {
                    Command::Submit { reply, .. } => _ = inbox.submissions.insert(reply.0, mailbox.clone()),
                    Command::Forget(requests) => requests.iter().for_each(|id| _ = inbox.pending.remove(id)),
                    _ => {}
                }
                inbox.pending.extend(pending.into_iter().map(|pending| (pending.id, pending)));
                inbox.inputs.push(Input::Command(mailbox, command));
            }
            Message::Link(serial, deliveries) => _ = inbox.links.insert(serial, deliveries),
            Message::Done(from, input) => inbox.inputs.extend(run.is_some_and(|run| run.id == from).then_some(input)),
            Message::Chore(chore) => inbox.chores.push_back(chore),
            Message::OthersCommitted => inbox.have_others_committed = true,
            Message::Stop => self.is_stopping = true,
        }
    }

    async fn catch_up(&mut self, node: &mut Node, run: &Arc<Run>) -> Result<(), Error> {
        let db: &dyn Driver = &*self.db;
        let mut changes = db.changes(node.position()).await?;
        // Pruning adds no event to the chain that it takes away.
        if let Some(position) = changes.iter().find(|it| it.id == TaskId::ADMIN).map(|admin| admin.position) {
            let pruned = db.pruned(&db.removed_after(node.position()).await?).await?;
            changes.extend(pruned.into_iter().map(|id| Change { id, position, row: None }));
        }
        self.act(node.catch_up(changes), run);
        Ok(())
    }

    async fn transact(&mut self, node: &mut Node, run: &Arc<Run>) -> Result<(), Error> {
        let (locked, now) = self.lock_for(node, run).await?;
        if locked.position > node.position() {
            self.catch_up(node, run).await?;
        }
        // Only now, so that whatever came during the wait for the lock shares this commit.
        self.take_messages(Some(run));
        self.inbox.have_others_committed = false;
        node.begin(now);
        self.inbox.inputs.drain(..).for_each(|input| node.handle(input));
        self.commit(node, run, &locked).await
    }

    async fn commit(&mut self, node: &mut Node, run: &Arc<Run>, locked: &Locked) -> Result<(), Error> {
        let mut allowance = Allowance::default();
        while let Some(reads) = node.run() {
            node.supply(run.read(&*self.db, reads, &mut allowance).await?);
        }
        let batch = node.flush();
        let Writes { mut queries, chunks } = Writes::of(&batch, &run.encoder);
        if queries.is_empty() && batch.clock.skew != locked.clock.skew {
            queries.push(set_clock(batch.clock));
        }
        let endings = self.engine.announces_ends.then(|| store::endings::add(&batch)).flatten();
        let has_endings = endings.is_some();
        queries.extend(endings);
        let began = Instant::now();
        self.db.commit(queries).await?;
        run.encoder.stored(chunks);
        let engine = &self.engine;
        if !batch.events.is_empty() {
            engine.telemetry.metrics.committed(began.elapsed());
            engine.feed.signal(|| Signal::Committed);
        }
        if !batch.knowledge.is_empty() {
            engine.indexer.changed.notify_one();
        }
        if has_endings {
            engine.feed.ended.send_replace(());
        }
        engine.telemetry.publish(mem::take(&mut run.observations.lock()));
        self.act(node.committed(), run);
        batch.events.iter().for_each(log);
        Ok(())
    }

    fn act(&mut self, actions: Vec<Action>, run: &Arc<Run>) {
        let (feed, inbox, mut changed) = (&self.engine.feed, &mut self.inbox, Vec::new());
        for action in actions {
            match action {
                Action::Reply(id, result) => {
                    inbox.submissions.remove(&id);
                    if let Some(pending) = inbox.pending.remove(&id) {
                        _ = pending.answer.send(result);
                    }
                }
                Action::Deliver(serial, delivery) => {
                    if let Some(link) = inbox.links.get(&serial) {
                        _ = link.send(delivery);
                    }
                }
                Action::Close(serial) => _ = inbox.links.remove(&serial),
                Action::Changed(id, news) => changed.push((id, news)),
                Action::FundsReleased => feed.released.send_replace(()),
                Action::ApprovalAsked => feed.asked.send_replace(()),
                Action::PlanStored => self.engine.plans.forget_in_use(),
                Action::Evaluate(evaluation) => _ = tokio::spawn(run.clone().evaluate(evaluation)),
                Action::Snapshot(loaded) => _ = tokio::spawn(run.clone().save_snapshot(loaded)),
                Action::Discard(loaded) => _ = tokio::task::spawn_blocking(move || drop(loaded)),
                Action::TaskSetAside(id, error) => tracing::error!(task_id = %id, "{error}"),
                Action::NodeLost(node) => {
                    tracing::warn!(node = node.0, "another node is gone, and this one takes over its work")
                }
            }
        }
        feed.publish(changed);
    }
}

fn log(record: &Record) {
    let (task_id, sequence, agent) =
        (record.chain.as_str(), record.sequence, Some(record.agent.as_str()).filter(|agent| !agent.is_empty()));
    if record.kind.starts_with("task.") || record.kind.ends_with(".failed") || record.chain == TaskId::ADMIN {
        tracing::info!(task_id, sequence, agent, "{}", record.kind);
    } else {
        tracing::debug!(task_id, sequence, agent, "{}", record.kind);
    }
}
