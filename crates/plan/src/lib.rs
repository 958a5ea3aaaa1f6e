//! Reads, checks and compiles plans, and evaluates their expressions. It knows nothing of running them.

mod answers;
mod compile;
mod document;
mod edit;
mod expression;
mod fields;
mod header;
mod keys;
mod model;
mod order;
mod outline;
mod problem;
mod reply;
mod schedule;
mod schema;
mod suite;
mod template;
mod trigger;
mod typos;
mod worst_case;

pub use answers::{JUDGE_PROMPT, VERDICTS, tie_break};
pub use compile::{check, compile, compile_for};
pub use edit::{AgentEdit, edit_agent};
pub use expression::{APPROVED, Access, Fuel, LayerView, Manner, Scope, StepUse, StepUses};
pub use header::{Conversation, Example, Header, Overlap, PromptAgent, SUMMARY_STEP};
pub use keys::editor_schema;
pub use model::*;
pub use outline::{Outline, outline};
pub use problem::{Problem, Problems, Purpose};
pub use reply::Replying;
pub use schedule::Schedule;
pub use schema::{Issue, Schema};
pub use suite::{
    Assertion, Case, Ignored, Judge, JudgedBy, StandIns, Suite, SuiteEntry, Target, Tolerance, parse_share,
};
pub use template::Template;
pub use trigger::{Trigger, TriggerSource, check_topic};
pub use typos::{JsonMistake, Lookalike};
pub use worst_case::{WorstCase, worst_case};

/// The version of the tree of ops that a plan compiles to. A task's log names frames by their place in that tree, so a
/// change to it takes a new version, and the old one must still be compiled for the tasks that began with it.
pub const NESTING: u32 = 0;

#[cfg(test)]
mod tests;
