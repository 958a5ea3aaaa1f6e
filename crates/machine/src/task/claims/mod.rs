//! What is known of the claims in a piece of content: which have no source, and what the others rest on.
//!
//! [`Findings`] are stored in the [`Origin`] of each input, output and value of memory. They are made from an agent's
//! sources (`library`) and a judge's verdicts (`judging`), and go on to whatever repeats the content (`carry`).

mod carry;
mod documents;
mod judging;
mod library;
mod report;

use std::collections::HashSet;

use indexmap::IndexSet;
use ripieno_core::{Json, Name, Payload, Salt, object, shorten};
use ripieno_grounding::{Figures, Span};
use serde::{Deserialize, Serialize};

pub use self::report::{Format, Report as ReaderReport};
pub(super) use self::{
    carry::Repeater,
    documents::Documents,
    judging::{Answer, Judging, judge_op},
    library::Library,
};
use super::{Origin, event::is_default, turn::Turn};

/// One piece of content keeps no more.
pub(super) const MAX_MARKS: usize = 1000;
const MAX_CLAIMS: usize = 2000;
const MAX_MARKED_PLACES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Support {
    Supported,
    Unsupported,
    /// No judge has given a verdict.
    Unchecked,
    /// It rests on a citation of something that the server did not see.
    Cited,
}

/// A sentence that was checked, or a figure that rests on a citation alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub text: String,
    pub pointer: String,
    pub start: usize,
    pub end: usize,
    pub verdict: Support,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_figure: bool,
    /// The one that it rests on or, if it is unchecked, those that a judge should read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passages: Vec<Quote>,
    /// The earlier sentence that it says in other words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewords: Option<String>,
}

/// A passage of a source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quote {
    pub text: String,
    /// A URI, as in a trace.
    pub source: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub document: String,
    /// Set if the passage is itself a supported claim: what that rests on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Box<Basis>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Basis {
    /// The passage, without any label before it.
    sentence: String,
    quote: Quote,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// The numbers, dates and quotations that have no source. They are stored in [`Origin::unsupported`].
    #[serde(skip)]
    pub figures: Vec<String>,
    pub claims: Vec<Claim>,
    /// For the critic of a draft: the passages that bear on it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passages: Vec<Quote>,
}

impl Quote {
    /// Of what an agent cites outside the task, each claim keeps no more.
    pub(super) const MAX_CITED_BYTES: usize = 600;

    pub(super) fn shortened(&self) -> Self {
        Self { text: shorten(&self.text, Self::MAX_CITED_BYTES).into(), source: self.source.clone(), ..Self::default() }
    }
}

impl Claim {
    fn new(Span { text, pointer, range }: Span, verdict: Support, passages: Vec<Quote>) -> Self {
        Self { text, pointer, start: range.start, end: range.end, verdict, is_figure: false, passages, rewords: None }
    }

    /// The same claim in another place.
    fn moved(&self, span: Span) -> Self {
        let Self { is_figure, rewords, .. } = self.clone();
        Self { is_figure, rewords, ..Self::new(span, self.verdict, self.passages.clone()) }
    }

    pub fn span(&self) -> Span {
        Span { text: self.text.clone(), pointer: self.pointer.clone(), range: self.start..self.end }
    }

    pub fn is_marked(&self) -> bool {
        !self.is_figure && self.verdict != Support::Supported
    }

    pub(super) fn awaits_judge(&self) -> bool {
        self.verdict == Support::Unchecked && !self.passages.is_empty()
    }

    /// What it rests on.
    pub fn quote(&self) -> Option<&Quote> {
        self.passages.first().filter(|_| matches!(self.verdict, Support::Supported | Support::Cited))
    }

    fn support_with(&mut self, mut quote: Quote) {
        if let Some(basis) = quote.basis.take() {
            self.rewords = Some(basis.sentence).filter(|earlier| *earlier != self.text);
            quote = basis.quote;
        }
        (self.verdict, self.passages) = (Support::Supported, vec![quote]);
    }

    /// As expressions and critics see it.
    fn to_json(&self) -> Json {
        let quote = self.quote();
        object! {
            "text": self.text,
            "verdict": self.verdict,
            "supported": self.verdict == Support::Supported,
            "passage": quote.map(|quote| &quote.text),
            "source": quote.map(|quote| &quote.source),
            "document": quote.map(|quote| &quote.document).filter(|name| !name.is_empty()),
            "pointer": self.pointer,
            "start": self.start,
            "end": self.end,
        }
    }
}

/// A URI of another task, as this one names it.
pub fn uri_in(task: &str, uri: &str) -> String {
    let is_local = ["input:", "output:", "step:", "call:", "memory:"].iter().any(|scheme| uri.starts_with(scheme));
    if is_local && !uri.starts_with("memory:knowledge/") { format!("task:{task}/{uri}") } else { uri.into() }
}

impl Findings {
    /// From an object with what [`Origin::unsupported`] and [`Origin::claims`] hold, under those names.
    pub(super) fn of_entry(entry: &Json) -> Self {
        Self::read(entry.field("unsupported"), entry.field("claims"))
    }

    fn read(unsupported: Option<Json>, claims: Option<Json>) -> Self {
        let mut this: Self = claims.and_then(|claims| serde_json::from_str(claims.text()).ok()).unwrap_or_default();
        let marks: Option<Vec<String>> = unsupported.and_then(|marks| serde_json::from_str(marks.text()).ok());
        let sentences: HashSet<&str> = this.marked().map(|claim| claim.text.as_str()).collect();
        this.figures = marks.into_iter().flatten().filter(|mark| !sentences.contains(mark.as_str())).collect();
        this
    }

    /// From what [`Origin::shared`] made, for a task of the key `reader`. Passages are the content of the task that
    /// found them, so another key gets only the marks.
    pub(super) fn of_shared(shared: &Json, reader: &str) -> Self {
        let mut this = Self::of_entry(shared);
        let text = |key| shared.get(key).and_then(Json::as_str).unwrap_or_default();
        if text("owner") != reader {
            this.claims.retain(|claim| claim.verdict != Support::Supported);
            for claim in &mut this.claims {
                (claim.passages, claim.rewords) = Default::default();
            }
        }
        for quote in this.claims.iter_mut().flat_map(|claim| &mut claim.passages) {
            quote.source = uri_in(text("task"), &quote.source);
            if let Some(basis) = &mut quote.basis {
                basis.quote.source = uri_in(text("task"), &basis.quote.source);
            }
        }
        this
    }

    pub(super) fn is_empty(&self) -> bool {
        self.figures.is_empty() && self.claims.is_empty()
    }

    pub(super) fn add(&mut self, other: Self) {
        self.figures.extend(other.figures);
        self.claims.extend(other.claims);
    }

    pub(super) fn marked(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(|claim| claim.is_marked())
    }

    /// What `unsupported` lists.
    pub(super) fn marks(&self) -> Vec<&str> {
        let all = self.figures.iter().chain(self.marked().map(|claim| &claim.text)).map(String::as_str);
        IndexSet::<&str>::from_iter(all).into_iter().take(MAX_MARKS).collect()
    }

    /// Where the marks stand in the content that these findings are about.
    pub fn places(&self, content: &Json) -> Vec<Span> {
        self.figure_places(content).into_iter().chain(self.marked().map(Claim::span)).collect()
    }

    fn figure_places(&self, content: &Json) -> Vec<Span> {
        if self.figures.is_empty() {
            return Vec::new();
        }
        Figures::new(&self.figures).spans(content.text(), MAX_MARKED_PLACES)
    }

    /// `steps.NAME.claims`.
    pub(super) fn claims_json(&self) -> Json {
        Json::list(&self.claims.iter().map(Claim::to_json).collect::<Vec<_>>())
    }

    /// The fields of a critic's input that only some drafts have.
    pub(super) fn for_critic(&self) -> Vec<(&'static str, Json)> {
        let quotes: IndexSet<&Quote> = self.claims.iter().filter_map(Claim::quote).chain(&self.passages).collect();
        let show = |it: &&Quote| object! {"text": it.text, "source": it.source, "document": it.document};
        let passages = Json::list(&quotes.iter().map(show).collect::<Vec<_>>());
        [("claims", self.claims_json()), ("passages", passages)].into_iter().filter(|it| it.1.text() != "[]").collect()
    }

    /// An origin with these findings, and no sources.
    pub(super) fn into_origin(mut self, salt: &Salt) -> Origin {
        self.trim();
        let (marks, has_claims) = (self.marks(), !self.claims.is_empty() || !self.passages.is_empty());
        Origin {
            unsupported: (!marks.is_empty()).then(|| Box::new(salt.payload(Json::of(&marks)))),
            claims: has_claims.then(|| Box::new(salt.payload(Json::of(&self)))),
            ..Origin::default()
        }
    }

    /// Drops the claims that there is no room for, those with a source first.
    fn trim(&mut self) {
        let mut room = MAX_CLAIMS.saturating_sub(self.marked().count());
        self.claims.retain(|claim| claim.is_marked() || room.checked_sub(1).map(|left| room = left).is_some());
        self.claims.truncate(MAX_CLAIMS);
    }
}

impl Origin {
    pub fn marks(&self) -> Vec<String> {
        self.unsupported.as_ref().and_then(|list| serde_json::from_str(list.json().text()).ok()).unwrap_or_default()
    }

    pub fn findings(&self) -> Findings {
        let json = |payload: &Option<Box<Payload>>| payload.as_deref().map(Payload::json);
        Findings::read(json(&self.unsupported), json(&self.claims))
    }

    pub(super) fn has_findings(&self) -> bool {
        self.unsupported.is_some() || self.claims.is_some()
    }

    pub fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.unsupported.as_deref_mut().into_iter().chain(self.claims.as_deref_mut())
    }

    /// Its findings as they are kept beside a value of knowledge, which a task of the key `owner` writes.
    pub fn shared(&self, task: &str, owner: &Name) -> Option<Json> {
        let json = |payload: &Option<Box<Payload>>| payload.as_deref().map(Payload::json);
        self.has_findings().then(|| {
            object! {"task": task, "owner": owner, "unsupported": json(&self.unsupported), "claims": json(&self.claims)}
        })
    }
}

impl Turn<'_> {
    pub fn record_findings(&mut self, findings: Findings) -> Origin {
        self.effort += findings.claims.len() as u64 / 10;
        findings.into_origin(&self.task.salt)
    }
}
