//! A whole task with its content, for asking how a result came about and for running part of it again.

mod claims;
mod difference;
mod draft;
mod leads;
mod rerun;
mod trace;

use std::collections::HashMap;

use indexmap::IndexMap;
use ripieno_core::{Code, Digest, Error, FrameId, Json, Payload, Salt, TaskId, nearest, shorten};
use ripieno_plan::Program;

pub use self::{
    difference::differences,
    leads::{Hop, Lead, Trace},
};
use super::{Event, EventData, Findings, MemoryEntry, Opening, Source, Task, Version};

pub struct TaskHistory {
    task: Task,
    events: Vec<Event>,
    /// The places of each frame's events.
    places: Vec<Vec<usize>>,
    /// The place of each version's write or, if that was in another task, of its first read.
    versions: HashMap<Version, usize>,
    /// The places of each version's events that have different content, as a search gives only passages.
    reads: HashMap<Version, IndexMap<Digest, usize>>,
    /// Knowledge that expressions read, which leaves no event.
    knowledge: HashMap<Version, MemoryEntry>,
}

fn frame_of(event: &Event) -> Option<FrameId> {
    match &event.data {
        EventData::Opened(opening) | EventData::Passed(opening, _) => Some(opening.frame),
        EventData::Ended { frame, .. } | EventData::Decided(frame, ..) => Some(*frame),
        EventData::Assigned { attempt, .. } | EventData::AttemptFailed { attempt, .. } => Some(attempt.frame),
        EventData::Recorded(result) => Some(result.attempt.frame),
        EventData::Wrote(memo) | EventData::Read(memo) => {
            Some(memo.attempt.map_or(FrameId::ROOT, |attempt| attempt.frame))
        }
        EventData::CallEnded(call, _) | EventData::CallReused(call) => call.attempt.map(|attempt| attempt.frame),
        _ => None,
    }
}

impl TaskHistory {
    /// Those of an event's payloads whose content a history needs. Requests to models are most of a log, and are not.
    pub fn needs(event: &mut Event) -> Vec<&mut Payload> {
        if matches!(event.data, EventData::CallStarted(_) | EventData::Recorded(_) | EventData::Logged { .. }) {
            Vec::new()
        } else {
            event.payloads()
        }
    }

    /// The versions of knowledge that an event's expressions read.
    pub fn knowledge_in(event: &Event) -> impl Iterator<Item = &Version> {
        event.origin.sources.iter().filter_map(|source| match source {
            Source::Memory(version) if !version.space.is_empty() => Some(&**version),
            _ => None,
        })
    }

    pub fn new(
        id: TaskId,
        salt: Salt,
        program: Program,
        events: Vec<Event>,
        knowledge: Vec<MemoryEntry>,
    ) -> Result<Self, Error> {
        let first = events.first().ok_or_else(|| Code::Internal.error(format!("task {id} has no events")))?;
        let mut task = Task::begin(id, salt, first)?;
        task.attach(program);
        events[1..].iter().try_for_each(|event| task.apply(event))?;
        let (mut places, mut versions) = (vec![Vec::new(); task.frames.len()], HashMap::new());
        let mut reads = HashMap::<_, IndexMap<_, _>>::new();
        for (place, event) in events.iter().enumerate() {
            frame_of(event).into_iter().for_each(|frame| places[frame.0 as usize].push(place));
            if let EventData::Wrote(memo) | EventData::Read(memo) = &event.data {
                versions.entry(Version::from(&**memo)).or_insert(place);
                if let Some(value) = &memo.value {
                    reads.entry(Version::from(&**memo)).or_default().entry(value.digest).or_insert(place);
                }
            }
        }
        // Knowledge that only expressions read has its findings in no event.
        for memo in &knowledge {
            if let Some(shared) = memo.findings.as_ref().filter(|_| !task.memory.knowledge.contains_key(&memo.into())) {
                let origin = Findings::of_shared(shared, &task.submission.owner).into_origin(&salt);
                task.memory.note_knowledge(memo, &origin);
            }
        }
        let knowledge = knowledge.into_iter().map(|memo| ((&memo).into(), memo)).collect();
        Ok(Self { task, events, places, versions, reads, knowledge })
    }

    pub fn program(&self) -> Option<Program> {
        self.task.program.clone()
    }

    fn events_of(&self, id: FrameId) -> impl DoubleEndedIterator<Item = &Event> {
        self.places[id.0 as usize].iter().map(|&place| &self.events[place])
    }

    /// `None` for the root. Unlike the frame, it keeps the content of the input.
    fn opening(&self, id: FrameId) -> Option<&Opening> {
        match &self.events_of(id).next()?.data {
            EventData::Opened(opening) | EventData::Passed(opening, _) => Some(opening),
            _ => None,
        }
    }

    fn input(&self, id: FrameId) -> Option<Json> {
        self.opening(id).map_or(self.task[id].input.as_ref(), |opening| opening.input.as_ref()).map(Payload::json)
    }

    fn feedback(&self, id: FrameId) -> Option<Json> {
        self.opening(id)?.feedback.as_ref().map(Payload::json)
    }

    fn output(&self, id: FrameId) -> Option<&Payload> {
        self.task[id].outcome()?.last_output()
    }

    fn step(&self, name: &str) -> Result<FrameId, Error> {
        let steps = || (0..self.task.frames.len() as u32).map(FrameId).filter(|&id| self.task.is_step(id));
        steps().find(|&id| self.task[id].step == name).ok_or_else(|| {
            let near = nearest(name, steps().map(|id| self.task[id].step.as_str()));
            let advice = near.map(|near| format!("; did you mean {near:?}?")).unwrap_or_default();
            Code::NotFound.error(format!(
                "no step {:?} has started in task {}{advice}",
                shorten(name, 200),
                self.task.id
            ))
        })
    }
}
