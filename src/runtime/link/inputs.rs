//! Getting an assignment's input ready to send. Large ones take turns at a share of memory.

use ripieno_core::{AttemptId, Code, Error, TaskId};
use ripieno_machine::{
    node::{Command, Session},
    task::{Assignment, Report, SERVER},
};

use super::schemas::{Schemas, check_input};
use crate::{byte_budget::Reserved, runtime::Engine};

/// Held until a large input has left the node. The worker can then be given another.
pub struct Transit {
    engine: Engine,
    session: Session,
    attempt: AttemptId,
    _bytes: Reserved,
}

impl Drop for Transit {
    fn drop(&mut self) {
        // The server's own agents keep their inputs in its memory.
        if self.session.lease_owner.key != SERVER {
            let (session, attempts) = (self.session.clone(), vec![self.attempt.clone()]);
            self.engine.post(TaskId::NODE, Command::Sent { session, attempts }, Vec::new());
        }
    }
}

pub struct Prepared {
    pub assignment: Assignment,
    /// What to report in place of sending it.
    pub refusal: Option<Report>,
}

impl Engine {
    /// In one query. It fails if the store does.
    pub(super) async fn prepare(&self, mut all: Vec<(Assignment, Option<Schemas>)>) -> Result<Vec<Prepared>, Error> {
        let mut payloads = Vec::new();
        for (Assignment { id, message, .. }, _) in &mut all {
            payloads.extend(message.metadata.iter_mut().chain([&mut message.payload]).map(|it| (&id.task, it)));
        }
        self.store.fetch(payloads).await?;
        let mut prepared = Vec::new();
        for (assignment, schemas) in all {
            let refusal = match assignment.message.payload.body {
                Some(_) => check_input(&assignment, schemas).await.err(),
                None => Some(Report::fatal(Code::Internal.error("the step's input is missing from the store"))),
            };
            prepared.push(Prepared { assignment, refusal });
        }
        Ok(prepared)
    }

    pub(super) async fn prepare_large(
        self,
        session: Session,
        assignment: Assignment,
        schemas: Option<Schemas>,
    ) -> Result<(Vec<Prepared>, Transit), Error> {
        let (attempt, bytes) =
            (assignment.id.clone(), self.transit_bytes.reserve(assignment.message.payload.size).await);
        let prepared = self.prepare(vec![(assignment, schemas)]).await?;
        Ok((prepared, Transit { engine: self, session, attempt, _bytes: bytes }))
    }
}
