//! What a journal keeps from one attempt to the next.
//!
//! An entry is *durable* if the world outside the handler has seen it, or if it is a recorded result. Whatever the
//! handler was told before a durable entry must be told again, or it would not come to that entry. What it was told
//! after the last one may be asked for anew.

use std::collections::BTreeMap;

use ripieno_core::{Code, Digest, Name};

use super::{Current, Entry, Journal, Record};
use crate::task::{Causes, Frame, Outcome};

impl Record {
    /// A write that only overwrites is left out: making it again does no harm.
    fn is_durable(&self) -> bool {
        matches!(self, Record::Child(_) | Record::Result { failed: false, .. } | Record::Update { .. })
    }
}

fn failure_code(frame: &Frame) -> Option<Code> {
    if let Outcome::Failed(failure) = frame.outcome()? { Some(failure.code) } else { None }
}

impl Journal {
    /// Whether starting over would repeat anything.
    pub fn has_durable_entries(&self) -> bool {
        self.scopes.values().flat_map(|scope| scope.entries.values()).any(|entry| entry.record.is_durable())
    }

    /// For each scope, the sequence number of the last entry in it, or inside it, that `counts`.
    fn last_in_scopes(&self, counts: impl Fn(&Entry) -> bool) -> BTreeMap<Name, u64> {
        let last = |scope: &super::Scope| scope.entries.values().filter(|it| counts(it)).map(|it| it.sequence).max();
        let own: BTreeMap<&Name, Option<u64>> = self.scopes.iter().map(|(name, scope)| (name, last(scope))).collect();
        let with_inner = |name: &Name| self.inside(name).filter_map(|(inner, _)| own[inner]).max().unwrap_or(0);
        self.scopes.keys().map(|name| (name.clone(), with_inner(name))).collect()
    }

    /// `keep` is given each entry with whether it came after the last one of its scope in `last`.
    fn retain(&mut self, last: &BTreeMap<Name, u64>, mut keep: impl FnMut(&mut Entry, bool) -> bool) {
        for (name, scope) in &mut self.scopes {
            let last = last.get(name).copied().unwrap_or(0);
            scope.entries.retain(|_, entry| keep(entry, entry.sequence > last));
        }
    }

    /// For an attempt that has just been assigned. It reads afresh whatever nothing rests on.
    pub fn begin_attempt(&mut self) {
        self.retain(&self.last_in_scopes(|entry| entry.record.is_durable()), |entry, is_late| {
            match &mut entry.record {
                Record::Read(_)
                | Record::Matches(_)
                | Record::Budget(_)
                | Record::Refusal { .. }
                | Record::Result { failed: true, .. } => !is_late,
                Record::Write { is_built_on, .. } => {
                    *is_built_on = !is_late;
                    true
                }
                _ => true,
            }
        });
        self.scopes.retain(|_, scope| !scope.entries.is_empty());
        for scope in self.scopes.values_mut() {
            let is_owed = |entry: &Entry| match &entry.record {
                Record::Child(child) => child.is_effect && !entry.is_optional,
                Record::Update { .. } => !entry.is_optional,
                _ => false,
            };
            let owed = scope.entries.iter().filter(|(_, entry)| is_owed(entry));
            scope.unclaimed = owed.map(|(id, entry)| (entry.sequence, *id)).collect();
            scope.counters.clear();
        }
        self.overlapping = self.find_overlapping();
        let Current { reads, values, knowledge, .. } = std::mem::take(&mut self.current);
        self.current.knowledge = knowledge;
        // A recorded result may rest on what was read for it, which is not read again.
        if self.has_results {
            (self.current.reads, self.current.values) = (reads, values);
        } else {
            self.current.reads.extend(self.current.knowledge.keys().map(|(version, _)| version.clone()));
        }
    }

    /// The next attempt has new feedback, so it is expected to do something else. It is still spared any child that it
    /// asks for unchanged.
    pub fn revise(&mut self, attempt: u32) {
        self.retain(&BTreeMap::new(), |entry, _| {
            entry.is_optional = true;
            matches!(entry.record, Record::Child(_))
        });
        (self.trusted_from, self.failed_after, self.has_results) = (attempt + 1, None, false);
    }

    /// After an attempt has failed with this code: lets the next one try again what may have been the cause.
    pub fn rewind(&mut self, attempt: u32, code: Code, causes: &Causes, frames: &[Frame]) {
        if matches!(code, Code::WorkerLost | Code::Undelivered | Code::Parked | Code::Diverged) {
            return;
        }
        let is_own_error = !matches!(
            code,
            Code::Timeout
                | Code::BudgetExhausted
                | Code::UnboundedCall
                | Code::ProviderError
                | Code::Unavailable
                | Code::Overloaded
                | Code::Rejected
        );
        let failed = |entry: &Entry| match &entry.record {
            Record::Child(child) => Some(&frames[child.frame.0 as usize]).filter(|frame| failure_code(frame).is_some()),
            _ => None,
        };
        let progress = self.last_in_scopes(|entry| entry.record.is_durable() && failed(entry).is_none());
        let progress = progress.into_values().max().unwrap_or(0);
        // It has failed twice at the same point, so more is doubted than the first time.
        let is_stuck = is_own_error && self.failed_after.replace(progress) == Some(progress);

        let mut first_retried = u64::MAX;
        for id in causes.results.iter().map(|place| Journal::locate(None, place, Digest::default())) {
            if self.get(&id).is_some_and(|entry| matches!(entry.record, Record::Result { failed: true, .. })) {
                let dropped = self.scopes.get_mut(&id.scope).and_then(|scope| scope.entries.remove(&id.occurrence));
                first_retried = dropped.map_or(first_retried, |entry| entry.sequence.min(first_retried));
            }
        }
        if is_stuck || code == Code::ProviderError {
            self.retain(&BTreeMap::new(), |entry, _| !matches!(entry.record, Record::Refusal { .. }));
        }
        self.retain(&BTreeMap::new(), |entry, _| {
            let (failed, Record::Child(child)) = (failed(entry), &mut entry.record) else { return true };
            let ended = child.ended.unwrap_or(entry.sequence);
            // The handler may have given the wait up only because it was failing.
            entry.is_optional |= frames[child.frame.0 as usize].is_abandoned() && ended > progress;
            let Some(frame) = failed else { return true };
            // Nobody is asked again, and no wait begins again, on suspicion alone.
            let is_rejected = frame.question().is_some() && failure_code(frame) == Some(Code::Rejected);
            let is_suspect =
                !frame.is_wait() && !is_rejected && (is_stuck || code != Code::Timeout && ended > progress);
            if is_suspect || causes.children.contains(&child.frame) {
                child.is_due = true;
                entry.is_optional |= !frame.journal().is_some_and(Journal::has_durable_entries);
                first_retried = first_retried.min(ended);
            }
            true
        });
        // If the child now succeeds, the handler may never come to what it did about the failure.
        self.retain(&BTreeMap::new(), |entry, _| {
            entry.is_optional |= entry.sequence > first_retried;
            true
        });
        if !is_own_error {
            return;
        }

        let rests_on_replies = |entry: &Entry| match (failed(entry), &entry.record) {
            (Some(frame), Record::Child(child)) if child.is_due => {
                let never_ran = frame.passed || failure_code(frame) == Some(Code::InvalidInput);
                let may_have_acted = matches!(failure_code(frame), Some(Code::Timeout | Code::WorkerLost))
                    || frame.journal().is_some_and(Journal::has_durable_entries);
                may_have_acted || !(never_ran || is_stuck)
            }
            (_, Record::Write { .. }) => !is_stuck,
            (_, record) => record.is_durable(),
        };
        let last = self.last_in_scopes(rests_on_replies);
        // A reply from before a lost connection may have broken off on its way, which looks like the handler's own error.
        let adopted = self.current.adopted;
        self.retain(&last, |entry, is_late| {
            !(is_late && matches!(entry.record, Record::Reply { started, .. } if started > adopted))
        });
        self.trusted_from = attempt + 1;
    }
}
