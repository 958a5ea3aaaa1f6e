//! What the validator would do with a parsed copy of a value, done on its text. The copy takes up to 36 times as much.

use std::{
    collections::HashSet,
    fmt,
    hash::{BuildHasher, RandomState},
};

use jsonschema::json::cmp;
use ripieno_core::Json;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Number, Value};

use super::metered::charge;

/// A message shows no more bytes of a value, and each value inside it takes at least one.
pub const SHOWN_BYTES: usize = 80;
/// Nor does it show more of a text, such as a property's name.
pub const DETAIL_BYTES: usize = 400;

/// Fails as parsing it would: on a number out of range, or half a surrogate pair.
pub fn check_readable(json: &Json) -> Result<(), serde_json::Error> {
    serde_json::from_str(json.text()).map(|Readable| ())
}

struct Readable;

impl<'de> Deserialize<'de> for Readable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> de::Visitor<'de> for Readable {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut object: A) -> Result<Self, A::Error> {
        while object.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}

pub fn number(json: &Json) -> Option<Number> {
    let text = Some(json.text()).filter(|text| text.starts_with(|c: char| c == '-' || c.is_ascii_digit()))?;
    charge(text.len() / 32);
    text.parse().ok()
}

/// Numbers are equal by their values, so 1 is 1.0.
pub fn equals(json: &Json, expected: &Value) -> bool {
    charge(1);
    match expected {
        Value::Array(items) => {
            json.is_list()
                && json.count() == Some(items.len())
                && json.elements().zip(items).all(|(element, item)| equals(&element, item))
        }
        Value::Object(entries) => {
            json.is_object()
                && json.count() == Some(entries.len())
                && entries.iter().all(|(key, entry)| json.field(key).is_some_and(|field| equals(&field, entry)))
        }
        Value::String(text) => {
            charge(text.len().min(json.size()) / 8);
            json.as_str() == Some(text)
        }
        Value::Number(_) => number(json).is_some_and(|number| cmp::equal(&Value::Number(number), expected)),
        Value::Bool(value) => json.text() == if *value { "true" } else { "false" },
        Value::Null => json.is_null(),
    }
}

/// Two elements count as equal if two hashes of 64 bits, with keys that nobody knows, both agree.
pub fn is_unique(list: &Json) -> bool {
    let (first, second, mut seen) = (RandomState::new(), RandomState::new(), HashSet::new());
    list.elements().enumerate().all(|(index, element)| {
        let own = hash(&element, &first);
        seen.insert(own) || {
            let mut alike = list.elements().take(index).filter(|earlier| hash(earlier, &first) == own);
            !alike.any(|earlier| hash(&earlier, &second) == hash(&element, &second))
        }
    })
}

/// The same for values that are equal.
fn hash(json: &Json, hasher: &RandomState) -> u64 {
    charge(1);
    if json.is_list() {
        json.elements().fold(0, |before, element| hasher.hash_one(('[', before, hash(&element, hasher))))
    } else if json.is_object() {
        let fields = json.fields().map(|(key, value)| {
            charge(key.len() / 8);
            hasher.hash_one((key, hash(&value, hasher)))
        });
        hasher.hash_one(('{', fields.fold(0, u64::wrapping_add)))
    } else if let Some(text) = json.as_str() {
        charge(text.len() / 8);
        hasher.hash_one(('"', text))
    } else if let Some(number) = number(json) {
        let float = number.as_f64().unwrap_or_default();
        match number.as_i128().or((float.fract() == 0.0 && float.abs() < 1e30).then_some(float as i128)) {
            Some(whole) => hasher.hash_one(('0', whole)),
            None => hasher.hash_one(('.', float.to_bits())),
        }
    } else {
        hasher.hash_one(('n', json.text()))
    }
}

/// As much of the start of a value as a message can show, and how many values that is.
pub fn preview(json: &Json) -> (Value, usize) {
    fn start(json: &Json, values: &mut usize) -> Value {
        let cut = |text: &str| text[..text.ceil_char_boundary(DETAIL_BYTES)].to_owned();
        let mut next = |part: &Json| (*values <= SHOWN_BYTES).then(|| start(part, values));
        let value = if json.is_list() {
            json.elements().map_while(|element| next(&element)).collect()
        } else if json.is_object() {
            json.fields().map_while(|(key, value)| Some((cut(&key), next(&value)?))).collect()
        } else if let Some(text) = json.as_str() {
            cut(text).into()
        } else {
            number(json).map_or_else(|| json.text().parse().unwrap_or_default(), Value::Number)
        };
        *values += 1;
        value
    }
    let mut values = 0;
    (start(json, &mut values), values)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::Schema;

    /// Of few kinds, so that some are equal.
    fn values() -> impl Strategy<Value = Value> {
        let leaves = json!([null, true, 0, -0.0, 1, 1.0, 1.5, 9007199254740993_u64, 9007199254740992.0, "a", "\"é"]);
        prop::sample::select(leaves.as_array().unwrap().clone()).prop_recursive(3, 60, 6, |inner| {
            let object = prop::collection::vec(("[a-c]", inner.clone()), 0..3).prop_map(Value::from_iter);
            prop_oneof![prop::collection::vec(inner, 0..12).prop_map(Value::from), object]
        })
    }

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn a_check_in_place_finds_what_one_of_a_parsed_copy_does(value in values(), other in values()) {
            for schema in [
                json!({"uniqueItems": true, "items": {"uniqueItems": true}}),
                json!({"const": value}),
                json!({"items": {"enum": [other, 1, "a", [], {}]}}),
                json!({"type": ["array", "integer", "null"], "items": {"$ref": "#"}, "maxItems": 5}),
                json!({"required": ["a"], "propertyNames": {"pattern": "[ab]"}, "maxProperties": 1}),
                json!({"items": {"type": ["boolean", "string", "number"], "minLength": 2, "minimum": 1}}),
            ] {
                let issues = Schema::compile(&Json::of(&schema)).unwrap().issues(&Json::of(&value)).unwrap();
                let validator = jsonschema::validator_for(&schema).unwrap();
                let describe = |error: jsonschema::ValidationError| {
                    let shown = ripieno_core::shorten(&error.instance().to_string(), SHOWN_BYTES).into_owned();
                    ripieno_core::shorten(&error.masked_with(shown).to_string(), DETAIL_BYTES).into_owned()
                };
                let expected: Vec<_> = validator.iter_errors(&value).take(20).map(describe).collect();
                prop_assert_eq!(Vec::from_iter(issues.into_iter().map(|issue| issue.detail)), expected, "{}", schema);
            }
        }
    }
}
