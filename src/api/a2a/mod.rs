//! Stored plans as A2A agents: the way from a request to the handler.

mod answer;
mod card;
mod files;
mod handler;
mod list;
mod tasks;
mod validate;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use a2a::{JsonRpcRequest, JsonRpcResponse, methods};
use a2a_grpc::GrpcHandler;
use a2a_pb::proto::a2a_service_server::A2aServiceServer;
use axum::{
    Router,
    body::HttpBody,
    extract::{Path, Query, Request, State},
    http::Uri,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use ripieno_core::{Code, Error, Json, Name, shorten};
use tonic::codegen::Service;

use super::{Api, status::ErrorFormat};
use crate::api::{auth::Caller, origins::authority, status::HttpError};

const VERSION_HEADER: &str = "a2a-version";
/// Room for any request that carries no message.
const SMALL_REQUEST_BYTES: usize = 4096;

/// The config's `[a2a]`.
pub struct Published {
    pub plans: Vec<Name>,
    /// Where others reach the server, if that is not where their request for a card came to.
    pub url: Option<reqwest::Url>,
    pub has_tls: bool,
}

/// Who calls, and the plan in the path if there is one.
#[derive(Clone)]
struct Visit {
    caller: Caller,
    plan: Option<String>,
    /// Where the caller reaches this server.
    base: String,
    /// Of the protocol, if the caller names one.
    version: Option<String>,
    /// An error for which A2A has no code, and which it wants as a status of HTTP or gRPC.
    refusal: Arc<OnceLock<Error>>,
}

tokio::task_local! {
    /// The protocol's crates hand a handler nothing of a request but its headers.
    static VISIT: Visit;
}

async fn visit(
    plan: Option<String>,
    base: String,
    request: Request,
    serve: impl AsyncFnOnce(Request) -> Response,
) -> Response {
    let Some(caller) = request.extensions().get::<Caller>().cloned() else {
        return HttpError::from(Code::PermissionDenied.error("the request did not pass the guard")).into_response();
    };
    let format = ErrorFormat::of(request.uri().path(), request.headers());
    let version = request.headers().get(VERSION_HEADER).map(|value| String::from_utf8_lossy(value.as_bytes()).into());
    let refusal = Arc::new(OnceLock::new());
    let response = VISIT.scope(Visit { caller, plan, base, version, refusal: refusal.clone() }, serve(request)).await;
    refusal.get().map_or(response, |error| format.refuse(error.clone()))
}

/// Covers what the protocol's crate does not: a version in the query, a request without `params`, and a page size
/// below 1, which the crate reads as none.
async fn normalize(request: Request) -> Result<Request, Box<Response>> {
    let (mut head, body) = request.into_parts();
    let query = Query::<HashMap<String, String>>::try_from_uri(&head.uri).map(|query| query.0).unwrap_or_default();
    let version = query.iter().find(|(name, _)| name.eq_ignore_ascii_case(VERSION_HEADER));
    if let Some(version) = version.and_then(|(_, version)| version.parse::<axum::http::HeaderValue>().ok()) {
        head.headers.entry(VERSION_HEADER).or_insert(version);
    }
    head.uri = Uri::from_static("/");
    if body.size_hint().upper().is_none_or(|size| size > SMALL_REQUEST_BYTES as u64) {
        return Ok(Request::from_parts(head, body));
    }
    let bytes = axum::body::to_bytes(body, SMALL_REQUEST_BYTES).await;
    let bytes =
        bytes.map_err(|_| HttpError::from(Code::InvalidArgument.error("the request was cut off")).into_response())?;
    let body = match serde_json::from_slice::<JsonRpcRequest>(&bytes) {
        Ok(rpc @ JsonRpcRequest { params: None, .. }) => {
            Json::of(&JsonRpcRequest { params: Some(serde_json::json!({})), ..rpc }).text().to_owned().into()
        }
        Ok(JsonRpcRequest { id, method, params: Some(params), .. }) if method == methods::LIST_TASKS => {
            let refuse = |error: a2a::A2AError| axum::Json(JsonRpcResponse::error(id, error.into())).into_response();
            validate::page_size(params["pageSize"].as_i64()).map_err(|error| Box::new(refuse(error)))?;
            bytes.into()
        }
        _ => bytes.into(),
    };
    Ok(Request::from_parts(head, body))
}

pub fn routes(api: &Api) -> Router<Api> {
    let rpc = a2a_server::jsonrpc::jsonrpc_router(Arc::new(api.clone()));
    let published = api.published.clone();
    let forward = async move |Path(plan): Path<String>, request: Request| {
        let base = published.base(&request);
        match normalize(request).await {
            Ok(request) => {
                visit(Some(plan), base, request, async move |request| rpc.clone().call(request).await.into_response())
                    .await
            }
            Err(refusal) => *refusal,
        }
    };
    let forward = post(forward);
    Router::new()
        .route("/a2a/{plan}", forward.clone())
        .route("/a2a/{plan}/", forward)
        .route("/a2a/{plan}/.well-known/agent-card.json", get(card::serve))
}

pub fn grpc(api: &Api, most_bytes: usize) -> Router {
    let service = A2aServiceServer::new(GrpcHandler::new(Arc::new(api.clone()))).max_decoding_message_size(most_bytes);
    let enter = async |State(published): State<Arc<Published>>, request: Request, next: Next| {
        let base = published.base(&request);
        visit(None, base, request, async move |request| next.run(request).await).await
    };
    Router::new()
        .route_service("/lf.a2a.v1.A2AService/{*method}", service)
        .route_layer(middleware::from_fn_with_state(api.published.clone(), enter))
}

impl Published {
    fn base(&self, request: &Request) -> String {
        let own = || {
            let host = authority(request).map(|it| it.to_string()).unwrap_or_default();
            format!("{}://{host}", if self.has_tls { "https" } else { "http" })
        };
        self.url.as_ref().map_or_else(own, |url| url.as_str().trim_end_matches('/').into())
    }

    fn require(&self, plan: &str) -> Result<&Name, Error> {
        self.plans.iter().find(|name| *name == plan).ok_or_else(|| {
            Code::NotFound.error(format!(
                "no plan {:?} is published; the operator lists those under a2a.plans",
                shorten(plan, 128)
            ))
        })
    }
}
