//! How a suite's results differ from a baseline's. Cases are matched by name.

use indexmap::IndexMap;
use ripieno_core::{Json, NanoUsd};
use ripieno_plan::Tolerance;
use serde::Serialize;

use super::{
    load::Work,
    report::{CaseReport, Report, Run, seconds},
};
use crate::cli::show::percent;

#[derive(Default, Serialize)]
pub struct Drift {
    /// Of the runs of the cases that both have: those whose output is none that the baseline has for their case.
    pub share: f64,
    /// Over the cases that were run now. One that is new counts as having passed.
    pub baseline_pass_rate: f64,
    /// Cases by name: those that pass less often, and more often.
    regressed: Vec<String>,
    improved: Vec<String>,
    /// Each with its first difference.
    changed: IndexMap<String, String>,
    new: Vec<String>,
    /// In the baseline, and not run now.
    missing: Vec<String>,
    /// The means of a run, over the cases that both have.
    before: Means,
    now: Means,
}

#[derive(Default, Serialize)]
struct Means {
    tokens: f64,
    nano_usd: f64,
    seconds: f64,
}

impl Means {
    fn of<'a>(cases: impl Iterator<Item = &'a CaseReport>) -> Self {
        let runs: Vec<&Run> = cases.flat_map(|case| &case.runs).collect();
        let mean = |part: fn(&Run) -> f64| runs.iter().fold(0.0, |sum, run| sum + part(run)) / runs.len().max(1) as f64;
        Self {
            tokens: mean(|run| run.tokens as f64),
            nano_usd: mean(|run| run.nano_usd as f64),
            seconds: mean(|run| run.seconds),
        }
    }

    fn text(&self) -> String {
        format!("{:.0} tokens, {}, {}", self.tokens, NanoUsd(self.nano_usd.round() as i64), seconds(self.seconds))
    }
}

/// How a run's output differs from the first of the earlier ones, unless it is the same as any.
fn change(output: Option<Json>, earlier: &[Option<Json>], tolerance: Tolerance) -> Option<String> {
    let changes = earlier.iter().map(|earlier| match (&output, earlier) {
        (Some(output), Some(earlier)) => tolerance.change(output, earlier),
        (None, Some(_)) => Some("it has no output, and had one".into()),
        (Some(_), None) => Some("it has an output, and had none".into()),
        (None, None) => None,
    });
    changes.collect::<Option<Vec<String>>>()?.into_iter().next()
}

impl Drift {
    pub fn new(report: &Report, baseline: &Report, work: &Work) -> Self {
        let mut earlier: IndexMap<&str, &CaseReport> =
            baseline.cases.iter().map(|case| (case.name.as_str(), case)).collect();
        let (mut drift, mut pairs, mut changed_runs) = (Self::default(), Vec::new(), 0);
        for (now, case) in report.cases.iter().zip(&work.cases) {
            let before = earlier.swap_remove(now.name.as_str());
            drift.baseline_pass_rate += before.map_or(1.0, CaseReport::pass_rate) / report.cases.len() as f64;
            let Some(before) = before else {
                drift.new.push(now.name.clone());
                continue;
            };
            drift.regressed.extend((now.pass_rate() < before.pass_rate()).then(|| now.name.clone()));
            drift.improved.extend((now.pass_rate() > before.pass_rate()).then(|| now.name.clone()));
            let outputs: Vec<_> = before.runs.iter().map(|run| work.compared_output(run)).collect();
            for difference in
                now.runs.iter().filter_map(|run| change(work.compared_output(run), &outputs, work.tolerance(case)))
            {
                changed_runs += 1;
                drift.changed.entry(now.name.clone()).or_insert(difference);
            }
            pairs.push((before, now));
        }
        earlier.sort_keys();
        Self {
            share: changed_runs as f64 / (pairs.len() * work.repeat).max(1) as f64,
            missing: earlier.into_keys().map(String::from).collect(),
            before: Means::of(pairs.iter().map(|(before, _)| *before)),
            now: Means::of(pairs.iter().map(|(_, now)| *now)),
            ..drift
        }
    }

    /// A line for each case that is not as it was.
    pub fn findings(&self) -> impl Iterator<Item = String> {
        let kinds = [("REGRESSED", &self.regressed), ("IMPROVED", &self.improved)];
        let rates = kinds.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| format!("{kind} {name}")));
        rates.chain(self.changed.iter().map(|(name, difference)| format!("CHANGED {name}: {difference}")))
    }

    pub fn totals(&self) -> [String; 3] {
        let [regressed, improved, new, missing] =
            [&self.regressed, &self.improved, &self.new, &self.missing].map(Vec::len);
        let rate = percent(self.baseline_pass_rate);
        [
            format!(
                "baseline  {rate} passed; cases regressed {regressed}, improved {improved}, new {new}, missing {missing}"
            ),
            format!("drift     {} of outputs changed", percent(self.share)),
            format!("a run     was {}; is {}", self.before.text(), self.now.text()),
        ]
    }
}
