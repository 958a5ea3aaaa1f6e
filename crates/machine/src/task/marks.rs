//! `grounded`: marking the claims that have no source, and carrying each mark to whatever repeats the claim.

use std::ops::ControlFlow;

use indexmap::IndexSet;
use ripieno_core::{Error, FrameId, Json, Payload, shorten};
use ripieno_grounding::{Claim, Sources};
use ripieno_plan::{Grounded, Issue, PromptAgent};

use super::{ChildCallKind, Citations, Confidence, Origin, Outcome, Source, Task, flows, turn::Turn};

/// One piece of content keeps no more.
const MAX_MARKS: usize = 1000;
const MAX_OBJECTIONS: usize = 20;

/// What is made of an agent's output.
pub struct Finding {
    /// What it cites in the task.
    pub sources: Vec<Source>,
    pub marks: Vec<String>,
    /// Why it is to be sent back, if it is.
    pub objections: Vec<Issue>,
}

impl Origin {
    pub fn marks(&self) -> Vec<String> {
        self.unsupported
            .iter()
            .flat_map(|list| serde_json::from_str::<Vec<String>>(list.json().text()))
            .flatten()
            .collect()
    }
}

impl Task {
    /// The strictest setting of the steps round a frame. An agent that is sent a message is in none of them.
    pub(super) fn grounded(&self, id: FrameId) -> Option<Grounded> {
        // What a tool reports is a source, and needs none.
        let is_checked = |&id: &FrameId| self[id].child_call().is_none() && self[id].tool().is_empty();
        self.outwards(id).take_while(is_checked).filter_map(|id| self.op(id).grounded).max()
    }

    pub(super) fn origin(&self, source: &Source) -> Option<&Origin> {
        match source {
            Source::Input(id) => Some(&self[*id].input_origin),
            Source::Output(id) => Some(&self[*id].output_origin),
            Source::Memory(version) => {
                let versions = self.memory.versions(version.layer, &version.key);
                versions.get(usize::try_from(version.number - 1).ok()?).map(|entry| &entry.origin)
            }
        }
    }

    /// The calls that a job, or an agent that it asked, has made to tools outside the task.
    fn tool_calls(&self, job: FrameId) -> Vec<FrameId> {
        let (mut unvisited, mut calls) = (vec![job], Vec::new());
        while let Some(id) = unvisited.pop() {
            let frame = &self[id];
            let is_tool =
                frame.child_call().is_some_and(|child_call| matches!(child_call.kind, ChildCallKind::Tool(_)))
                    || frame.is_code_tool() && id != job;
            calls.extend((is_tool && !PromptAgent::MEMORY_TOOLS.contains(&frame.tool().as_str())).then_some(id));
            unvisited.extend(frame.children.values());
        }
        calls
    }
}

impl Turn<'_> {
    pub fn marks(&mut self, marks: Vec<String>) -> Option<Box<Payload>> {
        let marks: Vec<_> = IndexSet::<String>::from_iter(marks).into_iter().take(MAX_MARKS).collect();
        (!marks.is_empty()).then(|| Box::new(self.payload(Json::of(&marks))))
    }

    /// What the content repeats of its sources' marks.
    fn repeated(&mut self, sources: &[Source], content: &Json) -> Vec<String> {
        let origins = sources.iter().filter(|_| self.task.has_marks).filter_map(|source| self.task.origin(source));
        let marks: Vec<String> = origins.flat_map(Origin::marks).collect();
        if !marks.is_empty() {
            self.effort += marks.len() as u64 / 10 + content.size() as u64 / 1024;
        }
        ripieno_grounding::recurring(&marks, content.text())
    }

    /// The origin of content that the server has made from these sources.
    pub fn derive(&mut self, sources: Vec<Source>, content: Option<&Json>) -> Origin {
        let marks = content.map(|content| self.repeated(&sources, content)).unwrap_or_default();
        Origin { unsupported: self.marks(marks), sources: sources.into(), ..Origin::default() }
    }

    /// The marks of a frame's output, if no agent gave it.
    pub fn carried(&mut self, id: FrameId, recorded: &[Source], outcome: &Outcome) -> Vec<String> {
        let Some(output) = outcome.last_output().filter(|_| self.task.has_marks) else { return Vec::new() };
        self.repeated(&self.task.basis(id, recorded, output), &output.json())
    }

    /// The origin of what a running job writes to memory, or sends. That is marked as its output is, and never refused.
    pub fn mark_side_output(&mut self, job: FrameId, content: &Json) -> Origin {
        let marks = self.assess(job, content, self.task.grounded(job).is_some(), &[], &[]);
        Origin { unsupported: self.marks(marks), ..Origin::default() }
    }

    pub fn examine(&mut self, job: FrameId, output: &Json, cited: &Citations) -> Result<Finding, Error> {
        let (mut sources, mut texts, mut objections) = (IndexSet::new(), Vec::new(), Vec::new());
        for (resolved, citation) in self.resolve(job, &cited.citations)?.into_iter().zip(&cited.citations) {
            match resolved {
                // What an agent that it asked has answered is no more a source than its own words are.
                Ok(Some(Source::Output(step))) if self.task.outwards(step).any(|id| id == job) => {}
                Ok(source) => {
                    texts.push(citation.text.as_str());
                    sources.extend(source);
                }
                Err(issue) => objections.push(issue),
            }
        }
        let (sources, grounded) = (Vec::from_iter(sources), self.task.grounded(job));
        let checks = grounded.is_some() || cited.confidence == Some(Confidence::Unsupported);
        let marks = self.assess(job, output, checks, &sources, &texts);
        let frame = &self.task[job];
        let flow = frame.parent.and_then(|parent| flows::of(self.task.op(parent)));
        if grounded == Some(Grounded::Strict) && !flow.is_some_and(|flow| flow.is_remark(frame.slot, output)) {
            objections.extend(marks.iter().map(|claim| Issue {
                item: "grounded".into(),
                detail: format!(
                    "{} is in none of the sources; correct it, cite its source or leave it out",
                    shorten(claim, 200)
                ),
            }));
        }
        objections.truncate(MAX_OBJECTIONS);
        Ok(Finding { sources, marks, objections })
    }

    /// The claims of a job that are unsupported: those that it repeats, and if it `checks`, those that are its own.
    fn assess(&mut self, job: FrameId, content: &Json, checks: bool, cited: &[Source], texts: &[&str]) -> Vec<String> {
        let mut marks = IndexSet::new();
        if checks {
            let (input, mut sources) = (self.task[job].input(), Sources::default());
            sources.add_json(input.text());
            texts.iter().for_each(|text| sources.add_text(text));
            self.effort += (input.size() + content.size()) as u64 / 1024;
            sources.check(content.text(), |unsupported| {
                marks.extend(self.without_findings(job, unsupported));
                if marks.len() < MAX_MARKS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
        }
        if self.task.has_marks {
            let told: Vec<Source> = self.task.told(job).chain(cited.iter().cloned()).collect();
            let repeated = self.repeated(&told, content);
            marks.extend(self.without_findings(job, repeated));
        }
        marks.into_iter().take(MAX_MARKS).collect()
    }

    /// Takes away the claims that a tool has reported, unless it only echoed its arguments.
    fn without_findings(&mut self, job: FrameId, mut marks: Vec<String>) -> Vec<String> {
        if marks.is_empty() {
            return marks;
        }
        let mut claims: Vec<Claim> = ripieno_grounding::claims(Json::of(&marks).text());
        for call in self.task.tool_calls(job) {
            if claims.is_empty() {
                break;
            }
            let lacking = |content: Json| {
                let mut sources = Sources::default();
                sources.add_text(content.as_str().unwrap_or(content.text()));
                IndexSet::<String>::from_iter(sources.unsupported(&claims))
            };
            self.effort += (claims.len() + self.task[call].output().size() / 100) as u64 / 10;
            let (unasked, unanswered) = (lacking(self.task[call].input()), lacking(self.task[call].output()));
            let is_found = |claim: &String| unasked.contains(claim) && !unanswered.contains(claim);
            marks.retain(|mark| !is_found(mark));
            claims.retain(|claim| !is_found(&claim.text));
        }
        marks
    }
}
