//! Reading the events of many tasks, for whatever sums over them.

use std::collections::HashMap;

use ripieno_core::{Error, Salt, TaskId};
use ripieno_machine::{
    advice::RunReader,
    log::{Head, Record},
    quality::HistoryReader,
    rows::TaskRow,
    task::Event,
};

use crate::runtime::{Engine, offload};

pub(super) const EVENTS_PER_BATCH: u64 = 4096;

/// Follows the events of one task.
pub(super) trait Reader: Sized + Send + 'static {
    const BEGIN: fn(TaskId, Salt, &Event) -> Result<Self, Error>;
    const APPLY: fn(&mut Self, Event) -> Result<(), Error>;
}

impl Reader for HistoryReader {
    const BEGIN: fn(TaskId, Salt, &Event) -> Result<Self, Error> = Self::begin;
    const APPLY: fn(&mut Self, Event) -> Result<(), Error> = Self::apply;
}

impl Reader for RunReader {
    const BEGIN: fn(TaskId, Salt, &Event) -> Result<Self, Error> = Self::begin;
    const APPLY: fn(&mut Self, Event) -> Result<(), Error> = Self::apply;
}

/// The tasks of one batch, each as far as its events have been read. One whose log is damaged drops out.
pub(super) struct Readers<R>(HashMap<TaskId, (Head, Option<R>)>);

impl<R: Reader> Readers<R> {
    fn read(mut self, records: Vec<Record>) -> Self {
        for record in records {
            // Events that came after the row was read would disagree with it.
            let task = self.0.get_mut(&record.chain).filter(|(head, _)| record.position <= head.position);
            let Some((head, reader)) = task else { continue };
            let applied = record.event().and_then(|event| match reader {
                Some(reader) => R::APPLY(reader, event),
                None => R::BEGIN(record.chain.clone(), head.salt, &event).map(|new| *reader = Some(new)),
            });
            if applied.is_err() {
                self.0.remove(&record.chain);
            }
        }
        self
    }

    pub fn take(&mut self, id: &TaskId) -> Option<R> {
        self.0.remove(id).and_then(|(_, reader)| reader)
    }
}

impl Engine {
    /// Short tasks are read together, and a long one a part at a time.
    pub(super) async fn histories<R: Reader>(&self, rows: &[TaskRow]) -> Result<Readers<R>, Error> {
        let mut readers = Readers(rows.iter().map(|row| (row.id.clone(), (row.head.clone(), None))).collect());
        let [row] = rows else {
            let records = self.store.tails(&rows.iter().map(|row| (row.id.clone(), 0)).collect::<Vec<_>>()).await?;
            return offload(records.len() * 256, move || Ok(readers.read(records))).await;
        };
        let mut position = 0;
        while position < row.head.position {
            let records = self.store.events(Some(&row.id), position, EVENTS_PER_BATCH as usize).await?;
            position = records.last().map_or(i64::MAX, |last| last.position);
            readers = offload(records.len() * 256, move || Ok(readers.read(records))).await?;
        }
        Ok(readers)
    }
}
