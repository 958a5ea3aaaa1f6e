//! Editing a JSON object while its values keep their exact text.

use indexmap::IndexMap;
use ripieno_core::Json;
use serde::Serialize;

#[derive(Clone, Default)]
pub struct Fields(IndexMap<String, Json>);

impl Fields {
    /// Anything but an object has no fields.
    pub fn of(object: &Json) -> Self {
        Self(object.as_map().cloned().unwrap_or_default())
    }

    /// A null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    /// A null counts as absent, and is removed too.
    pub fn take(&mut self, key: &str) -> Option<Json> {
        self.0.shift_remove(key).filter(|value| !value.is_null())
    }

    pub fn take_text(&mut self, key: &str) -> Option<String> {
        self.take(key)?.as_str().map(str::to_owned)
    }

    pub fn set(&mut self, key: &str, value: impl Serialize) {
        self.0.insert(key.into(), Json::of(&value));
    }

    pub fn set_default(&mut self, key: &str, value: impl Serialize) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    /// Sets a field of the object under `outer`, unless that has it already.
    pub fn set_default_in(&mut self, outer: &str, key: &str, value: impl Serialize) {
        let mut inner = self.get(outer).map(Self::of).unwrap_or_default();
        inner.set_default(key, value);
        self.0.insert(outer.into(), inner.json());
    }

    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.set(key, value);
        self
    }

    /// Adds those of `other` that it does not have.
    pub fn or(mut self, other: Self) -> Self {
        for (key, value) in other.0 {
            self.0.entry(key).or_insert(value);
        }
        self
    }

    pub fn without(mut self, keys: &[&str]) -> Self {
        self.0.retain(|key, _| !keys.contains(&key.as_str()));
        self
    }

    /// Without those that say nothing.
    pub fn without_blanks(mut self) -> Self {
        self.0.retain(|_, value| !matches!(value.text(), "null" | "[]" | "{}"));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn json(&self) -> Json {
        Json::map(self.0.iter().map(|(key, value)| (key.as_str(), value)))
    }
}

/// The string under `key`, or an empty one.
pub fn text<'a>(object: &'a Json, key: &str) -> &'a str {
    object.get(key).and_then(Json::as_str).unwrap_or_default()
}

/// The list under `key`, or an empty one.
pub fn list<'a>(object: &'a Json, key: &str) -> &'a [Json] {
    object.get(key).and_then(Json::as_list).unwrap_or_default()
}
