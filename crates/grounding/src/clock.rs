//! Times of day, on either clock: 21:00, 9 PM, 9:30 p.m., nine o'clock and 晚上9点半.

use super::{
    cursor::Cursor,
    figures::{Figure, Value},
    han,
    numbers::RANGE,
    spelled,
};

const NAMED: [(&str, u32); 2] = [("noon", 12), ("midnight", 0)];
const AM: &[&str] = &["a.m.", "a.m", "am"];
const PM: &[&str] = &["p.m.", "p.m", "pm"];
const MORNING: &[&str] = &["凌晨", "清晨", "早晨", "早上", "上午", "早"];
const EVENING: &[&str] = &["下午", "傍晚", "晚上", "晚间", "晚"];
/// After these, a small number may be an hour.
const PREPOSITIONS: &[&str] = &["at", "from", "to", "until", "till", "by"];

#[derive(Clone, Copy)]
enum Half {
    Am,
    Pm,
    Unknown,
}

pub fn read(at: Cursor<'_>) -> Option<Figure> {
    if let Some(((_, hour), end)) = at.word(|word| NAMED.into_iter().find(|(name, _)| *name == word)) {
        return Some(Figure::new(at.at..end.at, vec![time(hour, 0)], false));
    }
    let in_digits = at.digits(1..=2);
    let (hour, after) = in_digits.or_else(|| han::date_part(at)).or_else(|| spelled::small(at))?;
    let (minute, end, half) = in_english(at, after).or_else(|| in_chinese(at, after))?;
    // The seconds of 1:05:09 are no hour.
    let goes_on = at.behind(&[":"]).is_some_and(|before| before.follows(|c| c.is_ascii_digit()));
    if hour > 24 || minute > 59 || (goes_on && matches!(half, Half::Unknown)) {
        return None;
    }
    let is_padded = at.sees(|c| c == '0');
    let readings = match half {
        Half::Am if hour <= 12 => vec![time(hour % 12, minute)],
        Half::Pm if hour <= 12 => vec![time(hour % 12 + 12, minute)],
        Half::Unknown if !is_padded => on_either_clock(hour, minute),
        _ => vec![time(hour, minute)],
    };
    let implied = [hour, minute].into_iter().filter(|part| *part > 0).map(Value::whole).collect();
    Some(Figure { span: at.at..end.at, readings, implied, is_claim: in_digits.is_some() || hour > 10 })
}

/// The minutes, the end and the half of the day, after an hour.
fn in_english<'a>(start: Cursor<'a>, after: Cursor<'a>) -> Option<(u32, Cursor<'a>, Half)> {
    let minutes = after.one_of(":.").and_then(|at| at.digits(2..=2));
    let (minute, end) = minutes.unwrap_or((0, after));
    if let Some((half, end)) = half_after(end) {
        return Some((minute, end, half));
    }
    match minutes {
        Some(_) => after.one_of(":").map(|_| (minute, end, half_before(start).unwrap_or(Half::Unknown))),
        None => after.gap().any(&["o'clock", "o’clock"]).map(|end| (0, end, Half::Unknown)),
    }
}

fn half_after(end: Cursor<'_>) -> Option<(Half, Cursor<'_>)> {
    let gap = end.gap();
    gap.any(AM).map(|end| (Half::Am, end)).or_else(|| gap.any(PM).map(|end| (Half::Pm, end)))
}

/// Without a part of the day before it, 3点 may as well be three points.
fn in_chinese<'a>(start: Cursor<'a>, after: Cursor<'a>) -> Option<(u32, Cursor<'a>, Half)> {
    let end = after.gap().one_of("点點时時")?;
    let half = half_before(start)?;
    let minutes = end.gap().digits(1..=2).or_else(|| han::date_part(end));
    let minutes = minutes.and_then(|(minute, end)| Some((minute, end.gap().one_of("分")?)));
    let (minute, end) = minutes.or_else(|| end.one_of("半").map(|end| (30, end))).unwrap_or((0, end));
    Some((minute, end, half))
}

fn half_before(start: Cursor<'_>) -> Option<Half> {
    let before = start.gap_behind();
    before.behind(MORNING).map(|_| Half::Am).or_else(|| before.behind(EVENING).map(|_| Half::Pm))
}

fn time(hour: u32, minute: u32) -> Value {
    Value::Time { hour: hour % 24, minute }
}

pub fn on_either_clock(hour: u32, minute: u32) -> Vec<Value> {
    match hour {
        1..=12 => vec![time(hour, minute), time(hour + 12, minute)],
        0..=24 => vec![time(hour, minute)],
        _ => Vec::new(),
    }
}

/// The times that a plain number may be: the 5 of "5-9 PM", and 21点.
pub fn readings(number: u32, end: Cursor<'_>) -> Vec<Value> {
    let last = end.gap().any(RANGE).and_then(|at| read(at.gap()));
    let is_hour = last.is_some_and(|last| last.is_claim) || end.gap().one_of("点點时時").is_some();
    if is_hour { on_either_clock(number, 0) } else { Vec::new() }
}

/// The times that a plain number bears out: "at 9", and the 21:0 of a program that does not pad minutes.
pub fn implied(number: u32, start: Cursor<'_>, end: Cursor<'_>) -> Vec<Value> {
    match end.one_of(":").and_then(|at| at.digits(1..=1)) {
        Some((minute, _)) if number <= 24 => vec![time(number, minute)],
        _ if start.gap_behind().behind(PREPOSITIONS).is_some() => on_either_clock(number, 0),
        _ => Vec::new(),
    }
}
