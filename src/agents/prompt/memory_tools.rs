//! The tools by which a prompt agent reaches memory.

use ripieno_core::{Error, Json, Layer, Name, check_key, object};
use ripieno_machine::task::Change;
use serde_json::json;

use crate::runtime::{Acting, Author, Engine, Search};

/// A tool's description, and the schema of its arguments.
pub fn describe(tool: &str) -> (&'static str, Json) {
    let layer =
        |default| json!({"type": "string", "enum": Layer::NAMES, "description": format!("By default, {default}.")});
    let schema = |properties, required: &[&str]| {
        Json::of(&json!({"type": "object", "properties": properties, "required": required}))
    };
    let key = json!({"type": "string"});
    match tool {
        "memory.get" => (
            "Reads a key of the memory that the team shares.",
            schema(json!({"key": key, "layer": layer("working")}), &["key"]),
        ),
        "memory.put" => {
            let value = json!({"description": "Any JSON value."});
            let if_version =
                json!({"type": "integer", "description": "Writes only if the key still has this version."});
            let properties = json!({"key": key, "layer": layer("working"), "value": value, "if_version": if_version});
            ("Writes a key of the memory that the team shares.", schema(properties, &["key", "value"]))
        }
        _ => {
            let query = json!({"type": "string", "description": "Words that the passage would have, in its language."});
            let limit = json!({"type": "integer", "description": "The most passages to give. By default, 5."});
            let properties = json!({"query": query, "limit": limit, "layer": layer("knowledge")});
            ("Searches the team's knowledge, and gives the passages that match best.", schema(properties, &["query"]))
        }
    }
}

/// The arguments fit the tool's schema.
pub async fn run(engine: Engine, acting: Acting, tool: Name, arguments: Json) -> Result<Json, Error> {
    let text = |field| arguments.get(field).and_then(Json::as_str).unwrap_or_default();
    let number = |field| arguments.get(field).and_then(Json::as_i64);
    let layer = |default| text("layer").parse().unwrap_or(default);
    match tool.as_str() {
        "memory.get" => {
            let found = engine.get_memory(acting.attempt, layer(Layer::Working), check_key(text("key"))?, None).await?;
            let (value, version) = found.unzip();
            Ok(object! {"value": value, "version": version.unwrap_or(0)})
        }
        "memory.put" => {
            let change = Change {
                layer: layer(Layer::Working),
                key: check_key(text("key"))?,
                value: arguments.get("value").cloned(),
                if_version: number("if_version"),
                if_changed: false,
                expire: None,
                request: Name::default(),
                journaled: None,
            };
            Ok(object! {"version": engine.put_memory(Author::Attempt(acting.attempt), change).await?.version})
        }
        _ => {
            let search = Search::new(text("query").into(), number("limit").unwrap_or(0))?;
            let matches = engine.search_for_attempt(acting.attempt, layer(Layer::Knowledge), search, None).await?;
            let hits: Vec<Json> = matches
                .iter()
                .map(|hit| object! {"key": hit.row.memo.key, "version": hit.row.memo.version, "text": hit.text()})
                .collect();
            Ok(object! {"hits": hits})
        }
    }
}
