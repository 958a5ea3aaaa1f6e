//! Fitting users' text into messages.

use std::borrow::Cow;

/// Cuts between characters, and marks the cut.
pub fn shorten(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max_bytes)]).into()
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = shorten(word, 128).to_lowercase();
    let reach = word.chars().count().div_ceil(3);
    let close = candidates.into_iter().filter(|candidate| candidate.len().abs_diff(word.len()) <= 4 * reach).take(1000);
    let scored = close.map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate));
    scored.filter(|&(distance, _)| distance <= reach).min_by_key(|&(distance, _)| distance).map(|(_, name)| name)
}

/// A pattern is a name, or the start of one and `*`.
pub fn fits(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}
