//! Users' JSON, kept as the text that they sent. It is taken apart only as far as an expression reaches into it.

use std::{
    fmt,
    ops::Range,
    sync::{Arc, LazyLock, OnceLock},
};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

/// Valid JSON text. Cheap to clone, and its parts share its memory.
#[derive(Clone)]
pub struct Json(Arc<Inner>);

struct Inner {
    source: Arc<String>,
    range: Range<usize>,
    hash: OnceLock<[u8; 32]>,
    depth: OnceLock<usize>,
    shape: OnceLock<Shape>,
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
    pub fn parse(text: String) -> Result<Self, serde_json::Error> {
        let range = offsets(&text, serde_json::from_str::<&RawValue>(&text)?.get());
        Ok(Self::slice(Arc::new(text), range))
    }

    /// Text that the caller built from valid pieces.
    pub fn trusted(text: String) -> Self {
        let range = 0..text.len();
        Self::slice(Arc::new(text), range)
    }

    /// One of the server's own values.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self::trusted(serde_json::to_string(value).expect("the server's own values have string keys"))
    }

    pub fn null() -> Self {
        static NULL: LazyLock<Json> = LazyLock::new(|| Json::trusted("null".into()));
        NULL.clone()
    }

    pub fn list<'a>(items: impl IntoIterator<Item = &'a Json>) -> Self {
        let items: Vec<&str> = items.into_iter().map(Json::text).collect();
        Self::trusted(format!("[{}]", items.join(",")))
    }

    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, &'a Json)>) -> Self {
        let mut text = String::from("{");
        for (key, value) in entries {
            text.extend([if text.len() > 1 { "," } else { "" }, Json::of(key).text(), ":", value.text()]);
        }
        text.push('}');
        Self::trusted(text)
    }

    fn slice(source: Arc<String>, range: Range<usize>) -> Self {
        Self(Arc::new(Inner { source, range, hash: OnceLock::new(), depth: OnceLock::new(), shape: OnceLock::new() }))
    }

    pub fn text(&self) -> &str {
        &self.0.source[self.0.range.clone()]
    }

    pub fn size(&self) -> usize {
        self.0.range.len()
    }

    pub fn hash(&self) -> &[u8; 32] {
        self.0.hash.get_or_init(|| Sha256::digest(self.text()).into())
    }

    /// How many lists and objects lie inside one another.
    pub fn depth(&self) -> usize {
        *self.0.depth.get_or_init(|| {
            let (mut depth, mut deepest, mut quoted) = (0, 0, false);
            let mut bytes = self.text().bytes();
            while let Some(byte) = bytes.next() {
                match byte {
                    b'\\' => _ = bytes.next(),
                    b'"' => quoted = !quoted,
                    b'[' | b'{' if !quoted => {
                        depth += 1;
                        deepest = deepest.max(depth);
                    }
                    b']' | b'}' if !quoted => depth -= 1,
                    _ => {}
                }
            }
            deepest
        })
    }

    pub fn shape(&self) -> &Shape {
        self.0.shape.get_or_init(|| self.take_apart().unwrap_or(Shape::Opaque))
    }

    fn take_apart(&self) -> Result<Shape, serde_json::Error> {
        let text = self.text();
        let part = |raw: &RawValue| Self::slice(self.0.source.clone(), offsets(&self.0.source, raw.get()));
        Ok(match text.as_bytes().first() {
            Some(b'n') => Shape::Null,
            Some(b't') => Shape::Bool(true),
            Some(b'f') => Shape::Bool(false),
            Some(b'"') => Shape::Text(serde_json::from_str(text)?),
            Some(b'[') => Shape::List(serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().map(part).collect()),
            Some(b'{') => {
                let entries: IndexMap<String, &RawValue> = serde_json::from_str(text)?;
                Shape::Map(Box::new(entries.into_iter().map(|(key, raw)| (key, part(raw))).collect()))
            }
            _ => Shape::Number,
        })
    }

    pub fn is_null(&self) -> bool {
        self.text() == "null"
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Shape::Text(text) = self.shape() { Some(text) } else { None }
    }

    pub fn is_true(&self) -> bool {
        self.text() == "true"
    }

    /// The same text for every spelling of a value, as far as spacing, escapes and the order of keys go.
    pub fn canonical(&self) -> Json {
        match self.shape() {
            Shape::Text(text) => Json::of(text),
            Shape::List(items) => Json::list(&items.iter().map(Json::canonical).collect::<Vec<_>>()),
            Shape::Map(entries) => {
                let mut entries: Vec<_> =
                    entries.iter().map(|(key, value)| (key.as_str(), value.canonical())).collect();
                entries.sort_by_key(|(key, _)| *key);
                Json::map(entries.iter().map(|(key, value)| (*key, value)))
            }
            _ => self.clone(),
        }
    }

    pub fn as_i64(&self) -> Option<i64> {
        self.text().parse().ok()
    }

    pub fn as_list(&self) -> Option<&[Json]> {
        if let Shape::List(items) = self.shape() { Some(items) } else { None }
    }

    pub fn as_map(&self) -> Option<&IndexMap<String, Json>> {
        if let Shape::Map(entries) = self.shape() { Some(entries) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.as_map()?.get(key)
    }

    /// An object less the keys whose values are null.
    pub fn without_nulls(&self) -> Json {
        let entries = self.as_map().into_iter().flatten().filter(|(_, value)| !value.is_null());
        Json::map(entries.map(|(key, value)| (key.as_str(), value)))
    }

    /// For messages: "a list", "null" and so on.
    pub fn kind(&self) -> &'static str {
        match self.text().as_bytes().first() {
            Some(b'n') => "null",
            Some(b't' | b'f') => "a boolean",
            Some(b'"') => "a string",
            Some(b'[') => "a list",
            Some(b'{') => "an object",
            _ => "a number",
        }
    }
}

/// An object of the server's own making, whose values may be users' exact JSON.
#[macro_export]
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::Json::map([$(($key, &$crate::Json::of(&$value))),*])
    };
}

/// Where `part`, which borrows from `whole`, lies in it.
fn offsets(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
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

/// Writes the text as it is.
impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.text()).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::from),
            r#"[\[\]{}"\\你\x00a]*"#.prop_map(Value::from)
        ];
        leaf.prop_recursive(5, 40, 4, |inner| {
            let map = prop::collection::vec((r#"[a-c"\\]"#, inner.clone()), 0..4).prop_map(Value::from_iter);
            prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), map]
        })
    }

    fn rebuilt(json: &Json) -> (Json, usize) {
        let deepest = |parts: &[(Json, usize)]| 1 + parts.iter().map(|part| part.1).max().unwrap_or(0);
        match json.shape() {
            Shape::List(items) => {
                let parts: Vec<_> = items.iter().map(rebuilt).collect();
                (Json::list(parts.iter().map(|part| &part.0)), deepest(&parts))
            }
            Shape::Map(entries) => {
                let parts: Vec<_> = entries.values().map(rebuilt).collect();
                (Json::map(entries.keys().map(String::as_str).zip(parts.iter().map(|part| &part.0))), deepest(&parts))
            }
            _ => (json.clone(), 0),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded!())]
        #[test]
        fn taking_apart_and_joining_gives_the_same_value_and_depth(value in values()) {
            let json = Json::parse(format!(" {value:#}\n")).unwrap();
            let (again, depth) = rebuilt(&json);
            prop_assert_eq!(again.text(), value.to_string());
            prop_assert_eq!(json.depth(), depth);
        }
    }

    #[test]
    fn parts_keep_digits_that_no_machine_type_holds() {
        let json =
            Json::parse(r#"{"n": 1.10, "big": 1234567890123456789012345678901234567890123, "s": "\ud800"}"#.into())
                .unwrap();
        let parts: Vec<_> = json.as_map().unwrap().values().map(Json::text).collect();
        assert_eq!(parts, ["1.10", "1234567890123456789012345678901234567890123", r#""\ud800""#]);
    }
}
