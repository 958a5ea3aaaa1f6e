//! The log as it is stored and exported: hash chains, cursors and verification. It knows no database.

mod chain;
mod cursor;
mod export;
mod verify;

pub use chain::{Head, Record};
pub use cursor::Cursors;
pub use export::Line;
pub use verify::{Findings, Verifier};
