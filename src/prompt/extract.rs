//! Finds the answer in what a model wrote. Pure.

use serde_json::value::RawValue;

use crate::types::Json;

/// Without a leading `<think>` block. One that never closes leaves nothing. Some chat templates open the block
/// themselves, so that the reply has only its end, on a line of its own.
pub fn without_thoughts(text: &str) -> &str {
    let text = text.trim();
    match text.strip_prefix("<think>") {
        Some(thinking) => thinking.split_once("</think>").map_or("", |(_, rest)| rest.trim()),
        None => text
            .split_once("\n</think>\n")
            .filter(|(lead, _)| !lead.contains("<think>"))
            .map_or(text, |(_, rest)| rest.trim()),
    }
}

/// The whole text, or else the value that opens its first fence, or else the longest object or list in its prose.
pub fn json(text: &str) -> Result<Json, serde_json::Error> {
    Json::parse(text.into()).or_else(|error| {
        let fenced = text.split_once("```").map(|(_, rest)| rest.trim_start_matches(|c: char| c.is_ascii_alphabetic()));
        // It stops at one that does not parse, so that a part of a broken value is never taken for the whole.
        let mut rest = text;
        let bare = std::iter::from_fn(|| {
            let start = &rest[rest.find(['{', '['])?..];
            leading_value(start).inspect(|value| rest = &start[value.len()..])
        });
        let found = fenced.and_then(leading_value).or_else(|| bare.max_by_key(|value| value.len()));
        found.map_or(Err(error), |value| Json::parse(value.into()))
    })
}

fn leading_value(text: &str) -> Option<&str> {
    Some(serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().next()?.ok()?.get())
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
            before in prop::sample::select(&["", "<think>{\"no\": 1}```</think>\n", "好的：\n", "As in [1]: ", "{\"no\": [1, 2,\n</think>\n\n", "```json\n", "Here [1]:\r\n```JSON\r\n", "```\n"][..]),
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
