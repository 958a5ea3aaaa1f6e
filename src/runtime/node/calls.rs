//! Holding and settling model calls against every budget above them, all or none.

use std::collections::{HashSet, VecDeque};

use ripieno_core::{CallId, Error, Name, TaskId};
use ripieno_machine::{
    ledger::{Account, Obstacle, Scope},
    rows::HoldRow,
    task::{self, Admission, Call, CallEnd, Event, EventData, SERVER},
};
use smol_str::format_smolstr;

use super::Node;
use crate::{
    runtime::command::{Admitted, Command, Reservation},
    store::Driver,
};

impl Node {
    /// Loads the holds and accounts that the commands need, and returns the tasks that they need.
    pub(super) async fn prefetch_ledger(
        &mut self,
        db: &dyn Driver,
        pending: &VecDeque<Command>,
    ) -> Result<Vec<TaskId>, Error> {
        let settling: Vec<&CallId> = pending
            .iter()
            .filter_map(|command| if let Command::Settle(id, ..) = command { Some(id) } else { None })
            .collect();
        // Another run's hold is read afresh each time, as any node may settle it.
        self.holds.retain(|_, hold| hold.node == self.id);
        let foreign: Vec<CallId> =
            settling.iter().copied().filter(|id| !self.holds.contains_key(id)).cloned().collect();
        self.holds.extend(db.holds(&foreign).await?.into_iter().map(|hold| (hold.call.id.clone(), hold)));

        let (mut tasks, mut scopes) = (Vec::new(), HashSet::new());
        for hold in settling.into_iter().filter_map(|id| self.holds.get(id)) {
            tasks.extend(hold.call.attempt.map(|_| hold.chain.clone()));
            scopes.extend(hold.scopes.iter().map(|(scope, _)| scope));
        }
        for command in pending {
            if let Command::Reserve(reservation, _) = command {
                tasks.extend(reservation.payer.attempt.iter().map(|(attempt, _)| attempt.task.clone()));
                scopes.extend(reservation.scopes.iter().map(|(scope, _)| scope));
            }
        }
        let scopes: Vec<Scope> =
            scopes.into_iter().filter(|scope| !self.accounts.contains_key(scope)).cloned().collect();
        self.accounts.extend(db.accounts(&scopes).await?);
        Ok(tasks)
    }

    /// The account must have been loaded in this round.
    pub(super) fn change_account(&mut self, scope: &Scope, change: impl FnOnce(&mut Account)) -> &Account {
        let account = self.accounts.get_mut(scope).expect("accounts are loaded before commands run");
        change(account);
        self.round.batch.accounts.insert(scope.clone(), account.clone());
        account
    }

    pub(super) async fn reserve(
        &mut self,
        db: &dyn Driver,
        reservation: Reservation,
    ) -> Result<Result<Admitted, Error>, Error> {
        // One chain a day, so that calls outside tasks can be exported and removed as tasks are.
        let chain = match &reservation.payer.attempt {
            Some((attempt, _)) => attempt.task.clone(),
            None => TaskId::calls(self.now),
        };
        self.load_chain(db, &chain).await?;
        Ok(self.admit(chain, reservation))
    }

    fn admit(&mut self, chain: TaskId, reservation: Reservation) -> Result<Admitted, Error> {
        let Reservation { id, payer, model, provider, embeds, hold, scopes, request, record, behind } = reservation;
        let task = payer.attempt.as_ref().map(|(attempt, _)| self.attempt_task(attempt)).transpose()?;
        let salt = task.map_or_else(|| self.chains[&chain].salt, |task| task.salt);
        let (attempt, caller, actor) = match &payer.attempt {
            Some((attempt, agent)) => (Some(attempt.into()), agent.clone(), format_smolstr!("@agent:{agent}")),
            None => (None, format_smolstr!("@key:{}", payer.owner), payer.owner.clone()),
        };
        let call = Call {
            id: id.clone(),
            attempt,
            caller,
            model,
            provider,
            embeds,
            hold: hold.amount,
            request: salt.digest(&request),
        };
        let step = task.zip(attempt).map(|(task, attempt)| task[attempt.frame].step.clone()).unwrap_or_default();

        let mut obstacles =
            match task.zip(attempt).map(|(task, attempt)| task.admit(attempt, call.request, &hold)).transpose()? {
                Some(Admission::Recorded(reply)) => {
                    return self
                        .decide(&chain, task::Command::ReuseCall { call }, &actor)
                        .map(|()| Admitted::Recorded(reply));
                }
                Some(Admission::Subject(obstacles)) => obstacles,
                None => Vec::new(),
            };
        obstacles.extend(
            scopes.iter().filter_map(|(scope, policy)| self.accounts[scope].obstacle(scope, policy, &hold, self.now)),
        );
        match Obstacle::worst(
            behind.map(|line| Obstacle::Wait { line, until: Some(self.now) }).into_iter().chain(obstacles),
        ) {
            Some(Obstacle::Refused(error)) => return Err(error),
            Some(Obstacle::Wait { line, until }) => {
                return Ok(Admitted::Wait { line, delay: until.map(|time| time.since(self.now)) });
            }
            None => {}
        }

        let (request, now, position) = (record.then_some(request), self.now, self.position + 1);
        let started = match task {
            Some(task) => {
                let started = task.sequence + 1;
                self.decide(&chain, task::Command::StartCall { call: call.clone(), request }, &actor)
                    .map(|()| started)?
            }
            None => self.append(&chain, &payer.owner, &actor, call.clone().started(&salt, request)),
        };
        for (scope, policy) in &scopes {
            self.change_account(scope, |account| account.reserve(policy, hold.amount, now));
        }
        let row = HoldRow { call, node: self.id, chain, owner: payer.owner, taken: now, started, scopes };
        self.round.batch.holds.insert(id.clone(), Some(row.clone()));
        self.holds.insert(id, row);
        Ok(Admitted::Held(position, step))
    }

    pub(super) async fn settle(&mut self, db: &dyn Driver, id: &CallId, end: CallEnd) -> Result<(), Error> {
        let Some(HoldRow { call, node, chain, owner, taken, started, scopes }) = self.holds.remove(id) else {
            return Ok(());
        };
        self.load_chain(db, &chain).await?;
        self.round.batch.holds.insert(id.clone(), None);
        let (held, charge, now) = (call.hold, end.settlement.charge, self.now);
        let actor: Name = match call.attempt {
            _ if node != self.id && end.settlement.estimated => SERVER,
            Some(_) => format_smolstr!("@agent:{}", call.caller),
            None => owner.clone(),
        };
        let end = CallEnd { started, ..end };
        match self.chains.get(&chain).map(|head| head.salt) {
            Some(salt) => _ = self.append(&chain, &owner, &actor, call.ended(&salt, end)),
            // A task that cannot be read still leaves the accounts right.
            None => _ = self.decide(&chain, task::Command::EndCall { call, end: Box::new(end) }, &actor),
        }
        for (scope, policy) in &scopes {
            let account = self.change_account(scope, |account| account.settle(held, charge, taken));
            let budget = account.budget(policy);
            let balance = account.balance(budget.period, now);
            if balance.just_neared(budget.limit, charge) && budget.period.number(taken) == budget.period.number(now) {
                let detail = Event::budget_warning(&scope.to_string(), budget.limit, balance.spent);
                match self.chains.get(&chain).map(|head| head.salt) {
                    Some(salt) => {
                        _ = self.append(
                            &chain,
                            &owner,
                            &actor,
                            Event::draft(Event::BUDGET_WARNING, EventData::Noted(salt.payload(detail))),
                        )
                    }
                    None => {
                        _ = self.decide(
                            &chain,
                            task::Command::Note { attempt: None, kind: Event::BUDGET_WARNING, detail },
                            &actor,
                        )
                    }
                }
            }
        }
        Ok(())
    }
}
