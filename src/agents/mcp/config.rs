//! The operator's table of MCP servers, and who is granted which tools.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

pub use ripieno_core::fits;
use ripieno_core::{Code, Error, Name, check_name};
use ripieno_plan::{AgentCall, PromptAgent, is_code_tool};
use serde::Deserialize;
use toml::Spanned;

use super::{
    program::Program,
    server::{CallConfig, Server},
    session::Address,
};
use crate::setting::{ConfigError, duration, http_url, variable};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerConfig {
    command: Option<Vec<String>>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    pass_env: Vec<Spanned<String>>,
    url: Option<Spanned<String>>,
    api_key_env: Option<Spanned<String>>,
    #[serde(default)]
    confirm: Vec<Name>,
    #[serde(default)]
    idempotent: Vec<Name>,
    #[serde(default)]
    pass_metadata: Vec<Name>,
    #[serde(default, deserialize_with = "duration")]
    timeout: Option<Duration>,
}

pub struct ToolRegistry {
    pub(super) servers: BTreeMap<Name, Arc<Server>>,
    /// Patterns by agent, or by "*".
    grants: BTreeMap<Name, Vec<Name>>,
}

/// Whether a pattern could fit any tool of a server.
pub(super) fn reaches(pattern: &str, server: &str) -> bool {
    pattern
        .split_once('.')
        .map_or_else(|| pattern.ends_with('*') && fits(pattern, server), |(named, _)| named == server)
}

impl ToolRegistry {
    /// `folder` is where commands run.
    pub fn new(
        servers: BTreeMap<Spanned<Name>, ServerConfig>,
        granted: BTreeMap<Name, Vec<Spanned<Name>>>,
        folder: &Path,
    ) -> Result<Self, ConfigError> {
        let servers = servers
            .into_iter()
            .map(|(name, config)| Ok((name.get_ref().clone(), Arc::new(server(&name, config, folder)?))));
        let servers: BTreeMap<Name, Arc<Server>> = servers.collect::<Result<_, _>>()?;
        let mut grants = BTreeMap::new();
        for (name, patterns) in granted {
            let is_known = |pattern: &Name| {
                PromptAgent::MEMORY_TOOLS.iter().any(|tool| fits(pattern, tool))
                    || servers.keys().any(|server| reaches(pattern, server))
                    || is_code_tool(pattern)
                        && !servers.contains_key(pattern)
                        && check_name("", pattern, &['-']).is_ok()
            };
            if let Some(stray) = patterns.iter().find(|pattern| !is_known(pattern.get_ref())) {
                let why = format!(
                    "{:?} is no tool of a server under [tools]; write SERVER.TOOL or SERVER.*",
                    stray.get_ref()
                );
                return Err(ConfigError(stray.span(), why));
            }
            grants.insert(name, patterns.into_iter().map(Spanned::into_inner).collect());
        }
        Ok(Self { servers, grants })
    }

    pub(super) fn granted(&self, agent: &str) -> &[Name] {
        // What every agent is granted is not thereby open to whoever writes a plan.
        let default = || self.grants.get("*").filter(|_| agent != AgentCall::PLAN);
        self.grants.get(agent).or_else(default).map_or(&[], Vec::as_slice)
    }

    pub(super) fn grants(&self, agent: &str, tool: &str) -> bool {
        self.granted(agent).iter().any(|pattern| fits(pattern, tool))
    }

    /// A server's name alone would be taken for a tool in code, and wait for a worker that never comes.
    pub(super) fn refuse_server_name(&self, name: &str) -> Result<(), Error> {
        if self.servers.contains_key(name) || name == "memory" {
            return Err(Code::NotFound.error(format!("{name:?} is a tool server, and not a tool; write {name}.TOOL")));
        }
        Ok(())
    }
}

fn server(name: &Spanned<Name>, config: ServerConfig, folder: &Path) -> Result<Server, ConfigError> {
    let wrong = |why: &str| ConfigError(name.span(), why.into());
    check_name("tool server's name", name.get_ref(), &['-']).map_err(|error| wrong(&error.message))?;
    if name.get_ref() == "memory" {
        return Err(wrong("the tools under \"memory\" are ripieno's own; give this server another name"));
    }
    let ServerConfig { command, mut env, pass_env, url, api_key_env, confirm, idempotent, pass_metadata, timeout } =
        config;
    let mut secrets: Vec<String> = pass_env.iter().chain(&api_key_env).map(variable).collect::<Result<_, _>>()?;
    let address = match (command.filter(|command| !command.is_empty()), url) {
        (Some(command), None) if api_key_env.is_none() => {
            env.extend(pass_env.into_iter().map(Spanned::into_inner).zip(secrets.iter().cloned()));
            // Many put a token straight into `env`.
            secrets = env.values().cloned().collect();
            Address::Program(Program { command, env, folder: Path::new(".").join(folder) })
        }
        (None, Some(url)) if env.is_empty() && pass_env.is_empty() => {
            Address::Url { url: http_url(&url)?, key: secrets.first().cloned() }
        }
        _ => {
            return Err(wrong(
                "a tool server has either `command`, with `env` and `pass_env`, or `url`, with `api_key_env`",
            ));
        }
    };
    let config = CallConfig { confirm, idempotent, pass_metadata, timeout: timeout.unwrap_or(Duration::from_secs(60)) };
    Ok(Server::new(name.get_ref().clone(), address, secrets, config))
}
