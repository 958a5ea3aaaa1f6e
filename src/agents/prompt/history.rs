//! The messages that a prompt agent's model is sent, and keeping them within its context budget. Pure.

use ripieno_core::{Code, Error, Json, object};

use super::readable::readable;

/// What an image or other medium is taken to cost.
const MEDIUM_TOKENS: u64 = 1000;

pub struct History {
    system: String,
    turns: Vec<Turn>,
    dropped: usize,
}

/// Messages that stay or go together, such as a call of tools and their results.
struct Turn {
    messages: Vec<Json>,
    tokens: u64,
    is_pinned: bool,
}

/// On the high side for common tokenizers: three ASCII characters a token, and two tokens a Chinese one.
fn tokens(text: &str) -> u64 {
    text.bytes().map(|byte| if byte.is_ascii() { 1 } else { 2 }).sum::<u64>().div_ceil(3)
}

fn message_tokens(message: &Json) -> u64 {
    let parts = message.get("content").and_then(Json::as_list).into_iter().flatten();
    let media = parts.filter(|part| part.get("text").is_none());
    media.fold(tokens(message.text()), |total, medium| total.saturating_sub(tokens(medium.text())) + MEDIUM_TOKENS)
}

fn role(message: &Json) -> &str {
    message.get("role").and_then(Json::as_str).unwrap_or_default()
}

fn is_system(message: &Json) -> bool {
    matches!(role(message), "system" | "developer")
}

impl History {
    pub fn new(system: impl Iterator<Item = String>, input: &Json) -> Self {
        let system = system.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n");
        let mut this = Self { system, turns: Vec::new(), dropped: 0 };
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
        self.turns.push(Turn { tokens: messages.iter().map(message_tokens).sum(), messages, is_pinned });
    }

    /// They come before the input, after any system messages that it starts with, and are never dropped.
    pub fn add_examples(&mut self, messages: Vec<Json>) {
        if !messages.is_empty() {
            let place = self.turns.iter().take_while(|turn| turn.messages.iter().any(is_system)).count();
            self.push(messages, true);
            self.turns[place..].rotate_right(1);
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

    pub fn messages(&self) -> Json {
        Json::list(self.system().iter().chain(self.turns.iter().flat_map(|turn| &turn.messages)))
    }

    /// Drops the oldest turns, but never the input, feedback or the newest. Says what it dropped, if anything.
    pub fn fit(&mut self, budget: u32, tools: Option<&Json>) -> Result<Option<Json>, Error> {
        let size = |this: &Self| {
            let fixed = this.system().iter().chain(tools).map(|part| tokens(part.text())).sum::<u64>();
            fixed + this.turns.iter().map(|turn| turn.tokens).sum::<u64>()
        };
        let (before, had_dropped, newest) = (size(self), self.dropped, self.turns.len().saturating_sub(1));
        if before <= budget.into() {
            return Ok(None);
        }
        // So that the notice is counted.
        self.dropped += 1;
        let (mut total, mut place) = (size(self), 0);
        self.turns.retain(|turn| {
            let stays = total <= budget.into() || turn.is_pinned || place == newest;
            (total, place) = (total - if stays { 0 } else { turn.tokens }, place + 1);
            stays
        });
        let dropped = newest + 1 - self.turns.len();
        self.dropped = had_dropped + dropped;
        if total > budget.into() {
            let message = format!(
                "the prompt, tools, input and newest turn alone come to about {total} tokens, over context_tokens ({budget})"
            );
            return Err(Code::LimitExceeded.error(message));
        }
        Ok(Some(
            object! {"dropped_turns": dropped, "tokens_before": before, "tokens_after": total, "context_tokens": budget},
        ))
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
                history.fit(budget, None).unwrap();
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
