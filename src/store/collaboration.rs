//! Reads of what tasks share with each other and with people: approvals and the cache.

use std::collections::HashMap;

use ripieno_core::{Digest, Error, Name, TaskId, Time};
use ripieno_machine::rows::{ApprovalRow, CacheRow};

use super::{
    Driver,
    driver::{Cell, Query, Row},
};

/// Leaves out the waits of isolated tasks, which are a test's and must not be taken for real requests.
const IS_LIVE: &str = "NOT EXISTS (SELECT 1 FROM tasks WHERE tasks.id = approvals.chain AND tasks.isolated = 1)";

/// Sets when the approval at each position is next to be announced, in steady time. `None` is never.
pub fn announce_at(times: impl IntoIterator<Item = (i64, Option<Time>)>) -> Query {
    Query::many(
        "WITH k (position, due) AS ({rows}) UPDATE approvals SET due = k.due FROM k WHERE approvals.position = k.position",
        times.into_iter().map(|(position, due)| [position.into(), due.map_or(0, |due| due.0).into()]),
    )
}

impl dyn Driver + '_ {
    /// Oldest first, after a position. Those of an isolated task are listed only if it is named.
    pub async fn approvals(
        &self,
        task: Option<&TaskId>,
        owner: Option<&Name>,
        after: i64,
        limit: usize,
    ) -> Result<Vec<ApprovalRow>, Error> {
        let mut sql = String::from("SELECT record FROM approvals WHERE position > $1");
        if task.is_none() {
            sql += &format!(" AND {IS_LIVE}");
        }
        let mut cells = vec![after.into(), limit.into()];
        for (column, value) in [("chain", task.map(Cell::from)), ("owner", owner.map(Cell::from))] {
            if let Some(value) = value {
                cells.push(value);
                sql += &format!(" AND {column} = ${}", cells.len());
            }
        }
        self.rows(Query::one(sql + " ORDER BY position LIMIT $2", cells), Row::json).await
    }

    pub async fn unannounced(&self, now: Time, limit: usize) -> Result<Vec<ApprovalRow>, Error> {
        let sql =
            format!("SELECT record FROM approvals WHERE due > 0 AND due <= $1 AND {IS_LIVE} ORDER BY due LIMIT $2");
        self.rows(Query::one(sql, [now.0.into(), limit.into()]), Row::json).await
    }

    pub async fn cached(&self, ids: &[Digest]) -> Result<HashMap<Digest, CacheRow>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT t.id, t.record FROM k CROSS JOIN cache t WHERE t.id = k.id";
        let read = |row: &mut Row| Ok((Digest::parse(&row.text()?).unwrap_or_default(), row.json()?));
        self.rows(Query::many(sql, ids.iter().map(|id| [id.to_string().into()])), read).await
    }
}
