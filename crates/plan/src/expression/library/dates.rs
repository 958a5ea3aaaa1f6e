//! Formats dates and times. It never reads the clock or the server's own time zone.

use jiff::{
    Timestamp,
    fmt::{strtime::BrokenDownTime, temporal::Pieces},
    tz::TimeZone,
};
use minijinja::{Error, State, Value};

use super::{Call, given};
use crate::expression::{
    errors::{invalid, show},
    weights::{afford, spend},
};

/// The widest that a field of a format can be padded.
const MAX_FIELD_BYTES: usize = 255;
/// Finding a time zone may read a file.
const FUEL_PER_TIME_ZONE: usize = 50;

pub fn strftime(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [format, zone] = call.bind(["format", "tz"])?;
    let format = call.text_argument(&format, "format")?;
    afford(state, format.matches('%').count() * MAX_FIELD_BYTES)?;
    let zone = given(&zone).map(|name| {
        spend(state, FUEL_PER_TIME_ZONE)?;
        let zone = name.as_str().and_then(|name| TimeZone::get(name).ok());
        zone.ok_or_else(|| call.needs("a time zone such as \"Asia/Shanghai\" as its `tz`", Some(name)))
    });
    let text = read(call.value, zone.transpose()?)?.to_string(format);
    text.map(Value::from).map_err(|error| invalid(format!("cannot format {}: {error}", show(call.value))))
}

fn read(value: &Value, zone: Option<TimeZone>) -> Result<BrokenDownTime, Error> {
    let unreadable = |error: jiff::Error| {
        invalid(format!(
            "{} is not a time such as \"2024-03-05T14:30:00+08:00\", a date, or seconds since 1970: {error}",
            show(value)
        ))
    };
    let in_zone = |time: Timestamp, zone| BrokenDownTime::from(&time.to_zoned_datetime(zone));
    if let Ok(seconds) = f64::try_from(value.clone()) {
        let time = Timestamp::from_microsecond((seconds * 1e6).round() as i64).map_err(unreadable)?;
        return Ok(in_zone(time, zone.unwrap_or(TimeZone::UTC)));
    }
    let pieces = Pieces::parse(value.as_str().unwrap_or_default().trim()).map_err(unreadable)?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    match (pieces.to_numeric_offset(), zone) {
        (Some(offset), zone) => {
            let time = offset.to_timestamp(civil).map_err(unreadable)?;
            Ok(in_zone(time, zone.unwrap_or(TimeZone::fixed(offset))))
        }
        (None, None) => Ok(civil.into()),
        (None, Some(_)) => Err(invalid(format!(
            "{} cannot be moved to a time zone, as it has no offset such as `Z` or `+08:00`",
            show(value)
        ))),
    }
}
