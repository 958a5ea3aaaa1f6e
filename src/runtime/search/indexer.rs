//! Bringing the index into line with knowledge, and expiring knowledge. Words are split off the writer, which only
//! stores a bounded piece at a time. Any node may do this for any key, and whoever needs the index current does it.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    time::{Duration, SystemTime},
};

use ripieno_core::{Error, Name, Time};
use ripieno_machine::{node::Admin, rows::MemoryRow, task::SERVER};
use ripieno_search::{TermCounts, passages};
use tokio::sync::{Mutex, Notify};

use crate::{
    runtime::{Engine, chores::Chore, offload, stopping},
    store::{Finished, IndexChange, NewPassage, PassageId, StaleKey},
};

const KEYS_AT_ONCE: usize = 256;
/// Values are read until their sizes pass this.
const BYTES_AT_ONCE: usize = 1 << 20;
const TERMS_PER_COMMIT: usize = 4096;
const EXPIRIES_AT_ONCE: usize = 1024;
/// After a write, so that the next ones share its commits.
const GATHER_FOR: Duration = Duration::from_millis(100);
/// For what other nodes have left undone.
const LOOK_EVERY: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Indexer {
    /// This node has committed a change to knowledge.
    pub changed: Notify,
    /// A space takes one of these, so that this node does no work twice.
    turns: [Mutex<()>; 16],
    hasher: RandomState,
}

enum Edit {
    /// Its terms have yet to be counted.
    Add(NewPassage),
    Remove {
        id: PassageId,
        terms: usize,
    },
    Finish(Finished),
}

/// For each key: its new passages, and only then the removal of its old ones, so that it can be found all along.
fn edits(keys: Vec<StaleKey>, newest: Vec<MemoryRow>, indexed: HashMap<PassageId, usize>) -> VecDeque<Edit> {
    let mut newest: HashMap<_, _> = newest.into_iter().map(|row| (row.memo.key.clone(), row.memo)).collect();
    let mut by_key: HashMap<&Name, Vec<_>> = HashMap::new();
    indexed.iter().for_each(|(id, &terms)| by_key.entry(&id.key).or_default().push((id, terms)));
    let mut edits = VecDeque::new();
    for StaleKey { key, latest, .. } in keys {
        let (version, value) = newest.remove(&key).map_or((0, None), |memo| (memo.version, memo.value));
        let oldest_kept = if value.is_some() { version } else { version + 1 };
        for passage in value.and_then(|value| value.body).iter().flat_map(passages) {
            let id = PassageId { key: key.clone(), version, number: passage.number };
            if !indexed.contains_key(&id) {
                edits.push_back(Edit::Add(NewPassage { id, text: passage.text, terms: TermCounts::default(), latest }));
            }
        }
        let old = by_key.remove(&key).into_iter().flatten().filter(|(id, _)| id.version < oldest_kept);
        edits.extend(old.map(|(id, terms)| Edit::Remove { id: id.clone(), terms }));
        edits.push_back(Edit::Finish(Finished { key, latest, oldest_kept }));
    }
    edits
}

/// Moves as many edits into the change as one commit should make.
fn fill(change: &mut IndexChange, edits: &mut VecDeque<Edit>) {
    let mut size = 0;
    while let Some(edit) = edits.pop_front_if(|edit| size < TERMS_PER_COMMIT || matches!(edit, Edit::Finish(_))) {
        // A row costs about as much as this many terms.
        size += 16;
        match edit {
            Edit::Add(mut passage) => {
                passage.terms = change.vocabulary.count(&passage.id.key, &passage.text);
                size += passage.terms.counts.len();
                change.added.push(passage);
            }
            Edit::Remove { id, terms } => {
                size += terms;
                change.removed.push(id);
            }
            Edit::Finish(finished) => change.finished.push(finished),
        }
    }
}

impl Engine {
    /// Returns once the space's index has every change that was committed before the call.
    pub(in crate::runtime) async fn update_index(&self, space: &Name) -> Result<(), Error> {
        let position = self.store.position().await?;
        while !self.store.stale_keys(space, position, 1).await?.is_empty() {
            self.index_some(space, position).await?;
        }
        Ok(())
    }

    async fn index_some(&self, space: &Name, position: i64) -> Result<(), Error> {
        let Indexer { turns, hasher, .. } = &self.indexer;
        let _turn = turns[hasher.hash_one(space) as usize % turns.len()].lock().await;
        let (mut keys, mut bytes) = (self.store.stale_keys(space, position, KEYS_AT_ONCE).await?, 0);
        keys.retain(|key| {
            let fits = bytes < BYTES_AT_ONCE;
            bytes += if fits { key.bytes } else { 0 };
            fits
        });
        let newest =
            self.store.knowledge(&Vec::from_iter(keys.iter().map(|it| (space.clone(), it.key.clone())))).await?;
        let indexed = self.store.indexed_passages(space, &keys).await?;
        let mut left = offload(bytes, move || Ok(edits(keys, newest, indexed))).await?;
        while !left.is_empty() {
            if self.stopping.is_cancelled() {
                return Err(stopping());
            }
            let mut change =
                IndexChange { space: space.clone(), vocabulary: self.vocabulary(space), ..Default::default() };
            // Splitting words takes far longer than parsing the same bytes.
            (change, left) = offload(bytes * 16, move || {
                fill(&mut change, &mut left);
                Ok((change, left))
            })
            .await?;
            self.chore(|done| Chore::Index(change, done)).await?;
        }
        Ok(())
    }

    pub(in crate::runtime) async fn update_all_indexes(&self) -> Result<(), Error> {
        let mut after = Name::default();
        while let Some(space) = self.store.next_stale_space(&after).await? {
            self.update_index(&space).await?;
            after = space;
        }
        Ok(())
    }

    /// Gives each space a turn. Returns whether any needed one.
    async fn index_each_space(&self) -> Result<bool, Error> {
        let mut after = Name::default();
        while let Some(space) = self.store.next_stale_space(&after).await? {
            self.index_some(&space, i64::MAX).await?;
            after = space;
        }
        Ok(!after.is_empty())
    }

    /// Empties the versions whose time has come. Readers have ignored them since then.
    pub(super) async fn expire_knowledge(&self) -> Result<(), Error> {
        loop {
            let due = self.store.expired_knowledge(SystemTime::now().into(), EXPIRIES_AT_ONCE).await?;
            if due.is_empty() {
                return Ok(());
            }
            self.empty_knowledge(&due, &SERVER, Admin::ExpireKnowledge).await?;
            self.chore(Chore::Scrub).await?;
        }
    }

    /// Until the node stops.
    pub async fn maintain_knowledge(self) {
        let once = async || {
            self.expire_knowledge().await?;
            if self.index_each_space().await? {
                return Ok(Duration::ZERO);
            }
            let next = self.store.next_expiry().await?;
            Ok::<_, Error>(next.map_or(LOOK_EVERY, |time| time.since(Time::from(SystemTime::now())).min(LOOK_EVERY)))
        };
        let work = async {
            loop {
                let pause = once().await.unwrap_or_else(|error| {
                    tracing::warn!("cannot index or expire knowledge now: {error}");
                    RETRY_AFTER
                });
                _ = tokio::time::timeout(pause, self.indexer.changed.notified()).await;
                tokio::time::sleep(GATHER_FOR).await;
            }
        };
        self.stopping.run_until_cancelled(work).await;
    }
}
