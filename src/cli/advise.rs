//! `ripieno advise`.

use std::{path::Path, time::Duration};

use clap::Args;
use ripieno_core::parse_duration;

use super::{
    client::{Client, rpc},
    exit::Stop,
    run::plan_source,
    show::{self, Printer},
};
use crate::proto::{advise_plan_request::Source, stats_service_client::StatsServiceClient, *};

#[derive(Args)]
pub struct Advise {
    /// A file, or the name of a plan
    plan: String,
    /// This version of the stored plan [default: the current one]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    version: Option<u32>,
    /// Read the tasks submitted within this long [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    window: Option<Duration>,
    /// Read only this many, the newest [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tasks: Option<u32>,
}

pub async fn advise(client: &Client, args: Advise, out: Printer) -> Result<(), Stop> {
    let request = AdvisePlanRequest {
        source: Some(match plan_source(Path::new(""), &args.plan)? {
            submit_task_request::Source::Plan(text) => Source::Plan(text),
            submit_task_request::Source::PlanName(name) => Source::PlanName(name),
        }),
        plan_version: args.version.unwrap_or(0).into(),
        window: args.window.and_then(|window| window.try_into().ok()),
        max_tasks: args.max_tasks.unwrap_or_default(),
    };
    let advice = rpc!(client, StatsServiceClient.advise_plan(request)).await?;
    out.either(&advice, || {
        let version = if advice.plan_version > 0 { format!(" version {}", advice.plan_version) } else { String::new() };
        let counted = |count: i64, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
        let verdict = match advice.tasks {
            0 => "no task of it has ended in the window, so there is nothing to go by".into(),
            tasks => format!("{} in {}", counted(advice.findings.len() as i64, "finding"), counted(tasks, "task")),
        };
        let mut lines = vec![format!("{}{version}: {verdict}", args.plan)];
        lines.extend(advice.notes.iter().map(|note| format!("note: {note}")));
        for finding in &advice.findings {
            lines.extend(describe(finding, advice.spent.unwrap_or_default()));
        }
        Vec::from_iter(lines.iter().map(|line| show::plain(line))).join("\n")
    })
}

fn describe(finding: &Finding, total: Amount) -> [String; 6] {
    let kind = finding.kind().as_str_name().trim_start_matches("FINDING_KIND_").to_lowercase().replace('_', " ");
    let money = finding.spent.filter(|spent| *spent != Amount::default()).map(|spent| {
        let (part, whole) =
            if total.nano_usd > 0 { (spent.nano_usd, total.nano_usd) } else { (spent.tokens, total.tokens) };
        format!("{} ({} of the total)", show::amount(Some(spent)), show::percent(part as f64 / whole.max(1) as f64))
    });
    let time = finding.time.and_then(|time| Duration::try_from(time).ok());
    let time = time.filter(|time| !time.is_zero() || money.is_none()).map(show::elapsed);
    [
        String::new(),
        format!("{}: {kind}", finding.step),
        format!("  evidence  {}", finding.evidence),
        format!("  cost      {}", Vec::from_iter(money.into_iter().chain(time)).join(", and ")),
        format!("  edit      {}", finding.edit),
        format!("  tasks     {}", finding.task_ids.join(", ")),
    ]
}
