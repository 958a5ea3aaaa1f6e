//! From the command line and the files that it names to what is to be run.

use std::{collections::HashSet, num::NonZeroU32, path::Path, time::Duration};

use ripieno_core::{Limits, Name, nearest};
use ripieno_plan::{Assertion, Case, StandIns, Suite, SuiteEntry, Target, Tolerance};

use super::Eval;
use crate::{
    cli::{
        check::{explain, read_text, warn},
        exit::Stop,
        run::{agent_plan, plan_source},
    },
    proto::{Isolation, submit_task_request::Source},
};

pub struct Work {
    /// The suite's file name.
    pub name: String,
    pub source: Source,
    /// Each with a name of its own.
    pub cases: Vec<Case>,
    /// For every case.
    pub assertions: Vec<Assertion>,
    tolerance: Tolerance,
    is_live: bool,
    stand_ins: StandIns,
    real_tools: Vec<Name>,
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

    /// `None` if the suite runs on live data.
    pub fn isolation(&self, case: &Case) -> Option<Isolation> {
        let stand_ins = self.stand_ins.iter().chain(&case.stand_ins);
        (!self.is_live).then(|| Isolation {
            stand_ins_json: stand_ins.map(|(name, result)| (name.to_string(), result.text().into())).collect(),
            real_tools: self.real_tools.iter().map(Name::to_string).collect(),
            ..Default::default()
        })
    }
}

fn read(path: &Path) -> Result<Suite, Stop> {
    let text = read_text(path)?;
    let is_lines = path
        .extension()
        .is_some_and(|ending| ["jsonl", "ndjson"].iter().any(|known| ending.eq_ignore_ascii_case(known)));
    if is_lines { Suite::read_lines(&text) } else { Suite::read(&text) }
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
fn checked_source(folder: &Path, name: &str) -> Result<Source, Stop> {
    let source = plan_source(folder, name)?;
    if let Source::Plan(text) = &source
        && let Ok(checked) = ripieno_plan::check(text, &Limits::default(), &[])
    {
        warn(&folder.join(name), text, &checked.warnings);
    }
    Ok(source)
}

pub fn load(args: &Eval) -> Result<Work, Stop> {
    let (suite, folder) = (read(&args.suite)?, args.suite.parent().unwrap_or(Path::new("")));
    let mut cases = Vec::new();
    for entry in suite.cases {
        match entry {
            SuiteEntry::Case(case) => cases.push(*case),
            SuiteEntry::File(path) => cases.extend(read_cases(&folder.join(path))?),
        }
    }
    let cases = select(cases, args)?;
    let is_live = args.live || suite.is_live;
    if is_live && !(suite.stand_ins.is_empty() && cases.iter().all(|case| case.stand_ins.is_empty())) {
        return Err(Stop::Usage(format!(
            "{} has stand-ins under `tools`, but a run that is not isolated would call the real tools",
            args.suite.display()
        )));
    }
    let source = match (&args.plan, &args.agent, &suite.target) {
        (Some(plan), ..) => checked_source(Path::new(""), plan),
        (_, Some(agent), _) => agent_plan(agent),
        (.., Some(Target::Plan(plan))) => checked_source(folder, plan),
        (.., Some(Target::Agent(agent))) => agent_plan(agent),
        _ => Err(Stop::Usage(format!(
            "{} names no `plan` or `agent` to run; give --plan or --agent",
            args.suite.display()
        ))),
    }?;
    Ok(Work {
        name: args.suite.file_name().unwrap_or_default().to_string_lossy().into(),
        source,
        cases,
        assertions: suite.assertions,
        tolerance: suite.tolerance.unwrap_or(Tolerance::EXACT),
        is_live,
        stand_ins: suite.stand_ins,
        real_tools: suite.real_tools,
        repeat: args.repeat.map(NonZeroU32::get).or(suite.repeat).unwrap_or(1) as usize,
        concurrency: args.concurrency.map(NonZeroU32::get).or(suite.concurrency).unwrap_or(4) as usize,
        timeout: args.timeout.or(suite.timeout).unwrap_or(Duration::from_secs(600)),
        min_pass_rate: args.min_pass_rate.or(suite.min_pass_rate),
        max_drift: args.max_drift.or(suite.max_drift),
    })
}

/// Names those that have no name, and keeps those that are asked for.
fn select(mut cases: Vec<Case>, args: &Eval) -> Result<Vec<Case>, Stop> {
    let refuse = |why: String| Err(Stop::Usage(format!("{} has {why}", args.suite.display())));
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
    if let Some(unknown) = args.cases.iter().find(|name| !names.contains(*name)) {
        let near = nearest(unknown, cases.iter().map(|case| case.name.as_str()));
        return refuse(format!(
            "no case {unknown:?}{}",
            near.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
        ));
    }
    cases.retain(|case| args.cases.is_empty() || args.cases.contains(&case.name));
    if cases.is_empty() { refuse("no cases".into()) } else { Ok(cases) }
}
