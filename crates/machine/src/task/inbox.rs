//! A task's inbox. A signal stays there until a wait for its name takes it, so neither has to come first.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use ripieno_core::{Code, Digest, Error, FrameId, Json, Limits, Name, Payload};
use serde::{Deserialize, Serialize};

use super::{Awaits, Event, EventData, Outcome, Task, turn::Turn};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inbox {
    /// By name, oldest first.
    unread: BTreeMap<Name, VecDeque<Payload>>,
    count: usize,
    bytes: usize,
    /// Of every signal that had one.
    ids: HashSet<Digest>,
    /// The open frames that wait for a signal, by its name, and those that sleep.
    waiting: BTreeSet<(Name, FrameId)>,
    sleeping: BTreeSet<FrameId>,
}

#[derive(Clone, Debug)]
pub struct Signal {
    pub name: Name,
    pub value: Json,
    /// Empty if the sender gave none.
    pub id: String,
}

impl Inbox {
    pub fn receive(&mut self, name: &Name, value: &Payload, id: Option<Digest>) {
        self.unread.entry(name.clone()).or_default().push_back(value.clone());
        (self.count, self.bytes) = (self.count + 1, self.bytes + value.size);
        self.ids.extend(id);
    }

    pub fn take(&mut self, name: &Name) -> Option<()> {
        let signals = self.unread.get_mut(name)?;
        (self.count, self.bytes) = (self.count - 1, self.bytes - signals.pop_front()?.size);
        if signals.is_empty() {
            self.unread.remove(name);
        }
        Some(())
    }

    pub fn put_back(&mut self, name: &Name, value: &Payload) {
        self.unread.entry(name.clone()).or_default().push_front(value.clone());
        (self.count, self.bytes) = (self.count + 1, self.bytes + value.size);
    }

    pub fn set_waiting(&mut self, frame: FrameId, awaits: &Awaits, is_open: bool) {
        _ = match (awaits, is_open) {
            (Awaits::Signal(name), true) => self.waiting.insert((name.clone(), frame)),
            (Awaits::Signal(name), false) => self.waiting.remove(&(name.clone(), frame)),
            (Awaits::Time, true) => self.sleeping.insert(frame),
            (Awaits::Time, false) => self.sleeping.remove(&frame),
        };
    }

    /// The names that the first few waits are for.
    pub fn awaited_names(&self) -> Vec<Name> {
        let mut names: Vec<Name> = self.waiting.iter().take(5).map(|(name, _)| name.clone()).collect();
        names.dedup();
        names
    }

    pub fn has_sleepers(&self) -> bool {
        !self.sleeping.is_empty()
    }

    pub fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.unread.values_mut().flatten()
    }

    fn waits_for(&self, name: &Name) -> impl DoubleEndedIterator<Item = FrameId> {
        self.waiting.range((name.clone(), FrameId::ROOT)..=(name.clone(), FrameId(u32::MAX))).map(|(_, frame)| *frame)
    }
}

impl Task {
    /// The oldest wait for this name. One that an earlier attempt left open, and that the running attempt has not made
    /// again, comes after the others.
    fn receiver(&self, name: &Name) -> Option<FrameId> {
        let is_wanted = |id: &FrameId| {
            let journal = self[*id].child_call().and(self[*id].parent).and_then(|job| self[job].journal());
            journal.is_none_or(|journal| journal.current.awaited.contains(id))
        };
        self.inbox.waits_for(name).find(is_wanted).or_else(|| self.inbox.waits_for(name).next())
    }
}

impl Turn<'_> {
    pub fn signal(&mut self, Signal { name, value, id }: Signal) -> Result<(), Error> {
        let (task, limits) = (&*self.task, self.limits);
        let id = (!id.is_empty()).then(|| task.salt.digest(&Json::of(&(&name, id))));
        if id.is_some_and(|id| task.inbox.ids.contains(&id)) {
            return Ok(());
        }
        if let Some(outcome) = task[FrameId::ROOT].outcome() {
            let advice = if outcome.output().is_some() { "" } else { "; resume it, and send the signal again" };
            let why = format!("task {} has ended as {}, so nothing would read it{advice}", task.id, outcome.status());
            return Err(Code::FailedPrecondition.error(why));
        }
        self.check_room()?;
        match task.receiver(&name) {
            Some(frame) => {
                if let Some(schema) = &task.op(frame).output_schema {
                    let what = format!("the value fails the output_schema of step {:?}", task[frame].step);
                    schema.require(&value, Code::InvalidArgument, &what)?;
                }
            }
            None if task.inbox.count >= limits.unread_signals => {
                let found = format_args!("task {} would have {} unread signals", task.id, task.inbox.count + 1);
                return Err(Limits::exceeded(found, "unread_signals", limits.unread_signals));
            }
            None if task.inbox.bytes + value.size() > limits.payload_bytes => {
                let total = task.inbox.bytes + value.size();
                let found = format_args!("the unread signals of task {} would come to {total} bytes", task.id);
                return Err(Limits::exceeded(found, "payload_bytes", limits.payload_bytes));
            }
            None => {}
        }
        let data = EventData::Signalled { name: name.clone(), value: self.payload(value), id };
        self.emit(FrameId::ROOT, Event::draft("signal.received", data));
        self.deliver(&name);
        Ok(())
    }

    /// Gives the oldest unread signal of this name to a wait, if there is one of each.
    pub fn deliver(&mut self, name: &Name) {
        let Some(value) = self.task.inbox.unread.get(name).and_then(VecDeque::front) else { return };
        let Some(frame) = self.task.receiver(name) else { return };
        let (value, op) = (value.json(), self.task.op(frame).clone());
        self.emit(frame, Event::draft("signal.taken", EventData::SignalTaken(frame)));
        let outcome = self.accept(&op, value).map(Outcome::Succeeded);
        self.end(frame, outcome.unwrap_or_else(|error| Outcome::Failed(self.failure(frame, &error))));
    }
}
