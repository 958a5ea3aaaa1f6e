//! Charges fuel for the whole of a value that is printed, compared or hashed.
//!
//! Jinja's own fuel counts a list's slots and not what is in them. A list that holds another twice, sixty times over,
//! is cheap to make and takes for ever to print. So whatever walks a value pays for its weight.

use minijinja::{Error, ErrorKind, State, Value, value::ValueKind};
use ripieno_core::Limits;

use super::bridge;

/// Weights are in bytes. Reading costs less than making, so the default fuel reads the default `value_bytes` once.
const WEIGHT_PER_UNIT: usize = 256;
const WEIGHT_PER_NODE: usize = 128;
/// Jinja charges a unit of fuel for making this many bytes.
pub const BYTES_PER_UNIT: usize = 64;

pub fn spend(state: &State, units: usize) -> Result<(), Error> {
    state.consume_fuel(units as u64)
}

/// Fails unless there is fuel to make this many bytes. Jinja charges for them once they are made.
pub fn afford(state: &State, bytes: usize) -> Result<(), Error> {
    if bytes / BYTES_PER_UNIT > fuel_left(state) { Err(ErrorKind::OutOfFuel.into()) } else { Ok(()) }
}

pub fn fuel_left(state: &State) -> usize {
    state.fuel_levels().map_or(0, |(_, left)| left as usize)
}

/// Pays for walking all of `value`.
pub fn charge(state: &State, value: &Value) -> Result<(), Error> {
    spend(state, weight(state, value)? / WEIGHT_PER_UNIT)
}

/// About the size of the value's text, or more.
pub fn weight(state: &State, value: &Value) -> Result<usize, Error> {
    let most = fuel_left(state).saturating_mul(WEIGHT_PER_UNIT);
    let mut left = most;
    weigh(value, &mut left, 0).ok_or(ErrorKind::OutOfFuel)?;
    Ok(most - left)
}

/// `None` as soon as nothing is left, or the value is nested deeper than any may be.
fn weigh(value: &Value, left: &mut usize, depth: usize) -> Option<()> {
    let size = bridge::exact_text(value).or(value.as_str()).map(str::len);
    *left = left.checked_sub(WEIGHT_PER_NODE + size.unwrap_or(0)).filter(|_| depth <= Limits::MAX_DEPTH)?;
    if size.is_none() && value.as_object().is_some() {
        for item in value.try_iter().into_iter().flatten() {
            weigh(&item, left, depth + 1)?;
            if value.kind() == ValueKind::Map {
                weigh(&value.get_item(&item).unwrap_or_default(), left, depth + 1)?;
            }
        }
    }
    Some(())
}

/// Pays as it goes, for a walk that may stop early.
pub struct Meter<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    /// Weight that is less than a unit of fuel.
    owed: usize,
}

impl<'a, 'template, 'env> Meter<'a, 'template, 'env> {
    pub fn new(state: &'a State<'template, 'env>) -> Self {
        Self { state, owed: 0 }
    }

    /// One more value, `depth` levels inside the one that is walked.
    pub fn visit(&mut self, depth: usize) -> Result<(), Error> {
        if depth > Limits::MAX_DEPTH {
            return Err(ErrorKind::OutOfFuel.into());
        }
        self.read(WEIGHT_PER_NODE)
    }

    pub fn weigh(&mut self, value: &Value) -> Result<(), Error> {
        self.read(weight(self.state, value)?)
    }

    pub fn read(&mut self, bytes: usize) -> Result<(), Error> {
        let owed = self.owed.saturating_add(bytes);
        self.owed = owed % WEIGHT_PER_UNIT;
        spend(self.state, owed / WEIGHT_PER_UNIT)
    }

    pub fn make(&mut self, bytes: usize) -> Result<(), Error> {
        self.read(bytes.saturating_mul(WEIGHT_PER_UNIT / BYTES_PER_UNIT))
    }
}

/// The items of a list, the keys of an object or the characters of a text. Null has none.
pub fn items(state: &State, value: &Value) -> Result<Vec<Value>, Error> {
    /// What a list or an object takes for being held by itself, apart from its text.
    const BYTES_PER_OBJECT: usize = 128;
    let (mut meter, mut all, mut objects) = (Meter::new(state), Vec::new(), 0);
    for item in value.try_iter()?.checked() {
        meter.visit(0)?;
        let item = item?;
        objects += usize::from(item.as_object().is_some());
        afford(state, objects * BYTES_PER_OBJECT)?;
        all.push(item);
    }
    Ok(all)
}
