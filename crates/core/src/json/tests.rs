use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::object;

/// JSON as someone might write it: with any spacing, escapes, repeated keys, and parts on both sides of each threshold.
fn texts() -> impl Strategy<Value = String> {
    let space = || prop_oneof![8 => Just(String::new()), 2 => "[ \n\t\r]{1,3}", 1 => " {60,70}"];
    let string = |content: &'static str| content.prop_map(|text| Value::from(text).to_string());
    let leaf = prop_oneof![
        3 => "null|true|false|0|-1\\.5e3",
        3 => any::<i64>().prop_map(|number| number.to_string()),
        1 => "0\\.50{58,70}",
        4 => string(r#"[\[\]{}"\\,: 你\x00a]{0,12}"#),
        1 => string(r#"[\]"\\a]{50,70}"#),
        1 => "\"(\\\\u0061|\\\\/|a){0,5}(a{1100})?\"",
    ];
    leaf.prop_recursive(6, 200, 12, move |inner| {
        let spaced = (space(), inner, space()).prop_map(|(before, text, after)| before + &text + &after).boxed();
        let key = prop_oneof![6 => string(r#"[a-d"\\]{0,2}"#), 1 => r#""\\u006[1-3]""#, 1 => "\"k{62,64}\""];
        let field = (key, space(), spaced.clone()).prop_map(|(key, gap, value)| format!("{key}{gap}:{value}"));
        prop_oneof![
            (space(), prop::collection::vec(spaced, 0..14)).prop_map(|(gap, all)| format!("[{gap}{}]", all.join(","))),
            (space(), prop::collection::vec(field, 0..14)).prop_map(|(gap, all)| format!("{{{gap}{}}}", all.join(","))),
        ]
    })
}

/// Reads `json` in every way, and compares each with what serde_json makes of it. Returns the depth.
fn check(json: &Json, expected: &Value) -> usize {
    assert_eq!(&serde_json::from_str::<Value>(json.text()).unwrap(), expected);
    assert_eq!(json.text(), json.text().trim());
    assert_eq!(json.as_str(), expected.as_str());
    let inner = match expected {
        Value::Array(items) => {
            let elements: Vec<_> = json.elements().collect();
            assert_eq!((json.count(), elements.len()), (Some(items.len()), items.len()));
            assert_eq!((0..=items.len()).map_while(|index| json.element(index)).collect::<Vec<_>>(), elements);
            assert_eq!(json.as_list().unwrap(), elements);
            Some(elements.iter().zip(items).map(|(element, item)| check(element, item)).max())
        }
        Value::Object(entries) => {
            let fields: Vec<_> = json.fields().map(|(key, value)| (key.into_owned(), value)).collect();
            assert_eq!(json.count(), Some(entries.len()));
            assert!(fields.iter().map(|(key, _)| key).eq(entries.keys()));
            assert!(json.keys().map(|key| key.as_str().unwrap().to_owned()).eq(entries.keys().cloned()));
            for (key, value) in &fields {
                assert_eq!((json.field(key).as_ref(), json.get(key)), (Some(value), Some(value)));
            }
            assert_eq!(json.field("absent"), None);
            assert_eq!(json.clone().into_fields().collect::<Vec<_>>(), fields);
            assert_eq!(Vec::from_iter(json.as_map().unwrap().clone()), fields);
            Some(fields.iter().map(|(key, value)| check(value, &entries[key])).max())
        }
        _ => {
            assert_eq!((json.count(), json.element(0), json.field("a")), (None, None, None));
            assert_eq!(json.elements().count() + json.fields().count() + json.keys().count(), 0);
            None
        }
    };
    inner.map_or(0, |deepest| 1 + deepest.unwrap_or(0))
}

proptest! {
    #![proptest_config(crate::seeded!())]
    #[test]
    fn the_index_agrees_with_serde_json(text in texts(), padding in prop_oneof![Just(0), Just(2000)]) {
        let expected: Value = serde_json::from_str(&text).unwrap();
        let json = Json::parse(" ".repeat(padding) + &text + "\n").unwrap();
        let depth = check(&json, &expected);
        // The text still has the values of repeated keys.
        prop_assert!(json.depth() >= depth);
        prop_assert_eq!(Json::of(&expected).depth(), depth);
    }

    #[test]
    fn the_canonical_text_is_that_of_serde_json_with_sorted_keys(text in texts()) {
        // Numbers keep their spelling, so these are spelt as serde_json would.
        let text = text.replace("-1.5e3", "1").replace(&"0".repeat(58), "");
        let text = (0..12).fold(text, |text, _| text.replace("0.50", "0.5"));
        let mut expected: Value = serde_json::from_str(&text).unwrap();
        expected.sort_all_objects();
        prop_assert_eq!(Json::parse(text).unwrap().canonical().text().to_owned(), expected.to_string());
    }
}

#[test]
fn parts_keep_digits_that_no_machine_type_holds() {
    let text = r#"{"n": 1.10, "big": 1234567890123456789012345678901234567890123, "s": "\ud800"}"#;
    let json = Json::parse(text.into()).unwrap();
    let parts: Vec<_> = json.as_map().unwrap().values().map(Json::text).collect();
    assert_eq!(parts, ["1.10", "1234567890123456789012345678901234567890123", r#""\ud800""#]);
    assert_eq!(object! {"all": [Some(&json)], "n": 1}.text(), format!(r#"{{"all":[{text}],"n":1}}"#));
    assert_eq!(Json::map([("\"", &Json::list([&json, &json]))]).text(), format!(r#"{{"\"":[{text},{text}]}}"#));
}

#[test]
fn an_object_with_half_a_surrogate_pair_in_a_key_cannot_be_read() {
    let json = Json::parse(r#"{"b": 1, "\ud800": 2}"#.into()).unwrap();
    assert_eq!((json.count(), json.get("b"), json.fields().count()), (None, None, 0));
    assert!(matches!(json.shape(), Shape::Opaque));
    assert_eq!(json.canonical(), json);
}

#[test]
fn reading_all_of_a_large_value_keeps_a_small_multiple_of_its_size() {
    fn read(json: &Json) -> usize {
        let parts = json.elements().chain(json.fields().map(|(_, value)| value));
        json.count().unwrap_or(0) + parts.map(|part| read(&part)).sum::<usize>()
    }
    let many = |part: &dyn Fn(usize) -> String| (0..50_000).map(part).collect::<Vec<_>>().join(",");
    let zeros = many(&|_| "0".into());
    for (text, parts) in [
        (format!("[{zeros}]"), 50_000),
        (format!("[{}]", many(&|_| r#"{"a":[]}"#.into())), 100_000),
        (format!("{{{}}}", many(&|n| format!(r#""{n}":0"#))), 50_000),
        (format!("{}{zeros}{}", "[".repeat(100), "]".repeat(100)), 50_099),
    ] {
        let json = Json::parse(text).unwrap();
        let before = json.footprint();
        assert_eq!(read(&json), parts);
        assert!((before + 1..3 * before).contains(&json.footprint()), "{before} to {}", json.footprint());
    }
}

#[test]
fn only_a_small_part_is_copied_to_detach_it() {
    let json = object! {"small": [1], "large": "x".repeat(100_000)};
    let (small, large) = (json.field("small").unwrap(), json.field("large").unwrap());
    assert!(small.footprint() > 100_000 && small.detached().footprint() < 1000);
    assert_eq!(small.detached(), small);
    assert_eq!(large.detached().text().as_ptr(), large.text().as_ptr());
}
