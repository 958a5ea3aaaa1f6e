//! How much one key may ask of a node.

use std::{sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use ripieno_core::{Error, Limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Meter {
    requests: DefaultDirectRateLimiter,
    streams: Arc<Semaphore>,
}

impl Meter {
    pub(super) fn new(limits: &Limits) -> Arc<Self> {
        let streams = Arc::new(Semaphore::new(limits.open_streams.get() as usize));
        Arc::new(Self { requests: RateLimiter::direct(Quota::per_second(limits.requests_per_second)), streams })
    }

    /// The call counts as open for as long as the permit lives.
    pub fn admit(&self, limits: &Limits) -> Result<OwnedSemaphorePermit, Error> {
        self.requests.check().map_err(|denied| {
            let message = format!(
                "this key makes more than {} requests a second (limits.requests_per_second)",
                limits.requests_per_second
            );
            Error::overloaded(
                message,
                denied.wait_time_from(self.requests.clock().now()).max(Duration::from_millis(10)),
            )
        })?;
        self.streams.clone().try_acquire_owned().map_err(|_| {
            Error::overloaded(
                format!("this key already has {} calls in progress (limits.open_streams)", limits.open_streams),
                Duration::from_millis(500),
            )
        })
    }
}
