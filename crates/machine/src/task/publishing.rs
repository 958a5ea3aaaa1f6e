//! How far work may be passed on from task to task, through topics.

use ripieno_core::{Code, Error, FrameId};
use ripieno_plan::Header;

use super::{AttemptRef, Task};

impl Task {
    /// The [`super::Submission::hops`] of the tasks that this attempt's message would start.
    pub fn hops_to_publish(&self, attempt: AttemptRef, topic: &str) -> Result<u32, Error> {
        let hops = self.submission.hops + self[attempt.frame].hops + 1;
        // The task's own plan counts from the first task, or a circle of topics would never reach its limit.
        let limits = self.headers(attempt.frame).filter_map(|(id, header)| match id {
            FrameId::ROOT => Some(header.max_hops.unwrap_or(Header::MAX_HOPS)),
            _ => Some(self.submission.hops + self[id].hops + header.max_hops?),
        });
        match limits.min().filter(|&most| hops > most) {
            None => Ok(hops),
            Some(most) => Err(Code::BoundReached.error(format!(
                "a message to the topic {topic:?} would pass work on more often than max_hops ({most}) allows"
            ))),
        }
    }
}
