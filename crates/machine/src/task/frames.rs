//! Opening and advancing frames. It follows flows, and knows none of them.

use std::sync::Arc;

use ripieno_core::{Code, Error, FrameId, Json, Limits, Name, check_name, check_signal_name, parse_duration};
use ripieno_plan::{AgentCall, Fuel, Header, Kind, Op};
use smol_str::format_smolstr;

use super::{
    Awaits, Event, EventData, Failure, Opening, Origin, Outcome, Source,
    ending::Ending,
    flows::{self, At, Child, Flow, Next},
    inheritance::InheritedResult,
    sources::Seen,
    state::Work,
    turn::Turn,
};

/// A frame that is about to open.
#[derive(Default)]
pub struct FrameSpec {
    pub opening: Opening,
    pub step: Name,
    pub part: Name,
    pub agent: Name,
    pub tool: Name,
    pub op: Option<Arc<Op>>,
    /// For a person.
    pub question: Option<Json>,
    /// For the answer to a handler's question.
    pub schema: Option<Json>,
    pub origin: Origin,
    /// Set if its outcome comes from another task.
    pub inherited: Option<InheritedResult>,
}

impl Turn<'_> {
    pub fn advance(&mut self, id: FrameId, ended: Option<u32>) {
        if self.task[id].is_judged() {
            return self.conclude(id);
        }
        let op = self.task.op(id).clone();
        let Some(flow) = flows::of(&op).filter(|_| self.task[id].is_open()) else { return };
        let (mut fuel, seen) = (Fuel::new(self.limits), Seen::default());
        let next = flow.next(At { seen: Some(&seen), ..At::new(self.task, id) }, ended, &mut fuel);
        let sources: Vec<Source> = seen.into_inner().into_iter().collect();
        let passes_failure_on = matches!(next, Ok(Next::Fail(_)));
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
                let Err(error) = self.finish(id, output, result, sources.clone()) else { return };
                Err(error)
            }
            Ok(Next::Fail(failure)) => Ok(Outcome::Failed(failure)),
            Ok(Next::Stop(error, last)) => {
                let output = self.accept(&Kind::Pause.into(), last).ok().map(Box::new);
                Ok(Outcome::Failed(Failure { output, ..self.failure(id, &error) }))
            }
            Err(error) => Err(error),
        };
        let outcome = outcome.unwrap_or_else(|error| Outcome::Failed(self.failure(id, &error)));
        let sources = match outcome.failure().filter(|_| !passes_failure_on) {
            Some(failure) => self.task.failure_sources(id, failure, sources),
            // What a `finish` has read in order not to finish is no source of its step's output.
            None if flow.composes() && !matches!(op.kind, Kind::Finish(_)) => sources,
            None => Vec::new(),
        };
        self.end_with(id, outcome, Ending { sources, ..Ending::default() });
    }

    pub fn open(&mut self, parent: FrameId, slot: u32) {
        let frame = &self.task[parent];
        if !frame.is_open() || frame.children.contains_key(&slot) {
            return;
        }
        if let Some(dormant) = frame.extras.as_ref().and_then(|extras| *extras.vacant.get(&slot)?) {
            return self.reopen(dormant, None);
        }
        if let Err(error) = self.check_room() {
            return self.fail_task(&error);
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
        let (mut spec, mut fuel) = (FrameSpec { opening, step, part, ..FrameSpec::default() }, Fuel::new(self.limits));
        let seen = Seen::default();
        let outcome = self.prepare(flow, &mut spec, &mut fuel, &seen);
        // An error may quote what its expression read, so erasing that must reach this task.
        if outcome.is_err() && spec.origin.sources.is_empty() {
            spec.origin.sources = seen.into_inner().into_iter().collect();
        }
        self.effort += fuel.used() / 100;
        let (id, has_ended) = self.begin(spec, outcome);
        self.task.work.push_front(if has_ended { Work::Advance(parent, Some(slot)) } else { Work::Advance(id, None) });
    }

    pub fn check_room(&self) -> Result<(), Error> {
        if self.task.frames.len() + self.task.memory.writes + self.task.records > self.limits.task_steps {
            return Err(Limits::exceeded("the task needs another step", "task_steps", self.limits.task_steps));
        }
        Ok(())
    }

    /// Works out how a flow's child begins. Returns its outcome if it has one already.
    fn prepare(
        &mut self,
        flow: &dyn Flow,
        spec: &mut FrameSpec,
        fuel: &mut Fuel,
        seen: &Seen,
    ) -> Result<Option<Outcome>, Error> {
        let slot = spec.opening.slot;
        let at = At::new(self.task, spec.opening.parent).slot(slot);
        if !flow.admits(At { seen: Some(seen), ..at }, slot, fuel)? {
            return Ok(Some(Outcome::Skipped));
        }
        // What a condition has read is no source of the input.
        seen.take();
        let op = flow.op(at, slot)?;
        spec.op = Some(op.clone());
        if let Some(output) = self.task.given(&spec.step, &op) {
            spec.origin = self.record_findings(self.task.given_findings(&spec.step));
            return self.accept(&op, output).map(|output| Some(Outcome::Succeeded(output)));
        }
        let at = At { seen: Some(seen), ..at };
        if at.frame().hops < spec.opening.hops {
            self.effort += 100;
            self.check_hops(spec)?;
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
                spec.origin = self.derive(seen.take().into_iter().collect(), Some(&output));
                return self.accept(&op, output).map(|output| Some(Outcome::Succeeded(output)));
            }
            Kind::Agent(call) if !call.tool.is_empty() => {
                spec.agent = if ripieno_plan::is_code_tool(&call.tool) { call.tool.clone() } else { AgentCall::PLAN };
                spec.tool = call.tool.clone();
            }
            Kind::Agent(call) => {
                spec.agent = route(call, at, fuel)?;
                spec.opening.declared = self.task.declared(at.id, &spec.agent).is_some();
                feedback = at.feedback().or_else(|| self.task.recorded_feedback());
            }
            Kind::Wait(wait) => {
                let question = wait.question.as_ref().map(|question| question.render(&at, fuel)).transpose()?;
                spec.question = question.or_else(|| flow.question(at));
            }
            Kind::Signal(name) => {
                let name = text(&name.render(&at, fuel)?, "the signal's name", |name| {
                    check_signal_name(name).map_err(|error| error.message)
                })?;
                spec.opening.awaits = Some(Awaits::Signal(name));
            }
            Kind::Sleep(duration) => {
                let duration = text(&duration.render(&at, fuel)?, "the time to sleep", parse_duration)?;
                (spec.opening.awaits, spec.opening.deadline) = (Some(Awaits::Time), Some(self.now + duration));
            }
            Kind::Lookup(_) => spec.opening.lookup = true,
            _ => {}
        }
        if spec.agent.is_empty() {
            spec.opening.deadline = spec.opening.deadline.or(op.timeout.map(|timeout| self.now + timeout));
        }
        spec.opening.budget = op.budget;
        spec.origin = self.derive(seen.take().into_iter().collect(), input.as_ref());
        spec.inherited = self.task.inherited_result(spec, input.as_ref(), feedback.as_ref());
        spec.opening.input = input.map(|input| self.payload(input));
        // An inherited answer asks nobody, and a fork of this task needs to know what it was an answer to.
        let feedback = feedback.or_else(|| spec.inherited.as_ref().and(spec.question.clone()));
        spec.opening.feedback = feedback.map(|feedback| self.payload(feedback));
        self.inherit(spec)
    }

    pub fn check_hops(&self, spec: &FrameSpec) -> Result<(), Error> {
        let Opening { parent, slot, hops, .. } = spec.opening;
        let limits = self.task.headers(parent).filter_map(|(id, header)| {
            Some(self.task[id].hops + header.max_hops.or((id == FrameId::ROOT).then_some(Header::MAX_HOPS))?)
        });
        let Some(most) = limits.min().filter(|&most| hops > most) else { return Ok(()) };
        let mut path: Vec<Name> = self.task.senders(parent, slot, hops).collect();
        path.reverse();
        path.extend(Some(spec.agent.clone()).filter(|agent| !agent.is_empty()));
        Err(Code::BoundReached
            .error(format!("work was passed on more often than max_hops ({most}) allows: {}", path.join(" → "))))
    }

    /// Records a frame's opening. Returns it, and whether it has already ended.
    pub fn begin(&mut self, spec: FrameSpec, outcome: Result<Option<Outcome>, Error>) -> (FrameId, bool) {
        let stand_in = matches!(outcome, Ok(None)).then(|| self.task.stand_in_for(&spec)).flatten();
        let FrameSpec { mut opening, step, part, agent, tool, op, question, schema, mut origin, inherited } = spec;
        let id = FrameId(self.task.frames.len() as u32);
        opening.frame = id;
        let outcome =
            outcome.unwrap_or_else(|error| Some(Outcome::Failed(Failure::new(&self.task.salt, &error, &step))));
        let (kind, has_ended) =
            (kind(id, &part, outcome.as_ref().map_or("started", Outcome::status)), outcome.is_some());
        if let Some(outcome) = &outcome {
            origin.refusals =
                self.task.refusals(id, Some(At::new(self.task, opening.parent).slot(opening.slot)), outcome);
        }
        let awaits = opening.awaits.clone().filter(|_| !has_ended);
        let data = match outcome {
            Some(outcome) => EventData::Passed(opening, outcome),
            None => EventData::Opened(opening),
        };
        self.append(Event { step, part, agent, tool, origin, ..Event::draft(kind, data) });
        op.into_iter().for_each(|op| _ = self.task[id].op.set(op));
        if let Some(question) = question.filter(|_| !has_ended) {
            self.ask(id, &question, schema);
        }
        if let Some(Awaits::Signal(name)) = awaits {
            self.deliver(&name);
        }
        if let Some(inherited) = inherited {
            self.inherit_memory(id, inherited.memory());
        }
        if let Some(result) = stand_in {
            self.use_stand_in(id, result);
        }
        (id, has_ended)
    }
}

/// Reads what an expression gave, which must be a string.
fn text<T>(value: &Json, what: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<T, Error> {
    let text = value.as_str().ok_or_else(|| format!("{what} is {}, not a string", value.kind()));
    text.and_then(read).map_err(|why| Code::ExpressionError.error(why))
}

fn route(call: &AgentCall, at: At, fuel: &mut Fuel) -> Result<Name, Error> {
    let name = text(&call.agent.render(&at, fuel)?, "the agent's name", |name| {
        check_name("agent name", name, &['-']).map_err(|error| error.message)
    })?;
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
