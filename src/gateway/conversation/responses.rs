//! The adapter for OpenAI's Responses API. Nothing is stored with the provider: reasoning comes back encrypted.

use std::collections::HashSet;

use ripieno_core::{Json, object};

use super::{
    Adjustment, Content, Conversation, Ending, Message, Part, Target, ToolCall,
    fields::{Fields, list, text},
    message::Role,
    reply::Turn,
};
use crate::gateway::Dialect;

/// Options of chat completions that this API does not have.
const MISSING: [&str; 13] = [
    "audio",
    "frequency_penalty",
    "function_call",
    "functions",
    "logit_bias",
    "logprobs",
    "modalities",
    "n",
    "prediction",
    "presence_penalty",
    "seed",
    "stop",
    "web_search_options",
];
const LOWEST_CAP: i64 = 16;
const LONGEST_CALL_ID: usize = 64;

/// Whether the conversation gains from this API, and loses nothing by it.
pub fn suits(conversation: &Conversation, target: &Target) -> bool {
    let mut reasoning = conversation.messages.iter().filter_map(|message| message.reasoning.as_ref());
    let gains = ["tools", "reasoning", "text", "include"].into_iter().any(|option| conversation.asks_for(option))
        || reasoning.any(|reasoning| reasoning.dialect == Dialect::Responses);
    gains && !MISSING.into_iter().any(|option| conversation.asks_for(option)) && conversation.cap(target) >= LOWEST_CAP
}

pub fn write(mut conversation: Conversation, target: &Target) -> Json {
    conversation.replace_call_ids(|id, is_repeated| !is_repeated && (1..=LONGEST_CALL_ID).contains(&id.len()));
    // A model that has tools only in this API would otherwise have none under such a cap.
    if (1..LOWEST_CAP).contains(&conversation.cap(target)) {
        let options = conversation.options.without(&["max_tokens", "max_completion_tokens"]);
        conversation.options = options.with("max_output_tokens", LOWEST_CAP);
    }
    let Conversation { messages, mut options } = conversation;
    let (mut input, mut custom_calls) = (Vec::new(), HashSet::new());
    for message in messages {
        custom_calls.extend(message.tool_calls.iter().filter(|call| call.is_custom).map(|call| call.id.clone()));
        match &message.role {
            Role::Assistant => input.extend(assistant_items(message)),
            Role::Tool => {
                let id = message.tool_call_id.unwrap_or_default();
                let kind = if custom_calls.contains(&id) { "custom_tool_call_output" } else { "function_call_output" };
                input.push(object! {"type": kind, "call_id": id, "output": content(message.content)});
            }
            role => input.push(object! {"role": role.to_string(), "content": content(message.content)}),
        }
    }
    options.set("input", input);

    if let Some(tools) = options.get("tools").and_then(Json::as_list) {
        let tools: Vec<_> = tools.iter().map(tool).collect();
        options.set("tools", tools);
    }
    if let Some(choice) = options.get("tool_choice").filter(|choice| choice.as_map().is_some()) {
        let mut choice = flatten(choice);
        if let Some(allowed) = choice.get("tools").and_then(Json::as_list) {
            let allowed: Vec<_> = allowed.iter().map(|tool| flatten(tool).json()).collect();
            choice.set("tools", allowed);
        }
        options.set("tool_choice", choice.json());
    }
    if let Some(format) = options.take("response_format") {
        let mut flat = flatten(&format);
        if text(&format, "type") == "json_schema" {
            flat.set_default("strict", false);
        }
        options.set_default_in("text", "format", flat.json());
    }
    for (option, outer, key) in [("verbosity", "text", "verbosity"), ("reasoning_effort", "reasoning", "effort")] {
        if let Some(value) = options.take(option) {
            options.set_default_in(outer, key, value);
        }
    }
    options.set_default("store", false);
    if !target.needs(Adjustment::WithoutReasoning) {
        let mut include = options.get("include").and_then(Json::as_list).unwrap_or_default().to_vec();
        let encrypted = Json::of("reasoning.encrypted_content");
        if !include.contains(&encrypted) {
            include.push(encrypted);
        }
        options.set("include", include);
    }
    options.json()
}

/// Chat completions puts an object's settings under its type, as in `{"type": "function", "function": {…}}`.
fn flatten(nested: &Json) -> Fields {
    let mut fields = Fields::of(nested);
    let settings = fields.take(text(nested, "type")).as_ref().map(Fields::of).unwrap_or_default();
    fields.or(settings)
}

fn tool(tool: &Json) -> Json {
    let mut flat = flatten(tool).without(&["cache_control"]);
    if text(tool, "type") == "function" {
        flat.set_default("parameters", object! {"type": "object", "properties": Json::map([])});
        // This API is strict by default, which would make every optional parameter required.
        flat.set_default("strict", false);
    }
    if let Some(format) = flat.take("format") {
        flat.set("format", flatten(&format).json());
    }
    flat.json()
}

fn content(content: Content) -> Json {
    let part = |part| match part {
        Part::Text { text, extra } => Fields::of(&object! {"type": "input_text", "text": text}).or(extra),
        Part::Image { url, mut settings, extra } => {
            settings.set_default("detail", "auto");
            Fields::of(&object! {"type": "input_image", "image_url": url}).or(settings).or(extra)
        }
        Part::Other(part) if text(&part, "type") == "file" => flatten(&part).with("type", "input_file"),
        Part::Other(part) => Fields::of(&part),
    };
    match content {
        Content::Parts(parts) => {
            let parts: Vec<_> = parts.into_iter().map(|each| part(each).without(&["cache_control"]).json()).collect();
            Json::list(&parts)
        }
        Content::Other(value) if value.is_null() => Json::of(""),
        content => content.to_json(),
    }
}

fn assistant_items(mut message: Message) -> Vec<Json> {
    let mut items = message.reasoning.take().map(|reasoning| reasoning.items).unwrap_or_default();
    if !items.is_empty() && read_items(&items).matches(&message) {
        return items;
    }
    items.retain(|item| text(item, "type") == "reasoning");
    let said = message.content.text();
    if !said.is_empty() {
        items.push(object! {"role": "assistant", "content": said});
    }
    items.extend(message.tool_calls.into_iter().map(|ToolCall { id, name, arguments, is_custom, .. }| {
        if is_custom {
            object! {"type": "custom_tool_call", "call_id": id, "name": name, "input": arguments}
        } else {
            object! {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
        }
    }));
    items
}

fn read_items(items: &[Json]) -> Turn {
    let (mut turn, mut commentary) = (Turn::default(), String::new());
    for item in items {
        let call = |key| ToolCall::new(text(item, "call_id"), text(item, "name"), text(item, key));
        match text(item, "type") {
            "message" => {
                let said = if text(item, "phase") == "commentary" { &mut commentary } else { &mut turn.text };
                for part in list(item, "content") {
                    said.push_str(text(part, "text"));
                    turn.refusal.push_str(text(part, "refusal"));
                }
            }
            "function_call" => turn.tool_calls.push(call("arguments")),
            "custom_tool_call" => turn.tool_calls.push(ToolCall { is_custom: true, ..call("input") }),
            "reasoning" => turn.has_reasoned = true,
            _ => {}
        }
    }
    // What a model says about its work is no part of its answer.
    if turn.text.is_empty() && !turn.tool_calls.is_empty() {
        turn.text = commentary;
    }
    turn
}

pub fn read(body: &Json) -> (Turn, Ending) {
    let items = list(body, "output");
    let mut turn = read_items(items);
    // An item with only its id would refer to something that the provider has not stored.
    let is_reference = |item: &Json| {
        text(item, "type") == "reasoning"
            && text(item, "encrypted_content").is_empty()
            && list(item, "content").is_empty()
    };
    let has_phase = items.iter().any(|item| !text(item, "phase").is_empty());
    if (turn.has_reasoned || has_phase) && !items.iter().any(is_reference) {
        turn.items = items.to_vec();
    }
    let detail = |outer, key| body.get(outer).map_or("", |detail| text(detail, key));
    let ending = match (text(body, "status"), detail("incomplete_details", "reason")) {
        ("completed", _) => Ending::Stop,
        ("incomplete", "max_output_tokens") => Ending::Length,
        ("incomplete", "content_filter") => Ending::Refused("content_filter".into()),
        ("failed", _) => {
            let why = format!("{}: {}", detail("error", "code"), detail("error", "message"));
            if detail("error", "code").contains("policy") { Ending::Refused(why) } else { Ending::Broken(why) }
        }
        (status, "") => Ending::Broken(status.into()),
        (_, reason) => Ending::Broken(reason.into()),
    };
    (turn, ending)
}
