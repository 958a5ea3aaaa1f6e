//! The adapter for chat completions, as OpenAI and those that follow it serve them.

use std::collections::HashSet;

use ripieno_core::{Json, object};

use super::{
    Adjustment, Content, Conversation, Ending, Message, Part, Target, ToolCall, derived_id,
    fields::{Fields, list, text},
    message::Role,
    reply::Turn,
    thoughts::{says, without_thoughts},
};

/// The fields of a reply's message that OpenAI defines. Any other is a provider's reasoning, such as DeepSeek's
/// `reasoning_content`, OpenRouter's `reasoning_details` or Gemini's `extra_content`.
const STANDARD: [&str; 7] = ["role", "content", "tool_calls", "refusal", "annotations", "audio", "function_call"];
/// Google documents this value for calls that Gemini did not make.
const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

pub fn write(mut conversation: Conversation, target: &Target) -> Json {
    if target.needs(Adjustment::ShortCallIds) {
        conversation.replace_call_ids(|id, _| id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    }
    let (mut written, mut follows_tool) = (Vec::new(), false);
    for mut message in move_images_out_of_results(conversation.messages) {
        if follows_tool && message.role == Role::User && target.needs(Adjustment::AssistantAfterTools) {
            written.push(object! {"role": "assistant", "content": "OK"});
        }
        if message.role == Role::Developer && target.needs(Adjustment::SystemRole) {
            message.role = Role::System;
        }
        follows_tool = message.role == Role::Tool;
        restore_reasoning(&mut message);
        if message.role == Role::Assistant && target.needs(Adjustment::EmptyReasoning) {
            // Some refuse an empty string.
            message.extra.set_default("reasoning_content", " ");
        }
        if let Some(call) = message.tool_calls.first_mut().filter(|_| target.needs(Adjustment::PlaceholderSignatures)) {
            call.extra.set_default_in("extra_content", "google", object! {"thought_signature": PLACEHOLDER_SIGNATURE});
        }
        written.push(message.without_reasoning());
    }
    conversation.options.with("messages", written).json()
}

/// A tool's result takes only text. Its images follow the results of that turn, as a user's message.
fn move_images_out_of_results(messages: Vec<Message>) -> Vec<Message> {
    let (mut moved, mut images) = (Vec::new(), Vec::new());
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        let is_image = |part: &Part| matches!(part, Part::Image { .. });
        if let (Role::Tool, Content::Parts(parts)) = (&message.role, &mut message.content)
            && parts.iter().any(is_image)
        {
            let id = message.tool_call_id.as_deref().unwrap_or_default();
            images.push(Part::text(format!("From the result of tool call {id}:")));
            for part in parts.iter_mut().filter(|part| is_image(part)) {
                images.push(std::mem::replace(part, Part::text("[An image, which follows in the user's message.]")));
            }
            if parts.iter().all(|part| matches!(part, Part::Text { .. })) {
                message.content = Content::Text(message.content.text());
            }
        }
        moved.push(message);
        if !images.is_empty() && messages.peek().is_none_or(|next| next.role != Role::Tool) {
            moved.push(Message::new(Role::User, Content::Parts(std::mem::take(&mut images))));
        }
    }
    moved
}

/// Puts back what the provider added to its message, to the tool calls and to the text.
fn restore_reasoning(message: &mut Message) {
    let Some(original) = message.reasoning.take().and_then(|reasoning| reasoning.items.into_iter().next()) else {
        return;
    };
    message.extra = std::mem::take(&mut message.extra).or(Fields::of(&original).without(&STANDARD));
    for sent in list(&original, "tool_calls").iter().map(ToolCall::read) {
        if let Some(call) = message.tool_calls.iter_mut().find(|call| call.id == sent.id) {
            call.extra = std::mem::take(&mut call.extra).or(sent.extra);
        }
    }
    if let Some(content) = original.get("content").map(Content::read)
        && says(&content.text(), &message.content.text())
    {
        message.content = content;
    }
}

pub fn read(body: &Json) -> (Turn, Ending) {
    let Some(choice) = list(body, "choices").first() else { return (Turn::default(), Ending::Broken(String::new())) };
    let message = choice.get("message").cloned().unwrap_or_else(Json::null);
    let content = Content::read(&message.get("content").cloned().unwrap_or_else(Json::null));
    let mut turn = Turn { text: content.text(), refusal: text(&message, "refusal").into(), ..Turn::default() };
    let added = Fields::of(&message).without(&STANDARD).without_blanks();
    let has_parts_of_type = |kind| list(&message, "content").iter().any(|part| text(part, "type") == kind);
    turn.has_reasoned = has_parts_of_type("thinking")
        || ["reasoning_content", "reasoning"].into_iter().any(|key| !text(&message, key).is_empty())
        || !list(&message, "reasoning_details").is_empty();
    for part in list(&message, "content") {
        turn.refusal.push_str(text(part, "refusal"));
    }

    let (mut ids, mut signed) = (HashSet::new(), Vec::new());
    for (index, mut call) in list(&message, "tool_calls").iter().map(ToolCall::read).enumerate() {
        // Some providers give no id, or the same one to every call.
        if call.id.is_empty() || !ids.insert(call.id.clone()) {
            call.id = derived_id(body.hash(), index);
        }
        let extra = std::mem::take(&mut call.extra);
        if !extra.is_empty() {
            signed.push(extra.with("id", &call.id).json());
        }
        turn.tool_calls.push(call);
    }
    let has_thoughts = has_parts_of_type("thinking") || without_thoughts(&turn.text).len() < turn.text.len();
    let mut kept = added;
    if has_thoughts {
        kept.set("content", content.to_json());
    }
    if !signed.is_empty() {
        kept.set("tool_calls", signed);
    }
    if !kept.is_empty() {
        turn.items.push(kept.json());
    }
    (turn, ending(body, choice))
}

fn ending(body: &Json, choice: &Json) -> Ending {
    if let Some(error) = [choice, body].into_iter().find_map(|part| part.get("error").filter(|error| !error.is_null()))
    {
        return Ending::Broken(format!("error: {}", error.as_str().unwrap_or(text(error, "message"))));
    }
    let classify = |reason: &str| match reason.to_lowercase().as_str() {
        "stop" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => Some(Ending::Stop),
        "tool_calls" | "tool_use" => Some(Ending::ToolCalls),
        // A call of the older `functions` is only in the raw reply.
        "function_call" => Some(Ending::Stop),
        "length" | "max_tokens" => Some(Ending::Length),
        "model_length" | "model_context_window_exceeded" => Some(Ending::ContextFull),
        "refusal" | "safety" | "sensitive" | "recitation" | "prohibited_content" | "blocklist" | "spii" => {
            Some(Ending::Refused(reason.into()))
        }
        "error" | "malformed_function_call" => Some(Ending::Broken(reason.into())),
        word if word.starts_with("content_filter") => Some(Ending::Refused(reason.into())),
        _ => None,
    };
    let reason = text(choice, "finish_reason");
    // OpenRouter gives the provider's own word beside its translation, which may be a plain "stop".
    let native = classify(text(choice, "native_finish_reason"));
    let native = native.filter(|ending| matches!(ending, Ending::Refused(_) | Ending::Broken(_) | Ending::ContextFull));
    native.or_else(|| classify(reason)).unwrap_or_else(|| Ending::Broken(reason.into()))
}
