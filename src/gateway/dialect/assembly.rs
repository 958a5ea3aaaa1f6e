//! Puts a streamed reply together as the provider would have sent it whole, so that both are charged and recorded alike.

use std::collections::BTreeMap;

use ripieno_core::Json;
use serde_json::{Map, Value, json};

use super::{
    Dialect, StreamEvent,
    choice::Choice,
    merge::{is_blank, merge, object, overwrite, take},
};

pub enum Heard {
    StreamEvent(StreamEvent),
    Last(StreamEvent),
    Error(String),
    /// It may have held some of the reply.
    Unreadable,
    /// The caller is not to get it.
    Nothing,
}

pub struct Assembly {
    dialect: Dialect,
    hide_usage: bool,
    reply: Map<String, Value>,
    choices: BTreeMap<u64, Choice>,
    /// A message's blocks, or a response's items, by index.
    parts: BTreeMap<u64, Map<String, Value>>,
    /// Whether the count of output is the final one.
    counted: bool,
    has_content: bool,
}

impl Assembly {
    pub fn new(dialect: Dialect, hide_usage: bool) -> Self {
        Self {
            dialect,
            hide_usage,
            reply: Map::new(),
            choices: BTreeMap::new(),
            parts: BTreeMap::new(),
            counted: dialect != Dialect::Messages,
            has_content: false,
        }
    }

    /// Whether the model has begun to reason or to write. The events before that only open the reply.
    pub fn has_content(&self) -> bool {
        self.has_content
    }

    /// Whether reasoning has come apart from the text.
    pub fn has_reasoning(&self) -> bool {
        let mut kinds = self.parts.values().filter_map(|part| part.get("type")?.as_str());
        self.choices.get(&0).is_some_and(Choice::has_reasoning)
            || kinds.any(|kind| matches!(kind, "thinking" | "redacted_thinking" | "reasoning"))
    }

    /// The reply as far as its opening events go, with the input that they report and no output.
    pub fn opening(&self) -> Json {
        let mut reply = self.reply.clone();
        if let Some(output) = reply.get_mut("usage").and_then(|usage| usage.get_mut("output_tokens")) {
            *output = 0.into();
        }
        Json::of(&reply)
    }

    pub fn push(&mut self, name: String, data: String) -> Heard {
        // "message" is what the parser calls an event that has no name.
        let frame =
            StreamEvent { name: if name == "message" { String::new() } else { name }, data, text: String::new() };
        if frame.data.trim() == "[DONE]" {
            return Heard::Last(frame);
        }
        let event: Value = serde_json::from_str(&frame.data).unwrap_or_default();
        if frame.name == "error"
            || event["type"] == "error"
            || !event["error"].is_null()
            || !event[0]["error"].is_null()
        {
            return Heard::Error(frame.data);
        }
        match self.dialect {
            _ if frame.data.trim().is_empty() || frame.name == "ping" && !event.is_object() => Heard::Nothing,
            _ if !event.is_object() => Heard::Unreadable,
            Dialect::Messages => self.message_event(object(event), frame),
            Dialect::Responses => self.response_event(object(event), frame),
            _ => self.chunk(object(event), frame),
        }
    }

    fn chunk(&mut self, mut chunk: Map<String, Value>, mut frame: StreamEvent) -> Heard {
        let mut choices = if let Value::Array(choices) = take(&mut chunk, "choices") { choices } else { Vec::new() };
        let is_usage = choices.is_empty() && chunk.get("usage").is_some_and(|usage| !usage.is_null());
        overwrite(&mut self.reply, chunk);
        let mut is_mended = false;
        for choice in &mut choices {
            let index = choice["index"].as_u64().unwrap_or(0);
            let added = self.choices.entry(index).or_default().add(choice);
            self.has_content |= added.has_content;
            is_mended |= added.is_mended;
            if index == 0 {
                frame.text.push_str(&added.text);
            }
        }
        if is_mended && let Ok(chunk) = Json::parse(frame.data.clone()) {
            let mut fields = chunk.as_map().cloned().unwrap_or_default();
            fields.insert("choices".into(), Json::of(&choices));
            frame.data = Json::of(&fields).text().into();
        }
        if is_usage && self.hide_usage { Heard::Nothing } else { Heard::StreamEvent(frame) }
    }

    fn response_event(&mut self, mut event: Map<String, Value>, mut frame: StreamEvent) -> Heard {
        let index = take(&mut event, "output_index").as_u64().unwrap_or(0);
        let (item, delta) = (take(&mut event, "item"), take(&mut event, "delta"));
        self.has_content |= !is_blank(&delta) || item.is_object() && item["type"] != "message";
        match take(&mut event, "type").as_str().unwrap_or_default() {
            "response.output_item.added" | "response.output_item.done" => _ = self.parts.insert(index, object(item)),
            "response.output_text.delta" => {
                let phase = self.parts.get(&index).and_then(|item| item.get("phase"));
                if phase.is_none_or(|phase| phase != "commentary") {
                    frame.text = delta.as_str().unwrap_or_default().into();
                }
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.reply = object(take(&mut event, "response"));
                return Heard::Last(frame);
            }
            _ => {}
        }
        Heard::StreamEvent(frame)
    }

    fn message_event(&mut self, mut event: Map<String, Value>, mut frame: StreamEvent) -> Heard {
        let index = take(&mut event, "index").as_u64().unwrap_or(0);
        match take(&mut event, "type").as_str().unwrap_or_default() {
            "message_start" => self.reply = object(take(&mut event, "message")),
            "content_block_start" => {
                let block = take(&mut event, "content_block");
                frame.text = block["text"].as_str().unwrap_or_default().into();
                self.has_content |= block["type"] != "text" || !frame.text.is_empty();
                self.parts.insert(index, object(block));
            }
            "content_block_delta" => {
                let (block, delta) = (self.parts.entry(index).or_default(), take(&mut event, "delta"));
                frame.text = delta["text"].as_str().unwrap_or_default().into();
                for (key, value) in object(delta).into_iter().filter(|(key, _)| key != "type") {
                    self.has_content |= !is_blank(&value);
                    match key.as_str() {
                        "citation" => merge(block.entry("citations").or_insert(Value::Null), json!([value]), &key),
                        _ => merge(block.entry(&key).or_insert(Value::Null), value, &key),
                    }
                }
            }
            "message_delta" => {
                overwrite(&mut self.reply, object(take(&mut event, "delta")));
                // Its counts are totals, so they replace the earlier ones.
                let (mut usage, newer) = (object(take(&mut self.reply, "usage")), object(take(&mut event, "usage")));
                self.counted |= newer.contains_key("output_tokens");
                overwrite(&mut usage, newer);
                self.reply.insert("usage".into(), usage.into());
            }
            "message_stop" => return Heard::Last(frame),
            _ => {}
        }
        Heard::StreamEvent(frame)
    }

    /// `None` if the stream was cut short. `closed` says whether its last event came.
    pub fn finish(mut self, closed: bool) -> Option<String> {
        // Not every server sends `[DONE]`.
        if !closed && (self.choices.is_empty() || !self.choices.values().all(Choice::has_finished)) {
            return None;
        }
        if !self.counted {
            take(&mut self.reply, "usage");
        }
        match self.dialect {
            Dialect::Messages => {
                let blocks: Vec<_> = self.parts.into_values().map(finish_block).collect();
                return Some(with_exact(self.reply, "content", Json::list(&blocks)).text().into());
            }
            Dialect::Responses => finish_output(self.reply.entry("output").or_insert(Value::Null), self.parts),
            _ => {
                self.reply.insert("object".into(), "chat.completion".into());
                self.reply.insert("choices".into(), self.choices.into_values().map(Choice::finish).collect());
            }
        }
        Some(Value::Object(self.reply).to_string())
    }
}

/// An object with a field that keeps its text, and so numbers of any size.
fn with_exact(fields: Map<String, Value>, key: &str, value: Json) -> Json {
    let mut fields = Json::of(&fields).as_map().cloned().unwrap_or_default();
    fields.insert(key.into(), value);
    Json::of(&fields)
}

/// Arguments that are not JSON stay as a string. The empty object that opened the block would pass for a valid call.
fn finish_block(mut block: Map<String, Value>) -> Json {
    match take(&mut block, "partial_json") {
        Value::String(text) if !text.trim().is_empty() => {
            with_exact(block, "input", Json::parse(text.clone()).unwrap_or_else(|_| Json::of(&text)))
        }
        _ => Json::of(&block),
    }
}

/// The last event may leave out the output, or its encrypted reasoning, which the items' own events had.
fn finish_output(output: &mut Value, items: BTreeMap<u64, Map<String, Value>>) {
    if is_blank(output) {
        *output = items.into_values().map(Value::Object).collect();
        return;
    }
    for (index, mut item) in items {
        let encrypted = take(&mut item, "encrypted_content");
        if let Some(known) = output.get_mut(index as usize).filter(|known| known["type"] == "reasoning")
            && !is_blank(&encrypted)
        {
            known["encrypted_content"] = encrypted;
        }
    }
}
