//! The search index of knowledge.
//!
//! A change to a key only adds the key to `unindexed`. Chores then bring `passages`, the database's full-text index of
//! them and the counts in `terms` into line with the key's newest version, a bounded piece at a time.

mod read;
mod write;

pub use read::StaleKey;
pub(super) use write::enqueue;
pub use write::{Finished, IndexChange, NewPassage, PassageId};
