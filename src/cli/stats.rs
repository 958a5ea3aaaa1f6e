//! `ripieno stats` and `ripieno task rate`.

use std::time::Duration;

use clap::{Args, ValueEnum};
use ripieno_core::{NanoUsd, Unit, parse_duration};

use super::{
    client::{Client, rpc},
    exit::Stop,
    show::{self, Printer},
};
use crate::proto::{stats_service_client::StatsServiceClient, *};

#[derive(Args)]
pub struct Stats {
    /// Which tables to print [default: all]
    #[arg(long, ignore_case = true, value_delimiter = ',')]
    by: Vec<Grouping>,
    /// Count only this plan's tasks
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
    /// Count the tasks submitted within this long [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    window: Option<Duration>,
    /// Count only this many, the newest [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tasks: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Grouping {
    Plan,
    Version,
    Agent,
    Trial,
}

#[derive(Args)]
pub struct Rate {
    task: String,
    /// From 1, bad, to 5, good
    #[arg(value_parser = clap::value_parser!(u32).range(1..=5))]
    score: u32,
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
}

pub async fn rate(client: &Client, Rate { task, score, comment }: Rate, out: Printer) -> Result<(), Stop> {
    let request = RateTaskRequest { task_id: task.clone(), score, comment: comment.unwrap_or_default() };
    let response = rpc!(client, StatsServiceClient.rate_task(request)).await?;
    out.either(&response, || format!("rated task {task} {score} of 5"))
}

pub async fn stats(client: &Client, args: Stats, out: Printer) -> Result<(), Stop> {
    let request = GetStatsRequest {
        window: args.window.and_then(|window| window.try_into().ok()),
        plan_name: args.plan.unwrap_or_default(),
        max_tasks: args.max_tasks.unwrap_or_default(),
    };
    let stats = rpc!(client, StatsServiceClient.get_stats(request)).await?;
    out.either(&stats, || {
        let TaskCounts { open, succeeded, failed, cancelled } =
            stats.total.as_ref().and_then(|total| total.tasks).unwrap_or_default();
        let notes: String = stats.truncated.iter().map(|note| format!("\nnote: {}", show::plain(note))).collect();
        format!(
            "since {}: {succeeded} succeeded, {failed} failed, {cancelled} cancelled, {open} open{notes}",
            show::time(stats.start_time)
        )
    })?;
    if out.json || stats.plans.is_empty() && stats.trials.is_empty() {
        return Ok(());
    }
    let has_versions = stats.versions.iter().any(|version| version.plan_version > 0);
    let usual = [
        Some(Grouping::Plan),
        has_versions.then_some(Grouping::Version),
        Some(Grouping::Agent),
        (!stats.trials.is_empty()).then_some(Grouping::Trial),
    ];
    for grouping in if args.by.is_empty() { usual.into_iter().flatten().collect() } else { args.by } {
        out.line("")?;
        match grouping {
            Grouping::Plan => plans(&stats.plans, false, out),
            Grouping::Version => plans(&stats.versions, true, out),
            Grouping::Agent => agents(&stats.agents, out),
            Grouping::Trial if stats.trials.is_empty() => out.line("no plan has a trial"),
            Grouping::Trial => stats.trials.iter().try_for_each(|each| trial(each, out)),
        }?;
    }
    Ok(())
}

fn trial(stats: &TrialStats, out: Printer) -> Result<(), Stop> {
    let sides = [&stats.current, &stats.trial].map(|side| side.clone().unwrap_or_default());
    out.line(&format!(
        "trial of {} since {}: version {} takes {} of new tasks",
        stats.plan_name,
        show::time(stats.start_time),
        sides[1].plan_version,
        show::percent(stats.share)
    ))?;
    plans(&sides, true, out)
}

fn plans(plans: &[PlanStats], by_version: bool, out: Printer) -> Result<(), Stop> {
    let first = if by_version { "VERSION" } else { "PLAN" };
    let heading = [
        first,
        "TASKS",
        "COMPLETED",
        "REVIEWS",
        "COST A TASK",
        "P50",
        "P90",
        "P99",
        "SLOWEST",
        "FIGURES KEPT",
        "RATING",
    ];
    out.table(plans, heading, |plan| {
        let name = if plan.plan_name.is_empty() { "(unnamed)" } else { &plan.plan_name };
        let (tasks, [p50, p90, p99]) = (plan.tasks.unwrap_or_default(), percentiles(plan.latency));
        [
            match plan.plan_version {
                _ if !by_version => name.into(),
                0 => format!("{name} (text)"),
                version => format!("{name} v{version}"),
            },
            (tasks.open + tasks.succeeded + tasks.failed + tasks.cancelled).to_string(),
            or_dash(plan.completion_rate, show::percent),
            or_dash(plan.review_rounds, |rounds| format!("{rounds:.1}")),
            cost(plan.spent_per_task),
            p50,
            p90,
            p99,
            or_dash(plan.critical_path.first(), |slowest| {
                format!("{} ({})", slowest.agent, show::percent(slowest.share))
            }),
            kept(plan.retained_figures, plan.upstream_figures),
            rating(plan.ratings.as_ref()),
        ]
    })
}

fn agents(agents: &[AgentStats], out: Printer) -> Result<(), Stop> {
    let heading = [
        "AGENT",
        "ATTEMPTS",
        "SUCCEEDED",
        "REVIEWS",
        "COST",
        "P50",
        "P90",
        "P99",
        "CRITICAL PATH",
        "FIGURES KEPT",
        "RATING",
    ];
    out.table(agents, heading, |agent| {
        let [p50, p90, p99] = percentiles(agent.latency);
        [
            agent.agent.clone(),
            (agent.succeeded + agent.failed).to_string(),
            or_dash(agent.success_rate, show::percent),
            or_dash(agent.review_rounds, |rounds| format!("{rounds:.1}")),
            cost(agent.spent),
            p50,
            p90,
            p99,
            show::percent(agent.critical_share),
            kept(agent.retained_figures, agent.upstream_figures),
            rating(agent.ratings.as_ref()),
        ]
    })
}

fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}

fn percentiles(latency: Option<Percentiles>) -> [String; 3] {
    let Percentiles { p50, p90, p99 } = latency.unwrap_or_default();
    [p50, p90, p99].map(|time| or_dash(time.and_then(|time| time.try_into().ok()), show::elapsed))
}

fn cost(amount: Option<Amount>) -> String {
    let amount = amount.filter(|amount| *amount != Amount::default());
    or_dash(amount, |amount| format!("{}, {}", NanoUsd(amount.nano_usd), Unit::Tokens.show(amount.tokens)))
}

fn kept(retained: i64, upstream: i64) -> String {
    or_dash((upstream > 0).then(|| retained as f64 / upstream as f64), |share| {
        format!("{} of {upstream}", show::percent(share))
    })
}

fn rating(ratings: Option<&Ratings>) -> String {
    or_dash(ratings, |ratings| format!("{:.1} ({})", ratings.mean, ratings.count))
}
