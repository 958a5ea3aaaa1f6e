//! Entries that only the handler itself sees: the results of its named steps, and its readings of its budget.

use ripieno_core::{Digest, Error, Json, Limit, Limits, Payload, Unit};

use super::{EntryPlace, Journal, JournalPlace, Record};
use crate::task::{AttemptRef, Event, EventData, StepResult, Task, turn::Turn};

/// All readings of a budget are the same request.
pub(in crate::task) const BUDGET: Digest = Digest([0; 32]);

pub struct RecordedResult {
    /// Its content has to be fetched.
    pub value: Payload,
    pub failed: bool,
    /// An answer is held until this has been asked for, so that has to be logged.
    pub is_awaited: bool,
}

impl Task {
    pub(in crate::task) fn recorded(
        &self,
        attempt: AttemptRef,
        place: &EntryPlace,
        request: Digest,
    ) -> Option<&Record> {
        let journal = self[attempt.frame].journal()?;
        Some(&journal.get(&Journal::locate(Some(journal), place, request))?.record)
    }

    pub fn result(&self, attempt: AttemptRef, place: &JournalPlace) -> Option<RecordedResult> {
        let journal = self[attempt.frame].journal()?;
        let entry =
            journal.get(&Journal::locate(Some(journal), &place.salted(&self.salt, "result"), Digest::default()))?;
        let Record::Result { value, failed } = &entry.record else { return None };
        let is_awaited = journal.overlapping.contains_key(&entry.asked());
        Some(RecordedResult { value: value.clone(), failed: *failed, is_awaited })
    }

    /// What the attempt is to be told is left, given what is left of the budgets outside the task.
    pub fn remaining_budget(&self, attempt: AttemptRef, place: &JournalPlace, outside: Vec<Limit>) -> Limit {
        if let Some(Record::Budget(recorded)) = self.recorded(attempt, &place.salted(&self.salt, "budget"), BUDGET) {
            return *recorded;
        }
        let frames = self.outwards(attempt.frame).map(|id| &self[id]);
        let own = frames.filter_map(|frame| Some(frame.budget?.less(frame.balance.spent + frame.balance.held)));
        let all: Vec<Limit> = own.chain(outside).collect();
        Limit::each(|unit: Unit| all.iter().filter_map(|left| left.of(unit)).min().map(|least| least.max(0)))
    }
}

impl Turn<'_> {
    pub fn record_result(
        &mut self,
        attempt: AttemptRef,
        place: &JournalPlace,
        value: Json,
        failed: bool,
    ) -> Result<(), Error> {
        self.task.require_running(attempt)?;
        if self.task.result(attempt, place).is_some_and(|recorded| !recorded.failed || failed) {
            return Ok(());
        }
        self.check_room()?;
        let total = self.task.output_bytes + value.size();
        if total > self.limits.task_bytes {
            let found = format_args!("the task's outputs and results come to {total} bytes");
            return Err(Limits::exceeded(found, "task_bytes", self.limits.task_bytes));
        }
        let result = StepResult {
            attempt,
            place: place.salted(&self.task.salt, "result"),
            inner_scope: place.inner_scope(&self.task.salt),
            name: self.payload(Json::of(&place.key)),
            value: self.payload(value),
            failed,
        };
        let kind = if failed { "result.failed" } else { "result.recorded" };
        self.emit(attempt.frame, Event::draft(kind, EventData::Recorded(Box::new(result))));
        Ok(())
    }

    pub fn reuse_result(&mut self, attempt: AttemptRef, place: &JournalPlace) {
        let place = Box::new(place.salted(&self.task.salt, "result"));
        self.emit(attempt.frame, Event::draft("result.reused", EventData::ResultReused { attempt, place }));
    }

    pub fn read_budget(&mut self, attempt: AttemptRef, place: &JournalPlace, remaining: Limit) -> Result<(), Error> {
        self.task.require_running(attempt)?;
        self.check_room()?;
        let place = Box::new(place.salted(&self.task.salt, "budget"));
        self.emit(attempt.frame, Event::draft("budget.read", EventData::BudgetRead { attempt, place, remaining }));
        Ok(())
    }
}
