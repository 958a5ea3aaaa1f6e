//! Reading and writing memory, and keeping at hand the rows of knowledge that decisions need.

use smol_str::format_smolstr;

use super::Node;
use crate::{
    engine::command::{Author, Place, Remember},
    store::{Driver, MemoryRow},
    task::{self, Change, Event, Fact, Knowledge, Memo, Writer},
    types::{AttemptId, Fault, Json, Layer, Name, TaskId},
};

/// The outer failure is the database's, and the inner one a refusal.
type Refusable<T> = Result<Result<T, Fault>, Fault>;

impl Node {
    pub(super) async fn load_knowledge(&mut self, db: &dyn Driver, mut keys: Vec<(Name, Name)>) -> Result<(), Fault> {
        keys.retain(|key| !self.knowledge.contains_key(key));
        keys.sort();
        keys.dedup();
        let rows = db.knowledge(&keys).await?;
        self.knowledge.extend(keys.into_iter().map(|key| (key, None)));
        self.knowledge.extend(rows.into_iter().map(|row| ((row.memo.space.clone(), row.memo.key.clone()), Some(row))));
        Ok(())
    }

    /// `None` unless every one of the keys has been loaded.
    pub(super) fn known<'a>(&self, keys: impl IntoIterator<Item = &'a (Name, Name)>) -> Option<Knowledge> {
        let mut known = Knowledge::new();
        for key in keys {
            let memo = self.knowledge.get(key)?.as_ref().map(|row| &row.memo);
            known.extend(memo.and_then(|memo| Some((key.clone(), (memo.value.as_ref()?.json(), memo.version)))));
        }
        Some(known)
    }

    async fn newest(&mut self, db: &dyn Driver, space: &Name, key: &Name) -> Result<Option<Memo>, Fault> {
        let place = (space.clone(), key.clone());
        self.load_knowledge(db, vec![place.clone()]).await?;
        Ok(self.knowledge[&place].as_ref().map(|row| row.memo.clone()))
    }

    /// The newest version of a key as an attempt sees it.
    async fn seen_by(
        &mut self,
        db: &dyn Driver,
        attempt: &AttemptId,
        layer: Layer,
        key: &Name,
    ) -> Refusable<Option<Memo>> {
        let task = self.attempt_task(attempt);
        if layer != Layer::Knowledge {
            return Ok(task.map(|task| task.history(layer, key).last().map(|entry| entry.memo.clone())));
        }
        match task.and_then(|task| task.require_space(attempt.into()).cloned()) {
            Ok(space) => self.newest(db, &space, key).await.map(Ok),
            Err(fault) => Ok(Err(fault)),
        }
    }

    pub(super) async fn recall(
        &mut self,
        db: &dyn Driver,
        attempt: &AttemptId,
        layer: Layer,
        key: Name,
    ) -> Refusable<Option<(Json, i64)>> {
        Ok(self.seen_by(db, attempt, layer, &key).await?.and_then(|memo| {
            let Some((value, memo)) = memo.and_then(|memo| Some((memo.value.as_ref()?.json(), memo))) else {
                return Ok(None);
            };
            let (task, version) = (self.attempt_task(attempt)?, memo.version);
            let actor = format_smolstr!("@agent:{}", task[attempt.frame].agent());
            let read = Memo {
                value: Some(task.salt.payload(value.clone())),
                attempt: Some(attempt.into()),
                request: Name::default(),
                ..memo
            };
            self.decide(&attempt.task, task::Command::Read(read), &actor).map(|()| Some((value, version)))
        }))
    }

    pub(super) async fn remember(&mut self, db: &dyn Driver, Remember { author, change }: Remember) -> Refusable<i64> {
        let standing = |memo: Option<Memo>| memo.map_or((0, false), |memo| (memo.version, memo.value.is_some()));
        let (id, writer, actor, stored) = match author {
            Author::Key(key, Place::Space(space)) => {
                self.load_chain(db, &TaskId::ADMIN).await?;
                let stored = standing(self.newest(db, &space, &change.key).await?);
                return Ok(change.follow(stored).inspect(|&version| self.write_directly(&key, space, change, version)));
            }
            Author::Key(key, Place::Task(id)) => {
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
                let stored = self.seen_by(db, &attempt, change.layer, &change.key).await?;
                (attempt.task.clone(), Writer::Attempt((&attempt).into()), format_smolstr!("@agent:{agent}"), stored)
            }
        };
        Ok(stored.map(standing).and_then(|stored| {
            self.decide(&id, task::Command::Write { writer, change, stored }, &actor).map(|()| stored.0 + 1)
        }))
    }

    fn write_directly(&mut self, key: &Name, space: Name, change: Change, version: i64) {
        let memo = Memo {
            layer: Layer::Knowledge,
            space,
            key: change.key,
            version,
            value: change.value.map(|value| self.chains[&TaskId::ADMIN].salt.payload(value)),
            writer: format_smolstr!("@key:{key}"),
            attempt: None,
            request: Name::default(),
            inherited: 0,
        };
        self.keep_knowledge(&TaskId::ADMIN, &memo, &Name::default());
        self.append(&TaskId::ADMIN, &Name::default(), key, Event::draft("memory.written", Fact::Wrote(Box::new(memo))));
    }

    pub(super) fn keep_knowledge(&mut self, chain: &TaskId, memo: &Memo, step: &Name) {
        if memo.layer == Layer::Knowledge {
            let row = MemoryRow { memo: memo.clone(), chain: chain.clone(), step: step.clone(), time: self.now };
            self.knowledge.insert((memo.space.clone(), memo.key.clone()), Some(row.clone()));
            self.round.batch.knowledge.push(row);
        }
    }
}
