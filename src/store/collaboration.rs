//! Reads of what tasks share with each other and with people: approvals, the cache and knowledge.

use std::collections::HashMap;

use super::{
    ApprovalRow, CacheRow, Driver, MemoryRow,
    driver::{Cell, Query, Row, unreadable},
};
use crate::types::{Digest, Fault, Json, Name, TaskId, Time};

/// The row, and its value as far as the query has read it.
fn version(row: &mut Row) -> Result<(MemoryRow, bytes::Bytes), Fault> {
    Ok((row.json()?, row.bytes()?))
}

macro_rules! is_newest {
    () => {
        " t.version = (SELECT MAX(version) FROM knowledge WHERE space = t.space AND name = t.name)"
    };
}

impl dyn Driver + '_ {
    /// Oldest first, after a position.
    pub async fn approvals(
        &self,
        task: Option<&TaskId>,
        owner: Option<&Name>,
        after: i64,
        limit: usize,
    ) -> Result<Vec<ApprovalRow>, Fault> {
        let mut sql = String::from("SELECT record FROM approvals WHERE position > $1");
        let mut cells = vec![after.into(), limit.into()];
        for (column, value) in [("chain", task.map(Cell::from)), ("owner", owner.map(Cell::from))] {
            if let Some(value) = value {
                cells.push(value);
                sql += &format!(" AND {column} = ${}", cells.len());
            }
        }
        self.rows(Query::one(sql + " ORDER BY position LIMIT $2", cells), Row::json).await
    }

    pub async fn unannounced(&self, now: Time, limit: usize) -> Result<Vec<ApprovalRow>, Fault> {
        let sql = "SELECT record FROM approvals WHERE due > 0 AND due <= $1 ORDER BY due LIMIT $2";
        self.rows(Query::one(sql, [now.0.into(), limit.into()]), Row::json).await
    }

    pub async fn cached(&self, ids: &[Digest]) -> Result<HashMap<Digest, CacheRow>, Fault> {
        let sql = "WITH k (id) AS ({rows}) SELECT t.id, t.record FROM k CROSS JOIN cache t WHERE t.id = k.id";
        let read = |row: &mut Row| Ok((Digest::parse(&row.text()?).unwrap_or_default(), row.json()?));
        self.rows(Query::many(sql, ids.iter().map(|id| [id.to_string().into()])), read).await
    }

    /// The newest version of each of these keys of these spaces, with its whole value.
    pub async fn knowledge(&self, keys: &[(Name, Name)]) -> Result<Vec<MemoryRow>, Fault> {
        let sql = concat!(
            "WITH k (space, name) AS ({rows}) SELECT t.record, t.body FROM k CROSS JOIN knowledge t \
             WHERE t.space = k.space AND t.name = k.name AND",
            is_newest!()
        );
        let read = |row: &mut Row| {
            let mut found: MemoryRow = row.json()?;
            if let Some(value) = &mut found.memo.value {
                value.body = Some(Json::parse(row.text()?).map_err(unreadable)?);
            }
            Ok(found)
        };
        self.rows(Query::many(sql, keys.iter().map(|(space, key)| [space.into(), key.into()])), read).await
    }

    /// The keys after `after` that have a value, each with the first `bytes` of that.
    pub async fn list_knowledge(
        &self,
        space: &Name,
        after: &str,
        (limit, bytes): (usize, usize),
    ) -> Result<Vec<(MemoryRow, bytes::Bytes)>, Fault> {
        let sql = concat!(
            "SELECT record, substr(body, 1, CAST(CAST($4 AS BIGINT) AS INTEGER)) FROM knowledge t \
             WHERE space = $1 AND name > $2 AND length(body) > 0 AND",
            is_newest!(),
            " ORDER BY name LIMIT $3"
        );
        self.rows(Query::one(sql, [space.into(), after.into(), limit.into(), bytes.into()]), version).await
    }

    /// The versions of a key after `after`, each with the first `bytes` of its value.
    pub async fn knowledge_history(
        &self,
        (space, key): (&Name, &Name),
        after: i64,
        (limit, bytes): (usize, usize),
    ) -> Result<Vec<(MemoryRow, bytes::Bytes)>, Fault> {
        let sql = "SELECT record, substr(body, 1, CAST(CAST($5 AS BIGINT) AS INTEGER)) FROM knowledge \
                   WHERE space = $1 AND name = $2 AND version > $3 ORDER BY version LIMIT $4";
        self.rows(Query::one(sql, [space.into(), key.into(), after.into(), limit.into(), bytes.into()]), version).await
    }
}
