//! What is kept, and how it is read and written. It decides nothing.
//!
//! Every query is written once, for both databases. A database supplies only a [`Driver`], which runs a query,
//! and a [`Writer`], which takes the log's lock and commits.

mod batch;
mod collaboration;
mod content;
mod conversations;
mod copy;
mod driver;
mod encoding;
pub mod endings;
mod files;
mod hashes;
mod index;
mod knowledge;
mod plans;
mod postgres;
mod reads;
mod removal;
mod settings;
mod snapshots;
mod spending;
mod sqlite;
mod triggers;
mod upgrade;

use std::{path::PathBuf, sync::Arc};

use ripieno_core::{Code, Error, Name};

use self::driver::Query;
pub use batch::{Writes, set_clock};
pub use collaboration::announce_at;
pub use content::{Encoder, Upload};
pub use conversations::OwnTask;
pub use copy::{copy, reclaim};
pub use driver::{Driver, Locked, Signal, Signals, Writer};
pub use encoding::Encoded;
pub use files::{FileChange, FileRow, Gift, Holder, PIECE_BYTES, Piece, PieceEnd};
pub use index::{Finished, IndexChange, NewPassage, PassageId, StaleKey};
pub use reads::TaskFilter;
pub use settings::Setting;
pub use snapshots::Snapshot;
pub use spending::SpendingFilter;
pub use sqlite::backup;

/// In order. The format's version is their number.
const MIGRATIONS: &[Migration] = &[
    Migration { common: include_str!("migrations/1.sql"), sqlite: "", postgres: "" },
    Migration {
        common: include_str!("migrations/2.sql"),
        sqlite: include_str!("migrations/sqlite/2.sql"),
        postgres: include_str!("migrations/postgres/2.sql"),
    },
];

/// A script for both databases, and then one for each.
struct Migration {
    common: &'static str,
    sqlite: &'static str,
    postgres: &'static str,
}

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    /// `url` is a connection string in either of libpq's forms. It may hold a password, so it is never shown.
    Postgres {
        url: String,
        ca: Option<PathBuf>,
    },
}

impl Location {
    pub fn parse(text: &str, ca: Option<PathBuf>) -> Result<Self, Error> {
        let is_postgres = postgres::is_connection_string(text)?;
        Ok(if is_postgres { Self::Postgres { url: text.into(), ca } } else { Self::Sqlite(text.into()) })
    }
}

/// An open store, at the newest format.
pub struct Store {
    pub reader: Arc<dyn Driver>,
    pub writer: Box<dyn Writer>,
    /// The line to other nodes. `None` if the store admits only this one.
    pub signals: Option<Signals>,
    pub identity: Identity,
}

#[derive(Clone)]
pub struct Identity {
    /// Tells this store's cursors from any other's.
    pub name: Name,
    /// Signs attempts' keys.
    pub secret: Vec<u8>,
}

impl Identity {
    /// SQL that gives a new store its identity, and leaves an old one alone.
    fn seed() -> Query {
        let sql = "INSERT INTO head (store, secret, position) SELECT $1, $2, 0 WHERE NOT EXISTS (SELECT 1 FROM head)";
        Query::one(sql, [hex::encode(rand::random::<[u8; 6]>()).into(), rand::random::<[u8; 32]>().to_vec().into()])
    }

    async fn read(driver: &dyn Driver) -> Result<Self, Error> {
        let mut row = driver.query_one(Query::one("SELECT store, secret FROM head", [])).await?;
        Ok(Self { name: row.name()?, secret: row.bytes()?.into() })
    }
}

impl Store {
    /// Refuses a store that `db copy` has moved elsewhere.
    pub async fn open(location: &Location) -> Result<Self, Error> {
        let mut store = Self::connect(location).await?;
        copy::require_not_copied(&*store.reader).await?;
        upgrade::finish(&mut *store.writer).await?;
        Ok(store)
    }

    async fn connect(location: &Location) -> Result<Self, Error> {
        match location {
            Location::Sqlite(path) => sqlite::open(path).await,
            Location::Postgres { url, ca } => postgres::open(url, ca.as_deref()).await,
        }
    }
}

fn check_format(version: usize) -> Result<(), Error> {
    if version > MIGRATIONS.len() {
        let message = format!(
            "the store has format {version}, which is newer than this ripieno knows ({}); upgrade ripieno",
            MIGRATIONS.len()
        );
        return Err(Code::FailedPrecondition.error(message));
    }
    Ok(())
}

#[cfg(test)]
mod suite;
