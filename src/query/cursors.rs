//! Refuses a cursor from a history that a restore has undone, so that nobody reads on from it and skips events.

use ripieno_core::{Code, Error};
use ripieno_machine::log::Cursor;

use super::expiry::expired;
use crate::runtime::Engine;

fn restored() -> Error {
    Code::InvalidArgument.error(
        "the cursor or page token is from after the backup that the store was restored from; start again without one",
    )
}

impl Engine {
    pub async fn cursor_at(&self, position: i64) -> Result<Cursor, Error> {
        let hash = self.store.hash_at(position).await?;
        Ok(hash.map_or(Cursor::unmarked(position), |hash| Cursor::at(position, hash)))
    }

    /// Returns the log's own cursor for that position, which has no mark if its event was pruned.
    pub async fn check_position(&self, cursor: Cursor) -> Result<Cursor, Error> {
        match self.store.hash_at(cursor.position).await? {
            Some(hash) if cursor.fits(hash) => Ok(Cursor::at(cursor.position, hash)),
            None if cursor.position <= self.store.position().await? => Ok(Cursor::unmarked(cursor.position)),
            _ => Err(restored()),
        }
    }

    /// For a watch, which promises every event, and so cannot go on from a cursor that can no longer be checked.
    pub async fn check_cursor(&self, cursor: Cursor) -> Result<Cursor, Error> {
        let own = self.check_position(cursor).await?;
        if cursor.is_marked() && !own.is_marked() { Err(expired()) } else { Ok(own) }
    }
}
