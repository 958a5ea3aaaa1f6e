//! One ended task, with what each kind of finding needs to know of its frames.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use ripieno_core::{Amount, Code, Error, FrameId, Name, Payload, Salt, TaskId, Time};

use super::{Subject, finding::Site, repeats};
use crate::task::{ChildCallKind, Event, EventData, Frame, Outcome, Task, Tree};

/// A shorter output is taken for a receipt, such as `{"sent": true}`.
const MIN_ANSWER_BYTES: i64 = 32;

/// How a job stood when it first failed and was given a retry.
pub(super) struct FirstFailure {
    pub code: Code,
    pub time: Time,
    pub spent: Amount,
}

/// Each holds for a frame if it does for any inside it.
#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    /// It did more than give an output, or may have.
    pub has_effect: bool,
    pub reads_memory: bool,
}

/// Takes a task's events one at a time, so that they need not all be in memory.
pub struct RunReader {
    tree: Tree,
    /// By step.
    acted: HashSet<Name>,
    read_memory: HashSet<Name>,
    /// The tokens that each job's models wrote, without their reasoning.
    written: HashMap<FrameId, i64>,
    first_failures: HashMap<FrameId, FirstFailure>,
}

pub struct Run {
    pub(super) tree: Tree,
    pub(super) first_failures: HashMap<FrameId, FirstFailure>,
    /// These three have an entry for each frame.
    paths: Vec<Name>,
    traits: Vec<Traits>,
    children: Vec<Vec<FrameId>>,
    /// The steps that a cache could have answered, with their inputs.
    pub(super) cacheable: Vec<(FrameId, Payload)>,
    pub(super) metadata: Option<Payload>,
}

impl RunReader {
    pub fn begin(id: TaskId, salt: Salt, event: &Event) -> Result<Self, Error> {
        let (acted, read_memory, written, first_failures) = Default::default();
        Ok(Self { tree: Tree::begin(id, salt, event)?, acted, read_memory, written, first_failures })
    }

    pub fn apply(&mut self, event: Event) -> Result<(), Error> {
        self.tree.apply(&event)?;
        match event.data {
            EventData::Wrote(_) | EventData::Recorded(_) => _ = self.acted.insert(event.step),
            EventData::Noted(_) if event.kind == "topic.published" => _ = self.acted.insert(event.step),
            EventData::Read(_) => _ = self.read_memory.insert(event.step),
            EventData::CallEnded(call, settlement) => {
                if let Some(attempt) = call.attempt {
                    let tokens = settlement.usage.output.saturating_sub(settlement.usage.reasoning);
                    let written = self.written.entry(attempt.frame).or_default();
                    *written = tokens.max(*written);
                }
            }
            // A lost worker says nothing of whether the work can succeed.
            EventData::AttemptFailed { attempt, failure, retry_at: Some(_), reroute: None, .. }
                if !matches!(failure.code, Code::Undelivered | Code::WorkerLost) =>
            {
                let spent = self.tree.task()[attempt.frame].balance.spent;
                let first = FirstFailure { code: failure.code, time: event.time, spent };
                self.first_failures.entry(attempt.frame).or_insert(first);
            }
            _ => {}
        }
        Ok(())
    }

    /// The server cannot see all that code does. It is taken to have no other purpose than its output only if that
    /// could hold the longest reply of its models.
    fn may_act_unseen(&self, subject: &Subject, id: FrameId) -> bool {
        let frame = &self.tree.task()[id];
        let Some(job) = &frame.job else { return false };
        if let Some(agent) = subject.plan.header.agents.get(&job.agent) {
            return agent.tools.iter().any(|tool| !only_reads(tool));
        }
        let least = self.written.get(&id).copied().unwrap_or(0).max(MIN_ANSWER_BYTES);
        let is_receipt = |output: &Payload| frame.balance.spent.is_zero() || (output.size as i64) < least;
        frame.outcome().and_then(Outcome::output).is_some_and(is_receipt)
    }

    pub fn finish(self, subject: &Subject) -> Run {
        let frames = self.tree.task().frames();
        let (mut traits, mut children) = (vec![Traits::default(); frames.len()], vec![Vec::new(); frames.len()]);
        // A frame comes after the one that it is inside.
        for (index, frame) in frames.iter().enumerate().rev() {
            let (id, tool) = (FrameId(index as u32), frame.tool());
            traits[index].reads_memory |= self.read_memory.contains(&frame.step);
            traits[index].has_effect |= self.acted.contains(&frame.step)
                || (!tool.is_empty() && !only_reads(&tool))
                || frame.question().is_some()
                || frame.child_call().is_some_and(|call| call.kind != ChildCallKind::Call && tool.is_empty())
                || self.may_act_unseen(subject, id);
            if let Some(FrameId(parent)) = frame.parent {
                let (own, outer) = (traits[index], &mut traits[parent as usize]);
                outer.has_effect |= own.has_effect;
                outer.reads_memory |= own.reads_memory;
                children[parent as usize].push(id);
            }
        }
        let paths = frames.iter().map(|frame| path(&frame.step)).collect();
        let (metadata, Self { tree, first_failures, .. }) = (self.tree.task().submission.metadata.clone(), self);
        let run = Run { tree, first_failures, paths, traits, children, cacheable: Vec::new(), metadata };
        Run { cacheable: repeats::cacheable(subject, &run), ..run }
    }
}

fn only_reads(tool: &str) -> bool {
    matches!(tool, "memory.get" | "memory.search")
}

/// A step's name as the plan has it: `each[17].parse#2` is `each.parse`, and a revision is its step.
fn path(step: &str) -> Name {
    let mut pieces = step.split(['[', '#']);
    let first = pieces.next().into_iter();
    let rest = pieces.map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ']'));
    String::from_iter(first.chain(rest)).replace(":revision", "").into()
}

/// Whether a path is the other, or inside it.
pub(super) fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', ':']))
}

/// From its opening to its end.
pub(super) fn took(frame: &Frame) -> Duration {
    frame.end.as_ref().map_or(Duration::ZERO, |(end, _)| end.since(frame.opened))
}

impl Run {
    /// Those whose content tells identical calls apart.
    pub fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        let metadata = self.metadata.iter_mut().filter(|_| !self.cacheable.is_empty());
        Vec::from_iter(metadata).into_iter().chain(self.cacheable.iter_mut().map(|(_, input)| input))
    }

    pub(super) fn task(&self) -> &Task {
        self.tree.task()
    }

    pub(super) fn spent(&self) -> Amount {
        self.task()[FrameId::ROOT].balance.spent
    }

    pub(super) fn frames(&self) -> impl Iterator<Item = (FrameId, &Frame)> {
        (0..).map(FrameId).zip(self.task().frames())
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = (FrameId, &Frame)> {
        self.frames().filter(|(_, frame)| frame.job.is_some())
    }

    pub(super) fn children(&self, id: FrameId) -> impl Iterator<Item = &Frame> {
        self.children[id.0 as usize].iter().map(|&child| &self.task()[child])
    }

    pub(super) fn path(&self, id: FrameId) -> &Name {
        &self.paths[id.0 as usize]
    }

    pub(super) fn site(&self, id: FrameId) -> Site {
        Site { step: self.path(id).clone(), agent: self.task()[id].agent() }
    }

    pub(super) fn traits(&self, id: FrameId) -> Traits {
        self.traits[id.0 as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_loses_only_the_numbers_of_elements_rounds_and_revisions() {
        let names = ["each[17].parse2#3", "步骤1:revision#2.inner", "a:voter[0]#2", "a:call[1]:call[0]"];
        assert_eq!(names.map(path), ["each.parse2", "步骤1.inner", "a:voter", "a:call:call"]);
        assert_eq!(["a", "a.b", "a:review", "ab"].map(|path| is_within(path, "a")), [true, true, true, false]);
    }
}
