//! The triggers of stored plans.

use std::collections::BTreeSet;

use ripieno_core::{Error, Name};
use ripieno_machine::{node::Batch, triggers::TriggerRow};

use super::{
    Driver,
    driver::{Cell, Query, Row},
};

pub(super) fn queries(batch: &Batch) -> [Query; 4] {
    let rows = || batch.triggers.values().flatten();
    let gone = batch.triggers.iter().filter(|(_, row)| row.is_none()).map(|(plan, _)| [plan.into()]);
    // Only a new version changes a plan's topics, and one that leaves its row alone does not.
    let stored: BTreeSet<&Name> =
        batch.plans.keys().map(|(plan, _)| plan).filter(|&plan| batch.triggers.contains_key(plan)).collect();
    let subscriptions: BTreeSet<(&Name, &Name)> = rows()
        .filter(|row| stored.contains(&row.plan))
        .flat_map(|row| row.topics().map(move |topic| (topic, &row.plan)))
        .collect();
    [
        Query::many(
            "INSERT INTO triggers {rows} ON CONFLICT (id) DO UPDATE SET due = excluded.due, record = excluded.record",
            rows().map(|row| [(&row.plan).into(), row.next().map_or(0, |time| time.0).into(), Cell::json(row)]),
        ),
        Query::many("DELETE FROM triggers WHERE id IN ({rows})", gone),
        Query::many("DELETE FROM subscriptions WHERE plan IN ({rows})", stored.iter().map(|&plan| [plan.into()])),
        Query::many(
            "INSERT INTO subscriptions {rows}",
            subscriptions.into_iter().map(|(topic, plan)| [topic.into(), plan.into()]),
        ),
    ]
}

impl dyn Driver + '_ {
    pub async fn triggers(&self, plans: &[Name]) -> Result<Vec<TriggerRow>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT t.record FROM k CROSS JOIN triggers t WHERE t.id = k.id";
        self.rows(Query::many(sql, plans.iter().map(|plan| [plan.into()])), Row::json).await
    }

    pub async fn list_triggers(&self, after: &str, limit: usize) -> Result<Vec<TriggerRow>, Error> {
        let sql = "SELECT record FROM triggers WHERE id > $1 ORDER BY id LIMIT $2";
        self.rows(Query::one(sql, [after.into(), limit.into()]), Row::json).await
    }

    /// Those whose schedules come soonest, in that order.
    pub async fn next_schedules(&self, limit: usize) -> Result<Vec<TriggerRow>, Error> {
        let sql = "SELECT record FROM triggers WHERE due > 0 ORDER BY due LIMIT $1";
        self.rows(Query::one(sql, [limit.into()]), Row::json).await
    }

    /// By name.
    pub async fn subscribers(&self, topic: &Name, limit: usize) -> Result<Vec<TriggerRow>, Error> {
        let sql = "SELECT t.record FROM subscriptions s CROSS JOIN triggers t \
                   WHERE s.topic = $1 AND t.id = s.plan ORDER BY s.plan LIMIT $2";
        self.rows(Query::one(sql, [topic.into(), limit.into()]), Row::json).await
    }

    /// How far the store's wall clock is ahead of steady time.
    pub async fn skew(&self) -> Result<i64, Error> {
        self.query_one(Query::one("SELECT skew FROM head", [])).await?.int()
    }
}
