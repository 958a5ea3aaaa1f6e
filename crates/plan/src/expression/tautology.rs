//! Finds conditions that are true whatever the data.

use minijinja::{
    Value,
    machinery::{
        ast::{BinOpKind, CallArg, Expr},
        parse_expr,
    },
};
use ripieno_core::{Json, Layer, Limits};

use super::{Expression, Fuel, SYNTAX, Scope, tokens};

/// Enough for any condition that is written without data.
const FUEL: u64 = 1000;

struct NoData;

impl Scope for NoData {
    fn name(&self, _: &str) -> Option<Json> {
        None
    }

    fn step(&self, _: &str, _: &str) -> Option<Json> {
        None
    }

    fn memory(&self, _: Layer, _: Option<&str>) -> Option<Json> {
        None
    }
}

/// If `source` is one expression that is always true: why, and what to write. A plain `true` is taken as meant.
pub fn why_always_true(source: &str) -> Option<&'static str> {
    let lone = tokens::scan(source, SYNTAX.clone()).ok()?.lone?;
    let tree = parse_expr(&lone).ok()?;
    if constant(&tree).is_some_and(|value| bool::try_from(value.clone()).is_ok()) {
        return None;
    }
    always_true(&tree).or_else(|| {
        let expression = Expression::compile(source, FUEL).ok().filter(|expression| expression.names.is_empty())?;
        let holds = expression.holds(&NoData, &mut Fuel::new(&Limits::default())).ok()?;
        holds.then_some("it reads no data; test something that the task gives it")
    })
}

/// Without the filters that `tokens` inserts.
fn unmarked<'e, 's>(expr: &'e Expr<'s>) -> &'e Expr<'s> {
    match expr {
        Expr::Filter(filter) if filter.name == tokens::UNFOLDED => filter.expr.as_ref().map_or(expr, unmarked),
        _ => expr,
    }
}

fn constant<'e>(expr: &'e Expr) -> Option<&'e Value> {
    if let Expr::Const(constant) = unmarked(expr) { Some(&constant.value) } else { None }
}

/// A name and the fields after it.
fn path(expr: &Expr) -> Option<Vec<Value>> {
    let (whole, key) = match unmarked(expr) {
        Expr::Var(name) => return Some(vec![name.id.into()]),
        Expr::GetAttr(get) => (&get.expr, get.name.into()),
        Expr::GetItem(get) => (&get.expr, constant(&get.subscript_expr)?.clone()),
        _ => return None,
    };
    path(whole).map(|path| [path, vec![key]].concat())
}

fn always_true(expr: &Expr) -> Option<&'static str> {
    const LIST: &str = "a list that is not empty counts as true; join its parts with `and` or `or`";
    const TEXT: &str = "text that is not empty counts as true; remove the quotes, or compare the text with `==`";
    match unmarked(expr) {
        Expr::Const(constant) if constant.value.is_true() => {
            Some(if constant.value.as_str().is_some() { TEXT } else { "a part of it is a constant that is true" })
        }
        Expr::List(list) if !list.items.is_empty() => Some(LIST),
        Expr::Tuple(tuple) if !tuple.items.is_empty() => Some(LIST),
        Expr::Map(map) if !map.keys.is_empty() => Some("an object that is not empty counts as true; write one test"),
        Expr::IfExpr(choice) => always_true(choice.false_expr.as_ref()?).and(always_true(&choice.true_expr)),
        Expr::BinOp(operation) => {
            let (left, right) = (&operation.left, &operation.right);
            match operation.op {
                BinOpKind::ScAnd => always_true(right).and_then(|_| always_true(left)),
                BinOpKind::ScOr if constant(right).is_some_and(Value::is_true) => {
                    Some("the constant after `or` is true; for one of several values, write `x in [a, b]`")
                }
                BinOpKind::ScOr if is_either_unequal(left, right) => {
                    Some("no value equals both; for neither of several values, write `x not in [a, b]`")
                }
                BinOpKind::ScOr => always_true(right).or_else(|| always_true(left)),
                BinOpKind::Concat => always_true(right).or_else(|| always_true(left)).map(|_| TEXT),
                _ => None,
            }
        }
        Expr::Filter(filter) => match (filter.name, &filter.args[..]) {
            ("tojson" | "pprint", _) => Some("it gives text that is never empty; leave out the last filter"),
            ("default" | "d", [CallArg::Pos(replacement), CallArg::Pos(if_false)]) => always_true(if_false)
                .and_then(|_| always_true(replacement))
                .map(|_| "`default` with a second argument replaces false too; leave that argument out"),
            _ => None,
        },
        _ => match &path(expr)?.iter().map(Value::as_str).collect::<Vec<_>>()[..] {
            [Some("steps"), _] => Some("a step counts as true; read its `output`, or compare its `status`"),
            [Some("steps"), _, Some("status")] => Some("every status counts as true; add `== \"succeeded\"`"),
            [Some("task")] | [Some("task"), Some("id")] => Some("that value is never empty; compare it with `==`"),
            _ => None,
        },
    }
}

/// `x != a or x != b`.
fn is_either_unequal(left: &Expr, right: &Expr) -> bool {
    let unequal = |expr: &Expr| match expr {
        Expr::BinOp(test) if matches!(test.op, BinOpKind::Ne) => path(&test.left).zip(constant(&test.right).cloned()),
        _ => None,
    };
    unequal(left).zip(unequal(right)).is_some_and(|((x, a), (y, b))| x == y && a != b)
}
