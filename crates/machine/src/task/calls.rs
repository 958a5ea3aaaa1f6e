//! Model calls as a task sees them: the budgets of its frames, and replies that are in a journal.

use ripieno_core::{Amount, Code, Error, FrameId, Json, Limit, Name, Payload, Salt};
use serde::Serialize;
use smol_str::format_smolstr;

use super::{
    AttemptRef, Call, Envelope, Event, EventData, Failure, Settlement, Task,
    journal::{Journal, Outstanding, Record},
    turn::Turn,
};
use crate::ledger::{Hold, Obstacle};

pub enum Admission {
    /// The journal has this call. Here is the reply that it got.
    Recorded(Payload, Option<Outstanding>),
    /// An earlier attempt went on after the provider refused this call. `message` is a JSON string.
    Refused { message: Payload, status: Option<u16> },
    /// What the budgets of the task and its steps put in the way.
    Subject(Vec<Obstacle>),
}

/// How a call ended, before it is written into a chain.
#[derive(Clone, Debug)]
pub struct CallEnd {
    pub settlement: Settlement,
    pub reply: Result<Json, Error>,
    /// Whether the reply may be stored.
    pub record: bool,
    /// The sequence number of the call's first event.
    pub started: u64,
}

impl Call {
    fn model_party(&self) -> Name {
        format_smolstr!("@model:{}", self.model)
    }

    /// Without the `request`, the event keeps only its digest.
    pub fn started(self, salt: &Salt, request: Option<Json>) -> Event {
        let withheld = Payload::stored(self.request, 0).withhold();
        let request = request.map_or(withheld, |request| salt.payload(request));
        let message = Envelope::new("model_request", self.caller.clone(), self.model_party(), request);
        Event::draft("call.started", EventData::CallStarted(Box::new(self))).carrying(message)
    }

    pub fn ended(self, salt: &Salt, end: CallEnd) -> Event {
        let CallEnd { mut settlement, reply, record, started } = end;
        let (kind, payload) = match reply {
            Ok(reply) if record => ("model_reply", salt.payload(reply)),
            Ok(reply) => ("model_reply", salt.payload(reply).withhold()),
            Err(error) => {
                ("error", settlement.failure.insert(Failure::new(salt, &error, &Name::default())).message.clone())
            }
        };
        let message = Envelope {
            reply_to: Some(started),
            ..Envelope::new(kind, self.model_party(), self.caller.clone(), payload)
        };
        Event::draft("call.ended", EventData::CallEnded(Box::new(self), Box::new(settlement))).carrying(message)
    }
}

impl Event {
    pub const BUDGET_WARNING: &str = "budget.warning";

    /// The detail of a `budget.warning`.
    pub fn budget_warning(scope: &str, limit: Limit, spent: Amount) -> Json {
        #[derive(Serialize)]
        struct Detail<'a> {
            scope: &'a str,
            limit: Limit,
            spent: Amount,
        }
        Json::of(&Detail { scope, limit, spent })
    }
}

impl Task {
    pub fn admit(&self, attempt: AttemptRef, call: &Call, hold: &Hold) -> Result<Admission, Error> {
        self.require_running(attempt)?;
        match self.recorded(attempt, &call.place, call.request) {
            Some(Record::Reply { reply, .. }) => {
                let journal = self[attempt.frame].journal();
                let entry = Journal::locate(journal, &call.place, call.request);
                return Ok(Admission::Recorded(reply.clone(), journal.and_then(|it| it.outstanding(&entry))));
            }
            Some(Record::Refusal { message, status, attempt: first }) if *first < attempt.number => {
                return Ok(Admission::Refused { message: message.clone(), status: *status });
            }
            _ => {}
        }
        Ok(Admission::Subject(self.outwards(attempt.frame).filter_map(|id| self.obstacle(id, hold)).collect()))
    }

    fn obstacle(&self, id: FrameId, hold: &Hold) -> Option<Obstacle> {
        let (balance, limit) = (self[id].balance, self[id].budget?);
        if id != FrameId::ROOT || !self.submission.default_budget {
            return balance.obstacle(self.budget_owner(id), limit, hold);
        }
        // Nobody asked for this budget, so it counts what can be counted and refuses no call for the rest.
        let estimate = Hold { amount: hold.amount, leaves_room: hold.leaves_room, ..Hold::default() };
        Some(match balance.obstacle(self.budget_owner(id), limit, &estimate)? {
            Obstacle::Refused(error) => Obstacle::Refused(error.code.error(format!(
                "{error}. Its plan sets no budget, so the server's task_budget applies. To go on, run \
                 `ripieno task resume {} --budget usd=…,tokens=…` with higher limits. For new tasks, give the plan a \
                 `budget`, or raise task_budget under [server] in the config",
                self.id
            ))),
            wait => wait,
        })
    }

    pub fn require_running(&self, attempt: AttemptRef) -> Result<(), Error> {
        self.lease_owner(attempt)
            .map(|_| ())
            .ok_or_else(|| Code::StaleAttempt.error("the attempt that this key belongs to has ended"))
    }

    fn recorded_reply(&self, attempt: AttemptRef, call: &Call) -> Option<&Payload> {
        if let Record::Reply { reply, .. } = self.recorded(attempt, &call.place, call.request)? {
            Some(reply)
        } else {
            None
        }
    }

    fn budget_owner(&self, id: FrameId) -> String {
        if id == FrameId::ROOT {
            format!("task {}", self.id)
        } else {
            format!("step {:?} of task {}", self[id].step, self.id)
        }
    }
}

impl Turn<'_> {
    fn emit_call(&mut self, attempt: AttemptRef, mut event: Event) {
        event.message = event.message.map(|message| Box::new(self.stamp(attempt, *message)));
        self.emit(attempt.frame, event);
    }

    fn running(&self, call: &Call) -> Result<AttemptRef, Error> {
        let attempt = call.attempt.ok_or_else(|| Code::Internal.error("a task's call has no attempt"))?;
        self.task.require_running(attempt).map(|()| attempt)
    }

    pub fn start_call(&mut self, call: Call, request: Option<Json>) -> Result<(), Error> {
        let attempt = self.running(&call)?;
        self.emit_call(attempt, call.started(&self.task.salt, request));
        Ok(())
    }

    pub fn reuse_call(&mut self, call: Call) -> Result<(), Error> {
        let attempt = self.running(&call)?;
        let reply =
            self.task.recorded_reply(attempt, &call).ok_or_else(|| Code::Internal.error("no reply is recorded"))?;
        let message = Envelope::new("model_reply", call.model_party(), call.caller.clone(), reply.clone());
        let call = Call { hold: Amount::default(), ..call };
        self.emit_call(attempt, Event::draft("call.reused", EventData::CallReused(Box::new(call))).carrying(message));
        Ok(())
    }

    /// The attempt, and even the task, may have ended meanwhile. The money was spent all the same.
    pub fn end_call(&mut self, call: Call, end: CallEnd) {
        let Some(attempt) = call.attempt else { return };
        let charge = end.settlement.charge;
        self.emit_call(attempt, call.ended(&self.task.salt, end));
        for id in self.task.outwards(attempt.frame).collect::<Vec<_>>() {
            let frame = &self.task[id];
            if let Some(limit) = frame.budget.filter(|&limit| frame.balance.just_neared(limit, charge)) {
                let scope = if id == FrameId::ROOT { "task".into() } else { format!("step:{}", frame.step) };
                let detail = self.payload(Event::budget_warning(&scope, limit, frame.balance.spent));
                self.emit(id, Event::draft(Event::BUDGET_WARNING, EventData::Noted(detail)));
            }
        }
    }
}
