//! JSON that has come through a protobuf `Value`, which has only doubles for numbers.

use serde_json::Value;

const EXACT: f64 = (1u64 << 53) as f64;

/// With 7.0 as 7. `None` if a number is too large to be told from its neighbours.
pub fn whole_numbers(value: Value) -> Option<Value> {
    Some(match value {
        Value::Number(number) => {
            let float = number.as_f64().filter(|float| float.abs() < EXACT)?;
            if float.fract() == 0.0 { (float as i64).into() } else { number.into() }
        }
        Value::Array(items) => items.into_iter().map(whole_numbers).collect::<Option<_>>()?,
        Value::Object(fields) => Value::Object(
            fields.into_iter().map(|(key, value)| Some((key, whole_numbers(value)?))).collect::<Option<_>>()?,
        ),
        other => other,
    })
}
