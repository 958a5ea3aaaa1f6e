//! Places in the values of a JSON text: finding what stands at them, and taking it out.

use std::{borrow::Cow, ops::Range};

use super::{
    leaves::{WRAPPINGS, is_document, string_length},
    sentences::sentences,
};

/// Each span keeps its pointer, so longer keys are cut.
const KEY_BYTES: usize = 256;

/// A stretch of one value of a JSON text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Span {
    pub text: String,
    /// The JSON pointer of the value. It leads on into a string that holds JSON.
    pub pointer: String,
    /// In characters, of a string's content or of any other value as it is written.
    pub range: Range<usize>,
}

enum Token<'a> {
    Open { is_array: bool },
    Close,
    Key(Cow<'a, str>),
    Value { literal: Range<usize>, text: Cow<'a, str> },
}

fn tokens(json: &str) -> impl Iterator<Item = Token<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = json[at..].trim_start_matches(|c: char| c.is_whitespace() || c == ',' || c == ':');
        let start = json.len() - rest.len();
        at = start + 1;
        Some(match rest.chars().next()? {
            first @ ('{' | '[') => Token::Open { is_array: first == '[' },
            '}' | ']' => Token::Close,
            '"' => {
                at = start + string_length(rest)?;
                let literal = &json[start..at];
                let decoded = literal.contains('\\').then(|| serde_json::from_str(literal).ok()).flatten();
                let text = decoded.map_or(Cow::Borrowed(&literal[1..literal.len() - 1]), Cow::Owned);
                let is_key = json[at..].trim_start().starts_with(':');
                if is_key { Token::Key(text) } else { Token::Value { literal: start..at, text } }
            }
            _ => {
                at = start + rest.find(|c: char| c.is_whitespace() || ",]}".contains(c)).unwrap_or(rest.len());
                Token::Value { literal: start..at, text: json[start..at].into() }
            }
        })
    })
}

/// Visits the pointer and the text of each value that is neither an object nor an array.
pub fn values(json: &str, mut visit: impl FnMut(&str, &str)) {
    walk(json, &mut String::new(), WRAPPINGS, &mut visit);
}

fn walk(json: &str, pointer: &mut String, wrappings: u8, visit: &mut dyn FnMut(&str, &str)) {
    // For each container that the walk is in: the length of its pointer, and an array's next index.
    let mut containers: Vec<(usize, Option<usize>)> = Vec::new();
    for token in tokens(json) {
        if let (Token::Open { .. } | Token::Value { .. }, Some((length, Some(index)))) = (&token, containers.last_mut())
        {
            pointer.truncate(*length);
            pointer.extend(["/", &index.to_string()]);
            *index += 1;
        }
        match token {
            Token::Open { is_array } => containers.push((pointer.len(), is_array.then_some(0))),
            Token::Close => _ = containers.pop(),
            Token::Key(key) => {
                pointer.truncate(containers.last().map_or(0, |(length, _)| *length));
                let key = &key[..key.floor_char_boundary(KEY_BYTES)];
                pointer.extend(["/", &key.replace('~', "~0").replace('/', "~1")]);
            }
            Token::Value { text, .. } if wrappings > 0 && is_document(&text) => {
                walk(&text, pointer, wrappings - 1, visit)
            }
            Token::Value { text, .. } => visit(pointer, &text),
        }
    }
}

/// Visits what `find` finds in each value. It gives ranges of bytes, in the order of their starts.
pub fn spans<T>(json: &str, mut find: impl FnMut(&str) -> Vec<(Range<usize>, T)>, mut visit: impl FnMut(Span, T)) {
    values(json, |pointer, text| {
        let (mut bytes, mut start) = (0, 0);
        for (range, found) in find(text) {
            start += text[bytes..range.start].chars().count();
            bytes = range.start;
            let text = text[range].to_owned();
            visit(Span { range: start..start + text.chars().count(), pointer: pointer.to_owned(), text }, found);
        }
    });
}

/// The sentences of a JSON text that make a claim, in order.
pub fn statements(json: &str) -> Vec<Span> {
    let mut all = Vec::new();
    spans(json, |text| sentences(text).map(|range| (range, ())).collect(), |span, ()| all.push(span));
    all
}

/// Gives ranges of a text's bytes, in the order of their starts, each with what is to stand there.
type Replacer<'a> = dyn Fn(&str) -> Vec<(Range<usize>, &'static str)> + 'a;

/// The JSON text with each stretch that `find` finds replaced by what it gives. A number becomes a string.
pub fn replace(json: &str, find: &Replacer) -> String {
    replace_within(json, WRAPPINGS, find)
}

fn replace_within(json: &str, wrappings: u8, find: &Replacer) -> String {
    let changes = tokens(json).filter_map(|token| {
        let Token::Value { literal, text } = token else { return None };
        let changed = if wrappings > 0 && is_document(&text) {
            replace_within(&text, wrappings - 1, find)
        } else {
            splice(&text, Some(find(&text)).filter(|found| !found.is_empty())?)
        };
        Some((literal, serde_json::Value::String(changed).to_string()))
    });
    splice(json, changes)
}

/// The changes are in the order of their starts, and may overlap.
fn splice(text: &str, changes: impl IntoIterator<Item = (Range<usize>, impl AsRef<str>)>) -> String {
    let (mut spliced, mut at) = (String::new(), 0);
    for (range, replacement) in changes {
        if range.start >= at {
            spliced.extend([&text[at..range.start], replacement.as_ref()]);
        }
        at = at.max(range.end);
    }
    spliced + &text[at..]
}
