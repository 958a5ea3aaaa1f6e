use std::{cmp::Ordering, collections::BTreeSet};

use proptest::{prelude::*, sample::select};
use ripieno_core::{Code, Error, Json, Layer, Limits};
use serde_json::{Value as Data, json};

use super::{Expression, Fuel, Scope, library::Kind};

struct Input(Json);

impl Scope for Input {
    fn name(&self, name: &str) -> Option<Json> {
        self.0.get(name).cloned()
    }

    fn step(&self, _: &str, _: &str) -> Option<Json> {
        None
    }

    fn memory(&self, _: Layer, _: Option<&str>) -> Option<Json> {
        None
    }
}

/// Each key of `data` is a name in the template.
fn render(template: &str, data: &Data) -> Result<Data, Error> {
    let limits = Limits::default();
    let expression =
        Expression::compile(template, limits.expression_fuel).unwrap_or_else(|why| panic!("{template}: {why}"));
    let json = expression.evaluate(&Input(Json::of(data)), &mut Fuel::new(&limits))?;
    Ok(serde_json::from_str(json.text()).unwrap())
}

fn evaluate(expression: &str, data: &Data) -> Result<Data, Error> {
    render(&format!("${{{{ {expression} }}}}"), data)
}

/// Few enough that equal values, and lists with equal beginnings, are common.
fn values() -> impl Strategy<Value = Data> {
    let leaf = prop_oneof![
        1 => Just(Data::Null),
        1 => any::<bool>().prop_map(Data::from),
        3 => (-1..3).prop_map(Data::from),
        1 => select(&[0.2, 0.8, 1.0][..]).prop_map(Data::from),
        4 => select(&["", "0.2", "1", "true", "a", "你"][..]).prop_map(Data::from),
        1 => Just(json!({"k": 1})),
    ];
    leaf.prop_recursive(2, 8, 3, |inner| prop::collection::vec(inner, 0..3).prop_map(Data::from))
}

/// The model: the order of two values, if they have one.
fn order(left: &Data, right: &Data) -> Option<Ordering> {
    match (left, right) {
        (Data::Null, Data::Null) => Some(Ordering::Equal),
        (Data::Bool(left), Data::Bool(right)) => Some(left.cmp(right)),
        (Data::Number(left), Data::Number(right)) => left.as_f64().partial_cmp(&right.as_f64()),
        (Data::String(left), Data::String(right)) => Some(left.cmp(right)),
        (Data::Array(lefts), Data::Array(rights)) => {
            let mut orders = lefts.iter().zip(rights).map(|(left, right)| order(left, right));
            orders.find(|order| *order != Some(Ordering::Equal)).unwrap_or(Some(lefts.len().cmp(&rights.len())))
        }
        _ => None,
    }
}

/// Each is true exactly if A is less than B.
const WAYS_TO_ORDER: &[&str] = &[
    "A < B",
    "B > A",
    "not (A >= B)",
    "not (B <= A)",
    "A < B == B",
    "A == A < B",
    "B > A in [A]",
    "not (A >= B == B)",
    "not (B <= A not in [])",
    "[A] < [B]",
    "[0, [A]] < [0, [B]]",
    "(A, 1) < [B, 0]",
    "A is lt(B)",
    "A is lessthan(B)",
    "B is gt(A)",
    "B is greaterthan(A)",
    "A is not ge(B)",
    "B is not le(A)",
    "[A] | select('<', B) | length == 1",
    "[B] | reject('<=', A) | length == 1",
    "[{'k': B}] | selectattr('k', '>', A) | length == 1",
    "[{'k': A}] | rejectattr('k', '>=', B) | length == 1",
    "([B, A] | sort | first) != B",
    "([A, B] | sort(reverse=true) | first) != A",
    "([B, A] | min) != B",
    "([A, B] | max) != A",
    "([[B, A]] | map('sort') | first | first) != B",
    "([[B, A]] | map('min') | first) != B",
    "([{'k': B, 'n': 0}, {'k': A, 'n': 1}] | sort(attribute='k') | first).n == 1",
    "([{'k': B, 'n': 0}, {'k': A, 'n': 1}] | sort(attribute='k, n') | first).n == 1",
    "([{'k': B, 'n': 0}, {'k': A, 'n': 1}] | min(attribute='k')).n == 1",
    "([{'k': A, 'n': 0}, {'k': B, 'n': 1}] | max(attribute='k')).n == 1",
    "([{'k': B, 'n': 0}, {'k': A, 'n': 1}] | groupby('k'))[0].list[0].n == 1",
    "({'b': B, 'a': A} | dictsort(by='value'))[0][0] == 'a'",
];

/// Ways to reach a field, which `data_with` puts there or leaves out. Each gives its value.
const WAYS_TO_READ: &[&str] = &[
    "row.x",
    "row['x']",
    "rows[1].x",
    "rows[-1].x",
    "list[1]",
    "(list[1:] | first)",
    "(list[1:] | last)",
    "(list[1:] | min)",
    "(list[1:] | max)",
    "(row | attr('x'))",
    "(row.x if true else 0)",
    "(rows | map(attribute='x') | list)[0]",
    "(rows | map('attr', 'x') | list)[0]",
    "([rows] | map('map', attribute='x') | list)[0][0]",
    "([{'r': row}] | map(attribute='r.x') | first)",
    "(rows | sort(attribute='x'))[0].get('x')",
    "(rows | sort(attribute='y,x'))[0].get('x')",
    "(rows | min(attribute='x')).get('x')",
    "(rows | max(attribute='x')).get('x')",
    "(rows | unique(attribute='x'))[0].get('x')",
    "(rows | groupby('x'))[0].grouper",
    "(rows | sum(attribute='x'))",
    "(rows | join(attribute='x'))",
    "(rows | selectattr('x') | length)",
    "(rows | rejectattr('x') | length)",
    "(rows | selectattr('x', 'ne', 0) | length)",
    "(rows | rejectattr('x', 'none') | length)",
    "('%(x)s' | format(row))",
    "'{0[x]}'.format(row)",
];

/// Each has an operand `@`, which is always evaluated.
const SYNTAX_AROUND: &[&str] = &[
    "[@]",
    "[@, 1][1]",
    "(@, 1)[1]",
    "{'k': @}",
    "{'k': @, 'j': 1}.j",
    "{@: 1}",
    "dict(k=@)",
    "dict(@)",
    "range(1, @)",
    "[range][0](1, @)",
    "@ ~ ''",
    "'' ~ @",
    "@ + 1",
    "1 - @",
    "@ * 2",
    "'ab' * @",
    "-@",
    "not @",
    "@ and 1",
    "@ or 1",
    "1 if @ else 2",
    "@ == none",
    "none != @",
    "none == @ == 1",
    "@ in []",
    "1 not in @",
    "@.k",
    "@[0]",
    "@[:1]",
    "'abc'[@:]",
    "'abc'[:@]",
    "'abc'[::@]",
    "list[@]",
    "[1] | map('round', @) | length",
    "[] | select('eq', @) | length",
];

const BLOCKS_AROUND: &[&str] = &[
    "${{ @ }}",
    "say ${{ @ }}",
    "${% if @ %}a${% endif %}",
    "${% for _ in @ %}a${% endfor %}",
    "${% for _ in [1] if @ %}a${% endfor %}",
    "${% set v = @ %}${{ v }}",
    "${% for _ in [1] %}${{ loop.cycle(1, @) }}${% endfor %}",
];

/// The syntax above, and every function of the library with `@` as its value or as an argument.
fn uses() -> Vec<String> {
    let mut uses: Vec<String> = SYNTAX_AROUND.iter().map(|text| text.to_string()).collect();
    for (kind, joint) in [(Kind::Filter, " | "), (Kind::Test, " is "), (Kind::Method, ".")] {
        for name in kind.names().filter(|name| name.chars().all(|c| c.is_alphabetic() || c == '_')) {
            if !["default", "d", "defined", "undefined"].contains(&name) {
                uses.extend(["()", "(1)", "('x')"].map(|arguments| format!("@{joint}{name}{arguments}")));
                uses.extend(["'a'", "list", "row", "(1)"].map(|value| format!("{value}{joint}{name}(@)")));
                uses.push(format!("list{joint}{name}(default=@)"));
            }
        }
    }
    uses
}

fn data_with(has_field: bool) -> Data {
    let (row, list) = if has_field { (json!({"x": 1, "y": 1}), json!([1, 1])) } else { (json!({"y": 1}), json!([1])) };
    json!({"rows": [{"x": 1, "y": 1}, row], "row": row, "list": list})
}

fn outcome(result: Result<Data, Error>) -> Result<Data, Code> {
    result.map_err(|error| error.code)
}

proptest! {
    #![proptest_config(ripieno_core::seeded!())]

    #[test]
    fn no_expression_orders_values_of_different_types(a in values(), b in values(), as_literals: bool) {
        // Two nulls are equal inside a list, and have no order by themselves.
        prop_assume!(!a.is_null() || !b.is_null());
        let expected = order(&a, &b).map(|order| Data::from(order.is_lt())).ok_or(Code::ExpressionError);
        let (left, right) = if as_literals { (a.to_string(), b.to_string()) } else { ("a".into(), "b".into()) };
        for way in WAYS_TO_ORDER {
            let expression = way.replace('A', &left).replace('B', &right);
            let found = evaluate(&expression, &json!({"a": a, "b": b}));
            prop_assert_eq!(outcome(found), expected.clone(), "{}", expression);
        }
    }

    #[test]
    fn a_list_is_sorted_exactly_if_every_two_items_have_an_order(list in prop::collection::vec(values(), 0..5)) {
        let has_order = (0..list.len()).all(|i| (0..i).all(|j| order(&list[i], &list[j]).is_some()));
        let expected = has_order.then(|| {
            let mut sorted = list.clone();
            sorted.sort_by(|left, right| order(left, right).unwrap());
            Data::from(sorted)
        });
        let found = evaluate("list | sort", &json!({"list": list}));
        prop_assert_eq!(outcome(found), expected.ok_or(Code::ExpressionError));
    }

    #[test]
    fn no_expression_yields_a_value_from_a_missing_field_without_default(
        read in select(WAYS_TO_READ),
        layers in prop::collection::vec(prop_oneof![select(SYNTAX_AROUND).prop_map(String::from), select(uses())], 0..4),
        block in select(BLOCKS_AROUND),
    ) {
        let expression = layers.iter().fold(read.to_owned(), |inner, layer| format!("({})", layer.replace('@', &inner)));
        let template = block.replace('@', &expression);
        prop_assert_eq!(outcome(render(&template, &data_with(false))), Err(Code::ExpressionError), "{}", template);
    }

    #[test]
    fn indented_json_is_what_serde_writes(value in values(), text in r#"[\[\]{},:"\\ 你]*"#) {
        let value = json!({text.clone(): [value, text, {}]});
        let found = evaluate("value | tojson(indent=2)", &json!({"value": value})).unwrap();
        prop_assert_eq!(found, Data::from(format!("{value:#}")));
    }
}

/// The property above would also hold of expressions that always fail. These fail because of the missing field.
#[test]
fn every_read_and_every_use_of_a_missing_field_names_it() {
    let (whole, lacking) = (data_with(true), data_with(false));
    for read in WAYS_TO_READ {
        assert!(evaluate(read, &whole).is_ok(), "{read}");
        assert_eq!(outcome(evaluate(read, &lacking)), Err(Code::ExpressionError), "{read}");
    }
    let uses = uses().into_iter().map(|expression| format!("${{{{ {expression} }}}}"));
    for template in uses.chain(BLOCKS_AROUND.iter().map(|block| block.to_string())) {
        let message = render(&template.replace('@', "(row.x)"), &lacking).expect_err(&template).message;
        assert!(message.contains(r#"an object has no field "x", only ["y"]"#), "{message}");
    }
}

#[test]
fn the_manual_lists_exactly_the_filters_tests_and_methods_that_exist() {
    let manual = include_str!("../../../../docs/expressions.md");
    for (kind, heading) in [(Kind::Filter, "Filters"), (Kind::Test, "Tests"), (Kind::Method, "Methods")] {
        let section = manual.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
        let codes = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
        let listed: BTreeSet<&str> = codes.filter_map(|code| code.split('(').next()).collect();
        assert_eq!(listed, kind.names().collect(), "{heading}");
    }
}
