//! `ctx.chat` speaks OpenAI's chat API. This carries it to Anthropic's, and reads a reply in either.

use serde_json::{Map, Value, json};

use crate::types::{Code, Fault, Json};

/// Fields that mean nothing to Anthropic are passed on all the same, so that it names them and none is dropped unseen.
pub fn to_messages(chat: &Json) -> Result<Json, Fault> {
    let fields: Map<String, Value> = serde_json::from_str(chat.text())
        .map_err(|error| Code::InvalidArgument.because(format!("the request cannot be read: {error}")))?;
    let mut request = Map::new();
    for (key, value) in fields {
        let (key, value) = match key.as_str() {
            "messages" => {
                let (system, messages) = conversation(&value);
                request.extend((!system.is_empty()).then(|| ("system".into(), system.into())));
                (key, messages.into())
            }
            "tools" => (key, list(&value).iter().map(tool).collect()),
            "tool_choice" => (key, tool_choice(value)),
            "stop" => ("stop_sequences".into(), if value.is_string() { json!([value]) } else { value }),
            "response_format" if value["type"] == "json_schema" => (
                "output_config".into(),
                json!({"format": {"type": "json_schema", "schema": value["json_schema"]["schema"]}}),
            ),
            _ => (key, value),
        };
        request.insert(key, value);
    }
    Ok(Json::of(&request))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn conversation(messages: &Value) -> (Vec<Value>, Vec<Value>) {
    let (mut system, mut turns) = (Vec::new(), Vec::<(&str, Vec<Value>)>::new());
    for message in list(messages) {
        let mut content = blocks(&message["content"]);
        let role = match message["role"].as_str().unwrap_or_default() {
            "system" | "developer" => {
                system.extend(content);
                continue;
            }
            "tool" => {
                content =
                    vec![json!({"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content})];
                "user"
            }
            role => role,
        };
        content.extend(list(&message["tool_calls"]).iter().map(|call| {
            let input = call["function"]["arguments"]
                .as_str()
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_else(|| json!({}));
            json!({"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": input})
        }));
        // The results of parallel tool calls must come in one turn.
        match turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(content),
            _ => turns.push((role, content)),
        }
    }
    (system, turns.into_iter().map(|(role, content)| json!({"role": role, "content": content})).collect())
}

fn blocks(content: &Value) -> Vec<Value> {
    let block = |part: &Value| match part["image_url"]["url"].as_str() {
        Some(url) => match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((media_type, data)) => {
                json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
            }
            None => json!({"type": "image", "source": {"type": "url", "url": url}}),
        },
        None => part.clone(),
    };
    match content.as_str() {
        Some("") => Vec::new(),
        Some(text) => vec![json!({"type": "text", "text": text})],
        None => list(content).iter().map(block).collect(),
    }
}

fn tool(tool: &Value) -> Value {
    let Some(function) = tool.get("function") else { return tool.clone() };
    let schema = function.get("parameters").cloned().unwrap_or_else(|| json!({"type": "object"}));
    json!({"name": function["name"], "description": function["description"].as_str().unwrap_or_default(), "input_schema": schema})
}

fn tool_choice(choice: Value) -> Value {
    match choice.as_str() {
        Some("required") => json!({"type": "any"}),
        Some(word) => json!({"type": word}),
        None if choice["type"] == "function" => json!({"type": "tool", "name": choice["function"]["name"]}),
        None => choice,
    }
}

/// What a model said, in OpenAI's words.
#[derive(Default)]
pub struct Answer {
    pub text: String,
    pub finish_reason: String,
    pub tool_calls: Option<Json>,
}

impl Answer {
    /// From a whole reply to a chat or a messages request.
    pub fn of(reply: &Json) -> Self {
        let text = |json: Option<&Json>| json.and_then(Json::as_str).unwrap_or_default().to_owned();
        if let Some(choice) = reply.get("choices").and_then(|choices| choices.as_list()?.first()) {
            let part = |key| choice.get("message")?.get(key);
            let tool_calls =
                part("tool_calls").filter(|calls| calls.as_list().is_some_and(|calls| !calls.is_empty())).cloned();
            return Self { text: text(part("content")), finish_reason: text(choice.get("finish_reason")), tool_calls };
        }
        let blocks = reply.get("content").and_then(Json::as_list).unwrap_or_default();
        let call = |block: &Json| {
            let function =
                json!({"name": text(block.get("name")), "arguments": block.get("input").map_or("{}", Json::text)});
            json!({"id": text(block.get("id")), "type": "function", "function": function})
        };
        let calls: Vec<Value> = blocks.iter().filter(|block| text(block.get("type")) == "tool_use").map(call).collect();
        let finish_reason = match text(reply.get("stop_reason")).as_str() {
            "end_turn" | "stop_sequence" => "stop".into(),
            "max_tokens" => "length".into(),
            "tool_use" => "tool_calls".into(),
            other => other.into(),
        };
        Self {
            text: blocks.iter().map(|block| text(block.get("text"))).collect(),
            finish_reason,
            tool_calls: (!calls.is_empty()).then(|| Json::of(&calls)),
        }
    }
}
