//! Equality and order. Values of different types have no order, and text that looks like a number or a boolean is
//! neither equal nor unequal to one.

use std::cmp::Ordering;

use minijinja::{Error, State, Value, value::ValueKind};

use super::{
    bridge,
    convert::{MAX_BYTES, boolean_in, charge_for_padding, is_list, number_in},
    errors::{invalid, show},
    memory::LazyLayer,
    weights::{Meter, charge},
};

enum Equality {
    Equal,
    Unequal,
    /// They differ only where one side has text, and the other has the type that this text looks like.
    Unclear {
        text: Value,
        other: Value,
    },
}

impl Equality {
    fn of(is_equal: bool) -> Self {
        if is_equal { Self::Equal } else { Self::Unequal }
    }

    fn decide(self) -> Result<bool, Error> {
        match self {
            Self::Equal => Ok(true),
            Self::Unequal => Ok(false),
            Self::Unclear { text, other } => Err(mismatch(&text, &other)),
        }
    }
}

fn mismatch(left: &Value, right: &Value) -> Error {
    let either = |kind| left.kind() == kind || right.kind() == kind;
    let advice = if either(ValueKind::None) {
        "give the null a `| default(…)`, or test for it first with `is not none`"
    } else if either(ValueKind::String) && either(ValueKind::Bool) {
        "convert the text with `| bool`"
    } else if either(ValueKind::String) && either(ValueKind::Number) {
        "convert the text with `| float` (in a list, `| map(\"float\")`), or the number with `| string`"
    } else if left.kind() == right.kind() {
        "only numbers, texts, booleans and lists of them have an order"
    } else {
        "both need the same type: convert with `| float`, `| string` or `| length`"
    };
    invalid(format!("cannot compare {} with {}; {advice}", show(left), show(right)))
}

fn equality(meter: &mut Meter, left: &Value, right: &Value, depth: usize) -> Result<Equality, Error> {
    meter.visit(depth)?;
    if let (Some(left), Some(right)) = (bridge::exact_text(left), bridge::exact_text(right))
        && left.len() == right.len()
    {
        meter.read(left.len())?;
        if left == right {
            return Ok(Equality::Equal);
        }
    }
    match (left.as_str(), right.as_str()) {
        (Some(left), Some(right)) => meter.read(left.len().min(right.len())).map(|()| Equality::of(left == right)),
        (Some(text), None) => {
            let reads: fn(&str) -> bool = match right.kind() {
                ValueKind::Number => |text| number_in(text).is_some(),
                ValueKind::Bool => |text| boolean_in(text).is_some(),
                _ => return Ok(Equality::Unequal),
            };
            charge_for_padding(meter, text)?;
            let unclear = || Equality::Unclear { text: left.clone(), other: right.clone() };
            Ok(if reads(text) { unclear() } else { Equality::Unequal })
        }
        (None, Some(_)) => equality(meter, right, left, depth),
        _ if is_list(left) && is_list(right) => {
            let (mut lefts, mut rights) = (left.try_iter()?, right.try_iter()?);
            let pairs = std::iter::from_fn(|| match (lefts.next(), rights.next()) {
                (None, None) => None,
                (left, right) => Some(left.zip(right)),
            });
            all_equal(meter, pairs, depth)
        }
        _ if left.kind() == ValueKind::Map && right.kind() == ValueKind::Map => {
            if left.len() != right.len() {
                return Ok(Equality::Unequal);
            }
            left.try_iter()?.try_for_each(|key| meter.weigh(&key))?;
            all_equal(meter, left.try_iter()?.map(|key| left.get_item(&key).ok().zip(right.get_item(&key).ok())), depth)
        }
        _ if left.as_object().is_some() || right.as_object().is_some() => Ok(Equality::Unequal),
        _ => Ok(Equality::of(left == right)),
    }
}

/// A pair is `None` where only one side has an item.
fn all_equal(
    meter: &mut Meter,
    pairs: impl Iterator<Item = Option<(Value, Value)>>,
    depth: usize,
) -> Result<Equality, Error> {
    let mut verdict = Equality::Equal;
    for pair in pairs {
        let Some((left, right)) = pair else { return Ok(Equality::Unequal) };
        match equality(meter, &left, &right, depth + 1)? {
            Equality::Equal => {}
            Equality::Unequal => return Ok(Equality::Unequal),
            unclear => verdict = unclear,
        }
    }
    Ok(verdict)
}

pub fn equal(state: &State, left: &Value, right: &Value) -> Result<bool, Error> {
    equality(&mut Meter::new(state), left, right, 0)?.decide()
}

/// `needle in container`.
pub fn contains(state: &State, container: &Value, needle: &Value) -> Result<bool, Error> {
    let mut meter = Meter::new(state);
    if is_list(container) {
        let mut verdict = Equality::Unequal;
        for item in container.try_iter()? {
            match equality(&mut meter, needle, &item, 0)? {
                Equality::Equal => return Ok(true),
                Equality::Unequal => {}
                unclear => verdict = unclear,
            }
        }
        return verdict.decide();
    }
    charge(state, needle)?;
    match (container.kind(), needle.kind()) {
        (ValueKind::String, ValueKind::String | ValueKind::Number) => {
            let text = container.as_str().unwrap_or_default();
            meter.make(text.len()).map(|()| text.contains(&needle.to_string()))
        }
        (ValueKind::Map, _) => field(state, container, needle).map(|field| field.is_some()),
        _ => Err(invalid(format!("cannot look for {} in {}", show(needle), show(container)))),
    }
}

/// The value under `key`. A number is refused as the key of a JSON object, where it would never be found.
pub fn field(state: &State, object: &Value, key: &Value) -> Result<Option<Value>, Error> {
    let found = object.get_item(key)?;
    if !found.is_undefined() {
        return Ok(Some(found));
    }
    // Listing the keys of a layer of memory would read all of it.
    if key.as_str().is_some() && object.downcast_object_ref::<LazyLayer>().is_some() {
        return Ok(None);
    }
    match object.try_iter()?.next() {
        Some(first) if key.is_number() && first.as_str().is_some() => {
            Err(invalid(format!("cannot look for {} among keys that are text; convert it with `| string`", show(key))))
        }
        Some(first) if first.is_number() => equal(state, key, &first).map(|_| None),
        _ => Ok(None),
    }
}

/// What a value is sorted by. Its derived order is total, so that it can be sorted first and checked afterwards.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Null,
    Bool(bool),
    Number(Value),
    Text(Value),
    List(Vec<SortKey>),
    Unordered,
}

pub struct SortKey {
    rank: Rank,
    value: Value,
}

impl SortKey {
    /// With `ignore_case`, text that is not inside a list is compared in lower case.
    pub fn new(meter: &mut Meter, value: &Value, ignore_case: bool) -> Result<Self, Error> {
        match value.as_str() {
            Some(text) if ignore_case => {
                meter.visit(0).and(meter.make(text.len()))?;
                Ok(Self { rank: Rank::Text(text.to_lowercase().into()), value: value.clone() })
            }
            _ => Self::nested(meter, value.clone(), 0),
        }
    }

    /// Orders by the first of `keys`, then by the second, and so on.
    pub fn of_all(keys: Vec<Self>) -> Self {
        Self { rank: Rank::List(keys), value: Value::UNDEFINED }
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    fn nested(meter: &mut Meter, value: Value, depth: usize) -> Result<Self, Error> {
        meter.visit(depth)?;
        let rank = match value.kind() {
            ValueKind::None => Rank::Null,
            ValueKind::Bool => Rank::Bool(value.is_true()),
            ValueKind::Number if !f64::try_from(value.clone())?.is_nan() => Rank::Number(value.clone()),
            ValueKind::String => meter.read(value.as_str().map_or(0, str::len)).map(|()| Rank::Text(value.clone()))?,
            ValueKind::Seq | ValueKind::Iterable => {
                let mut keys = Vec::new();
                for item in value.try_iter()? {
                    keys.push(Self::nested(meter, item, depth + 1)?);
                }
                Rank::List(keys)
            }
            _ => Rank::Unordered,
        };
        Ok(Self { rank, value })
    }

    /// Their order, if they have one. Lists are ordered by the first items that differ.
    pub fn compare(&self, other: &Self) -> Result<Ordering, Error> {
        self.compare_with(other, check_text_order)
    }

    /// As `compare`, where the order only brings equal values together, and so any order of texts will do.
    pub fn compare_for_grouping(&self, other: &Self) -> Result<Ordering, Error> {
        self.compare_with(other, |_, _, _| Ok(()))
    }

    fn compare_with(&self, other: &Self, check_texts: TextCheck) -> Result<Ordering, Error> {
        match (&self.rank, &other.rank) {
            (Rank::List(lefts), Rank::List(rights)) => {
                for (left, right) in lefts.iter().zip(rights) {
                    let order = left.compare_with(right, check_texts)?;
                    if order.is_ne() {
                        return Ok(order);
                    }
                }
                Ok(lefts.len().cmp(&rights.len()))
            }
            (Rank::Text(_), Rank::Text(_)) => {
                let order = self.cmp(other);
                check_texts(&self.value, &other.value, order).map(|()| order)
            }
            (Rank::Null, Rank::Null) | (Rank::Bool(_), Rank::Bool(_)) | (Rank::Number(_), Rank::Number(_)) => {
                Ok(self.cmp(other))
            }
            _ => Err(mismatch(&self.value, &other.value)),
        }
    }
}

type TextCheck = fn(&Value, &Value, Ordering) -> Result<(), Error>;

/// Refuses two texts that look like numbers, if the numbers have another order than the texts.
fn check_text_order(left: &Value, right: &Value, as_text: Ordering) -> Result<(), Error> {
    let [a, b] = [left, right].map(|value| value.as_str().filter(|text| text.len() <= MAX_BYTES).unwrap_or_default());
    // These are in the order of their numbers, even where they have more digits than a float.
    let are_aligned = a.len() == b.len() && a.bytes().chain(b.bytes()).all(|byte| byte.is_ascii_digit());
    match number_in(a).filter(|_| !are_aligned).and_then(|a| a.partial_cmp(&number_in(b)?)) {
        Some(as_numbers) if as_numbers != as_text => Err(invalid(format!(
            "{} and {} have one order as text and another as numbers; convert them with `| float` (in a list, \
             `| map(\"float\")`)",
            show(left),
            show(right)
        ))),
        _ => Ok(()),
    }
}

impl Ord for SortKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank)
    }
}

impl PartialOrd for SortKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortKey {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for SortKey {}

/// For `<`, `<=`, `>` and `>=`.
pub fn order(state: &State, left: &Value, right: &Value) -> Result<Ordering, Error> {
    if left.is_none() {
        return Err(mismatch(left, right));
    }
    let mut meter = Meter::new(state);
    SortKey::new(&mut meter, left, false)?.compare(&SortKey::new(&mut meter, right, false)?)
}
