//! The tasks that are in memory or on their way there, within a bound in bytes.

use std::{collections::HashSet, mem, time::Duration};

use foldhash::HashMap;
use ripieno_core::{Code, Error, Limits, TaskId, Time};

use super::{Action, Blocked, Evaluated, Load, Loaded, LoadedTask, decide::Pending, tables::Tables};
use crate::rows::TaskRow;

/// Above this, tasks and their content leave memory, the least recently used first.
const TARGET_BYTES: usize = 64 << 20;
/// With this many more tasks than after the last thinning, the short ones that are not running go.
const CROWD: usize = 1024;
const FEW_EVENTS: u64 = 100;
const KEEP_IDLE: Duration = Duration::from_secs(30);
const TIDY_EVERY: Duration = Duration::from_secs(2);
/// A task that was used since then is likely to be needed again at once.
const RECENT: Duration = Duration::from_secs(2);
/// A task with fewer events is quick to replay and to free, and never has a snapshot.
pub const MANY_EVENTS: u64 = 1000;

enum Slot {
    Ready(Box<LoadedTask>),
    /// Another node has added to it.
    Stale(Box<LoadedTask>),
    /// `changed` is the position of the last event that another node is known to have added.
    Away {
        changed: i64,
        is_requested: bool,
        pending: Option<Box<Pending>>,
    },
    Evaluated {
        changed: i64,
        evaluated: Box<Evaluated>,
        pending: Box<Pending>,
    },
    /// It is refused, so that one damaged task stops no other.
    Broken(Error),
}

pub struct TaskCache {
    slots: HashMap<TaskId, Slot>,
    loads: Vec<Load>,
    /// Those that have been used since the last commit.
    used: Vec<TaskId>,
    discarded: Vec<LoadedTask>,
    bytes: usize,
    /// It is above the target while large tasks are in use, so that each commit does not try to evict them again.
    evict_at: usize,
    /// Above this, even those go.
    max_bytes: usize,
    /// How many tasks were left by the last thinning.
    kept: usize,
    tidied: Time,
}

/// A decision that has come back from another thread.
pub(super) struct Returned {
    pub evaluated: Box<Evaluated>,
    pub pending: Box<Pending>,
    /// The log has gone on since it left.
    pub is_outdated: bool,
}

impl TaskCache {
    pub fn new(quarantined: &HashSet<TaskId>, limits: &Limits) -> Self {
        let broken =
            |id: &TaskId| Slot::Broken(Code::Internal.error(format!("task {id} is set aside after an internal error")));
        Self {
            slots: quarantined.iter().map(|id| (id.clone(), broken(id))).collect(),
            loads: Vec::new(),
            used: Vec::new(),
            discarded: Vec::new(),
            bytes: 0,
            evict_at: TARGET_BYTES,
            max_bytes: (limits.memory_bytes / 3).max(TARGET_BYTES),
            kept: 0,
            tidied: Time(0),
        }
    }

    pub fn get(&self, id: &TaskId) -> Option<&LoadedTask> {
        if let Some(Slot::Ready(loaded)) = self.slots.get(id) { Some(loaded) } else { None }
    }

    pub fn get_mut(&mut self, id: &TaskId) -> Option<&mut LoadedTask> {
        if let Some(Slot::Ready(loaded)) = self.slots.get_mut(id) { Some(loaded) } else { None }
    }

    pub fn is_away(&self, id: &TaskId) -> bool {
        matches!(self.slots.get(id), Some(Slot::Away { .. } | Slot::Evaluated { .. }))
    }

    /// Notes a use, which keeps the task in memory and has its size counted again.
    pub fn touch(&mut self, id: &TaskId, now: Time) {
        if let Some(Slot::Ready(loaded)) = self.slots.get_mut(id) {
            loaded.used = now;
            self.used.push(id.clone());
        }
    }

    pub fn insert(&mut self, mut loaded: Box<LoadedTask>, now: Time) {
        let id = loaded.task.id.clone();
        loaded.counted = 0;
        self.slots.insert(id.clone(), Slot::Ready(loaded));
        self.touch(&id, now);
    }

    /// Whether the task is in memory and up to date. If not, it is over, damaged or unknown, and `row` says which.
    pub(super) fn load(&mut self, id: &TaskId, even_closed: bool, tables: &mut Tables) -> Result<bool, Blocked> {
        match self.slots.get(id) {
            Some(Slot::Ready(_)) => return Ok(true),
            Some(Slot::Broken(_)) => return Ok(false),
            Some(Slot::Away { is_requested: false, .. }) => return Err(Blocked::Read),
            Some(Slot::Away { .. } | Slot::Evaluated { .. }) => return Err(Blocked::Task),
            Some(Slot::Stale(_)) | None => {}
        }
        let row = match tables.rows.get(id)? {
            Some(Ok(row)) if !row.head.is_erased() && (even_closed || !row.summary.closed) => row.clone(),
            _ => return Ok(false),
        };
        let stale = self.take(id);
        self.loads.push(Load { row, stale });
        self.slots.insert(id.clone(), Slot::Away { changed: 0, is_requested: false, pending: None });
        Err(Blocked::Read)
    }

    /// The task's row, without loading it. The inner error says why it has none to show.
    pub(super) fn row(&self, id: &TaskId, tables: &mut Tables) -> Result<Result<TaskRow, Error>, Blocked> {
        Ok(match self.slots.get(id) {
            Some(Slot::Ready(loaded)) => Ok(loaded.row()),
            Some(Slot::Broken(error)) => Err(error.clone()),
            _ => match tables.rows.get(id)? {
                Some(Ok(row)) if row.head.is_erased() => Err(Error::erased(id)),
                Some(row) => row.clone(),
                None => Err(Code::NotFound.error(format!("there is no task {id}"))),
            },
        })
    }

    pub fn take_loads(&mut self) -> Vec<Load> {
        for load in &self.loads {
            if let Some(Slot::Away { is_requested, .. }) = self.slots.get_mut(&load.row.id) {
                *is_requested = true;
            }
        }
        mem::take(&mut self.loads)
    }

    /// Returns the error if the task has been set aside.
    pub fn take_loaded(&mut self, Loaded { id, result }: Loaded, now: Time) -> Option<Error> {
        let Some(Slot::Away { changed, .. }) = self.slots.remove(&id) else { return None };
        match result {
            Ok(loaded) => {
                let is_stale = changed > loaded.head.position;
                self.insert(loaded, now);
                if is_stale {
                    self.mark_stale(&id, changed, false);
                }
            }
            // It may have been erased or pruned while it was read.
            Err(error) if error.code == Code::Unavailable || changed > 0 => {}
            Err(error) => return Some(self.set_aside(&id, &error)),
        }
        None
    }

    pub fn set_aside(&mut self, id: &TaskId, why: &Error) -> Error {
        let error = Code::Internal.error(format!("task {id} cannot be read, and is set aside: {why}"));
        self.remove(id);
        self.slots.insert(id.clone(), Slot::Broken(error.clone()));
        error
    }

    /// Takes a task out for an evaluation, or without `pending` for a snapshot.
    pub(super) fn send_away(&mut self, id: &TaskId, pending: Option<Pending>) -> Option<Box<LoadedTask>> {
        let loaded = self.take(id)?;
        self.slots.insert(id.clone(), Slot::Away { changed: 0, is_requested: true, pending: pending.map(Box::new) });
        Some(loaded)
    }

    pub fn take_evaluated(&mut self, evaluated: Box<Evaluated>) {
        let id = evaluated.id().clone();
        if let Some(Slot::Away { changed, pending: Some(pending), .. }) = self.slots.remove(&id) {
            self.slots.insert(id, Slot::Evaluated { changed, evaluated, pending });
        }
    }

    /// What the decision that has come back for this task was made from.
    pub(super) fn pending(&self, id: &TaskId) -> Option<&Pending> {
        if let Some(Slot::Evaluated { pending, .. }) = self.slots.get(id) { Some(pending) } else { None }
    }

    pub(super) fn take_returned(&mut self, id: &TaskId) -> Option<Returned> {
        self.pending(id)?;
        let Some(Slot::Evaluated { changed, evaluated, pending }) = self.slots.remove(id) else { return None };
        Some(Returned { is_outdated: changed > evaluated.task.head.position, evaluated, pending })
    }

    pub fn mark_stale(&mut self, id: &TaskId, position: i64, is_closed: bool) {
        match self.slots.get_mut(id) {
            Some(Slot::Away { changed, .. } | Slot::Evaluated { changed, .. }) => *changed = position.max(*changed),
            Some(Slot::Ready(_) | Slot::Stale(_)) if is_closed => self.remove(id),
            Some(Slot::Ready(loaded)) if position > loaded.head.position => {
                if let Some(Slot::Ready(loaded)) = self.slots.remove(id) {
                    self.slots.insert(id.clone(), Slot::Stale(loaded));
                }
            }
            _ => {}
        }
    }

    fn take(&mut self, id: &TaskId) -> Option<Box<LoadedTask>> {
        let (Slot::Ready(loaded) | Slot::Stale(loaded)) = self.slots.remove(id)? else { return None };
        self.bytes -= loaded.counted;
        Some(loaded)
    }

    fn remove(&mut self, id: &TaskId) {
        if let Some(loaded) = self.take(id) {
            self.discard(loaded);
        }
    }

    pub fn discard(&mut self, loaded: Box<LoadedTask>) {
        if loaded.task.sequence > MANY_EVENTS {
            self.discarded.push(*loaded);
        }
    }

    pub fn next_tidy(&self) -> Option<Time> {
        (self.bytes > 0).then(|| self.tidied + TIDY_EVERY)
    }

    /// After a commit, when the store has all that the tasks in memory have.
    pub fn tidy(&mut self, now: Time, is_running: impl Fn(&TaskId) -> bool, actions: &mut Vec<Action>) {
        for id in mem::take(&mut self.used) {
            let Some(Slot::Ready(loaded) | Slot::Stale(loaded)) = self.slots.get_mut(&id) else { continue };
            if loaded.task.is_closed() {
                self.remove(&id);
                continue;
            }
            loaded.contents.mark_saved();
            let bytes = loaded.bytes();
            self.bytes = self.bytes + bytes - mem::replace(&mut loaded.counted, bytes);
        }
        if now >= self.tidied + TIDY_EVERY {
            self.tidied = now;
            self.snapshot_and_expire(now, &is_running, actions);
            self.evict_at = self.evict_at.min(TARGET_BYTES.max(self.bytes));
        }
        self.kept = self.kept.min(self.slots.len());
        if self.slots.len() > self.kept + CROWD {
            let short = self.in_memory().filter(|it| it.task.sequence < FEW_EVENTS && !is_running(&it.task.id));
            short.map(|loaded| loaded.task.id.clone()).collect::<Vec<_>>().iter().for_each(|id| self.remove(id));
            self.kept = self.slots.len();
        }
        if self.bytes > self.evict_at {
            self.evict(now, &is_running);
        }
        actions.extend(self.discarded.drain(..).map(|loaded| Action::Discard(Box::new(loaded))));
    }

    fn in_memory(&self) -> impl Iterator<Item = &LoadedTask> {
        self.slots.values().filter_map(|slot| match slot {
            Slot::Ready(loaded) | Slot::Stale(loaded) => Some(&**loaded),
            _ => None,
        })
    }

    fn snapshot_and_expire(&mut self, now: Time, is_running: impl Fn(&TaskId) -> bool, actions: &mut Vec<Action>) {
        let (mut long, mut idle) = (Vec::new(), Vec::new());
        for loaded in self.in_memory() {
            let (id, unsaved, rest) = (&loaded.task.id, loaded.task.sequence - loaded.snapshot, now.since(loaded.used));
            let frames = loaded.task.frames().len() as u64;
            // A snapshot costs about as much as the frames that it holds, so it has to spare more events than that.
            if unsaved >= MANY_EVENTS.max(frames / 2)
                && (rest >= RECENT || unsaved > 8 * frames)
                && self.get(id).is_some()
            {
                long.push(id.clone());
            } else if rest > KEEP_IDLE && !is_running(id) {
                idle.push(id.clone());
            }
        }
        idle.iter().for_each(|id| self.remove(id));
        long.sort();
        actions.extend(long.iter().take(2).filter_map(|id| self.send_away(id, None)).map(Action::Snapshot));
    }

    fn evict(&mut self, now: Time, is_running: impl Fn(&TaskId) -> bool) {
        const GOAL: usize = TARGET_BYTES / 4 * 3;
        let mut order: Vec<_> =
            self.in_memory().map(|loaded| (is_running(&loaded.task.id), loaded.used, loaded.task.id.clone())).collect();
        order.sort();
        // Fetching one very large value again for each turn would take longer than the turns.
        let spared = order.iter().rev().map(|(.., id)| id).find(|id| {
            self.get(id)
                .is_some_and(|loaded| now.since(loaded.used) < RECENT && loaded.contents.usage().largest > GOAL / 4)
        });
        for (_, used, id) in order.iter().filter(|(.., id)| Some(id) != spared) {
            let Some(Slot::Ready(loaded) | Slot::Stale(loaded)) = self.slots.get_mut(id).filter(|_| self.bytes > GOAL)
            else {
                break;
            };
            // In a task that is nearly all frames this would free little, and have its next turn fetch the content again.
            if loaded.contents.usage().footprint() > loaded.state_bytes() / 8 {
                loaded.contents.release();
            }
            let bytes = loaded.bytes();
            self.bytes = self.bytes + bytes - mem::replace(&mut loaded.counted, bytes);
            if loaded.task.sequence < MANY_EVENTS || now.since(*used) > RECENT {
                self.remove(id);
            }
        }
        order.retain(|(.., id)| self.slots.contains_key(id));
        for (.., id) in &order[..order.len().saturating_sub(1)] {
            if self.bytes > self.max_bytes {
                self.remove(id);
            }
        }
        self.evict_at = TARGET_BYTES.max(self.bytes + TARGET_BYTES / 4);
    }
}
