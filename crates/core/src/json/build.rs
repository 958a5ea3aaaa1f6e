//! Writes JSON text, with users' values in it as they are.

use std::{io, ops::Range};

use serde::{Serialize, ser::SerializeStruct};

use super::{Json, text::Document};

/// Room for the brackets and small fields that follow a large value, so that they do not cause it to be moved.
const SPARE_BYTES: usize = 1024;

/// Builds a list or an object in one buffer, from values that need not exist at the same time.
pub struct JsonBuilder {
    buffer: Buffer,
    close: u8,
}

impl JsonBuilder {
    /// `capacity` is the expected size in bytes.
    pub fn list(capacity: usize) -> Self {
        Self::new(b'[', b']', capacity)
    }

    pub fn object(capacity: usize) -> Self {
        Self::new(b'{', b'}', capacity)
    }

    fn new(open: u8, close: u8, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.push(open);
        Self { buffer: Buffer(bytes), close }
    }

    /// Adds an element to a list.
    pub fn push(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        if self.buffer.0.len() > 1 {
            self.buffer.0.push(b',');
        }
        self.buffer.value(value);
        self
    }

    /// Adds a field to an object.
    pub fn field(&mut self, key: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        self.push(key).buffer.0.push(b':');
        self.buffer.value(value);
        self
    }

    /// What it would be if it were finished now.
    pub fn size(&self) -> usize {
        self.buffer.0.len() + 1
    }

    /// Takes what has been built. The builder is of no further use.
    pub fn finish(&mut self) -> Json {
        self.buffer.0.push(self.close);
        Buffer(std::mem::take(&mut self.buffer.0)).into_json()
    }
}

/// An object of the server's own making, whose values may be users' exact JSON.
#[macro_export]
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::JsonBuilder::object(128)$(.field($key, &$value))*.finish()
    };
}

struct Buffer(Vec<u8>);

impl Buffer {
    fn value(&mut self, value: &(impl Serialize + ?Sized)) {
        serde_json::to_writer(self, value).expect("the server's own values have string keys");
    }

    fn append(&mut self, bytes: &[u8]) {
        if bytes.len() > self.0.capacity().max(SPARE_BYTES) {
            self.0.reserve_exact(bytes.len() + SPARE_BYTES);
        }
        self.0.extend_from_slice(bytes);
    }

    fn into_json(mut self) -> Json {
        if self.0.capacity() - self.0.len() > SPARE_BYTES.max(self.0.len() / 8) {
            self.0.shrink_to_fit();
        }
        Json::trusted(String::from_utf8(self.0).expect("JSON is written as UTF-8"))
    }

    fn canonical(&mut self, document: &Document, span: Range<usize>) {
        let text = &document.text[span.clone()];
        match text.as_bytes().first() {
            Some(b'"') if text.contains('\\') => match document.string(span) {
                Some(content) => self.value(&content),
                None => self.append(text.as_bytes()),
            },
            Some(b'[') => {
                self.append(b"[");
                for (index, element) in document.spans_inside(span.start).enumerate() {
                    self.append(if index > 0 { b"," } else { b"" });
                    self.canonical(document, element);
                }
                self.append(b"]");
            }
            Some(b'{') => {
                let keys = || document.spans_inside(span.start).step_by(2);
                let mut sorted = Vec::with_capacity(keys().count());
                for key in keys() {
                    let Some(name) = document.string(key.clone()) else { return self.append(text.as_bytes()) };
                    sorted.push((name, std::cmp::Reverse(key.start)));
                }
                // Of a key that occurs twice, the last occurrence counts.
                sorted.sort_unstable();
                sorted.dedup_by(|(name, _), (earlier, _)| name == earlier);
                self.append(b"{");
                for (index, (name, start)) in sorted.iter().enumerate() {
                    self.append(if index > 0 { b"," } else { b"" });
                    self.value(name);
                    self.append(b":");
                    self.canonical(document, document.value_of(start.0));
                }
                self.append(b"}");
            }
            _ => self.append(text.as_bytes()),
        }
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Json {
    /// One of the server's own values.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        let mut buffer = Buffer(Vec::with_capacity(64));
        buffer.value(value);
        buffer.into_json()
    }

    pub fn list<'a>(items: impl IntoIterator<Item = &'a Json>) -> Self {
        let items: Vec<&Json> = items.into_iter().collect();
        let mut list = JsonBuilder::list(2 + items.iter().map(|item| item.size() + 1).sum::<usize>());
        for item in items {
            list.push(item);
        }
        list.finish()
    }

    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, &'a Json)>) -> Self {
        let entries: Vec<_> = entries.into_iter().collect();
        let size: usize = entries.iter().map(|(key, value)| Self::size_of(key) + value.size() + 2).sum();
        let mut object = JsonBuilder::object(2 + size);
        for (key, value) in entries {
            object.field(key, value);
        }
        object.finish()
    }

    /// The size that `Json::of(value)` would have.
    pub fn size_of(value: &(impl Serialize + ?Sized)) -> usize {
        struct Counter(usize);
        impl io::Write for Counter {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0 += bytes.len();
                Ok(bytes.len())
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let mut counter = Counter(0);
        serde_json::to_writer(&mut counter, value).expect("the server's own values have string keys");
        counter.0
    }

    /// The same text for every spelling of a value, as far as spacing, escapes and the order of keys go.
    pub fn canonical(&self) -> Json {
        let mut buffer = Buffer(Vec::with_capacity(self.size()));
        buffer.canonical(&self.0.document, self.0.span.clone());
        buffer.into_json()
    }

    /// An object less the keys whose values are null.
    pub fn without_nulls(&self) -> Json {
        let mut object = JsonBuilder::object(self.size());
        for (key, value) in self.fields().filter(|(_, value)| !value.is_null()) {
            object.field(&key, &value);
        }
        object.finish()
    }
}

/// Writes the text as it is.
impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // This is how a `RawValue` is written. Making one would parse the text again.
        const RAW_VALUE: &str = "$serde_json::private::RawValue";
        let mut raw = serializer.serialize_struct(RAW_VALUE, 1)?;
        raw.serialize_field(RAW_VALUE, self.text())?;
        raw.end()
    }
}
