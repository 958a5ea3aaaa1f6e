//! Counting text with a model's own tokenizer.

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

    /// In pieces, as the cost of one long word grows with its square. A cut can hide a few tokens, which are added.
    pub fn count(self, mut text: &str) -> usize {
        let encoder = match self {
            Self::O200k => tiktoken_rs::o200k_base_singleton(),
            Self::Cl100k => tiktoken_rs::cl100k_base_singleton(),
        };
        let mut count = 0;
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(1024));
            count += encoder.encode_ordinary(piece).len() + if rest.is_empty() { 0 } else { 8 };
            text = rest;
        }
        count
    }
}
