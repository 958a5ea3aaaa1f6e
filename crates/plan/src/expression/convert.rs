//! Text as a number or a boolean. Only a filter converts it: where text is used as one without that, it is an error.

use minijinja::{
    Error, State, Value,
    value::{Object, ValueKind},
};

use super::{
    bridge,
    errors::{invalid, show},
    missing,
    weights::Meter,
};

/// Longer text is not taken for a number or a boolean, so that asking is cheap.
pub const MAX_BYTES: usize = 400;

/// Without the space round it, and with full-width digits and signs as ASCII.
pub fn normalize(text: &str) -> Option<String> {
    let narrow = |c: char| match c {
        '！'..='～' => char::from_u32(c as u32 - 0xFEE0).unwrap_or(c),
        _ => c,
    };
    let text = text.trim_start_matches('\u{feff}').trim();
    (text.len() <= MAX_BYTES).then(|| text.chars().map(narrow).collect())
}

pub fn number_in(text: &str) -> Option<f64> {
    normalize(text)?.parse().ok().filter(|number: &f64| number.is_finite())
}

pub fn boolean_in(text: &str) -> Option<bool> {
    match normalize(text)?.trim_end_matches(['.', '!', '。']).to_lowercase().as_str() {
        "true" | "yes" | "on" | "是" => Some(true),
        "false" | "no" | "off" | "否" => Some(false),
        word => number_in(word).filter(|&number| number == 0.0 || number == 1.0).map(|number| number == 1.0),
    }
}

/// Pays for `number_in` or `boolean_in`, which read the space round a text.
pub fn charge_for_padding(meter: &mut Meter, text: &str) -> Result<(), Error> {
    meter.make(text.len() - text.trim_start_matches('\u{feff}').trim().len())
}

/// Whether text starts with a word for no, perhaps after Markdown or quotes.
fn starts_with_no(text: &str) -> bool {
    let start: String = text.trim_start().chars().take(32).collect();
    let start = normalize(&start).unwrap_or_default().to_lowercase();
    let words = start.trim_start_matches(|c: char| !c.is_alphanumeric());
    let is_word = |rest: &str| {
        let rest = rest.strip_prefix(['_', '-']).unwrap_or(rest);
        !rest.starts_with(|c: char| c.is_alphanumeric() && c < '\u{2e80}')
    };
    words.starts_with(['不', '否'])
        || ["no", "nope", "false"].iter().any(|no| words.strip_prefix(no).is_some_and(is_word))
}

/// Null, false, zero and whatever is empty are false. Text that says no is neither true nor false.
pub fn truth(value: &Value) -> Result<bool, Error> {
    if value.as_str().is_some_and(|text| boolean_in(text) == Some(false) || starts_with_no(text)) {
        return Err(invalid(format!(
            "{} is used as a condition, where any text would count as true; \
             write `| bool` to read it as true or false, or `!= \"\"` to test that it is not empty",
            show(value)
        )));
    }
    Ok(value.is_true())
}

/// `truth`, inside a running expression.
pub fn condition(state: &State, value: &Value) -> Result<bool, Error> {
    missing::require(state, value)?;
    charge_for_padding(&mut Meter::new(state), value.as_str().unwrap_or_default())?;
    truth(value)
}

/// A value as it goes into text: anything but text as JSON, where Jinja would write Python's `None` and `True`.
pub fn as_text(state: &State, value: &Value) -> Result<Value, Error> {
    if value.as_str().is_some() || value.is_undefined() {
        return Ok(value.clone());
    }
    bridge::to_json_text(state, value).map(Value::from)
}

pub fn require_number(state: &State, value: &Value) -> Result<(), Error> {
    missing::require(state, value)?;
    let advice = match value.kind() {
        ValueKind::Number | ValueKind::Bool => return Ok(()),
        ValueKind::String => "; convert it with `| float` or `| int`",
        ValueKind::None => "; give it a `| default(…)` if it may be null",
        _ => "",
    };
    Err(invalid(format!("{} is used as a number{advice}", show(value))))
}

/// Text that is written in the expression itself, beside a `*`. Only such text can be repeated.
#[derive(Debug)]
struct Literal(Value);

impl Object for Literal {}

pub fn mark_literal(value: &Value) -> Value {
    if value.as_str().is_some() { Value::from_object(Literal(value.clone())) } else { value.clone() }
}

pub fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

/// An operand of `*`, as Jinja should get it.
pub fn factor(state: &State, value: &Value) -> Result<Value, Error> {
    match value.downcast_object_ref() {
        Some(Literal(text)) => Ok(text.clone()),
        None if is_list(value) => Ok(value.clone()),
        None => require_number(state, value).map(|()| value.clone()),
    }
}

/// `+` joins two lists, or two texts unless both look like numbers.
pub fn check_terms(state: &State, left: &Value, right: &Value) -> Result<(), Error> {
    missing::require(state, left)?;
    missing::require(state, right)?;
    // "1." is the start of a version, or of a line in a numbered list.
    let is_numeric = |text: &str| !text.trim_end().ends_with('.') && number_in(text).is_some();
    match (left.as_str(), right.as_str()) {
        (Some(a), Some(b)) if !(is_numeric(a) && is_numeric(b)) => Ok(()),
        (None, None) if is_list(left) && is_list(right) => Ok(()),
        (None, None) if !is_list(left) && !is_list(right) => {
            require_number(state, left).and(require_number(state, right))
        }
        _ if is_list(left) || is_list(right) => Err(invalid(format!("cannot add {} and {}", show(left), show(right)))),
        _ => Err(invalid(format!(
            "cannot add {} and {}; convert text with `| float` to add numbers, or write `~` to join text",
            show(left),
            show(right)
        ))),
    }
}
