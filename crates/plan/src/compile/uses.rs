//! Collects how each step uses the others, for the rule that a rejected approval stops what depends on it.

use crate::{Manner, Problems, StepKind, StepUses, fields::Fields, keys};

pub fn kind(step: &Fields) -> StepKind {
    let kinds = [("approval", StepKind::Approval), ("steps", StepKind::Group), ("value", StepKind::Value)];
    kinds.into_iter().find(|(key, _)| step.get(key).is_some()).map_or(StepKind::Other, |(_, kind)| kind)
}

pub fn of_step(step: &Fields) -> StepUses {
    let mut uses = StepUses::default();
    for key in [keys::KINDS, keys::STEP].into_iter().flat_map(keys::names) {
        let Some(node) = step.get(key) else { continue };
        match key {
            "steps" | "output" => {}
            "after" => {
                Problems::several(node).iter().filter_map(|name| name.word()).for_each(|name| uses.add_order(name))
            }
            "for_each" => uses.add(node, Manner::Elements),
            "input" | "value" | "approval" | "question" => uses.add(node, Manner::Whole),
            _ => uses.add(node, Manner::Computed),
        }
    }
    uses
}

pub fn of_finish(finish: &Fields) -> StepUses {
    let mut uses = of_output(finish);
    if finish.get("output").is_none() {
        uses.add_own_output();
    }
    if let Some(node) = finish.get("when") {
        uses.add(node, Manner::Computed);
    }
    uses
}

pub fn of_output(group: &Fields) -> StepUses {
    let mut uses = StepUses::default();
    if let Some(node) = group.get("output") {
        uses.add(node, Manner::Whole);
    }
    uses
}
