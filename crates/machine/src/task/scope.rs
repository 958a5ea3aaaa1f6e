//! What a frame sees from its place in the tree: the names in expressions, feedback, and the agents that it may use.

use ripieno_core::{Code, Error, FrameId, Json, Layer, Name, object};
use ripieno_plan::{Group, Kind, LayerView, Scope};

use super::{
    Format, MemoryVersion, Outcome, ReaderReport, Source, Version,
    flows::{self, At, Flow},
};

impl<'a> At<'a> {
    /// This frame and each that it is inside, with the slot through which the way comes up.
    pub(super) fn upwards(self) -> impl Iterator<Item = At<'a>> {
        let task = self.task;
        std::iter::successors(Some(self), move |at| Some(At::new(task, at.frame().parent?).slot(at.frame().slot)))
    }

    fn flow(&self) -> Option<(&'a dyn Flow, u32)> {
        flows::of(self.task.op(self.id)).zip(self.slot)
    }

    pub(super) fn group(&self) -> Option<&'a Group> {
        if let Kind::Group(group) = &self.task.op(self.id).kind { Some(group) } else { None }
    }

    /// The step of this name in the nearest group that has one, once it has been reached. A plan is checked to read
    /// only its own, so the search never leaves it.
    pub(super) fn step_at(&self, name: &str) -> Option<At<'a>> {
        self.upwards().find_map(|at| Some(at.inner(at.group()?.steps.get_index_of(name)? as u32))).flatten()
    }

    /// What a critic has said of the work that this child does again.
    pub(super) fn feedback(self) -> Option<Json> {
        let mut said =
            self.upwards().map_while(|at| at.flow().map(|(flow, slot)| Some((at, flow.feedback(at, slot)?))));
        let (at, feedback) = said.find_map(|said| said).filter(|(_, feedback)| !feedback.is_null())?;
        self.note_shown(at);
        Some(feedback)
    }

    /// A whole layer of the task's own memory.
    pub(super) fn layer(self, layer: Layer) -> Json {
        self.note_memory(layer, None);
        self.task.memory.view(layer).whole()
    }

    pub(super) fn note(self, sources: impl IntoIterator<Item = Source>) {
        if let Some(seen) = self.seen {
            seen.borrow_mut().extend(sources);
        }
    }

    /// Notes all that the flow of `at` draws on for its child.
    pub(super) fn note_shown(self, at: At) {
        let Some((flow, slot)) = at.flow() else { return };
        self.note(at.frame().input.as_ref().map(|_| Source::Input(at.id)));
        self.note(at.frame().children.range(flow.shows(slot)).map(|(_, &child)| Source::Output(child)));
    }

    /// Holds a supervisor's plan to its `allow`, even where an expression chooses the agent.
    pub(super) fn check_allowed(self, agent: &Name) -> Result<(), Error> {
        let declares = |at: &At| {
            at.group().and_then(|group| group.header.as_ref()).is_some_and(|header| header.agents.contains_key(agent))
        };
        let mut lists = self.upwards().take_while(|at| !declares(at)).filter_map(|at| {
            let (flow, slot) = at.flow()?;
            flow.allows(slot)
        });
        lists.find(|allowed| !allowed.contains(agent)).map_or(Ok(()), |allowed| {
            let message = format!("agent {agent:?} is not allowed here; use one of: {}", allowed.join(", "));
            Err(Code::PermissionDenied.error(message))
        })
    }
}

impl Scope for At<'_> {
    fn name(&self, name: &str) -> Option<Json> {
        match name {
            "input" => {
                let (plan, _) = self.task.headers(self.id).next()?;
                self.note([Source::Input(plan)]);
                Some(self.task[plan].input())
            }
            "task" => Some(object! {"id": self.task.id, "user": self.task.names().user}),
            "conversation" => {
                self.note([Source::Input(FrameId::ROOT)]);
                Some(self.task.conversation())
            }
            "unsummarized" => {
                self.note([Source::Input(FrameId::ROOT)]);
                Some(self.task.unsummarized(self.id))
            }
            _ => {
                let (at, value) = self.upwards().find_map(|at| {
                    let (flow, slot) = at.flow()?;
                    Some((at, flow.bind(at, slot, name)?))
                })?;
                if !matches!(name, "index" | "round") {
                    self.note_shown(at);
                }
                Some(value)
            }
        }
    }

    fn step(&self, name: &str, field: &str) -> Option<Json> {
        let step = self.step_at(name)?;
        let outcome = step.frame().outcome()?;
        self.note([Source::Output(step.id)]);
        match field {
            "output" => Some(step.frame().output()),
            "status" => Some(Json::of(outcome.status())),
            "error" if *outcome == Outcome::Skipped => Some(Json::null()),
            "error" => Some(step.error()),
            "unsupported" => Some(Json::of(&step.frame().output_origin.marks())),
            "claims" => Some(step.frame().output_origin.findings().claims_json()),
            "report" => {
                let report = ReaderReport::new(step.frame().output(), step.frame().output_origin.findings());
                Some(Json::of(&report.render(Format::Markdown)))
            }
            _ => None,
        }
    }

    fn memory(&self, layer: Layer, key: Option<&str>) -> Option<Json> {
        let (value, version) = match (layer, key) {
            (Layer::Knowledge, key) => {
                let place: (Name, Name) = (self.task.space(self.id)?.clone(), key?.into());
                let (value, number) = match self.task.own_knowledge(&place.0, &place.1) {
                    Some(own) => (own.value.as_ref()?.json(), own.version),
                    None => self.task.knowledge.get(&place).map(|known| (known.value.clone(), known.version))?,
                };
                (value, Version { layer, space: place.0, key: place.1, number })
            }
            (_, Some(key)) => {
                let memo = &self.task.memory.versions(layer, key).last()?.memo;
                (memo.value.as_ref()?.json(), memo.into())
            }
            (_, None) => return Some(self.layer(layer)),
        };
        self.note([version.into()]);
        Some(value)
    }

    fn view(&self, layer: Layer) -> Option<Box<dyn LayerView>> {
        (layer != Layer::Knowledge).then(|| Box::new(self.task.memory.view(layer)) as _)
    }

    fn note_memory(&self, layer: Layer, key: Option<&str>) {
        let source = |entry: &MemoryVersion| Version::from(&entry.memo).into();
        match key {
            Some(key) => self.note(self.task.memory.versions(layer, key).last().map(source)),
            None => self.note(self.task.memory.newest(layer).map(source)),
        }
    }
}

/// A scope that also has `output`.
pub struct WithOutput<'a>(pub At<'a>, pub &'a Json);

impl Scope for WithOutput<'_> {
    fn name(&self, name: &str) -> Option<Json> {
        if name == "output" { Some(self.1.clone()) } else { self.0.name(name) }
    }

    fn step(&self, name: &str, field: &str) -> Option<Json> {
        self.0.step(name, field)
    }

    fn memory(&self, layer: Layer, key: Option<&str>) -> Option<Json> {
        self.0.memory(layer, key)
    }

    fn view(&self, layer: Layer) -> Option<Box<dyn LayerView>> {
        self.0.view(layer)
    }

    fn note_memory(&self, layer: Layer, key: Option<&str>) {
        self.0.note_memory(layer, key)
    }
}
