//! What a frame's input and output came from: as their events record it, and as the tree of frames tells.

use std::cell::RefCell;

use indexmap::IndexSet;
use ripieno_core::{FrameId, Name, Payload};
use smol_str::format_smolstr;

use super::{Failure, Frame, Outcome, Source, Task, flows::At};

/// What has been read to make one value.
pub type Seen = RefCell<IndexSet<Source>>;

/// An assignment names no more of its sources.
const MAX_URIS: usize = 100;

impl Frame {
    /// For a child of a job: whether its output goes to the job's agent.
    pub(super) fn has_told_parent(&self) -> bool {
        !self.is_sent() && !self.is_judge()
    }
}

impl Task {
    /// The part of a step that gave its output.
    pub(super) fn innermost(&self, id: FrameId) -> FrameId {
        let inner = |&id: &FrameId| {
            self.passed_on(id, self[id].outcome()?.last_output()?).filter(|&child| !self[child].part.is_empty())
        };
        std::iter::successors(Some(id), inner).last().unwrap_or(id)
    }

    /// As a trace names it.
    pub(super) fn uri(&self, source: &Source) -> String {
        let name = |id: FrameId| {
            let step = self.outwards(id).find(|&id| self[id].part.is_empty()).unwrap_or(id);
            let is_whole = id == step || self.innermost(step) == id;
            if is_whole { self[id].step.to_string() } else { format!("{} ({})", self[id].step, self[id].part) }
        };
        match source {
            Source::Input(id) => format!("input:{}", name(*id)),
            Source::Output(FrameId::ROOT) => "output:".into(),
            Source::Output(id) => format!("step:{}", name(*id)),
            Source::Memory(version) => version.uri(),
        }
    }

    /// The supervisor's answer that wrote the plan round this frame, if one did.
    pub(super) fn author(&self, id: FrameId) -> Option<FrameId> {
        let (plan, _) = self.headers(id).next().filter(|(_, header)| header.is_written)?;
        Some(At::new(self, self[plan].parent?).inner(self[plan].slot.checked_sub(1)?)?.id)
    }

    /// The child whose output a frame passes on as it is.
    pub(super) fn passed_on(&self, id: FrameId, output: &Payload) -> Option<FrameId> {
        let children = self[id].children.values().rev().filter(|_| self[id].job.is_none());
        children.copied().find(|&child| self[child].outcome().and_then(Outcome::last_output) == Some(output))
    }

    /// The sources of an output that no agent gave. `recorded` is what expressions read to make it.
    pub(super) fn basis(&self, id: FrameId, recorded: &[Source], output: &Payload) -> Vec<Source> {
        match self.passed_on(id, output) {
            _ if !recorded.is_empty() => recorded.into(),
            Some(child) => vec![Source::Output(child)],
            None if self[id].children.is_empty() => self[id].input.iter().map(|_| Source::Input(id)).collect(),
            None => self[id].children.values().copied().map(Source::Output).collect(),
        }
    }

    /// The sources of a flow's own failure: the memory that its message may quote, and those of its last output.
    pub(super) fn failure_sources(&self, id: FrameId, failure: &Failure, mut read: Vec<Source>) -> Vec<Source> {
        read.retain(|source| matches!(source, Source::Memory(_)));
        if let Some(output) = failure.output.as_deref().filter(|_| !read.is_empty()) {
            read.extend(self.basis(id, &[], output));
        }
        read
    }

    /// All that a job's running attempt has been told.
    pub(super) fn told(&self, id: FrameId) -> impl Iterator<Item = Source> {
        let reads = self[id].journal().into_iter().flat_map(|journal| &journal.current.reads);
        let child_calls = self[id].children.values().copied().filter(|&child| self[child].has_told_parent());
        [Source::Input(id)].into_iter().chain(reads.cloned().map(Source::from)).chain(child_calls.map(Source::Output))
    }

    /// What a frame's input was made from, looking through the inputs of the frames round it.
    pub(super) fn input_uris(&self, id: FrameId) -> Vec<Name> {
        let mut sources: IndexSet<&Source> = self[id].input_origin.sources.iter().take(MAX_URIS).collect();
        let mut uris = IndexSet::new();
        for place in 0..MAX_URIS {
            let Some(&source) = sources.get_index(place) else { break };
            match source {
                Source::Input(FrameId::ROOT) => _ = uris.insert(Name::new_static("input:")),
                Source::Input(outer) => sources.extend(self[*outer].input_origin.sources.iter().take(MAX_URIS)),
                Source::Output(step) => _ = uris.insert(format_smolstr!("step:{}", self[*step].step)),
                Source::Memory(version) => _ = uris.insert(version.uri().into()),
            }
        }
        uris.into_iter().collect()
    }
}
