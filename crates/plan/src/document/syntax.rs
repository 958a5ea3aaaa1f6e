//! Finds the cause of a YAML syntax error. The parser often stops some lines after the slip, and speaks of its grammar.

use granit_parser::{ErrorKind, ScanError};
use ripieno_core::shorten;

use crate::{problem::Span, typos::Lookalike};

pub struct Mistake {
    pub span: Span,
    pub cause: String,
    pub advice: String,
    /// The text parses further if the span is replaced by plain letters.
    pub can_blank: bool,
}

impl Mistake {
    fn new(span: Span, cause: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { span, cause: cause.into(), advice: advice.into(), can_blank: false }
    }

    pub fn lookalike(at: usize, lookalike: Lookalike) -> Self {
        Self::new(at..at + lookalike.found.len_utf8(), lookalike.cause(), lookalike.advice())
    }
}

/// One line, without its indentation and its line break.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub start: usize,
    pub indent: usize,
    pub text: &'a str,
}

impl<'a> Line<'a> {
    pub fn at(text: &'a str, at: usize) -> Self {
        let begin = text[..at].rfind(['\n', '\r']).map_or(0, |end| end + 1);
        let whole = text[begin..].split(['\n', '\r']).next().unwrap_or_default();
        let line = whole.trim_start_matches('\u{feff}').trim_start_matches(' ');
        let indent = whole.len() - line.len();
        Self { start: begin + indent, indent, text: line.trim_end_matches([' ', '\t']) }
    }

    pub fn span(&self) -> Span {
        self.start..self.start + self.text.len()
    }

    /// The lines above that are neither blank nor comments, nearest first.
    fn above(self, text: &'a str) -> impl Iterator<Item = Self> {
        let previous = move |line: &Self| Some(Self::at(text, (line.start - line.indent).checked_sub(1)?));
        std::iter::successors(previous(&self), previous)
            .filter(|line| !line.text.is_empty() && !line.text.starts_with('#'))
    }

    /// What follows `key: ` or `- `, if it has either.
    fn value(&self) -> Option<Self> {
        let item = self.text.strip_prefix("- ");
        let value = self.text.split_once(": ").map(|(_, value)| value);
        let value = value.or_else(|| self.text.ends_with(':').then_some("")).or(item)?.trim_start_matches(' ');
        Some(Self { start: self.span().end - value.len(), text: value, ..*self })
    }
}

/// For a line that was meant as `key: value` or `- item`, and is plain text to YAML. It starts at byte `start`.
pub fn mistyped_entry(line: &str, start: usize) -> Option<Mistake> {
    let key = line.len() - line.trim_start_matches(|c: char| c.is_alphanumeric() || matches!(c, '_' | '-')).len();
    let (word, rest) = (&line[..key], line[key..].trim_start_matches(' '));
    let (at, mut next) = (start + line.len() - rest.len(), rest.chars());
    let space = |c: char| Lookalike::of(c).filter(|lookalike| lookalike.is_space());
    match (next.next(), next.next()) {
        (Some('：'), _) if key > 0 => {
            let advice = "type an ASCII colon and a space in its place";
            Some(Mistake { advice: advice.into(), ..Mistake::lookalike(at, Lookalike::of('：')?) })
        }
        (Some(':'), Some(next)) if key > 0 && !matches!(next, ' ' | '\t' | '/') => Some(match space(next) {
            Some(space) => Mistake::lookalike(at + 1, space),
            None => Mistake::new(
                start..at + 1,
                "a space is missing after the colon",
                format!("write \"{}: \"", shorten(word, 60)),
            ),
        }),
        (Some('='), _) if key > 0 => Some(Mistake::new(
            at..at + 1,
            "YAML sets a key with a colon, not =",
            format!("write \"{}: \"", shorten(word, 60)),
        )),
        _ if line.strip_prefix('-').is_some_and(|rest| rest.starts_with(char::is_alphabetic)) => {
            Some(Mistake::new(start..start + 1, "a space is missing after the dash", "write \"- \" before each item"))
        }
        (Some(first), _) => {
            let is_syntax = |found: &Lookalike| {
                found.is_space() || (key == 0 && matches!(found.meant, Some('#' | '-' | '{' | '[')))
            };
            Lookalike::of(first).filter(is_syntax).map(|lookalike| Mistake::lookalike(at, lookalike))
        }
        (None, _) => None,
    }
}

/// Advice to quote `value`, with how it would look.
pub fn quote_it(value: &str) -> String {
    if value.len() > 200 || value.contains(['\n', '\r']) {
        "put quotes round the whole value".into()
    } else if value.contains('\'') && !value.contains(['"', '\\']) {
        format!("put quotes round the whole value: \"{value}\"")
    } else {
        format!("put quotes round the whole value: '{}'", value.replace('\'', "''"))
    }
}

pub fn diagnose(text: &str, at: usize, error: &ScanError) -> Mistake {
    use ErrorKind::*;
    let line = Line::at(text, at);
    let here = |cause: &str, advice: &str| Some(Mistake::new(at..text.ceil_char_boundary(at + 1), cause, advice));
    let is_first = at <= line.start;
    let found = unquoted_expression(text, line, at).or_else(|| match error.kind() {
        TabNotAllowed | TabInBlockIndentation | TabInIndentation | TabInPlainScalar | TabAtBlockScalarStart => {
            tab(text, line)
        }
        MappingValueNotAllowed => stray_colon(text, line, at),
        SimpleKeyExpected | InvalidSimpleKey => mistyped_entry(line.text, line.start).or_else(|| {
            let advice = "add the colon, or indent the line further if it continues the text above";
            Some(Mistake::new(line.span(), "this line is neither \"key: value\" nor \"- item\"", advice))
        }),
        InvalidTrailingSingleQuotedScalar if closes_quote_above(line, at, '\'') => unclosed_quote(text, line),
        InvalidTrailingDoubleQuotedScalar if closes_quote_above(line, at, '"') => unclosed_quote(text, line),
        InvalidTrailingSingleQuotedScalar | InvalidTrailingDoubleQuotedScalar => here(
            "more text follows a closing quote",
            "put the whole value in the other kind of quotes, or below a | on lines of its own",
        ),
        UnclosedQuotedScalar | InvalidQuotedScalarIndent | DocumentIndicatorInQuotedScalar => {
            unclosed_quote(text, line)
        }
        UnknownQuotedScalarEscape | InvalidQuotedScalarHexEscape => {
            here("a backslash inside double quotes starts an escape", "use single quotes, or write \\\\")
        }
        CommentInterceptedScalar => {
            here("# starts a comment in the middle of this text", "put quotes round the whole value")
        }
        UnknownAnchor => here(
            "* starts an alias, and no anchor above has this name",
            "if it is text, put quotes round the whole value",
        ),
        UnexpectedCharacter { .. } | InvalidBlockScalarHeader | MissingAnchorOrAliasName => reserved_start(line),
        BlockSequenceEntryNotAllowed | MappingKeyNotAllowed | ExpectedBlockMappingKey if !is_first => {
            reserved_start(line)
        }
        ExpectedBlockMappingKey | ExpectedBlockSequenceEntry | InvalidIndentation | InvalidFlowScalarIndent => {
            unclosed_bracket(text, at).or_else(|| {
                here(
                    "the indentation of this line does not fit the lines above",
                    "align it with the keys or items beside it",
                )
            })
        }
        ExpectedFlowMappingSeparator | ExpectedFlowSequenceSeparator | InvalidColonPlacement => {
            let last_comma = text[line.start.min(at)..at].rfind(['，', '、']).map(|comma| line.start + comma);
            let comma =
                last_comma.and_then(|at| Some(Mistake::lookalike(at, Lookalike::of(text[at..].chars().next()?)?)));
            comma.or_else(|| unclosed_bracket(text, at)).or_else(|| {
                here(
                    "a comma is missing before this, or text has \": \" or a bracket in it",
                    "add the comma, or put quotes round the text",
                )
            })
        }
        _ => unclosed_bracket(text, text.ceil_char_boundary(at + 1)),
    });
    found.unwrap_or_else(|| Mistake::new(at..at, error.info(), ""))
}

/// The tag that covers byte `at`.
fn unquoted_expression(text: &str, line: Line, at: usize) -> Option<Mistake> {
    let starts = line.text.match_indices("${").map(|(start, _)| start).take_while(|&start| line.start + start <= at);
    let start = starts.last()?;
    let closer = match line.text[start + 2..].chars().next()? {
        '{' => "}}",
        '%' => "%}",
        _ => return None,
    };
    let span = line.start + start..line.start + start + line.text[start..].find(closer)? + 2;
    let (before, after) = (text[line.start..span.start].trim_end(), text[span.end..line.span().end].trim_start());
    let is_whole = before.ends_with([':', '[', ',', '-']) && (after.is_empty() || after.starts_with([',', ']', '}']));
    let advice = if is_whole { quote_it(&text[span.clone()]) } else { "put quotes round the whole value".into() };
    let cause = "an expression needs quotes when it is inside {…} or […], or contains \": \"";
    (at < span.end).then(|| Mistake { can_blank: true, ..Mistake::new(span, cause, advice) })
}

fn tab(text: &str, from: Line) -> Option<Mistake> {
    let begin = from.start - from.indent;
    let mut tabs = text[begin..].match_indices('\t').map(|(at, _)| begin + at);
    let at =
        tabs.find(|&at| text[..at].trim_end_matches(' ').chars().next_back().is_none_or(|c| matches!(c, '\n' | '\r')))?;
    Some(Mistake::new(at..at + 1, "tabs cannot indent a line", "indent with spaces"))
}

/// A colon and a space inside plain text, which began on this line or on one above.
fn stray_colon(text: &str, line: Line, at: usize) -> Option<Mistake> {
    if let Some(value) = line.value().filter(|value| !value.text.is_empty() && value.start <= at) {
        if let Some(bracket) = value.text.chars().next().filter(|c| "｛［【“‘".contains(*c)).and_then(Lookalike::of)
        {
            return Some(Mistake::lookalike(value.start, bracket));
        }
        let cause = "text needs quotes when it contains \": \" or ends with a colon";
        return Some(Mistake { can_blank: true, ..Mistake::new(value.span(), cause, quote_it(value.text)) });
    }
    let plain: Vec<Line> = line.above(text).take_while(|above| above.value().is_none()).collect();
    let key = plain.last().unwrap_or(&line).above(text).next();
    let mistyped = plain.iter().rev().chain([&line]).find_map(|line| mistyped_entry(line.text, line.start));
    let value = key.and_then(|key| key.value()).filter(|value| !value.text.is_empty() && !value.text.starts_with('#'));
    let as_text = "if it is text, write | after the key above, and indent the text below it";
    let only_space = value.and_then(|value| Some((value.start, Lookalike::of(value.text.chars().next()?)?)));
    match (only_space.filter(|(_, lookalike)| lookalike.is_space() || lookalike.found == '＃'), value) {
        (Some((at, lookalike)), _) => Some(Mistake::lookalike(at, lookalike)),
        (_, Some(_)) => Some(Mistake::new(
            line.span(),
            "this line is indented further than the key above, which already has a value",
            format!("align it with that key; {as_text}"),
        )),
        (_, None) => mistyped.or_else(|| {
            let cause = "this line has no \": \", but a line below it does";
            Some(Mistake::new(plain.last()?.span(), cause, format!("add the colon; {as_text}")))
        }),
    }
}

fn reserved_start(line: Line) -> Option<Mistake> {
    let value = line.value().filter(|value| !value.text.is_empty()).unwrap_or(line);
    let first = value.text.chars().next().filter(|first| "@`%|>-?[{*&\"'".contains(*first))?;
    Some(Mistake::new(value.span(), format!("text needs quotes when it starts with {first}"), quote_it(value.text)))
}

/// Whether the line's own opening quote, which comes before byte `at`, was taken to close one on a line above.
fn closes_quote_above(line: Line, at: usize, quote: char) -> bool {
    let before = line.text.get(..at.saturating_sub(line.start)).unwrap_or_default();
    before.matches(quote).count() == 1 && line.text.matches(quote).count().is_multiple_of(2)
}

/// The parser may have gone on to a later line.
fn unclosed_quote(text: &str, line: Line) -> Option<Mistake> {
    let is_open = |line: &Line| ['"', '\''].into_iter().any(|quote| line.text.matches(quote).count() % 2 == 1);
    let line = [line].into_iter().chain(line.above(text)).find(is_open)?;
    let curly = line.text.char_indices().next_back().filter(|(_, last)| "“”‘’".contains(*last));
    Some(match curly.and_then(|(at, last)| Some((at, Lookalike::of(last)?))) {
        Some((at, quote)) => Mistake::lookalike(line.start + at, quote),
        None => Mistake::new(
            line.value().unwrap_or(line).span(),
            "this quote is not closed",
            "add the closing quote, or indent the lines that continue the text",
        ),
    })
}

/// The innermost bracket that is open at byte `at`, if nothing closes it.
fn unclosed_bracket(text: &str, at: usize) -> Option<Mistake> {
    let mut open = Vec::new();
    for (offset, byte) in text.bytes().enumerate() {
        match (byte, open.last()) {
            (b'[' | b'{', _) => open.push((offset, byte)),
            (b']', Some((_, b'['))) | (b'}', Some((_, b'{'))) => _ = open.pop(),
            _ => {}
        }
    }
    let (start, bracket) = open.into_iter().rfind(|&(offset, _)| offset < at)?;
    let rest = &text[start..Line::at(text, start).span().end];
    let wide = rest.char_indices().find(|(_, c)| "｝］】".contains(*c));
    Some(match wide.and_then(|(offset, c)| Some((offset, Lookalike::of(c)?))) {
        Some((offset, closer)) => Mistake::lookalike(start + offset, closer),
        None => {
            let advice = format!("add the {}", if bracket == b'[' { ']' } else { '}' });
            Mistake::new(start..start + 1, format!("this {} is not closed", char::from(bracket)), advice)
        }
    })
}
