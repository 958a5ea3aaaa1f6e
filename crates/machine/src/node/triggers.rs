//! Starting stored plans on schedules and for messages. A trigger's row changes in the commit that creates its task.

use ripieno_core::{AttemptId, Code, Error, Json, Name, Payload, TaskId};
use ripieno_plan::{Overlap, Plan, TriggerSource};
use serde_json::json;
use smol_str::format_smolstr;

use super::{
    Blocked, Enqueue, LoadedTask, Node, Submit, admin::AdminContext, execute::Acting, submit::Placement,
    tables::Tables, transaction::Transaction,
};
use crate::{
    rows::CopyKind,
    task::{self, Names},
    triggers::{Due, TriggerRow, TriggerRun, TriggerSkip},
};

pub struct Firing {
    pub due: Due,
    /// Or why the plan cannot be started.
    pub submit: Result<Submit, Error>,
}

#[derive(Debug, PartialEq)]
pub enum Fired {
    Started,
    Skipped(String),
    /// The time is not due, or no longer.
    Outdated,
    /// Nothing has changed. Send it again to another id.
    IdTaken,
}

pub struct Publication {
    pub topic: Name,
    pub owner: Name,
    pub attempt: Option<AttemptId>,
    /// All of the topic's, as the task of any of them shows that the message was published before.
    pub subscribers: Vec<Subscriber>,
}

pub struct Subscriber {
    pub plan: Name,
    /// It is the same for each copy of the message.
    pub task: TaskId,
    /// `None` if its `when` is false.
    pub triggered: Result<Option<Triggered>, Error>,
}

pub struct Triggered {
    /// The trigger's place in the plan.
    pub index: usize,
    pub submit: Submit,
}

#[derive(Default)]
pub struct Published {
    pub results: Vec<SubscriberResult>,
    pub is_duplicate: bool,
}

pub struct SubscriberResult {
    pub plan: Name,
    pub task: Result<TaskId, Error>,
}

/// A task that is ready to be created. Nothing has changed yet.
struct Prepared {
    submit: Submit,
    placement: Placement,
}

fn save(tables: &mut Tables, transaction: &mut Transaction, plan: &Name, row: Option<TriggerRow>) {
    tables.triggers.set(plan.clone(), row.clone());
    transaction.batch.triggers.insert(plan.clone(), row);
}

impl AdminContext<'_> {
    /// For a plan that has just been stored, even if its text was the same.
    pub(super) fn set_triggers(&mut self, plan: &Plan, version: i64) -> Result<(), Blocked> {
        let earlier = self.tables.triggers.get(&plan.name)?.clone();
        let row = TriggerRow::of(plan, version, self.actor, earlier.as_ref(), self.transaction.now.wall);
        if earlier.as_ref().is_some_and(|earlier| earlier.version == version && earlier.owner != *self.actor) {
            self.note("trigger.transferred", json!({"plan": plan.name}))?;
        }
        if row != earlier {
            save(self.tables, self.transaction, &plan.name, row);
        }
        Ok(())
    }

    /// For the end of a trial, whose version has the same schedules and topics.
    pub(super) fn move_triggers(&mut self, plan: &Name, version: i64) -> Result<(), Blocked> {
        if let Some(row) = self.tables.triggers.get(plan)?.clone().filter(|row| row.version != version) {
            save(self.tables, self.transaction, plan, Some(TriggerRow { version, ..row }));
        }
        Ok(())
    }

    pub(super) fn pause_triggers(&mut self, plan: &Name, paused: bool) -> Result<Result<TriggerRow, Error>, Blocked> {
        let Some(mut row) = self.tables.triggers.get(plan)?.clone() else {
            return Ok(Err(Code::NotFound.error(format!("no plan with triggers is stored under the name {plan:?}"))));
        };
        if row.paused != paused {
            self.note(if paused { "trigger.paused" } else { "trigger.resumed" }, json!({"plan": plan}))?;
            row.set_paused(paused, self.transaction.now.wall);
            save(self.tables, self.transaction, plan, Some(row.clone()));
        }
        Ok(Ok(row))
    }
}

impl Node {
    pub(super) fn fire(&mut self, id: &TaskId, firing: &Firing) -> Result<Result<Fired, Error>, Blocked> {
        let (Firing { due, submit }, now) = (firing, self.transaction.now.wall);
        // Whichever of these blocks, all are read in one round.
        let (is_taken, key) = (self.is_taken(id), self.check_key(&due.owner));
        let Some(mut row) = self.tables.triggers.get(&due.plan)?.clone().filter(|row| row.awaits(due, now)) else {
            return Ok(Ok(Fired::Outdated));
        };
        let state = &mut row.triggers[due.index];
        let prepared = match key?.and(submit.clone()) {
            Err(error) => Err(error),
            Ok(submit) => {
                let queues = submit.program.plan.triggers[due.index].queues;
                let overlap = if queues { Overlap::Queue } else { Overlap::Reject };
                let queue = Enqueue::Named { id: format_smolstr!("schedule:{}:{}", due.plan, state.number), overlap };
                self.prepare(Submit { queue: Some(queue), ..submit })?
            }
        };
        let skipped = match prepared {
            Err(error) if error.code == Code::Conflict => Some("an earlier run had not ended".to_owned()),
            Err(error) => Some(error.message),
            Ok(_) if is_taken? => return Ok(Ok(Fired::IdTaken)),
            Ok(prepared) => match self.check_room_for_task().and_then(|()| self.start_prepared(id, prepared)) {
                Ok(()) => None,
                Err(error) => return Ok(Err(error)),
            },
        };
        match skipped.clone() {
            None => state.last_run = Some(TriggerRun { time: due.time, task: id.clone() }),
            Some(reason) => state.last_skip = Some(TriggerSkip { time: due.time, reason }),
        }
        state.advance(now);
        save(&mut self.tables, &mut self.transaction, &due.plan, Some(row));
        Ok(Ok(skipped.map_or(Fired::Started, Fired::Skipped)))
    }

    pub(super) fn publish(&mut self, publication: &Publication) -> Result<Result<Published, Error>, Blocked> {
        let Publication { topic, owner, attempt, subscribers } = publication;
        let acting = match attempt.as_ref().map(|attempt| self.acting(attempt)).transpose()?.transpose() {
            Ok(acting) => acting,
            Err(error) => return Ok(Err(error)),
        };
        if attempt.as_ref().and_then(|id| self.tasks.get(&id.task)).is_some_and(|loaded| loaded.task.is_isolated()) {
            return Ok(Ok(Published::default()));
        }
        // Whichever of these blocks, all are read in one round.
        let taken = Vec::from_iter(subscribers.iter().map(|subscriber| self.is_taken(&subscriber.task)));
        let key = self.check_key(owner);
        self.tables.triggers.require(subscribers.iter().map(|subscriber| &subscriber.plan))?;
        let (taken, key) = (taken.into_iter().collect::<Result<Vec<bool>, _>>()?, key?);
        if taken.contains(&true) {
            let started = subscribers.iter().zip(taken).filter(|(_, is_taken)| *is_taken);
            let results = started.map(|(it, _)| SubscriberResult { plan: it.plan.clone(), task: Ok(it.task.clone()) });
            return Ok(Ok(Published { results: results.collect(), is_duplicate: true }));
        }
        let (publisher, mut wanted) = (attempt.as_ref().zip(acting.as_ref()), Vec::new());
        for subscriber in subscribers {
            let prepared = match self.unless_paused(subscriber) {
                Ok(None) => continue,
                Err(error) => Err(error),
                Ok(Some(triggered)) => {
                    let allowed = key.clone().and_then(|()| self.check_room_for_task());
                    match allowed.and_then(|()| self.passed_on(&triggered.submit, topic, publisher)) {
                        Ok((submit, hops)) => self.prepare(submit)?.map(|mut prepared| {
                            prepared.placement.hops = hops;
                            (triggered, prepared)
                        }),
                        // It is the publisher's fault, and not this subscriber's.
                        Err(error) => return Ok(Err(error)),
                    }
                }
            };
            wanted.push((subscriber, prepared));
        }

        let mut results = Vec::new();
        for (subscriber, prepared) in wanted {
            let started = prepared
                .and_then(|(triggered, prepared)| self.start_prepared(&subscriber.task, prepared).map(|()| triggered));
            self.note_delivery(topic, subscriber, &started);
            let task = started.map(|_| subscriber.task.clone());
            results.push(SubscriberResult { plan: subscriber.plan.clone(), task });
        }
        if let Some((id, acting)) = publisher.filter(|_| !results.is_empty()) {
            let deliveries = results.iter().map(|SubscriberResult { plan, task }| match task {
                Ok(task) => json!({"plan": plan, "task_id": task}),
                Err(error) => json!({"plan": plan, "error": error.message}),
            });
            let detail = Json::of(&json!({"topic": topic, "deliveries": Vec::from_iter(deliveries)}));
            let note = task::Command::Note { attempt: Some(acting.attempt), kind: "topic.published", detail };
            _ = self.decide_here(&id.task, note, &acting.actor);
        }
        Ok(Ok(Published { results, is_duplicate: false }))
    }

    fn unless_paused<'a>(&self, subscriber: &'a Subscriber) -> Result<Option<&'a Triggered>, Error> {
        let is_paused = self.tables.triggers.peek(&subscriber.plan).into_iter().flatten().any(|row| row.paused);
        match &subscriber.triggered {
            Ok(None) => Ok(None),
            _ if is_paused => Err(Code::FailedPrecondition.error("its triggers are paused")),
            Ok(triggered) => Ok(triggered.as_ref()),
            Err(error) => Err(error.clone()),
        }
    }

    fn note_delivery(&mut self, topic: &Name, subscriber: &Subscriber, started: &Result<&Triggered, Error>) {
        let Some(mut row) = self.tables.triggers.peek(&subscriber.plan).cloned().flatten() else { return };
        let (time, source) = (self.transaction.now.wall, TriggerSource::Topic(topic.clone()));
        match started {
            Ok(triggered) if row.triggers.get(triggered.index).is_some_and(|state| state.source == source) => {
                row.triggers[triggered.index].last_run = Some(TriggerRun { time, task: subscriber.task.clone() })
            }
            // A new version was stored meanwhile, whose triggers may be others.
            Ok(_) => return,
            Err(error) => {
                let why = if row.paused { "paused" } else { error.code.as_str() };
                for state in row.triggers.iter_mut().filter(|state| state.source == source) {
                    state.last_skip = Some(TriggerSkip { time, reason: why.into() });
                }
            }
        }
        save(&mut self.tables, &mut self.transaction, &subscriber.plan, Some(row));
    }

    /// One that is away may have been created in this batch, and so have no row in the store yet.
    fn is_taken(&mut self, id: &TaskId) -> Result<bool, Blocked> {
        Ok(self.tasks.is_away(id)
            || !self.tasks.row(id, &mut self.tables)?.is_err_and(|error| error.code == Code::NotFound))
    }

    /// A trigger starts nothing for a key that could no longer submit it. Without keys, the owner has no row.
    fn check_key(&mut self, name: &Name) -> Result<Result<(), Error>, Blocked> {
        let why = match self.tables.keys.get(name)? {
            Some(key) if key.revoked.is_some() => "was revoked",
            Some(key) if key.expires.is_some_and(|time| time <= self.transaction.now.wall) => "has expired",
            _ => return Ok(Ok(())),
        };
        Ok(Err(Code::PermissionDenied.error(format!("the key {name:?}, which would own the task, {why}"))))
    }

    /// With its hops. An attempt's message carries its task's metadata and user, and so that user's budget.
    fn passed_on(
        &self,
        submit: &Submit,
        topic: &Name,
        publisher: Option<(&AttemptId, &Acting)>,
    ) -> Result<(Submit, u32), Error> {
        let mut submit = submit.clone();
        let Some((id, acting)) = publisher else { return Ok((submit, 0)) };
        let LoadedTask { task, .. } = self.tasks.get(&id.task).ok_or_else(super::decide::task_has_ended)?;
        submit.input.metadata = task.submission.metadata.as_ref().map(Payload::json);
        submit.input.names = Names { conversation: None, ..task.names() };
        submit.copy_of = Some((id.task.clone(), CopyKind::Message));
        Ok((submit, task.hops_to_publish(acting.attempt, topic)?))
    }

    fn prepare(&mut self, submit: Submit) -> Result<Result<Prepared, Error>, Blocked> {
        self.tables.require_knowledge(submit.program.plans().flat_map(|plan| &plan.knowledge), None)?;
        Ok(self.place(&submit)?.map(|placement| Prepared { submit, placement }))
    }

    fn start_prepared(&mut self, id: &TaskId, Prepared { submit, placement }: Prepared) -> Result<(), Error> {
        self.create(id, &submit, &placement)?;
        self.start_here(id, &submit, placement)
    }
}
