//! Filters that take items, or a field of each item, from a list.

use std::collections::BTreeSet;

use minijinja::{Error, State, Value, value::ValueKind};

use super::{Call, Kind, builtin_filter, flag, given, nothing_to_choose};
use crate::expression::{
    convert::{condition, is_list},
    errors::{invalid, show},
    missing,
    weights::{Meter, items, spend},
};

/// The part of `item` that `attribute` names: a field, an index, or several with dots between. It may be missing.
pub fn pick(state: &State, item: &Value, attribute: &Value) -> Result<Value, Error> {
    let Some(path) = attribute.as_str() else { return missing::part(state, item, attribute) };
    let mut part = item.clone();
    for key in path.split('.') {
        if part.is_undefined() {
            break;
        }
        spend(state, 1)?;
        let index = key.parse::<usize>().ok().filter(|_| part.kind() != ValueKind::Map);
        part = missing::part(state, &part, &index.map_or_else(|| Value::from(key), Value::from))?;
    }
    Ok(part)
}

/// `pick`, with `default` in place of a missing part.
pub fn pick_or(state: &State, item: &Value, attribute: &Value, default: &Option<Value>) -> Result<Value, Error> {
    let part = pick(state, item, attribute)?;
    match default {
        Some(default) if part.is_undefined() => {
            missing::accept(state, &part);
            Ok(default.clone())
        }
        _ => Ok(part),
    }
}

/// The part of `item` that must be there. With no attribute, that is all of it.
pub fn required(state: &State, item: &Value, attribute: Option<&Value>) -> Result<Value, Error> {
    let part = attribute.map_or_else(|| Ok(item.clone()), |attribute| pick(state, item, attribute))?;
    missing::require(state, &part).map(|()| part)
}

fn column(state: &State, list: &Value, attribute: &Option<Value>) -> Result<Vec<Value>, Error> {
    items(state, list)?.iter().map(|item| required(state, item, given(attribute))).collect()
}

pub fn attr(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [name] = call.bind(["name"])?;
    missing::part(state, call.value, &name.ok_or_else(|| call.needs("the name of a field", None))?)
}

/// `first` and `last`.
pub fn end(state: &mut State, call: &Call) -> Result<Value, Error> {
    let item = builtin_filter(state, call)?;
    Ok(if item.is_undefined() { nothing_to_choose(state, call.name) } else { item })
}

/// What Jinja charges when a filter gets or gives `value`, for calls that do not go through Jinja.
fn charge_for_call(state: &State, value: &Value) -> Result<(), Error> {
    let slots = || value.downcast_object_ref::<Vec<Value>>().map_or(0, |list| size_of_val(list.as_slice()));
    Meter::new(state).make(value.as_str().map_or_else(slots, str::len))
}

/// Whatever comes next checks that no item of the result is missing: see `guards`.
pub fn map(state: &mut State, call: &Call) -> Result<Value, Error> {
    let mut list = items(state, call.value)?;
    let Some(filter) = call.positional().first() else {
        let [attribute, default] = call.bind(["attribute", "default"])?;
        let attribute = attribute.ok_or_else(|| call.needs("the name of a filter, or attribute=…", None))?;
        return list.iter().map(|item| pick_or(state, item, &attribute, &default)).collect();
    };
    let name = filter.as_str().ok_or_else(|| call.needs("the name of a filter", Some(filter)))?;
    let (function, mut operands) = (Kind::Filter.find(name)?, call.arguments.to_vec());
    for item in &mut list {
        spend(state, operands.len())?;
        charge_for_call(state, item)?;
        operands[0] = item.clone();
        *item = function.call(state, name, &operands)?;
        charge_for_call(state, item)?;
        // An inner `map` has no guard after it.
        if name == "map" {
            item.try_iter()?.try_for_each(|inner| missing::require(state, &inner))?;
        }
    }
    Ok(list.into())
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
pub fn select(state: &mut State, call: &Call) -> Result<Value, Error> {
    let (attribute, test) = match call.arguments {
        [attribute, test @ ..] if call.name.ends_with("attr") && !attribute.is_kwargs() => (Some(attribute), test),
        _ if call.name.ends_with("attr") => return Err(call.needs("the name of a field as its first argument", None)),
        test => (None, test),
    };
    let name = test.first().map(|name| name.as_str().ok_or_else(|| call.needs("the name of a test", Some(name))));
    let function = name.transpose()?.map(|name| Kind::Test.find(name).map(|function| (name, function))).transpose()?;
    let (mut kept, mut operands) = (Vec::new(), test.to_vec());
    for item in items(state, call.value)? {
        spend(state, operands.len())?;
        let part = attribute.map_or_else(|| Ok(item.clone()), |attribute| pick(state, &item, attribute))?;
        let passes = match function {
            Some((name, function)) => {
                operands[0] = part;
                function.call(state, name, &operands)?.is_true()
            }
            None => condition(state, &part)?,
        };
        if passes == call.name.starts_with("select") {
            kept.push(item);
        }
    }
    Ok(kept.into())
}

pub fn flatten(state: &mut State, call: &Call) -> Result<Value, Error> {
    fn gather(
        meter: &mut Meter,
        list: &Value,
        depth: usize,
        levels: usize,
        flat: &mut Vec<Value>,
    ) -> Result<(), Error> {
        for item in list.try_iter()? {
            meter.visit(depth)?;
            if is_list(&item) && depth < levels {
                gather(meter, &item, depth + 1, levels, flat)?;
            } else {
                flat.push(item);
            }
        }
        Ok(())
    }
    let [levels] = call.bind(["levels"])?;
    let levels = call.count_argument(&levels, "levels")?.unwrap_or(usize::MAX);
    if !is_list(call.value) {
        return Err(call.needs("a list", Some(call.value)));
    }
    let mut flat = Vec::new();
    gather(&mut Meter::new(state), call.value, 0, levels, &mut flat)?;
    Ok(flat.into())
}

pub fn chain(state: &mut State, call: &Call) -> Result<Value, Error> {
    let chained = builtin_filter(state, call)?;
    // Jinja's lazy chain does not know its length, and so every slice of it would be empty.
    if chained.kind() == ValueKind::Iterable { items(state, &chained).map(Value::from) } else { Ok(chained) }
}

pub fn join(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [separator, attribute] = call.bind(["d", "attribute"])?;
    let parts = column(state, call.value, &attribute)?;
    super::text::join(state, &parts, separator.into())
}

pub fn sum(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [attribute, start] = call.bind(["attribute", "start"])?;
    let terms = column(state, call.value, &attribute)?;
    if let Some(text) = terms.iter().chain(&start).find(|term| term.as_str().is_some()) {
        return Err(invalid(format!("`sum` got {}; convert the items with `| map(\"float\")`", show(text))));
    }
    state.apply_filter("sum", &[terms.into(), ().into(), start.into()])
}

pub fn unique(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [case_sensitive, attribute] = call.bind(["case_sensitive", "attribute"])?;
    let case_sensitive = flag(state, &case_sensitive)?;
    let (mut seen, mut kept) = (BTreeSet::new(), Vec::new());
    for item in items(state, call.value)? {
        let part = required(state, &item, given(&attribute))?;
        spend(state, (seen.len() + 1).ilog2() as usize)?;
        let lowered = part.as_str().filter(|_| !case_sensitive).map(|text| Value::from(text.to_lowercase()));
        if seen.insert(lowered.unwrap_or(part)) {
            kept.push(item);
        }
    }
    Ok(kept.into())
}
