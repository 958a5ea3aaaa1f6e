//! How many of the numbers and dates that agents handed on are still there in a task's output.

use std::{
    collections::{BTreeMap, HashSet},
    ops,
};

use ripieno_core::{Json, Name, Payload};
use ripieno_grounding::{Claim, Sources, claims};

#[derive(Clone, Copy, Default)]
pub struct Retention {
    pub upstream: i64,
    pub retained: i64,
}

impl Retention {
    /// Of all the agents together, and of each. A figure counts once, however often and in whatever way it is written.
    pub(super) fn of(handed_on: &[(Name, Payload)], output: &Json) -> (Self, Vec<(Name, Self)>) {
        let mut by_agent: BTreeMap<&Name, Vec<&Json>> = BTreeMap::new();
        handed_on.iter().for_each(|(agent, given)| by_agent.entry(agent).or_default().extend(&given.body));
        let figures = |outputs: Json| claims(outputs.text()).into_iter().filter(Claim::is_figure).collect::<Vec<_>>();
        let all = figures(Json::list(by_agent.values().flatten().copied()));
        let each: Vec<_> = by_agent.into_iter().map(|(agent, outputs)| (agent, figures(Json::list(outputs)))).collect();

        // In one question, so that the output is read once however many agents there are.
        let asked: Vec<Claim> = all.iter().chain(each.iter().flat_map(|(_, figures)| figures)).cloned().collect();
        let mut sources = Sources::default();
        sources.add_json(output.text());
        let lost: HashSet<String> = sources.unsupported(&asked).into_iter().collect();
        let count = |figures: &[Claim]| Self {
            upstream: figures.len() as i64,
            retained: figures.iter().filter(|figure| !lost.contains(&figure.text)).count() as i64,
        };
        (count(&all), each.iter().map(|(agent, figures)| ((*agent).clone(), count(figures))).collect())
    }
}

impl ops::AddAssign for Retention {
    fn add_assign(&mut self, other: Self) {
        *self = Self { upstream: self.upstream + other.upstream, retained: self.retained + other.retained };
    }
}
