//! Tells the passing of time from the setting of the store's clock.

use std::time::Duration;

use ripieno_core::{Moment, Time};

/// A smaller difference is taken for drift. It is more than the longest time between two beats of a node.
const TOLERANCE: Duration = Duration::from_millis(1500);

/// What the last commit knew of the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StoredClock {
    pub skew: i64,
    pub steady: Time,
}

/// The store's clock, read under the lock at some moment between two readings of a monotonic one.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub wall: Time,
    pub before: Duration,
    pub after: Duration,
}

/// A process has one for all of its runs.
#[derive(Default)]
pub struct Clock {
    last: Option<(Reading, Time)>,
}

impl Clock {
    /// Steady time never goes back. A step forward while no node runs cannot be told from an outage, and counts as one.
    pub fn read(&mut self, reading: Reading, stored: StoredClock) -> Moment {
        let floor = self.last.map_or(stored.steady, |(_, steady)| steady.max(stored.steady));
        let observed = reading.wall.shifted(-stored.skew);
        let (earliest, latest) = match self.last {
            Some((last, steady)) => (
                floor.max(steady + reading.before.saturating_sub(last.after)),
                floor.max(steady + reading.after.saturating_sub(last.before)),
            ),
            None => (floor, floor.max(observed)),
        };
        let has_stepped = earliest.since(observed) > TOLERANCE || observed.since(latest) > TOLERANCE;
        let now = if has_stepped {
            Moment { wall: reading.wall, skew: reading.wall.0 - earliest.0 }
        } else {
            Moment { wall: observed.max(floor).shifted(stored.skew), skew: stored.skew }
        };
        self.last = Some((reading, now.steady()));
        now
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn steady_time_follows_real_time_whoever_reads_it_and_however_the_clock_is_set(
            moves in prop::collection::vec((0..100_000u64, -2..=2i64, 0..2usize), 1..60),
        ) {
            const START: i64 = 1_800_000_000_000;
            let (mut clocks, mut stored) = ([Clock::default(), Clock::default()], StoredClock::default());
            let (mut real, mut offset) = (0, 0);
            for (pause, hours, node) in [(0, 0, 0), (0, 0, 1)].into_iter().chain(moves) {
                (real, offset) = (real + pause, offset + hours * 3_600_000);
                let (wall, at) = (Time(START + real as i64 + offset), Duration::from_millis(real));
                let now = clocks[node].read(Reading { wall, before: at, after: at }, stored);
                prop_assert_eq!((now.wall, now.steady()), (wall, Time(START + real as i64)));
                stored = StoredClock { skew: now.skew, steady: now.steady() };
            }
        }
    }

    #[test]
    fn a_clock_that_was_set_back_while_no_node_ran_takes_no_time_back() {
        let reading = Reading { wall: Time(1000), before: Duration::ZERO, after: Duration::ZERO };
        let now = Clock::default().read(reading, StoredClock { skew: 0, steady: Time(9000) });
        assert_eq!((now.wall, now.steady()), (Time(1000), Time(9000)));
    }

    #[test]
    fn a_node_that_froze_while_it_read_the_clock_sees_no_step() {
        let (mut clock, seconds) = (Clock::default(), Duration::from_secs);
        clock.read(Reading { wall: Time(0), before: seconds(0), after: seconds(60) }, StoredClock::default());
        let now =
            clock.read(Reading { wall: Time(61_000), before: seconds(61), after: seconds(99) }, StoredClock::default());
        assert_eq!(now, Moment::from(Time(61_000)));
    }
}
