//! A task as a trace, in OpenTelemetry's conventions for generative AI.
//!
//! A span is made whole by the event that ends it. Its ids follow from the task's salt, so any node can name its
//! parent, and a task that outlives a node still has one trace.

use std::time::{Duration, SystemTime};

use opentelemetry::{
    InstrumentationScope, KeyValue, Value,
    trace::{self, SpanContext, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use ripieno_core::{Code, Digest, FrameId, Time, TraceParent};
use ripieno_machine::task::{AttemptRef, Call, Event, EventData, Outcome, Settlement, Task};

type SpanId = [u8; 8];

/// A model as its provider knows it.
#[derive(Default)]
pub struct RemoteModel {
    pub name: String,
    /// The provider's preset or, if it has none, the API that it speaks.
    pub provider: String,
    pub host: String,
}

pub type ModelLookup = dyn Fn(&str) -> Option<RemoteModel> + Send + Sync;

fn text(key: &'static str, value: &str) -> KeyValue {
    KeyValue::new(key, value.to_owned())
}

pub fn context(parent: TraceParent) -> SpanContext {
    let (trace, span) = (TraceId::from_bytes(parent.trace), trace::SpanId::from_bytes(parent.span));
    SpanContext::new(trace, span, TraceFlags::default().with_sampled(parent.sampled), false, TraceState::NONE)
}

fn system_time(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time.0.try_into().unwrap_or(0))
}

fn derived<const N: usize>(task: &Task, kind: &str, numbers: [u64; 2]) -> [u8; N] {
    let digest = Digest::of(&[kind.as_bytes(), &task.salt.0, &numbers[0].to_be_bytes(), &numbers[1].to_be_bytes()]);
    std::array::from_fn(|place| digest.0[place])
}

pub fn trace(task: &Task) -> [u8; 16] {
    task.submission.traceparent.map_or_else(|| derived(task, "trace", [0, 0]), |parent| parent.trace)
}

pub fn of_attempt(task: &Task, attempt: AttemptRef) -> TraceParent {
    TraceParent {
        trace: trace(task),
        span: derived(task, "attempt", [attempt.frame.0.into(), attempt.number.into()]),
        sampled: true,
    }
}

/// That of the step which a frame is, or is a part of. A step that is resumed gets another.
fn of_step(task: &Task, frame: FrameId) -> SpanId {
    let step = task.outwards(frame).find(|&id| task[id].part.is_empty()).unwrap_or(frame);
    derived(task, "step", [step.0.into(), task[step].extras.as_ref().map_or(0, |extras| extras.revivals.into())])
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

pub fn ended_by(task: &Task, event: &Event, models: &ModelLookup) -> Vec<SpanData> {
    let outlines = match &event.data {
        EventData::Passed(_, Outcome::Skipped) => Vec::new(),
        EventData::Passed(opening, outcome) => Vec::from_iter(step(task, opening.frame, outcome)),
        EventData::Ended { frame, outcome, attempt: result, .. } => {
            // A cancellation ends an attempt with no event of its own.
            let is_cut = matches!(outcome, Outcome::Cancelled(_));
            let cut = task[*frame].job.as_ref().filter(|job| is_cut && job.was_running).map(|job| job.attempts);
            let last = result.or(cut).and_then(|number| {
                attempt(task, AttemptRef { frame: *frame, number }, is_cut.then_some(Code::Cancelled))
            });
            last.into_iter().chain(step(task, *frame, outcome)).collect()
        }
        EventData::AttemptFailed { attempt: failed, failure, .. } => {
            Vec::from_iter(attempt(task, *failed, Some(failure.code)))
        }
        EventData::Released { attempt: released, .. } => Vec::from_iter(attempt(task, *released, None)),
        EventData::CallEnded(ended, settlement) => Vec::from_iter(call(task, event, ended, settlement, models)),
        _ => Vec::new(),
    };
    let span = |Outline { name, id, parent, start, error, mut attributes }| {
        attributes.extend([text("gen_ai.conversation.id", task.id.as_str()), text("ripieno.step", &event.step)]);
        attributes.extend(error.map(|code| text("error.type", code.as_str())));
        attributes.retain(|pair| !matches!(&pair.value, Value::String(text) if text.as_str().is_empty()));
        SpanData {
            span_context: context(TraceParent { trace: trace(task), span: id, sampled: true }),
            parent_span_id: parent.map_or(trace::SpanId::INVALID, trace::SpanId::from_bytes),
            parent_span_is_remote: task.submission.traceparent.is_some_and(|submitter| parent == Some(submitter.span)),
            span_kind: if matches!(event.data, EventData::CallEnded(..)) {
                SpanKind::Client
            } else {
                SpanKind::Internal
            },
            name: name.trim_end().to_owned().into(),
            start_time: system_time(start),
            end_time: system_time(event.time),
            attributes,
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links: SpanLinks::default(),
            status: error.map_or(Status::Unset, |_| Status::error("")),
            instrumentation_scope: InstrumentationScope::builder("ripieno")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        }
    };
    outlines.into_iter().map(span).collect()
}

fn operation(name: &str, key: &'static str, subject: &str) -> (String, Vec<KeyValue>) {
    (format!("{name} {subject}"), vec![text("gen_ai.operation.name", name), text(key, subject)])
}

fn step(task: &Task, id: FrameId, outcome: &Outcome) -> Option<Outline> {
    let frame = Some(&task[id]).filter(|frame| frame.part.is_empty())?;
    let (name, attributes) = match frame.tool() {
        _ if id == FrameId::ROOT => operation("invoke_workflow", "gen_ai.workflow.name", &task.submission.plan_name),
        tool if !tool.is_empty() && !frame.is_mcp_step() && (frame.job.is_some() || frame.question().is_none()) => {
            operation("execute_tool", "gen_ai.tool.name", &tool)
        }
        _ => (format!("step {}", frame.step), Vec::new()),
    };
    let parent = match (frame.parent, frame.child_call()) {
        (None, _) => task.submission.traceparent.map(|parent| parent.span),
        (Some(job), Some(child_call)) => {
            Some(of_attempt(task, AttemptRef { frame: job, number: child_call.claim.attempt }).span)
        }
        (Some(parent), None) => Some(of_step(task, parent)),
    };
    let error = outcome.failure().map(|failure| failure.code);
    Some(Outline { name, id: of_step(task, id), parent, start: frame.opened, error, attributes })
}

fn attempt(task: &Task, attempt: AttemptRef, error: Option<Code>) -> Option<Outline> {
    let job = task[attempt.frame].job.as_ref()?;
    let (name, mut attributes) = operation("invoke_agent", "gen_ai.agent.name", &job.agent);
    attributes.extend([
        text("gen_ai.agent.version", &job.version),
        KeyValue::new("ripieno.attempt", i64::from(attempt.number)),
    ]);
    let (id, parent) = (of_attempt(task, attempt).span, Some(of_step(task, attempt.frame)));
    Some(Outline { name, id, parent, start: job.assigned, error, attributes })
}

/// The conventions' name for the provider behind a preset.
fn provider_name(preset: &str) -> &str {
    match preset {
        "azure" => "azure.ai.openai",
        "gemini" => "gcp.gemini",
        "mistral" => "mistral_ai",
        "xai" => "x_ai",
        same => same,
    }
}

fn call(task: &Task, event: &Event, call: &Call, settlement: &Settlement, models: &ModelLookup) -> Option<Outline> {
    // The node that began the call may have had another config.
    let remote = models(&call.model).unwrap_or_default();
    let (name, mut attributes) =
        operation(if call.embeds { "embeddings" } else { "chat" }, "gen_ai.request.model", &remote.name);
    attributes.extend([
        text("gen_ai.provider.name", provider_name(&remote.provider)),
        text("gen_ai.response.model", &settlement.model_version),
        KeyValue::new("gen_ai.usage.input_tokens", settlement.usage.input),
        KeyValue::new("gen_ai.usage.output_tokens", settlement.usage.output),
        text("server.address", &remote.host),
        text("ripieno.model", &call.model),
        text("ripieno.provider", &call.provider),
        KeyValue::new("ripieno.nano_usd", settlement.charge.nano_usd.0),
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
