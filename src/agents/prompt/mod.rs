//! Prompt agents: a model, a prompt and tools. It runs one attempt, and knows nothing of how that was assigned.

mod calls;
mod code_tools;
mod examples;
mod extract;
mod files;
mod history;
mod memory_tools;
mod readable;
mod repeats;
mod results;
mod shape;
mod summary;
mod toolbox;
mod turns;

pub use self::turns::{patiently, run};
use crate::{agents::mcp::Tools, gateway::Gateway, runtime::Engine};

/// What a prompt agent runs on.
#[derive(Clone)]
pub struct Prompter {
    pub engine: Engine,
    pub gateway: Gateway,
    pub tools: Tools,
}
