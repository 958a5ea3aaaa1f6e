//! A request's place in its journal, from a field or from headers.

use axum::http::HeaderMap;
use percent_encoding::percent_decode_str;
use ripieno_core::{Code, Error};
use ripieno_machine::task::JournalPlace;

use crate::proto;

const MAX_KEY_BYTES: usize = 1 << 10;
const MAX_SCOPE_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 64;

fn decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(Into::into)
}

pub fn place(place: Option<proto::JournalPlace>) -> Result<JournalPlace, Error> {
    let proto::JournalPlace { scope, key, occurrence } = place.unwrap_or_default();
    if key.len() > MAX_KEY_BYTES {
        let why = format!("a key or a step's name is {} bytes, over the limit of {MAX_KEY_BYTES}", key.len());
        return Err(Code::LimitExceeded.error(why));
    }
    if scope.len() > MAX_SCOPE_BYTES || scope.split('/').count() > MAX_DEPTH {
        let why = format!("steps can be nested {MAX_DEPTH} deep, with {MAX_SCOPE_BYTES} bytes of names");
        return Err(Code::LimitExceeded.error(why));
    }
    let piece = |piece: &str| piece.rsplit_once('#').and_then(|(name, nth)| Some((decode(name)?, nth.parse().ok()?)));
    let scope = scope.split_terminator('/').map(piece).collect::<Option<_>>();
    let wrong =
        || Code::InvalidArgument.error("a scope is NAME#NUMBER, with the name percent-encoded, or several joined by /");
    Ok(JournalPlace { scope: scope.ok_or_else(wrong)?, key, occurrence })
}

pub fn place_in_headers(headers: &HeaderMap) -> Result<JournalPlace, Error> {
    fn read<T>(headers: &HeaderMap, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Error> {
        let wrong = || Code::InvalidArgument.error(format!("the header {name} cannot be read"));
        headers
            .get(name)
            .map(|value| str::from_utf8(value.as_bytes()).ok().and_then(&parse).ok_or_else(wrong))
            .transpose()
    }
    place(Some(proto::JournalPlace {
        scope: read(headers, "ripieno-scope", |scope| Some(scope.into()))?.unwrap_or_default(),
        key: read(headers, "ripieno-key", decode)?.unwrap_or_default(),
        occurrence: read(headers, "ripieno-occurrence", |number| number.parse().ok())?,
    }))
}
