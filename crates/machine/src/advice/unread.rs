//! Paid steps whose output reaches neither the task's output nor anything that has an effect.

use std::{collections::HashMap, time::Duration};

use ripieno_core::{Code, Name};
use ripieno_plan::{Outline, SUMMARY_STEP, outline};

use super::{Cost, Finding, FindingKind, Run, Subject, finding::Site, join};
use crate::task::Outcome;

/// An agent may have its effect only now and then.
const MIN_TASKS: i64 = 3;

#[derive(Default)]
struct Seen {
    runs: Cost,
    /// It has had an effect, or has refused its input, as a guard does.
    has_purpose: bool,
}

/// By path.
#[derive(Default)]
pub struct Unread(HashMap<Name, Seen>);

impl Unread {
    pub fn add(&mut self, subject: &Subject, run: &Run) {
        for (id, frame) in run.frames() {
            let path = run.path(id);
            let is_outermost = frame.parent.is_some_and(|parent| run.path(parent) != path);
            if !is_outermost || !subject.steps.contains_key(path) || frame.outcome() == Some(&Outcome::Skipped) {
                continue;
            }
            let is_guard = matches!(frame.outcome(), Some(Outcome::Failed(failure))
                if !failure.tolerated && matches!(failure.code, Code::AgentError | Code::InvalidOutput));
            let seen = self.0.entry(path.clone()).or_default();
            seen.has_purpose |= run.traits(id).has_effect || is_guard;
            seen.runs.add(&run.task().id, frame.balance.spent, Duration::ZERO);
        }
    }

    /// Whether it is needed even if nothing reads it. One that has hardly run gets the benefit of the doubt.
    fn stands_alone(&self, path: &Name, step: &Outline) -> bool {
        let is_idle = self.0.get(path).is_some_and(|seen| !seen.has_purpose && seen.runs.tasks >= MIN_TASKS);
        step.name == SUMMARY_STEP
            || step.keys.contains(&"finish")
            || matches!(step.kind, "tool" | "approval" | "question" | "wait" | "sleep")
            || (!is_idle && step.kind != "value")
            || step.steps.iter().any(|inner| self.stands_alone(&join(path, &inner.name), inner))
    }

    pub fn findings(mut self, subject: &Subject) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.search("", &outline(&subject.plan.root), &mut findings);
        findings
    }

    fn search(&mut self, outer: &str, group: &[Outline], findings: &mut Vec<Finding>) {
        let mut unused: HashMap<&Name, &Outline> = group.iter().map(|step| (&step.name, step)).collect();
        let is_needed = |step: &&Outline| step.is_output || self.stands_alone(&join(outer, &step.name), step);
        let mut needed = Vec::from_iter(group.iter().filter(is_needed).map(|step| &step.name));
        while let Some(name) = needed.pop() {
            needed.extend(unused.remove(name).into_iter().flat_map(|step| &step.needs));
        }
        let mut readers: HashMap<&Name, &Name> = HashMap::new();
        for step in group {
            readers.extend(step.needs.iter().map(|need| (need, &step.name)));
        }
        for step in group {
            let path = join(outer, &step.name);
            if !unused.contains_key(&step.name) {
                self.search(&path, &step.steps, findings);
            } else if let Some(Seen { runs, .. }) = self.0.remove(&path).filter(|seen| !seen.runs.spent.is_zero()) {
                let (why, with) = match readers.get(&step.name) {
                    None => ("No step or output reads it".into(), ""),
                    Some(reader) => (
                        format!("It is read only by steps whose own output is not used, such as `{reader}`"),
                        " and the steps that read it",
                    ),
                };
                let evidence = format!("{why}. It ran in {} tasks, with no effect that the log shows.", runs.tasks);
                let edit = format!(
                    "Remove the step `{path}`{with}, or use `steps.{}.output` where it was meant to go. \
                     Keep it if it is there to fail the task on bad input.",
                    step.name
                );
                let agent = if let [agent] = &step.agents[..] { agent.clone() } else { Name::default() };
                findings.push(Site { step: path, agent }.finding(FindingKind::UnreadOutput, evidence, edit, runs));
            }
        }
    }
}
