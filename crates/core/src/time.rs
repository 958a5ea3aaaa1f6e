//! Moments as the store counts them. Nothing here reads a clock.

use std::{ops, time::Duration};

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// The moment that long before this one, or 1970.
    pub fn minus(self, duration: Duration) -> Time {
        Time((self.0 - duration.min(LONGEST).as_millis() as i64).max(0))
    }

    /// Later by this many milliseconds, or earlier if they are negative.
    pub fn shifted(self, millis: i64) -> Time {
        Time(self.0.saturating_add(millis))
    }

    /// In UTC, and with a fraction only if it has one.
    pub fn rfc3339(self) -> String {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or_default().to_string()
    }

    pub fn date(self) -> jiff::civil::Date {
        let moment = jiff::Timestamp::from_millisecond(self.0).unwrap_or_default();
        jiff::tz::Offset::UTC.to_datetime(moment).date()
    }
}

/// A time on the clock, with the sum of the steps that the clock has made so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// For whatever people read, and for the hours, days and months of budgets.
    pub wall: Time,
    /// In milliseconds. Steps forward are positive.
    pub skew: i64,
}

impl Moment {
    /// The time by a clock that has never been set. Durations are measured on it.
    pub fn steady(self) -> Time {
        self.wall.shifted(-self.skew)
    }
}

impl From<Time> for Moment {
    fn from(wall: Time) -> Self {
        Self { wall, skew: 0 }
    }
}

impl From<std::time::SystemTime> for Time {
    fn from(moment: std::time::SystemTime) -> Self {
        Time(0) + moment.duration_since(std::time::UNIX_EPOCH).unwrap_or_default()
    }
}

const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Anything over a century counts as a century, which keeps every moment one that protobuf and timers can hold.
impl ops::Add<Duration> for Time {
    type Output = Time;
    fn add(self, duration: Duration) -> Time {
        Time(self.0 + duration.min(LONGEST).as_millis() as i64)
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // Lower case only: to the parser "5M" is five months.
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(duration) => Ok(duration.min(LONGEST)),
        Err(_) => Err(format!("{:?} is not a duration such as 500ms, 30s or 2h", super::shorten(text, 40))),
    }
}

/// How long something is kept. One who writes `3M` for three months must not lose it after three minutes.
pub fn parse_expiry(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M may mean minutes or months; write m for minutes, or days such as 90d".into());
    }
    Ok(duration)
}
