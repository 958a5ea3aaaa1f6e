//! Warns of an expression that reads a field which the plan's own schemas and steps do not list.

use std::collections::HashSet;

use indexmap::IndexMap;
use minijinja::machinery::{Token, tokenize};
use ripieno_core::shorten;

use crate::{
    Problems,
    document::{Entry, Node, Value},
    expression::{Expression, SYNTAX},
    problem::{Span, alternatives, narrow},
    typos::likely_meant,
};

/// These bound the work on a huge plan. What lies past them gets no warning.
const MAX_PATHS: usize = 10_000;
const MAX_MISSES: usize = 100;
const MAX_BRANCHES: usize = 64;
const MAX_NAMES: usize = 1000;

/// What the plan says of a value's fields.
#[derive(Clone, Copy)]
enum Shape<'a> {
    Schema {
        node: &'a Node,
        root: &'a Node,
    },
    /// The list that a step with `for_each` gives.
    Elements(&'a Node),
    /// The value is written out in the plan.
    Written(&'a Node),
    /// The outputs of a group's steps, by name.
    Steps(&'a IndexMap<String, Entry>),
    Fixed(&'static [&'static str]),
}

enum Lookup<'a> {
    /// `None` if nothing is known of the field's value, or of whether it exists.
    Found(Option<Shape<'a>>),
    /// With the fields that there are.
    Missing(Vec<&'a str>),
}

/// One access of a path such as `input.rows[0].cost`. `None` is an element of a list.
type Access = Option<String>;

/// A key of the plan's own, in any letter case.
fn setting<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    node.entries()?
        .iter()
        .take(MAX_BRANCHES)
        .find(|(name, _)| name.eq_ignore_ascii_case(key))
        .map(|(_, entry)| &entry.value)
}

/// A schema and all that it combines. `None` if that cannot be told.
fn branches<'a>(node: &'a Node, root: &'a Node) -> Option<Vec<&'a Node>> {
    let (mut all, mut next) = (vec![node], 0);
    while let Some(&schema) = all.get(next) {
        if let Some(reference) = schema.get("$ref") {
            all.push(root.at(reference.word()?.strip_prefix('#')?)?);
        }
        let inner = ["allOf", "anyOf", "oneOf", "then", "else"].into_iter().filter_map(|keyword| schema.get(keyword));
        all.extend(inner.flat_map(Problems::several).take(MAX_BRANCHES));
        if all.len() > MAX_BRANCHES {
            return None;
        }
        next += 1;
    }
    Some(all)
}

fn schema_field<'a>(node: &'a Node, root: &'a Node, access: &Access) -> Lookup<'a> {
    let all = branches(node, root).unwrap_or_default();
    let each = |keyword: &'static str| all.iter().filter_map(move |&schema| schema.get(keyword));
    let only = |found: Vec<&'a Node>| {
        Lookup::Found(if let [node] = found[..] { Some(Shape::Schema { node, root }) } else { None })
    };
    let Some(key) = access else {
        return only(each("items").filter(|_| each("prefixItems").next().is_none()).collect());
    };
    let found: Vec<_> = each("properties").filter_map(|properties| properties.get(key)).collect();
    let is_open = each("additionalProperties").any(|more| more.word() != Some("false"))
        || each("patternProperties").chain(each("dependentSchemas")).next().is_some();
    if !found.is_empty() || is_open {
        return only(found);
    }
    let mut listed: Vec<&str> = each("properties")
        .filter_map(Node::entries)
        .flat_map(IndexMap::keys)
        .map(String::as_str)
        .take(MAX_NAMES)
        .collect();
    let lists_all = !listed.is_empty();
    for name in each("required").flat_map(Problems::several).filter_map(Node::word).take(MAX_BRANCHES) {
        if !listed.contains(&name) {
            listed.push(name);
        }
    }
    // `required` alone says nothing of the optional fields.
    if listed.contains(&key.as_str()) || !(lists_all || likely_meant(key, listed.iter().copied()).is_some()) {
        return Lookup::Found(None);
    }
    Lookup::Missing(listed)
}

pub fn check_reads(text: &str, plan: &Node, problems: &mut Problems) {
    let mut checker = Checker { text, plan, problems, groups: Vec::new(), item: None, paths: 0, misses: 0 };
    checker.group(plan);
}

struct Checker<'a, 'p> {
    text: &'a str,
    plan: &'a Node,
    problems: &'p mut Problems,
    /// The steps of each enclosing group, outermost first.
    groups: Vec<&'a IndexMap<String, Entry>>,
    /// An element of the nearest `for_each`.
    item: Option<Shape<'a>>,
    paths: usize,
    misses: usize,
}

impl<'a> Checker<'a, '_> {
    /// A plan, or a step that has steps.
    fn group(&mut self, owner: &'a Node) {
        let Some(steps) = setting(owner, "steps").and_then(Node::entries) else { return };
        self.groups.push(steps);
        steps.values().for_each(|entry| self.step(&entry.value));
        if let Some(output) = setting(owner, "output") {
            self.visit(output, None);
        }
        self.groups.pop();
    }

    fn step(&mut self, step: &'a Node) {
        let outer_item = self.item;
        let item = setting(step, "for_each").map_or(outer_item, |list| self.element_of(list));
        for (key, entry) in step.entries().into_iter().flatten() {
            let key = key.to_ascii_lowercase();
            self.item = if matches!(key.as_str(), "when" | "finish" | "for_each") { outer_item } else { item };
            match key.as_str() {
                "steps" => self.group(step),
                "output" | "output_schema" => {}
                "finish" => self.visit(&entry.value, self.output_of(step)),
                "repeat" | "on_failure" => self.visit(&entry.value, self.work_of(step)),
                _ => self.visit(&entry.value, None),
            }
        }
        self.item = outer_item;
    }

    fn element_of(&self, list: &'a Node) -> Option<Shape<'a>> {
        let [path] = &paths(list.word()?)[..] else { return None };
        let is_lone = list.word()?.trim().strip_prefix("${{")?.strip_suffix("}}")?.trim() == path.written;
        let (start, accesses) = self.start(path, None).filter(|_| is_lone)?;
        accesses.iter().chain([&None]).try_fold(start, |shape, access| match self.field(shape, access) {
            Lookup::Found(shape) => shape,
            Lookup::Missing(_) => None,
        })
    }

    fn output_of(&self, step: &'a Node) -> Option<Shape<'a>> {
        if setting(step, "for_each").is_some() { Some(Shape::Elements(step)) } else { self.remedied(step) }
    }

    /// A remedy is held only to the step's own schema.
    fn remedied(&self, step: &'a Node) -> Option<Shape<'a>> {
        let is_plain = |remedy: &Node| remedy.word().is_some_and(|word| !word.eq_ignore_ascii_case("ask"));
        let keeps_shape =
            setting(step, "on_failure").is_none_or(|remedies| Problems::several(remedies).iter().all(is_plain));
        self.work_of(step).filter(|_| keeps_shape || setting(step, "output_schema").is_some())
    }

    /// The output of a step's kind, for one element.
    fn work_of(&self, step: &'a Node) -> Option<Shape<'a>> {
        let get = |key| setting(step, key);
        let declared = || setting(setting(self.plan, "agents")?.get(get("agent")?.word()?)?, "output_schema");
        let schema = |node: &'a Node| Shape::Schema { node, root: node };
        let fixed: [(&str, &'static [&'static str]); 3] = [
            ("approval", &["approved", "comment", "value"]),
            ("vote", &["winner", "tally", "ballots"]),
            ("debate", &["verdict", "converged", "rounds", "transcript"]),
        ];
        let fixed = fixed.into_iter().find(|&(kind, _)| get(kind).is_some()).map(|(_, fields)| Shape::Fixed(fields));
        let written = || get("value").or_else(|| get("output")).map(Shape::Written);
        let by_schema = || match (get("output_schema"), declared()) {
            // Each may list fields that the other does not.
            (Some(_), Some(_)) => None,
            (own, declared) => own.or(declared).map(schema),
        };
        fixed.or_else(by_schema).or_else(written).or_else(|| get("steps")?.entries().map(Shape::Steps))
    }

    fn field(&self, shape: Shape<'a>, access: &Access) -> Lookup<'a> {
        let among = |entries: &'a IndexMap<String, Entry>, key: &str, inner: &dyn Fn(&'a Node) -> Option<Shape<'a>>| {
            match entries.get(key) {
                Some(entry) => Lookup::Found(inner(&entry.value)),
                None => Lookup::Missing(entries.keys().map(String::as_str).take(MAX_NAMES).collect()),
            }
        };
        match (shape, access.as_deref()) {
            (Shape::Schema { node, root }, _) => schema_field(node, root, access),
            (Shape::Elements(step), None) => Lookup::Found(self.remedied(step)),
            (Shape::Elements(_), Some(_)) => Lookup::Missing(Vec::new()),
            (Shape::Written(node), Some(key)) => node
                .entries()
                .map_or(Lookup::Found(None), |entries| among(entries, key, &|node| Some(Shape::Written(node)))),
            (Shape::Steps(steps), Some(key)) => among(steps, key, &|step| self.output_of(step)),
            (Shape::Fixed(fields), Some(key)) if !fields.contains(&key) => Lookup::Missing(fields.to_vec()),
            _ => Lookup::Found(None),
        }
    }

    /// The shape that a path starts from, and the accesses after it.
    fn start<'t>(&self, path: &'t Path, output: Option<Shape<'a>>) -> Option<(Shape<'a>, &'t [Access])> {
        match (path.root.as_str(), &path.accesses[..]) {
            ("input", rest) => {
                setting(self.plan, "input_schema").map(|node| (Shape::Schema { node, root: node }, rest))
            }
            ("item", rest) => Some((self.item?, rest)),
            ("output", rest) => Some((output?, rest)),
            ("steps", [Some(name), Some(field), rest @ ..]) if field == "output" => {
                let step = self.groups.iter().rev().find_map(|steps| steps.get(name))?;
                Some((self.output_of(&step.value)?, rest))
            }
            _ => None,
        }
    }

    fn visit(&mut self, node: &'a Node, output: Option<Shape<'a>>) {
        match &*node.value {
            Value::Text(text) if Expression::occurs_in(text) => {
                for path in paths(text) {
                    self.paths += 1;
                    if self.paths <= MAX_PATHS && self.misses < MAX_MISSES {
                        self.follow(&path, output, &node.span);
                    }
                }
            }
            Value::Text(_) | Value::Atom(..) => {}
            Value::List(items) => items.iter().for_each(|item| self.visit(item, output)),
            Value::Map(entries) => entries.values().for_each(|entry| self.visit(&entry.value, output)),
        }
    }

    fn follow(&mut self, path: &Path, output: Option<Shape<'a>>, span: &Span) {
        let Some((mut shape, accesses)) = self.start(path, output) else { return };
        for access in accesses {
            let listed = match self.field(shape, access) {
                Lookup::Found(Some(inner)) => {
                    shape = inner;
                    continue;
                }
                Lookup::Found(None) => return,
                Lookup::Missing(listed) => listed,
            };
            let key = access.as_deref().unwrap_or_default();
            let why = match shape {
                Shape::Schema { .. } => "the schema does not list the field",
                Shape::Elements(_) => "a step with for_each gives a list, which has no field",
                _ => "the output has no field",
            };
            let message = format!("this reads {}, but {why} {key:?}", shorten(&path.written, 200));
            self.misses += 1;
            let span = narrow(self.text, span, &path.written);
            return self.problems.warn(&span, message, || alternatives(key, listed.iter().copied()));
        }
    }
}

/// A name and the constant accesses that follow it.
struct Path {
    root: String,
    accesses: Vec<Access>,
    written: String,
}

fn paths(source: &str) -> Vec<Path> {
    let lexed: Vec<_> = tokenize(source, false, SYNTAX.clone()).map_while(Result::ok).collect();
    let (tokens, spans): (Vec<_>, Vec<_>) = lexed.into_iter().unzip();
    let mut bound = HashSet::new();
    let (mut paths, mut is_binding) = (Vec::new(), false);
    for (at, token) in tokens.iter().enumerate() {
        let before = at.checked_sub(1).map(|before| &tokens[before]);
        let root = match (before, token) {
            (Some(Token::BlockStart), Token::Ident("for" | "set" | "with")) => {
                is_binding = true;
                continue;
            }
            (_, Token::Ident("in") | Token::Assign | Token::BlockEnd) => {
                is_binding = false;
                continue;
            }
            (Some(Token::Dot | Token::Pipe), _) => continue,
            (_, Token::Ident(name)) if is_binding => {
                bound.insert(*name);
                continue;
            }
            (_, Token::Ident(name)) if !bound.contains(name) => *name,
            _ => continue,
        };
        let (mut accesses, mut last) = (Vec::new(), at);
        loop {
            let (access, length) = match &tokens[last + 1..] {
                // A method, such as `.get(…)`.
                [Token::Dot, Token::Ident(_), Token::ParenOpen, ..] => break,
                [Token::Dot, Token::Ident(key), ..] => (Some((*key).to_owned()), 2),
                [Token::BracketOpen, Token::Str(key), Token::BracketClose, ..] => (Some((*key).to_owned()), 3),
                [Token::BracketOpen, Token::Int(_) | Token::Ident("index"), Token::BracketClose, ..] => (None, 3),
                _ => break,
            };
            accesses.push(access);
            last += length;
        }
        let written = source.get(spans[at].start_offset as usize..spans[last].end_offset as usize).unwrap_or_default();
        paths.push(Path { root: root.into(), accesses, written: written.into() });
    }
    paths
}
