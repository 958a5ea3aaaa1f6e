//! The content of one task's payloads. A bounded part is in memory, and the rest is fetched when something reads it.

use std::{
    collections::HashMap,
    fmt,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{Code, Digest, Error, Json, Payload};

/// One task keeps this much in memory, or twice its largest value if that is more.
const MAX_RESIDENT_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 200;

/// Where a task's stored content comes from. Content never changes, so fetching it cannot change a decision.
pub trait ContentSource: Send + Sync {
    /// Blocks. What the store lacks is left out.
    fn fetch(&self, digests: &[Digest]) -> Result<HashMap<Digest, Json>, Error>;
}

pub struct Contents {
    source: Box<dyn ContentSource>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: foldhash::HashMap<Digest, Entry>,
    usage: ContentUsage,
    uses: u64,
    /// New content that nobody has yet taken to write.
    unwritten: Vec<Digest>,
    /// Entries that are newer than this may not be in the store, and so must stay.
    saved_until: u64,
}

struct Entry {
    json: Json,
    /// When it was added, or zero if it came from the store.
    added: u64,
    used: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ContentUsage {
    /// The text that is in memory, and the number of values that it makes up.
    pub bytes: usize,
    pub values: usize,
    /// The largest value that the task has had, in memory or not.
    pub largest: usize,
    /// Some content is not in memory.
    pub is_partial: bool,
}

impl ContentUsage {
    /// A value that is read is decoded or indexed, which takes about its size again.
    pub fn footprint(&self) -> usize {
        2 * self.bytes + ENTRY_BYTES * self.values
    }
}

impl State {
    fn insert(&mut self, digest: Digest, json: Json, is_new: bool) {
        self.uses += 1;
        if self.entries.contains_key(&digest) {
            return;
        }
        self.usage.bytes += json.size();
        self.usage.values += 1;
        self.usage.largest = self.usage.largest.max(json.size());
        self.entries.insert(digest, Entry { json, added: if is_new { self.uses } else { 0 }, used: self.uses });
        if is_new {
            self.unwritten.push(digest);
        }
    }

    fn get(&mut self, digest: &Digest) -> Option<Json> {
        self.uses += 1;
        let entry = self.entries.get_mut(digest)?;
        entry.used = self.uses;
        Some(entry.json.clone())
    }

    fn trim(&mut self) {
        let most = MAX_RESIDENT_BYTES.max(2 * self.usage.largest);
        if self.usage.bytes > most {
            self.release_down_to(most / 4 * 3);
        }
    }

    fn release_down_to(&mut self, bytes: usize) {
        let saved = self.entries.iter().filter(|(_, entry)| entry.added <= self.saved_until);
        let mut oldest: Vec<(u64, Digest)> = saved.map(|(digest, entry)| (entry.used, *digest)).collect();
        oldest.sort_unstable();
        for (_, digest) in oldest {
            if self.usage.bytes <= bytes {
                break;
            }
            if let Some(entry) = self.entries.remove(&digest) {
                self.usage.bytes -= entry.json.size();
                self.usage.values -= 1;
                self.usage.is_partial = true;
            }
        }
        self.entries.shrink_to(2 * self.entries.len());
    }
}

impl Contents {
    pub fn new(source: Box<dyn ContentSource>) -> Arc<Self> {
        Arc::new(Self { source, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn usage(&self) -> ContentUsage {
        self.state().usage
    }

    /// Takes over the payload's content, if it has any, and lets the payload read it from here.
    pub fn adopt(self: &Arc<Self>, payload: &mut Payload) {
        if let Some(json) = payload.body.take() {
            self.state().insert(payload.digest, json.detached(), true);
        }
        payload.contents = (!payload.withheld).then(|| self.clone());
    }

    /// Adds content that has been read from the store.
    pub fn preload(&self, digest: Digest, json: Json) {
        self.state().insert(digest, json, false);
    }

    /// Notes that the task has a value of this size which was left in the store.
    pub fn skip(&self, size: usize) {
        let usage = &mut self.state().usage;
        (usage.is_partial, usage.largest) = (true, usage.largest.max(size));
    }

    /// Never fetches.
    pub fn resident(&self, digest: &Digest) -> Option<Json> {
        self.state().get(digest)
    }

    /// The content that was adopted and has not been taken.
    pub fn unwritten(&self) -> Vec<(Digest, Json)> {
        let state = self.state();
        state.unwritten.iter().filter_map(|digest| Some((*digest, state.entries.get(digest)?.json.clone()))).collect()
    }

    /// The caller must write it, and call [`Contents::mark_saved`] once that is committed.
    pub fn take_unwritten(&self) -> Vec<(Digest, Json)> {
        let unwritten = self.unwritten();
        self.state().unwritten.clear();
        unwritten
    }

    /// Everything that has been taken is in the store, and may leave memory.
    pub fn mark_saved(&self) {
        let mut state = self.state();
        let first = state.unwritten.first().and_then(|digest| state.entries.get(digest));
        state.saved_until = first.map_or(state.uses, |entry| entry.added - 1);
        state.trim();
    }

    /// Lets go of all that is in the store.
    pub fn release(&self) {
        self.state().release_down_to(0);
    }

    pub(crate) fn get(&self, digest: Digest) -> Json {
        if let Some(json) = self.resident(&digest) {
            return json;
        }
        let json = self.fetch(&[digest]).remove(&digest).unwrap_or_else(Json::null);
        let mut state = self.state();
        state.insert(digest, json.clone(), false);
        state.trim();
        json
    }

    /// Returns every one, and keeps none. Readers of content have no way to fail, so this unwinds to [`catch`].
    pub(crate) fn fetch(&self, digests: &[Digest]) -> HashMap<Digest, Json> {
        let complete = |found: HashMap<Digest, Json>| match digests.iter().find(|digest| !found.contains_key(digest)) {
            Some(digest) => Err(Code::Internal.error(format!("its payload {digest} is missing"))),
            None => Ok(found),
        };
        self.source.fetch(digests).and_then(complete).unwrap_or_else(|error| panic::resume_unwind(Box::new(error)))
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Contents")
    }
}

/// Runs work that may read stored content, or panic. After an error, whatever it was changing must be thrown away.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|cause| match cause.downcast::<Error>() {
        Ok(error) => *error,
        Err(_) => Code::Internal.error("the server's code panicked"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Salt;

    #[derive(Clone, Default)]
    struct Store(Arc<Mutex<HashMap<Digest, Json>>>);

    impl ContentSource for Store {
        fn fetch(&self, digests: &[Digest]) -> Result<HashMap<Digest, Json>, Error> {
            let stored = self.0.lock().unwrap();
            Ok(digests.iter().filter_map(|digest| Some((*digest, stored.get(digest)?.clone()))).collect())
        }
    }

    proptest! {
        #![proptest_config(crate::seeded!())]
        #[test]
        fn content_is_readable_whenever_it_is_written_saved_and_released(moves in prop::collection::vec(0..12u8, 0..60)) {
            let store = Store::default();
            let (contents, mut payloads, mut batch) = (Contents::new(Box::new(store.clone())), Vec::new(), Vec::new());
            for choice in moves {
                match choice {
                    0 => batch.extend(contents.take_unwritten()),
                    1 => {
                        store.0.lock().unwrap().extend(batch.drain(..));
                        contents.mark_saved();
                    }
                    2 => contents.release(),
                    value => {
                        let mut payload = Salt([1; 16]).payload(Json::of(&value));
                        contents.adopt(&mut payload);
                        payloads.push((payload, Json::of(&value)));
                    }
                }
                let read: Vec<Json> = Payload::each(payloads.iter().map(|(payload, _)| payload)).collect();
                prop_assert!(read.iter().eq(payloads.iter().map(|(_, json)| json)));
            }
            prop_assert!(payloads.iter().all(|(payload, json)| payload.json() == *json));
        }
    }

    #[test]
    fn content_that_the_store_lacks_is_an_error_and_never_a_value() {
        let mut payload = Salt([1; 16]).payload(Json::of("lost")).reference();
        Contents::new(Box::new(Store::default())).adopt(&mut payload);
        assert_eq!(catch(|| payload.json()).unwrap_err().code, Code::Internal);
    }
}
