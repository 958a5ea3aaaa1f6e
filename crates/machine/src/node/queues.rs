//! Keyed queues, whose tasks run one at a time and in order: the turns of a conversation, or the runs of a schedule.
//!
//! A task is stored as soon as it is submitted, and is *held* until all before it have ended. An ending writes nothing
//! here, so no crash can lose it: whichever node sees it asks the first held task to look, and a new run asks them all.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use ripieno_core::{Code, Error, FrameId, Json, Name, Payload, TaskId};
use ripieno_plan::Overlap;

use super::{Blocked, Command, Node};
use crate::{
    rows::{CopyKind, QueueRow, TaskRow},
    task::{self, Event, EventData, History, Legacy, MAX_MESSAGE_BYTES, MemoryEntry, Place, SERVER},
};

const MAX_WAITING: usize = 1000;

/// The tasks that are held, over all nodes.
#[derive(Default)]
pub struct Held {
    places: HashMap<TaskId, Place>,
    order: BTreeMap<(Name, u64), TaskId>,
}

impl Held {
    pub fn set(&mut self, id: &TaskId, place: Option<&Place>) {
        if self.places.is_empty() && place.is_none() {
            return;
        }
        if let Some(old) = self.places.remove(id) {
            self.order.remove(&(old.queue, old.number));
        }
        if let Some(place) = place {
            self.order.insert((place.queue.clone(), place.number), id.clone());
            self.places.insert(id.clone(), place.clone());
        }
    }

    /// Those of a queue that may have something to do: the first, and any that interrupts.
    fn next(&self, queue: &Name) -> impl Iterator<Item = &TaskId> {
        let all = self.order.range((queue.clone(), 0)..=(queue.clone(), u64::MAX)).map(|(_, id)| id);
        all.enumerate().filter(|(index, id)| *index == 0 || self.places[*id].interrupts).map(|(_, id)| id)
    }

    fn queues(&self) -> Vec<Name> {
        let mut queues: Vec<Name> = self.order.keys().map(|(queue, _)| queue.clone()).collect();
        queues.dedup();
        queues
    }
}

/// A place that a task may take. Nothing has changed yet.
pub(super) struct Joining {
    pub place: Place,
    /// Without the task.
    pub row: QueueRow,
    /// Set if nothing is open before it.
    pub beginning: Option<Beginning>,
}

/// All that a task needs in order to begin.
#[derive(Default)]
pub(super) struct Beginning {
    legacy: Legacy,
    /// The turn that the legacy comes from.
    source: Option<TaskId>,
}

fn is_open(row: &TaskRow) -> bool {
    row.summary.end.is_none()
}

impl Node {
    /// A task as this batch leaves it. `None` if it is erased, pruned or damaged, and so holds nothing up.
    pub(super) fn current_row(&mut self, id: &TaskId) -> Result<Option<TaskRow>, Blocked> {
        // One that is away may have events in this batch.
        let sealed = self.transaction.batch.tasks.get(id).filter(|_| self.tasks.get(id).is_none());
        let row = match sealed {
            Some(row) => Some(row.clone()),
            None => self.tasks.row(id, &mut self.tables)?.ok(),
        };
        Ok(row.filter(|row| !row.head.is_erased()))
    }

    pub(super) fn queue_row(&mut self, queue: &Name) -> Result<QueueRow, Blocked> {
        self.tables.queues.get(queue).cloned()
    }

    pub(super) fn put_queue(&mut self, queue: &Name, row: QueueRow) {
        self.tables.queues.set(queue.clone(), row.clone());
        self.transaction.batch.queues.rows.insert(queue.clone(), Some(row));
    }

    pub(super) fn first_open(&mut self, ids: &[TaskId]) -> Result<Option<TaskRow>, Blocked> {
        let mut found = Ok(None);
        for (index, id) in ids.iter().enumerate() {
            match self.current_row(id) {
                Ok(Some(row)) if is_open(&row) => return found.map(|_| Some(row)),
                Ok(_) => {}
                // The first is usually the one. After it, all are ordered at once.
                Err(blocked) if index == 0 => return Err(blocked),
                Err(blocked) => found = Err(blocked),
            }
        }
        found
    }

    /// `row` is the queue as it stands. The inner error says why it takes no task now.
    pub(super) fn join_queue(
        &mut self,
        queue: Name,
        mut row: QueueRow,
        overlap: Overlap,
    ) -> Result<Result<Joining, Error>, Blocked> {
        let beginning = match self.first_open(&row.tasks)? {
            None => Some(self.legacy_of(&row.tasks)?),
            Some(open) if overlap == Overlap::Reject => {
                return Ok(Err(Code::Conflict.error(format!(
                    "task {} has not ended, and the plan's `overlap` lets none wait behind it; try again afterwards",
                    open.id
                ))));
            }
            Some(_) => None,
        };
        if beginning.is_none() && row.tasks.len() > MAX_WAITING {
            let rows: Vec<_> = row.tasks.iter().map(|id| self.current_row(id)).collect();
            let rows = rows.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten();
            row.tasks = rows.filter(|row| is_open(row) || !row.summary.is_held).map(|row| row.id).collect();
            if row.tasks.len() > MAX_WAITING {
                let message = format!("{MAX_WAITING} tasks already wait for their turn before this one");
                return Ok(Err(Error::overloaded(message, Duration::from_secs(1))));
            }
        }
        row.joined += 1;
        let place = Place { queue, number: row.joined, interrupts: overlap == Overlap::Interrupt };
        Ok(Ok(Joining { place, row, beginning }))
    }

    /// For a task that has just been recorded.
    pub(super) fn enter_queue(&mut self, id: &TaskId, Joining { place, mut row, beginning }: Joining) {
        row.tasks.push(id.clone());
        match beginning {
            Some(beginning) => self.begin_turn(id, &place.queue, row, beginning),
            None => {
                self.put_queue(&place.queue, row);
                self.scheduler.held.set(id, Some(&place));
                if place.interrupts {
                    self.mailboxes.post(id.clone(), Command::TakeTurn);
                }
            }
        }
    }

    /// Starts a held task if all before it have ended.
    pub(super) fn take_turn(&mut self, id: &TaskId) -> Result<(), Blocked> {
        let Some(place) = self.scheduler.held.places.get(id).cloned() else { return Ok(()) };
        let row = self.queue_row(&place.queue)?;
        let earlier = &row.tasks[..row.tasks.iter().position(|other| other == id).unwrap_or(0)];
        if self.first_open(earlier)?.is_some() {
            // The last first, so that none of them begins.
            for other in earlier.iter().rev().filter(|_| place.interrupts) {
                if self.tasks.get(other).is_none_or(|loaded| loaded.task[FrameId::ROOT].is_open()) {
                    self.mailboxes.post(other.clone(), Command::Interrupt);
                }
            }
            return Ok(());
        }
        let beginning = self.legacy_of(earlier);
        let (is_loaded, beginning) = (self.load(id, false)?, beginning?);
        let is_held = |task: &task::Task| task.is_held() && task[FrameId::ROOT].is_open();
        if is_loaded && self.tasks.get(id).is_some_and(|loaded| is_held(&loaded.task)) {
            self.begin_turn(id, &place.queue, row, beginning);
        }
        Ok(())
    }

    fn begin_turn(&mut self, id: &TaskId, queue: &Name, mut row: QueueRow, Beginning { legacy, source }: Beginning) {
        row.tasks.drain(..row.tasks.iter().position(|other| other == id).unwrap_or(0));
        self.put_queue(queue, row);
        self.scheduler.held.set(id, None);
        if let Some(source) = source {
            self.transaction.batch.removals.copied(&source, id, CopyKind::Conversation);
        }
        _ = self.decide_here(id, task::Command::Begin(Box::new(legacy)), &SERVER);
    }

    /// From tasks that have all ended. Only the first of a queue's row can have begun.
    fn legacy_of(&mut self, earlier: &[TaskId]) -> Result<Beginning, Blocked> {
        let Some(row) = earlier.first().map(|id| self.current_row(id)).transpose()?.flatten() else {
            return Ok(Beginning::default());
        };
        let Some(handover) = &row.summary.handover else { return Ok(Beginning::default()) };
        let output = row.summary.end.as_ref().and_then(|(_, outcome)| outcome.output());
        let exchange = output.map(|output| [&row.summary.submission.input, output]);
        // Each is asked for before any is waited for, so that they share a query.
        let history = self.content_of(&row.id, &handover.history);
        let summary = handover.summary.as_ref().filter(|summary| summary.size <= MAX_MESSAGE_BYTES);
        let summary = summary.map(|summary| self.content_of(&row.id, summary));
        let exchange = exchange.map(|both| both.map(|payload| self.message_of(&row.id, payload)));
        let mut asked = Vec::new();
        for inner in handover.exchanges.iter().filter(|_| output.is_some()) {
            asked.push([self.message_of(&row.id, &inner.question), self.message_of(&row.id, &inner.answer)]);
        }
        let carry = |entry: &MemoryEntry| {
            let mut entry = entry.clone();
            if let Some(value) = &mut entry.value {
                value.body = Some(self.content_of(&row.id, value)?);
            }
            Ok(entry)
        };
        let memory: Vec<Result<MemoryEntry, Blocked>> = handover.memory.iter().map(carry).collect();
        let (mut origins, mut has_origins) = (handover.origins.clone(), Ok(()));
        for payload in origins.iter_mut().flat_map(task::Origin::payloads) {
            has_origins = has_origins.and(self.content_of(&row.id, payload).map(|json| payload.body = Some(json)));
        }

        has_origins?;
        let mut history = History::read(&history?);
        if let Some(summary) = summary {
            history.fold(&summary?);
        }
        if let Some([input, output]) = exchange {
            let mut exchanges = Vec::new();
            for [question, answer] in asked {
                exchanges.push([question?, answer?]);
            }
            history.add(&input?, &exchanges, &output?);
        }
        let legacy = Legacy { history, memory: memory.into_iter().collect::<Result<_, _>>()?, origins };
        Ok(Beginning { legacy, source: Some(row.id.clone()) })
    }

    fn message_of(&mut self, task: &TaskId, payload: &Payload) -> Result<Json, Blocked> {
        if payload.size > MAX_MESSAGE_BYTES {
            Ok(History::left_out(payload.size))
        } else {
            self.content_of(task, payload)
        }
    }

    /// Null if the store has lost it.
    fn content_of(&mut self, task: &TaskId, payload: &Payload) -> Result<Json, Blocked> {
        let key = (task.clone(), payload.digest);
        let at_hand = (payload.body.clone())
            .or_else(|| self.tasks.get(task)?.contents.resident(&payload.digest))
            .or_else(|| self.transaction.batch.payloads.get(&key).cloned());
        match at_hand {
            Some(json) => Ok(json),
            None => Ok(self.tables.content.get(&key)?.clone().unwrap_or_else(Json::null)),
        }
    }

    /// For each event that this node records.
    pub(super) fn follow_queue(&mut self, id: &TaskId, event: &Event) {
        if matches!(event.data, EventData::Ended { frame: FrameId::ROOT, .. })
            && let Some(place) = self.tasks.get(id).and_then(|loaded| loaded.task.submission.place.clone())
        {
            self.scheduler.held.set(id, None);
            self.wake_queue(&place.queue);
        }
    }

    /// The queues in which a task may begin after another node's change to this one. All, if its row is gone.
    pub(super) fn queues_behind(&self, row: Option<&TaskRow>) -> Vec<Name> {
        let Some(row) = row else { return self.scheduler.held.queues() };
        let place = row.summary.submission.place.iter().filter(|_| !is_open(row) || row.summary.is_held);
        place.map(|place| place.queue.clone()).collect()
    }

    pub(super) fn wake_queue(&mut self, queue: &Name) {
        for id in self.scheduler.held.next(queue) {
            self.mailboxes.post(id.clone(), Command::TakeTurn);
        }
    }

    /// The inner error says why resuming the task would take it out of its order.
    pub(super) fn check_order(&mut self, id: &TaskId) -> Result<Result<(), Error>, Blocked> {
        let task = self.tasks.get(id).map(|loaded| &loaded.task).filter(|task| !task[FrameId::ROOT].is_open());
        let why = match task.map(|task| (task.is_held(), task.submission.conversation.clone())) {
            Some((true, _)) => "it ended before it began; submit it again under another id",
            Some((_, Some(queue))) if !self.queue_row(&queue)?.tasks.contains(id) => {
                "a later turn of its conversation has begun; send the message again, or fork the task"
            }
            _ => return Ok(Ok(())),
        };
        Ok(Err(Code::FailedPrecondition.error(format!("task {id} cannot be resumed: {why}"))))
    }
}
