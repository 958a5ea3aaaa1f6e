//! Texts as runs of words, whatever their case, width, spacing and punctuation.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use super::cursor::is_unspaced;

/// Visits each word in its normal form. In a script without spaces, each character is a word.
pub fn words(text: &str, mut visit: impl FnMut(&str, Range<usize>)) {
    let (mut word, mut span, mut stands_alone) = (String::new(), 0..0, false);
    for (at, written) in text.char_indices() {
        let mut take = |c: char| {
            let is_letter = c.is_alphanumeric() || (!c.is_ascii() && !word.is_empty() && is_combining_mark(c));
            if !word.is_empty() && (!is_letter || stands_alone || is_unspaced(c)) {
                visit(&word, span.clone());
                word.clear();
            }
            if is_letter {
                span = if word.is_empty() { at } else { span.start }..at + written.len_utf8();
                stands_alone = is_unspaced(c);
                word.extend(c.to_lowercase());
            }
        };
        if written.is_ascii() { take(written) } else { decompose_compatible(written, take) }
    }
    if !word.is_empty() {
        visit(&word, span);
    }
}

/// The words, with one space between them.
pub fn normalise(text: &str) -> String {
    let mut normal = String::new();
    words(text, |word, _| normal.extend([word, " "]));
    normal.pop();
    normal
}

/// The words of `text` in which a normalised phrase first occurs, perhaps as part of a word.
pub fn locate(phrase: &str, text: &str) -> Option<Range<usize>> {
    let normal = normalise(text);
    let first = normal[..normal.find(phrase)?].matches(' ').count();
    let last = first + phrase.matches(' ').count();
    let (mut found, mut index) = (0..0, 0);
    words(text, |_, span| {
        if index == first {
            found.start = span.start;
        }
        if index == last {
            found.end = span.end;
        }
        index += 1;
    });
    Some(found)
}

/// Those of the normalised phrases that occur in one of the texts, as whole words.
///
/// This is Aho and Corasick's automaton over words. The crate of that name reports every occurrence, of which
/// phrases that end alike have more than linearly many; here it is enough to note the states that were reached.
pub fn present<'p, 't>(phrases: &[&'p str], texts: impl Iterator<Item = &'t str>) -> HashSet<&'p str> {
    if phrases.is_empty() {
        return HashSet::new();
    }
    let trie = Trie::new(phrases);
    let mut reached = vec![false; trie.fallback.len()];
    for text in texts {
        let mut state = ROOT;
        words(text, |word, _| {
            state = trie.vocabulary.get(word).map_or(ROOT, |word| trie.step(state, *word));
            let mut suffix = state;
            while !std::mem::replace(&mut reached[suffix], true) {
                suffix = trie.fallback[suffix];
            }
        });
    }
    phrases.iter().zip(&trie.ends).filter(|(_, end)| reached[**end]).map(|(phrase, _)| *phrase).collect()
}

const ROOT: usize = 0;

#[derive(Default)]
struct Trie<'p> {
    vocabulary: HashMap<&'p str, usize>,
    /// From a state and a word to the next state.
    edges: HashMap<(usize, usize), usize>,
    /// For each state, that of its longest proper suffix.
    fallback: Vec<usize>,
    /// The last state of each phrase.
    ends: Vec<usize>,
}

impl<'p> Trie<'p> {
    /// Grows all phrases a word at a time, so that a state's suffixes are there before it is.
    fn new(phrases: &[&'p str]) -> Self {
        let mut trie = Self { fallback: vec![ROOT], ends: vec![ROOT; phrases.len()], ..Self::default() };
        let mut growing: Vec<_> = phrases.iter().map(|phrase| phrase.split(' ')).enumerate().collect();
        while !growing.is_empty() {
            growing.retain_mut(|(index, words)| {
                let Some(word) = words.next() else { return false };
                trie.ends[*index] = trie.grow(trie.ends[*index], word);
                true
            });
        }
        trie
    }

    fn grow(&mut self, state: usize, word: &'p str) -> usize {
        let known = self.vocabulary.len();
        let word = *self.vocabulary.entry(word).or_insert(known);
        if let Some(next) = self.edges.get(&(state, word)) {
            return *next;
        }
        let next = self.fallback.len();
        self.fallback.push(if state == ROOT { ROOT } else { self.step(self.fallback[state], word) });
        self.edges.insert((state, word), next);
        next
    }

    fn step(&self, mut state: usize, word: usize) -> usize {
        loop {
            match self.edges.get(&(state, word)) {
                Some(next) => return *next,
                None if state == ROOT => return ROOT,
                None => state = self.fallback[state],
            }
        }
    }
}

/// Finds where normalised phrases occur, as whole words.
pub struct Finder<'p> {
    trie: Trie<'p>,
    /// For each state, the index and the number of words of the longest phrase that ends there.
    longest: Vec<Option<(usize, usize)>>,
}

impl<'p> Finder<'p> {
    pub fn new(phrases: &[&'p str]) -> Self {
        let trie = Trie::new(phrases);
        let mut longest = vec![None; trie.fallback.len()];
        for (index, (phrase, end)) in phrases.iter().zip(&trie.ends).enumerate() {
            longest[*end].get_or_insert((index, phrase.split(' ').count()));
        }
        for state in 1..longest.len() {
            longest[state] = longest[state].or(longest[trie.fallback[state]]);
        }
        Self { trie, longest }
    }

    /// For each word of the text at which a phrase ends, the bytes and the index of the longest one.
    pub fn find(&self, text: &str) -> Vec<(Range<usize>, usize)> {
        let (mut state, mut starts, mut found) = (ROOT, Vec::new(), Vec::new());
        if self.trie.ends.is_empty() {
            return found;
        }
        words(text, |word, span| {
            state = self.trie.vocabulary.get(word).map_or(ROOT, |word| self.trie.step(state, *word));
            if state == ROOT {
                return starts.clear();
            }
            starts.push(span.start);
            if let Some((index, count)) = self.longest[state] {
                found.push((starts[starts.len() - count]..span.end, index));
            }
        });
        found
    }
}
