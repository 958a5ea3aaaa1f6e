//! From the command line and the files that it names to what is to be run.

use std::{
    collections::HashSet,
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use ripieno_core::{Json, Limits, Name, nearest, parse_duration};
use ripieno_plan::{Assertion, Case, Ignored, Judge, Problems, StandIns, Suite, SuiteEntry, Target, Tolerance};

use super::report::Run;
use crate::{
    cli::{
        check::{explain, read_text, warn},
        client::{Client, rpc},
        exit::Stop,
        run::{agent_plan, plan_source},
    },
    proto::{GetPlanRequest, Isolation, plan_service_client::PlanServiceClient, submit_task_request::Source},
};

/// What `eval` and `improve` both take. Each option wins over the suite's key of that name.
#[derive(Args)]
pub struct SuiteArgs {
    /// A suite in YAML, or cases alone in JSON Lines (.jsonl)
    pub suite: PathBuf,
    /// A file, or the name of a stored plan, to run in place of the suite's
    #[arg(long)]
    plan: Option<String>,
    /// How often to run each case [default: 1]
    #[arg(long, value_name = "N")]
    repeat: Option<NonZeroU32>,
    /// How many runs at once [default: 4]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroU32>,
    /// Cancel a run after this long [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

/// What only `eval` can change of a suite.
#[derive(Args, Default)]
pub struct Selection {
    /// One agent to run in place of the suite's
    #[arg(long, value_name = "NAME", conflicts_with = "plan")]
    agent: Option<String>,
    /// Run only these cases
    #[arg(long = "case", value_name = "NAME", conflicts_with = "save_baseline")]
    cases: Vec<String>,
    /// Do not isolate the tasks: they write knowledge, publish, use the cache and call every tool
    #[arg(long)]
    live: bool,
}

pub struct Work {
    /// The suite's file name.
    pub name: String,
    pub source: Source,
    /// Where the plan was looked for. It is no file if the plan is a stored one.
    pub plan_path: Option<PathBuf>,
    /// Each with a name of its own.
    pub cases: Vec<Case>,
    /// For every case.
    pub assertions: Vec<Assertion>,
    tolerance: Tolerance,
    pub judge: Option<Judge>,
    pub ignored: Ignored,
    pub is_live: bool,
    stand_ins: StandIns,
    pub real_tools: Vec<Name>,
    pub repeat: usize,
    pub concurrency: usize,
    pub timeout: Duration,
    pub min_pass_rate: Option<f64>,
    pub max_drift: Option<f64>,
}

impl Work {
    pub fn tolerance(&self, case: &Case) -> Tolerance {
        case.tolerance.unwrap_or(self.tolerance)
    }

    /// Without what the suite ignores. `None` if the run gave no output.
    pub fn compared_output(&self, run: &Run) -> Option<Json> {
        Json::parse(run.output_json.clone()).ok().map(|output| self.ignored.strip(&output))
    }

    /// The suite's, and then the case's, which win.
    pub fn stand_ins<'a>(&'a self, case: Option<&'a Case>) -> impl Iterator<Item = (&'a Name, &'a Json)> {
        self.stand_ins.iter().chain(case.into_iter().flat_map(|case| &case.stand_ins))
    }

    /// `None` if the suite runs on live data.
    pub fn isolation(&self, case: Option<&Case>) -> Option<Isolation> {
        let stand_ins = self.stand_ins(case);
        (!self.is_live).then(|| Isolation {
            stand_ins_json: stand_ins.map(|(name, result)| (name.to_string(), result.text().into())).collect(),
            real_tools: self.real_tools.iter().map(Name::to_string).collect(),
            ..Default::default()
        })
    }
}

fn parse(path: &Path, text: &str) -> Result<Suite, Problems> {
    let is_lines = path
        .extension()
        .is_some_and(|ending| ["jsonl", "ndjson"].iter().any(|known| ending.eq_ignore_ascii_case(known)));
    if is_lines { Suite::read_lines(text) } else { Suite::read(text) }
}

pub fn holds_cases(path: &Path) -> bool {
    path.is_file() && read_text(path).is_ok_and(|text| parse(path, &text).is_ok_and(|suite| !suite.cases.is_empty()))
}

fn read(path: &Path) -> Result<Suite, Stop> {
    let text = read_text(path)?;
    parse(path, &text)
        .map_err(|problems| explain(path, &text, &problems))
        .inspect(|suite| warn(path, &text, &suite.warnings))
}

fn read_cases(path: &Path) -> Result<Vec<Case>, Stop> {
    let suite = read(path)?;
    let wrong =
        || Stop::Usage(format!("{} is named under `cases`, so it must hold cases and nothing else", path.display()));
    if suite.has_settings {
        return Err(wrong());
    }
    suite
        .cases
        .into_iter()
        .map(|entry| if let SuiteEntry::Case(case) = entry { Ok(*case) } else { Err(wrong()) })
        .collect()
}

/// Prints the warnings of a plan that is a file.
pub fn checked_source(folder: &Path, name: &str) -> Result<Source, Stop> {
    let source = plan_source(folder, name)?;
    if let Source::Plan(text) = &source
        && let Ok(checked) = ripieno_plan::check(text, &Limits::default(), &[])
    {
        warn(&folder.join(name), text, &checked.warnings);
    }
    Ok(source)
}

pub async fn plan_text(client: &Client, source: &Source) -> Result<String, Stop> {
    match source {
        Source::Plan(text) => Ok(text.clone()),
        Source::PlanName(name) => {
            let request = GetPlanRequest { name: name.clone(), ..Default::default() };
            Ok(rpc!(client, PlanServiceClient.get_plan(request)).await?.plan.unwrap_or_default().text)
        }
    }
}

pub fn load(args: &SuiteArgs, selection: &Selection) -> Result<Work, Stop> {
    let (suite, folder) = (read(&args.suite)?, args.suite.parent().unwrap_or(Path::new("")));
    let mut cases = Vec::new();
    for entry in suite.cases {
        match entry {
            SuiteEntry::Case(case) => cases.push(*case),
            SuiteEntry::File(path) => cases.extend(read_cases(&folder.join(path))?),
        }
    }
    let cases = select(cases, &args.suite, &selection.cases)?;
    let is_live = selection.live || suite.is_live;
    if is_live && !(suite.stand_ins.is_empty() && cases.iter().all(|case| case.stand_ins.is_empty())) {
        return Err(Stop::Usage(format!(
            "{} has stand-ins under `tools`, but a run that is not isolated would call the real tools",
            args.suite.display()
        )));
    }
    let source = match (&args.plan, &selection.agent, &suite.target) {
        (Some(plan), ..) => checked_source(Path::new(""), plan),
        (_, Some(agent), _) => agent_plan(agent),
        (.., Some(Target::Plan(plan))) => checked_source(folder, plan),
        (.., Some(Target::Agent(agent))) => agent_plan(agent),
        _ => Err(Stop::Usage(format!(
            "{} names no `plan` or `agent` to run; give --plan or --agent",
            args.suite.display()
        ))),
    }?;
    let plan_path = match (&args.plan, &selection.agent, &suite.target) {
        (Some(plan), ..) => Some(PathBuf::from(plan)),
        (_, None, Some(Target::Plan(plan))) => Some(folder.join(plan)),
        _ => None,
    };
    Ok(Work {
        name: args.suite.file_name().unwrap_or_default().to_string_lossy().into(),
        source,
        plan_path,
        cases,
        assertions: suite.assertions,
        tolerance: suite.tolerance.unwrap_or(Tolerance::EXACT),
        judge: suite.judge,
        ignored: suite.ignored,
        is_live,
        stand_ins: suite.stand_ins,
        real_tools: suite.real_tools,
        repeat: args.repeat.map(NonZeroU32::get).or(suite.repeat).unwrap_or(1) as usize,
        concurrency: args.concurrency.map(NonZeroU32::get).or(suite.concurrency).unwrap_or(4) as usize,
        timeout: args.timeout.or(suite.timeout).unwrap_or(Duration::from_secs(600)),
        min_pass_rate: suite.min_pass_rate,
        max_drift: suite.max_drift,
    })
}

/// Names those that have no name, and keeps those that are asked for.
fn select(mut cases: Vec<Case>, suite: &Path, asked: &[String]) -> Result<Vec<Case>, Stop> {
    let refuse = |why: String| Err(Stop::Usage(format!("{} has {why}", suite.display())));
    let mut names = HashSet::new();
    for (case, number) in cases.iter_mut().zip(1..) {
        if case.name.is_empty() {
            case.name = format!("case {number}");
        }
        if !names.insert(case.name.clone()) {
            return refuse(format!(
                "two cases named {:?}; a baseline tells cases by their names, so rename one",
                case.name
            ));
        }
    }
    if let Some(unknown) = asked.iter().find(|name| !names.contains(*name)) {
        let near = nearest(unknown, cases.iter().map(|case| case.name.as_str()));
        return refuse(format!(
            "no case {unknown:?}{}",
            near.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
        ));
    }
    cases.retain(|case| asked.is_empty() || asked.contains(&case.name));
    if cases.is_empty() { refuse("no cases".into()) } else { Ok(cases) }
}
