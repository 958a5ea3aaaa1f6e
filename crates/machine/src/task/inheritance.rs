//! What a fork or a replay takes over from another task. It is one payload, so the new task needs nothing of the old:
//!
//! ```text
//! {"memory": [WRITE, …], "given": {"step": …, "output": …}, "given_earlier": {STEP: …}, "feedback": …,
//!  "about_given": {STEP: {"by": …, "unsupported": […], "claims": …}},
//!  "frames": {KEY: {"output": …, "error": {"code": …, "message": …}, "unsupported": […], "claims": …,
//!                   "memory": [WRITE, …]}}}
//! ```
//!
//! Any key may be missing. A `WRITE` has `layer`, `key`, `version`, `writer`, `unsupported`, `claims` and, unless it
//! deletes, `value`. One to an isolated task's own knowledge also has `space`.

use ripieno_core::{Code, Digest, Error, FrameId, Json, Layer, Name, TaskId, object};
use ripieno_plan::{Kind, Op};

use super::{AttemptRef, Failure, Findings, MemoryEntry, Origin, Outcome, Task, frames::FrameSpec, turn::Turn};

/// One entry of `frames`.
pub struct InheritedResult(Json);

impl InheritedResult {
    pub fn memory(&self) -> Option<Json> {
        self.0.field("memory")
    }
}

/// A frame that an agent, a person or the cache answers, with all that the answer rests on.
pub struct Likeness<'a> {
    pub parent: FrameId,
    pub op: &'a Op,
    pub step: &'a str,
    pub agent: &'a str,
    pub input: Option<&'a Json>,
    /// The feedback or the question.
    pub prompt: Option<&'a Json>,
}

impl Task {
    fn inherited(&self, key: &str) -> Option<Json> {
        self.submission.inheritance.as_ref()?.json().field(key)
    }

    /// `None` for any other kind of frame.
    pub(super) fn key(&self, frame: Likeness) -> Option<String> {
        let Likeness { parent, op, step, agent, input, prompt } = frame;
        let agent = match &op.kind {
            Kind::Agent(call) if !call.tool.is_empty() => call.tool.as_str(),
            _ => agent,
        };
        let mode = self.grounded(parent).max(op.grounded);
        let judge = op.judge.as_ref().or_else(|| Some(self.judge(parent)?.1));
        let grounded = judge.map_or_else(|| Json::of(&mode), |judge| Json::of(&(mode, judge)));
        let likeness = object! {
            "step": step,
            "agent": agent,
            "version": self.declared(parent, agent).map(|declared| declared.version()),
            "schema": op.output_schema.as_ref().map(|schema| schema.source()),
            "grounded": grounded,
            "input": input.map(|input| Digest(*input.hash())),
            "prompt": prompt.map(|prompt| prompt.as_str().unwrap_or(prompt.text())),
        };
        matches!(op.kind, Kind::Agent(_) | Kind::Wait(_) | Kind::Signal(_) | Kind::Sleep(_) | Kind::Lookup(_))
            .then(|| Digest(*likeness.hash()).to_string())
    }

    /// The output that whoever forked the task gave for this step. A `finish` round it is still to have its say.
    pub(super) fn given(&self, step: &str, op: &Op) -> Option<Json> {
        if matches!(op.kind, Kind::Finish(_)) { None } else { self.given_for(step) }
    }

    /// In this fork, or in one that it was forked from.
    pub(super) fn given_for(&self, step: &str) -> Option<Json> {
        let given = self.inherited("given").filter(|given| given.get("step").and_then(Json::as_str) == Some(step));
        given.and_then(|given| given.field("output")).or_else(|| self.inherited("given_earlier")?.field(step))
    }

    pub(super) fn given_findings(&self, step: &str) -> Findings {
        self.about_given(step).map(|about| Findings::of_entry(&about)).unwrap_or_default()
    }

    /// The key that gave the step's output, for a step that has one from a fork.
    pub(super) fn giver(&self, step: &str) -> Name {
        let by = self.about_given(step).and_then(|about| about.field("by"));
        by.as_ref().and_then(Json::as_str).map_or_else(|| self.submission.owner.clone(), Name::new)
    }

    fn about_given(&self, step: &str) -> Option<Json> {
        self.inherited("about_given")?.field(step)
    }

    /// The task whose results this one took over.
    pub(super) fn forked_from(&self) -> Option<TaskId> {
        let metadata = self.inherited("frames").and(self.submission.metadata.as_ref())?.json();
        TaskId::parse(metadata.get("fork_of")?.as_str()?).ok()
    }

    /// For the one step of a replay.
    pub(super) fn recorded_feedback(&self) -> Option<Json> {
        self.inherited("feedback")
    }

    pub(super) fn seeds(&self) -> Option<Json> {
        self.inherited("memory")
    }

    pub(super) fn inherited_result(
        &self,
        spec: &FrameSpec,
        input: Option<&Json>,
        feedback: Option<&Json>,
    ) -> Option<InheritedResult> {
        let (frames, prompt) = (self.inherited("frames")?, feedback.or(spec.question.as_ref()));
        let FrameSpec { opening, step, agent, op, .. } = spec;
        let entry = frames.field(&self.key(Likeness {
            parent: opening.parent,
            op: op.as_ref()?,
            step,
            agent,
            input,
            prompt,
        })?)?;
        // Whoever resumes a task wants its failures tried again.
        (entry.get("error").is_none() || !self.was_resumed).then_some(InheritedResult(entry))
    }
}

impl Turn<'_> {
    /// The outcome of a frame that inherits one.
    pub fn inherit(&mut self, spec: &mut FrameSpec) -> Result<Option<Outcome>, Error> {
        let Some(InheritedResult(entry)) = &spec.inherited else { return Ok(None) };
        let Origin { unsupported, claims, .. } = self.record_findings(Findings::of_entry(entry));
        (spec.origin.unsupported, spec.origin.claims) = (unsupported, claims);
        let output = entry.get("output").map(|output| self.keep(output.clone())).transpose()?;
        let Some(error) = entry.get("error") else { return Ok(output.map(Outcome::Succeeded)) };
        let text = |key| error.get(key).and_then(Json::as_str).unwrap_or_default();
        let error = text("code").parse().unwrap_or(Code::AgentError).error(text("message"));
        let failure = Failure::new(&self.task.salt, &error, &spec.step);
        Ok(Some(Outcome::Failed(Failure { output: output.map(Box::new), ..failure })))
    }

    pub fn inherit_memory(&mut self, frame: FrameId, writes: Option<Json>) {
        for write in writes.iter().flat_map(Json::elements) {
            let text = |key| Name::new(write.get(key).and_then(Json::as_str).unwrap_or_default());
            let (layer, key) = (text("layer").parse().unwrap_or(Layer::Working), text("key"));
            let (space, is_knowledge) = (text("space"), layer == Layer::Knowledge);
            let kept_under = if is_knowledge { super::isolation::own_key(&space, &key) } else { key.clone() };
            let inherited = write.get("version").and_then(Json::as_i64).unwrap_or(1);
            let versions = self.task.memory.versions(layer, &kept_under);
            // Steps that ran side by side are taken over in the plan's order, which need not be that of their writes.
            if versions.last().is_some_and(|newest| newest.memo.inherited > inherited) {
                continue;
            }
            let memo = MemoryEntry {
                layer,
                space,
                key,
                version: if is_knowledge { inherited } else { versions.len() as i64 + 1 },
                value: write.get("value").map(|value| self.payload(value.clone())),
                writer: text("writer"),
                expires: None,
                attempt: (frame != FrameId::ROOT).then_some(AttemptRef { frame, number: 0 }),
                request: Name::default(),
                inherited,
                access: None,
                findings: None,
            };
            let origin = self.record_findings(Findings::of_entry(&write));
            self.put_memory(memo, origin);
        }
    }
}
