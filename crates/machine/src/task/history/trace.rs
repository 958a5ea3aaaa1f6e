//! The walk back from an output, through all that it came from or only through what holds one text.

use indexmap::IndexSet;
use ripieno_core::{Code, Error, FileId, FrameId, Json, Layer, Payload, shorten};

use super::{
    TaskHistory,
    leads::{HOPS_CEILING, Hop, Lead, Trace},
};
use crate::task::{Citation, Event, EventData, MemoryEntry, Outcome, Source, Version, claims::Documents};

const EXCERPT_BYTES: usize = 200;
/// A citation is looked for in this much of its agent's sources.
const MAX_VERIFIED_BYTES: usize = 1 << 20;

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
    /// It follows only what holds one of these, unless there are none.
    find: &'a [String],
    /// Set if the walk starts from a failure, whose message then stands for the output.
    failed: Option<FrameId>,
    /// The input of this frame is left out, as a fork has its own.
    known_input: Option<FrameId>,
}

impl TaskHistory {
    /// Without a step, it starts from the task's output. If there is none because of a failure, it starts where that
    /// began.
    pub fn trace(&self, step: Option<&str>, find: Option<&str>) -> Result<Trace, Error> {
        let start = self.start(step)?;
        let failed = self.output(start).is_none().then(|| self.first_failure(start)).flatten();
        if self.output(start).is_none() && failed.is_none() {
            return Err(self.no_output(step));
        }
        let first = Origin::Content(Source::Output(failed.unwrap_or_else(|| self.task.innermost(start))));
        let asked = Vec::from_iter(find.map(String::from));
        let walk = Walk { history: self, find: &asked, failed, known_input: None };
        if walk.excerpt(&first).is_none() && failed.is_none() {
            let (subject, text) = (self.subject(step), shorten(find.unwrap_or_default(), 200));
            return Err(Code::NotFound.error(format!("the output of {subject} does not hold {text:?}")));
        }
        let trace = Walk { find: &self.wordings(asked.clone()), ..walk }.run(first);
        Ok(Trace { quote: find.and_then(|text| self.quote_for(start, text)), ..trace })
    }

    /// The way back from what a later task took from this one. It has no hops if this task did not make that.
    pub fn follow(&self, lead: &Lead, wordings: Vec<String>) -> Trace {
        let (source, known_input) = match lead {
            Lead::Knowledge(version) => (self.has_written(version).then(|| version.clone().into()), None),
            Lead::Fork { step, part, .. } => {
                let is_it = |id: &FrameId| (&self.task[*id].step, &self.task[*id].part) == (step, part);
                let id = (1..self.task.frames.len() as u32).map(FrameId).rfind(is_it);
                (id.map(Source::Output), id)
            }
        };
        let walk = Walk { history: self, find: &self.wordings(wordings), failed: None, known_input };
        source.map(|source| walk.run(Origin::Content(source))).unwrap_or_default()
    }

    /// The content that a frame's output came from, however far back.
    pub(super) fn sources_behind(&self, id: FrameId) -> Vec<Source> {
        let mut nodes = IndexSet::from([Origin::Content(Source::Output(id))]);
        for place in 0.. {
            let Some(node) = nodes.get_index(place) else { break };
            nodes.extend(self.behind(node));
        }
        nodes.into_iter().filter_map(|node| if let Origin::Content(it) = node { Some(it) } else { None }).collect()
    }

    pub(super) fn has_written(&self, version: &Version) -> bool {
        self.versions.get(version).is_some_and(|&place| matches!(self.events[place].data, EventData::Wrote(_)))
    }

    /// Whether the server saw the words that a result cites, in its agent's input, tool results or knowledge.
    fn has_seen(&self, result: &Event, words: &Json) -> bool {
        let (EventData::Ended { frame, .. }, Some(words)) = (&result.data, words.as_str()) else { return false };
        let holds = |content: &Json| ripieno_grounding::quotes(words, content.text());
        let input = self.input(*frame);
        let tools =
            self.task.tool_calls(*frame).into_iter().filter(|&call| !self.input(call).is_some_and(|it| holds(&it)));
        let knowledge = self.events_of(*frame).filter_map(|event| match &event.data {
            EventData::Read(memo) if memo.layer == Layer::Knowledge => memo.value.as_ref(),
            _ => None,
        });
        let (others, mut room) = (tools.filter_map(|call| self.output(call)).chain(knowledge), MAX_VERIFIED_BYTES);
        let contents = input.into_iter().chain(others.map(Payload::json));
        contents.filter(|it| room.checked_sub(it.size()).map(|left| room = left).is_some()).any(|it| holds(&it))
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

    /// All of a version's content that the task had.
    pub(super) fn values(&self, version: &Version) -> Vec<Json> {
        let places = self.reads.get(version).into_iter().flat_map(|places| places.values());
        let read = places.filter_map(|&place| match &self.events[place].data {
            EventData::Wrote(memo) | EventData::Read(memo) => Some(&**memo),
            _ => None,
        });
        read.chain(self.knowledge.get(version)).filter_map(|memo| memo.value.as_ref()).map(Payload::json).collect()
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
        // Nor is the knowledge that a recorded tool call found.
        let mut is_behind_result = false;
        attempt.extend(earlier.filter(|event| {
            is_behind_result |= matches!(event.data, EventData::Recorded(_));
            match &event.data {
                EventData::Read(memo) if memo.layer == Layer::Knowledge => true,
                EventData::CallReused(_) => false,
                _ => is_behind_result,
            }
        }));
        let mut nodes = vec![Origin::Content(Source::Input(job))];
        let has_answered = |id: &FrameId| {
            self.task[*id].has_told_parent()
                && self.events_of(*id).next_back().is_some_and(|last| last.sequence < sequence)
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
    fn run(&self, first: Origin) -> Trace {
        let (mut nodes, mut trace) =
            (IndexSet::from([first]), Trace { wordings: self.find.into(), ..Trace::default() });
        while let Some(node) = nodes.get_index(trace.hops.len()).cloned() {
            let sources = self.sources(&node);
            let mut hop = Hop { is_origin: !self.find.is_empty() && sources.is_empty(), ..self.describe(&node) };
            for source in sources {
                if nodes.len() < HOPS_CEILING || nodes.contains(&source) {
                    hop.sources.push(self.uri(&source));
                    nodes.insert(source);
                } else {
                    trace.is_cut = true;
                }
            }
            if let (Origin::Content(source), true) = (&node, hop.is_origin) {
                hop.document = self.document(source);
            }
            trace.hops.push(hop);
        }
        trace
    }

    /// The name of the document in which a source has the text.
    fn document(&self, source: &Source) -> String {
        let named = self.contents(&Origin::Content(source.clone())).first().and_then(|content| {
            let mut place = None;
            ripieno_grounding::values(content.text(), |pointer, text| {
                if place.is_none() && self.found_in(&Json::of(text)).is_some() {
                    place = Some(pointer.to_owned());
                }
            });
            Documents::new(content.clone()).name(&place?)
        });
        named.unwrap_or_else(|| self.history.task.document_of(source))
    }

    fn found_in(&self, content: &Json) -> Option<String> {
        self.find.iter().find_map(|text| ripieno_grounding::find(text, content.text()))
    }

    fn contents(&self, node: &Origin) -> Vec<Json> {
        let history = self.history;
        let message = |place: usize| history.events[place].message.as_deref();
        match node {
            Origin::Content(Source::Input(id)) => history.input(*id).into_iter().chain(history.feedback(*id)).collect(),
            Origin::Content(Source::Output(id)) if self.failed == Some(*id) => {
                Vec::from_iter(history.task[*id].outcome().and_then(Outcome::failure).map(|it| it.message.json()))
            }
            Origin::Content(Source::Output(id)) => Vec::from_iter(history.output(*id).map(Payload::json)),
            Origin::Content(Source::Memory(version)) => history.values(version),
            Origin::Cited(place, nth) => {
                Vec::from_iter(message(*place).map(|message| message.citations[*nth].text.json()))
            }
            // Whatever a model says is its step's word, so a search ends at the step.
            Origin::Call(_) if !self.find.is_empty() => Vec::new(),
            Origin::Call(place) => {
                vec![message(*place).and_then(|reply| reply.payload.content()).unwrap_or_else(|| Json::of(""))]
            }
        }
    }

    /// `None` if the node is not on the way.
    fn excerpt(&self, node: &Origin) -> Option<String> {
        self.contents(node).iter().find_map(|content| match self.find {
            [] => Some(shorten(content.as_str().unwrap_or(content.text()), EXCERPT_BYTES).into()),
            _ => self.found_in(content),
        })
    }

    /// It looks through the inputs of steps, unless one is where the text first appeared.
    fn sources(&self, node: &Origin) -> IndexSet<Origin> {
        let on_the_way = |node: &Origin| {
            let behind = self.history.behind(node).into_iter().map(|node| match node {
                Origin::Content(Source::Output(id)) => Origin::Content(Source::Output(self.history.task.innermost(id))),
                node => node,
            });
            behind.filter(|node| self.excerpt(node).is_some()).take(HOPS_CEILING + 1).collect::<Vec<_>>()
        };
        let (mut met, mut found) = (IndexSet::<Origin>::from_iter(on_the_way(node)), IndexSet::new());
        for place in 0.. {
            let Some(node) = met.get_index(place).filter(|_| found.len() <= HOPS_CEILING).cloned() else { break };
            match node {
                Origin::Content(Source::Input(id)) if self.known_input == Some(id) => {}
                Origin::Content(Source::Input(id)) if id != FrameId::ROOT => match on_the_way(&node) {
                    behind if behind.is_empty() && !self.find.is_empty() => _ = found.insert(node),
                    behind => met.extend(behind),
                },
                node => _ = found.insert(node),
            }
        }
        found
    }

    fn uri(&self, node: &Origin) -> String {
        let events = &self.history.events;
        match node {
            Origin::Content(source) => self.history.task.uri(source),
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
                if frame.passed && frame.input.is_none() && task.given_for(&frame.step).is_some() {
                    hop.author = task.giver(&frame.step);
                } else if frame.passed && frame.input.is_some() && frame.child_call().is_none() {
                    let (step, part) = (frame.step.clone(), frame.part.clone());
                    hop.lead = task.forked_from().map(|task| Lead::Fork { task, step, part });
                }
                hop.confidence = history.result(id).and_then(|result| result.message.as_ref()?.confidence);
                (hop.tool, hop.models, hop.spent) =
                    (frame.tool(), models.into_iter().collect(), Some(frame.balance.spent));
            }
            Origin::Content(Source::Memory(ref version)) => {
                hop.author = history.memo(version).map(|memo| memo.writer.clone()).unwrap_or_default();
                let is_from_outside = version.layer == Layer::Knowledge && !history.has_written(version);
                hop.lead = is_from_outside.then(|| Lead::Knowledge((**version).clone()));
            }
            Origin::Cited(place, _) => {
                let result = &history.events[place];
                hop.author = result.agent.clone();
                hop.is_unverified = !self.contents(node).iter().any(|words| history.has_seen(result, words));
            }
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
        if self.find.is_empty() {
            hop.files = self.contents(node).iter().flat_map(|content| FileId::all_in(content.text())).collect();
        }
        if let Origin::Content(source) = node {
            hop.unsupported = task.origin(source).map(|origin| origin.marks()).unwrap_or_default();
        }
        hop
    }
}
