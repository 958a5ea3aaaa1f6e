//! The names of the documents within a source, as the fields beside their texts give them.

use std::{cell::RefCell, collections::HashMap};

use indexmap::IndexSet;
use ripieno_core::{Json, shorten};
use ripieno_grounding::sentences;

/// Fields that name a document, and that say where it is kept.
const TITLES: [&str; 6] = ["title", "document", "filename", "file", "name", "key"];
const ADDRESSES: [&str; 5] = ["url", "uri", "path", "source", "id"];
const NAME_BYTES: usize = 300;

pub struct Documents {
    source: Json,
    /// The JSON inside its strings, by their pointers, so that each is parsed once.
    opened: RefCell<HashMap<String, Option<Json>>>,
}

impl Documents {
    pub fn new(source: Json) -> Self {
        Self { source, opened: RefCell::default() }
    }

    /// Of the document that a pointer leads into. The nearest object round it that has a name counts.
    pub fn name(&self, pointer: &str) -> Option<String> {
        let (mut value, mut name, mut passed) = (self.source.clone(), None, 0);
        for step in pointer.split('/').skip(1) {
            value = self.open(&pointer[..passed], value);
            passed += 1 + step.len();
            let key = step.replace("~1", "/").replace("~0", "~");
            // An object may have files by their names, or pages by their addresses.
            let by_key = key.contains(['.', '/']).then(|| shorten(&key, NAME_BYTES).into());
            name = by_key.or_else(|| own_name(&value, Some(&key))).or(name);
            let element = || value.as_list()?.get(key.parse::<usize>().ok()?);
            let Some(inner) = value.get(&key).or_else(element).cloned() else { return name };
            value = inner;
        }
        own_name(&value, None).or(name)
    }

    fn open(&self, pointer: &str, value: Json) -> Json {
        let Some(text) = value.as_str() else { return value };
        let mut opened = self.opened.borrow_mut();
        let inner = opened.entry(pointer.into()).or_insert_with(|| Json::parse(text.into()).ok());
        inner.clone().unwrap_or(value)
    }
}

/// `except` is the field that holds the text itself.
fn own_name(object: &Json, except: Option<&str>) -> Option<String> {
    let field = |field: &&str| {
        let text = object.get(field).filter(|_| except != Some(*field))?.as_str()?.trim();
        let is_short = (1..=NAME_BYTES).contains(&text.len());
        (is_short && (TITLES.contains(field) || sentences(text).next().is_none())).then_some(text)
    };
    let parts: IndexSet<&str> =
        TITLES.iter().find_map(field).into_iter().chain(ADDRESSES.iter().find_map(field)).collect();
    (!parts.is_empty()).then(|| Vec::from_iter(parts).join(", "))
}
