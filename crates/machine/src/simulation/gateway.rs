//! Model calls, each of which is held, made and settled by one process.

use std::collections::{BTreeMap, HashMap, HashSet};

use rand::{RngExt, seq::IteratorRandom};
use ripieno_core::{Amount, CallId, Code, Error, Json, Limit, Name};
use smol_str::format_smolstr;

use super::{
    World,
    clients::{CLIENT, LONG},
    process::Asker,
    workers::AGENT,
};
use crate::{
    ledger::{Budget, Hold, Period, Policy, Scope},
    node::{Admitted, Command, Payer, Reservation},
    task::{CallEnd, Settlement},
};

pub const SCOPE: Scope = Scope::Key(CLIENT);

pub struct Gateway {
    /// In tokens, as are the costs.
    pub budget: i64,
    /// Those that have been begun and not settled.
    pub calls: BTreeMap<CallId, Call>,
    /// What each call that was ever begun really cost.
    pub costs: HashMap<CallId, i64>,
}

pub struct Call {
    process: usize,
    reservation: Reservation,
    is_admitted: bool,
    /// When it next asks its node. `None` while it waits for an answer.
    due: Option<u64>,
}

impl Gateway {
    pub fn new(budget: i64) -> Self {
        Self { budget, calls: BTreeMap::new(), costs: HashMap::new() }
    }

    pub fn calls_of(&self, process: usize) -> HashSet<CallId> {
        self.calls.iter().filter(|(_, call)| call.process == process).map(|(id, _)| id.clone()).collect()
    }

    pub fn forget_calls_of(&mut self, process: usize) {
        self.calls.retain(|_, call| call.process != process);
    }
}

fn tokens(tokens: i64) -> Amount {
    Amount { tokens, calls: 1, ..Amount::default() }
}

impl World {
    pub fn step_gateway(&mut self) {
        if self.has_faults() && self.dice.random_bool(0.1) {
            self.begin_call();
        }
        let is_due = |call: &Call| call.due.is_some_and(|due| due <= self.now) && self.processes[call.process].is_up();
        let due = self.gateway.calls.iter().filter(|(_, call)| is_due(call));
        for id in Vec::from_iter(due.map(|(id, _)| id.clone())) {
            let call = self.gateway.calls.get_mut(&id).unwrap();
            call.due = None;
            let (process, mailbox) = (call.process, call.reservation.payer.mailbox());
            let command = if call.is_admitted {
                let settlement = Settlement { charge: tokens(self.gateway.costs[&id]), ..Settlement::default() };
                let end = Box::new(CallEnd { settlement, reply: Ok(Json::of("a reply")), record: true, started: 0 });
                Command::Settle { call: id.clone(), end, reply: Some(self.expect_reply(process, Asker::Settle(id))) }
            } else {
                let reservation = Box::new(call.reservation.clone());
                Command::Reserve { reservation, reply: self.expect_reply(process, Asker::Reserve(id)) }
            };
            self.post(process, mailbox, command);
        }
    }

    fn begin_call(&mut self) {
        let Some(process) = self.any_process() else { return };
        let (id, name) = (CallId(format_smolstr!("c{}", self.next_serial())), Name::new_static("m"));
        // Calls would keep the long task from resting.
        let attempts = self.workers.iter().flat_map(|worker| worker.running.keys());
        let attempt = attempts.filter(|id| id.task.as_str() != LONG).choose(&mut self.dice);
        let attempt = attempt.filter(|_| self.dice.random_bool(0.8)).map(|id| (id.clone(), AGENT));
        let limit = Limit { tokens: Some(self.gateway.budget), ..Limit::default() };
        let policy = Policy { budget: Some(Budget { limit, period: Period::Ever }), ..Policy::default() };
        let reservation = Reservation {
            id: id.clone(),
            payer: Payer { attempt, owner: CLIENT },
            model: name.clone(),
            provider: name,
            embeds: false,
            hold: Hold { amount: tokens(self.dice.random_range(50..200)), ..Hold::default() },
            scopes: vec![(SCOPE, policy)],
            request: Json::of("a question"),
            place: Default::default(),
            record: true,
            behind: None,
        };
        self.gateway.costs.insert(id.clone(), 0);
        self.gateway.calls.insert(id, Call { process, reservation, is_admitted: false, due: Some(self.now) });
    }

    pub fn admitted(&mut self, id: &CallId, result: Result<Admitted, Error>) {
        let call = self.gateway.calls.get_mut(id).unwrap();
        match result {
            Ok(Admitted::Held { position, .. }) => {
                assert_eq!(self.store.events[position as usize - 1].kind, "call.started");
                self.gateway.costs.insert(id.clone(), self.dice.random_range(1..call.reservation.hold.amount.tokens));
                (call.is_admitted, call.due) = (true, Some(self.now + self.dice.random_range(0..2000)));
            }
            Ok(Admitted::Wait { .. }) => call.due = Some(self.now + 300),
            // It may have been held. It is not made, and so costs nothing.
            Err(error) if error.code == Code::Unavailable => (call.is_admitted, call.due) = (true, Some(self.now)),
            Ok(Admitted::Recorded(..) | Admitted::Refused { .. }) => drop(self.gateway.calls.remove(id)),
            Err(error) => {
                self.gateway.calls.remove(id);
                match error.code {
                    Code::BudgetExhausted => self.meet("an exhausted budget"),
                    code => assert_eq!(code, Code::StaleAttempt, "a call was refused: {error}"),
                }
            }
        }
    }

    pub fn settled(&mut self, id: &CallId, result: Result<(), Error>) {
        match result {
            Ok(()) => drop(self.gateway.calls.remove(id)),
            Err(_) => self.gateway.calls.get_mut(id).unwrap().due = Some(self.now),
        }
    }
}
