//! Facts about a database itself, each a row of JSON.

use ripieno_core::Error;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Driver,
    driver::{Cell, Query, Row},
};

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Setting {
    /// The format whose tables are still to be filled.
    Upgrade,
    /// When `db copy` moved this store elsewhere.
    Copied,
    /// The part of the config that all nodes must share.
    Config,
}

impl Setting {
    fn id(self) -> Cell {
        <&str>::from(self).into()
    }

    pub fn put(self, value: &impl Serialize) -> Query {
        let sql = "INSERT INTO settings VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET record = excluded.record";
        Query::one(sql, [self.id(), Cell::json(value)])
    }

    pub fn delete(self) -> Query {
        Query::one("DELETE FROM settings WHERE id = $1", [self.id()])
    }
}

impl dyn Driver + '_ {
    pub async fn setting<T: DeserializeOwned>(&self, setting: Setting) -> Result<Option<T>, Error> {
        let query = Query::one("SELECT record FROM settings WHERE id = $1", [setting.id()]);
        self.rows(query, Row::json).await.map(|mut values: Vec<T>| values.pop())
    }
}
