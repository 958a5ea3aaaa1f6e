//! Identical runs of a step, which its `cache` would have answered.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use ripieno_core::{Amount, Digest, FrameId, Json, Payload, TaskId, Time};

use super::{Cost, Finding, FindingKind, Run, Subject, finding::Site, run::took};
use crate::task::{Frame, Outcome, Submission};

const MIN_REPEATS: i64 = 3;
const MIN_PERCENT: i64 = 10;
/// As a plan writes them, and in hours.
const LIFETIMES: [(&str, u64); 3] = [("1h", 1), ("1d", 24), ("7d", 7 * 24)];

/// The paid steps that have no cache and could have one, with their inputs.
pub(super) fn cacheable(subject: &Subject, run: &Run) -> Vec<(FrameId, Payload)> {
    let is_cacheable = |&(id, frame): &(FrameId, &Frame)| {
        let (Some(step), traits) = (subject.steps.get(run.path(id)), run.traits(id)) else { return false };
        let has = |key| step.keys.contains(&key);
        step.kind == "agent"
            && !(has("cache") || has("repeat") || traits.has_effect || traits.reads_memory)
            // Later rounds, tries and revisions are meant to ask again.
            && (frame.part.is_empty() && !frame.step.contains('#'))
            && has("for_each") == frame.step.ends_with(']')
            && matches!(frame.outcome(), Some(Outcome::Succeeded(_)))
            && frame.output_origin.unsupported.is_none()
            && frame.output_origin.claims.is_none()
            && !frame.balance.spent.is_zero()
    };
    run.frames().filter(is_cacheable).filter_map(|(id, _)| Some((id, run.tree.step(id).input?.reference()))).collect()
}

struct Call {
    /// What a cache goes by, and what one with `shared` does.
    key: Digest,
    shared_key: Digest,
    task: TaskId,
    start: Time,
    took: Duration,
    spent: Amount,
}

#[derive(Default)]
pub struct Repeats(BTreeMap<Site, Vec<Call>>);

/// The calls that a cache of this lifetime would have answered.
fn saved(calls: &[Call], hours: u64, is_shared: bool) -> Cost {
    let (mut cost, mut filled) = (Cost::default(), HashMap::<Digest, Time>::new());
    for call in calls {
        let key = if is_shared { call.shared_key } else { call.key };
        match filled.get(&key) {
            Some(&time) if call.start.since(time) <= Duration::from_secs(hours * 3600) => {
                cost.add(&call.task, call.spent, call.took)
            }
            _ => _ = filled.insert(key, call.start),
        }
    }
    cost
}

/// The shortest lifetime that saves nearly all that the longest does, if that is worth having.
fn best_lifetime(calls: &[Call], is_shared: bool) -> Option<(&'static str, Cost)> {
    let costs = LIFETIMES.map(|(lifetime, hours)| (lifetime, saved(calls, hours, is_shared)));
    let most = costs.iter().map(|(_, cost)| cost.cases).max()?;
    let best = costs.into_iter().find(|(_, cost)| cost.cases * 10 >= most * 9);
    best.filter(|(_, cost)| cost.cases >= MIN_REPEATS && cost.cases * 100 >= calls.len() as i64 * MIN_PERCENT)
}

/// Whether most calls are in tasks that ask each of their inputs equally often, and more than once. Those want several
/// answers, and a cache would give them copies of one.
fn is_sampling(calls: &[Call]) -> bool {
    let mut tasks: HashMap<&TaskId, HashMap<Digest, usize>> = HashMap::new();
    for call in calls {
        *tasks.entry(&call.task).or_default().entry(call.key).or_default() += 1;
    }
    let mut samples = 0;
    for counts in tasks.values() {
        let most = counts.values().copied().max().unwrap_or(0);
        if most > 1 && counts.values().all(|&count| count == most) {
            samples += most * counts.len();
        }
    }
    samples * 2 > calls.len()
}

impl Repeats {
    pub fn add(&mut self, run: &Run) {
        let Submission { owner, conversation, user, .. } = &run.task().submission;
        let metadata = run.metadata.as_ref().map(|it| it.body.as_ref().map_or(it.digest, |body| Digest(*body.hash())));
        let (owner, whose) = (Json::of(owner), Json::of(&(metadata, conversation, user)));
        for (id, input) in &run.cacheable {
            // Its salted digest equals only those of its own task.
            let input = input.body.as_ref().map_or(input.digest.0, |body| *body.hash());
            let (shared_key, frame) = (Digest::of(&[owner.hash(), &input]), &run.task()[*id]);
            let site = Site { step: run.path(*id).clone(), agent: run.tree.step(*id).agent };
            self.0.entry(site).or_default().push(Call {
                key: Digest::of(&[&shared_key.0, whose.hash()]),
                shared_key,
                task: run.task().id.clone(),
                start: frame.opened,
                took: took(frame),
                spent: frame.balance.spent,
            });
        }
    }

    pub fn findings(self) -> Vec<Finding> {
        let finding = |(site, mut calls): (Site, Vec<Call>)| {
            calls.sort_by_key(|call| call.start);
            let (cache, condition, (lifetime, cost)) = match best_lifetime(&calls, false) {
                Some(best) => (best.0.to_owned(), "", best),
                None => {
                    let best = best_lifetime(&calls, true)?;
                    let condition = ", and does not depend on the task's metadata, user or conversation";
                    (format!("{{for: {}, shared: true}}", best.0), condition, best)
                }
            };
            let (repeats, runs) = (cost.cases, calls.len());
            let evidence = format!("{repeats} of its {runs} runs had the same input as another within {lifetime}.");
            let edit =
                format!("Add `cache: {cache}` to the step `{}`, if an answer may be reused{condition}.", site.step);
            Some(site.finding(FindingKind::RepeatedCalls, evidence, edit, cost))
        };
        self.0.into_iter().filter(|(_, calls)| !is_sampling(calls)).filter_map(finding).collect()
    }
}
