//! What a running attempt asks for: messages to other agents, and tool calls. Each is a child of its job.
//!
//! A child call is known by its request and by how often the attempt has made that request before. So a later attempt
//! that asks the same things finds them: it takes a success, joins what is still open, and starts a failure anew.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use ripieno_core::{Code, Digest, Error, FrameId, Json, Name, NodeId, Priority};
use ripieno_plan::{AgentCall, Kind, Op, Template};
use smol_str::format_smolstr;

use super::{
    AttemptRef, ChildCall, ChildCallKind, Claim, Event, EventData, Frame, Opening, Outcome, Task, frames::FrameSpec,
    turn::Turn,
};

#[derive(Clone, Debug)]
pub struct Request {
    /// The same id again, from the same attempt, is the same child call.
    pub id: Name,
    /// The agent or the tool.
    pub target: Name,
    pub input: Json,
    pub kind: CallKind,
}

#[derive(Clone, Debug)]
pub enum CallKind {
    Message {
        wait: bool,
        priority: Option<Priority>,
        reply_to: Option<u64>,
    },
    Tool {
        confirm: bool,
        timeout: Duration,
        /// The node that would make the call, and those of [`Task::tool_callers`] that are gone. The node sets both.
        node: NodeId,
        lost: Vec<NodeId>,
    },
}

/// Where a request stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Open(FrameId),
    /// A person has agreed to a tool call, and the request is to be made again.
    Confirmed,
    /// With its step. A message that nobody waits for has no outcome yet.
    Done(Name, Option<Outcome>),
}

pub(super) fn op(is_job: bool) -> Arc<Op> {
    static MESSAGE: LazyLock<Arc<Op>> = LazyLock::new(|| {
        let call = AgentCall { agent: Template::Constant(Json::null()), retries: None, backoff: AgentCall::BACKOFF };
        Arc::new(Kind::Agent(Arc::new(call)).into())
    });
    static TOOL: LazyLock<Arc<Op>> = LazyLock::new(|| Arc::new(Kind::Pause.into()));
    if is_job { MESSAGE.clone() } else { TOOL.clone() }
}

impl Task {
    /// `None` unless the frame is a tool call that is open.
    pub fn tool_arguments(&self, id: FrameId) -> Option<Json> {
        self.tools.contains(&id).then(|| self[id].input())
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

    /// Of a request that has been decided.
    pub fn progress(&self, attempt: AttemptRef, id: &str) -> Result<Progress, Error> {
        self.require_running(attempt)?;
        let found = self[attempt.frame].journal().and_then(|journal| {
            let (request, nth) = journal.current.child_calls.get(id)?;
            journal.child_calls.get(request)?.get(*nth as usize)
        });
        let &id = found.ok_or_else(|| Code::Internal.error("the request was never decided"))?;
        let frame = &self[id];
        Ok(match frame.outcome() {
            outcome if frame.is_sent() => Progress::Done(frame.step.clone(), outcome.filter(|_| frame.passed).cloned()),
            None => Progress::Open(id),
            Some(Outcome::Succeeded(_)) if frame.question().is_some() => Progress::Confirmed,
            outcome => Progress::Done(frame.step.clone(), outcome.cloned()),
        })
    }
}

/// What to do about a request.
enum Move {
    Join(FrameId),
    Start,
    /// Calls the tool with what a person approved.
    Proceed(Json),
    /// The node that called the tool is gone, so nobody knows what came of it.
    Redo(FrameId),
}

impl Turn<'_> {
    pub fn child_call(&mut self, attempt: AttemptRef, request: Request) -> Result<(), Error> {
        self.task.require_running(attempt)?;
        let (job, claim) = (&self.task[attempt.frame], Claim { attempt: attempt.number, id: request.id.clone() });
        let (kind, verb) = match request.kind {
            CallKind::Message { wait: true, .. } => (ChildCallKind::Call, "call"),
            CallKind::Message { wait: false, .. } => (ChildCallKind::Send, "send"),
            CallKind::Tool { confirm: true, .. } => (ChildCallKind::Confirm, "tool"),
            CallKind::Tool { node, .. } => (ChildCallKind::Tool(node), "tool"),
        };
        let digest = Digest::of(&[&self.task.salt.0, verb.as_bytes(), request.input.hash(), request.target.as_bytes()]);
        let current = job.journal().map(|journal| &journal.current);
        let nth = match current.and_then(|current| current.child_calls.get(&request.id)) {
            Some((first, _)) if *first != digest => {
                return Err(Code::InvalidArgument.error("this request_id was already used for another request"));
            }
            Some(&(_, nth)) => nth,
            None => current.and_then(|current| current.occurrences.get(&digest)).copied().unwrap_or(0),
        };
        let newest = job.journal().and_then(|journal| journal.child_calls.get(&digest)?.get(nth as usize));
        let next = newest.map_or(Move::Start, |&id| self.choose(id, &claim, &request.kind));
        if let Move::Join(frame) = next {
            if self.task[frame].child_call().is_some_and(|child_call| child_call.claim != claim) {
                self.emit(frame, Event::draft("step.reused", EventData::Joined { frame, claim }));
            }
            return Ok(());
        }
        self.check_request(attempt, &request)?;
        let slot = job.children.len() as u32;
        let child_call = ChildCall { kind, request: digest, nth, claim, reply_to: None };
        let opening =
            Opening { parent: attempt.frame, slot, priority: job.priority, hops: job.hops, ..Opening::default() };
        let spec = FrameSpec { opening, step: format_smolstr!("{}:{verb}[{slot}]", job.step), ..FrameSpec::default() };
        self.start(spec, child_call, request, next);
        Ok(())
    }

    fn choose(&self, id: FrameId, claim: &Claim, kind: &CallKind) -> Move {
        let frame: &Frame = &self.task[id];
        let (Some(child_call), Some(job)) =
            (frame.child_call(), frame.parent.and_then(|job| self.task[job].job.as_ref()))
        else {
            return Move::Start;
        };
        match (frame.outcome(), child_call.kind, kind) {
            (None, ChildCallKind::Tool(caller), CallKind::Tool { lost, .. }) if lost.contains(&caller) => {
                Move::Redo(id)
            }
            (Some(Outcome::Succeeded(arguments)), ChildCallKind::Confirm, _) => Move::Proceed(arguments.json()),
            (None | Some(Outcome::Succeeded(_)), ..) => Move::Join(id),
            _ if child_call.claim == *claim => Move::Join(id),
            // As with a model's reply: an attempt that was only lost must find the conversation as it left it.
            (Some(Outcome::Failed(_)), _, CallKind::Tool { .. }) if child_call.claim.attempt >= job.trusted_from => {
                Move::Join(id)
            }
            _ => Move::Start,
        }
    }

    fn check_request(&self, attempt: AttemptRef, request: &Request) -> Result<(), Error> {
        self.check_room()?;
        let (CallKind::Message { reply_to, .. }, Some(job)) = (&request.kind, &self.task[attempt.frame].job) else {
            return Ok(());
        };
        if reply_to.is_some_and(|sequence| sequence > self.task.sequence) {
            return Err(Code::InvalidArgument.error("reply_to names no message of this task"));
        }
        job.delegates.as_ref().filter(|delegates| !delegates.contains(&request.target)).map_or(Ok(()), |delegates| {
            let delegates = if delegates.is_empty() { "it has none".into() } else { delegates.join(", ") };
            let message =
                format!("{:?} is not among the delegates of agent {:?}: {delegates}", request.target, job.agent);
            Err(Code::PermissionDenied.error(message))
        })
    }

    fn start(&mut self, mut spec: FrameSpec, mut child_call: ChildCall, request: Request, next: Move) {
        let Request { target, mut input, kind, .. } = request;
        let mut outcome = Ok(None);
        match kind {
            CallKind::Message { priority, reply_to, .. } => {
                let opening = &mut spec.opening;
                (opening.hops, opening.priority) = (opening.hops + 1, priority.unwrap_or(opening.priority));
                opening.declared = self.task.declared(opening.parent, &target).is_some();
                (spec.agent, child_call.reply_to) = (target, reply_to);
                outcome = self.check_hops(&spec).map(|()| None);
            }
            CallKind::Tool { timeout, node, .. } => {
                let mut question =
                    format!("Agent {:?} wants to call the tool {target}.", self.task[spec.opening.parent].agent());
                match next {
                    Move::Proceed(approved) => (input, child_call.kind) = (approved, ChildCallKind::Tool(node)),
                    Move::Redo(lost) => {
                        let error =
                            Code::Cancelled.error("the node that made this call was lost, so its outcome is unknown");
                        question +=
                            &format!(" It did so as {:?}, but a crash left the outcome unknown.", self.task[lost].step);
                        self.end(lost, Outcome::Cancelled(self.failure(lost, &error)));
                    }
                    Move::Start | Move::Join(_) => {}
                }
                match child_call.kind {
                    ChildCallKind::Confirm => spec.question = Some(Json::of(&question)),
                    _ => spec.opening.deadline = Some(self.now + timeout),
                }
                spec.tool = target;
            }
        }
        spec.origin = self.mark_side_output(spec.opening.parent, &input);
        (spec.opening.input, spec.opening.child_call) = (Some(self.payload(input)), Some(Box::new(child_call)));
        self.begin(spec, outcome);
    }

    pub fn take_answer(&mut self, id: FrameId, answer: Result<Json, Error>) {
        if self.task.tools.contains(&id) || self.task.lookups.contains(&id) {
            let outcome = answer.and_then(|output| self.keep(output)).map(Outcome::Succeeded);
            self.end(id, outcome.unwrap_or_else(|error| Outcome::Failed(self.failure(id, &error))));
        }
    }
}
