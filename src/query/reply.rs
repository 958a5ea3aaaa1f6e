//! Following a task's reply: the log says which attempt is writing it, and the node's drafts have the text.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::Stream;
use ripieno_core::{Error, Name, TaskId};
use ripieno_machine::{
    rows::{ApprovalRow, TaskRow},
    task::{AttemptRef, Event, EventData},
};
use ripieno_plan::{Program, PromptAgent};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep_until};

use crate::runtime::{DraftKey, Engine, LiveKind, stopping};

const PAGE: usize = 256;
const HEARTBEAT: Duration = Duration::from_millis(1500);
/// How many of a task's waits are looked at.
const MAX_WAITS: usize = 100;

pub enum ReplyChange {
    /// `is_tentative` if the plan or the agent may well take it back.
    Delta {
        text: String,
        is_tentative: bool,
    },
    Reset,
    /// The open waits, whenever they change.
    Waits(Vec<ApprovalRow>),
    Ended(Box<TaskRow>, Shown),
    Heartbeat,
}

/// The text that a reader has, without a copy of it.
#[derive(Default)]
pub struct Shown {
    bytes: usize,
    hash: Sha256,
    /// The `after` of the draft that it is from.
    draft: i64,
}

impl Shown {
    /// What the reader lacks of this text. `None` if it has something else.
    pub fn rest_of<'a>(&self, text: &'a str) -> Option<&'a str> {
        let (start, rest) = text.split_at_checked(self.bytes)?;
        (Sha256::digest(start) == self.hash.clone().finalize()).then_some(rest)
    }

    /// Returns whether the reader has to be told.
    fn clear(&mut self) -> bool {
        std::mem::take(self).bytes > 0
    }
}

/// The prompt agent of the config that has a name.
pub type ConfiguredAgents = Box<dyn Fn(&Name) -> Option<Arc<PromptAgent>> + Send + Sync>;

/// The attempt whose text is the reply.
struct Author {
    attempt: AttemptRef,
    key: DraftKey,
    /// The position of its assignment.
    since: i64,
    is_tentative: bool,
}

/// What the log says of the reply, up to a position.
struct Authors {
    program: Program,
    configured: ConfiguredAgents,
    position: i64,
    skipped: HashSet<Name>,
    current: Option<Author>,
}

impl Authors {
    async fn catch_up(&mut self, engine: &Engine, row: &TaskRow) -> Result<(), Error> {
        if row.head.position < self.position {
            // The store was restored from a backup.
            (self.position, self.skipped, self.current) = (0, HashSet::new(), None);
        }
        while self.position < row.head.position {
            let records = engine.store.events(Some(&row.id), self.position, PAGE).await?;
            let Some(last) = records.last() else { break };
            self.position = last.position;
            for record in &records {
                let verb = record.kind.rsplit('.').next();
                if matches!(verb, Some("assigned" | "failed" | "cancelled" | "skipped")) {
                    self.apply(record.event()?, record.position);
                }
            }
        }
        Ok(())
    }

    fn apply(&mut self, event: Event, position: i64) {
        match event.data {
            EventData::Assigned { attempt, .. } => {
                let Some(step) = self.program.replying(&event.step, &|step| self.skipped.contains(step)) else {
                    return;
                };
                let declared = self.program.plans().find_map(|plan| plan.header.agents.get(&event.agent).cloned());
                let (kind, is_tentative) = match declared.or_else(|| (self.configured)(&event.agent)) {
                    // A handler's model calls are its own business. It says what is the reply by streaming that.
                    None => (LiveKind::Delta, step.may_change),
                    // The other fields of its answer are not for the reader.
                    Some(_) if step.is_field => return self.current = None,
                    Some(agent) => {
                        let has_tools = !agent.tools.is_empty() || !agent.delegates.is_empty();
                        (LiveKind::Token, step.may_change || has_tools || agent.output_schema.is_some())
                    }
                };
                let key = DraftKey { step: event.step, kind };
                self.current = Some(Author { attempt, key, since: position, is_tentative });
            }
            EventData::AttemptFailed { attempt: AttemptRef { frame, .. }, .. } | EventData::Ended { frame, .. } => {
                self.current.take_if(|author| author.attempt.frame == frame);
            }
            // No step of a `for_each` is the reply, and those may be many.
            _ if event.kind == "step.skipped" && !event.step.contains('[') => _ = self.skipped.insert(event.step),
            _ => {}
        }
    }
}

/// What a draft has for a reader.
struct Addition {
    draft: i64,
    text: String,
    has_gap: bool,
}

impl Engine {
    fn addition(&self, task: &TaskId, author: &Author, shown: &Shown) -> Option<Addition> {
        self.feed.drafts.read(task, &author.key, |draft| {
            let live = &draft.live;
            if live.attempt != author.attempt.number || live.after < author.since {
                return None;
            }
            // A prompt agent trims its answer.
            let text = if live.kind == LiveKind::Token { live.text.trim_start() } else { &live.text };
            let text = if live.after == shown.draft { text.get(shown.bytes..).unwrap_or_default() } else { text };
            Some(Addition { draft: live.after, text: text.into(), has_gap: draft.has_gap() })
        })
    }

    /// Starts from an empty text, and ends with `Ended`.
    pub fn follow_reply(
        &self,
        id: TaskId,
        configured: ConfiguredAgents,
    ) -> impl Stream<Item = Result<ReplyChange, Error>> + Send + use<> {
        let engine = self.clone();
        async_stream::try_stream! {
            let mut subscription = engine.feed.subscribe(Some(id.clone()));
            let mut drafts = engine.feed.drafts.watch(&id);
            let (mut row, mut shown) = (engine.task(&id, None).await?, Shown::default());
            if row.summary.end.is_none() {
                let program = engine.program_of_task(&row).await?;
                let mut authors = Authors { program, configured, position: 0, skipped: HashSet::new(), current: None };
                let (mut has_news, mut waits, mut due) = (true, Vec::new(), Instant::now());
                while row.summary.end.is_none() {
                    let is_due = due <= Instant::now();
                    authors.catch_up(&engine, &row).await?;
                    let author = authors.current.as_ref();
                    let addition = author.and_then(|author| engine.addition(&id, author, &shown));
                    let is_stale = author.is_none_or(|author| shown.draft < author.since)
                        || addition.as_ref().is_some_and(|addition| addition.draft != shown.draft);
                    if is_stale && shown.clear() {
                        yield ReplyChange::Reset;
                    }
                    // A node that began after the text did, or lost its connection, has heard too little.
                    let may_lack = is_due && addition.as_ref().is_none_or(|addition| addition.has_gap);
                    if let Some(author) = author.filter(|_| may_lack) {
                        engine.feed.ask_for_draft(&id, &author.key);
                    }
                    if let Some(Addition { draft, text, .. }) = addition.filter(|addition| !addition.text.is_empty()) {
                        shown.hash.update(&text);
                        (shown.draft, shown.bytes) = (draft, shown.bytes + text.len());
                        yield ReplyChange::Delta { text, is_tentative: author.is_some_and(|it| it.is_tentative) };
                    }
                    if has_news {
                        let open = engine.open_waits(&row).await?;
                        let positions: Vec<i64> = open.iter().map(|wait| wait.position).collect();
                        if positions != waits {
                            waits = positions;
                            yield ReplyChange::Waits(open);
                        }
                    }
                    if is_due {
                        yield ReplyChange::Heartbeat;
                        due = Instant::now() + HEARTBEAT;
                    }
                    has_news = tokio::select! {
                        _ = subscription.news.changed() => true,
                        _ = drafts.changes.changed() => false,
                        () = sleep_until(due) => false,
                        () = engine.stopping.cancelled() => false,
                    };
                    if engine.stopping.is_cancelled() {
                        Err(stopping())?;
                    }
                    if has_news {
                        row = engine.task(&id, None).await?;
                    }
                }
            }
            yield ReplyChange::Ended(Box::new(row), shown);
        }
    }

    pub async fn open_waits(&self, row: &TaskRow) -> Result<Vec<ApprovalRow>, Error> {
        if row.summary.approvals == 0 {
            return Ok(Vec::new());
        }
        self.store.approvals(Some(&row.id), None, 0, MAX_WAITS).await
    }

    /// The input and output tokens of all of a task's model calls.
    pub async fn token_counts(&self, id: &TaskId) -> Result<TokenCounts, Error> {
        let (mut counts, mut position) = (TokenCounts::default(), 0);
        loop {
            let records = self.store.events(Some(id), position, PAGE).await?;
            for record in records.iter().filter(|record| record.kind == "call.ended") {
                if let EventData::CallEnded(_, settlement) = record.event()?.data {
                    counts.input += settlement.usage.input;
                    counts.output += settlement.usage.output;
                }
            }
            match records.last() {
                Some(last) if records.len() == PAGE => position = last.position,
                _ => return Ok(counts),
            }
        }
    }
}

#[derive(Default)]
pub struct TokenCounts {
    pub input: i64,
    pub output: i64,
}
