//! One file for each gRPC service.

/// Implements a generated service by the methods of [`Api`] that have the same names. Those return a [`GrpcError`], so
/// that `?` works on the server's own errors.
macro_rules! serve {
    ($service:ident: $(stream $stream:ident = $item:ty;)* $(fn $method:ident($request:ty) -> $response:ty;)*) => {
        #[tonic::async_trait]
        impl $service for Api {
            $(type $stream = super::Replies<$item>;)*
            $(async fn $method(&self, request: Request<$request>) -> Result<Response<$response>, tonic::Status> {
                Api::$method(self, request).await.map_err(|error| error.0)
            })*
        }
    };
}

mod agents;
mod answers;
mod attempts;
mod audit;
mod budgets;
mod conversations;
mod events;
mod files;
mod journal;
mod keys;
mod memory;
mod messages;
mod models;
mod plans;
mod provenance;
mod replies;
mod stats;
mod steps;
mod tasks;
mod tools;
mod triggers;
mod worker_frames;

use futures_util::stream::BoxStream;
use ripieno_core::{Code, Error, Json, TaskId};
use ripieno_machine::rows::Role;
use tonic::{Request, Response, Status};

pub(super) use self::answers::signal;
use crate::{
    api::{
        Api,
        auth::{Caller, Principal},
        status::GrpcError,
    },
    runtime::{Acting, offload},
};

type Reply<T> = Result<Response<T>, GrpcError>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// The caller that the guard admitted, and its message.
fn open<T>(request: Request<T>) -> Result<(Caller, T), Error> {
    let (_, mut extensions, message) = request.into_parts();
    Ok((
        extensions.remove().ok_or_else(|| Code::PermissionDenied.error("the request did not pass the guard"))?,
        message,
    ))
}

fn chain(id: &str) -> Result<Option<TaskId>, Error> {
    (!id.is_empty()).then(|| TaskId::parse(id)).transpose()
}

/// Whether it may read the chains that are not tasks.
fn oversees(caller: &Caller) -> bool {
    matches!(caller.role(), Some(Role::Admin | Role::Viewer))
}

/// `None` unless it is an attempt's own key.
fn acting(caller: &Caller) -> Option<Acting> {
    let Principal::Attempt(key) = &caller.principal else { return None };
    Some(Acting { attempt: key.attempt.clone(), agent: key.agent.clone() })
}

fn require_acting(caller: &Caller) -> Result<Acting, Error> {
    acting(caller).ok_or_else(|| Code::PermissionDenied.error("only an attempt's key may make this call"))
}

impl Api {
    /// Users' JSON in a field of a request. `None` if the field is empty.
    async fn json(&self, field: &'static str, text: String) -> Result<Option<Json>, Error> {
        let engine = self.engine.clone();
        offload(text.len(), move || {
            (!text.is_empty()).then(|| engine.limits.admit(field, text, Code::InvalidArgument)).transpose()
        })
        .await
    }
}
