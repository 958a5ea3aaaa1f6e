//! Workers coming, answering and going.

use std::collections::{BTreeMap, BTreeSet};

use ripieno_core::{AttemptId, Code, Json, LeaseOwner, Name, TaskId, object};

use super::{Batch, Blocked, Command, Connect, Node, Reply, Session, decide::Then, tables::Tables};
use crate::{
    rows::{AgentRow, WorkerRow},
    task::{self, Report, SERVER},
};

/// An agent as one worker registered it.
pub struct Registration<'a> {
    pub worker: &'a Name,
    pub agent: &'a AgentRow,
}

impl Tables {
    /// Over all nodes, oldest first, with this batch's comings and goings.
    pub(super) fn registered<'a>(&'a mut self, batch: &'a Batch) -> Result<Vec<Registration<'a>>, Blocked> {
        let stored = self.workers.get(&())?.iter().filter(|row| !batch.workers.contains_key(&row.lease_owner));
        let mut workers: Vec<&WorkerRow> = stored.chain(batch.workers.values().flatten()).collect();
        workers.sort_by_key(|worker| worker.connected);
        let agents =
            |row: &'a WorkerRow| row.agents.iter().map(|agent| Registration { worker: &row.lease_owner.worker, agent });
        Ok(workers.into_iter().flat_map(agents).collect())
    }
}

/// For a supervisor.
pub fn describe_agents(registered: &[Registration]) -> Json {
    let schema = |text: &String| Json::parse(text.clone()).ok();
    let describe = |agent: &&AgentRow| {
        object! {
            "name": agent.name,
            "description": agent.description,
            "input_schema": schema(&agent.input_schema),
            "output_schema": schema(&agent.output_schema),
        }
    };
    let newest: BTreeMap<&str, &AgentRow> = registered.iter().map(|it| (it.agent.name.as_str(), it.agent)).collect();
    let described: Vec<Json> = newest.values().map(describe).collect();
    Json::map(newest.into_keys().zip(&described))
}

impl Node {
    /// Each task in which the log gives the worker an attempt, on this node or any other, is then gone through.
    pub(super) fn connect(&mut self, connect: &Connect) -> LeaseOwner {
        let lease_owner = LeaseOwner { node: self.id, key: connect.key.clone(), worker: connect.worker.clone() };
        let session = Session { lease_owner: lease_owner.clone(), serial: connect.serial };
        let earlier = self.scheduler.lease_owners().filter(|other| other.same_worker(&lease_owner));
        let tasks: BTreeSet<&TaskId> = earlier.flat_map(|other| self.scheduler.leased_to(other)).collect();
        self.workers.join(&session, connect, tasks.len());
        tasks.into_iter().for_each(|id| self.mailboxes.post(id.clone(), Command::Reclaim(session.clone())));
        if connect.drain {
            self.workers.drain(&session);
        }
        let (name, agents) = (connect.name.clone(), connect.agents.clone());
        let row = WorkerRow { lease_owner: lease_owner.clone(), name, connected: self.transaction.now.wall, agents };
        self.transaction.batch.workers.insert(lease_owner.clone(), Some(row));
        lease_owner
    }

    /// Squares what a worker says it has of a task with what the log says it was given.
    pub(super) fn reclaim(&mut self, id: &TaskId, session: &Session) -> Result<(), Blocked> {
        if !self.workers.is_current(session) {
            return Ok(());
        }
        self.load(id, false)?;
        let lease_owner = &session.lease_owner;
        let held = self.tasks.get(id).map(|loaded| loaded.task.held_by(|other| other.same_worker(lease_owner)));
        for attempt in held.unwrap_or_default() {
            let Some(task) = self.tasks.get(id).map(|loaded| &loaded.task) else { break };
            let Some(job) = task[attempt.frame].job.as_ref().filter(|_| task.lease_owner(attempt).is_some()) else {
                continue;
            };
            if self.workers.confirm_claim(session, &task.attempt_id(attempt), &job.line) {
                let adopt = task::Command::Adopt { attempt, lease_owner: lease_owner.clone() };
                _ = self.decide_here(id, adopt, &lease_owner.key);
                if let Some(loaded) = self.tasks.get(id) {
                    self.workers.grant(lease_owner, &loaded.task, attempt, loaded.head.position, true);
                }
            } else {
                let report = Report::failed(Code::Undelivered.error("the assignment never reached its worker"));
                _ = self.decide_here(
                    id,
                    task::Command::Report { attempt, lease_owner: lease_owner.clone(), report },
                    &SERVER,
                );
            }
        }
        // Adopting one may have gone on to end another.
        self.workers.reconcile(id, self.tasks.get(id).map(|loaded| &loaded.task));
        self.workers.reclaimed(session);
        Ok(())
    }

    pub(super) fn report(
        &mut self,
        session: &Session,
        id: &AttemptId,
        report: &Report,
        receipt: Option<Reply<()>>,
    ) -> Result<(), Blocked> {
        self.load(&id.task, false)?;
        let running = self.tasks.get(&id.task).and_then(|loaded| Some((&loaded.task, loaded.task.attempt(id).ok()?)));
        let Some((task, attempt)) = running else {
            self.acknowledge(session, id.clone(), true, receipt);
            return Ok(());
        };
        let mut report = report.clone();
        // Workers of one agent may have different input schemas, as during a deploy.
        if let Report::Unfit { connected, .. } = &mut report {
            let (agent, registered) = (task[attempt.frame].agent(), self.tables.registered(&self.transaction.batch)?);
            let schemas = registered.iter().filter(|it| it.agent.name == agent).map(|it| it.agent.input_schema_id());
            *connected = schemas.collect::<BTreeSet<_>>().into_iter().collect();
        }
        let lease_owner = session.lease_owner.clone();
        self.workers.finish(&lease_owner, id);
        let then = Then::Acknowledge { session: session.clone(), attempt: id.clone(), receipt };
        self.decide(&id.task, task::Command::Report { attempt, lease_owner, report }, &session.lease_owner.key, then)
    }

    pub(super) fn acknowledge(&mut self, session: &Session, id: AttemptId, is_stale: bool, receipt: Option<Reply<()>>) {
        self.workers.tell(&session.lease_owner, |next| next.frame.acknowledgements.push((id, is_stale)));
        if let Some(receipt) = receipt {
            self.reply(receipt, Ok(()));
        }
    }

    pub(super) fn lose(&mut self, id: &TaskId, lease_owner: &LeaseOwner) -> Result<(), Blocked> {
        // It may have come back since the command was posted.
        if self.workers.knows(lease_owner) || !self.load(id, false)? {
            return Ok(());
        }
        let held = self.tasks.get(id).map(|loaded| loaded.task.held_by(|other| other == lease_owner));
        for attempt in held.unwrap_or_default() {
            let why = format!("worker {} went away and did not come back in time", lease_owner.worker);
            let report = Report::failed(Code::WorkerLost.error(why));
            _ = self.decide_here(
                id,
                task::Command::Report { attempt, lease_owner: lease_owner.clone(), report },
                &SERVER,
            );
        }
        Ok(())
    }
}
