//! Reading the index, and what it has yet to take in.

use std::collections::HashMap;

use ripieno_core::{Error, Name};
use ripieno_machine::rows::MemoryRow;
use ripieno_search::{Probe, Term, TermCounts};

use super::PassageId;
use crate::store::{
    Driver,
    driver::{Dialect, Query, Row},
    knowledge::unless_expired,
};

/// A key that has changed since it was indexed.
#[derive(Clone)]
pub struct StaleKey {
    pub key: Name,
    /// The position of its last change.
    pub latest: i64,
    /// The size of its value.
    pub bytes: usize,
}

pub struct Candidate {
    pub id: i64,
    pub terms: TermCounts,
}

pub struct StoredPassage {
    pub id: i64,
    pub number: usize,
    pub text: String,
    /// The version that it is part of, without the value's content.
    pub row: MemoryRow,
}

pub(super) fn term_counts(row: &mut Row) -> Result<TermCounts, Error> {
    Ok(TermCounts { terms: row.text()?, counts: row.bytes()?.into() })
}

impl dyn Driver + '_ {
    /// The first space after this one that has stale keys.
    pub async fn next_stale_space(&self, after: &Name) -> Result<Option<Name>, Error> {
        let query = Query::one("SELECT space FROM unindexed WHERE space > $1 ORDER BY space LIMIT 1", [after.into()]);
        Ok(self.rows::<_, Vec<_>>(query, Row::name).await?.pop())
    }

    /// Those that have waited longest, among the ones that changed by this position.
    pub async fn stale_keys(&self, space: &Name, position: i64, limit: usize) -> Result<Vec<StaleKey>, Error> {
        let sql = "SELECT name, latest, CAST(COALESCE((SELECT length(body) FROM knowledge k \
                   WHERE k.space = u.space AND k.name = u.name ORDER BY version DESC LIMIT 1), 0) AS BIGINT) \
                   FROM unindexed u WHERE space = $1 AND position <= $2 ORDER BY position LIMIT $3";
        let read = |row: &mut Row| Ok(StaleKey { key: row.name()?, latest: row.int()?, bytes: row.int()? as usize });
        self.rows(Query::one(sql, [space.into(), position.into(), limit.into()]), read).await
    }

    /// The passages of these keys that are in the index, each with how many terms it has.
    pub async fn indexed_passages(&self, space: &Name, keys: &[StaleKey]) -> Result<HashMap<PassageId, usize>, Error> {
        let sql = "WITH k (space, name) AS ({rows}) SELECT p.name, p.version, p.number, CAST(length(p.counts) AS BIGINT) \
                   FROM k CROSS JOIN passages p WHERE p.space = k.space AND p.name = k.name";
        let read = |row: &mut Row| {
            Ok((PassageId { key: row.name()?, version: row.int()?, number: row.int()? as usize }, row.int()? as usize))
        };
        self.rows(Query::many(sql, keys.iter().map(|stale| [space.into(), (&stale.key).into()])), read).await
    }

    /// How many passages hold each term, by its id. A term that none holds is left out.
    pub async fn term_frequencies(&self, terms: &[Term]) -> Result<HashMap<i64, i64>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT t.id, t.count FROM k CROSS JOIN terms t WHERE t.id = k.id";
        self.rows(Query::many(sql, terms.iter().map(|term| [term.id().into()])), |row| Ok((row.int()?, row.int()?)))
            .await
    }

    pub async fn probe(&self, probe: &Probe) -> Result<Vec<Candidate>, Error> {
        let (sql, and, or) = match self.dialect() {
            Dialect::Sqlite => (
                "SELECT p.id, p.terms, p.counts FROM passage_index($1) i CROSS JOIN passages p \
                 WHERE p.id = i.rowid LIMIT $2",
                " AND ",
                " OR ",
            ),
            Dialect::Postgres => ("SELECT id, terms, counts FROM find_passages($1, $2)", " & ", " | "),
        };
        let query = Vec::from_iter(probe.terms.iter().map(Term::as_str)).join(if probe.needs_all { and } else { or });
        let read = |row: &mut Row| Ok(Candidate { id: row.int()?, terms: term_counts(row)? });
        self.rows(Query::one(sql, [query.into(), probe.limit.into()]), read).await
    }

    /// Those of these passages that are in the space, and whose version has not been deleted, erased or expired.
    pub async fn passages(&self, space: &Name, ids: &[i64]) -> Result<Vec<StoredPassage>, Error> {
        let sql = "WITH k (id) AS ({rows}) SELECT p.id, p.number, p.body, t.record FROM k CROSS JOIN passages p \
                   CROSS JOIN knowledge t WHERE p.id = k.id AND t.space = p.space AND t.name = p.name \
                   AND t.version = p.version AND length(t.body) > 0";
        let read = |row: &mut Row| {
            let (id, number, text) = (row.int()?, row.int()? as usize, row.text()?);
            Ok(StoredPassage { id, number, text, row: unless_expired(row.json()?) })
        };
        let mut found: Vec<_> = self.rows(Query::many(sql, ids.iter().map(|&id| [id.into()])), read).await?;
        found.retain(|passage| passage.row.memo.space == *space && passage.row.memo.value.is_some());
        Ok(found)
    }
}
