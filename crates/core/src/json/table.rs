//! Where the elements of one list, or the fields of one object, are in their document.

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
};

use hashbrown::HashTable;

use super::text::Document;

/// An element is found by reading no further than this from a checkpoint.
const CHECKPOINT_BYTES: usize = 64;
/// Up to so many keys, of up to so many bytes, are compared one by one.
const FEW_KEYS: usize = 8;
const SHORT_KEY_BYTES: usize = 64;

#[derive(Clone)]
pub enum Table {
    List(Elements),
    Object(Fields),
    /// Any other value, or an object with half a surrogate pair in a key.
    None,
}

impl Table {
    pub fn of(document: &Document, start: usize) -> Self {
        match document.text.as_bytes().get(start) {
            Some(b'[') => Self::List(Elements::of(document, start)),
            Some(b'{') => Fields::of(document, start).map_or(Self::None, Self::Object),
            _ => Self::None,
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::List(elements) => size_of_val(&*elements.checkpoints),
            Self::Object(fields) => size_of_val(&*fields.keys) + fields.places.allocation_size(),
            Self::None => 0,
        }
    }
}

#[derive(Clone)]
pub struct Elements {
    pub count: usize,
    checkpoints: Box<[Checkpoint]>,
}

#[derive(Clone)]
struct Checkpoint {
    index: usize,
    start: usize,
}

impl Elements {
    fn of(document: &Document, start: usize) -> Self {
        let (mut count, mut checkpoints, mut due) = (0, Vec::new(), 0);
        for Range { start, .. } in document.spans_inside(start) {
            if start >= due {
                checkpoints.push(Checkpoint { index: count, start });
                due = start + CHECKPOINT_BYTES;
            }
            count += 1;
        }
        Self { count, checkpoints: checkpoints.into() }
    }

    pub fn find(&self, document: &Document, index: usize) -> Option<Range<usize>> {
        let before = self.checkpoints.partition_point(|checkpoint| checkpoint.index <= index).checked_sub(1)?;
        let checkpoint = &self.checkpoints[before];
        document.spans_from(checkpoint.start).nth(index - checkpoint.index)
    }
}

/// A key that occurs twice has the place of its first occurrence, and the value of its last.
#[derive(Clone, Default)]
pub struct Fields {
    /// Where each key starts.
    pub keys: Vec<usize>,
    /// Places in `keys`, by hash. Empty while they are few and short.
    places: HashTable<u32>,
    hasher: RandomState,
}

impl Fields {
    fn of(document: &Document, start: usize) -> Option<Self> {
        let spans = || document.spans_inside(start).step_by(2);
        let (count, longest) = spans().fold((0, 0), |(count, longest), span| (count + 1, span.len().max(longest)));
        let is_hashed = count > FEW_KEYS || longest > SHORT_KEY_BYTES;
        let places = HashTable::with_capacity(if is_hashed { count } else { 0 });
        let mut fields = Self { keys: Vec::with_capacity(count), places, ..Self::default() };
        for span in spans() {
            let (start, key) = (span.start, document.string(span)?);
            if let Some(place) = fields.place(document, &key) {
                fields.keys[place] = start;
                continue;
            }
            let Self { keys, places, hasher } = &mut fields;
            if is_hashed {
                let rehash = |&place: &u32| {
                    hasher.hash_one(&*document.string(document.span(keys[place as usize])).unwrap_or_default())
                };
                places.insert_unique(hasher.hash_one(&*key), u32::try_from(keys.len()).ok()?, rehash);
            }
            keys.push(start);
        }
        Some(fields)
    }

    fn place(&self, document: &Document, key: &str) -> Option<usize> {
        let is_at = |place: usize| {
            let span = document.span(self.keys[place]);
            // An escape is longer than what it stands for, by six times at most.
            (key.len()..=6 * key.len()).contains(&(span.len() - 2)) && document.string(span).is_some_and(|it| it == key)
        };
        if self.places.is_empty() {
            return (0..self.keys.len()).find(|&place| is_at(place));
        }
        self.places.find(self.hasher.hash_one(key), |&place| is_at(place as usize)).map(|&place| place as usize)
    }

    pub fn find(&self, document: &Document, key: &str) -> Option<Range<usize>> {
        self.place(document, key).map(|place| document.value_of(self.keys[place]))
    }
}
