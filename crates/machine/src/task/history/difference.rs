//! Where two pieces of JSON differ.

use ripieno_core::{Json, Shape};

const MAX_BYTES: usize = 1000;

/// Each with its JSON Pointer, and what each side has there. Spacing and the order of keys make none.
pub fn differences(old: &Json, new: &Json) -> Vec<(String, Option<Json>, Option<Json>)> {
    let (mut found, mut unread) = (Vec::new(), vec![(String::new(), Some(old), Some(new))]);
    while let Some((path, old, new)) = unread.pop().filter(|_| found.len() < MAX_BYTES) {
        match (old.map(Json::shape), new.map(Json::shape)) {
            _ if old == new => {}
            (Some(Shape::Map(old)), Some(Shape::Map(new))) => {
                let keys = old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))).rev();
                let pointer = |key: &str| format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
                unread.extend(keys.map(|key| (pointer(key), old.get(key), new.get(key))));
            }
            (Some(Shape::List(old)), Some(Shape::List(new))) => {
                let places = (0..old.len().max(new.len())).rev();
                unread.extend(places.map(|place| (format!("{path}/{place}"), old.get(place), new.get(place))));
            }
            (Some(Shape::Text(old)), Some(Shape::Text(new))) if old == new => {}
            _ => found.push((path, old.cloned(), new.cloned())),
        }
    }
    found
}
