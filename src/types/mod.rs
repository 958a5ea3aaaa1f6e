//! Ids, amounts, users' JSON and limits: the words that every other module uses. It imports none of them.

mod amount;
mod doubles;
mod fault;
mod ids;
mod json;
mod limits;
mod payload;
mod text;
mod time;
mod trace;

pub use amount::{Amount, Limit, NanoUsd, Unit};
pub use doubles::whole_numbers;
pub use fault::{Code, Fault};
pub use ids::{AttemptId, CallId, FrameId, Holder, Layer, Name, NodeId, Priority, TaskId, check_key, check_name};
pub(crate) use json::object;
pub use json::{Json, Shape};
pub use limits::Limits;
pub use payload::{Digest, Payload, Salt};
pub use text::{nearest, shorten};
pub use time::{Time, parse_duration};
pub use trace::TraceParent;
