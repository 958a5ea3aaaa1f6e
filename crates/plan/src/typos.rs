//! Slips that people make in any file that they type: characters that only look like syntax, near misses of a word,
//! and broken JSON.

use ripieno_core::{nearest, shorten};
use serde_json::error::Category;

use super::problem::position;

/// A character that an input method or a pasted page puts where ASCII was meant.
#[derive(Clone, Copy)]
pub struct Lookalike {
    pub found: char,
    /// `None` if it has no width, and so stands for nothing.
    pub meant: Option<char>,
    name: &'static str,
}

impl Lookalike {
    pub fn of(found: char) -> Option<Self> {
        let (meant, name) = match found {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => (Some(' '), "no-break space"),
            '\u{3000}' => (Some(' '), "full-width space"),
            '\u{2000}'..='\u{200a}' => (Some(' '), "typographic space"),
            '\u{200b}' | '\u{2060}' | '\u{feff}' => (None, "zero-width space"),
            '“' | '”' => (Some('"'), "curly quote"),
            '‘' | '’' => (Some('\''), "curly quote"),
            '：' => (Some(':'), "full-width colon"),
            '，' | '、' => (Some(','), "full-width comma"),
            '。' => (Some('.'), "full-width period"),
            '【' => (Some('['), "full-width bracket"),
            '】' => (Some(']'), "full-width bracket"),
            // Unicode has a full-width copy of ASCII, in the same order.
            '！'..='～' => (char::from_u32(u32::from(found) - 0xfee0), "full-width character"),
            _ => return None,
        };
        Some(Self { found, meant, name })
    }

    pub fn is_space(self) -> bool {
        matches!(self.meant, None | Some(' '))
    }

    /// The first one that is outside ASCII quotes and before any comment, with its byte offset.
    pub fn find(code: &str) -> Option<(usize, Self)> {
        let (mut quote, mut characters) = (None, code.char_indices());
        while let Some((at, character)) = characters.next() {
            match (quote, character) {
                (Some('"'), '\\') => _ = characters.next(),
                (Some(open), _) => quote = Some(open).filter(|&open| open != character),
                (None, '"' | '\'') => quote = Some(character),
                (None, '#') => break,
                (None, _) => {
                    if let Some(lookalike) = Self::of(character) {
                        return Some((at, lookalike));
                    }
                }
            }
        }
        None
    }

    pub fn cause(self) -> String {
        if self.is_space() {
            format!("there is a {} (U+{:04X}) here", self.name, u32::from(self.found))
        } else {
            format!("there is a {} ({}) here", self.name, self.found)
        }
    }

    pub fn advice(self) -> String {
        match self.meant {
            None => "delete it".into(),
            Some(' ') => "delete it, or type an ordinary space in its place".into(),
            Some(meant) => format!("type the ASCII character {meant} in its place"),
        }
    }
}

/// Stricter than `nearest`, for a word that may well be right as it is.
pub fn likely_meant<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let near = nearest(word, known)?;
    let [word, other] = [word, near].map(|word| shorten(word, 128).to_lowercase());
    let reach = match word.chars().count() {
        0..3 => 0,
        3..8 => 1,
        _ => 2,
    };
    let is_digit = |c: char| c.is_ascii_digit();
    let is_numbered = word != other && word.trim_end_matches(is_digit) == other.trim_end_matches(is_digit);
    (strsim::osa_distance(&word, &other) <= reach && !is_numbered).then_some(near)
}

/// Why a text is not JSON, in plain words.
pub struct JsonMistake {
    /// A byte offset into the text.
    pub at: usize,
    pub cause: String,
}

impl JsonMistake {
    pub fn of(text: &str, error: &serde_json::Error) -> Self {
        let here = |at, cause: &str| Self { at, cause: cause.into() };
        if text.trim().is_empty() {
            return here(0, "it is empty");
        }
        if error.classify() == Category::Eof {
            return here(text.trim_end().len(), "it ends before a closing quote or bracket");
        }
        let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let at = text.floor_char_boundary((line_start + error.column()).saturating_sub(1));
        // The parser tells its errors apart only by their wording.
        let said = error.to_string();
        if said.starts_with("control character") {
            return here(
                at,
                "this text lacks its closing quote, or has a line break or tab; write those as \\n and \\t",
            );
        }
        if said.starts_with("invalid escape") {
            return here(at, "a backslash in text starts an escape; write \\\\ for the backslash itself");
        }
        let at = text[..at].trim_end_matches(|c: char| c.is_ascii_alphanumeric()).len();
        let (before, rest) = (text[..at].trim_end(), &text[at..]);
        let word = rest.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
        let next = rest.chars().next().unwrap_or_default();
        let is_value = matches!(word, "true" | "false" | "null") || word.bytes().all(|byte| byte.is_ascii_digit());
        let culprit = rest[word.len()..].chars().next().filter(|_| is_value);
        if let Some(lookalike) = culprit.and_then(Lookalike::of) {
            return here(at + word.len(), &format!("{}; {}", lookalike.cause(), lookalike.advice()));
        }
        match (next, word) {
            ('}' | ']', _) if before.ends_with(',') => here(before.len() - 1, "no comma may follow the last item"),
            ('\'', _) => here(at, "text and keys need double quotes, not single ones"),
            ('/' | '#', _) if !before.is_empty() => here(at, "JSON has no comments"),
            (_, "True" | "False" | "None") => here(at, &format!("JSON has no {word}; write true, false or null")),
            (_, "NaN" | "Infinity" | "undefined") => here(at, &format!("JSON has no {word}")),
            _ if said.starts_with("invalid number") => {
                here(at, "this is not a JSON number; if it is text, or starts with 0, put double quotes round it")
            }
            _ if said.starts_with("trailing characters") => here(at, "more follows the end of the value"),
            _ if said.starts_with("key must be") => here(at, "a key needs double quotes"),
            _ if said.starts_with("expected `:`") => here(at, "a colon must follow the key"),
            ('}' | ']', _) if said.starts_with("expected `,`") => here(at, "this bracket does not match the open one"),
            _ if said.starts_with("expected `,`") => {
                here(before.len(), "a comma is missing here, or a quote inside text needs a backslash before it")
            }
            (',' | '}' | ']', _) => here(at, "a value is missing here"),
            _ => here(at, "text needs double quotes"),
        }
    }

    /// With its line and column.
    pub fn describe(text: &str, error: &serde_json::Error) -> String {
        let Self { at, cause } = Self::of(text, error);
        let (line, column) = position(text, at);
        format!("line {line}, column {column}: {cause}")
    }
}
