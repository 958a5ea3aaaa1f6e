//! Asking the node, from any thread, and waiting for its answer.

use std::{
    any::Any,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use ripieno_core::{Error, NodeId, TaskId};
use ripieno_machine::node::{Command, Delivery, Input, Reply, RequestId, Response};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::{Engine, chores::Chore, unavailable};
use crate::byte_budget::{Reserved, SMALL_BYTES};

/// What the writer is sent. The queue has no bound of its own, as each sender holds a share of something that has.
pub enum Message {
    Command {
        mailbox: TaskId,
        command: Command,
        pending: Vec<Pending>,
    },
    /// Where to deliver for the stream with this serial number.
    Link(u64, mpsc::UnboundedSender<Delivery>),
    /// Work that this run of the node sent away.
    Done(NodeId, Input),
    Chore(Chore),
    OthersCommitted,
    Stop,
}

/// A request that the node has yet to answer. Dropping it tells the caller that the node is unavailable.
pub struct Pending {
    pub id: RequestId,
    pub answer: oneshot::Sender<Result<Response, Error>>,
    /// Shares of the queue and of memory, which last until the answer even if the caller gives up.
    _held: Box<dyn Any + Send>,
}

pub struct Answer<T>(Reply<T>, oneshot::Receiver<Result<Response, Error>>);

impl<T: Send + 'static> Answer<T> {
    pub fn new(held: impl Send + 'static) -> (Reply<T>, Pending, Self) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (id, (answer, answered)) = (RequestId(NEXT.fetch_add(1, Ordering::Relaxed)), oneshot::channel());
        (Reply::new(id), Pending { id, answer, _held: Box::new(held) }, Self(Reply::new(id), answered))
    }

    pub async fn get(self) -> Result<T, Error> {
        self.1.await.map_err(|_| unavailable())?.map(|response| self.0.open(response))
    }
}

/// Has the node forget a request whose caller has gone.
struct Forget<'a> {
    engine: &'a Engine,
    request: Option<(TaskId, RequestId)>,
}

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        if let Some((mailbox, id)) = self.request.take() {
            self.engine.post(mailbox, Command::Forget(vec![id]), Vec::new());
        }
    }
}

impl Engine {
    /// If the writer has stopped, it drops the message and so answers.
    pub(super) fn post(&self, mailbox: TaskId, command: Command, pending: Vec<Pending>) {
        _ = self.messages.send(Message::Command { mailbox, command, pending });
    }

    pub fn queued_commands(&self) -> usize {
        self.limits.queued_commands.get() as usize - self.queue_places.available_permits()
    }

    /// Refused at once if the queue is full.
    pub(super) fn try_place(&self) -> Result<OwnedSemaphorePermit, Error> {
        if !self.writable.load(Ordering::Relaxed) {
            return Err(unavailable());
        }
        self.queue_places.clone().try_acquire_owned().map_err(|_| {
            let message =
                format!("{} requests are already queued (limits.queued_commands)", self.limits.queued_commands);
            Error::overloaded(message, Duration::from_millis(100))
        })
    }

    /// Waits for room for this much content in the queue.
    pub(super) async fn room_for(&self, bytes: usize) -> Option<Reserved> {
        if bytes > SMALL_BYTES { Some(self.queued_bytes.reserve(bytes).await) } else { None }
    }

    /// For new work, which is refused if the queue is full. `bytes` is the size of the content in the command.
    pub(super) async fn try_ask<T: Send + 'static>(
        &self,
        (mailbox, bytes): (TaskId, usize),
        command: impl FnOnce(Reply<T>) -> Command,
    ) -> Result<T, Error> {
        let (reply, pending, answer) = Answer::new((self.try_place()?, self.room_for(bytes).await));
        self.post(mailbox, command(reply), vec![pending]);
        answer.get().await
    }

    /// For work that is already under way, which waits for room.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        (mailbox, bytes): (TaskId, usize),
        command: impl FnOnce(Reply<T>) -> Command,
    ) -> Result<T, Error> {
        let place = self.queue_places.clone().acquire_owned().await.map_err(|_| unavailable())?;
        let (reply, pending, answer) = Answer::new((place, self.room_for(bytes).await));
        self.post(mailbox, command(reply), vec![pending]);
        answer.get().await
    }

    /// For an answer that may take days, and so has no place in the queue.
    pub(super) async fn await_answer<T: Send + 'static>(
        &self,
        mailbox: TaskId,
        receipt: Option<Pending>,
        command: impl FnOnce(Reply<T>) -> Command,
    ) -> Result<T, Error> {
        let (reply, pending, answer) = Answer::new(());
        let mut forget = Forget { engine: self, request: Some((mailbox.clone(), pending.id)) };
        self.post(mailbox, command(reply), receipt.into_iter().chain([pending]).collect());
        let answer = answer.get().await;
        forget.request = None;
        answer
    }
}
