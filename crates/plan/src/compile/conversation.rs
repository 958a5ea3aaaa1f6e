//! A plan's `conversation` key.

use std::sync::Arc;

use ripieno_core::parse_expiry;

use super::Compiler;
use crate::{Conversation, Fallback, Group, Kind, Op, SUMMARY_STEP, Step, StepKind, Template, fields::Fields, keys};

impl<'a> Compiler<'a> {
    pub(super) fn conversation(&mut self, fields: &Fields<'a>) -> Conversation {
        let default = Conversation::default();
        let Some(settings) = self.settings(fields, "conversation", keys::CONVERSATION) else { return default };
        if self.author.is_some() {
            self.problems.add(&settings.span, "a supervisor's plan cannot have a conversation");
        }
        let overlap = settings.get("overlap").and_then(|node| self.problems.keyword(node, "overlap", keys::OVERLAPS));
        let expire = settings.get("expire").and_then(|node| {
            let text = self.problems.text(node, "expire")?;
            parse_expiry(text).map_err(|message| self.problems.add(&node.span, format!("expire: {message}"))).ok()
        });
        Conversation {
            history: self.problems.count(&settings, "history", 1).unwrap_or(default.history),
            summarizes: settings.get("summarize").is_some(),
            overlap: overlap.unwrap_or_default(),
            expire,
        }
    }

    /// The summary is made by a step of the turn, beside its others. If that fails, the next turn tries again.
    pub(super) fn add_summary_step(&mut self, fields: &Fields<'a>, group: &mut Group) {
        let mut settings = fields.get("conversation").and_then(|node| node.entries()).into_iter().flatten();
        let Some((_, entry)) = settings.find(|(key, _)| key.eq_ignore_ascii_case("summarize")) else { return };
        let Some(name) = self.problems.name(&entry.value, "agent name") else { return };
        // As a name, it would make a turn wait for an agent that never comes.
        if ["true", "false", "yes", "no", "on", "off"].iter().any(|word| name.eq_ignore_ascii_case(word)) {
            let advice = "name the agent that writes the summary, or remove the key to have none";
            return self.problems.advise(&entry.value.span, format!("summarize cannot be {name}"), advice);
        }
        let body = Op { input: Some(Template::path("unsummarized.input")), ..self.agent(&entry.value, None) };
        let fallback = Fallback { body: Arc::new(body), remedies: Vec::new(), tolerates: true, repeats: false };
        let (priority, reads, needs, dependents, uses) = Default::default();
        let (op, when) = (Arc::new(Kind::Fallback(fallback).into()), Some(Template::path("unsummarized.due")));
        let step = Step { op, when, priority, reads, needs, dependents, kind: StepKind::Other, uses };
        group.steps.insert(SUMMARY_STEP.into(), step);
    }
}
