//! The adapter for Anthropic's messages.

use ripieno_core::{Json, object};

use super::{
    Adjustment, Content, Conversation, Ending, Message, Part, Target, ToolCall,
    fields::{Fields, list, text},
    message::Role,
    reply::Turn,
    schema,
};

/// This API has a mode only for JSON of a given schema.
const JSON_INSTRUCTION: &str = "Answer with one JSON object and nothing else, and without a code fence.";
const LOWEST_THINKING_BUDGET: i64 = 1024;

pub fn write(mut conversation: Conversation, target: &Target) -> Json {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    conversation.replace_call_ids(|id, is_repeated| !is_repeated && !id.is_empty() && id.bytes().all(is_allowed));
    let cap = conversation.cap(target);
    let Conversation { messages, mut options } = conversation;

    let mut system = options.take("system").map(|system| blocks(Content::read(&system))).unwrap_or_default();
    let mut turns = Vec::<(Role, Vec<Json>)>::new();
    for message in messages {
        let (role, content) = match message.role.clone() {
            Role::System | Role::Developer => {
                system.extend(blocks(message.content));
                continue;
            }
            Role::Assistant => (Role::Assistant, assistant_blocks(message)),
            Role::Tool => {
                let (id, content) = (message.tool_call_id, blocks(message.content));
                (Role::User, vec![object! {"type": "tool_result", "tool_use_id": id, "content": content}])
            }
            role => (role, blocks(message.content)),
        };
        // The results of parallel tool calls must come in one turn, and a model's turn must not be empty.
        match turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(content),
            _ if role == Role::Assistant && content.is_empty() => {}
            _ => turns.push((role, content)),
        }
    }
    let turn = |(role, content): (Role, Vec<Json>)| object! {"role": role.to_string(), "content": content};
    options.set("messages", turns.into_iter().map(turn).collect::<Vec<_>>());

    if let Some(format) = options.take("response_format") {
        match (text(&format, "type"), format.get("json_schema").and_then(|format| format.get("schema"))) {
            ("text", _) => {}
            ("json_object", _) => system.push(object! {"type": "text", "text": JSON_INSTRUCTION}),
            ("json_schema", Some(given)) => {
                let format = object! {"type": "json_schema", "schema": schema::narrow(given)};
                options.set_default_in("output_config", "format", format);
            }
            _ => options.set("response_format", &format),
        }
    }
    if !system.is_empty() {
        options.set("system", system);
    }
    if let Some(stop) = options.take("stop") {
        options.set("stop_sequences", if stop.as_list().is_some() { stop } else { Json::list([&stop]) });
    }
    for option in ["safety_identifier", "user"] {
        if let Some(user) = options.take(option) {
            options.set_default_in("metadata", "user_id", user);
        }
    }
    if options.get("store").is_some_and(|store| !store.is_true()) {
        options.take("store");
    }
    translate_tools(&mut options);
    translate_effort(&mut options, cap, target);
    options.json()
}

fn blocks(content: Content) -> Vec<Json> {
    let block = |part: Part| match part {
        // A block with no text is refused.
        Part::Text { ref text, .. } => (!text.trim().is_empty()).then(|| part.to_json()),
        Part::Image { url, extra, .. } => {
            Some(Fields::of(&object! {"type": "image", "source": source(&url)}).or(extra).json())
        }
        Part::Other(part) => Some(match part.get("file").map(|file| text(file, "file_data")) {
            Some(data) if data.starts_with("data:") => object! {"type": "document", "source": source(data)},
            _ => part.clone(),
        }),
    };
    content.into_parts().into_iter().filter_map(block).collect()
}

fn source(url: &str) -> Json {
    match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
        Some((media_type, data)) => object! {"type": "base64", "media_type": media_type, "data": data},
        None => object! {"type": "url", "url": url},
    }
}

fn is_thinking(block: &Json) -> bool {
    matches!(text(block, "type"), "thinking" | "redacted_thinking")
}

fn assistant_blocks(mut message: Message) -> Vec<Json> {
    let mut content = message.reasoning.take().map(|reasoning| reasoning.items).unwrap_or_default();
    if !content.is_empty() && read_blocks(&content).matches(&message) {
        content.retain(|block| text(block, "type") != "text" || !text(block, "text").trim().is_empty());
        return content;
    }
    content.retain(is_thinking);
    content.extend(blocks(message.content));
    content.extend(message.tool_calls.into_iter().map(|ToolCall { id, name, arguments, .. }| {
        let input = Json::parse(arguments).ok().filter(|input| input.as_map().is_some());
        object! {"type": "tool_use", "id": id, "name": name, "input": input.unwrap_or_else(|| Json::map([]))}
    }));
    content
}

fn translate_tools(options: &mut Fields) {
    let is_serial = options.take("parallel_tool_calls").is_some_and(|parallel| parallel.text() == "false");
    let Some(mut tools) = options.get("tools").and_then(Json::as_list).map(<[Json]>::to_vec) else { return };
    let name = |tool: &Json| tool.get("function").map_or("", |function| text(function, "name")).to_owned();
    let mut choice = options.take("tool_choice");
    if let Some(allowed) = choice.as_ref().and_then(|choice| choice.get("allowed_tools")).cloned() {
        let names: Vec<_> = list(&allowed, "tools").iter().map(name).collect();
        tools.retain(|tool| names.contains(&name(tool)));
        choice = allowed.get("mode").cloned();
    }
    let mut choice = choice.map(|choice| match choice.as_str() {
        Some("required") => object! {"type": "any"},
        Some(word) => object! {"type": word},
        None if text(&choice, "type") == "function" => object! {"type": "tool", "name": name(&choice)},
        None => choice.clone(),
    });
    if is_serial && choice.as_ref().is_none_or(|choice| text(choice, "type") != "none") {
        let given = choice.unwrap_or_else(|| object! {"type": "auto"});
        choice = Some(Fields::of(&given).with("disable_parallel_tool_use", true).json());
    }
    options.set("tools", tools.iter().map(tool).collect::<Vec<_>>());
    if let Some(choice) = choice {
        options.set("tool_choice", choice);
    }
}

fn tool(tool: &Json) -> Json {
    let Some(function) = tool.get("function") else { return tool.clone() };
    let mut fields = Fields::of(&function.without_nulls());
    let mut parameters = fields.take("parameters").as_ref().map(Fields::of).unwrap_or_default();
    parameters.set_default("type", "object");
    if fields.take("strict").is_some_and(|strict| strict.is_true()) {
        fields = fields.with("input_schema", schema::narrow(&parameters.json())).with("strict", true);
    } else {
        fields.set("input_schema", parameters.json());
    }
    fields.or(Fields::of(tool).without(&["type", "function"])).json()
}

fn translate_effort(options: &mut Fields, cap: i64, target: &Target) {
    let Some(effort) = options.take("reasoning_effort") else { return };
    let effort = match effort.as_str() {
        Some("none") => return options.set_default("thinking", object! {"type": "disabled"}),
        Some("minimal") => Json::of("low"),
        _ => effort,
    };
    // A model that is made to call a tool cannot think first.
    let may_think = options.get("tool_choice").is_none_or(|choice| !matches!(text(choice, "type"), "any" | "tool"));
    if !target.needs(Adjustment::ThinkingBudget) {
        options.set_default_in("output_config", "effort", effort);
        if may_think {
            options.set_default("thinking", object! {"type": "adaptive"});
        }
    } else if may_think {
        let percent = match effort.as_str() {
            Some("low") => 20,
            Some("medium") => 50,
            _ => 80,
        };
        let budget = (cap.saturating_mul(percent) / 100).max(LOWEST_THINKING_BUDGET);
        options.set_default("thinking", object! {"type": "enabled", "budget_tokens": budget});
    }
}

fn read_blocks(blocks: &[Json]) -> Turn {
    let mut turn = Turn { has_reasoned: blocks.iter().any(is_thinking), ..Turn::default() };
    for block in blocks {
        match text(block, "type") {
            "text" => turn.text.push_str(text(block, "text")),
            "tool_use" => {
                // Streamed arguments that are not JSON are left as a string.
                let arguments = block.get("input").map_or("{}", |input| input.as_str().unwrap_or(input.text()));
                turn.tool_calls.push(ToolCall::new(text(block, "id"), text(block, "name"), arguments));
            }
            _ => {}
        }
    }
    turn
}

pub fn read(body: &Json) -> (Turn, Ending) {
    let blocks = list(body, "content");
    let mut turn = read_blocks(blocks);
    if turn.has_reasoned {
        let is_unsendable = |block: &&Json| block.get("input").is_some_and(|input| input.as_map().is_none());
        turn.items = blocks.iter().filter(|block| !is_unsendable(block)).cloned().collect();
    }
    let ending = match text(body, "stop_reason") {
        "end_turn" | "stop_sequence" => Ending::Stop,
        "tool_use" => Ending::ToolCalls,
        "max_tokens" => Ending::Length,
        "model_context_window_exceeded" => Ending::ContextFull,
        "refusal" => match body.get("stop_details").map_or("", |details| text(details, "explanation")) {
            "" => Ending::Refused("refusal".into()),
            why => Ending::Refused(format!("refusal: {why}")),
        },
        other => Ending::Broken(other.into()),
    };
    (turn, ending)
}
