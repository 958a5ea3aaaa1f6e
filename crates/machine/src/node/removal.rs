//! Erasing and pruning. One commit logs the act and makes the chain unreadable, and its rows are deleted afterwards.

use ripieno_core::{Code, Error, Json, Name, TaskId};
use serde_json::json;

use super::{Action, Blocked, News, Node, Removal, admin::AdminContext, calls::Holds, task_cache::TaskCache};
use crate::{
    log::{ERASED, Head, PRUNED, Pruning, Tombstone},
    rows::TaskRow,
    task::{Event, EventData},
};

/// So that an event's detail is usually small enough to be shown whole.
const TOMBSTONES_PER_EVENT: usize = 16;

/// A chain to which nothing is owed.
struct Finished {
    head: Head,
    /// Set if it is a task.
    row: Option<TaskRow>,
}

/// The inner error says why the chain cannot be removed.
fn finished(
    context: &mut AdminContext,
    id: &TaskId,
    tasks: &TaskCache,
    holds: &Holds,
) -> Result<Result<Finished, Error>, Blocked> {
    let missing = || Code::NotFound.error(format!("there is no task {id}"));
    let refuse = |why: String| Ok(Err(Code::FailedPrecondition.error(why)));
    if id.is_task() {
        let row = match tasks.get(id) {
            Some(loaded) => Ok(loaded.row()),
            None => context.tables.rows.get(id)?.clone().unwrap_or_else(|| Err(missing())),
        };
        return Ok(
            row.and_then(|row| row.require_closed().map(|()| Finished { head: row.head.clone(), row: Some(row) }))
        );
    }
    let Some(head) = context.tables.chains.get(id)?.clone() else { return Ok(Err(missing())) };
    if *id == TaskId::ADMIN {
        return refuse(format!("{id} is kept for good, as it records what was erased and pruned"));
    }
    let is_today = *id >= TaskId::calls(context.transaction.now.wall);
    if is_today || holds.has_any_in(id) || context.tables.holds.get(&())?.iter().any(|hold| hold.chain == *id) {
        return refuse(format!("{id} goes on until its day is over, in UTC, and its calls have ended"));
    }
    Ok(Ok(Finished { head, row: None }))
}

fn remove(context: &mut AdminContext, tasks: &mut TaskCache, id: &TaskId, pruned_to: Option<i64>) {
    let position = context.transaction.position;
    tasks.mark_stale(id, position, true);
    let begun = &mut context.transaction.batch.removals.begun;
    begun.retain(|removal| removal.id != *id);
    begun.push(Removal { id: id.clone(), position, pruned_to });
    context
        .transaction
        .actions
        .push(Action::Changed(id.clone(), if id.is_task() { News::Unknown } else { News::Grew }));
}

impl Node {
    pub(super) fn erase(&mut self, id: &TaskId, actor: &Name) -> Result<Result<(), Error>, Blocked> {
        self.seal(id);
        self.tables.chains.require([&TaskId::ADMIN])?;
        let context = &mut AdminContext { actor, tables: &mut self.tables, transaction: &mut self.transaction };
        let Finished { mut head, row } = match finished(context, id, &self.tasks, &self.holds)? {
            Ok(finished) if !finished.head.is_erased() => finished,
            other => return Ok(other.map(drop)),
        };
        let draft = Event::draft(ERASED, EventData::Noted(head.salt.payload(Json::null()).withhold()));
        let event =
            Event { sequence: head.sequence + 1, time: context.transaction.now.wall, actor: actor.clone(), ..draft };
        let owner = row.as_ref().map(|row| row.summary.submission.owner.clone()).unwrap_or_default();
        context.transaction.link(id, &mut head, &owner, &event);
        head.erase();
        match row {
            Some(row) => {
                let row = TaskRow { head, ..row };
                context.tables.rows.set(id.clone(), Some(Ok(row.clone())));
                context.transaction.batch.tasks.insert(id.clone(), row);
            }
            None => {
                context.tables.chains.set(id.clone(), Some(head.clone()));
                context.transaction.batch.chains.insert(id.clone(), head);
            }
        }
        context.note("audit.erased", json!({"task_id": id}))?;
        remove(context, &mut self.tasks, id, None);
        Ok(Ok(()))
    }
}

/// Returns how many chains it took.
pub(super) fn prune(
    context: &mut AdminContext,
    tombstones: &[Tombstone],
    tasks: &mut TaskCache,
    holds: &Holds,
) -> Result<usize, Blocked> {
    let found: Vec<_> =
        tombstones.iter().map(|tombstone| finished(context, &tombstone.task_id, tasks, holds)).collect();
    let mut due = Vec::new();
    for (tombstone, found) in tombstones.iter().zip(found) {
        let is_unchanged = found?
            .ok()
            .zip(tombstone.points.last())
            .is_some_and(|(Finished { head, .. }, end)| (head.position, head.hash) == (end.position, end.hash));
        // One that is away may have events in this batch.
        due.extend((is_unchanged && !tasks.is_away(&tombstone.task_id)).then(|| tombstone.clone()));
    }
    for some in due.chunks(TOMBSTONES_PER_EVENT) {
        context.note(PRUNED, json!(Pruning { tasks: some.to_vec() }))?;
        for Tombstone { task_id: id, points } in some {
            context.tables.rows.set(id.clone(), Some(Err(Error::pruned(id))));
            context.tables.chains.set(id.clone(), None);
            remove(context, tasks, id, points.last().map(|end| end.position));
        }
    }
    Ok(due.len())
}
