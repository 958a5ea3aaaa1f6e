//! What an attempt asks for that its journal may answer, hold back or refuse.

use ripieno_core::{AttemptId, Error, Json, Limit, TaskId};

use super::{Blocked, ChildCallAnswer, Node, Reply, decide::Then, execute::Acting};
use crate::{
    ledger::{Policy, Scope},
    task::{self, CallKind, JournalPlace, Replay, Request, SERVER},
};

impl Node {
    pub(super) fn child_call(
        &mut self,
        id: &AttemptId,
        acting: &Acting,
        request: &Request,
        reply: Reply<ChildCallAnswer>,
        receipt: Reply<()>,
    ) -> Result<(), Blocked> {
        let (attempt, mut request) = (acting.attempt, request.clone());
        let Some(loaded) = self.tasks.get(&id.task) else { return Ok(()) };
        if let CallKind::Tool { node, lost, .. } = &mut request.kind {
            *node = self.id;
            for caller in loaded.task.tool_callers(attempt.frame).filter(|caller| *caller != self.id) {
                lost.extend(self.liveness.is_gone(caller, self.tables.nodes.get(&())?).then_some(caller));
            }
        }
        let answer = match loaded.task.check_replay(attempt, &request, self.transaction.now.wall) {
            Replay::Proceed => {
                let (frames, request_id, peeks) = (loaded.task.frames().len(), request.id.clone(), request.peeks);
                let then = Then::ChildCall { attempt: id.clone(), request_id, frames, peeks, reply, receipt };
                return self.decide(&id.task, task::Command::ChildCall { attempt, request }, &acting.actor, then);
            }
            Replay::Hold => Ok(ChildCallAnswer::Held(Box::new(request))),
            Replay::Diverged(error) => Err(self.diverge(&id.task, acting, error)),
        };
        self.reply(receipt, Ok(()));
        self.reply(reply, answer);
        Ok(())
    }

    /// Ends the attempt, so that a handler which catches the error cannot go on. Gives the error back.
    pub(super) fn diverge(&mut self, id: &TaskId, acting: &Acting, error: Error) -> Error {
        _ = self.decide_here(id, task::Command::Diverge { attempt: acting.attempt, error: error.clone() }, &SERVER);
        error
    }

    pub(super) fn remaining_budget(
        &mut self,
        id: &TaskId,
        acting: &Acting,
        place: &JournalPlace,
        scopes: &[(Scope, Policy)],
        reply: Reply<Limit>,
    ) -> Result<(), Blocked> {
        self.tables.accounts.require(scopes.iter().map(|(scope, _)| scope))?;
        let (user, mut outside) = (self.user_budget(id)?.map(|user| user.scope), Vec::new());
        for (scope, policy) in scopes.iter().chain(&user) {
            let account = self.tables.accounts.get(scope)?;
            let budget = account.budget(policy);
            let balance = account.balance(budget.period, self.transaction.now);
            outside.push(budget.limit.less(balance.spent + balance.held));
        }
        let Some(loaded) = self.tasks.get(id) else { return Ok(()) };
        let (attempt, place) = (acting.attempt, place.clone());
        let remaining = loaded.task.remaining_budget(attempt, &place, outside);
        let read = self.decide_here(id, task::Command::ReadBudget { attempt, place, remaining }, &acting.actor);
        self.reply(reply, read.map(|()| remaining));
        Ok(())
    }

    /// Lines that come after their attempt has ended are kept too, for as long as the task is open.
    pub(super) fn log(&mut self, id: &AttemptId, lines: &Json, receipt: Option<Reply<()>>) -> Result<(), Blocked> {
        self.load(&id.task, false)?;
        let frame = self.tasks.get(&id.task).and_then(|loaded| loaded.task.frames().get(id.frame.0 as usize));
        if frame.and_then(|frame| frame.job.as_ref()).is_some_and(|job| job.attempts >= id.number) {
            _ = self.decide_here(&id.task, task::Command::Log { attempt: id.into(), lines: lines.clone() }, &SERVER);
        }
        receipt.into_iter().for_each(|receipt| self.reply(receipt, Ok(())));
        Ok(())
    }
}
