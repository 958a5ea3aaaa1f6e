//! The routes that OpenAI's and Anthropic's clients call.

use std::convert::Infallible;

use axum::{
    Extension, Router,
    body::Body,
    extract::{Path, Request, State},
    http::{HeaderMap, header},
    response::{IntoResponse, Response, Sse, sse},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use ripieno_core::{Code, Error, Json, Name};
use serde_json::json;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;

use super::{
    Api,
    fronts::plan_model,
    guard::{take_request_bytes, too_large},
    status::ErrorFormat,
};
use crate::{
    api::auth::{Caller, Principal},
    gateway::{ATTEMPT_DEADLINE, CallError, DEFAULT_DEADLINE, Dialect, Mode, ModelRequest, Output, StreamEvent},
    runtime::{Payer, offload},
};

const PASSED_HEADERS: [&str; 3] = ["anthropic-version", "anthropic-beta", "openai-beta"];

pub fn routes() -> Router<Api> {
    let mut routes = Router::new();
    // Anthropic's client adds `/v1` to a base URL that already has it.
    for (prefix, dialects) in [("/v1", &Dialect::ALL[..]), ("/v1/v1", &[Dialect::Messages][..])] {
        for &dialect in dialects {
            let handler = post(move |api, caller, request| call(api, caller, dialect, request));
            routes = routes.route(&format!("{prefix}/{}", dialect.path()), handler);
            if let Some(path) = dialect.counting_path() {
                let handler = post(move |api, caller, request| count_tokens(api, caller, dialect, request));
                routes = routes.route(&format!("{prefix}/{path}"), handler);
            }
        }
        routes = routes
            .route(&format!("{prefix}/models"), get(list))
            .route(&format!("{prefix}/models/{{model}}"), get(show));
    }
    routes
}

/// The caller's key decides who pays, and how long the call may take.
pub fn model_request(caller: &Caller, dialect: Dialect, body: Json) -> ModelRequest {
    let (attempt, allowed) = match &caller.principal {
        Principal::Attempt(key) => (Some((key.attempt.clone(), key.agent.clone())), ATTEMPT_DEADLINE),
        Principal::Key(..) | Principal::Conversation(_) => (None, DEFAULT_DEADLINE),
    };
    let payer = Payer { attempt, owner: caller.name.clone() };
    ModelRequest {
        leaves_room: false,
        payer,
        deadline: Instant::now() + allowed,
        dialect,
        mode: Mode::PassThrough,
        body,
        place: Default::default(),
        headers: HeaderMap::new(),
        reserved: take_request_bytes(),
    }
}

pub async fn read(api: &Api, body: Body) -> Result<Json, Error> {
    let engine = api.engine.clone();
    let bytes = axum::body::to_bytes(body, engine.limits.payload_bytes).await.map_err(|_| too_large(&engine.limits))?;
    offload(bytes.len(), move || {
        let text = String::from_utf8(bytes.into())
            .map_err(|error| Code::InvalidArgument.error(format!("the request is not UTF-8: {error}")))?;
        engine.limits.admit("the request", text, Code::InvalidArgument)
    })
    .await
}

fn format(dialect: Dialect) -> ErrorFormat {
    if dialect == Dialect::Messages { ErrorFormat::Anthropic } else { ErrorFormat::OpenAi }
}

async fn read_request(api: &Api, caller: &Caller, dialect: Dialect, request: Request) -> Result<ModelRequest, Error> {
    let (parts, body) = request.into_parts();
    let body = read(api, body).await?;
    let passed = parts.headers.iter().filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str()));
    let headers = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
    Ok(ModelRequest {
        headers,
        place: super::convert::place_in_headers(&parts.headers)?,
        ..model_request(caller, dialect, body)
    })
}

fn json_response(body: Json) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], bytes::Bytes::from_owner(body)).into_response()
}

async fn count_tokens(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    dialect: Dialect,
    request: Request,
) -> Response {
    let count = async { api.gateway.count_tokens(read_request(&api, &caller, dialect, request).await?).await };
    count.await.map_or_else(|error| format(dialect).refuse(error), json_response)
}

async fn call(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    dialect: Dialect,
    request: Request,
) -> Response {
    let (format, headers) = (format(dialect), request.headers().clone());
    let mut outputs = match read_request(&api, &caller, dialect, request).await {
        Ok(request) => match plan_model::named(&request.body).filter(|_| dialect == Dialect::Chat) {
            Some(plan) => return plan_model::serve(api, caller, plan, request, headers).await,
            None => api.gateway.call(request),
        },
        Err(error) => return format.refuse(error),
    };
    // The status waits for the first output, so that a refusal of a stream is an ordinary error.
    let first = match outputs
        .recv()
        .await
        .unwrap_or_else(|| Err(Code::Internal.error("the call ended without an answer").into()))
    {
        Err(error) => return format.refuse(error),
        Ok(Output::Done(completion)) => {
            api.budgets.reserve_reply(completion.body.size()).await;
            return json_response(completion.body);
        }
        first => first,
    };
    let event = move |output: Result<Output, CallError>| async move {
        let frame = match output {
            Ok(Output::StreamEvent(frame)) => frame,
            Ok(Output::Done(_)) => return None,
            Err(error) => StreamEvent {
                name: if dialect == Dialect::Chat { "" } else { "error" }.into(),
                data: format.body(&error),
                text: String::new(),
            },
        };
        let event = if frame.name.is_empty() { sse::Event::default() } else { sse::Event::default().event(frame.name) };
        Some(Ok::<_, Infallible>(event.data(frame.data)))
    };
    Sse::new(stream::iter([first]).chain(ReceiverStream::new(outputs)).filter_map(event)).into_response()
}

/// The agent whose attempt the caller is, if it is one. The attempt must still be running.
pub async fn calling_agent(api: &Api, caller: &Caller) -> Result<Option<Name>, Error> {
    let Principal::Attempt(key) = &caller.principal else { return Ok(None) };
    api.engine.require_running(key.attempt.clone()).await?;
    Ok(Some(key.agent.clone()))
}

/// One shape that both clients can read.
fn describe(name: &Name, provider: &Name) -> serde_json::Value {
    json!({"id": name, "object": "model", "type": "model", "display_name": name, "owned_by": provider, "created": 0, "created_at": "1970-01-01T00:00:00Z"})
}

async fn show(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Response {
    if id.contains(':') && api.plan_models(&caller).await.is_ok_and(|plans| plans.iter().any(|plan| *plan == id)) {
        return axum::Json(describe(&id.into(), &plan_model::OWNER)).into_response();
    }
    let found =
        calling_agent(&api, &caller).await.and_then(|agent| api.gateway.catalog().provider_of(agent.as_ref(), &id));
    match found {
        Ok(provider) => axum::Json(describe(&id.into(), &provider)).into_response(),
        Err(error) => ErrorFormat::of("", &headers).refuse(error),
    }
}

async fn list(State(api): State<Api>, Extension(caller): Extension<Caller>, headers: HeaderMap) -> Response {
    let agent = match calling_agent(&api, &caller).await {
        Ok(agent) => agent,
        Err(error) => return ErrorFormat::of("", &headers).refuse(error),
    };
    let mut models: Vec<_> =
        api.gateway.catalog().list(agent.as_ref()).map(|(name, provider)| describe(name, provider)).collect();
    match api.plan_models(&caller).await {
        Ok(plans) => models.extend(plans.iter().map(|name| describe(name, &plan_model::OWNER))),
        Err(error) => return ErrorFormat::of("", &headers).refuse(error),
    }
    let id = |model: Option<&serde_json::Value>| model.map(|model| model["id"].clone());
    axum::Json(json!({"object": "list", "first_id": id(models.first()), "last_id": id(models.last()), "has_more": false, "data": models})).into_response()
}
