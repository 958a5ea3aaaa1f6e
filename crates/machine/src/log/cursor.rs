//! Points in the log as clients hold them: opaque, versioned, and good for one store only.

use ripieno_core::{Code, Error, Name};

#[derive(Clone, Debug)]
pub struct Cursors {
    pub store: Name,
}

impl Cursors {
    pub fn at(&self, position: i64) -> String {
        format!("1.{}.{position:x}", self.store)
    }

    pub fn position(&self, cursor: &str) -> Result<i64, Error> {
        let refuse = |why: &str| Code::InvalidArgument.error(format!("the cursor {why}; watch again without one"));
        let parts = cursor.strip_prefix("1.").and_then(|rest| rest.split_once('.'));
        let (store, position) = parts.ok_or_else(|| refuse("is not one that this server gives"))?;
        if store != self.store {
            return Err(refuse("comes from another store"));
        }
        i64::from_str_radix(position, 16).ok().filter(|&position| position >= 0).ok_or_else(|| refuse("is damaged"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn a_cursor_gives_its_position_back_in_its_own_store_alone(position in 0..i64::MAX, noise in ".*") {
            let (ours, theirs) = (Cursors { store: "ab".into() }, Cursors { store: "cd".into() });
            prop_assert_eq!(ours.position(&ours.at(position)), Ok(position));
            prop_assert!(theirs.position(&ours.at(position)).is_err() && ours.position(&noise).is_err());
        }
    }
}
