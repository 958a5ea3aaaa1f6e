//! The little that a database has to supply.

use std::borrow::Cow;

use async_trait::async_trait;
use bytes::Bytes;
use ripieno_core::{Code, Digest, Error, Name, NodeId, TaskId, Time};
use ripieno_machine::node::StoredClock;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::mpsc;

/// Stands in a query for its rows of arguments, as `VALUES (…), (…)` would.
pub(super) const ROWS: &str = "{rows}";

/// Only the full-text index needs different SQL on each database.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

/// Failures are `Unavailable`, unless stored data cannot be read.
#[async_trait]
pub trait Driver: Send + Sync {
    async fn query(&self, query: Query) -> Result<Vec<Row>, Error>;

    fn dialect(&self) -> Dialect;

    /// A quicker driver, if there is one, for small reads of what has just been committed.
    fn for_recent(&self) -> Option<&dyn Driver> {
        None
    }
}

/// The connection of a node's writer. Between `lock` and its end, queries see a store that nobody else changes.
#[async_trait]
pub trait Writer: Driver {
    /// Starts a transaction and waits to be the only writer.
    async fn lock(&mut self, node: NodeId) -> Result<Locked, Error>;

    /// Runs all of the queries or none, in a number of round trips that does not depend on their rows. On success
    /// they are on disk. On failure they may be.
    async fn commit(&mut self, queries: Vec<Query>) -> Result<(), Error>;

    /// Gives up the transaction, if there is one.
    async fn abandon(&mut self);

    /// Between transactions: rids the database's files of what was deleted, as far as a client can. False if a reader
    /// is in the way.
    async fn scrub(&mut self) -> Result<bool, Error> {
        Ok(true)
    }
}

pub struct Locked {
    pub position: i64,
    pub now: Time,
    /// False once another node has declared this one dead.
    pub alive: bool,
    pub clock: StoredClock,
}

impl Locked {
    /// The row has the head's position, skew and steady time, and how many live nodes have this one's id.
    pub(super) fn read(row: &mut Row, now: impl FnOnce(&mut Row) -> Result<Time, Error>) -> Result<Self, Error> {
        let (position, clock) = (row.int()?, StoredClock { skew: row.int()?, steady: Time(row.int()?) });
        Ok(Self { position, clock, alive: row.int()? == 1, now: now(row)? })
    }
}

/// News between nodes. It may be lost.
#[derive(Debug, PartialEq)]
pub enum Signal {
    Committed,
    Live(String),
}

pub struct Signals {
    pub send: mpsc::Sender<Signal>,
    pub receive: mpsc::Receiver<Signal>,
}

/// SQL that both databases read alike, with `$1`-style parameters or else [`ROWS`].
pub struct Query {
    pub(super) sql: Cow<'static, str>,
    pub(super) cells: Vec<Cell>,
    /// The cells in each row, if the query has [`ROWS`].
    pub(super) width: Option<usize>,
}

impl Query {
    pub(super) fn one(sql: impl Into<Cow<'static, str>>, cells: impl IntoIterator<Item = Cell>) -> Self {
        Self { sql: sql.into(), cells: cells.into_iter().collect(), width: None }
    }

    pub(super) fn many<const WIDTH: usize>(
        sql: impl Into<Cow<'static, str>>,
        rows: impl IntoIterator<Item = [Cell; WIDTH]>,
    ) -> Self {
        Self { sql: sql.into(), cells: Vec::from_iter(rows).into_flattened(), width: Some(WIDTH) }
    }

    pub(super) fn is_void(&self) -> bool {
        self.width.is_some() && self.cells.is_empty()
    }
}

#[derive(Clone, Debug)]
pub enum Cell {
    Int(i64),
    Text(String),
    Bytes(Bytes),
}

impl Cell {
    pub(super) fn json(record: &impl Serialize) -> Self {
        let mut text = Vec::with_capacity(1024);
        serde_json::to_writer(&mut text, record).expect("a record is plain data");
        Self::Text(String::from_utf8(text).expect("JSON is UTF-8"))
    }
}

macro_rules! cells_from {
    ($($source:ty => |$value:ident| $cell:expr),* $(,)?) => {
        $(impl From<$source> for Cell {
            fn from($value: $source) -> Self {
                $cell
            }
        })*
    };
}

cells_from! {
    i64 => |number| Cell::Int(number),
    usize => |number| Cell::Int(number as i64),
    String => |text| Cell::Text(text),
    &str => |text| Cell::Text(text.into()),
    &Name => |name| name.as_str().into(),
    &TaskId => |id| id.as_str().into(),
    Bytes => |bytes| Cell::Bytes(bytes),
    Vec<u8> => |bytes| Cell::Bytes(bytes.into()),
    Digest => |digest| digest.0.to_vec().into(),
}

/// Read from left to right.
pub struct Row(pub(super) std::vec::IntoIter<Cell>);

pub(super) fn unreadable(why: impl std::fmt::Display) -> Error {
    Code::Internal.error(format!("a stored row cannot be read: {why}"))
}

impl Row {
    pub(super) fn int(&mut self) -> Result<i64, Error> {
        if let Some(Cell::Int(number)) = self.0.next() { Ok(number) } else { Err(unreadable("a number is missing")) }
    }

    pub(super) fn bytes(&mut self) -> Result<Bytes, Error> {
        match self.0.next() {
            Some(Cell::Bytes(bytes)) => Ok(bytes),
            Some(Cell::Text(text)) => Ok(text.into()),
            _ => Err(unreadable("a text is missing")),
        }
    }

    pub(super) fn text(&mut self) -> Result<String, Error> {
        String::from_utf8(self.bytes()?.into()).map_err(unreadable)
    }

    pub(super) fn name(&mut self) -> Result<Name, Error> {
        self.text().map(Name::from)
    }

    pub(super) fn task_id(&mut self) -> Result<TaskId, Error> {
        self.name().map(TaskId::trusted)
    }

    /// One of the wrong length reads as zeros, which match nothing, so that an audit can go on to name it.
    pub(super) fn digest(&mut self) -> Result<Digest, Error> {
        Ok(Digest(self.bytes()?.as_ref().try_into().unwrap_or_default()))
    }

    pub(super) fn json<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        serde_json::from_slice(&self.bytes()?).map_err(unreadable)
    }
}

impl dyn Driver + '_ {
    pub(super) async fn rows<T, C: FromIterator<T>>(
        &self,
        query: Query,
        read: impl Fn(&mut Row) -> Result<T, Error>,
    ) -> Result<C, Error> {
        let rows = if query.is_void() { Vec::new() } else { self.query(query).await? };
        rows.into_iter().map(|mut row| read(&mut row)).collect()
    }

    pub(super) async fn query_one(&self, query: Query) -> Result<Row, Error> {
        self.query(query).await?.pop().ok_or_else(|| unreadable("it is missing"))
    }
}
