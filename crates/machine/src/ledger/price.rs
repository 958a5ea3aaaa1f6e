//! From tokens to dollars.

use std::ops;

use ripieno_core::{Amount, NanoUsd};
use serde::{Deserialize, Serialize};

/// A provider's count for one call, in one shape whatever its API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Includes the next three.
    pub input: i64,
    pub cache_read: i64,
    pub cache_write: i64,
    pub cache_write_1h: i64,
    /// Includes `reasoning`.
    pub output: i64,
    pub reasoning: i64,
}

impl ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            cache_write_1h: self.cache_write_1h.saturating_add(other.cache_write_1h),
            output: self.output.saturating_add(other.output),
            reasoning: self.reasoning.saturating_add(other.reasoning),
        }
    }
}

/// A usage with the further counts that have prices of their own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Metered {
    pub usage: Usage,
    /// Part of the input.
    pub audio_input: i64,
    /// Part of the output.
    pub audio_output: i64,
    /// Web searches that the provider made.
    pub searches: i64,
}

/// For a million of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prices {
    pub input: NanoUsd,
    pub cache_read: NanoUsd,
    pub cache_write: NanoUsd,
    /// For an entry that lasts an hour or more.
    pub cache_write_1h: NanoUsd,
    pub output: NanoUsd,
    /// Where a price of audio is not known, that of text is charged.
    pub audio_input: Option<NanoUsd>,
    pub audio_output: Option<NanoUsd>,
    pub searches: NanoUsd,
}

impl Prices {
    pub fn is_free(&self) -> bool {
        self.input.0 == 0 && self.output.0 == 0
    }

    fn combine(self, other: Self, with: impl Fn(NanoUsd, NanoUsd) -> NanoUsd) -> Self {
        let both = |own: Option<NanoUsd>, other: Option<NanoUsd>| Some(with(own?, other?));
        Self {
            input: with(self.input, other.input),
            cache_read: with(self.cache_read, other.cache_read),
            cache_write: with(self.cache_write, other.cache_write),
            cache_write_1h: with(self.cache_write_1h, other.cache_write_1h),
            output: with(self.output, other.output),
            audio_input: both(self.audio_input, other.audio_input),
            audio_output: both(self.audio_output, other.audio_output),
            searches: with(self.searches, other.searches),
        }
    }

    /// The higher of each price.
    pub fn dearer(self, other: Self) -> Self {
        self.combine(other, NanoUsd::max)
    }

    /// With each price of tokens at this percentage, rounded up.
    pub fn scaled(self, percent: i64) -> Self {
        let scale = |price: NanoUsd, _| NanoUsd(price.0.saturating_mul(percent).saturating_add(99) / 100);
        Self { searches: self.searches, ..self.combine(self, scale) }
    }

    pub fn charge(&self, metered: Metered) -> Amount {
        let usage = metered.usage;
        let cached = usage.cache_read.saturating_add(usage.cache_write).saturating_add(usage.cache_write_1h);
        let fresh = usage.input.saturating_sub(cached).max(0);
        let (audio_input, audio_output) = (metered.audio_input.min(fresh), metered.audio_output.min(usage.output));
        let lines = [
            (fresh - audio_input, self.input),
            (audio_input, self.audio_input.unwrap_or(self.input)),
            (usage.cache_read, self.cache_read),
            (usage.cache_write, self.cache_write),
            (usage.cache_write_1h, self.cache_write_1h),
            (usage.output - audio_output, self.output),
            (audio_output, self.audio_output.unwrap_or(self.output)),
            (metered.searches, self.searches),
        ];
        bill(usage.input.saturating_add(usage.output), &lines)
    }

    /// The most that a call of this size can cost, whatever its media and however the provider's cache treats it.
    pub fn worst_case(&self, input: i64, output: i64) -> Amount {
        let text = self.input.max(self.cache_read).max(self.cache_write).max(self.cache_write_1h);
        let lines = [
            (input, text.max(self.audio_input.unwrap_or_default())),
            (output, self.output.max(self.audio_output.unwrap_or_default())),
        ];
        bill(input.saturating_add(output), &lines)
    }
}

/// Rounds up, once.
fn bill(tokens: i64, lines: &[(i64, NanoUsd)]) -> Amount {
    let line = |&(count, price): &(i64, NanoUsd)| u128::from(count.unsigned_abs()) * u128::from(price.0.unsigned_abs());
    let total = lines.iter().map(line).fold(0, u128::saturating_add);
    Amount { tokens, nano_usd: NanoUsd(i64::try_from(total.div_ceil(1_000_000)).unwrap_or(i64::MAX)), calls: 1 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn no_use_of_the_cache_or_of_audio_costs_more_than_the_worst_case(prices in prop::array::uniform7(0..100_000_000_000i64), counts in prop::array::uniform7(0..1_000_000i64)) {
            let [input, cache_read, cache_write, cache_write_1h, output, heard, spoken] = prices.map(NanoUsd);
            let (audio_input, audio_output) = (Some(heard), Some(spoken));
            let prices = Prices { input, cache_read, cache_write, cache_write_1h, output, audio_input, audio_output, ..Prices::default() };
            let [fresh, cache_read, cache_write, cache_write_1h, output, audio_input, audio_output] = counts;
            let input = fresh + cache_read + cache_write + cache_write_1h;
            let usage = Usage { input, cache_read, cache_write, cache_write_1h, output, reasoning: 0 };
            let charge = prices.charge(Metered { usage, audio_input, audio_output, searches: 0 });
            prop_assert!((charge - prices.worst_case(input, output)).is_zero());
        }
    }
}
