//! Filters that give a number or a boolean.

use minijinja::{Error, State, Value, value::ValueKind};

use super::{Call, builtin_filter};
use crate::expression::{
    convert::{boolean_in, normalize, number_in, require_number},
    errors::{invalid, show},
};

/// Whole numbers below this fit Jinja's integers.
const INTEGER_BOUND: f64 = 1e38;

fn or_default(call: &Call, converted: Option<Value>, default: Option<Value>) -> Result<Value, Error> {
    converted.or(default).ok_or_else(|| {
        invalid(format!(
            "`{0}` cannot convert {1}; `{0}(default=…)` says what to use then",
            call.name,
            show(call.value)
        ))
    })
}

fn as_float(value: &Value) -> Option<f64> {
    match value.kind() {
        ValueKind::String => number_in(value.as_str()?),
        ValueKind::Bool => Some(u8::from(value.is_true()).into()),
        _ => f64::try_from(value.clone()).ok(),
    }
}

fn whole_part(number: f64) -> Option<Value> {
    (number.abs() < INTEGER_BOUND).then(|| Value::from(number as i128))
}

pub fn int(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [default, base] = call.bind(["default", "base"])?;
    let base = call.count_argument(&base, "base")?.unwrap_or(10);
    let converted = match call.value.as_str().and_then(normalize) {
        Some(text) if base != 10 => state.apply_filter("int", &[text.into(), ().into(), base.into()]).ok(),
        Some(text) => text.parse::<i128>().ok().map(Value::from).or_else(|| number_in(&text).and_then(whole_part)),
        None if call.value.is_integer() => Some(call.value.clone()),
        None => as_float(call.value).and_then(whole_part),
    };
    or_default(call, converted, default)
}

pub fn float(_: &mut State, call: &Call) -> Result<Value, Error> {
    let [default] = call.bind(["default"])?;
    or_default(call, as_float(call.value).map(Value::from), default)
}

pub fn bool(_: &mut State, call: &Call) -> Result<Value, Error> {
    let [default] = call.bind(["default"])?;
    let converted = match call.value.as_str() {
        Some(text) if text.trim().is_empty() => Some(false),
        Some(text) => boolean_in(text),
        None => Some(call.value.is_true()),
    };
    or_default(call, converted.map(Value::from), default)
}

/// Whether they differ by no more than an operation or two on floats can add, as `0.1 + 0.2` does from `0.3`.
fn is_same_decimal(a: f64, b: f64) -> bool {
    (a - b).abs() <= (2.0 * f64::EPSILON * a.abs()).min(1e-6)
}

/// With no decimal places it gives an integer, which an agent's integer field accepts.
pub fn round(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [precision, method] = call.bind(["precision", "method"])?;
    require_number(state, call.value)?;
    let (mut rounded, places) = (builtin_filter(state, call)?, precision.and_then(|it| it.as_i64()).unwrap_or(0));
    if method.is_some() && !call.value.is_integer() {
        // 19.99 is stored as a little less, which `floor` must not take for 19.98.
        let nearest = state.apply_filter("round", &[call.value.clone(), places.into()])?;
        if as_float(&nearest).zip(as_float(call.value)).is_some_and(|(a, b)| is_same_decimal(a, b)) {
            rounded = nearest;
        }
    }
    if rounded.is_integer() || places > 0 {
        return Ok(rounded);
    }
    Ok(as_float(&rounded).and_then(whole_part).unwrap_or(rounded))
}

pub fn abs(state: &mut State, call: &Call) -> Result<Value, Error> {
    require_number(state, call.value)?;
    builtin_filter(state, call)
}
