//! Points in the log as clients hold them: opaque, versioned, and good for one history of one store only.

use std::fmt;

use ripieno_core::{Code, Digest, Error, Name};

/// The point after an event.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cursor {
    pub position: i64,
    /// The start of that event's hash. After a restore positions recur, and hashes do not. There is none at the start
    /// of the log, nor in a cursor of format 1.
    mark: Option<u64>,
}

impl Cursor {
    pub fn at(position: i64, hash: Digest) -> Self {
        Self { position, mark: Some(mark(hash)) }
    }

    pub fn unmarked(position: i64) -> Self {
        Self { position, mark: None }
    }

    pub fn is_marked(self) -> bool {
        self.mark.is_some()
    }

    /// Whether it could have come from a log that has this hash at its position.
    pub fn fits(self, hash: Digest) -> bool {
        self.mark.is_none_or(|own| own == mark(hash))
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (position, mark) = match text.split_once('.') {
            Some((position, mark)) => (position, Some(u64::from_str_radix(mark, 16).ok()?)),
            None => (text, None),
        };
        Some(Self { position: position.parse().ok().filter(|&position| position >= 0)?, mark })
    }
}

fn mark(hash: Digest) -> u64 {
    hash.0[..8].iter().fold(0, |mark, &byte| mark << 8 | u64::from(byte))
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.position)?;
        self.mark.map_or(Ok(()), |mark| write!(f, ".{mark:x}"))
    }
}

/// Writes and reads the cursors of one store.
#[derive(Clone, Debug)]
pub struct Cursors {
    pub store: Name,
}

impl Cursors {
    pub fn write(&self, cursor: Cursor) -> String {
        format!("2.{}.{cursor}", self.store)
    }

    pub fn read(&self, text: &str) -> Result<Cursor, Error> {
        let refuse = |why: &str| Code::InvalidArgument.error(format!("the cursor {why}; watch again without one"));
        let parts = text.split_once('.').and_then(|(format, rest)| Some((format, rest.split_once('.')?)));
        let Some((format @ ("1" | "2"), (store, point))) = parts else {
            return Err(refuse("is not one that this server gives"));
        };
        if store != self.store {
            return Err(refuse("comes from another store"));
        }
        let cursor = match format {
            "1" => i64::from_str_radix(point, 16).ok().filter(|&position| position >= 0).map(Cursor::unmarked),
            _ => Cursor::parse(point),
        };
        cursor.ok_or_else(|| refuse("is damaged"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn a_cursor_is_read_back_in_its_own_store_and_fits_its_own_event_alone(position in 0..i64::MAX, noise in ".*") {
            let (ours, theirs) = (Cursors { store: "ab".into() }, Cursors { store: "cd".into() });
            let (hash, other) = (Digest::of(&[noise.as_bytes()]), Digest::of(&[noise.as_bytes(), b"!"]));
            let cursor = Cursor::at(position, hash);
            prop_assert_eq!(ours.read(&ours.write(cursor)), Ok(cursor));
            prop_assert!(cursor.fits(hash) && !cursor.fits(other));
            prop_assert!(theirs.read(&ours.write(cursor)).is_err() && ours.read(&noise).is_err());
            prop_assert_eq!(ours.read(&format!("1.ab.{position:x}")), Ok(Cursor::unmarked(position)));
        }
    }
}
