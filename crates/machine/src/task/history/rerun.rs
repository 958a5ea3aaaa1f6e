//! What a fork and a replay are submitted with.

use std::collections::{BTreeMap, HashSet};

use ripieno_core::{Code, Error, FrameId, Json, Layer, Limits, Name, Payload, object};
use ripieno_plan::Kind;

use super::{TaskHistory, draft::Draft};
use crate::task::{
    Event, EventData, MemoryEntry, Outcome, Task, TaskInput,
    claims::Repeater,
    flows::{self, At},
    inheritance::Likeness,
};

const INHERITANCE: &str = "what it would take over";

/// The events' writes to the task's own memory. Knowledge has outlived a task that is not isolated, and is not written again.
fn writes<'a>(task: &Task, events: impl IntoIterator<Item = &'a Event>) -> Vec<Draft<'a>> {
    let newest: BTreeMap<_, _> = events
        .into_iter()
        .filter_map(|event| if let EventData::Wrote(memo) = &event.data { Some((memo, event)) } else { None })
        .filter(|(memo, _)| memo.layer != Layer::Knowledge || task.is_isolated())
        .map(|(memo, event)| ((memo.layer, &memo.space, &memo.key), (memo, event)))
        .collect();
    let write = |(memo, event): (&'a MemoryEntry, &'a Event)| {
        Draft::present([
            ("layer", Some(Draft::of(&memo.layer))),
            ("space", (!memo.space.is_empty()).then(|| Draft::of(&memo.space))),
            ("key", Some(Draft::of(&memo.key))),
            ("version", Some(Draft::of(&memo.version))),
            ("writer", Some(Draft::of(&memo.writer))),
            ("unsupported", event.origin.unsupported.as_deref().map(Draft::Stored)),
            ("claims", event.origin.claims.as_deref().map(Draft::Stored)),
            ("value", memo.value.as_ref().map(Draft::Stored)),
        ])
    };
    newest.into_values().map(|(memo, event)| write((memo, event))).collect()
}

impl TaskHistory {
    fn metadata(&self, relation: &str) -> Option<Json> {
        let old = self.task.submission.metadata.as_ref().map(Payload::json);
        let mut entries = old.as_ref().and_then(Json::as_map).cloned().unwrap_or_default();
        entries.retain(|key, _| !matches!(key.as_str(), "fork_of" | "replay_of"));
        entries.insert(relation.into(), Json::of(&self.task.id));
        Some(Json::map(entries.iter().map(|(key, value)| (key.as_str(), value))))
    }

    /// The frame, and all that rests on it in each flow round it.
    fn following(&self, id: FrameId) -> HashSet<FrameId> {
        let mut found = HashSet::from([id]);
        for (parent, slot) in self.task.outwards(id).filter_map(|id| Some((self.task[id].parent?, self.task[id].slot)))
        {
            let (at, Some(flow)) = (At::new(&self.task, parent), flows::of(self.task.op(parent))) else { continue };
            let (mut seen, mut unread) = (HashSet::new(), vec![slot]);
            while let Some(slot) = unread.pop() {
                unread.extend(flow.readers(at, slot).into_iter().filter(|&reader| seen.insert(reader)));
            }
            found.extend(seen.into_iter().filter_map(|slot| Some(at.inner(slot)?.id)));
        }
        found
    }

    /// The events of a frame and of all inside it, in the order of the log.
    fn events_within(&self, id: FrameId) -> Vec<&Event> {
        let (mut unvisited, mut events) = (vec![id], Vec::new());
        while let Some(id) = unvisited.pop() {
            events.extend(self.events_of(id));
            unvisited.extend(self.task[id].children.values());
        }
        events.sort_by_key(|event| event.sequence);
        events
    }

    /// `None` if the frame is to run again.
    fn inherited(&self, id: FrameId, is_rerun: bool) -> Option<Draft<'_>> {
        let frame = &self.task[id];
        if is_rerun {
            // An empty answer, or the cache would give the step its old output.
            return matches!(self.task.op(id).kind, Kind::Lookup(_)).then(|| Draft::Ready(object! {"output": ()}));
        }
        let is_past = |id: FrameId| match self.task[id].outcome() {
            Some(Outcome::Failed(failure)) => failure.tolerated,
            outcome => outcome.is_some_and(|outcome| outcome.output().is_some()),
        };
        let error = match frame.outcome()? {
            Outcome::Succeeded(_) => None,
            Outcome::Failed(failure) if self.task.outwards(id).any(is_past) => Some(Draft::present([
                ("code", Some(Draft::of(&failure.code))),
                ("message", Some(Draft::Stored(&failure.message))),
            ])),
            _ => return None,
        };
        Some(Draft::present([
            ("output", self.output(id).map(Draft::Stored)),
            ("error", error),
            ("unsupported", frame.output_origin.unsupported.as_deref().map(Draft::Stored)),
            ("claims", frame.output_origin.claims.as_deref().map(Draft::Stored)),
            (
                "memory",
                Some(writes(&self.task, self.events_within(id))).filter(|writes| !writes.is_empty()).map(Draft::List),
            ),
        ]))
    }

    /// The frames that ask a person, as a step or for a handler, and all that those are inside.
    fn asking(&self) -> HashSet<FrameId> {
        let task = &self.task;
        let asks = |id: &FrameId| {
            task[*id].question().is_some() || task.planned_op(*id).is_some_and(|op| matches!(op.kind, Kind::Wait(_)))
        };
        (0..task.frames.len() as u32).map(FrameId).filter(asks).flat_map(|id| task.outwards(id)).collect()
    }

    /// Whether the step asks a person, or follows from one that does. Its output would stand in for their answer.
    fn rests_on_person(&self, target: FrameId) -> bool {
        let (task, asking) = (&self.task, self.asking());
        let follows_one = |id: FrameId| {
            let Some((parent, flow)) = task[id].parent.and_then(|it| Some((it, flows::of(task.op(it))?))) else {
                return false;
            };
            let siblings = task[parent].children.iter().filter(|(_, child)| asking.contains(child));
            let (mut seen, mut unread) = (HashSet::new(), siblings.map(|(&slot, _)| slot).collect::<Vec<_>>());
            while let Some(slot) = unread.pop() {
                let readers = flow.readers(At::new(task, parent), slot);
                unread.extend(readers.into_iter().filter(|&reader| seen.insert(reader)));
            }
            seen.contains(&task[id].slot)
        };
        asking.contains(&target)
            || task.planned_op(target).is_some_and(|op| task.has_approval_step(&op))
            || task.outwards(target).any(follows_one)
    }

    /// For a caller who may not answer for people. What they approved is asked again if the fork changes anything.
    pub fn fork_for_client(
        &self,
        step: &str,
        output: Option<Json>,
        has_new_plan: bool,
        limits: &Limits,
    ) -> Result<TaskInput, Error> {
        if output.is_some() && self.rests_on_person(self.step(step)?) {
            return Err(Code::PermissionDenied.error(format!(
                "the output of step {step:?} rests on a person's answer, which a client may not give; fork the step \
                 that asks, without an output, to ask again"
            )));
        }
        let asks_again = has_new_plan || output.is_some();
        self.fork_input(step, output, asks_again, limits)
    }

    pub fn fork(&self, step: &str, output: Option<Json>, limits: &Limits) -> Result<TaskInput, Error> {
        self.fork_input(step, output, false, limits)
    }

    fn fork_input(
        &self,
        step: &str,
        output: Option<Json>,
        asks_again: bool,
        limits: &Limits,
    ) -> Result<TaskInput, Error> {
        let target = self.step(step)?;
        if let Some(sender) = self
            .task
            .outwards(target)
            .filter(|&id| self.task[id].child_call().is_some() || self.task[id].is_judge())
            .last()
        {
            let sender = self.task[sender].parent.map(|job| &self.task[job].step).cloned().unwrap_or_default();
            return Err(Code::FailedPrecondition
                .error(format!("step {step:?} is not in the plan, as an agent asked for it; fork from {sender:?}")));
        }
        let (following, mut frames, mut unvisited) = (self.following(target), Vec::new(), vec![(FrameId::ROOT, false)]);
        let (mut given_earlier, asking) = (Vec::new(), if asks_again { self.asking() } else { HashSet::new() });
        let mut about_given = Vec::from_iter(output.as_ref().map(|output| {
            let findings = self.all_findings().repeated_in(output, Repeater::Author);
            (step.to_owned(), Draft::Ready(object! {"unsupported": findings.marks(), "claims": findings}))
        }));
        while let Some((id, is_rerun)) = unvisited.pop() {
            let (frame, is_rerun) = (&self.task[id], is_rerun || following.contains(&id));
            if frame.job.is_none() {
                unvisited.extend(frame.children.values().map(|&child| (child, is_rerun)));
            }
            if let Some(given) = self.task.given_for(&frame.step).filter(|_| !is_rerun && self.task.is_step(id))
                && !(asks_again && self.rests_on_person(id))
            {
                given_earlier.push((frame.step.to_string(), Draft::Ready(given)));
                let (by, findings) = (self.task.giver(&frame.step), self.task.given_findings(&frame.step));
                let about = object! {"by": by, "unsupported": findings.marks(), "claims": findings};
                about_given.push((frame.step.to_string(), Draft::Ready(about)));
            }
            // One that was skipped or refused never had its terms worked out.
            let Some(parent) = frame.parent.filter(|_| !frame.passed || frame.input.is_some()) else { continue };
            if asking.contains(&id) {
                continue;
            }
            let (input, agent) = (self.input(id), frame.agent());
            let prompt =
                self.feedback(id).or_else(|| Some(frame.question().filter(|_| frame.job.is_none())?.text.json()));
            let likeness = Likeness {
                parent,
                op: self.task.op(id),
                step: &frame.step,
                agent: &agent,
                input: input.as_ref(),
                prompt: prompt.as_ref(),
            };
            frames.extend(self.task.key(likeness).and_then(|key| Some((key, self.inherited(id, is_rerun)?))));
        }
        let inheritance = Draft::present([
            ("memory", Some(Draft::List(writes(&self.task, self.events_of(FrameId::ROOT))))),
            ("given", output.map(|output| Draft::Ready(object! {"step": step, "output": output}))),
            ("given_earlier", (!given_earlier.is_empty()).then_some(Draft::Object(given_earlier))),
            ("about_given", (!about_given.is_empty()).then_some(Draft::Object(about_given))),
            ("frames", Some(Draft::Object(frames))),
            ("history", self.task.stored_history().map(Draft::Ready)),
        ]);
        Ok(TaskInput {
            input: self.task[FrameId::ROOT].input(),
            metadata: self.metadata("fork_of"),
            inheritance: Some(inheritance.build(INHERITANCE, limits)?),
            traceparent: None,
            confined: self.task.submission.confined,
            names: self.task.names(),
            isolation: self.task.isolation_request(),
        })
    }

    /// The job of a step: its own, or else the one whose output it passed on.
    fn job_of(&self, step: FrameId) -> Option<FrameId> {
        let mut unvisited = vec![step];
        while let Some(id) = unvisited.pop() {
            if self.task[id].job.is_some() {
                return Some(id);
            }
            let passed_on = self.output(id).and_then(|output| self.task.passed_on(id, output));
            let parts = self.task[id].children.values().rev().filter(|&&child| !self.task[child].part.is_empty());
            unvisited.extend(parts.chain(&passed_on));
        }
        None
    }

    /// With the text of its plan, and the output that the agent had given.
    pub fn replay(&self, step: &str, limits: &Limits) -> Result<(TaskInput, String, Option<Json>), Error> {
        let refuse = |why: &str| Code::FailedPrecondition.error(format!("step {step:?} cannot be replayed: {why}"));
        let job =
            self.job_of(self.step(step)?).ok_or_else(|| refuse("no one agent ran it; name a step that one did"))?;
        let assigned = self.events_of(job).rfind(|event| matches!(event.data, EventData::Assigned { .. }));
        let input = assigned.and_then(|event| Some(event.message.as_ref()?.payload.json())).or_else(|| self.input(job));
        let began = assigned.or_else(|| self.events_of(job).next()).map_or(0, |event| event.sequence as usize);
        let inheritance = Draft::present([
            ("memory", Some(Draft::List(writes(&self.task, &self.events[..began])))),
            ("feedback", self.feedback(job).map(Draft::Ready)),
        ]);
        let order = TaskInput {
            input: input.ok_or_else(|| refuse("it never had an input"))?,
            metadata: self.metadata("replay_of"),
            inheritance: Some(inheritance.build(INHERITANCE, limits)?),
            traceparent: None,
            confined: self.task.confinement(job, false).is_some(),
            names: self.task.names(),
            isolation: self.task.isolation_request(),
        };
        Ok((order, self.plan_for(job).text().into(), self.output(job).map(Payload::json)))
    }

    /// A plan of one step, in which the job has what it had round it, except that it writes no knowledge.
    fn plan_for(&self, job: FrameId) -> Json {
        let headers = || self.task.headers(job).map(|(_, header)| header);
        let mut agents: BTreeMap<&Name, Json> = BTreeMap::new();
        for (name, agent) in headers().flat_map(|header| &header.agents) {
            agents.entry(name).or_insert_with(|| agent.declaration());
        }
        let writers = |layer| Some(object! {"writers": headers().find_map(|header| header.writers.get(&layer))?});
        let knowledge = self.task.space(job).map(|space| object! {"space": space});
        let memory = object! {
            "working": writers(Layer::Working),
            "project": writers(Layer::Project),
            "conversation": writers(Layer::Conversation),
            "knowledge": knowledge,
        };
        let budget = self.task[FrameId::ROOT].budget.filter(|_| !self.task.submission.default_budget).map(|limit| {
            let usd = limit.nano_usd.map(|usd| usd.0 as f64 / 1e9);
            object! {"tokens": limit.tokens, "usd": usd, "calls": limit.calls}.without_nulls()
        });
        let (agent, op) = (self.task[job].agent(), self.task.op(job));
        // The grant for plans is needed only by what was a step of one.
        let tool = Some(self.task[job].tool()).filter(|tool| !tool.is_empty() && self.task[job].child_call().is_none());
        let step = object! {
            "agent": tool.is_none().then_some(&agent),
            "tool": tool,
            "input": "${{ input }}",
            "output_schema": op.output_schema.as_ref().map(|schema| schema.source()),
            "timeout": op.timeout.map(|timeout| format!("{}ms", timeout.as_millis())),
            "grounded": self.task.grounded(job).filter(|_| tool.is_none()).map(|_| "mark"),
        };
        let plan = object! {
            "name": agent.trim_start_matches('@'),
            "agents": (!agents.is_empty()).then_some(&agents),
            "memory": memory.without_nulls(),
            "budget": budget,
            "steps": object! {"replay": step.without_nulls()},
            "output": "${{ steps.replay.output }}",
        };
        plan.without_nulls()
    }
}
