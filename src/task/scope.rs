//! What an expression sees from its place in the tree.

use super::flows::{self, At};
use crate::{
    plan::{Kind, Scope},
    task::Frame,
    types::Json,
};

impl<'a> At<'a> {
    /// The step of this name in the nearest group that has one, once it has been reached.
    pub(super) fn step_frame(&self, name: &str) -> Option<&'a Frame> {
        let task = self.task;
        task.outwards(self.id).find_map(|id| {
            let Kind::Group(group) = &task.op(id).kind else { return None };
            At::new(task, id).child(group.steps.get_index_of(name)? as u32)
        })
    }
}

impl Scope for At<'_> {
    fn name(&self, name: &str) -> Option<Json> {
        let mut slot = self.slot;
        for id in self.task.outwards(self.id) {
            let flow = flows::of(self.task.op(id));
            if let Some(json) = flow.zip(slot).and_then(|(flow, slot)| flow.bind(At::new(self.task, id), slot, name)) {
                return Some(json);
            }
            slot = Some(self.task[id].slot);
        }
        match name {
            "input" => Some(self.task.submission.input.json()),
            "task" => Some(Json::map([("id", &Json::of(&self.task.id))])),
            _ => None,
        }
    }

    fn step(&self, name: &str, field: &str) -> Option<Json> {
        let frame = self.step_frame(name)?;
        let outcome = frame.outcome()?;
        match field {
            "output" => Some(frame.output()),
            "status" => Some(Json::of(outcome.status())),
            "error" => Some(outcome.failure().map_or_else(Json::null, |failure| {
                Json::map([("code", &Json::of(&failure.code)), ("message", &failure.message.json())])
            })),
            _ => None,
        }
    }
}
