//! Reads a JSON text as prose and records: its strings with sentences in them, and its other values as readable lines.

use std::{borrow::Cow, mem};

use super::{
    leaves::{WRAPPINGS, is_document, string_length},
    sentences::sentences,
};

/// A record that is longer is given in parts.
const RECORD_BYTES: usize = 300;
/// A longer string is prose, even with no sentence in it.
const VALUE_BYTES: usize = 120;
const NAME_BYTES: usize = 60;
/// Each passage keeps its pointer, so a pointer stops at the last key that fits in this.
const POINTER_BYTES: usize = 512;

pub enum Part<'a> {
    /// A string, and the name of its field, which may be empty.
    Prose { pointer: &'a str, name: &'a str, text: &'a str },
    /// The short values of one object or array, such as `opening hours: Monday: 9-17; Sunday: no`.
    Record { pointer: &'a str, text: String },
}

/// An object or array that the walk is in.
#[derive(Default)]
struct Container {
    /// The length of its pointer.
    pointer_length: usize,
    /// Whether its pointer stops short of it.
    is_cut: bool,
    /// The name of its field, or else that of the array that it is in.
    name: String,
    /// The index of the next element, for an array.
    index: Option<usize>,
    /// The key of the next value, for an object.
    key: String,
    /// The short values that have not been given yet.
    fields: String,
}

struct Walk<'v> {
    pointer: String,
    /// The innermost container. Outside of all, one that stands for the document.
    current: Container,
    outer: Vec<Container>,
    visit: &'v mut dyn FnMut(Part<'_>),
}

pub fn parts(json: &str, visit: &mut dyn FnMut(Part<'_>)) {
    let mut walk = Walk { pointer: String::new(), current: Container::default(), outer: Vec::new(), visit };
    walk.read(json, WRAPPINGS);
    walk.flush();
}

impl Walk<'_> {
    fn read(&mut self, json: &str, wrappings: u8) {
        let mut rest = json;
        while let Some(first) = rest.chars().next() {
            let in_scalar = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
            let length = match first {
                '"' => string_length(rest),
                _ if in_scalar(first) => Some(rest.len() - rest.trim_start_matches(in_scalar).len()),
                _ => Some(first.len_utf8()),
            };
            let Some((token, after)) = length.and_then(|length| rest.split_at_checked(length)) else { return };
            match token {
                "{" | "[" => self.open(token == "["),
                "}" | "]" => self.close(),
                "true" => self.field("yes"),
                "false" => self.field("no"),
                "null" => self.field("unknown"),
                _ if first == '"' && after.trim_start().starts_with(':') => self.current.key = decode(token).into(),
                _ if first == '"' => self.string(&decode(token), wrappings),
                _ if in_scalar(first) => self.field(&token[..token.len().min(VALUE_BYTES)]),
                _ => {}
            }
            rest = after;
        }
    }

    fn string(&mut self, text: &str, wrappings: u8) {
        if wrappings > 0 && is_document(text) {
            self.read(text, wrappings - 1);
        } else if self.outer.is_empty() || text.len() > VALUE_BYTES || sentences(text).next().is_some() {
            let name = self.value_name();
            self.point_at_value();
            (self.visit)(Part::Prose { pointer: &self.pointer, name: &name, text });
        } else {
            self.field(text);
        }
    }

    /// Moves the pointer to the next value. False if it does not fit.
    fn point_at_value(&mut self) -> bool {
        self.pointer.truncate(self.current.pointer_length);
        if self.outer.is_empty() {
            return true;
        }
        let step = match &mut self.current.index {
            Some(index) => mem::replace(index, *index + 1).to_string(),
            None => mem::take(&mut self.current.key).replace('~', "~0").replace('/', "~1"),
        };
        let fits = !self.current.is_cut && self.pointer.len() + step.len() < POINTER_BYTES;
        if fits {
            self.pointer.extend(["/", &step]);
        }
        fits
    }

    fn value_name(&self) -> String {
        if self.current.index.is_some() { self.current.name.clone() } else { readable(&self.current.key) }
    }

    fn open(&mut self, is_array: bool) {
        let name = self.value_name();
        let is_cut = !self.point_at_value();
        let index = is_array.then_some(0);
        let inner = Container { pointer_length: self.pointer.len(), is_cut, name, index, ..Container::default() };
        self.outer.push(mem::replace(&mut self.current, inner));
    }

    fn close(&mut self) {
        self.flush();
        if let Some(outer) = self.outer.pop() {
            self.current = outer;
        }
    }

    fn field(&mut self, value: &str) {
        let name = readable(&mem::take(&mut self.current.key));
        if let Some(index) = &mut self.current.index {
            *index += 1;
        }
        if value.trim().is_empty() {
            return;
        }
        if self.current.fields.len() + name.len() + value.len() > RECORD_BYTES {
            self.flush();
        }
        if !self.current.fields.is_empty() {
            self.current.fields.push_str("; ");
        }
        self.current.fields.push_str(&labelled(&name, value));
    }

    fn flush(&mut self) {
        let fields = mem::take(&mut self.current.fields);
        if !fields.is_empty() {
            let pointer = &self.pointer[..self.current.pointer_length];
            (self.visit)(Part::Record { pointer, text: labelled(&self.current.name, &fields) });
        }
    }
}

pub fn labelled(name: &str, value: &str) -> String {
    if name.is_empty() { value.to_owned() } else { format!("{name}: {value}") }
}

/// Half a surrogate pair does not decode. Such a string is read as it is written.
fn decode(literal: &str) -> Cow<'_, str> {
    let decoded = literal.contains('\\').then(|| serde_json::from_str(literal).ok()).flatten();
    decoded.map_or(Cow::Borrowed(&literal[1..literal.len() - 1]), Cow::Owned)
}

/// The words of a key such as `opening_hours` or `OutdoorSeating`.
fn readable(key: &str) -> String {
    let mut name = String::new();
    for c in key[..key.floor_char_boundary(NAME_BYTES)].chars() {
        if c.is_uppercase() && name.ends_with(char::is_lowercase) {
            name.push(' ');
        }
        name.push(if c == '_' { ' ' } else { c });
    }
    name
}
