//! What is wrong with a plan, and where.

use std::{fmt::Write, ops::Range};

use crate::types::{Code, Fault, nearest, shorten};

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
        let before = &text[..text.floor_char_boundary(self.span.start)];
        let line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, line.trim_start_matches('\u{feff}').chars().count() + 1)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Problems {
    pub list: Vec<Problem>,
    pub over_limit: bool,
}

impl Problems {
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
        self.suggest(span, message, || match nearest(word, known.clone()) {
            Some(name) => Some(format!("did you mean {name:?}?")),
            None => {
                let names: Vec<&str> = known.into_iter().take(40).collect();
                (!names.is_empty()).then(|| format!("use one of: {}", names.join(", ")))
            }
        });
    }

    pub(super) fn exceeded(&mut self, span: &Span, fault: Fault) {
        self.over_limit = true;
        self.add(span, fault.message);
    }

    fn suggest(&mut self, span: &Span, message: impl AsRef<str>, suggestion: impl FnOnce() -> Option<String>) {
        let message = shorten(message.as_ref(), 1000);
        // An alias repeats the problems of its anchor.
        if self.list.len() < MAX_PROBLEMS
            && !self.list.iter().any(|known| known.span == *span && known.message == message)
        {
            self.list.push(Problem { span: span.clone(), message: message.into(), suggestion: suggestion() });
        }
    }

    /// All of them in one refusal, for a caller that has only the message to show.
    pub fn into_fault(self, text: &str) -> Fault {
        let mut message = String::from("the plan cannot run:");
        for problem in &self.list {
            let _ = write!(message, "\nline {}: {}", problem.position(text).0, problem.message);
            if let Some(suggestion) = &problem.suggestion {
                let _ = write!(message, "; {suggestion}");
            }
        }
        if self.over_limit { Code::LimitExceeded } else { Code::InvalidPlan }.because(message)
    }
}
