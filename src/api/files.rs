//! Whole files over plain HTTP, for curl and for A2A's links.

use axum::{
    Extension, Router,
    body::{Body, HttpBody},
    extract::{Path, Query, Request, State, rejection::QueryRejection},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ripieno_core::{Code, Error, File, FileId, FileLabel, shorten};
use ripieno_machine::rows::Role;
use serde::Deserialize;

use super::{
    Api,
    auth::{Caller, Principal},
    guard::{Reader, expect_large_replies, shrink_reply},
    status::HttpError,
};
use crate::{
    runtime::{Acting, FileUser, FileWrite, Giver, Written},
    store::PIECE_BYTES,
};

/// Its body is a stream, which the guard leaves unread.
pub const PATH: &str = "/v1/files";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    #[serde(default)]
    name: String,
    #[serde(default)]
    media_type: String,
}

impl Caller {
    pub(super) fn file_user(&self) -> FileUser {
        if let Principal::Attempt(key) = &self.principal {
            let acting = Acting { attempt: key.attempt.clone(), agent: key.agent.clone() };
            return FileUser::Attempt(acting, self.name.clone());
        }
        FileUser::Key { name: self.name.clone(), reaches_all: self.confinement().is_none() }
    }

    pub(super) fn giver(&self) -> Giver<'_> {
        Giver { name: &self.name, is_admin: self.role() == Some(Role::Admin) }
    }
}

pub fn file_id(text: &str) -> Result<FileId, Error> {
    FileId::parse(text).ok_or_else(|| {
        let text = shorten(text, 100);
        Code::NotFound.error(format!("there is no file {text:?}; an id is \"file_\" and 32 hexadecimal digits"))
    })
}

pub fn routes() -> Router<Api> {
    Router::new().route(PATH, post(upload)).route("/v1/files/{id}", get(download))
}

async fn upload(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> Result<Response, HttpError> {
    let size = HttpBody::size_hint(request.body()).exact().unwrap_or(0);
    let mut reader = Reader::new(request.into_body());
    match receive(&api, &caller, options, size, &mut reader).await {
        Ok(file) => {
            let body = format!("{}\n", file.reference().text());
            Ok((StatusCode::CREATED, [(header::CONTENT_TYPE, "application/json")], body).into_response())
        }
        Err(error) => {
            reader.discard().await;
            Err(error.into())
        }
    }
}

async fn receive(
    api: &Api,
    caller: &Caller,
    options: Result<Query<Options>, QueryRejection>,
    size: u64,
    reader: &mut Reader,
) -> Result<File, Error> {
    let options = options.map_err(|error| Code::InvalidArgument.error(error.body_text()))?;
    let (user, label) = (caller.file_user(), FileLabel::new(&options.name, &options.media_type)?);
    let (mut upload, mut offset) = (None, 0);
    loop {
        let piece = reader.piece(&api.budgets.requests, PIECE_BYTES).await?;
        let (bytes, label) = (piece.bytes.len(), label.clone());
        let is_last = bytes < PIECE_BYTES;
        let write = FileWrite { upload, offset, data: piece.bytes.into(), is_last, label, sha256: None, size };
        match api.engine.write_file(&user, write).await? {
            Written::Open(id) => (upload, offset) = (Some(id), offset + bytes as u64),
            Written::Done(file) => return Ok(file),
        }
    }
}

async fn download(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<Response, HttpError> {
    let user = caller.file_user();
    let file = api.engine.file(&user, &file_id(&id)?).await?;
    let name = utf8_percent_encode(&file.label.name, NON_ALPHANUMERIC);
    let headers = [
        (header::CONTENT_TYPE, file.label.media_type.clone()),
        (header::CONTENT_LENGTH, file.size.to_string()),
        // A user's file must never run as a page of the dashboard's origin.
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (header::CONTENT_SECURITY_POLICY, "sandbox".into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::CACHE_CONTROL, "no-store".into()),
    ];
    expect_large_replies();
    Ok((headers, Body::from_stream(within_budget(api, user, &file))).into_response())
}

fn within_budget(api: Api, user: FileUser, file: &File) -> impl Stream<Item = Result<Bytes, Error>> + use<> {
    let mut pieces = api.engine.file_pieces(user, file).boxed();
    async_stream::try_stream! {
        loop {
            api.budgets.reserve_reply(PIECE_BYTES).await;
            let Some(piece) = pieces.next().await else { break };
            let piece = piece?;
            shrink_reply(piece.len());
            yield Bytes::from(piece);
        }
    }
}
