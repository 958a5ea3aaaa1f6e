//! Users' JSON, kept as the text that they sent and indexed in place.
//!
//! `field`, `element`, `fields`, `elements` and `count` suit values of any size: they cost a fraction of the text in
//! memory. `shape`, `as_list` and `as_map` make a node for every part, and are for values that are known to be small.

mod build;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::{
    borrow::Cow,
    fmt,
    ops::Range,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use indexmap::IndexMap;
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

pub use self::build::JsonBuilder;
use self::{table::Table, text::Document};

/// A smaller list or object is read again each time, which costs less than keeping its table.
const TABLE_BYTES: usize = 128;
/// A part of this size that was asked for by key or index is kept, with its hash, table and decoded text.
const KEPT_BYTES: usize = 1024;
/// What a part that is kept costs, before anything is known of it.
const NODE_BYTES: usize = size_of::<Node>() + size_of::<Kept>() + 2 * size_of::<usize>();

/// Valid JSON text. Cheap to clone, and its parts share its memory.
#[derive(Clone)]
pub struct Json(Arc<Node>);

struct Node {
    document: Arc<Document>,
    span: Range<usize>,
    cache: OnceLock<Box<Cache>>,
}

/// What has been worked out about a value.
#[derive(Default)]
struct Cache {
    hash: OnceLock<[u8; 32]>,
    depth: OnceLock<usize>,
    has_escapes: OnceLock<bool>,
    shape: OnceLock<Shape>,
    table: OnceLock<Box<Table>>,
    parts: OnceLock<Box<Kept>>,
    /// Its share of the document's `cached_bytes`.
    bytes: AtomicUsize,
}

/// A search tree over the bits of parts' offsets. It only grows, so it can lend parts out without a lock.
struct Kept {
    part: Json,
    branches: [OnceLock<Box<Kept>>; 2],
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(cache) = self.cache.get() {
            self.document.cached_bytes.fetch_sub(cache.bytes.load(Relaxed), Relaxed);
        }
    }
}

pub enum Shape {
    Null,
    Bool(bool),
    /// The text is the number: it may not fit any machine type.
    Number,
    Text(Arc<str>),
    List(Vec<Json>),
    Map(Box<IndexMap<String, Json>>),
    /// A string, or an object with a key, that has half a surrogate pair. It can be passed on but not read.
    Opaque,
}

impl Json {
    /// Iteration keeps a part of this size, so that meeting it again costs nothing. A smaller one is read again.
    pub const LARGE_BYTES: usize = 16 << 10;

    pub fn parse(text: String) -> Result<Self, serde_json::Error> {
        let value = serde_json::from_str::<&RawValue>(&text)?.get();
        let start = value.as_ptr().addr() - text.as_ptr().addr();
        let span = start..start + value.len();
        Ok(Self::slice(Arc::new(Document::new(text)), span))
    }

    /// Text that the caller built from valid pieces.
    pub fn trusted(text: String) -> Self {
        let span = 0..text.len();
        Self::slice(Arc::new(Document::new(text)), span)
    }

    pub fn null() -> Self {
        static NULL: LazyLock<Json> = LazyLock::new(|| Json::trusted("null".into()));
        NULL.clone()
    }

    fn slice(document: Arc<Document>, span: Range<usize>) -> Self {
        Self(Arc::new(Node { document, span, cache: OnceLock::new() }))
    }

    fn cache(&self) -> &Cache {
        self.0.cache.get_or_init(|| {
            self.0.document.cached_bytes.fetch_add(size_of::<Cache>(), Relaxed);
            Box::new(Cache { bytes: size_of::<Cache>().into(), ..Cache::default() })
        })
    }

    fn count_cached(&self, bytes: usize) {
        self.cache().bytes.fetch_add(bytes, Relaxed);
        self.0.document.cached_bytes.fetch_add(bytes, Relaxed);
    }

    /// About how many bytes it keeps alive: the whole text that it is a part of, with any index and decoded text.
    /// This grows as the value is read.
    pub fn footprint(&self) -> usize {
        let document = &self.0.document;
        let cached = document.index_bytes() + document.cached_bytes.load(Relaxed);
        size_of::<Node>() + size_of::<Document>() + document.text.capacity() + cached
    }

    /// The same value, copied if it is a small part of a much larger text that it would keep alive.
    pub fn detached(&self) -> Json {
        if self.0.document.text.len() <= 2 * self.size() + KEPT_BYTES {
            return self.clone();
        }
        let copy = Self::trusted(self.text().into());
        if let Some(cache) = self.0.cache.get() {
            cache.hash.get().into_iter().for_each(|hash| _ = copy.cache().hash.set(*hash));
            cache.depth.get().into_iter().for_each(|depth| _ = copy.cache().depth.set(*depth));
        }
        copy
    }

    pub fn text(&self) -> &str {
        &self.0.document.text[self.0.span.clone()]
    }

    pub fn size(&self) -> usize {
        self.0.span.len()
    }

    pub fn hash(&self) -> &[u8; 32] {
        self.cache().hash.get_or_init(|| Sha256::digest(self.text()).into())
    }

    /// How many lists and objects lie inside one another.
    pub fn depth(&self) -> usize {
        if !self.is_list() && !self.is_object() {
            return 0;
        }
        *self.cache().depth.get_or_init(|| text::depth(self.text()))
    }

    fn first_byte(&self) -> u8 {
        self.0.document.text.as_bytes().get(self.0.span.start).copied().unwrap_or_default()
    }

    pub fn is_null(&self) -> bool {
        self.text() == "null"
    }

    pub fn is_true(&self) -> bool {
        self.text() == "true"
    }

    pub fn is_string(&self) -> bool {
        self.first_byte() == b'"'
    }

    pub fn is_list(&self) -> bool {
        self.first_byte() == b'['
    }

    pub fn is_object(&self) -> bool {
        self.first_byte() == b'{'
    }

    /// For messages: "a list", "null" and so on.
    pub fn kind(&self) -> &'static str {
        match self.first_byte() {
            b'n' => "null",
            b't' | b'f' => "a boolean",
            b'"' => "a string",
            b'[' => "a list",
            b'{' => "an object",
            _ => "a number",
        }
    }

    pub fn as_i64(&self) -> Option<i64> {
        self.text().parse().ok()
    }

    pub fn as_str(&self) -> Option<&str> {
        let literal = Some(self.text()).filter(|_| self.is_string())?;
        let search = || literal.contains('\\');
        let has_escapes =
            if self.size() < KEPT_BYTES { search() } else { *self.cache().has_escapes.get_or_init(search) };
        if !has_escapes {
            return literal.get(1..literal.len() - 1);
        }
        if let Shape::Text(text) = self.shape() { Some(text) } else { None }
    }

    fn table(&self) -> Cow<'_, Table> {
        let build = || Table::of(&self.0.document, self.0.span.start);
        if self.size() < TABLE_BYTES || !(self.is_list() || self.is_object()) {
            return Cow::Owned(build());
        }
        Cow::Borrowed(self.cache().table.get_or_init(|| {
            let table = Box::new(build());
            self.count_cached(size_of::<Table>() + table.bytes());
            table
        }))
    }

    fn kept(&self, span: Range<usize>) -> &Json {
        let (mut branch, mut bits) = (&self.cache().parts, span.start);
        loop {
            let kept = branch.get_or_init(|| {
                self.count_cached(NODE_BYTES);
                let part = Self::slice(self.0.document.clone(), span.clone());
                Box::new(Kept { part, branches: Default::default() })
            });
            if kept.part.0.span.start == span.start {
                return &kept.part;
            }
            (branch, bits) = (&kept.branches[bits & 1], bits >> 1);
        }
    }

    fn part(&self, span: Range<usize>, kept_from: usize) -> Json {
        if span.len() >= kept_from { self.kept(span).clone() } else { Self::slice(self.0.document.clone(), span) }
    }

    /// How many elements or distinct keys it has. `None` for other values, and for an object that is [`Shape::Opaque`].
    pub fn count(&self) -> Option<usize> {
        match &*self.table() {
            Table::List(elements) => Some(elements.count),
            Table::Object(fields) => Some(fields.keys.len()),
            Table::None => None,
        }
    }

    pub fn element(&self, index: usize) -> Option<Json> {
        let table = self.is_list().then(|| self.table())?;
        let Table::List(elements) = &*table else { return None };
        elements.find(&self.0.document, index).map(|span| self.part(span, KEPT_BYTES))
    }

    /// None, unless it is a list.
    pub fn elements(&self) -> impl Iterator<Item = Json> + Clone + Send + Sync + use<> {
        let list = self.clone();
        let mut next = self.is_list().then(|| self.0.document.next_start(self.0.span.start + 1));
        std::iter::from_fn(move || {
            let span = next.filter(|&start| start + 1 < list.0.span.end).map(|start| list.0.document.span(start))?;
            next = Some(list.0.document.next_start(span.end));
            Some(list.part(span, Self::LARGE_BYTES))
        })
    }

    fn find(&self, key: &str) -> Option<Range<usize>> {
        if self.is_object() && self.size() < TABLE_BYTES {
            return self.0.document.search(self.0.span.start, key);
        }
        let table = self.is_object().then(|| self.table())?;
        if let Table::Object(fields) = &*table { fields.find(&self.0.document, key) } else { None }
    }

    pub fn field(&self, key: &str) -> Option<Json> {
        self.find(key).map(|span| self.part(span, KEPT_BYTES))
    }

    /// As `field`, but the part is kept for as long as the object is. It is for keys that the server chooses.
    pub fn get(&self, key: &str) -> Option<&Json> {
        match self.0.cache.get().and_then(|cache| cache.shape.get()) {
            Some(Shape::Map(entries)) => entries.get(key),
            _ => self.find(key).map(|span| self.kept(span)),
        }
    }

    /// Each distinct key with its value. None, unless it is an object.
    pub fn fields(&self) -> impl Iterator<Item = (Cow<'_, str>, Json)> {
        let table = if self.is_object() { self.table() } else { Cow::Owned(Table::None) };
        let document = &*self.0.document;
        (0..).map_while(move |place| {
            let Table::Object(fields) = &*table else { return None };
            let start = *fields.keys.get(place)?;
            Some((document.string(document.span(start))?, self.part(document.value_of(start), Self::LARGE_BYTES)))
        })
    }

    /// Where each key starts, for iterators that do not borrow the object.
    fn key_starts(&self) -> impl Iterator<Item = usize> + Send + Sync + use<> {
        let object = if self.is_object() { self.clone() } else { Json::null() };
        let own_table = (object.size() < TABLE_BYTES).then(|| object.table().into_owned());
        let count = if let Some(Table::Object(fields)) = &own_table { Some(fields.keys.len()) } else { object.count() };
        (0..count.unwrap_or(0)).map(move |place| {
            match &*own_table.as_ref().map_or_else(|| object.table(), Cow::Borrowed) {
                Table::Object(fields) => fields.keys[place],
                _ => unreachable!("only an object has keys"),
            }
        })
    }

    /// The keys of `fields`, as JSON strings.
    pub fn keys(&self) -> impl Iterator<Item = Json> + Send + Sync + use<> {
        let object = self.clone();
        self.key_starts().map(move |start| object.part(object.0.document.span(start), KEPT_BYTES))
    }

    pub fn into_fields(self) -> impl Iterator<Item = (String, Json)> {
        self.key_starts().map(move |start| {
            let document = &self.0.document;
            let key = document.string(document.span(start)).unwrap_or_default().into_owned();
            (key, self.part(document.value_of(start), Self::LARGE_BYTES))
        })
    }

    pub fn shape(&self) -> &Shape {
        match self.first_byte() {
            b'n' => &Shape::Null,
            b't' => &Shape::Bool(true),
            b'f' => &Shape::Bool(false),
            b'"' | b'[' | b'{' => self.cache().shape.get_or_init(|| self.take_apart().unwrap_or(Shape::Opaque)),
            _ => &Shape::Number,
        }
    }

    fn take_apart(&self) -> Option<Shape> {
        let document = &self.0.document;
        if self.is_list() {
            let items: Vec<Json> = self.elements().collect();
            self.count_cached(items.len() * NODE_BYTES);
            Some(Shape::List(items))
        } else if self.is_object() {
            let (mut entries, mut spans) = (IndexMap::new(), document.spans_inside(self.0.span.start));
            while let Some((key, value)) = spans.next().zip(spans.next()) {
                self.count_cached(key.len() + size_of::<String>() + NODE_BYTES);
                entries.insert(document.string(key)?.into_owned(), self.part(value, Self::LARGE_BYTES));
            }
            Some(Shape::Map(Box::new(entries)))
        } else {
            let text = document.string(self.0.span.clone())?;
            self.count_cached(text.len());
            Some(Shape::Text(text.into()))
        }
    }

    pub fn as_list(&self) -> Option<&[Json]> {
        if let Shape::List(items) = self.is_list().then(|| self.shape())? { Some(items) } else { None }
    }

    pub fn as_map(&self) -> Option<&IndexMap<String, Json>> {
        if let Shape::Map(entries) = self.is_object().then(|| self.shape())? { Some(entries) } else { None }
    }
}

impl AsRef<[u8]> for Json {
    fn as_ref(&self) -> &[u8] {
        self.text().as_bytes()
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
