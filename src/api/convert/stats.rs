//! Quality figures on their way out.

use std::cmp::Reverse;

use ripieno_core::Name;
use ripieno_machine::quality::{AgentTally, Counts, Interval, Latencies, PlanTally, Ratings, Tally, TrialTally};

use super::span;
use crate::{
    proto::{self, timestamp},
    query::Stats,
};

impl From<Stats> for proto::GetStatsResponse {
    fn from(stats: Stats) -> Self {
        let Tally { total, plans, versions, agents, timeline, trials } = stats.tally;
        Self {
            start_time: Some(timestamp(stats.start)),
            end_time: Some(timestamp(stats.end)),
            truncated: stats.truncated,
            agents: agents.into_iter().map(|(name, tally)| agent(name, tally, &total)).collect(),
            total: Some(plan(Name::default(), 0, total)),
            plans: plans.into_iter().map(|(name, tally)| plan(name, 0, tally)).collect(),
            versions: versions.into_iter().map(|((name, version), tally)| plan(name, version, tally)).collect(),
            trials: trials.into_values().filter_map(trial).collect(),
            interval: span(timeline.length()),
            intervals: timeline.intervals.into_iter().map(Into::into).collect(),
        }
    }
}

fn trial(TrialTally { versions, current, trial }: TrialTally) -> Option<proto::TrialStats> {
    let (row, share) = versions.trial()?;
    Some(proto::TrialStats {
        plan_name: row.name.to_string(),
        share: share.fraction(),
        start_time: Some(timestamp(row.created)),
        current: Some(plan(row.name.clone(), versions.current.version, current)),
        trial: Some(plan(row.name.clone(), row.version, trial)),
    })
}

fn plan(name: Name, plan_version: i64, tally: PlanTally) -> proto::PlanStats {
    let mut critical: Vec<_> = tally.critical.iter().collect();
    critical.sort_by_key(|(_, time)| Reverse(**time));
    let critical = critical.into_iter().map(|(agent, time)| proto::CriticalAgent {
        agent: agent.to_string(),
        time: span(*time),
        share: tally.critical_share(agent),
    });
    proto::PlanStats {
        plan_name: name.into(),
        plan_version,
        tasks: Some(tally.tasks.into()),
        completion_rate: tally.tasks.success_rate(),
        review_rounds: tally.reviews.mean(),
        spent: Some(tally.spent.into()),
        spent_per_task: tally.spent_per_task().map(Into::into),
        critical_path: critical.collect(),
        latency: percentiles(tally.latencies),
        upstream_figures: tally.retention.upstream,
        retained_figures: tally.retention.retained,
        ratings: ratings(tally.ratings),
    }
}

fn agent(name: Name, tally: AgentTally, total: &PlanTally) -> proto::AgentStats {
    proto::AgentStats {
        critical_share: total.critical_share(&name),
        agent: name.into(),
        succeeded: tally.attempts.succeeded,
        failed: tally.attempts.failed,
        success_rate: tally.attempts.success_rate(),
        latency: percentiles(tally.latencies),
        spent: Some(tally.spent.into()),
        review_rounds: tally.reviews.mean(),
        upstream_figures: tally.retention.upstream,
        retained_figures: tally.retention.retained,
        ratings: ratings(tally.ratings),
    }
}

fn percentiles(latencies: Latencies) -> Option<proto::Percentiles> {
    let [p50, p90, p99] = latencies.percentiles([50, 90, 99])?.map(span);
    Some(proto::Percentiles { p50, p90, p99 })
}

fn ratings(ratings: Ratings) -> Option<proto::Ratings> {
    Some(proto::Ratings { count: ratings.count(), mean: ratings.mean()?, counts: ratings.0.into() })
}

impl From<Counts> for proto::TaskCounts {
    fn from(Counts { open, succeeded, failed, cancelled }: Counts) -> Self {
        Self { open, succeeded, failed, cancelled }
    }
}

impl From<Interval> for proto::Interval {
    fn from(interval: Interval) -> Self {
        Self {
            start_time: Some(timestamp(interval.start)),
            tasks: Some(interval.tasks.into()),
            spent: Some(interval.spent.into()),
            spent_by: interval.spent_by.into_iter().map(|(scope, spent)| (scope.into(), spent.into())).collect(),
        }
    }
}
