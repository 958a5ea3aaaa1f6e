//! What is wrong with a plan, and where.

use std::{fmt::Write, ops::Range};

use ripieno_core::{Code, Error, nearest, shorten};

/// Bytes of the plan's text.
pub type Span = Range<usize>;

const MAX_PROBLEMS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub span: Span,
    pub message: String,
    pub suggestion: Option<String>,
}

impl Problem {
    /// Line and column, from 1.
    pub fn position(&self, text: &str) -> (usize, usize) {
        position(text, self.span.start)
    }
}

/// The line and column of a byte, from 1.
pub(super) fn position(text: &str, at: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(at)];
    let line = before.rsplit(['\n', '\r']).next().unwrap_or_default();
    let breaks = before.matches(['\n', '\r']).count() - before.matches("\r\n").count();
    (breaks + 1, line.trim_start_matches('\u{feff}').chars().count() + 1)
}

/// The first `part` in `span` of `text`, which may be a block of many lines.
pub(super) fn narrow(text: &str, span: &Span, part: &str) -> Span {
    let within = text.get(span.start..text.floor_char_boundary(span.end.min(span.start + 8192)));
    within.and_then(|source| source.find(part)).map_or(span.clone(), |at| span.start + at..span.start + at + part.len())
}

/// Why a plan's text is being compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// It is being checked, stored or submitted, or a supervisor has just written it.
    #[default]
    Admit,
    /// A task has already started with it, perhaps under an earlier release, and must be able to finish.
    Load,
}

#[derive(Clone, Debug, Default)]
pub struct Problems {
    /// The errors.
    pub list: Vec<Problem>,
    /// Likely mistakes that do not stop the plan from running.
    pub warnings: Vec<Problem>,
    pub over_limit: bool,
    purpose: Purpose,
}

/// Adds a problem unless the list is full or has it already, as when an alias repeats the problems of its anchor.
fn record(list: &mut Vec<Problem>, span: &Span, message: &str, suggestion: impl FnOnce() -> Option<String>) {
    let message = shorten(message, 1000);
    if list.len() < MAX_PROBLEMS && !list.iter().any(|known| known.span == *span && known.message == message) {
        list.push(Problem { span: span.clone(), message: message.into(), suggestion: suggestion() });
    }
}

/// Suggests the nearest of the `known` words, or else lists them.
pub(super) fn alternatives<'a>(word: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> Option<String> {
    match nearest(word, known.clone()) {
        Some(name) => Some(format!("did you mean {name:?}?")),
        None => {
            let names: Vec<&str> = known.into_iter().take(40).collect();
            (!names.is_empty()).then(|| format!("use one of: {}", names.join(", ")))
        }
    }
}

impl Problems {
    pub(super) fn new(purpose: Purpose) -> Self {
        Self { purpose, ..Self::default() }
    }

    pub(super) fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub(super) fn absorb(&mut self, other: Self) {
        for (list, more) in [(&mut self.list, other.list), (&mut self.warnings, other.warnings)] {
            for Problem { span, message, suggestion } in more {
                record(list, &span, &message, || suggestion);
            }
        }
    }

    /// Reports errors that an earlier release did not have. They are skipped when a task's plan is loaded, so the
    /// compiler must still build a plan that runs.
    pub(super) fn on_admission(&mut self, report: impl FnOnce(&mut Self)) {
        if self.purpose == Purpose::Admit {
            report(self);
        }
    }

    pub(super) fn warn(&mut self, span: &Span, message: impl AsRef<str>, suggestion: impl FnOnce() -> Option<String>) {
        self.on_admission(|this| record(&mut this.warnings, span, message.as_ref(), suggestion));
    }

    /// Into the order of the text. A warning is dropped where an error has the same place.
    pub(super) fn sort(&mut self) {
        self.warnings.retain(|warning| !self.list.iter().any(|error| error.span.contains(&warning.span.start)));
        self.list.sort_by_key(|problem| problem.span.start);
        self.warnings.sort_by_key(|problem| problem.span.start);
    }

    pub(super) fn add(&mut self, span: &Span, message: impl AsRef<str>) {
        self.suggest(span, message, || None);
    }

    pub(super) fn advise(&mut self, span: &Span, message: impl AsRef<str>, suggestion: &str) {
        self.suggest(span, message, || Some(suggestion.to_owned()));
    }

    /// A word that is none of the `known` ones: suggests the nearest, or else lists them.
    pub(super) fn unknown<'a>(
        &mut self,
        span: &Span,
        message: impl AsRef<str>,
        word: &str,
        known: impl IntoIterator<Item = &'a str> + Clone,
    ) {
        self.suggest(span, message, || alternatives(word, known));
    }

    pub(super) fn exceeded(&mut self, span: &Span, error: Error) {
        self.over_limit = true;
        self.add(span, error.message);
    }

    pub(super) fn suggest(
        &mut self,
        span: &Span,
        message: impl AsRef<str>,
        suggestion: impl FnOnce() -> Option<String>,
    ) {
        record(&mut self.list, span, message.as_ref(), suggestion);
    }

    /// All of them in one refusal, for a caller that has only the message to show.
    pub fn into_error(self, text: &str) -> Error {
        let mut message = String::from("the plan cannot run:");
        for problem in &self.list {
            let _ = write!(message, "\nline {}: {}", problem.position(text).0, problem.message);
            if let Some(suggestion) = &problem.suggestion {
                let _ = write!(message, "; {suggestion}");
            }
        }
        if self.over_limit { Code::LimitExceeded } else { Code::InvalidPlan }.error(message)
    }
}
