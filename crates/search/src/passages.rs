//! Cutting a value into passages.

use ripieno_core::{Json, shorten};

pub(crate) const MAX_BYTES: usize = 1200;
/// No cut makes a passage shorter than this.
const MIN_BYTES: usize = 300;
/// The name of a field is repeated for each element of its list.
const MAX_LABEL_BYTES: usize = 64;

/// Where a passage may end, from the best place to the worst. A cut comes after the mark, or before a heading's `#`.
const BREAKS: [&[&str]; 6] = [
    &["\n#"],
    &["\n\n", "\n\r\n"],
    &[".\n", ".\r\n", ". ", "? ", "! ", ".\" ", ".” ", "。", "？", "！"],
    &["\n"],
    &["; ", ", ", "；", "，", "、"],
    &[" "],
];

#[derive(Clone, Debug, PartialEq)]
pub struct Passage {
    /// Its place among the passages of its value, from 0.
    pub number: usize,
    pub text: String,
}

/// A string is read as it is. Any other value is read as lines of `field: value`.
pub fn passages(value: &Json) -> Vec<Passage> {
    let mut lines = String::new();
    let mut rest = value.as_str().unwrap_or_else(|| {
        write_lines("", value, &mut lines);
        &lines
    });
    let mut found = Vec::new();
    loop {
        rest = rest.trim_start();
        if rest.is_empty() {
            return found;
        }
        let (text, after) = rest.split_at(first_cut(rest));
        found.push(Passage { number: found.len(), text: text.trim_end().into() });
        rest = after;
    }
}

fn first_cut(text: &str) -> usize {
    if text.len() <= MAX_BYTES {
        return text.len();
    }
    let start = text.floor_char_boundary(MIN_BYTES);
    let window = &text[start..text.floor_char_boundary(MAX_BYTES.min(text.len() - MIN_BYTES))];
    let after = |mark: &&str| Some(window.rfind(mark)? + mark.trim_end_matches('#').len());
    start + BREAKS.iter().find_map(|marks| marks.iter().filter_map(after).max()).unwrap_or(window.len())
}

fn write_lines(label: &str, value: &Json, lines: &mut String) {
    if value.is_object() {
        value.fields().for_each(|(field, value)| write_lines(&shorten(&field, MAX_LABEL_BYTES), &value, lines));
        lines.push('\n');
    } else if value.is_list() {
        value.elements().for_each(|element| write_lines(label, &element, lines));
    } else if !value.is_null() {
        let separator = if label.is_empty() { "" } else { ": " };
        lines.extend([label, separator, value.as_str().unwrap_or(value.text()), "\n"]);
    }
}
