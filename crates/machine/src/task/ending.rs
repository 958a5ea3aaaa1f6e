//! Ending frames: taking their outputs, cancelling what is still open inside them, and telling their parents.

use ripieno_core::{Code, Error, FrameId, Json, Limits, Payload};
use ripieno_plan::{Kind, Op};

use super::{
    Awaits, Envelope, Event, EventData, Failure, Findings, JobState, Origin, Outcome, Source, flows::At, frames::kind,
    state::Work, turn::Turn,
};

/// What a frame's last event says besides its outcome.
#[derive(Default)]
pub struct Ending {
    /// The attempt that gave the output, and its message.
    pub result: Option<(u32, Envelope)>,
    pub early: bool,
    /// As [`Origin::sources`].
    pub sources: Vec<Source>,
    /// Set if the output was searched for them. Otherwise it carries those of its sources.
    pub findings: Option<Findings>,
}

impl Turn<'_> {
    /// Checks an output that the server made itself. An agent's is checked before it gets here.
    pub fn accept(&mut self, op: &Op, output: Json) -> Result<Payload, Error> {
        if output.size() > self.limits.value_bytes {
            let found = format_args!("the output is {} bytes", output.size());
            return Err(Limits::exceeded(found, "value_bytes", self.limits.value_bytes));
        }
        if output.depth() > self.limits.payload_depth {
            let found = format_args!("the output is nested {} deep", output.depth());
            return Err(Limits::exceeded(found, "payload_depth", self.limits.payload_depth));
        }
        if let Some(schema) = &op.output_schema {
            self.effort += 100;
            schema.require(&output, Code::InvalidOutput, "the output does not match output_schema")?;
        }
        self.keep(output)
    }

    /// Holds the total of a task's distinct outputs to its limit.
    pub fn keep(&mut self, output: Json) -> Result<Payload, Error> {
        let output = self.payload(output);
        let total = self.task.output_bytes + output.size;
        if total > self.limits.task_bytes && !self.task.outputs.contains(&output.digest) {
            let found = format_args!("the task's outputs come to {total} bytes");
            return Err(Limits::exceeded(found, "task_bytes", self.limits.task_bytes));
        }
        Ok(output)
    }

    pub fn frame_is_due(&mut self, id: FrameId) {
        let frame = &self.task[id];
        let is_backoff = frame.child_call().is_none() && matches!(self.task.op(id).kind, Kind::Pause);
        if is_backoff || frame.awaits() == Some(&Awaits::Time) {
            return self.end(id, Outcome::Succeeded(self.task.salt.payload(Json::null())));
        }
        let allowed =
            self.task.op(id).timeout.unwrap_or_else(|| frame.deadline.unwrap_or(self.now).since(frame.opened));
        let what = match (frame.question(), frame.awaits()) {
            (Some(_), _) => "nobody answered within".into(),
            (_, Some(Awaits::Signal(name))) => format!("the signal {name:?} did not come within"),
            _ if id == FrameId::ROOT => "the task ran past".into(),
            _ => "it ran past".to_owned(),
        };
        let error = Code::Timeout.error(format!("{what} its timeout of {}", humantime::format_duration(allowed)));
        self.end(id, Outcome::Failed(self.failure(id, &error)));
    }

    pub fn fail_task(&mut self, error: &Error) {
        self.end(FrameId::ROOT, Outcome::Failed(self.failure(FrameId::ROOT, error)));
    }

    /// Ends a step with its `output`, and the plan that it is in with `result`.
    pub fn finish(&mut self, id: FrameId, output: Json, result: Json, mut sources: Vec<Source>) -> Result<(), Error> {
        let plan = self.task.headers(id).next().map_or(FrameId::ROOT, |(plan, _)| plan);
        let (output, result) = (self.keep(output)?, self.accept(&self.task.op(plan).clone(), result)?);
        self.end(id, Outcome::Succeeded(output));
        sources.push(Source::Output(id));
        self.end_with(plan, Outcome::Succeeded(result), Ending { early: true, sources, ..Ending::default() });
        Ok(())
    }

    pub fn end(&mut self, id: FrameId, outcome: Outcome) {
        self.end_with(id, outcome, Ending::default());
    }

    /// Ends a frame that is open, after cancelling whatever is still open inside it.
    pub fn end_with(&mut self, id: FrameId, outcome: Outcome, ending: Ending) {
        if !self.task[id].is_open() {
            return;
        }
        self.cancel_inside(id, &outcome);
        let (kind, (attempt, message)) = (kind(id, &self.task[id].part, outcome.status()), ending.result.unzip());
        // Only something further out cancels a frame, and knows it.
        let is_news = !matches!(outcome, Outcome::Cancelled(_));
        let findings = ending.findings.unwrap_or_else(|| self.carried(id, &ending.sources, &outcome));
        let place = self.task[id].parent.map(|parent| At::new(self.task, parent).slot(self.task[id].slot));
        // A plan that finishes early has decided what its approvals mean.
        let refusals = if ending.early { Box::default() } else { self.task.refusals(id, place, &outcome) };
        let origin = Origin { sources: ending.sources.into(), refusals, ..self.record_findings(findings) };
        let data = EventData::Ended { frame: id, outcome, attempt, early: ending.early };
        self.emit(id, Event { message: message.map(Box::new), origin, ..Event::draft(kind, data) });
        if is_news {
            self.tell_parent(id);
        }
    }

    pub(super) fn cancel_inside(&mut self, id: FrameId, outcome: &Outcome) {
        let frame = &self.task[id];
        let children =
            frame.children.values().filter(|&&child| self.task[child].is_open() && !self.task[child].is_sent());
        let mut open: Vec<FrameId> = if frame.open_children > 0 { children.copied().collect() } else { Vec::new() };
        open.extend(self.task.sent.iter().filter(|_| id == FrameId::ROOT));
        if open.is_empty() {
            return;
        }
        let reason = match outcome {
            Outcome::Cancelled(failure) => failure.clone(),
            Outcome::Failed(failure) if !failure.step.is_empty() => {
                self.failure(id, &Code::Cancelled.error(format!("step {:?} failed", failure.step)))
            }
            Outcome::Failed(failure) => Failure { code: Code::Cancelled, ..failure.clone() },
            _ => self.failure(id, &Code::Cancelled.error("its result is no longer needed")),
        };
        open.into_iter().for_each(|child| self.end(child, Outcome::Cancelled(reason.clone())));
    }

    fn tell_parent(&mut self, id: FrameId) {
        let frame = &self.task[id];
        let Some(parent) = frame.parent else { return };
        match (frame.outcome(), &self.task[parent].job) {
            // Nobody waits for it, so only the task can say that it failed.
            (Some(Outcome::Failed(failure)), _) if frame.is_sent() => {
                self.end(FrameId::ROOT, Outcome::Failed(failure.clone()))
            }
            _ if frame.is_sent() && self.task.sent.is_empty() => {
                self.task.work.push_front(Work::Advance(FrameId::ROOT, None))
            }
            (_, Some(job)) if job.state == JobState::Suspended && !frame.is_sent() => self.requeue(parent),
            (_, Some(_)) if frame.is_judge() => self.task.work.push_front(Work::Advance(parent, None)),
            (_, Some(_)) => {}
            (_, None) => self.task.work.push_front(Work::Advance(parent, Some(frame.slot))),
        }
    }
}
