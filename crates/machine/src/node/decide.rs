//! Getting a task into memory, and having it decide: here if that is cheap, and otherwise on another thread.

use ripieno_core::{AttemptId, Code, Error, Name, Payload, TaskId};

use super::{
    Action, Blocked, ChildCallAnswer, Evaluation, Loaded, LoadedTask, MemoryValue, Node, Reply, Session, Submitted,
    Written,
    evaluation::Verdict,
    knowledge::Seen,
    tables::KnowledgeKey,
    task_cache::Returned,
    waiters::{Awaited, Waiter},
};
use crate::{
    rows::{CopyKind, TaskRow},
    task::{self, Context, Cost, Event, Needs, Progress, SERVER},
};

/// After another node has spoilt an evaluation, the next one runs under the lock unless it is larger than this.
const MAX_BYTES_TO_REDO_HERE: usize = 32 << 20;

/// What follows a decision, wherever it was made.
pub(super) enum Then {
    Nothing,
    Done(Reply<()>),
    Row(Reply<TaskRow>),
    Submitted {
        reply: Reply<Submitted>,
        copy_of: Option<(TaskId, CopyKind)>,
    },
    Acknowledge {
        session: Session,
        attempt: AttemptId,
        receipt: Option<Reply<()>>,
    },
    /// `frames` is how many the task had before.
    ChildCall {
        attempt: AttemptId,
        request_id: Name,
        frames: usize,
        peeks: bool,
        reply: Reply<ChildCallAnswer>,
        receipt: Reply<()>,
    },
    Read {
        value: Option<MemoryValue>,
        reply: Reply<Option<MemoryValue>>,
        key: Option<KnowledgeKey>,
    },
    Written {
        written: Written,
        reply: Reply<Written>,
        key: Option<KnowledgeKey>,
    },
}

/// A decision that is being made on another thread.
pub(super) struct Pending {
    then: Then,
    /// The key that submitted the task.
    owner: Name,
    /// The knowledge that it rests on. It is void if any of that has changed.
    seen: Vec<Seen>,
    /// As [`task::Task::knowledge_as_of`].
    as_of: Option<i64>,
}

pub(super) fn task_has_ended() -> Error {
    Code::StaleAttempt.error("the attempt has ended, and so has its task")
}

impl Node {
    /// Whether the task is in memory, with all that it needs in order to decide.
    pub(super) fn load(&mut self, id: &TaskId, even_closed: bool) -> Result<bool, Blocked> {
        self.tasks.load(id, even_closed, &mut self.tables)?;
        match self.tasks.get(id) {
            Some(LoadedTask { task, .. }) => {
                self.tables.require_knowledge(task.knowledge_reads(), task.knowledge_as_of()).map(|()| true)
            }
            None => {
                self.reconcile(id);
                Ok(false)
            }
        }
    }

    pub(super) fn take_loaded(&mut self, loaded: Loaded) {
        let id = loaded.id.clone();
        self.mailboxes.wake(&id);
        self.transaction.effort += 1;
        if let Some(error) = self.tasks.take_loaded(loaded, self.transaction.now.steady()) {
            self.transaction.actions.push(Action::TaskSetAside(id.clone(), error));
        } else if self.tasks.get(&id).is_none() {
            // It may have left its queues while it was away.
            return self.mailboxes.post(id, super::Command::Sync);
        }
        self.reconcile(&id);
    }

    /// Brings the node's indexes into line with a task that has just been loaded, or has turned out to be over.
    fn reconcile(&mut self, id: &TaskId) {
        let task = self.tasks.get(id).map(|loaded| &loaded.task);
        self.scheduler.set(id, &task.map_or_else(Needs::default, |task| task.needs()), self.transaction.now.steady());
        self.workers.reconcile(id, task);
        self.waiters.wake(id, task, None, &mut self.transaction);
    }

    /// If the clock has been set, moves the task's deadlines with it.
    pub(super) fn follow_clock(&mut self, id: &TaskId) {
        let skew = self.transaction.now.skew;
        if self.tasks.get(id).is_some_and(|loaded| loaded.task.skew != skew) {
            _ = self.run_turn(id, task::Command::StepClock { skew }, &SERVER, false);
        }
    }

    fn run_turn(&mut self, id: &TaskId, command: task::Command, actor: &Name, works: bool) -> Result<(), Error> {
        let loaded = self.tasks.get_mut(id).ok_or_else(task_has_ended)?;
        let knowledge = works.then(|| self.tables.knowledge_for(&loaded.task)).flatten();
        let context = Context {
            now: self.transaction.now.wall,
            actor,
            limits: &self.config.limits,
            knowledge: knowledge.as_ref(),
        };
        self.deciding = Some(id.clone());
        let events = loaded.task.decide(command, context);
        self.transaction.effort += loaded.task.effort / 2;
        let recorded = events.map(|events| self.record(id, events));
        self.deciding = None;
        recorded
    }

    /// For a command that must share a commit with something else. The task must have been loaded in this transaction.
    pub(super) fn decide_here(&mut self, id: &TaskId, command: task::Command, actor: &Name) -> Result<(), Error> {
        self.follow_clock(id);
        let cost = self.tasks.get(id).map(|loaded| loaded.task.cost(&command, self.transaction.now.wall));
        self.run_turn(id, command, actor, cost == Some(Cost::Cheap))
    }

    /// It is the last thing that a handler does. If it blocks, the command is completed when the decision comes back,
    /// or run again if that is void by then.
    pub(super) fn decide(
        &mut self,
        id: &TaskId,
        command: task::Command,
        actor: &Name,
        then: Then,
    ) -> Result<(), Blocked> {
        self.follow_clock(id);
        let now = self.transaction.now.wall;
        self.deciding = Some(id.clone());
        let cost = self.tasks.get(id).map(|loaded| loaded.task.cost(&command, now));
        self.deciding = None;
        if cost != Some(Cost::Costly) || self.contended.remove(id) {
            let result = self.run_turn(id, command, actor, cost != Some(Cost::CheapWithoutWork));
            self.follow_up(id, then, result);
            return Ok(());
        }
        self.seal(id);
        let Some(loaded) = self.tasks.get(id) else { return Ok(()) };
        let key = if let Then::Read { key, .. } | Then::Written { key, .. } = &then { key.as_ref() } else { None };
        let as_of = loaded.task.knowledge_as_of();
        let seen =
            loaded.task.knowledge_reads().into_iter().chain(key).map(|key| self.tables.seen(key, as_of)).collect();
        let knowledge = self.tables.knowledge_for(&loaded.task).unwrap_or_default();
        let owner = loaded.task.submission.owner.clone();
        if let Some(task) = self.tasks.send_away(id, Some(Pending { then, owner, seen, as_of })) {
            let evaluation =
                Evaluation { task, command, actor: actor.clone(), now, limits: self.config.limits.clone(), knowledge };
            self.transaction.actions.push(Action::Evaluate(Box::new(evaluation)));
        }
        Err(Blocked::Task)
    }

    /// Takes in a decision that has come back. False if there is none, or it is void.
    pub(super) fn complete(&mut self, id: &TaskId) -> Result<bool, Blocked> {
        let Some(pending) = self.tasks.pending(id) else { return Ok(false) };
        self.tables.require_knowledge(pending.seen.iter().map(|seen| &seen.key), pending.as_of)?;
        let mut is_void = pending.seen.iter().any(|seen| self.tables.seen(&seen.key, pending.as_of) != *seen);
        match &pending.then {
            // Its source may have been erased meanwhile.
            Then::Submitted { copy_of: Some((source, _)), .. } => {
                is_void |= self.tasks.row(source, &mut self.tables)?.is_err()
            }
            Then::Written { key: Some(_), .. } => self.tables.require_writer(Some(&pending.owner))?,
            _ => {}
        }
        let Some(Returned { evaluated, pending, is_outdated }) = self.tasks.take_returned(id) else { return Ok(false) };
        let bytes = evaluated.content().iter().map(|(_, json)| json.size()).sum::<usize>();
        let result: Result<Vec<Event>, Error> = match evaluated.verdict {
            Verdict::Decided(events) if !is_void && !is_outdated => Ok(events),
            Verdict::Refused(refusal) if !is_void && !is_outdated => Err(refusal),
            verdict => {
                self.tasks.discard(evaluated.task);
                match verdict {
                    Verdict::Failed(error) if error.code != Code::Unavailable && !is_outdated => {
                        let error = self.tasks.set_aside(id, &error);
                        self.transaction.actions.push(Action::TaskSetAside(id.clone(), error));
                    }
                    Verdict::Failed(_) => {}
                    _ if bytes <= MAX_BYTES_TO_REDO_HERE => _ = self.contended.insert(id.clone()),
                    _ => {}
                }
                // It may have left its queues while it was away. So may a new one, if another node got there first.
                self.mailboxes.post(id.clone(), super::Command::Sync);
                return Ok(false);
            }
        };
        self.tasks.insert(evaluated.task, self.transaction.now.steady());
        self.transaction.touch(id);
        self.deciding = Some(id.clone());
        let result = result.map(|events| self.record(id, events));
        self.deciding = None;
        self.follow_up(id, pending.then, result);
        Ok(true)
    }

    fn follow_up(&mut self, id: &TaskId, then: Then, result: Result<(), Error>) {
        let loaded = self.tasks.get(id);
        let row = |result: Result<(), Error>| result.and_then(|()| Ok(loaded.ok_or_else(task_has_ended)?.row()));
        match then {
            Then::Nothing => {}
            Then::Done(reply) => self.transaction.reply(reply, result),
            Then::Row(reply) => self.transaction.reply(reply, row(result)),
            Then::Submitted { reply, copy_of } => {
                if let Some((source, kind)) = copy_of {
                    self.transaction.batch.removals.copied(&source, id, kind);
                }
                self.transaction.reply(reply, row(result).map(|task| Submitted { task, created: true }));
            }
            Then::Acknowledge { session, attempt, receipt } => {
                self.acknowledge(&session, attempt, result.is_err(), receipt)
            }
            Then::ChildCall { attempt, request_id, frames, peeks, reply, receipt } => {
                self.transaction.reply(receipt, Ok(()));
                let task = loaded.map(|loaded| &loaded.task);
                let open = task.and_then(|task| match task.progress((&attempt).into(), &request_id) {
                    Ok(Progress::Open(frame)) => Some((task, frame)),
                    _ => None,
                });
                // Only the request that opened a tool call is to make it.
                let call = open
                    .filter(|(_, frame)| frame.0 as usize >= frames)
                    .and_then(|(task, frame)| task.tool_invocation(frame).map(ChildCallAnswer::CallTool));
                let is_unanswered = peeks && !task.is_some_and(|task| task.is_replayed((&attempt).into(), &request_id));
                let call =
                    call.or(is_unanswered.then(|| ChildCallAnswer::Done { step: Name::default(), outcome: None }));
                match result.map(|()| call).transpose() {
                    Some(answer) => self.transaction.reply(reply, answer),
                    None => {
                        let tool_caller =
                            open.and_then(|(task, frame)| task.tool_caller(frame)).filter(|node| *node != self.id);
                        let waiter =
                            Waiter { awaited: Awaited::Request { attempt, id: request_id }, reply, tool_caller };
                        self.waiters.add(id, task, waiter, &mut self.transaction);
                    }
                }
            }
            Then::Read { mut value, reply, .. } => {
                value.iter_mut().for_each(|read| Payload::pin(&mut read.value));
                self.transaction.reply(reply, result.map(|()| value));
            }
            Then::Written { written, reply, .. } => self.transaction.reply(reply, result.map(|()| written)),
        }
    }
}
