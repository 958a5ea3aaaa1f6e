//! The kinds of step in which several agents work together.

use std::sync::{Arc, LazyLock};

use super::Compiler;
use crate::{
    Blackboard, Debate, Kind, Op, Problems, Schema, Supervise, Vote, answers, document::Node, fields::Fields, keys,
};

/// Each answer makes a pattern look at all of its agents again.
const MAX_AGENTS: usize = 100;

impl<'a> Compiler<'a> {
    pub(super) fn pattern(&mut self, kind: &str, step: &Fields<'a>) -> Kind {
        let pattern = match kind {
            "vote" => self.vote(step).map(Kind::Vote),
            "debate" => self.debate(step).map(Kind::Debate),
            "supervise" => self.supervise(step).map(Kind::Supervise),
            _ => self.blackboard(step).map(Kind::Blackboard),
        };
        pattern.unwrap_or(Kind::Pause)
    }

    fn member(&mut self, node: &Node, step: &Fields) -> Arc<Op> {
        Arc::new(self.agent(node, Some(step)))
    }

    fn answering(&mut self, node: &Node, step: &Fields, schema: &LazyLock<Arc<Schema>>) -> Arc<Op> {
        Arc::new(Op { output_schema: Some(Arc::clone(schema)), ..self.agent(node, Some(step)) })
    }

    fn listed(&mut self, settings: &Fields<'a>, owner: &str) -> &'a [Node] {
        let Some(node) = self.required(settings, "agents", owner) else { return &[] };
        let agents = Problems::several(node);
        if !(1..=MAX_AGENTS).contains(&agents.len()) {
            self.problems.add(&node.span, format!("{owner} needs from 1 to {MAX_AGENTS} agents"));
        }
        agents
    }

    fn vote(&mut self, step: &Fields<'a>) -> Option<Vote> {
        let vote = self.settings(step, "vote", keys::VOTE)?;
        let voters: Vec<_> = self.listed(&vote, "vote").iter().map(|node| self.member(node, step)).collect();
        let by = vote.get("by").map(|node| {
            let by = self.seeing(&["output"], |this| this.template(node));
            if by.constant().is_some() {
                let advice = "write an expression, such as ${{ output.label }}";
                self.problems.advise(&node.span, "by would give every voter the same ballot", advice);
            }
            by
        });
        let quorum = self.problems.count(&vote, "quorum", 1).unwrap_or(1);
        if let Some(node) = vote.get("quorum").filter(|_| quorum as usize > voters.len()) {
            self.problems.add(&node.span, format!("a quorum of {quorum} cannot be met by {} agents", voters.len()));
        }
        Some(Vote { voters, by, quorum, judge: vote.get("judge").map(|node| self.member(node, step)) })
    }

    fn debate(&mut self, step: &Fields<'a>) -> Option<Debate> {
        let debate = self.settings(step, "debate", keys::DEBATE)?;
        let speakers = self.listed(&debate, "debate").iter().map(|node| self.member(node, step)).collect();
        let max_rounds = self.problems.count(&debate, "max_rounds", 1).unwrap_or(3);
        let judge = self.required(&debate, "judge", "debate")?;
        Some(Debate {
            speakers,
            judge: self.answering(judge, step, &answers::JUDGEMENT),
            final_judge: self.answering(judge, step, &answers::FINAL_JUDGEMENT),
            max_rounds,
        })
    }

    fn supervise(&mut self, step: &Fields<'a>) -> Option<Supervise> {
        let supervise = self.settings(step, "supervise", keys::SUPERVISE)?;
        let allow = self.problems.names(&supervise, "allow", "agent name", &['-']);
        let models = self.problems.names(&supervise, "models", "model name", &['-', '.', ':', '/', '@', '+']);
        if allow.is_empty() && models.is_empty() {
            self.problems.add(&supervise.span, "supervise needs the agents that its plans may use, under \"allow\"");
        }
        for node in supervise.get("allow").map(Problems::several).unwrap_or_default() {
            self.agent_name(node);
        }
        if let Some(model) = self.author.and_then(|author| models.iter().find(|model| !author.models.contains(model))) {
            self.problems.add(&supervise.span, format!("the model {model:?} is not allowed here"));
        }
        let max_rounds = self.problems.count(&supervise, "max_rounds", 1).unwrap_or(5);
        let supervisor = self.required(&supervise, "agent", "supervise")?;
        let supervisor = self.answering(supervisor, step, &answers::DIRECTION);
        self.supervisor_models.extend(models.iter().cloned());
        Some(Supervise { supervisor, allow, models, max_rounds, limits: self.limits.clone() })
    }

    fn blackboard(&mut self, step: &Fields<'a>) -> Option<Blackboard> {
        let board = self.settings(step, "blackboard", keys::BLACKBOARD)?;
        let listed = self.listed(&board, "blackboard");
        let agents = listed.iter().filter_map(|node| {
            if node.word().is_some() {
                return Some((self.member(node, step), None));
            }
            let entry = self.problems.fields(node, "a blackboard's agent", &keys::names(keys::SEAT));
            let when = self.condition(&entry, "when");
            let agent = self.required(&entry, "agent", "a blackboard's agent")?;
            Some((self.member(agent, step), when))
        });
        Some(Blackboard {
            agents: agents.collect(),
            until: self.seeing(&["output"], |this| this.condition(&board, "until")),
            max_turns: self.problems.count(&board, "max_turns", 1).unwrap_or(20),
        })
    }
}
