//! The words by which a sentence and a passage are matched.

use std::{collections::HashSet, sync::LazyLock};

use super::{cursor::is_unspaced, phrases::words};

static STOP_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    "a an the and or but of to in on at by for from with as is are was were be been being has have had do does did \
     it its this that these those there their they he she his her we you your i s t which who also can will would"
        .split(' ')
        .collect()
});
/// Words that agree in this many letters are taken to be forms of one word.
const STEM_LETTERS: usize = 6;

/// Visits the stem of each word that carries meaning. In a script without spaces, those are pairs of characters.
pub fn terms(text: &str, mut visit: impl FnMut(&str)) {
    let (mut pair, mut pair_end) = (String::new(), 0);
    words(text, |word, span| {
        if word.starts_with(is_unspaced) {
            if pair.is_empty() || span.start > pair_end {
                pair.clear();
            }
            pair.push_str(word);
            visit(&pair);
            pair.drain(..pair.len() - word.len());
            pair_end = span.end;
        } else if !STOP_WORDS.contains(word) {
            visit(stem(word));
        }
    });
}

fn stem(word: &str) -> &str {
    if !word.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return word;
    }
    let without = |ending| word.strip_suffix(ending).filter(|stem| stem.len() >= 3);
    let stem = ["ies", "ied", "ing", "ed", "es", "ly", "s", "e", "y"].into_iter().find_map(without).unwrap_or(word);
    &stem[..stem.len().min(STEM_LETTERS)]
}
