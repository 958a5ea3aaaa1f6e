//! YAML 1.2 with merge keys, as a tree that remembers where each part stood. It knows nothing of plans' keys.

mod pitfalls;
mod syntax;

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap, HashSet},
    rc::Rc,
};

use granit_parser::{Event, Parser, ScalarKind};
use indexmap::IndexMap;
use ripieno_core::{Json, Limits};

use self::{
    pitfalls::{Plain, Role},
    syntax::Mistake,
};
use super::problem::{Problems, Purpose, Span};

/// Each costs another pass over the text.
const MAX_REPAIRS: usize = 20;

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Span,
    pub value: Rc<Value>,
    /// The text that it stands for once aliases are expanded, roughly.
    weight: usize,
    depth: usize,
}

#[derive(Debug)]
pub enum Value {
    Text(String),
    /// Null, a boolean or a number, with how it was written.
    Atom(Json, String),
    List(Vec<Node>),
    Map(IndexMap<String, Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Span,
    pub value: Node,
}

impl Node {
    /// One that no YAML stands behind.
    pub fn new(span: &Span, value: Value) -> Self {
        Self { span: span.clone(), value: Rc::new(value), weight: 0, depth: 0 }
    }

    /// A scalar as it was written.
    pub fn word(&self) -> Option<&str> {
        match &*self.value {
            Value::Text(text) | Value::Atom(_, text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&*self.value, Value::Atom(json, _) if json.is_null())
    }

    pub fn entries(&self) -> Option<&IndexMap<String, Entry>> {
        if let Value::Map(entries) = &*self.value { Some(entries) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        Some(&self.entries()?.get(key)?.value)
    }

    /// The node that a JSON pointer names.
    pub fn at(&self, pointer: &str) -> Option<&Node> {
        self.locate(pointer).map(|(_, node)| node)
    }

    /// As `at`, with the span of its key, or its own if it has none.
    pub fn locate(&self, pointer: &str) -> Option<(&Span, &Node)> {
        let mut keys = pointer.split('/');
        keys.next().filter(|root| root.is_empty())?;
        keys.try_fold((&self.span, self), |(_, node), key| match &*node.value {
            Value::List(items) => items.get(key.parse::<usize>().ok()?).map(|item| (&item.span, item)),
            Value::Map(entries) => {
                entries.get(&key.replace("~1", "/").replace("~0", "~")).map(|entry| (&entry.key, &entry.value))
            }
            _ => None,
        })
    }

    /// As data: expressions in it are only text.
    pub fn to_json(&self) -> Json {
        match &*self.value {
            Value::Text(text) => Json::of(text),
            Value::Atom(json, _) => json.clone(),
            Value::List(items) => Json::list(&items.iter().map(Node::to_json).collect::<Vec<_>>()),
            Value::Map(entries) => {
                let values: Vec<Json> = entries.values().map(|entry| entry.value.to_json()).collect();
                Json::map(entries.keys().map(String::as_str).zip(&values))
            }
        }
    }
}

/// `None` if the text has no tree. There may be problems either way.
pub fn read(text: &str, limits: &Limits, problems: &mut Problems) -> Option<Node> {
    read_as("plan", text, limits, problems)
}

/// `noun` is what messages call the text.
pub fn read_as(noun: &str, text: &str, limits: &Limits, problems: &mut Problems) -> Option<Node> {
    if text.len() > limits.plan_bytes {
        let found = format_args!("the {noun} is {} bytes", text.len());
        problems.exceeded(&(0..0), Limits::exceeded(found, "plan_bytes", limits.plan_bytes));
        return None;
    }
    // JSON has none of YAML's pitfalls.
    let is_json = || serde_json::from_str::<serde::de::IgnoredAny>(text.trim_start_matches('\u{feff}')).is_ok();
    let is_checked = problems.purpose() == Purpose::Admit && !is_json();
    let mut text = Cow::Borrowed(text);
    for _ in 0..MAX_REPAIRS {
        let error = match Builder::new(noun, &text, limits, problems, is_checked).build() {
            Ok(root) => return root,
            Err(error) => error,
        };
        let at = text.floor_char_boundary(error.marker().byte_offset().unwrap_or(0));
        // The scanner reads ahead through `[[[…`, so it can meet its own bound before the builder sees any depth.
        if *error.kind() == granit_parser::ErrorKind::RecursionLimitExceeded {
            let error =
                Limits::exceeded(format_args!("the {noun} is nested too deep"), "payload_depth", limits.payload_depth);
            problems.exceeded(&(at..at), error);
            return None;
        }
        let Mistake { span, cause, advice, can_blank } = syntax::diagnose(&text, at, &error);
        problems
            .suggest(&span, format!("this is not valid YAML: {cause}"), || Some(advice).filter(|it| !it.is_empty()));
        if !can_blank {
            return None;
        }
        // So that the rest of the plan is still checked.
        text.to_mut().replace_range(span.clone(), &"x".repeat(span.len()));
    }
    None
}

/// For a node that should be a map. If it is text that was meant as one, the message names the slip.
pub fn report_not_a_map(node: &Node, message: &str, problems: &mut Problems) {
    let word = node.word().unwrap_or_default();
    match syntax::mistyped_entry(word, node.span.start) {
        Some(Mistake { span, cause, advice, .. }) => {
            let span = if word.len() == node.span.len() { &span } else { &node.span };
            problems.advise(span, format!("{cause}, so this is text; {message}"), &advice);
        }
        None => problems.add(&node.span, message),
    }
}

struct Builder<'a> {
    noun: &'a str,
    text: &'a str,
    limits: &'a Limits,
    problems: &'a mut Problems,
    anchors: HashMap<usize, Node>,
    open: Vec<Open>,
    weight: usize,
    /// Kept apart until the whole text has parsed. `None` if they are not looked for.
    pitfalls: Option<Problems>,
    /// A stray space has changed the tree, so that checking it would only report what follows from that.
    is_garbled: bool,
    /// Where each plain text starts whose anchor no alias has named yet.
    unused_anchors: BTreeMap<usize, usize>,
}

struct Open {
    start: usize,
    is_map: bool,
    anchor: usize,
    /// For a map, keys and values by turns.
    items: Vec<Node>,
}

impl<'a> Builder<'a> {
    fn new(noun: &'a str, text: &'a str, limits: &'a Limits, problems: &'a mut Problems, is_checked: bool) -> Self {
        Self {
            noun,
            text,
            limits,
            problems,
            anchors: HashMap::new(),
            open: Vec::new(),
            weight: 0,
            pitfalls: is_checked.then(Problems::default),
            is_garbled: false,
            unused_anchors: BTreeMap::new(),
        }
    }

    fn build(mut self) -> Result<Option<Node>, granit_parser::ScanError> {
        let mut root = None;
        for event in Parser::new_from_str(self.text) {
            let (event, span) = event?;
            let span = span.byte_range().unwrap_or_default();
            if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
                let message = format!("{}s have no YAML tags, so {} means nothing", self.noun, tag.original());
                self.problems.advise(&span, message, "text that starts with ! needs quotes");
            }
            let mut anchor = event.anchor_id().unwrap_or(0);
            let node = match event {
                Event::Scalar { value, style, tag, .. } => {
                    let quoted =
                        style.kind() != ScalarKind::Plain || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    // The parser gives a value that was left out as `~`.
                    let is_absent = !quoted && value == "~" && self.text.get(span.clone()) != Some("~");
                    let value = if is_absent && self.role() != Role::Key { "".into() } else { value };
                    let weight = value.len() + 1;
                    self.weight += weight;
                    let value =
                        Rc::new(if quoted { Value::Text(value.into()) } else { self.resolve(value.into(), &span) });
                    let node = Node { span: span.clone(), value, weight, depth: 0 };
                    self.check_scalar(&node, style.kind(), anchor);
                    Some(node)
                }
                Event::Alias { anchor_id, .. } => {
                    let Some(node) = self.anchors.get(&anchor_id) else {
                        self.problems.add(&span, "this alias is inside its own anchor");
                        return Ok(None);
                    };
                    self.weight += node.weight;
                    self.unused_anchors.remove(&anchor_id);
                    Some(Node { span: span.clone(), ..node.clone() })
                }
                Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                    let is_map = matches!(event, Event::MappingStart { .. });
                    self.open.push(Open { start: span.start, is_map, anchor, items: Vec::new() });
                    None
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.open.pop().map(|open| {
                    anchor = open.anchor;
                    self.close(open)
                }),
                _ => None,
            };
            if !self.within_limits(node.as_ref(), &span) {
                return Ok(None);
            }
            let Some(node) = node else { continue };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            match self.open.last_mut() {
                Some(parent) => parent.items.push(node),
                None if node.is_null() => {}
                None if root.is_some() => self
                    .problems
                    .add(&node.span, format!("a second YAML document starts here, and a {} is one", self.noun)),
                None => root = Some(node),
            }
        }
        if root.is_none() {
            self.problems.add(&(0..0), format!("the {} is empty", self.noun));
        }
        if let Some(mut found) = self.pitfalls {
            for &start in self.unused_anchors.values() {
                pitfalls::check_unused_anchor(self.text, start, &mut found);
            }
            if let Some(root) = &root {
                pitfalls::check_data(root, false, &mut found);
            }
            self.problems.absorb(found);
        }
        Ok(root.filter(|_| !self.is_garbled))
    }

    /// Of the next node to be added.
    fn role(&self) -> Role {
        match self.open.last() {
            Some(Open { is_map: true, items, .. }) if items.len() % 2 == 0 => Role::Key,
            Some(Open { is_map: true, .. }) => Role::Value,
            _ => Role::Item,
        }
    }

    fn check_scalar(&mut self, node: &Node, kind: ScalarKind, anchor: usize) {
        let role = self.role();
        let (Some(found), Some(value)) = (&mut self.pitfalls, node.word()) else { return };
        if kind == ScalarKind::DoubleQuoted {
            let written = self.text.get(node.span.clone()).unwrap_or_default();
            pitfalls::check_double_quoted(written, value, &node.span, found);
        } else if kind == ScalarKind::Plain {
            let is_text = matches!(*node.value, Value::Text(_));
            let plain = Plain { source: self.text, span: &node.span, value, is_text, role };
            plain.check(found);
            if let Some(Mistake { span, cause, advice, .. }) = plain.stray_space() {
                found.advise(&span, cause, &advice);
                self.is_garbled = true;
            }
            if anchor != 0 && is_text {
                self.unused_anchors.insert(anchor, node.span.start);
            }
        }
    }

    /// Checks what is inside `{…}` or `[…]`, and drops the entries that are reported as errors.
    fn check_flow(&mut self, open: &mut Open) {
        let is_flow =
            self.text.get(open.start..).is_some_and(|rest| rest.starts_with(['{', '['])) && self.role() != Role::Key;
        let Some(found) = self.pitfalls.as_mut().filter(|_| is_flow) else { return };
        pitfalls::check_commas(self.text, &open.items, open.is_map, found);
        if open.is_map {
            let pairs = open.items.as_chunks::<2>().0.iter();
            let sound = pairs.filter(|[key, value]| !pitfalls::lacks_colon(self.text, key, value, found));
            open.items = sound.flatten().cloned().collect();
        }
    }

    fn within_limits(&mut self, node: Option<&Node>, span: &Span) -> bool {
        let depth = self.open.len() + node.map_or(0, |node| node.depth);
        let error = if depth > self.limits.payload_depth {
            Limits::exceeded(
                format_args!("the {} is nested {depth} deep", self.noun),
                "payload_depth",
                self.limits.payload_depth,
            )
        } else if self.weight / 4 > self.limits.plan_bytes {
            Limits::exceeded(
                format_args!("the {}'s YAML aliases expand to more than four times its allowed size", self.noun),
                "plan_bytes",
                self.limits.plan_bytes,
            )
        } else {
            return true;
        };
        self.problems.exceeded(span, error);
        false
    }

    fn close(&mut self, mut open: Open) -> Node {
        self.check_flow(&mut open);
        self.weight += 1;
        let weight = 1 + open.items.iter().map(|item| item.weight).sum::<usize>();
        let depth = 1 + open.items.iter().map(|item| item.depth).max().unwrap_or(0);
        let value = if open.is_map { Value::Map(self.pair_up(&open.items)) } else { Value::List(open.items) };
        Node { span: open.start..open.start, value: Rc::new(value), weight, depth }
    }

    fn pair_up(&mut self, items: &[Node]) -> IndexMap<String, Entry> {
        let mut entries = IndexMap::new();
        let mut own = HashSet::new();
        for [key, value] in items.as_chunks().0 {
            match key.word() {
                None => self.problems.advise(&key.span, "a key must be text", "for an expression, write ${{ … }}"),
                Some("<<") if key.span.len() == 2 => {
                    let sources =
                        if let Value::List(sources) = &*value.value { sources } else { std::slice::from_ref(value) };
                    for source in sources {
                        let Value::Map(merged) = &*source.value else {
                            self.problems.add(&source.span, "<< merges only maps");
                            continue;
                        };
                        for (name, entry) in merged {
                            entries.entry(name.clone()).or_insert_with(|| entry.clone());
                        }
                    }
                }
                Some(name) if !own.insert(name) => {
                    self.problems.advise(
                        &key.span,
                        format!("duplicate key {name:?}"),
                        "rename or remove one of the two",
                    );
                }
                Some(name) => {
                    _ = entries.insert(name.to_owned(), Entry { key: key.span.clone(), value: value.clone() })
                }
            }
        }
        entries
    }

    /// The core schema of YAML 1.2. A number that is already JSON keeps its digits.
    fn resolve(&mut self, word: String, span: &Span) -> Value {
        let digits = word.strip_prefix(['-', '+']).unwrap_or(&word);
        let radix =
            |prefix, radix| word.strip_prefix(prefix).and_then(|digits| u128::from_str_radix(digits, radix).ok());
        let json = match word.as_str() {
            "" | "~" | "null" | "Null" | "NULL" => Some(Json::null()),
            "true" | "True" | "TRUE" => Some(Json::of(&true)),
            "false" | "False" | "FALSE" => Some(Json::of(&false)),
            _ if matches!(digits, ".inf" | ".Inf" | ".INF" | ".nan" | ".NaN" | ".NAN") => {
                self.problems.advise(span, format!("JSON has no number {word}"), "put quotes round it if it is text");
                None
            }
            _ if digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') => (Json::parse(word.clone()).ok())
                .or_else(|| radix("0x", 16).or_else(|| radix("0o", 8)).map(|number| Json::of(&number)))
                .or_else(|| word.parse::<i128>().ok().map(|number| Json::of(&number)))
                .or_else(|| {
                    word.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| Json::of(&number))
                }),
            _ => None,
        };
        match json {
            Some(json) => Value::Atom(json, word),
            None => Value::Text(word),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ripieno_core::Limits;

    use crate::{Purpose, check, compile_for};

    #[test]
    fn a_task_still_loads_a_plan_that_is_refused_as_a_new_one() {
        for keys in [
            "value: Order #${{ input.id }}",
            "value: {a, b}",
            "value: 1\u{a0}",
            "value: 1\n    output_schema: {tpye: string}",
        ] {
            let text = format!("steps:\n  a:\n    {keys}\n");
            let compiles = |purpose| compile_for(purpose, &text, &Limits::default(), None).is_ok();
            assert!(compiles(Purpose::Load) && !compiles(Purpose::Admit), "{keys}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..ripieno_core::seeded!() })]
        #[test]
        fn no_text_panics_and_whatever_is_admitted_loads(pieces in prop::collection::vec(prop::sample::select(&[
            "a", "你", ":", ": ", "：", "，", ",", " ", "\u{a0}", "\u{feff}", "\t", "\n", "\r", "\n      ", "- ", " #", "{", "}", "[", "]",
            "\"", "'", "”", "${{", "}}", "input.a", "&a ", "*a", "|", "010", "\\", "!!str ",
        ][..]), 0..10)) {
            for text in [pieces.concat(), format!("steps:\n  a:\n    value: {}", pieces.concat())] {
                match check(&text, &Limits::default(), &[]) {
                    Ok(_) => prop_assert!(compile_for(Purpose::Load, &text, &Limits::default(), None).is_ok()),
                    Err(problems) => prop_assert!(!problems.list.is_empty()),
                }
            }
        }
    }
}
