//! What model calls use. All of it is integers, and sums saturate, so no amount can wrap round to a small one.

use std::{fmt, ops};

use serde::{Deserialize, Serialize};

/// Billionths of a US dollar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NanoUsd(pub i64);

impl NanoUsd {
    /// `None` if it is negative, not a number or too large to count.
    pub fn from_usd(usd: f64) -> Option<Self> {
        (0.0..9e9).contains(&usd).then(|| Self((usd * 1e9).round() as i64))
    }
}

impl fmt::Display for NanoUsd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:09}", self.0 % 1_000_000_000);
        write!(f, "${}.{:0<2}", self.0 / 1_000_000_000, fraction.trim_end_matches('0'))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Tokens,
    Usd,
    Calls,
}

impl Unit {
    pub const ALL: [Unit; 3] = [Unit::Tokens, Unit::Usd, Unit::Calls];

    pub fn show(self, quantity: i64) -> String {
        let plural = if quantity == 1 { "" } else { "s" };
        match self {
            Unit::Tokens => format!("{quantity} token{plural}"),
            Unit::Usd => NanoUsd(quantity).to_string(),
            Unit::Calls => format!("{quantity} call{plural}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub tokens: i64,
    pub nano_usd: NanoUsd,
    pub calls: i64,
}

impl Amount {
    pub fn of(self, unit: Unit) -> i64 {
        match unit {
            Unit::Tokens => self.tokens,
            Unit::Usd => self.nano_usd.0,
            Unit::Calls => self.calls,
        }
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn each(quantity: impl Fn(Unit) -> i64) -> Self {
        Self { tokens: quantity(Unit::Tokens), nano_usd: NanoUsd(quantity(Unit::Usd)), calls: quantity(Unit::Calls) }
    }
}

impl ops::Add for Amount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::each(|unit| self.of(unit).saturating_add(other.of(unit)))
    }
}

/// Stops at zero in each unit.
impl ops::Sub for Amount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self::each(|unit| self.of(unit).saturating_sub(other.of(unit)).max(0))
    }
}

/// `None` sets no limit in that unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nano_usd: Option<NanoUsd>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<i64>,
}

impl Limit {
    pub fn of(self, unit: Unit) -> Option<i64> {
        match unit {
            Unit::Tokens => self.tokens,
            Unit::Usd => self.nano_usd.map(|usd| usd.0),
            Unit::Calls => self.calls,
        }
    }

    pub fn each(quantity: impl Fn(Unit) -> Option<i64>) -> Self {
        Self {
            tokens: quantity(Unit::Tokens),
            nano_usd: quantity(Unit::Usd).map(NanoUsd),
            calls: quantity(Unit::Calls),
        }
    }

    /// The lower limit in each unit that either has.
    pub fn tighter(self, other: Self) -> Self {
        Self::each(|unit| self.of(unit).into_iter().chain(other.of(unit)).min())
    }

    pub fn less(self, used: Amount) -> Self {
        Self::each(|unit| Some(self.of(unit)?.saturating_sub(used.of(unit)).max(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_show_every_digit_and_at_least_cents() {
        let shown = |usd| NanoUsd::from_usd(usd).unwrap().to_string();
        assert_eq!(
            [shown(0.0), shown(0.5), shown(12.0), shown(0.000_000_15)],
            ["$0.00", "$0.50", "$12.00", "$0.00000015"]
        );
    }

    #[test]
    fn impossible_dollar_amounts_are_refused() {
        assert_eq!([-0.01, f64::NAN, f64::INFINITY].map(NanoUsd::from_usd), [None; 3]);
    }
}
