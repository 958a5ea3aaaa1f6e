//! Workers of one agent may register different input schemas, as during a deploy. A job whose input fails one schema
//! waits for the workers of another, and fails only when no connected worker's schema is left to try.

use std::collections::{BTreeSet, HashSet};

use ripieno_core::{AttemptId, Error, Name};
use ripieno_machine::task::{self, Report, SERVER, routed_line};

use super::{EVENTS_PER_BATCH, Node};
use crate::store::Driver;

impl Node {
    /// Tells each report of an input that did not fit which schemas the agent's workers have, on all nodes.
    pub(super) async fn offer_other_schemas(
        &mut self,
        db: &dyn Driver,
        results: &mut [(AttemptId, Report)],
    ) -> Result<(), Error> {
        for (attempt, report) in results {
            let Report::Unfit { connected, .. } = report else { continue };
            let Ok(agent) = self.attempt_task(attempt).map(|task| task[attempt.frame].agent()) else { continue };
            self.load_roster(db).await?;
            let rows = self.registered().filter(|row| row.agent.name == agent);
            *connected = rows.map(|row| row.agent.input_schema_id()).collect::<BTreeSet<_>>().into_iter().collect();
        }
        Ok(())
    }

    /// Jobs that wait for a schema whose last worker has gone go back to their agent's common line.
    pub(super) async fn release_stranded_jobs(&mut self, db: &dyn Driver) -> Result<(), Error> {
        if self.scheduler.routed_lines().next().is_none() {
            return Ok(());
        }
        self.load_roster(db).await?;
        let served: HashSet<Name> =
            self.registered().map(|row| routed_line(&row.agent.name, &row.agent.input_schema_id())).collect();
        for line in self.scheduler.routed_lines().filter(|line| !served.contains(*line)).cloned().collect::<Vec<_>>() {
            let ids: Vec<_> = self.scheduler.line(&line).take(EVENTS_PER_BATCH).cloned().collect();
            self.load(db, ids.clone()).await?;
            for id in ids {
                _ = self.decide(&id, task::Command::Unroute { line: line.clone() }, &SERVER);
            }
        }
        Ok(())
    }
}
