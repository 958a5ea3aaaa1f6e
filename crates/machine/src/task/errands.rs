//! What a running attempt asks for: messages to other agents, and tool calls. Each is a child of its job.
//!
//! An errand is known by its request and by how often the attempt has made that request before. So a later attempt
//! that asks the same things finds them: it takes a success, joins what is still open, and starts a failure anew.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use ripieno_core::{Code, Digest, Fault, FrameId, Json, Name, NodeId, Priority};
use ripieno_plan::{AgentCall, Kind, Op, Template};
use smol_str::format_smolstr;

use super::{Claim, Errand, ErrandKind, Event, Fact, Frame, Opening, Outcome, Task, Try, frames::Birth, turn::Turn};

#[derive(Clone, Debug)]
pub struct Request {
    /// The same id again, from the same attempt, is the same errand.
    pub id: Name,
    /// The agent or the tool.
    pub target: Name,
    pub input: Json,
    pub wish: Wish,
}

#[derive(Clone, Debug)]
pub enum Wish {
    Message {
        wait: bool,
        priority: Option<Priority>,
        reply_to: Option<u64>,
    },
    /// `node` is the one that would make the call.
    Tool {
        confirm: bool,
        timeout: Duration,
        node: NodeId,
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

    /// Of a request that has been decided.
    pub fn progress(&self, attempt: Try, id: &str) -> Result<Progress, Fault> {
        self.require_running(attempt)?;
        let found = self[attempt.frame].dealings().and_then(|dealings| {
            let (request, nth) = dealings.current.errands.get(id)?;
            dealings.errands.get(request)?.get(*nth as usize)
        });
        let &id = found.ok_or_else(|| Code::Internal.because("the request was never decided"))?;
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
    pub fn errand(&mut self, attempt: Try, request: Request) -> Result<(), Fault> {
        self.task.require_running(attempt)?;
        let (job, claim) = (&self.task[attempt.frame], Claim { attempt: attempt.number, id: request.id.clone() });
        let (kind, verb) = match request.wish {
            Wish::Message { wait: true, .. } => (ErrandKind::Call, "call"),
            Wish::Message { wait: false, .. } => (ErrandKind::Send, "send"),
            Wish::Tool { confirm: true, .. } => (ErrandKind::Confirm, "tool"),
            Wish::Tool { node, .. } => (ErrandKind::Tool(node), "tool"),
        };
        let digest = Digest::of(&[&self.task.salt.0, verb.as_bytes(), request.input.hash(), request.target.as_bytes()]);
        let current = job.dealings().map(|dealings| &dealings.current);
        let nth = match current.and_then(|current| current.errands.get(&request.id)) {
            Some((first, _)) if *first != digest => {
                return Err(Code::InvalidArgument.because("this request_id was already used for another request"));
            }
            Some(&(_, nth)) => nth,
            None => current.and_then(|current| current.occurrences.get(&digest)).copied().unwrap_or(0),
        };
        let newest = job.dealings().and_then(|dealings| dealings.errands.get(&digest)?.get(nth as usize));
        let next = newest.map_or(Move::Start, |&id| self.choose(id, &claim, &request.wish));
        if let Move::Join(frame) = next {
            if self.task[frame].errand().is_some_and(|errand| errand.claim != claim) {
                self.emit(frame, Event::draft("step.reused", Fact::Joined { frame, claim }));
            }
            return Ok(());
        }
        self.check_request(attempt, &request)?;
        let slot = job.children.len() as u32;
        let errand = Errand { kind, request: digest, nth, claim, reply_to: None };
        let opening =
            Opening { parent: attempt.frame, slot, priority: job.priority, hops: job.hops, ..Opening::default() };
        let birth = Birth { opening, step: format_smolstr!("{}:{verb}[{slot}]", job.step), ..Birth::default() };
        self.start(birth, errand, request, next);
        Ok(())
    }

    fn choose(&self, id: FrameId, claim: &Claim, wish: &Wish) -> Move {
        let frame: &Frame = &self.task[id];
        let (Some(errand), Some(job)) = (frame.errand(), frame.parent.and_then(|job| self.task[job].job.as_ref()))
        else {
            return Move::Start;
        };
        match (frame.outcome(), errand.kind, wish) {
            (None, ErrandKind::Tool(caller), Wish::Tool { node, .. }) if caller != *node => Move::Redo(id),
            (Some(Outcome::Succeeded(arguments)), ErrandKind::Confirm, _) => Move::Proceed(arguments.json()),
            (None | Some(Outcome::Succeeded(_)), ..) => Move::Join(id),
            _ if errand.claim == *claim => Move::Join(id),
            // As with a model's reply: an attempt that was only lost must find the conversation as it left it.
            (Some(Outcome::Failed(_)), _, Wish::Tool { .. }) if errand.claim.attempt >= job.trusted_from => {
                Move::Join(id)
            }
            _ => Move::Start,
        }
    }

    fn check_request(&self, attempt: Try, request: &Request) -> Result<(), Fault> {
        self.check_room()?;
        let (Wish::Message { reply_to, .. }, Some(job)) = (&request.wish, &self.task[attempt.frame].job) else {
            return Ok(());
        };
        if reply_to.is_some_and(|sequence| sequence > self.task.sequence) {
            return Err(Code::InvalidArgument.because("reply_to names no message of this task"));
        }
        job.delegates.as_ref().filter(|delegates| !delegates.contains(&request.target)).map_or(Ok(()), |delegates| {
            let delegates = if delegates.is_empty() { "it has none".into() } else { delegates.join(", ") };
            let message =
                format!("{:?} is not among the delegates of agent {:?}: {delegates}", request.target, job.agent);
            Err(Code::PermissionDenied.because(message))
        })
    }

    fn start(&mut self, mut birth: Birth, mut errand: Errand, request: Request, next: Move) {
        let Request { target, mut input, wish, .. } = request;
        let mut outcome = Ok(None);
        match wish {
            Wish::Message { priority, reply_to, .. } => {
                let opening = &mut birth.opening;
                (opening.hops, opening.priority) = (opening.hops + 1, priority.unwrap_or(opening.priority));
                opening.declared = self.task.declared(opening.parent, &target).is_some();
                (birth.agent, errand.reply_to) = (target, reply_to);
                outcome = self.check_hops(&birth).map(|()| None);
            }
            Wish::Tool { timeout, node, .. } => {
                let mut question =
                    format!("Agent {:?} wants to call the tool {target}.", self.task[birth.opening.parent].agent());
                match next {
                    Move::Proceed(approved) => (input, errand.kind) = (approved, ErrandKind::Tool(node)),
                    Move::Redo(lost) => {
                        let fault =
                            Code::Cancelled.because("the node that made this call was lost, so its outcome is unknown");
                        question +=
                            &format!(" It did so as {:?}, but a crash left the outcome unknown.", self.task[lost].step);
                        self.end(lost, Outcome::Cancelled(self.failure(lost, &fault)));
                    }
                    Move::Start | Move::Join(_) => {}
                }
                match errand.kind {
                    ErrandKind::Confirm => birth.question = Some(Json::of(&question)),
                    _ => birth.opening.deadline = Some(self.now + timeout),
                }
                birth.tool = target;
            }
        }
        birth.origin = self.mark_aside(birth.opening.parent, &input);
        (birth.opening.input, birth.opening.errand) = (Some(self.payload(input)), Some(Box::new(errand)));
        self.begin(birth, outcome);
    }

    pub fn take_answer(&mut self, id: FrameId, answer: Result<Json, Fault>) {
        if self.task.tools.contains(&id) || self.task.lookups.contains(&id) {
            let outcome = answer.and_then(|output| self.keep(output)).map(Outcome::Succeeded);
            self.end(id, outcome.unwrap_or_else(|fault| Outcome::Failed(self.failure(id, &fault))));
        }
    }
}
