//! Two plans on the same cases, case by case.

use ripieno_core::{NanoUsd, shorten};
use ripieno_machine::quality::{Figure, Paired};
use ripieno_plan::Case;
use serde::Serialize;

use super::{
    difference::describe,
    load::Work,
    report::{CaseReport, Outcome, Report, Run, Totals, seconds},
};
use crate::cli::show::percent;

/// "Before" is the plan that is compared against. Each figure is the mean of a run.
#[derive(Serialize)]
pub struct Comparison {
    pub against: String,
    pub cases: usize,
    pub quality: Paired,
    pub cost: Paired,
    pub cost_unit: CostUnit,
    /// In seconds.
    pub time: Paired,
    before: Totals,
    after: Totals,
    changed: Vec<ChangedCase>,
    /// Of the first run of the other plan that gave no result.
    #[serde(skip_serializing_if = "Option::is_none")]
    before_error: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CostUnit {
    NanoUsd,
    /// For models that cost nothing, or have no price.
    Tokens,
}

#[derive(Serialize)]
struct ChangedCase {
    name: String,
    /// Its pass rates.
    before: f64,
    after: f64,
    /// Of the two runs that `differences` is about.
    before_task_id: String,
    after_task_id: String,
    differences: Vec<String>,
}

impl CostUnit {
    pub fn of<'a>(mut runs: impl Iterator<Item = &'a Run>) -> Self {
        if runs.any(|run| run.nano_usd > 0) { Self::NanoUsd } else { Self::Tokens }
    }

    pub fn cost(self, run: &Run) -> f64 {
        match self {
            Self::NanoUsd => run.nano_usd as f64,
            Self::Tokens => run.tokens as f64,
        }
    }

    pub fn show(self, amount: f64) -> String {
        match self {
            // To three digits, as it is a mean.
            Self::NanoUsd => NanoUsd(format!("{amount:.2e}").parse().unwrap_or(amount).round() as i64).to_string(),
            Self::Tokens => format!("{amount:.0} tokens"),
        }
    }
}

impl ChangedCase {
    /// `None` if it passes as often, and gives no output that it did not give before.
    fn new(case: &Case, before: &CaseReport, after: &CaseReport, work: &Work) -> Option<Self> {
        let differ = |old: &Run, new: &Run| {
            describe(work.compared_output(old).as_ref(), work.compared_output(new).as_ref(), work.tolerance(case))
        };
        let passed = |run: &&Run| run.outcome == Outcome::Passed;
        let (old, new) = match after.pass_rate().total_cmp(&before.pass_rate()) {
            std::cmp::Ordering::Greater => {
                (before.runs.iter().find(|run| !passed(run))?, after.runs.iter().find(passed)?)
            }
            std::cmp::Ordering::Less => (before.runs.iter().find(passed)?, after.runs.iter().find(|run| !passed(run))?),
            std::cmp::Ordering::Equal => {
                let is_new = |new: &&Run| before.runs.iter().all(|old| !differ(old, new).is_empty());
                (before.runs.first()?, after.runs.iter().find(is_new)?)
            }
        };
        Some(Self {
            name: case.name.clone(),
            before: before.pass_rate(),
            after: after.pass_rate(),
            before_task_id: old.task_id.clone(),
            after_task_id: new.task_id.clone(),
            differences: differ(old, new),
        })
    }
}

impl Comparison {
    /// Both reports have these cases, in this order.
    pub fn new(against: &str, before: &Report, after: &Report, cases: &[&Case], work: &Work) -> Self {
        let pairs = || before.cases.iter().zip(&after.cases);
        let paired = |figure, of: &dyn Fn(&Run) -> f64| {
            let mean = |case: &CaseReport| case.runs.iter().map(of).sum::<f64>() / case.runs.len().max(1) as f64;
            Paired::new(figure, &Vec::from_iter(pairs().map(|(before, after)| (mean(before), mean(after)))))
        };
        let cost_unit = CostUnit::of(before.cases.iter().chain(&after.cases).flat_map(|case| &case.runs));
        let changed =
            pairs().zip(cases).filter_map(|((before, after), case)| ChangedCase::new(case, before, after, work));
        let error = before.cases.iter().flat_map(|case| &case.runs).find(|run| run.outcome == Outcome::Error);
        Self {
            against: against.into(),
            cases: cases.len(),
            quality: paired(Figure::PassRate, &|run| f64::from(run.outcome == Outcome::Passed)),
            cost: paired(Figure::Expense, &|run| cost_unit.cost(run)),
            cost_unit,
            time: paired(Figure::Expense, &|run| run.seconds),
            before: before.totals.clone(),
            after: after.totals.clone(),
            changed: changed.collect(),
            before_error: error.map(|run| run.problems.join("; ")),
        }
    }

    pub fn scope(&self) -> String {
        format!("{} case{}, {} changed", self.cases, if self.cases == 1 { "" } else { "s" }, self.changed.len())
    }

    /// The cases that got worse come first.
    pub fn findings(&self) -> Vec<String> {
        let mut changed = Vec::from_iter(&self.changed);
        changed.sort_by_key(|case| (case.after >= case.before, case.after <= case.before));
        let mut lines = Vec::new();
        for ChangedCase { name, before, after, differences, .. } in changed {
            let rates = format!("passed {} → {}", percent(*before), percent(*after));
            lines.push(match after.total_cmp(before) {
                std::cmp::Ordering::Less => format!("WORSE {name}; {rates}"),
                std::cmp::Ordering::Greater => format!("BETTER {name}; {rates}"),
                std::cmp::Ordering::Equal => format!("CHANGED {name}"),
            });
            lines.extend(differences.iter().map(|difference| format!("  {difference}")));
        }
        if let Some(why) = &self.before_error {
            let Totals { errors, runs, .. } = self.before;
            lines.push(format!("ERROR in {errors} of {runs} runs of {}; they count as not passed", self.against));
            lines.push(format!("  {}", shorten(why, 600)));
        }
        lines
    }

    pub fn verdicts(&self) -> [String; 3] {
        let line =
            |label: &str, figure: &Paired, what: &str, show: &dyn Fn(f64) -> String, step: &dyn Fn(f64) -> String| {
                let [difference, low, high] = [figure.difference(), figure.low, figure.high]
                    .map(|amount| format!("{}{}", if amount < 0.0 { '-' } else { '+' }, step(amount.abs())));
                let (verdict, before, after) = (figure.verdict, show(figure.before), show(figure.after));
                format!("{label:<10}{verdict}: {before} → {after} {what}; {difference} (95% interval: {low} to {high})")
            };
        let cost = |amount| self.cost_unit.show(amount);
        [
            line("quality", &self.quality, "passed", &percent, &|share| format!("{:.1} points", share * 100.0)),
            line("cost", &self.cost, "a run", &cost, &cost),
            line("time", &self.time, "a run", &seconds, &seconds),
        ]
    }
}
