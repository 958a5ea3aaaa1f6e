//! Whether the config gives a prompt agent the tools that it lists, and a plan those that it calls.

use ripieno_core::{Code, Error, Name, nearest};
use ripieno_plan::{AgentCall, PromptAgent, is_code_tool};

use super::{Tools, config::reaches, fits};

impl Tools {
    /// It starts no server, so a tool that is granted and does not exist is found only when the agent runs.
    pub fn require_grant(&self, agent: &Name, pattern: &Name) -> Result<(), Error> {
        if PromptAgent::MEMORY_TOOLS.iter().any(|tool| fits(pattern, tool)) {
            return Ok(());
        }
        // A tool in code is an agent, which any prompt agent could also list as a delegate.
        if is_code_tool(pattern) {
            return self.shed.refuse_server_name(pattern);
        }
        self.require_in_config(agent, pattern)
    }

    /// For a `tool` step.
    pub fn require_plan_grant(&self, tool: &Name) -> Result<(), Error> {
        if PromptAgent::MEMORY_TOOLS.contains(&tool.as_str()) {
            return Err(Code::NotFound.error(format!("{tool} is for prompt agents; an expression reads `memory`")));
        }
        self.shed.refuse_server_name(tool)?;
        self.require_in_config(&AgentCall::PLAN, tool)
    }

    fn require_in_config(&self, agent: &Name, pattern: &Name) -> Result<(), Error> {
        let servers = || self.shed.servers.keys().map(Name::as_str);
        if !is_code_tool(pattern) && !servers().any(|server| reaches(pattern, server)) {
            let server = pattern.split('.').next().unwrap_or_default();
            let advice = match nearest(server, servers()) {
                Some(near) if near == server => format!("write {server}.TOOL or {server}.*"),
                Some(near) => format!("did you mean the tool server {near:?}?"),
                None => format!("add [tools.{server}] to the config, and {}", grant(agent, pattern)),
            };
            return Err(Code::NotFound.error(format!("the server has no tool {pattern:?}; {advice}")));
        }
        // Either may end in `*`, and then it is enough that some tool could fit both.
        let overlaps = |granted: &Name| fits(granted, pattern) || fits(pattern, granted);
        if self.shed.granted(agent).iter().any(overlaps) {
            return Ok(());
        }
        Err(Code::PermissionDenied
            .error(format!("the tool {pattern:?} is not granted; in the server's config, {}", grant(agent, pattern))))
    }
}

fn grant(agent: &Name, pattern: &Name) -> String {
    let table = if agent.is_ascii() && *agent != AgentCall::PLAN { agent.to_string() } else { format!("{agent:?}") };
    format!("add allow_tools = [{pattern:?}] under [agents.{table}]")
}
