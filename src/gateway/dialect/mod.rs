//! The shapes of providers' APIs. Pure: it reads and writes JSON, and does nothing with it.

mod assembly;
mod choice;
mod merge;
mod restream;

pub use assembly::{Assembly, Heard};
pub use restream::restream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Chat,
    Responses,
    Embeddings,
    /// Anthropic's.
    Messages,
}

impl Dialect {
    pub const ALL: [Dialect; 4] = [Dialect::Chat, Dialect::Responses, Dialect::Embeddings, Dialect::Messages];

    /// Below `/v1/`.
    pub fn path(self) -> &'static str {
        match self {
            Dialect::Chat => "chat/completions",
            Dialect::Responses => "responses",
            Dialect::Embeddings => "embeddings",
            Dialect::Messages => "messages",
        }
    }
}

/// One server-sent event.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StreamEvent {
    /// Empty if it has none.
    pub name: String,
    pub data: String,
    /// What it adds to the reply's text.
    pub text: String,
}

#[cfg(test)]
mod tests {
    use ripieno_core::Json;
    use ripieno_machine::ledger::Usage;
    use serde_json::{Value, json};

    use super::*;
    use crate::gateway::usage::total as usage;

    #[test]
    fn a_reply_streamed_again_is_put_together_as_it_was() {
        let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}});
        let message = json!({"role": "assistant", "content": "你好", "tool_calls": [call]});
        let blocks =
            json!([{"type": "text", "text": "你好"}, {"type": "tool_use", "id": "c", "name": "f", "input": {"n": 1}}]);
        let item = json!({"type": "message", "id": "m", "content": [{"type": "output_text", "text": "你好"}]});
        for (dialect, reply) in [
            (
                Dialect::Chat,
                json!({"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}),
            ),
            (
                Dialect::Messages,
                json!({"type": "message", "content": blocks, "stop_reason": "tool_use", "stop_sequence": null, "usage": {"input_tokens": 3, "output_tokens": 2}}),
            ),
            (
                Dialect::Responses,
                json!({"object": "response", "status": "completed", "output": [item], "usage": {"input_tokens": 3, "output_tokens": 2}}),
            ),
        ] {
            let (mut assembly, mut text) = (Assembly::new(dialect, false), String::new());
            for frame in restream(&Json::of(&reply), true) {
                if let Heard::StreamEvent(frame) = assembly.push(frame.name, frame.data) {
                    text += &frame.text;
                }
            }
            let whole = assembly.finish(true).unwrap();
            assert_eq!((serde_json::from_str::<Value>(&whole).unwrap(), text.as_str()), (reply, "你好"));
            assert_eq!(usage(&Json::parse(whole).unwrap()), Some(Usage { input: 3, output: 2, ..Usage::default() }));
        }
    }

    #[test]
    fn a_count_that_is_partial_zero_or_negative_is_not_believed() {
        for count in [
            json!(null),
            json!({"prompt_tokens": 5}),
            json!({"prompt_tokens": 0, "completion_tokens": 0}),
            json!({"prompt_tokens": 5, "completion_tokens": -9}),
        ] {
            assert_eq!(usage(&Json::of(&json!({"usage": count}))), None);
        }
    }
}
