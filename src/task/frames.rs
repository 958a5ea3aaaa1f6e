//! Opening, advancing and ending frames. It follows flows, and knows none of them.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::{
    Envelope, Event, Fact, Failure, Opening, Outcome,
    flows::{self, At, Child, Flow, Next},
    state::Work,
    turn::Turn,
};
use crate::{
    plan::{Fuel, Kind, Op, Scope},
    types::{Code, Fault, FrameId, Json, Limits, Name, Payload, check_name},
};

/// How a frame begins.
enum Start {
    Job { agent: Name, input: Json },
    Open { input: Option<Json> },
    Value(Json),
    Skip,
}

impl Turn<'_> {
    pub fn advance(&mut self, id: FrameId, ended: Option<u32>) {
        let op = self.task.op(id).clone();
        let Some(flow) = flows::of(&op).filter(|_| self.task[id].is_open()) else { return };
        let mut fuel = Fuel::new(self.limits);
        let next = flow.next(At::new(self.task, id), ended, &mut fuel);
        self.effort += fuel.used() / 100;
        let outcome = match next {
            Ok(Next::Open { slots, again }) => {
                // To the front, so that one branch is followed to its jobs before the next is opened.
                let work =
                    slots.into_iter().map(|slot| Work::Open(id, slot)).chain(again.then_some(Work::Advance(id, None)));
                return work.rev().for_each(|work| self.task.work.push_front(work));
            }
            Ok(Next::Fail(failure)) => Ok(Outcome::Failed(failure)),
            Ok(Next::Succeed(output)) => self.accept(&op, output).map(Outcome::Succeeded),
            Err(fault) => Err(fault),
        };
        let outcome = outcome.unwrap_or_else(|fault| Outcome::Failed(self.failure(id, &fault)));
        self.end(id, outcome);
    }

    pub fn open(&mut self, parent: FrameId, slot: u32) {
        if !self.task[parent].is_open() || self.task[parent].children.contains_key(&slot) {
            return;
        }
        if self.task.frames.len() > self.limits.task_steps {
            return self.fail_task(&Limits::exceeded(
                "the task needs another step",
                "task_steps",
                self.limits.task_steps,
            ));
        }
        let parent_op = self.task.op(parent).clone();
        let Some(flow) = flows::of(&parent_op) else { return };
        let at = At::new(self.task, parent).slot(slot);
        let (op, Child { step, part, priority, delay }) = (flow.op(slot), flow.child(at, slot));
        let mut fuel = Fuel::new(self.limits);
        let start = self.start(flow, at, slot, &mut fuel);
        self.effort += fuel.used() / 100;

        let frame = FrameId(self.task.frames.len() as u32);
        let priority = priority.unwrap_or(self.task[parent].priority);
        let mut opening = Opening { frame, parent, slot, priority, input: None, budget: None, deadline: None };
        let mut agent = Name::default();
        let outcome = start.and_then(|start| {
            match start {
                Start::Value(output) => return self.accept(op, output).map(|output| Some(Outcome::Succeeded(output))),
                Start::Skip => return Ok(Some(Outcome::Skipped)),
                Start::Job { agent: name, input } => (agent, opening.input) = (name, Some(self.payload(input))),
                Start::Open { input } => {
                    opening.input = input.map(|input| self.payload(input));
                    opening.deadline = delay.or(op.timeout).map(|timeout| self.now + timeout);
                }
            }
            opening.budget = op.budget;
            Ok(None)
        });
        let outcome =
            outcome.unwrap_or_else(|fault| Some(Outcome::Failed(Failure::new(&self.task.salt, &fault, &step))));
        let kind = kind(frame, &part, outcome.as_ref().map_or("started", Outcome::status));
        let (fact, work) = match outcome {
            Some(outcome) => (Fact::Passed(opening, outcome), Work::Advance(parent, Some(slot))),
            None => (Fact::Opened(opening), Work::Advance(frame, None)),
        };
        self.append(Event { step, part, agent, ..Event::draft(kind, fact) });
        self.task.work.push_front(work);
    }

    fn start(&self, flow: &dyn Flow, at: At, slot: u32, fuel: &mut Fuel) -> Result<Start, Fault> {
        if !flow.admits(at, slot, fuel)? {
            return Ok(Start::Skip);
        }
        let scope: &dyn Scope = &at;
        Ok(match &flow.op(slot).kind {
            Kind::Agent(call) => {
                let agent = call.agent.render(scope, fuel)?;
                let name = agent.as_str().ok_or_else(|| format!("the agent's name is {}, not a string", agent.kind()));
                let agent = name.and_then(|name| check_name("agent name", name, &['-']).map_err(|fault| fault.message));
                let input = call.input.render(scope, fuel)?;
                self.limits.check_payload("the input", &input)?;
                Start::Job { agent: agent.map_err(|why| Code::ExpressionError.because(why))?, input }
            }
            Kind::Value(value) => Start::Value(value.render(scope, fuel)?),
            _ => Start::Open {
                input: flows::of(flow.op(slot)).map(|inner| inner.input(at, self.limits, fuel)).transpose()?.flatten(),
            },
        })
    }

    /// Checks an output that the server made itself. An agent's is checked before it gets here.
    fn accept(&mut self, op: &Arc<Op>, output: Json) -> Result<Payload, Fault> {
        if output.size() > self.limits.value_bytes {
            return Err(Limits::exceeded(
                format_args!("the output is {} bytes", output.size()),
                "value_bytes",
                self.limits.value_bytes,
            ));
        }
        if output.depth() > self.limits.payload_depth {
            let found = format_args!("the output is nested {} deep", output.depth());
            return Err(Limits::exceeded(found, "payload_depth", self.limits.payload_depth));
        }
        if let Some(schema) = &op.output_schema {
            self.effort += 100;
            schema.require(&output, Code::InvalidOutput, "the output misses output_schema")?;
        }
        self.keep(output)
    }

    /// Outputs stay in memory while the task runs, so their total has a limit.
    pub fn keep(&mut self, output: Json) -> Result<Payload, Fault> {
        let output = self.payload(output);
        let total = self.task.output_bytes + output.size;
        if total > self.limits.task_bytes && !self.task.outputs.contains_key(&output.digest) {
            return Err(Limits::exceeded(
                format_args!("the task's outputs come to {total} bytes"),
                "task_bytes",
                self.limits.task_bytes,
            ));
        }
        Ok(output)
    }

    pub fn payload(&mut self, json: Json) -> Payload {
        self.effort += json.size() as u64 / 8192;
        self.task.salt.payload(json)
    }

    pub fn frame_is_due(&mut self, id: FrameId) {
        let frame = &self.task[id];
        let outcome = if let Kind::Pause = self.task.op(id).kind {
            Outcome::Succeeded(self.task.salt.payload(Json::null()))
        } else {
            let allowed = humantime::format_duration(frame.deadline.unwrap_or(self.now).since(frame.opened));
            let what = if id == FrameId::ROOT { "the task" } else { "it" };
            Outcome::Failed(
                self.failure(id, &Code::Timeout.because(format!("{what} ran past its timeout of {allowed}"))),
            )
        };
        self.end(id, outcome);
    }

    pub fn fail_task(&mut self, fault: &Fault) {
        self.end(FrameId::ROOT, Outcome::Failed(self.failure(FrameId::ROOT, fault)));
    }

    pub fn end(&mut self, id: FrameId, outcome: Outcome) {
        self.end_with(id, outcome, None);
    }

    /// Ends a frame that is open, after cancelling whatever is still open inside it.
    pub fn end_with(&mut self, id: FrameId, outcome: Outcome, result: Option<(u32, Envelope)>) {
        if !self.task[id].is_open() {
            return;
        }
        if self.task[id].open_children > 0 {
            let reason = match &outcome {
                Outcome::Cancelled(failure) => failure.clone(),
                Outcome::Failed(failure) if !failure.step.is_empty() => {
                    self.failure(id, &Code::Cancelled.because(format!("step {:?} failed", failure.step)))
                }
                Outcome::Failed(failure) => Failure { code: Code::Cancelled, ..failure.clone() },
                _ => self.failure(id, &Code::Cancelled.because("its result is no longer needed")),
            };
            let children: Vec<FrameId> = self.task[id].children.values().copied().collect();
            children.into_iter().for_each(|child| self.end(child, Outcome::Cancelled(reason.clone())));
        }
        let frame = &self.task[id];
        let (parent, slot, kind) = (frame.parent, frame.slot, kind(id, &frame.part, outcome.status()));
        // Only its parent cancels a frame, and is ending too.
        let tell_parent = parent.filter(|_| !matches!(outcome, Outcome::Cancelled(_)));
        let (attempt, message) = result.unzip();
        self.emit(
            id,
            Event { message: message.map(Box::new), ..Event::draft(kind, Fact::Ended { frame: id, outcome, attempt }) },
        );
        if let Some(parent) = tell_parent {
            self.task.work.push_front(Work::Advance(parent, Some(slot)));
        }
    }
}

fn kind(frame: FrameId, part: &str, what: &str) -> Name {
    let family = match (frame, part) {
        (FrameId::ROOT, _) => "task",
        (_, "") => "step",
        _ => "part",
    };
    format_smolstr!("{family}.{what}")
}
