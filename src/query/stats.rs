//! Reading the newest tasks for their figures, at a cost that does not grow with the store.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use ripieno_core::{Error, Payload, TaskId, Time};
use ripieno_machine::{
    log::Record,
    quality::{Charge, History, Tally},
    rows::TaskRow,
};

use crate::{
    runtime::{Engine, offload},
    store::TaskFilter,
};

const TASKS_PER_PAGE: usize = 500;
const EVENTS_PER_BATCH: u64 = 4096;
const MAX_EVENTS: u64 = 500_000;
const MAX_EVENTS_PER_TASK: u64 = 50_000;
const MAX_OUTPUT_BYTES: usize = 32 << 20;
const MAX_OUTPUT_BYTES_PER_TASK: usize = 1 << 20;
const MAX_OUTSIDE_CALLS: usize = 20_000;

pub struct StatsQuery {
    pub tasks: TaskFilter,
    pub window: Duration,
    pub most_tasks: usize,
    /// Whether model calls outside tasks count.
    pub outside_calls: bool,
}

pub struct Stats {
    pub start: Time,
    pub end: Time,
    /// What each cap that was met left out.
    pub truncated: Vec<String>,
    pub tally: Tally,
}

fn is_too_long(row: &TaskRow) -> bool {
    row.head.sequence > MAX_EVENTS_PER_TASK
}

/// How many of its events will be read.
fn weight(row: &TaskRow) -> u64 {
    if is_too_long(row) { 0 } else { row.head.sequence }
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
        let since = Time(end.0.saturating_sub_unsigned(query.window.as_millis() as u64).max(0));
        let (rows, cut) = self.newest(&query, since).await?;
        let start = rows.last().filter(|_| cut.is_some()).map_or(since, |row| row.summary.created.min(end));
        let (mut tally, mut truncated) = (Tally::new(start, end), Vec::from_iter(cut));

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
            let mut events = 0;
            let count = rows
                .iter()
                .take_while(|row| {
                    events += weight(row);
                    events - weight(row) < EVENTS_PER_BATCH
                })
                .count();
            tally = self.tally(tally, rows.drain(..count).collect(), &mut allowance).await?;
        }
        truncated.extend((allowance.passed_over > 0).then(|| {
            let (each, all, count) = (MAX_OUTPUT_BYTES_PER_TASK >> 20, MAX_OUTPUT_BYTES >> 20, allowance.passed_over);
            format!(
                "figures are sought in {each} MiB of outputs a task and {all} MiB in all; tasks passed over: {count}"
            )
        }));

        let mut stats = Stats { start, end, truncated, tally };
        if query.outside_calls {
            let records = self.store.outside_calls(start, MAX_OUTSIDE_CALLS + 1).await?;
            stats = offload(records.len() * 256, move || Ok(stats.with_outside_calls(&records))).await?;
        }
        Ok(stats)
    }

    /// Newest first, with what to say if the window holds more.
    async fn newest(&self, query: &StatsQuery, since: Time) -> Result<(Vec<TaskRow>, Option<String>), Error> {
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
        let records = self.store.tails(&rows.iter().map(|row| (row.id.clone(), 0)).collect::<Vec<_>>()).await?;
        let mut tasks: Vec<(TaskRow, History)> = offload(records.len() * 256, move || {
            let mut chains: HashMap<TaskId, Vec<Record>> = HashMap::new();
            records.into_iter().for_each(|record| chains.entry(record.chain.clone()).or_default().push(record));
            let read = |row: TaskRow| {
                // Events that came after the row was read would disagree with it.
                let records =
                    chains.remove(&row.id).into_iter().flatten().filter(|record| record.position <= row.head.position);
                let history = History::new(records.map_while(|record| record.event().ok()));
                (row, history)
            };
            Ok(rows.into_iter().map(read).collect())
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

impl Stats {
    /// `records` are newest first, and may go back to before the start.
    fn with_outside_calls(mut self, records: &[Record]) -> Self {
        let charges = records.iter().filter_map(|record| Some((&record.owner, Charge::of(&record.event().ok()?)?)));
        for (counted, (key, charge)) in charges.filter(|(_, charge)| charge.time >= self.start).enumerate() {
            if counted == MAX_OUTSIDE_CALLS {
                self.truncated.push(format!("only the newest {counted} model calls outside tasks are counted"));
                break;
            }
            self.tally.timeline.charge(key, &charge);
        }
        self
    }
}
