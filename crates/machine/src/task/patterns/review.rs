//! Work, and a critic who may send it back. Even slots are drafts, and odd ones their reviews.

use std::{ops::Range, sync::Arc};

use ripieno_core::{Error, Json, object};
use ripieno_plan::{Fuel, Op, Review};

use crate::task::flows::{At, Child, Flow, Next};

/// Every one counts. The critic's schema has already held them to the checklist.
fn issues(review: &Json) -> Json {
    review.field("issues").filter(Json::is_list).unwrap_or_else(|| Json::list([]))
}

/// A message names no more issues.
const MAX_LISTED: usize = 1000;

impl Flow for Review {
    fn next(&self, at: At, _: Option<u32>, _: &mut Fuel) -> Result<Next, Error> {
        let Some(last) = at.last() else { return Ok(Next::open(0)) };
        let draft = at.children().rev().skip(1).find(|child| child.slot % 2 == 0);
        Ok(match (Next::unless_succeeded(last), draft.filter(|_| last.slot % 2 == 1)) {
            (Some(Next::Fail(failure)), _) => Next::fail(&failure, draft),
            (Some(next), _) => next,
            (None, None) => Next::open(last.slot + 1),
            (None, Some(draft)) => match issues(&last.output()) {
                issues if issues.count() == Some(0) => Next::Succeed(draft.output()),
                _ if last.slot / 2 + 1 < at.bound(self.max_rounds) => Next::open(last.slot + 1),
                issues => {
                    let part = |issue: &Json, key| issue.get(key).and_then(Json::as_str).unwrap_or_default().to_owned();
                    let describe = |issue: Json| format!("{}: {}", part(&issue, "item"), part(&issue, "detail"));
                    let issues: Vec<_> = issues.elements().take(MAX_LISTED).map(describe).collect();
                    let why = format!("the critic still objects: {}", issues.join("; "));
                    Next::bound("review.max_rounds", self.max_rounds, &why, draft.output())
                }
            },
        })
    }

    fn op(&self, _: At, slot: u32) -> Result<Arc<Op>, Error> {
        Ok(if slot % 2 == 1 { &self.critic } else { &self.body }.clone())
    }

    fn child(&self, at: At, slot: u32) -> Child {
        match (slot % 2, slot / 2 + 1) {
            (1, round) => at.named(format_args!(":review#{round}")),
            (_, 1) => at.part(format_args!("first draft")),
            (_, round) => at.named(format_args!(":revision#{}", round - 1)),
        }
    }

    fn give(&self, at: At, slot: u32, _: &mut Fuel) -> Result<Option<Json>, Error> {
        let draft = (slot % 2 == 1).then(|| at.child(slot - 1)).flatten();
        Ok(draft.map(|draft| {
            let (input, unsupported) = (at.frame().input(), draft.output_origin.marks());
            let always = [
                ("input", input),
                ("output", draft.output()),
                ("checklist", self.checklist.clone()),
                ("unsupported", Json::of(&unsupported)),
            ];
            let evidence = draft.output_origin.findings().for_critic();
            Json::map(always.iter().chain(&evidence).map(|(key, value)| (*key, value)))
        }))
    }

    fn feedback(&self, at: At, slot: u32) -> Option<Json> {
        if slot % 2 == 1 {
            return Some(Json::null());
        }
        let (draft, review) = (at.child(slot.checked_sub(2)?)?, at.child(slot - 1)?);
        Some(object! {"output": draft.output(), "issues": issues(&review.output())})
    }

    /// An earlier draft has been replaced, whatever failed inside it.
    fn matters(&self, at: At, slot: u32) -> bool {
        at.last().is_some_and(|last| slot / 2 == last.slot / 2)
    }

    fn shows(&self, slot: u32) -> Range<u32> {
        slot.saturating_sub(2 - slot % 2)..slot
    }

    fn is_remark(&self, slot: u32, _: &Json) -> bool {
        slot % 2 == 1
    }
}
