//! From tokens to dollars.

use serde::{Deserialize, Serialize};

use crate::types::{Amount, NanoUsd};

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

/// For a million tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prices {
    pub input: NanoUsd,
    pub cache_read: NanoUsd,
    pub cache_write: NanoUsd,
    pub cache_write_1h: NanoUsd,
    pub output: NanoUsd,
}

impl Prices {
    pub fn charge(&self, usage: Usage) -> Amount {
        let cached = usage.cache_read.saturating_add(usage.cache_write).saturating_add(usage.cache_write_1h);
        let lines = [
            (usage.input.saturating_sub(cached).max(0), self.input),
            (usage.cache_read, self.cache_read),
            (usage.cache_write, self.cache_write),
            (usage.cache_write_1h, self.cache_write_1h),
            (usage.output, self.output),
        ];
        bill(usage.input.saturating_add(usage.output), &lines)
    }

    /// The most that a call of this size can cost, however the provider's cache treats it.
    pub fn worst_case(&self, input: i64, output: i64) -> Amount {
        let dearest = self.input.max(self.cache_read).max(self.cache_write).max(self.cache_write_1h);
        bill(input.saturating_add(output), &[(input, dearest), (output, self.output)])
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
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_use_of_the_cache_costs_more_than_the_worst_case(prices in prop::array::uniform5(0..100_000_000_000i64), counts in prop::array::uniform5(0..1_000_000i64)) {
            let [input, cache_read, cache_write, cache_write_1h, output] = prices.map(NanoUsd);
            let prices = Prices { input, cache_read, cache_write, cache_write_1h, output };
            let [fresh, cache_read, cache_write, cache_write_1h, output] = counts;
            let input = fresh + cache_read + cache_write + cache_write_1h;
            let charge = prices.charge(Usage { input, cache_read, cache_write, cache_write_1h, output, reasoning: 0 });
            prop_assert!((charge - prices.worst_case(input, output)).is_zero());
        }
    }
}
