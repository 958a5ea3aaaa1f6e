//! Adding a stream's deltas to the JSON that they build.

use serde_json::{Map, Value};

pub fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}

pub fn take(fields: &mut Map<String, Value>, key: &str) -> Value {
    fields.shift_remove(key).unwrap_or_default()
}

pub fn overwrite(fields: &mut Map<String, Value>, new: Map<String, Value>) {
    fields.extend(new.into_iter().filter(|(_, value)| !value.is_null()));
}

pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => false,
    }
}

/// Adds a delta, which is the value of `key`: text is appended, and the elements of a list are matched by `index`.
pub fn merge(whole: &mut Value, delta: Value, key: &str) {
    match (whole, delta) {
        (_, Value::Null) => {}
        (Value::String(_), Value::String(more)) if more.is_empty() => {}
        // These may come in pieces, or whole in every delta.
        (Value::String(text), Value::String(more))
            if (key == "name" || key.ends_with("signature")) && *text == more => {}
        (Value::String(text), Value::String(more)) if !matches!(key, "role" | "type" | "id" | "format" | "channel") => {
            text.push_str(&more)
        }
        (Value::Object(fields), Value::Object(more)) => {
            for (key, value) in more {
                merge(fields.entry(&key).or_insert(Value::Null), value, &key);
            }
        }
        (Value::Array(items), Value::Array(more)) => {
            for item in more {
                let known =
                    item.get("index").and_then(|_| items.iter_mut().rev().find(|known| continues(known, &item)));
                match known {
                    Some(known) => merge(known, item, key),
                    None => items.push(item),
                }
            }
        }
        (whole, delta) => *whole = delta,
    }
}

/// OpenRouter gives one index to a summary of reasoning and to its encrypted form, which always comes whole.
fn continues(known: &Value, delta: &Value) -> bool {
    let agrees = |key: &str| is_blank(&known[key]) || is_blank(&delta[key]) || known[key] == delta[key];
    known["index"] == delta["index"] && agrees("type") && agrees("id") && delta["type"] != "reasoning.encrypted"
}
