//! Splits English and Chinese text, plain or Markdown, into sentences.

use std::ops::Range;

use super::{
    assertions::makes_claim,
    blocks::{Kind, blocks},
    cursor::is_unspaced,
};

/// What may stand between a full stop and the next sentence, and belongs to the sentence before.
const CLOSERS: &str = "\"'”’»」』)）】*_";
const LONGEST_FOOTNOTE: usize = 24;
/// A name or a number follows these, so their point ends no sentence.
const TITLES: &str = "mr mrs ms dr prof st mt ft sen rep gov gen col lt sgt capt rev pres vs v cf e.g i.e approx";
/// These end a sentence only if the next word usually starts one.
const ABBREVIATIONS: &str = "inc ltd co corp jr sr etc al no nos fig vol pp ave rd blvd dept est oz lb lbs tsp tbsp \
    jan feb mar apr jun jul aug sep sept oct nov dec";
const STARTERS: &str = "a an the it its he she they we i his her their this that these those there in on at for but \
    however after if when some";

#[derive(Clone, Debug)]
pub struct Sentence {
    pub range: Range<usize>,
    /// The kind of block that it is in.
    pub kind: Kind,
}

/// The byte ranges of the sentences that make a claim, in order and without list markers.
/// Short headings, code, questions, labels and courtesies make none.
pub fn sentences(text: &str) -> impl Iterator<Item = Range<usize>> {
    split(text).filter(|each| makes_claim(&text[each.range.clone()], each.kind)).map(|each| each.range)
}

/// Every sentence, heading, table row and line of code.
pub fn split(text: &str) -> impl Iterator<Item = Sentence> {
    blocks(text).flat_map(move |block| {
        let mut at = block.range.start;
        std::iter::from_fn(move || {
            let rest = text[at..block.range.end].trim_start();
            let start = block.range.end - rest.len();
            let is_prose = matches!(block.kind, Kind::Paragraph | Kind::Item);
            at = start + if is_prose { first_length(rest) } else { rest.len() };
            let range = start..start + text[start..at].trim_end().len();
            (!range.is_empty()).then_some(Sentence { range, kind: block.kind })
        })
    })
}

/// A sentence without the closing marks and footnotes that follow its last punctuation.
pub fn without_closers(mut sentence: &str) -> &str {
    loop {
        sentence = sentence.trim_end_matches(|c| CLOSERS.contains(c) || c == ' ');
        match sentence.strip_suffix(']').and_then(|open| open.rfind('[')) {
            Some(start) if footnote(&sentence[start..]) == Some(sentence.len() - start) => {
                sentence = &sentence[..start];
            }
            _ => return sentence,
        }
    }
}

fn first_length(text: &str) -> usize {
    let mut at = 0;
    while let Some(offset) = text[at..].find(is_stop) {
        let stop = at + offset;
        let stops = &text[stop..text.len() - text[stop..].trim_start_matches(is_stop).len()];
        at = stop + stops.len();
        loop {
            at = text.len() - text[at..].trim_start_matches(|c| CLOSERS.contains(c)).len();
            let Some(length) = footnote(&text[at..]) else { break };
            at += length;
        }
        if ends_sentence(&text[..stop], stops, &text[at..]) {
            return at;
        }
    }
    text.len()
}

pub fn is_stop(c: char) -> bool {
    matches!(c, '.' | '!' | '?' | '。' | '！' | '？' | '｡' | '।' | '؟')
}

/// The length of the `[3]` or `[^note]` that the text starts with.
fn footnote(text: &str) -> Option<usize> {
    let inside = text.strip_prefix('[')?;
    let length = inside.bytes().take(LONGEST_FOOTNOTE).position(|byte| byte == b']')?;
    inside.starts_with(|c: char| c == '^' || c.is_ascii_digit()).then_some(length + "[]".len())
}

fn ends_sentence(before: &str, stops: &str, after: &str) -> bool {
    if !stops.is_ascii() {
        return !after.starts_with(['，', '、', '；']);
    }
    if !after.starts_with(char::is_whitespace) {
        return before.ends_with(is_unspaced) && after.starts_with(is_unspaced);
    }
    let next = after.trim_start();
    if stops != "." {
        return !next.starts_with(char::is_lowercase);
    }
    let word = &before[before.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '.').len()..];
    let is_whole = !before[..before.len() - word.len()].ends_with(|c: char| c.is_alphanumeric() || "'’°".contains(c));
    if is_whole && is_among(word, TITLES) {
        return false;
    }
    // Initials, "U.S." and "p.m."
    let is_letters = !word.is_empty() && word.split('.').all(|part| part.len() == 1);
    if is_whole && (is_letters || is_among(word, ABBREVIATIONS)) {
        let (next_word, rest) = next.split_at(next.bytes().take_while(u8::is_ascii_alphabetic).count());
        return next.starts_with(char::is_uppercase) && is_among(next_word, STARTERS) && !rest.starts_with('.');
    }
    // Before a small letter, a short word is likely an abbreviation that is not listed.
    !next.starts_with(char::is_lowercase) || word.len() > "dept".len()
}

/// Whether the word, in any case, is in a list of words with spaces between them.
pub fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|each| each.eq_ignore_ascii_case(word))
}
