//! A costly decision, together with its task, on its way to another thread and back.

use std::sync::Arc;

use ripieno_core::{Digest, Error, Json, Limits, Name, TaskId, Time, catch};

use super::LoadedTask;
use crate::task::{Command, Context, Event, Knowledge};

pub struct Evaluation {
    pub(super) task: Box<LoadedTask>,
    pub(super) command: Command,
    pub(super) actor: Name,
    pub(super) now: Time,
    pub(super) limits: Arc<Limits>,
    pub(super) knowledge: Knowledge,
}

pub struct Evaluated {
    pub(super) task: Box<LoadedTask>,
    pub(super) verdict: Verdict,
}

pub(super) enum Verdict {
    Decided(Vec<Event>),
    /// The task is as it was.
    Refused(Error),
    /// The task's state is of no use any more.
    Failed(Error),
}

impl Evaluation {
    /// For one that has to wait its turn, so that it holds no more than it must.
    pub fn release_content(&self) {
        self.task.contents.mark_saved();
        self.task.contents.release();
    }

    /// It may block, to fetch content.
    pub fn run(self) -> Box<Evaluated> {
        let Self { mut task, command, actor, now, limits, knowledge } = self;
        task.contents.mark_saved();
        let context = Context { now, actor: &actor, limits: &limits, knowledge: Some(&knowledge) };
        let verdict = match catch(|| task.task.decide(command, context)) {
            Ok(Ok(events)) => Verdict::Decided(events),
            Ok(Err(refusal)) => Verdict::Refused(refusal),
            Err(error) => Verdict::Failed(error),
        };
        Box::new(Evaluated { task, verdict })
    }
}

impl Evaluated {
    pub fn id(&self) -> &TaskId {
        &self.task.task.id
    }

    /// The store has nothing of the task yet.
    pub fn is_new(&self) -> bool {
        self.task.first.is_some()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.verdict, Verdict::Failed(_))
    }

    /// What its events will have the batch write. Storing it beforehand keeps that batch small.
    pub fn content(&self) -> Vec<(Digest, Json)> {
        if matches!(self.verdict, Verdict::Decided(_)) { self.task.contents.unwritten() } else { Vec::new() }
    }
}
