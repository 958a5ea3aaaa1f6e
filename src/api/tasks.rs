//! Tasks over plain HTTP and JSON, for curl.

use std::{collections::BTreeMap, convert::Infallible};

use axum::{
    Extension, Router,
    extract::{Path, Query, Request, State, rejection::QueryRejection},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response, Sse, sse},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use ripieno_core::{Code, Error, Json, TaskId};
use ripieno_machine::rows::TaskRow;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Api, convert,
    models::read,
    status::{ErrorFormat, HttpError},
};
use crate::{
    api::auth::Caller,
    proto::{self, SubmitTaskRequest, submit_task_request as submit},
    query::Filter,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body<'a> {
    #[serde(default)]
    task_id: String,
    /// Text, or the plan as JSON.
    #[serde(borrow)]
    plan: Option<&'a RawValue>,
    plan_name: Option<String>,
    #[serde(default)]
    plan_version: i64,
    /// It is taken from the body as it is, null included.
    #[serde(default, rename = "input")]
    _input: serde::de::IgnoredAny,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
    #[serde(default)]
    conversation: String,
    #[serde(default)]
    user: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    #[serde(default)]
    wait: bool,
}

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/v1/tasks", post(submit))
        .route("/v1/tasks/{id}", get(show))
        .route("/v1/tasks/{id}/events", get(events))
}

fn waits(options: Result<Query<Options>, QueryRejection>) -> Result<bool, Error> {
    options.map(|options| options.wait).map_err(|error| Code::InvalidArgument.error(error.body_text()))
}

fn submission(json: &Json) -> Result<SubmitTaskRequest, Error> {
    let wrong = |why: String| Code::InvalidArgument.error(format!("the request cannot be read: {why}"));
    let Body { task_id, plan, plan_name, plan_version, metadata, conversation, user, .. } =
        serde_json::from_str(json.text()).map_err(|error| wrong(error.to_string()))?;
    let source = match (plan.map(RawValue::get), plan_name) {
        (Some(_), Some(_)) => return Err(wrong("it has both plan and plan_name".into())),
        (Some(plan), None) => Some(submit::Source::Plan(serde_json::from_str(plan).unwrap_or_else(|_| plan.into()))),
        (None, name) => name.map(submit::Source::PlanName),
    };
    let argument = json.get("input").map(|input| submit::Argument::InputJson(input.text().into()));
    Ok(SubmitTaskRequest { task_id, source, argument, metadata, conversation, user, isolation: None, plan_version })
}

/// The `Task` in proto3 JSON, and its output in place as well.
pub(super) async fn reply(api: &Api, status: StatusCode, row: TaskRow) -> Result<Response, HttpError> {
    let task = api.show(row).await?.unwrap_or_default();
    with_output(status, proto::to_json(&task)?, &task.output_json)
}

/// A conversation's token gets a `Turn`, and stops waiting at a question too.
async fn reply_to_token(
    api: &Api,
    status: StatusCode,
    caller: &Caller,
    id: &TaskId,
    waits: bool,
) -> Result<Response, HttpError> {
    let turn = api.await_turn(caller, id, (!waits).then(Default::default)).await?;
    with_output(status, proto::to_json(&turn)?, &turn.output_json)
}

fn with_output(status: StatusCode, mut text: String, output: &str) -> Result<Response, HttpError> {
    if !output.is_empty() {
        text.insert_str(text.len() - 1, &format!(",\"output\":{output}"));
    }
    Ok((status, [(header::CONTENT_TYPE, "application/json")], text + "\n").into_response())
}

async fn submit(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> Result<Response, HttpError> {
    let ((parts, body), waits) = (request.into_parts(), waits(options)?);
    let submission = submission(&read(&api, body).await?)?;
    let task = convert::new_task(submission, &caller, convert::traceparent(&parts.headers))?;
    if caller.token().is_some() {
        let (row, created) = api.engine.submit(task).await?;
        let status = if created && !waits { StatusCode::CREATED } else { StatusCode::OK };
        return reply_to_token(&api, status, &caller, &row.id, waits).await;
    }
    let (row, created) =
        if waits { (api.submit_and_wait(task, None).await?, false) } else { api.engine.submit(task).await? };
    reply(&api, if created { StatusCode::CREATED } else { StatusCode::OK }, row).await
}

async fn show(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    options: Result<Query<Options>, QueryRejection>,
) -> Result<Response, HttpError> {
    let waits = waits(options)?;
    if caller.token().is_some() {
        return reply_to_token(&api, StatusCode::OK, &caller, &TaskId::parse(&id)?, waits).await;
    }
    let wait = if waits { None } else { Some(Default::default()) };
    reply(&api, StatusCode::OK, api.engine.wait(&TaskId::parse(&id)?, caller.confinement(), wait).await?).await
}

async fn events(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    let (row, cursors) =
        (api.engine.task(&TaskId::parse(&id)?, caller.confinement()).await?, api.engine.cursors.clone());
    let last = headers.get("last-event-id").filter(|id| !id.is_empty());
    let after = last.map(|id| cursors.read(id.to_str().unwrap_or_default())).transpose()?;
    if let Some(cursor) = after.filter(|cursor| row.summary.closed && cursor.position >= row.head.position) {
        api.engine.check_cursor(cursor).await?;
        // It tells a browser not to connect again.
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let pages = api.engine.watch(Filter { chain: Some(row.id), ..Filter::default() }, after, false).await?;
    let frame = |event: proto::Event| {
        let frame = sse::Event::default().event(&event.r#type).data(proto::to_json(&event).unwrap_or_default());
        if event.cursor.is_empty() { frame } else { frame.id(event.cursor) }
    };
    let frames = pages.flat_map(move |page| {
        stream::iter(match page {
            Ok(page) => convert::events(&page, &cursors).map(frame).collect(),
            Err(error) => vec![sse::Event::default().event("error").data(ErrorFormat::OpenAi.body(&error.into()))],
        })
    });
    Ok(Sse::new(frames.map(Ok::<_, Infallible>)).keep_alive(sse::KeepAlive::default()).into_response())
}
