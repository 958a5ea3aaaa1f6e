//! Figures from the newest tasks, at a cost that does not grow with the store, and spending from its running sums.

use std::time::{Duration, SystemTime};

use ripieno_core::{Amount, Error, Payload, TaskId, Time};
use ripieno_machine::{
    quality::{History, HistoryReader, Spender, Spent, SpentOn, Tally},
    rows::TaskRow,
};

use super::histories::EVENTS_PER_BATCH;
use crate::{
    runtime::{Engine, offload},
    store::{SpendingFilter, TaskFilter},
};

const TASKS_PER_PAGE: usize = 500;
const MAX_EVENTS: u64 = 500_000;
pub(super) const MAX_EVENTS_PER_TASK: u64 = 50_000;
const MAX_OUTPUT_BYTES: usize = 32 << 20;
const MAX_OUTPUT_BYTES_PER_TASK: usize = 1 << 20;
/// These keep the reply within one message. Sums are of all, named or not.
const MAX_NAMES_IN_INTERVALS: usize = 50;
const MAX_NAMES_IN_TOTALS: usize = 1000;

pub struct StatsQuery {
    pub tasks: TaskFilter,
    pub window: Duration,
    pub most_tasks: usize,
    /// Whether model calls outside tasks count.
    pub outside_calls: bool,
}

impl StatsQuery {
    pub(super) fn since(&self, now: Time) -> Time {
        Time(now.0.saturating_sub_unsigned(self.window.as_millis() as u64).max(0))
    }
}

pub struct Stats {
    pub start: Time,
    pub end: Time,
    /// What each cap that was met left out.
    pub truncated: Vec<String>,
    pub tally: Tally,
}

pub(super) fn is_too_long(row: &TaskRow) -> bool {
    row.head.sequence > MAX_EVENTS_PER_TASK
}

/// How many of its events will be read.
fn weight(row: &TaskRow) -> u64 {
    if is_too_long(row) { 0 } else { row.head.sequence }
}

/// Takes the first few, which are read together.
pub(super) fn next_batch(rows: &mut Vec<TaskRow>) -> Vec<TaskRow> {
    let mut events = 0;
    let fits = |row: &&TaskRow| {
        events += weight(row);
        events <= EVENTS_PER_BATCH
    };
    let count = rows.iter().take_while(fits).count().max(1);
    rows.drain(..count).collect()
}

/// What is left of the bytes that may be searched for figures, and how many tasks found too little.
struct Allowance {
    bytes: usize,
    passed_over: usize,
}

impl Allowance {
    /// The payloads of a task that are worth fetching.
    fn payloads<'a>(&mut self, row: &'a mut TaskRow, history: &'a mut History) -> Vec<(&'a TaskId, &'a mut Payload)> {
        let mut outputs: Vec<&mut Payload> = match &mut row.summary.end {
            Some((_, outcome)) if outcome.output().is_some() && !history.handed_on.is_empty() => {
                history.handed_on.iter_mut().map(|(_, output)| output).chain(outcome.payloads()).collect()
            }
            _ => Vec::new(),
        };
        let bytes: usize = outputs.iter().map(|output| output.size).sum();
        if bytes > self.bytes.min(MAX_OUTPUT_BYTES_PER_TASK) {
            self.passed_over += 1;
            outputs.clear();
        } else {
            self.bytes -= bytes;
        }
        outputs.into_iter().chain(history.ratings.values_mut()).map(|payload| (&row.id, payload)).collect()
    }
}

impl Engine {
    pub async fn stats(&self, query: StatsQuery) -> Result<Stats, Error> {
        let _turn = self.history_lock.lock().await;
        let end: Time = SystemTime::now().into();
        let since = query.since(end);
        let (rows, cut) = self.newest(&query, since).await?;
        let start = rows.last().filter(|_| cut.is_some()).map_or(since, |row| row.summary.created.min(end));
        let trials = self.store.plans_on_trial(query.tasks.plan.as_ref(), MAX_NAMES_IN_TOTALS).await?;
        let (mut tally, mut truncated) = (Tally::new(since, end, trials), Vec::from_iter(cut));
        truncated.extend(self.add_spending(&query, &mut tally).await?);

        let (long, mut rows): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_too_long);
        long.iter().for_each(|row| tally.add(&row.summary, None));
        truncated.extend((!long.is_empty()).then(|| {
            let count = long.len();
            format!(
                "tasks of over {MAX_EVENTS_PER_TASK} events count only for status, cost and latency; there are {count}"
            )
        }));
        let mut allowance = Allowance { bytes: MAX_OUTPUT_BYTES, passed_over: 0 };
        while !rows.is_empty() {
            tally = self.tally(tally, next_batch(&mut rows), &mut allowance).await?;
        }
        truncated.extend((allowance.passed_over > 0).then(|| {
            let (each, all, count) = (MAX_OUTPUT_BYTES_PER_TASK >> 20, MAX_OUTPUT_BYTES >> 20, allowance.passed_over);
            format!(
                "figures are sought in {each} MiB of outputs a task and {all} MiB in all; tasks passed over: {count}"
            )
        }));

        Ok(Stats { start, end, truncated, tally })
    }

    /// Returns what to say if some spenders are not named.
    async fn add_spending(&self, query: &StatsQuery, tally: &mut Tally) -> Result<Vec<String>, Error> {
        let filter = SpendingFilter {
            since: tally.timeline.intervals[0].start,
            interval: tally.timeline.length(),
            owner: query.tasks.owner.clone(),
            plan: query.tasks.plan.clone(),
            outside_calls: query.outside_calls,
            most_in_intervals: MAX_NAMES_IN_INTERVALS,
            most_in_totals: MAX_NAMES_IN_TOTALS,
        };
        let sums = self.store.spending(&filter).await?;
        let notes = unnamed(&sums);
        sums.into_iter().for_each(|sum| tally.spend(sum));
        Ok(notes)
    }

    /// Newest first, with what to say if the window holds more.
    pub(super) async fn newest(
        &self,
        query: &StatsQuery,
        since: Time,
    ) -> Result<(Vec<TaskRow>, Option<String>), Error> {
        let (mut rows, mut events) = (Vec::<TaskRow>::new(), 0);
        loop {
            let (before, wanted) = (rows.last().map_or(i64::MAX, |row| row.created), query.most_tasks + 1 - rows.len());
            let page = self.store.list_tasks(&query.tasks, before, wanted.min(TASKS_PER_PAGE)).await?;
            if page.is_empty() {
                return Ok((rows, None));
            }
            for row in page {
                events += weight(&row);
                let cap = match rows.len() {
                    _ if row.summary.created < since => return Ok((rows, None)),
                    count if count == query.most_tasks => format!("max_tasks is {count}"),
                    _ if events > MAX_EVENTS => format!("at most {MAX_EVENTS} events are read"),
                    _ => {
                        rows.push(row);
                        continue;
                    }
                };
                let cut = format!("the window has more tasks than the newest {} that are counted: {cap}", rows.len());
                return Ok((rows, Some(cut)));
            }
        }
    }

    async fn tally(&self, mut tally: Tally, rows: Vec<TaskRow>, allowance: &mut Allowance) -> Result<Tally, Error> {
        let (mut readers, events) =
            (self.histories::<HistoryReader>(&rows).await?, rows.iter().map(weight).sum::<u64>());
        let mut tasks: Vec<(TaskRow, History)> = offload(events as usize * 64, move || {
            let finish = |row: TaskRow| {
                let history = readers.take(&row.id).map(HistoryReader::finish).unwrap_or_default();
                (row, history)
            };
            Ok(rows.into_iter().map(finish).collect())
        })
        .await?;
        let payloads: Vec<_> = tasks.iter_mut().flat_map(|(row, history)| allowance.payloads(row, history)).collect();
        let bytes: usize = payloads.iter().map(|(_, payload)| payload.size).sum();
        self.store.fetch(payloads).await?;
        offload(bytes + tasks.len() * 256, move || {
            tasks.iter().for_each(|(row, history)| tally.add(&row.summary, Some(history)));
            Ok(tally)
        })
        .await
    }
}

/// Says which lists of spenders come to less than the whole.
fn unnamed(sums: &[Spent]) -> Vec<String> {
    let total = |matches: &dyn Fn(&SpentOn) -> bool| {
        sums.iter().filter(|sum| matches(&sum.on)).fold(Amount::default(), |total, sum| total + sum.amount)
    };
    let in_intervals = |kind: Option<Spender>| {
        total(&|on| matches!(on, SpentOn::Interval { by, .. } if by.as_ref().map(|(kind, _)| *kind) == kind))
    };
    let short = Spender::ALL.into_iter().filter(|&kind| in_intervals(Some(kind)) != in_intervals(None));
    let mut notes: Vec<String> = short
        .map(|kind| format!("the intervals name only the {MAX_NAMES_IN_INTERVALS} {}s that spent most", kind.as_str()))
        .collect();
    let named = [total(&|on| matches!(on, SpentOn::Agent(_))), total(&|on| matches!(on, SpentOn::Version(..)))];
    if named != [total(&|on| *on == SpentOn::Tasks); 2] {
        notes.push(format!("only the {MAX_NAMES_IN_TOTALS} agents, plans and versions that spent most show it"));
    }
    notes
}
