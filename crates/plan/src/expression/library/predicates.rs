//! Tests, which the comparison operators also call.

use minijinja::{Error, State, Value};

use super::{Call, Kind, builtin_test};
use crate::expression::{compare, convert::require_number, missing};

fn other(call: &Call) -> Result<Value, Error> {
    let [other] = call.bind(["other"])?;
    other.ok_or_else(|| call.needs("a value to compare with", None))
}

/// `defined` and `undefined`.
pub fn defined(state: &mut State, call: &Call) -> Result<Value, Error> {
    missing::accept(state, call.value);
    builtin_test(state, call)
}

pub fn equality(state: &mut State, call: &Call) -> Result<Value, Error> {
    let is_equal = compare::equal(state, call.value, &other(call)?)?;
    Ok(Value::from(is_equal != matches!(call.name, "ne" | "!=")))
}

pub fn order(state: &mut State, call: &Call) -> Result<Value, Error> {
    let order = compare::order(state, call.value, &other(call)?)?;
    Ok(Value::from(match call.name {
        "lt" | "lessthan" | "<" => order.is_lt(),
        "le" | "<=" => order.is_le(),
        "gt" | "greaterthan" | ">" => order.is_gt(),
        _ => order.is_ge(),
    }))
}

pub fn is_in(state: &mut State, call: &Call) -> Result<Value, Error> {
    compare::contains(state, &other(call)?, call.value).map(Value::from)
}

/// `true` and `false`.
pub fn boolean(state: &mut State, call: &Call) -> Result<Value, Error> {
    match call.value.as_str() {
        Some(_) => compare::equal(state, call.value, &Value::from(call.name == "true")).map(Value::from),
        None => builtin_test(state, call),
    }
}

/// `odd`, `even` and `divisibleby`.
pub fn divisibility(state: &mut State, call: &Call) -> Result<Value, Error> {
    call.operands.iter().try_for_each(|operand| require_number(state, operand))?;
    builtin_test(state, call)
}

/// `startingwith` and `endingwith`. Jinja would read null as "None", and a list as its JSON.
pub fn affix(state: &mut State, call: &Call) -> Result<Value, Error> {
    match call.operands.iter().find(|operand| operand.as_str().is_none() && !operand.is_number()) {
        Some(operand) => Err(call.needs("text", Some(operand))),
        None => builtin_test(state, call),
    }
}

/// `filter` and `test`.
pub fn exists(_: &mut State, call: &Call) -> Result<Value, Error> {
    let kind = if call.name == "filter" { Kind::Filter } else { Kind::Test };
    Ok(Value::from(kind.find(call.text()?).is_ok()))
}
