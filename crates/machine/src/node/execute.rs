//! Runs one command. A handler first asks for all that it reads, any of which may block it, and only then changes things.

use ripieno_core::{AttemptId, Error, Name, TaskId};
use smol_str::format_smolstr;

use super::{
    AttemptRequest, Blocked, Command, Node, admin,
    decide::{Then, task_has_ended},
    waiters::{Awaited, Waiter},
};
use crate::task::{self, AttemptRef, SERVER};

/// An attempt that is running.
pub(super) struct Acting {
    pub attempt: AttemptRef,
    pub actor: Name,
}

impl Node {
    /// Orders rows that the command is sure to need, so that many commands share one query. Leaving any out is harmless.
    pub(super) fn read_ahead(&mut self, command: &Command) {
        let scopes = match command {
            Command::Reserve { reservation, .. } => &reservation.scopes[..],
            Command::Settle { call, .. } => self.holds.get(call).map_or(&[][..], |hold| &hold.scopes),
            _ => return,
        };
        _ = self.tables.accounts.require(scopes.iter().map(|(scope, _)| scope));
    }

    /// Runs the command at the front of a mailbox, or completes it if its decision has come back from another thread.
    pub(super) fn step(&mut self, id: &TaskId, command: &Command) -> Result<(), Blocked> {
        if self.complete(id)? {
            return Ok(());
        }
        if self.tasks.is_away(id) {
            return self.tasks.load(id, true, &mut self.tables).map(drop);
        }
        self.execute(id, command)?;
        // A command that runs again after a void evaluation may no longer need one.
        self.contended.remove(id);
        Ok(())
    }

    fn execute(&mut self, id: &TaskId, command: &Command) -> Result<(), Blocked> {
        match command {
            Command::Submit { submit, reply } => self.submit(id, submit, *reply)?,
            Command::Decide { command, actor, reply } => {
                // Only a person has business with a task that is over.
                let even_closed = matches!(
                    **command,
                    task::Command::Decide(_)
                        | task::Command::Signal(_)
                        | task::Command::Resume { .. }
                        | task::Command::Note { .. }
                );
                if self.load(id, even_closed)? {
                    let resumes = matches!(**command, task::Command::Resume { .. });
                    match if resumes { self.check_order(id)? } else { Ok(()) } {
                        Ok(()) => self.decide(id, (**command).clone(), actor, Then::Row(*reply))?,
                        Err(error) => self.reply(*reply, Err(error)),
                    }
                } else {
                    let row = self.tasks.row(id, &mut self.tables)?;
                    self.reply(*reply, row);
                }
            }
            Command::Attempt { attempt, request } => self.serve_attempt(attempt, request)?,
            Command::WatchToolCall { frame, reply } => {
                self.load(id, false)?;
                let waiter = Waiter { awaited: Awaited::ToolCall(*frame), reply: *reply, tool_caller: None };
                self.waiters.add(id, self.tasks.get(id).map(|loaded| &loaded.task), waiter, &mut self.transaction);
            }
            Command::PutMemory { key, change, reply } => self.put_memory_as_key(id, key, change, *reply)?,
            Command::Report { session, attempt, report, receipt } => self.report(session, attempt, report, *receipt)?,
            Command::Log { attempt, lines, receipt } => self.log(attempt, lines, *receipt)?,
            Command::Reserve { reservation, reply } => {
                let admitted = self.reserve(reservation)?;
                self.reply(*reply, admitted);
            }
            Command::Settle { call, end, reply } => {
                let was_held = self.holds.get(call).is_some();
                self.settle(call, end)?;
                if let Some(reply) = reply {
                    self.reply(*reply, Ok(was_held));
                }
            }
            Command::Erase { actor, reply } => {
                let erased = self.erase(id, actor)?;
                self.reply(*reply, erased);
            }
            Command::Fire { firing, reply } => {
                let fired = self.fire(id, firing)?;
                self.reply(*reply, fired);
            }
            Command::Publish { publication, reply } => {
                let published = self.publish(publication)?;
                self.reply(*reply, published);
            }
            Command::Forget(requests) => self.waiters.forget(id, requests),
            Command::Admin { actor, act } => {
                admin::perform(act, actor, &mut self.tables, &mut self.tasks, &self.holds, &mut self.transaction)?
            }
            Command::Connect { connect, reply } => {
                let lease_owner = self.connect(connect);
                self.reply(*reply, Ok(lease_owner));
            }
            Command::Drain(session) => self.workers.drain(session),
            Command::Sent { session, attempts } => attempts.iter().for_each(|id| self.workers.sent(session, id)),
            Command::Disconnect { session, grace } => {
                if self.workers.leave(session, self.transaction.now.steady() + *grace) {
                    self.transaction.batch.workers.insert(session.lease_owner.clone(), None);
                }
            }
            Command::CountQueued(reply) => self.reply(*reply, Ok(self.scheduler.queued_jobs())),
            Command::Join(past) => self.join(past)?,
            Command::Beat => self.beat()?,
            Command::Tick => {
                if self.load(id, false)? {
                    self.look_up(id)?;
                    self.decide(id, task::Command::Tick, &SERVER, Then::Nothing)?;
                }
            }
            Command::AnswerWith { message, submit, reply } => self.answer_with(id, message, submit, *reply)?,
            Command::TakeTurn => self.take_turn(id)?,
            Command::Interrupt => {
                if self.load(id, false)? {
                    let reason = "a later message interrupted it".into();
                    self.decide(id, task::Command::Cancel { reason }, &SERVER, Then::Nothing)?;
                }
            }
            Command::Sync => _ = self.load(id, false)?,
            Command::Reclaim(session) => self.reclaim(id, session)?,
            Command::Lose(lease_owner) => self.lose(id, lease_owner)?,
            Command::Unroute(queue) => {
                if self.load(id, false)? {
                    _ = self.decide_here(id, task::Command::Unroute { queue: queue.clone() }, &SERVER);
                }
            }
        }
        Ok(())
    }

    /// Loads the attempt's task. The inner error says that the attempt has ended.
    pub(super) fn acting(&mut self, id: &AttemptId) -> Result<Result<Acting, Error>, Blocked> {
        self.load(&id.task, false)?;
        Ok(self.tasks.get(&id.task).ok_or_else(task_has_ended).and_then(|loaded| {
            let attempt = loaded.task.attempt(id)?;
            Ok(Acting { attempt, actor: format_smolstr!("@agent:{}", loaded.task[attempt.frame].agent()) })
        }))
    }

    fn serve_attempt(&mut self, id: &AttemptId, request: &AttemptRequest) -> Result<(), Blocked> {
        let acting = match self.acting(id)? {
            Ok(acting) => acting,
            Err(error) => {
                self.refuse_attempt(request, error);
                return Ok(());
            }
        };
        let (attempt, actor) = (acting.attempt, &acting.actor);
        match request {
            AttemptRequest::Check(reply) => self.reply(*reply, Ok(())),
            AttemptRequest::Note { kind, detail, reply } => {
                let command = task::Command::Note { attempt: Some(attempt), kind, detail: detail.clone() };
                self.decide(&id.task, command, actor, Then::Done(*reply))?;
            }
            AttemptRequest::ForceReply { reason, reply } => {
                self.decide(
                    &id.task,
                    task::Command::ForceReply { attempt, reason: *reason },
                    actor,
                    Then::Done(*reply),
                )?;
            }
            AttemptRequest::Extend { wait, reply } => {
                self.decide(&id.task, task::Command::Extend { attempt, wait: *wait }, &SERVER, Then::Done(*reply))?;
            }
            AttemptRequest::ChildCall { request, reply, receipt } => {
                self.child_call(id, &acting, request, *reply, *receipt)?
            }
            AttemptRequest::GetResult { place, reply } => {
                let result = self.tasks.get(&id.task).and_then(|loaded| loaded.task.result(attempt, place));
                if result.as_ref().is_some_and(|result| result.is_awaited) {
                    _ = self.decide_here(&id.task, task::Command::ReuseResult { attempt, place: place.clone() }, actor);
                }
                self.reply(*reply, Ok(result));
            }
            AttemptRequest::IsAnswerDue { outstanding, held, reply } => {
                let (task, now) = (self.tasks.get(&id.task).map(|loaded| &loaded.task), self.transaction.now.wall);
                self.reply(*reply, Ok(task.is_none_or(|task| task.is_answer_due(attempt, *outstanding, *held, now))));
            }
            AttemptRequest::RecordResult { place, value, failed, reply } => {
                let command = task::Command::RecordResult {
                    attempt,
                    place: place.clone(),
                    value: value.clone(),
                    failed: *failed,
                };
                self.decide(&id.task, command, actor, Then::Done(*reply))?;
            }
            AttemptRequest::RemainingBudget { place, scopes, reply } => {
                self.remaining_budget(&id.task, &acting, place, scopes, *reply)?
            }
            AttemptRequest::Abandon { request_id, reply } => {
                let command = task::Command::Abandon { attempt, request_id: request_id.clone() };
                self.decide(&id.task, command, actor, Then::Done(*reply))?;
            }
            AttemptRequest::GetMemory { layer, key, journaled, reply } => {
                self.get_memory(&id.task, &acting, (*layer, key), journaled.as_ref(), *reply)?
            }
            AttemptRequest::BeginQuery { query, reply } => {
                let source = self.begin_query(&id.task, &acting, query)?;
                self.reply(*reply, source);
            }
            AttemptRequest::EndQuery { query, matches, reply } => {
                self.end_query(&id.task, &acting, (query, matches), *reply)?
            }
            AttemptRequest::PutMemory { change, reply } => self.put_memory(&id.task, &acting, change, *reply)?,
        }
        Ok(())
    }

    fn refuse_attempt(&mut self, request: &AttemptRequest, error: Error) {
        match request {
            AttemptRequest::Check(reply)
            | AttemptRequest::Note { reply, .. }
            | AttemptRequest::ForceReply { reply, .. }
            | AttemptRequest::RecordResult { reply, .. }
            | AttemptRequest::Abandon { reply, .. }
            | AttemptRequest::Extend { reply, .. } => self.reply(*reply, Err(error)),
            AttemptRequest::IsAnswerDue { reply, .. } => self.reply(*reply, Err(error)),
            AttemptRequest::GetResult { reply, .. } => self.reply(*reply, Err(error)),
            AttemptRequest::RemainingBudget { reply, .. } => self.reply(*reply, Err(error)),
            AttemptRequest::ChildCall { reply, receipt, .. } => {
                self.reply(*receipt, Ok(()));
                self.reply(*reply, Err(error));
            }
            AttemptRequest::GetMemory { reply, .. } => self.reply(*reply, Err(error)),
            AttemptRequest::BeginQuery { reply, .. } => self.reply(*reply, Err(error)),
            AttemptRequest::EndQuery { reply, .. } => self.reply(*reply, Err(error)),
            AttemptRequest::PutMemory { reply, .. } => self.reply(*reply, Err(error)),
        }
    }
}
