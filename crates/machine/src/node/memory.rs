//! Reading and writing a task's memory, whose layer of knowledge lies outside the task.

use ripieno_core::{Error, Layer, Name, TaskId};

use super::{
    Blocked, MemoryValue, Node, Reply, Written,
    decide::{Then, task_has_ended},
    execute::Acting,
    tables::KnowledgeKey,
};
use crate::task::{self, Change, Journaled, MemoryEntry, WriteReplay, Writer};

/// The newest version of a key as an attempt sees it.
struct Found {
    entry: Option<MemoryEntry>,
    /// Set if it is in the store's knowledge.
    key: Option<KnowledgeKey>,
}

/// The newest version, and whether that has a value.
pub fn standing(entry: Option<&MemoryEntry>) -> (i64, bool) {
    entry.map_or((0, false), |entry| (entry.version, entry.value.is_some()))
}

impl Node {
    pub(super) fn own_key(&self, id: &TaskId, acting: &Acting, layer: Layer, key: &Name) -> Name {
        self.tasks
            .get(id)
            .map_or_else(|| key.clone(), |loaded| loaded.task.memory_key(acting.attempt.frame, layer, key))
    }

    fn find_entry(
        &mut self,
        id: &TaskId,
        acting: &Acting,
        layer: Layer,
        key: &Name,
        writes: bool,
    ) -> Result<Result<Found, Error>, Blocked> {
        let Some(task) = self.tasks.get(id).map(|loaded| &loaded.task) else { return Ok(Err(task_has_ended())) };
        if layer != Layer::Knowledge {
            return Ok(Ok(Found {
                entry: task.history(layer, key).last().map(|version| version.memo.clone()),
                key: None,
            }));
        }
        let key = match task.require_space(acting.attempt) {
            Ok(space) => (space.clone(), key.clone()),
            Err(error) => return Ok(Err(error)),
        };
        let as_of = task.knowledge_as_of();
        self.tables
            .require_knowledge([&key], as_of)
            .and(self.tables.require_writer(writes.then_some(&task.submission.owner)))?;
        let client = task.confinement(acting.attempt.frame, writes);
        let allowed = client.map_or(Ok(()), |client| self.tables.check_access(&key.0, client, writes));
        Ok(allowed.map(|()| match task.own_knowledge(&key.0, &key.1) {
            Some(own) => Found { entry: Some(own.clone()), key: None },
            None => {
                Found { entry: self.tables.version(&key, as_of).flatten().map(|row| row.memo.clone()), key: Some(key) }
            }
        }))
    }

    pub(super) fn get_memory(
        &mut self,
        id: &TaskId,
        acting: &Acting,
        (layer, name): (Layer, &Name),
        journaled: Option<&Journaled>,
        reply: Reply<Option<MemoryValue>>,
    ) -> Result<(), Blocked> {
        let name = &self.own_key(id, acting, layer, name);
        let Found { entry, key } = match self.find_entry(id, acting, layer, name, false)? {
            Ok(found) => found,
            Err(error) => {
                self.reply(reply, Err(error));
                return Ok(());
            }
        };
        let Some(task) = self.tasks.get(id).map(|loaded| &loaded.task) else { return Ok(()) };
        let (attempt, access) = (acting.attempt, journaled.map(|it| task.read_access(it, layer, name)));
        let recorded = access.as_ref().and_then(|access| task.recorded_read(attempt, access, layer, name)).cloned();
        let read = recorded.or_else(|| {
            let mut entry = entry.filter(|entry| entry.value.is_some())?;
            // Knowledge is copied into the task, under the task's own salt.
            entry.value = entry.value.map(|value| if key.is_some() { task.salt.payload(value.json()) } else { value });
            Some(entry)
        });
        let read = read.unwrap_or_else(|| task.absent_entry(attempt, layer, name.clone()));
        let value = read.value.clone().map(|value| MemoryValue { value, version: read.version });
        let command =
            task::Command::Read(MemoryEntry { attempt: Some(attempt), request: Name::default(), access, ..read });
        self.decide(id, command, &acting.actor, Then::Read { value, reply, key })
    }

    pub(super) fn put_memory(
        &mut self,
        id: &TaskId,
        acting: &Acting,
        change: &Change,
        reply: Reply<Written>,
    ) -> Result<(), Blocked> {
        let change = &Change { key: self.own_key(id, acting, change.layer, &change.key), ..change.clone() };
        let repeated = self.tasks.get(id).and_then(|loaded| loaded.task.written(acting.attempt, &change.request));
        let answer = match (repeated, self.find_entry(id, acting, change.layer, &change.key, true)?) {
            (Some(version), _) => Ok(Written::new(version)),
            (None, Err(error)) => Err(error),
            (None, Ok(Found { entry, key })) => {
                let (attempt, stored, now) = (acting.attempt, standing(entry.as_ref()), self.transaction.now.wall);
                let replay = self.tasks.get(id).map(|loaded| loaded.task.replay_write(attempt, change, stored.0, now));
                let (change, actor) = (change.clone(), &acting.actor);
                let may_write =
                    |loaded: &super::LoadedTask| loaded.task.check_writer(attempt.frame, change.layer).is_ok();
                let unchanged = change.is_met_by(entry.as_ref()).filter(|_| self.tasks.get(id).is_some_and(may_write));
                match replay.unwrap_or(WriteReplay::New) {
                    WriteReplay::New if let Some(version) = unchanged => {
                        let command = task::Command::ReuseWrite { attempt, change, version };
                        let written = Written::unchanged(version);
                        return self.decide(id, command, actor, Then::Written { written, reply, key: None });
                    }
                    WriteReplay::New => {
                        let command = task::Command::Write { writer: Writer::Attempt(attempt), change, stored };
                        return self.decide(
                            id,
                            command,
                            actor,
                            Then::Written { written: Written::new(stored.0 + 1), reply, key },
                        );
                    }
                    WriteReplay::Recorded(version) => {
                        let command = task::Command::ReuseWrite { attempt, change, version };
                        return self.decide(
                            id,
                            command,
                            actor,
                            Then::Written { written: Written::new(version), reply, key: None },
                        );
                    }
                    WriteReplay::OutOfTurn(conflict) => Err(conflict),
                    WriteReplay::Diverged(error) => Err(self.diverge(id, acting, error)),
                }
            }
        };
        self.reply(reply, answer);
        Ok(())
    }

    pub(super) fn put_memory_as_key(
        &mut self,
        id: &TaskId,
        key: &Name,
        change: &Change,
        reply: Reply<Written>,
    ) -> Result<(), Blocked> {
        self.load(id, true)?;
        let Some(loaded) = self.tasks.get(id) else {
            let why = self.tasks.row(id, &mut self.tables)?.err().unwrap_or_else(task_has_ended);
            self.reply(reply, Err(why));
            return Ok(());
        };
        let newest = loaded.task.history(change.layer, &change.key).last().map(|version| &version.memo);
        if let Some(version) = change.is_met_by(newest) {
            self.reply(reply, Ok(Written::unchanged(version)));
            return Ok(());
        }
        let stored = standing(newest);
        let command = task::Command::Write { writer: Writer::Key(key.clone()), change: change.clone(), stored };
        self.decide(id, command, key, Then::Written { written: Written::new(stored.0 + 1), reply, key: None })
    }
}
