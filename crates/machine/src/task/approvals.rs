//! Finds the approvals that were not given. [`super::approval_gate`] decides what that stops.

use std::collections::HashSet;

use ripieno_core::{Code, FrameId, Json};
use ripieno_plan::{APPROVED, About, Kind, Op};

use super::{
    Outcome, Refusal, Task,
    flows::{self, At},
};

fn has_verdict(value: &Json, verdict: &str) -> bool {
    value.get(APPROVED).is_some_and(|approved| approved.text() == verdict)
}

pub(super) fn is_rejection(value: &Json) -> bool {
    has_verdict(value, "false")
}

impl Refusal {
    fn new(approval: FrameId) -> Self {
        Self { approval, informed: false, pending: true, skipped: false }
    }
}

impl Task {
    /// Whether the op has an approval step in it, at any depth.
    pub(super) fn has_approval_step(&self, op: &Op) -> bool {
        let (mut unvisited, mut plans) = (vec![op], HashSet::new());
        while let Some(op) = unvisited.pop() {
            match &op.kind {
                Kind::Wait(wait) if wait.about == About::Step => return true,
                Kind::Group(group) => unvisited.extend(group.steps.values().map(|step| &*step.op)),
                Kind::Stored(stored) if plans.insert(&stored.0) => {
                    unvisited.extend(self.program.as_ref().and_then(|it| Some(&*it.library.get(&stored.0)?.root)))
                }
                Kind::ForEach(flow) => unvisited.push(&flow.body),
                Kind::Finish(flow) => unvisited.push(&flow.body),
                Kind::Fallback(flow) => unvisited.push(&flow.body),
                Kind::Repeat(flow) => unvisited.push(&flow.body),
                Kind::Retry(flow) => unvisited.push(&flow.body),
                Kind::Review(flow) => unvisited.push(&flow.body),
                _ => {}
            }
        }
        false
    }

    /// The op of a flow's child. Unlike [`Task::op`], it allows for one that ended before it had any.
    pub(super) fn planned_op(&self, id: FrameId) -> Option<std::sync::Arc<Op>> {
        let parent = self[id].parent?;
        flows::of(self.op(parent))?.op(At::new(self, parent), self[id].slot).ok()
    }

    /// For an approval step that ends. Only `approved: true` gives it. `id` may not be among the frames yet.
    pub(super) fn refusal_of_step(&self, id: FrameId, op: &Op, outcome: &Outcome) -> Option<Refusal> {
        let output = match outcome {
            Outcome::Succeeded(output) => output.json(),
            Outcome::Failed(_) => return Some(Refusal::new(id)),
            Outcome::Cancelled(_) | Outcome::Skipped => return None,
        };
        let (mut op, mut at) = (op, self.frames.get(id.0 as usize).map(|_| At::new(self, id)));
        if let Kind::Finish(finish) = &op.kind {
            (op, at) = (&finish.body, at.and_then(|at| at.inner(0)));
        }
        let (mut is_given, mut informed) = (has_verdict(&output, "true"), false);
        match (&op.kind, at.and_then(|at| at.child(0).zip(at.last()))) {
            (Kind::ForEach(_), _) => {
                is_given = output.as_list().is_some_and(|all| all.iter().all(|it| has_verdict(it, "true")))
            }
            (Kind::Fallback(fallback), Some((work, remedy))) if remedy.slot > 0 => {
                let kind = &fallback.remedies[remedy.slot as usize - 1].kind;
                let is_constant = matches!(kind, Kind::Value(value) if value.constant().is_some());
                // The content that a person rejected may have an `approved` of its own.
                let rejected = work.outcome().and_then(Outcome::last_output).map(|it| it.json()).filter(is_rejection);
                let content = rejected.as_ref().and_then(|it| it.get("value"));
                is_given &= is_constant || content.is_none_or(|content| content.text() != output.text());
                // The plan has a word of its own for "not given", which whoever reads the output sees.
                informed = is_constant && output.get(APPROVED).is_none();
            }
            _ => {}
        }
        (!is_given).then_some(Refusal { informed, ..Refusal::new(id) })
    }

    /// For a flow that fails: a person rejected its failed work, or it ends before an approval in it has an answer.
    pub(super) fn refusal_of_failure(&self, id: FrameId, outcome: &Outcome) -> Option<Refusal> {
        let Outcome::Failed(failure) = outcome else { return None };
        self.frames.get(id.0 as usize).filter(|frame| id != FrameId::ROOT && frame.job.is_none())?;
        let at = At::new(self, id);
        if let Kind::Fallback(fallback) = &self.op(id).kind
            && let Some(slot) = at.last().map(|last| last.slot).filter(|&slot| slot > 0)
            && matches!(fallback.remedies[slot as usize - 1].kind, Kind::Wait(_))
            && failure.code == Code::Rejected
        {
            return at.inner(slot).map(|ask| Refusal::new(ask.id));
        }
        self.unanswered(at).map(Refusal::new)
    }

    /// An approval that was cancelled inside the frame, or the frame that would have reached one.
    fn unanswered(&self, at: At) -> Option<FrameId> {
        let inside = at.frame().children.values().find_map(|&child| match self[child].outcome()? {
            _ if self[child].job.is_some() => None,
            Outcome::Cancelled(_) => match &self.planned_op(child)?.kind {
                Kind::Wait(wait) => (wait.about == About::Step).then_some(child),
                _ => self.unanswered(At::new(self, child)),
            },
            // An approval step that fails has a refusal of its own.
            Outcome::Failed(_) if self[child].passed => {
                let op = self.planned_op(child)?;
                (!matches!(op.kind, Kind::Wait(_)) && self.has_approval_step(&op)).then_some(child)
            }
            _ => None,
        });
        inside.or_else(|| {
            let mut unreached = at.group()?.steps.values().zip(0..).filter(|&(_, slot)| at.child(slot).is_none());
            unreached.any(|(step, _)| self.has_approval_step(&step.op)).then_some(at.id)
        })
    }
}
