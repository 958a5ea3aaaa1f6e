//! Numbers in English words.

use super::{cursor::Cursor, decimal::Decimal, numbers::Amount};

/// Smaller numbers in words are everyday speech ("two reasons", "one of them"), and make no claim.
const LEAST_CLAIM: u128 = 11;

pub fn power(word: &str) -> Option<i64> {
    Some(match word {
        "hundred" => 2,
        "thousand" => 3,
        "lakh" => 5,
        "million" => 6,
        "crore" => 7,
        "billion" => 9,
        "trillion" => 12,
        _ => return None,
    })
}

fn cardinal(word: &str) -> Option<u128> {
    Some(match word {
        "zero" => 0,
        "one" => 1,
        "two" => 2,
        "three" => 3,
        "four" => 4,
        "five" => 5,
        "six" => 6,
        "seven" => 7,
        "eight" => 8,
        "nine" => 9,
        "ten" => 10,
        "eleven" => 11,
        "twelve" => 12,
        "thirteen" => 13,
        "fourteen" => 14,
        "fifteen" => 15,
        "sixteen" => 16,
        "seventeen" => 17,
        "eighteen" => 18,
        "nineteen" => 19,
        "twenty" => 20,
        "thirty" => 30,
        "forty" => 40,
        "fifty" => 50,
        "sixty" => 60,
        "seventy" => 70,
        "eighty" => 80,
        "ninety" => 90,
        _ => return None,
    })
}

fn ordinal(word: &str) -> Option<u128> {
    Some(match word {
        "first" => 1,
        "second" => 2,
        "third" => 3,
        "fifth" => 5,
        "eighth" => 8,
        "ninth" => 9,
        "twelfth" => 12,
        "twentieth" => 20,
        "thirtieth" => 30,
        _ => return cardinal(word.strip_suffix("th")?),
    })
}

pub fn read(at: Cursor<'_>) -> Option<Amount<'_>> {
    let Some((mut group, mut end)) = below_hundred(at) else {
        // "a million" and "a dozen" are as often round talk as figures.
        let round = |word: &str| if word == "dozen" { Some(12) } else { power(word).map(ten_to) };
        let (value, end) = at.word(ordinal).or_else(|| at.any(&["a "])?.word(round))?;
        return Some(Amount { value: Decimal::whole(value), end, is_claim: false });
    };
    let (mut total, mut ceiling) = (0, u128::MAX);
    while let Some((factor, after)) = end.maybe(" -").word(|word| power(word).map(ten_to)) {
        if factor == 100 && (1..100).contains(&group) {
            group *= 100;
        } else if factor > 100 && factor < ceiling && group > 0 {
            (total, group, ceiling) = (total + group * factor, 0, factor);
        } else {
            break;
        }
        end = after;
        // In "two million and three million", the second number is no part of the first.
        let fits = |(_, after): &(u128, Cursor<'_>)| {
            let next = after.maybe(" -").word(|word| power(word).map(ten_to));
            next.is_none_or(|(next, _)| next != factor && next < ceiling)
        };
        if let Some((small, after)) = end.any(&[" and ", " "]).and_then(below_hundred).filter(fits) {
            (group, end) = (group + small, after);
        }
    }
    Some(Amount { value: Decimal::whole(total + group), end, is_claim: total + group >= LEAST_CLAIM })
}

/// A number below 100.
pub fn small(at: Cursor<'_>) -> Option<(u32, Cursor<'_>)> {
    below_hundred(at).and_then(|(value, end)| Some((value.try_into().ok()?, end)))
}

fn ten_to(power: i64) -> u128 {
    (0..power).fold(1, |value, _| value * 10)
}

fn below_hundred(at: Cursor<'_>) -> Option<(u128, Cursor<'_>)> {
    let (tens, end) = at.word(cardinal)?;
    let units = end.one_of(" -").and_then(|at| at.word(cardinal)).or_else(|| end.one_of("-")?.word(ordinal));
    let units = units.filter(|(units, _)| tens >= 20 && (1..10).contains(units));
    Some(units.map_or((tens, end), |(units, end)| (tens + units, end)))
}
