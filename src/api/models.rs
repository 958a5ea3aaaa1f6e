//! The routes that OpenAI's and Anthropic's clients call.

use std::{convert::Infallible, time::SystemTime};

use axum::{
    Extension, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, header},
    response::{IntoResponse, Response, Sse, sse},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;

use super::{Api, guard::too_large, status::Voice};
use crate::{
    auth::{Caller, Standing},
    engine::{Payer, aside},
    gateway::{CallError, DEFAULT_DEADLINE, Dialect, Frame, ModelRequest, Output},
    types::{Code, Fault, Json},
};

const PASSED_HEADERS: [&str; 3] = ["anthropic-version", "anthropic-beta", "openai-beta"];

pub fn routes() -> Router<Api> {
    let handler = |dialect| post(move |api, caller, request| call(api, caller, dialect, request));
    let routes = Dialect::ALL
        .into_iter()
        .fold(Router::new(), |routes, dialect| routes.route(&format!("/v1/{}", dialect.path()), handler(dialect)));
    // Anthropic's client adds `/v1` to a base URL that already has it.
    routes
        .route("/v1/v1/messages", handler(Dialect::Messages))
        .route("/v1/models", get(list))
        .route("/v1/v1/models", get(list))
}

/// The caller's key decides who pays, and how long the call may take.
pub fn model_request(caller: &Caller, dialect: Dialect, body: Json) -> ModelRequest {
    let (attempt, allowed) = match &caller.standing {
        Standing::Attempt(key) => {
            (Some((key.attempt.clone(), key.agent.clone())), key.deadline.since(SystemTime::now().into()))
        }
        Standing::Key(..) => (None, DEFAULT_DEADLINE),
    };
    let payer = Payer { attempt, owner: caller.name.clone() };
    ModelRequest {
        payer,
        deadline: Instant::now() + allowed,
        dialect,
        translate: false,
        body,
        headers: HeaderMap::new(),
    }
}

pub async fn read(api: &Api, body: Body) -> Result<Json, Fault> {
    let engine = api.engine.clone();
    let bytes = axum::body::to_bytes(body, engine.limits.payload_bytes).await.map_err(|_| too_large(&engine.limits))?;
    aside(bytes.len(), move || {
        let text = String::from_utf8(bytes.into())
            .map_err(|error| Code::InvalidArgument.because(format!("the request is not UTF-8: {error}")))?;
        engine.limits.admit("the request", text, Code::InvalidArgument)
    })
    .await
}

async fn call(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    dialect: Dialect,
    request: Request,
) -> Response {
    let voice = if dialect == Dialect::Messages { Voice::Anthropic } else { Voice::OpenAi };
    let (parts, body) = request.into_parts();
    let body = match read(&api, body).await {
        Ok(body) => body,
        Err(fault) => return voice.refuse(fault),
    };
    let passed = parts.headers.iter().filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str()));
    let headers = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
    let mut outputs = api.gateway.call(ModelRequest { headers, ..model_request(&caller, dialect, body) });
    // The status waits for the first output, so that a refusal of a stream is an ordinary error.
    let first = match outputs
        .recv()
        .await
        .unwrap_or_else(|| Err(Code::Internal.because("the call ended without an answer").into()))
    {
        Err(error) => return voice.refuse(error),
        Ok(Output::Done(completion)) => {
            return ([(header::CONTENT_TYPE, "application/json")], bytes::Bytes::from_owner(completion.body))
                .into_response();
        }
        first => first,
    };
    let event = move |output: Result<Output, CallError>| async move {
        let frame = match output {
            Ok(Output::Frame(frame)) => frame,
            Ok(Output::Done(_)) => return None,
            Err(error) => Frame {
                name: if dialect == Dialect::Chat { "" } else { "error" }.into(),
                data: voice.body(&error),
                text: String::new(),
            },
        };
        let event = if frame.name.is_empty() { sse::Event::default() } else { sse::Event::default().event(frame.name) };
        Some(Ok::<_, Infallible>(event.data(frame.data)))
    };
    Sse::new(stream::iter([first]).chain(ReceiverStream::new(outputs)).filter_map(event)).into_response()
}

/// One shape that both clients can read.
async fn list(State(api): State<Api>, Extension(caller): Extension<Caller>, headers: HeaderMap) -> Response {
    let key = if let Standing::Attempt(key) = &caller.standing { Some(key) } else { None };
    if let Some(key) = key
        && let Err(fault) = api.engine.require_running(key.attempt.clone()).await
    {
        return Voice::of("", &headers).refuse(fault);
    }
    let describe = |(name, provider)| json!({"id": name, "object": "model", "type": "model", "display_name": name, "owned_by": provider, "created": 0, "created_at": "1970-01-01T00:00:00Z"});
    let models: Vec<_> = api.gateway.catalog().list(key.map(|key| &key.agent)).map(describe).collect();
    let id = |model: Option<&serde_json::Value>| model.map(|model| model["id"].clone());
    axum::Json(json!({"object": "list", "first_id": id(models.first()), "last_id": id(models.last()), "has_more": false, "data": models})).into_response()
}
