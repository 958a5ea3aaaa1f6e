//! What a task asks of the cache, which lies outside it, and what it leaves there.

use std::{collections::BTreeSet, time::Duration};

use ripieno_core::{Digest, FrameId, Json, Name, Payload, Time};
use ripieno_plan::Kind;
use serde::{Deserialize, Serialize};

use super::{PROMPT_QUEUE, Source, Submission, Task, flows::At};

/// An open lookup. Its answer is null, or `{"output": …, "task_id": …}`.
pub struct CacheLookup {
    pub frame: FrameId,
    /// The frame of the step that would do the work.
    pub step: FrameId,
    /// It is not salted, so it is not for the log.
    pub key: Digest,
    pub max_age: Duration,
    pub since: Time,
}

/// The success of a cached step that had found nothing.
pub struct Cacheable {
    pub lookup: CacheLookup,
    /// `None` if it depends on more than the lookup's key.
    pub output: Option<Payload>,
    pub contributors: Vec<Contributor>,
}

/// An agent that had a part in a cached output: the step's own, its critic, or one that it asked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Contributor {
    pub agent: Name,
    pub definition: Definition,
}

/// What tells whether an agent still behaves as it did.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    /// The version of a prompt agent of the plan.
    Declared(Name),
    /// The version that a worker registered.
    Version(Name),
    /// The worker, for an agent without a version, whose code may change with any new process.
    Worker(Name),
}

impl Task {
    fn lookup(&self, frame: FrameId) -> Option<CacheLookup> {
        let Kind::Lookup(max_age) = self.op(frame).kind else { return None };
        let (input, step) = (self[frame].input.as_ref()?.json(), self[frame].parent?);
        let Kind::Cache(cache) = &self.op(step).kind else { return None };
        let agent = input.get("agent").and_then(Json::as_str).unwrap_or_default();
        let version = self.declared(frame, agent).map(|declared| declared.version());
        let metadata = self.submission.metadata.as_ref().filter(|_| !cache.shared).map(Payload::json);
        let Submission { owner, conversation, user, .. } = &self.submission;
        let whose = (!cache.shared).then_some((metadata, conversation, user));
        let context = Json::of(&(owner, version, self.grounded(frame), self.judge(frame).map(|it| it.1), whose));
        // The same words give another result if they are marked, or have a source to pass on.
        let findings = self[frame].input_origin.findings();
        let verdicts = Vec::from_iter(findings.claims.iter().map(|claim| (&claim.text, claim.verdict)));
        let context = if findings.is_empty() { context } else { Json::of(&(context, &findings.figures, verdicts)) };
        let key = Digest::of(&[context.hash(), input.hash()]);
        Some(CacheLookup { frame, step, key, max_age, since: self[frame].opened })
    }

    /// The open lookups, if it is time to ask the store.
    pub fn due_lookups(&self, now: Time) -> Vec<CacheLookup> {
        self.lookups.iter().filter(|_| self.look_at <= now).filter_map(|&frame| self.lookup(frame)).collect()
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
        let at = Some(At::new(self, frame)).filter(|at| !self.is_isolated() && at.child(1).is_some())?;
        let Kind::Cache(cache) = &self.op(frame).kind else { return None };
        let (lookup, work, output) = (at.inner(0)?, at.inner(1)?, self[frame].outcome()?.output()?);
        let first = std::iter::successors(Some(work), |at| at.inner(0)).find(|at| at.frame().job.is_some());
        // The input was rendered twice, and memory may have changed in between.
        let asked = lookup.frame().input().get("input").map(|input| self.salt.digest(input));
        let job = first.map(|at| at.frame()).filter(|job| job.input.as_ref().map(|input| input.digest) == asked);
        // Another task would get it without its marks, and without the sources of its claims.
        let job = job.filter(|job| !job.passed && !self[frame].output_origin.has_findings());

        let (mut contributors, mut unvisited) = (BTreeSet::new(), vec![work.id]);
        let (mut used_memory, mut asked_person, mut was_forced) = (cache.reads_task_state, false, false);
        let mut cited_outside = false;
        let is_outside = |source: &Source| match *source {
            Source::Input(id) | Source::Output(id) => self.outwards(id).all(|outer| outer != frame),
            Source::Memory(_) => true,
        };
        while let Some(id) = unvisited.pop() {
            unvisited.extend(self[id].children.values());
            asked_person |=
                self[id].question().is_some() || matches!(self[id].awaits(), Some(super::Awaits::Signal(_)));
            let Some(job) = self[id].job.as_ref().filter(|job| job.attempts > 0) else { continue };
            used_memory |= job.used_memory;
            cited_outside |= self[id].output_origin.sources.iter().any(is_outside);
            was_forced |= job.forced_by.is_some();
            let definition = match job.version.clone() {
                version if job.line == PROMPT_QUEUE => Definition::Declared(version),
                version if version.is_empty() => Definition::Worker(job.worker.clone()),
                version => Definition::Version(version),
            };
            contributors.insert(Contributor { agent: job.agent.clone(), definition });
        }
        // What a person approved or signalled for one task is not so for another. Memory may since have changed or been
        // deleted, and another task may have no right to read it. Another task may have the budget to finish what was cut short.
        // What was cited outside the step is not in the key, and may say something else in another task.
        let job = job.filter(|_| !asked_person && !used_memory && !was_forced && !cited_outside);
        let output = job.map(|_| output.clone());
        Some(Cacheable { lookup: self.lookup(lookup.id)?, output, contributors: Vec::from_iter(contributors) })
    }
}
