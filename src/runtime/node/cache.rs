//! The tasks that are in memory, and how they get there from the log.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use ripieno_core::{Code, Digest, Error, Layer, TaskId};
use ripieno_machine::{
    log::{Head, Record},
    rows::TaskRow,
    task::{Event, EventData, Outcome, Task},
};

use super::Engine;
use crate::store::Driver;

const KEEP_IDLE: Duration = Duration::from_secs(30);
const ROOMY: usize = 2048;

pub struct Cached {
    pub task: Task,
    pub head: Head,
    pub created: i64,
    /// Payloads that need not be written again.
    pub stored: HashSet<Digest>,
    pub used: Instant,
    /// As its stored row has it.
    pub is_unfinished: bool,
    /// Another node has added to it.
    stale: bool,
}

impl Cached {
    pub fn new(task: Task, created: i64) -> Self {
        Self {
            head: Head::new(&task.id, task.salt),
            task,
            created,
            stored: HashSet::new(),
            used: Instant::now(),
            is_unfinished: false,
            stale: false,
        }
    }

    pub fn row(&self) -> TaskRow {
        TaskRow {
            id: self.task.id.clone(),
            created: self.created,
            head: self.head.clone(),
            summary: self.task.summary(),
        }
    }
}

pub struct Cache {
    tasks: HashMap<TaskId, Box<Cached>>,
    /// Looked up in this round, and found to be over. They are not replayed. An erased or pruned one is a refusal.
    closed: HashMap<TaskId, Result<TaskRow, Error>>,
    /// Refused, so that one damaged task stops no other.
    broken: HashMap<TaskId, Error>,
    /// How many were left by the last eviction.
    kept: usize,
}

impl Cache {
    pub fn new(quarantined: &HashSet<TaskId>) -> Self {
        let broken = quarantined
            .iter()
            .map(|id| (id.clone(), Code::Internal.error(format!("task {id} is set aside after an internal error"))));
        Self { tasks: HashMap::new(), closed: HashMap::new(), broken: broken.collect(), kept: 0 }
    }

    pub fn get(&self, id: &TaskId) -> Option<&Cached> {
        self.tasks.get(id).map(|cached| &**cached).filter(|cached| !cached.stale)
    }

    pub fn get_mut(&mut self, id: &TaskId) -> Option<&mut Cached> {
        self.tasks.get_mut(id).map(|cached| &mut **cached).filter(|cached| !cached.stale)
    }

    pub fn insert(&mut self, cached: Cached) {
        self.tasks.insert(cached.task.id.clone(), Box::new(cached));
    }

    /// Of a task that was loaded in this round.
    pub fn row(&self, id: &TaskId) -> Result<TaskRow, Error> {
        let row = self.get(id).map(|cached| Ok(cached.row())).or_else(|| self.closed.get(id).cloned());
        row.unwrap_or_else(|| {
            Err(self.broken.get(id).cloned().unwrap_or_else(|| Code::NotFound.error(format!("there is no task {id}"))))
        })
    }

    pub fn mark_stale(&mut self, id: &TaskId, is_closed: bool) {
        self.closed.remove(id);
        if is_closed {
            self.tasks.remove(id);
        } else if let Some(cached) = self.tasks.get_mut(id) {
            cached.stale = true;
        }
    }

    pub fn forget_closed<'a>(&mut self, ids: impl Iterator<Item = &'a TaskId>) {
        self.closed.clear();
        ids.for_each(|id| _ = self.tasks.remove(id));
    }

    pub fn is_crowded(&self) -> bool {
        self.tasks.len() > self.kept + ROOMY
    }

    /// When there are many, it keeps only those that are busy or were costly to load.
    pub fn evict(&mut self, is_busy: impl Fn(&TaskId) -> bool) {
        let crowded = self.tasks.len() > ROOMY;
        self.tasks.retain(|id, cached| {
            is_busy(id) || (cached.used.elapsed() < KEEP_IDLE && (!crowded || cached.task.sequence > 100))
        });
        self.kept = self.tasks.len();
    }

    /// Brings these tasks up to date, in three queries. Returns those that cannot be run: over, damaged or unknown.
    pub async fn load(
        &mut self,
        db: &dyn Driver,
        engine: &Engine,
        mut ids: Vec<TaskId>,
        even_closed: bool,
    ) -> Result<Vec<TaskId>, Error> {
        ids.retain(|id| self.get(id).is_none());
        ids.sort();
        ids.dedup();
        let mut rows = Vec::new();
        for (id, row) in db.tasks(&ids).await? {
            match row {
                _ if self.broken.contains_key(&id) => {}
                Ok(row) if row.head.is_erased() => _ = self.closed.insert(id, Err(Error::erased(&row.id))),
                Err(error) if error.code == Code::Pruned => _ = self.closed.insert(id, Err(error)),
                Ok(row) if row.summary.closed && !even_closed => _ = self.closed.insert(id, Ok(row)),
                Ok(row) => rows.push(row),
                Err(error) => self.set_aside(id, error),
            }
        }
        let after: Vec<_> = rows
            .iter()
            .map(|row| (row.id.clone(), self.tasks.get(&row.id).map_or(0, |cached| cached.head.position)))
            .collect();
        let mut tails: HashMap<TaskId, Vec<(Record, Event)>> = HashMap::new();
        for record in db.tails(&after).await? {
            match record.event() {
                Ok(event) => tails.entry(record.chain.clone()).or_default().push((record, event)),
                Err(error) => self.set_aside(record.chain, error),
            }
        }
        db.fetch(tails.iter_mut().flat_map(|(id, tail)| needed(tail).map(move |payload| (id, payload))).collect())
            .await?;
        for row in rows.into_iter().filter(|row| !self.broken.contains_key(&row.id)).collect::<Vec<_>>() {
            match self.replay(engine, &row, tails.remove(&row.id).unwrap_or_default()) {
                Ok(cached) => self.insert(cached),
                Err(error) => self.set_aside(row.id, error),
            }
        }
        ids.retain(|id| self.get(id).is_none());
        Ok(ids)
    }

    fn replay(&mut self, engine: &Engine, row: &TaskRow, mut tail: Vec<(Record, Event)>) -> Result<Cached, Error> {
        if let Some(missing) = needed(&mut tail).find(|payload| payload.body.is_none()) {
            return Err(Code::Internal.error(format!("its payload {} is missing", missing.digest)));
        }
        let mut events = tail.iter().map(|(_, event)| event);
        let mut cached = match self.tasks.remove(&row.id) {
            Some(cached) => *cached,
            None => {
                let first = events.next().ok_or_else(|| Code::Internal.error("it has no events"))?;
                let mut task = Task::begin(row.id.clone(), row.head.salt, first)?;
                task.attach(engine.plans.program(&task.submission, &engine.limits)?);
                Cached::new(task, row.created)
            }
        };
        events.try_for_each(|event| cached.task.apply(event))?;
        if let Some((last, _)) = tail.last() {
            cached.head = Head { sequence: last.sequence, position: last.position, hash: last.hash, ..cached.head };
        }
        if cached.head.sequence < row.head.sequence {
            return Err(Code::Internal.error("its last events are missing"));
        }
        cached.task.rescan(row.summary.needs.unfinished);
        Ok(Cached { stale: false, is_unfinished: row.summary.needs.unfinished, used: Instant::now(), ..cached })
    }

    fn set_aside(&mut self, id: TaskId, error: Error) {
        let error = Code::Internal.error(format!("task {id} cannot be read, and is set aside: {error}"));
        tracing::error!(task_id = %id, "{error}");
        self.tasks.remove(&id);
        self.broken.insert(id, error);
    }
}

/// The payloads that `decide` may read: not the input of a job that has succeeded, nor a value of memory that is gone.
fn needed(tail: &mut [(Record, Event)]) -> impl Iterator<Item = &mut ripieno_core::Payload> {
    let (mut done, mut newest) = (HashSet::new(), HashMap::new());
    for (_, event) in tail.iter() {
        match &event.data {
            EventData::Ended { frame, outcome: Outcome::Succeeded(_), .. } => _ = done.insert(*frame),
            EventData::Wrote(memo) if memo.layer != Layer::Knowledge => {
                _ = newest.insert((memo.layer, &memo.key), event.sequence)
            }
            _ => {}
        }
    }
    let newest: HashSet<u64> = newest.into_values().collect();
    let is_spent = move |event: &Event| match &event.data {
        EventData::Opened(opening) => !event.agent.is_empty() && done.contains(&opening.frame),
        EventData::Wrote(_) => !newest.contains(&event.sequence),
        EventData::Read(memo) => memo.attempt.is_none_or(|attempt| done.contains(&attempt.frame)),
        _ => false,
    };
    tail.iter_mut().flat_map(move |(_, event)| {
        let payloads = if is_spent(event) { Vec::new() } else { event.data.payloads() };
        payloads.into_iter().chain(event.origin.unsupported.as_deref_mut())
    })
}
