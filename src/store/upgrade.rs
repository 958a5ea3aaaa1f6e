//! Fills the tables of format 2 from what format 1 stored. It is one transaction, so a crash only repeats it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ripieno_core::{Error, Json, Name, NodeId, Payload, TaskId};
use ripieno_machine::{
    log::Record,
    node::Batch,
    rows::{CopyKind, MemoryRow, Role, SpaceOwner, SpaceWriter},
    task::{Event, EventData, Outcome, Version},
};

use super::{
    Driver, Encoder, Setting, Writer, Writes,
    driver::{Query, Row},
    reads::record,
};

const PAGE: usize = 2048;

pub async fn finish(writer: &mut dyn Writer) -> Result<(), Error> {
    if (writer as &dyn Driver).setting::<u32>(Setting::Upgrade).await?.is_none() {
        return Ok(());
    }
    writer.lock(NodeId(0)).await?;
    let db: &dyn Driver = writer;
    // Another node may have done it while this one waited for the lock.
    if db.setting::<u32>(Setting::Upgrade).await?.is_some() {
        sum_spending(db).await?;
        index_knowledge(db).await?;
        index_copies(db).await?;
    }
    writer.commit(vec![Setting::Upgrade.delete()]).await
}

async fn write(db: &dyn Driver, batch: &Batch) -> Result<(), Error> {
    for query in Writes::of(batch, &Encoder::default()).queries {
        db.query(query).await?;
    }
    Ok(())
}

/// Sums the model calls that the log still has.
async fn sum_spending(db: &dyn Driver) -> Result<(), Error> {
    let mut after = 0i64;
    loop {
        let sql = "SELECT position, chain, sequence, type, agent, owner, body, hash FROM events \
                   WHERE position > $1 AND type = 'call.ended' ORDER BY position LIMIT $2";
        let records: Vec<Record> = db.rows(Query::one(sql, [after.into(), PAGE.into()]), record).await?;
        let Some(last) = records.last() else { return Ok(()) };
        after = last.position;
        let chains: BTreeSet<&TaskId> = records.iter().map(|record| &record.chain).collect();
        let tasks = db.tasks(&chains.into_iter().cloned().collect::<Vec<_>>()).await?;
        let mut batch = Batch::default();
        for record in &records {
            let task = match tasks.get(&record.chain) {
                Some(Ok(task)) => Some(&task.summary.submission),
                None if !record.chain.is_task() => None,
                // It was pruned, and its events are yet to be swept.
                _ => continue,
            };
            // `audit verify` reports an event that cannot be read.
            if let Ok(event) = record.event() {
                batch.spending.add(&event, &record.owner, task);
            }
        }
        write(db, &batch).await?;
    }
}

/// Gives each version its chain and each space its owner, and empties the versions of deleted keys.
async fn index_knowledge(db: &dyn Driver) -> Result<(), Error> {
    // For each space, when each key first wrote to it. `None` stands for tasks that have been pruned.
    let mut first_writes: HashMap<Name, HashMap<Option<Name>, i64>> = HashMap::new();
    let (mut space, mut key, mut version) = (Name::default(), Name::default(), 0i64);
    loop {
        let sql = "SELECT record FROM knowledge WHERE (space, name, version) > ($1, $2, $3) \
                   ORDER BY space, name, version LIMIT $4";
        let query = Query::one(sql, [(&space).into(), (&key).into(), version.into(), PAGE.into()]);
        let rows: Vec<MemoryRow> = db.rows(query, Row::json).await?;
        let Some(last) = rows.last() else { break };
        (space, key, version) = (last.memo.space.clone(), last.memo.key.clone(), last.memo.version);
        let tasks = db.tasks(&rows.iter().map(|row| row.chain.clone()).collect::<Vec<_>>()).await?;
        for MemoryRow { memo, chain, time, .. } in &rows {
            let writer = match tasks.get(chain) {
                Some(Ok(task)) => Some(task.summary.submission.owner.clone()),
                _ => memo.writer.strip_prefix("@key:").map(Name::new),
            };
            let first = first_writes.entry(memo.space.clone()).or_default().entry(writer).or_insert(time.0);
            *first = time.0.min(*first);
        }
        let sql = "WITH k (space, name, version, chain) AS ({rows}) UPDATE knowledge SET chain = k.chain FROM k \
                   WHERE knowledge.space = k.space AND knowledge.name = k.name AND knowledge.version = k.version";
        let chains = rows.iter().map(|MemoryRow { memo, chain, .. }| {
            [(&memo.space).into(), (&memo.key).into(), memo.version.into(), chain.into()]
        });
        db.query(Query::many(sql, chains)).await?;
    }
    let sql = "UPDATE knowledge SET body = substr(body, 1, 0) WHERE length(body) > 0 AND EXISTS (SELECT 1 FROM knowledge d \
               WHERE d.space = knowledge.space AND d.name = knowledge.name AND d.version > knowledge.version AND length(d.body) = 0)";
    db.query(Query::one(sql, [])).await?;

    let mut batch = Batch::default();
    for (space, writers) in first_writes {
        let mut writers = Vec::from_iter(writers);
        writers.sort_by_key(|(_, time)| *time);
        let mut owner = None;
        for (writer, _) in writers {
            owner = Some(match writer {
                Some(key) => {
                    let keys = db.keys(std::slice::from_ref(&key)).await?;
                    let is_client = keys.get(&key).is_some_and(|key| key.role == Role::Client);
                    let writer = if is_client { SpaceWriter::Client(&key) } else { SpaceWriter::Admin };
                    SpaceOwner::after_write(owner.as_ref(), writer)
                }
                None => owner.unwrap_or(SpaceOwner::StoredPlans),
            });
        }
        batch.knowledge.spaces.extend(owner.map(|owner| (space, owner)));
    }
    write(db, &batch).await
}

/// Finds the forks, replays, cache hits and reads of knowledge in the log.
async fn index_copies(db: &dyn Driver) -> Result<(), Error> {
    let mut after = 0i64;
    loop {
        let sql = "SELECT position, chain, sequence, type, agent, owner, body, hash FROM events WHERE position > $1 \
                   ORDER BY position LIMIT $2";
        let records: Vec<_> = db.rows(Query::one(sql, [after.into(), PAGE.into()]), record).await?;
        let Some(last) = records.last() else { return Ok(()) };
        after = last.position;
        let mut batch = Batch::default();
        let mut readers: BTreeMap<Version, Vec<TaskId>> = BTreeMap::new();
        for record in records {
            // `audit verify` reports an event that cannot be read.
            let Ok(event) = record.event() else { continue };
            for version in event.knowledge_read() {
                readers.entry(version).or_default().push(record.chain.clone());
            }
            let Some((payload, fields)) = naming_source(&event) else { continue };
            let Some(json) = db.payload(&record.chain, payload.digest).await? else { continue };
            for (field, kind) in fields {
                if let Some(source) = json.get(field).and_then(Json::as_str) {
                    batch.removals.copied(&TaskId::trusted(source), &record.chain, *kind);
                }
            }
        }
        for (Version { space, key, number, .. }, readers) in readers {
            for (row, _) in db.knowledge_history((&space, &key), number - 1, (1, 1)).await? {
                for reader in &readers {
                    batch.removals.copied(&row.chain, reader, CopyKind::Knowledge);
                }
            }
        }
        write(db, &batch).await?;
    }
}

/// The payload in which format 1 names the task that content came from, and the fields that may do so.
fn naming_source(event: &Event) -> Option<(&Payload, &'static [(&'static str, CopyKind)])> {
    match &event.data {
        EventData::Submitted(submission) if submission.inheritance.is_some() => {
            Some((submission.metadata.as_ref()?, &[("fork_of", CopyKind::Fork), ("replay_of", CopyKind::Replay)]))
        }
        EventData::Ended { outcome: Outcome::Succeeded(answer), .. } if event.part.ends_with("cache lookup") => {
            Some((answer, &[("task_id", CopyKind::Cache)]))
        }
        _ => None,
    }
}
