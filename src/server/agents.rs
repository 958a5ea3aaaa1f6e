//! The prompt agents of the config.

use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc};

use toml::Spanned;

use crate::{
    gateway::{AgentConfig, ConfigError},
    plan::{PromptAgent, Schema},
    types::{Json, Name, check_name},
};

pub fn prompt_agents(
    tables: &BTreeMap<Spanned<Name>, AgentConfig>,
) -> Result<BTreeMap<Name, Arc<PromptAgent>>, ConfigError> {
    let mut agents = BTreeMap::new();
    for (name, table) in tables {
        agents.extend(prompt_agent(name, table.clone())?.map(|agent| (name.get_ref().clone(), Arc::new(agent))));
    }
    Ok(agents)
}

/// `None` if the table only sets limits.
fn prompt_agent(name: &Spanned<Name>, table: AgentConfig) -> Result<Option<PromptAgent>, ConfigError> {
    let wrong = |why: &str| ConfigError(name.span(), why.into());
    let schema = |source: Option<Spanned<serde_json::Value>>| {
        let compile = |source: Spanned<_>| {
            Schema::compile(&Json::of(source.get_ref()))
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
        context_tokens: table.context_tokens.map(NonZeroU32::get),
    };
    for delegate in &agent.delegates {
        check_name("agent name", delegate, &['-']).map_err(|fault| wrong(&fault.message))?;
    }
    match table.model {
        _ if agent.temperature.is_some_and(|temperature| !(0.0..f64::INFINITY).contains(&temperature)) => {
            Err(wrong("temperature must be a number, 0 or more"))
        }
        Some(_) if name.get_ref() == "*" => Err(wrong("[agents.\"*\"] sets limits, and cannot be a prompt agent")),
        Some(model) => Ok(Some(PromptAgent { model: model.into_inner(), ..agent })),
        None if agent.description.is_empty() && agent.version() == PromptAgent::default().version() => Ok(None),
        None => Err(wrong("this table has the keys of a prompt agent, and so needs a `model`")),
    }
}
