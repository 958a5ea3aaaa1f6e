//! Words as an index keeps them.

use std::collections::BTreeSet;

use ripieno_core::Digest;

use crate::words::each_word;

const DIGITS: usize = 10;
/// With the space that follows each term.
const WIDTH: usize = DIGITS + 1;

/// A keyed hash of a word, in hexadecimal. So an index holds no words, and no query can be read as its syntax.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term([u8; DIGITS]);

impl Term {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    pub fn id(&self) -> i64 {
        i64::from_str_radix(self.as_str(), 16).unwrap_or_default()
    }
}

/// Turns words into terms. Each space has its own, so its passages do not affect the hits or scores of another.
#[derive(Clone, Copy, Default)]
pub struct Vocabulary(Digest);

impl Vocabulary {
    pub fn new(secret: &[u8], space: &str) -> Self {
        Self(Digest::of(&[secret, b"terms", space.as_bytes()]))
    }

    fn term(&self, word: &str) -> Term {
        let mut digits = [b'0'; DIGITS];
        _ = hex::encode_to_slice(&Digest::of(&[&self.0.0, word.as_bytes()]).0[..DIGITS / 2], &mut digits);
        Term(digits)
    }

    /// No word gives these two terms. An index counts a space's passages under one, and their words under the other.
    pub fn passages_term(&self) -> Term {
        self.term("#passages")
    }

    pub fn words_term(&self) -> Term {
        self.term("#words")
    }

    pub fn query(&self, text: &str) -> BTreeSet<Term> {
        let mut terms = BTreeSet::new();
        each_word(text, |word| _ = terms.insert(self.term(word)));
        terms
    }

    /// The key is often a title or a file's name, so its words count in each passage of its value.
    pub fn count(&self, key: &str, passage: &str) -> TermCounts {
        let mut terms = Vec::new();
        for text in [key, passage] {
            each_word(text, |word| terms.push(self.term(word)));
        }
        terms.sort_unstable();
        let mut found = TermCounts::default();
        for same in terms.chunk_by(Term::eq) {
            found.terms.extend([same[0].as_str(), " "]);
            found.counts.push(u8::try_from(same.len()).unwrap_or(u8::MAX));
        }
        found
    }
}

/// The terms of a passage, in the form that is stored.
#[derive(Clone, Debug, Default)]
pub struct TermCounts {
    /// In order, each followed by a space.
    pub terms: String,
    /// How often each occurs.
    pub counts: Vec<u8>,
}

impl TermCounts {
    fn entries(&self) -> &[[u8; WIDTH]] {
        self.terms.as_bytes().as_chunks().0
    }

    pub fn iter(&self) -> impl Iterator<Item = Term> {
        self.entries().iter().filter_map(|entry| entry.first_chunk().copied().map(Term))
    }

    pub fn of(&self, term: &Term) -> u8 {
        let place = self.entries().binary_search_by(|entry| entry[..DIGITS].cmp(&term.0));
        place.ok().and_then(|place| self.counts.get(place).copied()).unwrap_or(0)
    }

    pub fn words(&self) -> i64 {
        self.counts.iter().map(|&count| i64::from(count)).sum()
    }
}
