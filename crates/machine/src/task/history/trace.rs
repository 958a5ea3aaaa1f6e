//! The walk back from an output, through all that it came from or only through what holds one text.

use indexmap::IndexSet;
use ripieno_core::{Amount, Code, Error, FileId, FrameId, Json, Name, Payload, shorten};

use super::TaskHistory;
use crate::task::{Citation, Confidence, Event, EventData, MemoryEntry, Outcome, Source, Version};

const HOPS_CEILING: usize = 1000;
const EXCERPT_BYTES: usize = 200;

/// As `ripieno.v1.Hop`.
#[derive(Debug, Default)]
pub struct Hop {
    pub uri: String,
    pub sources: Vec<String>,
    pub is_origin: bool,
    pub excerpt: String,
    pub author: Name,
    pub version: Name,
    pub tool: Name,
    pub models: Vec<Name>,
    pub spent: Option<Amount>,
    pub confidence: Option<Confidence>,
    pub unsupported: Vec<String>,
    /// Those that its content names. A search for a text follows none.
    pub files: IndexSet<FileId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Origin {
    Content(Source),
    /// By the place of the result's event, and among its citations.
    Cited(usize, usize),
    /// By the place of its last event.
    Call(usize),
}

struct Walk<'a> {
    history: &'a TaskHistory,
    find: Option<&'a str>,
    /// Set if the walk starts from a failure, whose message then stands for the output.
    failed: Option<FrameId>,
}

impl TaskHistory {
    /// Nearest first, and whether there would have been more. Without a step, it starts from the task's output.
    /// If there is none because of a failure, it starts where that began.
    pub fn trace(&self, step: Option<&str>, find: Option<&str>) -> Result<(Vec<Hop>, bool), Error> {
        let start = step.map_or(Ok(FrameId::ROOT), |step| self.step(step))?;
        let subject = step.map_or_else(|| format!("task {}", self.task.id), |step| format!("step {step:?}"));
        let failed = self.output(start).is_none().then(|| self.first_failure(start)).flatten();
        if self.output(start).is_none() && failed.is_none() {
            return Err(Code::FailedPrecondition.error(format!("{subject} has no output; name a step that has one")));
        }
        let first = Origin::Content(Source::Output(failed.unwrap_or_else(|| self.innermost(start))));
        let walk = Walk { history: self, find, failed };
        if walk.excerpt(&first).is_none() && failed.is_none() {
            let text = shorten(find.unwrap_or_default(), 200);
            return Err(Code::NotFound.error(format!("the output of {subject} does not hold {text:?}")));
        }
        let (mut nodes, mut hops, mut is_cut) = (IndexSet::from([first]), Vec::new(), false);
        while let Some(node) = nodes.get_index(hops.len()).cloned() {
            let sources = walk.sources(&node);
            let mut hop = Hop { is_origin: find.is_some() && sources.is_empty(), ..walk.describe(&node) };
            for source in sources {
                if nodes.len() < HOPS_CEILING || nodes.contains(&source) {
                    hop.sources.push(walk.uri(&source));
                    nodes.insert(source);
                } else {
                    is_cut = true;
                }
            }
            hops.push(hop);
        }
        Ok((hops, is_cut))
    }

    /// The innermost frame that this one's failure came from.
    fn first_failure(&self, id: FrameId) -> Option<FrameId> {
        let failure = |id: FrameId| self.task[id].outcome()?.failure();
        let message = &failure(id)?.message;
        let inner = |&outer: &FrameId| {
            let has_failed = |child: &FrameId| matches!(self.task[*child].outcome(), Some(Outcome::Failed(_)));
            let mut failed = self.task[outer].children.values().copied().filter(has_failed);
            let passed_on = self.task[outer].job.as_ref().and_then(|job| job.causes.first().copied());
            passed_on.or_else(|| failed.rfind(|&child| failure(child).is_some_and(|it| it.message == *message)))
        };
        std::iter::successors(Some(id), inner).last()
    }

    /// The part of a step that gave its output.
    fn innermost(&self, id: FrameId) -> FrameId {
        let inner = |&id: &FrameId| {
            self.task.passed_on(id, self.output(id)?).filter(|&child| !self.task[child].part.is_empty())
        };
        std::iter::successors(Some(id), inner).last().unwrap_or(id)
    }

    fn memo(&self, version: &Version) -> Option<&MemoryEntry> {
        match self.versions.get(version).map(|&place| &self.events[place].data) {
            Some(EventData::Wrote(memo) | EventData::Read(memo)) => Some(memo),
            _ => self.knowledge.get(version),
        }
    }

    /// What a job had been told by the time of an event, in the attempt that was running then.
    fn told_by(&self, job: FrameId, sequence: u64) -> Vec<Origin> {
        let mut earlier = self.events_of(job).rev().skip_while(|event| event.sequence > sequence);
        let mut attempt: Vec<&Event> =
            earlier.by_ref().take_while(|event| !matches!(event.data, EventData::Assigned { .. })).collect();
        // What went into a recorded result is not asked for again.
        let behind_results = earlier.skip_while(|event| !matches!(event.data, EventData::Recorded(_)));
        attempt.extend(behind_results.filter(|event| !matches!(event.data, EventData::CallReused(_))));
        let mut nodes = vec![Origin::Content(Source::Input(job))];
        let has_answered = |id: &FrameId| {
            !self.task[*id].is_sent() && self.events_of(*id).next_back().is_some_and(|last| last.sequence < sequence)
        };
        nodes.extend(
            self.task[job]
                .children
                .values()
                .copied()
                .filter(has_answered)
                .map(|id| Origin::Content(Source::Output(id))),
        );
        for event in attempt.into_iter().rev() {
            let place = event.sequence as usize - 1;
            match &event.data {
                EventData::Read(memo) if memo.value.is_some() => {
                    nodes.push(Origin::Content(Version::from(&**memo).into()))
                }
                EventData::CallReused(_) => nodes.push(Origin::Call(place)),
                EventData::CallEnded(_, settlement) if settlement.failure.is_none() => nodes.push(Origin::Call(place)),
                _ => {}
            }
            let citations = event.message.iter().flat_map(|message| message.citations.iter().enumerate());
            let outside = citations.filter(|(_, cited)| cited.uri.json().as_str().is_some_and(Citation::is_outside));
            nodes.extend(outside.map(|(nth, _)| Origin::Cited(place, nth)));
        }
        nodes
    }

    fn result(&self, id: FrameId) -> Option<&Event> {
        self.events_of(id).rfind(|event| matches!(event.data, EventData::Ended { .. }))
    }

    /// All that a node came from directly.
    fn behind(&self, node: &Origin) -> Vec<Origin> {
        let Origin::Content(source) = node else { return Vec::new() };
        let recorded = self.task.origin(source).map_or(&[][..], |origin| &origin.sources);
        let (mut nodes, recorded) = match *source {
            Source::Input(id) => {
                let sender = self.task[id].child_call().and(self.task[id].parent).zip(self.events_of(id).next());
                (sender.map(|(job, opened)| self.told_by(job, opened.sequence)).unwrap_or_default(), recorded.into())
            }
            // It was taken over from another task.
            Source::Output(id) if self.task[id].passed && self.task[id].input.is_some() => {
                (Vec::new(), vec![Source::Input(id)])
            }
            Source::Output(id) if self.task[id].job.is_some() => {
                (self.told_by(id, self.result(id).map_or(u64::MAX, |result| result.sequence)), recorded.into())
            }
            Source::Output(id) if self.output(id).is_none() => {
                (Vec::new(), recorded.iter().cloned().chain([Source::Input(id)]).collect())
            }
            Source::Output(id) => {
                (Vec::new(), self.output(id).map(|output| self.task.basis(id, recorded, output)).unwrap_or_default())
            }
            Source::Memory(ref version) => {
                let write = self.versions.get(version).map(|&place| &self.events[place]);
                let told = write.and_then(|event| match &event.data {
                    EventData::Wrote(memo) => Some(self.told_by(memo.attempt?.frame, event.sequence)),
                    _ => None,
                });
                (told.unwrap_or_default(), Vec::new())
            }
        };
        nodes.extend(recorded.into_iter().map(Origin::Content));
        nodes
    }
}

impl Walk<'_> {
    fn contents(&self, node: &Origin) -> Vec<Json> {
        let history = self.history;
        let message = |place: usize| history.events[place].message.as_deref();
        match node {
            Origin::Content(Source::Input(id)) => history.input(*id).into_iter().chain(history.feedback(*id)).collect(),
            Origin::Content(Source::Output(id)) if self.failed == Some(*id) => {
                Vec::from_iter(history.task[*id].outcome().and_then(Outcome::failure).map(|it| it.message.json()))
            }
            Origin::Content(Source::Output(id)) => Vec::from_iter(history.output(*id).map(Payload::json)),
            Origin::Content(Source::Memory(version)) => {
                Vec::from_iter(history.memo(version).and_then(|memo| memo.value.as_ref()).map(Payload::json))
            }
            Origin::Cited(place, nth) => {
                Vec::from_iter(message(*place).map(|message| message.citations[*nth].text.json()))
            }
            // Whatever a model says is its step's word, so a search ends at the step.
            Origin::Call(_) if self.find.is_some() => Vec::new(),
            Origin::Call(place) => {
                vec![message(*place).and_then(|reply| reply.payload.content()).unwrap_or_else(|| Json::of(""))]
            }
        }
    }

    /// `None` if the node is not on the way.
    fn excerpt(&self, node: &Origin) -> Option<String> {
        self.contents(node).iter().find_map(|content| match self.find {
            Some(text) => ripieno_grounding::find(text, content.text()),
            None => Some(shorten(content.as_str().unwrap_or(content.text()), EXCERPT_BYTES).into()),
        })
    }

    /// It looks through the inputs of steps, unless one is where the text first appeared.
    fn sources(&self, node: &Origin) -> IndexSet<Origin> {
        let on_the_way = |node: &Origin| {
            let behind = self.history.behind(node).into_iter().map(|node| match node {
                Origin::Content(Source::Output(id)) => Origin::Content(Source::Output(self.history.innermost(id))),
                node => node,
            });
            behind.filter(|node| self.excerpt(node).is_some()).take(HOPS_CEILING + 1).collect::<Vec<_>>()
        };
        let (mut met, mut found) = (IndexSet::<Origin>::from_iter(on_the_way(node)), IndexSet::new());
        for place in 0.. {
            let Some(node) = met.get_index(place).filter(|_| found.len() <= HOPS_CEILING).cloned() else { break };
            match node {
                Origin::Content(Source::Input(id)) if id != FrameId::ROOT => match on_the_way(&node) {
                    behind if behind.is_empty() && self.find.is_some() => _ = found.insert(node),
                    behind => met.extend(behind),
                },
                node => _ = found.insert(node),
            }
        }
        found
    }

    fn uri(&self, node: &Origin) -> String {
        let (task, events) = (&self.history.task, &self.history.events);
        let name = |id: FrameId| {
            let step = task.outwards(id).find(|&id| task[id].part.is_empty()).unwrap_or(id);
            let is_whole = id == step || self.history.innermost(step) == id;
            if is_whole { task[id].step.to_string() } else { format!("{} ({})", task[id].step, task[id].part) }
        };
        match node {
            Origin::Content(Source::Input(id)) => format!("input:{}", name(*id)),
            Origin::Content(Source::Output(FrameId::ROOT)) => "output:".into(),
            Origin::Content(Source::Output(id)) => format!("step:{}", name(*id)),
            Origin::Content(Source::Memory(version)) => version.uri(),
            Origin::Cited(place, nth) => {
                let uri = events[*place].message.as_ref().map(|message| message.citations[*nth].uri.json());
                uri.as_ref().and_then(Json::as_str).unwrap_or_default().into()
            }
            Origin::Call(place) => match &events[*place].data {
                EventData::CallEnded(call, _) | EventData::CallReused(call) => format!("call:{}", call.id.0),
                _ => String::new(),
            },
        }
    }

    fn describe(&self, node: &Origin) -> Hop {
        let (history, task) = (self.history, &self.history.task);
        let mut hop = Hop { uri: self.uri(node), excerpt: self.excerpt(node).unwrap_or_default(), ..Hop::default() };
        match *node {
            Origin::Content(Source::Input(id)) => {
                hop.author = task[id].child_call().and(task[id].parent).map(|job| task[job].agent()).unwrap_or_default()
            }
            Origin::Content(Source::Output(id)) => {
                let (frame, mut models) = (&task[id], IndexSet::new());
                for event in history.events_of(id) {
                    match &event.data {
                        EventData::CallEnded(call, _) | EventData::CallReused(call) => {
                            _ = models.insert(call.model.clone())
                        }
                        EventData::Decided(_, _, decision) => hop.author = decision.by.clone(),
                        _ => {}
                    }
                }
                if let Some(job) = frame.job.as_ref().filter(|_| !frame.is_mcp_step()) {
                    (hop.author, hop.version) = (job.agent.clone(), job.version.clone());
                }
                hop.confidence = history.result(id).and_then(|result| result.message.as_ref()?.confidence);
                (hop.tool, hop.models, hop.spent) =
                    (frame.tool(), models.into_iter().collect(), Some(frame.balance.spent));
            }
            Origin::Content(Source::Memory(ref version)) => {
                hop.author = history.memo(version).map(|memo| memo.writer.clone()).unwrap_or_default()
            }
            Origin::Cited(place, _) => hop.author = history.events[place].agent.clone(),
            Origin::Call(place) => {
                hop.author = history.events[place].agent.clone();
                if let EventData::CallEnded(call, _) | EventData::CallReused(call) = &history.events[place].data {
                    hop.models = vec![call.model.clone()];
                }
                if let EventData::CallEnded(_, settlement) = &history.events[place].data {
                    (hop.version, hop.spent) = (settlement.model_version.clone(), Some(settlement.charge));
                }
            }
        }
        if self.find.is_none() {
            hop.files = self.contents(node).iter().flat_map(|content| FileId::all_in(content.text())).collect();
        }
        if let Origin::Content(source) = node {
            hop.unsupported = task.origin(source).map(|origin| origin.marks()).unwrap_or_default();
        }
        hop
    }
}
