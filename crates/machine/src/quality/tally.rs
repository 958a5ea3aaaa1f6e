//! Sums over many tasks.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ripieno_core::{Amount, Name, NanoUsd, Time};

use super::{History, Rating, Ratings, Spent, SpentOn, retention::Retention, timeline::Timeline};
use crate::{
    plans::PlanVersions,
    task::{Outcome, Summary},
};

pub(super) fn ratio(part: i64, whole: i64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub struct Tally {
    pub total: PlanTally,
    pub plans: BTreeMap<Name, PlanTally>,
    pub versions: BTreeMap<(Name, i64), PlanTally>,
    pub agents: BTreeMap<Name, AgentTally>,
    pub timeline: Timeline,
    pub trials: BTreeMap<Name, TrialTally>,
}

/// The two versions of a trial, over the same time.
pub struct TrialTally {
    pub versions: PlanVersions,
    pub current: PlanTally,
    pub trial: PlanTally,
}

impl TrialTally {
    /// A fork is left out, as it was not drawn, and takes over work that it does not pay for.
    fn side_of(&mut self, summary: &Summary) -> Option<&mut PlanTally> {
        let (trial, _) = self.versions.trial()?;
        match summary.submission.plan_version {
            _ if summary.submission.inheritance.is_some() => None,
            version if version == trial.version => Some(&mut self.trial),
            version if version == self.versions.current.version && summary.created >= trial.created => {
                Some(&mut self.current)
            }
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct PlanTally {
    pub tasks: Counts,
    pub reviews: Reviews,
    pub spent: Amount,
    spent_by_ended: Amount,
    pub latencies: Latencies,
    /// How long the tasks that succeeded waited for each agent.
    pub critical: BTreeMap<Name, Duration>,
    /// The summed latency of those whose critical path is known.
    explained: Duration,
    pub retention: Retention,
    pub ratings: Ratings,
}

#[derive(Default)]
pub struct AgentTally {
    /// Of attempts.
    pub attempts: Counts,
    pub latencies: Latencies,
    pub spent: Amount,
    pub reviews: Reviews,
    pub retention: Retention,
    pub ratings: Ratings,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub open: i64,
    pub succeeded: i64,
    pub failed: i64,
    pub cancelled: i64,
}

impl Counts {
    fn add(&mut self, outcome: Option<&Outcome>) {
        *match outcome {
            None => &mut self.open,
            Some(Outcome::Succeeded(_)) => &mut self.succeeded,
            Some(Outcome::Failed(_)) => &mut self.failed,
            Some(_) => &mut self.cancelled,
        } += 1;
    }

    /// A cancellation is somebody's choice, and so counts neither way.
    pub fn success_rate(self) -> Option<f64> {
        ratio(self.succeeded, self.succeeded + self.failed)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Reviews {
    steps: i64,
    rounds: i64,
}

impl Reviews {
    fn add(&mut self, rounds: i64) {
        *self = Self { steps: self.steps + 1, rounds: self.rounds + rounds };
    }

    pub fn mean(self) -> Option<f64> {
        ratio(self.rounds, self.steps)
    }
}

#[derive(Default)]
pub struct Latencies(Vec<Duration>);

impl Latencies {
    /// By nearest rank.
    pub fn percentiles<const N: usize>(mut self, percents: [usize; N]) -> Option<[Duration; N]> {
        self.0.sort_unstable();
        (!self.0.is_empty()).then(|| percents.map(|percent| self.0[(percent * self.0.len()).div_ceil(100).max(1) - 1]))
    }
}

impl PlanTally {
    pub fn spent_per_task(&self) -> Option<Amount> {
        let ended = self.tasks.succeeded + self.tasks.failed + self.tasks.cancelled;
        let (sum, mean) = (self.spent_by_ended, |sum: i64| sum.saturating_add(ended / 2) / ended);
        (ended > 0).then(|| Amount {
            tokens: mean(sum.tokens),
            nano_usd: NanoUsd(mean(sum.nano_usd.0)),
            calls: mean(sum.calls),
        })
    }

    pub fn critical_share(&self, agent: &Name) -> f64 {
        let time = self.critical.get(agent).copied().unwrap_or_default();
        ratio(time.as_millis() as i64, self.explained.as_millis() as i64).unwrap_or(0.0).min(1.0)
    }
}

impl Tally {
    /// `trials` are the plans that have one.
    pub fn new(start: Time, end: Time, trials: Vec<PlanVersions>) -> Self {
        let (total, plans, versions, agents) = Default::default();
        let trial = |versions: PlanVersions| {
            let (current, trial) = Default::default();
            (versions.current.name.clone(), TrialTally { versions, current, trial })
        };
        let trials = trials.into_iter().map(trial).collect();
        Self { total, plans, versions, agents, timeline: Timeline::new(start, end), trials }
    }

    /// Without its `history`, a task counts only for what its summary tells. Payloads count if they have been fetched.
    pub fn add(&mut self, summary: &Summary, history: Option<&History>) {
        let (submission, spent) = (&summary.submission, summary.balance.spent);
        let outcome = summary.end.as_ref().map(|(_, outcome)| outcome);
        let output = outcome.and_then(Outcome::output);
        let latency = summary.end.as_ref().filter(|_| output.is_some()).map(|(time, _)| time.since(summary.created));
        let details = history.iter().flat_map(|history| history.ratings.values());
        let ratings: Vec<Rating> = details.filter_map(|detail| Rating::read(detail.body.as_ref()?)).collect();
        let (retention, by_agent) = match (history, output.and_then(|output| output.body.as_ref())) {
            (Some(history), Some(output)) => Retention::of(&history.handed_on, output),
            _ => Default::default(),
        };

        let plan = self.plans.entry(submission.plan_name.clone()).or_default();
        let version = self.versions.entry((submission.plan_name.clone(), submission.plan_version)).or_default();
        let mut side = self.trials.get_mut(&submission.plan_name).and_then(|trial| trial.side_of(summary));
        if let Some(side) = &mut side {
            side.spent = side.spent + spent;
        }
        for tally in [&mut self.total, plan, version].into_iter().chain(side) {
            tally.tasks.add(outcome);
            tally.spent_by_ended = tally.spent_by_ended + outcome.map(|_| spent).unwrap_or_default();
            tally.latencies.0.extend(latency);
            tally.retention += retention;
            tally.ratings.add(&ratings);
            history.iter().flat_map(|history| &history.reviews).for_each(|(_, rounds)| tally.reviews.add(*rounds));
            if let Some((history, latency)) = history.zip(latency) {
                tally.explained += latency;
                for (agent, time) in &history.critical {
                    *tally.critical.entry(agent.clone()).or_default() += *time;
                }
            }
        }
        self.timeline.at(summary.created).tasks.add(outcome);
        if let Some(history) = history {
            self.add_agents(history, &ratings);
        }
        by_agent.into_iter().for_each(|(agent, retention)| self.agent(&agent).retention += retention);
    }

    /// Spending comes from the running sums, so it does not depend on which tasks were added.
    pub fn spend(&mut self, Spent { on, amount }: Spent) {
        match on {
            SpentOn::Interval { start, by } => self.timeline.spend(start, by, amount),
            SpentOn::Tasks => self.total.spent = amount,
            SpentOn::Agent(name) => self.agent(&name).spent = amount,
            SpentOn::Plan(name) => self.plans.entry(name).or_default().spent = amount,
            SpentOn::Version(name, version) => self.versions.entry((name, version)).or_default().spent = amount,
        }
    }

    fn agent(&mut self, name: &Name) -> &mut AgentTally {
        self.agents.entry(name.clone()).or_default()
    }

    fn add_agents(&mut self, history: &History, ratings: &[Rating]) {
        for (agent, latency) in &history.attempts {
            let tally = self.agent(agent);
            *if latency.is_some() { &mut tally.attempts.succeeded } else { &mut tally.attempts.failed } += 1;
            tally.latencies.0.extend(latency);
        }
        for (agent, rounds) in history.reviews.iter().filter(|(agent, _)| !agent.is_empty()) {
            self.agent(agent).reviews.add(*rounds);
        }
        for agent in history.attempts.iter().map(|(agent, _)| agent).collect::<BTreeSet<_>>() {
            self.agent(agent).ratings.add(ratings);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn a_percentile_is_the_least_latency_that_so_many_are_within(millis in prop::collection::vec(0..50u64, 1..300), percent in 1..=100usize) {
            let latencies: Vec<Duration> = millis.into_iter().map(Duration::from_millis).collect();
            let is_enough = |bound: &&Duration| 100 * latencies.iter().filter(|latency| latency <= bound).count() >= percent * latencies.len();
            let least = latencies.iter().filter(is_enough).min().map(|least| [*least]);
            prop_assert_eq!(Latencies(latencies.clone()).percentiles([percent]), least);
        }
    }
}
