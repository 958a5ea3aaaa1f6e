//! Finds where values start and end in valid JSON text, in time that does not depend on their size or depth.

use std::{
    borrow::Cow,
    ops::Range,
    sync::{OnceLock, atomic::AtomicUsize},
};

/// What takes this many bytes of reading to get past is jumped over. So there is at most one jump for so many bytes.
const JUMP_BYTES: usize = 64;
/// What one jump costs, in bytes of reading.
const JUMP_COST: usize = 16;
/// A shorter document is read through, and has no jumps.
const INDEXED_BYTES: usize = 1024;

/// The text that a value and all of its parts share.
pub struct Document {
    pub text: String,
    /// Values and runs of white space, in the order of their starts.
    jumps: OnceLock<Box<[Range<usize>]>>,
    /// The bytes that its parts hold besides.
    pub cached_bytes: AtomicUsize,
}

impl Document {
    pub fn new(text: String) -> Self {
        Self { text, jumps: OnceLock::new(), cached_bytes: AtomicUsize::new(0) }
    }

    pub fn index_bytes(&self) -> usize {
        self.jumps.get().map_or(0, |jumps| size_of_val(&**jumps))
    }

    /// The first jump that starts at or after `at`.
    fn next_jump(&self, at: usize) -> Option<&Range<usize>> {
        if self.text.len() < INDEXED_BYTES {
            return None;
        }
        let jumps = self.jumps.get_or_init(|| find_jumps(&self.text));
        jumps.get(jumps.partition_point(|jump| jump.start < at))
    }

    fn jump_from(&self, at: usize) -> Option<usize> {
        self.next_jump(at).filter(|jump| jump.start == at).map(|jump| jump.end)
    }

    /// The end of the run of bytes at `start` that are all of one class.
    fn run_end(&self, start: usize, is_in_run: impl Fn(u8) -> bool) -> usize {
        let bytes = self.text.as_bytes();
        let mut at = start;
        while at < bytes.len() && is_in_run(bytes[at]) {
            at += 1;
            if at - start == JUMP_BYTES
                && let Some(end) = self.jump_from(start)
            {
                return end;
            }
        }
        at
    }

    /// The start of the next value or key, or the closing bracket, after a value, a key or an opening bracket.
    pub fn next_start(&self, end: usize) -> usize {
        self.run_end(end, is_between)
    }

    /// The end of the value or key at `start`.
    pub fn end(&self, start: usize) -> usize {
        let bytes = self.text.as_bytes();
        if !matches!(bytes.get(start), Some(b'"' | b'[' | b'{')) {
            return self.run_end(start, is_in_atom);
        }
        let (mut at, mut depth, mut jump) = (start, 0_usize, self.next_jump(start));
        while at < bytes.len() {
            at = match (jump, bytes[at]) {
                (Some(&Range { start: from, end }), _) if from == at => {
                    jump = if depth > 0 { self.next_jump(end) } else { None };
                    end
                }
                (_, b'"') => string_end(&self.text, at),
                (_, byte) => {
                    depth = depth + usize::from(matches!(byte, b'[' | b'{')) - usize::from(matches!(byte, b']' | b'}'));
                    at + 1
                }
            };
            if depth == 0 {
                break;
            }
        }
        at
    }

    pub fn span(&self, start: usize) -> Range<usize> {
        start..self.end(start)
    }

    /// The value of the field whose key is at `key`.
    pub fn value_of(&self, key: usize) -> Range<usize> {
        self.span(self.next_start(self.end(key)))
    }

    /// The values from `start` to the closing bracket. In an object, keys and values take turns.
    pub fn spans_from(&self, mut start: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            if matches!(self.text.as_bytes().get(start), None | Some(b']' | b'}')) {
                return None;
            }
            let span = self.span(start);
            start = self.next_start(span.end);
            Some(span)
        })
    }

    /// What is directly inside the list or object at `start`.
    pub fn spans_inside(&self, start: usize) -> impl Iterator<Item = Range<usize>> {
        self.spans_from(self.next_start(start + 1))
    }

    /// The value of a key in the object at `start`, found by reading all of it. As in a table, the last one counts,
    /// and an object with half a surrogate pair in a key has none.
    pub fn search(&self, start: usize, key: &str) -> Option<Range<usize>> {
        let (mut spans, mut found) = (self.spans_inside(start), None);
        while let Some((name, value)) = spans.next().zip(spans.next()) {
            if self.string(name)? == key {
                found = Some(value);
            }
        }
        found
    }

    /// The content of a string. `None` if it has half a surrogate pair.
    pub fn string(&self, span: Range<usize>) -> Option<Cow<'_, str>> {
        let literal = &self.text[span];
        if literal.contains('\\') {
            serde_json::from_str(literal).ok().map(Cow::Owned)
        } else {
            literal.get(1..literal.len() - 1).map(Cow::Borrowed)
        }
    }
}

fn is_between(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b' ' | b'\n' | b'\r' | b'\t')
}

/// An atom is a number, a boolean or null.
fn is_in_atom(byte: u8) -> bool {
    !is_between(byte) && !matches!(byte, b']' | b'}')
}

fn string_end(text: &str, start: usize) -> usize {
    let mut at = start + 1;
    while let Some(length) = memchr::memchr(b'"', &text.as_bytes()[at..]) {
        let backslashes = text.as_bytes()[at..at + length].iter().rev().take_while(|&&byte| byte == b'\\').count();
        at += length + 1;
        if backslashes % 2 == 0 {
            return at;
        }
    }
    text.len()
}

fn find_jumps(text: &str) -> Box<[Range<usize>]> {
    struct Open {
        start: usize,
        /// Of the list or object round it, up to here.
        outer_cost: usize,
    }
    let bytes = text.as_bytes();
    let run_end = |mut at: usize, is_in_run: fn(u8) -> bool| {
        while at < bytes.len() && is_in_run(bytes[at]) {
            at += 1;
        }
        at
    };
    // `cost` is that of reading the innermost open list or object up to `at`, with the jumps found so far.
    let (mut jumps, mut open, mut at, mut cost) = (Vec::new(), Vec::new(), 0, 0);
    while at < bytes.len() {
        let mut start = at;
        at = match bytes[at] {
            b'[' | b'{' | b']' | b'}' => at + 1,
            b'"' => string_end(text, at),
            byte if is_between(byte) => run_end(at, is_between),
            _ => run_end(at, is_in_atom),
        };
        let mut own_cost = at - start;
        match bytes[start] {
            b'[' | b'{' => open.push(Open { start, outer_cost: std::mem::take(&mut cost) }),
            b']' | b'}' => {
                let Some(closed) = open.pop() else { break };
                (start, own_cost, cost) = (closed.start, own_cost + cost, closed.outer_cost);
            }
            _ => {}
        }
        if own_cost >= JUMP_BYTES {
            jumps.push(start..at);
            own_cost = JUMP_COST;
        }
        cost += own_cost;
    }
    jumps.sort_unstable_by_key(|jump| jump.start);
    jumps.into()
}

/// How many lists and objects lie inside one another.
pub fn depth(text: &str) -> usize {
    let (bytes, mut at, mut depth, mut deepest) = (text.as_bytes(), 0, 0, 0);
    while at < bytes.len() {
        match bytes[at] {
            b'"' => at = string_end(text, at) - 1,
            b'[' | b'{' => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    deepest
}
