//! How each of ripieno's codes reads in gRPC and in HTTP.

use std::collections::HashMap;

use axum::{
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use ripieno_core::{Code, Error, shorten};
use serde_json::json;
use tonic::{Code as Grpc, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::gateway::CallError;

/// A status travels in headers, escaped, and clients take 8 KB of those.
const MAX_MESSAGE_BYTES: usize = 1400;

fn catalogue(code: Code) -> (Grpc, u16) {
    match code {
        Code::InvalidArgument
        | Code::InvalidPlan
        | Code::InvalidInput
        | Code::InvalidOutput
        | Code::ExpressionError => (Grpc::InvalidArgument, 400),
        Code::LimitExceeded => (Grpc::InvalidArgument, 413),
        Code::Unauthenticated | Code::StaleAttempt => (Grpc::Unauthenticated, 401),
        Code::PermissionDenied => (Grpc::PermissionDenied, 403),
        Code::NotFound => (Grpc::NotFound, 404),
        Code::AlreadyExists => (Grpc::AlreadyExists, 409),
        Code::Conflict => (Grpc::Aborted, 409),
        Code::FailedPrecondition
        | Code::Diverged
        | Code::UnboundedCall
        | Code::BoundReached
        | Code::Rejected
        | Code::Undecided => (Grpc::FailedPrecondition, 400),
        Code::CursorExpired | Code::Erased => (Grpc::FailedPrecondition, 410),
        Code::Pruned => (Grpc::NotFound, 410),
        Code::BudgetExhausted => (Grpc::ResourceExhausted, 402),
        Code::Overloaded => (Grpc::ResourceExhausted, 429),
        Code::Timeout => (Grpc::DeadlineExceeded, 504),
        Code::Cancelled => (Grpc::Cancelled, 499),
        Code::ProviderError | Code::ToolError => (Grpc::FailedPrecondition, 502),
        Code::Unavailable => (Grpc::Unavailable, 503),
        Code::Internal | Code::AgentError | Code::Parked | Code::Undelivered | Code::WorkerLost => {
            (Grpc::Internal, 500)
        }
    }
}

fn status(code: Grpc, error: &Error) -> Status {
    let mut details = ErrorDetails::with_error_info(error.code.as_str().to_uppercase(), "ripieno", HashMap::new());
    if error.code == Code::Overloaded {
        details.set_retry_info(error.retry_after);
    }
    let room = if error.message.is_ascii() { 3 * MAX_MESSAGE_BYTES / 2 } else { MAX_MESSAGE_BYTES };
    Status::with_error_details(code, shorten(&error.message, room), details)
}

pub fn grpc_status(error: Error) -> Status {
    status(catalogue(error.code).0, &error)
}

/// The error of a gRPC method.
pub struct GrpcError(pub Status);

impl From<Status> for GrpcError {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<Error> for GrpcError {
    fn from(error: Error) -> Self {
        Self(grpc_status(error))
    }
}

impl From<CallError> for GrpcError {
    fn from(error: CallError) -> Self {
        Self(error.into())
    }
}

/// The error of a route that speaks plain JSON.
pub struct HttpError(Error);

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        ErrorFormat::OpenAi.refuse(self.0)
    }
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        if matches!(error.refusal, Some((400 | 413 | 422, _))) {
            status(Grpc::InvalidArgument, &error.inner)
        } else {
            grpc_status(error.inner)
        }
    }
}

/// Whose errors a caller over HTTP can read.
#[derive(Clone, Copy, PartialEq)]
pub enum ErrorFormat {
    Grpc,
    OpenAi,
    Anthropic,
}

impl ErrorFormat {
    pub fn of(path: &str, headers: &HeaderMap) -> Self {
        if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
            && !path.starts_with("/v1/")
        {
            ErrorFormat::Grpc
        } else if path.ends_with("/messages") || headers.contains_key("anthropic-version") {
            ErrorFormat::Anthropic
        } else {
            ErrorFormat::OpenAi
        }
    }

    /// The provider's own body, if it has one that is JSON.
    pub fn body(self, error: &CallError) -> String {
        if let Some(body) = error
            .refusal
            .as_ref()
            .and_then(|(_, body)| serde_json::from_str::<serde_json::Value>(body).ok())
            .filter(|body| body.is_object())
        {
            return body.to_string();
        }
        let kind = match catalogue(error.inner.code).1 {
            401 => "authentication_error",
            402 if self == ErrorFormat::Anthropic => "billing_error",
            402 => "insufficient_quota",
            403 => "permission_error",
            404 => "not_found_error",
            413 if self == ErrorFormat::Anthropic => "request_too_large",
            429 => "rate_limit_error",
            400..500 => "invalid_request_error",
            _ => "api_error",
        };
        let detail = json!({"type": kind, "message": error.inner.message, "code": error.inner.code, "param": null});
        if self == ErrorFormat::Anthropic {
            json!({"type": "error", "error": detail})
        } else {
            json!({"error": detail})
        }
        .to_string()
    }

    pub fn refuse(self, error: impl Into<CallError>) -> Response {
        let error = error.into();
        if self == ErrorFormat::Grpc {
            return Status::from(error).into_http();
        }
        let status = error
            .refusal
            .as_ref()
            .map(|(status, _)| *status)
            .filter(|status| *status >= 400)
            .unwrap_or(catalogue(error.inner.code).1);
        let mut response = (
            StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY),
            [(header::CONTENT_TYPE, "application/json")],
            self.body(&error),
        )
            .into_response();
        let headers = response.headers_mut();
        if let Some(delay) = error.inner.retry_after {
            headers.insert(header::RETRY_AFTER, (delay.as_secs_f64().ceil() as u64).into());
            headers.insert("retry-after-ms", (delay.as_millis() as u64).into());
        }
        // The provider has already been retried here, and each retry by the client would repeat all of those.
        if !matches!(error.inner.code, Code::Overloaded | Code::Unavailable) {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }
}
