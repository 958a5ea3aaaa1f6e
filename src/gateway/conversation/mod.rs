//! One model of a conversation, with an adapter for each API. Pure, and deterministic: the same conversation is always
//! the same request.
//!
//! Prompt agents and `ctx.chat` give a conversation in the shape of OpenAI's chat API, and it is recorded in that shape.
//! It is written out for each model that is tried, so a fallback may speak another API.

mod adjustment;
mod chat;
mod fields;
mod message;
mod messages;
mod reply;
mod responses;
mod schema;
mod thoughts;

use std::collections::{HashMap, HashSet};

use ripieno_core::{Code, Digest, Error, Json};

use self::fields::Fields;
pub use self::{
    adjustment::Adjustment,
    message::{Content, Message, Origin, Part, ToolCall},
    reply::{Ending, Reply, has_output},
    thoughts::ThoughtFilter,
};
use super::Dialect;

/// Options that only chat completions has, each with the value that asks for nothing. That value is left out elsewhere.
const CHAT_DEFAULTS: [(&str, &str); 6] = [
    ("n", "1"),
    ("frequency_penalty", "0"),
    ("presence_penalty", "0"),
    ("logprobs", "false"),
    ("logit_bias", "{}"),
    ("stop", "[]"),
];

#[derive(Clone)]
pub struct Conversation {
    messages: Vec<Message>,
    /// Every other field of the request, by its name in OpenAI's chat API. An adapter passes on those that it cannot
    /// translate, so that the provider names them and none is dropped unseen.
    options: Fields,
}

/// Which APIs a model's provider serves.
#[derive(Clone, Copy)]
pub enum Apis {
    Chat,
    ChatAndResponses,
    Messages,
}

/// The model that a conversation is written for.
pub struct Target<'a> {
    pub origin: Origin,
    pub apis: Apis,
    /// The cap of a request that sets none.
    pub default_cap: i64,
    pub adjustments: &'a [Adjustment],
}

impl Target<'_> {
    fn needs(&self, adjustment: Adjustment) -> bool {
        self.adjustments.contains(&adjustment)
    }
}

/// A request in a provider's own API.
pub struct Written {
    pub dialect: Dialect,
    pub body: Json,
}

impl Conversation {
    pub fn read(request: &Json) -> Result<Self, Error> {
        let mut options = Fields::of(&request.without_nulls());
        let messages = options.take("messages").unwrap_or_else(Json::null);
        let messages = messages.as_list().ok_or_else(|| Code::InvalidArgument.error("messages must be a list"))?;
        let read =
            |(index, message)| Message::read(message).map_err(|error| error.within(format!("messages[{index}]")));
        Ok(Self { messages: messages.iter().enumerate().map(read).collect::<Result<_, _>>()?, options })
    }

    pub fn write(mut self, target: &Target) -> Written {
        for adjustment in target.adjustments {
            if let Adjustment::Without(option) = adjustment {
                self.options.take(option);
            }
        }
        if let Some(tools) = self.options.get("tools").filter(|_| target.needs(Adjustment::ArrayItems)) {
            let tools = schema::with_items(tools);
            self.options.set("tools", tools);
        }
        let is_welcome = !target.needs(Adjustment::WithoutReasoning);
        for message in &mut self.messages {
            message.reasoning.take_if(|reasoning| !is_welcome || reasoning.origin != target.origin);
        }
        let dialect = self.choose_dialect(target);
        for message in &mut self.messages {
            message.reasoning.take_if(|reasoning| reasoning.dialect != dialect);
        }
        let body = match dialect {
            Dialect::Messages => messages::write(self.without_chat_defaults(), target),
            Dialect::Responses => responses::write(self.without_chat_defaults(), target),
            _ => chat::write(self, target),
        };
        Written { dialect, body }
    }

    /// OpenAI's reasoning models take tools only in Responses. Chat completions has the options that callers write.
    fn choose_dialect(&self, target: &Target) -> Dialect {
        match target.apis {
            Apis::Messages => Dialect::Messages,
            _ if target.needs(Adjustment::UseResponses) => Dialect::Responses,
            Apis::ChatAndResponses if responses::suits(self, target) => Dialect::Responses,
            Apis::Chat | Apis::ChatAndResponses => Dialect::Chat,
        }
    }

    /// Whether the option is given, with a value that has an effect.
    fn asks_for(&self, option: &str) -> bool {
        let given = self.options.get(option).map(|value| value.text().trim_end_matches(".0"));
        given.is_some_and(|value| !CHAT_DEFAULTS.contains(&(option, value)))
    }

    fn without_chat_defaults(mut self) -> Self {
        for (option, _) in CHAT_DEFAULTS {
            if !self.asks_for(option) {
                self.options.take(option);
            }
        }
        self.options.take("stream_options");
        self
    }

    fn cap(&self, target: &Target) -> i64 {
        given_cap(&self.options.json()).unwrap_or(target.default_cap)
    }

    /// Replaces the ids of tool calls, which may be another provider's, where `is_valid` refuses them. It is given each
    /// id, and whether an earlier call has it too. A message that goes back with its reasoning is left unchanged.
    fn replace_call_ids(&mut self, is_valid: impl Fn(&str, bool) -> bool) {
        let (mut seen, mut replaced) = (HashSet::new(), HashMap::new());
        for (index, message) in self.messages.iter_mut().enumerate() {
            if !message.tool_calls.is_empty() {
                replaced.clear();
            }
            for call in &mut message.tool_calls {
                let is_repeated = !seen.insert(call.id.clone());
                if message.reasoning.is_none() && !is_valid(&call.id, is_repeated) {
                    let id = derived_id(call.id.as_bytes(), index);
                    replaced.insert(std::mem::replace(&mut call.id, id.clone()), id);
                }
            }
            if let Some(id) = message.tool_call_id.as_ref().and_then(|id| replaced.get(id)) {
                message.tool_call_id = Some(id.clone());
            }
        }
    }
}

/// The cap that a conversation's request sets, if it does.
pub fn given_cap(request: &Json) -> Option<i64> {
    let caps = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
    caps.into_iter().filter_map(|key| request.get(key)?.as_i64()).min()
}

/// An id for a tool call that every provider takes. Mistral's rule is the narrowest: nine letters and digits.
fn derived_id(seed: &[u8], index: usize) -> String {
    Digest::of(&[seed, &(index as u64).to_le_bytes()]).to_string()[..9].into()
}
