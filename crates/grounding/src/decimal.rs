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

    pub fn significant_digits(&self) -> usize {
        self.digits.len()
    }

    /// The nearest float, which may be infinite.
    pub fn to_f64(&self) -> f64 {
        let sign = if self.negative { "-" } else { "" };
        format!("{sign}0{}e{}", self.digits, self.exponent).parse().unwrap_or_default()
    }

    /// The numbers on either side that have only the first few digits.
    pub fn neighbours(&self, kept: usize) -> [Self; 2] {
        let (first, dropped) = self.digits.split_at(kept.min(self.digits.len()));
        let lower: u128 = first.parse().unwrap_or_default();
        [lower, lower + 1].map(|digits| Self {
            negative: self.negative,
            ..Self::whole(digits).shifted(self.exponent + dropped.len() as i64)
        })
    }

    /// What a 1 is worth in this place, counting from 1 at the first digit.
    pub fn unit_of_digit(&self, place: usize) -> f64 {
        10f64.powf(self.exponent as f64 + self.digits.len() as f64 - place as f64)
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
