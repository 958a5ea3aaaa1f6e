//! Creating a task, with its user and its place in a queue.

use std::time::Duration;

use ripieno_core::{Code, Contents, Error, TaskId};

use super::{Blocked, Enqueue, Handles, LoadedTask, Node, Reply, Submit, Submitted, decide::Then, queues::Joining};
use crate::{
    rows::{Expiry, QueueRow, SubjectKind, SubjectRow},
    task::{self, Names, Submission, Task},
};

/// What the scheduler keeps of one active task, with room to spare.
const BYTES_PER_ACTIVE_TASK: usize = 2048;

/// Whose a new task is, and where it waits. Nothing has changed yet.
#[derive(Default)]
pub(super) struct Placement {
    user: Option<User>,
    conversation: Option<SubjectRow>,
    joining: Option<Joining>,
    /// As [`Submission::hops`].
    pub hops: u32,
}

enum User {
    Named(SubjectRow),
    /// The handle of the user of the task that this one is made from.
    Inherited(ripieno_core::Name),
}

impl Node {
    pub(super) fn submit(&mut self, id: &TaskId, submit: &Submit, reply: Reply<Submitted>) -> Result<(), Blocked> {
        let Submit { program, actor, copy_of, input, queue, .. } = submit;
        let as_of = input.isolation.as_ref().and_then(|isolation| isolation.as_of);
        let knowledge = self.tables.require_knowledge(program.plans().flat_map(|plan| &plan.knowledge), as_of);
        let source = copy_of.as_ref().map(|(source, _)| self.tasks.row(source, &mut self.tables)).transpose();
        // Asking now has the subjects read together with the task's row.
        let subjects = self.subjects_of(submit);
        let (existing, source, (), subjects) = (self.tasks.row(id, &mut self.tables)?, source?, knowledge?, subjects?);
        let is_forgotten =
            matches!(queue, Some(Enqueue::Turn { handles: Some(handles), .. }) if !handles.are_of(&subjects));
        let refusal = match (existing, source) {
            _ if is_forgotten => Some(Err(Handles::forgotten())),
            (Ok(task), _) => Some(Ok(Submitted { task, created: false })),
            (Err(error), _) if matches!(error.code, Code::Erased | Code::Pruned) => {
                Some(Err(Code::AlreadyExists.error(format!("{error}; an id is never used twice, so choose another"))))
            }
            (Err(error), _) if error.code != Code::NotFound => Some(Err(error)),
            // The source may have been erased since it was read.
            (_, Some(Err(error))) => Some(Err(error)),
            _ => self.check_room_for_task().err().map(Err),
        };
        if let Some(refusal) = refusal {
            self.reply(reply, refusal);
            return Ok(());
        }
        if self.pass_on_answer(id, submit, reply)? {
            return Ok(());
        }
        let is_plain = queue.is_none() && input.names == Names::default();
        let placement = self.place(submit)?;
        let created = placement.and_then(|placement| self.create(id, submit, &placement).map(|()| placement));
        match created {
            Ok(_) if is_plain => {
                let then = Then::Submitted { reply, copy_of: copy_of.clone() };
                return self.decide(id, task::Command::Start, actor, then);
            }
            Ok(placement) => {
                let started = self.start_here(id, submit, placement);
                let row =
                    started.and(self.tasks.get(id).map(LoadedTask::row).ok_or_else(super::decide::task_has_ended));
                self.reply(reply, row.map(|task| Submitted { task, created: true }));
            }
            Err(error) => self.reply(reply, Err(error)),
        }
        Ok(())
    }

    pub(super) fn check_room_for_task(&self) -> Result<(), Error> {
        let active = self.scheduler.len();
        if active >= self.config.limits.memory_bytes / BYTES_PER_ACTIVE_TASK {
            let message = format!("{active} tasks are active, which is all that this node has memory for");
            return Err(Error::overloaded(message, Duration::from_secs(1)));
        }
        Ok(())
    }

    /// Its conversation and its user, as far as it names them itself.
    pub(super) fn subjects_of(&mut self, submit: &Submit) -> Result<[Option<SubjectRow>; 2], Blocked> {
        let Names { conversation, user } = &submit.input.names;
        let mut find = |kind, name: &Option<_>| {
            let name = name.as_ref().filter(|_| submit.copy_of.is_none());
            name.map(|name| self.subject(kind, &submit.actor, name)).transpose()
        };
        let (conversation, user) = (find(SubjectKind::Conversation, conversation), find(SubjectKind::User, user));
        Ok([conversation?, user?])
    }

    /// The row of a conversation's queue. A new conversation has none to read.
    pub(super) fn queue_of(&mut self, conversation: &SubjectRow) -> Result<QueueRow, Blocked> {
        if conversation.tasks == 0 { Ok(QueueRow::default()) } else { self.queue_row(&conversation.handle) }
    }

    /// Changes nothing. The inner error says why the task is refused.
    pub(super) fn place(&mut self, submit: &Submit) -> Result<Result<Placement, Error>, Blocked> {
        let [conversation, user] = self.subjects_of(submit)?;
        let user = match submit.copy_of.as_ref().filter(|_| submit.input.names.user.is_some()) {
            Some((source, _)) => {
                self.current_row(source)?.and_then(|row| row.summary.submission.user).map(User::Inherited)
            }
            None => user.map(User::Named),
        };
        let joining = match (&submit.queue, &conversation) {
            (Some(Enqueue::Turn { refusal: Some(error), .. }), _) => return Ok(Err(error.clone())),
            (Some(Enqueue::Turn { .. }), Some(conversation)) => {
                let (row, overlap) = (self.queue_of(conversation)?, submit.program.plan.header.conversation.overlap);
                Some(self.join_queue(conversation.handle.clone(), row, overlap)?)
            }
            (Some(Enqueue::Named { id, overlap }), _) => {
                let row = self.queue_row(id)?;
                Some(self.join_queue(id.clone(), row, *overlap)?)
            }
            _ => None,
        };
        Ok(joining.transpose().map(|joining| Placement { user, conversation, joining, hops: 0 }))
    }

    /// Puts the task in memory. It is recorded with its first decision.
    pub(super) fn create(&mut self, id: &TaskId, submit: &Submit, placement: &Placement) -> Result<(), Error> {
        let Submit { program, version, input, actor, .. } = submit;
        let (salt, now) = (self.transaction.new_salt(), self.transaction.now);
        let mut submission = Submission::new(&salt, program, *version, input.clone(), actor.clone(), now)
            .or_budget(self.config.task_budget);
        submission.hops = placement.hops;
        submission.isolation = input.isolation.as_ref().map(|it| Box::new(it.stored(&salt, self.transaction.position)));
        submission.conversation = placement.conversation.as_ref().map(|row| row.handle.clone());
        submission.user = placement.user.as_ref().map(|user| match user {
            User::Named(SubjectRow { handle, .. }) | User::Inherited(handle) => handle.clone(),
        });
        if let Some(joining) = &placement.joining {
            (submission.place, submission.deadline) = (Some(joining.place.clone()), None);
        }
        let contents = Contents::new(self.config.environment.content_source(id));
        let (task, first) = Task::submit(id.clone(), salt, program.clone(), submission, &contents, now.wall)?;
        let loaded = LoadedTask { first: Some(Box::new(first)), ..LoadedTask::new(task, contents) };
        self.tasks.insert(Box::new(loaded), now.steady());
        Ok(())
    }

    /// Records a task that `create` has made, in one commit with its queue and its subjects.
    pub(super) fn start_here(&mut self, id: &TaskId, submit: &Submit, placement: Placement) -> Result<(), Error> {
        self.decide_here(id, task::Command::Start, &submit.actor)?;
        if let Some((source, kind)) = &submit.copy_of {
            self.transaction.batch.removals.copied(source, id, *kind);
        }
        let (Placement { user, conversation, joining, .. }, plan) = (placement, &submit.program.plan);
        if let Some(User::Named(user)) = user {
            self.put_subject(SubjectRow { tasks: user.tasks + 1, expiry: None, ..user });
        }
        if let Some(mut row) = conversation {
            if let Some(Enqueue::Turn { trials, .. }) = &submit.queue {
                row.trials.extend(trials.clone());
            }
            // Only the plan that gave a conversation its expiry takes that away. A token's ends with the first turn.
            let own = plan.header.conversation.expire.map(|after| Expiry { plan: plan.name.clone(), after });
            let expiry = own.or(row.expiry.clone().filter(|expiry| row.tasks > 0 && expiry.plan != plan.name));
            self.put_subject(SubjectRow { tasks: row.tasks + 1, plan: plan.name.clone(), expiry, ..row });
        }
        if let Some(joining) = joining {
            self.enter_queue(id, joining);
        }
        Ok(())
    }
}
