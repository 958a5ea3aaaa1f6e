//! Isolated tasks, which evals run: what they may call, and the knowledge that they write for themselves alone.
//!
//! The node does the rest. It gives them knowledge as of a position, and keeps them from the cache and from topics.

use std::collections::BTreeMap;

use ripieno_core::{Code, Error, FrameId, Json, Layer, Limit, Name, Payload, Salt, fits, object};
use ripieno_plan::AgentCall;
use serde::{Deserialize, Serialize};
use smol_str::format_smolstr;

use super::{MemoryEntry, Outcome, Task, frames::FrameSpec, turn::Turn};
use crate::rows::MemoryRow;

/// What a task is submitted with. [`Isolation`] is its stored form.
#[derive(Clone, Debug)]
pub struct IsolationRequest {
    /// `None` means the task's own start.
    pub as_of: Option<i64>,
    pub tools: Json,
    pub budget: Option<Limit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Isolation {
    /// It sees the knowledge that was written up to this position of the log.
    pub as_of: i64,
    /// `{"stand_ins": {NAME: RESULT}, "real": [PATTERN]}`
    pub tools: Payload,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Limit>,
}

impl IsolationRequest {
    /// `stand_ins` is an object of results by name.
    pub fn new(stand_ins: &Json, real_tools: &[Name], budget: Option<Limit>) -> Self {
        Self { as_of: None, tools: object! {"stand_ins": stand_ins, "real": real_tools}, budget }
    }

    /// `position` is the log's at the task's start.
    pub fn stored(&self, salt: &Salt, position: i64) -> Isolation {
        Isolation {
            as_of: self.as_of.unwrap_or(position),
            tools: salt.payload(self.tools.clone()),
            budget: self.budget,
        }
    }
}

/// Where an isolated task keeps a key of knowledge in its own memory. A space's name has no slash.
pub(super) fn own_key(space: &str, key: &str) -> Name {
    format_smolstr!("{space}/{key}")
}

impl Task {
    pub fn is_isolated(&self) -> bool {
        self.submission.isolation.is_some()
    }

    /// The position as of which it reads knowledge. `None` if it reads the newest.
    pub fn knowledge_as_of(&self) -> Option<i64> {
        self.submission.isolation.as_ref().map(|isolation| isolation.as_of)
    }

    /// For a fork or a replay of this task.
    pub(super) fn isolation_request(&self) -> Option<IsolationRequest> {
        let Isolation { as_of, tools, budget } = self.submission.isolation.as_deref()?;
        Some(IsolationRequest { as_of: Some(*as_of), tools: tools.json(), budget: *budget })
    }

    /// An isolated task's own last write of a key of knowledge. It hides what the store has.
    pub fn own_knowledge(&self, space: &str, key: &str) -> Option<&MemoryEntry> {
        self.submission.isolation.as_ref()?;
        self.memory.versions(Layer::Knowledge, &own_key(space, key)).last().map(|version| &version.memo)
    }

    /// As [`Task::own_knowledge`], for every key of a space. A value that is not in memory has to be fetched.
    pub fn own_rows(&self, space: &str) -> BTreeMap<Name, MemoryRow> {
        let keys = self.memory.view(Layer::Knowledge);
        let newest = keys.0.values().filter_map(|versions| versions.last()).filter(|it| it.memo.space == space);
        let mut rows = BTreeMap::from_iter(newest.map(|it| (it.memo.key.clone(), it.row(&self.id))));
        rows.values_mut().filter_map(|row| row.memo.value.as_mut()).for_each(Payload::pin);
        rows
    }

    pub(super) fn stand_in(&self, name: &str) -> Option<Json> {
        self.submission.isolation.as_ref()?.tools.json().field("stand_ins")?.field(name)
    }

    /// The result that a frame which is about to open gets without being run.
    pub(super) fn stand_in_for(&self, spec: &FrameSpec) -> Option<Json> {
        // The job of a `tool` step checks the arguments, and it is its call that has the stand-in.
        if !self.is_isolated() || spec.opening.declared || spec.agent == AgentCall::PLAN {
            return None;
        }
        self.stand_in([&spec.tool, &spec.agent].into_iter().find(|name| !name.is_empty())?)
    }

    /// For a tool that may have effects and has no stand-in.
    pub(super) fn check_real_tool(&self, name: &str) -> Result<(), Error> {
        let Some(isolation) = &self.submission.isolation else { return Ok(()) };
        let mut patterns = isolation.tools.json().field("real").into_iter().flat_map(|real| real.elements());
        if patterns.any(|pattern| pattern.as_str().is_some_and(|pattern| fits(pattern, name))) {
            return Ok(());
        }
        Err(Code::PermissionDenied.error(format!(
            "the tool {name:?} may have effects, and this task is isolated; give the tool a stand-in, as in a suite's \
             `tools: {{{name}: RESULT}}`, or let it run with `real_tools: [{name}]`"
        )))
    }
}

impl Turn<'_> {
    /// Ends a frame that has just opened.
    pub(super) fn use_stand_in(&mut self, id: FrameId, result: Json) {
        let outcome = match self.accept(&self.task.op(id).clone(), result) {
            Ok(output) => Outcome::Succeeded(output),
            Err(error) => Outcome::Failed(self.failure(id, &error.within("its stand-in"))),
        };
        self.end(id, outcome);
    }
}
