//! The running sums of what model calls cost. They hold no content, so erasing and pruning leave them.

use std::time::Duration;

use ripieno_core::{Amount, Error, Name, NanoUsd, Time};
use ripieno_machine::quality::{Spender, Spending, Spent, SpentOn};

use super::{
    Driver,
    driver::{Cell, Query, Row},
};

/// Sums saturate, as amounts do. An overflow would fail the commit, and every one after it.
macro_rules! add {
    ($column:literal) => {
        concat!(
            $column,
            " = CASE WHEN spending.",
            $column,
            " > 9223372036854775807 - excluded.",
            $column,
            " THEN 9223372036854775807 ELSE spending.",
            $column,
            " + excluded.",
            $column,
            " END"
        )
    };
}

/// Each unit is summed in two halves, which cannot overflow.
const HALF: i64 = 1 << 32;

pub(super) fn queries(spending: &Spending) -> impl Iterator<Item = Query> {
    let sql = concat!(
        "INSERT INTO spending {rows} ON CONFLICT (minutes, began, agent, model, plan, version, owner) DO UPDATE SET ",
        add!("tokens"),
        ", ",
        add!("nano_usd"),
        ", ",
        add!("calls")
    );
    let rows = spending.sums().map(|(key, sum)| {
        [
            key.minutes.into(),
            key.start.into(),
            (&key.agent).into(),
            (&key.model).into(),
            (&key.plan).into(),
            key.version.into(),
            (&key.owner).into(),
            sum.tokens.max(0).into(),
            sum.nano_usd.0.max(0).into(),
            sum.calls.max(0).into(),
        ]
    });
    // Only in the first minute of an hour, so that most commits are spared the statement.
    let on_the_hour =
        spending.sums().find(|(key, _)| key.minutes == Spending::MINUTE && key.start % Spending::HOUR == 0);
    let sweep = on_the_hour.map(|(key, _)| {
        let cells = [Spending::MINUTE.into(), (key.start - Spending::MINUTES_KEPT).into()];
        Query::one("DELETE FROM spending WHERE minutes = $1 AND began < $2", cells)
    });
    [Query::many(sql, rows)].into_iter().chain(sweep)
}

pub struct SpendingFilter {
    /// The start of the first interval, and the length of each: whole minutes and, from an hour up, whole hours.
    pub since: Time,
    pub interval: Duration,
    pub owner: Option<Name>,
    pub plan: Option<Name>,
    pub outside_calls: bool,
    /// How many agents, keys and models the intervals name, of each kind: those that spent most over all intervals.
    pub most_in_intervals: usize,
    /// Likewise for the totals of agents, plans and versions.
    pub most_in_totals: usize,
}

impl dyn Driver + '_ {
    /// In one statement, so that all the sums are of the same moment.
    pub async fn spending(&self, filter: &SpendingFilter) -> Result<Vec<Spent>, Error> {
        let length = (filter.interval.as_secs() / 60) as i64;
        let minutes = if length < Spending::HOUR { Spending::MINUTE } else { Spending::HOUR };
        let least_version = if filter.outside_calls { Spending::OUTSIDE_TASKS } else { 0 };
        let mut cells: Vec<Cell> =
            [minutes, Spending::minute(filter.since), length, least_version].map(Cell::from).into();
        let mut sql = String::from(
            "WITH s AS (SELECT began / $3 * $3 AS slot, agent, model, plan, version, owner, tokens, nano_usd, calls \
             FROM spending WHERE minutes = $1 AND began >= $2 AND version >= $4",
        );
        for (column, value) in [("owner", &filter.owner), ("plan", &filter.plan)] {
            if let Some(value) = value {
                cells.push(value.into());
                sql += &format!(" AND {column} = ${}", cells.len());
            }
        }
        let sums = ["tokens", "nano_usd", "calls"]
            .map(|unit| format!("CAST(SUM({unit} / {HALF}) AS BIGINT), CAST(SUM({unit} % {HALF}) AS BIGINT)"))
            .join(", ");
        let most = |count: usize| format!("ORDER BY SUM(nano_usd * 1.0) DESC, SUM(tokens * 1.0) DESC LIMIT {count}");
        let (in_intervals, in_totals) = (most(filter.most_in_intervals), most(filter.most_in_totals));
        let by_interval = [("agent", "agent"), ("key", "owner"), ("model", "model")].map(|(kind, column)| {
            format!(
                "SELECT '{kind}', {column}, slot, {sums} FROM s \
                 WHERE {column} IN (SELECT {column} FROM s GROUP BY {column} {in_intervals}) GROUP BY {column}, slot"
            )
        });
        let zero = "CAST(0 AS BIGINT)";
        let totals = [
            ("tasks", "''", zero, "version >= 0"),
            ("agents", "agent", zero, "agent"),
            ("plans", "plan", zero, "plan"),
            ("versions", "plan", "version", "plan, version"),
        ]
        .map(|(kind, name, number, group)| {
            let columns = format!("CAST('{kind}' AS TEXT), CAST({name} AS TEXT), {number}, {sums}");
            format!("SELECT * FROM (SELECT {columns} FROM s WHERE version >= 0 GROUP BY {group} {in_totals}) t")
        });
        sql += &format!(") SELECT 'all', '', slot, {sums} FROM s GROUP BY slot");
        for select in by_interval.iter().chain(&totals) {
            sql += &format!(" UNION ALL {select}");
        }
        self.rows(Query::one(sql, cells), spent).await
    }
}

fn spent(row: &mut Row) -> Result<Spent, Error> {
    let (kind, name, number) = (row.text()?, row.name()?, row.int()?);
    let on = match kind.as_str() {
        "tasks" => SpentOn::Tasks,
        "agents" => SpentOn::Agent(name),
        "plans" => SpentOn::Plan(name),
        "versions" => SpentOn::Version(name, number),
        _ => {
            let spender = Spender::ALL.into_iter().find(|spender| spender.as_str() == kind);
            SpentOn::Interval { start: Time(number * 60_000), by: spender.map(|spender| (spender, name)) }
        }
    };
    let mut sum = || Ok::<_, Error>(row.int()?.saturating_mul(HALF).saturating_add(row.int()?));
    Ok(Spent { on, amount: Amount { tokens: sum()?, nano_usd: NanoUsd(sum()?), calls: sum()? } })
}
