//! Splits sources into passages, and finds those that bear on a sentence.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    ops::Range,
};

use super::{
    blocks::Kind,
    cursor::{is_unspaced, plain},
    phrases::words,
    records::{Part, labelled, parts},
    sentences::{is_among, is_stop, split, without_closers},
    terms::terms,
};

/// A longer sentence is given in pieces.
const PASSAGE_BYTES: usize = 600;
/// The most that [`Passages::best`] gives.
const BEST_PASSAGES: usize = 8;
const BEST_BYTES: usize = 2000;
/// These bound the work for one sentence, however large the sources are.
const MAX_TERMS: usize = 64;
const MAX_CANDIDATES: usize = 256;
const MAX_COPIES: usize = 64;
/// What a term is still worth once a chosen passage has it. Low, so that the passages cover the whole sentence.
const REPEAT_WEIGHT: f32 = 0.25;
/// After a lead-in with one of these, a list does not assert its items.
const DENIALS: &str = "no not never t false untrue wrong incorrect myth myths rumor rumors rumour rumours denied if \
    unverified 不 未 没 非 假 错 误 谣 否";

/// A sentence of a source, or a record of its structured data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Passage {
    /// As given to [`Passages::add`].
    pub source: usize,
    /// The JSON pointer of the string, or of a record's object or array. It leads on into a string that holds JSON.
    pub pointer: String,
    /// The bytes of the string. Empty for a record, which holds only values that have no sentence in them.
    pub range: Range<usize>,
    /// Those bytes, after the name of their field if they are a mere phrase. For a record, its names and values.
    pub text: String,
}

#[derive(Debug, Default)]
pub struct Passages {
    passages: Vec<Passage>,
    hasher: RandomState,
    /// For the hash of each term, the indexes of the passages that have it, in order.
    postings: HashMap<u64, Vec<usize>>,
    /// For the hash of each sentence's wording, the passages that it consists of.
    copies: HashMap<u128, Vec<usize>>,
}

/// A term of the sentence that is looked for.
struct Term<'a> {
    postings: &'a [usize],
    weight: f32,
}

impl Passages {
    /// Adds the passages of one source.
    pub fn add(&mut self, source: usize, json_text: &str) {
        parts(json_text, &mut |part| match part {
            Part::Prose { pointer, name, text } => self.add_prose(source, pointer, name, text),
            Part::Record { pointer, text } => {
                self.push(Passage { source, pointer: pointer.to_owned(), range: 0..0, text });
            }
        });
    }

    fn add_prose(&mut self, source: usize, pointer: &str, name: &str, text: &str) {
        let mut is_denied = false;
        for sentence in split(text) {
            let whole = &text[sentence.range.clone()];
            let is_phrase = whole.len() == text.len() && !without_closers(whole).ends_with(is_stop);
            let first = self.passages.len();
            for range in pieces(text, sentence.range) {
                let text = labelled(if is_phrase { name } else { "" }, &text[range.clone()]);
                self.push(Passage { source, pointer: pointer.to_owned(), range, text });
            }
            if !is_denied && sentence.kind != Kind::Code {
                let copies = self.copies.entry(wording(&self.hasher, whole)).or_default();
                if copies.len() < MAX_COPIES {
                    copies.extend(first..self.passages.len());
                }
            }
            if sentence.kind == Kind::Heading || without_closers(whole).ends_with([':', '：']) {
                is_denied = denies(whole) || (is_denied && sentence.kind == Kind::Item);
            } else if sentence.kind == Kind::Paragraph {
                is_denied = false;
            }
        }
    }

    fn push(&mut self, passage: Passage) {
        let index = self.passages.len();
        let mut post = |term: &str| {
            let postings = self.postings.entry(self.hasher.hash_one(term)).or_default();
            if postings.last() != Some(&index) {
                postings.push(index);
            }
        };
        terms(&passage.text, &mut post);
        if passage.range.is_empty() {
            // Prose writes the key `TakeOut` as "takeout".
            let words: Vec<_> = passage.text.split(' ').collect();
            let is_capitalised = |word: &&str| word.starts_with(char::is_uppercase);
            for pair in words.windows(2).filter(|pair| pair.iter().all(is_capitalised)) {
                terms(&pair.concat(), &mut post);
            }
        }
        self.passages.push(passage);
    }

    /// The few passages that together share most with the sentence, best first: at most 8, of 2,000 bytes in all.
    /// Their neighbours fill the room that is left, as a source may say the same in other words or another language.
    pub fn best(&self, sentence: &str) -> Vec<&Passage> {
        let mut terms = self.terms_of(sentence);
        let mut candidates = candidates(&terms);
        let (mut chosen, mut room) = (Vec::new(), BEST_BYTES);
        while chosen.len() < BEST_PASSAGES {
            candidates.retain(|(index, _)| !chosen.contains(index) && self.passages[*index].text.len() <= room);
            let score = |(index, held): &(usize, Vec<usize>)| {
                let shared: f32 = held.iter().map(|term| terms[*term].weight).sum();
                shared / (1.0 + self.passages[*index].text.len() as f32 / BEST_BYTES as f32)
            };
            let Some((index, held)) = candidates.iter().min_by(|a, b| score(b).total_cmp(&score(a))) else { break };
            for term in held {
                terms[*term].weight *= REPEAT_WEIGHT;
            }
            room -= self.passages[*index].text.len();
            chosen.push(*index);
        }
        let neighbours: Vec<_> = chosen.iter().flat_map(|index| [index + 1, index.saturating_sub(1)]).collect();
        for index in neighbours.into_iter().chain(0..BEST_PASSAGES) {
            let fitting = self.passages.get(index).filter(|passage| passage.text.len() <= room);
            if let Some(passage) = fitting.filter(|_| chosen.len() < BEST_PASSAGES && !chosen.contains(&index)) {
                room -= passage.text.len();
                chosen.push(index);
            }
        }
        chosen.into_iter().map(|index| &self.passages[index]).collect()
    }

    /// The sentence's terms that a passage has, rarest first.
    fn terms_of(&self, sentence: &str) -> Vec<Term<'_>> {
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        terms(sentence, |term| {
            let hash = self.hasher.hash_one(term);
            if let Some(postings) = self.postings.get(&hash).filter(|_| seen.insert(hash)) {
                found.push(Term { postings, weight: (self.passages.len() as f32 / postings.len() as f32).ln_1p() });
            }
        });
        found.sort_by_key(|term| term.postings.len());
        found.truncate(MAX_TERMS);
        found
    }

    /// The passages that are this very sentence, whatever its case, spacing and emphasis, in the order of adding.
    /// Part of a sentence is no copy, since the rest may deny it.
    pub fn copy_of(&self, sentence: &str) -> Vec<&Passage> {
        let copies = self.copies.get(&wording(&self.hasher, sentence));
        copies.into_iter().flatten().map(|index| &self.passages[*index]).collect()
    }
}

/// The passages that have the rarest terms, in order, each with the indexes of the terms that it has.
fn candidates(terms: &[Term<'_>]) -> Vec<(usize, Vec<usize>)> {
    let mut indexes: Vec<_> = terms.iter().flat_map(|term| term.postings).take(MAX_CANDIDATES).copied().collect();
    indexes.sort_unstable();
    indexes.dedup();
    let held = |index| (0..terms.len()).filter(|term| terms[*term].postings.binary_search(&index).is_ok()).collect();
    indexes.into_iter().map(|index| (index, held(index))).collect()
}

/// Cuts a long sentence after a clause, or else between words.
fn pieces(text: &str, mut range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let rest = &text[range.clone()];
        let mut piece = &rest[..rest.floor_char_boundary(PASSAGE_BYTES)];
        if piece.len() < rest.len() {
            let after = |gap: &&str| Some(piece.rfind(gap)? + gap.len()).filter(|end| *end > PASSAGE_BYTES / 2);
            piece = &piece[..["; ", "；", ", ", "，", " "].iter().find_map(after).unwrap_or(piece.len())];
        }
        let start = range.start;
        range.start += piece.len();
        (!piece.is_empty()).then_some(start..range.start)
    })
}

fn denies(lead_in: &str) -> bool {
    let mut denies = false;
    words(lead_in, |word, _| denies |= is_among(word, DENIALS));
    denies
}

/// A hash of what a sentence says. Signs and punctuation count: -5 is not 5, and a question is no statement.
fn wording(hasher: &RandomState, sentence: &str) -> u128 {
    let body = without_closers(without_closers(sentence).trim_end_matches(['.', '。', '!', '！']));
    let (mut normal, mut after_gap) = (String::new(), false);
    for c in body.chars().map(plain).filter(|c| !"*_`\"“”「」".contains(*c)) {
        if !c.is_whitespace() {
            let is_spaced = |c: char| c.is_alphanumeric() && !is_unspaced(c);
            if after_gap && is_spaced(c) && normal.ends_with(is_spaced) {
                normal.push(' ');
            }
            normal.extend(if c == '’' { '\'' } else { c }.to_lowercase());
        }
        after_gap = c.is_whitespace();
    }
    u128::from(hasher.hash_one((0, &normal))) << 64 | u128::from(hasher.hash_one((1, &normal)))
}
