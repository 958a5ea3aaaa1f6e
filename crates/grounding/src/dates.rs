//! Dates as English, Chinese, Japanese and Korean texts and ISO 8601 write them.

use super::{
    cursor::Cursor,
    figures::{Figure, Value},
    han,
};

pub const ORDINAL_ENDINGS: &[&str] = &["st", "nd", "rd", "th"];
pub const MONTH_SIGNS: &str = "月월";
pub const DAY_SIGNS: &str = "日号號일";

/// A part that the text does not give is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Date {
    year: u32,
    month: u32,
    day: u32,
}

impl Date {
    pub fn month(month: u32) -> Self {
        Self { year: 0, month, day: 0 }
    }

    pub fn day(day: u32) -> Self {
        Self { year: 0, month: 0, day }
    }

    pub fn in_year(self, year: u32) -> Self {
        Self { year, ..self }
    }

    fn checked(year: u32, month: u32, day: u32) -> Option<Self> {
        ((1..=12).contains(&month) && day <= 31).then_some(Self { year, month, day })
    }

    /// What a date says besides itself. Its month and day are no plain numbers: 2024-03-05 counts nothing as 5.
    pub fn implied(self) -> impl Iterator<Item = Value> {
        let parts = [Self { day: 0, ..self }, self.in_year(0), Self::month(self.month), Self::day(self.day)];
        parts.into_iter().map(Value::Date).chain((self.year > 0).then(|| Value::whole(self.year)))
    }
}

type Found<'a> = (Date, Cursor<'a>);

pub fn read(at: Cursor<'_>) -> Option<Figure> {
    let figure = |dates: &[Option<Date>], end: Cursor<'_>| {
        let mut readings: Vec<_> = dates.iter().flatten().copied().map(Value::Date).collect();
        readings.dedup();
        let is_claim = dates.iter().flatten().any(|date| *date != Date::month(date.month));
        (!readings.is_empty()).then_some(Figure::new(at.at..end.at, readings, is_claim))
    };
    if at.sees(|c| c.is_ascii_lowercase()) {
        return month_first(at).and_then(|(date, end)| figure(&[Some(date)], end));
    }
    if let Some(figure) = decade_of_century(at) {
        return Some(figure);
    }
    if let Some((date, end)) = year_first(at).or_else(|| with_signs(at)).or_else(|| day_first(at)) {
        return figure(&[Some(date)], end);
    }
    let (first, after) = at.digits(1..=2)?;
    let (separator, after) = after.next().filter(|(c, _)| "/.-".contains(*c))?;
    let (second, after) = after.digits(1..=2)?;
    let (year, end) = year(after.next().filter(|(c, _)| *c == separator)?.1)?;
    figure(&[Date::checked(year, second, first), Date::checked(year, first, second).filter(|_| separator != '.')], end)
}

/// 20世纪70年代, which is the 1970s.
fn decade_of_century<'a>(at: Cursor<'a>) -> Option<Figure> {
    let part = |at: Cursor<'a>, signs: &[&str]| {
        let (value, after) = at.digits(1..=2).or_else(|| han::date_part(at))?;
        Some((value, after.gap().any(signs)?))
    };
    let (century, after) = part(at, &["世纪", "世紀"])?;
    let (decade, end) = part(after.gap(), &["年代"])?;
    let readings = vec![Value::whole(century.checked_sub(1)? * 100 + decade)];
    let implied = vec![Value::whole(century), Value::whole(decade)];
    Some(Figure { span: at.at..end.at, readings, implied, is_claim: true })
}

/// 2024-03-05, 2024/3/5, 2024.3.5 and 2024-03.
fn year_first(at: Cursor<'_>) -> Option<Found<'_>> {
    let (year, after) = at.digits(4..=4).filter(|(year, _)| is_year(*year))?;
    let (separator, before_month) = after.next().filter(|(c, _)| "/.-".contains(*c))?;
    let (month, after) = before_month.digits(1..=2)?;
    if let Some((day, end)) = after.next().filter(|(c, _)| *c == separator).and_then(|(_, at)| at.digits(1..=2)) {
        return Some((Date::checked(year, month, day)?, end));
    }
    // 2011-12 is rather a season, and is read as a range.
    let is_month = separator == '-' && before_month.digits(2..=2).is_some() && month <= year % 100;
    Some((Date::checked(year, month, 0).filter(|_| is_month)?, after))
}

/// 2024年3月5日, 二〇二四年三月 and 3月5号.
fn with_signs<'a>(at: Cursor<'a>) -> Option<Found<'a>> {
    let part = |at: Cursor<'a>, longest: usize, signs: &str| {
        let (value, after) = at.digits(1..=longest).or_else(|| han::date_part(at))?;
        Some((value, after.gap().one_of(signs)?))
    };
    let (year, after) = part(at, 4, "年년").map_or((0, at), |(year, after)| (year, after.gap()));
    let (month, after) = part(after, 2, MONTH_SIGNS)?;
    let (day, end) = part(after.gap(), 2, DAY_SIGNS).unwrap_or((0, after));
    Some((Date::checked(year, month, day).filter(|_| year > 0 || day > 0)?, end))
}

/// 5 March 2024, 5th of March and 05-Mar-2024.
fn day_first(at: Cursor<'_>) -> Option<Found<'_>> {
    let (day, after) = day(at)?;
    let after = after.gap();
    let (month, after) = month(after.any(&["of ", "-"]).unwrap_or(after))?;
    let (year, end) = after.one_of("-").and_then(year).or_else(|| trailing_year(after)).unwrap_or((0, after));
    Some((Date { year, month, day }, end))
}

/// March 5, 2024, Mar. 5th, March 2024 and March.
fn month_first(at: Cursor<'_>) -> Option<Found<'_>> {
    let (month, name_end) = month(at)?;
    let is_short = name_end.at - at.at <= "sept".len() && !(5..=7).contains(&month);
    let after = if is_short { name_end.maybe(".") } else { name_end };
    if let Some((day, after)) = day(after.gap()) {
        if let Some((year, end)) = trailing_year(after) {
            return Some((Date { year, month, day }, end));
        }
        // "In March 12 people left" counts people.
        if !goes_on(after) && at.gap_behind().behind(&["in"]).is_none() {
            return Some((Date { year: 0, month, day }, after));
        }
    }
    let (year, end) = trailing_year(after).unwrap_or((0, name_end));
    Some((Date { year, month, day: 0 }, end))
}

fn month(at: Cursor<'_>) -> Option<(u32, Cursor<'_>)> {
    let (month, after) = at.word(|word| {
        Some(match word {
            "january" | "jan" => 1,
            "february" | "feb" => 2,
            "march" | "mar" => 3,
            "april" | "apr" => 4,
            "may" => 5,
            "june" | "jun" => 6,
            "july" | "jul" => 7,
            "august" | "aug" => 8,
            "september" | "sept" | "sep" => 9,
            "october" | "oct" => 10,
            "november" | "nov" => 11,
            "december" | "dec" => 12,
            _ => return None,
        })
    })?;
    // "may" and "march" are verbs too.
    let is_verb = matches!(month, 3 | 5) && at.written()?.is_lowercase();
    let has_year = || trailing_year(day(after.gap()).map_or(after, |(_, after)| after)).is_some();
    (!is_verb || has_year()).then_some((month, after))
}

fn day(at: Cursor<'_>) -> Option<(u32, Cursor<'_>)> {
    let (day, after) = at.digits(1..=2).filter(|(day, _)| (1..=31).contains(day))?;
    Some((day, after.any(ORDINAL_ENDINGS).unwrap_or(after)))
}

fn trailing_year(at: Cursor<'_>) -> Option<(u32, Cursor<'_>)> {
    let after = at.maybe(",").gap();
    year(after.any(&["of "]).unwrap_or(after))
}

fn year(at: Cursor<'_>) -> Option<(u32, Cursor<'_>)> {
    at.digits(4..=4).filter(|(year, after)| is_year(*year) && !after.one_of(".").is_some_and(Cursor::sees_digit))
}

fn is_year(number: u32) -> bool {
    (1000..3000).contains(&number)
}

/// Whether the digits before this are only the start of a number.
fn goes_on(at: Cursor<'_>) -> bool {
    at.one_of("%").is_some() || at.one_of(".,").is_some_and(Cursor::sees_digit)
}
