//! One step, gathered from its frame and the parts that its keys wrap round its work.

use std::time::Duration;

use ripieno_core::{Amount, FrameId, Name, Payload, Time};

use super::{Layout, Span, Tree, children};
use crate::task::{Failure, ForcedBy, Frame, JobState, Outcome, Question};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepStatus {
    /// For a slot, or for the time of its next attempt.
    Queued,
    Running,
    /// For a person, a signal or a time.
    Waiting,
    Succeeded,
    Failed,
    Skipped,
    Cancelled,
}

/// Its payloads are references, without content.
#[derive(Clone, Debug, PartialEq)]
pub struct StepView {
    pub id: FrameId,
    /// The root, for the task's own steps and for the task.
    pub parent: FrameId,
    pub name: Name,
    pub status: StepStatus,
    /// A resumption has started it afresh, under another id, or will not run it at all.
    pub is_dropped: bool,
    pub is_superseded: bool,
    /// Its output came from the step cache.
    pub is_cached: bool,
    pub agent: Name,
    pub tool: Name,
    pub attempts: u32,
    pub start: Time,
    pub end: Option<Time>,
    /// Of the waits for a slot that are over.
    pub queue_time: Duration,
    pub queue_spans: Vec<Span>,
    /// With the steps inside it.
    pub spent: Amount,
    pub elements: Option<Elements>,
    pub input: Option<Payload>,
    pub output: Option<Payload>,
    /// Set once a review has sent it back.
    pub first_draft: Option<Payload>,
    pub unsupported: Option<Payload>,
    pub failure: Option<Failure>,
    pub question: Option<Question>,
    pub forced_by: Option<ForcedBy>,
}

/// The elements of a `for_each` that have started, by how they stand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Elements {
    pub open: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub cancelled: u32,
    /// The length of the list. Until every element has started, only its content tells.
    pub total: Option<u32>,
    pub list: Option<Payload>,
}

impl StepView {
    pub fn payloads(&self) -> impl Iterator<Item = &Payload> {
        let asked = self
            .question
            .iter()
            .flat_map(|it| it.content.iter().chain(&it.schema).chain(&it.unsupported).chain([&it.text]));
        let own = [&self.input, &self.output, &self.first_draft, &self.unsupported].into_iter().flatten();
        own.chain(self.failure.iter().map(|failure| &failure.message)).chain(asked)
    }
}

impl Tree {
    /// `id` is a step's, or the root for the task as a whole.
    pub fn step(&self, id: FrameId) -> StepView {
        let (task, frame, parts) = (&self.task, &self.task[id], self.parts(id));
        let frames: Vec<&Frame> = parts.iter().map(|&part| &task[part]).collect();
        let work = Frame::work(&frames);
        let job = work.and_then(|work| work.job.as_ref());
        let asks = |part: &Frame| part.is_open() && (part.job.is_none() || part.is_unconfirmed());
        let question = frames.iter().filter(|part| asks(part)).find_map(|part| part.question());
        let status = match (frame.outcome(), job.map(|job| &job.state)) {
            (Some(Outcome::Succeeded(_)), _) => StepStatus::Succeeded,
            (Some(Outcome::Failed(_)), _) => StepStatus::Failed,
            (Some(Outcome::Cancelled(_)), _) => StepStatus::Cancelled,
            (Some(Outcome::Skipped), _) => StepStatus::Skipped,
            _ if question.is_some() || frames.iter().any(|part| part.is_open() && part.awaits().is_some()) => {
                StepStatus::Waiting
            }
            (None, Some(JobState::Suspended)) => StepStatus::Waiting,
            (None, Some(JobState::Queued { .. } | JobState::Backoff { .. })) => StepStatus::Queued,
            (None, _) => StepStatus::Running,
        };
        let with_layout = |layout| parts.iter().copied().find(|&part| self.trail(part).layout == layout);
        let first_draft = with_layout(Layout::Review).map(|part| &task[part]).and_then(|review| {
            let slots = || children(review).map(|child| &task[child]);
            slots().find(|child| child.slot == 0).filter(|_| slots().any(|child| child.slot == 2))
        });
        let trails = || parts.iter().map(|&part| self.trail(part));
        let has_part = |label: &str| frames.iter().any(|part| part.part.ends_with(label));
        StepView {
            id,
            parent: frame.parent.map_or(FrameId::ROOT, |parent| self.step_of(parent)),
            name: frame.step.clone(),
            status,
            is_dropped: id != FrameId::ROOT && !task.is_step(id),
            is_superseded: self.is_superseded(id),
            is_cached: status == StepStatus::Succeeded && has_part("cache lookup") && !has_part("cache miss"),
            agent: job.map(|job| job.agent.clone()).unwrap_or_default(),
            tool: work.unwrap_or(frame).tool(),
            attempts: job.map_or(0, |job| job.attempts),
            start: frame.opened,
            end: frame.end.as_ref().map(|(time, _)| *time),
            queue_time: trails().map(|trail| trail.queue_time).sum(),
            queue_spans: trails().flat_map(|trail| &trail.queue_spans).copied().collect(),
            spent: frame.balance.spent,
            elements: with_layout(Layout::ForEach).map(|part| self.elements(part)),
            input: work.and_then(|work| work.input.clone()),
            output: frame.outcome().and_then(Outcome::last_output).cloned(),
            first_draft: first_draft.and_then(|draft| draft.outcome()?.output().cloned()),
            unsupported: frame.output_origin.unsupported.as_deref().cloned(),
            failure: frame.outcome().and_then(Outcome::failure).cloned(),
            question: question.cloned(),
            forced_by: self.author(id).and_then(|author| self.forced_by(author)),
        }
    }

    /// The job whose output the frame passes on, through any rounds, revisions and remedies.
    fn author(&self, id: FrameId) -> Option<FrameId> {
        let output = self.task[id].outcome()?.output()?;
        std::iter::successors(Some(id), |&id| self.task.passed_on(id, output)).last()
    }

    /// An answer that rests on a called agent's forced one may be as incomplete.
    fn forced_by(&self, author: FrameId) -> Option<ForcedBy> {
        let (mut next, mut unvisited) = (Some(author), Vec::<FrameId>::new());
        while let Some(id) = next {
            let frame = &self.task[id];
            if let (Some(job), Some(Outcome::Succeeded(_))) = (&frame.job, frame.outcome()) {
                if job.forced_by.is_some() {
                    return job.forced_by;
                }
                unvisited.extend(frame.children.values().copied());
            }
            next = unvisited.pop();
        }
        None
    }

    /// The step's own frame comes first.
    fn parts(&self, id: FrameId) -> Vec<FrameId> {
        let mut parts = vec![id];
        for place in 0.. {
            let Some(&part) = parts.get(place) else { break };
            parts.extend(children(&self.task[part]).filter(|&child| !self.task[child].part.is_empty()));
        }
        parts
    }

    fn elements(&self, id: FrameId) -> Elements {
        let frame = &self.task[id];
        let mut elements = Elements { list: frame.input.clone(), ..Elements::default() };
        for child in children(frame) {
            *match self.task[child].outcome() {
                None => &mut elements.open,
                Some(Outcome::Succeeded(_) | Outcome::Skipped) => &mut elements.succeeded,
                Some(Outcome::Failed(_)) => &mut elements.failed,
                Some(Outcome::Cancelled(_)) => &mut elements.cancelled,
            } += 1;
        }
        elements.total = frame.outcome().and_then(Outcome::output).map(|_| frame.children.len() as u32);
        elements
    }
}
