//! `ripieno improve`: searches for a better or cheaper plan on some of a suite's cases, and reports on the others.

mod ledger;
mod proposals;
mod scoring;
mod search;

use std::{collections::BTreeSet, fs, path::PathBuf};

use clap::Args;
use ripieno_core::{Amount, Limit, Limits, NanoUsd};
use ripieno_machine::quality::Verdict;
use ripieno_plan::{Case, parse_share};
use serde::Serialize;

use self::{
    ledger::{Halt, Ledger},
    proposals::{Models, input_id},
    scoring::Scorer,
    search::{Search, Sources, Tried, is_cheaper},
};
use super::{
    check_writable,
    compare::Comparison,
    feedback::{self, Wanted},
    grade::Grader,
    load::{self, Selection, SuiteArgs, Work},
    print,
    runner::Runner,
    write,
};
use crate::{
    cli::{
        args,
        exit::Stop,
        run::with_server,
        show::{Printer, plain},
    },
    proto::{self, submit_task_request::Source},
};

/// Tasks with this mean rating or more give examples.
const GOOD_RATING: u8 = 4;
const TASKS_SEARCHED_FOR_EXAMPLES: usize = 1000;

#[derive(Args)]
pub struct Improve {
    #[command(flatten)]
    suite: SuiteArgs,
    /// The most that the whole search may spend, such as usd=2
    #[arg(long, value_name = "UNIT=AMOUNT,…", value_parser = args::budget)]
    budget: proto::Limit,
    /// Where to write the plan, if a better one is found. Progress is kept in FILE.progress
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// The share of the cases that the search never sees, and reports on
    #[arg(long, value_name = "SHARE", value_parser = parse_share, default_value = "40%")]
    holdout: f64,
    /// A model to try for each agent [default: the config's models that are cheaper than the agent's]
    #[arg(long = "model", value_name = "NAME")]
    models: Vec<String>,
    /// The model that rewrites prompts [default: the plan's most expensive]
    #[arg(long, value_name = "MODEL")]
    rewriter: Option<String>,
    /// How often to go through the agents
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

/// Its serde form is what `--json` prints.
#[derive(Serialize)]
struct Findings {
    /// A better plan was found, and written.
    improved: bool,
    tried: Vec<Tried>,
    choosing_cases: usize,
    /// By name.
    held_out_cases: Vec<String>,
    /// The changed plan against the first. `None` if no change was kept.
    held_out: Option<Comparison>,
    spent: Amount,
    /// The budget ended the search before it had tried everything.
    out_of_budget: bool,
}

/// The cases to choose on, and those held out. It goes by digests of the inputs, so cases with the same input stay
/// together, and their order does not matter.
fn split(work: &Work, holdout: f64) -> Result<(Vec<&Case>, Vec<&Case>), Stop> {
    let inputs = BTreeSet::from_iter(work.cases.iter().map(|case| input_id(&case.input)));
    let count = (inputs.len() as f64 * holdout).round() as usize;
    if count < 1 || inputs.len() - count < 2 {
        return Err(Stop::Usage(format!(
            "{} has {} different inputs, and --holdout would keep {count} of them back; \
             improve needs at least 2 to choose on and 1 to report on, and dozens to tell much",
            work.name,
            inputs.len()
        )));
    }
    let held_out = BTreeSet::from_iter(inputs.into_iter().take(count));
    Ok(work.cases.iter().partition(|case| !held_out.contains(&input_id(&case.input))))
}

/// With the byte order mark and the encoding of the original file, which reading it took away.
fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match original {
        [0xef, 0xbb, 0xbf, ..] => marked.into_bytes(),
        [0xff, 0xfe, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.into(),
    }
}

pub async fn improve(args: Improve, server: Option<&str>, out: Printer) -> Result<(), Stop> {
    let work = load::load(&args.suite, &Selection::default())?;
    if work.is_live {
        return Err(Stop::Usage("improve runs only isolated tasks; remove `isolated: false` from the suite".into()));
    }
    split(&work, args.holdout)?;
    check_writable(&args.output)?;
    let original = work.plan_path.iter().filter(|path| path.is_file()).find_map(|path| fs::read(path).ok());
    let mut progress = args.output.clone().into_os_string();
    progress.push(".progress");
    let progress = PathBuf::from(progress);

    let (findings, text) = with_server(server, "the search", async |client| {
        let runner = Runner::new(client, &work);
        let if_stopped = "the search was stopped, and its open tasks are cancelled; the same command goes on with it";
        runner.attend(if_stopped, search(&runner, &args, progress.clone())).await
    })
    .await?;
    if findings.improved {
        write(&args.output, encode_like(&original.unwrap_or_default(), &text))?;
    }
    if !findings.out_of_budget {
        _ = fs::remove_file(progress);
    }
    print(out, &findings, || findings.text(&args))
}

/// Gives the text of the best plan too.
async fn search(runner: &Runner<'_>, args: &Improve, progress: PathBuf) -> Result<(Findings, String), Stop> {
    let Runner { client, work, .. } = runner;
    let first = load::plan_text(client, &work.source).await?;
    let plan = ripieno_plan::compile(&first, &Limits::default()).map_err(|problems| problems.into_error(&first))?;
    let in_use = || plan.header.agents.values().map(|agent| agent.model.as_str());
    let models = Models::list(client, args.models.clone(), in_use().chain(args.rewriter.as_deref())).await?;
    let Some(dearest) = in_use().max_by_key(|model| models.price(model)) else {
        return Err(Stop::Usage(
            "the plan declares no prompt agent under `agents`, so there is nothing to change".into(),
        ));
    };
    let (rewriter, (choosing, held_out)) =
        (args.rewriter.as_deref().unwrap_or(dearest).into(), split(work, args.holdout)?);
    let wanted =
        Wanted { plan: &plan.name, rated: Some(GOOD_RATING), edited: true, max_tasks: TASKS_SEARCHED_FOR_EXAMPLES };
    let reviewed = if plan.name.is_empty() { Vec::new() } else { feedback::find(client, &wanted).await? };
    runner.say(&format!(
        "choosing on {} cases, with {} held out; {} past tasks are well rated or corrected",
        choosing.len(),
        held_out.len(),
        reviewed.len()
    ));
    let sources = Sources { choosing, held_out: &held_out, reviewed, models, rewriter };

    let proto::Limit { tokens, nano_usd, calls } = args.budget;
    let ledger = Ledger::open(runner, Limit { tokens, nano_usd: nano_usd.map(NanoUsd), calls }, progress).await?;
    let scorer = Scorer { grader: Grader::new(&ledger).await? };
    let stop = |halt, when: &str| match halt {
        Halt::Stop(stop) => stop,
        Halt::OutOfBudget => Stop::Failed(format!(
            "the budget ran out {when}, with {} spent; the same command with a larger --budget goes on from there",
            ledger.standing()
        )),
    };
    let begun = Search::begin(&scorer, &sources, first.clone(), plan).await;
    let mut search = begun.map_err(|halt| stop(halt, "before the plan had run on every case"))?;
    let out_of_budget = match search.climb(args.rounds.into()).await {
        Ok(()) => false,
        Err(Halt::OutOfBudget) if !search.tried.is_empty() => true,
        Err(halt) => return Err(stop(halt, "before any change could be tried and then checked on the held-out cases")),
    };

    let mut comparison = None;
    if search.text != first {
        runner.say("running both plans on the held-out cases");
        ledger.keep_back(Amount::default());
        let reports = scorer.grader.run_all(&[first, search.text.clone()].map(Source::Plan), &held_out).await;
        let reports =
            reports.map_err(|halt| stop(halt, "before the changes had been checked on the held-out cases"))?;
        comparison = Some(Comparison::new("the plan as it was", &reports[0], &reports[1], &held_out, work));
    }
    let improved = comparison.as_ref().is_some_and(|Comparison { quality, cost, .. }| {
        quality.difference() > 0.0 || quality.difference() == 0.0 && is_cheaper(cost)
    });
    let held_out_cases = held_out.iter().map(|case| case.name.clone()).collect();
    let (choosing_cases, spent) = (sources.choosing.len(), ledger.spent());
    Ok((
        Findings {
            improved,
            tried: search.tried,
            choosing_cases,
            held_out_cases,
            held_out: comparison,
            spent,
            out_of_budget,
        },
        search.text,
    ))
}

impl Findings {
    fn text(&self, args: &Improve) -> String {
        let kept = Vec::from_iter(self.tried.iter().filter(|tried| tried.kept));
        let mut lines = self.held_out.iter().flat_map(Comparison::findings).collect::<Vec<_>>();
        lines.extend((!lines.is_empty()).then(String::new));
        lines.push(format!(
            "changes   kept {} of {} tried, on {} cases",
            kept.len(),
            self.tried.len(),
            self.choosing_cases
        ));
        lines.extend(kept.iter().map(|Tried { agent, change, .. }| format!("  {agent}: {change}")));
        if let Some(comparison) = &self.held_out {
            lines.push(format!("held out  {}", comparison.scope()));
            lines.extend(comparison.verdicts());
        }
        lines.push(format!("spent     {}", crate::cli::show::amount(Some(self.spent.into()))));
        lines.push(String::new());
        if self.out_of_budget {
            lines.push(
                "The budget ended the search early. The same command with a larger --budget goes on with it.".into(),
            );
        }
        lines.push(match &self.held_out {
            None => "Nothing better was found, so no plan was written.".into(),
            Some(_) if !self.improved => {
                "Nothing better was found: the gain did not hold on the held-out cases, so no plan was written.".into()
            }
            Some(it) if [it.quality.verdict, it.cost.verdict].contains(&Verdict::Better) => {
                format!("Wrote {}. It is not stored.", args.output.display())
            }
            Some(_) => format!(
                "Wrote {}. It is not stored. Its gain may be chance: there are too few held-out cases to tell.",
                args.output.display()
            ),
        });
        lines.iter().map(|line| plain(line)).collect::<Vec<_>>().join("\n")
    }
}
