//! One file for each gRPC service.

mod agents;
mod audit;
mod budgets;
mod events;
mod keys;
mod models;
mod plans;
mod tasks;

use futures_util::stream::BoxStream;
use tonic::{Request, Response, Status};

use crate::{
    auth::Caller,
    store::Role,
    types::{Code, Fault, TaskId},
};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// The caller that the guard admitted, and its message.
fn open<T>(request: Request<T>) -> Result<(Caller, T), Fault> {
    let (_, mut extensions, message) = request.into_parts();
    Ok((
        extensions.remove().ok_or_else(|| Code::PermissionDenied.because("the request did not pass the guard"))?,
        message,
    ))
}

fn chain(id: &str) -> Result<Option<TaskId>, Fault> {
    (!id.is_empty()).then(|| TaskId::parse(id)).transpose()
}

/// Whether it may read the chains that are not tasks.
fn oversees(caller: &Caller) -> bool {
    matches!(caller.role(), Some(Role::Admin | Role::Viewer))
}
