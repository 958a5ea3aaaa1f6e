//! The MCP client's HTTP transport, with the replies to tool calls passed through `wire`.

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{
    Client, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue},
};
use ripieno_core::shorten;
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage},
    transport::streamable_http_client::{
        SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Posted,
    },
};
use sse_stream::Sse;

use super::wire::{self, MAX_MESSAGE_BYTES};

const SESSION_HEADER: &str = "mcp-session-id";

type Error = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub struct HttpClient(pub Client);

fn prepared(events: Events) -> Events {
    events.map_ok(|event| Sse { data: event.data.as_deref().map(wire::prepare), ..event }).boxed()
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        key: Option<String>,
        headers: Headers,
    ) -> Result<Posted, Error> {
        let is_call =
            matches!(&message, JsonRpcMessage::Request(it) if matches!(it.request, ClientRequest::CallToolRequest(_)));
        if !is_call {
            return self.0.post_message(uri, message, session, key, headers).await;
        }
        let mut request = self.0.post(&*uri).header(ACCEPT, "text/event-stream, application/json");
        if let Some(key) = key {
            request = request.bearer_auth(key);
        }
        if let Some(session) = &session {
            request = request.header(SESSION_HEADER, &**session);
        }
        let response = request.headers(headers.into_iter().collect()).json(&message).send().await?;
        if response.status() == StatusCode::NOT_FOUND && session.is_some() {
            return Err(Error::SessionExpired);
        }
        read_reply(response).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        key: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.0.delete_session(uri, session, key, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        key: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        self.0.get_stream(uri, session, last_event, key, headers).await.map(prepared)
    }
}

async fn read_reply(mut response: reqwest::Response) -> Result<Posted, Error> {
    let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let (status, session, kind) = (response.status(), header(SESSION_HEADER), header(CONTENT_TYPE.as_str()));
    if matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
        return Ok(Posted::Accepted);
    }
    if status.is_success() && kind.is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream")) {
        // Room for the reply, and as much again for the progress before it.
        let mut room = 2 * MAX_MESSAGE_BYTES;
        let chunks = response.bytes_stream().map(move |chunk| -> Result<_, Error> {
            let chunk = chunk?;
            room = room.checked_sub(chunk.len()).ok_or(Error::ResponseBodyTooLarge { max_size: MAX_MESSAGE_BYTES })?;
            Ok(chunk)
        });
        return Ok(Posted::Sse(prepared(sse_stream::SseStream::from_bytes_stream(chunks).boxed()), session));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_MESSAGE_BYTES {
            return Err(Error::ResponseBodyTooLarge { max_size: MAX_MESSAGE_BYTES });
        }
    }
    let body = String::from_utf8_lossy(&body);
    match serde_json::from_str(&wire::prepare(&body)) {
        Ok(reply @ JsonRpcMessage::Error(_)) => Ok(Posted::Json(reply, session)),
        Ok(reply) if status.is_success() => Ok(Posted::Json(reply, session)),
        _ => Err(Error::UnexpectedServerResponse(format!("HTTP {status}: {}", shorten(&body, 1000)).into())),
    }
}
