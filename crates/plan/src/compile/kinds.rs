//! What a step does, at the centre of its nest.

use std::sync::Arc;

use ripieno_core::{Json, Name, check_signal_name};

use super::Compiler;
use crate::{About, AgentCall, Kind, Op, Retry, Stored, Template, Wait, document::Node, fields::Fields, keys};

impl<'a> Compiler<'a> {
    /// The step's kind, with its input, its tries and its schema.
    pub(super) fn work(&mut self, fields: &Fields<'a>) -> Op {
        let Some((kind, node)) = self.kind(fields) else {
            // What it reads still matters to the other checks.
            return Kind::Value(self.input(fields)).into();
        };
        let op = match kind {
            "agent" => self.agent(node, Some(fields)),
            "tool" => self.tool(node, fields),
            "value" => Kind::Value(self.template(node)).into(),
            "steps" => Kind::Group(self.group(fields)).into(),
            "plan" => self.stored(node),
            "approval" | "question" => {
                self.problems.text(node, kind);
                let about = if kind == "approval" { About::Step } else { About::Question };
                Kind::Wait(Wait { about, question: Some(self.template(node)) }).into()
            }
            "wait" => Kind::Signal(self.signal_name(node)).into(),
            "sleep" => {
                let duration = self.template(node);
                if duration.constant().is_some() {
                    self.problems.duration(fields, "sleep");
                }
                Kind::Sleep(duration).into()
            }
            // Their agents take the step's `retries`, `backoff` and `timeout`.
            _ => self.pattern(kind, fields).into(),
        };
        let input = (!matches!(kind, "value" | "steps" | "wait" | "sleep")).then(|| self.input(fields));
        let op = Op { input, output_schema: self.schema(fields, "output_schema"), ..op };
        let is_tried_whole = matches!(kind, "value" | "steps" | "plan" | "approval" | "question" | "wait");
        if is_tried_whole { self.tried(op, fields) } else { op }
    }

    fn signal_name(&mut self, node: &Node) -> Template {
        let template = self.template(node);
        if template.constant().is_none() && node.word().is_some() {
            return template;
        }
        let name = self.problems.text(node, "wait").unwrap_or("-");
        if let Err(error) = check_signal_name(name) {
            self.problems.add(&node.span, error.message);
        }
        Template::Constant(Json::of(name))
    }

    fn kind(&mut self, fields: &Fields<'a>) -> Option<(&'static str, &'a Node)> {
        let mut kinds = keys::names(keys::KINDS).into_iter().filter_map(|kind| Some((kind, fields.entry(kind)?)));
        let Some((kind, entry)) = kinds.next() else {
            let advice = format!("give it one of: {}", keys::names(keys::KINDS).join(", "));
            if fields.is_map {
                self.problems.advise(&fields.span, format!("{} does nothing", self.place), &advice);
            }
            return None;
        };
        if let Some((other, entry)) = kinds.next() {
            self.problems.advise(
                &entry.key,
                format!("{} has both {kind} and {other}", self.place),
                "make them two steps",
            );
        }
        if kind != "steps" {
            self.refuse(fields, "output", "steps");
        }
        // A critic is shown the input.
        if matches!(kind, "value" | "steps" | "wait" | "sleep") && fields.get("review").is_none() {
            self.refuse(fields, "input", "agent");
        }
        if kind == "sleep" {
            ["timeout", "retries", "output_schema"].into_iter().for_each(|key| self.refuse(fields, key, "agent"));
        }
        if matches!(kind, "tool" | "value" | "approval" | "question" | "wait" | "sleep") {
            self.refuse(fields, "grounded", "agent");
        }
        if kind != "agent" {
            self.refuse(fields, "cache", "agent");
        }
        Some((kind, &entry.value))
    }

    /// Something that is tried as a whole, and only once unless it says otherwise.
    fn tried(&mut self, op: Op, fields: &Fields<'a>) -> Op {
        let op = Op { timeout: self.problems.duration(fields, "timeout"), ..op };
        let backoff = self.problems.duration(fields, "backoff").unwrap_or(AgentCall::BACKOFF);
        match (&op.kind, self.problems.count(fields, "retries", 0)) {
            (Kind::Value(_), _) | (_, None | Some(0)) => op,
            (_, Some(retries)) => {
                Kind::Retry(Retry { retries, backoff, body: Arc::new(op), pause: Arc::new(Kind::Pause.into()) }).into()
            }
        }
    }

    /// A call of the agent that `node` names or routes to, without its input. `terms` has the keys for its attempts.
    pub(super) fn agent(&mut self, node: &Node, terms: Option<&Fields>) -> Op {
        let agent = self.agent_name(node);
        self.job(agent, Name::default(), terms)
    }

    pub(super) fn job(&mut self, agent: Template, tool: Name, terms: Option<&Fields>) -> Op {
        let call = AgentCall {
            agent,
            tool,
            retries: terms.and_then(|terms| self.problems.count(terms, "retries", 0)),
            backoff: terms.and_then(|terms| self.problems.duration(terms, "backoff")).unwrap_or(AgentCall::BACKOFF),
        };
        Op {
            timeout: terms.and_then(|terms| self.problems.duration(terms, "timeout")),
            ..Kind::Agent(Arc::new(call)).into()
        }
    }

    pub(super) fn agent_name(&mut self, node: &Node) -> Template {
        let template = self.template(node);
        if template.constant().is_none() && node.word().is_some() {
            return template;
        }
        let name = self.problems.name(node, "agent name");
        self.mentions.push(node.clone());
        if let (Some(author), Some(name)) = (self.author, &name)
            && !author.allow.contains(name)
            && !self.header.agents.contains_key(name)
        {
            let known = author.allow.iter().chain(self.header.agents.keys()).map(|name| name.as_str());
            self.problems.unknown(&node.span, format!("agent {name:?} is not allowed here"), name, known);
        }
        Template::Constant(Json::of(&name))
    }

    pub(super) fn input(&mut self, fields: &Fields) -> Template {
        fields.get("input").map_or_else(|| Template::Constant(Json::map([])), |node| self.template(node))
    }

    fn stored(&mut self, node: &Node) -> Op {
        if self.author.is_some() {
            self.problems.add(&node.span, "a supervisor's plan cannot run a stored plan");
        }
        let name = self.problems.name(node, "plan name").unwrap_or_default();
        self.uses.insert(name.clone());
        Kind::Stored(Stored(name)).into()
    }
}
