//! Values as a model is to read them. Pure.

use std::borrow::Cow;

use ripieno_core::Json;
use serde_json::value::RawValue;

/// Text as it is, and anything else as JSON. Many JSON writers escape all but ASCII, which a model reads badly and at
/// several times the tokens, so those escapes become characters again. That includes JSON that is passed as text.
pub fn readable(value: &Json) -> Cow<'_, str> {
    value.as_str().map_or_else(|| unescape(value.text()), readable_text)
}

pub fn readable_text(text: &str) -> Cow<'_, str> {
    let is_escaped_json = text.contains("\\u")
        && text.trim_start().starts_with(['{', '[', '"'])
        && serde_json::from_str::<&RawValue>(text).is_ok();
    if is_escaped_json { unescape(text) } else { text.into() }
}

/// The same JSON, with only the escapes that it needs.
fn unescape(json: &str) -> Cow<'_, str> {
    if !json.contains("\\u") {
        return json.into();
    }
    let (mut written, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(start) = rest.find('\\') {
        written.push_str(&rest[..start]);
        rest = &rest[start..];
        let length = match leading_escape(rest).filter(|c| !c.is_control() && !matches!(c, '"' | '\\')) {
            Some(character) => {
                written.push(character);
                6 * character.len_utf16()
            }
            None => {
                let length = rest.ceil_char_boundary(2);
                written.push_str(&rest[..length]);
                length
            }
        };
        rest = &rest[length..];
    }
    (written + rest).into()
}

/// The character of the `\u` escape, or pair of them, that opens the text.
fn leading_escape(text: &str) -> Option<char> {
    let unit = |start: usize| u16::from_str_radix(text.get(start..start + 6)?.strip_prefix("\\u")?, 16).ok();
    char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn escapes_become_characters_and_the_value_stays_the_same(text in r#"([你🙂<"\\\n\x00a]|\\u4f60)*"#) {
            let escaped: String = text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
            for written in [format!("[\"{escaped}\"]"), Json::of(&[&text]).text().to_owned()] {
                let shown = readable(&Json::parse(written).unwrap()).into_owned();
                prop_assert_eq!(serde_json::from_str::<[String; 1]>(&shown).unwrap(), [text.clone()]);
                prop_assert_eq!(shown.matches(['你', '🙂', '<']).count(), text.matches(['你', '🙂', '<']).count());
            }
        }
    }
}
