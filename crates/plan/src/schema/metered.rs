//! Shows JSON to the validator through a meter. The validator cannot be told to stop, so an empty meter unwinds it.

use std::{
    borrow::Cow,
    cell::Cell,
    iter,
    panic::{self, AssertUnwindSafe},
    slice,
};

use jsonschema::{
    JsonType,
    json::{Array, Json, Node, NodeIdentity, Object, SerdeJson},
};
use serde_json::{Map, Number, Value, map};

thread_local!(static LEFT: Cell<usize> = const { Cell::new(usize::MAX) });

struct Empty;

/// `None` if `check` looked at its instance more than `budget` times.
pub fn within<T>(budget: usize, check: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(budget);
    let result = panic::catch_unwind(AssertUnwindSafe(check));
    LEFT.set(usize::MAX);
    result
        .map_err(|cause| {
            if !cause.is::<Empty>() {
                panic::resume_unwind(cause)
            }
        })
        .ok()
}

fn charge(units: usize) {
    LEFT.set(LEFT.get().checked_sub(units).unwrap_or_else(|| panic::resume_unwind(Box::new(Empty))));
}

/// For whatever may copy or compare all of `value`.
fn charge_whole(value: &Value) {
    charge(1 + value.as_str().map_or(0, |text| text.len() / 8));
    value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(Map::values))
        .for_each(charge_whole);
}

pub struct Metered;

pub struct Part<'a, T = Value>(&'a T);

impl<'a> Part<'a> {
    pub fn of(value: &'a Value) -> Self {
        charge(1);
        Self(value)
    }

    fn look(&self) -> &'a Value {
        Self::of(self.0).0
    }
}

impl Clone for Part<'_> {
    fn clone(&self) -> Self {
        Self::of(self.0)
    }
}

impl Json for Metered {
    type Node<'a> = Part<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), text: &str, f: impl FnOnce(Part<'_>) -> T) -> T {
        f(Part::of(&Value::from(text)))
    }
}

impl<'a> Node<'a, Metered> for Part<'a> {
    type Object = Part<'a, Map<String, Value>>;
    type Array = Part<'a, Vec<Value>>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(Part)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look().as_array().map(Part)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.look().as_str().inspect(|text| charge(text.len() / 8)).map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.look())
    }

    fn to_value(&self) -> Cow<'a, Value> {
        charge_whole(self.0);
        Cow::Borrowed(self.0)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.look())
    }
}

type Member<'a> = fn((&'a String, &'a Value)) -> (&'a str, Part<'a>);

impl<'a> Object<'a, Metered> for Part<'a, Map<String, Value>> {
    type Node = Part<'a>;
    type MemberName = &'a str;
    type MembersIter = iter::Map<map::Iter<'a>, Member<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Part<'a>> {
        charge(1);
        self.0.get(key).map(Part)
    }

    fn members(&self) -> Self::MembersIter {
        self.0.iter().map(|(key, value)| {
            charge(key.len() / 8);
            (key, Part::of(value))
        })
    }
}

impl<'a> Array<'a, Metered> for Part<'a, Vec<Value>> {
    type Node = Part<'a>;
    type ElementsIter = iter::Map<slice::Iter<'a, Value>, fn(&'a Value) -> Part<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.0.iter().map(Part::of)
    }
}
