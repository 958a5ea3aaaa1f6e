//! A task as a turn of a conversation: what it is handed when it begins, and what it leaves for the next.
//!
//! Each turn stores the history that it began with, so the next one needs nothing but the turn before it.

use ripieno_core::{Code, Error, FrameId, Json, Layer, Name, Payload, Time, object, shorten};
use ripieno_grounding::{Sources, claims};
use ripieno_plan::{About, Conversation, SUMMARY_STEP};
use serde::{Deserialize, Serialize};

use super::{
    Event, EventData, Findings, MemoryEntry, Origin, Support, Task, event::is_default, state::Work, turn::Turn,
};

/// Every turn copies the history and these layers, so each is held to this size.
pub const MAX_CARRIED_BYTES: usize = 1 << 20;
const MAX_CARRIED_KEYS: usize = 256;
const MAX_CARRIED_QUESTIONS: usize = 32;
const CARRIED_LAYERS: [Layer; 2] = [Layer::Conversation, Layer::Private];
/// Of one message, or of the summary, in the history.
pub const MAX_MESSAGE_BYTES: usize = MAX_CARRIED_BYTES / 4;

/// What the submitter calls a task's conversation and its user. Both are content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Names {
    pub conversation: Option<Name>,
    pub user: Option<Name>,
}

impl Names {
    /// An empty text names none.
    pub fn parse(conversation: &str, user: &str) -> Result<Self, Error> {
        const MAX_BYTES: usize = 256;
        let check = |what: &str, text: &str| {
            if text.len() > MAX_BYTES || text.contains(char::is_control) {
                let text = shorten(text, 60);
                return Err(Code::InvalidArgument
                    .error(format!("the {what} {text:?} is not 1 to {MAX_BYTES} bytes without control characters")));
            }
            Ok((!text.is_empty()).then(|| Name::new(text)))
        };
        if user == "*" {
            return Err(Code::InvalidArgument.error("no user can be named \"*\", which stands for every user"));
        }
        Ok(Self { conversation: check("conversation", conversation)?, user: check("user", user)? })
    }
}

/// A task's place in a keyed queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub queue: Name,
    /// It rises with each task that joins.
    pub number: u64,
    /// The tasks before it are cancelled, and not waited for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interrupts: bool,
}

/// A task of a queue has had its turn come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// A [`History`], if the queue is a conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Payload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
}

/// What a turn that has ended leaves for the next, besides its input and output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub history: Payload,
    /// What its plan's `summarize` agent wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Payload>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<MemoryEntry>,
    /// Its last questions that were answered, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exchanges: Vec<Exchange>,
    /// Of those of its history, its output, its summary and its memory that have marks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Origin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub question: Payload,
    pub answer: Payload,
}

/// The earlier turns of a conversation.
#[derive(Clone, Debug, Default)]
pub struct History {
    summary: Option<Json>,
    /// Those that the summary does not cover.
    messages: Vec<Json>,
    /// How many of them this turn has summarised for the next.
    folding: usize,
}

/// A model takes text, so any other value is given as its JSON.
fn text(value: &Json) -> Json {
    if value.is_string() { value.clone() } else { Json::of(value.text()) }
}

fn message(role: &str, content: &Json) -> Json {
    object! {"role": role, "content": content}
}

fn is_from_user(message: &Json) -> bool {
    message.field("role").is_some_and(|role| role.as_str() == Some("user"))
}

/// The messages of an input that is `{messages}`, as a chat front end sends.
fn listed(input: &Json) -> Option<Vec<Json>> {
    let messages = input.field("messages").filter(|messages| messages.is_list() && input.count() == Some(1))?;
    Some(messages.elements().collect())
}

/// What the user says with this input. Whatever else it claims was said, the history knows better.
fn said(input: &Json) -> Vec<Json> {
    let listed = listed(input).unwrap_or_default();
    let latest = listed.rsplit(|message| !is_from_user(message)).next().unwrap_or_default();
    let said: Vec<Json> = latest.iter().filter_map(|it| Some(message("user", &it.field("content")?))).collect();
    if said.is_empty() { vec![message("user", &text(input))] } else { said }
}

/// What a message may mean as an answer, in order: itself, or what a chat front end has wrapped, and then the JSON that
/// its text spells, as a person can type a number only as text.
pub fn readings(input: &Json) -> Vec<Json> {
    let wrapped = listed(input).and_then(|messages| messages.last().filter(|it| is_from_user(it))?.field("content"));
    let plain = wrapped.unwrap_or_else(|| input.clone());
    let spelled = plain.as_str().filter(|text| text.len() <= MAX_MESSAGE_BYTES);
    let spelled = spelled.and_then(|text| Json::parse(text.trim().into()).ok());
    [plain].into_iter().chain(spelled).collect()
}

/// The last `most` messages or fewer. They begin with one of the user's, as some models insist.
fn latest(messages: &[Json], most: usize) -> &[Json] {
    let tail = &messages[messages.len().saturating_sub(most)..];
    &tail[tail.iter().position(is_from_user).unwrap_or(tail.len())..]
}

/// How many of the last messages fit in this many bytes.
fn fitting(messages: &[Json], mut bytes: usize) -> usize {
    messages.iter().rev().map_while(|message| bytes.checked_sub(message.size()).map(|left| bytes = left)).count()
}

impl History {
    pub fn read(json: &Json) -> Self {
        Self {
            summary: json.field("summary").filter(|summary| !summary.is_null()),
            messages: json.field("messages").iter().flat_map(Json::elements).collect(),
            folding: json.field("folding").and_then(|count| count.as_i64()).unwrap_or(0) as usize,
        }
    }

    fn to_json(&self) -> Json {
        object! {"summary": self.summary, "messages": self.messages, "folding": self.folding}
    }

    /// Stands in for a value of more than [`MAX_MESSAGE_BYTES`].
    pub fn left_out(bytes: usize) -> Json {
        Json::of(&format!("[A message of {bytes} bytes is left out here.]"))
    }

    /// Puts what a turn's `summarize` agent wrote in place of the messages that it was given.
    pub fn fold(&mut self, summary: &Json) {
        self.messages.drain(..self.folding.min(self.messages.len()));
        self.summary = Some(text(summary));
    }

    /// `exchanges` are the turn's questions, each with its answer.
    pub fn add(&mut self, input: &Json, exchanges: &[[Json; 2]], output: &Json) {
        self.messages.extend(said(input));
        for [question, answer] in exchanges {
            self.messages.extend([message("assistant", &text(question)), message("user", &text(answer))]);
        }
        self.messages.push(message("assistant", &text(output)));
    }

    /// Drops what no turn will see again. With `summarize`, it chooses what to fold one turn before that would be lost.
    fn trim(&mut self, settings: &Conversation) {
        let shown = settings.history as usize;
        // While summaries fail, the messages wait for one that does not.
        let most = if settings.summarizes { shown.saturating_mul(4).max(16) } else { shown };
        self.messages = latest(&self.messages, most.min(fitting(&self.messages, MAX_CARRIED_BYTES))).to_vec();
        // The next turn is to see the summary, these messages, this turn's two, and its own.
        let (count, room) = (self.messages.len(), shown.saturating_sub(4));
        let is_full = count + 3 + usize::from(self.summary.is_some()) > shown
            || fitting(&self.messages, MAX_CARRIED_BYTES / 2) < count;
        let kept = latest(&self.messages, (room / 2).min(fitting(&self.messages, MAX_CARRIED_BYTES / 4))).len();
        self.folding = if settings.summarizes && is_full { count - kept } else { 0 };
    }

    /// At most `most` messages, of which the last are this turn's.
    fn shown(&self, input: &Json, most: usize) -> Vec<Json> {
        let said = said(input);
        let room = most.saturating_sub(said.len());
        // It is made from a user's words, so it gets no more authority than they have.
        let summary =
            self.summary.as_ref().and_then(Json::as_str).filter(|_| room > 0).map(|summary| {
                message("user", &Json::of(&format!("A summary of the conversation so far:\n{summary}")))
            });
        let earlier = latest(&self.messages, room - usize::from(summary.is_some()));
        summary.into_iter().chain(earlier.iter().cloned()).chain(said).collect()
    }
}

impl Task {
    /// It is in a queue, and its turn has not come.
    pub fn is_held(&self) -> bool {
        self.submission.place.is_some() && self.start.is_none()
    }

    /// Only among its first waits, as every commit asks.
    pub(super) fn has_question(&self) -> bool {
        self.waits.iter().take(100).any(|&id| self[id].question().is_some_and(|it| it.about == About::Question))
    }

    pub fn names(&self) -> Names {
        let names = self.submission.names.as_ref();
        names.and_then(|names| serde_json::from_str(names.json().text()).ok()).unwrap_or_default()
    }

    /// `origin` has the marks of its history. Expressions read that as part of the task's input.
    pub(super) fn started(&mut self, start: &Start, origin: &Origin) {
        self.frames[0].input_origin = origin.clone();
        self.frames[0].deadline = start.deadline;
        self.timers.extend(start.deadline.map(|deadline| (deadline, FrameId::ROOT)));
        self.start = Some(start.clone());
    }

    /// Its own, or for a fork that of the turn which it was forked from.
    pub(super) fn stored_history(&self) -> Option<Json> {
        let own = self.start.as_ref().and_then(|start| start.history.as_ref());
        own.map(Payload::json).or_else(|| self.submission.inheritance.as_ref()?.json().field("history"))
    }

    fn settings(&self) -> Conversation {
        self.program.as_ref().map(|program| program.plan.header.conversation).unwrap_or_default()
    }

    /// What expressions know as `conversation`.
    pub(super) fn conversation(&self) -> Json {
        let (input, history) = (self[FrameId::ROOT].input(), self.stored_history().map(|json| History::read(&json)));
        let messages = match &history {
            Some(history) => history.shown(&input, self.settings().history as usize),
            None => listed(&input).unwrap_or_else(|| said(&input)),
        };
        let summary = history.and_then(|history| history.summary);
        object! {"id": self.names().conversation, "messages": messages, "summary": summary}
    }

    /// What the step [`SUMMARY_STEP`] of the plan at `frame` reads.
    pub(super) fn unsummarized(&self, frame: FrameId) -> Json {
        let is_turn = self.start.is_some() && self.headers(frame).next().is_some_and(|(plan, _)| plan == FrameId::ROOT);
        let history = self.stored_history().filter(|_| is_turn).map(|json| History::read(&json)).unwrap_or_default();
        let input = object! {"summary": history.summary, "messages": history.messages[..history.folding]};
        object! {"due": history.folding > 0, "input": input}
    }

    pub(super) fn handover(&self) -> Option<Box<Handover>> {
        let root = Some(&self[FrameId::ROOT]).filter(|root| !root.is_open())?;
        let history = self.start.as_ref()?.history.as_ref()?.reference();
        let step = root.children.values().next_back().map(|&id| &self[id]).filter(|step| step.step == SUMMARY_STEP);
        let summary = step.and_then(|step| step.outcome()?.output()).map(Payload::reference);
        let memory = CARRIED_LAYERS.into_iter().flat_map(|layer| self.memory.newest(layer)).map(|newest| MemoryEntry {
            value: newest.memo.value.as_ref().map(Payload::reference),
            attempt: None,
            request: Name::default(),
            ..newest.memo.clone()
        });
        let of_memory = CARRIED_LAYERS.into_iter().flat_map(|layer| self.memory.newest(layer)).map(|it| &it.origin);
        let all = [&root.input_origin, &root.output_origin].into_iter().chain(step.map(|step| &step.output_origin));
        let origins = all.chain(of_memory).filter(|origin| origin.unsupported.is_some()).map(|origin| {
            let mut origin = Origin { sources: Box::default(), refusals: Box::default(), ..origin.clone() };
            origin.payloads().for_each(|payload| *payload = payload.reference());
            origin
        });
        let (memory, origins) = (memory.collect(), origins.collect());
        Some(Box::new(Handover { history, summary, memory, exchanges: self.exchanges(), origins }))
    }

    /// As many of the last as a history has room for.
    fn exchanges(&self) -> Vec<Exchange> {
        let (mut exchanges, mut bytes) = (Vec::new(), 0);
        for (question, answer) in self.answered_questions().into_iter().rev().take(MAX_CARRIED_QUESTIONS) {
            bytes +=
                [question.text.size, answer.size].into_iter().filter(|&size| size <= MAX_MESSAGE_BYTES).sum::<usize>();
            if bytes > MAX_CARRIED_BYTES {
                break;
            }
            exchanges.push(Exchange { question: question.text.reference(), answer: answer.reference() });
        }
        exchanges.reverse();
        exchanges
    }

    /// For a write that would bring the layer to this many bytes.
    pub(super) fn check_carried(&self, layer: Layer, key: &str, bytes: usize) -> Result<(), Error> {
        if !CARRIED_LAYERS.contains(&layer) {
            return Ok(());
        }
        if bytes > MAX_CARRIED_BYTES {
            return Err(Code::LimitExceeded
                .error(format!("{layer} memory would come to {bytes} bytes, over the limit of {MAX_CARRIED_BYTES}")));
        }
        if self.memory.value(layer, key).is_none() && self.memory.newest(layer).count() >= MAX_CARRIED_KEYS {
            return Err(Code::LimitExceeded
                .error(format!("{layer} memory has {MAX_CARRIED_KEYS} keys, which is the limit; delete one first")));
        }
        Ok(())
    }

    /// Where a job's agent keeps a key. Each agent has its own part of the private layer.
    pub fn memory_key(&self, job: FrameId, layer: Layer, key: &Name) -> Name {
        if layer != Layer::Private {
            return key.clone();
        }
        let agent = self[job].agent();
        // A supervisor chooses its roles' names, so those reach no other agent's keys.
        let home = self.headers(job).find(|(_, header)| header.agents.contains_key(&agent));
        let mark = if home.is_some_and(|(_, header)| header.is_written) { "@" } else { "" };
        smol_str::format_smolstr!("{mark}{agent}/{key}")
    }
}

/// What a turn takes over from the one before it. The entries of memory carry their content.
#[derive(Clone, Default)]
pub struct Legacy {
    pub history: History,
    pub memory: Vec<MemoryEntry>,
    /// As [`Handover::origins`], with their content.
    pub origins: Vec<Origin>,
}

impl Turn<'_> {
    /// Starts a task that was held. Its timeout counts from now.
    pub fn leave_queue(&mut self, legacy: Legacy) {
        if !self.task.is_held() || !self.task[FrameId::ROOT].is_open() {
            return;
        }
        let Legacy { mut history, memory, origins } = legacy;
        let mut marked = Findings::default();
        origins.iter().for_each(|origin| marked.add(origin.findings()));
        marked.claims.retain(|claim| claim.verdict != Support::Supported);
        if !marked.figures.is_empty() {
            // What the user says is a source.
            let mut said = Sources::default();
            said.add_json(self.task[FrameId::ROOT].input().text());
            marked.figures = said.unsupported(&claims(Json::of(&marked.figures).text()));
        }
        history.trim(&self.task.settings());
        let history = self.task.submission.conversation.is_some().then(|| self.payload(history.to_json()));
        let deadline = self.task.op(FrameId::ROOT).timeout.map(|timeout| self.now + timeout);
        let origin = self.carry(&marked, history.as_ref());
        let started = Event::draft("task.started", EventData::Started(Start { history, deadline }));
        self.emit(FrameId::ROOT, Event { origin, ..started });
        for entry in memory {
            // A key may have written it while the task was held.
            if self.task.memory.versions(entry.layer, &entry.key).is_empty() {
                let value = entry.value.as_ref().map(|value| self.payload(value.json()));
                let origin = self.carry(&marked, value.as_ref());
                self.put_memory(MemoryEntry { value, version: 1, inherited: 0, ..entry }, origin);
            }
        }
        self.task.work.push_back(Work::Advance(FrameId::ROOT, None));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn contents(messages: &[Json]) -> Vec<String> {
        messages.iter().map(|message| message.field("content").unwrap().as_str().unwrap().to_owned()).collect()
    }

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn with_summaries_each_turn_sees_every_earlier_message_once_and_in_order(
            most in 4..30u32,
            succeeds in prop::collection::vec(prop::bool::weighted(0.8), 0..80),
        ) {
            let settings = Conversation { history: most, summarizes: true, ..Conversation::default() };
            let (mut history, mut all) = (History::default(), Vec::new());
            for (turn, succeeds) in succeeds.into_iter().enumerate() {
                history.trim(&settings);
                history = History::read(&history.to_json());
                let (input, output) = (format!("q{turn}"), format!("a{turn}"));
                let shown = contents(&history.shown(&Json::of(&input), most as usize));
                prop_assert!(shown.len() <= most as usize);
                let words = shown.iter().flat_map(|text| text.lines().last().unwrap().split_whitespace());
                prop_assert!(words.eq(all.iter().chain([&input]).map(String::as_str)));
                if history.folding > 0 {
                    let earlier = history.summary.as_ref().and_then(Json::as_str).unwrap_or_default();
                    let summary = format!("{earlier} {}", contents(&history.messages[..history.folding]).join(" "));
                    history.fold(&Json::of(&summary));
                }
                if succeeds {
                    history.add(&Json::of(&input), &[], &Json::of(&output));
                    all.extend([input, output]);
                }
            }
        }
    }

    #[test]
    fn a_history_of_long_messages_stays_within_its_bound() {
        let (mut history, long) = (History::default(), Json::of(&"x".repeat(MAX_MESSAGE_BYTES - 2)));
        for _ in 0..10 {
            history.add(&long, &[], &Json::of("short"));
            history.trim(&Conversation::default());
        }
        assert_eq!(history.messages.len(), 6);
    }
}
