//! Tasks and spending over time.

use std::{collections::BTreeMap, time::Duration};

use ripieno_core::{Amount, Name, Time};
use smol_str::format_smolstr;

use super::{Counts, Spender};

const MAX_INTERVALS: i64 = 100;
const MINUTE_MS: i64 = 60_000;
const DAY_MINUTES: i64 = 24 * 60;

#[derive(Default)]
pub struct Interval {
    pub start: Time,
    pub tasks: Counts,
    pub spent: Amount,
    /// By "agent:NAME", "key:NAME" and "model:NAME".
    pub spent_by: BTreeMap<Name, Amount>,
}

pub struct Timeline {
    /// Never empty.
    pub intervals: Vec<Interval>,
    length_ms: i64,
}

impl Timeline {
    pub(super) fn new(start: Time, end: Time) -> Self {
        let least = (start.0.abs_diff(end.0)).div_ceil((MAX_INTERVALS * MINUTE_MS) as u64) as i64;
        let round = [1, 5, 15, 60, 120, 360].into_iter().find(|&minutes| minutes >= least);
        let length_ms = round.unwrap_or((least + DAY_MINUTES - 1) / DAY_MINUTES * DAY_MINUTES) * MINUTE_MS;
        let numbers = start.0 / length_ms..=end.max(start).0 / length_ms;
        let intervals = numbers.map(|number| Interval { start: Time(number * length_ms), ..Interval::default() });
        Self { intervals: intervals.collect(), length_ms }
    }

    pub fn length(&self) -> Duration {
        Duration::from_millis(self.length_ms as u64)
    }

    /// The database's clock may be ahead of this node's, so what lies outside counts in the nearest.
    pub(super) fn at(&mut self, time: Time) -> &mut Interval {
        let place = (time.0 - self.intervals[0].start.0).max(0) / self.length_ms;
        let last = self.intervals.len() - 1;
        &mut self.intervals[last.min(place as usize)]
    }

    pub(super) fn spend(&mut self, time: Time, by: Option<(Spender, Name)>, amount: Amount) {
        let interval = self.at(time);
        let spent = match by {
            None => &mut interval.spent,
            Some((_, name)) if name.is_empty() => return,
            Some((kind, name)) => interval.spent_by.entry(format_smolstr!("{}:{name}", kind.as_str())).or_default(),
        };
        *spent = *spent + amount;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn few_intervals_cover_any_span_and_each_moment_falls_in_its_own(start in 0..2i64 << 40, bits in 0..41u32, within in 0.0..1.0f64) {
            let (span, start) = (1i64 << bits, Time(start));
            let mut timeline = Timeline::new(start, Time(start.0 + span));
            prop_assert!(timeline.intervals.len() as i64 <= MAX_INTERVALS + 1);
            for moment in [0, (span as f64 * within) as i64, span].map(|offset| Time(start.0 + offset)) {
                let (length, first) = (timeline.length(), timeline.at(moment).start);
                prop_assert!((first..first + length).contains(&moment));
            }
        }
    }
}
