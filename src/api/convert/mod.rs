//! Between the wire's types and the server's own.

mod events;
mod paging;
mod requests;
mod values;

pub use events::{Shown, model_call};
pub use paging::Paging;
pub use requests::{duration, from_worker, hello, limit, new_task};
pub use values::span;
