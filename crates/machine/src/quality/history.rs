//! What one task's events say about how it went. It needs neither the plan nor any payload's content.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use ripieno_core::{Amount, Code, FrameId, Name, Payload, Time};

use super::Rating;
use crate::task::{ChildCallKind, Event, EventData, Opening, Outcome};

#[derive(Default)]
pub struct History {
    /// Each with its agent, and its latency if it succeeded.
    pub(super) attempts: Vec<(Name, Option<Duration>)>,
    pub(super) charges: Vec<Charge>,
    /// For each step that was reviewed: the agent of its first draft, and how many reviews it had.
    pub(super) reviews: Vec<(Name, i64)>,
    /// How long the task waited for each agent.
    pub(super) critical: BTreeMap<Name, Duration>,
    /// The outputs that agents gave before the last agent began, or to an agent that called them.
    pub handed_on: Vec<(Name, Payload)>,
    /// The detail of each key's last rating.
    pub ratings: BTreeMap<Name, Payload>,
}

/// What a model call cost, or several of which no more is known.
pub struct Charge {
    pub time: Time,
    /// Either is empty if there is none.
    pub agent: Name,
    pub model: Name,
    pub amount: Amount,
}

impl Charge {
    pub fn of(event: &Event) -> Option<Self> {
        let EventData::CallEnded(call, settlement) = &event.data else { return None };
        Some(Self {
            time: event.time,
            agent: event.agent.clone(),
            model: call.model.clone(),
            amount: settlement.charge,
        })
    }
}

/// Times tie within a millisecond, so order is by sequence number.
#[derive(Clone, Copy, Default)]
struct Moment {
    sequence: u64,
    time: Time,
}

#[derive(Default)]
struct Frame {
    parent: usize,
    slot: u32,
    /// The job that waits for it, or else the root.
    waiter: usize,
    agent: Name,
    /// Of the first job in it.
    first_agent: Name,
    has_children: bool,
    is_review: bool,
    opened: Moment,
    assigned: Time,
    /// Unless it was cancelled, when nobody waited for it to the end.
    ended: Option<Moment>,
    output: Option<Payload>,
    /// How many of its children are reviews that were given, and the slot of the last that is none.
    reviews: i64,
    last_draft: u32,
}

impl History {
    pub fn new(events: impl IntoIterator<Item = Event>) -> Self {
        let (mut history, mut frames) = (Self::default(), vec![Frame::default()]);
        for event in events {
            history.take(&mut frames, event);
        }
        history.reviews = frames
            .iter()
            .filter(|frame| frame.reviews > 0)
            .map(|frame| (frame.first_agent.clone(), frame.reviews))
            .collect();
        history.critical = critical_path(&frames);
        history.handed_on = handed_on(frames);
        history
    }

    /// `None` if the event says nothing to the point, or names a frame that a damaged log lacks.
    fn take(&mut self, frames: &mut Vec<Frame>, event: Event) -> Option<()> {
        let now = Moment { sequence: event.sequence, time: event.time };
        let place = |id: FrameId| id.0 as usize;
        self.charges.extend(Charge::of(&event));
        match event.data {
            EventData::Opened(ref opening) | EventData::Passed(ref opening, _) => open(frames, opening, &event, now)?,
            EventData::Reopened(reopening) => {
                let frame = frames.get_mut(place(reopening.frame))?;
                (frame.opened, frame.ended) = (now, None);
            }
            EventData::Assigned { attempt, .. } => frames.get_mut(place(attempt.frame))?.assigned = event.time,
            EventData::AttemptFailed { failure, .. } if !matches!(failure.code, Code::Undelivered | Code::Parked) => {
                self.attempts.push((event.agent, None));
            }
            EventData::Ended { frame, outcome, attempt, .. } => {
                let frame = frames.get_mut(place(frame))?;
                frame.ended = (!matches!(outcome, Outcome::Cancelled(_))).then_some(now);
                let Outcome::Succeeded(output) = outcome else { return None };
                if attempt.is_some() {
                    self.attempts.push((event.agent, Some(event.time.since(frame.assigned))));
                    frame.output = Some(output);
                }
                let reviewed = frame.is_review.then_some(frame.parent)?;
                frames[reviewed].reviews += 1;
            }
            EventData::Noted(detail) if event.kind == Rating::EVENT => _ = self.ratings.insert(event.actor, detail),
            _ => {}
        }
        Some(())
    }
}

fn open(frames: &mut Vec<Frame>, opening: &Opening, event: &Event, now: Moment) -> Option<()> {
    let (place, parent) = (frames.len(), opening.parent.0 as usize);
    let outer = frames.get_mut(parent).filter(|_| opening.frame.0 as usize == place)?;
    let is_review =
        event.part.is_empty() && event.step.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with(":review#");
    outer.has_children = true;
    outer.last_draft = if is_review { outer.last_draft } else { opening.slot };
    let waiter = match &opening.child_call {
        Some(child_call) if child_call.kind == ChildCallKind::Send => 0,
        Some(_) => parent,
        None => outer.waiter,
    };
    let agent = event.agent.clone();
    frames.push(Frame { parent, slot: opening.slot, waiter, agent, is_review, opened: now, ..Frame::default() });
    let mut place = place;
    while place > 0 && frames[place].first_agent.is_empty() {
        frames[place].first_agent = event.agent.clone();
        place = frames[place].parent;
    }
    Some(())
}

/// A frame opens in the turn in which what it waited for ends. So the path runs back from the work that ended last,
/// each time to the last that ended before this opened. The same holds for what an agent on the path has called.
fn critical_path(frames: &[Frame]) -> BTreeMap<Name, Duration> {
    let mut awaited: HashMap<usize, Vec<(Moment, usize)>> = HashMap::new();
    for (place, frame) in frames.iter().enumerate().skip(1) {
        let end = frame.ended.filter(|_| !frame.agent.is_empty() || !frame.has_children);
        awaited.entry(frame.waiter).or_default().extend(end.map(|end| (end, place)));
    }
    let (mut times, mut waiters) = (BTreeMap::new(), vec![(0, Duration::ZERO)]);
    while let Some((waiter, mut own)) = waiters.pop() {
        let mut works = awaited.remove(&waiter).unwrap_or_default();
        works.sort_by_key(|(end, _)| end.sequence);
        let mut before = frames[waiter].ended.map_or(u64::MAX, |end| end.sequence);
        for (end, place) in works.into_iter().rev() {
            let opened = frames[place].opened;
            if end.sequence < before {
                before = opened.sequence;
                own = own.saturating_sub(end.time.since(opened.time));
                waiters.push((place, end.time.since(opened.time)));
            }
        }
        if !frames[waiter].agent.is_empty() {
            *times.entry(frames[waiter].agent.clone()).or_default() += own;
        }
    }
    times
}

/// Reviews and the drafts that they sent back are left out: a figure that a revision drops was meant to go.
fn handed_on(frames: Vec<Frame>) -> Vec<(Name, Payload)> {
    let mut is_aside = vec![false; frames.len()];
    for (place, frame) in frames.iter().enumerate().skip(1) {
        let outer = &frames[frame.parent];
        is_aside[place] =
            is_aside[frame.parent] || frame.is_review || (outer.reviews > 0 && frame.slot != outer.last_draft);
    }
    let kept = frames.into_iter().zip(is_aside).filter(|(frame, is_aside)| !is_aside && !frame.agent.is_empty());
    let jobs: Vec<Frame> = kept.map(|(frame, _)| frame).collect();
    let last_start = jobs.iter().map(|job| job.opened.sequence).max().unwrap_or(0);
    let is_upstream = |job: &Frame| job.waiter > 0 || job.ended.is_some_and(|end| end.sequence < last_start);
    jobs.into_iter().filter(is_upstream).filter_map(|job| Some((job.agent, job.output?))).collect()
}
