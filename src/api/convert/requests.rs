//! Requests on their way in. Whatever is wrong with one is refused here.

use std::{collections::HashSet, time::Duration};

use ripieno_core::{
    AttemptId, Code, Error, Json, Limit, Limits, Name, NanoUsd, TaskId, TraceParent, Unit, check_name, shorten,
    whole_numbers,
};
use ripieno_machine::{
    rows::AgentRow,
    task::{Citation, Citations, Confidence, Names, QuestionId},
};

use crate::{
    api::auth::Caller,
    proto::{self, attempt_result::Outcome, submit_task_request as submit},
    query::Previews,
    runtime::{Answer, FromWorker, Hello, LiveKind, NewIsolation, NewTask, PlanSource},
};

const MAX_FAILED_RESULTS: usize = 256;
const MAX_TRACEBACK_BYTES: usize = 64 << 10;

fn invalid(message: impl Into<String>) -> Error {
    Code::InvalidArgument.error(message)
}

pub fn duration(field: &str, duration: Option<prost_types::Duration>) -> Result<Option<Duration>, Error> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    duration
        .map(|duration| {
            Duration::try_from(duration)
                .map(|duration| duration.min(100 * YEAR))
                .map_err(|_| invalid(format!("{field} cannot be negative")))
        })
        .transpose()
}

/// `None` if it is empty.
pub fn search(text: &str) -> Result<Option<String>, Error> {
    if text.len() > 256 || text.contains(char::is_control) {
        return Err(Code::InvalidArgument.error("a search is at most 256 bytes of text without control characters"));
    }
    Ok((!text.is_empty()).then(|| text.into()))
}

pub fn limit(limit: proto::Limit) -> Result<Limit, Error> {
    let limit = Limit { tokens: limit.tokens, nano_usd: limit.nano_usd.map(NanoUsd), calls: limit.calls };
    if Unit::ALL.iter().any(|&unit| limit.of(unit).is_some_and(|most| most < 0)) {
        Err(invalid("a limit cannot be negative"))
    } else {
        Ok(limit)
    }
}

pub fn request_id(id: &str) -> Result<Name, Error> {
    if (1..=64).contains(&id.len()) { Ok(id.into()) } else { Err(invalid("request_id must be 1 to 64 bytes")) }
}

/// The place in its task of the event that a message's id names. `None` if the id is empty.
pub fn sequence(field: &str, id: &str, task: &TaskId) -> Result<Option<u64>, Error> {
    let parsed = || id.strip_prefix(task.as_str())?.strip_prefix('/')?.parse().ok();
    (!id.is_empty())
        .then(|| parsed().ok_or_else(|| invalid(format!("{field} is not an id from task {task}"))))
        .transpose()
}

/// `None` if the id is empty.
pub fn question_id(approval_id: &str, task: &TaskId) -> Result<Option<QuestionId>, Error> {
    let wrong = || invalid(format!("approval_id is not an id from task {task}"));
    (!approval_id.is_empty()).then(|| QuestionId::parse(approval_id, task).ok_or_else(wrong)).transpose()
}

/// The server chooses it if the caller has not.
pub fn new_task_id(id: &str) -> Result<TaskId, Error> {
    if id.is_empty() { Ok(TaskId::trusted(uuid::Uuid::now_v7().simple().to_string())) } else { TaskId::chosen(id) }
}

/// The id of a message or a signal, from `?id=` or else the header `Idempotency-Key`. It is empty if there is none.
pub fn posted_id(in_query: Option<String>, headers: &axum::http::HeaderMap) -> Result<String, Error> {
    let in_header = headers.get("idempotency-key").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
    let id = in_query.filter(|id| !id.is_empty()).or(in_header).unwrap_or_default();
    // The query's parser too puts this in place of bytes that are not UTF-8, so that two ids could become one.
    if id.contains(char::REPLACEMENT_CHARACTER) {
        return Err(Code::InvalidArgument.error("the id is not UTF-8"));
    }
    Ok(id)
}

/// One that is malformed is ignored, as W3C Trace Context says.
pub fn traceparent(headers: &axum::http::HeaderMap) -> Option<TraceParent> {
    headers.get("traceparent")?.to_str().ok()?.parse().ok()
}

pub fn isolation(isolation: proto::Isolation) -> Result<NewIsolation, Error> {
    let proto::Isolation { stand_ins_json, real_tools, knowledge_as_of_task: task, budget } = isolation;
    let stand_in = |(name, result): (String, String)| Ok((check_name("tool name", &name, &['-', '.', '/'])?, result));
    let pattern = |pattern: &String| check_name("tool name", pattern, &['-', '.', '/', '*']);
    Ok(NewIsolation {
        stand_ins: stand_ins_json.into_iter().map(stand_in).collect::<Result<_, Error>>()?,
        real_tools: real_tools.iter().map(pattern).collect::<Result<_, _>>()?,
        as_of_task: (!task.is_empty()).then(|| TaskId::parse(&task)).transpose()?,
        budget: budget.map(limit).transpose()?.filter(|budget| *budget != Limit::default()),
    })
}

pub fn new_task(
    request: proto::SubmitTaskRequest,
    caller: &Caller,
    traceparent: Option<TraceParent>,
) -> Result<NewTask, Error> {
    let id = new_task_id(&request.task_id)?;
    let source = request.source.or_else(|| Some(submit::Source::PlanName(caller.token()?.plan.to_string())));
    let plan = plan_source(source, request.plan_version)?;
    let input = match request.argument {
        Some(submit::Argument::InputJson(text)) => text,
        Some(submit::Argument::Input(value)) => {
            let inexact =
                || Code::InvalidInput.error("`input` cannot hold so large a number exactly; send it in `input_json`");
            whole_numbers(a2a_pb::pbconv::proto_value_to_json_value(&value)).ok_or_else(inexact)?.to_string()
        }
        None => "{}".into(),
    };
    let metadata = (!request.metadata.is_empty()).then(|| Json::of(&request.metadata));
    if let Some(size) = metadata.as_ref().map(Json::size).filter(|&size| size > Previews::WHOLE_BYTES) {
        return Err(Code::LimitExceeded
            .error(format!("the metadata is {size} bytes as JSON, over the limit of {}", Previews::WHOLE_BYTES)));
    }
    caller.confine(NewTask {
        id,
        plan,
        input,
        metadata,
        traceparent,
        actor: caller.name.clone(),
        is_client: caller.confinement().is_some(),
        names: Names::parse(&request.conversation, &request.user)?,
        handles: None,
        isolation: request.isolation.map(isolation).transpose()?,
    })
}

pub fn plan_source(source: Option<submit::Source>, version: i64) -> Result<PlanSource, Error> {
    let name = |name: &str| check_name("plan name", name, &['-']);
    match (source, version) {
        (None, _) => Err(invalid("give the plan's text as `plan`, or a stored one's name as `plan_name`")),
        (Some(submit::Source::Plan(text)), 0) => Ok(PlanSource::Text(text)),
        (Some(submit::Source::Plan(_)), _) => {
            Err(invalid("`plan_version` goes with a stored plan's name, and not with a plan's text"))
        }
        (Some(submit::Source::PlanName(plan)), 0) => Ok(PlanSource::Stored(name(&plan)?)),
        (Some(submit::Source::PlanName(plan)), version) => Ok(PlanSource::Version(name(&plan)?, version)),
    }
}

pub fn hello(hello: proto::Hello, caller: &Caller, limits: &Limits) -> Result<Hello, Error> {
    let id = &hello.worker_id;
    if id.is_empty() || id.len() > 64 || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(invalid("worker_id must be 1 to 64 ASCII letters, digits and \"-\""));
    }
    if hello.agents.is_empty() {
        return Err(invalid("a worker must serve at least one agent"));
    }
    let size: usize = hello.agents.iter().map(prost::Message::encoded_len).sum();
    if size > limits.plan_bytes.max(1 << 20) {
        return Err(Limits::exceeded(
            format_args!("the worker's agents take {size} bytes to describe"),
            "plan_bytes",
            limits.plan_bytes,
        ));
    }
    let mut names = HashSet::new();
    let mut agent = |spec: proto::AgentSpec| {
        let name = check_name("agent name", &spec.name, &['-'])?;
        if !caller.may_serve(&name) {
            return Err(Code::PermissionDenied.error(format!("key {:?} may not serve the agent {name:?}", caller.name)));
        }
        if !names.insert(name.clone()) {
            return Err(invalid(format!("the worker registers the agent {name:?} twice")));
        }
        if spec.confirm && !spec.tool {
            return Err(invalid(format!("the agent {name:?} has `confirm`, which is only for a tool")));
        }
        let schema = Json::parse(spec.input_schema_json.clone()).ok().filter(|_| spec.tool);
        if schema.is_some_and(|schema| schema.get("type").is_some_and(|kind| kind.as_str() != Some("object"))) {
            return Err(invalid(format!("the input schema of the tool {name:?} must describe an object")));
        }
        Ok(AgentRow {
            is_tool: spec.tool,
            confirm: spec.confirm,
            name,
            description: spec.description,
            version: shorten(&spec.version, 128).into(),
            slots: spec.slots.max(1),
            input_schema: spec.input_schema_json,
            output_schema: spec.output_schema_json,
            timeout_ms: duration("timeout", spec.timeout)?.map(|timeout| timeout.as_millis() as u64),
            retries: spec.retries,
            delegates: spec
                .delegates
                .map(|delegates| delegates.agents.iter().map(|name| check_name("agent name", name, &['-'])).collect())
                .transpose()?,
        })
    };
    Ok(Hello {
        key: caller.name.clone(),
        worker: id.into(),
        name: shorten(&hello.worker_name, 256).into(),
        agents: hello.agents.into_iter().map(&mut agent).collect::<Result<_, _>>()?,
        attempts: attempt_ids(&hello.attempt_ids)?,
        drain: hello.drain,
    })
}

fn attempt_ids(ids: &[String]) -> Result<Vec<AttemptId>, Error> {
    ids.iter().map(|id| id.parse()).collect()
}

pub fn from_worker(frame: proto::ConnectRequest) -> Result<FromWorker, Error> {
    if frame.hello.is_some() {
        return Err(invalid("only a stream's first frame may hold `hello`"));
    }
    let progress = frame.progress.into_iter().map(|piece| {
        let fraction = piece.fraction.filter(|fraction| fraction.is_finite()).map(|fraction| fraction.clamp(0.0, 1.0));
        let (kind, text, fraction) = if piece.delta.is_empty() {
            (LiveKind::Progress, piece.text, fraction)
        } else {
            (LiveKind::Delta, piece.delta, None)
        };
        Ok((piece.attempt_id.parse()?, kind, text, fraction))
    });
    let results = frame.results.into_iter().map(|result| {
        let confidence = match result.confidence() {
            proto::Confidence::Unspecified => None,
            proto::Confidence::Quoted => Some(Confidence::Quoted),
            proto::Confidence::Inferred => Some(Confidence::Inferred),
            proto::Confidence::Unsupported => Some(Confidence::Unsupported),
        };
        let citations =
            result.citations.into_iter().map(|proto::Citation { text, uri }| Citation { uri, text }).collect();
        let answer = match result.outcome.ok_or_else(|| invalid("a result needs an outcome"))? {
            Outcome::OutputJson(text) => Answer::Output(text, Citations { citations, confidence }),
            Outcome::OversizeBytes(size) => Answer::Oversize(size.max(0) as usize),
            Outcome::Failure(failure) => {
                // Those are the server's findings, and would let a worker retry without end.
                let code = failure
                    .code
                    .parse()
                    .ok()
                    .filter(|code| !matches!(code, Code::Parked | Code::Undelivered | Code::WorkerLost));
                let start =
                    failure.traceback.ceil_char_boundary(failure.traceback.len().saturating_sub(MAX_TRACEBACK_BYTES));
                let error = code.unwrap_or(Code::AgentError).error(failure.message);
                // A place that is wrong was refused when it was to be recorded.
                let places = failure.failed_results.into_iter().take(MAX_FAILED_RESULTS);
                let failed_results = places.filter_map(|place| super::place(Some(place)).ok()).collect();
                Answer::Raised {
                    failed_results,
                    error,
                    fatal: failure.fatal,
                    traceback: failure.traceback[start..].into(),
                }
            }
            Outcome::Release(release) => Answer::Release { offer: Some(release.offer_id).filter(|&id| id > 0) },
        };
        Ok((result.attempt_id.parse()?, answer))
    });
    Ok(FromWorker {
        reserved: None,
        received: attempt_ids(&frame.received_attempt_ids)?,
        progress: progress.collect::<Result<_, Error>>()?,
        logs: frame
            .logs
            .into_iter()
            .map(|log| Ok((log.attempt_id.parse()?, log.lines)))
            .collect::<Result<_, Error>>()?,
        results: results.collect::<Result<_, Error>>()?,
        drain: frame.drain,
    })
}
