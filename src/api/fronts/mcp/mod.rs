//! MCP's Streamable HTTP transport, for a server of tools. It keeps no state, so any node takes any request.
//!
//! It speaks the revisions that begin with `initialize`, and the one in which each request names its version.

mod tools;

use std::time::Duration;

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use ripieno_core::{Code, Json, JsonBuilder, Name, object, shorten};
use serde::{Deserialize, Deserializer, de::Error as _};

use crate::api::{Api, auth::Caller, guard::take_request_bytes, models::read, status::HttpError};

const PER_REQUEST_VERSION: &str = "2026-07-28";
/// Newest first.
const VERSIONS: [&str; 4] = [PER_REQUEST_VERSION, "2025-11-25", "2025-06-18", "2025-03-26"];
const VERSION_HEADER: &str = "mcp-protocol-version";
const SESSION_HEADER: &str = "mcp-session-id";

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
const HEADER_MISMATCH: i32 = -32020;
const UNSUPPORTED_VERSION: i32 = -32022;

/// The config's `[mcp]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpConfig {
    #[serde(deserialize_with = "plans")]
    plans: Vec<Name>,
    /// How long a call waits for its task.
    #[serde(deserialize_with = "crate::setting::duration")]
    wait: Option<Duration>,
}

fn plans<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Name>, D::Error> {
    let plans = Vec::<Name>::deserialize(deserializer)?;
    match plans.iter().find(|plan| tools::OWN.contains(&plan.as_str())) {
        Some(plan) => Err(D::Error::custom(format!("{plan} is one of the server's own tools; rename the plan"))),
        None => Ok(plans),
    }
}

struct RpcError {
    code: i32,
    message: String,
    data: Option<Json>,
}

impl RpcError {
    fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    fn respond(self, id: Option<&Json>) -> Response {
        let status = match self.code {
            PARSE_ERROR | INVALID_REQUEST | HEADER_MISMATCH | UNSUPPORTED_VERSION => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        };
        let error = object! {"code": self.code, "message": self.message, "data": self.data}.without_nulls();
        (status, json(object! {"jsonrpc": "2.0", "id": id, "error": error})).into_response()
    }
}

fn json(body: Json) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], bytes::Bytes::from_owner(body)).into_response()
}

/// One JSON-RPC request.
struct Call {
    caller: Caller,
    headers: HeaderMap,
    id: Json,
    method: String,
    params: Json,
}

impl Call {
    fn meta(&self, key: &str) -> Option<&Json> {
        self.params.get("_meta")?.get(key)
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn is_per_request(&self) -> bool {
        self.header(VERSION_HEADER) == Some(PER_REQUEST_VERSION)
    }

    /// A proxy may route or authorise by the headers, so they must say what the body does.
    fn check_headers(&self) -> Result<(), RpcError> {
        let version = self.meta("io.modelcontextprotocol/protocolVersion").and_then(Json::as_str);
        let differs = |name, own: Option<&str>| self.header(name).is_some_and(|given| Some(given) != own);
        let tool = self.params.get("name").and_then(Json::as_str);
        let is_encoded = self.header("mcp-name").is_some_and(|name| {
            let bytes = name.strip_prefix("=?base64?").and_then(|name| name.strip_suffix("?="));
            let bytes = bytes.and_then(|bytes| base64::Engine::decode(&base64::prelude::BASE64_STANDARD, bytes).ok());
            bytes.is_some_and(|bytes| tool.is_some_and(|tool| tool.as_bytes() == bytes))
        });
        if version.is_some() && version != self.header(VERSION_HEADER)
            || differs("mcp-method", Some(&self.method))
            || differs("mcp-name", tool) && !is_encoded
        {
            return Err(RpcError::new(HEADER_MISMATCH, "the MCP headers do not match the request's body"));
        }
        match self.header(VERSION_HEADER) {
            Some(version) if !VERSIONS.contains(&version) && self.method != "initialize" => Err(RpcError {
                data: Some(object! {"supported": VERSIONS, "requested": shorten(version, 64)}),
                ..RpcError::new(UNSUPPORTED_VERSION, "this version of the protocol is not supported")
            }),
            _ => Ok(()),
        }
    }
}

/// Adds the fields that the newest revision wants of a result.
fn result(own: &Json, is_listing: bool) -> Json {
    let mut result = JsonBuilder::object(own.size() + 64);
    for (key, value) in own.fields() {
        result.field(&key, &value);
    }
    if own.get("resultType").is_none() {
        result.field("resultType", "complete");
    }
    if is_listing {
        result.field("ttlMs", &0).field("cacheScope", "private");
    }
    result.finish()
}

pub async fn serve(State(api): State<Api>, Extension(caller): Extension<Caller>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let message = match read(&api, body).await {
        Ok(message) => message,
        Err(error) if error.code == Code::InvalidArgument => {
            return RpcError::new(PARSE_ERROR, error.message).respond(None);
        }
        Err(error) => return HttpError::from(error).into_response(),
    };
    let id = message.get("id").map(Json::detached);
    let method = message.get("method").and_then(Json::as_str).map(String::from);
    let params = message.get("params").cloned().unwrap_or_else(Json::null);
    let is_rpc = message.get("jsonrpc").and_then(Json::as_str) == Some("2.0");
    drop(message);
    let (id, method) = match (id, method) {
        (Some(id), Some(method)) if is_rpc => (id, method),
        // A notification. Cancelling a call leaves its task, whose id the client may have.
        (None, Some(_)) if is_rpc => return StatusCode::ACCEPTED.into_response(),
        (id, _) => return RpcError::new(INVALID_REQUEST, "send one JSON-RPC 2.0 request").respond(id.as_ref()),
    };
    let call = Call { caller, headers: parts.headers, id: id.clone(), method, params };
    if let Err(error) = call.check_headers() {
        return error.respond(Some(&id));
    }
    let capabilities = object! {"tools": object! {}};
    let server = object! {"name": "ripieno", "version": env!("CARGO_PKG_VERSION")};
    let (method, is_per_request) = (call.method.clone(), call.is_per_request());
    let outcome = match method.as_str() {
        "initialize" => {
            let asked = call.params.get("protocolVersion").and_then(Json::as_str);
            let version = asked.filter(|asked| VERSIONS[1..].contains(asked)).unwrap_or(VERSIONS[1]);
            let result = object! {"protocolVersion": version, "capabilities": capabilities, "serverInfo": server};
            // Nothing is kept under it. It only tells this client's request ids from those of others.
            let session = [(SESSION_HEADER, uuid::Uuid::now_v7().simple().to_string())];
            return (session, json(object! {"jsonrpc": "2.0", "id": id, "result": result})).into_response();
        }
        "server/discover" => {
            let meta = object! {"io.modelcontextprotocol/serverInfo": server};
            Ok(object! {"supportedVersions": VERSIONS, "capabilities": capabilities, "_meta": meta})
        }
        "ping" => Ok(object! {}),
        "tools/list" => api.mcp_tools().await.map_err(|error| RpcError::new(INTERNAL_ERROR, error.message)),
        "tools/call" => api.call_mcp_tool(call, take_request_bytes()).await,
        _ => {
            let error = RpcError::new(METHOD_NOT_FOUND, format!("there is no method {:?}", shorten(&method, 100)));
            // Under the earlier revisions, a 404 would say that the session has ended.
            let status = if is_per_request { StatusCode::NOT_FOUND } else { StatusCode::OK };
            return (status, error.respond(Some(&id))).into_response();
        }
    };
    match outcome {
        Ok(own) if !is_per_request => json(object! {"jsonrpc": "2.0", "id": id, "result": own}),
        Ok(own) => json(object! {"jsonrpc": "2.0", "id": id, "result": result(&own, method != "tools/call")}),
        Err(error) => error.respond(Some(&id)),
    }
}
