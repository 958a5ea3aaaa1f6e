//! Knowledge: the versions of each key, and who owns each space.

use std::{collections::HashMap, time::SystemTime};

use bytes::Bytes;
use ripieno_core::{Error, Json, Name, TaskId, Time};
use ripieno_machine::{
    node::{KnowledgeChanges, PastKey},
    rows::{MemoryRow, SpaceOwner},
    task::Version,
};

use super::{
    Driver,
    driver::{Cell, Query, Row, unreadable},
    index,
};

pub(super) fn queries(changes: &KnowledgeChanges) -> [Query; 6] {
    let versions = changes.versions.iter().map(|row| {
        let (memo, chain) = (&row.memo, (&row.chain).into());
        let body = memo.value.as_ref().map(|value| Bytes::from_owner(value.json())).unwrap_or_default();
        let expires = memo.expires.map_or(0, |time| time.0).into();
        let findings = memo.findings.clone().map(Bytes::from_owner).unwrap_or_default();
        [
            (&memo.space).into(),
            (&memo.key).into(),
            memo.version.into(),
            Cell::json(row),
            body.into(),
            chain,
            expires,
            findings.into(),
            row.position.into(),
        ]
    });
    let deletions = changes.versions.iter().filter(|row| row.memo.value.is_none()).map(|row| (&row.memo).into());
    let cells = |Version { space, key, number, .. }: Version| [(&space).into(), (&key).into(), number.into()];
    let empty = |versions: &str| {
        format!(
            "WITH k (space, name, version) AS ({{rows}}) UPDATE knowledge SET body = substr(body, 1, 0), \
                 findings = substr(body, 1, 0), expires = 0 FROM k \
                 WHERE knowledge.space = k.space AND knowledge.name = k.name AND knowledge.version {versions} k.version \
                 AND length(body) > 0"
        )
    };
    [
        Query::many("INSERT INTO knowledge {rows}", versions),
        Query::many(empty("<"), deletions.map(cells)),
        Query::many(empty("="), changes.erased.iter().cloned().map(cells)),
        Query::many(empty("<="), changes.expired.iter().cloned().map(cells)),
        index::enqueue(changes),
        Query::many(
            "INSERT INTO spaces {rows} ON CONFLICT (id) DO UPDATE SET record = excluded.record",
            changes.spaces.iter().map(|(space, owner)| [space.into(), Cell::json(owner)]),
        ),
    ]
}

/// The row, and its value as far as the query has read it. A version that was emptied reads as a deletion.
fn version(row: &mut Row) -> Result<(MemoryRow, Bytes), Error> {
    let (mut found, body): (MemoryRow, _) = (row.json()?, row.bytes()?);
    found.memo.value.take_if(|_| body.is_empty());
    Ok((unless_expired(found), body))
}

/// A version that has expired reads as a deletion, even before it is emptied.
pub(super) fn unless_expired(mut row: MemoryRow) -> MemoryRow {
    if row.memo.expires.is_some_and(|time| time <= SystemTime::now().into()) {
        row.memo.value = None;
    }
    row
}

fn whole_version(row: &mut Row) -> Result<MemoryRow, Error> {
    let (mut found, body) = version(row)?;
    if let Some(value) = &mut found.memo.value {
        (value.body, found.memo.findings) = (json(body)?, json(row.bytes()?)?);
    }
    Ok(found)
}

/// `None` if the column is empty.
fn json(column: Bytes) -> Result<Option<Json>, Error> {
    let text = String::from_utf8(column.into()).map_err(unreadable)?;
    (!text.is_empty()).then(|| Json::parse(text).map_err(unreadable)).transpose()
}

impl dyn Driver + '_ {
    /// The newest version of each of these keys of these spaces, with its whole value.
    pub async fn knowledge(&self, keys: &[(Name, Name)]) -> Result<Vec<MemoryRow>, Error> {
        let sql = "WITH k (space, name) AS ({rows}) SELECT t.record, t.body, t.findings FROM k CROSS JOIN knowledge t \
             WHERE t.space = k.space AND t.name = k.name AND \
             t.version = (SELECT MAX(version) FROM knowledge WHERE space = t.space AND name = t.name)";
        self.rows(Query::many(sql, keys.iter().map(|(space, key)| [space.into(), key.into()])), whole_version).await
    }

    /// The version that each key had at a position, with its whole value unless that has since been deleted or erased.
    pub async fn past_knowledge(&self, keys: &[PastKey]) -> Result<HashMap<PastKey, MemoryRow>, Error> {
        let sql = "WITH k (space, name, as_of) AS ({rows}) SELECT k.as_of, t.record, t.body, t.findings FROM k \
                   CROSS JOIN knowledge t WHERE t.space = k.space AND t.name = k.name AND t.version = \
                   (SELECT MAX(version) FROM knowledge WHERE space = k.space AND name = k.name AND position <= k.as_of)";
        let cells = keys.iter().map(|((space, key), as_of)| [space.into(), key.into(), (*as_of).into()]);
        let read = |row: &mut Row| {
            let (as_of, found) = (row.int()?, whole_version(row)?);
            Ok((((found.memo.space.clone(), found.memo.key.clone()), as_of), found))
        };
        self.rows(Query::many(sql, cells), read).await
    }

    /// The keys of a space that have been written after a position.
    pub async fn knowledge_written_since(&self, space: &Name, position: i64) -> Result<Vec<Name>, Error> {
        let sql = "SELECT DISTINCT name FROM knowledge WHERE space = $1 AND position > $2";
        self.rows(Query::one(sql, [space.into(), position.into()]), Row::name).await
    }

    /// The keys after `after` that start with `prefix` and have a value, each with the first `bytes` of that. With
    /// `as_of`, they are as they stood at that position.
    pub async fn list_knowledge(
        &self,
        (space, as_of): (&Name, Option<i64>),
        (prefix, after): (&str, &str),
        (limit, bytes): (usize, usize),
    ) -> Result<Vec<(MemoryRow, Bytes)>, Error> {
        let sql = format!(
            "SELECT record, substr(body, 1, CAST(CAST($4 AS BIGINT) AS INTEGER)) FROM knowledge t \
             WHERE space = $1 AND name >= $2 AND name < $5 AND length(body) > 0 AND (expires = 0 OR expires > $6) \
             AND t.version = (SELECT MAX(version) FROM knowledge WHERE space = t.space AND name = t.name{}) \
             ORDER BY name LIMIT $3",
            if as_of.is_some() { " AND position <= $7" } else { "" }
        );
        // No key has a control character, so this is before any key that comes after `after`.
        let first = format!("{after}\u{1}").max(prefix.into());
        let (end, now) = (format!("{prefix}{}", char::MAX), Time::from(SystemTime::now()));
        let mut cells: Vec<Cell> =
            vec![space.into(), first.into(), limit.into(), bytes.into(), end.into(), now.0.into()];
        cells.extend(as_of.map(Cell::from));
        self.rows(Query::one(sql, cells), version).await
    }

    /// The versions of a key after `after`, each with the first `bytes` of its value.
    pub async fn knowledge_history(
        &self,
        (space, key): (&Name, &Name),
        after: i64,
        (limit, bytes): (usize, usize),
    ) -> Result<Vec<(MemoryRow, Bytes)>, Error> {
        let sql = "SELECT record, substr(body, 1, CAST(CAST($5 AS BIGINT) AS INTEGER)) FROM knowledge \
                   WHERE space = $1 AND name = $2 AND version > $3 ORDER BY version LIMIT $4";
        self.rows(Query::one(sql, [space.into(), key.into(), after.into(), limit.into(), bytes.into()]), version).await
    }

    /// The findings of those of these versions that have any.
    pub async fn knowledge_findings(&self, versions: &[Version]) -> Result<HashMap<Version, Option<Json>>, Error> {
        let sql = "WITH k (space, name, version) AS ({rows}) SELECT t.record, t.findings FROM k CROSS JOIN knowledge t \
                   WHERE t.space = k.space AND t.name = k.name AND t.version = k.version AND length(t.findings) > 0";
        let cells = |it: &Version| [(&it.space).into(), (&it.key).into(), it.number.into()];
        let read = |row: &mut Row| Ok((Version::from(&row.json::<MemoryRow>()?.memo), json(row.bytes()?)?));
        self.rows(Query::many(sql, versions.iter().map(cells)), read).await
    }

    /// The versions that these chains wrote and that still have a value, without its content.
    pub async fn knowledge_written_by(&self, chains: &[TaskId]) -> Result<Vec<MemoryRow>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT t.record FROM k CROSS JOIN knowledge t \
                   WHERE t.chain = k.id AND length(t.body) > 0";
        self.rows(Query::many(sql, chains.iter().map(|id| [id.into()])), Row::json).await
    }

    /// The chain that wrote each of these versions, unless it has been emptied.
    pub async fn knowledge_writers(&self, versions: &[Version]) -> Result<HashMap<Version, TaskId>, Error> {
        let sql = "WITH k (space, name, version) AS ({rows}) SELECT t.record FROM k CROSS JOIN knowledge t \
                   WHERE t.space = k.space AND t.name = k.name AND t.version = k.version AND length(t.body) > 0";
        let cells = |it: &Version| [(&it.space).into(), (&it.key).into(), it.number.into()];
        let read = |row: &mut Row| row.json().map(|row: MemoryRow| (Version::from(&row.memo), row.chain));
        self.rows(Query::many(sql, versions.iter().map(cells)), read).await
    }

    /// Versions that have expired and have yet to be emptied, without their content.
    pub async fn expired_knowledge(&self, now: Time, limit: usize) -> Result<Vec<MemoryRow>, Error> {
        let sql = "SELECT record FROM knowledge WHERE expires > 0 AND expires <= $1 ORDER BY expires LIMIT $2";
        self.rows(Query::one(sql, [now.0.into(), limit.into()]), Row::json).await
    }

    pub async fn next_expiry(&self) -> Result<Option<Time>, Error> {
        let query = Query::one("SELECT expires FROM knowledge WHERE expires > 0 ORDER BY expires LIMIT 1", []);
        Ok(self.rows::<_, Vec<_>>(query, Row::int).await?.pop().map(Time))
    }

    /// A space that nobody has written is left out.
    pub async fn space_owners(&self, spaces: &[Name]) -> Result<HashMap<Name, SpaceOwner>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT t.id, t.record FROM k CROSS JOIN spaces t WHERE t.id = k.id";
        self.rows(Query::many(sql, spaces.iter().map(|space| [space.into()])), |row| Ok((row.name()?, row.json()?)))
            .await
    }
}
