use proptest::prelude::*;
use serde_json::json;

use super::*;

fn string(text: &str) -> String {
    json!(text).to_string()
}

fn claimed(text: &str) -> Vec<String> {
    claims(&string(text)).into_iter().map(|claim| claim.text).collect()
}

fn unsupported(output: &str, source: &str) -> Vec<String> {
    let mut sources = Sources::default();
    sources.add_text(source);
    sources.unsupported(&claims(&string(output)))
}

#[test]
fn each_way_to_write_a_value_supports_the_others() {
    let rows = [
        "1,200 | 1200 | １２００ | １，２００ | 1200.00 | 1.2k | 1.2e3 | 一千二百 | 一千二 | twelve hundred | ١٢٠٠ | 1'200",
        "1.2万 | 12,000 | 12 000 | 1万2千 | 1万2 | 1万2000 | 一万二千 | 一点二万 | 12 thousand | 1.2 萬 | 1.2 × 10^4",
        "1.2 million | 1,200,000 | 120万 | $1.2M | 1.200.000 | 12,00,000 | one million two hundred thousand",
        "3亿 | 300 million | 三亿 | 0.3bn | 3 hundred million",
        "1亿2000万 | 120,000,000 | 一亿二千万",
        "1.5万亿 | 1.5 trillion | 一万五千亿",
        "105 | 一百零五 | one hundred and five",
        "10010 | 一万零一十 | 一万零十",
        "25 | twenty-five | 二十五",
        "12% | 12 percent | １２％ | 百分之十二 | 0.12 | .12 | twelve per cent",
        "6½ | 6.5 | 六点五",
        "-5 | −5 | 零下5度 | 气温-5度 | fell by 5 | -$5",
        "2024-03-05 | 2024年3月5日 | March 5, 2024 | 5 March 2024 | Mar. 5th 2024 | the 5th of March, 2024 | 2024/3/5 \
         | 2024 年 3 月 5 日 | 二〇二四年三月五日 | 05.03.2024 | 3/5/2024 | 05-Mar-2024 | 2024년 3월 5일",
        "21:00 | 9:00 PM | 9 p.m. | 9pm | 9.00pm | 晚上9点 | 晚上9:00 | ２１：００",
        "09:30 | 9:30 AM | 9:30 | 上午9点半 | 上午 9 时 30 分",
        "00:00 | 24:00 | 12 AM",
        "1970s | the '70s | the 70s | 70年代 | 20世纪70年代 | 二十世纪七十年代 | 1970年代",
        "5 million | 5 mln | 5mn | $5 mil",
        "2024-03 | March 2024 | 2024年3月",
        "\"We will win\" | “we will  win.” | 「We will win」 | 'We will win' | «ＷＥ will win» | ‘We will win’",
        "“我们会赢” | 「我们 会赢。」",
        "\"caf\u{e9} au lait\" | \"cafe\u{301} au lait\"",
    ];
    for row in rows {
        for output in row.split(" | ") {
            assert_eq!(unsupported(output, "").len(), 1, "{output} is one claim");
            for source in row.split(" | ") {
                assert_eq!(unsupported(output, source), [""; 0], "{output} in {source}");
            }
        }
    }
}

#[test]
fn a_source_supports_what_it_implies() {
    for (output, source) in [
        ("in 2024, in March 2024, on March 5, the 5th, 3月", "2024-03-05T10:30:00Z"),
        ("3 million", "3 to 5 million"),
        ("30,000 and 50,000", "3到5万"),
        ("1922 to 1926", "1922–26"),
        ("10 and 20", "10-20"),
        ("from 11:30 AM to 8 PM, 5-9 PM, 21点", r#"["11:30-20:0", "17:0-21:0"]"#),
        ("12 PM, 8 PM, 9 PM and 7 AM", "noon, at 8 tonight, nine o'clock, seven a.m."),
        ("about 4.8 million, 4.82 million, $5M, nearly 5 million, over 4,800,000, 约480万, 482万多", "4,820,317"),
        ("3.14, roughly 12%, ~12%, 12.3%", "3.14159 0.12345"),
        ("3 PM, about 40%", "Note 1:3pm, 42%"),
        ("1998", "the class of '98"),
        ("COVID-19 and CO2", "covid and carbon dioxide"),
        ("Here it is in 80 words:", ""),
        ("4 times, 6th", "four times, the sixth"),
        ("4", "四次"),
        ("4 kg", "4千克"),
        ("18", "氧-18"),
        ("100 and 200", "100，200"),
        ("1655", "1635-36,1655"),
        ("12 people", "In March 12 people left"),
        ("2 million, 3 million", "two million and three million"),
        ("1,000,000", "100万一年"),
        ("\"we shall … never [sic] surrender\"", "We shall fight, we shall never surrender"),
        ("2023: 7, \"中文\"", r#"{"2023": [7], "a": "\u4e2d\u6587"}"#),
    ] {
        assert_eq!(unsupported(output, source), [""; 0], "{output} in {source}");
    }
}

#[test]
fn a_lookalike_is_no_support() {
    for (output, source) in [
        ("12", "2012 120 1.2 12.5 12,000 12万 12 million"),
        ("200", "1,200"),
        ("9 PM", "09:00, 9 AM, 21:30, 9 cats, 9:0"),
        ("4.9 million", "4,820,317"),
        ("4.80 million", "4,820,317"),
        ("4,800,000", "4,820,317"),
        ("1 million", "1,400,000"),
        ("1970", "1870s, in his 70s"),
        ("19", "COVID-19"),
        ("5", "-5"),
        ("-5", "5, 3-5"),
        ("5", "2024-03-05"),
        ("2024-03-06", "2024-03-05 6"),
        ("March 5, 2024", "March 2024, 5 May 2024"),
        ("1.2 billion", "1.2 million"),
        ("9007199254740993", "9007199254740992"),
        ("1.2.3", "1.2.4 1.2 3"),
        ("41", "550e8400-e29b-41d4-a716-446655440000 3fa41b9c"),
        ("2", "1. first\n2. next"),
        ("4", "四川"),
        ("\"art\"", "party"),
        ("“我们会赢”", "我们不会赢"),
        ("\"red fox\"", r#"["red", "fox"]"#),
    ] {
        assert_eq!(unsupported(output, source), [output], "{output} in {source}");
    }
}

#[test]
fn a_rounded_number_needs_an_exact_one_on_the_side_that_it_names() {
    for (output, source) in [
        ("over 5 million", "4,820,317"),
        ("nearly 4.8 million", "4,820,317"),
        ("about 2,000", "in 2024"),
        ("around 1900", "1,920"),
        ("about 30", "36, 31%"),
        ("about 9", "8.8"),
    ] {
        assert_eq!(unsupported(output, source).len(), 1, "{output} in {source}");
    }
}

#[test]
fn a_mark_follows_its_figure_when_that_is_rounded_or_on_another_clock() {
    let marks = ["4,820,317", "21:00", "7"].map(String::from);
    let later = string("about 4.8 million, not 4.9 million, at 9 PM or 7 PM, not 8 PM");
    assert_eq!(recurring(&marks, &later), ["4.8 million", "9 PM", "7 PM"]);
}

#[test]
fn only_figures_and_quotations_are_claims() {
    for (text, expected) in [
        ("1. Buy 3\n2) Sell\n  (3) Wait\n**4.** Go\n## 5. End\n### 5.1 More\nStep 6: rest", &["3"][..]),
        ("1、买入\n2.卖出\n（3）等待\n十一、结束", &[]),
        ("Do this: 1. wash 2. dry, or (1) sit and (2) wait [3].", &[]),
        ("24.", &["24"]),
        ("1999. A good year, with tackles (118) too", &["1999", "118"]),
        ("1.5 litres\n-2. That is cold", &["1.5", "-2"]),
        ("one or two may march; 万一, 千万不要, 十分, 一些, 三四十, 数十万, 十几个, 十万火急", &[]),
        ("It's the kids' 5\" nail from the '60s", &["5", "60"]),
        ("Run `say \"hi\"` or\n```\nprint(\"hi\")\n```", &[]),
        ("An \"open mark\n\nand a \"closed one\"", &["\"closed one\""]),
        ("“He said ‘no’ 7 times”, 1,200 or 1200", &["“He said ‘no’ 7 times”", "7", "1,200"]),
    ] {
        assert_eq!(claimed(text), expected, "{text}");
    }
}

#[test]
fn claims_are_in_values_and_exact() {
    let json = r#"{"k9": 123456789012345678901234567890123456789012, "7": [-1.50, true, "a\n\u0035 b", 1E+2]}"#;
    let texts: Vec<_> = claims(json).into_iter().map(|claim| claim.text).collect();
    assert_eq!(texts, ["123456789012345678901234567890123456789012", "-1.50", "5", "1E+2"]);
}

#[test]
fn a_mark_follows_its_claim_however_that_is_rewritten() {
    let marks = ["12,000", "2024-03-05", "\"We will win\"", "7", "1"].map(String::from);
    let later = json!({"a": "约1.2万人, 2024年3月5日, 120", "b": ["“we will win!”", "seven days, one of 2024"]});
    assert_eq!(recurring(&marks, &later.to_string()), ["1.2万", "2024年3月5日", "“we will win!”", "seven"]);
}

#[test]
fn a_figure_is_found_by_value_and_other_text_by_its_words() {
    let json = json!({"a": "In 2012\nthe Panthers  won", "b": ["约1.2万人 🙂", -12.5, "on March 5, 2024"]}).to_string();
    for (needle, expected) in [
        ("12", None),
        ("", None),
        ("$12,000", Some("约1.2万人 🙂")),
        ("🙂", Some("约1.2万人 🙂")),
        ("-12.50", Some("-12.5")),
        ("2024-03-05", Some("on March 5, 2024")),
        ("2024", Some("on March 5, 2024")),
        ("THE panther", Some("In 2012 the Panthers won")),
    ] {
        assert_eq!(find(needle, &json).as_deref(), expected, "{needle}");
    }
    let long = string(&format!("{}42{}", "前".repeat(99), "后".repeat(99)));
    assert_eq!(find("42", &long), Some(format!("…{}42{}…", "前".repeat(60), "后".repeat(60))));
}

#[test]
fn cited_words_must_be_there_with_their_figures_whole() {
    let json = r#"{"text": "About 1,200 people\ncame. It rained.", "total": 5}"#;
    for cited in ["1,200 People came", "About … rained", r#""total": 5"#] {
        assert!(quotes(cited, json), "{cited}");
    }
    for cited in ["200 people came", "people left", "", "…"] {
        assert!(!quotes(cited, json), "{cited}");
    }
}

/// Each is a shape on which a careless reader would look far ahead, or back, at every step.
#[test]
fn repetitive_text_is_read_in_one_pass() {
    for piece in [
        "1", "1,", "1.", "1-", "111 ", "“", " 'a", "[", "一", "万", "1万", "一十", "a1", " ", "one ", "#1.", "1e",
        "1:", "1 to ",
    ] {
        let text = piece.repeat(10_000);
        assert_eq!(unsupported(&text, &text), [""; 0], "{piece}");
    }
    let nested: String = (1..200).map(|length| format!("“{}” ", "a ".repeat(length))).collect();
    assert_eq!(unsupported(&format!("{nested} “a b”"), &"a ".repeat(30_000)), ["“a b”"]);
}

fn in_han(number: u64) -> String {
    let Some((unit, sign)) = [(100_000_000, '亿'), (10_000, '万'), (1000, '千'), (100, '百'), (10, '十')]
        .into_iter()
        .find(|(unit, _)| number >= *unit)
    else {
        return "一二三四五六七八九".chars().skip(number as usize - 1).take(1).collect();
    };
    let rest = number % unit;
    let zero = if rest > 0 && rest < unit / 10 { "零" } else { "" };
    format!("{}{sign}{zero}{}", in_han(number / unit), if rest > 0 { in_han(rest) } else { String::new() })
}

fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

const PIECES: &str = "([0-9]{1,4}|[-.,:%$/ \n\"'“”`()\\[\\]#…]|[一二两十百千万亿零点年月日½５]|May|million|pm|about |晚上|世纪|two|e|th|百分之|\\PC){0,24}";

proptest! {
    #![proptest_config(ripieno_core::seeded!())]

    #[test]
    fn a_number_is_supported_by_itself_in_any_form_and_by_no_neighbour(digits in "[1-9][0-9]{1,3}0{0,4}[0-9]{0,4}") {
        let number: u64 = digits.parse()?;
        let forms = |n: u64| [n.to_string(), grouped(n), in_han(n), format!("{}.{:04}万", n / 10_000, n % 10_000)];
        for output in forms(number) {
            for (same, other) in forms(number).iter().zip(forms(number + 1)) {
                prop_assert!(unsupported(&output, same).is_empty(), "{output} in {same}");
                prop_assert_eq!(unsupported(&output, &other), [output.as_str()]);
            }
        }
    }

    #[test]
    fn a_guess_keeps_its_mark_through_any_rounding_that_it_supports(
        guess in "[19][059]{2,3}",
        hedge in "(|about |over |nearly )",
        rounded in "([19][059]0|[19]\\.[059]{1,2}k|10(\\.0)?k|[12],000)",
    ) {
        let output = format!("{hedge}{rounded}");
        if unsupported(&output, &guess).is_empty() {
            prop_assert_eq!(recurring(&[guess], &string(&output)), [rounded]);
        }
    }

    #[test]
    fn any_text_supports_itself_and_keeps_its_marks(text in PIECES) {
        prop_assert_eq!(unsupported(&text, &text), [""; 0]);
        let marks = claimed(&text);
        let again = recurring(&marks, &string(&text));
        prop_assert!(marks.iter().all(|mark| again.contains(mark)), "{marks:?} {again:?}");
    }

    #[test]
    fn nothing_panics_on_text_that_is_not_json(needle in PIECES, text in PIECES) {
        claims(&text);
        quotes(&needle, &text);
        prop_assert!(find(&needle, &text).is_none_or(|excerpt| !excerpt.contains('\n')));
    }

    #[test]
    fn phrases_are_found_as_a_plain_search_finds_them(
        wanted in prop::collection::vec("[ab]( [ab]){0,4}", 1..8),
        text in "[abc]( [ab]){0,12}",
    ) {
        let wanted: Vec<_> = wanted.iter().map(String::as_str).collect();
        let expected: HashSet<_> = wanted.iter().copied().filter(|phrase| text.contains(phrase)).collect();
        prop_assert_eq!(phrases::present(&wanted, [text.as_str()].into_iter()), expected);
    }
}

#[test]
fn a_quotation_with_a_control_character_in_it_is_found_in_its_source() {
    let json = r#""he said \"one record\u001eand then the next one\" twice""#;
    let (mut sources, found) = (Sources::default(), claims(json));
    sources.add_json(json);
    assert!(found.iter().any(|claim| !claim.is_figure()));
    assert_eq!(sources.unsupported(&found), Vec::<String>::new());
}

#[test]
fn many_claims_are_checked_in_batches_with_the_same_result() {
    let numbers = |step: usize| (1000..121_000).step_by(step).map(|n| n.to_string()).collect::<Vec<_>>().join(",");
    let output = format!(r#"["“not said” and “well said”", {}, "“said last”"]"#, numbers(1));
    let mut sources = Sources::default();
    sources.add_json(&format!(r#"["{} well said", {}]"#, "long ".repeat(102), numbers(2)));
    let (mut batches, mut first) = (Vec::new(), 0);
    sources.check(&output, |unsupported| {
        batches.push(unsupported);
        ControlFlow::Continue(())
    });
    assert_eq!((batches.len(), batches.concat().len()), (3, 60_002));
    assert_eq!(batches.concat(), sources.unsupported(&claims(&output)));
    sources.check(&output, |_| {
        first += 1;
        ControlFlow::Break(())
    });
    assert_eq!(first, 1);
}
