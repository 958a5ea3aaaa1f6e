//! Offers the node each time of a schedule as it comes. Every node does, and the row decides which one starts the task.

use std::time::Duration;

use futures_util::future::join_all;
use ripieno_core::{Code, Error, Json, Name, TaskId, Time};
use ripieno_machine::{
    node::{Admin, Command, Fired, Firing},
    plans::Draw,
    triggers::{Due, TriggerRow},
};

use super::{Engine, PlanSource, plans::Chosen};

const PLANS_PER_ROUND: usize = 32;
/// The clock may be set, or the machine suspended, during a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(50);

/// Whether the same request may succeed later, so that the error says nothing of the plan.
pub(super) fn is_passing(error: &Error) -> bool {
    matches!(error.code, Code::Unavailable | Code::Overloaded)
}

impl Engine {
    pub async fn pause_triggers(&self, plan: Name, paused: bool, actor: Name) -> Result<TriggerRow, Error> {
        self.administer((actor, 0), |reply| Admin::PauseTriggers { plan, paused, reply }).await
    }

    /// Until the node stops.
    pub async fn run_schedules(self) {
        // Only an administrative act brings a schedule forward.
        let mut acts = self.feed.subscribe(Some(TaskId::ADMIN));
        while let Some(result) = self.stopping.run_until_cancelled(self.fire_due()).await {
            let sleep = result.unwrap_or_else(|error| {
                tracing::warn!("cannot run the schedules now: {error}");
                Some(LONGEST_SLEEP)
            });
            let wake = tokio::time::timeout(sleep.unwrap_or(Duration::MAX), acts.news.changed());
            self.stopping.run_until_cancelled(wake).await;
        }
    }

    /// A database on another machine has a clock of its own, by which the node decides.
    async fn store_time(&self) -> Result<Time, Error> {
        if !self.feed.is_shared() {
            return Ok(self.clock.now().wall);
        }
        let skew = self.store.skew().await?;
        Ok(self.clock.steady().shifted(skew))
    }

    /// Returns how long to sleep, unless there are no schedules.
    async fn fire_due(&self) -> Result<Option<Duration>, Error> {
        let rows = self.store.next_schedules(PLANS_PER_ROUND).await?;
        let Some(first) = rows.first().and_then(TriggerRow::next) else { return Ok(None) };
        let now = self.store_time().await?;
        if first > now {
            return Ok(Some(first.since(now).min(LONGEST_SLEEP)));
        }
        let due: Vec<Due> = rows.iter().flat_map(|row| row.due(now)).collect();
        let mut sleep = RETRY_AFTER;
        for has_moved in join_all(due.into_iter().map(|due| self.fire(due))).await {
            if has_moved? {
                sleep = Duration::ZERO;
            }
        }
        Ok(Some(sleep))
    }

    /// Returns whether this moved the schedule on.
    async fn fire(&self, due: Due) -> Result<bool, Error> {
        let prepared = async {
            let (source, draw) = (PlanSource::Stored(due.plan.clone()), Draw::ByKey(due.task.to_string()));
            let Chosen { program, version, .. } = self.draw_program(source, &draw).await?;
            // If the plan has changed since its row was read, the run is outdated. A trial has the same triggers.
            let is_current = version == due.version || self.in_use(&due.plan).await?.current.version == due.version;
            let indexes = Vec::from_iter(is_current.then_some(due.index));
            self.prepare_triggered(program, version, &indexes, Json::map([]), &due.owner).await
        };
        let submit = match prepared.await {
            Err(error) if is_passing(&error) => return Err(error),
            Ok(None) => return Ok(false),
            Ok(Some(triggered)) => Ok(triggered.submit),
            Err(error) => Err(error),
        };
        let (bytes, mut task) = (submit.as_ref().map_or(0, |submit| submit.input.input.size()), due.task.clone());
        loop {
            let firing = Box::new(Firing { due: due.clone(), submit: submit.clone() });
            match self.ask((task, bytes), |reply| Command::Fire { firing, reply }).await? {
                Fired::Started => return Ok(true),
                Fired::Outdated => return Ok(false),
                Fired::Skipped(reason) => {
                    tracing::warn!(task_id = %due.task, "a scheduled run is skipped: {reason}");
                    return Ok(true);
                }
                // Otherwise any client could stop a schedule, by taking its ids ahead of it.
                Fired::IdTaken => task = TaskId::trusted(format!("{}:{:012x}", due.task, rand::random::<u64>() >> 16)),
            }
        }
    }
}
