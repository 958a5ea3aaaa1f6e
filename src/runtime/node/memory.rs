//! Reading and writing memory, and keeping at hand the rows of knowledge that decisions need.

use std::collections::HashMap;

use ripieno_core::{AttemptId, Error, Json, Layer, Name, Salt, TaskId};
use ripieno_machine::{
    rows::{CopyKind, MemoryRow, SpaceOwner},
    task::{self, Change, Event, EventData, Knowledge, MemoryEntry, Version, Writer},
};
use smol_str::format_smolstr;

use super::Node;
use crate::{
    runtime::command::{Author, MemoryOwner, PutMemory},
    store::Driver,
};

/// The outer failure is the database's, and the inner one a refusal.
type Refusable<T> = Result<Result<T, Error>, Error>;

/// Rows as the store has them, or as this round has changed them. `None` is known to be absent.
#[derive(Default)]
pub struct KnowledgeCache {
    /// The newest version, by space and key.
    rows: HashMap<(Name, Name), Option<MemoryRow>>,
    /// Has the space of each of `rows`.
    owners: HashMap<Name, Option<SpaceOwner>>,
}

impl KnowledgeCache {
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub async fn load(&mut self, db: &dyn Driver, mut keys: Vec<(Name, Name)>) -> Result<(), Error> {
        keys.retain(|key| !self.rows.contains_key(key));
        keys.sort();
        keys.dedup();
        let mut spaces: Vec<Name> = keys.iter().map(|(space, _)| space.clone()).collect();
        spaces.dedup();
        spaces.retain(|space| !self.owners.contains_key(space));
        let (rows, mut owners) = (db.knowledge(&keys).await?, db.space_owners(&spaces).await?);
        self.owners.extend(spaces.into_iter().map(|space| (space.clone(), owners.remove(&space))));
        self.rows.extend(keys.into_iter().map(|key| (key, None)));
        self.rows.extend(rows.into_iter().map(|row| ((row.memo.space.clone(), row.memo.key.clone()), Some(row))));
        Ok(())
    }

    /// The values of these keys, or `None` unless all have been loaded. `confined` is a space and the client whose
    /// rights apply to it. If another key has begun that space since the task was submitted, it looks empty.
    pub fn values<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a (Name, Name)>,
        confined: Option<(&Name, &Name)>,
    ) -> Option<Knowledge> {
        let hidden = confined.filter(|(space, client)| self.require(space, client, false).is_err());
        let mut known = Knowledge::new();
        for key in keys {
            let row = self.rows.get(key)?.as_ref().filter(|_| hidden.is_none_or(|(space, _)| *space != key.0));
            known.extend(row.and_then(|row| Some((key.clone(), (row.memo.value.as_ref()?.json(), row.memo.version)))));
        }
        Some(known)
    }

    fn owner(&self, space: &Name) -> Option<&SpaceOwner> {
        self.owners.get(space)?.as_ref()
    }

    fn require(&self, space: &Name, client: &Name, writes: bool) -> Result<(), Error> {
        SpaceOwner::require(self.owner(space), space, client, writes)
    }

    async fn newest(&mut self, db: &dyn Driver, space: &Name, key: &Name) -> Result<Option<MemoryEntry>, Error> {
        let place = (space.clone(), key.clone());
        self.load(db, vec![place.clone()]).await?;
        Ok(self.rows[&place].as_ref().map(|row| row.memo.clone()))
    }

    /// Where a version that has just been read was written.
    fn source(&self, version: &Version) -> Option<&TaskId> {
        Some(&self.rows.get(&(version.space.clone(), version.key.clone()))?.as_ref()?.chain)
    }
}

impl Node {
    /// The newest version of a key as an attempt sees it.
    async fn seen_by(
        &mut self,
        db: &dyn Driver,
        attempt: &AttemptId,
        layer: Layer,
        key: &Name,
        writes: bool,
    ) -> Refusable<Option<MemoryEntry>> {
        let task = self.attempt_task(attempt);
        if layer != Layer::Knowledge {
            return Ok(task.map(|task| task.history(layer, key).last().map(|entry| entry.memo.clone())));
        }
        let found = task.and_then(|task| {
            Ok((task.require_space(attempt.into())?.clone(), task.confinement(attempt.frame, writes).cloned()))
        });
        let (space, client) = match found {
            Ok(found) => found,
            Err(error) => return Ok(Err(error)),
        };
        let memo = self.knowledge.newest(db, &space, key).await?;
        Ok(client.map_or(Ok(()), |client| self.knowledge.require(&space, &client, writes)).map(|()| memo))
    }

    pub(super) async fn get_memory(
        &mut self,
        db: &dyn Driver,
        attempt: &AttemptId,
        layer: Layer,
        key: Name,
    ) -> Refusable<Option<(Json, i64)>> {
        Ok(self.seen_by(db, attempt, layer, &key, false).await?.and_then(|memo| {
            let task = self.attempt_task(attempt)?;
            let actor = format_smolstr!("@agent:{}", task[attempt.frame].agent());
            let Some((value, memo)) = memo.and_then(|memo| Some((memo.value.as_ref()?.json(), memo))) else {
                let command = task::Command::ReadAbsent { attempt: attempt.into(), layer, key };
                return self.decide(&attempt.task, command, &actor).map(|()| None);
            };
            let version = memo.version;
            let read = MemoryEntry {
                value: Some(task.salt.payload(value.clone())),
                attempt: Some(attempt.into()),
                request: Name::default(),
                ..memo
            };
            self.decide(&attempt.task, task::Command::Read(read), &actor).map(|()| Some((value, version)))
        }))
    }

    pub(super) async fn put_memory(
        &mut self,
        db: &dyn Driver,
        PutMemory { author, change }: PutMemory,
    ) -> Refusable<i64> {
        let writes_before = self.round.batch.knowledge.versions.len();
        let version = self.write(db, author, change).await?;
        if let Some(row) = self.round.batch.knowledge.versions.get(writes_before) {
            let (space, task) = (row.memo.space.clone(), self.cache.get(&row.chain));
            let key = task.map(|cached| cached.task.submission.owner.clone()).unwrap_or_default();
            let owner = db.owner_after_write(self.knowledge.owner(&space), &key).await?;
            if self.knowledge.owner(&space) != Some(&owner) {
                self.knowledge.owners.insert(space.clone(), Some(owner.clone()));
                self.round.batch.knowledge.spaces.insert(space, owner);
            }
        }
        Ok(version)
    }

    async fn write(&mut self, db: &dyn Driver, author: Author, change: Change) -> Refusable<i64> {
        let standing = |memo: Option<MemoryEntry>| memo.map_or((0, false), |memo| (memo.version, memo.value.is_some()));
        let (id, writer, actor, stored) = match author {
            Author::Key(key, MemoryOwner::Space(space)) => {
                self.load_chain(db, &TaskId::ADMIN).await?;
                let stored = standing(self.knowledge.newest(db, &space, &change.key).await?);
                return Ok(change.follow(stored).inspect(|&version| self.write_directly(&key, space, change, version)));
            }
            Author::Key(key, MemoryOwner::Task(id)) => {
                let stored = self.cache.row(&id).map(|_| {
                    self.cache.get(&id).and_then(|cached| cached.task.history(change.layer, &change.key).last())
                });
                (id, Writer::Key(key.clone()), key, stored.map(|entry| entry.map(|entry| entry.memo.clone())))
            }
            Author::Attempt(attempt, agent) => {
                if let Some(version) =
                    self.attempt_task(&attempt).ok().and_then(|task| task.written((&attempt).into(), &change.request))
                {
                    return Ok(Ok(version));
                }
                let stored = self.seen_by(db, &attempt, change.layer, &change.key, true).await?;
                (attempt.task.clone(), Writer::Attempt((&attempt).into()), format_smolstr!("@agent:{agent}"), stored)
            }
        };
        Ok(stored.map(standing).and_then(|stored| {
            self.decide(&id, task::Command::Write { writer, change, stored }, &actor).map(|()| stored.0 + 1)
        }))
    }

    /// The chain of administrative acts is never erased, so its event does not hold the value or a way to guess it.
    fn write_directly(&mut self, key: &Name, space: Name, change: Change, version: i64) {
        let mut memo = MemoryEntry {
            layer: Layer::Knowledge,
            space,
            key: change.key,
            version,
            value: change.value.map(|value| Salt(rand::random()).payload(value)),
            writer: format_smolstr!("@key:{key}"),
            attempt: None,
            request: Name::default(),
            inherited: 0,
        };
        self.keep_knowledge(&TaskId::ADMIN, &memo, &Name::default());
        memo.value = memo.value.map(|value| value.withhold());
        self.append(
            &TaskId::ADMIN,
            &Name::default(),
            key,
            Event::draft("memory.written", EventData::Wrote(Box::new(memo))),
        );
    }

    pub(super) fn keep_knowledge(&mut self, chain: &TaskId, memo: &MemoryEntry, step: &Name) {
        if memo.layer == Layer::Knowledge {
            let row = MemoryRow { memo: memo.clone(), chain: chain.clone(), step: step.clone(), time: self.now };
            self.round.bytes += memo.value.as_ref().map_or(0, |value| value.size);
            self.knowledge.rows.insert((memo.space.clone(), memo.key.clone()), Some(row.clone()));
            self.round.batch.knowledge.versions.push(row);
        }
    }

    /// Records which tasks wrote the knowledge that this event copies into `reader`.
    pub(super) fn note_knowledge_read(&mut self, reader: &TaskId, event: &Event) {
        for version in event.knowledge_read() {
            if let Some(source) = self.knowledge.source(&version) {
                self.round.batch.removals.copied(source, reader, CopyKind::Knowledge);
            }
        }
    }
}
