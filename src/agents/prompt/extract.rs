//! Finds the JSON answer in what a model wrote. Pure.

use ripieno_core::{Json, Limits};
use serde_json::value::RawValue;

use super::shape::Shape;

const FENCE: &str = "```";

/// Why a text gives no answer, in words for the model.
#[derive(Debug, thiserror::Error)]
pub enum NoAnswer {
    #[error("the answer is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("the answer gives different JSON values; give only the final one")]
    Ambiguous,
    #[error("the answer has JSON only inside a sentence; give the JSON alone")]
    OnlyMentioned,
    #[error("an object in the answer has the same key twice; give each key once")]
    RepeatedKey,
}

/// Something in the text that begins as JSON does.
struct Candidate<'a> {
    text: &'a str,
    /// `None` if it does not parse.
    value: Option<Json>,
    is_fenced: bool,
    /// It is offered as an answer, and is not just part of a sentence.
    stands_apart: bool,
}

/// The whole text, or else the one value in it that `fits`. If none does, the likeliest, so that the model can be told
/// what is wrong with it.
pub fn answer(text: &str, shape: &Shape, fits: impl Fn(&Json) -> bool) -> Result<Json, NoAnswer> {
    let error = match Json::parse(text.into()) {
        Ok(whole) if repeats_a_key(&whole) => return Err(NoAnswer::RepeatedKey),
        Ok(whole) => return Ok(shape.unwrap(whole)),
        Err(error) => error,
    };
    let candidates = candidates(text);
    let fitting = |candidate: &Candidate| candidate.value.clone().map(|value| shape.unwrap(value)).filter(&fits);
    let Some((place, answer)) = candidates.iter().enumerate().find_map(|(place, each)| Some((place, fitting(each)?)))
    else {
        let likeliest = candidates.into_iter().max_by_key(|candidate| (candidate.is_fenced, candidate.text.len()));
        let value = likeliest.and_then(|candidate| candidate.value);
        return value.map(|value| shape.unwrap(value)).ok_or(NoAnswer::NotJson(error));
    };
    let canonical = answer.canonical();
    let differs = |later: &Candidate| match fitting(later) {
        Some(other) => other.canonical() != canonical,
        // A draft must not pass because the final answer is malformed.
        None => resembles(later.text, &candidates[place]),
    };
    let statements = || candidates.iter().filter(|candidate| fitting(candidate).is_some());
    match () {
        () if candidates[place + 1..].iter().any(differs) => Err(NoAnswer::Ambiguous),
        () if !statements().any(|candidate| candidate.stands_apart) => Err(NoAnswer::OnlyMentioned),
        () if statements().flat_map(|candidate| &candidate.value).any(repeats_a_key) => Err(NoAnswer::RepeatedKey),
        () => Ok(answer),
    }
}

/// Readers differ in which of the two values they take.
fn repeats_a_key(value: &Json) -> bool {
    fn distinct_keys(value: &Json) -> usize {
        let fields = value.fields().map(|(_, field)| 1 + distinct_keys(&field));
        value.elements().map(|element| distinct_keys(&element)).chain(fields).sum()
    }
    let (mut written, mut is_quoted, mut bytes) = (0, false, value.text().bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b':' if !is_quoted => written += 1,
            _ => {}
        }
    }
    // One that is nested deeper is refused later, for its depth.
    written > 1 && value.depth() <= Limits::MAX_DEPTH && distinct_keys(value) < written
}

/// An object must begin or end its line. A list must do both, as `[1]` is also how a source is cited.
fn stands_apart(before: &str, value: &str, after: &str) -> bool {
    let is_filler = |c: char| matches!(c, ' ' | '\t' | '\r' | '`' | '*');
    let begins_line = before.trim_end_matches(is_filler).chars().next_back().is_none_or(|c| c == '\n');
    let ends_line =
        after.trim_start_matches(|c| is_filler(c) || matches!(c, '.' | '。')).chars().next().is_none_or(|c| c == '\n');
    if value.starts_with('{') { begins_line || ends_line } else { begins_line && ends_line }
}

/// Whether the text looks like another try at the same answer.
fn resembles(text: &str, answer: &Candidate) -> bool {
    let opening = |text: &str| text.chars().filter(|c| !c.is_whitespace()).take(2).collect::<String>();
    match answer.value.as_ref().filter(|value| value.is_object()) {
        Some(object) => text.contains('{') && object.fields().take(16).any(|(key, _)| text.contains(&*key)),
        None => opening(text) == opening(answer.text),
    }
}

/// The value that opens each fence, and each object or list outside another. A broken one is skipped whole, so that a
/// part of it is never taken for the answer.
fn candidates(text: &str) -> Vec<Candidate<'_>> {
    let (mut found, mut rest, mut is_fenced) = (Vec::new(), text, false);
    while let Some(start) = rest.find(['{', '[', '`']) {
        rest = &rest[start..];
        let piece = if let Some(after) = rest.strip_prefix(FENCE) {
            is_fenced = !is_fenced;
            rest = after;
            if !is_fenced {
                continue;
            }
            rest = after.trim_start_matches(|c: char| c.is_ascii_alphabetic()).trim_start();
            match leading_value(rest) {
                Some(value) if rest[value.len()..].trim_start().starts_with(FENCE) => value,
                _ => continue,
            }
        } else if let Some(after) = rest.strip_prefix('`') {
            rest = after;
            continue;
        } else {
            leading_value(rest).unwrap_or_else(|| bracketed(rest))
        };
        let before = &text[..text.len() - rest.len()];
        rest = &rest[piece.len()..];
        let stands_apart = is_fenced || stands_apart(before, piece, rest);
        found.push(Candidate { text: piece, value: Json::parse(piece.into()).ok(), is_fenced, stands_apart });
    }
    found
}

fn leading_value(text: &str) -> Option<&str> {
    Some(serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().next()?.ok()?.get())
}

/// From an opening bracket to the one that closes it, or else to the next fence or the end.
fn bracketed(text: &str) -> &str {
    let (mut depth, mut is_quoted, mut is_escaped) = (0usize, false, false);
    for (place, byte) in text.bytes().enumerate() {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\n' if text[place + 1..].starts_with(FENCE) => return &text[..place],
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            b'{' | b'[' if !is_quoted => depth += 1,
            b'}' | b']' if !is_quoted && depth <= 1 => return &text[..=place],
            b'}' | b']' if !is_quoted => depth -= 1,
            _ => {}
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ripieno_core::object;

    use super::*;

    fn find(text: &str) -> Result<Json, NoAnswer> {
        answer(text, &Shape::new(&object! {"type": "object"}), |value| value.get("number").is_some())
    }

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn a_value_is_found_exactly_whatever_is_round_it(
            inner in "[a-c你`{}\\[\\]\"<>/ ]*",
            before in prop::sample::select(&["", "好的：\n", "As in [1] and [see above]: ", "```json\n", "Here [1]:\r\n```JSON\r\n", "```\n"][..]),
            after in prop::sample::select(&["", "\n```", "\n```\nAnything else? {}"][..]),
        ) {
            let value = format!(r#"{{"number": 9007199254740993, "s": {}}}"#, Json::of(&inner).text());
            let found = find(&format!("{before}{value}{after}")).unwrap();
            prop_assert_eq!(found.text(), value);
        }

        #[test]
        fn a_value_that_is_cut_short_gives_neither_a_part_of_it_nor_an_earlier_draft(cut in 9..39usize, has_draft: bool) {
            let draft = if has_draft { "{\"number\": 0}\n" } else { "" };
            let text = format!("{draft}```json\n{}", &r#"{"number": [1, 2], "b": {"number": 3}  }"#[..cut]);
            prop_assert!(find(&text).is_err());
        }
    }
}
