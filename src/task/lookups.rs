//! What a task asks of the cache, which lies outside it, and what it leaves there.

use std::time::Duration;

use super::{Task, flows::At};
use crate::{
    plan::Kind,
    types::{Digest, FrameId, Json, Name, Payload, Time},
};

/// An open lookup. Its answer is null, or `{"output": …, "task_id": …}`.
pub struct Sought {
    pub frame: FrameId,
    /// The frame of the step that would do the work.
    pub step: FrameId,
    /// It is not salted, so it is not for the log.
    pub key: Digest,
    pub agent: Name,
    /// Known only if the agent is one of the plan's.
    pub version: Option<Name>,
    pub max_age: Duration,
    pub since: Time,
}

/// The end of a cached step that had found nothing.
pub struct Cacheable {
    pub sought: Sought,
    /// With the agent's version. `None` if there is nothing to keep.
    pub output: Option<(Payload, Name)>,
}

impl Task {
    fn sought(&self, frame: FrameId) -> Option<Sought> {
        let Kind::Lookup(max_age) = self.op(frame).kind else { return None };
        let input = self[frame].input.as_ref()?.json();
        let agent: Name = input.get("agent").and_then(Json::as_str).unwrap_or_default().into();
        let version = self.declared(frame, &agent).map(|declared| declared.version());
        let owner = Json::of(&(&self.submission.owner, &version, self.grounded(frame)));
        let key = Digest::of(&[owner.hash(), input.hash()]);
        Some(Sought { frame, step: self[frame].parent?, key, agent, version, max_age, since: self[frame].opened })
    }

    /// The open lookups, if it is time to ask the store.
    pub fn due_lookups(&self, now: Time) -> Vec<Sought> {
        self.lookups.iter().filter(|_| self.look_at <= now).filter_map(|&frame| self.sought(frame)).collect()
    }

    pub fn look_again(&mut self, at: Time) {
        self.look_at = at;
    }

    /// Whether a cached step is open and past its lookup.
    pub fn is_filling_cache(&self, frame: FrameId) -> bool {
        let step = self.frames.get(frame.0 as usize).filter(|step| step.is_open());
        step.is_some() && At::new(self, frame).child(0).is_some_and(|lookup| !lookup.is_open())
    }

    /// For a frame that has just ended.
    pub fn cacheable(&self, frame: FrameId) -> Option<Cacheable> {
        let at = Some(At::new(self, frame))
            .filter(|at| at.child(1).is_some() && matches!(self.op(frame).kind, Kind::Cache(_)))?;
        let (lookup, work) = (at.inner(0)?, at.inner(1)?);
        let first = std::iter::successors(Some(work), |at| at.inner(0)).find(|at| at.frame().job.is_some());
        // The input was rendered twice, and memory may have changed in between.
        let asked = lookup.frame().input().get("input").map(|input| self.salt.digest(input));
        let job = first.map(|at| at.frame()).filter(|job| job.input.as_ref().map(|input| input.digest) == asked);
        // Another task would get it without its marks.
        let job = job.filter(|job| !job.passed && self[frame].output_origin.unsupported.is_none());
        let output =
            self[frame].outcome()?.output().cloned().zip(job.and_then(|job| Some(job.job.as_ref()?.version.clone())));
        Some(Cacheable { sought: self.sought(lookup.id)?, output })
    }
}
