//! The paragraphs, list items, headings, table rows and code of a text that may be Markdown.

use std::ops::Range;

use super::sentences::{is_among, is_stop, without_closers};

/// A line of this many bytes that ends without punctuation was probably wrapped.
const WRAPPED_WIDTH: usize = 60;
/// No sentence ends with one of these.
const CONNECTIVES: &str = "a an the of to in on at by for from with and or but that if is are was were not";
/// Models put whole answers in fences with these names, or with none.
const TEXT_FORMATS: &str = "text txt plain plaintext markdown md json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Paragraph,
    Item,
    Row,
    /// Also the first row of a table.
    Heading,
    /// A line in a fence that names a programming language.
    Code,
    /// A line in any other fence, or the definition of a link or a footnote.
    Literal,
}

pub struct Block {
    /// Without the markup at the start of its first line.
    pub range: Range<usize>,
    pub kind: Kind,
}

pub fn blocks(text: &str) -> impl Iterator<Item = Block> {
    let mut at = text.len() - text.trim_start_matches('\u{feff}').len();
    let mut open_fence = None;
    std::iter::from_fn(move || {
        while at < text.len() {
            let mut line = Line::at(text, at);
            at = line.next;
            if let Some((fence, kind)) = open_fence {
                if !line.content.starts_with(fence) {
                    return Some(Block { range: line.start..line.end, kind });
                }
                open_fence = None;
            } else if let Some(fence) = line.fence() {
                let format = line.content.trim_start_matches(['`', '~', ' ']);
                let is_text = format.is_empty() || is_among(format, TEXT_FORMATS);
                open_fence = Some((fence, if is_text { Kind::Literal } else { Kind::Code }));
            } else if !line.is_blank() {
                let (start, mut kind) = (line.end - line.content.len(), line.kind);
                let mut next = Line::at(text, at);
                if next.underlines(kind) {
                    kind = Kind::Heading;
                }
                while matches!(kind, Kind::Paragraph | Kind::Item) && next.continues(&line) {
                    (at, line) = (next.next, next);
                    next = Line::at(text, at);
                }
                return Some(Block { range: start..line.end, kind });
            }
        }
        None
    })
}

#[derive(Clone, Copy)]
struct Line<'a> {
    start: usize,
    end: usize,
    /// Where the next line starts.
    next: usize,
    /// What follows the indentation and the marker of a quotation, a heading or an item.
    content: &'a str,
    kind: Kind,
}

impl<'a> Line<'a> {
    fn at(text: &'a str, start: usize) -> Self {
        let rest = &text[start..];
        let length = rest.find(['\n', '\r']).unwrap_or(rest.len());
        let ending = if rest[length..].starts_with("\r\n") { 2 } else { usize::from(length < rest.len()) };
        let whole = rest[..length].trim_end();
        let line = whole.trim_start_matches(|c: char| c.is_whitespace() || c == '>');
        let (kind, content) = if line.starts_with('#') && line.trim_start_matches('#').starts_with(' ') {
            (Kind::Heading, line.trim_start_matches(['#', ' ']))
        } else if line.starts_with('|') {
            (Kind::Row, line)
        } else if line
            .strip_prefix('[')
            .and_then(|label| label.split_once(']'))
            .is_some_and(|(_, after)| after.starts_with(':'))
        {
            (Kind::Literal, line)
        } else if let Some(item) = after_marker(line) {
            (Kind::Item, item.trim_start())
        } else {
            (Kind::Paragraph, line)
        };
        Self { start, end: start + whole.len(), next: start + length + ending, content, kind }
    }

    fn fence(&self) -> Option<&'static str> {
        let fence = ["```", "~~~"].into_iter().find(|fence| self.content.starts_with(fence))?;
        (!self.content.trim_start_matches(['`', '~']).contains(fence)).then_some(fence)
    }

    /// Rules count as blank.
    fn is_blank(&self) -> bool {
        self.content.chars().all(|c| "-=*_|: ".contains(c))
    }

    fn underlines(&self, above: Kind) -> bool {
        self.is_blank() && self.content.contains(if above == Kind::Row { "-" } else { "===" })
    }

    /// Whether the line break before this line is inside a sentence.
    fn continues(&self, above: &Self) -> bool {
        if self.kind != Kind::Paragraph || self.is_blank() || self.fence().is_some() {
            return false;
        }
        let before = without_closers(above.content);
        let is_closed = before.ends_with(|c| is_stop(c) || c == ':' || c == '：');
        self.content.starts_with(char::is_lowercase)
            || before.ends_with([',', '，', '、'])
            || before.rsplit(' ').next().is_some_and(|word| is_among(word, CONNECTIVES))
            || (!is_closed && before.len() >= WRAPPED_WIDTH)
    }
}

/// What follows the bullet or the number of a list item.
fn after_marker(line: &str) -> Option<&str> {
    if let Some(item) =
        ["- [ ] ", "- [x] ", "- ", "* ", "+ ", "•", "· "].iter().find_map(|mark| line.strip_prefix(mark))
    {
        return Some(item);
    }
    let number = line.strip_prefix(['(', '（']).unwrap_or(line);
    let after = number.trim_start_matches(|c: char| c.is_ascii_digit() || "一二三四五六七八九十".contains(c));
    let digits = number[..number.len() - after.len()].chars().count();
    let item = after.strip_prefix(['.', ')', '）', '、'])?;
    ((1..=3).contains(&digits) && !item.starts_with(|c: char| c.is_ascii_digit())).then_some(item)
}
