//! What a frame's children are to each other, told from the names that its flow gave them.
//!
//! The flows know this too, but only with the plan and the content of the task. The simulation holds the two to agree.

use ripieno_core::FrameId;
use ripieno_plan::About;

use super::{Tree, children};
use crate::task::{Frame, Outcome};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Layout {
    /// Each child counts in its own right.
    #[default]
    Plain,
    ForEach,
    Retry,
    /// Even slots are drafts, and odd ones their reviews.
    Review,
    Fallback,
    Vote,
    Supervise,
}

impl Layout {
    /// `first` is the child in slot 0.
    pub fn of(frame: &Frame, first: &Frame) -> Self {
        let label = first.part.rsplit(", ").next().unwrap_or_default();
        match (label, first.step.strip_prefix(frame.step.as_str()).unwrap_or_default()) {
            ("try 1", _) => Self::Retry,
            ("first draft", _) => Self::Review,
            ("before on_failure", _) => Self::Fallback,
            (_, "[0]") => Self::ForEach,
            (_, ":voter[0]") => Self::Vote,
            (_, ":supervisor#1") => Self::Supervise,
            _ => Self::Plain,
        }
    }

    /// Whether a later child takes the place of the earlier ones.
    pub fn supersedes(self) -> bool {
        matches!(self, Self::Retry | Self::Review | Self::Fallback)
    }
}

impl Tree {
    fn last_slot(&self, id: FrameId) -> u32 {
        let frame = &self.task[id];
        let dormant = frame.vacant().filter_map(|(slot, dormant)| dormant.map(|_| slot));
        frame.children.last_key_value().map(|(&slot, _)| slot).into_iter().chain(dormant).max().unwrap_or(0)
    }

    /// Whether a later try, draft or remedy has taken the place of the frame, or of one that it is inside.
    pub fn is_superseded(&self, id: FrameId) -> bool {
        self.task.outwards(id).any(|id| {
            let Frame { parent: Some(parent), slot, .. } = self.task[id] else { return false };
            match self.trail(parent).layout {
                Layout::Retry | Layout::Fallback => slot < self.last_slot(parent),
                Layout::Review => slot / 2 < self.last_slot(parent) / 2,
                Layout::Plain | Layout::ForEach | Layout::Vote | Layout::Supervise => false,
            }
        })
    }

    /// Whether it is, or is inside, a review or a draft that a review sent back.
    pub fn is_set_aside_by_review(&self, id: FrameId) -> bool {
        self.task.outwards(id).any(|id| {
            let Frame { parent: Some(parent), slot, .. } = self.task[id] else { return false };
            self.trail(parent).layout == Layout::Review && slot != self.last_slot(parent) / 2 * 2
        })
    }

    /// How many reviews the frame's drafts were given. Zero unless it is under `review`.
    pub fn reviews(&self, id: FrameId) -> usize {
        if self.trail(id).layout != Layout::Review {
            return 0;
        }
        let is_given = |child: &Frame| child.slot % 2 == 1 && child.outcome().and_then(Outcome::output).is_some();
        children(&self.task[id]).filter(|&child| is_given(&self.task[child])).count()
    }

    /// Whether a resumption would run anything again.
    pub fn is_resumable(&self) -> bool {
        let is_parked = |&id: &FrameId| self.task[id].question().is_some_and(|it| it.about == About::Failure);
        if self.task[FrameId::ROOT].is_open() {
            self.task.waits.iter().any(is_parked)
        } else {
            self.owes(FrameId::ROOT)
        }
    }

    fn owes(&self, id: FrameId) -> bool {
        let frame = &self.task[id];
        let is_final = frame.job.is_some() || frame.extras.as_ref().is_some_and(|extras| extras.finished_early);
        match frame.outcome() {
            Some(Outcome::Failed(_) | Outcome::Cancelled(_)) => true,
            Some(Outcome::Succeeded(_)) if !is_final => {
                let last = frame.children.last_key_value().map_or(0, |(&slot, _)| slot);
                let counts = |slot: u32| match self.trail(id).layout {
                    Layout::Plain | Layout::ForEach => true,
                    Layout::Retry | Layout::Supervise => slot == last,
                    Layout::Review => slot / 2 == last / 2,
                    Layout::Fallback => last == 0,
                    Layout::Vote => false,
                };
                frame.children.iter().any(|(&slot, &child)| counts(slot) && self.owes(child))
            }
            _ => false,
        }
    }
}
