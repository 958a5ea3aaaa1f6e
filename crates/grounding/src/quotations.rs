//! The quotations of a text.

use std::ops::Range;

use super::{cursor::is_unspaced, phrases::normalise};

/// Opening marks, each with what may close it. Backticks hold code, whose strings quote nobody.
const MARKS: [(&str, &[char]); 11] = [
    ("```", &[]),
    ("`", &['`']),
    ("\"", &['"', '”']),
    ("“", &['”', '"']),
    ("„", &['“', '”']),
    ("＂", &['＂']),
    ("«", &['»']),
    ("「", &['」']),
    ("『", &['』']),
    ("‘", &['’']),
    ("'", &['\'']),
];

/// The outermost quotations, with their marks, and the stretches of each.
pub fn within(text: &str) -> impl Iterator<Item = (Range<usize>, Vec<String>)> {
    // For each mark, how far it is known to stay unclosed. Without this, many open marks would cost their square.
    let mut unclosed_until = [0; MARKS.len()];
    let mut at = 0;
    std::iter::from_fn(move || {
        while let Some(offset) = text[at..].find(['`', '"', '“', '„', '＂', '«', '「', '『', '‘', '\'']) {
            let start = at + offset;
            let Some(kind) = MARKS.iter().position(|(mark, _)| text[start..].starts_with(mark)) else { break };
            let (mark, closers) = MARKS[kind];
            at = start + mark.len();
            if closers.is_empty() {
                at = text[at..].find(mark).map_or(text.len(), |length| at + length + mark.len());
            } else if start >= unclosed_until[kind] && opens(mark, &text[..start], &text[at..]) {
                match close(&text[at..], closers) {
                    Ok(closer) => {
                        let inside = &text[at..at + closer.start];
                        at += closer.end;
                        let parts = stretches(inside);
                        if mark != "`" && inside.contains(char::is_alphabetic) && !parts.is_empty() {
                            return Some((start..at, parts));
                        }
                    }
                    Err(searched) => unclosed_until[kind] = at + searched,
                }
            }
        }
        None
    })
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() && !is_unspaced(c)
}

/// Straight marks are also inches and apostrophes: 5" nails, the '60s.
fn opens(mark: &str, before: &str, after: &str) -> bool {
    match mark {
        "\"" => !before.ends_with(is_in_word) && !after.starts_with(char::is_whitespace),
        "'" | "‘" => !before.ends_with(is_in_word) && after.starts_with(char::is_alphabetic),
        _ => true,
    }
}

/// Where the closing mark is, or else where the paragraph ends.
fn close(text: &str, closers: &[char]) -> Result<Range<usize>, usize> {
    for (at, c) in text.char_indices() {
        let after = &text[at + c.len_utf8()..];
        if c == '\n' && (after.starts_with('\n') || after.starts_with("\r\n")) {
            return Err(at);
        }
        if closers.contains(&c) && !(matches!(c, '\'' | '’') && after.starts_with(is_in_word)) {
            return Ok(at..at + c.len_utf8());
        }
    }
    Err(text.len())
}

/// The normalised words of a quotation, parted where its writer left something out (…) or put something in ([sic]).
pub fn stretches(quoted: &str) -> Vec<String> {
    /// A longer text in brackets is no editor's note, and has to be in the source.
    const LONGEST_NOTE: usize = 40;
    let kept = quoted.split('[').enumerate().map(|(index, piece)| match piece.split_once(']') {
        Some((note, after)) if index > 0 && note.len() <= LONGEST_NOTE => after,
        _ => piece,
    });
    let pieces = kept.flat_map(|piece| piece.split('…')).flat_map(|piece| piece.split("..."));
    pieces.map(normalise).filter(|words| !words.is_empty()).collect()
}
