//! Calls that a node makes to tools: when a person is asked first, and which of them are the same call made again.

use std::collections::HashMap;

use ripieno_core::{Code, Digest, Error, FrameId, Json, Name, NodeId, Payload};
use serde::{Deserialize, Serialize};

use super::{
    ChildCall, ChildCallKind, Failure, Findings, Frame, Outcome, Task, ending::Ending, frames::FrameSpec, turn::Turn,
};

#[derive(Clone, Copy, Debug)]
pub struct ToolPolicy {
    /// Every call waits for a person.
    pub confirm: bool,
    /// A call whose outcome is unknown may be made again without asking anyone.
    pub is_idempotent: bool,
    /// It may change something outside the task, so an isolated task calls it only if it was told that it may.
    pub has_effects: bool,
    pub timeout: std::time::Duration,
}

/// A call that is in the log, and is now to be made.
#[derive(Debug)]
pub struct ToolInvocation {
    pub frame: FrameId,
    pub arguments: Json,
    /// The step that makes the call.
    pub step: Name,
    pub idempotency_key: String,
    /// The task's.
    pub metadata: Option<Json>,
}

/// The calls whose outcome is unknown and that have not been made again, by their callers' steps and their requests.
///
/// A journal does not find them all: a handler or a model that is told of a timeout may ask for the same call as a new
/// entry, and a step that starts afresh has a new journal.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UnknownOutcomes(HashMap<Digest, FrameId>);

/// A group's later tries, such as `g#2.x`, are the same step as its first.
fn index_key(caller: &Frame, call: &ChildCall) -> Digest {
    let mut pieces = caller.step.split('#');
    let first = pieces.next().unwrap_or_default().to_owned();
    let step = pieces.fold(first, |step, piece| step + piece.trim_start_matches(|c: char| c.is_ascii_digit()));
    Digest::of(&[&call.request.0, step.as_bytes()])
}

impl Frame {
    fn is_tool_call(&self) -> bool {
        self.child_call().is_some_and(|call| matches!(call.kind, ChildCallKind::Tool(_)))
    }

    /// Whether it is a tool call that has ended without a result, and may have taken effect.
    fn has_unknown_outcome(&self) -> bool {
        let is_unknown = |failure: &Failure| failure.may_have_acted || failure.code == Code::Timeout;
        self.is_tool_call()
            && match self.outcome() {
                Some(Outcome::Cancelled(_)) => true,
                Some(Outcome::Failed(failure)) => is_unknown(failure),
                _ => false,
            }
    }
}

impl Task {
    /// `None` unless the frame is a tool call that is open.
    pub fn tool_invocation(&self, id: FrameId) -> Option<ToolInvocation> {
        let caller = self.tools.contains(&id).then(|| self[id].parent)??;
        let first = std::iter::successors(Some(id), |&id| self[id].child_call()?.repeats).last()?;
        Some(ToolInvocation {
            frame: id,
            arguments: self[id].input(),
            step: self[caller].step.clone(),
            idempotency_key: self.idempotency_key(first),
            metadata: self.submission.metadata.as_ref().map(Payload::json),
        })
    }

    /// The node that is making a tool call, if the frame is one that is open.
    pub fn tool_caller(&self, id: FrameId) -> Option<NodeId> {
        let kind = self.tools.contains(&id).then(|| self[id].child_call())??.kind;
        if let ChildCallKind::Tool(node) = kind { Some(node) } else { None }
    }

    /// The nodes that are making the open tool calls of a job.
    pub fn tool_callers(&self, job: FrameId) -> impl Iterator<Item = NodeId> {
        self.tools.iter().filter(move |&&id| self[id].parent == Some(job)).filter_map(|&id| self.tool_caller(id))
    }

    /// For a frame that has just opened or ended.
    pub(super) fn follow_tool_call(&mut self, id: FrameId) -> Option<()> {
        let frame = Some(&self[id]).filter(|frame| frame.is_tool_call())?;
        let key = index_key(&self[frame.parent?], frame.child_call()?);
        if frame.is_open() {
            self.tools.insert(id);
            self.unknown_outcomes.0.remove(&key);
        } else {
            if frame.has_unknown_outcome() {
                self.unknown_outcomes.0.insert(key, id);
            }
            self.tools.remove(&id);
        }
        Some(())
    }
}

impl Turn<'_> {
    /// Makes `call` the call itself, or else the question that comes before it. Returns its arguments.
    pub(super) fn prepare_tool_call(
        &mut self,
        spec: &mut FrameSpec,
        call: &mut ChildCall,
        mut arguments: Json,
        policy: ToolPolicy,
        node: NodeId,
    ) -> Json {
        let job = spec.opening.parent;
        let recorded = self.task[job].journal().and_then(|journal| Some(journal.child(&call.entry())?.frame));
        // A revised attempt may give a call's name to another call.
        let is_revised = self.task[job].journal().and_then(|it| it.get(&call.entry())).is_some_and(|it| it.is_optional);
        let is_same = |frame: &Frame| {
            frame.tool() == spec.tool
                && (!is_revised || frame.child_call().is_some_and(|it| it.request == call.request))
        };
        let recorded = recorded.filter(|&id| is_same(&self.task[id]));
        // The journal sends a request past a call that is still open only if its node is gone.
        if let Some(lost) = recorded.filter(|id| self.task.tools.contains(id)) {
            let error = Code::Cancelled.error("the node that made this call was lost, so its outcome is unknown");
            self.end(lost, Outcome::Cancelled(self.failure(lost, &error)));
        }

        let task = &*self.task;
        let question = recorded.map(|id| &task[id]).filter(|frame| !frame.is_tool_call());
        let unknown = recorded
            .filter(|&id| task[id].has_unknown_outcome())
            .or_else(|| question?.child_call()?.repeats)
            .or_else(|| task.unknown_outcomes.0.get(&index_key(&task[job], call)).copied());
        call.repeats = unknown.or_else(|| task[recorded?].child_call()?.repeats);
        let earlier = unknown.map(|id| &task[id]);
        // A person may have edited them.
        if let Some(earlier) = earlier.filter(|it| it.child_call().is_some_and(|it| it.request == call.request)) {
            arguments = earlier.input();
        }

        let approved = question.and_then(|frame| frame.outcome()?.output());
        if approved.is_some() || !policy.confirm && (policy.is_idempotent || earlier.is_none()) {
            (call.kind, spec.opening.deadline) = (ChildCallKind::Tool(node), Some(self.now + policy.timeout));
            return approved.map_or(arguments, Payload::json);
        }
        let mut text = task.tool_question(job, &spec.tool);
        if let Some(earlier) = earlier {
            let cause = match earlier.outcome() {
                Some(Outcome::Failed(failure)) if failure.code == Code::Timeout => "a timeout",
                Some(Outcome::Failed(_)) => "a failure",
                _ => "a crash or a cancellation",
            };
            text += &format!(" It did so as {:?}, but {cause} left the outcome unknown.", earlier.step);
        }
        (call.kind, spec.question) = (ChildCallKind::Confirm, Some(Json::of(&text)));
        arguments
    }

    /// Ends a call that was sent, and whose result cannot be had.
    pub fn lose_tool_result(&mut self, id: FrameId, error: &Error) {
        if self.task.tools.contains(&id) {
            self.end(id, Outcome::Failed(Failure { may_have_acted: true, ..self.failure(id, error) }));
        }
    }

    /// For a tool call or a lookup.
    pub fn take_answer(&mut self, id: FrameId, answer: Result<Json, Error>) {
        if self.task.tools.contains(&id) || self.task.lookups.contains(&id) {
            let may_have_acted = answer.is_ok() && self.task.tools.contains(&id);
            let outcome = match answer.and_then(|output| self.keep(output)) {
                Ok(output) => Outcome::Succeeded(output),
                Err(error) => Outcome::Failed(Failure { may_have_acted, ..self.failure(id, &error) }),
            };
            // An output is cached only if it had no findings, so it takes none from the lookup's input.
            let findings = self.task.lookups.contains(&id).then(Findings::default);
            self.end_with(id, outcome, Ending { findings, ..Ending::default() });
        }
    }
}
