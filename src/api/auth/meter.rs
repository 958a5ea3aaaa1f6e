//! How much one key may ask of a node.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use ripieno_core::{AttemptId, Error, Limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Enough for a few tabs, each with a reply to follow.
const STREAMS_PER_CONVERSATION: usize = 16;

pub struct Meter {
    /// It is that of a conversation's tokens, and not of a key.
    is_for_tokens: bool,
    requests: DefaultDirectRateLimiter,
    streams: Arc<Semaphore>,
    /// How many child calls each attempt has in progress.
    child_calls: Mutex<HashMap<AttemptId, u32>>,
}

/// A call counts as open for as long as this lives.
pub enum OpenCall {
    Stream { _permit: OwnedSemaphorePermit },
    Child { meter: Arc<Meter>, attempt: AttemptId },
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        if let Self::Child { meter, attempt } = self {
            let mut counts = meter.child_calls();
            match counts.get_mut(attempt) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = counts.remove(attempt),
            }
        }
    }
}

impl Meter {
    pub(super) fn new(limits: &Limits) -> Arc<Self> {
        let streams = Arc::new(Semaphore::new(limits.open_streams.get() as usize));
        Arc::new(Self {
            is_for_tokens: false,
            requests: RateLimiter::direct(Quota::per_second(limits.requests_per_second)),
            streams,
            child_calls: Mutex::default(),
        })
    }

    pub(super) fn for_conversation(limits: &Limits) -> Arc<Self> {
        Arc::new(Self {
            is_for_tokens: true,
            requests: RateLimiter::direct(Quota::per_minute(limits.token_requests_per_minute)),
            streams: Arc::new(Semaphore::new(STREAMS_PER_CONVERSATION)),
            child_calls: Mutex::default(),
        })
    }

    fn child_calls(&self) -> MutexGuard<'_, HashMap<AttemptId, u32>> {
        self.child_calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check_rate(&self, limits: &Limits) -> Result<(), Error> {
        self.requests.check().map_err(|denied| {
            let message = if self.is_for_tokens {
                format!(
                    "this conversation makes more than {} requests a minute (limits.token_requests_per_minute)",
                    limits.token_requests_per_minute
                )
            } else {
                format!(
                    "this key makes more than {} requests a second (limits.requests_per_second)",
                    limits.requests_per_second
                )
            };
            Error::overloaded(
                message,
                denied.wait_time_from(self.requests.clock().now()).max(Duration::from_millis(10)),
            )
        })
    }

    pub fn admit(&self, limits: &Limits) -> Result<OpenCall, Error> {
        self.check_rate(limits)?;
        let permit = self.streams.clone().try_acquire_owned().map_err(|_| match self.is_for_tokens {
            true => Error::overloaded(
                format!("this conversation already has {STREAMS_PER_CONVERSATION} calls in progress"),
                Duration::from_millis(500),
            ),
            false => too_many("this key", limits),
        })?;
        Ok(OpenCall::Stream { _permit: permit })
    }

    /// These are counted for each attempt. A parent waits for its child, so the two must not share an allowance.
    pub fn admit_child_call(self: &Arc<Self>, attempt: &AttemptId, limits: &Limits) -> Result<OpenCall, Error> {
        self.check_rate(limits)?;
        let mut counts = self.child_calls();
        let count = counts.entry(attempt.clone()).or_default();
        if *count >= limits.open_streams.get() {
            return Err(too_many("this attempt", limits));
        }
        *count += 1;
        Ok(OpenCall::Child { meter: self.clone(), attempt: attempt.clone() })
    }
}

fn too_many(who: &str, limits: &Limits) -> Error {
    let message = format!("{who} already has {} calls in progress (limits.open_streams)", limits.open_streams);
    Error::overloaded(message, Duration::from_millis(500))
}
