//! What a model said and why it stopped, whichever API it came by.

use ripieno_core::Json;
use ripieno_machine::ledger::Usage;

use super::{
    Content, Message, Origin, ToolCall, chat,
    message::{Reasoning, Role},
    messages, responses,
    thoughts::{says, without_thoughts},
};
use crate::gateway::Dialect;

pub struct Reply {
    /// Ready to be the next message of the conversation. Its text has no thoughts.
    pub message: Message,
    pub ending: Ending,
    pub usage: Usage,
    /// Whether reasoning took some of the cap.
    pub has_reasoned: bool,
}

#[derive(Clone, PartialEq)]
pub enum Ending {
    Stop,
    ToolCalls,
    /// The cap on output was reached.
    Length,
    ContextFull,
    /// By the model or by a filter, with the provider's words for it.
    Refused(String),
    /// Any ending that is not known to be good, with the provider's word for it, which is empty if it gave none.
    Broken(String),
}

impl Ending {
    /// In OpenAI's words.
    pub fn finish_reason(&self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::ToolCalls => "tool_calls",
            Self::Length | Self::ContextFull => "length",
            Self::Refused(_) => "content_filter",
            Self::Broken(_) => "error",
        }
    }
}

/// A model's turn, as an adapter reads it.
#[derive(Default)]
pub(super) struct Turn {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    /// Empty unless the model declined in a field of its own.
    pub refusal: String,
    pub has_reasoned: bool,
    /// The turn as the provider sent it, if it needs that back. Otherwise empty.
    pub items: Vec<Json>,
}

impl Turn {
    /// Whether a message still says what this turn did, or its caller has edited it.
    pub fn matches(&self, message: &Message) -> bool {
        // A caller's JSON library may have written the turn out again, with its own spacing and escapes.
        let value = |call: &ToolCall| serde_json::from_str::<serde_json::Value>(&call.arguments).ok();
        let is_same = |(a, b): (&ToolCall, &ToolCall)| {
            a.id == b.id
                && a.name == b.name
                && (a.arguments == b.arguments || value(a).is_some_and(|a| Some(a) == value(b)))
        };
        says(&self.text, &message.content.text())
            && self.tool_calls.len() == message.tool_calls.len()
            && self.tool_calls.iter().zip(&message.tool_calls).all(is_same)
    }
}

/// The API is known by the reply's shape, as a recorded reply does not say which it came by.
fn dialect_of(body: &Json) -> Dialect {
    let has = |key| body.get(key).is_some_and(|value| value.as_list().is_some());
    match () {
        () if has("choices") => Dialect::Chat,
        () if has("output") => Dialect::Responses,
        () if has("content") => Dialect::Messages,
        () => Dialect::Chat,
    }
}

fn read_turn(body: &Json) -> (Turn, Ending) {
    match dialect_of(body) {
        Dialect::Responses => responses::read(body),
        Dialect::Messages => messages::read(body),
        _ => chat::read(body),
    }
}

/// Whether the model wrote or reasoned at all in a whole reply.
pub fn has_output(body: &Json) -> bool {
    let (turn, _) = read_turn(body);
    turn.has_reasoned || !turn.text.is_empty() || !turn.tool_calls.is_empty()
}

/// A string with half of a surrogate pair cannot be read, and would pass for an empty one.
fn has_half_character(body: &Json) -> bool {
    ["\\ud", "\\uD"].iter().any(|escape| body.text().contains(escape))
        && serde_json::from_str::<serde_json::Value>(body.text()).is_err()
}

impl Reply {
    pub fn read(body: &Json, origin: Origin, usage: Usage, may_reason_in_tags: bool) -> Self {
        let (dialect, (turn, ending)) = (dialect_of(body), read_turn(body));
        let Turn { text, tool_calls, refusal, has_reasoned, items } = turn;
        let ending = match ending {
            _ if has_half_character(body) => Ending::Broken("text with half of a character".into()),
            _ if !refusal.is_empty() => Ending::Refused(format!("refusal: {refusal}")),
            Ending::Stop if !tool_calls.is_empty() => Ending::ToolCalls,
            Ending::ToolCalls if tool_calls.is_empty() => Ending::Broken("tool_calls, without any call".into()),
            ending => ending,
        };
        // Reasoning that came in a field of its own has already been taken out of the text.
        let said = if may_reason_in_tags && !has_reasoned { without_thoughts(&text) } else { &text };
        let content = if said.is_empty() && !tool_calls.is_empty() {
            Content::Other(Json::null())
        } else {
            Content::Text(said.into())
        };
        let reasoning = (!items.is_empty()).then_some(Reasoning { origin, dialect, items });
        Self {
            message: Message { tool_calls, reasoning, ..Message::new(Role::Assistant, content) },
            ending,
            usage,
            has_reasoned: has_reasoned || usage.reasoning > 0 || said.len() < text.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.message.tool_calls.is_empty() && self.message.content.text().is_empty()
    }

    /// For a caller that asked for JSON. Where the provider has no such mode, a model may put it in a code fence.
    pub fn remove_fence(&mut self) {
        let text = self.message.content.text();
        let inner = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        let inner = inner.map(|inner| inner.trim_start_matches(|c: char| c.is_ascii_alphabetic()).trim());
        if let Some(inner) = inner.filter(|inner| Json::parse((*inner).into()).is_ok()) {
            self.message.content = Content::Text(inner.into());
        }
    }
}
