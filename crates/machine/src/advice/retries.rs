//! Steps that, once they have failed, fail however often they are tried.

use std::collections::BTreeMap;

use ripieno_core::{Code, FrameId};

use super::{Cost, Finding, FindingKind, Run, finding::Site, run::FirstFailure};
use crate::task::Outcome;

pub const MIN_TASKS: i64 = 5;

#[derive(Default)]
struct Retried {
    /// With the cost of all that came after the first failure.
    in_vain: Cost,
    has_helped: bool,
    codes: BTreeMap<&'static str, i64>,
}

#[derive(Default)]
pub struct Retries(BTreeMap<Site, Retried>);

/// For a group or a pattern that had a second try. An agent counts its own attempts.
fn failed_try(run: &Run, id: FrameId) -> Option<FirstFailure> {
    let first = run.children(id).find(|child| child.slot == 0 && child.part.ends_with("try 1"))?;
    let (time, outcome) = first.end.as_ref().filter(|_| run.children(id).any(|child| child.slot == 2))?;
    Some(FirstFailure { code: outcome.failure()?.code, time: *time, spent: first.balance.spent })
}

impl Retries {
    pub fn add(&mut self, run: &Run) {
        for (id, frame) in run.frames() {
            let of_group = failed_try(run, id);
            let Some((first, (end, outcome))) =
                run.first_failures.get(&id).or(of_group.as_ref()).zip(frame.end.as_ref())
            else {
                continue;
            };
            let retried = self.0.entry(run.site(id)).or_default();
            match outcome {
                Outcome::Succeeded(_) => retried.has_helped = true,
                // The retry never had its chance.
                Outcome::Failed(failure) if failure.code == Code::BudgetExhausted => {}
                Outcome::Failed(_) => {
                    retried.in_vain.add(&run.task().id, frame.balance.spent - first.spent, end.since(first.time));
                    *retried.codes.entry(first.code.as_str()).or_default() += 1;
                }
                Outcome::Cancelled(_) | Outcome::Skipped => {}
            }
        }
    }

    pub fn findings(self) -> Vec<Finding> {
        let finding = |(site, Retried { in_vain, codes, .. }): (Site, Retried)| {
            let (code, count) = codes.into_iter().max_by_key(|(_, count)| *count)?;
            let evidence = format!(
                "{} of its runs were retried, and none of them then succeeded. {count} first failed with `{code}`.",
                in_vain.cases
            );
            let edit = match site.step.split_once(':') {
                None => format!("Set `retries: 0` on the step `{}`, and mend the cause.", site.step),
                Some((step, _)) => {
                    format!("Set `retries: 0` for `{}`, which `{step}` uses, and mend the cause.", site.agent)
                }
            };
            Some(site.finding(FindingKind::RetriesNeverHelp, evidence, edit, in_vain))
        };
        let is_vain = |retried: &Retried| !retried.has_helped && retried.in_vain.tasks >= MIN_TASKS;
        self.0.into_iter().filter(|(_, retried)| is_vain(retried)).filter_map(finding).collect()
    }
}
