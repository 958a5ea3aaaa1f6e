//! Searches and listings of memory. Each match is logged as a read, and the whole answer is one entry of the journal.

use ripieno_core::{Error, Json, Layer, Payload};
use serde::{Deserialize, Serialize};

use super::{Journal, JournalPlace, Journaled, Record};
use crate::{
    rows::MemoryRow,
    task::{AttemptRef, Event, EventData, MemoryAccess, MemoryEntry, Task, event::is_default, turn::Turn},
};

#[derive(Clone, Debug)]
pub struct MemoryQuery {
    /// The type of the event that records it.
    pub event: &'static str,
    pub layer: Layer,
    /// All that the answer depends on, apart from memory.
    pub request: Json,
    /// `None` keeps it out of the journal.
    pub place: Option<JournalPlace>,
}

/// A version that a query found. For a search, its value is the passage that matched. A value that is withheld was
/// not read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Match {
    pub row: MemoryRow,
    #[serde(default, skip_serializing_if = "is_default")]
    pub score: f64,
}

impl Match {
    /// The passage of a search's hit, which must carry its content.
    pub fn text(&self) -> String {
        self.row.memo.value.as_ref().and_then(|value| value.body.as_ref()?.as_str()).unwrap_or_default().into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueryResult {
    pub attempt: AttemptRef,
    pub access: Option<Box<MemoryAccess>>,
    pub request: Payload,
    /// Their values are references to the content of the reads that come before this.
    pub matches: Vec<Match>,
}

impl Task {
    fn query_access(&self, query: &MemoryQuery) -> Option<Box<MemoryAccess>> {
        Some(self.access(&Journaled { place: query.place.clone()?, is_update: false }, &query.request))
    }

    /// What an earlier attempt was told.
    pub fn recorded_matches(&self, attempt: AttemptRef, query: &MemoryQuery) -> Option<&[Match]> {
        let access = self.query_access(query)?;
        let Record::Matches(matches) = self.recorded(attempt, &access.place, access.request)? else { return None };
        Some(matches)
    }

    pub(in crate::task) fn memory_queried(&mut self, result: &QueryResult, event: &Event) -> Option<()> {
        self.records += 1;
        let (journal, at) = self.journal_at(result.attempt.frame, event)?;
        if let Some(access) = &result.access {
            let entry = Journal::locate(Some(journal), &access.place, access.request);
            journal.keep(&entry, Record::Matches(result.matches.clone()), at);
        }
        Some(())
    }
}

impl Turn<'_> {
    pub fn record_query(
        &mut self,
        attempt: AttemptRef,
        query: MemoryQuery,
        mut matches: Vec<Match>,
    ) -> Result<(), Error> {
        self.task.require_running(attempt)?;
        self.check_room()?;
        for Match { row: MemoryRow { memo, .. }, .. } in &mut matches {
            (memo.attempt, memo.request, memo.access) = Default::default();
            if memo.value.as_ref().is_some_and(|value| !value.withheld) {
                self.record_read(attempt, MemoryEntry { attempt: Some(attempt), ..memo.clone() });
            }
            (memo.value, memo.findings) = (memo.value.as_ref().map(Payload::reference), None);
        }
        let access = self.task.query_access(&query);
        let result = QueryResult { attempt, access, request: self.payload(query.request), matches };
        self.emit(attempt.frame, Event::draft(query.event, EventData::Queried(Box::new(result))));
        Ok(())
    }
}
