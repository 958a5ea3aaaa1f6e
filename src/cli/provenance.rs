//! `ripieno task trace`, `report`, `fork` and `replay`.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use clap::{Args, ValueEnum};
use ripieno_core::shorten;

use super::{
    check::warn_from_server,
    client::{Client, rpc},
    exit::Stop,
    run::{follow, new_id, read_json, read_plan},
    show::{self, Printer, plain, word},
};
use crate::proto::{provenance_service_client::ProvenanceServiceClient, *};

/// Deeper hops are indented no further.
const DEEPEST: usize = 20;

#[derive(Args)]
pub struct Trace {
    task: String,
    /// Without it, from the task's output
    step: Option<String>,
    /// Follow only this number, date, sentence or text, to where it first appeared
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    find: Option<String>,
}

#[derive(Args)]
pub struct Report {
    task: String,
    /// Without it, the task's output
    step: Option<String>,
    #[arg(long, value_enum, default_value = "markdown", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Markdown,
    Html,
}

#[derive(Args)]
pub struct Replay {
    task: String,
    step: String,
    /// The new task's id
    #[arg(long, value_name = "TASK_ID")]
    id: Option<String>,
}

#[derive(Args)]
pub struct Fork {
    #[command(flatten)]
    from: Replay,
    /// An edited plan
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Stands as the step's output: JSON, @FILE, or - for stdin
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    output: Option<String>,
    /// Print the new task's id and return
    #[arg(long)]
    detach: bool,
}

pub async fn trace(client: &Client, args: Trace, out: Printer) -> Result<(), Stop> {
    let request = TraceTaskRequest {
        task_id: args.task,
        step: args.step.unwrap_or_default(),
        find: args.find.unwrap_or_default(),
    };
    let trace = rpc!(client, ProvenanceServiceClient.trace_task(request)).await?;
    out.either(&trace, || tree(&trace))
}

pub async fn report(client: &Client, args: Report, out: Printer) -> Result<(), Stop> {
    let format = match args.format {
        Format::Markdown => ReportFormat::Markdown,
        Format::Html => ReportFormat::Html,
    };
    let request = GetReportRequest { task_id: args.task, step: args.step.unwrap_or_default(), format: format.into() };
    let report = rpc!(client, ProvenanceServiceClient.get_report(request)).await?;
    out.either(&report, || report.text.trim_end().into())
}

fn tree(trace: &TraceTaskResponse) -> String {
    let mut hops: HashMap<&str, Vec<&Hop>> = HashMap::new();
    trace.hops.iter().for_each(|hop| hops.entry(&hop.uri).or_default().push(hop));
    let (mut lines, mut shown) = (Vec::new(), HashSet::new());
    let mut unshown = Vec::from_iter(trace.hops.first().map(|first| (first.uri.as_str(), 0)));
    while let Some((uri, depth)) = unshown.pop() {
        let (indent, arrow) = ("  ".repeat(DEEPEST.min(depth)), if depth > 0 { "← " } else { "" });
        if !shown.insert(uri) {
            lines.push(format!("{indent}{arrow}{} (above)", plain(uri)));
            continue;
        }
        // An outside source may be cited more than once.
        for hop in hops.get(uri).into_iter().flatten() {
            lines.push(format!("{indent}{arrow}{}", plain(&heading(hop))));
            let details = [Some(plain(&hop.excerpt)), show::unsupported(&hop.unsupported)];
            lines.extend(
                details.iter().flatten().filter(|line| !line.is_empty()).map(|line| format!("{indent}    {line}")),
            );
            unshown.extend(hop.sources.iter().rev().map(|source| (source.as_str(), depth + 1)));
        }
    }
    lines.extend(
        trace.truncated.then(|| format!("… the walk stopped at {} hops; narrow it with --find", trace.hops.len())),
    );
    lines.join("\n")
}

fn heading(hop: &Hop) -> String {
    let version = if hop.version.is_empty() { String::new() } else { format!("@{}", hop.version) };
    let parts = [
        Some(hop.uri.clone()),
        (!hop.document.is_empty() && hop.document != hop.tool).then(|| format!("in {:?}", hop.document)),
        (!hop.author.is_empty()).then(|| format!("[{}{version}]", hop.author)),
        (!hop.tool.is_empty()).then(|| format!("[{}]", hop.tool)),
        (!hop.models.is_empty()).then(|| hop.models.join(", ")),
        hop.spent.filter(|spent| spent.calls > 0).map(|spent| show::amount(Some(spent))),
        (hop.confidence() != Confidence::Unspecified).then(|| word(hop.confidence().as_str_name())),
        hop.unverified.then(|| "(the agent's word alone: the server did not see this source)".into()),
        hop.origin.then(|| "(first appears here)".into()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

pub async fn fork(client: &Client, args: Fork, out: Printer) -> Result<(), Stop> {
    let request = ForkTaskRequest {
        isolation: None,
        task_id: args.from.task,
        step: args.from.step,
        new_task_id: args.from.id.unwrap_or_else(new_id),
        plan: args.plan.as_deref().map(read_plan).transpose()?.unwrap_or_default(),
        output_json: args.output.map(|output| read_json("the output", &output)).transpose()?.unwrap_or_default(),
    };
    if let Some(path) = &args.plan {
        warn_from_server(client, path, &request.plan).await?;
    }
    let task = rpc!(client, ProvenanceServiceClient.fork_task(request)).await?.task.unwrap_or_default();
    if args.detach { out.either(&task, || task.task_id.clone()) } else { follow(client, &task.task_id, out).await }
}

pub async fn replay(client: &Client, args: Replay, out: Printer) -> Result<(), Stop> {
    let request =
        ReplayStepRequest { task_id: args.task, step: args.step, new_task_id: args.id.unwrap_or_else(new_id) };
    eprintln!("replaying it as task {}", plain(&request.new_task_id));
    let replay = rpc!(client, ProvenanceServiceClient.replay_step(request)).await?;
    let task = replay.task.clone().unwrap_or_default();
    if out.json || task.error.is_none() {
        out.either(&replay, || comparison(&replay, &task))?;
    }
    task.error.as_ref().map_or(Ok(()), |error| Err(Stop::Failed(format!("the replay failed: {}", show::error(error)))))
}

fn comparison(replay: &ReplayStepResponse, task: &Task) -> String {
    let side = |sign, json: &str| (!json.is_empty()).then(|| format!("  {sign} {}", plain(&shorten(json, 2000))));
    let differences = replay.differences.iter().flat_map(|Difference { path, recorded_json, replayed_json }| {
        [
            Some(plain(if path.is_empty() { "the output" } else { path })),
            side('-', recorded_json),
            side('+', replayed_json),
        ]
    });
    let mut lines: Vec<String> = differences.flatten().collect();
    if replay.recorded_output_json.is_empty() {
        lines.extend([Some("the step had given no output".into()), side('+', &task.output_json)].into_iter().flatten());
    } else if lines.is_empty() {
        lines.push("the output is the same".into());
    }
    lines.extend(show::unsupported(&task.unsupported));
    lines
        .extend(task.spent.filter(|spent| spent.calls > 0).map(|spent| format!("spent {}", show::amount(Some(spent)))));
    lines.join("\n")
}
