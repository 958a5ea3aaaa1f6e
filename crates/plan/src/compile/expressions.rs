//! Compiles expressions, and checks that what they read exists where they stand.

use std::collections::HashSet;

use ripieno_core::{Layer, Name, check_key};

use super::Compiler;
use crate::{
    Template,
    document::Node,
    expression::{Expression, STEP_FIELDS},
    fields::Fields,
    problem::{Span, narrow},
    typos::Lookalike,
};

impl Compiler<'_> {
    pub(super) fn seeing<T>(&mut self, names: &[&'static str], compile: impl FnOnce(&mut Self) -> T) -> T {
        self.names.extend(names);
        let result = compile(self);
        self.names.truncate(self.names.len() - names.len());
        result
    }

    pub(super) fn condition(&mut self, fields: &Fields, key: &str) -> Option<Template> {
        let node = fields.get(key)?;
        let template = self.template(node);
        // Text would always count as true.
        if template.is_text() || template.constant().is_some_and(|json| json.as_str().is_some()) {
            let message = format!("{key} must be true, false or one expression");
            self.problems.advise(&node.span, message, "put the whole condition inside one ${{ … }}");
        } else {
            self.problems.check_condition(node, key);
        }
        Some(template)
    }

    pub(super) fn template(&mut self, node: &Node) -> Template {
        Template::compile(node, &mut |text, span| match Expression::compile(text, self.limits.expression_fuel) {
            Ok(expression) => {
                self.check_reads(&expression, span);
                self.problems.check_calls(&expression, span, &format!("bad expression in {}", self.place));
                expression
            }
            Err(why) => {
                let tags = text.split("${").skip(1).filter_map(|tag| tag.split("}}").next()?.split("%}").next());
                match tags.filter_map(Lookalike::find).next() {
                    Some((_, found)) => {
                        let message = format!("bad expression in {}: {}", self.place, found.cause());
                        self.problems.advise(span, message, &found.advice());
                    }
                    None => self.problems.add(span, format!("bad expression in {}: {why}", self.place)),
                }
                Expression::stand_in()
            }
        })
    }

    fn check_reads(&mut self, expression: &Expression, span: &Span) {
        self.reads_task_state |=
            expression.names().iter().any(|name| matches!(name.as_str(), "memory" | "task" | "conversation"));
        let known: HashSet<&str> = self.names.iter().copied().collect();
        for name in expression.names().iter().filter(|name| !known.contains(name.as_str())) {
            let message = format!("{} reads {name:?}, which means nothing here", self.place);
            match name.as_str() {
                "item" | "index" => self.problems.advise(span, message, "it exists only under for_each"),
                "round" | "previous" => self.problems.advise(span, message, "it exists only under repeat"),
                "output" => self.problems.advise(span, message, "it exists only in by, until, finish and on_failure"),
                _ if self.is_step(name) => {
                    self.problems.advise(span, message, &format!("did you mean steps.{name}.output?"))
                }
                _ => self.problems.unknown(span, message, name, self.names.iter().copied()),
            }
        }
        for (name, field) in expression.steps() {
            self.read_step(name, &narrow(self.text, span, &format!("steps.{name}")), "reads steps.");
            if let Some(field) = field.as_deref().filter(|field| !STEP_FIELDS.contains(field)) {
                let message = format!(
                    "a step has no field {field:?}; for a part of its output, write steps.{name}.output.{field}"
                );
                self.problems.unknown(span, message, field, STEP_FIELDS);
            }
        }
        for (layer, key) in expression.memory() {
            layer.iter().for_each(|layer| self.read_memory(layer, key, span));
        }
    }

    /// Knowledge lies outside the task, so it is fetched beforehand, by key.
    fn read_memory(&mut self, layer: &str, key: &Option<Name>, span: &Span) {
        match (layer.parse(), self.header.space.clone(), key) {
            (Err(_), ..) => self.problems.unknown(span, format!("memory has no layer {layer:?}"), layer, Layer::NAMES),
            (Ok(Layer::Private), ..) => {
                self.problems.advise(span, "only an agent reads its private memory", "use memory.conversation");
            }
            (Ok(Layer::Knowledge), None, _) => {
                let message = format!("{} reads knowledge, but the plan names no space", self.place);
                self.problems.advise(span, message, "add memory: {knowledge: {space: NAME}}");
            }
            (Ok(Layer::Knowledge), _, None) => {
                self.problems.advise(span, "knowledge is read by key", "write memory.knowledge.KEY");
            }
            (Ok(Layer::Knowledge), Some(space), Some(key)) => match check_key(key) {
                Ok(key) => _ = self.knowledge.insert((space, key)),
                Err(error) => self.problems.add(span, error.message),
            },
            _ => {}
        }
    }

    pub(super) fn is_step(&self, name: &str) -> bool {
        self.groups.iter().any(|steps| steps.contains_key(name))
    }

    pub(super) fn read_step(&mut self, name: &str, span: &Span, verb: &str) {
        if self.is_step(name) {
            self.reads.insert(name.into());
        } else {
            let known = self.groups.iter().flat_map(|steps| steps.keys().map(String::as_str));
            self.problems.unknown(span, format!("{} {verb}{name}, which does not exist", self.place), name, known);
        }
    }
}
