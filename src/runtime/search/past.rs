//! Searching and listing a space for an isolated task, which sees it as it stood earlier.
//!
//! The index has only the newest versions. It answers for the keys that have not changed since, and the others, which
//! are usually few, are read and scored by the same statistics.

use std::collections::HashSet;

use ripieno_core::{Error, Name};
use ripieno_machine::{node::PastSpace, rows::MemoryRow, task::Match};
use ripieno_search::passages;

use super::{
    KeyRange, Search,
    rank::{Hit, best},
};
use crate::runtime::{Engine, offload};

const KEYS_AT_ONCE: usize = 32;
/// How far down the index's hits it looks, when those at the top are too new.
const MAX_HITS_PASSED_OVER: usize = 2048;

impl Engine {
    pub(super) async fn search_past(&self, past: PastSpace, search: Search) -> Result<Vec<Match>, Error> {
        let PastSpace { space, as_of, mut own } = past;
        let mut limit = search.limit;
        let mut matches = loop {
            let mut found = self.search_space(&space, Search { text: search.text.clone(), limit }).await?;
            let is_all = found.len() < limit;
            found.retain(|it| it.row.position <= as_of && !own.contains_key(&it.row.memo.key));
            if is_all || found.len() >= search.limit || limit > MAX_HITS_PASSED_OVER {
                break found;
            }
            limit *= 4;
        };
        // After the index was read, so that a key which changes meanwhile is found once.
        let mut changed: HashSet<Name> = self.store.knowledge_written_since(&space, as_of).await?.into_iter().collect();
        matches.retain(|it| !changed.contains(&it.row.memo.key));
        changed.retain(|key| !own.contains_key(key));

        let values = own.values_mut().filter_map(|row| Some((&row.chain, row.memo.value.as_mut()?)));
        self.store.fetch(values.collect()).await?;
        matches = self.with_hits_in(own.into_values().collect(), matches, &space, &search).await?;
        let keys = Vec::from_iter(changed.into_iter().map(|key| ((space.clone(), key), as_of)));
        for keys in keys.chunks(KEYS_AT_ONCE) {
            let rows = self.store.past_knowledge(keys).await?.into_values().collect();
            matches = self.with_hits_in(rows, matches, &space, &search).await?;
        }
        Ok(matches)
    }

    /// The best of `matches` and of the passages of these values, which carry their content.
    async fn with_hits_in(
        &self,
        rows: Vec<MemoryRow>,
        mut matches: Vec<Match>,
        space: &Name,
        search: &Search,
    ) -> Result<Vec<Match>, Error> {
        if !rows.is_empty() {
            let (vocabulary, limit) = (self.vocabulary(space), search.limit);
            let ranking = self.ranking(&vocabulary, &vocabulary.query(&search.text), 1).await?;
            let bytes: usize = rows.iter().filter_map(|row| Some(row.memo.value.as_ref()?.size)).sum();
            let score = move || {
                let mut hits = Vec::new();
                for row in &rows {
                    for passage in row.memo.value.iter().filter_map(|value| value.body.as_ref()).flat_map(passages) {
                        let score = ranking.score(&vocabulary.count(&row.memo.key, &passage.text));
                        if score > 0.0 {
                            hits.push(Hit { row: row.clone(), passage, score });
                        }
                    }
                }
                Ok(best(hits, limit))
            };
            matches.extend(offload(bytes * 16, score).await?);
        }
        matches.sort_by(|a, b| b.score.total_cmp(&a.score).then_with(|| a.row.memo.key.cmp(&b.row.memo.key)));
        matches.truncate(search.limit);
        Ok(matches)
    }

    pub(super) async fn list_past(&self, past: PastSpace, range: KeyRange<'_>) -> Result<Vec<MemoryRow>, Error> {
        let PastSpace { space, as_of, mut own } = past;
        own.retain(|key, _| range.contains(key));
        // Each of the task's own keys may hide one.
        let wider = KeyRange { limit: range.limit + own.len(), ..range };
        let mut rows = self.small_values((&space, Some(as_of)), wider).await?;
        rows.retain(|row| !own.contains_key(&row.memo.key));
        rows.extend(own.into_values().filter(|row| row.memo.value.is_some()));
        rows.sort_by(|a, b| a.memo.key.cmp(&b.memo.key));
        rows.truncate(range.limit);
        Ok(rows)
    }
}
