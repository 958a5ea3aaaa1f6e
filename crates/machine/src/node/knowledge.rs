//! Knowledge as the node sees it: the version of each key that a task reads, and who may reach each space.

use ripieno_core::{Error, FrameId, Layer, Name, TaskId};

use super::{
    Blocked,
    tables::{KnowledgeKey, Tables},
    transaction::Transaction,
};
use crate::{
    rows::{CopyKind, MemoryRow, Role, SpaceOwner, SpaceWriter},
    task::{Event, Knowledge, Known, MemoryEntry, Task, Version},
};

/// A key as it stood when a decision was made from it.
#[derive(PartialEq)]
pub struct Seen {
    pub key: KnowledgeKey,
    /// The one that was read, and whether it has a value.
    version: Option<(i64, bool)>,
    owner: Option<SpaceOwner>,
}

impl Tables {
    /// `as_of` is as [`Task::knowledge_as_of`].
    pub(super) fn require_knowledge<'k>(
        &mut self,
        keys: impl IntoIterator<Item = &'k KnowledgeKey>,
        as_of: Option<i64>,
    ) -> Result<(), Blocked> {
        // It goes on after the first that is missing, so that all are ordered at once.
        let mut all = Ok(());
        for key in keys {
            all = all.and(self.knowledge.require([key])).and(self.spaces.require([&key.0]));
            if let Some(as_of) = as_of.filter(|&as_of| self.is_written_since(key, as_of)) {
                all = all.and(self.past_knowledge.require([&(key.clone(), as_of)]));
            }
        }
        all
    }

    /// For a task of this key that is about to write knowledge.
    pub(super) fn require_writer(&mut self, key: Option<&Name>) -> Result<(), Blocked> {
        self.keys.require(key)
    }

    pub fn newest(&self, key: &KnowledgeKey) -> Option<&MemoryRow> {
        self.knowledge.peek(key)?.as_ref()
    }

    /// The chain that wrote a version, if that was asked for in this transaction and still has its value.
    pub fn writer_of(&self, version: &Version) -> Option<&TaskId> {
        self.versions.peek(version)?.as_ref()
    }

    fn is_written_since(&self, key: &KnowledgeKey, position: i64) -> bool {
        self.newest(key).is_some_and(|row| row.position > position)
    }

    /// The version that a task reads. The outer `None` says that it has not been read from the store.
    pub fn version(&self, key: &KnowledgeKey, as_of: Option<i64>) -> Option<Option<&MemoryRow>> {
        match as_of.filter(|&as_of| self.is_written_since(key, as_of)) {
            Some(as_of) => self.past_knowledge.peek(&(key.clone(), as_of)),
            None => self.knowledge.peek(key),
        }
        .map(Option::as_ref)
    }

    fn owner(&self, space: &Name) -> Option<&SpaceOwner> {
        self.spaces.peek(space)?.as_ref()
    }

    pub fn seen(&self, key: &KnowledgeKey, as_of: Option<i64>) -> Seen {
        let version = self.version(key, as_of).flatten().map(|row| (row.memo.version, row.memo.value.is_some()));
        Seen { key: key.clone(), version, owner: self.owner(&key.0).cloned() }
    }

    pub fn check_access(&self, space: &Name, client: &Name, writes: bool) -> Result<(), Error> {
        SpaceOwner::require(self.owner(space), space, client, writes)
    }

    /// The values that a task's expressions read, or `None` unless all have been read from the store. If another key has
    /// begun the task's space since it was submitted, that looks empty.
    pub fn knowledge_for(&self, task: &Task) -> Option<Knowledge> {
        let (mut known, keys) = (Knowledge::new(), task.knowledge_reads());
        if keys.is_empty() {
            return Some(known);
        }
        let confined = task.space(FrameId::ROOT).zip(task.confinement(FrameId::ROOT, false));
        let hidden = confined.filter(|(space, client)| self.check_access(space, client, false).is_err());
        for key in keys {
            let row =
                self.version(key, task.knowledge_as_of())?.filter(|_| hidden.is_none_or(|(space, _)| *space != key.0));
            if let Some(MemoryEntry { value: Some(value), version, findings, .. }) = row.map(|row| &row.memo) {
                known.insert(key.clone(), Known { value: value.json(), version: *version, findings: findings.clone() });
            }
        }
        Some(known)
    }

    pub fn write_for_task(&mut self, task: &Task, entry: &MemoryEntry, event: &Event, transaction: &mut Transaction) {
        if entry.layer != Layer::Knowledge || task.is_isolated() {
            return;
        }
        let key = &task.submission.owner;
        let is_client = self.keys.peek(key).and_then(Option::as_ref).is_some_and(|row| row.role == Role::Client);
        let writer = match entry.attempt.and_then(|attempt| task.confinement(attempt.frame, true)) {
            _ if !is_client => SpaceWriter::Admin,
            Some(_) => SpaceWriter::Client(key),
            None => SpaceWriter::StoredPlan(key),
        };
        let mut entry = MemoryEntry { findings: event.origin.shared(task.id.as_str(), key), ..entry.clone() };
        if let Some(value) = &mut entry.value {
            value.body = Some(value.json());
            value.pin();
        }
        self.write(&task.id, entry, &event.step, writer, transaction);
    }

    /// `entry` carries its content. Its event is the last one in the batch.
    pub fn write(
        &mut self,
        chain: &TaskId,
        entry: MemoryEntry,
        step: &Name,
        writer: SpaceWriter,
        transaction: &mut Transaction,
    ) {
        let (space, size) = (entry.space.clone(), entry.size());
        let owner = SpaceOwner::after_write(self.owner(&space), writer);
        if self.owner(&space) != Some(&owner) {
            self.spaces.set(space.clone(), Some(owner.clone()));
            transaction.batch.knowledge.spaces.insert(space.clone(), owner);
        }
        let key = (space, entry.key.clone());
        let (time, position) = (transaction.now.wall, transaction.position);
        let row = MemoryRow { memo: entry, chain: chain.clone(), step: step.clone(), time, position };
        transaction.count_bytes(size);
        self.knowledge_bytes += size;
        self.note_expiry(&row);
        self.knowledge.set(key, Some(row.clone()));
        transaction.batch.knowledge.versions.push(row);
    }

    /// Records which tasks wrote the knowledge that this event copies into `reader`.
    pub fn note_knowledge_read(&self, reader: &Task, event: &Event, transaction: &mut Transaction) {
        for version in event.knowledge_read() {
            let key = (version.space.clone(), version.key.clone());
            let current = || self.version(&key, reader.knowledge_as_of()).flatten().map(|row| &row.chain);
            if let Some(writer) = self.writer_of(&version).or_else(current) {
                transaction.batch.removals.copied(writer, &reader.id, CopyKind::Knowledge);
            }
        }
    }
}
