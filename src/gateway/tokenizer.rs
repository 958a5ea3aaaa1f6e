//! Counting text with a model's own tokenizer.

use std::sync::{LazyLock, OnceLock};

use quick_cache::sync::Cache;
use ripieno_core::Digest;
use tiktoken_rs::CoreBPE;

/// Counting this much takes less time than handing it to another thread, unless it is one long word.
const QUICK_BYTES: usize = 2048;

static ENCODERS: [OnceLock<&CoreBPE>; 2] = [const { OnceLock::new() }; 2];

/// A conversation sends all of its earlier turns again with each call, and hashing a piece is far quicker than
/// counting it. These stand for up to 64 MB of text.
static COUNTS: LazyLock<Cache<Digest, usize>> = LazyLock::new(|| Cache::new(1 << 16));

#[derive(Clone, Copy, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Tokenizer {
    #[strum(serialize = "o200k_base")]
    O200k,
    #[strum(serialize = "cl100k_base")]
    Cl100k,
}

impl Tokenizer {
    pub fn of_model(name: &str) -> Option<Self> {
        use tiktoken_rs::tokenizer::{Tokenizer as Known, get_tokenizer};
        match get_tokenizer(name)? {
            Known::O200kBase | Known::O200kHarmony => Some(Self::O200k),
            Known::Cl100kBase => Some(Self::Cl100k),
            _ => None,
        }
    }

    /// The first count loads the vocabulary, which takes long.
    pub fn is_quick(self, bytes: usize) -> bool {
        bytes <= QUICK_BYTES && ENCODERS[self as usize].get().is_some()
    }

    /// In pieces, as the cost of one long word grows with its square. A cut can hide a few tokens, which are added.
    pub fn count(self, mut text: &str) -> usize {
        let encoder = ENCODERS[self as usize].get_or_init(|| match self {
            Self::O200k => tiktoken_rs::o200k_base_singleton(),
            Self::Cl100k => tiktoken_rs::cl100k_base_singleton(),
        });
        let mut count = 0;
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(1024));
            let key = Digest::of(&[&[self as u8], piece.as_bytes()]);
            let tokens = COUNTS.get(&key).unwrap_or_else(|| {
                let tokens = encoder.encode_ordinary(piece).len();
                COUNTS.insert(key, tokens);
                tokens
            });
            count += tokens + if rest.is_empty() { 0 } else { 8 };
            text = rest;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_is_remembered_is_that_of_the_same_text_and_tokenizer() {
        let text = "潮汐是海水的周期性涨落。";
        let counts = || [Tokenizer::O200k.count(text), Tokenizer::Cl100k.count(text)];
        let encoders = [tiktoken_rs::o200k_base_singleton(), tiktoken_rs::cl100k_base_singleton()];
        let exact = encoders.map(|encoder| encoder.encode_ordinary(text).len());
        assert_ne!(exact[0], exact[1]);
        assert_eq!([counts(), counts()], [exact, exact]);
    }
}
