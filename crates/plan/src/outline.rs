//! The shape of a plan, for whoever draws it or advises on it.

use std::collections::HashSet;

use ripieno_core::Name;

use super::{Group, Kind, Op, Step};

#[derive(Default)]
pub struct Outline {
    pub name: Name,
    pub kind: &'static str,
    /// Those that wrap its work, from the outside in.
    pub keys: Vec<&'static str>,
    pub needs: Vec<Name>,
    /// Whether its group's output has it, or reads it.
    pub is_output: bool,
    pub agents: Vec<Name>,
    pub plan: Name,
    pub steps: Vec<Outline>,
}

/// Of each step of a group. Any other op has none.
pub fn outline(op: &Op) -> Vec<Outline> {
    let Kind::Group(group) = &op.kind else { return Vec::new() };
    let read: HashSet<&Name> = group.output_uses.uses.iter().map(|each| &each.step).collect();
    let outline = |(name, step)| Outline {
        is_output: group.output.is_none() || read.contains(name),
        ..of_step(group, name, step)
    };
    group.steps.iter().map(outline).collect()
}

fn of_step(group: &Group, name: &Name, step: &Step) -> Outline {
    let (mut op, mut keys) = (&*step.op, Vec::from_iter(step.when.as_ref().map(|_| "when")));
    let (kind, agents): (_, Vec<&Op>) = loop {
        let (key, body) = match &op.kind {
            Kind::Finish(finish) => (Some("finish"), &finish.body),
            Kind::ForEach(each) => (Some("for_each"), &each.body),
            Kind::Fallback(fallback) => (Some("on_failure"), &fallback.body),
            Kind::Cache(cache) => (Some("cache"), &cache.body),
            Kind::Repeat(repeat) => (Some("repeat"), &repeat.body),
            Kind::Review(review) => (Some("review"), &review.body),
            Kind::Retry(retry) => (None, &retry.body),
            Kind::Agent(call) if !call.tool.is_empty() => break ("tool", Vec::new()),
            Kind::Agent(_) => break ("agent", vec![op]),
            Kind::Value(_) | Kind::Pause | Kind::Lookup(_) => break ("value", Vec::new()),
            Kind::Wait(wait) if wait.about == super::About::Question => break ("question", Vec::new()),
            Kind::Signal(_) => break ("wait", Vec::new()),
            Kind::Sleep(_) => break ("sleep", Vec::new()),
            Kind::Wait(_) => break ("approval", Vec::new()),
            Kind::Group(_) => break ("steps", Vec::new()),
            Kind::Stored(_) => break ("plan", Vec::new()),
            Kind::Vote(vote) => break ("vote", vote.voters.iter().chain(&vote.judge).map(|op| &**op).collect()),
            Kind::Debate(debate) => {
                break ("debate", debate.speakers.iter().chain([&debate.judge]).map(|op| &**op).collect());
            }
            Kind::Supervise(supervise) => break ("supervise", vec![&supervise.supervisor]),
            Kind::Blackboard(board) => break ("blackboard", board.agents.iter().map(|(op, _)| &**op).collect()),
        };
        keys.extend(key);
        op = body;
    };
    let agent =
        |op: &Op| if let Kind::Agent(call) = &op.kind { call.agent.constant()?.as_str().map(Name::new) } else { None };
    Outline {
        name: name.clone(),
        kind,
        keys,
        needs: step.needs.iter().map(|&slot| group.steps.keys()[slot as usize].clone()).collect(),
        is_output: false,
        agents: agents.into_iter().filter_map(agent).collect(),
        plan: if let Kind::Stored(stored) = &op.kind { stored.0.clone() } else { Name::default() },
        steps: outline(op),
    }
}
