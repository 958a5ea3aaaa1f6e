//! Takes out of a schema the patterns that the server cannot run, so that it still accepts every valid value.
//!
//! Without a pattern a subschema accepts more. Under `not`, `oneOf` or `if`, that could make the whole accept less.
//! So each keyword that depends on such a subschema failing is weakened too.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::{is_linear, keywords::MAPS};

/// Their values are data, in which `pattern` is only a name.
const DATA: [&str; 5] = ["const", "enum", "default", "examples", "example"];
/// Bounds the visits to subschemas, which references can multiply.
const MAX_VISITS: usize = 1_000_000;

type Object = Map<String, Value>;

/// `None` if it would take too long.
pub fn relaxed(schema: &Value) -> Option<Value> {
    let has_inner_ids = subschemas(schema).any(has_id);
    let mut relaxer = Relaxer { root: schema, has_inner_ids, patterns: HashMap::new(), visits: 0 };
    let relaxed = relaxer.relax(schema);
    (relaxer.visits <= MAX_VISITS).then_some(relaxed)
}

/// The same schema with those patterns blank, which shows whether anything else is wrong with it.
pub fn blanked(schema: &Value) -> Value {
    let blank = |pattern: &str| if is_linear(pattern) { pattern.to_owned() } else { String::new() };
    let mut schema = map_subschemas(schema, &mut blanked);
    if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
        *pattern = blank(pattern);
    }
    if let Some(Value::Object(named)) = schema.get_mut("patternProperties") {
        *named = std::mem::take(named).into_iter().map(|(pattern, schema)| (blank(&pattern), schema)).collect();
    }
    schema
}

/// Unknown keywords count, as a reference can point into them.
fn subschemas(schema: &Value) -> impl Iterator<Item = &Value> {
    let keywords = schema.as_object().into_iter().flatten().filter(|(keyword, _)| !DATA.contains(&keyword.as_str()));
    let values = keywords.flat_map(|(keyword, value)| match value {
        Value::Object(named) if MAPS.contains(&keyword.as_str()) => named.values().collect(),
        value => vec![value],
    });
    values.chain(schema.as_array().into_iter().flatten())
}

/// A copy with `change` applied to each of its `subschemas`.
fn map_subschemas<'a>(schema: &'a Value, change: &mut dyn FnMut(&'a Value) -> Value) -> Value {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(schemas) => return schemas.iter().map(change).collect(),
        _ => return schema.clone(),
    };
    let mut copy = Object::new();
    for (keyword, value) in keywords {
        let value = match value {
            _ if DATA.contains(&keyword.as_str()) => value.clone(),
            Value::Object(named) if MAPS.contains(&keyword.as_str()) => {
                Value::Object(named.iter().map(|(name, schema)| (name.clone(), change(schema))).collect())
            }
            _ => change(value),
        };
        copy.insert(keyword.clone(), value);
    }
    Value::Object(copy)
}

fn has_id(schema: &Value) -> bool {
    ["$id", "id"].iter().any(|key| schema.get(key).is_some_and(Value::is_string)) || subschemas(schema).any(has_id)
}

struct Relaxer<'a> {
    root: &'a Value,
    /// Then a pointer need not start from the root.
    has_inner_ids: bool,
    /// Whether each can be run.
    patterns: HashMap<&'a str, bool>,
    visits: usize,
}

impl<'a> Relaxer<'a> {
    fn can_run(&mut self, pattern: &'a str) -> bool {
        *self.patterns.entry(pattern).or_insert_with(|| is_linear(pattern))
    }

    /// Whether a pattern that cannot be run may decide what `schema` accepts.
    fn is_affected(&mut self, schema: &'a Value) -> bool {
        let (mut pending, mut followed) = (vec![schema], HashSet::new());
        while let Some(schema) = pending.pop() {
            self.visits += 1;
            let names = schema.get("patternProperties").and_then(Value::as_object).into_iter().flat_map(Object::keys);
            let mut patterns = names.map(String::as_str).chain(schema.get("pattern").and_then(Value::as_str));
            let is_dynamic = ["$dynamicRef", "$recursiveRef"].iter().any(|key| schema.get(key).is_some());
            if self.visits > MAX_VISITS || is_dynamic || !patterns.all(|pattern| self.can_run(pattern)) {
                return true;
            }
            if let Some(reference) = schema.get("$ref").and_then(Value::as_str)
                && followed.insert(reference)
            {
                let pointer = reference.strip_prefix('#').filter(|_| !self.has_inner_ids);
                let Some(target) = pointer.and_then(|pointer| self.root.pointer(pointer)) else { return true };
                pending.push(target);
            }
            pending.extend(subschemas(schema));
        }
        false
    }

    fn relax(&mut self, schema: &'a Value) -> Value {
        let mut relaxed = map_subschemas(schema, &mut |inner| self.relax(inner));
        if let Value::Object(keywords) = &mut relaxed {
            self.drop_patterns(schema, keywords);
            self.weaken(schema, keywords);
        }
        relaxed
    }

    fn drop_patterns(&mut self, schema: &'a Value, keywords: &mut Object) {
        if schema.get("pattern").and_then(Value::as_str).is_some_and(|pattern| !self.can_run(pattern)) {
            keywords.remove("pattern");
        }
        for pattern in schema.get("patternProperties").and_then(Value::as_object).into_iter().flat_map(Object::keys) {
            if !self.can_run(pattern) {
                // Any property may be one that it matches.
                keywords.remove("additionalProperties");
                if let Some(Value::Object(named)) = keywords.get_mut("patternProperties") {
                    named.remove(pattern);
                }
            }
        }
    }

    fn weaken(&mut self, schema: &'a Value, keywords: &mut Object) {
        let mut is_affected = |keyword: &str| schema.get(keyword).is_some_and(|inner| self.is_affected(inner));
        let mut alternatives = Vec::new();
        if is_affected("not") {
            keywords.remove("not");
        }
        if is_affected("contains") {
            keywords.remove("maxContains");
        }
        if is_affected("oneOf") {
            alternatives.extend(keywords.remove("oneOf"));
        }
        if is_affected("if") {
            keywords.remove("if");
            if let (Some(then), Some(otherwise)) = (keywords.remove("then"), keywords.remove("else")) {
                alternatives.push(json!([then, otherwise]));
            }
        }
        for branches in alternatives {
            if let Value::Array(all) = keywords.entry("allOf").or_insert_with(|| json!([])) {
                all.push(json!({"anyOf": branches}));
            }
        }
        for keyword in ["unevaluatedProperties", "unevaluatedItems"] {
            if keywords.contains_key(keyword) && self.is_affected(schema) {
                keywords.remove(keyword);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ripieno_core::Json;

    use super::*;
    use crate::Schema;

    /// `back` stands for a pattern with a back-reference, and matches the same of the values below.
    fn schemas(back: &'static str) -> impl Strategy<Value = Value> {
        let leaves = prop::sample::select(vec![
            json!({"pattern": back}),
            json!({"patternProperties": {back: {"type": "string"}}, "additionalProperties": false}),
            json!({"patternProperties": {back: true}}),
            json!({"$ref": "#/$defs/back"}),
            json!({"pattern": "^a"}),
            json!({"type": "string"}),
            json!({"required": ["aa"]}),
        ]);
        let nested = leaves.prop_recursive(3, 12, 3, |inner| {
            (0..8_usize, inner.clone(), inner.clone(), inner).prop_map(|(form, a, b, c)| match form {
                0 => json!({"not": a}),
                1 => json!({"oneOf": [a, b]}),
                2 => json!({"if": a, "then": b, "else": c}),
                3 => json!({"if": a, "then": b, "unevaluatedProperties": false}),
                4 => json!({"contains": a, "maxContains": 1}),
                5 => json!({"anyOf": [a, b], "unevaluatedProperties": c}),
                6 => json!({"propertyNames": a, "properties": {"aa": b}}),
                _ => json!({"allOf": [a], "oneOf": [b, c]}),
            })
        });
        nested.prop_map(move |schema| json!({"allOf": [schema], "$defs": {"back": {"pattern": back}}}))
    }

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn a_relaxed_schema_accepts_every_valid_value(exact in schemas("^(aa|bb)$")) {
            let declared = Json::trusted(exact.to_string().replace("^(aa|bb)$", r"^(.)\\1$"));
            let (exact, relaxed) = (Schema::compile(&Json::of(&exact)).unwrap(), Schema::compile_declared(&declared).unwrap());
            let values = json!(["aa", "ab", "bb", "ba", 1, ["aa", "ab"], ["aa", "bb"], {}, {"aa": "bb"}, {"aa": 1}, {"ab": "aa"}, {"bb": "x"}]);
            for value in values.as_array().unwrap().iter().map(Json::of) {
                let fits = |schema: &Schema| schema.issues(&value).unwrap().is_empty();
                prop_assert!(!fits(&exact) || fits(&relaxed), "{}", value.text());
            }
        }
    }
}
