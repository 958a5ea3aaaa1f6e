//! A server's message before the MCP client parses it. That client would round wide numbers, and would ignore a
//! response that it cannot parse, so that the call timed out. Pure.

use std::{borrow::Cow, sync::LazyLock};

use ripieno_core::{Json, object};
use serde_json::Value;

/// The most that one message may be.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// A float holds this many.
const FLOAT_DIGITS: usize = 17;
/// JSON-RPC's code for a message that is not JSON.
pub const PARSE_ERROR: i32 = -32700;

/// Begins a string that stands for a number. It is random, so that no tool's own string is taken for one.
static NUMBER_MARK: LazyLock<String> = LazyLock::new(|| format!("number{:032x}:", rand::random::<u128>()));

/// The message in a form that loses nothing in parsing. A response that has none becomes an error that says why.
pub fn prepare(message: &str) -> String {
    let mut fault = None;
    let whole_characters = without_half_characters(message.trim_start_matches('\u{feff}'));
    let text = replace_words(&whole_characters, |word| {
        matches!(word, "NaN" | "Infinity" | "-Infinity").then(|| {
            fault = Some(format!("it has {word}, which JSON does not allow"));
            "null".into()
        })
    });
    let Ok(mut json) = Json::parse(text) else { return message.into() };
    let Some(id) = json.get("id").filter(|_| json.get("method").is_none()).cloned() else { return json.text().into() };
    for (outer, inner) in [("result", "structuredContent"), ("error", "data")] {
        if let Some(part) = json.get(outer)
            && let Some(value) = part.get(inner)
        {
            json = with(&json, outer, with(part, inner, Json::trusted(mark_wide_numbers(value.text()))));
        }
    }
    match fault.or_else(|| serde_json::from_str::<Value>(json.text()).err().map(|error| error.to_string())) {
        Some(why) => {
            let error = object! {"code": PARSE_ERROR, "message": format!("its reply cannot be read: {why}")};
            object! {"jsonrpc": "2.0", "id": id, "error": error}.text().into()
        }
        None => json.text().into(),
    }
}

fn with(object: &Json, key: &str, value: Json) -> Json {
    let fields = object.as_map().into_iter().flatten();
    Json::map(fields.map(|(name, old)| (name.as_str(), if name == key { &value } else { old })))
}

/// Turns each number that no machine type holds into a marked string.
pub fn mark_wide_numbers(json: &str) -> String {
    replace_words(json, |word| {
        let mantissa = word.split(['e', 'E']).next()?.trim_start_matches(['-', '0', '.']);
        let is_number = word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        let is_integer = word.parse::<i64>().is_ok() || word.parse::<u64>().is_ok();
        let is_wide = mantissa.bytes().filter(u8::is_ascii_digit).count() > FLOAT_DIGITS
            || word.parse::<f64>().is_ok_and(f64::is_infinite);
        (is_number && !is_integer && is_wide).then(|| format!("\"{}{word}\"", *NUMBER_MARK))
    })
}

/// The value as JSON text, with its marked strings as numbers again.
pub fn exact_text(value: &Value) -> String {
    let (text, opening) = (value.to_string(), format!("\"{}", *NUMBER_MARK));
    let mut pieces = text.split(&opening);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |exact, piece| exact + &piece.replacen('"', "", 1))
}

/// Offers `replace` each number and keyword outside strings.
fn replace_words(json: &str, mut replace: impl FnMut(&str) -> Option<String>) -> String {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
    let (bytes, mut replaced) = (json.as_bytes(), String::with_capacity(json.len()));
    let (mut place, mut copied, mut is_quoted) = (0, 0, false);
    while let Some(byte) = bytes.get(place) {
        let start = place;
        place += 1;
        match byte {
            b'\\' => place += 1,
            b'"' => is_quoted = !is_quoted,
            _ if !is_quoted && is_in_word(byte) => {
                place += bytes[place..].iter().take_while(|byte| is_in_word(byte)).count();
                if let Some(new) = replace(&json[start..place]) {
                    replaced.extend([&json[copied..start], &new]);
                    copied = place;
                }
            }
            _ => {}
        }
    }
    replaced + &json[copied..]
}

/// Half of a surrogate pair, as JavaScript writes for text that was cut inside an emoji, becomes U+FFFD.
fn without_half_characters(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut text, mut place) = (Cow::Borrowed(json), 0);
    while let Some(found) = json.as_bytes().get(place..).and_then(|rest| rest.iter().position(|byte| *byte == b'\\')) {
        place += found;
        place += match (unit(place), unit(place + 6)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => 12,
            (Some(0xD800..0xE000), _) => {
                text.to_mut().replace_range(place..place + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn a_result_comes_through_parsing_with_every_digit(
            number in r"-?[1-9][0-9]{0,40}(\.[0-9]{17,30}[1-9])?",
            text in r#"([a1"\\你🙂]|NaN|\\ud83d| 123456789012345678901234 ){0,6}"#,
        ) {
            let content = format!(r#"{{"s":{},"n":[{number}]}}"#, Json::of(&text).text());
            let message = prepare(&format!(r#"{{"id":1,"result":{{"structuredContent":{content}}}}}"#));
            let parsed: Value = serde_json::from_str(&message).unwrap();
            prop_assert_eq!(exact_text(&parsed["result"]["structuredContent"]), content);
        }
    }
}
