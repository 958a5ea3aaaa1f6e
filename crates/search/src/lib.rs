//! Full-text search, apart from storage: passages, terms and BM25.
//!
//! A database only finds the passages that hold some terms. Words are split here and passages are ranked here, so
//! both databases give the same hits.

mod passages;
mod ranking;
mod terms;
#[cfg(test)]
mod tests;
mod words;

pub use passages::{Passage, passages};
pub use ranking::{Probe, Ranking, Totals};
pub use terms::{Term, TermCounts, Vocabulary};
