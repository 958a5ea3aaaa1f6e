//! Users' JSON as Jinja's values, and back. A list or object that passes through unchanged keeps its text.

use std::{fmt, sync::Arc};

use minijinja::{
    ErrorKind, Output, State, Value,
    value::{Enumerator, Object, ObjectRepr, ValueKind},
};
use ripieno_core::{Code, Error, Json, Limits, Shape};

use super::{Fuel, memory::LazyLayer, weights::BYTES_PER_UNIT};

/// A longer string is decoded once and shared, where a shorter one is copied.
const SHARED_BYTES: usize = 1024;
/// A larger result is measured, and then written again into a buffer of its size.
const UNMEASURED_BYTES: usize = 1 << 20;

#[derive(Debug)]
struct Exact {
    json: Json,
    repr: ObjectRepr,
}

impl Object for Exact {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        self.repr
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let part =
            if self.json.is_list() { self.json.element(key.as_usize()?) } else { self.json.field(key.as_str()?) };
        part.as_ref().map(to_value)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.repr {
            ObjectRepr::Seq => Enumerator::Seq(self.json.count().unwrap_or(0)),
            ObjectRepr::Map => keys(&self.json),
            _ => Enumerator::NonEnumerable,
        }
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        self.json.count()
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.json.text())
    }
}

pub fn keys(object: &Json) -> Enumerator {
    Enumerator::Iter(Box::new(object.keys().map(|key| to_value(&key))))
}

pub fn to_value(json: &Json) -> Value {
    let exact = |repr| Value::from_object(Exact { json: json.clone(), repr });
    let text = json.text();
    if json.is_list() {
        return exact(ObjectRepr::Seq);
    } else if json.is_object() {
        return exact(if json.count().is_some() { ObjectRepr::Map } else { ObjectRepr::Plain });
    } else if let Some(text) = (text.len() < SHARED_BYTES).then(|| json.as_str()).flatten() {
        return Value::from(text);
    }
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
    native.unwrap_or_else(|| exact(ObjectRepr::Plain))
}

/// Users' JSON that has passed through unchanged.
fn exact(value: &Value) -> Option<&Json> {
    let layer = || value.downcast_object_ref().map(LazyLayer::whole);
    value.downcast_object_ref().map(|Exact { json, .. }| json).or_else(layer)
}

/// Its text, if it is users' JSON that has passed through unchanged.
pub fn exact_text(value: &Value) -> Option<&str> {
    exact(value).map(Json::text)
}

pub fn maybe(json: Option<Json>) -> Value {
    json.as_ref().map(to_value).unwrap_or_default()
}

pub fn to_json(value: &Value, fuel: &mut Fuel) -> Result<Json, Error> {
    if let Some(json) = exact(value) {
        return Ok(json.clone());
    }
    let (mut text, used) = (Text { written: String::new(), size: 0, room: UNMEASURED_BYTES }, fuel.used);
    write(value, &mut text, fuel, 0)?;
    if text.size > text.room {
        (text, fuel.used) = (Text { written: String::with_capacity(text.size), size: 0, room: usize::MAX }, used);
        write(value, &mut text, fuel, 0)?;
    }
    Ok(Json::trusted(text.written))
}

/// JSON text that is only measured once it outgrows `room`.
struct Text {
    written: String,
    size: usize,
    room: usize,
}

impl Text {
    fn push(&mut self, more: &str) {
        self.size += more.len();
        if self.size <= self.room {
            self.written.push_str(more);
        }
    }

    fn append(&mut self, more: &str, fuel: &Fuel) -> Result<(), Error> {
        fuel.check_size("a value", self.size + more.len()).map(|()| self.push(more))
    }
}

fn write(value: &Value, text: &mut Text, fuel: &mut Fuel, depth: usize) -> Result<(), Error> {
    let refuse = |why: String| Err(Code::ExpressionError.error(why));
    fuel.burn(1)?;
    if depth > fuel.limits.payload_depth {
        return Err(Limits::exceeded("its value is nested too deep", "payload_depth", fuel.limits.payload_depth));
    }
    if let Some(json) = exact(value) {
        return text.append(json.text(), fuel);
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
            text.append(Json::of(value).text(), fuel)
        }
        kind @ (ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) => {
            let is_map = kind == ValueKind::Map;
            text.push(if is_map { "{" } else { "[" });
            for (index, mut item) in value.try_iter().into_iter().flatten().enumerate() {
                text.push(if index > 0 { "," } else { "" });
                if is_map {
                    text.append(Json::of(&item.to_string()).text(), fuel)?;
                    text.push(":");
                    item = value.get_item(&item).unwrap_or_default();
                }
                write(&item, text, fuel, depth + 1)?;
            }
            text.push(if is_map { "}" } else { "]" });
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
