//! The queues in which jobs wait for slots, and sending a job on when its input fails one worker's schema.

use ripieno_core::{Code, Error, FrameId, Name};
use serde::{Deserialize, Serialize};

use super::{AttemptRef, Reroute, Task, attempts::Circumstances, turn::Turn};

/// Inputs of this size count against the bytes that a worker may have in transit.
pub const LARGE_INPUT_BYTES: usize = 16 << 10;

/// Jobs that the same workers can take, under the same conditions.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Queue {
    /// The agent, or [`super::PROMPT_QUEUE`].
    pub agent: Name,
    /// Set if only the workers that registered this input schema will do.
    pub schema: Option<Name>,
    /// Set if only the workers of this version will do.
    pub version: Option<Name>,
    /// An attempt asked for these jobs, so holding them back could leave it waiting for ever.
    pub nested: bool,
    pub large: bool,
}

impl Task {
    pub(super) fn queue_of(&self, id: FrameId, schema: Option<Name>, is_pinned: bool) -> Option<Queue> {
        let frame = self.frames.get(id.0 as usize)?;
        let job = frame.job.as_ref()?;
        Some(Queue {
            agent: job.line.clone(),
            schema,
            version: is_pinned.then(|| job.version.clone()),
            nested: frame.child_call().is_some(),
            large: frame.input_size() >= LARGE_INPUT_BYTES,
        })
    }
}

impl Turn<'_> {
    /// It uses no retry. The job fails once every schema in `connected` has refused its input.
    pub(super) fn reroute(&mut self, attempt: AttemptRef, error: &Error, from: Name, connected: Vec<Name>) {
        let refused = self.task[attempt.frame].job.as_ref().map_or(&[][..], |job| &job.refused_by);
        let Some(to) = connected.into_iter().find(|schema| *schema != from && !refused.contains(schema)) else {
            return self.fail_attempt(attempt, error, true);
        };
        let error = Code::Undelivered.error(format!("{error}; it goes to a worker that has another schema"));
        let reroute = Some(Box::new(Reroute { from, to }));
        self.record_failure(attempt, &error, Some(self.now), Circumstances { reroute, ..Default::default() });
    }

    pub(super) fn unroute(&mut self, queue: &Queue) {
        for (_, frame) in self.task.queued.get(queue).cloned().unwrap_or_default() {
            self.requeue(frame);
        }
    }
}
