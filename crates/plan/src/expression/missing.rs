//! Missing fields. Reading one gives Jinja's undefined value, which only `default` and `is defined` accept.
//!
//! That value cannot say where it came from, so each failed look-up is noted until one of those two accepts it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::{
    Error, ErrorKind, State, Value, filters,
    value::{Object, ValueKind},
};
use ripieno_core::{Name, shorten};

use super::{
    errors::show,
    weights::{Meter, charge},
};

/// The name under which a running expression finds its `Misses`.
pub const MISSES: &str = "__misses";
pub const ADVICE: &str = "give it a `| default(…)` if it may be missing";

#[derive(Debug)]
pub enum Miss {
    Part { whole: Value, key: Value },
    Empty { filter: Name },
}

impl Miss {
    pub fn describe(&self) -> String {
        let (whole, key) = match self {
            Miss::Empty { filter } => return format!("`{filter}` got nothing to choose from"),
            Miss::Part { whole, key } => (whole, key),
        };
        let part = match key.as_str() {
            Some(key) => format!("field {:?}", shorten(key, 100)),
            None if key.is_integer() => format!("element {key}"),
            None => format!("part named by {}", show(key)),
        };
        let mut message = format!("{} has no {part}", show(whole));
        if whole.kind() == ValueKind::Map {
            let keys = whole.try_iter().into_iter().flatten().take(20);
            let keys: Vec<String> = keys.filter_map(|key| Some(shorten(key.as_str()?, 40).into())).collect();
            message += &format!(", only {keys:?}");
        }
        message
    }
}

/// The failed look-ups of one evaluation that nothing has accepted, oldest first.
#[derive(Debug, Default)]
pub struct Misses(Mutex<Vec<Miss>>);

impl Object for Misses {}

impl Misses {
    fn of(state: &State) -> Arc<Self> {
        state.lookup(MISSES).and_then(|misses| misses.downcast_object()).unwrap_or_default()
    }

    fn list(&self) -> MutexGuard<'_, Vec<Miss>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The message for an undefined value that was used.
    pub fn explain(&self) -> String {
        let cause = self.list().last().map_or_else(|| "a value in it is undefined".into(), Miss::describe);
        format!("{cause}; {ADVICE}")
    }
}

/// The undefined value that stands for `miss`.
pub fn note(state: &State, miss: Miss) -> Value {
    Misses::of(state).list().push(miss);
    Value::UNDEFINED
}

/// `a if b` without `else` is undefined too, but its author meant that, and Jinja's strict mode lets it through.
pub fn is_missing(state: &State, value: &Value) -> bool {
    value.is_undefined() && filters::bool(state, value).is_err()
}

/// For `default` and `is defined`, which have dealt with `value`.
pub fn accept(state: &State, value: &Value) {
    if is_missing(state, value) {
        Misses::of(state).list().pop();
    }
}

pub fn require(state: &State, value: &Value) -> Result<(), Error> {
    if value.is_kwargs() {
        return value.try_iter()?.try_for_each(|name| require(state, &value.get_item(&name)?));
    }
    if is_missing(state, value) { Err(ErrorKind::UndefinedError.into()) } else { Ok(()) }
}

/// `whole[key]`, paid for, and noted if it is missing.
pub fn part(state: &State, whole: &Value, key: &Value) -> Result<Value, Error> {
    if is_missing(state, key) {
        return Ok(key.clone());
    }
    charge(state, key)?;
    // A text and a lazy list have to be walked to the index.
    if let Some(index) = key.as_i64() {
        let steps = |length: usize| usize::try_from(index).map_or(length, |index| index.min(length));
        if let Some(text) = whole.as_str() {
            Meter::new(state).read(steps(text.len()))?;
        } else if whole.kind() == ValueKind::Iterable {
            Meter::new(state).make(steps(whole.len().unwrap_or_default()).saturating_mul(size_of::<Value>()))?;
        }
    }
    let found = whole.get_item(key)?;
    Ok(if found.is_undefined() { note(state, Miss::Part { whole: whole.clone(), key: key.clone() }) } else { found })
}
