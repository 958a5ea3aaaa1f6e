//! Finds the slips in a schema that a person wrote. A validator ignores a keyword that it does not know.

use ripieno_core::shorten;
use serde_json::Value;

use crate::{problem::alternatives, typos::likely_meant};

const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "object", "array", "null"];

/// Their values are maps from names to schemas.
pub const MAPS: &[&str] =
    &["properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"];
/// Their values are a schema, or a list of schemas.
const APPLICATORS: &[&str] = &[
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
];
/// Applicators too, but so short that ordinary words come close to them.
const CONDITIONALS: &[&str] = &["not", "if", "then", "else"];
const ASSERTIONS: &[&str] = &[
    "type",
    "enum",
    "const",
    "required",
    "dependentRequired",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
    "$ref",
];
/// With those that OpenAPI adds.
const ANNOTATIONS: &[&str] = &[
    "title",
    "description",
    "default",
    "examples",
    "format",
    "deprecated",
    "readOnly",
    "writeOnly",
    "contentEncoding",
    "contentMediaType",
    "contentSchema",
    "$schema",
    "$id",
    "id",
    "$anchor",
    "$dynamicAnchor",
    "$dynamicRef",
    "$recursiveAnchor",
    "$recursiveRef",
    "$comment",
    "$vocabulary",
    "example",
    "discriminator",
];

const MAX_SLIPS: usize = 50;

pub struct Slip {
    /// The JSON pointer of the keyword or value.
    pub pointer: String,
    /// The last key of the pointer is wrong, and not its value.
    pub is_key: bool,
    /// Otherwise it may be meant, and deserves only a warning.
    pub is_error: bool,
    pub cause: String,
    pub suggestion: Option<String>,
}

impl Slip {
    pub fn error(cause: String, suggestion: Option<String>) -> Self {
        Self { pointer: String::new(), is_key: false, is_error: true, cause, suggestion }
    }

    /// Completes a sentence that starts with the schema's name.
    pub fn refusal(&self) -> String {
        let place =
            if self.pointer.is_empty() { String::new() } else { format!("at {}, ", shorten(&self.pointer, 200)) };
        let suggestion = self.suggestion.as_ref().map(|suggestion| format!("; {suggestion}")).unwrap_or_default();
        format!("is not a usable JSON Schema: {place}{}{suggestion}", self.cause)
    }
}

pub fn slips(schema: &Value) -> Vec<Slip> {
    let mut slips = Vec::new();
    visit(schema, &mut Vec::new(), &mut slips);
    slips
}

fn visit(schema: &Value, path: &mut Vec<String>, slips: &mut Vec<Slip>) {
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        if slips.len() >= MAX_SLIPS {
            return;
        }
        path.push(keyword.clone());
        if let Some(slip) = check(keyword, value) {
            let pointer = path.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect();
            slips.push(Slip { pointer, ..slip });
        }
        let applies = APPLICATORS.contains(&keyword.as_str()) || CONDITIONALS.contains(&keyword.as_str());
        let mut inside = |key: String, schema: &Value| {
            path.push(key);
            visit(schema, path, slips);
            path.pop();
        };
        match value {
            Value::Object(named) if MAPS.contains(&keyword.as_str()) => {
                named.iter().for_each(|(name, schema)| inside(name.clone(), schema));
            }
            Value::Array(schemas) if applies => {
                schemas.iter().enumerate().for_each(|(index, schema)| inside(index.to_string(), schema));
            }
            _ if applies => visit(value, path, slips),
            _ => {}
        }
        path.pop();
    }
}

/// Without its pointer.
fn check(keyword: &str, value: &Value) -> Option<Slip> {
    let checking = || [MAPS, APPLICATORS, ASSERTIONS].into_iter().flatten().copied();
    let known = || checking().chain([CONDITIONALS, ANNOTATIONS].into_iter().flatten().copied());
    if keyword == "type" {
        let types = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let wrong = types.iter().find(|name| !name.as_str().is_some_and(|name| TYPES.contains(&name)))?;
        return Some(Slip::error(format!("there is no type {}", shorten(&wrong.to_string(), 80)), suggest_type(wrong)));
    }
    if keyword.starts_with("x-") || known().any(|known| known == keyword) {
        return None;
    }
    let meant = likely_meant(keyword, known());
    let suggestion = match meant {
        Some(meant) => format!("did you mean {meant:?}?"),
        None => "a field of an object goes under \"properties\"; start a keyword of your own with x-".into(),
    };
    let cause = format!("{:?} is not a keyword, so it would check nothing", shorten(keyword, 80));
    let is_error = meant.is_some_and(|meant| checking().any(|keyword| keyword == meant));
    Some(Slip { is_key: true, is_error, ..Slip::error(cause, Some(suggestion)) })
}

fn suggest_type(wrong: &Value) -> Option<String> {
    let Some(name) = wrong.as_str() else {
        return wrong.is_null().then(|| "put quotes round it: \"null\"".into());
    };
    let meant = match name.to_lowercase().as_str() {
        "str" | "text" => "string",
        "int" | "long" => "integer",
        "float" | "double" => "number",
        "bool" => "boolean",
        "dict" | "map" => "object",
        "list" => "array",
        _ => name,
    };
    alternatives(meant, TYPES)
}

/// Why the validator refused a schema, in plain words.
pub fn explain(error: &jsonschema::ValidationError) -> Slip {
    let pointer = error.instance_path().as_str().to_owned();
    let (keyword, value) = (pointer.rsplit('/').next().unwrap_or_default(), error.instance());
    let (said, shown) = (error.to_string(), shorten(&value.to_string(), 200).into_owned());
    let (cause, suggestion) = match (error.kind(), &**value) {
        (jsonschema::error::ValidationErrorKind::Referencing(_), _) => (
            format!("a reference cannot be followed: {}", shorten(&said, 300)),
            Some("references must stay inside the schema".into()),
        ),
        (jsonschema::error::ValidationErrorKind::Format { .. }, Value::String(_)) if said.contains("\"regex\"") => (
            format!("the pattern {shown} is not a regular expression that the server can run"),
            Some("check its brackets, and use no look-around or back-references".into()),
        ),
        _ if keyword == "required" => (
            format!("required cannot be {shown}"),
            Some("beside \"properties\", list the names of the fields: required: [NAME]".into()),
        ),
        _ if said.contains("\"boolean\"") && said.contains("\"object\"") => {
            let example = value.as_str().filter(|name| TYPES.contains(name)).unwrap_or("string");
            (format!("{shown} is not a schema"), Some(format!("write a map, such as {{type: {example}}}")))
        }
        _ if said.contains("'anyOf'") => (format!("{keyword} cannot be {shown}"), None),
        _ => (format!("{keyword}: {}", shorten(&said, 300)), None),
    };
    Slip { pointer, ..Slip::error(cause, suggestion) }
}
