//! The strings and numbers of a JSON text, read in place so that a number keeps every digit.

use serde::de::IgnoredAny;

/// Tools often answer with JSON inside a string. This many such wrappings are opened.
pub const WRAPPINGS: u8 = 2;

#[derive(Clone, Copy)]
pub enum Leaf<'a> {
    Key(&'a str),
    /// A string's content, or a number as it is written.
    Value(&'a str),
}

impl<'a> Leaf<'a> {
    pub fn text(self) -> &'a str {
        let (Self::Key(text) | Self::Value(text)) = self;
        text
    }
}

/// Where a walk is in `{"$file": ID, "name": …, "size": …}`.
#[derive(Clone, Copy)]
pub enum FileReference {
    Outside,
    BeforeId,
    Inside,
    BeforeSize,
}

impl FileReference {
    /// Whether the leaf is a file's id or size. The server gave those, so they are no claims.
    pub fn follow(&mut self, leaf: Leaf) -> bool {
        let (next, is_given) = match (*self, leaf) {
            (_, Leaf::Key("$file")) => (Self::BeforeId, false),
            (Self::BeforeId, Leaf::Value(id)) if id.starts_with("file_") && !id.contains(' ') => (Self::Inside, true),
            (Self::Inside, Leaf::Key("name" | "media_type") | Leaf::Value(_)) => (Self::Inside, false),
            (Self::Inside, Leaf::Key("size")) => (Self::BeforeSize, false),
            (Self::BeforeSize, Leaf::Value(size)) => (Self::Outside, size.bytes().all(|byte| byte.is_ascii_digit())),
            _ => (Self::Outside, false),
        };
        *self = next;
        is_given
    }
}

pub fn leaves(json: &str, visit: &mut dyn FnMut(Leaf<'_>)) {
    walk(json, WRAPPINGS, visit);
}

/// Whether a text is a JSON object or array.
pub fn is_document(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn walk(json: &str, wrappings: u8, visit: &mut dyn FnMut(Leaf<'_>)) {
    let mut rest = json;
    while let Some(start) = rest.bytes().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9')) {
        rest = &rest[start..];
        if !rest.starts_with('"') {
            let in_number = |byte: &u8| matches!(byte, b'-' | b'+' | b'.' | b'e' | b'E' | b'0'..=b'9');
            let (number, after) = rest.split_at(rest.bytes().take_while(in_number).count());
            visit(Leaf::Value(number));
            rest = after;
            continue;
        }
        let Some(length) = string_length(rest) else { return };
        let (literal, after) = rest.split_at(length);
        // Half a surrogate pair does not decode. The rest of such a string still counts.
        let decoded = literal.contains('\\').then(|| serde_json::from_str::<String>(literal).ok()).flatten();
        let text = decoded.as_deref().unwrap_or(&literal[1..length - 1]);
        if after.trim_start().starts_with(':') {
            visit(Leaf::Key(text));
        } else if wrappings > 0 && is_document(text) {
            walk(text, wrappings - 1, visit);
        } else {
            visit(Leaf::Value(text));
        }
        rest = after;
    }
}

/// The length, with both marks, of the string that `json` starts with.
pub fn string_length(json: &str) -> Option<usize> {
    let mut at = 1;
    loop {
        match json.as_bytes().get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}
