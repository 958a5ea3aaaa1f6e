//! The words of an expression's errors.

use minijinja::{Error, ErrorKind, Value, value::ValueKind};
use ripieno_core::shorten;

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

pub fn describe(error: Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::InvalidOperation, Some(detail)) => shorten(detail, 1000).into(),
        (kind, Some(detail)) => format!("{kind}: {}", shorten(detail, 500)),
        (kind, None) => kind.to_string(),
    }
}

/// `the text "0.2"`, `a list` and so on.
pub fn show(value: &Value) -> String {
    match value.kind() {
        ValueKind::String => format!("the text {:?}", shorten(value.as_str().unwrap_or_default(), 40)),
        ValueKind::Number => format!("the number {}", shorten(&value.to_string(), 40)),
        ValueKind::Bool => format!("the boolean {}", value.is_true()),
        ValueKind::None => "null".into(),
        ValueKind::Seq | ValueKind::Iterable => "a list".into(),
        ValueKind::Map => "an object".into(),
        ValueKind::Undefined => "the result of an `if` without `else`".into(),
        _ => "a value that expressions cannot compute with".into(),
    }
}
