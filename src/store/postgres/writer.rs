//! Taking turns at the log's head.
//!
//! The lock is advisory, keyed by the `head` table. Unlike a row lock it writes nothing, and `pg_blocking_pids` names
//! its holder to every waiter, not only to the first.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream::FuturesOrdered};
use ripieno_core::{Code, Error, NodeId, Time};

use super::{APPLICATION, Object, PATIENCE, Pool, connect, execute, failed, prepare, read, run, within};
use crate::store::{
    Driver, Locked, Writer,
    driver::{Dialect, Query, Row, unreadable},
};

/// How long a node may sit on the lock without doing anything.
const FROZEN_AFTER: Duration = Duration::from_secs(5);

pub struct PostgresWriter {
    pool: Pool,
    /// With its backend's process id.
    connection: Option<(Object, i64)>,
    /// The file of the `head` table, which a restore replaces even if it leaves the connection open.
    head_file: Option<i64>,
}

impl PostgresWriter {
    pub fn new(pool: Pool) -> Self {
        Self { pool, connection: None, head_file: None }
    }

    /// A connection that was lost is not replaced until `abandon`: the database may have been restored meanwhile, so
    /// its node has to start afresh.
    async fn connect_once(&mut self) -> Result<(), Error> {
        if self.connection.is_none() {
            let client = connect(&self.pool).await?;
            let pid = run(&client, &Query::one("SELECT pg_backend_pid()::bigint", [])).await?.pop();
            self.connection = Some((client, pid.ok_or_else(|| unreadable("no process id"))?.int()?));
        }
        Ok(())
    }

    fn connection(&self) -> Result<&(Object, i64), Error> {
        self.connection.as_ref().ok_or_else(|| Code::Unavailable.error("the database failed: the connection was lost"))
    }

    /// Sends all the queries before it reads any answer. After a failure PostgreSQL refuses the rest, `COMMIT` too.
    async fn pipeline(&self, queries: &[Query]) -> Result<Vec<Row>, Error> {
        let (client, _) = self.connection()?;
        let mut prepared = Vec::new();
        for query in queries {
            prepared.push(prepare(client, query).await?);
        }
        let answers: FuturesOrdered<_> = prepared.iter().map(|query| execute(client, query)).collect();
        answers.boxed().try_concat().await
    }

    /// Runs for as long as this node waits. No timeout of PostgreSQL's own frees the locks of a client that is frozen
    /// in the middle of sending a statement. A holder that is itself waiting for the database is spared.
    async fn evict_frozen_holders(&self, pid: i64) {
        let sql = "SELECT pid::bigint FROM pg_stat_activity \
                   WHERE CASE WHEN pid = ANY (pg_blocking_pids($1::integer)) AND split_part(application_name, ' ', 1) = $2 AND wait_event_type = 'Client' \
                   AND state_change < clock_timestamp() - $3 * interval '1 second' THEN pg_terminate_backend(pid) END";
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let query = Query::one(sql, [pid.into(), APPLICATION.into(), (FROZEN_AFTER.as_secs() as i64).into()]);
            match read(&self.pool, &query).await {
                Ok(evicted) if evicted.is_empty() => {}
                Ok(_) => tracing::warn!("ended the session of a node that froze while it held the log's lock"),
                Err(error) => tracing::warn!("cannot look for a frozen node: {error}"),
            }
        }
    }
}

#[async_trait]
impl Driver for PostgresWriter {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn query(&self, query: Query) -> Result<Vec<Row>, Error> {
        match &self.connection {
            Some((client, _)) => run(client, &query).await,
            None => read(&self.pool, &query).await,
        }
    }
}

#[async_trait]
impl Writer for PostgresWriter {
    async fn lock(&mut self, node: NodeId) -> Result<Locked, Error> {
        self.connect_once().await?;
        // The read is a statement of its own, so that its snapshot is taken once the lock is held.
        let queries = [
            Query::one("BEGIN", []),
            Query::one("SELECT pg_advisory_xact_lock('head'::regclass::oid::bigint)::text", []),
            Query::one(
                "SELECT position, skew, steady, (SELECT count(*) FROM nodes WHERE id = $1 AND heartbeat >= 0), (extract(epoch FROM clock_timestamp()) * 1000)::bigint, pg_relation_filenode('head')::bigint FROM head",
                [node.0.into()],
            ),
        ];
        let pid = self.connection()?.1;
        let mut rows = tokio::select! {
            rows = within(PATIENCE, self.pipeline(&queries)) => rows?,
            () = self.evict_frozen_holders(pid) => Vec::new(),
        };
        let mut row = rows.pop().ok_or_else(|| unreadable("the head is missing"))?;
        let (locked, file) = (Locked::read(&mut row, |row| row.int().map(Time))?, row.int()?);
        if *self.head_file.get_or_insert(file) != file {
            return Err(Code::Unavailable.error("the database's tables were replaced, as by a restore"));
        }
        Ok(locked)
    }

    async fn commit(&mut self, mut queries: Vec<Query>) -> Result<(), Error> {
        // In a transaction that has failed, COMMIT would report success and roll back. Any other statement would not.
        if queries.is_empty() {
            queries.push(Query::one("SELECT 1::bigint", []));
        }
        queries.push(Query::one("COMMIT", []));
        within(PATIENCE, self.pipeline(&queries)).await.map(drop)
    }

    async fn abandon(&mut self) {
        self.head_file = None;
        if let Some((client, _)) = self.connection.take() {
            // Its state is unknown, so it is closed and not reused. That also ends the transaction.
            _ = within(Duration::from_secs(1), async { client.batch_execute("ROLLBACK").await.map_err(failed) }).await;
            drop(Object::take(client));
        }
        // What broke it may have left the idle ones hanging too, and each would take `PATIENCE` to find out.
        self.pool.retain(|_, _| false);
    }
}
