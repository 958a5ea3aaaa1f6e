//! Workers coming, answering and going.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use ripieno_core::{AttemptId, Code, Fault, Holder, TaskId};
use ripieno_machine::{
    rows::WorkerRow,
    task::{self, Report, SERVER},
};

use super::Node;
use crate::{
    runtime::command::{Command, Connect, Session},
    store::Driver,
};

impl Node {
    /// Squares what the worker says it has with what the log says it was given, by this node or any other.
    pub(super) async fn connect(&mut self, db: &dyn Driver, connect: Connect) -> Result<Holder, Fault> {
        let Connect { key, worker, serial, name, agents, attempts, drain, outbox } = connect;
        let holder = Holder { node: self.id, key, worker };
        let session = Session { holder: holder.clone(), serial };
        tracing::info!(worker = %holder.worker, agents = ?agents.iter().map(|agent| agent.name.as_str()).collect::<Vec<_>>(), "a worker joined");
        self.workers.join(&session, &agents, outbox);
        self.round
            .batch
            .workers
            .insert(holder.clone(), Some(WorkerRow { holder: holder.clone(), name, connected: self.now, agents }));

        let tasks: HashSet<TaskId> =
            self.agenda.held_by(|other| other.same_worker(&holder)).into_iter().map(|(id, _)| id).collect();
        self.load(db, tasks.iter().cloned().collect()).await?;
        let mut claimed: HashSet<AttemptId> = attempts.into_iter().collect();
        for id in &tasks {
            for attempt in self
                .cache
                .get(id)
                .map(|cached| cached.task.held_by(|other| other.same_worker(&holder)))
                .unwrap_or_default()
            {
                let attempt_id = AttemptId { task: id.clone(), frame: attempt.frame, number: attempt.number };
                let job = self.cache.get(id).and_then(|cached| cached.task[attempt.frame].job.as_ref());
                if job.is_some_and(|job| self.workers.serves(&holder, &job.line)) && claimed.contains(&attempt_id) {
                    if self.decide(id, task::Command::Adopt { attempt, holder: holder.clone() }, &holder.key).is_ok()
                        && let Some(cached) = self.cache.get(id)
                    {
                        claimed.remove(&attempt_id);
                        self.workers.grant(&holder, &cached.task, attempt, cached.head.position);
                    }
                } else {
                    let report = Report::failed(Code::Undelivered.because("the assignment never reached its worker"));
                    _ = self.decide(id, task::Command::Report { attempt, holder: holder.clone(), report }, &SERVER);
                }
            }
        }
        let ended = claimed.into_iter().map(|id| (id, "the attempt has ended".to_owned()));
        self.workers.tell(&holder, |next| next.frame.cancellations.extend(ended));
        if drain {
            self.workers.drain(&session);
        }
        Ok(holder)
    }

    pub(super) fn results(&mut self, session: &Session, results: Vec<(AttemptId, Report)>) {
        let holder = &session.holder;
        for (id, report) in results {
            self.workers.finish(holder, &id);
            let stale = self
                .decide(
                    &id.task,
                    task::Command::Report { attempt: (&id).into(), holder: holder.clone(), report },
                    &holder.key,
                )
                .is_err();
            self.workers.tell(holder, |next| next.frame.acknowledgements.push((id, stale)));
        }
    }

    pub(super) fn disconnect(&mut self, session: &Session, grace: Duration) {
        if self.workers.leave(session, self.now + grace) {
            self.round.batch.workers.insert(session.holder.clone(), None);
        }
    }

    pub(super) fn expire_sessions(&mut self, pending: &mut VecDeque<Command>) {
        let expired = self.workers.take_expired(self.now);
        if !expired.is_empty() {
            pending.extend(
                self.agenda
                    .held_by(|holder| expired.contains(holder))
                    .into_iter()
                    .map(|(id, holder)| Command::Lose(id, holder)),
            );
        }
    }

    pub(super) fn lose(&mut self, id: &TaskId, holder: &Holder) {
        // It may have come back since the command was queued.
        let Some(cached) = self.cache.get(id).filter(|_| !self.workers.knows(holder)) else { return };
        for attempt in cached.task.held_by(|other| other == holder) {
            let report = Report::failed(
                Code::WorkerLost.because(format!("worker {} went away and did not come back in time", holder.worker)),
            );
            _ = self.decide(id, task::Command::Report { attempt, holder: holder.clone(), report }, &SERVER);
        }
    }
}
