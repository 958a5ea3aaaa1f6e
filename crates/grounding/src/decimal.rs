//! Numbers of any size and precision, in one form for each value.

/// `digits` × 10^`exponent`. The digits neither start nor end with a zero, so zero has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    negative: bool,
    digits: String,
    exponent: i64,
}

impl Decimal {
    pub fn new(mut digits: String, exponent: i64) -> Self {
        let significant = digits.trim_end_matches('0').len();
        let exponent = if significant == 0 { 0 } else { exponent + (digits.len() - significant) as i64 };
        digits.truncate(significant);
        digits.drain(..significant - digits.trim_start_matches('0').len());
        Self { negative: false, digits, exponent }
    }

    pub fn whole(value: u128) -> Self {
        Self::new(value.to_string(), 0)
    }

    /// Times 10^`power`.
    pub fn shifted(mut self, power: i64) -> Self {
        if !self.digits.is_empty() {
            self.exponent += power;
        }
        self
    }

    pub fn negated(mut self) -> Self {
        self.negative = !self.negative && !self.digits.is_empty();
        self
    }

    /// The magnitude times 10^`power`, if that is whole and fits.
    pub fn scaled(&self, power: i64) -> Option<u128> {
        if self.digits.is_empty() {
            return Some(0);
        }
        let factor = 10u128.checked_pow(u32::try_from(self.exponent + power).ok()?)?;
        self.digits.parse::<u128>().ok()?.checked_mul(factor)
    }
}
