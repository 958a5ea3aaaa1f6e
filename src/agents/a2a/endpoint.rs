//! JSON-RPC calls to an A2A agent, which tell a refusal from a failure that may pass.

use std::time::Duration;

use a2a::{JsonRpcId, JsonRpcRequest, JsonRpcResponse, error_code};
use a2a_pb::protojson_conv::{self, ProtoJsonPayload};
use reqwest::{Body, Method, RequestBuilder, StatusCode, header};
use ripieno_core::Json;

use super::files::Attachments;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
/// For one request among retries, so that a connection that hangs is given up.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 64 << 20;

pub struct Endpoint {
    pub client: reqwest::Client,
    pub url: String,
    pub headers: Vec<(&'static str, String)>,
}

pub struct RpcError {
    pub message: String,
    /// The same request may succeed later.
    is_transient: bool,
    retry_after: Option<Duration>,
}

impl RpcError {
    pub fn transient(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_transient: true, retry_after: None }
    }

    fn permanent(message: impl ToString) -> Self {
        Self { is_transient: false, ..Self::transient(message) }
    }
}

impl From<reqwest::Error> for RpcError {
    fn from(error: reqwest::Error) -> Self {
        Self::transient(error.without_url())
    }
}

impl Endpoint {
    pub fn request(&self, method: Method, url: &str) -> RequestBuilder {
        self.headers
            .iter()
            .fold(self.client.request(method, url), |request, (name, value)| request.header(*name, value))
    }

    pub async fn call<T: ProtoJsonPayload>(
        &self,
        method: &str,
        params: &impl ProtoJsonPayload,
        attachments: Option<Attachments>,
    ) -> Result<T, RpcError> {
        let params = protojson_conv::to_value(params).map_err(RpcError::permanent)?;
        let body = Json::of(&JsonRpcRequest::new(JsonRpcId::Number(1), method, Some(params))).text().to_owned();
        let request = self.request(Method::POST, &self.url).header(header::CONTENT_TYPE, "application/json");
        let request = match attachments.filter(|attachments| !attachments.files.is_empty()) {
            None => request.body(body),
            Some(attachments) => {
                let (stream, length) = attachments.fill(&body).map_err(RpcError::permanent)?;
                request.header(header::CONTENT_LENGTH, length).body(Body::wrap_stream(stream))
            }
        };
        let mut response = request.send().await?;
        let status = response.status();
        let retry_after = response.headers().get(header::RETRY_AFTER);
        let retry_after = retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok()).map(Duration::from_secs);
        let mut reply = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            reply.extend_from_slice(&chunk);
            if reply.len() > MAX_REPLY_BYTES {
                return Err(RpcError::permanent(format!("its reply is over {} MiB", MAX_REPLY_BYTES >> 20)));
            }
        }
        let (message, is_transient) = match serde_json::from_slice(&reply) {
            Ok(JsonRpcResponse { error: Some(error), .. }) => {
                let is_busy = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
                (error.message, is_busy || error.code == error_code::INTERNAL_ERROR)
            }
            Ok(JsonRpcResponse { result: Some(result), .. }) => {
                return protojson_conv::from_value(result).map_err(RpcError::permanent);
            }
            // Whatever stands before the agent may answer in any way while the agent restarts.
            _ => (
                format!("HTTP {status}, with no JSON-RPC reply"),
                !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN),
            ),
        };
        Err(RpcError { message, is_transient, retry_after })
    }

    /// For a request that is safe to repeat. It goes on until the agent answers or refuses, so the caller bounds it.
    pub async fn call_until_answered<T: ProtoJsonPayload>(
        &self,
        method: &str,
        params: &impl ProtoJsonPayload,
    ) -> Result<T, RpcError> {
        let mut delay = FIRST_RETRY_DELAY;
        loop {
            let retry_after = match tokio::time::timeout(REQUEST_TIMEOUT, self.call(method, params, None)).await {
                Ok(Err(error)) if error.is_transient => error.retry_after,
                Ok(answer) => return answer,
                Err(_) => None,
            };
            if delay == FIRST_RETRY_DELAY {
                tracing::warn!("an A2A agent did not answer {method}; trying again");
            }
            tokio::time::sleep(retry_after.unwrap_or_default().clamp(delay, 6 * MAX_RETRY_DELAY)).await;
            delay = MAX_RETRY_DELAY.min(delay * 2);
        }
    }
}
