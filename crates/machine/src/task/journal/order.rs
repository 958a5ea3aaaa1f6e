//! Giving recorded answers in their first order.
//!
//! A replayed answer is there at once, so it could win a race that it first lost, or overtake the branch beside it. So
//! each is held until the handler has again asked for all that it first asked for while the answer was outstanding. Code
//! that makes one request at a time has no such entries, and is never held.

use std::{collections::BTreeMap, time::Duration};

use ripieno_core::Time;

use super::{Entry, EntryId, Journal, Record};
use crate::task::{AttemptRef, Task};

/// Changed code may never ask for those entries, so an answer is held for little longer than it first took.
const GRACE: Duration = Duration::from_secs(1);

/// The time for which an answer was first outstanding, as sequence numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outstanding {
    from: u64,
    until: u64,
    took: Duration,
}

impl Entry {
    /// The sequence number at which the handler asked for it.
    pub(super) fn asked(&self) -> u64 {
        if let Record::Reply { started, .. } = self.record { started } else { self.sequence }
    }

    /// Likewise, at which it was answered.
    fn answered(&self) -> u64 {
        if let Record::Child(child) = &self.record { child.ended.unwrap_or(u64::MAX) } else { self.sequence }
    }
}

impl Journal {
    /// The entries that were asked for while another was outstanding, each with its offset.
    pub(super) fn find_overlapping(&self) -> BTreeMap<u64, Duration> {
        let counts = |entry: &&Entry| match &entry.record {
            Record::Child(child) => !entry.is_optional && !child.is_due,
            record => matches!(record, Record::Reply { .. } | Record::Result { .. }),
        };
        let mut entries: Vec<&Entry> = self.scopes.values().flat_map(|it| it.entries.values()).filter(counts).collect();
        entries.sort_by_key(|entry| entry.asked());
        let (mut overlapping, mut open_until) = (BTreeMap::new(), 0);
        for entry in entries {
            overlapping.extend((entry.asked() < open_until).then_some((entry.asked(), entry.offset)));
            open_until = open_until.max(entry.answered());
        }
        overlapping
    }

    /// `None` if the entry's answer can be given now.
    pub fn outstanding(&self, id: &EntryId) -> Option<Outstanding> {
        let entry = self.get(id)?;
        let span = Outstanding { from: entry.asked(), until: entry.answered(), took: entry.took };
        self.first_awaited(span).map(|_| span)
    }

    fn first_awaited(&self, span: Outstanding) -> Option<Duration> {
        self.overlapping
            .range(span.from + 1..)
            .next()
            .filter(|(asked, _)| **asked < span.until)
            .map(|(_, offset)| *offset)
    }
}

impl Task {
    /// Whether an answer that has been held for this long is to be given now.
    pub fn is_answer_due(&self, attempt: AttemptRef, span: Outstanding, held: Duration, now: Time) -> bool {
        let Some((job, journal)) = self[attempt.frame].job.as_deref().zip(self[attempt.frame].journal()) else {
            return true;
        };
        journal.first_awaited(span).is_none_or(|offset| {
            let expected = (job.assigned + offset * 2).max(journal.current.replayed);
            held >= span.took * 2 + GRACE || held >= GRACE && now >= expected + GRACE
        })
    }
}
