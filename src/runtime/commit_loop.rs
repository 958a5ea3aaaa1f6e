//! The node's one writer. It waits for work, runs it as a round, and starts afresh whenever a round fails.
//!
//! No timer fills a batch: whatever arrived during one commit makes up the next.

use std::{
    collections::{HashSet, VecDeque},
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::FutureExt;
use ripieno_core::{Code, Error, NodeId, TaskId};
use tokio::sync::{Notify, mpsc, oneshot};

use super::{Engine, STACK_BYTES, command::Command, node::Node, unavailable};
use crate::store::{Signal, Writer};

const REJOIN_AFTER: Duration = Duration::from_millis(200);

struct CommitLoop {
    engine: Engine,
    writer: Box<dyn Writer>,
    queue: mpsc::Receiver<Command>,
    /// Taken from the queue, and not yet run.
    pending: VecDeque<Command>,
    others_committed: Arc<Notify>,
    /// Tasks that made a decision panic. They are refused until the server restarts, and the rest go on.
    quarantined: HashSet<TaskId>,
}

/// Returns once the loop has joined the store.
pub async fn spawn(
    engine: Engine,
    writer: Box<dyn Writer>,
    queue: mpsc::Receiver<Command>,
    signals: Option<mpsc::Receiver<Signal>>,
) -> Result<(), Error> {
    let others_committed = Arc::new(Notify::new());
    if let Some(signals) = signals {
        tokio::spawn(relay(signals, engine.clone(), others_committed.clone()));
    }
    let mut this =
        CommitLoop { engine, writer, queue, pending: VecDeque::new(), others_committed, quarantined: HashSet::new() };
    let (started, has_started) = oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    let run = async move {
        match this.join(None).await {
            Ok(node) => {
                _ = started.send(Ok(()));
                this.run(node).await;
            }
            Err(error) => _ = started.send(Err(error)),
        }
    };
    let thread = std::thread::Builder::new().name("commit".into()).stack_size(STACK_BYTES);
    thread
        .spawn(move || runtime.block_on(tokio::task::unconstrained(run)))
        .map_err(|error| Code::Internal.error(error.to_string()))?;
    has_started.await.map_err(|_| unavailable())?
}

async fn relay(mut signals: mpsc::Receiver<Signal>, engine: Engine, others_committed: Arc<Notify>) {
    while let Some(signal) = signals.recv().await {
        match signal {
            Signal::Committed => others_committed.notify_one(),
            Signal::Live(text) => _ = serde_json::from_str(&text).map(|live| engine.feed.show_here(live)),
        }
    }
}

impl CommitLoop {
    async fn join(&mut self, previous: Option<NodeId>) -> Result<Node, Error> {
        let node =
            Node::join(self.engine.clone(), &mut *self.writer, previous, &self.quarantined, &mut self.pending).await;
        match node {
            Ok(_) => self.engine.feed.wake_all(),
            Err(_) => self.writer.abandon().await,
        }
        self.engine.writable.store(node.is_ok(), Ordering::Relaxed);
        node
    }

    /// After a failure nothing in memory can be trusted, as the commit may or may not have happened. So the node
    /// becomes a new one, exactly as if the process had restarted, and there is one way to recover and not two.
    async fn run(mut self, mut node: Node) {
        loop {
            let error = match AssertUnwindSafe(self.serve(&mut node)).catch_unwind().await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error,
                Err(_) => {
                    self.quarantined.extend(node.deciding.take());
                    Code::Internal.error("a decision panicked, and its task is set aside")
                }
            };
            tracing::error!("the node stops writing until it has rejoined the store: {error}");
            self.engine.writable.store(false, Ordering::Relaxed);
            let previous = node.id;
            drop(node);
            self.writer.abandon().await;
            node = loop {
                while let Ok(command) = self.queue.try_recv() {
                    self.pending.push_back(command);
                }
                if self.pending.drain(..).any(|command| matches!(command, Command::Stop)) {
                    return;
                }
                tokio::time::sleep(REJOIN_AFTER).await;
                match self.join(Some(previous)).await {
                    Ok(node) => break node,
                    Err(error) => tracing::debug!("cannot rejoin the store yet: {error}"),
                }
            };
            tracing::info!("the node has rejoined the store");
        }
    }

    async fn serve(&mut self, node: &mut Node) -> Result<(), Error> {
        while !node.stopped {
            let idle = node.idle_for();
            if self.pending.is_empty() && !idle.is_zero() {
                tokio::select! {
                    biased;
                    command = self.queue.recv() => self.pending.push_back(command.unwrap_or(Command::Stop)),
                    // Without the lock, which is taken only if the news gives this node something to do.
                    () = self.others_committed.notified() => {
                        node.catch_up(&*self.writer).await?;
                        node.deliver();
                        continue;
                    }
                    () = tokio::time::sleep(idle) => {
                        node.tidy();
                        continue;
                    }
                }
            }
            node.round(&mut *self.writer, &mut self.pending, &mut self.queue).await?;
        }
        Ok(())
    }
}
