//! The agents and tools that the server runs itself.

pub mod a2a;
pub mod builtin;
pub mod mcp;
pub mod prompt;
mod tool_step;
