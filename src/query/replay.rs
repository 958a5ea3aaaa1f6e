//! Tasks rebuilt from their events for readers, and kept so that the next page or poll applies only what is new.

use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;
use quick_cache::{DefaultHashBuilder, Lifecycle, Weighter, unsync::Cache};
use ripieno_core::{Code, Digest, Error, Payload, Salt, TaskId};
use ripieno_machine::{
    log::Record,
    rows::TaskRow,
    task::{Task, Tree},
};
use serde::de::IgnoredAny;
use tokio::sync::{OwnedMappedMutexGuard, OwnedMutexGuard, Semaphore};

use crate::runtime::{Engine, offload};

const CACHE_BYTES: u64 = 64 << 20;
/// A larger task counts as this much, so that it is kept while nothing else of any size is asked for.
const MAX_TASK_BYTES: u64 = 60 << 20;
const FRAME_BYTES: u64 = 1024;
/// Versions of memory and recorded replies grow with events, and not with frames.
const EVENT_BYTES: u64 = 128;
const EVENTS_PER_READ: usize = 2048;
/// Replays of up to one read have turns of their own, so that a live client does not wait behind a long one.
const LONG_REPLAYS: usize = 2;
const SHORT_REPLAYS: usize = 8;
const LIST_LENGTHS: usize = 4096;
const MAX_LIST_BYTES: usize = 16 << 20;

/// A task as of one of its events.
struct State {
    tree: Tree,
    position: i64,
    hash: Digest,
}

impl State {
    fn bytes(&self) -> u64 {
        let task = self.tree.task();
        (task.frames().len() as u64 * FRAME_BYTES).max(task.sequence * EVENT_BYTES)
    }
}

/// Its lock is what makes one replay at a time of each task.
type Slot = Arc<tokio::sync::Mutex<Option<State>>>;

struct Entry {
    slot: Slot,
    bytes: u64,
}

#[derive(Clone)]
struct Policy;

impl Weighter<TaskId, Entry> for Policy {
    fn weight(&self, _: &TaskId, entry: &Entry) -> u64 {
        (2 * FRAME_BYTES + entry.bytes).min(MAX_TASK_BYTES)
    }
}

impl Lifecycle<TaskId, Entry> for Policy {
    type RequestState = ();

    /// Evicting a task that is in use would free nothing, and let a second replay of it begin.
    fn is_pinned(&self, _: &TaskId, entry: &Entry) -> bool {
        Arc::strong_count(&entry.slot) > 1
    }
}

pub struct Replayed {
    tasks: Mutex<Cache<TaskId, Entry, Policy, DefaultHashBuilder, Policy>>,
    list_lengths: Mutex<Cache<Digest, u32>>,
    long_turns: Semaphore,
    short_turns: Semaphore,
}

impl Default for Replayed {
    fn default() -> Self {
        Self {
            tasks: Mutex::new(Cache::with(CACHE_BYTES, Policy, DefaultHashBuilder::default(), Policy)),
            list_lengths: Mutex::new(Cache::new(LIST_LENGTHS)),
            long_turns: Semaphore::new(LONG_REPLAYS),
            short_turns: Semaphore::new(SHORT_REPLAYS),
        }
    }
}

impl Replayed {
    fn slot(&self, id: &TaskId) -> Slot {
        let mut tasks = self.tasks.lock();
        tasks.get(id).map(|entry| entry.slot.clone()).unwrap_or_else(|| {
            let slot = Slot::default();
            tasks.insert(id.clone(), Entry { slot: slot.clone(), bytes: 0 });
            slot
        })
    }

    fn weigh(&self, id: &TaskId, state: &OwnedMutexGuard<Option<State>>) {
        let (slot, bytes) = (OwnedMutexGuard::mutex(state).clone(), state.as_ref().map_or(0, State::bytes));
        self.tasks.lock().insert(id.clone(), Entry { slot, bytes });
    }
}

/// A task without the content of its payloads. Other readers of the same task wait while it is held.
pub struct Replay(OwnedMappedMutexGuard<Option<State>, Tree>);

impl Replay {
    pub fn tree(&self) -> &Tree {
        &self.0
    }
}

impl Deref for Replay {
    type Target = Task;
    fn deref(&self) -> &Task {
        self.0.task()
    }
}

/// A failure leaves the slot empty.
fn advance(slot: &mut Option<State>, salt: Salt, records: Vec<Record>) -> Result<(), Error> {
    let mut state = slot.take();
    for record in records {
        let (event, Record { position, hash, chain, .. }) = (record.event()?, record);
        match &mut state {
            Some(state) => {
                state.tree.apply(&event)?;
                (state.position, state.hash) = (position, hash);
            }
            None => state = Some(State { tree: Tree::begin(chain, salt, &event)?, position, hash }),
        }
    }
    *slot = state;
    Ok(())
}

impl Engine {
    /// The task as of its row, or later.
    pub async fn replay(&self, row: &TaskRow) -> Result<Replay, Error> {
        let mut slot = self.replayed.slot(&row.id).lock_owned().await;
        slot.take_if(|state| state.tree.task().salt != row.head.salt);
        if slot.as_ref().is_none_or(|state| state.hash != row.head.hash) {
            slot = self.catch_up_with(row, slot).await?;
        }
        let tree = OwnedMutexGuard::try_map(slot, |slot| slot.as_mut().map(|state| &mut state.tree));
        tree.map(Replay).map_err(|_| Code::Internal.error(format!("task {} has no events", row.id)))
    }

    async fn catch_up_with(
        &self,
        row: &TaskRow,
        mut slot: OwnedMutexGuard<Option<State>>,
    ) -> Result<OwnedMutexGuard<Option<State>>, Error> {
        let behind = row.head.sequence.saturating_sub(slot.as_ref().map_or(0, |state| state.tree.task().sequence));
        let Replayed { long_turns, short_turns, .. } = &self.replayed;
        let _turn = if behind < EVENTS_PER_READ as u64 { short_turns } else { long_turns }.acquire().await;
        loop {
            // The last event that was applied is read again, as a restore may have taken it back.
            let last = slot.as_ref().map(|state| (state.position, state.hash));
            let after = last.map_or(0, |(position, _)| position - 1);
            let mut records = self.store.events(Some(&row.id), after, EVENTS_PER_READ).await?;
            let is_all = records.len() < EVENTS_PER_READ;
            if let Some((_, hash)) = last {
                if records.first().is_none_or(|first| first.hash != hash) {
                    *slot = None;
                    continue;
                }
                records.remove(0);
            }
            // The slot goes along, so that what was done is kept even if the caller hangs up.
            let salt = row.head.salt;
            slot = offload(records.len() * 256, move || advance(&mut slot, salt, records).map(|()| slot)).await?;
            self.replayed.weigh(&row.id, &slot);
            if is_all || slot.as_ref().is_some_and(|state| state.position >= row.head.position) {
                return Ok(slot);
            }
        }
    }

    /// How many elements a payload that is a list has. `None` if it is erased, or too large to read for that alone.
    pub async fn list_length(&self, task: &TaskId, list: &Payload) -> Result<Option<u32>, Error> {
        let known = self.replayed.list_lengths.lock().get(&list.digest).copied();
        if known.is_some() || list.size > MAX_LIST_BYTES {
            return Ok(known);
        }
        let Replayed { long_turns, short_turns, .. } = &self.replayed;
        let _turn = if list.size < MAX_LIST_BYTES / 16 { short_turns } else { long_turns }.acquire().await;
        let Some(json) = self.store.payload(task, list.digest).await? else { return Ok(None) };
        let count = move || Ok(serde_json::from_str::<Vec<IgnoredAny>>(json.text()).ok().map(|all| all.len() as u32));
        let length = offload(list.size, count).await?;
        Ok(length.inspect(|&length| self.replayed.list_lengths.lock().insert(list.digest, length)))
    }
}
