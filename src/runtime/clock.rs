//! Steady time between two transactions.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use ripieno_core::{Moment, Time};

pub struct SteadyClock {
    /// Unlike the standard one, it goes on while the machine is suspended.
    origin: boot_time::Instant,
    /// The steady time of the last transaction, and the uptime then.
    last: Mutex<(Time, Duration)>,
}

impl Default for SteadyClock {
    fn default() -> Self {
        Self { origin: boot_time::Instant::now(), last: Mutex::default() }
    }
}

impl SteadyClock {
    pub(super) fn uptime(&self) -> Duration {
        self.origin.elapsed()
    }

    pub(super) fn set(&self, steady: Time, uptime: Duration) {
        *self.last.lock() = (steady, uptime);
    }

    pub fn steady(&self) -> Time {
        let (steady, uptime) = *self.last.lock();
        steady + self.uptime().saturating_sub(uptime)
    }

    /// With this machine's wall clock.
    pub fn now(&self) -> Moment {
        let wall = Time::from(SystemTime::now());
        Moment { wall, skew: wall.0 - self.steady().0 }
    }
}
