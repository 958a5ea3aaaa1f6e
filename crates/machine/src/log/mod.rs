//! The log as it is stored and exported: hash chains, cursors, checkpoints and verification. It knows no database.

mod chain;
mod checkpoint;
mod cursor;
mod export;
mod tombstone;
mod verify;

pub use chain::{Head, Record};
pub use checkpoint::{Checkpoint, PublicKey, Signed};
pub use cursor::{Cursor, Cursors};
pub use export::{Line, Selection};
pub use tombstone::{ERASED, PRUNED, Point, Pruning, Tombstone};
pub use verify::{Findings, Removed, Verifier};
