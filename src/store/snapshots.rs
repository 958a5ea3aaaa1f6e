//! The newest snapshot of each long task that is open. The log alone can always rebuild it.

use std::io::{BufReader, BufWriter};

use bytes::Bytes;
use ripieno_core::{Code, Error, TaskId};
use ripieno_machine::task::Task;

use super::{Driver, driver::Query};

pub struct Snapshot {
    pub chain: TaskId,
    /// Of the last event that it has.
    pub position: i64,
    body: Bytes,
}

impl Snapshot {
    pub fn of(task: &Task, position: i64) -> Result<Self, Error> {
        let write = || {
            let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
            encoder.include_checksum(true)?;
            let mut out = BufWriter::new(encoder);
            task.write_snapshot(&mut out)?;
            out.into_inner()?.finish()
        };
        let body = write().map_err(|error| Code::Internal.error(format!("cannot make a snapshot: {error}")))?;
        Ok(Self { chain: task.id.clone(), position, body: body.into() })
    }

    /// `None` if it is damaged, or of another version.
    pub fn task(&self) -> Option<Task> {
        let open = || zstd::Decoder::with_buffer(&self.body[..]).ok();
        // The checksum comes last, and nothing may be believed before it.
        std::io::copy(&mut open()?, &mut std::io::sink()).ok()?;
        Task::read_snapshot(BufReader::new(open()?))
    }

    /// It does nothing if the task has been erased or pruned meanwhile.
    pub fn put(self) -> Query {
        let sql = "INSERT INTO snapshots SELECT $1, $2, $3 WHERE NOT EXISTS (SELECT 1 FROM removals WHERE id = $1) \
                   ON CONFLICT (chain) DO UPDATE SET position = excluded.position, body = excluded.body";
        Query::one(sql, [(&self.chain).into(), self.position.into(), self.body.into()])
    }
}

pub(super) fn delete<'a>(chains: impl Iterator<Item = &'a TaskId>) -> Query {
    let sql = "DELETE FROM snapshots WHERE chain IN ({rows})";
    Query::many(sql, chains.map(|id| [id.into()]))
}

impl dyn Driver + '_ {
    pub async fn snapshot(&self, chain: &TaskId) -> Result<Option<Snapshot>, Error> {
        let query = Query::one("SELECT position, body FROM snapshots WHERE chain = $1", [chain.into()]);
        let found =
            self.rows(query, |row| Ok(Snapshot { chain: chain.clone(), position: row.int()?, body: row.bytes()? }));
        found.await.map(|mut found: Vec<_>| found.pop())
    }
}
