//! Changes one field of a prompt agent in a plan's text, and leaves every other byte as the author wrote it.

use std::ops::Range;

use ripieno_core::{Json, Limits};
use serde_json::Value as Data;

use crate::{
    Example, Problems,
    document::{self, Entry, Node, Value},
};

pub enum AgentEdit {
    Model(String),
    Prompt(String),
    /// They go before those that it has.
    AddExamples(Vec<Example>),
}

/// A stretch of the text, and what takes its place.
type Splice = (Range<usize>, String);

/// An agent's map in a plan's text.
struct Place<'a> {
    text: &'a str,
    agent: &'a Node,
    /// Of its keys. `None` if it is written inside `{…}`.
    column: Option<usize>,
}

/// `None` if the field cannot be changed alone, as when other parts of the plan share it through a YAML anchor.
pub fn edit_agent(text: &str, name: &str, edit: &AgentEdit) -> Option<String> {
    let root = read(text)?;
    let (agents_key, agents) = field(&root, "agents")?;
    let agent = agents.value.get(name)?;
    let key = match edit {
        AgentEdit::Model(_) => "model",
        AgentEdit::Prompt(_) => "prompt",
        AgentEdit::AddExamples(_) => "examples",
    };
    let (key, old) = field(agent, key).map_or((key, None), |(key, entry)| (key, Some(entry)));
    let value = match edit {
        AgentEdit::Model(text) | AgentEdit::Prompt(text) => Json::of(text),
        AgentEdit::AddExamples(examples) => {
            let kept = old.map(|entry| Problems::several(&entry.value)).unwrap_or_default().iter().map(Node::to_json);
            Json::list(&Vec::from_iter(examples.iter().map(Json::of).chain(kept)))
        }
    };
    let mut wanted = data(&root.to_json())?;
    wanted[agents_key][name][key] = data(&value)?;

    let place = Place::new(text, agent);
    // One that came through a merge key stands elsewhere, and is overridden here.
    let splices = match (old.filter(|entry| entry.key.start >= agent.span.start), edit) {
        (Some(entry), AgentEdit::AddExamples(examples)) => Vec::from_iter(place.prepend(&entry.value, examples)),
        (Some(entry), _) => place.replace(entry, &value)?,
        (None, _) => place.insert(key, &value),
    };
    // YAML has too many forms to foresee, so a text counts only if it reads back as what was meant.
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let spliced =
        |(range, new): Splice| [&text[..range.start], &new.replace('\n', line_end), &text[range.end..]].concat();
    splices
        .into_iter()
        .map(spliced)
        .find(|text| read(text).and_then(|root| data(&root.to_json())).as_ref() == Some(&wanted))
}

fn read(text: &str) -> Option<Node> {
    let mut problems = Problems::default();
    document::read(text, &Limits::default(), &mut problems).filter(|_| problems.list.is_empty())
}

/// For comparing, whatever the order of keys.
fn data(json: &Json) -> Option<Data> {
    serde_json::from_str(json.text()).ok()
}

/// With its key as it is written, in any letter case.
fn field<'n>(map: &'n Node, name: &str) -> Option<(&'n str, &'n Entry)> {
    map.entries()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(key, entry)| (key.as_str(), entry))
}

fn column(text: &str, at: usize) -> usize {
    at - text[..at].rfind('\n').map_or(0, |end| end + 1)
}

/// An example as an item of a block list, from its dash on.
fn item(example: &Json, column: usize) -> String {
    let fields = example.fields().map(|(key, value)| format!("{key}: {}", value.text().replace(['\n', '\r'], "")));
    format!("- {}", Vec::from_iter(fields).join(&format!("\n{}", " ".repeat(column + 2))))
}

impl<'a> Place<'a> {
    fn new(text: &'a str, agent: &'a Node) -> Self {
        let keys = agent.entries().into_iter().flatten().map(|(_, entry)| entry.key.start);
        let first = keys.filter(|&start| start >= agent.span.start).min().unwrap_or(agent.span.start);
        Self { text, agent, column: (!text[agent.span.start..].starts_with('{')).then(|| column(text, first)) }
    }

    /// The ways to write a value after its key's colon, the most readable first. `comment` ends the key's line.
    fn forms(&self, value: &Json, comment: &str) -> Vec<String> {
        let mut forms = Vec::new();
        let is_word = |text: &&str| text.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c));
        forms.extend(value.as_str().filter(is_word).map(|word| format!(" {word}{comment}")));
        if let Some(column) = self.column {
            let margin = " ".repeat(column + 2);
            let below = |line: &str| if line.is_empty() { "\n".into() } else { format!("\n{margin}{line}") };
            forms.push(match value.as_str() {
                Some(text) => format!(" |-{comment}{}", String::from_iter(text.split('\n').map(below))),
                None => value.elements().map(|example| below(&item(&example, column + 2))).collect(),
            });
        }
        forms.push(format!(" {}{comment}", value.text().replace(['\n', '\r'], "")));
        forms
    }

    /// For a text.
    fn replace(&self, entry: &Entry, value: &Json) -> Option<Vec<Splice>> {
        let start = entry.key.end + self.text[entry.key.end..].find(':')? + 1;
        let end = self.text[..entry.value.span.end].trim_end().len().max(start);
        let rest_of_line = |from: usize| self.text[from..].split(['\r', '\n']).next().unwrap_or_default();
        let (first_line, after) = (rest_of_line(start), rest_of_line(end));
        let (comment, end) = if first_line.trim_start().starts_with(['|', '>']) {
            (first_line.trim_start().trim_start_matches(|c: char| !c.is_whitespace()), end + after.len())
        } else if self.column.is_some() {
            (after, end + after.len())
        } else {
            ("", end)
        };
        Some(self.forms(value, comment).into_iter().map(|form| (start..end, form)).collect())
    }

    fn insert(&self, key: &str, value: &Json) -> Vec<Splice> {
        let forms = self.forms(value, "").into_iter();
        let Some(column) = self.column else {
            let (at, json) = (self.agent.span.start + 1, value.text().replace(['\n', '\r'], ""));
            return vec![(at..at, format!("\"{key}\": {json}, "))];
        };
        let end = self.end_of_block(column);
        forms.map(|form| (end..end, format!("\n{}{key}:{form}", " ".repeat(column)))).collect()
    }

    /// The end of the agent's last line. Comments after it may be about what follows.
    fn end_of_block(&self, column: usize) -> usize {
        let (mut at, mut end) = (self.agent.span.start, None);
        for line in self.text[at..].split_inclusive('\n') {
            let content = line.trim_start();
            let indent = line.len() - content.len();
            if end.is_none() || !content.is_empty() && (!content.starts_with('#') || indent > column) {
                if end.is_some() && indent < column {
                    break;
                }
                end = Some(at + line.trim_end_matches(['\r', '\n']).len());
            }
            at += line.len();
        }
        end.unwrap_or(at)
    }

    fn prepend(&self, list: &Node, examples: &[Example]) -> Option<Splice> {
        let Value::List(items) = &*list.value else { return None };
        let (start, examples) = (list.span.start, examples.iter().map(Json::of));
        if self.text[start..].starts_with('[') {
            let new = Vec::from_iter(examples.map(|example| example.text().replace(['\n', '\r'], ""))).join(", ");
            return Some((start + 1..start + 1, if items.is_empty() { new } else { new + ", " }));
        }
        let dash = self.text[..items.first()?.span.start].rfind('-')?;
        let column = column(self.text, dash);
        Some((
            dash..dash,
            examples.map(|example| format!("{}\n{}", item(&example, column), " ".repeat(column))).collect(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PLAN: &str = "\
# 问答
agents:
  a:
    Model: 'big'   # for now
    prompt: >  # folded
      Answer
      # briefly.

  # the second
  b: {model: big}
  c:
    model: big
    examples:
    - input: 1  # mine
      output: 2
steps: {x: {agent: a}}
";

    fn example() -> AgentEdit {
        AgentEdit::AddExamples(vec![Example { input: Json::of("问\n"), output: Json::of(&[1]) }])
    }

    #[test]
    fn comments_and_layout_stay() {
        let (model, prompt) = (AgentEdit::Model("small".into()), AgentEdit::Prompt("One.\n\nTwo: #2".into()));
        for (agent, edit, old, new) in [
            ("a", &model, "'big'   #", "small   #"),
            ("a", &prompt, ">  # folded\n      Answer\n      # briefly.", "|-  # folded\n      One.\n\n      Two: #2"),
            ("a", &example(), "briefly.\n", "briefly.\n    examples:\n      - input: \"问\\n\"\n        output: [1]\n"),
            ("b", &model, "{model: big}", "{model: small}"),
            ("b", &prompt, "{model: big}", r#"{"prompt": "One.\n\nTwo: #2", model: big}"#),
            ("c", &prompt, "output: 2\n", "output: 2\n    prompt: |-\n      One.\n\n      Two: #2\n"),
            ("c", &example(), "- input: 1", "- input: \"问\\n\"\n      output: [1]\n    - input: 1"),
        ] {
            for ending in ["\n", "\r\n"] {
                let edited = edit_agent(&PLAN.replace('\n', ending), agent, edit);
                assert_eq!(edited, Some(PLAN.replacen(old, new, 1).replace('\n', ending)));
            }
        }
    }

    #[test]
    fn what_an_anchor_shares_is_overridden_where_it_is_merged_and_left_alone_where_it_is_defined() {
        let text = "agents:\n  a: &base\n    model: big\n  b:\n    <<: *base\n  c: *base\n";
        let edit = |agent| edit_agent(text, agent, &AgentEdit::Model("small".into()));
        assert_eq!(edit("b"), Some(text.replace("<<: *base\n", "<<: *base\n    model: small\n")));
        assert_eq!([edit("a"), edit("c")], [None, None]);
    }

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn any_prompt_can_be_written(prompt in "([a你 #:\"'|\\\\\t\n-]|true){1,12}", agent in "[abc]") {
            let edited = edit_agent(PLAN, &agent, &AgentEdit::Prompt(prompt.clone())).unwrap();
            prop_assert_eq!(&crate::compile(&edited, &Limits::default()).unwrap().header.agents[agent.as_str()].prompt, &prompt);
            prop_assert!(["# 问答", "# for now", "# folded", "# the second", "# mine"].iter().all(|it| edited.contains(it)));
        }
    }
}
