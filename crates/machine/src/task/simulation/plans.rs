//! Random plans, with every kind of step under every key.

use std::collections::BTreeSet;

use rand::{RngExt, rngs::StdRng};
use serde_json::{Map, Value, json};

/// The stored plan that any of them may run.
pub const INNER: &str = r#"{"name": "inner", "steps": {"only": {"agent": "work", "input": "${{ input }}"}}}"#;

pub const KINDS: [&str; 13] = [
    "agent",
    "tool",
    "value",
    "steps",
    "plan",
    "approval",
    "question",
    "wait",
    "sleep",
    "vote",
    "debate",
    "supervise",
    "blackboard",
];

pub struct Generated {
    pub text: String,
    /// Each step at the top, with all that it rests on, itself included.
    pub reach: Vec<(String, BTreeSet<String>)>,
}

struct Author<'a> {
    dice: &'a mut StdRng,
    steps: usize,
}

/// With `first`, the plan's first step is of that kind.
pub fn generate(dice: &mut StdRng, first: Option<&str>) -> Generated {
    let mut author = Author { dice, steps: 0 };
    let (steps, reach) = author.group(0, first);
    let mut plan = json!({"name": "random", "steps": steps, "max_hops": 3});
    author.maybe(&mut plan, 0.3, "budget", json!({"tokens": 400, "calls": 6}));
    author.maybe(&mut plan, 0.1, "timeout", json!("2h"));
    Generated { text: plan.to_string(), reach }
}

impl Author<'_> {
    fn maybe(&mut self, object: &mut Value, chance: f64, key: &str, value: Value) {
        if self.dice.random_bool(chance) {
            object[key] = value;
        }
    }

    fn one_of(&mut self, choices: Value) -> Value {
        choices[self.dice.random_range(0..choices.as_array().unwrap().len())].clone()
    }

    fn group(&mut self, depth: usize, first: Option<&str>) -> (Value, Vec<(String, BTreeSet<String>)>) {
        let (mut steps, mut reach) = (Map::new(), Vec::<(String, BTreeSet<String>)>::new());
        for place in 0..self.dice.random_range(1..=if depth == 0 { 4 } else { 2 }) {
            self.steps += 1;
            let name = format!("步{}_", self.steps);
            let needs: Vec<_> = reach.iter().filter(|_| self.dice.random_bool(0.4)).cloned().collect();
            let names: Vec<&str> = needs.iter().map(|(name, _)| name.as_str()).collect();
            steps.insert(name.clone(), self.step(depth, first.filter(|_| place == 0), &names));
            reach.push((name.clone(), needs.into_iter().flat_map(|(_, rests)| rests).chain([name]).collect()));
        }
        (steps.into(), reach)
    }

    fn step(&mut self, depth: usize, kind: Option<&str>, needs: &[&str]) -> Value {
        let any = if self.dice.random_bool(0.4) { "agent" } else { KINDS[self.dice.random_range(0..KINDS.len())] };
        let kind = kind.unwrap_or(if any == "steps" && depth > 1 { "agent" } else { any });
        let reads: Vec<_> = needs.iter().map(|name| format!("${{{{ steps.{name}.output }}}}")).collect();
        let input = json!({"exact": "${{ input.exact }}", "reads": reads});
        let mut step = match kind {
            "agent" => json!({"agent": "work", "input": input}),
            "tool" => json!({"tool": "refund", "input": input}),
            "value" => json!({"value": input}),
            "steps" => json!({"steps": self.group(depth + 1, None).0, "after": needs}),
            "plan" => json!({"plan": "inner", "input": input}),
            "approval" => json!({"approval": "May it?", "input": input}),
            "question" => json!({"question": "Which?", "input": input}),
            "wait" => json!({"wait": "go", "after": needs}),
            "sleep" => return json!({"sleep": "1h", "after": needs}),
            "vote" => json!({"vote": {"agents": ["voter", "voter", "voter"], "judge": "tiebreaker"}, "input": input}),
            "debate" => {
                json!({"debate": {"agents": ["work", "work"], "judge": "judge", "max_rounds": 2}, "input": input})
            }
            "supervise" => json!({"supervise": {"agent": "boss", "allow": ["work"], "max_rounds": 3}, "input": input}),
            _ => {
                json!({"blackboard": {"agents": [{"agent": "scribe"}, {"agent": "scribe"}], "max_turns": 4}, "input": input})
            }
        };
        if kind == "agent" {
            self.maybe(&mut step, 0.2, "cache", json!("1h"));
        }
        if !matches!(kind, "tool" | "value" | "approval" | "question" | "wait") {
            let grounded =
                self.one_of(json!(["mark", "strict", {"judge": "checker"}, {"mode": "strict", "judge": "checker"}]));
            self.maybe(&mut step, 0.25, "grounded", grounded);
        }
        let remedy = self.one_of(json!(["continue", "ask", {"value": 7}, [{"agent": "work"}, "continue"]]));
        self.maybe(&mut step, 0.3, "on_failure", remedy);
        let (when, retries) = (self.one_of(json!([true, false])), self.one_of(json!([0, 1, 3])));
        self.maybe(&mut step, 0.1, "when", when);
        self.maybe(&mut step, 0.3, "retries", retries);
        self.maybe(&mut step, 0.15, "timeout", json!("1m"));
        self.maybe(&mut step, 0.15, "budget", json!({"tokens": 150}));
        self.maybe(&mut step, 0.1, "priority", json!("high"));
        let until = self.one_of(json!(["${{ round > 1 }}", false]));
        self.maybe(&mut step, 0.12, "repeat", json!({"until": until, "max": 2}));
        self.maybe(&mut step, 0.12, "review", json!({"agent": "critic"}));
        self.maybe(&mut step, 0.03, "finish", json!({"output": "early"}));
        let items = self.one_of(json!([[], [1], [1, 2, 3]]));
        self.maybe(&mut step, 0.15, "for_each", items);
        if step.get("for_each").is_some() {
            self.maybe(&mut step, 0.5, "concurrency", json!(2));
        }
        step
    }
}
