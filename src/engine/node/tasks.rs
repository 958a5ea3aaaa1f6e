//! Running commands on tasks, and keeping the node's indexes true to what they decide or other nodes commit.

use std::time::Instant;

use super::{Node, cache::Cached};
use crate::{
    engine::command::Submit,
    store::{Driver, TaskRow},
    task::{self, Context, Event, Fact, Needs, SERVER, Submission, Task, Try},
    types::{AttemptId, Code, Fault, Name, Salt, TaskId},
};

impl Node {
    pub(super) async fn load(&mut self, db: &dyn Driver, ids: Vec<TaskId>) -> Result<(), Fault> {
        for id in self.cache.load(db, &self.engine, ids).await? {
            self.agenda.set(&id, &Needs::default(), self.now);
            self.workers.reconcile(&id, |_, _| false);
        }
        Ok(())
    }

    /// Learns what other nodes have committed. It needs no lock: anything that it misses is newer than its position.
    pub async fn catch_up(&mut self, db: &dyn Driver) -> Result<(), Fault> {
        let changes = db.changes(self.position).await?;
        let Some(&position) = changes.values().max() else { return Ok(()) };
        let mut ids: Vec<TaskId> = changes.keys().filter(|id| id.is_task()).cloned().collect();
        let mut rows = db.tasks(&ids).await?;
        ids.sort_by_key(|id| changes[id]);
        rows.retain(|_, row| row.is_ok());
        for id in &ids {
            let row = rows.get(id).and_then(|row| row.as_ref().ok());
            self.cache.mark_stale(id, row.is_none_or(|row| row.summary.closed));
            self.agenda.set(id, &row.map(|row| row.summary.needs.clone()).unwrap_or_default(), self.now);
        }
        // Another node may have cancelled, timed out or adopted an attempt of one of this node's workers.
        ids.retain(|id| self.workers.runs(id));
        self.load(db, ids.clone()).await?;
        for cached in ids.iter().filter_map(|id| self.cache.get(id)) {
            self.workers.reconcile(&cached.task.id, |attempt, holder| cached.task.holder(attempt) == Some(holder));
        }
        self.position = position;
        self.accounts.clear();
        self.chains.clear();
        self.engine.feed.publish(changes.keys().map(|id| (id, rows.get(id).and_then(|row| row.as_ref().ok()))));
        self.engine.feed.released.send_replace(());
        Ok(())
    }

    pub(super) fn submit(&mut self, submit: Submit) -> Result<(TaskRow, bool), Fault> {
        let Submit { id, plan, version, input, metadata, actor } = submit;
        match self.cache.row(&id) {
            Err(fault) if fault.code == Code::NotFound => {}
            existing => return existing.map(|row| (row, false)),
        }
        let (salt, context) =
            (Salt(rand::random()), Context { now: self.now, actor: &actor, limits: &self.engine.limits });
        self.deciding = Some(id.clone());
        let (task, events) = Task::submit(
            id.clone(),
            salt,
            &plan,
            Submission::new(&salt, &plan, version, input, metadata, context),
            context,
        )?;
        self.cache.insert(Cached::new(task, self.position + 1));
        self.record(&id, events);
        self.cache.row(&id).map(|row| (row, true))
    }

    /// The task must have been loaded in this round.
    pub(super) fn decide(&mut self, id: &TaskId, command: task::Command, actor: &Name) -> Result<(), Fault> {
        let cached = self.cache.get_mut(id).ok_or_else(ended)?;
        self.deciding = Some(id.clone());
        let events = cached.task.decide(command, Context { now: self.now, actor, limits: &self.engine.limits });
        self.deciding = None;
        self.record(id, events?);
        Ok(())
    }

    /// The task of an attempt that is still running.
    pub(super) fn attempt_task(&self, attempt: &AttemptId) -> Result<&Task, Fault> {
        let task = &self.cache.get(&attempt.task).ok_or_else(ended)?.task;
        task.require_running(attempt.into()).map(|()| task)
    }

    fn record(&mut self, id: &TaskId, events: Vec<Event>) {
        self.deciding = None;
        let Some(cached) = self.cache.get_mut(id) else { return };
        cached.used = Instant::now();
        self.round.touched.insert(id.clone());
        for mut event in events {
            self.position += 1;
            self.round.batch.events.push(cached.head.append(id, &cached.task.submission.owner, &event, self.position));
            for payload in event.payloads() {
                if let Some(body) = payload.body.clone().filter(|_| cached.stored.insert(payload.digest)) {
                    self.round.bytes += body.size();
                    self.round.batch.payloads.insert((id.clone(), payload.digest), body);
                }
            }
            match &event.fact {
                Fact::Assigned { holder, attempt, .. } => {
                    if let Some(assignment) = cached.task.assignment(&event) {
                        self.round.bytes += assignment.message.payload.size;
                        self.workers.grant(holder, &cached.task, *attempt, self.position);
                        self.workers.send(holder, assignment);
                    }
                }
                Fact::AttemptFailed { attempt: Try { frame, .. }, failure, .. } => {
                    self.workers.revoke(id, *frame, failure.code.as_str())
                }
                Fact::Ended { frame, outcome, .. } => self.workers.revoke(id, *frame, outcome.status()),
                _ => {}
            }
        }
    }

    /// The agents that have both a free slot here and a task that wants it.
    pub(super) fn dispatchable(&self) -> impl Iterator<Item = &Name> {
        self.workers.available().filter(|agent| self.agenda.line(agent).next().is_some())
    }

    /// In the same transaction as the results that freed the slots and readied the jobs, so a hand-off costs one sync.
    pub(super) async fn dispatch(&mut self, db: &dyn Driver) -> Result<(), Fault> {
        for cached in self.round.touched.iter().filter_map(|id| self.cache.get(id)) {
            self.agenda.set(&cached.task.id, &cached.task.needs(), self.now);
        }
        let mut agents: Vec<Name> = self.dispatchable().cloned().collect();
        let next_up = agents
            .iter()
            .flat_map(|agent| self.agenda.line(agent).take(self.workers.free_slots(agent, super::EVENTS_A_ROUND)));
        self.load(db, next_up.filter(|id| self.cache.get(id).is_none()).cloned().collect()).await?;
        // Dispatch has a share of its own, or a queue that is never empty would starve it.
        let (room, bytes) =
            (self.round.batch.events.len() + super::EVENTS_A_ROUND, self.round.bytes + super::BYTES_A_ROUND);
        let began = Instant::now();
        while !agents.is_empty()
            && self.round.batch.events.len() < room
            && self.round.bytes < bytes
            && began.elapsed() < super::TIME_A_ROUND
        {
            agents.retain(|agent| self.serve(agent).is_some());
        }
        Ok(())
    }

    /// Gives one slot of the agent to the task at the front of its line.
    fn serve(&mut self, agent: &Name) -> Option<()> {
        let id = self.agenda.line(agent).next().filter(|id| self.cache.get(id).is_some())?.clone();
        let (holder, terms) = self.workers.next_free(agent)?;
        _ = self.decide(&id, task::Command::Assign { agent: agent.clone(), holder, terms }, &SERVER);
        self.agenda.served(agent, &id, self.cache.get(&id)?.task.wanted(agent), self.now);
        Some(())
    }

    /// Adds to the batch the row of each task that changed.
    pub(super) fn seal(&mut self) {
        let first = self.round.batch.events.first().map_or(i64::MAX, |record| record.position);
        for cached in self.round.touched.iter().filter_map(|id| self.cache.get(id)) {
            let row = cached.row();
            self.agenda.set(&row.id, &row.summary.needs, self.now);
            if row.head.position >= first {
                self.round.batch.tasks.push(row);
            }
        }
    }
}

fn ended() -> Fault {
    Code::StaleAttempt.because("the attempt has ended, and so has its task")
}
