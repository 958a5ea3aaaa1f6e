//! From a document to a plan, reporting every problem on the way.

use std::{
    collections::{BTreeSet, HashSet},
    mem,
    sync::Arc,
};

use indexmap::IndexMap;

use super::{
    AgentCall, ForEach, Group, Kind, Op, Plan, Problems, Retry, Schema, Step, Template,
    document::{self, Entry, Node, Value},
    expression::Expression,
    fields::Fields,
    order,
    problem::Span,
};
use crate::types::{Json, Limits, Name, check_name};

const PLAN_KEYS: &[&str] = &["name", "steps", "output", "description", "input_schema", "budget", "timeout"];
const KINDS: &[&str] = &["agent", "value", "steps"];
const STEP_KEYS: &[&str] = &[
    "agent",
    "value",
    "steps",
    "input",
    "output",
    "after",
    "when",
    "priority",
    "for_each",
    "concurrency",
    "budget",
    "retries",
    "backoff",
    "timeout",
    "output_schema",
];
const STEP_FIELDS: &[&str] = &["output", "status", "error"];

pub fn compile(text: &str, limits: &Limits) -> Result<Plan, Problems> {
    let mut problems = Problems::default();
    let Some(root) = document::read(text, limits, &mut problems) else { return Err(problems) };
    let mut compiler = Compiler {
        text,
        limits,
        problems,
        groups: Vec::new(),
        names: vec!["input", "task", "steps"],
        reads: BTreeSet::new(),
        place: "the plan's output".into(),
    };
    let plan = compiler.plan(&root);
    let mut problems = compiler.problems;
    problems.list.sort_by_key(|problem| problem.span.start);
    if problems.list.is_empty() { Ok(plan) } else { Err(problems) }
}

/// After a problem it goes on with a stand-in, which never runs.
pub(super) struct Compiler<'a> {
    text: &'a str,
    limits: &'a Limits,
    pub problems: Problems,
    /// The steps of each enclosing group, outermost first.
    groups: Vec<&'a IndexMap<String, Entry>>,
    /// What an expression may name here.
    names: Vec<&'static str>,
    /// The steps that the step being compiled has read so far.
    reads: BTreeSet<Name>,
    /// How messages name it.
    place: String,
}

impl<'a> Compiler<'a> {
    fn plan(&mut self, root: &'a Node) -> Plan {
        let fields = self.problems.fields(root, "a plan", PLAN_KEYS);
        let name = fields.get("name").and_then(|node| self.problems.name(node, "plan name"));
        let description = fields.get("description").and_then(|node| self.problems.text(node, "description"));
        let root = Op {
            budget: self.problems.budget(&fields),
            timeout: self.problems.duration(&fields, "timeout"),
            ..Kind::Group(self.group(&fields)).into()
        };
        Plan {
            name: name.unwrap_or_default(),
            description: description.unwrap_or_default().into(),
            text: Json::of(self.text),
            input_schema: self.schema(&fields, "input_schema"),
            root: Arc::new(root),
        }
    }

    fn group(&mut self, fields: &Fields<'a>) -> Group {
        let mut group = Group { steps: IndexMap::new(), output: None };
        let node = fields.get("steps");
        let span = node.map_or(&fields.span, |node| &node.span);
        let entries = match node.map(|node| &*node.value) {
            Some(Value::Map(entries)) if !entries.is_empty() => entries,
            _ => {
                self.problems.add(span, "steps must be a map from names to steps, with at least one");
                return group;
            }
        };
        if self.groups.len() >= self.limits.plan_depth {
            let found = format_args!("steps are nested {} deep", self.groups.len() + 1);
            self.problems.exceeded(span, Limits::exceeded(found, "plan_depth", self.limits.plan_depth));
            return group;
        }
        for (name, entry) in entries {
            if let Err(fault) = check_name("step name", name, &[]) {
                self.problems.add(&entry.key, fault.message);
            } else if self.is_step(name) {
                self.problems.advise(
                    &entry.key,
                    format!("step {name:?} shadows an outer step of that name"),
                    "rename one of the two",
                );
            }
        }
        self.groups.push(entries);
        for (name, entry) in entries {
            let mut step = self.step(name, entry);
            step.needs =
                step.reads.iter().filter_map(|name| Some(entries.get_index_of(name.as_str())? as u32)).collect();
            group.steps.insert(name.into(), step);
        }
        group.output = fields.get("output").map(|node| self.template(node));
        self.groups.pop();
        // What its steps read further out, the group as a whole must wait for.
        self.reads.retain(|name| !entries.contains_key(name.as_str()));
        self.link(&mut group, entries);
        group
    }

    fn link(&mut self, group: &mut Group, entries: &IndexMap<String, Entry>) {
        for slot in 0..group.steps.len() {
            for need in group.steps[slot].needs.clone() {
                group.steps[need as usize].dependents.push(slot as u32);
            }
        }
        let needs: Vec<&[u32]> = group.steps.values().map(|step| step.needs.as_slice()).collect();
        for cycle in order::cycles(&needs) {
            let names: Vec<&str> =
                cycle.iter().chain(&cycle[..1]).filter_map(|&slot| Some(entries.get_index(slot)?.0.as_str())).collect();
            let message = format!("these steps wait for each other in a cycle: {}", names.join(" → "));
            self.problems.advise(&entries[cycle[0]].key, message, "remove one of the reads or one `after`");
        }
    }

    fn step(&mut self, name: &str, entry: &'a Entry) -> Step {
        let outer_reads = mem::take(&mut self.reads);
        let outer_place = mem::replace(&mut self.place, format!("step {name:?}"));
        let mut fields = self.problems.fields(&entry.value, &self.place, STEP_KEYS);
        fields.span = entry.key.clone();
        for node in fields.get("after").map(Problems::several).unwrap_or_default() {
            if let Some(name) = self.problems.text(node, "after") {
                self.read_step(name, &node.span, "comes after ");
            }
        }
        let when = fields.get("when").map(|node| self.condition(node, "when"));
        let priority =
            fields.get("priority").and_then(|node| self.problems.keyword(node, "priority", &["low", "normal", "high"]));
        let op = Arc::new(self.for_each(&fields));
        let reads: Vec<Name> = mem::replace(&mut self.reads, outer_reads).into_iter().collect();
        self.reads.extend(reads.iter().cloned());
        self.place = outer_place;
        Step { op, when, priority, reads, needs: Vec::new(), dependents: Vec::new() }
    }

    fn for_each(&mut self, fields: &Fields<'a>) -> Op {
        let Some(node) = fields.get("for_each") else {
            self.refuse(fields, "concurrency", "for_each");
            return self.budgeted(fields);
        };
        let list = self.template(node);
        if list.constant().is_some_and(|list| list.as_list().is_none()) || list.is_text() {
            self.problems.advise(
                &node.span,
                "for_each must be a list, or one expression that gives a list",
                "write ${{ … }} round an expression",
            );
        }
        let body = Arc::new(self.seeing(&["item", "index"], |this| this.budgeted(fields)));
        Kind::ForEach(ForEach { list, concurrency: self.problems.count(fields, "concurrency", 1), body }).into()
    }

    fn budgeted(&mut self, fields: &Fields<'a>) -> Op {
        Op { budget: self.problems.budget(fields), ..self.tried(fields) }
    }

    fn tried(&mut self, fields: &Fields<'a>) -> Op {
        let retries = self.problems.count(fields, "retries", 0);
        let backoff = self.problems.duration(fields, "backoff").unwrap_or(AgentCall::BACKOFF);
        let mut op = Op {
            timeout: self.problems.duration(fields, "timeout"),
            output_schema: self.schema(fields, "output_schema"),
            ..self.kind(fields).into()
        };
        match (&mut op.kind, retries) {
            (Kind::Agent(call), _) => (call.retries, call.backoff) = (retries, backoff),
            (Kind::Value(_), _) | (_, None | Some(0)) => {}
            (_, Some(retries)) => {
                return Kind::Retry(Retry {
                    retries,
                    backoff,
                    body: Arc::new(op),
                    pause: Arc::new(Kind::Pause.into()),
                })
                .into();
            }
        }
        op
    }

    fn kind(&mut self, fields: &Fields<'a>) -> Kind {
        let mut kinds = KINDS.iter().filter_map(|&kind| Some((kind, fields.entry(kind)?)));
        let Some((kind, entry)) = kinds.next() else {
            self.problems.advise(
                &fields.span,
                format!("{} does nothing", self.place),
                &format!("give it one of: {}", KINDS.join(", ")),
            );
            // What it reads still matters to the other checks.
            return Kind::Value(self.input(fields));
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
        if matches!(kind, "value" | "steps") {
            self.refuse(fields, "input", "agent");
        }
        match kind {
            "agent" => Kind::Agent(self.call(&entry.value, fields)),
            "value" => Kind::Value(self.template(&entry.value)),
            _ => Kind::Group(self.group(fields)),
        }
    }

    fn call(&mut self, agent: &Node, fields: &Fields<'a>) -> AgentCall {
        let mut template = self.template(agent);
        if template.constant().is_some() || agent.word().is_none() {
            template = Template::Constant(Json::of(&self.problems.name(agent, "agent name")));
        }
        AgentCall { agent: template, input: self.input(fields), retries: None, backoff: AgentCall::BACKOFF }
    }

    fn input(&mut self, fields: &Fields<'a>) -> Template {
        fields.get("input").map_or_else(|| Template::Constant(Json::map([])), |node| self.template(node))
    }

    fn refuse(&mut self, fields: &Fields, key: &str, partner: &str) {
        if let Some(entry) = fields.entry(key) {
            self.problems.advise(
                &entry.key,
                format!("{key} means nothing in {}", self.place),
                &format!("it goes with {partner}"),
            );
        }
    }

    fn schema(&mut self, fields: &Fields, key: &str) -> Option<Arc<Schema>> {
        let node = fields.get(key)?;
        Schema::compile(&node.to_json())
            .map_err(|why| self.problems.add(&node.span, format!("{key} {why}")))
            .ok()
            .map(Arc::new)
    }

    fn seeing<T>(&mut self, names: &[&'static str], compile: impl FnOnce(&mut Self) -> T) -> T {
        self.names.extend(names);
        let result = compile(self);
        self.names.truncate(self.names.len() - names.len());
        result
    }

    fn condition(&mut self, node: &Node, key: &str) -> Template {
        let template = self.template(node);
        // Text would always count as true.
        if template.is_text() || template.constant().is_some_and(|json| json.as_str().is_some()) {
            self.problems.advise(
                &node.span,
                format!("{key} must be true, false or one expression"),
                "put the whole condition inside one ${{ … }}",
            );
        }
        template
    }

    fn template(&mut self, node: &Node) -> Template {
        Template::compile(node, &mut |text, span| match Expression::compile(text, self.limits.expression_fuel) {
            Ok(expression) => {
                self.check_reads(&expression, span);
                expression
            }
            Err(why) => {
                self.problems.add(span, format!("bad expression in {}: {why}", self.place));
                Expression::stand_in()
            }
        })
    }

    fn check_reads(&mut self, expression: &Expression, span: &Span) {
        let known: HashSet<&str> = self.names.iter().copied().collect();
        for name in expression.names().iter().filter(|name| !known.contains(name.as_str())) {
            let message = format!("{} reads {name:?}, which means nothing here", self.place);
            match name.as_str() {
                "item" | "index" => self.problems.advise(span, message, "it exists only under for_each"),
                _ if self.is_step(name) => {
                    self.problems.advise(span, message, &format!("did you mean steps.{name}.output?"))
                }
                _ => self.problems.unknown(span, message, name, self.names.iter().copied()),
            }
        }
        for (name, field) in expression.steps() {
            self.read_step(name, &self.narrow(span, &format!("steps.{name}")), "reads steps.");
            if let Some(field) = field.as_deref().filter(|field| !STEP_FIELDS.contains(field)) {
                let message = format!(
                    "a step has no field {field:?}; for a part of its output, write steps.{name}.output.{field}"
                );
                self.problems.unknown(span, message, field, STEP_FIELDS.iter().copied());
            }
        }
    }

    /// The first `text` in `span`, which may be a block of many lines.
    fn narrow(&self, span: &Span, text: &str) -> Span {
        let within = self.text.get(span.start..self.text.floor_char_boundary(span.end.min(span.start + 8192)));
        within
            .and_then(|source| source.find(text))
            .map_or(span.clone(), |at| span.start + at..span.start + at + text.len())
    }

    fn is_step(&self, name: &str) -> bool {
        self.groups.iter().any(|steps| steps.contains_key(name))
    }

    fn read_step(&mut self, name: &str, span: &Span, verb: &str) {
        if self.is_step(name) {
            self.reads.insert(name.into());
        } else {
            let known = self.groups.iter().flat_map(|steps| steps.keys().map(String::as_str));
            self.problems.unknown(span, format!("{} {verb}{name}, which does not exist", self.place), name, known);
        }
    }
}
