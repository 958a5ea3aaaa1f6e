use proptest::{prelude::*, test_runner::RngSeed};
use ripieno_core::Json;

use crate::{Ranking, Totals, Vocabulary, passages, passages::MAX_BYTES, words::each_word};

fn words(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    each_word(text, |word| found.push(word.to_owned()));
    found
}

fn texts(value: &Json) -> Vec<String> {
    passages(value).into_iter().map(|passage| passage.text).collect()
}

#[test]
fn forms_of_a_word_are_one_word() {
    assert_eq!(words("Running CAFÉS, ＧＰＵ４"), words("runs cafe gpu4"));
}

#[test]
fn chinese_gives_characters_and_pairs() {
    assert_eq!(words("退款期30天"), ["退", "款", "退款", "期", "款期", "30", "天"]);
}

#[test]
fn a_heading_stays_with_the_text_below_it() {
    let section = |title: &str| format!("# {title}\n\n{}", "Some words here. ".repeat(45).trim_end());
    let document = format!("{}\n\n{}", section("One"), section("Two"));
    assert_eq!(texts(&Json::of(&document)), [section("One"), section("Two")]);
}

#[test]
fn an_object_is_read_as_lines() {
    let value = Json::trusted(r#"{"title":"A \"b\"","tags":["x",2],"none":null}"#.into());
    assert_eq!(texts(&value), ["title: A \"b\"\ntags: x\ntags: 2"]);
}

#[test]
fn common_terms_are_looked_for_together_without_the_commonest() {
    let terms = Vec::from_iter(Vocabulary::default().query("a b c d e"));
    let counts = terms.iter().copied().zip([3, 2000, 2500, 9000, 90_000]);
    let probes = Ranking::new(counts, Totals { passages: 100_000, words: 10_000_000 }).probes();
    let first: Vec<_> = probes.iter().take(3).map(|(probe, _)| (&probe.terms[..], probe.needs_all)).collect();
    assert_eq!(first, [(&terms[..1], false), (&terms[1..4], true), (&terms[1..3], true)]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn passages_are_bounded_and_lose_only_white_space(text in "([a-zé字😀]{1,400}(\\. |。|\n\n|\n#| )?){0,20}") {
        let found = texts(&Json::of(&text));
        prop_assert!(found.iter().all(|passage| (1..=MAX_BYTES).contains(&passage.len())));
        let visible = |text: &str| text.split_whitespace().collect::<String>();
        prop_assert_eq!(visible(&found.concat()), visible(&text));
    }

    #[test]
    fn a_passage_holds_each_term_of_its_own_text(text in "\\PC{0,80}") {
        let vocabulary = Vocabulary::new(b"secret", "space");
        let counts = vocabulary.count("", &text);
        prop_assert!(counts.iter().eq(vocabulary.query(&text)));
        prop_assert!(counts.iter().all(|term| counts.of(&term) > 0));
    }
}
