//! The messages that a prompt agent's model is sent, and keeping them within its context budget. Pure.

use ripieno_core::{Code, Error, Json, object, shorten};

use super::readable::readable;

/// What an image or other medium is taken to cost.
const MEDIUM_TOKENS: u64 = 1000;
/// What is left of each of the newest results, when a budget cannot pay for them whole.
const SHORT_RESULT_BYTES: usize = 200;
const LAST_TURN: &str = "You can call no more tools. Give your final answer now, with what you have. \
                         Where it allows, say what you could not finish.";

pub struct History {
    system: String,
    turns: Vec<Turn>,
    dropped: usize,
    /// Of the turns that were dropped.
    summary: Option<String>,
    is_last_turn: bool,
}

/// What was dropped to make room.
pub struct Trimmed {
    /// The messages of each turn, oldest first.
    pub turns: Vec<Vec<Json>>,
    pub tokens_before: u64,
}

/// Messages that stay or go together, such as a call of tools and their results.
struct Turn {
    messages: Vec<Json>,
    tokens: u64,
    is_pinned: bool,
    is_example: bool,
}

/// On the high side for common tokenizers: three ASCII characters a token, and two tokens a Chinese one.
pub fn tokens(text: &str) -> u64 {
    text.bytes().map(|byte| if byte.is_ascii() { 1 } else { 2 }).sum::<u64>().div_ceil(3)
}

fn message_tokens(message: &Json) -> u64 {
    let parts = message.get("content").and_then(Json::as_list).into_iter().flatten();
    let media = parts.filter(|part| part.get("text").is_none());
    media.fold(tokens(message.text()), |total, medium| total.saturating_sub(tokens(medium.text())) + MEDIUM_TOKENS)
}

pub fn role(message: &Json) -> &str {
    message.get("role").and_then(Json::as_str).unwrap_or_default()
}

fn is_system(message: &Json) -> bool {
    matches!(role(message), "system" | "developer")
}

/// A note goes inside a message, as some providers refuse a user's message after a tool's, or after another user's.
pub fn with_note(message: &Json, note: &str) -> Json {
    let content = message.get("content");
    with_content(
        message,
        &match content.and_then(Json::as_list) {
            Some(parts) => Json::list(parts.iter().chain([&object! {"type": "text", "text": format!("[{note}]")}])),
            None => Json::of(&format!("{}\n\n[{note}]", content.and_then(Json::as_str).unwrap_or_default())),
        },
    )
}

fn with_content(message: &Json, content: &Json) -> Json {
    let others = message.as_map().into_iter().flatten().filter(|(key, _)| *key != "content");
    Json::map(others.map(|(key, value)| (key.as_str(), value)).chain([("content", content)]))
}

/// A message's content as text, in which other media are only mentioned.
pub fn text(message: &Json) -> String {
    let Some(content) = message.get("content") else { return String::new() };
    let part = |part: &Json| part.get("text").and_then(Json::as_str).unwrap_or("[an image or a file]").to_owned();
    match content.as_list() {
        Some(parts) => Vec::from_iter(parts.iter().map(part)).join("\n"),
        None => content.as_str().unwrap_or_default().into(),
    }
}

impl History {
    pub fn new(system: impl Iterator<Item = String>, input: &Json) -> Self {
        let system = system.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n");
        let mut this = Self { system, turns: Vec::new(), dropped: 0, summary: None, is_last_turn: false };
        let given = input.get("messages").filter(|messages| {
            input.count() == Some(1) && messages.elements().all(|message| !role(&message).is_empty())
        });
        let given = given.and_then(Json::as_list).filter(|messages| !messages.is_empty());
        let alone = [object! {"role": "user", "content": readable(input)}];
        for turn in given
            .unwrap_or(&alone)
            .chunk_by(|before, next| role(next) != "user" && !is_system(before) && !is_system(next))
        {
            this.push(turn.to_vec(), turn.iter().any(is_system));
        }
        if let Some(question) = this.turns.last_mut() {
            question.is_pinned = true;
        }
        this
    }

    fn push(&mut self, messages: Vec<Json>, is_pinned: bool) {
        self.turns.push(Turn {
            tokens: messages.iter().map(message_tokens).sum(),
            messages,
            is_pinned,
            is_example: false,
        });
    }

    /// They come before the input, after any system messages that it starts with, and are never dropped.
    pub fn add_examples(&mut self, messages: Vec<Json>) {
        if !messages.is_empty() {
            let place = self.turns.iter().take_while(|turn| turn.messages.iter().any(is_system)).count();
            self.push(messages, true);
            self.turns[place..].rotate_right(1);
            self.turns[place].is_example = true;
        }
    }

    pub fn add_turn(&mut self, messages: Vec<Json>) {
        self.push(messages, false);
    }

    pub fn add_feedback(&mut self, feedback: &Json) {
        let part = |issue: &Json, key| issue.get(key).map(readable).unwrap_or_default().into_owned();
        let issues = feedback.get("issues").and_then(Json::as_list).into_iter().flatten();
        let issues: String =
            issues.map(|issue| format!("\n- {}: {}", part(issue, "item"), part(issue, "detail"))).collect();
        let earlier =
            feedback.get("output").map(readable).filter(|text| !text.is_empty()).unwrap_or("(nothing)".into());
        let request = format!("That answer was sent back:{issues}\nGive the whole answer again, mended.");
        self.push(
            vec![object! {"role": "assistant", "content": earlier}, object! {"role": "user", "content": request}],
            true,
        );
    }

    /// Asks for what was just said again, in the form that it should have had.
    pub fn add_reminder(&mut self, said: Json) {
        let request = "Give that answer as JSON alone, which fits the schema.";
        self.add_turn(vec![said, object! {"role": "user", "content": request}]);
    }

    fn system(&self) -> Option<Json> {
        let notice = if self.dropped > 0 { "\n\nSome earlier turns have been left out, for room." } else { "" };
        let content = format!("{}{notice}", self.system);
        (!content.is_empty()).then(|| object! {"role": "system", "content": content.trim_start()})
    }

    /// Tells the model, in the newest result, that it must answer now.
    pub fn begin_last_turn(&mut self) {
        self.is_last_turn = true;
    }

    /// False if there was nothing to cut.
    pub fn cut_newest_results(&mut self) -> bool {
        let Some(Turn { messages, is_pinned, tokens, .. }) = self.turns.pop() else { return false };
        let cut = |message: Json| match role(&message) {
            "tool" => with_content(&message, &Json::of(&shorten(&text(&message), SHORT_RESULT_BYTES))),
            _ => message,
        };
        self.push(messages.into_iter().map(cut).collect(), is_pinned);
        self.turns.last().is_some_and(|turn| turn.tokens < tokens)
    }

    /// What the agent was asked, with any feedback.
    pub fn pinned(&self) -> impl Iterator<Item = &Json> {
        self.turns.iter().filter(|turn| turn.is_pinned && !turn.is_example).flat_map(|turn| &turn.messages)
    }

    pub fn take_summary(&mut self) -> Option<String> {
        self.summary.take()
    }

    /// It is cut to about so many tokens.
    pub fn set_summary(&mut self, summary: &str, most_tokens: u64) {
        let mut summary = summary.to_owned();
        while tokens(Json::of(&summary).text()) > most_tokens && !summary.is_empty() {
            summary.truncate(summary.floor_char_boundary(summary.len() * 9 / 10));
        }
        self.summary = Some(summary).filter(|summary| !summary.is_empty());
    }

    /// The summary retells what tools and users have said, so it must not have the authority of the system message.
    fn summary_note(&self) -> Option<String> {
        self.summary.as_ref().map(|summary| format!("A summary of the turns that were left out: {summary}"))
    }

    pub fn messages(&self) -> Json {
        let mut messages = Vec::from_iter(self.system());
        let mut summary = self.summary_note();
        for turn in &self.turns {
            for message in &turn.messages {
                let note = summary.take_if(|_| !turn.is_example && role(message) == "user");
                messages.push(note.map_or_else(|| message.clone(), |note| with_note(message, &note)));
            }
        }
        if let Some(last) = messages.last_mut().filter(|_| self.is_last_turn) {
            *last = with_note(last, LAST_TURN);
        }
        Json::list(&messages)
    }

    /// About how many tokens a request has.
    pub fn size(&self, tools: Option<&Json>) -> u64 {
        let summary = self.summary_note().map(|note| Json::of(&note));
        let fixed = self.system().iter().chain(&summary).chain(tools).map(|part| tokens(part.text())).sum::<u64>();
        fixed + self.turns.iter().map(|turn| turn.tokens).sum::<u64>()
    }

    /// If it is over `budget`, drops the oldest turns until it is within `target`, but never the input, feedback or the
    /// newest. A summary gives way to those.
    pub fn fit(&mut self, budget: u32, target: u32, tools: Option<&Json>) -> Result<Option<Trimmed>, Error> {
        let (tokens_before, had_dropped, newest) = (self.size(tools), self.dropped, self.turns.len().saturating_sub(1));
        if tokens_before <= budget.into() {
            return Ok(None);
        }
        // So that the notice is counted.
        self.dropped += 1;
        let (mut total, mut turns) = (self.size(tools), Vec::new());
        for (place, turn) in std::mem::take(&mut self.turns).into_iter().enumerate() {
            if total <= target.into() || turn.is_pinned || place == newest {
                self.turns.push(turn);
            } else {
                total -= turn.tokens;
                turns.push(turn.messages);
            }
        }
        self.dropped = had_dropped + turns.len();
        let total = total - self.summary_note().map_or(0, |note| tokens(Json::of(&note).text()));
        if total > budget.into() {
            let message = format!(
                "the prompt, tools, input and newest turn alone come to about {total} tokens, over context_tokens ({budget})"
            );
            return Err(Code::LimitExceeded.error(message));
        }
        Ok(Some(Trimmed { turns, tokens_before }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn trimming_keeps_the_input_the_newest_turn_and_each_call_with_its_result(sizes in prop::collection::vec(0..150usize, 1..20), budget in 450..900u32) {
            let mut history = History::new(["Be brief.".to_owned()].into_iter(), &Json::of("问题"));
            for (id, size) in sizes.iter().enumerate() {
                history.add_turn(vec![object! {"role": "assistant", "id": id}, object! {"role": "tool", "id": id, "content": "字".repeat(*size)}]);
                history.fit(budget, budget, None).unwrap();
                let messages = history.messages();
                let [_, input, turns @ ..] = messages.as_list().unwrap() else { panic!() };
                prop_assert!(messages.as_list().unwrap().iter().map(message_tokens).sum::<u64>() <= budget.into());
                prop_assert_eq!(input.get("content").unwrap().as_str(), Some("问题"));
                let ids: Vec<i64> = turns.iter().map(|message| message.get("id").unwrap().as_i64().unwrap()).collect();
                prop_assert_eq!(&ids, &(ids[0]..=id as i64).flat_map(|id| [id, id]).collect::<Vec<_>>());
            }
        }
    }
}
