//! Everything that the server decides. It has no I/O, clock or source of randomness: those come in as arguments.

pub mod advice;
pub mod ledger;
pub mod log;
pub mod node;
pub mod plans;
pub mod quality;
pub mod rows;
pub mod task;
pub mod triggers;

#[cfg(test)]
mod simulation;
