//! Finds the numbers, dates and quotations of a text, and tells whether other texts hold them, without a model.
//! It knows nothing of tasks. It runs in the commit loop, so everything here takes time linear in its input.

mod cursor;
mod dates;
mod decimal;
mod figures;
mod han;
mod leaves;
mod numbers;
mod phrases;
mod quotations;
mod spelled;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, ops::Range};

use figures::{Figure, Scanner, Value};
use leaves::{Leaf, leaves};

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
    collect(json, |figure| figure.is_claim)
}

fn collect(json: &str, wanted: impl Fn(&Figure) -> bool) -> Vec<Claim> {
    let (mut all, mut seen, mut scanner) = (Vec::new(), HashSet::new(), Scanner::default());
    leaves(json, &mut |leaf| {
        let Leaf::Value(text) = leaf else { return };
        let mut found: Vec<_> = quotations::within(text)
            .into_iter()
            .map(|(span, parts)| (span, (Meaning::Quotation(parts), true)))
            .collect();
        scanner.scan(text, |figure| {
            if wanted(&figure) {
                found.push((figure.span, (Meaning::Figure(figure.readings), figure.is_claim)));
            }
        });
        found.sort_by_key(|(span, _)| span.start);
        for (span, identity) in found {
            if !seen.contains(&identity) {
                all.push(Claim { text: text[span].to_owned(), meaning: identity.0.clone() });
                seen.insert(identity);
            }
        }
    });
    all
}

/// The texts that claims may rest on.
#[derive(Debug, Default)]
pub struct Sources {
    /// The leaves, one after the other.
    text: String,
    /// Where each ends, so that no figure or quotation is pieced together out of two.
    ends: Vec<usize>,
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
        self.text.push_str(leaf);
        self.ends.push(self.text.len());
    }

    fn leaves(&self) -> impl Iterator<Item = &str> {
        [&0].into_iter().chain(&self.ends).zip(&self.ends).map(|(&start, &end)| &self.text[start..end])
    }

    /// The texts of the claims that no source holds. One call reads the sources twice, however many claims it has.
    pub fn unsupported(&self, claims: &[Claim]) -> Vec<String> {
        let (mut missing, mut quoted) = (HashSet::new(), Vec::new());
        for claim in claims {
            match &claim.meaning {
                Meaning::Figure(readings) => missing.extend(readings),
                Meaning::Quotation(parts) => quoted.extend(parts.iter().map(String::as_str)),
            }
        }
        let mut scanner = Scanner::default();
        for text in self.leaves() {
            if missing.is_empty() {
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
            Meaning::Figure(readings) => readings.iter().all(|value| missing.contains(value)),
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
    let (mut values, mut quoted) = (HashSet::new(), HashSet::new());
    for mark in marks {
        match quotations::within(mark).pop() {
            Some((_, parts)) => drop(quoted.insert(parts)),
            None => Scanner::default().scan(mark, |figure| values.extend(figure.readings)),
        }
    }
    // "seven" is no claim, but it would support a later "7", so it carries the mark. "one" is mostly a pronoun.
    let one = [Value::whole(1)];
    let repeats = |claim: &Claim| match &claim.meaning {
        Meaning::Figure(readings) => readings.iter().any(|value| values.contains(value)),
        Meaning::Quotation(parts) => quoted.contains(parts),
    };
    let candidates = collect(json, |figure| figure.is_claim || figure.readings != one);
    candidates.into_iter().filter(repeats).map(|claim| claim.text).collect()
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
