//! PostgreSQL: any number of nodes, which take turns at writing.

mod connector;
mod conninfo;
mod passfile;
mod settings;
mod signals;
mod tls;
mod verifier;
mod writer;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use deadpool::managed::{self, PoolError};
use ripieno_core::{Code, Error};
use tokio_postgres::{
    Statement,
    types::{ToSql, Type},
};

pub use self::conninfo::is_connection_string;
use self::{connector::Connector, settings::Settings};
use super::{
    Driver, Identity, MIGRATIONS, Store, check_format,
    driver::{Cell, Dialect, Query, ROWS, Row, unreadable},
};

type Pool = managed::Pool<Connector>;
type Object = managed::Object<Connector>;

const APPLICATION: &str = "ripieno";
const CONNECTIONS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(30);
/// A query that is given up sooner than this is taken to be on its way.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);

/// Every query is a look-up by index. Without these, a plan made while a table was small would be kept as it grew.
const SESSION: &str = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off; SET jit = off; \
    SET plan_cache_mode = force_generic_plan; SET default_transaction_isolation = 'read committed'; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub async fn open(url: &str, ca: Option<&Path>) -> Result<Store, Error> {
    let connector = Connector::new(Settings::read(url, ca)?);
    let pool = Pool::builder(connector.clone()).max_size(CONNECTIONS).build().map_err(unreadable)?;
    let reader = Readers(pool);
    migrate(&reader.0).await?;
    let identity = Identity::read(&reader).await?;
    let signals = signals::start(connector, format!("ripieno_{}", identity.name));
    let writer = writer::PostgresWriter::new(reader.0.clone());
    Ok(Store { reader: Arc::new(reader), writer: Box::new(writer), signals: Some(signals), identity })
}

/// Under a lock, as several nodes may start together.
async fn migrate(pool: &Pool) -> Result<(), Error> {
    let client = connect(pool).await?;
    let start = "BEGIN; SET LOCAL client_min_messages = warning; SET LOCAL idle_in_transaction_session_timeout = '10s'; \
                 SELECT pg_advisory_xact_lock(hashtext('ripieno migration'), 0); CREATE TABLE IF NOT EXISTS format (version BIGINT NOT NULL)";
    client.batch_execute(start).await.map_err(failed)?;
    let row = client.query_one("SELECT COALESCE(MAX(version), 0) FROM format", &[]).await.map_err(failed)?;
    let version = row.try_get::<_, i64>(0).map_err(failed)? as usize;
    check_format(version)?;
    if (1..MIGRATIONS.len()).contains(&version) {
        // A node of the older format may be in the middle of a transaction.
        client.batch_execute("SELECT pg_advisory_xact_lock('head'::regclass::oid::bigint)").await.map_err(failed)?;
    }
    for (done, migration) in MIGRATIONS.iter().enumerate().skip(version) {
        let script = [migration.common, migration.postgres].concat();
        client.batch_execute(&format!("{script}; INSERT INTO format VALUES ({})", done + 1)).await.map_err(failed)?;
    }
    run(&client, &Identity::seed()).await?;
    client.batch_execute("COMMIT").await.map_err(failed)
}

/// The server's own message, without its detail, which may quote rows.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(error), _) => error.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn failed(error: tokio_postgres::Error) -> Error {
    Code::Unavailable.error(format!("the database failed: {}", describe(&error)))
}

async fn connect(pool: &Pool) -> Result<Object, Error> {
    within(pool.manager().time_limit(), async {
        pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            error => Code::Unavailable.error(format!("the database failed: {error}")),
        })
    })
    .await
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = |_| Code::Unavailable.error(format!("the database gave no answer in {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

type Parameter<'a> = Box<dyn ToSql + Send + Sync + 'a>;

/// Rows travel as one array a column, so a statement's text and its round trips do not depend on their number.
async fn prepare<'a>(client: &Object, query: &'a Query) -> Result<(Statement, Vec<Parameter<'a>>), Error> {
    let (types, parameters): (Vec<Type>, Vec<Parameter>) = match query.width {
        None => query
            .cells
            .iter()
            .map(|cell| match cell {
                Cell::Int(number) => (Type::INT8, Box::new(number) as Parameter),
                Cell::Text(text) => (Type::TEXT, Box::new(text) as Parameter),
                Cell::Bytes(bytes) => (Type::BYTEA, Box::new(&bytes[..]) as Parameter),
            })
            .unzip(),
        Some(width) => (0..width).map(|column| array(query.cells[column..].iter().step_by(width))).unzip(),
    };
    let arrays: Vec<String> = (1..=types.len()).map(|number| format!("${number}")).collect();
    let sql = query.sql.replace(ROWS, &format!("SELECT * FROM unnest({})", arrays.join(", ")));
    Ok((client.prepare_typed_cached(&sql, &types).await.map_err(failed)?, parameters))
}

fn array<'a>(column: impl Iterator<Item = &'a Cell>) -> (Type, Parameter<'a>) {
    let (mut numbers, mut texts, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
    for cell in column {
        match cell {
            Cell::Int(number) => numbers.push(*number),
            Cell::Text(text) => texts.push(text.as_str()),
            Cell::Bytes(bytes) => blobs.push(&bytes[..]),
        }
    }
    match (numbers.is_empty(), texts.is_empty()) {
        (false, _) => (Type::INT8_ARRAY, Box::new(numbers)),
        (_, false) => (Type::TEXT_ARRAY, Box::new(texts)),
        _ => (Type::BYTEA_ARRAY, Box::new(blobs)),
    }
}

async fn execute(
    client: &Object,
    (statement, parameters): &(Statement, Vec<Parameter<'_>>),
) -> Result<Vec<Row>, Error> {
    let parameters: Vec<&(dyn ToSql + Sync)> = parameters.iter().map(|parameter| &**parameter as _).collect();
    let read = |row: tokio_postgres::Row| {
        let cells = row.columns().iter().enumerate().map(|(index, column)| match *column.type_() {
            Type::INT8 => row.try_get(index).map(Cell::Int),
            Type::BYTEA => row.try_get::<_, Vec<u8>>(index).map(Cell::from),
            _ => row.try_get(index).map(Cell::Text),
        });
        Ok(Row(cells.collect::<Result<Vec<_>, _>>().map_err(unreadable)?.into_iter()))
    };
    client.query(statement, &parameters).await.map_err(failed)?.into_iter().map(read).collect()
}

async fn run(client: &Object, query: &Query) -> Result<Vec<Row>, Error> {
    within(PATIENCE, async { execute(client, &prepare(client, query).await?).await }).await
}

/// A connection for one query, which goes back to the pool only if the next query is safe on it.
struct Loan {
    client: Option<Object>,
    since: Instant,
    succeeded: Option<bool>,
}

impl Drop for Loan {
    /// Callers often give up before [`PATIENCE`] ends, so a connection that hangs would otherwise never be replaced.
    fn drop(&mut self) {
        if !self.succeeded.unwrap_or_else(|| self.since.elapsed() < SUSPECT_AFTER) {
            drop(self.client.take().map(Object::take));
        }
    }
}

async fn read(pool: &Pool, query: &Query) -> Result<Vec<Row>, Error> {
    let client = connect(pool).await?;
    let mut loan = Loan { client: None, since: Instant::now(), succeeded: None };
    let rows = run(loan.client.insert(client), query).await;
    loan.succeeded = Some(rows.is_ok());
    rows
}

struct Readers(Pool);

#[async_trait]
impl Driver for Readers {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn query(&self, query: Query) -> Result<Vec<Row>, Error> {
        read(&self.0, &query).await
    }
}
