//! A number with its sign, its scale and whatever else changes its value.

use super::{
    clock,
    cursor::{Cursor, is_unspaced},
    dates::{DAY_SIGNS, Date, MONTH_SIGNS, ORDINAL_ENDINGS},
    decimal::Decimal,
    figures::{Figure, Value},
    han, rounding, spelled,
};

pub const CURRENCIES: &str = "$£€¥￥₹₩";
const FRACTIONS: [(char, &str); 3] = [('¼', "25"), ('½', "5"), ('¾', "75")];
pub const PERCENT: &[&str] = &["%", "percent", "per cent"];
pub const RANGE: &[&str] = &["-", "–", "—", "~", "to", "and", "or", "到", "至"];
/// After these a number may stand for its negative: "fell by 5" reports -5.
const FALLS: &[&str] = &[
    "fell",
    "down",
    "dropped",
    "declined",
    "decreased",
    "lost",
    "drop",
    "decline",
    "decrease",
    "loss",
    "下降",
    "下跌",
    "下滑",
    "减少",
    "降低",
    "亏损",
];

/// A magnitude as it is written.
pub struct Amount<'a> {
    pub value: Decimal,
    pub end: Cursor<'a>,
    pub is_claim: bool,
}

/// Whether a number can start with `c`, other than with an ASCII letter or digit.
pub fn may_start(c: char) -> bool {
    !c.is_ascii() && (han::is_numeral(c) || FRACTIONS.iter().any(|(sign, _)| *sign == c))
}

pub fn read(at: Cursor<'_>) -> Option<Figure> {
    if let Some(figure) = dotted(at) {
        return Some(figure);
    }
    let percent_sign = at.any(&["百分之"]);
    let (mut start, Amount { value, mut end, mut is_claim }) = amount(percent_sign.unwrap_or(at))?;
    let mut values = vec![value.clone()];
    if let Some((power, after, is_certain)) = abbreviated_scale(start, end) {
        if is_certain {
            values.clear();
        }
        values.push(value.clone().shifted(power));
        end = after;
    } else if let Some(after) = percent_sign.map(|_| end).or_else(|| end.gap().any(PERCENT)) {
        values.push(value.clone().shifted(-2));
        (start, end, is_claim) = (if percent_sign.is_some() { at } else { start }, after, true);
    } else if let Some(power) = scale_of_range(end) {
        values.push(value.clone().shifted(power));
    }
    match sign(start) {
        Sign::Plus => {}
        Sign::Minus(before) => (start, values) = (before, values.into_iter().map(Decimal::negated).collect()),
        Sign::Either => values.extend(values.clone().into_iter().map(Decimal::negated)),
    }
    let rounded = rounding::readings(&values, start, end, is_scaled(start, end));
    let mut readings: Vec<_> = values.into_iter().map(Value::Number).chain(rounded).collect();
    let mut implied = Vec::new();
    if let Some(small) = value.scaled(0).and_then(|value| u32::try_from(value).ok()).filter(|value| *value < 100) {
        readings.extend(in_calendar(small, start, end));
        readings.extend(clock::readings(small, end));
        implied = clock::implied(small, start, end);
    }
    Some(Figure { span: start.at..end.at, readings, implied, is_claim: is_claim && !is_own_length(start, end) })
}

/// Whether the number is in digits and ends in a scale: 5 million, 5k, 480万.
fn is_scaled(start: Cursor<'_>, end: Cursor<'_>) -> bool {
    let is_percentage = end.behind(PERCENT).is_some();
    start.maybe("-").maybe(CURRENCIES).sees_digit() && end.follows(char::is_alphabetic) && !is_percentage
}

/// "Here is a summary in 80 words:" speaks of the text itself, and not of a source.
fn is_own_length(start: Cursor<'_>, end: Cursor<'_>) -> bool {
    let words = end.gap().any(&["words or less", "words or fewer", "words", "字以内", "字"]);
    words.is_some_and(|after| after.one_of(":").is_some())
        && start.gap_behind().behind(&["in", "within", "under", "共", "约"]).is_some()
}

/// The amount here, and where it starts: that may be at a decimal point just before.
fn amount(at: Cursor<'_>) -> Option<(Cursor<'_>, Amount<'_>)> {
    if at.sees(|c| c.is_ascii_lowercase()) {
        return Some((at, spelled::read(at)?));
    }
    if at.sees(han::is_numeral) {
        return Some((at, han::read(at)?));
    }
    let is_apart = |c: char| c.is_whitespace() || "(-=".contains(c) || CURRENCIES.contains(c);
    let start = at.behind(&["."]).filter(|point| point.at == 0 || point.follows(is_apart)).unwrap_or(at);
    let (mut value, mut end) = in_digits(start)?;
    if let Some(amount) = han::after_digits(&value, end) {
        return Some((start, amount));
    }
    // Twice, for "3 hundred thousand".
    for _ in 0..2 {
        if let Some((power, after)) = scale(end) {
            (value, end) = (value.shifted(power), after);
        }
    }
    Some((start, Amount { value, end, is_claim: true }))
}

/// 1,200.50, 6½, 1.5e9 and 3 × 10^8.
pub fn in_digits(at: Cursor<'_>) -> Option<(Decimal, Cursor<'_>)> {
    let mut digits = String::new();
    let mut end = take_digits(at, &mut digits);
    if (1..=3).contains(&digits.len()) && !digits.starts_with('0') {
        while let Some(group) = next_group(end) {
            end = take_digits(group, &mut digits);
        }
    }
    let whole = digits.len();
    if let Some(fraction) = end.one_of(".").filter(|after| after.sees_digit()) {
        end = take_digits(fraction, &mut digits);
    } else if let Some((c, after)) = end.maybe(" ").next()
        && let Some((_, fraction)) = FRACTIONS.iter().find(|(sign, _)| *sign == c)
    {
        digits.push_str(fraction);
        end = after;
    }
    let (power, end) = exponent(end).unwrap_or((0, end));
    let exponent = power - (digits.len() - whole) as i64;
    (!digits.is_empty()).then(|| (Decimal::new(digits, exponent), end))
}

fn take_digits<'a>(mut at: Cursor<'a>, digits: &mut String) -> Cursor<'a> {
    while let Some((digit, after)) = at.next().filter(|(c, _)| c.is_ascii_digit()) {
        digits.push(digit);
        at = after;
    }
    at
}

/// The start of the next group of thousands.
fn next_group(at: Cursor<'_>) -> Option<Cursor<'_>> {
    let (_, group) = at.next()?;
    let (_, end) = group.digits(2..=3)?;
    let is_full = group.digits(3..=3).is_some();
    let joins = match at.written()? {
        // In India, 1,20,000.
        ',' => is_full || ends_in_thousand(end),
        // Between ASCII digits this is the comma of a Chinese sentence.
        '，' => is_full && !group.written()?.is_ascii(),
        '\'' | '’' | '\u{a0}' | '\u{2009}' | '\u{202f}' | '\u{66c}' => is_full,
        // Two numbers may stand side by side, but neither would start with a zero.
        ' ' => is_full && (group.sees(|c| c == '0') || end.any(&[" 000"]).is_some()),
        _ => false,
    };
    joins.then_some(group)
}

/// Whether `,000` follows, at once or after one more pair of digits.
fn ends_in_thousand(at: Cursor<'_>) -> bool {
    at.one_of(",").and_then(|pair| pair.digits(2..=2)).map_or(at, |(_, after)| after).any(&[",000"]).is_some()
}

fn exponent(at: Cursor<'_>) -> Option<(i64, Cursor<'_>)> {
    let after = at.one_of("e").or_else(|| at.gap().one_of("×x*")?.gap().any(&["10^"]))?;
    let (power, end) = after.maybe("+-").digits(1..=9)?;
    Some((if after.one_of("-").is_some() { -i64::from(power) } else { power.into() }, end))
}

/// The power of ten of a word such as "million".
pub fn scale(at: Cursor<'_>) -> Option<(i64, Cursor<'_>)> {
    at.maybe(" -").word(|word| match word {
        "mn" | "mln" | "mil" | "mio" => Some(6),
        "bn" | "bln" | "bil" => Some(9),
        "trn" | "tln" => Some(12),
        _ => spelled::power(word),
    })
}

/// The letter of 5k or £30m, and whether it is surely a scale: without a currency, 30m may be metres or minutes.
fn abbreviated_scale<'a>(start: Cursor<'a>, end: Cursor<'a>) -> Option<(i64, Cursor<'a>, bool)> {
    let (power, after) = end.word(|word| [("k", 3), ("m", 6), ("b", 9)].iter().find(|(letter, _)| *letter == word))?;
    Some((power.1, after, start.follows(|c| CURRENCIES.contains(c))))
}

/// What the first number of "3 to 5 million" or "10-20%" may share with the second.
fn scale_of_range(end: Cursor<'_>) -> Option<i64> {
    let (_, after) = in_digits(end.gap().any(RANGE)?.gap().maybe(CURRENCIES))?;
    let percent = || after.gap().any(PERCENT).map(|_| -2);
    scale(after).map(|(power, _)| power).or_else(|| han::power_after(after)).or_else(percent)
}

enum Sign<'a> {
    Plus,
    /// With the place where the sign starts.
    Minus(Cursor<'a>),
    Either,
}

fn sign(start: Cursor<'_>) -> Sign<'_> {
    let start = start.back().filter(|(c, _)| CURRENCIES.contains(*c)).map_or(start, |(_, before)| before);
    let words = start.gap_behind();
    if let Some(before) = words.behind(&["零下"]) {
        return Sign::Minus(before);
    }
    let Some(dash) = start.behind(&["-", "–"]) else {
        let verb = words.behind(&["by", "of", "了"]).map_or(words, Cursor::gap_behind);
        let may_be_negative = verb.behind(FALLS).or_else(|| words.behind(&["minus", "negative", "负", "負"]));
        return if may_be_negative.is_some() { Sign::Either } else { Sign::Plus };
    };
    if dash.follows(is_unspaced) || dash.gap_behind().follows(|c| c.is_ascii_digit()) && dash.follows(|c| c == ' ') {
        // 气温-5度 is negative and 氧-18 is not; "3 -5" is a range or a row of a table.
        Sign::Either
    } else if dash.follows(|c| c.is_alphanumeric() || "%)°-".contains(c)) || start.sees(char::is_alphabetic) {
        Sign::Plus
    } else {
        Sign::Minus(dash)
    }
}

/// What a number below 100 may be in a calendar: the 26 of 1922–26, the '70s, 12月 or the 5th.
fn in_calendar(number: u32, start: Cursor<'_>, end: Cursor<'_>) -> Vec<Value> {
    let mut readings = Vec::new();
    if let Some(dash) = start.behind(&["-", "–", "/"])
        && let Some(first) = (0..4).try_fold(dash, |at, _| Some(at.back()?.1))
        && let Some((year, _)) = first.digits(4..=4).filter(|(year, _)| year % 100 < number)
    {
        readings.push(Value::whole(year - year % 100 + number));
        readings.extend((number <= 12).then(|| Value::Date(Date::month(number).in_year(year))));
    }
    let is_age = || start.gap_behind().behind(&["his", "her", "their", "my", "your", "our"]).is_some();
    let is_decade = number.is_multiple_of(10) && end.any(&["s", "'s", "’s", "年代", " 年代"]).is_some() && !is_age();
    if end.at - start.at >= 2 && (is_decade || start.behind(&["'", "’"]).is_some() && end.one_of("'’").is_none()) {
        readings.extend([Value::whole(1900 + number), Value::whole(2000 + number)]);
    }
    if number > 0 && end.gap().one_of(MONTH_SIGNS).is_some() {
        readings.push(Value::Date(Date::month(number)));
    } else if number > 0 && end.gap().one_of(DAY_SIGNS).or_else(|| end.any(ORDINAL_ENDINGS)).is_some() {
        readings.push(Value::Date(Date::day(number)));
    }
    readings
}

/// Digits with two points or more: a version, an address, or 1.200.000.
fn dotted(at: Cursor<'_>) -> Option<Figure> {
    let mut text = String::new();
    let mut end = take_digits(at, &mut text);
    while let Some(part) = end.one_of(".").filter(|part| !text.is_empty() && part.sees_digit()) {
        text.push('.');
        end = take_digits(part, &mut text);
    }
    text.split('.').nth(2)?;
    let is_grouped = text.split('.').skip(1).all(|group| group.len() == 3) && text.split('.').count() != 4;
    let value = if is_grouped { Value::Number(Decimal::new(text.replace('.', ""), 0)) } else { Value::Dotted(text) };
    Some(Figure::new(at.at..end.at, vec![value], true))
}
