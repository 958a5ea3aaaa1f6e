//! From a document to a plan, reporting every problem on the way.

mod conversation;
mod expressions;
mod header;
mod kinds;
mod nest;
mod patterns;
mod reads;
mod tool;
mod triggers;
mod uses;

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use indexmap::IndexMap;
use ripieno_core::{Json, Limits, Name, check_name};

use super::{
    Group, Header, Kind, Op, Plan, Problems, Purpose, Schema, Step, Supervise,
    document::{self, Entry, Node, Value},
    fields::Fields,
    keys::{self, Key},
    order,
    schema::Slip,
    typos::likely_meant,
};

/// Bounds the search for misspelt agents in a huge plan.
const MAX_COMPARED_NAMES: usize = 300;

/// A new plan of a user's.
pub fn compile(text: &str, limits: &Limits) -> Result<Plan, Problems> {
    compile_for(Purpose::Admit, text, limits, None)
}

/// As `compile`, with warnings too for names that are close to one of the `connected` agents.
pub fn check(text: &str, limits: &Limits, connected: &[Name]) -> Result<Plan, Problems> {
    compile_with(Purpose::Admit, text, limits, None, connected)
}

/// `author` is the step whose supervisor wrote the plan, which may use only what that step allows.
pub fn compile_for(
    purpose: Purpose,
    text: &str,
    limits: &Limits,
    author: Option<&Supervise>,
) -> Result<Plan, Problems> {
    compile_with(purpose, text, limits, author, &[])
}

fn compile_with(
    purpose: Purpose,
    text: &str,
    limits: &Limits,
    author: Option<&Supervise>,
    connected: &[Name],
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
        names: vec!["input", "task", "steps", "memory", "conversation"],
        reads: BTreeSet::new(),
        place: "the plan's output".into(),
        uses: BTreeSet::new(),
        tools: BTreeSet::new(),
        supervisor_models: BTreeSet::new(),
        reads_task_state: false,
        knowledge: BTreeSet::new(),
        mentions: Vec::new(),
    };
    let plan = compiler.plan(&root);
    if purpose == Purpose::Admit {
        compiler.check_mentions(connected);
        reads::check_reads(text, &root, &mut compiler.problems);
    }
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
    tools: BTreeSet<Name>,
    supervisor_models: BTreeSet<Name>,
    /// An expression has read `memory`, `task` or `conversation` since this was last cleared.
    reads_task_state: bool,
    knowledge: BTreeSet<(Name, Name)>,
    /// Every place that names an agent.
    mentions: Vec<Node>,
}

impl<'a> Compiler<'a> {
    fn plan(&mut self, root: &'a Node) -> Plan {
        let fields = self.problems.fields(root, "a plan", &keys::names(keys::PLAN));
        let name = fields.get("name").and_then(|node| self.problems.name(node, "plan name"));
        let description = fields.get("description").and_then(|node| self.problems.text(node, "description"));
        self.header = Arc::new(self.header(&fields));
        let mut group = self.group(&fields);
        self.add_summary_step(&fields, &mut group);
        let root = Op {
            budget: self.problems.budget(&fields),
            timeout: self.problems.duration(&fields, "timeout"),
            ..Kind::Group(Group { header: Some(self.header.clone()), ..group }).into()
        };
        Plan {
            name: name.unwrap_or_default(),
            description: description.unwrap_or_default().into(),
            text: Json::of(self.text),
            header: self.header.clone(),
            root: Arc::new(root),
            uses: mem::take(&mut self.uses),
            tools: mem::take(&mut self.tools),
            supervisor_models: mem::take(&mut self.supervisor_models),
            knowledge: mem::take(&mut self.knowledge),
            triggers: self.triggers(&fields),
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
                let message = "steps must be a map from names to steps, with at least one";
                match node {
                    Some(node) => document::report_not_a_map(node, message, &mut self.problems),
                    None if fields.is_map => self.problems.add(span, message),
                    None => {}
                }
                return group;
            }
        };
        if self.groups.len() >= self.limits.plan_depth {
            let found = format_args!("steps are nested {} deep", self.groups.len() + 1);
            self.problems.exceeded(span, Limits::exceeded(found, "plan_depth", self.limits.plan_depth));
            return group;
        }
        for (name, entry) in entries {
            if let Err(error) = check_name("step name", name, &[]) {
                self.problems.add(&entry.key, error.message);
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

    /// Warns of each unknown agent whose name is close to a known one. A worker may still connect under it.
    fn check_mentions(&mut self, connected: &[Name]) {
        let known: BTreeSet<&str> = self.header.agents.keys().chain(connected).map(Name::as_str).collect();
        let mut nearest = HashMap::new();
        for node in &self.mentions {
            let Some(name) = node.word().filter(|name| !known.contains(name)) else { continue };
            if nearest.len() >= MAX_COMPARED_NAMES && !nearest.contains_key(name) {
                continue;
            }
            let candidates = known.iter().copied().take(MAX_COMPARED_NAMES);
            if let Some(meant) = nearest.entry(name).or_insert_with(|| likely_meant(name, candidates)) {
                let message = format!("no agent is named {name:?}, so this waits until a worker serves it");
                self.problems.warn(&node.span, message, || Some(format!("did you mean {meant:?}?")));
            }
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
        let source = node.to_json();
        let mut report = |slip: Slip, is_new: bool| {
            let found = node.locate(&slip.pointer);
            let span = found.map_or(&node.span, |(key, value)| if slip.is_key { key } else { &value.span });
            let (message, suggestion) = (format!("in {key}: {}", slip.cause), || slip.suggestion);
            match (slip.is_error, is_new) {
                (false, _) => self.problems.warn(span, message, suggestion),
                (true, true) => self.problems.on_admission(|problems| problems.suggest(span, message, suggestion)),
                (true, false) => self.problems.suggest(
                    span,
                    format!("{key} is not a usable JSON Schema: {}", slip.cause),
                    suggestion,
                ),
            }
        };
        let slips = Schema::slips(&source);
        let is_explained = slips.iter().any(|slip| slip.is_error);
        let schema = Schema::build(&source);
        let is_usable = schema.is_ok();
        slips.into_iter().for_each(|slip| report(slip, is_usable));
        match schema {
            Ok(schema) => Some(Arc::new(schema)),
            Err(_) if is_explained => None,
            Err(slip) => {
                report(slip, false);
                None
            }
        }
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
        if node.is_none() && fields.is_map {
            self.problems.add(&fields.span, format!("{owner} needs the key {key:?}"));
        }
        node
    }
}
