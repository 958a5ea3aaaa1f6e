//! An upper bound on a request's input tokens. Every field counts, known or not, as any may reach the prompt.

use indexmap::IndexMap;

use super::catalog::Model;
use crate::types::{Json, Shape, shorten};

/// For the punctuation and role markers round each key and value. A message has five, and templates use fewer.
const TOKENS_A_NODE: i64 = 3;
/// Providers explain tools to the model in a prompt of their own.
const TOOL_PROMPT_TOKENS: i64 = 600;
/// A tool that the caller runs, but whose description the provider supplies.
const STOCK_TOOL_TOKENS: i64 = 1500;
const STOCK_TOOLS: [&str; 6] = ["bash_", "text_editor_", "computer_2", "memory_", "local_shell", "apply_patch"];
const SETTINGS: [&str; 9] = [
    "model",
    "stream",
    "stream_options",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "n",
    "temperature",
    "top_p",
];

#[derive(Clone, Copy, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Tokenizer {
    #[strum(serialize = "o200k_base")]
    O200k,
    #[strum(serialize = "cl100k_base")]
    Cl100k,
}

impl Tokenizer {
    pub fn of_model(name: &str) -> Option<Self> {
        use tiktoken_rs::tokenizer::{Tokenizer as Known, get_tokenizer};
        match get_tokenizer(name)? {
            Known::O200kBase | Known::O200kHarmony => Some(Self::O200k),
            Known::Cl100kBase => Some(Self::Cl100k),
            _ => None,
        }
    }

    /// In pieces, as the cost of one long word grows with its square. A cut can hide a few tokens, which are added.
    fn count(self, mut text: &str) -> usize {
        let encoder = match self {
            Self::O200k => tiktoken_rs::o200k_base_singleton(),
            Self::Cl100k => tiktoken_rs::cl100k_base_singleton(),
        };
        let mut count = 0;
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(1024));
            count += encoder.encode_ordinary(piece).len() + if rest.is_empty() { 0 } else { 8 };
            text = rest;
        }
        count
    }
}

struct Counter<'a> {
    model: &'a Model,
    unbounded: &'a mut Option<String>,
    /// The provider adds input that the request does not show.
    hidden_input: bool,
}

/// If there is no bound, `unbounded` says why, and the count is of what can be seen.
pub fn input_tokens(fields: &IndexMap<String, Json>, model: &Model, unbounded: &mut Option<String>) -> i64 {
    let mut counter = Counter { model, unbounded, hidden_input: false };
    let mut total = model.overhead_tokens;
    for (key, value) in fields.iter().filter(|(key, value)| !value.is_null() && !SETTINGS.contains(&key.as_str())) {
        total += match key.as_str() {
            "messages" | "input" | "system" => counter.value(value, true),
            "tools" | "functions" => counter.tools(value),
            "previous_response_id" | "conversation" | "prompt" => counter.hidden(key) + counter.value(value, false),
            "web_search_options" | "mcp_servers" | "container" | "enable_search" if value.text() != "false" => {
                counter.refuse(format!("{key} has the provider run tools"))
            }
            _ => counter.value(value, false),
        };
    }
    if counter.hidden_input { total.max(model.context_tokens.unwrap_or(0)) } else { total }
}

impl Counter<'_> {
    fn refuse(&mut self, why: String) -> i64 {
        self.unbounded.get_or_insert(why);
        0
    }

    fn hidden(&mut self, what: &str) -> i64 {
        self.hidden_input = true;
        match self.model.context_tokens {
            Some(_) => 0,
            None => self.refuse(format!(
                "{what} names input that the provider keeps, and model {:?} has no context_tokens",
                self.model.name
            )),
        }
    }

    /// No tokenizer makes more than one token of a byte.
    fn text(&self, text: &str) -> i64 {
        self.model.tokenizer.map_or(text.len(), |tokenizer| tokenizer.count(text)) as i64
    }

    fn tools(&mut self, tools: &Json) -> i64 {
        let Some(list) = tools.as_list().filter(|list| !list.is_empty()) else { return self.value(tools, false) };
        // Twice, as templates write tools out as JSON again, with their own indentation and escapes.
        let mut total = TOOL_PROMPT_TOKENS + 2 * self.value(tools, false);
        for kind in list
            .iter()
            .filter_map(|tool| tool.get("type")?.as_str())
            .filter(|kind| !matches!(*kind, "function" | "custom"))
        {
            let is_stock = STOCK_TOOLS.iter().any(|stock| kind.starts_with(stock));
            total += if is_stock {
                STOCK_TOOL_TOKENS
            } else {
                self.refuse(format!("the tool {:?} is run by the provider", shorten(kind, 64)))
            };
        }
        total
    }

    /// `in_content` is false inside schemas and tools' arguments, where `"type": "image"` is only text.
    fn value(&mut self, value: &Json, in_content: bool) -> i64 {
        TOKENS_A_NODE
            + match value.shape() {
                Shape::Text(text) => self.text(text),
                Shape::List(items) => items.iter().map(|item| self.value(item, in_content)).sum(),
                Shape::Map(entries) => match in_content.then(|| self.media(value)).flatten() {
                    Some(tokens) => tokens,
                    None => entries
                        .iter()
                        .map(|(key, part)| {
                            self.text(key)
                                + self
                                    .value(part, in_content && matches!(key.as_str(), "content" | "output" | "source"))
                        })
                        .sum(),
                },
                _ => value.size() as i64,
            }
    }

    /// What to hold for a part whose size in tokens does not follow from its text.
    fn media(&mut self, part: &Json) -> Option<i64> {
        let has = |key| part.get(key).is_some_and(|value| !value.is_null());
        if part.get("audio").is_some_and(|audio| audio.get("id").is_some()) {
            return Some(self.hidden("a message's audio"));
        }
        // A reference may leave out its type.
        if has("id") && !has("type") && !has("role") {
            return Some(self.hidden("item_reference"));
        }
        let kind = part.get("type")?.as_str()?;
        let source = part.get("source").and_then(|source| source.get("type")?.as_str());
        match kind {
            "image_url" | "input_image" | "image" | "computer_screenshot" => Some(self.model.image_tokens),
            "document" if matches!(source, Some("text" | "content")) => None,
            "file" | "input_file" | "document" | "input_audio" | "audio_url" | "video" | "video_url" => {
                let why = || {
                    format!(
                        "a part of type {kind:?} has no known size, as model {:?} has no file_tokens",
                        self.model.name
                    )
                };
                Some(self.model.file_tokens.unwrap_or_else(|| self.refuse(why())))
            }
            "item_reference" => Some(self.hidden(kind)),
            "reasoning" if has("id") && !has("encrypted_content") => {
                Some(self.hidden("a reasoning item without encrypted_content"))
            }
            _ => None,
        }
    }
}
