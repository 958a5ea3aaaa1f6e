//! A task as a trace, in OpenTelemetry's conventions for generative AI.
//!
//! A span is made whole by the event that ends it. Its ids follow from the task's salt, so any node can name its
//! parent, and a task that outlives a node still has one trace.

use std::time::Duration;

use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, KeyValue, any_value::Value},
    trace::v1::{Span, Status, span::SpanKind, status::StatusCode},
};

use crate::{
    task::{Call, Event, Fact, Outcome, Settlement, Task, Try},
    types::{Code, Digest, FrameId, Time, TraceParent},
};

type SpanId = [u8; 8];

pub fn text(key: &str, value: &str) -> KeyValue {
    pair(key, Value::StringValue(value.into()))
}

fn pair(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}

fn derived<const N: usize>(task: &Task, kind: &str, numbers: [u64; 2]) -> [u8; N] {
    let digest = Digest::of(&[kind.as_bytes(), &task.salt.0, &numbers[0].to_be_bytes(), &numbers[1].to_be_bytes()]);
    std::array::from_fn(|place| digest.0[place])
}

fn trace(task: &Task) -> [u8; 16] {
    task.submission.traceparent.map_or_else(|| derived(task, "trace", [0, 0]), |parent| parent.trace)
}

pub fn of_attempt(task: &Task, attempt: Try) -> TraceParent {
    TraceParent {
        trace: trace(task),
        span: derived(task, "attempt", [attempt.frame.0.into(), attempt.number.into()]),
        sampled: true,
    }
}

/// That of the step which a frame is, or is a part of. A step that is resumed gets another.
fn of_step(task: &Task, frame: FrameId) -> SpanId {
    let step = task.outwards(frame).find(|&id| task[id].part.is_empty()).unwrap_or(frame);
    derived(task, "step", [step.0.into(), task[step].rare.as_ref().map_or(0, |rare| rare.revivals.into())])
}

/// What tells one span from another.
struct Outline {
    name: String,
    id: SpanId,
    parent: Option<SpanId>,
    start: Time,
    error: Option<Code>,
    attributes: Vec<KeyValue>,
}

pub fn ended_by(task: &Task, event: &Event) -> Vec<Span> {
    let outlines = match &event.fact {
        Fact::Passed(_, Outcome::Skipped) => Vec::new(),
        Fact::Passed(opening, outcome) => Vec::from_iter(step(task, opening.frame, outcome)),
        Fact::Ended { frame, outcome, attempt: result, .. } => {
            // A cancellation ends an attempt with no event of its own.
            let is_cut = matches!(outcome, Outcome::Cancelled(_));
            let cut = task[*frame].job.as_ref().filter(|job| is_cut && job.was_running).map(|job| job.attempts);
            let last = result
                .or(cut)
                .and_then(|number| attempt(task, Try { frame: *frame, number }, is_cut.then_some(Code::Cancelled)));
            last.into_iter().chain(step(task, *frame, outcome)).collect()
        }
        Fact::AttemptFailed { attempt: failed, failure, .. } => {
            Vec::from_iter(attempt(task, *failed, Some(failure.code)))
        }
        Fact::CallEnded(ended, settlement) => Vec::from_iter(call(task, event, ended, settlement)),
        _ => Vec::new(),
    };
    let span = |Outline { name, id, parent, start, error, mut attributes }| {
        attributes.extend([text("gen_ai.conversation.id", task.id.as_str()), text("ripieno.step", &event.step)]);
        attributes.extend(error.map(|code| text("error.type", code.as_str())));
        attributes.retain(|pair| {
            pair.value.as_ref().and_then(|it| it.value.as_ref()) != Some(&Value::StringValue(String::new()))
        });
        Span {
            trace_id: trace(task).into(),
            span_id: id.into(),
            parent_span_id: parent.map(Vec::from).unwrap_or_default(),
            name: name.trim_end().into(),
            kind: if matches!(event.fact, Fact::CallEnded(..)) { SpanKind::Client } else { SpanKind::Internal }.into(),
            start_time_unix_nano: start.0 as u64 * 1_000_000,
            end_time_unix_nano: event.time.0 as u64 * 1_000_000,
            attributes,
            status: error.map(|_| Status { code: StatusCode::Error.into(), ..Status::default() }),
            ..Span::default()
        }
    };
    outlines.into_iter().map(span).collect()
}

fn operation(name: &str, key: &str, subject: &str) -> (String, Vec<KeyValue>) {
    (format!("{name} {subject}"), vec![text("gen_ai.operation.name", name), text(key, subject)])
}

fn step(task: &Task, id: FrameId, outcome: &Outcome) -> Option<Outline> {
    let frame = Some(&task[id]).filter(|frame| frame.part.is_empty())?;
    let (name, attributes) = match frame.tool() {
        _ if id == FrameId::ROOT => operation("invoke_workflow", "gen_ai.workflow.name", &task.submission.plan_name),
        tool if !tool.is_empty() && frame.question().is_none() => operation("execute_tool", "gen_ai.tool.name", &tool),
        _ => (format!("step {}", frame.step), Vec::new()),
    };
    let parent = match (frame.parent, frame.errand()) {
        (None, _) => task.submission.traceparent.map(|parent| parent.span),
        (Some(job), Some(errand)) => Some(of_attempt(task, Try { frame: job, number: errand.claim.attempt }).span),
        (Some(parent), None) => Some(of_step(task, parent)),
    };
    let error = outcome.failure().map(|failure| failure.code);
    Some(Outline { name, id: of_step(task, id), parent, start: frame.opened, error, attributes })
}

fn attempt(task: &Task, attempt: Try, error: Option<Code>) -> Option<Outline> {
    let job = task[attempt.frame].job.as_ref()?;
    let (name, mut attributes) = operation("invoke_agent", "gen_ai.agent.name", &job.agent);
    attributes.extend([
        text("gen_ai.agent.version", &job.version),
        pair("ripieno.attempt", Value::IntValue(attempt.number.into())),
    ]);
    let (id, parent) = (of_attempt(task, attempt).span, Some(of_step(task, attempt.frame)));
    Some(Outline { name, id, parent, start: job.assigned, error, attributes })
}

fn call(task: &Task, event: &Event, call: &Call, settlement: &Settlement) -> Option<Outline> {
    let (name, mut attributes) =
        operation(if call.embeds { "embeddings" } else { "chat" }, "gen_ai.request.model", &call.model);
    attributes.extend([
        text("gen_ai.provider.name", &call.provider),
        text("gen_ai.response.model", &settlement.model_version),
        pair("gen_ai.usage.input_tokens", Value::IntValue(settlement.usage.input)),
        pair("gen_ai.usage.output_tokens", Value::IntValue(settlement.usage.output)),
        pair("ripieno.nano_usd", Value::IntValue(settlement.charge.nano_usd.0)),
    ]);
    Some(Outline {
        name,
        id: derived(task, "call", [event.sequence, 0]),
        parent: Some(of_attempt(task, call.attempt?).span),
        start: event.time.minus(Duration::from_millis(settlement.latency_ms)),
        error: settlement.failure.as_ref().map(|failure| failure.code),
        attributes,
    })
}
