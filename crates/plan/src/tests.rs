use proptest::prelude::*;
use ripieno_core::{Code, Error, Json, Layer, Limits};

use super::*;

struct Input(Json);

impl Scope for Input {
    fn name(&self, name: &str) -> Option<Json> {
        (name == "input").then(|| self.0.clone())
    }

    fn step(&self, _: &str, _: &str) -> Option<Json> {
        None
    }

    fn memory(&self, layer: Layer, key: Option<&str>) -> Option<Json> {
        let working = Some(&self.0).filter(|_| layer == Layer::Working)?;
        key.map_or(Some(working), |key| working.get(key)).cloned()
    }
}

fn evaluate(yaml_value: &str, input: &str) -> Result<String, Error> {
    let (limits, text) = (Limits::default(), format!("steps:\n  a:\n    value: {yaml_value}\n"));
    let plan = compile(&text, &limits).map_err(|problems| problems.into_error(&text))?;
    let Kind::Group(group) = &plan.root.kind else { panic!() };
    let Kind::Value(value) = &group.steps[0].op.kind else { panic!() };
    value.render(&Input(Json::parse(input.into()).unwrap()), &mut Fuel::new(&limits)).map(|json| json.text().to_owned())
}

fn problems(text: &str) -> Vec<String> {
    let list = compile(text, &Limits::default()).unwrap_err().list;
    list.iter()
        .map(|problem| {
            format!(
                "{}: {} | {}",
                problem.position(text).0,
                problem.message,
                problem.suggestion.as_deref().unwrap_or("")
            )
        })
        .collect()
}

#[test]
fn a_conversation_refuses_settings_that_would_be_misread() {
    for (setting, cause) in [("expire: 3M", "minutes or months"), ("summarize: false", "summarize cannot be false")] {
        let found = problems(&format!("conversation:\n  {setting}\nsteps:\n  a:\n    value: 1\n"));
        assert!(found.len() == 1 && found[0].contains(cause), "{found:?}");
    }
}

#[test]
fn values_follow_yaml_1_2_and_keep_their_json_types() {
    let input = r#"{"n": 9007199254740993, "f": 1.10, "s": "${{ input }}", "o": {"z": 1.0, "a": [1, null]}, "nil": null, "名": "你好"}"#;
    for (value, expected) in [
        (
            "[no, 1.10, 007, 0x1F, +3, .5, ~, True, '1', 1_000, 2024-03-05]",
            r#"["no",1.10,7,31,3,0.5,null,true,"1","1_000","2024-03-05"]"#,
        ),
        ("{base: &b {x: 1, y: 2}, more: {y: 3, <<: *b}}", r#"{"base":{"x":1,"y":2},"more":{"y":3,"x":1}}"#),
        (r#""\ud83d\ude42 {\"a\": {{1}}}""#, r#""🙂 {\"a\": {{1}}}""#),
        ("${{ input.f }}", "1.10"),
        ("${{ input.n + 1 }}", "9007199254740994"),
        ("${{ input.s }}", r#""${{ input }}""#),
        ("${{ input.名 ~ '!' }}", r#""你好!""#),
        ("${{ [input.o][0] }}", r#"{"z": 1.0, "a": [1, null]}"#),
        ("a ${{ input.o.a }} ${{ input.nil }} ${{ true }} ${{ input.名 }}", r#""a [1, null] null true 你好""#),
        ("|\n      ${{ input.o.a }}", "[1, null]"),
        (r#"'${{ {"a": {"b": input.o.a[0]}} }}'"#, r#"{"a":{"b":1}}"#),
        ("${{ input.nil | default(2) }}", "2"),
        ("${{ input.nil.x[0].y | default(2) }}", "2"),
        ("${{ input.gone.x is defined }}", "false"),
        ("${{ input.nil == null }}", "true"),
        ("${{ memory.working.f }}", "1.10"),
        (
            "${{ [memory.working.gone is defined, memory.working.名, memory.project.x | default(0)] }}",
            r#"[false,"你好",0]"#,
        ),
        ("${{ memory.working | length }}", "6"),
        ("${{ input.o | tojson }}", r#""{\"z\": 1.0, \"a\": [1, null]}""#),
        ("${% for k in input.o %}${{ k }}${{ ',' if not loop.last }}${% endfor %}${#note#}", r#""z,a""#),
    ] {
        assert_eq!(evaluate(value, input).as_deref(), Ok(expected), "{value}");
    }
}

#[test]
fn whatever_is_missing_is_an_error() {
    for value in [
        "${{ input.x }}",
        "${{ input.nil.x }}",
        "a ${{ input.x }}",
        "${{ [input.x] }}",
        "${{ input.x == 1 }}",
        "${{ 1 if input.x else 2 }}",
    ] {
        assert_eq!(
            evaluate(value, r#"{"nil": null}"#).map_err(|error| error.code),
            Err(Code::ExpressionError),
            "{value}"
        );
    }
}

#[test]
fn runaway_expressions_run_out_of_fuel() {
    let many = format!("[{}]", vec!["'${{ range(90000) | sum }}'"; 100].join(","));
    for value in [
        "${% for a in range(9999) %}${% for b in range(9999) %}${% endfor %}${% endfor %}",
        "${{ 'x' * 99999999 }}",
        &many,
    ] {
        assert!(evaluate(value, "{}").unwrap_err().message.contains("limits.expression_fuel"), "{value}");
    }
}

#[test]
fn every_problem_is_reported_at_once_with_its_line() {
    let text = "name: x\nsteps:\n  translate:\n    agent: t\n    retrys: 1\n    input: {a: ${{ input.a }}}\n  summarize:\n    agent: s\n    input: ${{ steps.translat.output }}\n  a: {value: 1, after: b}\n  b: {value: '${{ steps.a.output }}'}\n  b: {value: 2}\n  c: {value: '${{ 1 + }}', when: input.x}\n  d: {value: '${{ item | lenght }}'}\n";
    let expected = [
        "5: unknown key \"retrys\" in step \"translate\" | did you mean \"retries\"?",
        "6: this is not valid YAML: an expression needs quotes",
        "9: step \"summarize\" reads steps.translat, which does not exist | did you mean \"translate\"?",
        "10: these steps wait for each other in a cycle: a → b → a",
        "12: duplicate key \"b\"",
        "13: bad expression in step \"c\"",
        "13: when must be true, false or one expression",
        "14: step \"d\" reads \"item\", which means nothing here",
        "14: bad expression in step \"d\": there is no filter \"lenght\"",
    ];
    for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let found = problems(&text);
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(|(found, start)| found.starts_with(start)),
            "{found:#?}"
        );
    }
}

#[test]
fn an_alias_bomb_is_refused_by_the_limit_that_it_breaks() {
    let levels: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    assert!(problems(&format!("a0: &a0 x\n{levels}"))[0].contains("limits.plan_bytes"));
}

#[test]
fn a_schema_that_branches_without_end_is_stopped() {
    let schema = r##"{"type": "array", "oneOf": [{"items": {"$ref": "#"}}, {"contains": {"$ref": "#"}}, {"not": {"items": {"$ref": "#"}}}]}"##;
    let schema = Schema::compile(&Json::parse(schema.into()).unwrap()).unwrap();
    let deep = Json::parse(format!("{}1{}", "[".repeat(60), "]".repeat(60))).unwrap();
    assert_ne!(schema.issues(&deep), Ok(Vec::new()));
    let wide = format!(
        r#"{{"allOf": [{}]}}"#,
        (0..3000).map(|n| format!(r#"{{"items": {{"maximum": {n}}}}}"#)).collect::<Vec<_>>().join(",")
    );
    let wide = Schema::compile(&Json::parse(wide).unwrap()).unwrap();
    assert_eq!(wide.issues(&Json::of(&vec![0; 5000])).unwrap_err().code, Code::LimitExceeded);
}

#[test]
fn the_worst_case_multiplies_elements_and_tries_and_stops_at_a_budget() {
    let text = "budget: {usd: 1}\nsteps:\n  a: {for_each: [1, 2, 3], agent: x, budget: {tokens: 100, usd: 0.5}}\n  b: {retries: 1, steps: {c: {agent: x, retries: 0, budget: {tokens: 7, calls: 1}}}}";
    let worst = worst_case(&compile(text, &Limits::default()).unwrap(), &Limits::default());
    assert_eq!(
        (worst.attempts, worst.spend.tokens, worst.spend.nano_usd.map(|usd| usd.0), worst.spend.calls),
        (11, Some(314), Some(1_000_000_000), None)
    );
    assert_eq!(worst.notes, ["no budget in the plan bounds the calls of step \"a\""]);
}

proptest! {
    #![proptest_config(ripieno_core::seeded!())]
    #[test]
    fn no_expression_panics_and_every_result_is_json(words in prop::collection::vec(prop::sample::select(
        &["${{", "}}", "${%", "%}", "input", "steps", ".a", "[0]", "[", "]", "| default(1)", "is defined", "null", "你", "'", "(", ")", "-", "if", "\n"][..]), 0..8)) {
        for text in [words.join(" "), format!("${{{{ input{} }}}}", words.join(" "))] {
            if let Ok(json) = evaluate(Json::of(&text).text(), r#"{"a": [{"a": 1}]}"#) {
                prop_assert!(Json::parse(json).is_ok());
            }
        }
    }
}
