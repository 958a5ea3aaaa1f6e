//! Suites of cases for `ripieno eval`, which are written in the YAML and the expressions of plans. It runs nothing.

mod assertion;
mod ignored;
mod lines;
mod tolerance;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ripieno_core::{Json, Limits, Name, check_name};

pub use self::{assertion::Assertion, ignored::Ignored, tolerance::Tolerance};
use super::{
    Problem, Problems, Schema,
    document::{self, Node, Value},
    fields::Fields,
};

const SUITE_KEYS: &[&str] = &[
    "plan",
    "cases",
    "assert",
    "agent",
    "tolerance",
    "repeat",
    "concurrency",
    "timeout",
    "min_pass_rate",
    "max_drift",
    "tools",
    "real_tools",
    "isolated",
    "judge",
    "ignore",
];
const CASE_KEYS: &[&str] = &["name", "input", "expect", "assert", "tolerance", "status", "data", "tools"];

#[derive(Default)]
pub struct Suite {
    /// It is more than a list of cases.
    pub has_settings: bool,
    pub target: Option<Target>,
    pub repeat: Option<u32>,
    pub concurrency: Option<u32>,
    pub timeout: Option<Duration>,
    pub min_pass_rate: Option<f64>,
    pub max_drift: Option<f64>,
    /// It says `isolated: false`.
    pub is_live: bool,
    pub real_tools: Vec<Name>,
    /// These are for every case.
    pub stand_ins: StandIns,
    pub tolerance: Option<Tolerance>,
    pub assertions: Vec<Assertion>,
    pub judge: Option<Judge>,
    pub ignored: Ignored,
    pub cases: Vec<SuiteEntry>,
    pub warnings: Vec<Problem>,
}

/// The result that stands in for each call of a tool, by the tool's name.
pub type StandIns = BTreeMap<Name, Json>;

/// Reads each output, and answers as the critic of a `review` does.
pub struct Judge {
    pub by: JudgedBy,
    /// Null if there is none.
    pub checklist: Json,
    pub answer: Arc<Schema>,
}

pub enum JudgedBy {
    Agent(Name),
    Model(Name),
}

pub enum Target {
    /// A file, or the name of a stored plan.
    Plan(String),
    Agent(Name),
}

pub enum SuiteEntry {
    Case(Box<Case>),
    /// The path of more cases.
    File(String),
}

pub struct Case {
    /// May be empty.
    pub name: String,
    pub input: Json,
    pub expect: Option<Json>,
    /// Whatever its assertions need.
    pub data: Option<Json>,
    pub must_fail: bool,
    /// They win over the suite's.
    pub stand_ins: StandIns,
    pub tolerance: Option<Tolerance>,
    pub assertions: Vec<Assertion>,
}

#[derive(PartialEq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
enum Status {
    Succeeded,
    Failed,
}

impl Suite {
    /// YAML or JSON: a suite, or only a list of cases.
    pub fn read(text: &str) -> Result<Self, Problems> {
        // It is the user's own file, so only what aliases may expand to needs a bound.
        let limits = Limits { plan_bytes: text.len().max(16 << 20), ..Limits::default() };
        let mut problems = Problems::default();
        let suite = document::read_as("suite", text, &limits, &mut problems).map(|root| match &*root.value {
            Value::List(_) => Self { cases: problems.entries(&root), ..Self::default() },
            _ => problems.suite(&root),
        });
        problems.unless_any(suite.unwrap_or_default())
    }

    /// JSON Lines: a case a line.
    pub fn read_lines(text: &str) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let cases = lines::read(text, &mut problems).iter().map(|line| problems.case(line)).collect();
        problems.unless_any(Self { cases, ..Self::default() })
    }
}

/// A number from 0 to 1, or a percentage.
pub fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = tolerance::percentage(text).or_else(|| text.trim().parse().ok());
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("write a number from 0 to 1, or a percentage such as 90%")
}

impl Problems {
    fn unless_any(mut self, suite: Suite) -> Result<Suite, Problems> {
        self.sort();
        if self.list.is_empty() { Ok(Suite { warnings: self.warnings, ..suite }) } else { Err(self) }
    }

    fn suite(&mut self, root: &Node) -> Suite {
        let fields = self.fields(root, "a suite", SUITE_KEYS);
        let plan = fields.get("plan").and_then(|node| self.text(node, "plan")).map(|plan| Target::Plan(plan.into()));
        let agent = fields.get("agent").and_then(|node| self.name(node, "agent name")).map(Target::Agent);
        if let Some(entry) = fields.entry("agent").filter(|_| plan.is_some()) {
            self.advise(&entry.key, "a suite runs a plan or an agent, not both", "remove one of the two");
        }
        Suite {
            has_settings: true,
            target: plan.or(agent),
            repeat: self.count(&fields, "repeat", 1),
            concurrency: self.count(&fields, "concurrency", 1),
            timeout: self.duration(&fields, "timeout"),
            min_pass_rate: self.parsed(&fields, "min_pass_rate", parse_share),
            max_drift: self.parsed(&fields, "max_drift", parse_share),
            is_live: self.flag(&fields, "isolated") == Some(false),
            real_tools: self.names(&fields, "real_tools", "tool name", &['-', '.', '*', '/']),
            stand_ins: self.stand_ins(&fields),
            tolerance: self.parsed(&fields, "tolerance", str::parse),
            assertions: self.assertions(&fields),
            judge: fields.get("judge").and_then(|node| self.judge(node)),
            ignored: self.ignored(&fields),
            cases: fields.get("cases").map(|cases| self.entries(cases)).unwrap_or_default(),
            warnings: Vec::new(),
        }
    }

    fn entries(&mut self, node: &Node) -> Vec<SuiteEntry> {
        let entry = |node: &Node| match &*node.value {
            Value::Text(path) => SuiteEntry::File(path.clone()),
            _ => self.case(node),
        };
        Self::several(node).iter().map(entry).collect()
    }

    fn case(&mut self, node: &Node) -> SuiteEntry {
        let fields = self.fields(node, "a case", CASE_KEYS);
        let status = fields.get("status").and_then(|node| self.keyword(node, "status", &["succeeded", "failed"]));
        let must_fail = status == Some(Status::Failed);
        if let Some(entry) = fields.entry("expect").filter(|_| must_fail) {
            self.advise(&entry.key, "a task that fails has no output to expect", "assert on task.error instead");
        }
        SuiteEntry::Case(Box::new(Case {
            name: fields.get("name").and_then(|node| self.text(node, "name")).unwrap_or_default().into(),
            input: fields.get("input").map_or_else(|| Json::map([]), Node::to_json),
            expect: fields.get("expect").map(Node::to_json),
            data: fields.get("data").map(Node::to_json),
            must_fail,
            stand_ins: self.stand_ins(&fields),
            tolerance: self.parsed(&fields, "tolerance", str::parse),
            assertions: self.assertions(&fields),
        }))
    }

    fn judge(&mut self, node: &Node) -> Option<Judge> {
        let fields = self.fields(node, "a judge", &["agent", "checklist", "model"]);
        let (checklist, answer) = self.checklist(fields.get("checklist"));
        let by = match (fields.get("agent"), fields.get("model"), checklist.is_null()) {
            (Some(agent), None, _) => JudgedBy::Agent(self.name(agent, "agent name")?),
            (None, Some(model), false) => JudgedBy::Model(self.text(model, "model")?.into()),
            _ if !fields.is_map => return None,
            _ => {
                self.add(&fields.span, "a judge has either an `agent`, or a `model` and a `checklist`");
                return None;
            }
        };
        Some(Judge { by, checklist, answer })
    }

    fn ignored(&mut self, fields: &Fields) -> Ignored {
        let mut ignored = Ignored::default();
        for node in fields.get("ignore").map(Self::several).unwrap_or_default() {
            if let Err(form) = ignored.add(node.word().unwrap_or_default()) {
                self.advise(&node.span, format!("cannot ignore {}", node.to_json().text()), form);
            }
        }
        ignored
    }

    fn stand_ins(&mut self, fields: &Fields) -> StandIns {
        let Some(node) = fields.get("tools") else { return StandIns::new() };
        let results = node.to_json();
        if !results.is_object() {
            let advice = "to let tools run, list them under real_tools";
            self.advise(&node.span, "tools must be a map from a tool's name to its result", advice);
        }
        let mut stand_ins = StandIns::new();
        for (name, result) in results.fields() {
            match check_name("tool name", &name, &['-', '.', '/']) {
                Ok(name) => _ = stand_ins.insert(name, result),
                Err(error) => self.add(&node.span, error.message),
            }
        }
        stand_ins
    }

    fn assertions(&mut self, fields: &Fields) -> Vec<Assertion> {
        let nodes = fields.get("assert").map(Self::several).unwrap_or_default();
        nodes.iter().filter_map(|node| Assertion::compile(node, self)).collect()
    }

    fn parsed<T>(&mut self, fields: &Fields, key: &str, parse: fn(&str) -> Result<T, &'static str>) -> Option<T> {
        let node = fields.get(key)?;
        let parsed = parse(node.word().unwrap_or_default());
        parsed.map_err(|form| self.advise(&node.span, format!("{key} cannot be {}", node.to_json().text()), form)).ok()
    }
}
