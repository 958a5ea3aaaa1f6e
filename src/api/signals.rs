//! Signals and answers over plain HTTP, and the addresses at which anyone can send one signal to one task.

use axum::{
    Extension, Router,
    extract::{Path, Query, Request, State, rejection::QueryRejection},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use ripieno_core::{Code, Error, Json, Name, TaskId};
use serde::Deserialize;
use sha2::Sha256;

use super::{Api, auth::Caller, convert, guard::too_large, services::signal, status::HttpError, tasks::reply};
use crate::{proto::AnswerQuestionRequest, runtime::offload};

const PREFIX: &str = "/v1/signals/";
const SIGNATURE_BYTES: usize = 16;
/// The actor of a signal that came without a key.
const BY_URL: Name = Name::new_static("@signal-url");

/// It is signed and not stored, and so is the same on every attempt and every node.
pub struct SignalToken {
    pub task: TaskId,
    pub name: Name,
}

fn signer(secret: &[u8], claims: &[u8]) -> Hmac<Sha256> {
    let signer = Hmac::new_from_slice(secret).expect("HMAC takes a key of any length");
    signer.chain_update(b"\0signal\0").chain_update(claims)
}

impl SignalToken {
    pub fn path(&self, secret: &[u8]) -> String {
        let mut token = format!("{} {}", self.task, self.name).into_bytes();
        token.extend_from_slice(&signer(secret, &token).finalize().into_bytes()[..SIGNATURE_BYTES]);
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(token))
    }

    pub fn open(path: &str, secret: &[u8]) -> Result<Self, Error> {
        let read = || {
            let token = BASE64_URL_SAFE_NO_PAD.decode(path.strip_prefix(PREFIX)?).ok()?;
            let (claims, signature) = token.split_last_chunk::<SIGNATURE_BYTES>()?;
            signer(secret, claims).verify_truncated_left(signature).ok()?;
            let (task, name) = str::from_utf8(claims).ok()?.split_once(' ')?;
            Some(Self { task: TaskId::trusted(task), name: name.into() })
        };
        read()
            .ok_or_else(|| Code::Unauthenticated.error("this signal URL was not issued by this store, or is cut short"))
    }
}

/// A webhook may add parameters of its own.
#[derive(Deserialize)]
struct Options {
    id: Option<String>,
    #[serde(default)]
    step: String,
    #[serde(default)]
    approval_id: String,
}

/// The options, with the id of the request, and its body.
struct Posted {
    options: Options,
    id: String,
    value: Json,
}

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/v1/tasks/{id}/signals/{name}", post(send))
        .route("/v1/tasks/{id}/answer", post(answer))
        .route("/v1/signals/{token}", post(send_by_url))
}

/// A body that is not JSON is taken as text, unless it claims to be JSON or starts as a list or an object does.
async fn read(api: &Api, options: Result<Query<Options>, QueryRejection>, request: Request) -> Result<Posted, Error> {
    let Query(mut options) = options.map_err(|error| Code::InvalidArgument.error(error.body_text()))?;
    let ((parts, body), engine) = (request.into_parts(), api.engine.clone());
    let text_of =
        |name: &str| parts.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let id = convert::posted_id(options.id.take(), &parts.headers)?;
    let media_type = text_of(header::CONTENT_TYPE.as_str()).unwrap_or_default().to_lowercase();
    let bytes = axum::body::to_bytes(body, engine.limits.payload_bytes).await.map_err(|_| too_large(&engine.limits))?;
    let value = offload(bytes.len(), move || {
        let text = str::from_utf8(&bytes)
            .map_err(|error| Code::InvalidArgument.error(format!("the body is not UTF-8: {error}")))?;
        let text = text.trim_start_matches('\u{feff}').trim();
        let must_be_json =
            media_type.contains("json") || text.starts_with(['{', '[']) && !media_type.starts_with("text/");
        match engine.limits.admit("the body", text.into(), Code::InvalidArgument) {
            _ if text.is_empty() => Ok(Json::null()),
            Err(error) if error.code == Code::InvalidArgument && !must_be_json => Ok(Json::of(text)),
            result => result,
        }
    });
    Ok(Posted { options, id, value: value.await? })
}

async fn send(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path((task, name)): Path<(String, String)>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> Result<Response, HttpError> {
    let task = api.engine.task(&TaskId::parse(&task)?, caller.confinement()).await?;
    let Posted { id, value, .. } = read(&api, options, request).await?;
    api.engine.give_files(&task, &value, caller.giver()).await?;
    let row = api.engine.signal(task.id, signal(&name, value, id)?, caller.name).await?;
    reply(&api, StatusCode::OK, row).await
}

/// Its reply says nothing of the task.
async fn send_by_url(
    State(api): State<Api>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> Result<Response, HttpError> {
    let SignalToken { task, name } = SignalToken::open(request.uri().path(), &api.engine.identity.secret)?;
    let Posted { id, value, .. } = read(&api, options, request).await?;
    api.engine.signal(task, signal(&name, value, id)?, BY_URL).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], "{}\n").into_response())
}

async fn answer(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(task_id): Path<String>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> Result<Response, HttpError> {
    let Posted { options: Options { step, approval_id, .. }, id, value } = read(&api, options, request).await?;
    let value_json = if value.is_null() { String::new() } else { value.text().into() };
    let row =
        api.answer(caller, AnswerQuestionRequest { task_id, step, value_json, approval_id, request_id: id }).await?;
    reply(&api, StatusCode::OK, row).await
}
