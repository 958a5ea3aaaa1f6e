//! A tool's result as the output of its step, which is one JSON value:
//!
//! - the structured content, if the tool gave nothing else, or text that only repeats it;
//! - a string, if it gave only text;
//! - otherwise a list of MCP content blocks. Structured content is then the first, as text that [`STRUCTURED`] marks.

use std::collections::HashSet;

use ripieno_core::{Json, object};
use rmcp::model::CallToolResult;
use serde_json::{Value, json};

use super::wire::{exact_text, mark_wide_numbers};

/// A key in a block's `_meta`. It has the structured content under `value`, unless the block's text is all of it.
const STRUCTURED: &str = "ripieno/structured";
const BLOCK_TYPES: [&str; 5] = ["text", "image", "audio", "resource", "resource_link"];
/// Where a block has base64.
const BINARY: [&str; 2] = ["/data", "/resource/blob"];
const OMITTED: &str = "(binary data)";

pub struct ToolResult {
    structured: Option<Value>,
    /// Without those that only repeat `structured`.
    blocks: Vec<Value>,
}

impl From<CallToolResult> for ToolResult {
    fn from(result: CallToolResult) -> Self {
        Self::new(result.structured_content, result.content.iter().map(|block| json!(block)).collect())
    }
}

impl ToolResult {
    fn new(structured: Option<Value>, mut blocks: Vec<Value>) -> Self {
        for meta in blocks.iter_mut().filter_map(|block| block.get_mut("_meta")?.as_object_mut()) {
            meta.shift_remove(STRUCTURED);
        }
        if let Some(structured) = &structured {
            drop_repeats(&mut blocks, structured);
        }
        Self { structured, blocks }
    }

    pub fn output(self) -> Json {
        let Some(structured) = &self.structured else {
            let texts: Option<Vec<&str>> = self.blocks.iter().map(text).collect();
            return texts.map_or_else(|| Json::of(&self.blocks), |texts| Json::of(&texts.join("\n")));
        };
        let alone = Json::trusted(exact_text(structured));
        if self.blocks.is_empty() && as_blocks(&alone).is_none() {
            return alone;
        }
        let readable = self.without_binary(structured);
        let mark = if readable == *structured { json!({}) } else { json!({"value": structured}) };
        let first = json!({"type": "text", "text": exact_text(&readable), "_meta": {STRUCTURED: mark}});
        Json::trusted(exact_text(&[first].into_iter().chain(self.blocks).collect()))
    }

    /// All of it that a person can read, for a result that is an error.
    pub fn message(self) -> String {
        let describe = |block| text(block).map_or_else(|| self.without_binary(block).to_string(), str::to_owned);
        let structured = self.structured.iter().map(|value| exact_text(&self.without_binary(value)));
        let message = self.blocks.iter().map(describe).chain(structured).collect::<Vec<_>>().join("\n");
        if message.trim().is_empty() { "the tool reported an error, and gave no message".into() } else { message }
    }

    /// Some servers copy an image into the structured content, and a model must not be sent that copy as text.
    fn without_binary(&self, value: &Value) -> Value {
        let binary = self.blocks.iter().flat_map(|block| BINARY.iter().filter_map(|at| block.pointer(at)?.as_str()));
        let mut value = value.clone();
        omit(&mut value, &binary.filter(|data| !data.is_empty()).collect());
        value
    }
}

fn omit(value: &mut Value, strings: &HashSet<&str>) {
    match value {
        Value::String(string) if strings.contains(string.as_str()) => *string = OMITTED.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| omit(item, strings)),
        Value::Object(fields) => fields.values_mut().for_each(|field| omit(field, strings)),
        _ => {}
    }
}

fn text(block: &Value) -> Option<&str> {
    block["text"].as_str().filter(|_| block["type"] == "text")
}

/// The specification asks servers to repeat structured content as JSON text. Their SDKs also wrap a plain value in an
/// object with one field, such as `result`, and give the value as text, or a list as one block for each item.
fn drop_repeats(blocks: &mut Vec<Value>, structured: &Value) {
    let repeats = |block: &Value, value: &Value| {
        text(block).is_some_and(|text| {
            value.as_str() == Some(text)
                || serde_json::from_str::<Value>(&mark_wide_numbers(text)).is_ok_and(|parsed| parsed == *value)
        })
    };
    let only_field = structured.as_object().filter(|fields| fields.len() == 1).and_then(|it| it.values().next());
    let unwrapped = only_field.unwrap_or(structured);
    let mut items = Vec::new();
    flatten(unwrapped, &mut items);
    if items.len() == blocks.len() && blocks.iter().zip(items).all(|(block, item)| repeats(block, item)) {
        blocks.clear();
    }
    blocks.retain(|block| text(block) != Some("") && !repeats(block, structured) && !repeats(block, unwrapped));
}

fn flatten<'a>(value: &'a Value, into: &mut Vec<&'a Value>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| flatten(item, into)),
        Value::Null => {}
        _ => into.push(value),
    }
}

fn as_blocks(output: &Json) -> Option<&[Json]> {
    let is_block = |item: &Json| item.get("type").and_then(Json::as_str).is_some_and(|it| BLOCK_TYPES.contains(&it));
    let items = output.elements().all(|item| is_block(&item)).then(|| output.as_list())??;
    (!items.is_empty()).then_some(items)
}

/// What a handler gets by default of a step's output: the structured content whenever there is some.
pub fn main_value(output: &Json) -> Json {
    let structured = || {
        let first = as_blocks(output)?.first()?;
        match first.get("_meta")?.get(STRUCTURED)?.get("value") {
            Some(value) => Some(value.clone()),
            None => Json::parse(first.get("text")?.as_str()?.into()).ok(),
        }
    };
    structured().unwrap_or_else(|| output.clone())
}

/// All of a step's output, as a list of content blocks.
pub fn content_blocks(output: &Json) -> Json {
    if as_blocks(output).is_some() {
        return output.clone();
    }
    Json::list([&object! {"type": "text", "text": output.as_str().unwrap_or(output.text())}])
}
