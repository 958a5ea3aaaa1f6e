//! A bound on the memory that one kind of work takes at once. Work that does not fit waits, in order of arrival.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep_until},
};

/// A message up to this size takes no part in any budget. The limits on calls bound those.
pub const SMALL_BYTES: usize = 16 << 10;

/// How long a peer may make no progress while others wait for the memory that it takes.
const STALL: Duration = Duration::from_secs(10);
/// The slowest that it may go on average.
const BYTES_PER_SECOND: f64 = 65_536.0;

#[derive(Clone)]
pub struct ByteBudget(Arc<Inner>);

struct Inner {
    free: Arc<Semaphore>,
    total: usize,
    /// How many times a message is in memory at once.
    copies: usize,
    /// Each that waits holds a receiver.
    waiters: watch::Sender<()>,
}

/// A part of a budget, which goes back when this is dropped.
pub struct Reserved {
    permit: OwnedSemaphorePermit,
    budget: ByteBudget,
}

impl ByteBudget {
    pub fn new(total: u32, copies: usize) -> Self {
        let total = total as usize;
        Self(Arc::new(Inner { free: Arc::new(Semaphore::new(total)), total, copies, waiters: watch::Sender::new(()) }))
    }

    /// A message larger than the budget takes all of it, and so goes alone.
    fn cost(&self, size: usize) -> u32 {
        size.saturating_mul(self.0.copies).min(self.0.total) as u32
    }

    pub fn try_reserve(&self, size: usize) -> Option<Reserved> {
        let permit = self.0.free.clone().try_acquire_many_owned(self.cost(size)).ok()?;
        Some(Reserved { permit, budget: self.clone() })
    }

    /// The caller must hold no other part of this budget, or two callers could wait for each other.
    pub async fn reserve(&self, size: usize) -> Reserved {
        let _waiting = self.0.waiters.subscribe();
        let permit = self.0.free.clone().acquire_many_owned(self.cost(size)).await;
        Reserved { permit: permit.expect("a budget is never closed"), budget: self.clone() }
    }

    /// Completes once `deadline` has passed and some other work waits.
    pub async fn wanted_after(&self, mut deadline: Instant) {
        loop {
            sleep_until(deadline).await;
            if self.0.waiters.receiver_count() > 0 {
                return;
            }
            deadline = Instant::now() + Duration::from_secs(1);
        }
    }
}

impl Reserved {
    pub fn budget(&self) -> &ByteBudget {
        &self.budget
    }

    /// For a message that turned out smaller than was feared.
    pub fn shrink_to(&mut self, size: usize) {
        self.keep(self.budget.cost(size) as usize);
    }

    /// Gives back all but this many bytes.
    pub fn keep(&mut self, bytes: usize) {
        drop(self.permit.split(self.permit.num_permits().saturating_sub(bytes)));
    }
}

/// When a peer that sends or takes a large message has become too slow.
pub struct Pace {
    pub deadline: Instant,
}

impl Pace {
    pub fn start() -> Self {
        Self { deadline: Instant::now() + STALL }
    }

    pub fn moved(&mut self, bytes: usize) {
        let earned = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        self.deadline = (self.deadline + earned).min(Instant::now() + STALL);
    }
}
