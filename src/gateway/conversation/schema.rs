//! Fits JSON Schemas to the subsets that providers take.

use ripieno_core::Json;

use super::fields::{Fields, list, text};

/// Constraints that Anthropic refuses. They move into the description, where the model still reads them.
const REFUSED: [&str; 11] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
];

/// The same schemas, in which every array has `items`.
pub fn with_items(value: &Json) -> Json {
    if let Some(items) = value.as_list() {
        return Json::list(&items.iter().map(with_items).collect::<Vec<_>>());
    }
    let Some(entries) = value.as_map() else { return value.clone() };
    let mut fields = entries.iter().fold(Fields::default(), |all, (key, value)| all.with(key, with_items(value)));
    if text(value, "type") == "array" || list(value, "type").contains(&Json::of("array")) {
        fields.set_default("items", Json::map([]));
    }
    fields.json()
}

/// For Anthropic's structured output and strict tools.
///
/// An object must forbid other properties. One that is meant to have them is left for the provider to refuse, as
/// closing it would have the model leave out data.
pub fn narrow(schema: &Json) -> Json {
    if schema.as_map().is_none() {
        return schema.clone();
    }
    let mut fields = Fields::of(schema);
    if let (None, Some(choices)) = (schema.get("anyOf"), schema.get("oneOf")) {
        fields = fields.without(&["oneOf"]).with("anyOf", choices);
    }
    for key in ["properties", "$defs", "definitions"] {
        if let Some(named) = schema.get(key).and_then(Json::as_map) {
            let named = named.iter().fold(Fields::default(), |all, (name, schema)| all.with(name, narrow(schema)));
            fields.set(key, named.json());
        }
    }
    for key in ["anyOf", "allOf"] {
        if let Some(choices) = fields.get(key).and_then(Json::as_list) {
            let choices: Vec<_> = choices.iter().map(narrow).collect();
            fields.set(key, choices);
        }
    }
    if let Some(items) = schema.get("items") {
        fields.set("items", narrow(items));
    }
    if let Some(properties) = schema.get("properties").and_then(Json::as_map).filter(|all| !all.is_empty())
        && list(schema, "required").iter().all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)))
    {
        fields.set_default("additionalProperties", false);
    }

    let long_minimum = schema.get("minItems").and_then(Json::as_i64).filter(|count| *count > 1).map(|_| "minItems");
    let moved: Vec<_> = (REFUSED.into_iter().chain(long_minimum))
        .filter_map(|key| Some(format!("{key}: {}", fields.take(key)?.text())))
        .collect();
    if !moved.is_empty() {
        fields.set("description", format!("{} ({})", text(schema, "description"), moved.join(", ")).trim_start());
    }
    fields.json()
}
