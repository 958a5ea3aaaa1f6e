//! Tools in code, which workers serve as agents. A call is a job, so its lease, its retries and its confirmation are
//! the task's business.

use std::{collections::BTreeMap, sync::Arc};

use ripieno_core::{Code, Error, Json, Name, check_name};
use ripieno_machine::{
    rows::AgentRow,
    task::{CallKind, Failure, Outcome, Request},
};
use ripieno_plan::Schema;

use super::{Tool, ToolCall, Tools, require_object};
use crate::runtime::Acting;

/// The connected agents, each as the newest of its workers registered it.
pub struct Registered(BTreeMap<Name, AgentRow>);

impl Registered {
    /// `None` if no worker serves that name, and an error if one serves it as a plain agent.
    pub fn tool(&self, name: &str) -> Result<Option<Tool>, Error> {
        match self.0.get(name) {
            Some(row) if !row.is_tool => Err(Code::NotFound.error(format!("{name:?} is an agent, and not a tool"))),
            row => Ok(row.map(describe)),
        }
    }

    pub fn tool_names(&self) -> impl Iterator<Item = &Name> {
        self.0.values().filter(|row| row.is_tool).map(|row| &row.name)
    }
}

fn describe(row: &AgentRow) -> Tool {
    let source = Json::parse(row.input_schema.clone()).unwrap_or_else(|_| ripieno_core::object! {"type": "object"});
    Tool {
        name: row.name.clone(),
        description: row.description.clone(),
        schema: Schema::compile_declared(&source),
        source,
        confirm: row.confirm,
        is_idempotent: false,
        is_read_only: false,
    }
}

impl Tools {
    pub async fn registered(&self) -> Result<Registered, Error> {
        let mut workers = self.engine.store.workers().await?;
        workers.sort_by_key(|worker| worker.connected);
        Ok(Registered(workers.into_iter().flat_map(|it| it.agents).map(|row| (row.name.clone(), row)).collect()))
    }

    /// Those that an agent may call, or without one all of them.
    pub async fn code_tools(&self, agent: Option<&Name>) -> Result<Vec<Arc<Tool>>, Error> {
        let Registered(rows) = self.registered().await?;
        let delegates = agent.and_then(|agent| Some((agent, rows.get(agent)?.delegates.as_ref()?)));
        let may_call =
            |name: &Name| delegates.is_none_or(|(agent, it)| it.contains(name) || self.shed.grants(agent, name));
        Ok(rows.values().filter(|row| row.is_tool && may_call(&row.name)).map(describe).map(Arc::new).collect())
    }

    /// For a tool that a prompt agent lists, which that agent may call whatever its delegates are.
    pub async fn call_listed(&self, acting: Acting, call: ToolCall) -> Result<(Name, Outcome), Error> {
        self.call_code(acting, call, true).await
    }

    pub(super) async fn call_code(
        &self,
        acting: Acting,
        call: ToolCall,
        is_granted: bool,
    ) -> Result<(Name, Outcome), Error> {
        let ToolCall { id, place, name, arguments } = call;
        let registered = self.registered().await?;
        let check = || {
            check_name("tool name", &name, &['-'])?;
            self.shed.refuse_server_name(&name)?;
            require_object(&arguments)?;
            // If its worker is not here yet, the arguments are checked when it comes.
            registered.tool(&name)?.map_or(Ok(()), |tool| tool.check(&arguments))
        };
        if let Err(error) = check() {
            return Err(self.refuse(&acting, &name, error).await?);
        }
        let request = Request::new(id, place, name.clone(), arguments, CallKind::CodeTool { is_granted });
        match self.engine.child(&acting.attempt, request, ()).await {
            Ok((step, Some(Outcome::Failed(failure)))) if failure.code == Code::AgentError => {
                Ok((step, Outcome::Failed(Failure { code: Code::ToolError, ..failure })))
            }
            Ok((step, Some(outcome))) => Ok((step, outcome)),
            Ok((_, None)) => Err(Code::Internal.error("a tool call was not waited for")),
            Err(error) if error.code == Code::PermissionDenied => Err(self.refuse(&acting, &name, error).await?),
            Err(error) => Err(error),
        }
    }
}
