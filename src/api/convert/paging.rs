//! Lists, a page at a time. A token is the key of the last item that was sent.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use ripieno_core::{Code, Error};
use ripieno_machine::log::Cursor;

/// Under the 4 MB that gRPC's clients take by default.
const PAGE_BYTES: usize = 3 << 20;

pub struct Paging {
    pub size: usize,
    /// Empty for the first page.
    pub after: String,
}

fn damaged() -> Error {
    Code::InvalidArgument.error("the page token is not one that this list gave; start again without one")
}

impl Paging {
    pub fn new(size: u32, token: &str) -> Result<Self, Error> {
        let after = BASE64_URL_SAFE_NO_PAD
            .decode(token)
            .ok()
            .and_then(|key| String::from_utf8(key).ok())
            .filter(|key| !key.contains('\0'));
        Ok(Self { size: if size == 0 { 100 } else { size.min(1000) as usize }, after: after.ok_or_else(damaged)? })
    }

    pub fn number(&self) -> Result<Option<i64>, Error> {
        (!self.after.is_empty())
            .then(|| self.after.parse().ok().filter(|&number| number >= 0).ok_or_else(damaged))
            .transpose()
    }

    /// For a list whose keys are positions in the log.
    pub fn cursor(&self) -> Result<Option<Cursor>, Error> {
        (!self.after.is_empty()).then(|| Cursor::parse(&self.after).ok_or_else(damaged)).transpose()
    }

    pub fn token(key: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(key)
    }

    /// Shortens the page before its content is fetched, so that little is read that `cut` would throw away.
    pub fn fit<T>(&mut self, items: &mut Vec<T>, bytes: impl Fn(&T) -> usize) {
        let mut total = 0;
        let is_over = |item: &T| {
            total += bytes(item);
            total > 2 * PAGE_BYTES
        };
        self.size = items.iter().position(is_over).map_or(self.size, |count| count.clamp(1, self.size));
        items.truncate(self.limit());
    }

    /// How many to fetch, to know whether more follow.
    pub fn limit(&self) -> usize {
        self.size + 1
    }

    /// The page and its token, from items with their keys.
    pub fn cut<T: Message>(&self, items: impl IntoIterator<Item = (String, T)>) -> (Vec<T>, String) {
        let (mut page, mut bytes, mut last) = (Vec::new(), 0, String::new());
        for (key, item) in items {
            bytes += item.encoded_len();
            if page.len() == self.size || (bytes > PAGE_BYTES && !page.is_empty()) {
                return (page, Self::token(&last));
            }
            page.push(item);
            last = key;
        }
        (page, String::new())
    }
}
