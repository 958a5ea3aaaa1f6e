//! Reads and writes of memory as entries of a journal.
//!
//! An update is one entry. Its read is given the value that it began with the first time, so that its write comes out
//! the same and is found.

use ripieno_core::{Code, Digest, Error, Json, Layer, Name, Time};

use super::{JournalPlace, Record};
use crate::task::{AttemptRef, Change, Event, EventData, MemoryAccess, MemoryEntry, Task, turn::Turn};

/// How an attempt's read or write goes into its journal.
#[derive(Clone, Debug, Default)]
pub struct Journaled {
    pub place: JournalPlace,
    pub is_update: bool,
}

/// What is to become of a write.
pub enum WriteReplay {
    New,
    /// An earlier attempt made it, as this version.
    Recorded(i64),
    /// Another update of the key came first, and has yet to be made again.
    OutOfTurn(Error),
    Diverged(Error),
}

impl Task {
    pub(super) fn access(&self, journaled: &Journaled, request: &Json) -> Box<MemoryAccess> {
        let Journaled { place, is_update } = journaled;
        let occurrence = place.occurrence.filter(|_| !is_update);
        let place = JournalPlace { scope: place.scope.clone(), key: String::new(), occurrence };
        let request = Digest::of(&[&self.salt.0, b"memory", request.hash()]);
        Box::new(MemoryAccess { place: place.salted(&self.salt, "memory"), request, is_update: *is_update })
    }

    pub fn read_access(&self, journaled: &Journaled, layer: Layer, key: &Name) -> Box<MemoryAccess> {
        self.access(journaled, &Json::of(&(layer, key)))
    }

    pub(in crate::task) fn write_access(&self, change: &Change) -> Option<Box<MemoryAccess>> {
        let value = change.value.as_ref().map(|value| Digest(*value.hash()));
        Some(self.access(change.journaled.as_ref()?, &Json::of(&(change.layer, &change.key, value, change.if_version))))
    }

    /// What an earlier attempt was told. Its value has to be fetched.
    pub fn recorded_read(
        &self,
        attempt: AttemptRef,
        access: &MemoryAccess,
        layer: Layer,
        key: &str,
    ) -> Option<&MemoryEntry> {
        let record = if access.is_update {
            &self[attempt.frame].journal()?.next_update(&access.place.scope, layer, key)?.record
        } else {
            self.recorded(attempt, &access.place, access.request)?
        };
        if let Record::Read(read) | Record::Update { base: read, .. } = record { Some(read) } else { None }
    }

    /// `newest` is the key's newest version.
    pub fn replay_write(&self, attempt: AttemptRef, change: &Change, newest: i64, now: Time) -> WriteReplay {
        let (Some(journal), Some(access)) = (self[attempt.frame].journal(), self.write_access(change)) else {
            return WriteReplay::New;
        };
        match self.recorded(attempt, &access.place, access.request) {
            Some(&Record::Write { version, is_built_on }) if is_built_on || version == newest => {
                return WriteReplay::Recorded(version);
            }
            Some(&Record::Update { version, .. }) => return WriteReplay::Recorded(version),
            _ => {}
        }
        let Change { layer, key, .. } = change;
        match journal.next_update(&access.place.scope, *layer, key).filter(|_| access.is_update) {
            None => WriteReplay::New,
            Some(entry) if self.is_overdue(attempt, journal, entry, None, now) => {
                let asked = format!("an update of the memory key {key:?}");
                WriteReplay::Diverged(self.diverged(attempt, &asked, "an update of that key to another value"))
            }
            Some(_) => WriteReplay::OutOfTurn(
                Code::Conflict.error(format!("an earlier attempt made another update of {key:?} first; read it again")),
            ),
        }
    }
}

impl Turn<'_> {
    pub fn reuse_write(&mut self, attempt: AttemptRef, change: Change, version: i64) -> Result<(), Error> {
        self.task.require_running(attempt)?;
        let write = MemoryEntry {
            access: self.task.write_access(&change),
            version,
            request: change.request,
            ..self.task.absent_entry(attempt, change.layer, change.key)
        };
        self.emit(attempt.frame, Event::draft("memory.reused", EventData::WriteReused(Box::new(write))));
        Ok(())
    }
}
