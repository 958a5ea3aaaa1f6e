//! Filters that put items in order. Each fails if that would order values of different types.

use std::{cmp::Ordering, sync::Arc};

use minijinja::{
    Error, State, Value,
    value::{Enumerator, Object, ObjectRepr, ValueKind},
};

use super::{
    Call, flag, given,
    lists::{pick_or, required},
    nothing_to_choose,
};
use crate::expression::{
    compare::SortKey,
    missing,
    weights::{Meter, items, spend},
};

struct Keyed {
    key: SortKey,
    item: Value,
}

type Compare = fn(&SortKey, &SortKey) -> Result<Ordering, Error>;

fn sorted(state: &State, list: Vec<Keyed>, reverse: bool) -> Result<Vec<Keyed>, Error> {
    sorted_with(state, list, reverse, SortKey::compare)
}

/// Stable. If every two neighbours have an order, then so have any two items.
fn sorted_with(state: &State, mut list: Vec<Keyed>, reverse: bool, compare: Compare) -> Result<Vec<Keyed>, Error> {
    spend(state, list.len() * (list.len() + 1).ilog2() as usize)?;
    list.sort_by(|left, right| if reverse { right.key.cmp(&left.key) } else { left.key.cmp(&right.key) });
    list.windows(2).try_for_each(|pair| compare(&pair[0].key, &pair[1].key).map(drop))?;
    Ok(list)
}

/// `attribute` may name several fields, with commas between.
fn keyed(state: &State, list: &Value, attribute: Option<&Value>, ignore_case: bool) -> Result<Vec<Keyed>, Error> {
    let mut meter = Meter::new(state);
    let mut several = Vec::new();
    for name in attribute.and_then(Value::as_str).filter(|names| names.contains(',')).unwrap_or_default().split(',') {
        meter.visit(0).and(meter.make(name.len()))?;
        if !name.trim().is_empty() {
            several.push(Value::from(name.trim()));
        }
    }
    let mut keyed = Vec::new();
    for item in items(state, list)? {
        let mut key = |attribute| SortKey::new(&mut meter, &required(state, &item, attribute)?, ignore_case);
        let key = if several.is_empty() {
            key(attribute)?
        } else {
            SortKey::of_all(several.iter().map(Some).map(key).collect::<Result<_, _>>()?)
        };
        keyed.push(Keyed { key, item });
    }
    Ok(keyed)
}

pub fn sort(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [reverse, case_sensitive, attribute] = call.bind(["reverse", "case_sensitive", "attribute"])?;
    let list = keyed(state, call.value, given(&attribute), !flag(state, &case_sensitive)?)?;
    Ok(sorted(state, list, flag(state, &reverse)?)?.into_iter().map(|keyed| keyed.item).collect())
}

/// `min` and `max`.
pub fn extreme(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [case_sensitive, attribute] = call.bind(["case_sensitive", "attribute"])?;
    // `a | max(b)` would ignore `b`.
    if case_sensitive.as_ref().is_some_and(|flag| flag.kind() != ValueKind::Bool) {
        return Err(call.needs(&format!("a list, as in `[a, b] | {}`", call.name), None));
    }
    let wanted = if call.name == "min" { Ordering::Less } else { Ordering::Greater };
    let mut list = keyed(state, call.value, given(&attribute), !flag(state, &case_sensitive)?)?.into_iter();
    let Some(mut best) = list.next() else { return Ok(nothing_to_choose(state, call.name)) };
    for next in list {
        if next.key.compare(&best.key)? == wanted {
            best = next;
        }
    }
    Ok(best.item)
}

pub fn dictsort(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [case_sensitive, by, reverse] = call.bind(["case_sensitive", "by", "reverse"])?;
    let place = match by.as_ref().map(Value::as_str) {
        None | Some(Some("key")) => 0,
        Some(Some("value")) => 1,
        _ => return Err(call.needs("\"key\" or \"value\" as its `by`", by.as_ref())),
    };
    let pairs = state.apply_filter("items", &call.operands[..1])?;
    let list = keyed(state, &pairs, Some(&Value::from(place)), !flag(state, &case_sensitive)?)?;
    Ok(sorted(state, list, flag(state, &reverse)?)?.into_iter().map(|keyed| keyed.item).collect())
}

/// A pair that also has names for its two parts.
#[derive(Debug)]
struct Group {
    grouper: Value,
    list: Value,
}

impl Object for Group {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match (key.as_usize(), key.as_str()) {
            (Some(0), _) | (_, Some("grouper")) => Some(self.grouper.clone()),
            (Some(1), _) | (_, Some("list")) => Some(self.list.clone()),
            _ => None,
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(2)
    }
}

pub fn groupby(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [attribute, default, case_sensitive] = call.bind(["attribute", "default", "case_sensitive"])?;
    let attribute = attribute.ok_or_else(|| call.needs("the name of a field", None))?;
    let ignore_case = !flag(state, &case_sensitive)?;
    let (mut meter, mut list) = (Meter::new(state), Vec::new());
    for item in items(state, call.value)? {
        let part = pick_or(state, &item, &attribute, &default)?;
        missing::require(state, &part)?;
        // Null has no place among the other groups, so the default stands for it too.
        let part = default.clone().filter(|_| part.is_none()).unwrap_or(part);
        list.push(Keyed { key: SortKey::new(&mut meter, &part, ignore_case)?, item });
    }
    let group = |members: &[Keyed]| {
        let list = members.iter().map(|member| member.item.clone()).collect();
        Value::from_object(Group { grouper: members[0].key.value().clone(), list })
    };
    let list = sorted_with(state, list, false, SortKey::compare_for_grouping)?;
    Ok(list.chunk_by(|left, right| left.key == right.key).map(group).collect())
}
