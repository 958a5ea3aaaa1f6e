//! Publishing over plain HTTP. The body is the message, so that another service's webhook can point straight here.

use axum::{
    Extension, Router,
    extract::{Path, Query, Request, State, rejection::QueryRejection},
    http::header,
    response::{IntoResponse, Response},
    routing::post,
};
use ripieno_core::Code;
use serde::Deserialize;

use super::{Api, auth::Caller, convert, models::read, status::HttpError};
use crate::proto;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    id: Option<String>,
}

pub fn routes() -> Router<Api> {
    Router::new().route("/v1/topics/{topic}", post(publish))
}

async fn publish(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(topic): Path<String>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> Result<Response, HttpError> {
    let Query(options) = options.map_err(|error| Code::InvalidArgument.error(error.body_text()))?;
    let (parts, body) = request.into_parts();
    let (id, value) = (convert::posted_id(options.id, &parts.headers)?, read(&api, body).await?);
    let published = api.publish_as(caller, &topic, value, id, convert::traceparent(&parts.headers)).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], proto::to_json(&published)? + "\n").into_response())
}
