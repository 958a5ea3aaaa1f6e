//! Rounded numbers, such as "about 4.8 million", and the exact numbers that they may stand for.

use std::ops::{Range, RangeInclusive};

use super::{
    cursor::Cursor,
    decimal::Decimal,
    figures::{Scanner, Value},
    numbers::PERCENT,
};

const ABOUT: &[&str] =
    &["about", "around", "roughly", "approximately", "approx.", "some", "estimated", "≈", "约", "約", "约为", "大概"];
const ABOVE: &[&str] = &["over", "more than", "above", "at least", "超过", "超過", "逾"];
const BELOW: &[&str] = &["nearly", "almost", "under", "less than", "fewer than", "近", "不到", "不足"];
/// However few digits a rounded number has, it is within this share of the exact one.
const MOST_ERROR: f64 = 0.1;
/// A number with more digits is taken as exact. Floats still tell such numbers apart with ease.
const MOST_DIGITS: usize = 8;

/// Where the exact number lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Side {
    Either,
    Above,
    Below,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rounded {
    value: Decimal,
    /// How many of its digits are meant.
    digits: usize,
    side: Side,
}

/// The readings of the number between two places as a rounded one. It has them if words say that it is rounded, or
/// if it has a point or a scale: 4.8, 5 million.
pub fn readings(values: &[Decimal], start: Cursor<'_>, end: Cursor<'_>, is_scaled: bool) -> Vec<Value> {
    let written = &start.text[start.at..end.at];
    let has_point = written.contains('.');
    let Some(side) = side(start, end).or((has_point || is_scaled).then_some(Side::Either)) else { return Vec::new() };
    // Most sources have some number that rounds to a bare digit.
    if is_year(written) || written.len() == 1 {
        return Vec::new();
    }
    // The zeros of 4.80 are meant, and those of 4,800 are not.
    let meant = written.chars().filter(char::is_ascii_digit).skip_while(|c| *c == '0').count();
    let rounded = |value: &Decimal| {
        let digits = value.significant_digits().max(if has_point { meant } else { 0 });
        Value::Rounded(Rounded { value: value.clone(), digits, side })
    };
    values.iter().map(rounded).collect()
}

fn side(start: Cursor<'_>, end: Cursor<'_>) -> Option<Side> {
    let before = start.behind(&["$", "£", "€", "¥"]).unwrap_or(start).gap_behind();
    let is_tilde = before.behind(&["~"]).is_some_and(|tilde| !tilde.gap_behind().follows(|c| c.is_ascii_digit()));
    if before.behind(ABOVE).is_some() || end.one_of("多余餘").is_some() {
        Some(Side::Above)
    } else if before.behind(BELOW).is_some() {
        Some(Side::Below)
    } else {
        (is_tilde || before.behind(ABOUT).is_some() || end.any(&["左右"]).is_some()).then_some(Side::Either)
    }
}

/// Nobody rounds a year, and none is what "about 2,000" stands for.
fn is_year(written: &str) -> bool {
    const YEARS: Range<u32> = 1000..2100;
    written.parse().is_ok_and(|number| YEARS.contains(&number))
}

/// Every rounded number that may stand for this one.
pub fn all_of(number: &Decimal) -> Vec<Rounded> {
    let (exact, mut all) = (number.to_f64(), Vec::new());
    for kept in 1..number.significant_digits().min(MOST_DIGITS + 1) {
        for value in number.neighbours(kept) {
            // Rounding 9.96 up gives 10, or with one more digit 10.0.
            for digits in kept..=kept + 1 {
                let each =
                    [Side::Either, Side::Above, Side::Below].map(|side| Rounded { value: value.clone(), digits, side });
                all.extend(each.into_iter().filter(|rounded| rounded.bounds().contains(&exact)));
            }
        }
    }
    all
}

impl Rounded {
    fn bounds(&self) -> RangeInclusive<f64> {
        let value = self.value.to_f64();
        let unit = self.value.unit_of_digit(self.digits);
        let (below, above) = match self.side {
            Side::Either => (unit / 2.0, unit / 2.0),
            Side::Above => (0.0, unit),
            Side::Below => (unit, 0.0),
        };
        // Just short of the ends, where the next rounded number starts.
        let reach = |distance: f64| distance.min(value.abs() * MOST_ERROR) * (1.0 - 1e-6);
        value - reach(below)..=value + reach(above)
    }
}

/// Numbers that a rounded one may stand for, in order.
#[derive(Debug)]
pub struct Exact(Vec<f64>);

impl Exact {
    pub fn of<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let (mut numbers, mut scanner) = (Vec::new(), Scanner::default());
        for text in texts {
            scanner.scan(text, |figure| {
                let written = &text[figure.span.clone()];
                // 42% is near 0.4, and not near 40.
                let is_percentage = Cursor { text, at: figure.span.end }.behind(PERCENT).is_some();
                for value in &figure.readings[usize::from(is_percentage)..] {
                    if let Value::Number(number) = value
                        && !is_year(written)
                    {
                        numbers.push(number.to_f64());
                    }
                }
            });
        }
        numbers.sort_unstable_by(f64::total_cmp);
        numbers.dedup();
        Self(numbers)
    }

    pub fn has(&self, rounded: &Rounded) -> bool {
        let bounds = rounded.bounds();
        bounds.start() < bounds.end()
            && rounded.digits <= MOST_DIGITS
            && self.0.get(self.0.partition_point(|number| number < bounds.start())).is_some_and(|n| bounds.contains(n))
    }
}
