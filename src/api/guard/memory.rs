//! The node's budgets for the bytes of requests and replies, and what each call holds of them.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ripieno_core::Error;

use crate::byte_budget::{ByteBudget, Reserved, SMALL_BYTES};

/// The most that an HTTP/2 client may send on a stream that is not being read.
pub const STREAM_WINDOW: u32 = 256 << 10;
/// The most that the requests in one queue may have sent before their turn.
const QUEUE_BYTES: u32 = 16 << 20;
/// More than both queues hold, so that requests that wait cannot fill it and starve those that are being read.
pub const CONNECTION_WINDOW: u32 = 2 * QUEUE_BYTES + (8 << 20);

pub struct Budgets {
    /// Requests and workers' frames, from their first byte to their commit.
    pub requests: Queue,
    /// Requests for model calls, until the call ends.
    pub model_calls: Queue,
    /// Whole outputs and payloads, from before they are fetched until they are sent.
    pub replies: ByteBudget,
    /// Exports and verifications, each of which holds a page of the log.
    pub scans: ByteBudget,
}

impl Budgets {
    /// What a scan of the log is counted as.
    pub const SCAN_BYTES: usize = 32 << 20;

    pub fn new(model_calls: ByteBudget) -> Self {
        Self {
            requests: Queue::new(ByteBudget::new(48 << 20, 1)),
            model_calls: Queue::new(model_calls),
            // As it is stored, in the reply's field, and encoded.
            replies: ByteBudget::new(64 << 20, 3),
            scans: ByteBudget::new(64 << 20, 1),
        }
    }
}

/// A budget, with a bound on the requests that wait for it.
pub struct Queue {
    pub budget: ByteBudget,
    unread: ByteBudget,
}

impl Queue {
    fn new(budget: ByteBudget) -> Self {
        Self { budget, unread: ByteBudget::new(QUEUE_BYTES, 1) }
    }

    pub async fn admit(&self, size: usize) -> Result<Reserved, Error> {
        if let Some(reserved) = self.budget.try_reserve(size) {
            return Ok(reserved);
        }
        let _place = self.unread.try_reserve(size.min(STREAM_WINDOW as usize)).ok_or_else(|| {
            Error::overloaded("too many large requests already wait for this node's memory", Duration::from_millis(500))
        })?;
        Ok(self.budget.reserve(size).await)
    }
}

/// What one call holds.
#[derive(Default)]
pub struct Held {
    pub request: Option<Reserved>,
    /// Until the next large message of the reply has been sent.
    pub reply: Option<Reserved>,
    /// Until the reply ends.
    pub scan: Option<Reserved>,
    /// Its reply is a stream that may come to hold some.
    pub will_reserve: bool,
}

#[derive(Clone, Default)]
pub struct Call(Arc<Mutex<Held>>);

tokio::task_local! {
    /// Not in the request, as the crates that serve A2A hand a handler nothing but its headers.
    static CALL: Call;
}

impl Call {
    pub fn held(&self) -> MutexGuard<'_, Held> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CALL.scope(self.clone(), work)
    }
}

fn with_held<T: Default>(change: impl FnOnce(&mut Held) -> T) -> T {
    CALL.try_with(|call| change(&mut call.held())).unwrap_or_default()
}

/// The bytes of the current call's request, unless it is small. Otherwise they go back when the reply begins, so a
/// handler that waits for other calls must take them, and drop them with its copy of the request.
pub fn take_request_bytes() -> Option<Reserved> {
    with_held(|held| held.request.take())
}

/// For a handler whose stream calls `reserve_reply`.
pub fn expect_large_replies() {
    with_held(|held| held.will_reserve = true);
}

/// For a reply that turned out smaller than was reserved.
pub fn shrink_reply(size: usize) {
    with_held(|held| held.reply.iter_mut().for_each(|reserved| reserved.shrink_to(size)));
}

impl Budgets {
    /// Waits for room to fetch and send this much in the current call's reply.
    pub async fn reserve_reply(&self, size: usize) {
        if size > SMALL_BYTES {
            drop(with_held(|held| held.reply.take()));
            let reserved = self.replies.reserve(size).await;
            with_held(|held| held.reply = Some(reserved));
        }
    }

    pub async fn reserve_scan(&self) {
        let reserved = self.scans.reserve(Self::SCAN_BYTES).await;
        with_held(|held| held.scan = Some(reserved));
    }
}
