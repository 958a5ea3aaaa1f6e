//! An output for a reader, in Markdown or HTML: a footnote to the source of each sentence, and marks on the rest.

use std::{collections::HashMap, ops::Range};

use indexmap::IndexSet;
use ripieno_core::Json;
use ripieno_grounding::{statements, values};

use super::{Claim, Findings, Library, Quote, Support, carry::Placed};

const PAGE_START: &str = "<!doctype html>\n<html>\n<head>\n<meta charset=\"utf-8\">\n\
    <meta name=\"viewport\" content=\"width=device-width\">\n\
    <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
    <title>Report</title>\n<style>\n\
    body { font: 1rem/1.6 system-ui, sans-serif; max-width: 46rem; margin: 2rem auto; padding: 0 1rem }\n\
    p, li { white-space: pre-wrap; overflow-wrap: anywhere }\n\
    h2 { font-size: 1rem }\n\
    small { color: #8a3b00 }\n\
    </style>\n</head>\n<body>\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Markdown,
    Html,
}

pub struct Report {
    output: Json,
    findings: Findings,
}

/// Something that is said after a stretch of a value.
struct Note<'a> {
    range: Range<usize>,
    warning: Option<&'static str>,
    is_marked: bool,
    footnote: Option<Footnote<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Footnote<'a> {
    quote: &'a Quote,
    is_verified: bool,
}

impl<'a> Note<'a> {
    fn of(claim: &'a Claim) -> Self {
        let warning = match claim.verdict {
            Support::Supported => None,
            Support::Unsupported => Some("unsupported"),
            Support::Unchecked => Some("not checked"),
            Support::Cited => Some("the agent's word"),
        };
        let footnote = claim.quote().map(|quote| Footnote { quote, is_verified: warning.is_none() });
        Self { range: claim.start..claim.end, warning, is_marked: warning.is_some(), footnote }
    }
}

impl Report {
    pub fn new(output: Json, findings: Findings) -> Self {
        Self { output, findings }
    }

    /// Gives a source to each sentence that was not checked, and that is a copy of a passage.
    pub(in crate::task) fn add_copies<'t>(&mut self, library: impl Fn() -> Library<'t>) {
        let (placed, mut sources) = (Placed::new(self.findings.claims.iter().filter(|it| !it.is_figure)), None);
        let unchecked = statements(self.output.text()).into_iter().filter(|span| placed.within(span).is_empty());
        let copies: Vec<Claim> = unchecked
            .filter_map(|span| {
                let quote = sources.get_or_insert_with(&library).copy_of(&span.text)?;
                let mut claim = Claim::new(span, Support::Unchecked, Vec::new());
                claim.support_with(quote);
                Some(claim)
            })
            .collect();
        self.findings.claims.extend(copies);
    }

    /// By the pointers of their values.
    fn notes(&self) -> HashMap<String, Vec<Note<'_>>> {
        let mut notes = HashMap::<_, Vec<_>>::new();
        for span in self.findings.figure_places(&self.output) {
            let note = Note { range: span.range, warning: Some("unsupported"), is_marked: true, footnote: None };
            notes.entry(span.pointer).or_default().push(note);
        }
        for claim in &self.findings.claims {
            notes.entry(claim.pointer.clone()).or_default().push(Note::of(claim));
        }
        let placed = Placed::new(self.findings.claims.iter().filter(|claim| !claim.is_figure));
        for span in statements(self.output.text()).into_iter().filter(|span| placed.within(span).is_empty()) {
            let note = Note { range: span.range, warning: Some("not checked"), is_marked: false, footnote: None };
            notes.entry(span.pointer).or_default().push(note);
        }
        notes
    }

    pub fn render(&self, format: Format) -> String {
        let mut page = Page { format, text: String::new(), footnotes: IndexSet::new() };
        let mut notes = self.notes();
        page.markup("", PAGE_START);
        values(self.output.text(), |pointer, text| {
            page.value(pointer, text, notes.remove(pointer).unwrap_or_default());
        });
        page.list_footnotes();
        page.markup("", "</body>\n</html>\n");
        page.text.trim_end().to_owned() + "\n"
    }
}

/// Ends each note on a table's row within its first cell, as Markdown drops whatever follows the last column.
fn move_into_cells(text: &str, notes: &mut [Note<'_>]) {
    let characters: Vec<char> = text.chars().collect();
    for note in notes {
        let Some(['|', row @ ..]) = characters.get(note.range.clone()) else { continue };
        let cell = row.split(|c| *c == '|').next().unwrap_or_default();
        let length = cell.iter().rposition(|c| !c.is_whitespace()).map_or(0, |last| last + 1);
        note.range.end = note.range.start + 1 + length;
    }
}

struct Page<'a> {
    format: Format,
    text: String,
    footnotes: IndexSet<Footnote<'a>>,
}

impl<'a> Page<'a> {
    fn markup(&mut self, markdown: &str, html: &str) {
        self.text.push_str(if self.format == Format::Markdown { markdown } else { html });
    }

    /// One character of users' text. Markdown keeps its headings, lists, tables and emphasis, which only lay it out.
    fn character(&mut self, c: char) {
        let is_hidden = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match (c, self.format) {
            ('&', _) => self.text.push_str("&amp;"),
            ('<', _) => self.text.push_str("&lt;"),
            ('>', Format::Html) => self.text.push_str("&gt;"),
            ('"', Format::Html) => self.text.push_str("&quot;"),
            ('\\' | '[' | ']' | '`' | '~', Format::Markdown) => self.text.extend(['\\', c]),
            // These follow a note: the first must not make a link of it, nor the second keep its emphasis open.
            ('(', Format::Markdown) if self.text.ends_with(']') => self.text.push_str("\\("),
            (_, Format::Markdown) if c.is_alphanumeric() && self.text.ends_with("]**") => self.text.extend([' ', c]),
            ('\n' | '\t', _) => self.text.push(c),
            ('\r', _) => {}
            _ if c.is_control() || is_hidden => self.text.push(char::REPLACEMENT_CHARACTER),
            _ => self.text.push(c),
        }
    }

    /// Users' text within a line, with no layout of its own.
    fn inline(&mut self, text: &str) {
        for c in text.chars() {
            if self.format == Format::Markdown && "*_#|>".contains(c) {
                self.text.push('\\');
            }
            self.character(if c.is_whitespace() { ' ' } else { c });
        }
    }

    fn value(&mut self, pointer: &str, text: &str, mut notes: Vec<Note<'a>>) {
        if let Some(path) = pointer.strip_prefix('/').filter(|path| !path.is_empty()) {
            self.markup("**", "<h2>");
            self.inline(&path.replace("~1", "/").replace("~0", "~"));
            self.markup("**\n\n", "</h2>\n");
        }
        self.markup("", "<p>");
        if self.format == Format::Markdown && text.contains('|') {
            move_into_cells(text, &mut notes);
        }
        let mut starts: Vec<usize> = notes.iter().filter(|it| it.is_marked).map(|it| it.range.start).collect();
        starts.sort_unstable();
        notes.sort_by_key(|note| note.range.end);
        let (mut starts, mut notes, mut depth) = (starts.into_iter().peekable(), notes.into_iter().peekable(), 0);
        for (at, c) in text.chars().enumerate() {
            while starts.next_if(|start| *start <= at).is_some() {
                depth += 1;
                self.markup("", "<mark>");
            }
            self.character(c);
            while let Some(note) = notes.next_if(|note| note.range.end <= at + 1) {
                if note.is_marked && depth > 0 {
                    depth -= 1;
                    self.markup("", "</mark>");
                }
                self.note(&note);
            }
        }
        self.markup("\n\n", &format!("{}</p>\n", "</mark>".repeat(depth)));
    }

    fn note(&mut self, note: &Note<'a>) {
        if let Some(warning) = note.warning {
            self.markup(&format!(" **[{warning}]**"), &format!(" <small>[{warning}]</small>"));
        }
        if let Some(footnote) = note.footnote {
            let number = self.footnotes.insert_full(footnote).0 + 1;
            // Straight after a "!" it would open an image.
            let gap = if self.text.ends_with('!') { " " } else { "" };
            self.markup(&format!("{gap}[^{number}]"), &format!("<sup><a href=\"#source-{number}\">{number}</a></sup>"));
        }
    }

    fn list_footnotes(&mut self) {
        if self.footnotes.is_empty() {
            return;
        }
        self.markup("", "<hr>\n<ol>\n");
        for (Footnote { quote, is_verified }, number) in std::mem::take(&mut self.footnotes).into_iter().zip(1..) {
            self.markup(&format!("[^{number}]: "), &format!("<li id=\"source-{number}\">"));
            if !is_verified {
                self.text.push_str("Cited by the agent, and not seen by the server: ");
            }
            match quote.document.as_str() {
                "" => self.inline(&quote.source),
                document => self.inline(&format!("{document} ({})", quote.source)),
            }
            self.markup(" — “", " — <q>");
            self.inline(&quote.text);
            self.markup("”\n", "</q></li>\n");
        }
        self.markup("", "</ol>\n");
    }
}
