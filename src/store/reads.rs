//! Every way in which the store is read. Look-ups take many keys in one query.

use std::collections::{BTreeMap, HashMap};

use ripieno_core::{Digest, Error, Name, NodeId, TaskId, Time};
use ripieno_machine::{
    ledger::{Account, Scope},
    log::{Head, Record},
    node::Change,
    rows::{HoldRow, KeyRow, SubjectKind, TaskRow, WorkerRow},
};

use super::{
    Driver,
    driver::{Cell, Query, Row, unreadable},
    encoding,
};

macro_rules! events {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            "SELECT e.position, e.chain, e.sequence, e.type, e.agent, e.owner, e.body, e.hash FROM ",
            $after
        )
    };
}

/// SQLite takes `CROSS JOIN` as the order in which to join.
macro_rules! by_id {
    ($table:literal) => {
        concat!(
            "WITH k (id) AS NOT MATERIALIZED ({rows}) SELECT t.id, t.record FROM k CROSS JOIN ",
            $table,
            " t WHERE t.id = k.id"
        )
    };
}

#[derive(Default)]
pub struct TaskFilter {
    pub owner: Option<Name>,
    pub plan: Option<Name>,
    pub status: Option<&'static str>,
    /// Handles, of which a task must have one. An empty list takes all.
    pub conversations: Vec<Name>,
    pub users: Vec<Name>,
    /// A part of the task's id or of its plan's name.
    pub search: Option<String>,
    /// The least position of a task's first event.
    pub created_from: i64,
    pub awaits_signal: bool,
    /// Leaves out isolated tasks.
    pub only_live: bool,
}

pub(super) fn record(row: &mut Row) -> Result<Record, Error> {
    Ok(Record {
        position: row.int()?,
        chain: row.task_id()?,
        sequence: row.int()? as u64,
        kind: row.name()?,
        agent: row.name()?,
        owner: row.name()?,
        body: encoding::event::decode(row.bytes()?),
        hash: row.digest()?,
    })
}

/// A task that cannot be read must not hide the others.
fn task(row: &mut Row) -> Result<(TaskId, Result<TaskRow, Error>), Error> {
    let (id, record) = (row.task_id()?, row.bytes()?);
    let row =
        if record.is_empty() { Err(Error::pruned(&id)) } else { serde_json::from_slice(&record).map_err(unreadable) };
    Ok((id, row))
}

fn readable(rows: Vec<(TaskId, Result<TaskRow, Error>)>) -> Vec<TaskRow> {
    let report = |(id, row): (TaskId, Result<TaskRow, Error>)| {
        row.inspect_err(|error| tracing::error!(task_id = %id, "{error}")).ok()
    };
    rows.into_iter().filter_map(report).collect()
}

impl dyn Driver + '_ {
    /// That of the last event.
    pub async fn position(&self) -> Result<i64, Error> {
        self.query_one(Query::one("SELECT position FROM head", [])).await?.int()
    }

    /// The next events after a position, of one chain or of all.
    pub async fn events(&self, chain: Option<&TaskId>, after: i64, limit: usize) -> Result<Vec<Record>, Error> {
        let sql = match chain {
            Some(_) => events!("", "events e WHERE position > $1 AND chain = $3 ORDER BY chain, position LIMIT $2"),
            None => events!("", "events e WHERE position > $1 ORDER BY position LIMIT $2"),
        };
        self.rows(Query::one(sql, [after.into(), limit.into()].into_iter().chain(chain.map(Cell::from))), record).await
    }

    /// All the events of each chain after its position, in the order of the log.
    pub async fn tails(&self, chains: &[(TaskId, i64)]) -> Result<Vec<Record>, Error> {
        let sql = events!(
            "WITH k (chain, position) AS ({rows}) ",
            "k CROSS JOIN events e WHERE e.chain = k.chain AND e.position > k.position"
        );
        let mut records: Vec<Record> =
            self.rows(Query::many(sql, chains.iter().map(|(id, after)| [id.into(), (*after).into()])), record).await?;
        records.sort_by_key(|record| record.position);
        Ok(records)
    }

    /// The chains that have an event after a position. It is one statement, as other nodes may be waiting for the lock.
    pub async fn changes(&self, after: i64) -> Result<Vec<Change>, Error> {
        let sql = "SELECT MAX(position), chain, COALESCE((SELECT record FROM tasks WHERE id = e.chain), '') \
                   FROM (SELECT chain, position FROM events WHERE position > $1 ORDER BY position LIMIT 9223372036854775807) e \
                   GROUP BY chain";
        let change = |row: &mut Row| {
            let (position, (id, row)) = (row.int()?, task(row)?);
            Ok(Change { id, position, row: row.ok() })
        };
        self.rows(Query::one(sql, [after.into()]), change).await
    }

    /// One that was pruned is an error, so that nobody takes its id for a free one.
    pub async fn tasks(&self, ids: &[TaskId]) -> Result<HashMap<TaskId, Result<TaskRow, Error>>, Error> {
        let sql = concat!(
            by_id!("tasks"),
            " UNION ALL SELECT r.id, '' FROM k CROSS JOIN removals r WHERE r.id = k.id AND r.pruned_to + 0 > 0"
        );
        self.rows(Query::many(sql, ids.iter().map(|id| [id.into()])), task).await
    }

    pub async fn task(&self, id: &TaskId) -> Result<Option<TaskRow>, Error> {
        self.tasks(std::slice::from_ref(id)).await?.remove(id).transpose()
    }

    /// Some of those that need something of a node, oldest first, from those created after a position. With the
    /// position to go on from, unless there were none.
    pub async fn active_tasks(&self, after: i64) -> Result<(Vec<TaskRow>, Option<i64>), Error> {
        let sql = "SELECT created, id, record FROM tasks WHERE active = 1 AND created > $1 ORDER BY created LIMIT 1024";
        self.page_of_tasks(Query::one(sql, [after.into()])).await
    }

    pub(super) async fn page_of_tasks(&self, query: Query) -> Result<(Vec<TaskRow>, Option<i64>), Error> {
        let rows: Vec<_> = self.rows(query, |row| Ok((row.int()?, task(row)?))).await?;
        let last = rows.last().map(|(created, _)| *created);
        Ok((readable(rows.into_iter().map(|(_, row)| row).collect()), last))
    }

    /// Newest first, from those created before a position.
    pub async fn list_tasks(&self, filter: &TaskFilter, before: i64, limit: usize) -> Result<Vec<TaskRow>, Error> {
        let mut sql = String::from("SELECT id, record FROM tasks WHERE created < $1");
        let mut cells = vec![before.into(), limit.into()];
        for (column, value) in
            [("owner", filter.owner.as_deref()), ("plan", filter.plan.as_deref()), ("status", filter.status)]
        {
            if let Some(value) = value {
                cells.push(value.into());
                sql += &format!(" AND {column} = ${}", cells.len());
            }
        }
        for (kind, handles) in [(SubjectKind::Conversation, &filter.conversations), (SubjectKind::User, &filter.users)]
        {
            let places: Vec<String> = (1..=handles.len()).map(|n| format!("${}", cells.len() + n)).collect();
            cells.extend(handles.iter().map(Cell::from));
            if !places.is_empty() {
                sql +=
                    &format!(" AND {0} <> '' AND {0} IN ({1})", super::conversations::column(kind), places.join(", "));
            }
        }
        if let Some(text) = &filter.search {
            let literal = text.to_ascii_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_");
            cells.push(format!("%{literal}%").into());
            sql += &format!(" AND (LOWER(id) LIKE ${0} ESCAPE '!' OR LOWER(plan) LIKE ${0} ESCAPE '!')", cells.len());
        }
        if filter.created_from > 0 {
            cells.push(filter.created_from.into());
            sql += &format!(" AND created >= ${}", cells.len());
        }
        if filter.awaits_signal {
            // A record has this field only while it is not empty, and its strings have their quotes escaped.
            sql += r#" AND status = 'open' AND CAST(record AS TEXT) LIKE '%"signals":["%'"#;
        }
        if filter.only_live {
            sql += " AND isolated = 0";
        }
        self.rows(Query::one(sql + " ORDER BY created DESC LIMIT $2", cells), task).await.map(readable)
    }

    /// The position that parts the tasks submitted before a time from the later ones. Tasks are stored in the order of
    /// their times, so a binary search needs no index.
    pub async fn position_at(&self, time: Time) -> Result<i64, Error> {
        let (mut low, mut high) = (0, self.position().await? + 1);
        while low < high {
            let middle = low + (high - low) / 2;
            match self.list_tasks(&TaskFilter::default(), middle + 1, 1).await?.pop() {
                Some(row) if row.summary.created >= time => high = row.created,
                _ => low = middle + 1,
            }
        }
        Ok(low)
    }

    /// Of tasks and of the server's own chains alike.
    pub async fn heads(&self, ids: &[TaskId]) -> Result<HashMap<TaskId, Head>, Error> {
        let (tasks, others): (Vec<_>, Vec<_>) = ids.iter().cloned().partition(TaskId::is_task);
        let query = Query::many(by_id!("chains"), others.iter().map(|id| [id.into()]));
        let mut heads: HashMap<_, _> = self.rows(query, |row| Ok((row.task_id()?, row.json()?))).await?;
        heads.extend(self.tasks(&tasks).await?.into_iter().filter_map(|(id, row)| Some((id, row.ok()?.head))));
        Ok(heads)
    }

    /// A scope that has no row yet gets an empty account.
    pub async fn accounts(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Account)>, Error> {
        let query = Query::many(by_id!("accounts"), scopes.iter().map(|scope| [scope.to_string().into()]));
        let found: HashMap<String, Account> = self.rows(query, |row| Ok((row.text()?, row.json()?))).await?;
        Ok(scopes
            .iter()
            .map(|scope| (scope.clone(), found.get(&scope.to_string()).cloned().unwrap_or_default()))
            .collect())
    }

    pub async fn has_account(&self, scope: &Scope) -> Result<bool, Error> {
        Ok(!self
            .query(Query::one("SELECT id FROM accounts WHERE id = $1", [scope.to_string().into()]))
            .await?
            .is_empty())
    }

    /// The agents and keys that have accounts, by name.
    pub async fn list_scopes(&self, after: &str, limit: usize) -> Result<Vec<Scope>, Error> {
        let sql = "SELECT id FROM accounts WHERE id > $1 AND id < 'provider:' ORDER BY id LIMIT $2";
        self.rows(Query::one(sql, [after.into(), limit.into()]), |row| row.text()?.parse().map_err(unreadable)).await
    }

    pub async fn holds(&self) -> Result<Vec<HoldRow>, Error> {
        self.rows(Query::one("SELECT record FROM holds", []), Row::json).await
    }

    pub async fn nodes(&self) -> Result<BTreeMap<NodeId, i64>, Error> {
        self.rows(Query::one("SELECT id, heartbeat FROM nodes", []), |row| Ok((NodeId(row.int()?), row.int()?))).await
    }

    pub async fn workers(&self) -> Result<Vec<WorkerRow>, Error> {
        self.rows(Query::one("SELECT record FROM workers", []), Row::json).await
    }

    pub async fn keys(&self, names: &[Name]) -> Result<HashMap<Name, KeyRow>, Error> {
        self.rows(Query::many(by_id!("keys"), names.iter().map(|name| [name.into()])), |row| {
            Ok((row.name()?, row.json()?))
        })
        .await
    }

    pub async fn key_by_hash(&self, hash: Digest) -> Result<Option<KeyRow>, Error> {
        let query = Query::one("SELECT record FROM keys WHERE hash = $1", [hash.into()]);
        self.rows(query, Row::json).await.map(|mut keys: Vec<_>| keys.pop())
    }

    pub async fn list_keys(&self, after: &str, limit: usize) -> Result<Vec<KeyRow>, Error> {
        self.rows(
            Query::one("SELECT record FROM keys WHERE id > $1 ORDER BY id LIMIT $2", [after.into(), limit.into()]),
            Row::json,
        )
        .await
    }
}
