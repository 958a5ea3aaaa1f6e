//! How two outputs differ, for a person to read. Pure.

use ripieno_core::{Json, shorten};
use ripieno_machine::task::differences;
use ripieno_plan::Tolerance;
use similar::{Algorithm, DiffTag, capture_diff_slices, diff_ratio};

const MAX_LINES: usize = 5;
const MAX_VALUE_BYTES: usize = 200;
/// Of each text, from its first difference on. Comparing more could take long.
const MAX_WORDS: usize = 1000;
const CONTEXT_WORDS: usize = 6;

/// A line for each part that differs by more than the tolerance.
pub fn describe(old: Option<&Json>, new: Option<&Json>, tolerance: Tolerance) -> Vec<String> {
    let mut found = match old.zip(new) {
        Some((old, new)) => differences(old, new),
        None => vec![(String::new(), old.cloned(), new.cloned())],
    };
    found.retain(|(_, old, new)| match (old, new) {
        (Some(old), Some(new)) => tolerance.change(new, old).is_some(),
        (old, new) => old.is_some() || new.is_some(),
    });
    let line = |(pointer, old, new): &(String, Option<Json>, Option<Json>)| {
        let texts = old.as_ref().and_then(Json::as_str).zip(new.as_ref().and_then(Json::as_str));
        let whole = |value: &Option<Json>| match value {
            Some(value) => {
                shorten(value.as_str().map_or_else(|| value.clone(), Json::of).text(), MAX_VALUE_BYTES).into()
            }
            None => "nothing".to_owned(),
        };
        let change = texts.and_then(|(old, new)| marked(old, new));
        format!("{}: {}", path(pointer), change.unwrap_or_else(|| format!("{} → {}", whole(old), whole(new))))
    };
    let more = (found.len() > MAX_LINES).then(|| format!("and {} more", found.len() - MAX_LINES));
    found.iter().take(MAX_LINES).map(line).chain(more).collect()
}

/// A JSON Pointer as an expression would have it.
fn path(pointer: &str) -> String {
    pointer.split('/').skip(1).fold("output".into(), |path, key| match key.parse::<usize>() {
        Ok(index) => format!("{path}[{index}]"),
        Err(_) => format!("{path}.{}", key.replace("~1", "/").replace("~0", "~")),
    })
}

/// Each with the spaces after it. In scripts that have no spaces, each character is a word.
fn words(text: &str) -> Vec<&str> {
    let joins = |c: char| c.is_alphanumeric() && c < '\u{e00}';
    let (mut words, mut start, mut last) = (Vec::new(), 0, ' ');
    for (at, c) in text.char_indices() {
        if at > 0 && !c.is_whitespace() && !(joins(last) && joins(c)) {
            words.push(&text[start..at]);
            start = at;
        }
        last = c;
    }
    words.push(&text[start..]);
    words
}

/// As `git diff --word-diff` writes it. `None` if the texts are short, or have too little in common for that to help.
fn marked(old: &str, new: &str) -> Option<String> {
    let (old, new) = (words(old), words(new));
    let skipped = old.iter().zip(&new).take_while(|(old, new)| old == new).count().saturating_sub(CONTEXT_WORDS);
    let [old, new] = [&old, &new].map(|words| &words[skipped..words.len().min(skipped + MAX_WORDS)]);
    let edits = capture_diff_slices(Algorithm::Myers, old, new);
    if skipped == 0 && (old.len() <= 2 || diff_ratio(&edits, old.len(), new.len()) < 0.5) {
        return None;
    }
    let mut shown = String::from(if skipped > 0 { "…" } else { "" });
    for (place, edit) in edits.iter().enumerate() {
        let (tag, removed, added) = edit.as_tag_tuple();
        let (removed, added) = (&old[removed], &new[added]);
        if tag != DiffTag::Equal {
            for (open, words, close) in [("[-", removed, "-]"), ("{+", added, "+}")] {
                if !words.is_empty() {
                    shown += &format!("{open}{}{close}", shorten(&words.concat(), MAX_VALUE_BYTES));
                }
            }
        } else if added.len() > 2 * CONTEXT_WORDS {
            let tail =
                if place + 1 < edits.len() { added[added.len() - CONTEXT_WORDS..].concat() } else { String::new() };
            shown += &format!("{}…{tail}", added[..CONTEXT_WORDS].concat());
        } else {
            shown += &added.concat();
        }
    }
    Some(shorten(&shown, 4 * MAX_VALUE_BYTES).into())
}
