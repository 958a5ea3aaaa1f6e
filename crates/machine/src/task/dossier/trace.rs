//! The walk back from an output, through all that it came from or only through what holds one text.

use indexmap::IndexSet;
use ripieno_core::{Amount, Code, Fault, FrameId, Json, Name, Payload, shorten};

use super::Dossier;
use crate::task::{Citation, Confidence, Event, Fact, Memo, Source, Version};

const MOST_HOPS: usize = 1000;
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
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    Content(Source),
    /// By the place of the result's event, and among its citations.
    Cited(usize, usize),
    /// By the place of its last event.
    Call(usize),
}

struct Walk<'a> {
    dossier: &'a Dossier,
    find: Option<&'a str>,
}

impl Dossier {
    /// Nearest first, and whether there would have been more. Without a step, it starts from the task's output.
    pub fn trace(&self, step: Option<&str>, find: Option<&str>) -> Result<(Vec<Hop>, bool), Fault> {
        let start = step.map_or(Ok(FrameId::ROOT), |step| self.step(step))?;
        let subject = step.map_or_else(|| format!("task {}", self.task.id), |step| format!("step {step:?}"));
        if self.output(start).is_none() {
            return Err(Code::FailedPrecondition.because(format!("{subject} has no output; name a step that has one")));
        }
        let (walk, first) = (Walk { dossier: self, find }, Node::Content(Source::Output(self.innermost(start))));
        if walk.excerpt(&first).is_none() {
            let text = shorten(find.unwrap_or_default(), 200);
            return Err(Code::NotFound.because(format!("the output of {subject} does not hold {text:?}")));
        }
        let (mut nodes, mut hops, mut is_cut) = (IndexSet::from([first]), Vec::new(), false);
        while let Some(node) = nodes.get_index(hops.len()).cloned() {
            let sources = walk.sources(&node);
            let mut hop = Hop { is_origin: find.is_some() && sources.is_empty(), ..walk.describe(&node) };
            for source in sources {
                if nodes.len() < MOST_HOPS || nodes.contains(&source) {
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

    /// The part of a step that gave its output.
    fn innermost(&self, id: FrameId) -> FrameId {
        let inner = |&id: &FrameId| {
            self.task.passed_on(id, self.output(id)?).filter(|&child| !self.task[child].part.is_empty())
        };
        std::iter::successors(Some(id), inner).last().unwrap_or(id)
    }

    fn memo(&self, version: &Version) -> Option<&Memo> {
        match self.versions.get(version).map(|&place| &self.events[place].fact) {
            Some(Fact::Wrote(memo) | Fact::Read(memo)) => Some(memo),
            _ => self.knowledge.get(version),
        }
    }

    /// What a job had been told by the time of an event, in the attempt that was running then.
    fn told_by(&self, job: FrameId, sequence: u64) -> Vec<Node> {
        let earlier = self.events_of(job).rev().skip_while(|event| event.sequence > sequence);
        let attempt: Vec<&Event> = earlier.take_while(|event| !matches!(event.fact, Fact::Assigned { .. })).collect();
        let mut nodes = vec![Node::Content(Source::Input(job))];
        let has_answered = |id: &FrameId| {
            !self.task[*id].is_sent() && self.events_of(*id).next_back().is_some_and(|last| last.sequence < sequence)
        };
        nodes.extend(
            self.task[job].children.values().copied().filter(has_answered).map(|id| Node::Content(Source::Output(id))),
        );
        for event in attempt.into_iter().rev() {
            let place = event.sequence as usize - 1;
            match &event.fact {
                Fact::Read(memo) if memo.value.is_some() => nodes.push(Node::Content(Version::from(&**memo).into())),
                Fact::CallReused(_) => nodes.push(Node::Call(place)),
                Fact::CallEnded(_, settlement) if settlement.failure.is_none() => nodes.push(Node::Call(place)),
                _ => {}
            }
            let citations = event.message.iter().flat_map(|message| message.citations.iter().enumerate());
            let outside = citations.filter(|(_, cited)| cited.uri.json().as_str().is_some_and(Citation::is_outside));
            nodes.extend(outside.map(|(nth, _)| Node::Cited(place, nth)));
        }
        nodes
    }

    fn result(&self, id: FrameId) -> Option<&Event> {
        self.events_of(id).rfind(|event| matches!(event.fact, Fact::Ended { .. }))
    }

    /// All that a node came from directly.
    fn behind(&self, node: &Node) -> Vec<Node> {
        let Node::Content(source) = node else { return Vec::new() };
        let recorded = self.task.origin(source).map_or(&[][..], |origin| &origin.sources);
        let (mut nodes, recorded) = match *source {
            Source::Input(id) => {
                let sender = self.task[id].errand().and(self.task[id].parent).zip(self.events_of(id).next());
                (sender.map(|(job, opened)| self.told_by(job, opened.sequence)).unwrap_or_default(), recorded.into())
            }
            // It was taken over from another task.
            Source::Output(id) if self.task[id].passed && self.task[id].input.is_some() => {
                (Vec::new(), vec![Source::Input(id)])
            }
            Source::Output(id) if self.task[id].job.is_some() => {
                (self.told_by(id, self.result(id).map_or(u64::MAX, |result| result.sequence)), recorded.into())
            }
            Source::Output(id) => {
                (Vec::new(), self.output(id).map(|output| self.task.basis(id, recorded, output)).unwrap_or_default())
            }
            Source::Memory(ref version) => {
                let write = self.versions.get(version).map(|&place| &self.events[place]);
                let told = write.and_then(|event| match &event.fact {
                    Fact::Wrote(memo) => Some(self.told_by(memo.attempt?.frame, event.sequence)),
                    _ => None,
                });
                (told.unwrap_or_default(), Vec::new())
            }
        };
        nodes.extend(recorded.into_iter().map(Node::Content));
        nodes
    }
}

impl Walk<'_> {
    fn contents(&self, node: &Node) -> Vec<Json> {
        let dossier = self.dossier;
        let message = |place: usize| dossier.events[place].message.as_deref();
        match node {
            Node::Content(Source::Input(id)) => dossier.input(*id).into_iter().chain(dossier.feedback(*id)).collect(),
            Node::Content(Source::Output(id)) => Vec::from_iter(dossier.output(*id).map(Payload::json)),
            Node::Content(Source::Memory(version)) => {
                Vec::from_iter(dossier.memo(version).and_then(|memo| memo.value.as_ref()).map(Payload::json))
            }
            Node::Cited(place, nth) => {
                Vec::from_iter(message(*place).map(|message| message.citations[*nth].text.json()))
            }
            // Whatever a model says is its step's word, so a search ends at the step.
            Node::Call(_) if self.find.is_some() => Vec::new(),
            Node::Call(place) => {
                vec![message(*place).and_then(|reply| reply.payload.body.clone()).unwrap_or_else(|| Json::of(""))]
            }
        }
    }

    /// `None` if the node is not on the way.
    fn excerpt(&self, node: &Node) -> Option<String> {
        self.contents(node).iter().find_map(|content| match self.find {
            Some(text) => ripieno_grounding::find(text, content.text()),
            None => Some(shorten(content.as_str().unwrap_or(content.text()), EXCERPT_BYTES).into()),
        })
    }

    /// It looks through the inputs of steps, unless one is where the text first appeared.
    fn sources(&self, node: &Node) -> IndexSet<Node> {
        let on_the_way = |node: &Node| {
            let behind = self.dossier.behind(node).into_iter().map(|node| match node {
                Node::Content(Source::Output(id)) => Node::Content(Source::Output(self.dossier.innermost(id))),
                node => node,
            });
            behind.filter(|node| self.excerpt(node).is_some()).take(MOST_HOPS + 1).collect::<Vec<_>>()
        };
        let (mut met, mut found) = (IndexSet::<Node>::from_iter(on_the_way(node)), IndexSet::new());
        for place in 0.. {
            let Some(node) = met.get_index(place).filter(|_| found.len() <= MOST_HOPS).cloned() else { break };
            match node {
                Node::Content(Source::Input(id)) if id != FrameId::ROOT => match on_the_way(&node) {
                    behind if behind.is_empty() && self.find.is_some() => _ = found.insert(node),
                    behind => met.extend(behind),
                },
                node => _ = found.insert(node),
            }
        }
        found
    }

    fn uri(&self, node: &Node) -> String {
        let (task, events) = (&self.dossier.task, &self.dossier.events);
        let name = |id: FrameId| {
            let step = task.outwards(id).find(|&id| task[id].part.is_empty()).unwrap_or(id);
            let is_whole = id == step || self.dossier.innermost(step) == id;
            if is_whole { task[id].step.to_string() } else { format!("{} ({})", task[id].step, task[id].part) }
        };
        match node {
            Node::Content(Source::Input(id)) => format!("input:{}", name(*id)),
            Node::Content(Source::Output(FrameId::ROOT)) => "output:".into(),
            Node::Content(Source::Output(id)) => format!("step:{}", name(*id)),
            Node::Content(Source::Memory(version)) => version.uri(),
            Node::Cited(place, nth) => {
                let uri = events[*place].message.as_ref().map(|message| message.citations[*nth].uri.json());
                uri.as_ref().and_then(Json::as_str).unwrap_or_default().into()
            }
            Node::Call(place) => match &events[*place].fact {
                Fact::CallEnded(call, _) | Fact::CallReused(call) => format!("call:{}", call.id.0),
                _ => String::new(),
            },
        }
    }

    fn describe(&self, node: &Node) -> Hop {
        let (dossier, task) = (self.dossier, &self.dossier.task);
        let mut hop = Hop { uri: self.uri(node), excerpt: self.excerpt(node).unwrap_or_default(), ..Hop::default() };
        match *node {
            Node::Content(Source::Input(id)) => {
                hop.author = task[id].errand().and(task[id].parent).map(|job| task[job].agent()).unwrap_or_default()
            }
            Node::Content(Source::Output(id)) => {
                let (frame, mut models) = (&task[id], IndexSet::new());
                for event in dossier.events_of(id) {
                    match &event.fact {
                        Fact::CallEnded(call, _) | Fact::CallReused(call) => _ = models.insert(call.model.clone()),
                        Fact::Decided(_, _, decision) => hop.author = decision.by.clone(),
                        _ => {}
                    }
                }
                if let Some(job) = &frame.job {
                    (hop.author, hop.version) = (job.agent.clone(), job.version.clone());
                }
                hop.confidence = dossier.result(id).and_then(|result| result.message.as_ref()?.confidence);
                (hop.tool, hop.models, hop.spent) =
                    (frame.tool(), models.into_iter().collect(), Some(frame.balance.spent));
            }
            Node::Content(Source::Memory(ref version)) => {
                hop.author = dossier.memo(version).map(|memo| memo.writer.clone()).unwrap_or_default()
            }
            Node::Cited(place, _) => hop.author = dossier.events[place].agent.clone(),
            Node::Call(place) => {
                hop.author = dossier.events[place].agent.clone();
                if let Fact::CallEnded(call, _) | Fact::CallReused(call) = &dossier.events[place].fact {
                    hop.models = vec![call.model.clone()];
                }
                if let Fact::CallEnded(_, settlement) = &dossier.events[place].fact {
                    (hop.version, hop.spent) = (settlement.model_version.clone(), Some(settlement.charge));
                }
            }
        }
        if let Node::Content(source) = node {
            hop.unsupported = task.origin(source).map(|origin| origin.marks()).unwrap_or_default();
        }
        hop
    }
}
