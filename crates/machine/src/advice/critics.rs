//! Critics whose verdict on a first draft is known beforehand.

use std::collections::BTreeMap;

use ripieno_core::{Amount, Code};

use super::{Cost, Finding, FindingKind, Run, finding::Site, run::took};
use crate::task::Outcome;

/// A critic that objects to one draft in seven passes so many in a row less than one time in twenty.
const MIN_DRAFTS: i64 = 20;
const ALWAYS_PERCENT: i64 = 95;

/// Each has the cost of all that came after the first drafts.
#[derive(Default)]
struct Verdicts {
    passed: Cost,
    sent_back: Cost,
    /// Of those sent back, the ones that it still objected to in the last round.
    never_passed: i64,
}

impl Verdicts {
    fn drafts(&self) -> i64 {
        self.passed.cases + self.sent_back.cases
    }
}

#[derive(Default)]
pub struct Critics(BTreeMap<Site, Verdicts>);

impl Critics {
    pub fn add(&mut self, run: &Run) {
        for (id, frame) in run.frames().filter(|&(id, _)| run.tree.reviews(id) > 0) {
            let after_draft = || run.children(id).filter(|child| child.slot > 0);
            let Some(critic) = after_draft().find(|child| child.slot == 1) else { continue };
            let is_bound = frame.outcome().and_then(Outcome::failure).is_some_and(|it| it.code == Code::BoundReached);
            let is_sent_back = is_bound || after_draft().any(|child| child.slot == 2);
            let verdicts = self.0.entry(Site { step: run.path(id).clone(), agent: critic.agent() }).or_default();
            let spent = after_draft().fold(Amount::default(), |sum, child| sum + child.balance.spent);
            let cost = if is_sent_back { &mut verdicts.sent_back } else { &mut verdicts.passed };
            cost.add(&run.task().id, spent, after_draft().map(took).sum());
            verdicts.never_passed += i64::from(is_bound);
        }
    }

    pub fn note(&self) -> Option<String> {
        let (site, verdicts) = self.0.iter().find(|(_, verdicts)| verdicts.drafts() < MIN_DRAFTS)?;
        Some(format!(
            "a critic is judged on at least {MIN_DRAFTS} first drafts, and that of `{}` has seen {}",
            site.step,
            verdicts.drafts()
        ))
    }

    pub fn findings(self) -> Vec<Finding> {
        let finding = |(site, verdicts): (Site, Verdicts)| {
            let (drafts, Site { step, agent }) = (verdicts.drafts(), &site);
            let Verdicts { passed, sent_back, never_passed } = verdicts;
            // A check that costs nothing is worth keeping, however seldom it objects.
            if sent_back.cases == 0 && !passed.spent.is_zero() {
                let evidence = format!("`{agent}` passed all {drafts} first drafts.");
                let edit = format!("Remove `review` from the step `{step}`, or give it a stricter `checklist`.");
                return Some(site.finding(FindingKind::CriticNeverObjects, evidence, edit, passed));
            }
            let evidence = format!(
                "`{agent}` sent back {} of {drafts} first drafts, and still objected to {never_passed} in the last round.",
                sent_back.cases
            );
            let edit = if never_passed * 2 >= sent_back.cases {
                format!(
                    "Revisions seldom satisfy it. Make the `checklist` of `{step}` one that can be met, or remove `review`."
                )
            } else {
                format!("Put what it asks for in the prompt or the input of `{step}`, so that first drafts pass.")
            };
            (sent_back.cases * 100 >= drafts * ALWAYS_PERCENT)
                .then(|| site.finding(FindingKind::CriticAlwaysObjects, evidence, edit, sent_back))
        };
        self.0.into_iter().filter(|(_, verdicts)| verdicts.drafts() >= MIN_DRAFTS).filter_map(finding).collect()
    }
}
