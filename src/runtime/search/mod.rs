//! Searching and listing memory, and keeping the index of knowledge current.

mod indexer;
mod past;
mod rank;

use ripieno_core::{AttemptId, Code, Error, Json, Layer, Name, Payload, object};
use ripieno_machine::{
    node::{AttemptRequest, QuerySource},
    rows::MemoryRow,
    task::{JournalPlace, Match, MemoryQuery, Version},
};

pub use self::indexer::Indexer;
use super::Engine;
use crate::query::Previews;

pub struct Search {
    text: String,
    limit: usize,
}

impl Search {
    const DEFAULT_HITS: usize = 5;
    const MAX_HITS: usize = 100;
    const MAX_QUERY_BYTES: usize = 8192;

    /// A limit of zero is the default.
    pub fn new(text: String, limit: i64) -> Result<Self, Error> {
        let refuse = |why: String| Err(Code::InvalidArgument.error(why));
        if text.len() > Self::MAX_QUERY_BYTES {
            return refuse(format!("the query is {} bytes, over the limit of {}", text.len(), Self::MAX_QUERY_BYTES));
        }
        match usize::try_from(limit) {
            Ok(0) => Ok(Self { text, limit: Self::DEFAULT_HITS }),
            Ok(limit @ ..=Self::MAX_HITS) => Ok(Self { text, limit }),
            _ => refuse(format!("the limit must be from 1 to {}, and is {limit}", Self::MAX_HITS)),
        }
    }
}

/// A page of the keys that have a value.
#[derive(Clone, Copy)]
pub struct KeyRange<'a> {
    pub prefix: &'a str,
    /// Empty for the first page.
    pub after: &'a str,
    pub limit: usize,
}

impl KeyRange<'_> {
    pub fn contains(&self, key: &str) -> bool {
        key > self.after && key.starts_with(self.prefix)
    }
}

impl Engine {
    /// The hits are recorded as reads. Without a `place`, the search stays out of the journal.
    pub async fn search_for_attempt(
        &self,
        attempt: AttemptId,
        layer: Layer,
        search: Search,
        place: Option<JournalPlace>,
    ) -> Result<Vec<Match>, Error> {
        let request = object! {"layer": layer, "query": search.text, "limit": search.limit};
        let query = MemoryQuery { event: "memory.searched", layer, request, place };
        let matches = match self.begin_query(&attempt, &query).await? {
            QuerySource::Journal(matches) => return self.with_values(&attempt, matches).await,
            QuerySource::Space(space) => self.search_space(&space, search).await?,
            QuerySource::PastSpace(past) => self.search_past(past, search).await?,
            QuerySource::Values(rows) => self.search_values(rows, search).await?,
        };
        self.end_query(attempt, query, matches).await
    }

    /// Values that are small enough to show whole are recorded as reads. Of the others it gives only the size.
    pub async fn list_for_attempt(
        &self,
        attempt: AttemptId,
        layer: Layer,
        range: KeyRange<'_>,
        place: JournalPlace,
    ) -> Result<Vec<MemoryRow>, Error> {
        let request = object! {"layer": layer, "prefix": range.prefix, "after": range.after, "limit": range.limit};
        let query = MemoryQuery { event: "memory.listed", layer, request, place: Some(place) };
        let rows = |matches: Vec<Match>| matches.into_iter().map(|found| found.row).collect();
        let mut listed = match self.begin_query(&attempt, &query).await? {
            QuerySource::Journal(matches) => return self.with_values(&attempt, matches).await.map(rows),
            QuerySource::Space(space) => self.small_values((&space, None), range).await?,
            QuerySource::PastSpace(past) => self.list_past(past, range).await?,
            QuerySource::Values(rows) => {
                rows.into_iter().filter(|row| range.contains(&row.memo.key)).take(range.limit).collect()
            }
        };
        let values = listed.iter_mut().filter_map(|row| row.memo.value.as_mut());
        let (small, large): (Vec<_>, Vec<_>) = values.partition(|value| value.size <= Previews::WHOLE_BYTES);
        large.into_iter().for_each(|value| *value = Payload::stored(Default::default(), value.size).withhold());
        self.complete(&attempt.task, small).await?;
        let matches = listed.into_iter().map(|row| Match { row, score: 0.0 }).collect();
        self.end_query(attempt, query, matches).await.map(rows)
    }

    /// The values that are small enough carry their content.
    async fn small_values(&self, space: (&Name, Option<i64>), range: KeyRange<'_>) -> Result<Vec<MemoryRow>, Error> {
        let size = (range.limit, Previews::WHOLE_BYTES);
        let mut rows = Vec::new();
        for (mut row, text) in self.store.list_knowledge(space, (range.prefix, range.after), size).await? {
            if let Some(value) = row.memo.value.as_mut().filter(|value| value.size <= Previews::WHOLE_BYTES) {
                value.body = Some(Json::trusted(String::from_utf8_lossy(&text).into()));
            }
            rows.push(row);
        }
        Ok(rows)
    }

    async fn begin_query(&self, attempt: &AttemptId, query: &MemoryQuery) -> Result<QuerySource, Error> {
        let query = Box::new(query.clone());
        self.ask_for((attempt.clone(), 0), |reply| AttemptRequest::BeginQuery { query, reply }).await
    }

    async fn end_query(
        &self,
        attempt: AttemptId,
        query: MemoryQuery,
        mut matches: Vec<Match>,
    ) -> Result<Vec<Match>, Error> {
        let mut bytes = 0;
        if query.layer == Layer::Knowledge {
            // The task has the findings of what it wrote itself.
            let others: Vec<&mut Match> = matches.iter_mut().filter(|found| found.row.chain != attempt.task).collect();
            let versions: Vec<Version> = others.iter().map(|found| (&found.row.memo).into()).collect();
            let mut findings = self.store.knowledge_findings(&versions).await?;
            for (found, version) in others.into_iter().zip(&versions) {
                found.row.memo.findings = findings.remove(version).flatten();
                bytes += found.row.memo.findings.as_ref().map_or(0, Json::size);
            }
        }
        for value in matches.iter().filter_map(|found| found.row.memo.value.as_ref()?.body.as_ref()) {
            // So that the writer need not.
            value.hash();
            bytes += value.size();
        }
        let request = |reply| AttemptRequest::EndQuery { query: Box::new(query), matches, reply };
        let matches = self.ask_for((attempt.clone(), bytes), request).await?;
        self.with_values(&attempt, matches).await
    }

    async fn with_values(&self, attempt: &AttemptId, mut matches: Vec<Match>) -> Result<Vec<Match>, Error> {
        let values = matches.iter_mut().filter_map(|found| found.row.memo.value.as_mut());
        self.complete(&attempt.task, values.filter(|value| !value.withheld).collect()).await?;
        Ok(matches)
    }
}
