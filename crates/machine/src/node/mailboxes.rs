//! Commands that have arrived and not yet run. One that has to wait holds up only those behind it in its own mailbox.

use std::collections::VecDeque;

use foldhash::HashMap;
use ripieno_core::TaskId;

use super::{Blocked, Command};

#[derive(Default)]
pub struct Mailboxes {
    boxes: HashMap<TaskId, Mailbox>,
    /// They take turns, a command each.
    ready: VecDeque<TaskId>,
    reading: Vec<TaskId>,
}

#[derive(Default)]
struct Mailbox {
    commands: VecDeque<Command>,
    /// It is in neither list, as its task is away.
    is_asleep: bool,
}

impl Mailboxes {
    pub fn post(&mut self, id: TaskId, command: Command) {
        if !self.boxes.contains_key(&id) {
            self.ready.push_back(id.clone());
        }
        self.boxes.entry(id).or_default().commands.push_back(command);
    }

    /// As `post`, and its mailbox has the next turn.
    pub fn post_first(&mut self, id: TaskId, command: Command) {
        self.post(id.clone(), command);
        if let Some(place) = self.ready.iter().rposition(|ready| *ready == id) {
            self.ready.remove(place);
            self.ready.push_front(id);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The caller must follow it with `done` or `put_back`.
    pub fn next(&mut self) -> Option<(TaskId, Command)> {
        let id = self.ready.pop_front()?;
        let command = self.boxes.get_mut(&id)?.commands.pop_front()?;
        Some((id, command))
    }

    pub fn done(&mut self, id: TaskId) {
        if self.boxes.get(&id).is_some_and(|mailbox| mailbox.commands.is_empty()) {
            self.boxes.remove(&id);
        } else {
            self.ready.push_back(id);
        }
    }

    pub fn put_back(&mut self, id: TaskId, command: Command, blocked: Blocked) {
        let mailbox = self.boxes.entry(id.clone()).or_default();
        mailbox.commands.push_front(command);
        match blocked {
            Blocked::Read => self.reading.push(id),
            Blocked::Task => mailbox.is_asleep = true,
        }
    }

    /// They go to the front, so that what was read for them is used in this batch.
    pub fn retry_reads(&mut self) {
        self.reading.drain(..).rev().for_each(|id| self.ready.push_front(id));
    }

    pub fn wake(&mut self, id: &TaskId) {
        if self.boxes.get_mut(id).is_some_and(|mailbox| std::mem::take(&mut mailbox.is_asleep)) {
            self.ready.push_back(id.clone());
        }
    }
}
