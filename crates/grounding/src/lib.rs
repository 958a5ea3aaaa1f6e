//! Finds the numbers, dates and quotations of a text, and tells whether other texts hold them, without a model.
//! It knows nothing of tasks. It may run on the writer, so everything here takes time linear in its input.

mod assertions;
mod blocks;
mod clock;
mod cursor;
mod dates;
mod decimal;
mod figures;
mod han;
mod leaves;
mod numbers;
#[cfg(test)]
mod passage_tests;
mod passages;
mod phrases;
mod quotations;
mod records;
mod repeats;
mod rounding;
mod sentences;
mod spans;
mod spelled;
mod terms;
#[cfg(test)]
mod tests;

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    mem,
    ops::{ControlFlow, Range},
    sync::OnceLock,
};

use figures::{Figure, Scanner, Value};
use leaves::{FileReference, Leaf, leaves};
pub use passages::{Passage, Passages};
pub use repeats::{Figures, Repetition, Rewordings, find_sentences, is_covered, is_cut_from, redact};
use rounding::Exact;
pub use sentences::sentences;
pub use spans::{Span, statements, values};

/// Characters shown on either side of a match.
const EXCERPT_MARGIN: usize = 60;

/// A number, date or quotation that a source has to bear out.
#[derive(Clone, Debug)]
pub struct Claim {
    /// As written; a quotation with its marks.
    pub text: String,
    meaning: Meaning,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Meaning {
    /// The ways to read a figure. One is enough.
    Figure(Vec<Value>),
    /// The normalised stretches between a quotation's omissions. All are needed.
    Quotation(Vec<String>),
}

impl Claim {
    /// Whether it is a number or a date.
    pub fn is_figure(&self) -> bool {
        matches!(self.meaning, Meaning::Figure(_))
    }
}

/// The distinct claims in the strings and numbers of a JSON text, in order.
pub fn claims(json: &str) -> Vec<Claim> {
    let mut all = Batch::default();
    each_claim(json, |figure| figure.is_claim, |text, identity| all.add(text, identity));
    all.claims
}

/// A meaning, and whether it was written as a claim.
type Identity = (Meaning, bool);

/// Distinct claims, in order.
#[derive(Default)]
struct Batch {
    claims: Vec<Claim>,
    seen: HashSet<Identity>,
    text_bytes: usize,
}

impl Batch {
    /// A claim takes some hundred bytes, and so does each word of a quotation while it is looked for.
    const MAX_CLAIMS: usize = 50_000;
    const MAX_TEXT_BYTES: usize = 1 << 20;

    fn add(&mut self, text: &str, identity: Identity) {
        if !self.seen.contains(&identity) {
            self.text_bytes += text.len();
            self.claims.push(Claim { text: text.to_owned(), meaning: identity.0.clone() });
            self.seen.insert(identity);
        }
    }

    fn is_full(&self) -> bool {
        self.claims.len() >= Self::MAX_CLAIMS || self.text_bytes >= Self::MAX_TEXT_BYTES
    }
}

fn each_claim(json: &str, wanted: impl Fn(&Figure) -> bool, mut visit: impl FnMut(&str, Identity)) {
    let (mut scanner, mut reference) = (Scanner::default(), FileReference::Outside);
    leaves(json, &mut |leaf| {
        let is_the_servers = reference.follow(leaf);
        let (Leaf::Value(text), false) = (leaf, is_the_servers) else { return };
        let mut quotations = quotations::within(text).peekable();
        scanner.scan(text, |figure| {
            while let Some((span, parts)) = quotations.next_if(|(span, _)| span.start <= figure.span.start) {
                visit(&text[span], (Meaning::Quotation(parts), true));
            }
            if wanted(&figure) {
                visit(&text[figure.span], (Meaning::Figure(figure.readings), figure.is_claim));
            }
        });
        quotations.for_each(|(span, parts)| visit(&text[span], (Meaning::Quotation(parts), true)));
    });
}

/// The texts that claims may rest on.
#[derive(Debug, Default)]
pub struct Sources {
    /// The leaves, one after the other.
    text: String,
    /// The length of each, so that no figure or quotation is pieced together out of two. A length goes on in the
    /// next byte for as long as bytes are at their maximum.
    lengths: Vec<u8>,
    /// Read only once a rounded number is not found as it is.
    exact: OnceLock<Exact>,
}

/// The values that sources bear out, as sorted hashes. At 128 bits with unknown keys, no two values share one.
struct FigureIndex {
    hashers: [RandomState; 2],
    hashes: Vec<u128>,
}

impl FigureIndex {
    fn new(sources: &Sources) -> Self {
        let mut index = Self { hashers: Default::default(), hashes: Vec::new() };
        let (mut scanner, mut distinct) = (Scanner::default(), 0);
        for text in sources.leaves() {
            scanner.scan(text, |figure| {
                for value in figure.supported() {
                    index.hashes.push(index.hash(&value));
                }
                if index.hashes.len() > 2 * distinct + Batch::MAX_CLAIMS {
                    distinct = index.sort();
                }
            });
        }
        index.sort();
        index
    }

    fn sort(&mut self) -> usize {
        self.hashes.sort_unstable();
        self.hashes.dedup();
        self.hashes.len()
    }

    fn hash(&self, value: &Value) -> u128 {
        self.hashers.iter().fold(0, |high, hasher| high << 64 | u128::from(hasher.hash_one(value)))
    }

    fn contains(&self, value: &Value) -> bool {
        self.hashes.binary_search(&self.hash(value)).is_ok()
    }
}

impl Sources {
    /// Keys count here: `{"2024": 5}` says something of 2024.
    pub fn add_json(&mut self, json: &str) {
        leaves(json, &mut |leaf| self.push(leaf.text()));
    }

    pub fn add_text(&mut self, text: &str) {
        if leaves::is_document(text) { self.add_json(text) } else { self.push(text) }
    }

    fn push(&mut self, leaf: &str) {
        self.exact.take();
        self.text.push_str(leaf);
        let most = usize::from(u8::MAX);
        self.lengths.extend(std::iter::repeat_n(u8::MAX, leaf.len() / most).chain([(leaf.len() % most) as u8]));
    }

    fn leaves(&self) -> impl Iterator<Item = &str> {
        let mut rest = self.text.as_str();
        self.lengths.split_inclusive(|&byte| byte < u8::MAX).map(move |length| {
            let leaf;
            (leaf, rest) = rest.split_at(length.iter().copied().map(usize::from).sum());
            leaf
        })
    }

    /// Gives `found` the texts of the claims in `json` that no source holds, in order, until it has had enough.
    /// Claims are checked a batch at a time, so memory does not grow with their number. Two batches may share a claim.
    pub fn check(&self, json: &str, mut found: impl FnMut(Vec<String>) -> ControlFlow<()>) {
        let (mut batch, mut index, mut has_enough) = (Batch::default(), None, false);
        each_claim(
            json,
            |figure| figure.is_claim,
            |text, identity| {
                if has_enough {
                    return;
                }
                batch.add(text, identity);
                if batch.is_full() {
                    let (claims, index) =
                        (mem::take(&mut batch).claims, index.get_or_insert_with(|| FigureIndex::new(self)));
                    has_enough = found(self.lacking(&claims, Some(index))).is_break();
                }
            },
        );
        if !has_enough {
            _ = found(self.lacking(&batch.claims, index.as_ref()));
        }
    }

    /// The texts of the claims that no source holds. One call reads the sources twice, however many claims it has.
    pub fn unsupported(&self, claims: &[Claim]) -> Vec<String> {
        self.lacking(claims, None)
    }

    fn rounds_to(&self, value: &Value) -> bool {
        matches!(value, Value::Rounded(rounded) if self.exact.get_or_init(|| Exact::of(self.leaves())).has(rounded))
    }

    fn lacking(&self, claims: &[Claim], index: Option<&FigureIndex>) -> Vec<String> {
        let (mut missing, mut quoted) = (HashSet::new(), Vec::new());
        for claim in claims {
            match &claim.meaning {
                Meaning::Figure(readings) => missing.extend(readings),
                Meaning::Quotation(parts) => quoted.extend(parts.iter().map(String::as_str)),
            }
        }
        if let Some(index) = index {
            missing.retain(|value| !index.contains(value));
        }
        let mut scanner = Scanner::default();
        for text in self.leaves() {
            if missing.is_empty() || index.is_some() {
                break;
            }
            scanner.scan(text, |figure| {
                for value in figure.supported() {
                    missing.remove(&value);
                }
            });
        }
        let present = phrases::present(&quoted, self.leaves());
        let lacks = |claim: &&Claim| match &claim.meaning {
            Meaning::Figure(readings) => {
                readings.iter().all(|value| missing.contains(value))
                    && !readings.iter().any(|value| self.rounds_to(value))
            }
            Meaning::Quotation(parts) => parts.iter().any(|part| !present.contains(part.as_str())),
        };
        claims.iter().filter(lacks).map(|claim| claim.text.clone()).collect()
    }
}

/// What `json` repeats of `marks`, the texts of earlier claims, as `json` writes it.
pub fn recurring(marks: &[String], json: &str) -> Vec<String> {
    if marks.is_empty() {
        return Vec::new();
    }
    let (marks, mut repeated) = (Figures::new(marks), Batch::default());
    each_claim(json, Figures::may_repeat, |text, identity| {
        if marks.has(&identity.0) {
            repeated.add(text, identity);
        }
    });
    repeated.claims.into_iter().map(|claim| claim.text).collect()
}

/// The text round the first match in `json`. One number or date matches by value, anything else by its words.
pub fn find(needle: &str, json: &str) -> Option<String> {
    let needle = needle.trim();
    let (readings, words) = (figures::alone(needle), phrases::normalise(needle));
    let (mut excerpt, mut scanner) = (None, Scanner::default());
    leaves(json, &mut |leaf| {
        if excerpt.is_some() || needle.is_empty() {
            return;
        }
        let (text, mut span) = (leaf.text(), None);
        match &readings {
            Some(readings) => scanner.scan(text, |figure| {
                if span.is_none() && figure.supported().any(|value| readings.contains(&value)) {
                    span = Some(figure.span);
                }
            }),
            None if words.is_empty() => span = text.find(needle).map(|at| at..at + needle.len()),
            None => span = phrases::locate(&words, text),
        }
        excerpt = span.map(|span| around(text, span));
    });
    excerpt
}

fn around(text: &str, span: Range<usize>) -> String {
    let start = text[..span.start].char_indices().nth_back(EXCERPT_MARGIN - 1).map_or(0, |(at, _)| at);
    let end = text[span.end..].char_indices().nth(EXCERPT_MARGIN).map_or(text.len(), |(at, _)| span.end + at);
    let gaps = |c: char| c.is_whitespace() || c.is_control();
    let words: Vec<_> = text[start..end].split(gaps).filter(|word| !word.is_empty()).collect();
    let cut = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", cut(start > 0), words.join(" "), cut(end < text.len()))
}

/// Whether `json` holds the cited words, and each figure among them whole: "200 people" is not in "1,200 people".
pub fn quotes(text: &str, json: &str) -> bool {
    let mut sources = Sources::default();
    sources.add_json(json);
    let parts = quotations::stretches(text);
    if parts.is_empty() {
        return !text.trim().is_empty() && sources.text.contains(text.trim());
    }
    // A citation may be a stretch of the JSON itself, key and all.
    let wanted: Vec<_> = parts.iter().map(String::as_str).collect();
    let present = phrases::present(&wanted, sources.leaves().chain([json]));
    let mut figures = Vec::new();
    Scanner::default().scan(text, |figure| {
        if figure.is_claim {
            figures.push(Claim { text: String::new(), meaning: Meaning::Figure(figure.readings) });
        }
    });
    wanted.iter().all(|part| present.contains(part)) && sources.unsupported(&figures).is_empty()
}
