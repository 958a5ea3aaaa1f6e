//! Holding and settling model calls against every budget above them, all or none.

use std::collections::HashMap;

use ripieno_core::{CallId, Error, Json, Name, TaskId};
use smol_str::format_smolstr;

use super::{Action, Admitted, Blocked, Node, Reservation, transaction::Transaction};
use crate::{
    ledger::{Account, Obstacle, Scope},
    rows::HoldRow,
    task::{self, Admission, Call, CallEnd, Event, EventData, SERVER},
};

/// Those that this run is to settle. No other node touches them while it is alive.
#[derive(Default)]
pub struct Holds(HashMap<CallId, HoldRow>);

impl Holds {
    pub fn get(&self, id: &CallId) -> Option<&HoldRow> {
        self.0.get(id)
    }

    pub fn has_any_in(&self, chain: &TaskId) -> bool {
        self.0.values().any(|hold| hold.chain == *chain)
    }

    pub fn keep(&mut self, hold: HoldRow, transaction: &mut Transaction) {
        transaction.batch.holds.insert(hold.call.id.clone(), Some(hold.clone()));
        self.0.insert(hold.call.id.clone(), hold);
    }

    fn take(&mut self, id: &CallId, transaction: &mut Transaction) -> Option<HoldRow> {
        transaction.batch.holds.insert(id.clone(), None);
        transaction.signal(Action::FundsReleased);
        self.0.remove(id)
    }
}

impl Node {
    fn change_account(&mut self, scope: &Scope, change: impl FnOnce(&mut Account)) -> Result<&Account, Blocked> {
        let account = self.tables.accounts.get(scope)?;
        account.follow_clock(self.transaction.now);
        change(account);
        self.transaction.batch.accounts.insert(scope.clone(), account.clone());
        Ok(account)
    }

    pub(super) fn reserve(&mut self, reservation: &Reservation) -> Result<Result<Admitted, Error>, Blocked> {
        let Reservation { id, payer, model, provider, embeds, hold, scopes, request, place, record, behind } =
            reservation;
        let (now, accounts) =
            (self.transaction.now, self.tables.accounts.require(scopes.iter().map(|(scope, _)| scope)));
        // One chain a day, so that calls outside tasks can be exported and removed as tasks are.
        let chain = payer.attempt.as_ref().map_or_else(|| TaskId::calls(now.wall), |(attempt, _)| attempt.task.clone());
        let (attempt, caller, actor, salt) = match &payer.attempt {
            Some((attempt, agent)) => match (self.acting(attempt)?, self.tasks.get(&chain)) {
                (Ok(acting), Some(loaded)) => (Some(acting.attempt), agent.clone(), acting.actor, loaded.task.salt),
                (acting, _) => return Ok(Err(acting.err().unwrap_or_else(super::decide::task_has_ended))),
            },
            None => {
                let salt = self.tables.chain(&chain, &mut self.transaction)?.salt;
                (None, format_smolstr!("@key:{}", payer.owner), payer.owner.clone(), salt)
            }
        };
        let (user, ()) = (self.user_budget(&chain)?, accounts?);
        let (model, provider, digest) = (model.clone(), provider.clone(), salt.digest(request));
        let call = Call {
            id: id.clone(),
            attempt,
            caller,
            model,
            provider,
            embeds: *embeds,
            hold: hold.amount,
            request: digest,
            place: attempt.map(|_| place.of_call(&salt, digest, *embeds)).unwrap_or_default(),
        };
        let task = self.tasks.get(&chain).map(|loaded| &loaded.task).zip(attempt);
        let step = task.map(|(task, attempt)| task[attempt.frame].step.clone()).unwrap_or_default();
        let mut obstacles = match task.map(|(task, attempt)| task.admit(attempt, &call, hold)).transpose() {
            Ok(Some(Admission::Recorded(reply, outstanding))) => {
                return Ok(self
                    .decide_here(&chain, task::Command::ReuseCall { call }, &actor)
                    .map(|()| Admitted::Recorded(reply, outstanding)));
            }
            Ok(Some(Admission::Refused { message, status })) => return Ok(Ok(Admitted::Refused { message, status })),
            Ok(Some(Admission::Subject(obstacles))) => obstacles,
            Ok(None) => Vec::new(),
            Err(error) => return Ok(Err(error)),
        };
        for (scope, policy) in scopes {
            obstacles.extend(self.tables.accounts.get(scope)?.obstacle(scope, policy, hold, now));
        }
        obstacles.extend(user.as_ref().and_then(|user| user.obstacle(hold, now)));
        let scopes = &Vec::from_iter(scopes.iter().cloned().chain(user.map(|user| user.scope)));
        let queued = behind.clone().map(|line| Obstacle::Wait { line, until: Some(now.steady()) });
        match Obstacle::worst(queued.into_iter().chain(obstacles)) {
            Some(Obstacle::Refused(error)) => return Ok(Err(error)),
            Some(Obstacle::Wait { line, until }) => {
                return Ok(Ok(Admitted::Wait { queue: line, delay: until.map(|time| time.since(now.steady())) }));
            }
            None => {}
        }

        let request = record.then(|| request.clone());
        let (started, position) = if attempt.is_some() {
            self.follow_clock(&chain);
            let next =
                (self.tasks.get(&chain).map_or(0, |loaded| loaded.task.sequence + 1), self.transaction.position + 1);
            if let Err(error) =
                self.decide_here(&chain, task::Command::StartCall { call: call.clone(), request }, &actor)
            {
                return Ok(Err(error));
            }
            next
        } else {
            (
                self.append(&chain, &payer.owner, &actor, |head| call.clone().started(head, request))?,
                self.transaction.position,
            )
        };
        for (scope, policy) in scopes {
            self.change_account(scope, |account| account.reserve(policy, hold.amount, now))?;
        }
        let (owner, scopes) = (payer.owner.clone(), scopes.clone());
        let row = HoldRow { call, node: self.id, chain, owner, taken: now.steady(), started, scopes, forfeited: false };
        self.holds.keep(row, &mut self.transaction);
        Ok(Ok(Admitted::Held { position, step }))
    }

    /// Adds to the chain of a day's calls outside tasks, and returns the event's sequence number.
    fn append(
        &mut self,
        chain: &TaskId,
        owner: &Name,
        actor: &Name,
        draft: impl FnOnce(&ripieno_core::Salt) -> Event,
    ) -> Result<u64, Blocked> {
        let head = self.tables.chain(chain, &mut self.transaction)?;
        let draft = draft(&head.salt);
        Ok(self.transaction.append(chain, head, owner, actor, draft))
    }

    pub(super) fn settle(&mut self, id: &CallId, end: &CallEnd) -> Result<(), Blocked> {
        let Some(hold) = self.holds.get(id) else { return Ok(()) };
        let (chain, accounts) =
            (hold.chain.clone(), self.tables.accounts.require(hold.scopes.iter().map(|(scope, _)| scope)));
        if chain.is_task() {
            self.load(&chain, false)?;
        } else {
            self.tables.chains.require([&chain])?;
        }
        accounts?;
        let Some(HoldRow { call, owner, taken, started, scopes, forfeited, .. }) =
            self.holds.take(id, &mut self.transaction)
        else {
            return Ok(());
        };
        let (held, charge, now) = (call.hold, end.settlement.charge, self.transaction.now);
        let actor = match call.attempt {
            _ if forfeited && end.settlement.estimated => SERVER,
            Some(_) => format_smolstr!("@agent:{}", call.caller),
            None => owner.clone(),
        };
        let end = CallEnd { started, ..end.clone() };
        if chain.is_task() {
            // A task that cannot be read still leaves the accounts right.
            _ = self.decide_here(&chain, task::Command::EndCall { call, end: Box::new(end) }, &actor);
        } else {
            self.append(&chain, &owner, &actor, |salt| call.ended(salt, end))?;
        }
        for (scope, policy) in &scopes {
            let account = self.change_account(scope, |account| account.settle(held, charge, taken))?;
            let budget = account.budget(policy);
            let balance = account.balance(budget.period, now);
            if balance.just_neared(budget.limit, charge) && account.counts(budget.period, taken) {
                self.warn(
                    &chain,
                    &owner,
                    &actor,
                    Event::budget_warning(&scope.to_string(), budget.limit, balance.spent),
                )?;
            }
        }
        Ok(())
    }

    fn warn(&mut self, chain: &TaskId, owner: &Name, actor: &Name, detail: Json) -> Result<(), Blocked> {
        let kind = Event::BUDGET_WARNING;
        if chain.is_task() {
            _ = self.decide_here(chain, task::Command::Note { attempt: None, kind, detail }, actor);
            return Ok(());
        }
        self.append(chain, owner, actor, |salt| Event::draft(kind, EventData::Noted(salt.payload(detail)))).map(drop)
    }
}
