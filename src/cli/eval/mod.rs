//! `ripieno eval`: runs a plan or an agent over cases, and says how it did.

mod case;
mod drift;
mod junit;
mod load;
mod report;
mod trial;

use std::{
    fs,
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use ripieno_core::parse_duration;
use ripieno_plan::parse_share;

pub use self::case::{SaveCase, save_case};
use self::{drift::Drift, report::Report};
use super::{
    exit::Stop,
    run::with_server,
    show::{Printer, percent},
};

/// Each option wins over the suite's key of that name.
#[derive(Args)]
pub struct Eval {
    /// A suite in YAML, or cases alone in JSON Lines (.jsonl)
    suite: PathBuf,
    /// A file, or the name of a stored plan, to run in place of the suite's
    #[arg(long, conflicts_with = "agent")]
    plan: Option<String>,
    /// One agent to run in place of the suite's
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Run only these cases
    #[arg(long = "case", value_name = "NAME", conflicts_with = "save_baseline")]
    cases: Vec<String>,
    /// How often to run each case [default: 1]
    #[arg(long, value_name = "N")]
    repeat: Option<NonZeroU32>,
    /// How many runs at once [default: 4]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroU32>,
    /// Cancel a run after this long [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Do not isolate the tasks: they write knowledge, publish, use the cache and call every tool
    #[arg(long)]
    live: bool,
    /// Exit with 1 below this [default: the baseline's, or else 100%]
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
    let work = load::load(&args)?;
    let baseline = args.baseline.as_deref().map(Report::read).transpose()?;
    args.save_baseline.iter().chain(&args.junit).try_for_each(|path| check_writable(path))?;

    let mut report = with_server(server, "the suite", async |client| trial::run_all(client, &work).await).await?;
    if let Some(path) = &args.save_baseline {
        write(path, serde_json::to_string_pretty(&report).map_err(std::io::Error::other)? + "\n")?;
    }
    report.drift = baseline.map(|baseline| Drift::new(&report, &baseline, &work));
    args.junit.iter().try_for_each(|path| write(path, junit::document(&report)))?;
    let text = if out.json { serde_json::to_string(&report).map_err(std::io::Error::other)? } else { report.text() };
    // A reader that has seen enough must not turn a failure into a success.
    out.line(&text).or_else(|stop| if let Stop::PipeClosed = stop { Ok(()) } else { Err(stop) })?;
    verdict(&report, work.min_pass_rate, work.max_drift)
}

fn verdict(report: &Report, min_pass_rate: Option<f64>, max_drift: Option<f64>) -> Result<(), Stop> {
    const ROUNDING: f64 = 1e-9;
    let (rate, drift) = (report.totals.pass_rate, report.drift.as_ref());
    let (least, whose) = match (min_pass_rate, drift) {
        (None, Some(drift)) => (drift.baseline_pass_rate, "the baseline's"),
        (least, _) => (least.unwrap_or(1.0), "a min_pass_rate of"),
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
    let is_new = fs::symlink_metadata(path).is_err();
    let opened = fs::File::options().append(true).create(true).open(path);
    opened.and_then(|_| if is_new { fs::remove_file(path) } else { Ok(()) }).map_err(|error| unwritable(path, error))
}

fn write(path: &Path, text: String) -> Result<(), Stop> {
    fs::write(path, text).map_err(|error| unwritable(path, error))
}
