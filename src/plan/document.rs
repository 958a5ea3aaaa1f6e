//! YAML 1.2 with merge keys, as a tree that remembers where each part stood. It knows nothing of plans' keys.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    rc::Rc,
};

use granit_parser::{Event, Parser, ScalarKind};
use indexmap::IndexMap;

use super::problem::{Problems, Span};
use crate::types::{Json, Limits};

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
    let mut text = Cow::Borrowed(text);
    for _ in 0..MAX_REPAIRS {
        let error = match Builder::new(noun, limits, problems).build(&text) {
            Ok(root) => return root,
            Err(error) => error,
        };
        let at = text.floor_char_boundary(error.marker().byte_offset().unwrap_or(0));
        // The scanner reads ahead through `[[[…`, so it can meet its own bound before the builder sees any depth.
        if *error.kind() == granit_parser::ErrorKind::RecursionLimitExceeded {
            let fault =
                Limits::exceeded(format_args!("the {noun} is nested too deep"), "payload_depth", limits.payload_depth);
            problems.exceeded(&(at..at), fault);
            return None;
        }
        let Some(span) = expression_at(&text, at) else {
            problems.add(&(at..at), format!("this is not valid YAML: {}", error.info()));
            return None;
        };
        let message = "YAML cannot read this expression without quotes, as it is inside {…} or […] or contains \": \"";
        problems.advise(&span, message, &format!("put quotes round the value: '{}'", &text[span.clone()]));
        // Blank it out, so that the rest of the plan is still checked.
        text.to_mut().replace_range(span.clone(), &"x".repeat(span.len()));
    }
    None
}

/// The `${{ … }}` that covers byte `at`, on one line.
fn expression_at(text: &str, at: usize) -> Option<Span> {
    let line_start = text[..at].rfind('\n').map_or(0, |end| end + 1);
    let line = text[line_start..].lines().next()?;
    let start =
        line.match_indices("${{").map(|(start, _)| start).take_while(|&start| line_start + start <= at).last()?;
    let end = start + line[start..].find("}}")? + 2;
    (at <= line_start + end).then_some(line_start + start..line_start + end)
}

struct Builder<'a> {
    noun: &'a str,
    limits: &'a Limits,
    problems: &'a mut Problems,
    anchors: HashMap<usize, Node>,
    open: Vec<Open>,
    weight: usize,
}

struct Open {
    start: usize,
    anchor: usize,
    /// For a map, keys and values by turns.
    items: Vec<Node>,
}

impl<'a> Builder<'a> {
    fn new(noun: &'a str, limits: &'a Limits, problems: &'a mut Problems) -> Self {
        Self { noun, limits, problems, anchors: HashMap::new(), open: Vec::new(), weight: 0 }
    }

    fn build(mut self, text: &str) -> Result<Option<Node>, granit_parser::ScanError> {
        let mut root = None;
        for event in Parser::new_from_str(text) {
            let (event, span) = event?;
            let span = span.byte_range().unwrap_or_default();
            if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
                self.problems
                    .add(&span, format!("{}s have no YAML tags, so {} means nothing", self.noun, tag.original()));
            }
            let mut anchor = event.anchor_id().unwrap_or(0);
            let node = match event {
                Event::Scalar { value, style, tag, .. } => {
                    let quoted =
                        style.kind() != ScalarKind::Plain || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    let weight = value.len() + 1;
                    self.weight += weight;
                    let value =
                        Rc::new(if quoted { Value::Text(value.into()) } else { self.resolve(value.into(), &span) });
                    Some(Node { span: span.clone(), value, weight, depth: 0 })
                }
                Event::Alias { anchor_id, .. } => {
                    let Some(node) = self.anchors.get(&anchor_id) else {
                        self.problems.add(&span, "this alias is inside its own anchor");
                        return Ok(None);
                    };
                    self.weight += node.weight;
                    Some(Node { span: span.clone(), ..node.clone() })
                }
                Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                    self.open.push(Open { start: span.start, anchor, items: Vec::new() });
                    None
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.open.pop().map(|open| {
                    anchor = open.anchor;
                    self.close(open, matches!(event, Event::MappingEnd { .. }))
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
        Ok(root)
    }

    fn within_limits(&mut self, node: Option<&Node>, span: &Span) -> bool {
        let depth = self.open.len() + node.map_or(0, |node| node.depth);
        let fault = if depth > self.limits.payload_depth {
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
        self.problems.exceeded(span, fault);
        false
    }

    fn close(&mut self, open: Open, is_map: bool) -> Node {
        self.weight += 1;
        let weight = 1 + open.items.iter().map(|item| item.weight).sum::<usize>();
        let depth = 1 + open.items.iter().map(|item| item.depth).max().unwrap_or(0);
        let value = if is_map { Value::Map(self.pair_up(&open.items)) } else { Value::List(open.items) };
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
