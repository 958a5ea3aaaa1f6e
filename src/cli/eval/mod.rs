//! `ripieno eval`: runs a plan or an agent over cases, and says how it did. `improve` is built on it.

mod case;
mod compare;
mod difference;
mod drift;
mod feedback;
mod grade;
mod improve;
mod junit;
mod load;
mod report;
mod runner;
mod stand_ins;

use std::{
    fs,
    path::{Path, PathBuf},
};

use clap::Args;
use ripieno_machine::quality::Verdict;
use ripieno_plan::parse_share;
use serde::Serialize;

pub use self::{
    case::{SaveCase, save_case},
    improve::{Improve, improve},
};
use self::{
    compare::Comparison,
    drift::Drift,
    grade::Grader,
    load::{Selection, SuiteArgs},
    report::Report,
    runner::Runner,
};
use super::{
    exit::Stop,
    run::with_server,
    show::{Printer, percent},
};

/// Each option wins over the suite's key of that name.
#[derive(Args)]
pub struct Eval {
    #[command(flatten)]
    suite: SuiteArgs,
    #[command(flatten)]
    selection: Selection,
    /// Also run this plan, a file or a stored one, and say how the suite's compares with it
    #[arg(long, value_name = "PLAN")]
    against: Option<String>,
    /// Exit with 1 below this [default: the baseline's, or none with --against, or else 100%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    min_pass_rate: Option<f64>,
    /// Exit with 1 if a larger share of the outputs differs from the baseline's [default: 100%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, requires = "baseline")]
    max_drift: Option<f64>,
    /// Compare with the results in this file
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write the results to this file, to compare with later
    #[arg(long, value_name = "FILE")]
    save_baseline: Option<PathBuf>,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub async fn eval(args: Eval, server: Option<&str>, out: Printer) -> Result<(), Stop> {
    // Whatever can be wrong with a file shows before anything is paid for.
    let work = load::load(&args.suite, &args.selection)?;
    let other = args.against.as_ref().map(|plan| load::checked_source(Path::new(""), plan)).transpose()?;
    let baseline = args.baseline.as_deref().map(Report::read).transpose()?;
    args.save_baseline.iter().chain(&args.junit).try_for_each(|path| check_writable(path))?;

    let (plans, cases) = (Vec::from_iter([work.source.clone()].into_iter().chain(other)), Vec::from_iter(&work.cases));
    let mut reports = with_server(server, "the suite", async |client| {
        if let Some(other) = plans.get(1) {
            stand_ins::check_names(client, &work, other).await?;
        }
        let runner = Runner::new(client, &work);
        let runs = async { Grader::new(&runner).await?.run_all(&plans, &cases).await };
        runner.attend("the suite was stopped, and its open tasks are cancelled", runs).await
    })
    .await?;
    let mut report = reports.remove(0);
    if let Some(path) = &args.save_baseline {
        write(path, serde_json::to_string_pretty(&report).map_err(std::io::Error::other)? + "\n")?;
    }
    report.drift = baseline.map(|baseline| Drift::new(&report, &baseline, &work));
    report.comparison =
        args.against.zip(reports.pop()).map(|(name, other)| Comparison::new(&name, &other, &report, &cases, &work));
    args.junit.iter().try_for_each(|path| write(path, junit::document(&report)))?;
    print(out, &report, || report.text())?;
    verdict(&report, args.min_pass_rate.or(work.min_pass_rate), args.max_drift.or(work.max_drift))
}

fn print(out: Printer, report: &impl Serialize, text: impl FnOnce() -> String) -> Result<(), Stop> {
    let text = if out.json { serde_json::to_string(report).map_err(std::io::Error::other)? } else { text() };
    // A reader that has seen enough must not turn a failure into a success.
    out.line(&text).or_else(|stop| if let Stop::PipeClosed = stop { Ok(()) } else { Err(stop) })
}

fn verdict(report: &Report, min_pass_rate: Option<f64>, max_drift: Option<f64>) -> Result<(), Stop> {
    const ROUNDING: f64 = 1e-9;
    let (rate, drift) = (report.totals.pass_rate, report.drift.as_ref());
    if let Some(comparison) = report.comparison.as_ref().filter(|it| it.quality.verdict == Verdict::Worse) {
        return Err(Stop::Failed(format!("the quality is worse than that of {}", comparison.against)));
    }
    // As when a worker or a provider is down. The other plan then does no better, and that is no pass.
    if report.comparison.is_some() && report.totals.errors == report.totals.runs {
        return Err(Stop::Failed("every run ended in an error, so there is nothing to compare".into()));
    }
    let (least, whose) = match (min_pass_rate, drift) {
        (None, Some(drift)) => (drift.baseline_pass_rate, "the baseline's"),
        (least, _) => (least.unwrap_or(if report.comparison.is_some() { 0.0 } else { 1.0 }), "a min_pass_rate of"),
    };
    if rate + ROUNDING < least {
        return Err(Stop::Failed(format!("the pass rate is {}, below {whose} {}", percent(rate), percent(least))));
    }
    match drift.map(|drift| drift.share).zip(max_drift) {
        Some((share, most)) if share > most + ROUNDING => {
            Err(Stop::Failed(format!("the drift is {}, above a max_drift of {}", percent(share), percent(most))))
        }
        _ => Ok(()),
    }
}

fn unwritable(path: &Path, error: std::io::Error) -> Stop {
    Stop::Usage(format!("cannot write {}: {error}", path.display()))
}

/// It leaves the file as it was.
fn check_writable(path: &Path) -> Result<(), Stop> {
    if load::holds_cases(path) {
        return Err(Stop::Usage(format!("{} holds cases, which would be lost; name another file", path.display())));
    }
    let is_new = fs::symlink_metadata(path).is_err();
    let opened = fs::File::options().append(true).create(true).open(path);
    opened.and_then(|_| if is_new { fs::remove_file(path) } else { Ok(()) }).map_err(|error| unwritable(path, error))
}

fn write(path: &Path, text: impl AsRef<[u8]>) -> Result<(), Stop> {
    fs::write(path, text).map_err(|error| unwritable(path, error))
}
