//! SQLite: one server a file, in WAL mode, with every commit synced.

mod vfs;

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use ripieno_core::{Code, Error, NodeId};
use rusqlite::{
    Connection, OpenFlags, ToSql,
    config::DbConfig,
    params_from_iter,
    types::{ToSqlOutput, ValueRef},
};
use rusqlite_migration::{M, Migrations};
use tokio::sync::Semaphore;

use super::{
    Driver, Identity, Locked, MIGRATIONS, Store, Writer, check_format,
    driver::{Cell, Dialect, Query, ROWS, Row},
};

const READERS: usize = 4;
/// Nothing is committed meanwhile.
const WAIT_FOR_READERS: Duration = Duration::from_millis(100);
/// rusqlite's default.
const WAIT_FOR_WRITERS: Duration = Duration::from_secs(5);

pub async fn open(path: &Path) -> Result<Store, Error> {
    let (writer, path) = open_writer(path).map_err(|error| error.within(path.display()))?;
    let pool = Arc::new(ReaderPool { path, idle: Mutex::default() });
    let reader = Readers(InlineReaders { pool, turns: Arc::new(Semaphore::new(READERS)) });
    let identity = Identity::read(&writer).await?;
    Ok(Store { reader: Arc::new(reader), writer: Box::new(writer), signals: None, identity })
}

fn open_writer(path: &Path) -> Result<(SqliteWriter, PathBuf), Error> {
    // The file holds users' content and the secret behind attempts' keys.
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true).create(true);
    if !path.exists() {
        options.open(path).map_err(failed)?;
    }
    let path = fs::canonicalize(path).map_err(failed)?;
    let lock = options.open(path.with_added_extension("lock")).map_err(failed)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Code::FailedPrecondition
            .error("another ripieno server is using this file; for several nodes, use PostgreSQL"),
        TryLockError::Error(error) => failed(error),
    })?;

    let mut connection =
        Connection::open_with_flags_and_vfs(&path, OpenFlags::default(), vfs::name()).map_err(failed)?;
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)?;
    check_format(format as usize)?;
    // `secure_delete` is always on, as a row that is updated or moved would otherwise leave a copy behind.
    let settings = "PRAGMA secure_delete = ON; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; \
                    PRAGMA cache_size = -16000; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432";
    connection.execute_batch(settings).map_err(failed)?;
    keep_statements(&connection)?;
    if format == 1 {
        rewrite_pages(&connection, &path);
    }
    let scripts: Vec<String> = MIGRATIONS
        .iter()
        .map(|migration| [migration.common, migration.sqlite].concat())
        .map(|sql| sql.replace("BIGINT", "INTEGER").replace("BYTEA", "BLOB").replace(" COLLATE \"C\"", ""))
        .collect();
    Migrations::new(scripts.iter().map(|sql| M::up(sql)).collect()).to_latest(&mut connection).map_err(failed)?;
    run(&connection, &Identity::seed())?;
    Ok((SqliteWriter { connection: Mutex::new(connection), _lock: lock }, path))
}

/// Format 1 was written without [`vfs`], so its pages may hold stray copies of rows, which no erasure would reach. This
/// takes room on the disk, and a store has to open even without that.
fn rewrite_pages(connection: &Connection, path: &Path) {
    tracing::info!("rewriting the store for its upgrade");
    // The system's temporary folder may be small, or in memory.
    let beside = path.parent().and_then(Path::to_str).unwrap_or_default();
    let vacuum = connection.pragma_update(None, "temp_store_directory", beside);
    if let Err(error) = vacuum.and_then(|()| connection.execute_batch("VACUUM")) {
        tracing::warn!(
            "cannot rewrite the store ({error}), so erased text may remain in it until you run VACUUM on it"
        );
    }
    _ = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
}

/// Writes a consistent copy of a store, which may be in use.
pub fn backup(source: &Path, target: &Path) -> Result<(), Error> {
    let name = target.to_str().ok_or_else(|| Code::InvalidArgument.error("the backup's path is not UTF-8"))?;
    let connection =
        open_reader(source).map_err(|error| Code::InvalidArgument.error(error.message).within(source.display()))?;
    // Made here, so that an existing file is refused and the copy is as private as the store.
    let file = File::create_new(target).map_err(|error| Code::InvalidArgument.error(format!("{name}: {error}")))?;
    let copied = (fs::metadata(source).and_then(|source| file.set_permissions(source.permissions())).map_err(failed))
        .and_then(|()| connection.execute("VACUUM INTO ?1", [name]).map_err(failed))
        .and_then(|_| file.sync_all().map_err(failed));
    copied.inspect_err(|_| _ = fs::remove_file(target))
}

fn open_reader(path: &Path) -> Result<Connection, Error> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // A backup is written through its source's VFS.
    let connection = Connection::open_with_flags_and_vfs(path, flags, vfs::name()).map_err(failed)?;
    keep_statements(&connection).map(|()| connection)
}

/// Otherwise SQLite plans a statement again whenever a limit or a range is bound to it.
fn keep_statements(connection: &Connection) -> Result<(), Error> {
    connection.set_prepared_statement_cache_capacity(64);
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).map(drop).map_err(failed)
}

fn failed(error: impl std::fmt::Display) -> Error {
    Code::Unavailable.error(format!("the database failed: {error}"))
}

impl ToSql for Cell {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Cell::Int(number) => ValueRef::Integer(*number),
            Cell::Text(text) => ValueRef::Text(text.as_bytes()),
            Cell::Bytes(bytes) => ValueRef::Blob(bytes),
        }))
    }
}

/// A query with rows runs once for each, as there are no round trips to save.
fn run(connection: &Connection, query: &Query) -> Result<Vec<Row>, Error> {
    let sql = match query.width {
        Some(width) => {
            let row = format!("(?{})", ",?".repeat(width - 1));
            // For `IN`, SQLite would make and free a temporary table each time.
            query.sql.replace("IN ({rows})", &format!("= {row}")).replace(ROWS, &format!("VALUES {row}"))
        }
        None => query.sql.replace('$', "?"),
    };
    let mut statement = connection.prepare_cached(&sql).map_err(failed)?;
    let columns = statement.column_count();
    let mut found = Vec::new();
    let mut once = |cells: &[Cell]| -> rusqlite::Result<()> {
        let mut rows = statement.query(params_from_iter(cells))?;
        while let Some(row) = rows.next()? {
            let cell = |column| match row.get_ref_unwrap(column) {
                ValueRef::Integer(number) => Cell::Int(number),
                ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into()),
                value => value.as_bytes().unwrap_or_default().to_vec().into(),
            };
            found.push(Row((0..columns).map(cell).collect::<Vec<_>>().into_iter()));
        }
        Ok(())
    };
    match query.width {
        Some(width) => query.cells.chunks(width).try_for_each(once),
        None => once(&query.cells),
    }
    .map_err(failed)?;
    Ok(found)
}

/// Its calls block. The writer has a thread of its own, and saves a hand-over on every commit that way.
struct SqliteWriter {
    connection: Mutex<Connection>,
    _lock: File,
}

impl SqliteWriter {
    fn run(&self, query: &Query) -> Result<Vec<Row>, Error> {
        run(&self.connection.lock().unwrap_or_else(PoisonError::into_inner), query)
    }
}

#[async_trait]
impl Driver for SqliteWriter {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn query(&self, query: Query) -> Result<Vec<Row>, Error> {
        self.run(&query)
    }
}

#[async_trait]
impl Writer for SqliteWriter {
    async fn lock(&mut self, node: NodeId) -> Result<Locked, Error> {
        self.run(&Query::one("BEGIN IMMEDIATE", []))?;
        let query = Query::one(
            "SELECT position, skew, steady, EXISTS (SELECT 1 FROM nodes WHERE id = $1 AND heartbeat >= 0) FROM head",
            [node.0.into()],
        );
        let mut row = (self as &dyn Driver).query_one(query).await?;
        Locked::read(&mut row, |_| Ok(SystemTime::now().into()))
    }

    async fn commit(&mut self, queries: Vec<Query>) -> Result<(), Error> {
        queries.iter().chain([&Query::one("COMMIT", [])]).try_for_each(|query| self.run(query).map(drop))
    }

    async fn abandon(&mut self) {
        // It fails if SQLite has already rolled back.
        _ = self.run(&Query::one("ROLLBACK", []));
    }

    /// Old versions of pages lie in the WAL until it is emptied. Cached pages could bring back what `vfs` has cleared.
    async fn scrub(&mut self) -> Result<bool, Error> {
        let connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        connection.busy_timeout(WAIT_FOR_READERS).map_err(failed)?;
        let is_busy = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        connection.execute_batch("PRAGMA shrink_memory").map_err(failed)?;
        connection.busy_timeout(WAIT_FOR_WRITERS).and(is_busy).map(|is_busy| !is_busy).map_err(failed)
    }
}

/// Its calls block.
struct ReaderPool {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl ReaderPool {
    fn take_idle(&self) -> Option<Connection> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop()
    }

    fn read(&self, query: &Query) -> Result<Vec<Row>, Error> {
        let connection = self.take_idle().map_or_else(|| open_reader(&self.path), Ok)?;
        // One snapshot for all of the query's rows, which is also quicker than one each.
        let is_several = query.width.is_some_and(|width| query.cells.len() > width);
        let say = |sql| if is_several { run(&connection, &Query::one(sql, [])).map(drop) } else { Ok(()) };
        // After a failure the connection is dropped, and its snapshot with it.
        say("BEGIN")?;
        let rows = run(&connection, query)?;
        say("COMMIT")?;
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(connection);
        Ok(rows)
    }
}

/// Reads on the caller's thread. What has just been written is in the system's cache, and reading it takes less time
/// than two hand-overs between threads.
struct InlineReaders {
    pool: Arc<ReaderPool>,
    turns: Arc<Semaphore>,
}

#[async_trait]
impl Driver for InlineReaders {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn query(&self, query: Query) -> Result<Vec<Row>, Error> {
        let _turn = self.turns.acquire().await.map_err(failed)?;
        self.pool.read(&query)
    }
}

struct Readers(InlineReaders);

#[async_trait]
impl Driver for Readers {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn query(&self, query: Query) -> Result<Vec<Row>, Error> {
        let (turn, pool) = (self.0.turns.clone().acquire_owned().await.map_err(failed)?, self.0.pool.clone());
        let read = move || {
            let _turn = turn;
            pool.read(&query)
        };
        tokio::task::spawn_blocking(read).await.map_err(failed)?
    }

    fn for_recent(&self) -> Option<&dyn Driver> {
        Some(&self.0)
    }
}
