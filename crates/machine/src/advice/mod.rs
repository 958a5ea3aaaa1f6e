//! Finds waste in the ended tasks of one plan. Each kind has a file, which sums over tasks and then gives its findings.
//!
//! A finding must be worth acting on, so each has a threshold, and doubt counts in the plan's favour.

mod circles;
mod critics;
mod finding;
mod repeats;
mod retries;
mod run;
mod unread;
mod waiting;

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use ripieno_core::{Amount, Name};
use ripieno_plan::{Outline, Plan, outline};
use smol_str::format_smolstr;

pub use self::{
    finding::{Cost, Finding, FindingKind},
    run::{Run, RunReader},
};

const MAX_FINDINGS: usize = 100;

pub struct Advice {
    pub tasks: i64,
    pub spent: Amount,
    /// The costliest first.
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
}

/// The plan that the tasks ran.
pub struct Subject {
    plan: Arc<Plan>,
    /// By path, without the steps inside them.
    steps: HashMap<Name, Outline>,
}

impl Subject {
    pub fn new(plan: Arc<Plan>) -> Self {
        let (mut steps, mut groups) = (HashMap::new(), vec![(Name::default(), outline(&plan.root))]);
        while let Some((outer, group)) = groups.pop() {
            for mut step in group {
                let path = join(&outer, &step.name);
                groups.push((path.clone(), std::mem::take(&mut step.steps)));
                steps.insert(path, step);
            }
        }
        Self { plan, steps }
    }
}

fn join(outer: &str, name: &Name) -> Name {
    if outer.is_empty() { name.clone() } else { format_smolstr!("{outer}.{name}") }
}

#[derive(Default)]
pub struct Advisor {
    tasks: i64,
    spent: Amount,
    unread: unread::Unread,
    repeats: repeats::Repeats,
    circles: circles::Circles,
    critics: critics::Critics,
    retries: retries::Retries,
    waiting: waiting::Waiting,
}

impl Advisor {
    /// Those of [`Run::payloads`] that have not been fetched count as unlike any other.
    pub fn add(&mut self, subject: &Subject, run: &Run) {
        self.tasks += 1;
        self.spent = self.spent + run.spent();
        self.unread.add(subject, run);
        self.repeats.add(run);
        self.circles.add(subject, run);
        self.critics.add(run);
        self.retries.add(run);
        self.waiting.add(run);
    }

    pub fn finish(self, subject: &Subject) -> Advice {
        let Self { tasks, spent, unread, repeats, circles, critics, retries, waiting } = self;
        let mut notes = Vec::from_iter(critics.note());
        if (1..retries::MIN_TASKS).contains(&tasks) {
            notes.push(format!("most kinds of waste take at least {} tasks to tell", retries::MIN_TASKS));
        }
        let mut findings = unread.findings(subject);
        let others =
            [repeats.findings(), circles.findings(tasks), critics.findings(), retries.findings(), waiting.findings()];
        // A step that should go needs no other advice.
        let is_kept = |other: &Finding| !findings.iter().any(|unread| run::is_within(&other.step, &unread.step));
        findings.extend(Vec::from_iter(others.into_iter().flatten().filter(is_kept)));
        findings.sort_by_key(|Finding { cost, .. }| Reverse((cost.spent.nano_usd, cost.spent.tokens, cost.time)));
        if findings.len() > MAX_FINDINGS {
            notes.push(format!("only the costliest {MAX_FINDINGS} of {} findings are given", findings.len()));
            findings.truncate(MAX_FINDINGS);
        }
        Advice { tasks, spent, findings, notes }
    }
}
