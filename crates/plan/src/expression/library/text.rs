//! Filters of text. Those whose work or result can far exceed their operands pay first.

use minijinja::{Error, State, Value};

use super::{Call, builtin_filter, flag, given};
use crate::expression::{
    convert::as_text,
    errors::invalid,
    weights::{Meter, afford, weight},
};

/// Jinja would turn null into the word "None".
pub fn builtin(state: &mut State, call: &Call) -> Result<Value, Error> {
    if call.value.is_none() {
        return Err(invalid(format!(
            "`{}` needs text, not null; give it a `| default(…)` if it may be null",
            call.name
        )));
    }
    builtin_filter(state, call)
}

pub fn string(state: &mut State, call: &Call) -> Result<Value, Error> {
    call.bind([])?;
    as_text(state, call.value)
}

pub fn join(state: &mut State, parts: &[Value], separator: Value) -> Result<Value, Error> {
    let texts = parts.iter().map(|part| as_text(state, part)).collect::<Result<Value, _>>()?;
    state.apply_filter("join", &[texts, separator])
}

/// For a format, which would write null as Python's `None`.
pub fn spell_nulls(arguments: &[Value]) -> Vec<Value> {
    arguments.iter().map(|argument| if argument.is_none() { "null".into() } else { argument.clone() }).collect()
}

/// Each character that is trimmed is looked for among all those of the first argument.
pub fn charge_for_trimming(state: &State, call: &Call) -> Result<(), Error> {
    const CHARACTERS_AT_ONCE: usize = 16;
    let characters = call.arguments.first().map_or(Ok(0), |characters| match characters.as_str() {
        Some(characters) => Ok(characters.len()),
        None => weight(state, characters),
    })?;
    Meter::new(state).read(weight(state, call.value)?.saturating_mul(characters / CHARACTERS_AT_ONCE))
}

pub fn trim(state: &mut State, call: &Call) -> Result<Value, Error> {
    charge_for_trimming(state, call)?;
    builtin(state, call)
}

/// Fails unless there is fuel for a list of this many texts.
pub fn afford_pieces(state: &State, count: usize) -> Result<(), Error> {
    afford(state, count.saturating_mul(size_of::<Value>()))
}

/// `split` and `rsplit`.
pub fn split(state: &mut State, call: &Call) -> Result<Value, Error> {
    let ([separator, most], text) = (call.bind(["sep", "maxsplit"])?, call.text()?);
    let separator = given(&separator).map(|_| call.text_argument(&separator, "sep")).transpose()?;
    let most = call.count_argument(&most.filter(|most| most.as_i64().is_none_or(|most| most >= 0)), "maxsplit")?;
    let cuts = separator.map_or_else(|| text.split_whitespace().count(), |separator| text.matches(separator).count());
    afford_pieces(state, cuts.min(most.unwrap_or(cuts)))?;
    match (separator, most) {
        (Some(separator), Some(most)) if call.name == "rsplit" => {
            let pieces: Vec<&str> = text.rsplitn(most.saturating_add(1), separator).collect();
            Ok(pieces.into_iter().rev().collect())
        }
        (None, Some(_)) if call.name == "rsplit" => Err(call.needs("a `sep` together with `maxsplit`", None)),
        _ => state.apply_filter("split", &[call.value.clone(), separator.into(), most.into()]),
    }
}

pub fn lines(state: &mut State, call: &Call) -> Result<Value, Error> {
    afford_pieces(state, call.text()?.lines().count())?;
    builtin_filter(state, call)
}

/// Fails unless there is fuel to insert the largest argument in each of `places`.
pub fn afford_insertions(state: &State, call: &Call, places: usize) -> Result<(), Error> {
    call.arguments.iter().try_for_each(|argument| afford(state, weight(state, argument)?.saturating_mul(places)))
}

pub fn printf(state: &mut State, call: &Call) -> Result<Value, Error> {
    // Only a place with a name can use an argument again.
    afford_insertions(state, call, call.text()?.matches("%(").count())?;
    state.apply_filter(call.name, &spell_nulls(call.operands))
}

/// As Jinja2's. Chinese and Japanese have no spaces, so they may be cut after any character.
pub fn truncate(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [length, cut_words, end, leeway] = call.bind(["length", "killwords", "end", "leeway"])?;
    let (text, length) = (call.text()?, call.count_argument(&length, "length")?.unwrap_or(255));
    let end = if end.is_some() { call.text_argument(&end, "end")? } else { "..." };
    let room = length.checked_sub(end.chars().count());
    let room = room.ok_or_else(|| call.needs("a `length` that has room for its `end`", None))?;
    if text.chars().nth(length.saturating_add(call.count_argument(&leeway, "leeway")?.unwrap_or(5))).is_none() {
        return Ok(call.value.clone());
    }
    let mut kept = &text[..text.char_indices().nth(room).map_or(text.len(), |(at, _)| at)];
    if !flag(state, &cut_words)? {
        let is_cjk =
            |c: char| matches!(c, '\u{2e80}'..='\u{9fff}' | '\u{ff00}'..='\u{ffef}' | '\u{20000}'..='\u{3ffff}');
        match kept.char_indices().rfind(|&(_, c)| c == ' ' || is_cjk(c)) {
            Some((at, ' ')) => kept = &kept[..at],
            Some((at, c)) => kept = &kept[..at + c.len_utf8()],
            None => {}
        }
    }
    Ok(format!("{kept}{end}").into())
}
