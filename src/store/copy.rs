//! Moves a SQLite store into an empty PostgreSQL one, row for row, so that hashes, cursors and keys all still hold.

use std::time::SystemTime;

use ripieno_core::{Code, Error, NodeId, Time};

use super::{
    Driver, Location, Setting, Store,
    driver::{Cell, Query},
};

const TABLES: &[&str] = &[
    "head",
    "events",
    "payloads",
    "tasks",
    "chains",
    "accounts",
    "holds",
    "keys",
    "nodes",
    "plans",
    "triggers",
    "subscriptions",
    "endings",
    "approvals",
    "cache",
    "knowledge",
    "passages",
    "terms",
    "unindexed",
    "removals",
    "checkpoints",
    "spaces",
    "queues",
    "subjects",
    "copies",
    "spending",
    "chunks",
    "files",
    "file_uploads",
    "uploads",
];
const PAGE_BYTES: i64 = 32 << 20;

/// Returns the number of events. It is one transaction, so a copy that fails leaves the target empty.
pub async fn copy(source: &Location, target: &Location) -> Result<i64, Error> {
    match (source, target) {
        (Location::Sqlite(path), Location::Postgres { .. }) => require_file(path)?,
        _ => {
            return Err(
                Code::InvalidArgument.error("the source must be a SQLite file, and the target a postgres:// URL")
            );
        }
    }
    // Opening the source locks it, so no server can change it meanwhile.
    let (mut source, mut target) = (Store::open(source).await?, Store::open(target).await?);
    let position = target.writer.lock(NodeId(0)).await?.position;
    let (from, to): (&dyn Driver, &dyn Driver) = (&*source.writer, &*target.writer);
    if position > 0 || !to.nodes().await?.is_empty() {
        return Err(Code::FailedPrecondition
            .error("the target is not empty: a server has already used it; copy into a new database"));
    }
    to.query(Query::one("DELETE FROM head", [])).await?;
    for &table in TABLES {
        let size = if matches!(table, "payloads" | "chunks" | "plans" | "knowledge") { "length(body)" } else { "0" };
        let mut after = i64::MIN;
        loop {
            let sql = format!("SELECT rowid, {size} FROM {table} WHERE rowid > $1 ORDER BY rowid LIMIT 2000");
            let sizes: Vec<(i64, i64)> =
                from.rows(Query::one(sql, [after.into()]), |row| Ok((row.int()?, row.int()?))).await?;
            let mut room = PAGE_BYTES;
            let page = sizes.iter().take_while(|(_, size)| {
                let fits = room > 0;
                room -= size;
                fits
            });
            let Some(&(last, _)) = page.last() else { break };
            let sql = format!("SELECT * FROM {table} WHERE rowid > $1 AND rowid <= $2");
            let rows = from.query(Query::one(sql, [after.into(), last.into()])).await?;
            let width = rows.first().map(|row| row.0.len());
            let cells: Vec<Cell> = rows.into_iter().flat_map(|row| row.0).collect();
            to.query(Query { sql: format!("INSERT INTO {table} {{rows}}").into(), cells, width }).await?;
            after = last;
        }
    }
    let events = from.position().await?;
    // The source is marked first, so that no crash leaves two stores that would run the same tasks.
    source.writer.lock(NodeId(0)).await?;
    source.writer.commit(vec![Setting::Copied.put(&Time::from(SystemTime::now()))]).await?;
    target.writer.commit(Vec::new()).await.map_err(|error| {
        let advice = "if the target is empty, run `ripieno db reclaim` on the source and copy again";
        error.code.error(format!("{error}; {advice}"))
    })?;
    Ok(events)
}

pub(super) async fn require_not_copied(db: &dyn Driver) -> Result<(), Error> {
    let Some(time) = db.setting::<Time>(Setting::Copied).await? else { return Ok(()) };
    Err(Code::FailedPrecondition.error(format!(
        "this store was moved to PostgreSQL by `db copy` on {}, and serving both would run the same tasks twice; \
         use the copy, or run `ripieno db reclaim` if the copy will never be served again",
        time.date()
    )))
}

/// Lets the source of a copy be served again. Returns whether it was one.
pub async fn reclaim(location: &Location) -> Result<bool, Error> {
    if let Location::Sqlite(path) = location {
        require_file(path)?;
    }
    let mut store = Store::connect(location).await?;
    let was_copied = store.reader.setting::<Time>(Setting::Copied).await?.is_some();
    store.writer.lock(NodeId(0)).await?;
    store.writer.commit(vec![Setting::Copied.delete()]).await.map(|()| was_copied)
}

fn require_file(path: &std::path::Path) -> Result<(), Error> {
    let missing = || Code::InvalidArgument.error(format!("there is no store at {}", path.display()));
    path.is_file().then_some(()).ok_or_else(missing)
}
