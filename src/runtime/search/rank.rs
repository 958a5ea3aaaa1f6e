//! Finding the best passages for a query: in a space through its index, and in other values by reading them.

use std::collections::{BTreeSet, HashMap};

use ripieno_core::{Error, Json, Name, Payload};
use ripieno_machine::{rows::MemoryRow, task::Match};
use ripieno_search::{Passage, Ranking, Term, Totals, Vocabulary, passages};

use super::Search;
use crate::runtime::{Engine, offload};

/// A search starts over if its best passages are replaced while it runs.
const TRIES: usize = 3;

pub(super) struct Hit {
    pub row: MemoryRow,
    pub passage: Passage,
    pub score: f64,
}

/// The best hits, each with its passage in place of the value. Equal scores go by key, and then by place.
pub(super) fn best(mut hits: Vec<Hit>, limit: usize) -> Vec<Match> {
    hits.sort_by(|a, b| {
        let by_place = (&a.row.memo.key, a.passage.number).cmp(&(&b.row.memo.key, b.passage.number));
        b.score.total_cmp(&a.score).then(by_place)
    });
    let with_passage = |Hit { mut row, passage, score }| {
        let text = Json::of(&passage.text);
        let mut value = Payload::stored(Default::default(), text.size());
        value.body = Some(text);
        row.memo.value = Some(value);
        Match { row, score }
    };
    hits.into_iter().take(limit).map(with_passage).collect()
}

impl Engine {
    pub(super) fn vocabulary(&self, space: &Name) -> Vocabulary {
        Vocabulary::new(&self.identity.secret, space)
    }

    /// It sees every change that was committed before it began.
    pub async fn search_space(&self, space: &Name, search: Search) -> Result<Vec<Match>, Error> {
        self.update_index(space).await?;
        let vocabulary = self.vocabulary(space);
        let terms = vocabulary.query(&search.text);
        let mut hits = Vec::new();
        for _ in 0..TRIES {
            let ranking = self.ranking(&vocabulary, &terms, 0).await?;
            // Some may turn out to have expired, or to be on their way out of the index.
            let scores = self.best_passages(&ranking, search.limit, 2 * search.limit).await?;
            let mut found = self.store.passages(space, &Vec::from_iter(scores.keys().copied())).await?;
            let is_whole = found.len() == scores.len();
            // While a long value is being replaced, the index has passages of both versions.
            found.sort_by_key(|passage| passage.row.memo.version);
            let newest: HashMap<_, _> = found.iter().map(|it| (it.row.memo.key.clone(), it.row.memo.version)).collect();
            hits = Vec::from_iter(found.into_iter().filter(|it| newest[&it.row.memo.key] == it.row.memo.version).map(
                |it| Hit { score: scores[&it.id], passage: Passage { number: it.number, text: it.text }, row: it.row },
            ));
            if is_whole || hits.len() >= search.limit {
                break;
            }
            self.expire_knowledge().await?;
            self.update_index(space).await?;
        }
        Ok(best(hits, search.limit))
    }

    /// Each term is taken to be in at least `least` passages.
    pub(super) async fn ranking(
        &self,
        vocabulary: &Vocabulary,
        terms: &BTreeSet<Term>,
        least: i64,
    ) -> Result<Ranking, Error> {
        let (passages, words) = (vocabulary.passages_term(), vocabulary.words_term());
        let asked = Vec::from_iter(terms.iter().copied().chain([passages, words]));
        let frequencies = self.store.term_frequencies(&asked).await?;
        let count = |term: Term| frequencies.get(&term.id()).copied().unwrap_or(0);
        let totals = Totals { passages: count(passages), words: count(words) };
        Ok(Ranking::new(terms.iter().map(|&term| (term, count(term).max(least))), totals))
    }

    /// The scores of up to `kept` passages, by their ids. It looks no further once `wanted` of them are hard to beat.
    async fn best_passages(&self, ranking: &Ranking, wanted: usize, kept: usize) -> Result<HashMap<i64, f64>, Error> {
        let mut best: Vec<(i64, f64)> = Vec::new();
        for (probe, promise) in ranking.probes() {
            if best.get(wanted - 1).is_some_and(|&(_, score)| score >= promise) {
                break;
            }
            let candidates = self.store.probe(&probe).await?;
            best.extend(candidates.iter().map(|candidate| (candidate.id, ranking.score(&candidate.terms))));
            best.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
            best.dedup_by_key(|(id, _)| *id);
            best.truncate(kept);
        }
        Ok(best.into_iter().collect())
    }

    /// For a layer of a task's own memory, which has no index and is bounded in size.
    pub async fn search_values(&self, mut rows: Vec<MemoryRow>, search: Search) -> Result<Vec<Match>, Error> {
        self.store
            .fetch(rows.iter_mut().filter_map(|row| Some((&row.chain, row.memo.value.as_mut()?))).collect())
            .await?;
        let bytes: usize = rows.iter().filter_map(|row| Some(row.memo.value.as_ref()?.size)).sum();
        // Splitting words takes far longer than parsing the same bytes.
        offload(bytes * 16, move || Ok(scan(&rows, &search))).await
    }
}

fn scan(rows: &[MemoryRow], search: &Search) -> Vec<Match> {
    let vocabulary = Vocabulary::default();
    let mut frequencies: Vec<(Term, i64)> = vocabulary.query(&search.text).into_iter().map(|term| (term, 0)).collect();
    let (mut totals, mut candidates) = (Totals::default(), Vec::new());
    for row in rows {
        for passage in row.memo.value.iter().filter_map(|value| value.body.as_ref()).flat_map(passages) {
            let terms = vocabulary.count(&row.memo.key, &passage.text);
            totals = Totals { passages: totals.passages + 1, words: totals.words + terms.words() };
            let held = frequencies.iter_mut().filter(|(term, _)| terms.of(term) > 0).map(|(_, count)| *count += 1);
            if held.count() > 0 {
                candidates.push((row, passage, terms));
            }
        }
    }
    let ranking = Ranking::new(frequencies, totals);
    let hits = candidates.into_iter().map(|(row, passage, terms)| Hit {
        row: row.clone(),
        passage,
        score: ranking.score(&terms),
    });
    best(hits.collect(), search.limit)
}
