//! A task in a node's memory, and how it gets there from a snapshot and the log.

use std::{collections::HashMap, sync::Arc};

use ripieno_core::{Code, Contents, Digest, Error, Json, Payload, TaskId, Time};
use ripieno_plan::Program;

use crate::{
    log::{Head, Record},
    rows::TaskRow,
    task::{Event, Submission, Task},
};

/// Estimates of what a task takes in memory, apart from its content.
const TASK_BYTES: usize = 4096;
const FRAME_BYTES: usize = 1024;
const EVENT_BYTES: usize = 32;
const MAX_CARRIED_BYTES: usize = 16 << 10;

pub struct LoadedTask {
    pub task: Task,
    pub head: Head,
    pub contents: Arc<Contents>,
    /// The position of its first event.
    pub(super) created: i64,
    /// Its first event, until that is recorded.
    pub(super) first: Option<Box<Event>>,
    /// As its stored row has them.
    pub(super) is_unfinished: bool,
    pub(super) row_position: i64,
    /// The sequence number that its snapshot has reached.
    pub snapshot: u64,
    pub(super) used: Time,
    /// Its last estimate, as counted in the cache's total.
    pub(super) counted: usize,
}

impl LoadedTask {
    pub(super) fn new(task: Task, contents: Arc<Contents>) -> Self {
        let head = Head::new(&task.id, task.salt);
        let (created, first, is_unfinished, row_position, snapshot, used, counted) = Default::default();
        Self { task, head, contents, created, first, is_unfinished, row_position, snapshot, used, counted }
    }

    /// It carries its outcome and the small parts of its submission, if they are in memory, which spares a reply a query.
    pub fn row(&self) -> TaskRow {
        let mut summary = self.task.summary();
        let ending = summary.end.iter_mut().flat_map(|(_, outcome)| outcome.payloads()).chain(&mut summary.unsupported);
        ending.for_each(Payload::pin);
        for payload in summary.submission.payloads() {
            if payload.size <= MAX_CARRIED_BYTES { payload.pin() } else { *payload = payload.reference() }
        }
        TaskRow { id: self.task.id.clone(), created: self.created, head: self.head.clone(), summary }
    }

    /// The plan is shared between tasks, and its compiled form is several times its text.
    pub fn state_bytes(&self) -> usize {
        let Task { submission, sequence, .. } = &self.task;
        let plans = submission.plan.size + submission.library.as_ref().map_or(0, |library| library.size);
        TASK_BYTES + FRAME_BYTES * self.task.frames().len() + EVENT_BYTES * *sequence as usize + 4 * plans
    }

    pub fn bytes(&self) -> usize {
        self.state_bytes() + self.contents.usage().footprint()
    }
}

/// A request to bring a task up to its row.
pub struct Load {
    pub row: TaskRow,
    /// As the node last had it.
    pub stale: Option<Box<LoadedTask>>,
}

impl Load {
    pub fn events(&self) -> u64 {
        self.row.head.sequence.saturating_sub(self.stale.as_ref().map_or(0, |stale| stale.head.sequence))
    }
}

pub struct Loaded {
    pub id: TaskId,
    /// After an `unavailable` error the node asks again. After any other it sets the task aside.
    pub result: Result<Box<LoadedTask>, Error>,
}

/// A load under way: `restore` if there is a snapshot, `apply` the events, `preload` some content, and `finish`.
pub struct Replay {
    row: TaskRow,
    contents: Arc<Contents>,
    loaded: Option<Box<LoadedTask>>,
    /// For a task that was in memory: the payloads of the events that it lacked.
    added: Option<Vec<Payload>>,
}

fn damaged(why: &str) -> Error {
    Code::Internal.error(why)
}

impl Replay {
    pub fn new(Load { row, stale }: Load, new_contents: impl FnOnce() -> Arc<Contents>) -> Self {
        let contents = stale.as_ref().map_or_else(new_contents, |stale| stale.contents.clone());
        Self { row, contents, added: stale.is_some().then(Vec::new), loaded: stale }
    }

    pub fn id(&self) -> &TaskId {
        &self.row.id
    }

    /// Of the last event that it has.
    pub fn position(&self) -> i64 {
        self.loaded.as_ref().map_or(0, |loaded| loaded.head.position)
    }

    pub fn is_complete(&self) -> bool {
        self.position() >= self.row.head.position
    }

    /// `last` is the event in the log that the snapshot was taken at. One that does not fit it is ignored.
    pub fn restore(&mut self, task: Task, last: &Record) {
        let fits = task.id == self.row.id && task.salt == self.row.head.salt && task.sequence == last.sequence;
        if fits && last.position <= self.row.head.position && last.position > self.position() && self.added.is_none() {
            let mut loaded = LoadedTask::new(task, self.contents.clone());
            loaded.head = Head { sequence: last.sequence, position: last.position, hash: last.hash, ..loaded.head };
            self.loaded = Some(Box::new(LoadedTask { snapshot: last.sequence, ..loaded }));
        }
    }

    /// Takes the events after its position, in order. Those past its row are left out.
    pub fn apply(&mut self, record: &Record) -> Result<(), Error> {
        if self.is_complete() {
            return Ok(());
        }
        let mut event = record.event()?;
        if let Some(added) = &mut self.added {
            for payload in event.state_payloads().filter(|payload| !payload.withheld) {
                added.push(payload.reference());
                self.contents.adopt(payload);
            }
        }
        let loaded = match &mut self.loaded {
            Some(loaded) => loaded.task.apply(&event).map(|()| loaded)?,
            None => {
                let task = Task::begin(self.row.id.clone(), self.row.head.salt, &event)?;
                self.loaded.insert(Box::new(LoadedTask::new(task, self.contents.clone())))
            }
        };
        loaded.head = Head { sequence: record.sequence, position: record.position, hash: record.hash, ..loaded.head };
        Ok(())
    }

    /// The payloads to read now: its plans, and the rest if that is no more than `most` bytes. What is left in the
    /// store is fetched when a decision reads it.
    pub fn wanted(&mut self, most: usize) -> Result<HashMap<Digest, usize>, Error> {
        let is_complete = self.is_complete();
        let loaded =
            self.loaded.as_mut().filter(|_| is_complete).ok_or_else(|| damaged("its last events are missing"))?;
        let is_fresh = self.added.is_none();
        let needed = self.added.take().unwrap_or_else(|| loaded.task.use_contents(&self.contents));
        let missing = needed.iter().filter(|payload| self.contents.resident(&payload.digest).is_none());
        let mut wanted: HashMap<Digest, usize> = missing.map(|payload| (payload.digest, payload.size)).collect();
        if wanted.values().sum::<usize>() > most {
            let Submission { plan, library, .. } = &loaded.task.submission;
            wanted.retain(|digest, size| {
                let is_plan = is_fresh && library.iter().chain([plan]).any(|plan| plan.digest == *digest);
                if !is_plan {
                    self.contents.skip(*size);
                }
                is_plan
            });
        }
        Ok(wanted)
    }

    pub fn preload(&self, digest: Digest, json: Option<Json>) -> Result<(), Error> {
        let json = json.ok_or_else(|| damaged(&format!("its payload {digest} is missing")))?;
        self.contents.preload(digest, json);
        Ok(())
    }

    /// `compile` gives the plans of a task that was not in memory.
    pub fn finish(self, compile: impl FnOnce(&Submission) -> Result<Program, Error>) -> Result<Box<LoadedTask>, Error> {
        let mut loaded = self.loaded.ok_or_else(|| damaged("it has no events"))?;
        if loaded.created == 0 {
            if loaded.task.submission.nesting != ripieno_plan::NESTING {
                return Err(damaged("a newer ripieno began it"));
            }
            let program = compile(&loaded.task.submission)?;
            loaded.task.attach(program);
        }
        let is_unfinished = self.row.summary.needs.unfinished;
        loaded.task.rescan(is_unfinished);
        (loaded.created, loaded.is_unfinished, loaded.row_position) =
            (self.row.created, is_unfinished, loaded.head.position);
        Ok(loaded)
    }
}
