//! Splitting text into the words that a search matches.

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Separator,
    /// Of a script that puts spaces between words, or a digit.
    Spaced,
    Unspaced,
}

fn is_han(c: char) -> bool {
    matches!(c, '\u{3005}'..='\u{3007}' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}')
}

fn class(c: char) -> Class {
    match c {
        _ if !c.is_alphanumeric() && (c.is_ascii() || !is_combining_mark(c)) => Class::Separator,
        // Thai and Lao, Myanmar, Khmer, kana and Hangul.
        '\u{e00}'..='\u{eff}'
        | '\u{1000}'..='\u{109f}'
        | '\u{1780}'..='\u{17ff}'
        | '\u{3040}'..='\u{30ff}'
        | '\u{ac00}'..='\u{d7af}' => Class::Unspaced,
        _ if is_han(c) => Class::Unspaced,
        _ => Class::Spaced,
    }
}

/// In lower case, without accents, and with full-width and other compatibility forms replaced.
fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let is_kept = |c: &char| !matches!(c, '\u{300}'..='\u{36f}' | '\u{ad}' | '\u{fe00}'..='\u{fe0f}');
    text.nfkd().filter(is_kept).nfc().collect::<String>().to_lowercase().replace('ß', "ss")
}

/// English words are stemmed. Text without spaces gives each pair of neighbouring characters, and each Han character.
pub fn each_word(text: &str, mut visit: impl FnMut(&str)) {
    let (text, stemmer) = (fold(text), Stemmer::create(Algorithm::English));
    let mut rest = text.as_str();
    while let Some(kind) = rest.chars().next().map(class) {
        let (run, after) = rest.split_at(rest.find(|c| class(c) != kind).unwrap_or(rest.len()));
        match kind {
            Class::Separator => {}
            Class::Spaced if run.bytes().all(|byte| byte.is_ascii_lowercase()) => visit(&stemmer.stem(run)),
            Class::Spaced => visit(run),
            Class::Unspaced => {
                let mut previous = None;
                for (start, c) in run.char_indices() {
                    let end = start + c.len_utf8();
                    if is_han(c) || c.len_utf8() == run.len() {
                        visit(&run[start..end]);
                    }
                    if let Some(previous) = previous.replace(start) {
                        visit(&run[previous..end]);
                    }
                }
            }
        }
        rest = after;
    }
}
