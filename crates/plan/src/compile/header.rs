//! The keys of a plan that hold for all of its steps.

use std::sync::Arc;

use ripieno_core::{Json, Layer, Name, check_name};

use super::Compiler;
use crate::{
    Example, Header, Problems, PromptAgent,
    document::{Entry, Node, Value, report_not_a_map},
    expression::Expression,
    fields::Fields,
    keys,
};

impl<'a> Compiler<'a> {
    pub(super) fn header(&mut self, fields: &Fields<'a>) -> Header {
        let mut header = Header {
            input_schema: self.schema(fields, "input_schema"),
            max_hops: self.problems.count(fields, "max_hops", 0),
            is_written: self.author.is_some(),
            conversation: self.conversation(fields),
            ..Header::default()
        };
        if let Some(node) = fields.get("max_hops").filter(|_| header.max_hops > Some(Header::HOPS_CEILING)) {
            self.problems.add(&node.span, format!("max_hops can be at most {}", Header::HOPS_CEILING));
        }
        self.memory(fields, &mut header);
        match fields.get("agents").map(|node| (node, &*node.value)) {
            None => {}
            Some((_, Value::Map(entries))) => {
                header.agents = entries
                    .iter()
                    .map(|(name, entry)| (name.into(), Arc::new(self.prompt_agent(name, entry))))
                    .collect();
                entries.iter().for_each(|(name, entry)| self.confine_role(name, entry, &header));
            }
            Some((node, _)) => {
                report_not_a_map(node, "agents must be a map from names to prompt agents", &mut self.problems)
            }
        }
        if let Some(entry) = fields.entry("memory").filter(|_| header.is_written) {
            self.problems.add(&entry.key, "a supervisor's plan cannot declare memory");
        }
        header
    }

    fn memory(&mut self, fields: &Fields<'a>, header: &mut Header) {
        let Some(memory) = self.settings(fields, "memory", keys::MEMORY) else { return };
        for layer in Layer::ALL {
            let known = if layer == Layer::Knowledge { keys::KNOWLEDGE } else { keys::LAYER };
            let Some(rules) = self.settings(&memory, layer.into(), known) else { continue };
            if layer == Layer::Knowledge {
                header.space =
                    self.required(&rules, "space", "knowledge").and_then(|node| self.problems.name(node, "space name"));
            }
            if !layer.is_open_to_all() || rules.get("writers").is_some() {
                header.writers.insert(layer, self.agent_names(&rules, "writers"));
            }
        }
    }

    fn prompt_agent(&mut self, name: &str, entry: &'a Entry) -> PromptAgent {
        if let Err(error) = check_name("agent name", name, &['-']) {
            self.problems.add(&entry.key, error.message);
        }
        let what = format!("agent {name:?}");
        let mut fields = self.problems.fields(&entry.value, &what, &keys::names(keys::AGENT));
        fields.span = entry.key.clone();
        let model = self.required(&fields, "model", &what).and_then(|node| self.problems.text(node, "model"));
        let [prompt, description] = ["prompt", "description"]
            .map(|key| fields.get(key).and_then(|node| self.problems.text(node, key)).unwrap_or_default());
        if let Some(node) = fields.get("prompt").filter(|_| Expression::occurs_in(prompt)) {
            let advice = "give the agent its values in the step's input";
            self.problems.advise(&node.span, "a prompt is plain text, and has no expressions", advice);
        }
        let temperature = fields.get("temperature").and_then(|node| {
            let number = node.word().and_then(|word| word.parse::<f64>().ok()).filter(|n| n.is_finite() && *n >= 0.0);
            if number.is_none() {
                self.problems.add(&node.span, "temperature must be a number, 0 or more");
            }
            number
        });
        let summarize = fields.get("summarize").and_then(|node| {
            if fields.get("context_tokens").is_none() {
                let advice = "add context_tokens, beyond which old turns are summarised";
                self.problems.advise(&node.span, "summarize does nothing without context_tokens", advice);
            }
            self.problems.text(node, "summarize").map(Name::from)
        });
        let mut agent = PromptAgent {
            summarize,
            description: description.into(),
            model: model.unwrap_or_default().into(),
            prompt: prompt.into(),
            temperature,
            max_tokens: self.problems.count(&fields, "max_tokens", 1),
            input_schema: self.schema(&fields, "input_schema"),
            output_schema: self.schema(&fields, "output_schema"),
            tools: self.problems.names(&fields, "tools", "tool name", &['-', '.', '*', '/']),
            delegates: self.agent_names(&fields, "delegates"),
            max_turns: self.problems.count(&fields, "max_turns", 1),
            context_tokens: self.problems.count(&fields, "context_tokens", 1),
            options: fields.get("options").and_then(|node| self.options(node)),
            examples: Vec::new(),
        };
        let examples = fields.get("examples").map(Problems::several).unwrap_or_default();
        agent.examples = examples.iter().filter_map(|node| self.example(node, &agent)).collect();
        agent
    }

    /// It is data, so whatever looks like an expression in it is text.
    fn example(&mut self, node: &'a Node, agent: &PromptAgent) -> Option<Example> {
        let fields = self.problems.fields(node, "an example", &keys::names(keys::EXAMPLE));
        let (input, output) =
            (self.required(&fields, "input", "an example"), self.required(&fields, "output", "an example"));
        let (example, span) = (Example { input: input?.to_json(), output: output?.to_json() }, &output?.span);
        agent.check_example(&example).map_err(|error| self.problems.add(span, error.message)).ok()?;
        Some(example)
    }

    fn agent_names(&mut self, fields: &Fields, key: &str) -> Vec<Name> {
        self.mentions.extend_from_slice(fields.get(key).map(Problems::several).unwrap_or_default());
        self.problems.names(fields, key, "agent name", &['-'])
    }

    fn options(&mut self, node: &Node) -> Option<Json> {
        let Value::Map(entries) = &*node.value else {
            self.problems.add(&node.span, "options must be a map of fields for the model's requests");
            return None;
        };
        let options = node.to_json();
        if Expression::occurs_in(options.text()) {
            self.problems.add(&node.span, "options are plain values, and have no expressions");
        }
        (!entries.is_empty()).then_some(options)
    }

    /// A role that a supervisor defines reaches no further than the supervisor's step does.
    fn confine_role(&mut self, name: &str, entry: &Entry, header: &Header) {
        let (Some(author), Some(role)) = (self.author, header.agents.get(name)) else { return };
        let is_known = |agent: &Name| author.allow.contains(agent) || header.agents.contains_key(agent);
        let problem = if author.models.is_empty() {
            "this plan cannot define agents, as its supervisor was given no models".to_owned()
        } else if author.allow.iter().any(|allowed| allowed == name) {
            format!("agent {name:?} already exists, and cannot be defined again")
        } else if let Some(model) = role.models().find(|model| !author.models.contains(model)) {
            format!("agent {name:?} cannot use the model {model:?}; use one of: {}", author.models.join(", "))
        } else if role.options.is_some() {
            format!("agent {name:?} cannot have options, as a supervisor's agents use a model as it is configured")
        } else if let Some(tool) = role.tools.iter().find(|tool| !PromptAgent::MEMORY_TOOLS.contains(&tool.as_str())) {
            format!("agent {name:?} cannot have the tool {tool:?}, as a supervisor's agents have only memory's")
        } else if let Some(agent) = role.delegates.iter().find(|agent| !is_known(agent)) {
            format!("agent {name:?} cannot delegate to {agent:?}, which is not allowed")
        } else {
            return;
        };
        self.problems.add(&entry.key, problem);
    }
}

impl Problems {
    /// One name or a list of them.
    pub(crate) fn names(&mut self, fields: &Fields, key: &str, what: &str, extra: &[char]) -> Vec<Name> {
        let name = |node| {
            let text = self.text(node, &format!("each of {key}"))?;
            check_name(what, text, extra).map_err(|error| self.add(&node.span, error.message)).ok()
        };
        fields.get(key).map(Self::several).unwrap_or_default().iter().filter_map(name).collect()
    }
}
