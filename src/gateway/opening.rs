//! Tells a stream of events from a whole reply by its first bytes, as providers send either under any content type.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The first bytes of a body, less any white space and byte order marks. Empty if it has no others.
pub async fn read_opening<E>(body: &mut (impl Stream<Item = Result<Bytes, E>> + Unpin)) -> Result<Bytes, E> {
    let mut opening = Vec::new();
    while let Some(chunk) = body.try_next().await? {
        opening.extend_from_slice(&chunk);
        let mut rest = opening.trim_ascii_start();
        while let Some(after) = rest.strip_prefix(BYTE_ORDER_MARK) {
            rest = after.trim_ascii_start();
        }
        opening.drain(..opening.len() - rest.len());
        if !BYTE_ORDER_MARK.starts_with(&opening) {
            break;
        }
    }
    Ok(opening.into())
}

pub fn is_json(opening: &[u8]) -> bool {
    matches!(opening.first(), Some(b'{' | b'['))
}
