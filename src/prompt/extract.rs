//! Finds the answer in what a model wrote. Pure.

use serde_json::value::RawValue;

use crate::types::Json;

/// Without a leading `<think>` block. One that never closes leaves nothing.
pub fn without_thoughts(text: &str) -> &str {
    let text = text.trim();
    match text.strip_prefix("<think>") {
        Some(thinking) => thinking.split_once("</think>").map_or("", |(_, rest)| rest.trim()),
        None => text,
    }
}

/// The whole text, or else the value that opens its first fence, or else the object or list that it first comes to.
pub fn json(text: &str) -> Result<Json, serde_json::Error> {
    Json::parse(text.into()).or_else(|error| {
        let fenced = text.split_once("```").map(|(_, rest)| rest.trim_start_matches(|c: char| c.is_ascii_alphabetic()));
        let bare = text.find(['{', '[']).map(|start| &text[start..]);
        let value = |start: &str| {
            let mut values = serde_json::Deserializer::from_str(start).into_iter::<&RawValue>();
            Json::parse(values.next()?.ok()?.get().into()).ok()
        };
        fenced.into_iter().chain(bare).find_map(value).ok_or(error)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_value_is_found_exactly_whatever_is_round_it(
            inner in "[a-c你`{}\\[\\]\"<>/ ]*",
            before in prop::sample::select(&["", "<think>{\"no\": 1}```</think>\n", "好的：\n", "```json\n", "Here [1]:\r\n```JSON\r\n", "```\n"][..]),
            after in prop::sample::select(&["", "\n```", "\n```\nAnything else? {}"][..]),
        ) {
            let value = format!(r#"{{"n": 9007199254740993, "s": {}}}"#, Json::of(&inner.replace("```", "")).text());
            let found = json(without_thoughts(&format!("{before}{value}{after}"))).unwrap();
            prop_assert_eq!(found.text(), value);
        }

        #[test]
        fn a_value_that_is_cut_short_is_never_taken_for_a_smaller_one(cut in 1..26usize) {
            let text = format!("```json\n{}", &r#"{"a": [1, 2], "b": {"c": 3}}"#[..cut]);
            prop_assert!(json(&text).is_err());
        }
    }
}
