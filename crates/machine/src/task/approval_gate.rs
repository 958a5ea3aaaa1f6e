//! An approval that was not given stops every step that depends on it without looking at the verdict.
//!
//! Each frame's output records the [`Refusal`]s that it rests on, so they travel through groups, loops, stored plans
//! and other steps. A step looks at a verdict if it reads `approved`, is handed the approval's whole output, or reads
//! the output of a step that did one of these. A step that the verdict skipped shows it only to one that asks whether
//! it ran.

use std::collections::BTreeMap;

use ripieno_core::{Code, Error, FrameId, Json, shorten};
use ripieno_plan::{APPROVED, Access, Finish, Group, Kind, Manner, Step, StepKind, StepUse, StepUses};

use super::{Frame, Outcome, Refusal, Task, approvals::is_rejection, flows::At};

/// How many uses are followed back through `value` steps, to see whether a field of one shows the verdict.
const MAX_FOLLOWED: u32 = 100;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Attention {
    Ignores,
    /// It takes the approval's output whole, verdict included.
    PassesOn,
    Looks,
}

/// What one step, or a group's `output`, makes of one refusal over all its uses of other steps.
#[derive(Clone, Copy)]
struct Reading {
    attention: Attention,
    /// Nothing has acted on the refusal, or the step takes the very value that was refused.
    blocks: bool,
    /// It depends on a step that was skipped because of the verdict.
    follows_skipped: bool,
    /// It allows for such a skip: it asks about it, sees the verdict, or also depends on a branch that did run.
    allows_skip: bool,
}

impl Reading {
    fn merge(self, other: Self) -> Self {
        Self {
            attention: self.attention.max(other.attention),
            blocks: self.blocks || other.blocks,
            follows_skipped: self.follows_skipped || other.follows_skipped,
            allows_skip: self.allows_skip || other.allows_skip,
        }
    }

    fn ignores_verdict(&self) -> bool {
        self.blocks && self.attention == Attention::Ignores
    }

    fn ignores_skip(&self) -> bool {
        self.follows_skipped && !self.allows_skip
    }
}

type Readings = BTreeMap<FrameId, Reading>;

fn holds_rejection(value: &Json) -> bool {
    let fields = value.as_map().into_iter().flat_map(|fields| fields.values());
    is_rejection(value) || value.as_list().into_iter().flatten().chain(fields).any(holds_rejection)
}

fn key(access: &Access) -> &str {
    if let Access::Key(key) = access { key } else { "" }
}

/// `reader` has the expressions that are being judged. `usage` may be that of a step round it.
fn read(source: At, refusal: &Refusal, usage: &StepUse, reader: &StepUses, budget: &mut u32) -> Reading {
    let has_run = source.frame().outcome() != Some(&Outcome::Skipped);
    let asks_about_skip = usage.allows_null || usage.path.first().map(key) == Some("status");
    let reading = |attention| Reading {
        attention,
        blocks: refusal.pending,
        follows_skipped: refusal.skipped,
        allows_skip: if has_run { attention != Attention::Ignores || !refusal.pending } else { asks_about_skip },
    };
    match usage.path.first().map_or("output", key) {
        _ if usage.manner == Manner::Order => return reading(Attention::Ignores),
        "output" => {}
        // These show that nobody answered, but not that somebody said no.
        _ if refusal.informed || !matches!(source.error().text(), "null" | "[]") => return reading(Attention::Looks),
        _ => return reading(Attention::Ignores),
    }
    let (mut value, mut is_content) = (source.frame().output(), false);
    for access in usage.path.iter().skip(1) {
        match key(access) {
            APPROVED if !is_content => return reading(Attention::Looks),
            "value" if is_rejection(&value) => return Reading { blocks: true, ..reading(Attention::Ignores) },
            "value" | "comment" => is_content = true,
            _ => {}
        }
        let inner = match access {
            Access::Key(key) => value.get(key),
            Access::Index(index) => value.as_list().and_then(|list| list.get(*index)),
        };
        value = inner.cloned().unwrap_or_else(Json::null);
    }
    let is_whole = usage.manner == Manner::Whole || (usage.manner == Manner::Elements && reader.passes_item);
    let is_informed =
        refusal.informed && field_shows_verdict(source, refusal, usage.path.get(1..).unwrap_or_default(), budget);
    reading(if is_informed || (reader.names_verdict && !is_content) {
        Attention::Looks
    } else if is_whole && holds_rejection(&value) {
        Attention::PassesOn
    } else {
        Attention::Ignores
    })
}

/// For a part of an output that was made in sight of the verdict. If an expression made it, and not an agent, only the
/// fields that were made from the verdict show it.
fn field_shows_verdict(source: At, refusal: &Refusal, field: &[Access], budget: &mut u32) -> bool {
    let place = source.upwards().nth(1).filter(|_| refusal.pending && !field.is_empty() && source.has_succeeded());
    let Some((place, step)) = place.and_then(|place| Some((place, place.step_in_slot()?))) else { return true };
    let (scope, uses) = match &step.op.kind {
        _ if step.when.is_some() => return true,
        Kind::Value(_) => (place, &step.uses),
        Kind::Group(group) if group.output.is_some() => (source, &group.output_uses),
        _ => return true,
    };
    uses.uses.iter().filter(|usage| usage.place.iter().zip(field).all(|(a, b)| a == b)).any(|usage| {
        let Some(origin) = scope.step_at(&usage.step).filter(|_| *budget > 0) else { return false };
        let refusals = &origin.frame().output_origin.refusals;
        let Some(refusal) = refusals.iter().find(|it| it.approval == refusal.approval) else { return false };
        let mut usage = usage.clone();
        if usage.manner == Manner::Whole {
            usage.path.extend(field.iter().skip(usage.place.len()).cloned());
        }
        *budget -= 1;
        read(origin, refusal, &usage, uses, budget).attention != Attention::Ignores
    })
}

impl<'a> At<'a> {
    /// The step in this slot, if the frame is a group.
    fn step_in_slot(self) -> Option<&'a Step> {
        Some(&self.group()?.steps[self.slot? as usize])
    }

    /// For expressions in this group. What the steps round it depend on, within their plan, it depends on too.
    fn readings(self, reader: &StepUses) -> Readings {
        let plan = self.task.headers(self.id).next().map_or(FrameId::ROOT, |(plan, _)| plan);
        let outer = self.upwards().take_while(|at| at.id != plan).zip(self.upwards().skip(1));
        let outer = outer.filter_map(|(_, at)| Some((at, &at.step_in_slot()?.uses)));
        let mut readings = Readings::new();
        for (scope, uses) in [(self, reader)].into_iter().chain(outer) {
            for usage in &uses.uses {
                let Some(source) = scope.step_at(&usage.step) else { continue };
                for refusal in &source.frame().output_origin.refusals {
                    let own = read(source, refusal, usage, uses, &mut { MAX_FOLLOWED });
                    // A loop over approvals leaves the verdicts to the steps inside it.
                    let new = read(source, refusal, usage, reader, &mut { MAX_FOLLOWED });
                    let both = Reading { blocks: new.blocks, ..own.merge(new) };
                    readings.entry(refusal.approval).and_modify(|all| *all = all.merge(both)).or_insert(both);
                }
            }
        }
        readings
    }

    /// For the step in this slot, once its `when` holds. The steps inside a group are judged one by one.
    pub(super) fn require_approvals(self) -> Result<(), Error> {
        let Some(step) = self.step_in_slot().filter(|step| self.task.has_refusals && step.kind != StepKind::Group)
        else {
            return Ok(());
        };
        let mut readings = self.readings(&step.uses).into_iter();
        let ignored = readings.find(|(_, reading)| reading.ignores_verdict() || reading.ignores_skip());
        ignored
            .map_or(Ok(()), |(id, _)| Err(self.task.rejection(id, "this step", "give it `when: ${{ … .approved }}`")))
    }

    /// For a step that is about to end its plan. Only the approvals inside it are still to be judged.
    pub(super) fn require_approvals_to_finish(self, finish: &Finish) -> Result<(), Error> {
        let Some((work, outcome)) = self.inner(0).and_then(|work| Some((work, work.frame().outcome()?))) else {
            return Ok(());
        };
        let step = self.upwards().nth(1).and_then(At::step_in_slot).filter(|step| step.kind == StepKind::Approval);
        let own = step.and_then(|_| self.task.refusal_of_step(work.id, &finish.body, outcome));
        let is_inside = |refusal: &&Refusal| self.task.outwards(refusal.approval).any(|id| id == self.id);
        let looks = |refusal: &Refusal, usage: &StepUse| {
            read(work, refusal, usage, &finish.uses, &mut { MAX_FOLLOWED }).attention != Attention::Ignores
        };
        let mut refusals = work.frame().output_origin.refusals.iter().filter(is_inside).chain(&own);
        let ignored = refusals.find(|it| it.pending && !finish.uses.own.iter().any(|usage| looks(it, usage)));
        ignored.map_or(Ok(()), |it| Err(self.task.rejection(it.approval, "`finish`", "make it read `output.approved`")))
    }

    /// For a group whose steps have all ended.
    pub(super) fn require_approvals_for_output(self, group: &Group) -> Result<(), Error> {
        if !self.task.has_refusals {
            return Ok(());
        }
        // Only what the output itself reads: the steps inside have already been held to what the group depends on.
        let reads = |approval: &FrameId| {
            let mut sources = group.output_uses.uses.iter().filter_map(|usage| self.step_at(&usage.step));
            sources.any(|source| source.frame().output_origin.refusals.iter().any(|it| it.approval == *approval))
        };
        let mut readings = self.readings(&group.output_uses).into_iter();
        let ignored = readings.find(|(approval, reading)| reading.ignores_verdict() && reads(approval));
        ignored.map_or(Ok(()), |(id, _)| Err(self.task.rejection(id, "`output`", "make it read `approved` too")))
    }
}

impl Task {
    fn rejection(&self, approval: FrameId, reader: &str, advice: &str) -> Error {
        let approval = &self[approval];
        let (output, failure) = (approval.output(), approval.outcome().and_then(Outcome::failure));
        let advice = if failure.is_some() { "make it read the `status` of the step that failed" } else { advice };
        let verdict = match output.get("comment").and_then(Json::as_str).filter(|comment| !comment.is_empty()) {
            Some(comment) => format!("was rejected ({:?})", shorten(comment, 500)),
            None if is_rejection(&output) || failure.is_some_and(|it| it.code == Code::Rejected) => {
                "was rejected".into()
            }
            None => "was not given".into(),
        };
        Code::Rejected.error(format!(
            "the approval {:?} {verdict}, and {reader} depends on it without reading the verdict; to go on after a \
             rejection, {}",
            approval.step,
            advice.replace("… ", &format!("steps.{}.output", approval.step.rsplit('.').next().unwrap_or_default()))
        ))
    }

    /// What the output of a frame rests on. `id` is not yet among the frames if it ends as soon as it is reached.
    pub(super) fn refusals(&self, id: FrameId, place: Option<At>, outcome: &Outcome) -> Box<[Refusal]> {
        let step = place.and_then(At::step_in_slot);
        let mut refusals = Vec::new();
        if self.has_refusals && !matches!(outcome, Outcome::Cancelled(_)) {
            if self.frames.get(id.0 as usize).is_some_and(|frame| !frame.children.is_empty() && frame.job.is_none()) {
                refusals = self.refusals_inside(At::new(self, id), outcome);
            }
            if let Some((at, step)) = place.zip(step) {
                let acts = step.when.is_some() || !matches!(step.kind, StepKind::Value | StepKind::Group);
                let is_skipped = *outcome == Outcome::Skipped;
                for (approval, reading) in at.readings(&step.uses) {
                    let Reading { attention, blocks, follows_skipped, .. } = reading;
                    let informed = attention == Attention::Looks || (attention == Attention::PassesOn && acts);
                    let skipped = is_skipped && (follows_skipped || (informed && blocks));
                    if refusals.iter().all(|inside| inside.approval != approval) {
                        refusals.push(Refusal { approval, informed, pending: blocks && !(informed && acts), skipped });
                    }
                }
                // A group is also skipped for what the steps inside it read.
                let sources = step.reads.iter().filter(|_| is_skipped).filter_map(|name| at.step_at(name));
                for refusal in sources.flat_map(|it| &it.frame().output_origin.refusals).filter(|it| it.skipped) {
                    if refusals.iter().all(|known| known.approval != refusal.approval) {
                        refusals.push(*refusal);
                    }
                }
            }
        }
        refusals.extend(self.refusal_of_failure(id, outcome));
        let approval = step.filter(|step| step.kind == StepKind::Approval);
        refusals.extend(approval.and_then(|step| self.refusal_of_step(id, &step.op, outcome)));
        refusals.into()
    }

    fn refusals_inside(&self, at: At, outcome: &Outcome) -> Vec<Refusal> {
        let of = |child: &Frame| child.output_origin.refusals.to_vec();
        match &self.op(at.id).kind {
            Kind::Group(group) => {
                let looked = at.readings(&group.output_uses);
                let mut merged: BTreeMap<FrameId, Refusal> = BTreeMap::new();
                for Refusal { approval, informed, pending, .. } in at.children().flat_map(of) {
                    let output_looks = looked.get(&approval).is_some_and(|it| it.attention == Attention::Looks);
                    let informed = output_looks || (informed && (!pending || group.output.is_none()));
                    let all = merged.entry(approval).or_insert(Refusal { approval, informed, pending, skipped: false });
                    *all = Refusal { informed: all.informed || informed, pending: all.pending && pending, ..*all };
                }
                merged.into_values().collect()
            }
            // One element stands for all, so that the record does not grow with the list.
            Kind::ForEach(_) => {
                let rank = |refusals: &Vec<Refusal>| (refusals.iter().any(|it| it.pending), refusals.len());
                at.children().map(of).max_by_key(rank).unwrap_or_default()
            }
            // A remedy's output says that the work failed.
            Kind::Fallback(_) => {
                let is_remedied = at.last().is_some_and(|last| last.slot > 0) && outcome.output().is_some();
                let refusals = at.child(0).map(of).unwrap_or_default().into_iter();
                refusals.map(|it| Refusal { informed: it.informed || is_remedied, ..it }).collect()
            }
            // A supervisor is shown all that its plans gave.
            Kind::Supervise(_) => Vec::new(),
            _ => {
                let passed_on = outcome.output().and_then(|output| self.passed_on(at.id, output));
                passed_on.map(|child| &self[child]).or_else(|| at.last()).map(of).unwrap_or_default()
            }
        }
    }
}
