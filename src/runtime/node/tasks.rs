//! Running commands on tasks, and keeping the node's indexes true to what they decide or other nodes commit.

use std::time::Instant;

use ripieno_core::{AttemptId, Code, Error, FrameId, Name, Salt, TaskId};
use ripieno_machine::{
    rows::{ApprovalRow, TaskRow},
    task::{self, AttemptRef, Context, Event, EventData, Needs, SERVER, Submission, Task},
};

use super::{Node, cache::Cached};
use crate::{runtime::command::Submit, store::Driver};

impl Node {
    pub(super) async fn load(&mut self, db: &dyn Driver, ids: Vec<TaskId>) -> Result<(), Error> {
        for id in self.cache.load(db, &self.engine, ids.clone(), false).await? {
            self.scheduler.set(&id, &Needs::default(), self.now);
            self.workers.reconcile(&id, |_, _| false);
        }
        let reads = ids.iter().filter_map(|id| self.cache.get(id)).flat_map(|cached| cached.task.knowledge_reads());
        self.knowledge.load(db, reads.cloned().collect()).await
    }

    /// Learns what other nodes have committed. It needs no lock: anything that it misses is newer than its position.
    pub async fn catch_up(&mut self, db: &dyn Driver) -> Result<(), Error> {
        let mut changes = db.changes(self.position).await?;
        let Some(&position) = changes.values().max() else { return Ok(()) };
        if changes.contains_key(&TaskId::ADMIN) {
            // A pruned task has no events left to tell of it.
            changes.extend(db.removed_after(self.position).await?.into_iter().map(|id| (id, position)));
        }
        let mut ids: Vec<TaskId> = changes.keys().filter(|id| id.is_task()).cloned().collect();
        let mut rows = db.tasks(&ids).await?;
        ids.sort_by_key(|id| changes[id]);
        rows.retain(|_, row| row.is_ok());
        for id in &ids {
            let row = rows.get(id).and_then(|row| row.as_ref().ok());
            self.cache.mark_stale(id, row.is_none_or(|row| row.summary.closed));
            self.scheduler.set(id, &row.map(|row| row.summary.needs.clone()).unwrap_or_default(), self.now);
        }
        // Another node may have cancelled, timed out or adopted an attempt of one of this node's workers.
        self.knowledge.clear();
        ids.retain(|id| self.workers.runs(id) || self.waiters.contains_key(id));
        self.load(db, ids.clone()).await?;
        for cached in ids.iter().filter_map(|id| self.cache.get(id)) {
            self.workers.reconcile(&cached.task.id, |attempt, lease_owner| {
                cached.task.lease_owner(attempt) == Some(lease_owner)
            });
            self.workers.follow_all(&cached.task);
        }
        for id in &ids {
            self.take_answered(id).into_iter().for_each(|(reply, answer)| _ = reply.send(answer));
        }
        self.position = position;
        self.accounts.clear();
        self.chains.clear();
        self.engine.feed.publish(changes.keys().map(|id| (id, rows.get(id).and_then(|row| row.as_ref().ok()))));
        self.engine.feed.released.send_replace(());
        Ok(())
    }

    pub(super) fn submit(&mut self, submit: Submit) -> Result<(TaskRow, bool), Error> {
        let Submit { id, program, version, order, actor, copy_of } = submit;
        match self.cache.row(&id) {
            Err(error) if error.code == Code::NotFound => {}
            Err(error) if matches!(error.code, Code::Erased | Code::Pruned) => {
                return Err(Code::AlreadyExists.error(format!("{error}; an id is never used twice, so choose another")));
            }
            existing => return existing.map(|row| (row, false)),
        }
        if let Some((source, kind)) = copy_of {
            // It may have been erased since it was read.
            self.cache.row(&source)?;
            self.round.batch.removals.copied(&source, &id, kind);
        }
        let confined = program.plan.header.space.as_ref().zip(order.confined.then_some(&actor));
        let knowledge = self.knowledge.values(program.plans().flat_map(|plan| &plan.knowledge), confined);
        let context =
            Context { now: self.now, actor: &actor, limits: &self.engine.limits, knowledge: knowledge.as_ref() };
        let salt = Salt(rand::random());
        let submission = Submission::new(&salt, &program, version, order, context).or_budget(self.engine.task_budget);
        self.deciding = Some(id.clone());
        let (task, events) = Task::submit(id.clone(), salt, program, submission, context)?;
        self.cache.insert(Cached::new(task, self.position + 1));
        self.record(&id, events);
        self.cache.row(&id).map(|row| (row, true))
    }

    /// The task must have been loaded in this round.
    pub(super) fn decide(&mut self, id: &TaskId, command: task::Command, actor: &Name) -> Result<(), Error> {
        let task = &self.cache.get(id).ok_or_else(ended)?.task;
        let confined = task.space(FrameId::ROOT).zip(task.confinement(FrameId::ROOT, false));
        let knowledge = self.knowledge.values(task.knowledge_reads(), confined);
        let cached = self.cache.get_mut(id).ok_or_else(ended)?;
        self.deciding = Some(id.clone());
        let context = Context { now: self.now, actor, limits: &self.engine.limits, knowledge: knowledge.as_ref() };
        let events = cached.task.decide(command, context);
        self.deciding = None;
        self.record(id, events?);
        Ok(())
    }

    /// The task of an attempt that is still running.
    pub(super) fn attempt_task(&self, attempt: &AttemptId) -> Result<&Task, Error> {
        let task = &self.cache.get(&attempt.task).ok_or_else(ended)?.task;
        task.require_running(attempt.into()).map(|()| task)
    }

    fn record(&mut self, id: &TaskId, events: Vec<Event>) {
        self.deciding = None;
        self.round.touched.insert(id.clone());
        self.cache.get_mut(id).into_iter().for_each(|cached| cached.used = Instant::now());
        for mut event in events {
            let Some(cached) = self.cache.get_mut(id) else { return };
            self.position += 1;
            self.round.batch.events.push(cached.head.append(id, &cached.task.submission.owner, &event, self.position));
            self.round.batch.spending.add(&event, &cached.task.submission.owner, Some(&cached.task.submission));
            for payload in event.payloads() {
                if let Some(body) = payload.body.clone().filter(|_| cached.stored.insert(payload.digest)) {
                    self.round.bytes += body.size();
                    self.round.batch.payloads.insert((id.clone(), payload.digest), body);
                }
            }
            self.note_knowledge_read(id, &event);
            self.follow(id, &event);
        }
    }

    /// Does what an event means for workers, and for the tables beside the log.
    fn follow(&mut self, id: &TaskId, event: &Event) {
        let Some(Cached { task, .. }) = self.cache.get(id) else { return };
        self.engine.telemetry.observe(Some(task), event, &mut self.round.observations);
        match &event.data {
            EventData::Assigned { lease_owner, attempt, .. } => {
                if let Some(mut assignment) = task.assignment(event) {
                    assignment.traceparent =
                        self.engine.telemetry.traceparent(task, *attempt).or(assignment.traceparent);
                    self.round.bytes += assignment.message.payload.size;
                    self.workers.grant(lease_owner, task, *attempt, self.position);
                    self.workers.send(lease_owner, assignment);
                }
            }
            EventData::AttemptFailed { attempt: AttemptRef { frame, .. }, failure, .. } => {
                self.workers.revoke(id, *frame, failure.code.as_str())
            }
            EventData::Opened(opening) if opening.child_call.is_some() => self.workers.follow(task, opening.parent),
            EventData::Asked(_, question) => {
                let (owner, step) = (task.submission.owner.clone(), event.step.clone());
                let row = ApprovalRow {
                    position: self.position,
                    task: id.clone(),
                    owner,
                    step,
                    question: (**question).clone(),
                };
                self.round.batch.approvals.insert((id.clone(), question.sequence), Some(row));
            }
            EventData::Wrote(memo) => self.keep_knowledge(id, memo, &event.step),
            EventData::Ended { frame, outcome, .. } => {
                let ended = &task[*frame];
                self.workers.revoke(id, *frame, outcome.status());
                ended.child_call().and(ended.parent).into_iter().for_each(|job| self.workers.follow(task, job));
                self.round
                    .batch
                    .approvals
                    .extend(ended.question().map(|question| ((id.clone(), question.sequence), None)));
                task.cacheable(*frame).into_iter().for_each(|cacheable| self.keep_output(id, cacheable));
            }
            _ => {}
        }
    }

    /// The lines that have both a free slot here and a task that wants it.
    pub(super) fn dispatchable(&self) -> impl Iterator<Item = &Name> {
        let routed = self.scheduler.routed_lines().filter(|line| self.workers.next_free(line).is_some());
        routed.chain(self.workers.available().filter(|agent| self.scheduler.line(agent).next().is_some()))
    }

    /// In the same transaction as the results that freed the slots and readied the jobs, so a hand-off costs one sync.
    pub(super) async fn dispatch(&mut self, db: &dyn Driver) -> Result<(), Error> {
        for cached in self.round.touched.iter().filter_map(|id| self.cache.get(id)) {
            self.scheduler.set(&cached.task.id, &cached.task.needs(), self.now);
        }
        let mut agents: Vec<Name> = self.dispatchable().cloned().collect();
        let next_up = agents
            .iter()
            .flat_map(|agent| self.scheduler.line(agent).take(self.workers.free_slots(agent, super::EVENTS_PER_BATCH)));
        self.load(db, next_up.filter(|id| self.cache.get(id).is_none()).cloned().collect()).await?;
        let wants_agent_list = |agent: &Name| {
            let mut line = self.scheduler.line(agent).take(self.workers.free_slots(agent, super::EVENTS_PER_BATCH));
            line.any(|id| self.cache.get(id).is_some_and(|cached| cached.task.wants_agent_list(agent)))
        };
        if agents.iter().any(wants_agent_list) {
            self.load_roster(db).await?;
        }
        // Dispatch has a share of its own, or a queue that is never empty would starve it.
        let (room, bytes) =
            (self.round.batch.events.len() + super::EVENTS_PER_BATCH, self.round.bytes + super::BYTES_PER_BATCH);
        let began = Instant::now();
        while !agents.is_empty()
            && self.round.batch.events.len() < room
            && self.round.bytes < bytes
            && began.elapsed() < super::TIME_PER_BATCH
        {
            agents.retain(|agent| self.serve(agent).is_some());
        }
        Ok(())
    }

    /// Gives one slot of the agent to the task at the front of its line.
    fn serve(&mut self, agent: &Name) -> Option<()> {
        let id = self.scheduler.line(agent).next().filter(|id| self.cache.get(id).is_some())?.clone();
        let (lease_owner, mut defaults) = self.workers.next_free(agent)?;
        if self.cache.get(&id)?.task.wants_agent_list(agent) {
            defaults.roster = Some(self.describe_agents()?);
        }
        _ = self.decide(&id, task::Command::Assign { line: agent.clone(), lease_owner, defaults }, &SERVER);
        self.scheduler.served(agent, &id, self.cache.get(&id)?.task.wanted(agent), self.now);
        Some(())
    }

    /// Adds to the batch the row of each task that changed.
    pub(super) fn seal(&mut self) {
        let first = self.round.batch.events.first().map_or(i64::MAX, |record| record.position);
        for id in &self.round.touched {
            let Some(cached) = self.cache.get_mut(id) else { continue };
            let row = cached.row();
            self.scheduler.set(&row.id, &row.summary.needs, self.now);
            // Work that was left over may come to nothing, and so end without an event.
            let was_unfinished = std::mem::replace(&mut cached.is_unfinished, row.summary.needs.unfinished);
            if row.head.position >= first || was_unfinished != cached.is_unfinished {
                self.round.batch.tasks.push(row);
            }
        }
        let awaited: Vec<TaskId> =
            self.round.touched.iter().filter(|id| self.waiters.contains_key(id)).cloned().collect();
        for id in awaited {
            self.take_answered(&id).into_iter().for_each(|(reply, answer)| self.reply(reply, answer));
        }
    }
}

fn ended() -> Error {
    Code::StaleAttempt.error("the attempt has ended, and so has its task")
}
