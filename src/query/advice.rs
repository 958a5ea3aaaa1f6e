//! Gives the advisor the newest tasks of one plan, at a cost that does not grow with the store.

use std::{sync::Arc, time::SystemTime};

use ripieno_core::{Code, Error, Name, TaskId, Time};
use ripieno_machine::{
    advice::{Advice, Advisor, Run, RunReader, Subject},
    rows::TaskRow,
};

use super::stats::{MAX_EVENTS_PER_TASK, StatsQuery, is_too_long, next_batch};
use crate::runtime::{Engine, PlanSource, Versioned, offload};

/// Of the inputs that are compared between tasks: in all, and in memory at once.
const MAX_INPUT_BYTES: usize = 64 << 20;
const MAX_INPUT_BYTES_PER_BATCH: usize = 8 << 20;

pub struct PlanAdvice {
    pub name: Name,
    pub version: i64,
    pub advice: Advice,
}

/// What is left of the bytes of inputs that may be read, and how many inputs found too little.
struct Allowance {
    bytes: usize,
    passed_over: usize,
}

/// A fork takes over work that it does not do.
fn counts(row: &TaskRow) -> bool {
    row.summary.end.is_some() && row.summary.submission.inheritance.is_none() && !row.head.is_erased()
}

impl Engine {
    /// The plan's name takes the place of any in the query.
    pub async fn advise(&self, source: PlanSource, mut query: StatsQuery) -> Result<PlanAdvice, Error> {
        let (name, found) = match source {
            PlanSource::Text(text) => {
                let plan = self.compiled(text).await?;
                (plan.name.clone(), Ok(Versioned { plan, version: 0 }))
            }
            PlanSource::Stored(name) => (name.clone(), self.in_use(&name).await.map(|in_use| in_use.current)),
            PlanSource::Version(name, version) => {
                (name.clone(), Ok(self.versioned(self.plan_version(&name, version).await?).await?))
            }
        };
        query.tasks.plan = Some(name.clone());
        let _turn = self.history_lock.lock().await;
        let (mut rows, cut) = self.newest(&query, query.since(Time::from(SystemTime::now()))).await?;
        rows.retain(counts);
        let Versioned { plan, version } = match (found, rows.first()) {
            (Err(error), Some(newest)) if error.code == Code::NotFound => {
                Versioned { plan: self.program_of_task(newest).await?.plan, version: 0 }
            }
            (found, _) => found?,
        };

        let named = rows.len();
        rows.retain(|row| row.summary.submission.plan.digest == row.head.salt.digest(&plan.text));
        let (others, long) = (named - rows.len(), rows.iter().filter(|row| is_too_long(row)).count());
        rows.retain(|row| !is_too_long(row));
        let subject = Arc::new(offload(plan.text.size(), move || Ok(Subject::new(plan))).await?);
        let (mut advisor, mut allowance) = (Advisor::default(), Allowance { bytes: MAX_INPUT_BYTES, passed_over: 0 });
        while !rows.is_empty() {
            advisor = self.read_runs(advisor, subject.clone(), next_batch(&mut rows), &mut allowance).await?;
        }
        let mut advice = offload(usize::MAX, move || Ok(advisor.finish(&subject))).await?;

        let other = if name.is_empty() { "another plan without a name" } else { "another version or text of the plan" };
        let left_out = [
            (others, format!("tasks that ran {other}")),
            (long, format!("tasks of over {MAX_EVENTS_PER_TASK} events")),
            (allowance.passed_over, "inputs that there was no room to compare with other tasks'".into()),
        ];
        advice.notes.extend(cut);
        let left_out = left_out.into_iter().filter(|(count, _)| *count > 0);
        advice
            .notes
            .extend(left_out.map(|(count, what): (usize, String)| format!("{what} are left out; there are {count}")));
        Ok(PlanAdvice { name, version, advice })
    }

    async fn read_runs(
        &self,
        mut advisor: Advisor,
        subject: Arc<Subject>,
        rows: Vec<TaskRow>,
        allowance: &mut Allowance,
    ) -> Result<Advisor, Error> {
        let (mut readers, shared) = (self.histories::<RunReader>(&rows).await?, subject.clone());
        let mut runs: Vec<(TaskId, Run)> = offload(usize::MAX, move || {
            let finish = |row: TaskRow| readers.take(&row.id).map(|reader| (row.id, reader.finish(&shared)));
            Ok(rows.into_iter().filter_map(finish).collect())
        })
        .await?;
        let (mut payloads, mut room) = (Vec::new(), allowance.bytes.min(MAX_INPUT_BYTES_PER_BATCH));
        for (id, run) in &mut runs {
            for payload in run.payloads() {
                if payload.size > room {
                    allowance.passed_over += 1;
                } else {
                    (room, allowance.bytes) = (room - payload.size, allowance.bytes - payload.size);
                    payloads.push((&*id, payload));
                }
            }
        }
        self.store.fetch(payloads).await?;
        offload(usize::MAX, move || {
            runs.iter().for_each(|(_, run)| advisor.add(&subject, run));
            Ok(advisor)
        })
        .await
    }
}
