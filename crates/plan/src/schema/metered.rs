//! Shows JSON to the validator through a meter. The validator cannot be told to stop, so an empty meter unwinds it.

use std::{
    borrow::Cow,
    cell::Cell,
    panic::{self, AssertUnwindSafe},
};

use jsonschema::{
    JsonType,
    json::{self, Array, Node, NodeIdentity, Object},
};
use ripieno_core::{Json, Shape};
use serde_json::{Number, Value};

use super::instance;

/// Each error holds a preview of its instance, and the validator may gather any number of errors.
const MAX_PREVIEWED_VALUES: usize = 100_000;

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
    static PREVIEWED: Cell<usize> = const { Cell::new(0) };
}

struct Empty;

/// `None` if `check` looked at its instance more than `budget` times.
pub fn within<T>(budget: usize, check: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(budget);
    PREVIEWED.set(0);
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

fn give_up() -> ! {
    panic::resume_unwind(Box::new(Empty))
}

pub fn charge(units: usize) {
    LEFT.set(LEFT.get().checked_sub(units).unwrap_or_else(|| give_up()));
}

pub struct Metered;

pub struct Part(Json);

impl Part {
    pub fn of(json: Json) -> Self {
        // A large part keeps its index. Any other is read again whenever it is reached.
        charge(1 + if json.size() < Json::LARGE_BYTES { json.size() / 64 } else { 0 });
        Self(json)
    }

    fn look(&self) -> &Json {
        charge(1);
        &self.0
    }
}

impl Clone for Part {
    fn clone(&self) -> Self {
        Self(self.look().clone())
    }
}

impl json::Json for Metered {
    type Node<'a> = Part;
    type PreparedKey = String;
    type StringBuffer = ();

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), text: &str, f: impl FnOnce(Part) -> T) -> T {
        f(Part::of(Json::of(text)))
    }
}

impl<'a> Node<'a, Metered> for Part {
    type Object = Part;
    type Array = Part;
    type Number = Number;

    fn as_object(&self) -> Option<Part> {
        self.look().is_object().then(|| Part(self.0.clone()))
    }

    fn as_array(&self) -> Option<Part> {
        self.look().is_list().then(|| Part(self.0.clone()))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.look().as_str().inspect(|text| charge(text.len() / 8)).map(|text| text.to_owned().into())
    }

    fn as_number(&self) -> Option<Number> {
        instance::number(self.look())
    }

    fn as_boolean(&self) -> Option<bool> {
        matches!(self.look().text(), "true" | "false").then(|| self.0.is_true())
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        match self.look() {
            json if json.is_object() => JsonType::Object,
            json if json.is_list() => JsonType::Array,
            json if json.is_string() => JsonType::String,
            json => match json.shape() {
                Shape::Null => JsonType::Null,
                Shape::Bool(_) => JsonType::Boolean,
                _ => JsonType::Number,
            },
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        instance::equals(&self.0, expected)
    }

    /// With `equals_value` and `is_unique` done in place, the validator needs this only for its messages.
    fn to_value(&self) -> Cow<'a, Value> {
        let (preview, values) = instance::preview(self.look());
        PREVIEWED.set(PREVIEWED.get() + values);
        if PREVIEWED.get() > MAX_PREVIEWED_VALUES {
            give_up();
        }
        Cow::Owned(preview)
    }

    /// No two values start at the same byte.
    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(self.look().text().as_ptr().addr()))
    }
}

impl<'a> Object<'a, Metered> for Part {
    type Node = Part;
    type MemberName = String;
    type MembersIter = Box<dyn Iterator<Item = (String, Part)>>;

    fn len(&self) -> usize {
        self.0.count().unwrap_or(0)
    }

    fn get(&self, key: &String) -> Option<Part> {
        self.look().field(key).map(Part::of)
    }

    fn members(&self) -> Self::MembersIter {
        Box::new(self.0.clone().into_fields().map(|(key, value)| {
            charge(key.len() / 8);
            (key, Part::of(value))
        }))
    }
}

impl<'a> Array<'a, Metered> for Part {
    type Node = Part;
    type ElementsIter = Box<dyn Iterator<Item = Part>>;

    fn len(&self) -> usize {
        self.0.count().unwrap_or(0)
    }

    fn elements(&self) -> Self::ElementsIter {
        Box::new(self.0.elements().map(Part::of))
    }

    fn is_unique(&self) -> bool {
        instance::is_unique(&self.0)
    }
}
