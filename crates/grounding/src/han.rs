//! Numbers in Chinese numerals, alone (三万五千) or mixed with digits (1.2万, 1亿2000万).

use super::{
    cursor::{Cursor, is_unspaced},
    decimal::Decimal,
    numbers::{Amount, in_digits},
};

/// Sums are kept in billionths, so that 1.2万 is exact.
const PLACES: i64 = 9;
const ONE: u128 = 1_000_000_000;
/// Before these, a single numeral counts something. Elsewhere it is part of a word, as in 一些 or 四川.
const MEASURES: &str =
    "个個次名位人年月日号號天周岁歲倍成元米吨噸件种種条條项項家台辆輛本张張座所场場届屆层層只支份篇章小秒度点";
const SAYINGS: &[&str] = &["十万火急", "十万八千里", "一五一十", "三十而立", "十八般", "三十六计"];

fn digit(c: char) -> Option<u128> {
    Some(match c {
        '零' | '〇' => 0,
        '一' => 1,
        '二' | '两' | '兩' => 2,
        '三' => 3,
        '四' => 4,
        '五' => 5,
        '六' => 6,
        '七' => 7,
        '八' => 8,
        '九' => 9,
        _ => return None,
    })
}

fn power(c: char) -> Option<u32> {
    Some(match c {
        '十' => 1,
        '百' => 2,
        '千' => 3,
        '万' | '萬' => 4,
        '亿' | '億' => 8,
        _ => return None,
    })
}

pub fn is_numeral(c: char) -> bool {
    digit(c).is_some() || power(c).is_some()
}

fn next_digit(at: Cursor<'_>) -> Option<(u128, Cursor<'_>)> {
    at.next().and_then(|(c, after)| Some((digit(c)?, after)))
}

/// The power of ten here, unless it belongs to a unit of measure, as in 千克.
fn next_power(at: Cursor<'_>) -> Option<(u32, Cursor<'_>)> {
    let (c, after) = at.next()?;
    let power = power(c)?;
    at.any(&["千克", "千米", "千瓦", "千卡", "千焦", "千赫", "千伏", "百分", "百帕"])
        .is_none()
        .then_some((power, after))
}

/// The scale that follows some digits.
pub fn power_after(digits_end: Cursor<'_>) -> Option<i64> {
    let (first, after) = next_power(digits_end.gap())?;
    Some((first + next_power(after).map_or(0, |(second, _)| second)).into())
}

/// The number that starts with these digits, if a scale follows them.
pub fn after_digits<'a>(digits: &Decimal, end: Cursor<'a>) -> Option<Amount<'a>> {
    // 3000多万 is "over 30 million".
    let scale = end.gap().maybe("多余餘");
    next_power(scale).filter(|(power, _)| *power > 1)?;
    let (value, end) = sum(digits.scaled(PLACES)?, scale)?;
    Some(Amount { value: Decimal::whole(value).shifted(-PLACES), end, is_claim: true })
}

pub fn read(at: Cursor<'_>) -> Option<Amount<'_>> {
    if let Some((year, end)) = year(at).filter(|(_, end)| end.one_of("年").is_some()) {
        return Some(Amount { value: Decimal::whole(year.into()), end, is_claim: true });
    }
    if at.any(SAYINGS).is_some() || at.follows(|c| "数數几幾".contains(c)) {
        return None;
    }
    let (first, after) = next_digit(at).or_else(|| at.one_of("十").map(|_| (1, at)))?;
    let (mut value, mut end) = sum(first * ONE, after)?;
    if let Some((fraction, after)) = fraction(end) {
        (value, end) = sum(value.checked_add(fraction)?, after)?;
    }
    // 三四十 and 十几 are guesses on their face.
    if end.sees(|c| "几幾".contains(c)) || (end.at == after.at && next_digit(end).is_some()) {
        return None;
    }
    let is_single = end.back()?.1.at == at.at;
    let counts =
        end.one_of(MEASURES).is_some() || at.follows(|c| "第之".contains(c)) || at.text.len() == end.at - at.at;
    let is_heading = end.one_of("、").is_some() && (at.at == 0 || at.follows(|c| c == '\n'));
    let amount = Amount { value: Decimal::whole(value).shifted(-PLACES), end, is_claim: !is_single };
    ((!is_single || counts) && !is_heading).then_some(amount)
}

/// The 点一四 of 三点一四, but not the 点十五 or 点五十 of a time of day.
fn fraction(at: Cursor<'_>) -> Option<(u128, Cursor<'_>)> {
    let (mut value, mut place, mut end) = (0, ONE, at.one_of("点點")?);
    while let Some((digit, after)) = next_digit(end).filter(|_| place > 1) {
        place /= 10;
        (value, end) = (value + digit * place, after);
    }
    (place < ONE && end.one_of("十刻点點").is_none()).then_some((value, end))
}

/// Adds up a number whose first coefficient has been read.
fn sum(first: u128, mut end: Cursor<'_>) -> Option<(u128, Cursor<'_>)> {
    // The terms so far, with their powers, which fall from one to the next.
    let mut terms: Vec<(u128, u32)> = Vec::new();
    let (mut coefficient, mut at) = (Some(first), end);
    while let Some((power, after)) = next_power(at) {
        // A power multiplies all the smaller terms before it: 三千五百万, 万亿.
        let smaller = terms.iter().rev().take_while(|(_, earlier)| *earlier < power).count();
        let kept = terms.len() - smaller;
        let repeats = terms[..kept].last().is_some_and(|(_, earlier)| *earlier == power);
        if repeats || (smaller > 0 && power < 4) || (smaller == 0 && coefficient.is_none() && power > 1) {
            // What was read since `end` starts another number.
            coefficient = None;
            break;
        }
        let own = coefficient.unwrap_or(if smaller == 0 { ONE } else { 0 });
        let factor = terms.drain(kept..).try_fold(own, |total, (term, _)| total.checked_add(term))?;
        terms.push((factor.checked_mul(10u128.pow(power))?, power));
        end = after;
        (coefficient, at) = match next_coefficient(after.maybe("零〇")) {
            Some((value, after)) => (Some(value), after),
            None => (None, after.maybe("零〇")),
        };
    }
    let Some(&(_, power)) = terms.last() else { return Some((first, end)) };
    let mut total = terms.iter().try_fold(0u128, |total, (term, _)| total.checked_add(*term))?;
    if let Some(last) =
        coefficient.filter(|last| *last < ONE * 10u128.pow(power) && !at.follows(|c| "两兩".contains(c)))
    {
        let is_short = power > 1 && end.next()?.1.at == at.at;
        // 三万五 is 35,000, but the 一 of 100万一年 belongs to the year.
        if !is_short || !at.sees(is_unspaced) {
            (total, end) = (total.checked_add(if is_short { last * 10u128.pow(power - 1) } else { last })?, at);
        }
    }
    Some((total, end))
}

fn next_coefficient(at: Cursor<'_>) -> Option<(u128, Cursor<'_>)> {
    if at.sees_digit() {
        return in_digits(at).and_then(|(value, end)| Some((value.scaled(PLACES)?, end)));
    }
    next_digit(at).map(|(digit, end)| (digit * ONE, end))
}

/// 二〇二四.
fn year(at: Cursor<'_>) -> Option<(u32, Cursor<'_>)> {
    let push = |(year, at): (u128, _), _| next_digit(at).map(|(digit, after)| (year * 10 + digit, after));
    let (year, end) = (0..4).try_fold((0, at), push)?;
    Some((u32::try_from(year).ok()?, end))
}

/// A year, month or day.
pub fn date_part(at: Cursor<'_>) -> Option<(u32, Cursor<'_>)> {
    year(at).or_else(|| {
        let (first, after) = next_digit(at).or_else(|| at.one_of("十").map(|_| (1, at)))?;
        let (value, end) = sum(first * ONE, after)?;
        Some((u32::try_from(value / ONE).ok()?, end))
    })
}
