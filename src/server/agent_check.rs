//! Holds what agents would do against this server's models, tools and grants.

use async_trait::async_trait;
use ripieno_core::{Error, Json, Name};
use ripieno_machine::task::PendingToolCall;
use ripieno_plan::PromptAgent;

use crate::{agents::mcp::Tools, gateway::Gateway, runtime::AgentCheck};

pub struct ServerAgentCheck {
    pub gateway: Gateway,
    pub tools: Tools,
}

#[async_trait]
impl AgentCheck for ServerAgentCheck {
    fn check_agent(&self, name: &Name, agent: &PromptAgent) -> Result<(), Error> {
        agent.models().try_for_each(|model| self.gateway.catalog().require_model(Some(name), model))?;
        agent.tools.iter().try_for_each(|pattern| self.tools.require_grant(name, pattern))
    }

    fn check_model(&self, model: &Name) -> Result<(), Error> {
        self.gateway.catalog().require_model(None, model)
    }

    fn check_tool_step(&self, tool: &Name) -> Result<(), Error> {
        self.tools.require_plan_grant(tool)
    }

    async fn check_arguments(&self, call: &PendingToolCall, arguments: &Json) -> Result<(), Error> {
        self.tools.check_arguments(&call.agent, &call.tool, arguments).await
    }
}
