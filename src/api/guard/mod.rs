//! The one check that every request passes, whatever its protocol, and that stays with it until its reply ends.

mod memory;
mod receive;
mod send;

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    body::Body,
    extract::{MatchedPath, Request, State},
    http::{HeaderMap, Version, header},
    middleware::Next,
    response::Response,
};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Frame, SizeHint};
use ripieno_core::{Code, Error, Limits};
use tonic::Status;

use self::memory::Call;
pub use self::{
    memory::{Budgets, CONNECTION_WINDOW, STREAM_WINDOW, expect_large_replies, shrink_reply, take_request_bytes},
    receive::{Reader, WorkerStream},
};
use super::{
    Api,
    rules::{Rule, admits_tokens, rule},
    signals::SignalToken,
    status::{ErrorFormat, grpc_status},
};
use crate::api::auth::{Caller, OpenCall, Principal};

/// What a request that needs no key may take. A health check names a service at most.
const OPEN_BODY_BYTES: usize = 1024;
const OPEN_BODY_TIME: Duration = Duration::from_secs(10);

pub async fn guard(State(api): State<Api>, mut request: Request, next: Next) -> Response {
    let format = ErrorFormat::of(request.uri().path(), request.headers());
    // A gRPC service has one route for all of its methods.
    let route = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str).filter(|route| !route.contains('*'));
    let rule = match rule(route.unwrap_or(request.uri().path())) {
        Some(Rule::Open) => {
            return match read_small(request).await {
                Ok(request) => next.run(request).await,
                Err(error) => format.refuse(error),
            };
        }
        Some(Rule::SignedPath) => {
            let call = Call::default();
            let read = match SignalToken::open(request.uri().path(), &api.engine.identity.secret) {
                Ok(_) => read_body(&api, request, format, &call).await,
                Err(error) => Err(error),
            };
            return match read {
                Ok(request) => next.run(request).await,
                Err(error) => format.refuse(error),
            };
        }
        Some(rule) => rule,
        None => return Status::unimplemented("ripieno has no such method").into_http(),
    };
    let (caller, permit) = match admit(&api, &rule, route.unwrap_or(request.uri().path()), request.headers()).await {
        Ok(admitted) => admitted,
        Err(error) => return format.refuse(error),
    };
    let mut ended = Box::pin(caller.ended());
    let bearer = caller.token().is_some().then(|| caller.clone());
    request.extensions_mut().insert(caller);
    let call = Call::default();
    let serve = async {
        let request = match read_body(&api, request, format, &call).await {
            Ok(request) => request,
            Err(error) => return format.refuse(error),
        };
        // After the body, which its sender could otherwise hold back until an erasure is over.
        if let Some(token) = bearer.as_ref().and_then(Caller::token)
            && let Err(error) = api.auth.require_remembered(token).await
        {
            return format.refuse(error);
        }
        call.scope(next.run(request)).await
    };
    let mut response = tokio::select! {
        biased;
        response = serve => response,
        error = &mut ended => return format.refuse(error),
    };
    if response.headers().get("grpc-status").is_some_and(|code| code == "11") {
        return format.refuse(too_large(&api.engine.limits));
    }
    let is_large = {
        let mut held = call.held();
        held.request = None;
        held.reply.is_some() || held.scan.is_some() || held.will_reserve
    };
    if is_large {
        response = send::in_pieces(response, call);
    }
    response.map(|inner| Body::new(Guarded { inner, ended: Some(ended), format, _permit: permit }))
}

/// The request with its body in memory, unless it is a stream.
async fn read_body(api: &Api, request: Request, format: ErrorFormat, call: &Call) -> Result<Request, Error> {
    let (mut head, body) = request.into_parts();
    let (path, limits) = (head.uri.path(), &api.engine.limits);
    if path == "/ripieno.v1.AgentService/Connect" {
        head.extensions.insert(WorkerStream::new(body));
        return Ok(Request::from_parts(head, Body::empty()));
    }
    // Its service takes only small messages.
    if path.starts_with("/grpc.reflection.") {
        return Ok(Request::from_parts(head, body));
    }
    // Its handler reads it a piece at a time.
    if path == super::files::PATH {
        return Ok(Request::from_parts(head, body));
    }
    let is_for_model = path.starts_with("/ripieno.v1.ModelService/")
        || path.starts_with("/v1/")
            && !path.starts_with("/v1/tasks")
            && !path.starts_with("/v1/signals/")
            && !path.starts_with("/v1/topics/");
    let queue = if is_for_model { &api.budgets.model_calls } else { &api.budgets.requests };
    let mut reader = Reader::new(body);
    let received = if format == ErrorFormat::Grpc {
        reader.message(queue, limits).await
    } else {
        reader.whole(queue, limits).await
    };
    match received {
        Ok(received) => {
            call.held().request = received.reserved;
            Ok(Request::from_parts(head, received.bytes.into()))
        }
        Err(error) => {
            if head.version < Version::HTTP_2 && error.code == Code::Overloaded {
                reader.discard().await;
            }
            Err(error)
        }
    }
}

/// Room for a payload over its limit, so that it can be refused by its size and a worker's stream lives on.
pub fn max_message_bytes(limits: &Limits) -> usize {
    limits.payload_bytes.saturating_add(limits.plan_bytes).saturating_add(8 << 20)
}

/// In place of tonic's OUT_OF_RANGE, which names no setting.
pub fn too_large(limits: &Limits) -> Error {
    Limits::exceeded("the request is too large to read", "payload_bytes", limits.payload_bytes)
}

async fn read_small(request: Request) -> Result<Request, Error> {
    let (parts, body) = request.into_parts();
    match tokio::time::timeout(OPEN_BODY_TIME, axum::body::to_bytes(body, OPEN_BODY_BYTES)).await {
        Ok(Ok(bytes)) => Ok(Request::from_parts(parts, bytes.into())),
        _ => Err(Code::InvalidArgument.error(format!(
            "a request that needs no key must be at most {OPEN_BODY_BYTES} bytes, and be sent at once"
        ))),
    }
}

async fn admit(api: &Api, rule: &Rule, route: &str, headers: &HeaderMap) -> Result<(Caller, OpenCall), Error> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = text(header::AUTHORIZATION.as_str())
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let caller = api.auth.authenticate(text("x-api-key").or(bearer.map(|(_, key)| key.trim()))).await?;
    if caller.token().is_none() {
        rule.require(caller.role())?;
    } else if !admits_tokens(route) {
        return Err(Code::PermissionDenied.error("a conversation's token may not make this call"));
    }
    let is_child_call = matches!(
        route,
        "/ripieno.v1.MessageService/SendMessage"
            | "/ripieno.v1.ToolService/CallTool"
            | "/ripieno.v1.JournalService/Wait"
    );
    let permit = match &caller.principal {
        Principal::Attempt(key) if is_child_call => caller.meter.admit_child_call(&key.attempt, &api.engine.limits)?,
        _ => caller.meter.admit(&api.engine.limits)?,
    };
    Ok((caller, permit))
}

/// A reply that is cut off when its key is revoked or expires.
struct Guarded {
    inner: Body,
    /// `None` once it has been cut off.
    ended: Option<BoxFuture<'static, Error>>,
    format: ErrorFormat,
    _permit: OpenCall,
}

impl http_body::Body for Guarded {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Some(ended) = &mut self.ended else { return Poll::Ready(None) };
        let Poll::Ready(error) = ended.as_mut().poll(context) else {
            return Pin::new(&mut self.inner).poll_frame(context);
        };
        (self.ended, self.inner) = (None, Body::empty());
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(match self.format {
            ErrorFormat::Grpc => grpc_status(error)
                .add_header(&mut trailers)
                .map(|()| Frame::trailers(trailers))
                .map_err(axum::Error::new),
            _ => Err(axum::Error::new(error)),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
