//! An approval that was not given stops every step that depends on it without looking at the verdict.
//!
//! Each frame's output records the [`Refusal`]s that it rests on, so they travel through groups, loops, stored plans
//! and other steps. A step looks at a verdict if it reads `approved`, is handed the approval's whole output, or reads
//! the output of a step that did one of these.

use std::collections::BTreeMap;

use ripieno_core::{Code, Error, FrameId, Json, shorten};
use ripieno_plan::{APPROVED, Access, Group, Kind, Manner, Step, StepKind, StepUse, StepUses};

use super::{Frame, Outcome, Refusal, Task, flows::At};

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
}

type Readings = BTreeMap<FrameId, Reading>;

fn is_rejection(value: &Json) -> bool {
    value.get(APPROVED).is_some_and(|approved| approved.text() == "false")
}

fn holds_rejection(value: &Json) -> bool {
    let fields = value.as_map().into_iter().flat_map(|fields| fields.values());
    is_rejection(value) || value.as_list().into_iter().flatten().chain(fields).any(holds_rejection)
}

/// Of an approval step. Under `for_each` the output is a list, in which null is an element that nobody answered.
fn is_refused(outcome: &Outcome) -> bool {
    match outcome {
        Outcome::Succeeded(output) => match output.json().as_list() {
            Some(elements) => elements.iter().any(|element| element.is_null() || is_rejection(element)),
            None => is_rejection(&output.json()),
        },
        Outcome::Failed(_) => true,
        Outcome::Cancelled(_) | Outcome::Skipped => false,
    }
}

fn key(access: &Access) -> &str {
    if let Access::Key(key) = access { key } else { "" }
}

/// `reader` has the expressions that are being judged. `usage` may be that of a step round it.
fn read(source: At, refusal: &Refusal, usage: &StepUse, reader: &StepUses) -> Reading {
    let reading = |attention| Reading { attention, blocks: refusal.pending };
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
            "value" if is_rejection(&value) => return Reading { attention: Attention::Ignores, blocks: true },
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
    reading(if refusal.informed || (reader.names_verdict && !is_content) {
        Attention::Looks
    } else if is_whole && holds_rejection(&value) {
        Attention::PassesOn
    } else {
        Attention::Ignores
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
                    let own = read(source, refusal, usage, uses);
                    // A loop over approvals leaves the verdicts to the steps inside it.
                    let new = read(source, refusal, usage, reader);
                    let (attention, blocks) = (own.attention.max(new.attention), new.blocks);
                    let reading = readings.entry(refusal.approval).or_insert(Reading { attention, blocks });
                    *reading =
                        Reading { attention: reading.attention.max(attention), blocks: reading.blocks || blocks };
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
        self.task.require_attention(&self.readings(&step.uses), "this step", "give it `when: ${{ … .approved }}`")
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
        let mut readings = self.readings(&group.output_uses);
        readings.retain(|approval, _| reads(approval));
        self.task.require_attention(&readings, "`output`", "make it read `approved` too")
    }
}

impl Task {
    fn require_attention(&self, readings: &Readings, reader: &str, advice: &str) -> Result<(), Error> {
        let ignored = readings.iter().find(|(_, reading)| reading.blocks && reading.attention == Attention::Ignores);
        let Some(approval) = ignored.map(|(&approval, _)| &self[approval]) else { return Ok(()) };
        let output = approval.output();
        let verdict = match output.get("comment").and_then(Json::as_str).filter(|comment| !comment.is_empty()) {
            Some(comment) => format!("was rejected ({:?})", shorten(comment, 500)),
            None if is_rejection(&output) => "was rejected".into(),
            None => "was not given".into(),
        };
        Err(Code::Rejected.error(format!(
            "the approval {:?} {verdict}, and {reader} depends on it without reading the verdict; to go on after a \
             rejection, {}",
            approval.step,
            advice.replace("… ", &format!("steps.{}.output", approval.step.rsplit('.').next().unwrap_or_default()))
        )))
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
                for (approval, Reading { attention, blocks }) in at.readings(&step.uses) {
                    let informed = attention == Attention::Looks || (attention == Attention::PassesOn && acts);
                    if refusals.iter().all(|inside| inside.approval != approval) {
                        refusals.push(Refusal { approval, informed, pending: blocks && !(informed && acts) });
                    }
                }
            }
        }
        if step.is_some_and(|step| step.kind == StepKind::Approval) && is_refused(outcome) {
            refusals.push(Refusal { approval: id, informed: false, pending: true });
        }
        refusals.into()
    }

    fn refusals_inside(&self, at: At, outcome: &Outcome) -> Vec<Refusal> {
        let of = |child: &Frame| child.output_origin.refusals.to_vec();
        match &self.op(at.id).kind {
            Kind::Group(group) => {
                let looked = at.readings(&group.output_uses);
                let mut merged: BTreeMap<FrameId, Refusal> = BTreeMap::new();
                for Refusal { approval, informed, pending } in at.children().flat_map(of) {
                    let output_looks = looked.get(&approval).is_some_and(|it| it.attention == Attention::Looks);
                    let informed = output_looks || (informed && (!pending || group.output.is_none()));
                    let all = merged.entry(approval).or_insert(Refusal { approval, informed, pending });
                    *all = Refusal { approval, informed: all.informed || informed, pending: all.pending && pending };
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
