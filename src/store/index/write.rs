//! Changing the index. Any change may be made twice, late, or by two nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ripieno_core::{Error, Name};
use ripieno_machine::node::KnowledgeChanges;
use ripieno_search::{TermCounts, Vocabulary};

use super::read::term_counts;
use crate::store::{
    Driver,
    driver::{Dialect, Query, Row},
};

/// A passage within its space.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PassageId {
    pub key: Name,
    pub version: i64,
    pub number: usize,
}

pub struct NewPassage {
    pub id: PassageId,
    pub text: String,
    pub terms: TermCounts,
    /// The position of the key's last change, when its value was read.
    pub latest: i64,
}

/// What one commit does to the index of a space.
#[derive(Default)]
pub struct IndexChange {
    pub space: Name,
    pub vocabulary: Vocabulary,
    pub added: Vec<NewPassage>,
    pub removed: Vec<PassageId>,
    pub finished: Vec<Finished>,
}

/// A key whose changes up to `latest` are in the index, once it has no passage of a version before `oldest_kept`.
pub struct Finished {
    pub key: Name,
    pub latest: i64,
    pub oldest_kept: i64,
}

/// For the batch that makes these changes, before it moves the log's head.
pub fn enqueue(changes: &KnowledgeChanges) -> Query {
    let written = changes.versions.iter().map(|row| (&row.memo.space, &row.memo.key));
    let emptied = changes.erased.iter().chain(&changes.expired).map(|version| (&version.space, &version.key));
    Query::many(
        "WITH k (space, name) AS ({rows}) INSERT INTO unindexed SELECT space, name, position, position \
         FROM k CROSS JOIN head WHERE true ON CONFLICT (space, name) DO UPDATE SET latest = excluded.latest",
        BTreeSet::from_iter(written.chain(emptied)).into_iter().map(|(space, key)| [space.into(), key.into()]),
    )
}

impl dyn Driver + '_ {
    /// Under the lock. Returns the rest of the transaction.
    pub async fn change_index(&self, change: IndexChange) -> Result<Vec<Query>, Error> {
        let IndexChange { space, vocabulary, added, removed, finished } = change;
        let sql = "DELETE FROM passages WHERE (space, name, version, number) IN ({rows}) \
                   RETURNING terms, counts";
        let cells = |id: &PassageId| [(&space).into(), (&id.key).into(), id.version.into(), id.number.into()];
        let added = self.add_passages(&space, added).await?;
        let removed: Vec<_> = self.rows(Query::many(sql, removed.iter().map(cells)), term_counts).await?;

        let mut counts: BTreeMap<i64, i64> = BTreeMap::new();
        let (passages, words) = (vocabulary.passages_term(), vocabulary.words_term());
        for (terms, sign) in added.iter().map(|terms| (terms, 1)).chain(removed.iter().map(|terms| (terms, -1))) {
            for (term, count) in terms.iter().map(|term| (term, 1)).chain([(passages, 1), (words, terms.words())]) {
                *counts.entry(term.id()).or_default() += sign * count;
            }
        }
        counts.retain(|_, count| *count != 0);
        let finish = |statement: &str, condition: &str| {
            let sql = format!(
                "WITH k (space, name, latest, version) AS ({{rows}}) {statement} \
                 AND NOT EXISTS (SELECT 1 FROM passages p WHERE p.space = k.space AND p.name = k.name \
                 AND p.version < k.version) {condition}"
            );
            let cells = |it: &Finished| [(&space).into(), (&it.key).into(), it.latest.into(), it.oldest_kept.into()];
            Query::many(sql, finished.iter().map(cells))
        };
        let queries = [
            Query::many(
                "INSERT INTO terms {rows} ON CONFLICT (id) DO UPDATE SET count = terms.count + excluded.count",
                counts.iter().map(|(&id, &count)| [id.into(), count.into()]),
            ),
            Query::many(
                "DELETE FROM terms WHERE id IN ({rows}) AND count <= 0",
                counts.iter().filter(|(_, count)| **count < 0).map(|(&id, _)| [id.into()]),
            ),
            finish(
                "DELETE FROM unindexed WHERE (space, name) IN (SELECT k.space, k.name FROM k CROSS JOIN unindexed u \
                 WHERE u.space = k.space AND u.name = k.name AND u.latest = k.latest",
                ")",
            ),
            // These have changed again meanwhile.
            finish(
                "UPDATE unindexed SET position = k.latest + 1 FROM k \
                 WHERE unindexed.space = k.space AND unindexed.name = k.name",
                "AND unindexed.position + 0 <= k.latest",
            ),
        ];
        Ok(queries.into_iter().filter(|query| !query.is_void()).collect())
    }

    /// Returns the terms of those that were added. It leaves out any that is there already, or whose key somebody else
    /// has finished since, as nothing would remove that passage again.
    async fn add_passages(&self, space: &Name, mut passages: Vec<NewPassage>) -> Result<Vec<TermCounts>, Error> {
        let sql = "WITH k (space, name) AS ({rows}) SELECT u.name, u.position FROM k CROSS JOIN unindexed u \
                   WHERE u.space = k.space AND u.name = k.name";
        let keys = BTreeSet::from_iter(passages.iter().map(|passage| &passage.id.key));
        let query = Query::many(sql, keys.into_iter().map(|key| [space.into(), key.into()]));
        let stale_since: HashMap<Name, i64> = self.rows(query, |row| Ok((row.name()?, row.int()?))).await?;
        passages.retain(|passage| stale_since.get(&passage.id.key).is_some_and(|&since| since <= passage.latest));
        if passages.is_empty() {
            return Ok(Vec::new());
        }
        let first = self.query_one(Query::one("SELECT COALESCE(MAX(id), 0) + 1 FROM passages", [])).await?.int()?;
        let rows = (first..).zip(&passages).map(|(row_id, NewPassage { id, text, terms, .. })| {
            [
                row_id.into(),
                space.into(),
                (&id.key).into(),
                id.version.into(),
                id.number.into(),
                terms.counts.clone().into(),
                terms.terms.as_str().into(),
                text.as_bytes().to_vec().into(),
            ]
        });
        let query = Query::many("INSERT INTO passages {rows} ON CONFLICT DO NOTHING RETURNING id", rows);
        let added: HashSet<i64> = self.rows(query, Row::int).await?;
        if self.dialect() == Dialect::Sqlite {
            // FTS5 writes a segment for each statement, so a trigger would make one for each passage.
            let sql = "INSERT INTO passage_index (rowid, terms) SELECT id, terms FROM passages WHERE id >= $1";
            self.query(Query::one(sql, [first.into()])).await?;
        }
        Ok((first..).zip(passages).filter(|(id, _)| added.contains(id)).map(|(_, passage)| passage.terms).collect())
    }
}
