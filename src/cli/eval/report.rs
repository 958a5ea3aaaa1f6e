//! The results of a suite. Their serde form is what `--json` prints and a baseline holds: add to it, and change nothing.

use std::{path::Path, time::Duration};

use ripieno_core::shorten;
use serde::{Deserialize, Serialize};

use super::{compare::Comparison, drift::Drift};
use crate::{
    cli::{
        check::read_text,
        exit::Stop,
        show::{self, elapsed, percent, plain},
    },
    proto::Amount,
};

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub suite: String,
    pub totals: Totals,
    pub cases: Vec<CaseReport>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cost {
    pub tokens: i64,
    pub nano_usd: i64,
    pub calls: i64,
}

impl From<Amount> for Cost {
    fn from(Amount { tokens, nano_usd, calls }: Amount) -> Self {
        Self { tokens, nano_usd, calls }
    }
}

impl Cost {
    pub fn text(self) -> String {
        let Self { tokens, nano_usd, calls } = self;
        show::amount(Some(Amount { tokens, nano_usd, calls }))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Totals {
    pub runs: usize,
    pub passed: usize,
    pub failed: usize,
    pub errors: usize,
    pub pass_rate: f64,
    pub tokens: i64,
    pub nano_usd: i64,
    pub calls: i64,
    /// Of the whole suite, by the clock.
    pub seconds: f64,
    /// What the judge cost, which is not in the figures above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge: Option<Cost>,
}

#[derive(Serialize, Deserialize)]
pub struct CaseReport {
    pub name: String,
    pub runs: Vec<Run>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Run {
    /// Empty if the server refused its input.
    pub task_id: String,
    pub outcome: Outcome,
    pub problems: Vec<String>,
    /// Empty unless the task succeeded.
    pub output_json: String,
    pub seconds: f64,
    pub tokens: i64,
    pub nano_usd: i64,
    pub calls: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge: Option<Cost>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Passed,
    /// It gave a result, and that was wrong.
    Failed,
    /// It gave none.
    #[default]
    Error,
}

impl Outcome {
    /// For a run that gave a result.
    pub fn of(problems: Vec<String>) -> (Self, Vec<String>) {
        (if problems.is_empty() { Self::Passed } else { Self::Failed }, problems)
    }
}

impl CaseReport {
    pub fn count(&self, outcome: Outcome) -> usize {
        self.runs.iter().filter(|run| run.outcome == outcome).count()
    }

    pub fn pass_rate(&self) -> f64 {
        self.count(Outcome::Passed) as f64 / self.runs.len().max(1) as f64
    }
}

pub fn seconds(seconds: f64) -> String {
    elapsed(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

impl Report {
    pub fn new(suite: &str, cases: Vec<CaseReport>, took: Duration) -> Self {
        let count = |outcome| cases.iter().map(|case| case.count(outcome)).sum::<usize>();
        let sum =
            |part: fn(&Run) -> i64| cases.iter().flat_map(|case| &case.runs).map(part).fold(0, i64::saturating_add);
        let [passed, failed, errors] = [Outcome::Passed, Outcome::Failed, Outcome::Error].map(count);
        let runs = passed + failed + errors;
        let totals = Totals {
            runs,
            passed,
            failed,
            errors,
            pass_rate: passed as f64 / runs as f64,
            tokens: sum(|run| run.tokens),
            nano_usd: sum(|run| run.nano_usd),
            calls: sum(|run| run.calls),
            seconds: took.as_millis() as f64 / 1000.0,
            judge: cases.iter().flat_map(|case| &case.runs).filter_map(|run| run.judge).reduce(|sum, cost| Cost {
                tokens: sum.tokens.saturating_add(cost.tokens),
                nano_usd: sum.nano_usd.saturating_add(cost.nano_usd),
                calls: sum.calls.saturating_add(cost.calls),
            }),
        };
        Self { suite: suite.into(), totals, cases, drift: None, comparison: None }
    }

    pub fn read(path: &Path) -> Result<Self, Stop> {
        serde_json::from_str(&read_text(path)?).map_err(|error| {
            Stop::Usage(format!("{} is not a baseline: {error}; --save-baseline writes one", path.display()))
        })
    }

    /// What went wrong, and then the totals.
    pub fn text(&self) -> String {
        let mut lines = Vec::new();
        for case in &self.cases {
            let Some(run) = case.runs.iter().find(|run| run.outcome != Outcome::Passed) else { continue };
            let (passed, runs) = (case.count(Outcome::Passed), case.runs.len());
            let notes = [
                (runs > 1).then(|| format!("{passed} of {runs} passed")),
                (!run.task_id.is_empty()).then(|| format!("task {}", run.task_id)),
            ];
            let notes: String = notes.iter().flatten().map(|note| format!("; {note}")).collect();
            lines.push(format!("{} {}{notes}", run.outcome.to_string().to_uppercase(), case.name));
            lines.extend(run.problems.iter().map(|problem| format!("  {}", shorten(problem, 600))));
        }
        lines.extend(self.drift.iter().flat_map(Drift::findings));
        lines.extend(self.comparison.iter().flat_map(Comparison::findings));
        lines.extend((!lines.is_empty()).then(String::new));

        let Totals { runs, passed, failed, errors, pass_rate, tokens, nano_usd, calls, .. } = self.totals;
        let mut times: Vec<f64> = self.cases.iter().flat_map(|case| &case.runs).map(|run| run.seconds).collect();
        times.sort_by(f64::total_cmp);
        let [median, longest] = [(runs - 1) / 2, runs - 1].map(|place| seconds(times[place]));
        lines.push(format!("passed    {passed} of {runs} ({}); failed {failed}, errors {errors}", percent(pass_rate)));
        lines.push(format!("cost      {}", Cost { tokens, nano_usd, calls }.text()));
        lines.extend(self.totals.judge.map(|cost| format!("judge     {}", cost.text())));
        lines.push(format!("time      {}; a run: median {median}, longest {longest}", seconds(self.totals.seconds)));
        lines.extend(self.drift.iter().flat_map(Drift::totals));
        if let Some(comparison) = &self.comparison {
            lines.extend([String::new(), format!("against   {}, on {}", comparison.against, comparison.scope())]);
            lines.extend(comparison.verdicts());
        }
        lines.iter().map(|line| plain(line)).collect::<Vec<_>>().join("\n")
    }
}
