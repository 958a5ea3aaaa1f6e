//! The audit's acts. Each comes before anything else that its round decides, so the rows that it reads are current.

use std::collections::HashMap;

use ripieno_core::{Code, Error, Json, Name, TaskId};
use ripieno_machine::{
    log::{ERASED, Head, PRUNED, Pruning, Tombstone},
    rows::TaskRow,
    task::{Event, EventData},
};
use serde_json::json;

use super::Node;
use crate::{
    runtime::removal::Act,
    store::{Driver, Removal},
};

/// So that an event's detail is usually small enough to be shown whole.
const TOMBSTONES_PER_EVENT: usize = 16;

/// A chain to which nothing is owed. With its row, if it is a task.
type Finished = (Head, Option<TaskRow>);

impl Node {
    pub(super) async fn audit(&mut self, db: &dyn Driver, actor: &Name, act: Act) -> Result<(), Error> {
        match act {
            Act::Checkpoint(reply) => {
                self.note("audit.checkpoint", actor, json!({"position": self.position + 1}));
                self.round.batch.removals.checkpoint = Some(self.position);
                self.reply(reply, Ok((self.position, self.now)));
            }
            Act::Erase(id, reply) => {
                let found = self.finished(db, vec![id.clone()]).await?.remove(&id);
                let found = found.unwrap_or_else(|| Err(Code::NotFound.error(format!("there is no task {id}"))));
                let result = found.map(|finished| self.erase(id, finished, actor));
                self.reply(reply, result);
            }
            Act::EraseKnowledge(versions, reply) => {
                self.note("memory.erased", actor, json!({"versions": versions.len()}));
                self.round.batch.knowledge.erased = versions;
                self.reply(reply, Ok(()));
            }
            Act::Prune(mut tombstones, reply) => {
                let finished = self.finished(db, tombstones.iter().map(|it| it.task_id.clone()).collect()).await?;
                tombstones.retain(|it| match (finished.get(&it.task_id), it.points.last()) {
                    (Some(Ok((head, _))), Some(end)) => (head.position, head.hash) == (end.position, end.hash),
                    _ => false,
                });
                tombstones.chunks(TOMBSTONES_PER_EVENT).for_each(|some| self.prune(some, actor));
                self.reply(reply, Ok(tombstones.len()));
            }
            Act::Sweep(reply) => {
                self.round.batch.removals.swept = db.leftovers().await?;
                self.reply(reply, Ok(self.round.batch.removals.swept.is_all));
            }
            Act::Scrub(reply) => self.round.scrub = Some(reply),
        }
        Ok(())
    }

    /// Each of these chains that there is, or why it cannot be removed.
    async fn finished(
        &mut self,
        db: &dyn Driver,
        ids: Vec<TaskId>,
    ) -> Result<HashMap<TaskId, Result<Finished, Error>>, Error> {
        let refuse = |why: String| Err(Code::FailedPrecondition.error(why));
        let (tasks, others): (Vec<_>, Vec<_>) = ids.into_iter().partition(TaskId::is_task);
        let mut found = HashMap::new();
        for (id, row) in db.tasks(&tasks).await? {
            let finished = row.and_then(|row| row.require_closed().map(|()| (row.head.clone(), Some(row))));
            found.insert(id, finished);
        }
        for (id, head) in db.heads(&others).await? {
            let finished = if id == TaskId::ADMIN {
                refuse(format!("{id} is kept for good, as it records what was erased and pruned"))
            } else if id >= TaskId::calls(self.now) || db.all_holds().await?.iter().any(|hold| hold.chain == id) {
                refuse(format!("{id} goes on until its day is over, in UTC, and its calls have ended"))
            } else {
                Ok((head, None))
            };
            found.insert(id, finished);
        }
        Ok(found)
    }

    fn erase(&mut self, id: TaskId, (mut head, row): Finished, actor: &Name) {
        if head.is_erased() {
            return;
        }
        let draft = Event::draft(ERASED, EventData::Noted(head.salt.payload(Json::null()).withhold()));
        let event = Event { sequence: head.sequence + 1, time: self.now, actor: actor.clone(), ..draft };
        let owner = row.as_ref().map(|row| row.summary.submission.owner.clone()).unwrap_or_default();
        self.position += 1;
        self.round.batch.events.push(head.append(&id, &owner, &event, self.position));
        head.erase();
        match row {
            Some(row) => self.round.batch.tasks.push(TaskRow { head, ..row }),
            None => _ = self.round.batch.chains.insert(id.clone(), head),
        }
        self.note("audit.erased", actor, json!({"task_id": id}));
        self.remove(id, None);
    }

    fn prune(&mut self, tombstones: &[Tombstone], actor: &Name) {
        self.note(PRUNED, actor, json!(Pruning { tasks: tombstones.to_vec() }));
        for Tombstone { task_id, points } in tombstones {
            self.remove(task_id.clone(), points.last().map(|end| end.position));
        }
    }

    fn remove(&mut self, id: TaskId, pruned_to: Option<i64>) {
        self.cache.mark_stale(&id, true);
        self.chains.remove(&id);
        self.round.batch.removals.begun.push(Removal { id, position: self.position, pruned_to });
    }
}
