//! Sending a job on to other workers of its agent when its input fails one worker's schema.

use ripieno_core::{Code, Error, Name};
use smol_str::format_smolstr;

use super::{AttemptRef, Reroute, turn::Turn};

/// No agent's name has it.
const SEPARATOR: char = '/';

/// The line of the jobs that wait for those workers of an agent that registered one input schema.
pub fn routed_line(agent: &str, schema: &str) -> Name {
    format_smolstr!("{agent}{SEPARATOR}{schema}")
}

/// A line's agent, and its schema if it is a [`routed_line`].
pub fn split_line(line: &str) -> (&str, Option<&str>) {
    line.split_once(SEPARATOR).map_or((line, None), |(agent, schema)| (agent, Some(schema)))
}

impl Turn<'_> {
    /// It uses no retry. The job fails once every schema in `connected` has refused its input.
    pub(super) fn reroute(&mut self, attempt: AttemptRef, error: &Error, from: Name, connected: Vec<Name>) {
        let refused = self.task[attempt.frame].job.as_ref().map_or(&[][..], |job| &job.refused_by);
        let Some(to) = connected.into_iter().find(|schema| *schema != from && !refused.contains(schema)) else {
            return self.fail_attempt(attempt, error, true);
        };
        let error = Code::Undelivered.error(format!("{error}; it goes to a worker that has another schema"));
        self.record_failure(attempt, &error, Some(self.now), None, Some(Box::new(Reroute { from, to })));
    }

    pub(super) fn unroute(&mut self, line: &str) {
        for (_, frame) in self.task.queued.get(line).cloned().unwrap_or_default() {
            self.requeue(frame);
        }
    }
}
