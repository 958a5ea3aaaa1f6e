//! Between the wire's types and the server's own.

mod advice;
mod audit;
mod collaboration;
mod events;
mod paging;
mod places;
mod requests;
mod stats;
mod steps;
mod values;

pub use collaboration::child_call;
pub use events::{Encoder, events, model_call};
pub use paging::Paging;
pub use places::{place, place_in_headers};
pub use requests::{
    duration, from_worker, hello, isolation, limit, new_task, new_task_id, plan_source, posted_id, question_id,
    request_id, search, sequence, traceparent,
};
pub use values::span;
