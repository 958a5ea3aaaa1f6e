//! Opening and advancing frames. It follows flows, and knows none of them.

use std::sync::Arc;

use ripieno_core::{Code, Fault, FrameId, Json, Limits, Name, check_name};
use ripieno_plan::{AgentCall, Fuel, Header, Kind, Op};
use smol_str::format_smolstr;

use super::{
    Event, Fact, Failure, Opening, Origin, Outcome, Source,
    ending::Ending,
    flows::{self, At, Child, Flow, Next},
    inheritance::Bequest,
    sources::Seen,
    state::Work,
    turn::Turn,
};

/// A frame that is about to open.
#[derive(Default)]
pub struct Birth {
    pub opening: Opening,
    pub step: Name,
    pub part: Name,
    pub agent: Name,
    pub tool: Name,
    pub op: Option<Arc<Op>>,
    /// For a person.
    pub question: Option<Json>,
    pub origin: Origin,
    /// Set if its outcome comes from another task.
    pub bequest: Option<Bequest>,
}

impl Turn<'_> {
    pub fn advance(&mut self, id: FrameId, ended: Option<u32>) {
        let op = self.task.op(id).clone();
        let Some(flow) = flows::of(&op).filter(|_| self.task[id].is_open()) else { return };
        let (mut fuel, seen) = (Fuel::new(self.limits), Seen::default());
        let next = flow.next(At { seen: flow.composes().then_some(&seen), ..At::new(self.task, id) }, ended, &mut fuel);
        let sources = seen.into_inner().into_iter().collect();
        self.effort += fuel.used() / 100;
        let outcome = match next {
            Ok(Next::Open { slots, again }) => {
                // To the front, so that one branch is followed to its jobs before the next is opened.
                let work =
                    slots.into_iter().map(|slot| Work::Open(id, slot)).chain(again.then_some(Work::Advance(id, None)));
                return work.rev().for_each(|work| self.task.work.push_front(work));
            }
            Ok(Next::Succeed(_)) if id == FrameId::ROOT && !self.task.sent.is_empty() => return,
            Ok(Next::Succeed(output)) => self.accept(&op, output).map(Outcome::Succeeded),
            Ok(Next::Finish { output, result }) => {
                return self
                    .finish(id, output, result, sources)
                    .unwrap_or_else(|fault| self.end(id, Outcome::Failed(self.failure(id, &fault))));
            }
            Ok(Next::Fail(failure)) => Ok(Outcome::Failed(failure)),
            Ok(Next::Stop(fault, last)) => {
                let output = self.accept(&Kind::Pause.into(), last).ok().map(Box::new);
                Ok(Outcome::Failed(Failure { output, ..self.failure(id, &fault) }))
            }
            Err(fault) => Err(fault),
        };
        let outcome = outcome.unwrap_or_else(|fault| Outcome::Failed(self.failure(id, &fault)));
        // What a `finish` has read in order not to finish is no source of its step's output.
        let sources = if matches!(op.kind, Kind::Finish(_)) { Vec::new() } else { sources };
        self.end_with(id, outcome, Ending { sources, ..Ending::default() });
    }

    pub fn open(&mut self, parent: FrameId, slot: u32) {
        let frame = &self.task[parent];
        if !frame.is_open() || frame.children.contains_key(&slot) {
            return;
        }
        if let Some(dormant) = frame.rare.as_ref().and_then(|rare| *rare.vacant.get(&slot)?) {
            return self.reopen(dormant, None);
        }
        if let Err(fault) = self.check_room() {
            return self.fail_task(&fault);
        }
        let parent_op = self.task.op(parent).clone();
        let Some(flow) = flows::of(&parent_op) else { return };
        let Child { step, part, priority, delay, is_hop } = flow.child(At::new(self.task, parent), slot);
        let opening = Opening {
            parent,
            slot,
            priority: priority.unwrap_or(frame.priority),
            hops: frame.hops + u32::from(is_hop),
            deadline: delay.map(|delay| self.now + delay),
            ..Opening::default()
        };
        let (mut birth, mut fuel) = (Birth { opening, step, part, ..Birth::default() }, Fuel::new(self.limits));
        let outcome = self.prepare(flow, &mut birth, &mut fuel);
        self.effort += fuel.used() / 100;
        let (id, has_ended) = self.begin(birth, outcome);
        self.task.work.push_front(if has_ended { Work::Advance(parent, Some(slot)) } else { Work::Advance(id, None) });
    }

    pub fn check_room(&self) -> Result<(), Fault> {
        if self.task.frames.len() + self.task.memory.writes > self.limits.task_steps {
            return Err(Limits::exceeded("the task needs another step", "task_steps", self.limits.task_steps));
        }
        Ok(())
    }

    /// Works out how a flow's child begins. Returns its outcome if it has one already.
    fn prepare(&mut self, flow: &dyn Flow, birth: &mut Birth, fuel: &mut Fuel) -> Result<Option<Outcome>, Fault> {
        let slot = birth.opening.slot;
        let at = At::new(self.task, birth.opening.parent).slot(slot);
        if !flow.admits(at, slot, fuel)? {
            return Ok(Some(Outcome::Skipped));
        }
        let op = flow.op(at, slot)?;
        birth.op = Some(op.clone());
        if let Some(output) = self.task.given(&birth.step, &op) {
            return self.accept(&op, output).map(|output| Some(Outcome::Succeeded(output)));
        }
        let seen = Seen::default();
        let at = At { seen: Some(&seen), ..at };
        if at.frame().hops < birth.opening.hops {
            self.effort += 100;
            self.check_hops(birth)?;
        }
        let input = match &op.input {
            Some(input) => Some(input.render(&at, fuel)?),
            None => flow.give(at, slot, fuel)?.inspect(|_| at.note_shown(at)),
        };
        at.note(self.task.author(at.id).map(Source::Output));
        match (flows::of(&op), &input) {
            (Some(inner), Some(input)) => inner.check_input(input, self.limits)?,
            (None, Some(input)) => self.limits.check_payload("the input", input)?,
            (_, None) => {}
        }
        let mut feedback = None;
        match &op.kind {
            Kind::Value(value) => {
                let output = value.render(&at, fuel)?;
                birth.origin = self.derive(seen.into_inner().into_iter().collect(), Some(&output));
                return self.accept(&op, output).map(|output| Some(Outcome::Succeeded(output)));
            }
            Kind::Agent(call) => {
                birth.agent = route(call, at, fuel)?;
                birth.opening.declared = self.task.declared(at.id, &birth.agent).is_some();
                feedback = at.feedback().or_else(|| self.task.recorded_feedback());
            }
            Kind::Wait(wait) => {
                let question = wait.question.as_ref().map(|question| question.render(&at, fuel)).transpose()?;
                birth.question = question.or_else(|| flow.question(at));
            }
            Kind::Lookup(_) => birth.opening.lookup = true,
            _ => {}
        }
        if birth.agent.is_empty() {
            birth.opening.deadline = birth.opening.deadline.or(op.timeout.map(|timeout| self.now + timeout));
        }
        birth.opening.budget = op.budget;
        birth.origin = self.derive(seen.into_inner().into_iter().collect(), input.as_ref());
        birth.bequest = self.task.bequest(birth, input.as_ref(), feedback.as_ref());
        birth.opening.input = input.map(|input| self.payload(input));
        birth.opening.feedback = feedback.map(|feedback| self.payload(feedback));
        self.inherit(birth)
    }

    pub fn check_hops(&self, birth: &Birth) -> Result<(), Fault> {
        let Opening { parent, slot, hops, .. } = birth.opening;
        let limits = self.task.headers(parent).filter_map(|(id, header)| {
            Some(self.task[id].hops + header.max_hops.or((id == FrameId::ROOT).then_some(Header::MAX_HOPS))?)
        });
        let Some(most) = limits.min().filter(|&most| hops > most) else { return Ok(()) };
        let mut path: Vec<Name> = self.task.senders(parent, slot, hops).collect();
        path.reverse();
        path.extend(Some(birth.agent.clone()).filter(|agent| !agent.is_empty()));
        Err(Code::BoundReached
            .because(format!("work was passed on more often than max_hops ({most}) allows: {}", path.join(" → "))))
    }

    /// Records a frame's opening. Returns it, and whether it has already ended.
    pub fn begin(&mut self, birth: Birth, outcome: Result<Option<Outcome>, Fault>) -> (FrameId, bool) {
        let Birth { mut opening, step, part, agent, tool, op, question, mut origin, bequest } = birth;
        let id = FrameId(self.task.frames.len() as u32);
        opening.frame = id;
        let outcome =
            outcome.unwrap_or_else(|fault| Some(Outcome::Failed(Failure::new(&self.task.salt, &fault, &step))));
        let (kind, has_ended) =
            (kind(id, &part, outcome.as_ref().map_or("started", Outcome::status)), outcome.is_some());
        if let Some(outcome) = &outcome {
            origin.refusals =
                self.task.refusals(id, Some(At::new(self.task, opening.parent).slot(opening.slot)), outcome);
        }
        let fact = match outcome {
            Some(outcome) => Fact::Passed(opening, outcome),
            None => Fact::Opened(opening),
        };
        self.append(Event { step, part, agent, tool, origin, ..Event::draft(kind, fact) });
        op.into_iter().for_each(|op| _ = self.task[id].op.set(op));
        if let Some(question) = question.filter(|_| !has_ended) {
            self.ask(id, &question);
        }
        if let Some(bequest) = bequest {
            self.inherit_memory(id, bequest.memory());
        }
        (id, has_ended)
    }
}

fn route(call: &AgentCall, at: At, fuel: &mut Fuel) -> Result<Name, Fault> {
    let agent = call.agent.render(&at, fuel)?;
    let name = agent.as_str().ok_or_else(|| format!("the agent's name is {}, not a string", agent.kind()));
    let name = name.and_then(|name| check_name("agent name", name, &['-']).map_err(|fault| fault.message));
    let name = name.map_err(|why| Code::ExpressionError.because(why))?;
    at.check_allowed(&name).map(|()| name)
}

pub fn kind(frame: FrameId, part: &str, what: &str) -> Name {
    let family = match (frame, part) {
        (FrameId::ROOT, _) => "task",
        (_, "") => "step",
        _ => "part",
    };
    format_smolstr!("{family}.{what}")
}
