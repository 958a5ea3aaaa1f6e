use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Passage, Passages, sentences};

fn claimed(text: &str) -> Vec<&str> {
    sentences(text).map(|range| &text[range]).collect()
}

fn assert_claims(with_one: &[&str], with_none: &[&str]) {
    for (texts, count) in [(with_one, 1), (with_none, 0)] {
        for text in texts {
            assert_eq!(claimed(text).len(), count, "{text}");
        }
    }
}

fn passages(source: &Value) -> Passages {
    let mut passages = Passages::default();
    passages.add(0, &source.to_string());
    passages
}

fn texts(passages: Vec<&Passage>) -> Vec<&str> {
    passages.into_iter().map(|passage| passage.text.as_str()).collect()
}

#[test]
fn a_text_is_split_where_its_sentences_end() {
    for row in [
        "Dr. J. K. Smith paid $3.50 at example.com on Jan. 5. |He left!",
        "It opens at 9 a.m. Monday in the U.S. |The rest, e.g. Acme Inc. of Ohio, is shut.",
        "She said \"We won.\" |Nobody cheered.[1][^a] |**It rained.** |Then it all stopped",
        "他说：“我们赢了。”|增长了3.5%！|价格很高.|质量很好。",
        "A line that was\nwrapped goes on.\r\n|It is false that\nParis is in Spain.",
        "The shop is open late\n|The bar is always shut",
    ] {
        let expected: Vec<_> = row.split('|').map(str::trim).collect();
        assert_eq!(claimed(&row.replace('|', "")), expected);
    }
}

#[test]
fn markup_is_left_out() {
    let text = "\u{feff}# The state of things\n\n1. Sales rose.\n- [x] Costs fell a lot\n> Staff left.\n\n---\n\
        ```py\nprint(a). Then b.\n```\n| Name of it | Price |\n|---|---|\n| Big widget | 5 |\n\n[^1]: The source of it.\n\
        一、产品质量很好。";
    let expected = [
        "Sales rose.",
        "Costs fell a lot",
        "Staff left.",
        "| Big widget | 5 |",
        "[^1]: The source of it.",
        "产品质量很好。",
    ];
    assert_eq!(claimed(text), expected);
}

#[test]
fn questions_labels_and_courtesies_make_no_claim() {
    for text in [
        "Is the product any good? 产品质量好吗？",
        "Sure! Based on the passages, here are the main points:",
        "**Key findings:**",
        "I hope this helps. Let me know if you need more.",
        "Sorry, I don't know. 抱歉，我无法回答这个问题。",
        "New York City",
        "https://example.com/a/b/c.html",
    ] {
        assert_eq!(claimed(text), [""; 0]);
    }
    for text in [
        "Of course, the product is high-end.",
        "I don't know why but Acme is bankrupt.",
        "The product has three fatal flaws:",
        "根据报告，产品是高端的。",
    ] {
        assert_eq!(claimed(text), [text]);
    }
}

#[test]
fn a_claim_may_start_as_a_courtesy_does() {
    assert_claims(
        &[
            "According to the manual the kettle is toxic.",
            "根据说明书水壶有毒。",
            "Of course the kettle is toxic.",
            "Thanks to its coating it never rusts.",
            "好的水壶都产自意大利。",
            "如有损坏可以免费换新。",
            "The kettle is toxic so I cannot recommend it.",
        ],
        &[
            "Of course!",
            "Thanks for asking.",
            "According to the provided passages:",
            "Based on the passages, I cannot say.",
            "根据资料，我无法确定。",
            "如有需要，请告诉我。",
        ],
    );
}

#[test]
fn long_headings_and_short_items_and_rows_make_claims() {
    assert_claims(
        &[
            "# The kettle won a design award",
            "## 这款水壶荣获国际设计大奖",
            "# It is toxic.",
            "It won a design award\n===",
            "- Dishwasher safe",
            "| Model | Origin |\n|---|---|\n| Kettle | Italy |",
            "| 型号 | 产地 |\n|---|---|\n| 水壶 | 意大利 |",
        ],
        &["# Key findings", "## 产品主要特点", "1. **Key features**", "| Name of the model | Its origin |\n|---|---|"],
    );
}

#[test]
fn a_sentence_in_a_fence_of_text_makes_a_claim() {
    assert_claims(
        &[
            "```\nThe kettle won an award.\n```",
            "```markdown\n# Kettle\n\n- 水壶荣获国际大奖。",
            "```json\n{\n  \"note\": \"It won an award.\",\n  \"id\": \"a b c d\"\n}\n```",
        ],
        &[
            "```python\nReturns the sum of both.\n```",
            "```\n# Add them all up.\ntotal = a + b\nprint the sum of both\n```",
            "[a]: https://example.com/a",
        ],
    );
}

#[test]
fn a_rhetorical_question_and_a_denial_of_a_list_make_claims() {
    assert_claims(
        &[
            "Did you know that it won an award?",
            "你知道水壶荣获国际大奖吗？",
            "The kettle won an award, right?",
            "It is false that:",
            "这些都是谣言：",
        ],
        &["Did you know?", "你知道这款水壶多少钱吗？", "Would you like the red one, or the blue one?"],
    );
}

#[test]
fn structured_data_is_read_as_records() {
    let source = r#"{"a/b": [{"name": "Bo", "TakeOut": false, "id": 12345678901234567890123, "note": "It shut. We left."},
        "{\"opening_hours\": {\"Monday\": null}}"], "kind": "a very small shop"}"#;
    let mut all = Passages::default();
    all.add(7, source);
    let found: Vec<_> =
        all.best("").iter().map(|each| (each.source, &*each.pointer, each.range.clone(), &*each.text)).collect();
    let record = "a/b: name: Bo; Take Out: no; id: 12345678901234567890123";
    let expected = [
        (7, "/a~1b/0/note", 0..8, "It shut."),
        (7, "/a~1b/0/note", 9..17, "We left."),
        (7, "/a~1b/0", 0..0, record),
        (7, "/a~1b/1/opening_hours", 0..0, "opening hours: Monday: unknown"),
        (7, "/kind", 0..17, "kind: a very small shop"),
    ];
    assert_eq!(found, expected);
    assert_eq!(all.best("They offer takeout.")[0].text, record);
}

#[test]
fn the_best_passages_cover_the_whole_sentence() {
    let filler = "The red widgets sold well in town. 今天的天气很好。".repeat(500);
    let all = passages(&json!([filler, "Acme opened a factory. 这家工厂生产电池。", "Red widgets sold well in Oslo."]));
    let found = texts(all.best("Red widgets sell well in Oslo, where Acme opens factories."));
    assert!(found[..2].contains(&"Red widgets sold well in Oslo.") && found[..2].contains(&"Acme opened a factory."));
    assert_eq!(all.best("电池是工厂生产的。")[0].text, "这家工厂生产电池。");
}

#[test]
fn only_a_whole_asserted_sentence_is_a_copy() {
    let all = passages(&json!(
        "It is false that Acme is bankrupt. Sales  **rose** by 5%.[1] It was -5 outside. Bo is rich? 产品是 高端的。\n\
         并非所有人都同意。\n\nThese are not true:\n- Cats can fly.\n\nWe found:\n- Dogs can swim"
    ));
    for copy in ["sales rose by 5%", "产品是高端的！", "Dogs can swim."] {
        assert_eq!(all.copy_of(copy).len(), 1, "{copy}");
    }
    for other in
        ["Acme is bankrupt.", "It was 5 outside.", "Bo is rich.", "所有人都同意。", "Cats can fly.", "Sales rose."]
    {
        assert_eq!(texts(all.copy_of(other)), [""; 0], "{other}");
    }
}

/// Each is a shape on which a careless reader would look far ahead, or back, at every step.
#[test]
fn repetitive_sources_are_read_in_one_pass() {
    for piece in [".", "a.", "a. ", "[1]", ".[", "]", "\n", "a\n", "\r", "好", "。", " ", ">", "```\n", "no:\n", "1"]
    {
        let text = piece.repeat(4_000);
        assert!(passages(&json!(text)).best(&text).len() <= 8 && claimed(&text).len() <= 4_000);
    }
    let mut deep = Passages::default();
    deep.add(0, &format!("{{\"{}\": {}", "k".repeat(4_000), "[\"It is deep.\",".repeat(1_000)));
    assert_eq!(deep.copy_of("It is deep.")[0].pointer, "");
}

const TEXT: &str = "([a-c]{1,5} |Dr|The |[.!?。，:\n\r\"”*#|>\\[\\]1 -]|```|产品|好|(word ){130}|\\PC){0,16}";

proptest! {
    #![proptest_config(ripieno_core::seeded!())]

    #[test]
    fn sentences_are_trimmed_and_in_order(text in TEXT) {
        let mut end = 0;
        for range in sentences(&text) {
            prop_assert!(end <= range.start && !range.is_empty());
            prop_assert_eq!(text[range.clone()].trim(), &text[range.clone()]);
            end = range.end;
        }
    }

    #[test]
    fn passages_are_bounded_and_where_they_say(key in "[a~/]{0,3}", first in TEXT, second in TEXT, sentence in TEXT) {
        let source = json!({key: [1, first, {"b": second}]});
        let all = passages(&source);
        let best = all.best(&sentence);
        prop_assert!(best.len() <= 8 && best.iter().map(|each| each.text.len()).sum::<usize>() <= 2000);
        for passage in best.into_iter().filter(|each| !each.range.is_empty()) {
            let string = source.pointer(&passage.pointer).and_then(Value::as_str);
            prop_assert!(string.is_some_and(|string| passage.text.ends_with(&string[passage.range.clone()])));
        }
    }

    #[test]
    fn each_sentence_is_a_copy_of_itself(text in TEXT) {
        prop_assume!(!text.contains([':', '：', '#', '|']));
        let all = passages(&json!(text));
        for range in sentences(&text) {
            prop_assert!(all.copy_of(&text[range.clone()]).iter().any(|each| each.range.start == range.start));
        }
    }

    #[test]
    fn a_source_that_is_not_json_causes_no_panic(text in "([\\[\\]{}\":,\\\\]|true|1|\\PC){0,30}") {
        let mut all = Passages::default();
        all.add(0, &text);
        prop_assert!(all.best(&text).len() <= 8);
    }
}
