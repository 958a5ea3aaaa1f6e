//! Reads, checks and compiles plans, and evaluates their expressions. It knows nothing of running them.

mod compile;
mod document;
mod expression;
mod fields;
mod model;
mod order;
mod problem;
mod schema;
mod template;
mod worst_case;

pub use compile::compile;
pub use expression::{Fuel, Scope};
pub use model::{AgentCall, ForEach, Group, Kind, Op, Plan, Retry, Step};
pub use problem::{Problem, Problems};
pub use schema::{Issue, Schema};
pub use template::Template;
pub use worst_case::{WorstCase, worst_case};

#[cfg(test)]
mod tests;
