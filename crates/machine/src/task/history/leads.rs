//! A trace as it grows: the hops of one task, and those of the earlier tasks that it leads into.

use std::collections::HashSet;

use indexmap::IndexSet;
use ripieno_core::{Amount, FileId, Name, TaskId};

use crate::task::{Confidence, Quote, Version, claims::uri_in};

pub(super) const HOPS_CEILING: usize = 1000;

/// As `ripieno.v1.Hop`.
#[derive(Debug, Default)]
pub struct Hop {
    pub uri: String,
    pub sources: Vec<String>,
    pub is_origin: bool,
    pub excerpt: String,
    pub author: Name,
    pub version: Name,
    pub tool: Name,
    pub models: Vec<Name>,
    pub spent: Option<Amount>,
    pub confidence: Option<Confidence>,
    pub unsupported: Vec<String>,
    pub document: String,
    /// Set if it is in an earlier task.
    pub task: Option<TaskId>,
    pub is_unverified: bool,
    /// Those that its content names. A search for a text follows none.
    pub files: IndexSet<FileId>,
    /// Set if it came from another task, and has not been followed there.
    pub lead: Option<Lead>,
}

/// Where a hop's content was made.
#[derive(Clone, Debug)]
pub enum Lead {
    /// In the task that wrote it.
    Knowledge(Version),
    /// In the task that this one was forked from.
    Fork { task: TaskId, step: Name, part: Name },
}

#[derive(Debug, Default)]
pub struct Trace {
    /// Nearest first.
    pub hops: Vec<Hop>,
    /// There would have been more.
    pub is_cut: bool,
    /// What it follows: the text that was asked for, and its earlier wordings. Empty if it follows everything.
    pub wordings: Vec<String>,
    /// What the sentence that it follows rests on.
    pub(super) quote: Option<Quote>,
}

impl Trace {
    /// Goes on from the hop at `place` with a trace of the same content in the task where that was made.
    pub fn continue_in(&mut self, place: usize, task: &TaskId, earlier: Trace) {
        let mut hops = earlier.hops.into_iter().map(|hop| Hop {
            uri: uri_in(task.as_str(), &hop.uri),
            sources: hop.sources.iter().map(|uri| uri_in(task.as_str(), uri)).collect(),
            task: Some(task.clone()),
            ..hop
        });
        let Some(made) = hops.next() else { return };
        if self.hops.len() + hops.len() > HOPS_CEILING {
            self.is_cut = true;
            return;
        }
        let known: HashSet<String> = self.hops.iter().map(|hop| hop.uri.clone()).collect();
        // An outside source may be cited for other words.
        self.hops.extend(hops.filter(|hop| hop.is_unverified || !known.contains(&hop.uri)));
        let hop = &mut self.hops[place];
        hop.is_origin &= made.sources.is_empty();
        hop.sources.extend(made.sources);
        (hop.author, hop.version, hop.models, hop.lead) = (made.author, made.version, made.models, made.lead);
        if hop.unsupported.is_empty() {
            hop.unsupported = made.unsupported;
        }
        (self.wordings, self.is_cut) = (earlier.wordings, self.is_cut || earlier.is_cut);
    }

    /// Shows the passage that the sentence rests on, on the hop of its source. A search by words misses a passage that
    /// was rendered from structured data, so that hop may have to be added.
    pub fn quote_source(&mut self) {
        let Some(Quote { text, source, document, .. }) = self.quote.take() else { return };
        let is_source = |hop: &Hop| {
            hop.uri == source || hop.task.as_ref().is_some_and(|task| hop.uri == uri_in(task.as_str(), &source))
        };
        if let Some(hop) = self.hops.iter_mut().find(|hop| is_source(hop)) {
            (hop.excerpt, hop.document) = (text, document);
        } else if let Some(last) = self.hops.iter_mut().rfind(|hop| hop.is_origin) {
            last.is_origin = false;
            last.sources.push(source.clone());
            self.hops.push(Hop { uri: source, excerpt: text, document, is_origin: true, ..Hop::default() });
        }
    }
}
