//! Users' JSON as Jinja's values, and back. A list or object that passes through unchanged keeps its text.

use std::{fmt, sync::Arc};

use minijinja::{
    ErrorKind, Output, State, Value,
    value::{Enumerator, Object, ObjectRepr, ValueKind},
};
use ripieno_core::{Code, Error, Json, Limits, Shape};

use super::{Fuel, weights::BYTES_PER_UNIT};

#[derive(Debug)]
struct Exact(Json);

impl Object for Exact {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        match self.0.shape() {
            Shape::List(_) => ObjectRepr::Seq,
            Shape::Map(_) => ObjectRepr::Map,
            _ => ObjectRepr::Plain,
        }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match self.0.shape() {
            Shape::List(items) => items.get(key.as_usize()?),
            _ => self.0.get(key.as_str()?),
        }
        .map(to_value)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.0.shape() {
            Shape::List(items) => Enumerator::Seq(items.len()),
            Shape::Map(entries) => {
                let json = self.0.clone();
                let key = move |index| {
                    json.as_map().map(|entries| Value::from(entries.keys()[index].as_str())).unwrap_or_default()
                };
                Enumerator::Iter(Box::new((0..entries.len()).map(key)))
            }
            _ => Enumerator::NonEnumerable,
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.text())
    }
}

pub fn to_value(json: &Json) -> Value {
    let text = json.text();
    let native = match json.shape() {
        Shape::Null => Some(Value::from(())),
        Shape::Bool(value) => Some(Value::from(*value)),
        Shape::Text(text) => Some(Value::from(text.clone())),
        Shape::Number if text.contains(['.', 'e', 'E']) => {
            text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from)
        }
        Shape::Number => text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<i128>().map(Value::from)).ok(),
        _ => None,
    };
    native.unwrap_or_else(|| Value::from_object(Exact(json.clone())))
}

/// Its text, if it is users' JSON that has passed through unchanged.
pub fn exact_text(value: &Value) -> Option<&str> {
    value.downcast_object_ref().map(|Exact(json)| json.text())
}

pub fn maybe(json: Option<Json>) -> Value {
    json.as_ref().map(to_value).unwrap_or_default()
}

pub fn to_json(value: &Value, fuel: &mut Fuel) -> Result<Json, Error> {
    if let Some(Exact(json)) = value.downcast_object_ref() {
        return Ok(json.clone());
    }
    let mut text = String::new();
    write(value, &mut text, fuel, 0)?;
    Ok(Json::trusted(text))
}

fn write(value: &Value, text: &mut String, fuel: &mut Fuel, depth: usize) -> Result<(), Error> {
    let refuse = |why: String| Err(Code::ExpressionError.error(why));
    fuel.burn(1)?;
    if depth > fuel.limits.payload_depth {
        return Err(Limits::exceeded("its value is nested too deep", "payload_depth", fuel.limits.payload_depth));
    }
    if let Some(Exact(json)) = value.downcast_object_ref() {
        return fuel.append(text, json.text());
    }
    match value.kind() {
        ValueKind::Undefined => {
            refuse("a value in it is undefined; give it a `| default(…)` if it may be missing".into())
        }
        ValueKind::Number
            if !value.is_integer() && f64::try_from(value.clone()).is_ok_and(|number| !number.is_finite()) =>
        {
            refuse(format!("JSON has no number {value}"))
        }
        ValueKind::None | ValueKind::Bool | ValueKind::Number | ValueKind::String => {
            fuel.append(text, Json::of(value).text())
        }
        kind @ (ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) => {
            let is_map = kind == ValueKind::Map;
            text.push(if is_map { '{' } else { '[' });
            for (index, mut item) in value.try_iter().into_iter().flatten().enumerate() {
                text.push_str(if index > 0 { "," } else { "" });
                if is_map {
                    fuel.append(text, Json::of(&item.to_string()).text())?;
                    text.push(':');
                    item = value.get_item(&item).unwrap_or_default();
                }
                write(&item, text, fuel, depth + 1)?;
            }
            text.push(if is_map { '}' } else { ']' });
            Ok(())
        }
        kind => refuse(format!("it gives {kind} value, which is not JSON")),
    }
}

/// A value as JSON text, paid for from the fuel of the render that asks for it.
pub fn to_json_text(state: &State, value: &Value) -> Result<String, minijinja::Error> {
    let left = state.fuel_levels().map_or(0, |(_, left)| left);
    let limits = Limits {
        expression_fuel: left,
        value_bytes: (left as usize).saturating_mul(BYTES_PER_UNIT),
        ..Limits::default()
    };
    let mut fuel = Fuel::new(&limits);
    let json = to_json(value, &mut fuel).map_err(|error| match error.code {
        Code::LimitExceeded => minijinja::Error::from(ErrorKind::OutOfFuel),
        _ => minijinja::Error::new(ErrorKind::InvalidOperation, error.message),
    })?;
    state.consume_fuel(fuel.used() + (json.size() / BYTES_PER_UNIT) as u64)?;
    Ok(json.text().to_owned())
}

/// Inside text, strings go in as they are and the rest as JSON.
pub fn insert(output: &mut Output, state: &mut State, value: &Value) -> Result<(), minijinja::Error> {
    match value.as_str() {
        Some(text) => {
            state.consume_fuel((text.len() / BYTES_PER_UNIT) as u64)?;
            Ok(output.write_str(text)?)
        }
        // `a if b`, with no `else`, gives an undefined that Jinja lets through to here so that it prints as nothing.
        None if value.is_undefined() => Ok(()),
        None => Ok(output.write_str(&to_json_text(state, value)?)?),
    }
}
