//! Workers coming, answering and going.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use ripieno_core::{AttemptId, Code, Error, LeaseOwner, TaskId};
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
    pub(super) async fn connect(&mut self, db: &dyn Driver, connect: Connect) -> Result<LeaseOwner, Error> {
        let Connect { key, worker, serial, name, agents, attempts, drain, outbox } = connect;
        let lease_owner = LeaseOwner { node: self.id, key, worker };
        let session = Session { lease_owner: lease_owner.clone(), serial };
        tracing::info!(worker = %lease_owner.worker, agents = ?agents.iter().map(|agent| agent.name.as_str()).collect::<Vec<_>>(), "a worker joined");
        self.workers.join(&session, &agents, outbox);
        self.round.batch.workers.insert(
            lease_owner.clone(),
            Some(WorkerRow { lease_owner: lease_owner.clone(), name, connected: self.now, agents }),
        );

        let tasks: HashSet<TaskId> =
            self.scheduler.held_by(|other| other.same_worker(&lease_owner)).into_iter().map(|(id, _)| id).collect();
        self.load(db, tasks.iter().cloned().collect()).await?;
        let mut claimed: HashSet<AttemptId> = attempts.into_iter().collect();
        for id in &tasks {
            for attempt in self
                .cache
                .get(id)
                .map(|cached| cached.task.held_by(|other| other.same_worker(&lease_owner)))
                .unwrap_or_default()
            {
                let attempt_id = AttemptId { task: id.clone(), frame: attempt.frame, number: attempt.number };
                let job = self.cache.get(id).and_then(|cached| cached.task[attempt.frame].job.as_ref());
                if job.is_some_and(|job| self.workers.serves(&lease_owner, &job.line)) && claimed.contains(&attempt_id)
                {
                    if self
                        .decide(
                            id,
                            task::Command::Adopt { attempt, lease_owner: lease_owner.clone() },
                            &lease_owner.key,
                        )
                        .is_ok()
                        && let Some(cached) = self.cache.get(id)
                    {
                        claimed.remove(&attempt_id);
                        self.workers.grant(&lease_owner, &cached.task, attempt, cached.head.position);
                    }
                } else {
                    let report = Report::failed(Code::Undelivered.error("the assignment never reached its worker"));
                    _ = self.decide(
                        id,
                        task::Command::Report { attempt, lease_owner: lease_owner.clone(), report },
                        &SERVER,
                    );
                }
            }
        }
        let ended = claimed.into_iter().map(|id| (id, "the attempt has ended".to_owned()));
        self.workers.tell(&lease_owner, |next| next.frame.cancellations.extend(ended));
        if drain {
            self.workers.drain(&session);
        }
        Ok(lease_owner)
    }

    pub(super) fn results(&mut self, session: &Session, results: Vec<(AttemptId, Report)>) {
        let lease_owner = &session.lease_owner;
        for (id, report) in results {
            self.workers.finish(lease_owner, &id);
            let stale = self
                .decide(
                    &id.task,
                    task::Command::Report { attempt: (&id).into(), lease_owner: lease_owner.clone(), report },
                    &lease_owner.key,
                )
                .is_err();
            self.workers.tell(lease_owner, |next| next.frame.acknowledgements.push((id, stale)));
        }
    }

    pub(super) fn disconnect(&mut self, session: &Session, grace: Duration) {
        if self.workers.leave(session, self.now + grace) {
            self.round.batch.workers.insert(session.lease_owner.clone(), None);
        }
    }

    pub(super) fn expire_sessions(&mut self, pending: &mut VecDeque<Command>) {
        let expired = self.workers.take_expired(self.now);
        if !expired.is_empty() {
            pending.extend(
                self.scheduler
                    .held_by(|lease_owner| expired.contains(lease_owner))
                    .into_iter()
                    .map(|(id, lease_owner)| Command::Lose(id, lease_owner)),
            );
        }
    }

    pub(super) fn lose(&mut self, id: &TaskId, lease_owner: &LeaseOwner) {
        // It may have come back since the command was queued.
        let Some(cached) = self.cache.get(id).filter(|_| !self.workers.knows(lease_owner)) else { return };
        for attempt in cached.task.held_by(|other| other == lease_owner) {
            let report = Report::failed(
                Code::WorkerLost
                    .error(format!("worker {} went away and did not come back in time", lease_owner.worker)),
            );
            _ = self.decide(id, task::Command::Report { attempt, lease_owner: lease_owner.clone(), report }, &SERVER);
        }
    }
}
