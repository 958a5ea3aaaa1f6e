//! Which steps write a task's reply, so that their text may be shown while they run.
//!
//! Only a step whose output becomes the plan's unchanged counts. An expression that filters an output, or chooses by
//! a condition, may be there to keep that text from the reader.

use std::collections::HashSet;

use ripieno_core::Name;

use super::{Access, Grounded, Group, Kind, Op, Program, Step, StepKind, Template};

/// How a step's text stands to the reply.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Replying {
    /// The reply is one field of its output.
    pub is_field: bool,
    /// Its output is still to be judged, so taking it back is no accident.
    pub may_change: bool,
}

/// A step's output, or a field of it, that an expression passes on as it is.
#[derive(Debug)]
pub(crate) struct Passed {
    step: Name,
    is_field: bool,
}

impl Passed {
    /// Reads `steps.a.output`, or `steps.a.output or steps.b.output`. Anything else passes nothing on.
    pub(crate) fn read(lone: Option<&str>, path: Option<&[Access]>) -> Vec<Self> {
        if let Some([Access::Key(steps), Access::Key(step), Access::Key(output), fields @ ..]) = path {
            let passed = Self { step: step.clone(), is_field: !fields.is_empty() };
            return if steps == "steps" && output == "output" { vec![passed] } else { Vec::new() };
        }
        let passed = |(place, word): (usize, &str)| {
            if place % 2 == 1 {
                return (word == "or").then_some(None);
            }
            let step = word.strip_prefix("steps.")?.strip_suffix(".output")?;
            let is_name = step.chars().all(|c| c == '_' || c.is_alphanumeric());
            is_name.then(|| Some(Self { step: step.into(), is_field: false }))
        };
        let words: Option<Vec<_>> = lone.unwrap_or_default().split_whitespace().enumerate().map(passed).collect();
        words.into_iter().flatten().flatten().collect()
    }
}

struct Search<'a> {
    program: &'a Program,
    /// The step's whole name.
    step: &'a str,
    is_skipped: &'a dyn Fn(&str) -> bool,
}

impl Program {
    /// `step` is the name that an attempt runs under, such as `answer:revision#1`.
    pub fn replying(&self, step: &str, is_skipped: &dyn Fn(&str) -> bool) -> Option<Replying> {
        Search { program: self, step, is_skipped }.op(&self.plan.root, step)
    }
}

/// What follows `prefix` and a number.
fn after_number<'a>(rest: &'a str, prefix: &str) -> Option<&'a str> {
    Some(rest.strip_prefix(prefix)?.trim_start_matches(|c: char| c.is_ascii_digit()))
}

/// Whether an approval comes after the step, and so may be there to keep its text back.
fn precedes_approval(group: &Group, step: &Step) -> bool {
    let (mut next, mut seen) = (step.dependents.clone(), HashSet::new());
    while let Some(slot) = next.pop() {
        let later = &group.steps[slot as usize];
        if later.kind == StepKind::Approval {
            return true;
        }
        next.extend(later.dependents.iter().filter(|slot| seen.insert(**slot)));
    }
    false
}

impl Search<'_> {
    /// `rest` is the part of the step's name that the ops inside this one have added.
    fn op(&self, op: &Op, rest: &str) -> Option<Replying> {
        let judged = |found: Replying| Replying { may_change: true, ..found };
        let found = match &op.kind {
            Kind::Agent(_) => rest.is_empty().then(Replying::default),
            Kind::Group(group) => self.group(group, rest),
            Kind::Stored(stored) => self.op(&self.program.library.get(&stored.0)?.root, rest),
            Kind::Finish(finish) if finish.output.is_none() => self.op(&finish.body, rest),
            Kind::Cache(cache) => self.op(&cache.body, rest),
            Kind::Fallback(fallback) => self
                .op(&fallback.body, rest)
                .or_else(|| (after_number(rest, ":fallback[")? == "]").then(Replying::default)),
            Kind::Retry(retry) => self.op(&retry.body, rest).or_else(|| self.op(&retry.body, after_number(rest, "#")?)),
            Kind::Repeat(repeat) => self.op(&repeat.body, after_number(rest, "#")?).map(judged),
            Kind::Review(review) => {
                let revision = || self.op(&review.body, after_number(rest, ":revision#")?);
                self.op(&review.body, rest).or_else(revision).map(judged)
            }
            _ => None,
        }?;
        Some(if op.output_schema.is_some() || op.grounded == Some(Grounded::Strict) { judged(found) } else { found })
    }

    fn group(&self, group: &Group, rest: &str) -> Option<Replying> {
        let is_root = rest.len() == self.step.len();
        let rest = if is_root { rest } else { rest.strip_prefix('.')? };
        let prefix = &self.step[..self.step.len() - rest.len()];
        let (name, rest) = rest.split_at(rest.find(['.', ':', '#', '[']).unwrap_or(rest.len()));
        let step = group.steps.get(name).filter(|step| !precedes_approval(group, step))?;
        if group.header.is_some() && matches!(&step.op.kind, Kind::Finish(finish) if finish.when.is_none()) {
            return self.op(&step.op, rest);
        }
        let Some(Template::Expression(output)) = &group.output else { return None };
        // Of `a or b`, the second is the reply only once the first is known to have none.
        let first = output.passes().iter().find(|it| !(self.is_skipped)(&format!("{prefix}{}", it.step)))?;
        let found = self.op(&step.op, rest).filter(|_| first.step == name)?;
        Some(Replying { is_field: found.is_field || first.is_field, ..found })
    }
}

#[cfg(test)]
mod tests {
    use ripieno_core::Limits;

    use super::*;

    #[test]
    fn a_step_is_found_by_the_names_that_its_keys_give_its_attempts() {
        let text = "
            steps:
              first: {agent: a, when: '${{ input.x }}', repeat: {max: 2}, review: {agent: c}, on_failure: {agent: b}}
              second: {plan: inner, retries: 1}
              last: {agent: a, when: '${{ input.y }}', finish: {}}
              draft: {agent: a, when: '${{ input.z }}', finish: {}}
              copy: {value: '${{ steps.draft.output }}'}
              sign: {approval: Release, input: '${{ steps.copy.output }}'}
              many: {agent: a, for_each: [1], finish: {}}
            output: ${{ steps.first.output or steps.second.output }}";
        let inner = "{steps: {say: {agent: a}, think: {agent: a}}, output: '${{ steps.say.output.text }}'}";
        let compile = |text| std::sync::Arc::new(crate::compile(text, &Limits::default()).unwrap());
        let program = Program { plan: compile(text), library: [("inner".into(), compile(inner))].into() };
        let (plain, field) = (Replying::default(), Replying { is_field: true, may_change: false });
        let judged = Replying { may_change: true, ..plain };
        for (step, skipped, expected) in [
            ("first#1", "", Some(judged)),
            ("first#2:revision#1", "", Some(judged)),
            ("first#2:review#1", "", None),
            ("first#1:call[0]", "", None),
            ("first:fallback[0]", "", Some(plain)),
            ("second.say", "", None),
            ("second.say", "first", Some(field)),
            ("second#2.say", "first", Some(field)),
            ("second.think", "first", None),
            ("last", "", Some(plain)),
            ("draft", "", None),
            ("many[0]", "", None),
        ] {
            assert_eq!(program.replying(step, &|name| name == skipped), expected, "{step}");
        }
    }
}
