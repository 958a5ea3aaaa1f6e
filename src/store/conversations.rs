//! Keyed queues, and the conversations and users that tasks belong to.

use std::collections::HashMap;

use ripieno_core::{Error, Name, TaskId, Time};
use ripieno_machine::{
    node::QueueChanges,
    rows::{QueueRow, SubjectKey, SubjectKind, SubjectRow},
};

use super::{
    Driver,
    driver::{Cell, Query, Row},
};

const TASKS_PER_QUERY: usize = 4096;

/// A task of a conversation or a user.
pub struct OwnTask {
    pub id: TaskId,
    /// The handle of its conversation, or empty.
    pub conversation: Name,
    pub is_open: bool,
    pub is_erased: bool,
}

/// The column of `tasks` that has the handles of this kind.
pub(super) fn column(kind: SubjectKind) -> &'static str {
    match kind {
        SubjectKind::Conversation => "conversation",
        SubjectKind::User => "user_handle",
    }
}

fn key_cells(key: &SubjectKey) -> [Cell; 3] {
    [<&str>::from(key.kind).into(), (&key.name).into(), (&key.owner).into()]
}

pub(super) fn queries(changes: &QueueChanges) -> [Query; 5] {
    let QueueChanges { rows, subjects, dropped_accounts } = changes;
    let subject = |row: &SubjectRow| {
        let ([kind, name, owner], expires) = (key_cells(&row.key), row.expires().map_or(0, |time| time.0));
        [kind, name, owner, (&row.handle).into(), row.position.into(), expires.into(), Cell::json(row)]
    };
    [
        Query::many(
            "DELETE FROM accounts WHERE id IN ({rows})",
            dropped_accounts.iter().map(|scope| [scope.to_string().into()]),
        ),
        Query::many(
            "INSERT INTO queues {rows} ON CONFLICT (id) DO UPDATE SET record = excluded.record",
            rows.iter().filter_map(|(id, row)| Some([id.into(), Cell::json(row.as_ref()?)])),
        ),
        Query::many(
            "DELETE FROM queues WHERE id IN ({rows})",
            rows.iter().filter(|(_, row)| row.is_none()).map(|(id, _)| [id.into()]),
        ),
        Query::many(
            "INSERT INTO subjects {rows} ON CONFLICT (kind, name, owner) DO UPDATE SET handle = excluded.handle, \
             position = excluded.position, expires = excluded.expires, record = excluded.record",
            subjects.values().flatten().map(subject),
        ),
        Query::many(
            "DELETE FROM subjects WHERE (kind, name, owner) IN ({rows})",
            subjects.iter().filter(|(_, row)| row.is_none()).map(|(key, _)| key_cells(key)),
        ),
    ]
}

impl dyn Driver + '_ {
    pub async fn queues(&self, ids: &[Name]) -> Result<HashMap<Name, QueueRow>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT t.id, t.record FROM k CROSS JOIN queues t WHERE t.id = k.id";
        self.rows(Query::many(sql, ids.iter().map(|id| [id.into()])), |row| Ok((row.name()?, row.json()?))).await
    }

    pub async fn subjects(&self, keys: &[SubjectKey]) -> Result<Vec<SubjectRow>, Error> {
        let sql = "WITH k (kind, name, owner) AS ({rows}) SELECT t.record FROM k CROSS JOIN subjects t \
                   WHERE t.kind = k.kind AND t.name = k.name AND t.owner = k.owner";
        self.rows(Query::many(sql, keys.iter().map(key_cells)), Row::json).await
    }

    /// Those of every key.
    pub async fn subjects_named(&self, kind: SubjectKind, names: &[Name]) -> Result<Vec<SubjectRow>, Error> {
        let sql = "WITH k (kind, name) AS ({rows}) SELECT t.record FROM k CROSS JOIN subjects t \
                   WHERE t.kind = k.kind AND t.name = k.name";
        let keys = names.iter().map(|name| [<&str>::from(kind).into(), name.into()]);
        self.rows(Query::many(sql, keys), Row::json).await
    }

    /// Those of these conversations whose every turn is erased or pruned.
    pub async fn emptied_conversations(&self, handles: &[Name]) -> Result<Vec<SubjectRow>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT s.record FROM k CROSS JOIN subjects s WHERE s.handle = k.id \
                   AND NOT EXISTS (SELECT 1 FROM tasks t WHERE t.conversation = s.handle AND t.conversation <> '' \
                   AND NOT EXISTS (SELECT 1 FROM removals r WHERE r.id = t.id))";
        self.rows(Query::many(sql, handles.iter().map(|handle| [handle.into()])), Row::json).await
    }

    /// The one with the latest message first, from those whose latest is before a position.
    pub async fn list_conversations(
        &self,
        owner: Option<&Name>,
        before: i64,
        limit: usize,
    ) -> Result<Vec<SubjectRow>, Error> {
        let of_owner = if owner.is_some() { "AND owner = $3" } else { "" };
        let sql = format!(
            "SELECT record FROM subjects WHERE kind = 'conversation' AND position < $1 {of_owner} \
             ORDER BY position DESC LIMIT $2"
        );
        let cells = [before.into(), limit.into()].into_iter().chain(owner.map(Cell::from));
        self.rows(Query::one(sql, cells), Row::json).await
    }

    /// The conversations whose `expire` ran out after one time and by another, the earliest first.
    pub async fn expired_conversations(&self, after: Time, by: Time, limit: usize) -> Result<Vec<SubjectRow>, Error> {
        let sql = "SELECT record FROM subjects WHERE expires > 0 AND expires > $1 AND expires <= $2 \
                   ORDER BY expires LIMIT $3";
        self.rows(Query::one(sql, [after.0.into(), by.0.into(), limit.into()]), Row::json).await
    }

    /// The users who have had a task or have a budget, and `*` if that has one, in order.
    pub async fn user_names(&self, after: &str, limit: usize) -> Result<Vec<Name>, Error> {
        let sql = "SELECT DISTINCT name FROM subjects WHERE kind = 'user' AND name > $1 ORDER BY name LIMIT $2";
        let mut names: Vec<Name> = self.rows(Query::one(sql, [after.into(), limit.into()]), Row::name).await?;
        let sql = "SELECT id FROM accounts WHERE id > $1 AND id < 'user;' ORDER BY id LIMIT $2";
        let scopes: Vec<_> =
            self.rows(Query::one(sql, [format!("user:{after}").into(), limit.into()]), Row::text).await?;
        names.extend(scopes.iter().filter_map(|scope| scope.strip_prefix("user:")).map(Name::from));
        names.sort();
        names.dedup();
        names.truncate(limit);
        Ok(names)
    }

    /// Its pruned tasks whose content other tasks or knowledge still held when they were pruned.
    pub async fn pruned_tasks_of(&self, subject: &SubjectRow) -> Result<Vec<TaskId>, Error> {
        let sql = format!("SELECT id FROM removals WHERE {0} = $1 AND {0} <> ''", column(subject.key.kind));
        self.rows(Query::one(sql, [(&subject.handle).into()]), Row::task_id).await
    }

    /// Newest first.
    pub async fn tasks_of(&self, subject: &SubjectRow) -> Result<Vec<OwnTask>, Error> {
        let sql = format!(
            "SELECT created, id, conversation, status, COALESCE((SELECT position FROM removals WHERE id = t.id), 0) \
             FROM tasks t WHERE {0} = $1 AND {0} <> '' AND created < $2 ORDER BY created DESC LIMIT $3",
            column(subject.key.kind)
        );
        let read = |row: &mut Row| {
            let (created, id, conversation) = (row.int()?, row.task_id()?, row.name()?);
            let (is_open, is_erased) = (row.text()? == ripieno_machine::rows::TaskRow::OPEN, row.int()? > 0);
            Ok((created, OwnTask { id, conversation, is_open, is_erased }))
        };
        let (mut tasks, mut before) = (Vec::new(), i64::MAX);
        loop {
            let cells = [(&subject.handle).into(), before.into(), TASKS_PER_QUERY.into()];
            let page: Vec<_> = self.rows(Query::one(sql.clone(), cells), read).await?;
            let next = page.last().map(|(created, _)| *created).filter(|_| page.len() == TASKS_PER_QUERY);
            tasks.extend(page.into_iter().map(|(_, task)| task));
            let Some(next) = next else { return Ok(tasks) };
            before = next;
        }
    }
}
