//! What the config's tables of agents say besides their limits on models.

use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc};

use ripieno_core::{Json, Name, check_name};
use ripieno_plan::{AgentCall, Example, PromptAgent, Schema};
use toml::Spanned;

use crate::{
    agents::{a2a::A2aAgent, builtin::BuiltinAgent},
    gateway::AgentConfig,
    setting::{ConfigError, http_url, variable},
};

type Tables = BTreeMap<Spanned<Name>, AgentConfig>;

/// The operator wrote a prompt agent's `tools` too, so they need no second grant.
pub fn grants(tables: &Tables) -> BTreeMap<Name, Vec<Spanned<Name>>> {
    let granting = tables.iter().filter(|(_, table)| table.allow_tools.is_some() || table.tools.is_some());
    let patterns = |table: &AgentConfig| table.allow_tools.iter().chain(&table.tools).flatten().cloned().collect();
    granting.map(|(name, table)| (name.get_ref().clone(), patterns(table))).collect()
}

pub fn builtin_agents(tables: &Tables) -> Result<BTreeMap<Name, BuiltinAgent>, ConfigError> {
    let mut agents = BTreeMap::new();
    for (name, table) in tables {
        let wrong = |why: &str| Err(ConfigError(name.span(), why.into()));
        let builtin_agent = match (prompt_agent(name, table.clone())?, &table.a2a) {
            (_, None) if table.api_key_env.is_some() => return wrong("api_key_env goes with `a2a`"),
            (Some(_), Some(_)) => return wrong("an agent has either `model` or `a2a`"),
            (None, None) => continue,
            _ if name.get_ref() == "*" => return wrong("[agents.\"*\"] sets limits, and cannot be an agent"),
            _ if *name.get_ref() == AgentCall::PLAN => {
                return wrong("[agents.\"@plan\"] grants tools, and cannot be an agent");
            }
            (Some(agent), None) => BuiltinAgent::Prompt(Arc::new(agent)),
            (None, Some(url)) => BuiltinAgent::Outside(Arc::new(A2aAgent {
                url: http_url(url)?,
                key: table.api_key_env.as_ref().map(variable).transpose()?,
                description: table.description.clone().unwrap_or_default(),
            })),
        };
        agents.insert(name.get_ref().clone(), builtin_agent);
    }
    Ok(agents)
}

/// `None` if the table only sets limits.
fn prompt_agent(name: &Spanned<Name>, table: AgentConfig) -> Result<Option<PromptAgent>, ConfigError> {
    let wrong = |why: &str| ConfigError(name.span(), why.into());
    let schema = |source: Option<Spanned<serde_json::Value>>| {
        let compile = |source: Spanned<_>| {
            Schema::compile_written(&Json::of(source.get_ref()))
                .map_err(|why| ConfigError(source.span(), format!("this {why}")))
        };
        source.map(compile).transpose().map(|schema| schema.map(Arc::new))
    };
    let agent = PromptAgent {
        description: table.description.unwrap_or_default(),
        model: Name::default(),
        prompt: table.prompt.unwrap_or_default(),
        temperature: table.temperature,
        max_tokens: table.max_tokens.map(NonZeroU32::get),
        input_schema: schema(table.input_schema)?,
        output_schema: schema(table.output_schema)?,
        tools: table.tools.into_iter().flatten().map(Spanned::into_inner).collect(),
        delegates: table.delegates.unwrap_or_default(),
        max_turns: table.max_turns.map(NonZeroU32::get),
        summarize: table.summarize.map(Spanned::into_inner),
        context_tokens: table.context_tokens.map(NonZeroU32::get),
        options: table.options.filter(|options| !options.is_empty()).map(|options| Json::of(&options)),
        examples: (table.examples.iter().flatten())
            .map(|example| Example { input: Json::of(&example.input), output: Json::of(&example.output) })
            .collect(),
    };
    agent
        .examples
        .iter()
        .try_for_each(|example| agent.check_example(example))
        .map_err(|error| wrong(&error.message))?;
    for delegate in &agent.delegates {
        check_name("agent name", delegate, &['-']).map_err(|error| wrong(&error.message))?;
    }
    match table.model {
        _ if agent.temperature.is_some_and(|temperature| !(0.0..f64::INFINITY).contains(&temperature)) => {
            Err(wrong("temperature must be a number, 0 or more"))
        }
        _ if agent.summarize.is_some() && agent.context_tokens.is_none() => {
            Err(wrong("summarize does nothing without context_tokens; add that"))
        }
        Some(model) => Ok(Some(PromptAgent { model: model.into_inner(), ..agent })),
        None if (agent.description.is_empty() || table.a2a.is_some())
            && agent.version() == PromptAgent::default().version() =>
        {
            Ok(None)
        }
        None => Err(wrong("this table has the keys of a prompt agent, and so needs a `model`")),
    }
}
