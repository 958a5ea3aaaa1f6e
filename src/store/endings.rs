//! The ends of tasks that the webhook has yet to hear of.

use ripieno_core::{Error, Name, TaskId, Time};
use ripieno_machine::node::Batch;
use serde::{Deserialize, Serialize};

use super::{
    Driver,
    driver::{Cell, Query, Row},
};

#[derive(Serialize, Deserialize)]
pub struct Ending {
    /// These two are those of its event. A task that is resumed ends again.
    pub position: i64,
    pub sequence: u64,
    pub task: TaskId,
    pub plan: Name,
    pub status: Name,
    /// In steady time.
    pub time: Time,
}

/// Adds a row for each end in the batch, apart from those of isolated tasks.
pub fn add(batch: &Batch) -> Option<Query> {
    let endings = batch.events.iter().filter_map(|record| {
        let status =
            record.kind.strip_prefix("task.").filter(|it| ["succeeded", "failed", "cancelled"].contains(it))?;
        let submission = batch.tasks.get(&record.chain).map(|row| &row.summary.submission);
        if submission.is_some_and(|submission| submission.isolation.is_some()) {
            return None;
        }
        let ending = Ending {
            position: record.position,
            sequence: record.sequence,
            task: record.chain.clone(),
            plan: submission.map(|submission| submission.plan_name.clone()).unwrap_or_default(),
            status: status.into(),
            time: batch.clock.steady,
        };
        // A time long past, which keeps announcements in the order of their events.
        Some([record.position.into(), record.position.into(), Cell::json(&ending)])
    });
    Some(Query::many("INSERT INTO endings {rows}", endings)).filter(|query| !query.is_void())
}

/// Sets when the ending at each position is next to be announced. `None` deletes it.
pub fn reschedule(times: &[(i64, Option<Time>)]) -> Vec<Query> {
    let queries = [
        Query::many(
            "WITH k (position, due) AS ({rows}) UPDATE endings SET due = k.due FROM k WHERE endings.position = k.position",
            times.iter().filter_map(|&(position, due)| Some([position.into(), due?.0.into()])),
        ),
        Query::many(
            "DELETE FROM endings WHERE position IN ({rows})",
            times.iter().filter(|(_, due)| due.is_none()).map(|&(position, _)| [position.into()]),
        ),
    ];
    queries.into_iter().filter(|query| !query.is_void()).collect()
}

impl dyn Driver + '_ {
    pub async fn due_endings(&self, now: Time, limit: usize) -> Result<Vec<Ending>, Error> {
        let sql = "SELECT record FROM endings WHERE due <= $1 ORDER BY due LIMIT $2";
        self.rows(Query::one(sql, [now.0.into(), limit.into()]), Row::json).await
    }
}
