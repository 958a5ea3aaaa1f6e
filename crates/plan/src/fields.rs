//! Reads typed settings out of a document's maps, and reports those that do not fit.

use std::{str::FromStr, time::Duration};

use ripieno_core::{Limit, Name, NanoUsd, check_name, parse_duration};

use super::{
    document::{Entry, Node, Value, report_not_a_map},
    keys,
    problem::{Problems, Span},
};

/// A map whose keys are ripieno's own, in any letter case.
pub struct Fields<'n> {
    /// Where to point when a key is missing.
    pub span: Span,
    /// Otherwise that has been reported, and no key needs reporting as missing.
    pub is_map: bool,
    entries: Vec<(&'static str, &'n Entry)>,
}

impl<'n> Fields<'n> {
    pub fn entry(&self, key: &str) -> Option<&'n Entry> {
        self.entries.iter().find(|(known, _)| *known == key).map(|(_, entry)| *entry)
    }

    pub fn get(&self, key: &str) -> Option<&'n Node> {
        self.entry(key).map(|entry| &entry.value)
    }
}

impl Problems {
    pub(super) fn fields<'n>(&mut self, node: &'n Node, what: &str, known: &[&'static str]) -> Fields<'n> {
        let mut fields = Fields { span: node.span.clone(), is_map: node.entries().is_some(), entries: Vec::new() };
        let Value::Map(entries) = &*node.value else {
            let message = format!("{what} must be a map, with keys such as {}", known[..known.len().min(3)].join(", "));
            report_not_a_map(node, &message, self);
            return fields;
        };
        for (key, entry) in entries {
            match known.iter().find(|known| known.eq_ignore_ascii_case(key)) {
                Some(known) if fields.entry(known).is_some() => {
                    self.add(&entry.key, format!("duplicate key {known:?}"))
                }
                Some(known) => fields.entries.push((known, entry)),
                None => self.unknown(&entry.key, format!("unknown key {key:?} in {what}"), key, known.iter().copied()),
            }
        }
        fields
    }

    pub(super) fn text<'n>(&mut self, node: &'n Node, key: &str) -> Option<&'n str> {
        let word = node.word().filter(|_| !node.is_null());
        if word.is_none() {
            self.add(&node.span, format!("{key} must be text"));
        }
        word
    }

    pub(super) fn name(&mut self, node: &Node, what: &str) -> Option<Name> {
        let text = self.text(node, &format!("the {what}"))?;
        check_name(what, text, &['-']).map_err(|error| self.add(&node.span, error.message)).ok()
    }

    /// One value or a list of them.
    pub(super) fn several(node: &Node) -> &[Node] {
        if let Value::List(items) = &*node.value { items } else { std::slice::from_ref(node) }
    }

    pub(super) fn count<T: FromStr + PartialOrd + From<u8>>(
        &mut self,
        fields: &Fields,
        key: &str,
        least: u8,
    ) -> Option<T> {
        let node = fields.get(key)?;
        let count =
            node.word().and_then(|word| word.replace('_', "").parse().ok()).filter(|count| *count >= T::from(least));
        if count.is_none() {
            self.add(&node.span, format!("{key} must be a whole number, {least} or more"));
        }
        count
    }

    pub(super) fn flag(&mut self, fields: &Fields, key: &str) -> Option<bool> {
        let node = fields.get(key)?;
        let flag = node.word().and_then(|word| word.to_ascii_lowercase().parse().ok());
        if flag.is_none() {
            self.add(&node.span, format!("{key} must be true or false"));
        }
        flag
    }

    pub(super) fn duration(&mut self, fields: &Fields, key: &str) -> Option<Duration> {
        let node = fields.get(key)?;
        let text = self.text(node, key)?;
        parse_duration(text).map_err(|message| self.add(&node.span, format!("{key}: {message}"))).ok()
    }

    pub(super) fn keyword<T: FromStr>(&mut self, node: &Node, key: &str, known: &[&'static str]) -> Option<T> {
        let word = self.text(node, key)?;
        word.parse()
            .map_err(|_| self.unknown(&node.span, format!("{key} cannot be {word:?}"), word, known.iter().copied()))
            .ok()
    }

    pub(super) fn budget(&mut self, fields: &Fields) -> Option<Limit> {
        let budget = self.fields(fields.get("budget")?, "a budget", &keys::names(keys::BUDGET));
        let nano_usd = budget.get("usd").and_then(|node| {
            let usd = node.word().and_then(|word| word.parse().ok()).and_then(NanoUsd::from_usd);
            if usd.is_none() {
                self.add(&node.span, "usd must be a number of dollars, such as 0.50");
            }
            usd
        });
        let (tokens, calls) = (self.count(&budget, "tokens", 0), self.count(&budget, "calls", 0));
        // An empty one must not stand in for the server's `task_budget`.
        (tokens.is_some() || nano_usd.is_some() || calls.is_some()).then_some(Limit { tokens, nano_usd, calls })
    }
}
