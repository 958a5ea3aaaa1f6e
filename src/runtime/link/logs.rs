//! An attempt's log lines, held to their limit before the node sees them.

use std::sync::Arc;

use ripieno_core::{AttemptId, Json, shorten};
use ripieno_machine::node::Command;

use super::Link;
use crate::{byte_budget::Reserved, runtime::requests::Answer};

const MAX_LINE_BYTES: usize = 16 << 10;
/// What a line counts besides its text, as it may take an event of its own.
const BYTES_PER_LINE: usize = 64;

impl Link {
    pub(super) fn log(&mut self, attempt: AttemptId, lines: Vec<String>, reserved: Option<Arc<Reserved>>) {
        let (most, mut kept) = (self.engine.limits.attempt_log_bytes, Vec::new());
        let Some(grant) = self.attempts.get_mut(&attempt) else { return };
        for line in lines {
            if grant.log_bytes > most {
                break;
            }
            let line = shorten(&line, MAX_LINE_BYTES);
            grant.log_bytes += line.len() + BYTES_PER_LINE;
            kept.push(if grant.log_bytes > most {
                format!(
                    "[later lines are dropped: the log is over the limit of {most} bytes (limits.attempt_log_bytes)]"
                )
            } else {
                line.into_owned()
            });
        }
        if !kept.is_empty() {
            let (receipt, pending) = reserved.map(Answer::new).map(|(reply, pending, _)| (reply, pending)).unzip();
            let (task, lines) = (attempt.task.clone(), Json::of(&kept));
            self.engine.post(task, Command::Log { attempt, lines, receipt }, Vec::from_iter(pending));
        }
    }
}
