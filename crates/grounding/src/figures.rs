//! One pass over a text for its numbers and dates, leaving out what only looks like one.

use std::ops::Range;

use super::{
    clock,
    cursor::Cursor,
    dates::{self, Date},
    decimal::Decimal,
    numbers,
    rounding::{self, Rounded},
};

/// Lists are taken to start below this. A higher number opens an item only as the next in its list.
const HIGHEST_FIRST_ITEM: u32 = 99;
/// How much indentation and markup may stand before an item's number.
const WIDEST_INDENT: usize = 24;
/// Names whose digits add nothing: "COVID-19" says no more than "covid". Those of "GPT-4" do.
const NAMES: &[&str] = &["covid-19", "covid 19", "covid19", "sars-cov-2", "co2", "h2o", "b2b", "b2c", "p2p"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Number(Decimal),
    /// A number that any exact number near it bears out.
    Rounded(Rounded),
    Date(Date),
    /// On the 24-hour clock.
    Time {
        hour: u32,
        minute: u32,
    },
    /// A version or an address, such as 1.2.3.
    Dotted(String),
}

impl Value {
    pub fn whole(value: u32) -> Self {
        Self::Number(Decimal::whole(value.into()))
    }
}

pub struct Figure {
    pub span: Range<usize>,
    /// What it may mean: `03/05/2024` is either of two days, and `12%` is 12 or 0.12.
    pub readings: Vec<Value>,
    /// What else it bears out in a source: `9:30` has a 9 and a 30 in it.
    pub implied: Vec<Value>,
    /// False for what is as often a way of speaking, such as "two". That supports a claim and makes none.
    pub is_claim: bool,
}

impl Figure {
    pub fn new(span: Range<usize>, readings: Vec<Value>, is_claim: bool) -> Self {
        Self { span, readings, implied: Vec::new(), is_claim }
    }

    /// The values that repeat this figure, if it is marked: its own, and those that it would support as a source
    /// on another clock or by rounding.
    pub fn repetitions(self) -> impl Iterator<Item = Value> {
        let mut derived = self.implied;
        for value in &self.readings {
            if let Value::Number(number) = value {
                derived.extend(rounding::all_of(number).into_iter().map(Value::Rounded));
                // "at 9" supports "9 PM", and the text of a mark has no "at".
                if let Some(hour) = number.scaled(0).and_then(|hour| u32::try_from(hour).ok()) {
                    derived.extend(clock::on_either_clock(hour, 0));
                }
            }
        }
        self.readings.into_iter().chain(derived)
    }

    /// The values that a source bears out by having this figure.
    pub fn supported(&self) -> impl Iterator<Item = Value> {
        let implied = self.readings.iter().filter_map(|value| match value {
            Value::Date(date) => Some(date.implied()),
            _ => None,
        });
        self.readings.iter().chain(&self.implied).cloned().chain(implied.flatten())
    }
}

/// The readings of a text that is one figure and nothing else.
pub fn alone(text: &str) -> Option<Vec<Value>> {
    let start = Cursor { text, at: 0 };
    let figure = read(start.maybe("-").maybe(numbers::CURRENCIES).maybe("."))?;
    let is_month = !figure.is_claim && matches!(figure.readings[..], [Value::Date(_)]);
    (figure.span.end == text.len() && !is_month).then_some(figure.readings)
}

fn read(at: Cursor<'_>) -> Option<Figure> {
    dates::read(at).or_else(|| clock::read(at)).or_else(|| numbers::read(at))
}

/// Reads the texts of one value in turn, since a list's items may be an array's strings.
#[derive(Default)]
pub struct Scanner {
    last_item: Option<u32>,
}

impl Scanner {
    pub fn scan(&mut self, text: &str, mut found: impl FnMut(Figure)) {
        let mut at = Cursor { text, at: 0 };
        while let Some((c, after)) = at.next() {
            if !c.is_ascii_alphanumeric() && !numbers::may_start(c) {
                at = after;
            } else if let Some(end) = identifier(at).or_else(|| name(at)).or_else(|| self.numbering(at)) {
                at = end;
            } else if let Some(figure) = read(at) {
                at.at = figure.span.end;
                found(figure);
            } else if c.is_ascii_lowercase() {
                at = after.skip(|c| c.is_ascii_lowercase());
            } else {
                at = after.skip(numbers::may_start);
            }
        }
    }

    /// The end of the number of a list item, heading or footnote.
    fn numbering<'a>(&mut self, at: Cursor<'a>) -> Option<Cursor<'a>> {
        let (number, end) = at.digits(1..=3)?;
        let is_next = self.last_item.is_some_and(|last| number == last + 1);
        if let (Some(open), Some(close)) = (at.behind(&["[^", "["]), end.one_of("]")) {
            let is_list = open.gap_behind().follows(|c| ":=,[(".contains(c));
            return (!is_list && (open.at > 0 || close.next().is_some())).then_some(close);
        }
        let bracket = at.behind(&["("]);
        let label = at.behind(&["step ", "步骤 ", "步骤"]);
        let start = bracket.or(label).unwrap_or(at);
        let indent = indent(start);
        if indent.is_some_and(|indent| indent.contains('#')) {
            let section = end.one_of(".").filter(|dot| dot.sees_digit());
            let section = section.map(|dot| dot.skip(|c| c == '.' || c.is_ascii_digit()));
            if let Some(end) = section.filter(|end| end.sees(|c| c == ' ') && numbers::scale(*end).is_none()) {
                return Some(end);
            }
        }
        let close = end.one_of(match (bracket, label) {
            (Some(_), _) => ")",
            (_, Some(_)) => ":.",
            _ => ".)、",
        })?;
        let text = close.maybe("*").maybe("*").gap();
        let is_spaced = text.at > close.at;
        let has_text = text.sees(|c| if is_spaced { !c.is_whitespace() } else { c.is_alphabetic() || !c.is_ascii() });
        let opens_item = if indent.is_some() {
            is_next || number <= HIGHEST_FIRST_ITEM
        } else if bracket.is_some() {
            is_next || number == 1
        } else {
            let is_apart = start.follows(|c| " ;。".contains(c));
            (is_next && is_apart) || (number == 1 && start.gap_behind().follows(|c| c == ':'))
        };
        (has_text && opens_item && !close.sees_digit()).then(|| {
            self.last_item = Some(number);
            close
        })
    }
}

/// The line so far, if it is only spaces and Markdown.
fn indent(at: Cursor<'_>) -> Option<&str> {
    let before = &at.text[..at.at];
    let markup = before.chars().rev().take(WIDEST_INDENT).take_while(|c| " \t\u{3000}#*>-".contains(*c));
    let (earlier, indent) = before.split_at(at.at - markup.map(char::len_utf8).sum::<usize>());
    ((earlier.is_empty() || earlier.ends_with(['\n', '\r'])) && !indent.ends_with('-')).then_some(indent)
}

fn name(at: Cursor<'_>) -> Option<Cursor<'_>> {
    at.one_of("cshbp")?;
    at.any(NAMES).filter(|end| !end.sees_digit())
}

/// The end of a UUID or a digest, whose digits would otherwise support almost any small number.
fn identifier(at: Cursor<'_>) -> Option<Cursor<'_>> {
    const UUID: &[u8] = b"00000000-0000-0000-0000-000000000000";
    let bytes = at.rest().as_bytes();
    if !bytes.first()?.is_ascii_hexdigit() || at.follows(|c| c.is_ascii_alphanumeric()) {
        return None;
    }
    let fits = |(byte, shape): (&u8, &u8)| if *shape == b'-' { *byte == b'-' } else { byte.is_ascii_hexdigit() };
    if bytes.len() >= UUID.len() && bytes.iter().zip(UUID).all(fits) {
        return Some(Cursor { at: at.at + UUID.len(), ..at });
    }
    let word = &bytes[..bytes.iter().take_while(|byte| byte.is_ascii_hexdigit()).count()];
    let changes = word.windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count();
    (word.len() >= 7 && changes >= 3).then_some(Cursor { at: at.at + word.len(), ..at })
}
