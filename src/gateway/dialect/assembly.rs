//! Puts a streamed reply together as the provider would have sent it whole, so that both are charged and recorded alike.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{Dialect, Frame};

pub enum Heard {
    Frame(Frame),
    Last(Frame),
    Error(String),
    /// The caller is not to get it.
    Nothing,
}

pub struct Assembly {
    dialect: Dialect,
    hide_usage: bool,
    reply: Map<String, Value>,
    /// A chat's choices, or a message's blocks, by index.
    parts: BTreeMap<u64, Map<String, Value>>,
    /// Whether the count of output is the final one.
    counted: bool,
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}

fn take(fields: &mut Map<String, Value>, key: &str) -> Value {
    fields.shift_remove(key).unwrap_or_default()
}

fn overwrite(fields: &mut Map<String, Value>, new: Map<String, Value>) {
    fields.extend(new.into_iter().filter(|(_, value)| !value.is_null()));
}

/// Adds a delta: text is appended, and the elements of a list are matched by their `index`.
fn merge(whole: &mut Value, delta: Value, key: &str) {
    match (whole, delta) {
        (_, Value::Null) => {}
        (Value::String(_), Value::String(more)) if more.is_empty() => {}
        (Value::String(text), Value::String(more)) if !matches!(key, "role" | "type" | "id" | "name") => {
            text.push_str(&more)
        }
        (Value::Object(fields), Value::Object(more)) => {
            more.into_iter().for_each(|(key, value)| merge(fields.entry(&key).or_insert(Value::Null), value, &key))
        }
        (Value::Array(items), Value::Array(more)) => {
            for item in more {
                match item
                    .get("index")
                    .and_then(|index| items.iter_mut().rev().find(|known| known.get("index") == Some(index)))
                {
                    Some(known) => merge(known, item, key),
                    None => items.push(item),
                }
            }
        }
        (whole, delta) => *whole = delta,
    }
}

impl Assembly {
    pub fn new(dialect: Dialect, hide_usage: bool) -> Self {
        Self { dialect, hide_usage, reply: Map::new(), parts: BTreeMap::new(), counted: dialect != Dialect::Messages }
    }

    pub fn hear(&mut self, name: String, data: String) -> Heard {
        // "message" is what the parser calls an event that has no name.
        let mut frame = Frame { name: if name == "message" { String::new() } else { name }, data, text: String::new() };
        if frame.data.trim() == "[DONE]" {
            return Heard::Last(frame);
        }
        let event: Value = serde_json::from_str(&frame.data).unwrap_or_default();
        if event["type"] == "error" || !event["error"].is_null() {
            return Heard::Error(frame.data);
        }
        let text = match self.dialect {
            Dialect::Messages => &event["delta"]["text"],
            Dialect::Responses if event["type"] == "response.output_text.delta" => &event["delta"],
            _ if event["choices"][0]["index"].as_u64().unwrap_or(0) == 0 => &event["choices"][0]["delta"]["content"],
            _ => &Value::Null,
        };
        frame.text = text.as_str().unwrap_or_default().into();
        match self.dialect {
            Dialect::Messages => self.message_event(object(event), frame),
            Dialect::Responses => match event["type"].as_str() {
                Some("response.completed" | "response.incomplete" | "response.failed") => {
                    self.reply = object(take(&mut object(event), "response"));
                    Heard::Last(frame)
                }
                _ => Heard::Frame(frame),
            },
            _ => self.chunk(object(event), frame),
        }
    }

    fn chunk(&mut self, mut chunk: Map<String, Value>, frame: Frame) -> Heard {
        let choices = if let Value::Array(choices) = take(&mut chunk, "choices") { choices } else { Vec::new() };
        let is_usage = choices.is_empty() && chunk.get("usage").is_some_and(|usage| !usage.is_null());
        overwrite(&mut self.reply, chunk);
        for mut choice in choices.into_iter().map(object) {
            let whole = self.parts.entry(choice.get("index").and_then(Value::as_u64).unwrap_or(0)).or_default();
            merge(
                whole.entry("message").or_insert_with(|| json!({"role": "assistant", "content": null})),
                take(&mut choice, "delta"),
                "",
            );
            overwrite(whole, choice);
        }
        if is_usage && self.hide_usage { Heard::Nothing } else { Heard::Frame(frame) }
    }

    fn message_event(&mut self, mut event: Map<String, Value>, frame: Frame) -> Heard {
        let index = take(&mut event, "index").as_u64().unwrap_or(0);
        match take(&mut event, "type").as_str().unwrap_or_default() {
            "message_start" => self.reply = object(take(&mut event, "message")),
            "content_block_start" => _ = self.parts.insert(index, object(take(&mut event, "content_block"))),
            "content_block_delta" => {
                let block = self.parts.entry(index).or_default();
                for (key, value) in object(take(&mut event, "delta")) {
                    match key.as_str() {
                        "type" => {}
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
        Heard::Frame(frame)
    }

    /// `None` if the stream was cut short. `closed` says whether its last event came.
    pub fn finish(mut self, closed: bool) -> Option<String> {
        // Not every server sends `[DONE]`.
        let has_finished =
            !self.parts.is_empty() && self.parts.values().all(|choice| choice.contains_key("finish_reason"));
        let mut parts: Vec<Value> = self.parts.into_values().map(Value::Object).collect();
        match self.dialect {
            Dialect::Responses => {}
            Dialect::Messages => {
                for block in parts.iter_mut().filter_map(Value::as_object_mut) {
                    let input =
                        take(block, "partial_json").as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
                    block.extend(input.map(|input| ("input".into(), input)));
                }
                self.reply.insert("content".into(), parts.into());
            }
            _ => {
                let calls =
                    parts.iter_mut().filter_map(|choice| choice.pointer_mut("/message/tool_calls")?.as_array_mut());
                calls.flatten().filter_map(Value::as_object_mut).for_each(|call| _ = take(call, "index"));
                self.reply.extend([("object".into(), "chat.completion".into()), ("choices".into(), parts.into())]);
            }
        }
        if !self.counted {
            take(&mut self.reply, "usage");
        }
        (closed || has_finished).then(|| Value::Object(self.reply).to_string())
    }
}
