//! Valid YAML that does not mean what its author meant: text lost to a comment, an id read as a number, and the like.

use ripieno_core::shorten;

use super::{
    Node, Value,
    syntax::{Line, Mistake, mistyped_entry, quote_it},
};
use crate::{Problems, expression::Expression, keys, problem::Span, typos::Lookalike};

/// Where a scalar stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Key,
    Value,
    Item,
}

/// A scalar without quotes. `value` is empty if it was left out.
pub struct Plain<'a> {
    pub source: &'a str,
    pub span: &'a Span,
    pub value: &'a str,
    pub is_text: bool,
    pub role: Role,
}

fn is_one_expression(value: &str) -> bool {
    value.starts_with("${{") && value.ends_with("}}") && value.matches("${").count() == 1
}

impl Plain<'_> {
    pub fn check(&self, problems: &mut Problems) {
        if self.role != Role::Key {
            self.check_comment(problems);
            self.check_later_lines(problems);
        }
        let starts_line = || self.source[..self.span.start].trim_end_matches(' ').ends_with(['\n', '\r']);
        if self.role == Role::Value
            && self.is_text
            && !self.value.starts_with(|c: char| c.is_ascii_digit() || Lookalike::of(c).is_some())
            && starts_line()
            && let Some(mistake) = mistyped_entry(self.value, self.span.start)
        {
            let advice = || Some(format!("{}; if it is text, put quotes round it", mistake.advice));
            problems.warn(&mistake.span, format!("this is read as one text: {}", mistake.cause), advice);
        }
        let unquoted = self.value.strip_prefix(['“', '‘']).and_then(|value| value.strip_suffix(['”', '’']));
        if unquoted.is_some_and(is_one_expression) {
            let advice = || Some("to quote the value, type ASCII quotes in their place".into());
            problems.warn(self.span, "these curly quotes become part of the text", advice);
        }
    }

    /// A key of a step that has a mistyped colon and is indented too far joins the text above it.
    fn check_later_lines(&self, problems: &mut Problems) {
        let written = self.source.get(self.span.clone()).filter(|_| self.is_text).unwrap_or_default();
        for (at, _) in written.match_indices('\n') {
            let line = Line::at(self.source, self.span.start + at + 1);
            let Some((word, _)) = line.text.split_once([':', '：']) else { continue };
            let key = keys::names(keys::STEP).into_iter().find(|key| key.eq_ignore_ascii_case(word.trim_end()));
            let Some((key, mistake)) = key.zip(mistyped_entry(line.text, line.start)) else { continue };
            let message = format!("this line joins the text above it, and does not set `{key}`: {}", mistake.cause);
            let advice = format!("{}, and align it with the key above; if it is text, use quotes", mistake.advice);
            // Without one of these the step would run when it should not.
            if matches!(key, "when" | "after") {
                problems.advise(&mistake.span, message, &advice);
            } else {
                problems.warn(&mistake.span, message, || Some(advice));
            }
        }
    }

    /// YAML trims only ASCII spaces, so another kind changes a key, the indentation or the type of a value.
    pub fn stray_space(&self) -> Option<Mistake> {
        let space = |c: char| Lookalike::of(c).filter(|lookalike| lookalike.is_space());
        let written = self.source.get(self.span.clone()).filter(|_| self.is_text)?;
        let mut characters = written.char_indices();
        let edges = [characters.next(), characters.next_back()];
        let (at, found) = edges.into_iter().flatten().find_map(|(at, c)| Some((at, space(c)?)))?;
        let core = self.value.trim_matches(|c| c == ' ' || space(c).is_some());
        let is_prose = core.contains(|c: char| !c.is_ascii_graphic()) && !is_one_expression(core);
        (self.role == Role::Key || !is_prose).then(|| Mistake::lookalike(self.span.start + at, found))
    }

    /// A comment that looks like the rest of the value.
    fn check_comment(&self, problems: &mut Problems) {
        let Some(mut rest) = self.source.get(self.span.end..) else { return };
        if self.value.is_empty() && self.role == Role::Item {
            // The parser places an item that was left out at the end of its line, after any comment.
            let line = Line::at(self.source, self.span.start);
            rest = &self.source[line.span().end - line.text.trim_start_matches(['-', ' ']).len()..];
        } else if self.value.is_empty() {
            rest = rest.strip_prefix(':').unwrap_or(rest);
        }
        let from_hash = rest.trim_start_matches([' ', '\t', '\r', '\n']);
        let Some(comment) = from_hash.strip_prefix('#').and_then(|rest| rest.split(['\n', '\r']).next()) else {
            return;
        };
        let (gap, hash) = (&rest[..rest.len() - from_hash.len()], self.source.len() - from_hash.len());
        let is_below = gap.contains(['\n', '\r']);
        let is_tight = comment.starts_with(|c: char| !c.is_whitespace() && c != '#');
        if is_below {
            let (line, below) = (Line::at(self.source, self.span.start), Line::at(self.source, hash));
            let is_indented =
                below.indent > line.indent || (below.indent == line.indent && line.start == self.span.start);
            if !(self.is_text && is_tight && is_indented) {
                return;
            }
        }
        // People set a real comment off with a space after the #, and often with several before it.
        let is_close = is_below || gap.len() <= 1;
        let is_open_text = self.is_text && !is_one_expression(self.value);
        let is_sentence = is_open_text && self.value.contains(|c: char| !c.is_ascii_graphic());
        let words = comment.trim_start();
        let cuts_expression = self.value.rfind("${{").is_some_and(|start| !self.value[start..].contains("}}"));
        let has_expression = Expression::occurs_in(comment);
        let swallows = has_expression
            && (words.starts_with("${") && (is_tight || is_close && is_open_text)
                || is_close && (is_sentence || is_tight && (is_open_text || self.value.is_empty())));
        let is_number = words.starts_with(|c: char| c.is_ascii_digit());
        let is_suspect = if is_tight {
            is_open_text || self.value.is_empty() || is_number
        } else {
            is_open_text && has_expression || is_sentence && is_number
        };
        let span = hash..hash + 1 + comment.trim_end().len();
        let start = if self.value.is_empty() { hash } else { self.span.start };
        let advice = || quote_it(&self.source[start..span.end]);
        if cuts_expression || swallows {
            problems.advise(&span, "# starts a comment here, so YAML drops an expression or a part of one", &advice());
        } else if is_close && is_suspect {
            let message =
                format!("# starts a comment here, so YAML drops {:?}", shorten(&self.source[span.clone()], 60));
            let otherwise = "if it is a comment, put two spaces before the # and one after it";
            problems.warn(&span, message, || Some(format!("{}; {otherwise}", advice())));
        }
    }
}

/// Escapes that YAML accepts, in a Windows path or a regular expression.
pub fn check_double_quoted(written: &str, value: &str, span: &Span, problems: &mut Problems) {
    let is_path = matches!(written.as_bytes(), [b'"', b'C'..=b'F', b':', b'\\', next, ..] if *next != b'\\');
    if is_path || (value.contains('\u{8}') && written.contains("\\b")) {
        let message = "a backslash inside double quotes starts an escape, so this text has a control character";
        problems.warn(span, message, || Some("use single quotes, or write \\\\".into()));
    }
}

/// An anchor that no alias names, on the plain text that starts at byte `start`.
pub fn check_unused_anchor(source: &str, start: usize, problems: &mut Problems) {
    let before = source[..start].trim_end_matches(' ');
    let word = before.rsplit([' ', '\n', '\r', '[', ',']).next().unwrap_or_default();
    if word.starts_with('&') {
        let message = format!("& starts an anchor, so YAML drops {word:?} from this text");
        problems.warn(&(before.len() - word.len()..before.len()), message, || {
            Some("put quotes round the whole value".into())
        });
    }
}

/// Inside `{…}`, YAML takes a word without a colon for a key whose value is null.
pub fn lacks_colon(source: &str, key: &Node, value: &Node, problems: &mut Problems) -> bool {
    let is_bare = value.word() == Some("") && value.is_null();
    let rest = source.get(key.span.end..).unwrap_or_default();
    let Some(word) = key.word().filter(|_| is_bare && rest.trim_start().starts_with([',', '}'])) else { return false };
    match mistyped_entry(word, key.span.start).filter(|_| word.len() == key.span.len()) {
        Some(mistake) => problems.advise(&mistake.span, mistake.cause, &mistake.advice),
        None => problems.advise(
            &key.span,
            format!("{:?} has no colon, so YAML reads it as a key without a value", shorten(word, 60)),
            "inside {…}, put quotes round text that has a comma",
        ),
    }
    true
}

/// A full-width comma between the items of `[…]` or the entries of `{…}`.
pub fn check_commas(source: &str, items: &[Node], is_map: bool, problems: &mut Problems) {
    for item in items.iter().filter(|item| item.word().is_some_and(|word| source.get(item.span.clone()) == Some(word)))
    {
        let word = item.word().unwrap_or_default();
        let Some(at) = word.find(['，', '、']) else { continue };
        if if is_map { word[at..].contains([':', '：']) } else { items.len() == 1 } {
            let start = item.span.start + at;
            let advice = || Some("type an ASCII comma in its place; if it is text, put quotes round it".into());
            problems.warn(&(start..start + '，'.len_utf8()), "a full-width comma does not separate items", advice);
        }
    }
}

/// Warns of what changes in the values that reach agents. A setting such as `name: 007` is read as it is written.
pub fn check_data(node: &Node, is_data: bool, problems: &mut Problems) {
    const DATA: [&str; 9] = ["input", "value", "output", "for_each", "options", "enum", "const", "expect", "data"];
    const NAMED: [&str; 3] = ["steps", "agents", "properties"];
    match &*node.value {
        Value::Atom(json, word) if is_data && loses_its_form(word) => {
            let number =
                json.text().parse::<f64>().ok().filter(|_| word.contains(['.', 'e', 'E']) && !word.starts_with("0x"));
            let number = number.map_or_else(|| json.text().to_owned(), |number| format!("{number:?}"));
            let advice = || Some(format!("if it is text, put quotes round it: \"{word}\"; otherwise write {number}"));
            problems.warn(&node.span, format!("YAML reads {word} as the number {number}"), advice);
        }
        Value::Text(text) if is_data => check_delimiters(text, &node.span, problems),
        Value::Text(_) | Value::Atom(..) => {}
        Value::List(items) => items.iter().for_each(|item| check_data(item, is_data, problems)),
        Value::Map(entries) => {
            for (key, entry) in entries {
                let is_one_of = |keys: &[&str]| keys.iter().any(|known| known.eq_ignore_ascii_case(key));
                match &*entry.value.value {
                    Value::Map(named) if !is_data && is_one_of(&NAMED) => {
                        named.values().for_each(|entry| check_data(&entry.value, false, problems));
                    }
                    _ => check_data(&entry.value, is_data || is_one_of(&DATA), problems),
                }
            }
        }
    }
}

/// Whether a number looks like a code, a telephone number, a version or a hash.
fn loses_its_form(word: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_version = |(whole, fraction): (&str, &str)| {
        is_digits(whole)
            && whole != "0"
            && is_digits(fraction)
            && fraction.ends_with('0')
            && !fraction.trim_end_matches('0').is_empty()
    };
    matches!(word.as_bytes(), [b'0', b'0'..=b'9' | b'x' | b'o', ..] | [b'+', ..])
        || word.split_once('.').is_some_and(is_version)
        || word.split_once(['e', 'E']).is_some_and(|(digits, exponent)| is_digits(digits) && is_digits(exponent))
}

/// An expression in the wrong brackets is passed on as text.
fn check_delimiters(text: &str, span: &Span, problems: &mut Problems) {
    let is_bracket = |c: char| "$＄{｛".contains(c);
    for (at, _) in text.match_indices("input.").chain(text.match_indices("steps.")) {
        let before = text[..at].trim_end_matches(' ');
        let opener = &before[before.trim_end_matches(is_bracket).len()..];
        if opener.chars().count() >= 2 && !opener.contains("${{") {
            let message = format!("{} does not start an expression, so this stays text", shorten(opener, 20));
            return problems.warn(span, message, || Some("write ${{ … }}, in ASCII characters".into()));
        }
    }
}
