//! Reasoning that a model writes into its text, between tags.

use serde_json::value::RawValue;

struct Tags {
    open: &'static str,
    close: &'static str,
}

/// Only those of chat templates. Tags that prompts often ask for, such as `<thinking>`, are the caller's own.
static TAGS: [Tags; 4] = [
    Tags { open: "<think>", close: "</think>" },
    Tags { open: "[THINK]", close: "[/THINK]" },
    Tags { open: "◁think▷", close: "◁/think▷" },
    Tags { open: "<seed:think>", close: "</seed:think>" },
];

/// What follows the leading thoughts. Those that never close leave nothing.
pub fn without_thoughts(mut text: &str) -> &str {
    // Only those that the model used, so that the text is read about once however many blocks it has.
    let used = TAGS.iter().filter(|tags| text.contains(tags.close) || text.trim_start().starts_with(tags.open));
    for tags in used.collect::<Vec<_>>() {
        while let Some(rest) = after_block(text, tags) {
            text = rest.trim_start();
        }
    }
    text
}

/// Whether `said` is the text, with or without its thoughts.
pub fn says(text: &str, said: &str) -> bool {
    text == said || without_thoughts(text) == said
}

/// Some chat templates open the block themselves, so that the reply has only its end.
fn after_block<'a>(text: &'a str, tags: &Tags) -> Option<&'a str> {
    if let Some(thinking) = text.trim_start().strip_prefix(tags.open) {
        return Some(thinking.split_once(tags.close).map_or("", |(_, rest)| rest));
    }
    let (lead, rest) = text.split_once(tags.close)?;
    let is_alone_on_line = lead.ends_with('\n') && rest.starts_with(['\r', '\n']);
    let is_quoted = ['`', '"', '\''].into_iter().any(|quote| lead.ends_with(quote) && rest.starts_with(quote));
    let is_in_fence = lead.matches("```").count() % 2 == 1;
    let is_in_json = || text.starts_with(['{', '[', '"']) && serde_json::from_str::<&RawValue>(text).is_ok();
    let is_mention = lead.contains(tags.open) || !is_alone_on_line && (is_quoted || is_in_fence || is_in_json());
    (!is_mention).then_some(rest)
}

/// Keeps leading thoughts out of streamed text. Those without an opening tag cannot be told from the answer in time.
#[derive(Default)]
pub struct ThoughtFilter {
    pending: String,
    state: State,
    has_thought: bool,
}

#[derive(Default)]
enum State {
    #[default]
    Undecided,
    Thinking(&'static Tags),
    Answering,
}

impl ThoughtFilter {
    /// From now on all text is shown.
    pub fn turn_off(&mut self) {
        self.state = State::Answering;
    }

    /// Takes the next piece of text, and returns what can be shown.
    pub fn push(&mut self, piece: &str) -> String {
        self.pending.push_str(piece);
        loop {
            match self.state {
                State::Answering => return std::mem::take(&mut self.pending),
                State::Thinking(tags) => {
                    let Some(end) = self.pending.find(tags.close) else {
                        let unneeded = self.pending.len().saturating_sub(tags.close.len());
                        self.pending.drain(..self.pending.floor_char_boundary(unneeded));
                        return String::new();
                    };
                    self.pending.drain(..end + tags.close.len());
                    (self.state, self.has_thought) = (State::Undecided, true);
                }
                State::Undecided => {
                    if self.has_thought {
                        self.pending.drain(..self.pending.len() - self.pending.trim_start().len());
                    }
                    let start = self.pending.trim_start();
                    self.state = match TAGS.iter().find(|tags| start.starts_with(tags.open)) {
                        Some(tags) => State::Thinking(tags),
                        None if TAGS.iter().any(|tags| tags.open.starts_with(start)) => return String::new(),
                        None => State::Answering,
                    };
                }
            }
        }
    }

    /// What was held back in case it began a tag.
    pub fn finish(self) -> String {
        if matches!(self.state, State::Undecided) { self.pending } else { String::new() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn a_stream_shows_the_answer_alone_however_it_is_cut(
            thoughts in prop::collection::vec("[a你</ \n]{0,12}", 0..3),
            answer in "([a你<][a你< \n]{0,8})?",
            piece in 1..9usize,
        ) {
            let text = thoughts.iter().map(|thought| format!(" <think>{thought}</think>\n")).collect::<String>() + &answer;
            let (mut filter, characters) = (ThoughtFilter::default(), text.chars().collect::<Vec<_>>());
            let shown: String = characters.chunks(piece).map(|piece| filter.push(&String::from_iter(piece))).collect();
            prop_assert_eq!(shown + &filter.finish(), answer.as_str());
            prop_assert_eq!(without_thoughts(&text), answer.as_str());
        }
    }
}
