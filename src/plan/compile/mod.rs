//! From a document to a plan, reporting every problem on the way.

mod expressions;
mod header;
mod kinds;
mod nest;
mod patterns;
mod uses;

use std::{collections::BTreeSet, mem, sync::Arc};

use indexmap::IndexMap;

use super::{
    Group, Header, Kind, Op, Plan, Problems, Purpose, Schema, Step, Supervise,
    document::{self, Entry, Node, Value},
    fields::Fields,
    keys::{self, Key},
    order,
};
use crate::types::{Json, Limits, Name, check_name};

/// A new plan of a user's.
pub fn compile(text: &str, limits: &Limits) -> Result<Plan, Problems> {
    compile_for(Purpose::Admit, text, limits, None)
}

/// `author` is the step whose supervisor wrote the plan, which may use only what that step allows.
pub fn compile_for(
    purpose: Purpose,
    text: &str,
    limits: &Limits,
    author: Option<&Supervise>,
) -> Result<Plan, Problems> {
    let limits = &if purpose == Purpose::Load { limits.for_accepted_plans() } else { limits.clone() };
    let mut problems = Problems::new(purpose);
    let Some(root) = document::read(text, limits, &mut problems) else { return Err(problems) };
    let mut compiler = Compiler {
        text,
        limits,
        author,
        problems,
        header: Arc::default(),
        groups: Vec::new(),
        names: vec!["input", "task", "steps", "memory"],
        reads: BTreeSet::new(),
        place: "the plan's output".into(),
        uses: BTreeSet::new(),
        supervisor_models: BTreeSet::new(),
        reads_task_state: false,
        knowledge: BTreeSet::new(),
    };
    let plan = compiler.plan(&root);
    let mut problems = compiler.problems;
    problems.sort();
    if problems.list.is_empty() { Ok(Plan { warnings: problems.warnings, ..plan }) } else { Err(problems) }
}

/// After a problem it goes on with a stand-in, which never runs.
struct Compiler<'a> {
    text: &'a str,
    limits: &'a Limits,
    author: Option<&'a Supervise>,
    problems: Problems,
    header: Arc<Header>,
    /// The steps of each enclosing group, outermost first.
    groups: Vec<&'a IndexMap<String, Entry>>,
    /// What an expression may name here.
    names: Vec<&'static str>,
    /// The steps that the step being compiled has read so far.
    reads: BTreeSet<Name>,
    /// How messages name it.
    place: String,
    uses: BTreeSet<Name>,
    supervisor_models: BTreeSet<Name>,
    /// An expression has read `memory` or `task` since this was last cleared.
    reads_task_state: bool,
    knowledge: BTreeSet<(Name, Name)>,
}

impl<'a> Compiler<'a> {
    fn plan(&mut self, root: &'a Node) -> Plan {
        let fields = self.problems.fields(root, "a plan", &keys::names(keys::PLAN));
        let name = fields.get("name").and_then(|node| self.problems.name(node, "plan name"));
        let description = fields.get("description").and_then(|node| self.problems.text(node, "description"));
        self.header = Arc::new(self.header(&fields));
        let root = Op {
            budget: self.problems.budget(&fields),
            timeout: self.problems.duration(&fields, "timeout"),
            ..Kind::Group(Group { header: Some(self.header.clone()), ..self.group(&fields) }).into()
        };
        Plan {
            name: name.unwrap_or_default(),
            description: description.unwrap_or_default().into(),
            text: Json::of(self.text),
            header: self.header.clone(),
            root: Arc::new(root),
            uses: mem::take(&mut self.uses),
            supervisor_models: mem::take(&mut self.supervisor_models),
            knowledge: mem::take(&mut self.knowledge),
            warnings: Vec::new(),
        }
    }

    fn group(&mut self, fields: &Fields<'a>) -> Group {
        let mut group = Group::default();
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
        group.output_uses = uses::of_output(fields);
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
        let mut fields =
            self.problems.fields(&entry.value, &self.place, &[keys::KINDS, keys::STEP].map(keys::names).concat());
        fields.span = entry.key.clone();
        for node in fields.get("after").map(Problems::several).unwrap_or_default() {
            if let Some(name) = self.problems.text(node, "after") {
                self.read_step(name, &node.span, "comes after ");
            }
        }
        let when = self.condition(&fields, "when");
        let priority =
            fields.get("priority").and_then(|node| self.problems.keyword(node, "priority", keys::PRIORITIES));
        let op = Arc::new(self.nest(&fields));
        let reads: Vec<Name> = mem::replace(&mut self.reads, outer_reads).into_iter().collect();
        self.reads.extend(reads.iter().cloned());
        self.place = outer_place;
        Step {
            op,
            when,
            priority,
            reads,
            needs: Vec::new(),
            dependents: Vec::new(),
            kind: uses::kind(&fields),
            uses: uses::of_step(&fields),
        }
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

    /// The map under a key of a step, such as `vote`.
    fn settings(&mut self, fields: &Fields<'a>, key: &str, known: &[Key]) -> Option<Fields<'a>> {
        let entry = fields.entry(key)?;
        let mut settings = self.problems.fields(&entry.value, key, &keys::names(known));
        settings.span = entry.key.clone();
        Some(settings)
    }

    fn required<'n>(&mut self, fields: &Fields<'n>, key: &str, owner: &str) -> Option<&'n Node> {
        let node = fields.get(key);
        if node.is_none() {
            self.problems.add(&fields.span, format!("{owner} needs the key {key:?}"));
        }
        node
    }
}
