//! Puts one choice of a streamed chat completion together. Providers differ in how they cut it into deltas.

use serde_json::{Map, Value, json};

use super::merge::{is_blank, merge, object, take};

#[derive(Default)]
pub struct Choice {
    fields: Map<String, Value>,
    message: Map<String, Value>,
    calls: Vec<Call>,
}

struct Call {
    /// The provider's, which some give to several calls and some leave out.
    index: Option<u64>,
    whole: Value,
}

/// What a delta was.
#[derive(Default)]
pub struct Added {
    pub text: String,
    pub has_content: bool,
    /// It was changed, as a client would have misread it.
    pub is_mended: bool,
}

impl Choice {
    pub fn has_finished(&self) -> bool {
        self.fields.contains_key("finish_reason")
    }

    /// Whether reasoning has come apart from the text.
    pub fn has_reasoning(&self) -> bool {
        let mut parts = self.message.get("content").and_then(Value::as_array).into_iter().flatten();
        let has = |key: &&str| self.message.get(*key).is_some_and(|value| !is_blank(value));
        ["reasoning_content", "reasoning", "reasoning_details"].iter().any(has)
            || parts.any(|part| part["type"] == "thinking")
    }

    /// Mends the delta in place: each tool call gets an index of its own, and a list of text parts becomes a string.
    pub fn add(&mut self, choice: &mut Value) -> Added {
        let mut added = Added::default();
        if let Some(content) = in_delta(choice, "content") {
            added.text = text_of(content);
            if content.as_array().is_some_and(|parts| parts.iter().all(is_text)) {
                (*content, added.is_mended) = (added.text.as_str().into(), true);
            }
        }
        for delta in in_delta(choice, "tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
            if delta.is_object() {
                let place = self.add_to_call(delta);
                added.is_mended |= delta["index"] != place;
                delta["index"] = place.into();
            }
        }
        for (key, value) in choice["delta"].as_object().into_iter().flatten() {
            added.has_content |= key != "role" && !is_blank(value);
            if key != "tool_calls" {
                let whole = self.message.entry(key).or_insert(Value::Null);
                if key == "content" { add_content(whole, value.clone()) } else { merge(whole, value.clone(), key) }
            }
        }
        let fields = choice.as_object().into_iter().flatten();
        for (key, value) in fields.filter(|&(key, value)| key != "delta" && !value.is_null() && value != "") {
            let whole = self.fields.entry(key).or_insert(Value::Null);
            if key == "logprobs" { merge(whole, value.clone(), key) } else { *whole = value.clone() }
        }
        added
    }

    /// Returns the place of the call among the message's.
    fn add_to_call(&mut self, delta: &Value) -> usize {
        let place = self.continued_by(delta).unwrap_or(self.calls.len());
        if place == self.calls.len() {
            self.calls.push(Call { index: delta["index"].as_u64(), whole: json!({}) });
        }
        let (whole, mut delta) = (&mut self.calls[place].whole, object(delta.clone()));
        take(&mut delta, "index");
        if !is_blank(&whole["id"]) {
            take(&mut delta, "id");
        }
        merge(whole, delta.into(), "");
        place
    }

    fn continued_by(&self, delta: &Value) -> Option<usize> {
        let (id, index) = (&delta["id"], delta["index"].as_u64());
        let at_index = |call: &Call| index.is_none() || call.index == index;
        let with_id = self.calls.iter().rposition(|call| at_index(call) && !is_blank(id) && call.whole["id"] == *id);
        let place = with_id.or_else(|| self.calls.iter().rposition(at_index))?;
        let (known, function) = (&self.calls[place].whole, &delta["function"]);
        let has_other_id = !is_blank(id) && !is_blank(&known["id"]) && known["id"] != *id;
        let (has_name, has_arguments) = (!is_blank(&function["name"]), !is_blank(&function["arguments"]));
        let is_complete = || {
            let arguments = known["function"]["arguments"].as_str().unwrap_or_default();
            arguments.trim_end().ends_with('}') && serde_json::from_str::<Value>(arguments).is_ok()
        };
        // Some providers give every delta a new id, and some repeat the name in each.
        let is_new = if has_other_id {
            has_name || !has_arguments
        } else {
            has_name && (has_arguments || function["name"] != known["function"]["name"]) && is_complete()
        };
        (!is_new).then_some(place)
    }

    pub fn finish(mut self) -> Value {
        let mut message = object(json!({"role": "assistant", "content": null}));
        message.extend(self.message.into_iter().filter(|(_, value)| !value.is_null()));
        if !self.calls.is_empty() {
            message.insert("tool_calls".into(), self.calls.into_iter().map(|call| call.whole).collect());
        }
        self.fields.insert("message".into(), message.into());
        self.fields.into()
    }
}

fn in_delta<'a>(choice: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    choice.get_mut("delta")?.get_mut(key)
}

fn is_text(part: &Value) -> bool {
    part["type"] == "text" && part["text"].is_string()
}

fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => {
            parts.iter().filter(|part| is_text(part)).filter_map(|part| part["text"].as_str()).collect()
        }
        content => content.as_str().unwrap_or_default().into(),
    }
}

/// Content is a string or a list of parts, and one stream may have both.
fn add_content(whole: &mut Value, delta: Value) {
    if !whole.is_array() && !delta.is_array() {
        return merge(whole, delta, "content");
    }
    let parts = |content: Value| match content {
        Value::Array(parts) => parts,
        Value::String(text) if !text.is_empty() => vec![json!({"type": "text", "text": text})],
        _ => Vec::new(),
    };
    let mut all = parts(whole.take());
    for mut part in parts(delta) {
        match all.last_mut() {
            Some(last) if is_text(last) && is_text(&part) => merge(last, part, ""),
            // Mistral's, which holds text parts of its own.
            Some(last) if last["type"] == "thinking" && part["type"] == "thinking" => {
                add_content(&mut last["thinking"], part["thinking"].take());
                merge(last, part, "");
            }
            _ => all.push(part),
        }
    }
    *whole = all.into();
}
