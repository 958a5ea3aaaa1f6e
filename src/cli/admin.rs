//! The commands for operators: agents, tools, budgets and keys.

use std::collections::BTreeMap;

use super::{
    args,
    client::{Client, pages, rpc},
    exit::Stop,
    show::{self, Printer, word},
};
use crate::proto::{
    agent_service_client::AgentServiceClient, budget_service_client::BudgetServiceClient,
    key_service_client::KeyServiceClient, tool_service_client::ToolServiceClient, *,
};

pub async fn agents(client: &Client, out: Printer) -> Result<(), Stop> {
    let agents = pages!(client, AgentServiceClient.list_agents(ListAgentsRequest::default()).agents, usize::MAX);
    out.table(&agents, ["AGENT", "WORKERS", "SLOTS", "QUEUED", "VERSION", "DESCRIPTION"], |agent| {
        let spec = agent.spec.clone().unwrap_or_default();
        [
            spec.name,
            agent.workers.len().to_string(),
            spec.slots.to_string(),
            agent.queued.to_string(),
            spec.version,
            spec.description.lines().next().unwrap_or_default().into(),
        ]
    })
}

pub async fn tools(client: &Client, out: Printer) -> Result<(), Stop> {
    let (mut tools, mut unavailable) = (Vec::new(), BTreeMap::new());
    let mut request = ListToolsRequest { page_size: 1000, ..ListToolsRequest::default() };
    loop {
        let page = rpc!(client, ToolServiceClient.list_tools(request.clone())).await?;
        tools.extend(page.tools);
        unavailable.extend(page.unavailable_servers.into_iter().map(|server| (server.name, server.message)));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    out.table(&tools, ["TOOL", "CONFIRM", "DESCRIPTION"], |tool| {
        let summary = tool.description.trim().lines().next().unwrap_or_default();
        [tool.name.clone(), if tool.confirm { "yes" } else { "no" }.into(), summary.into()]
    })?;
    let problems: Vec<String> = unavailable.into_values().collect();
    if problems.is_empty() { Ok(()) } else { Err(Stop::Failed(problems.join("\n"))) }
}

pub async fn budget(client: &Client, command: args::Budget, out: Printer) -> Result<(), Stop> {
    let budgets = match command {
        args::Budget::List => {
            pages!(client, BudgetServiceClient.list_budgets(ListBudgetsRequest::default()).budgets, usize::MAX)
        }
        args::Budget::Set { scope, tokens, usd, calls, per, reset } => {
            let period = per
                .and_then(|per| Period::from_str_name(&format!("PERIOD_{}", per.to_uppercase())))
                .unwrap_or_default();
            let request = SetBudgetRequest {
                scope,
                limit: (!reset).then_some(Limit { tokens, nano_usd: usd.map(|usd| usd.0), calls }),
                period: period.into(),
            };
            rpc!(client, BudgetServiceClient.set_budget(request)).await?.budget.into_iter().collect()
        }
    };
    out.table(&budgets, ["SCOPE", "LIMIT", "PER", "SPENT", "HELD", "LEFT"], |budget| {
        let per =
            if budget.period() == Period::Unspecified { "ever".into() } else { word(budget.period().as_str_name()) };
        [
            if budget.owner.is_empty() {
                budget.scope.clone()
            } else {
                format!("{} (of {})", budget.scope, budget.owner)
            },
            show::limit(budget.limit),
            per,
            show::amount(budget.spent),
            show::amount(budget.held),
            show::limit(budget.left),
        ]
    })
}

pub async fn key(client: &Client, command: args::Key, out: Printer) -> Result<(), Stop> {
    let keys = match command {
        args::Key::Create { name, role, agents, expires_in } => {
            let role = Role::from_str_name(&format!("ROLE_{}", role.to_uppercase())).unwrap_or_default();
            let request = CreateKeyRequest {
                name,
                role: role.into(),
                agents,
                expires_in: expires_in.and_then(|lifetime| lifetime.try_into().ok()),
            };
            let created = rpc!(client, KeyServiceClient.create_key(request)).await?;
            return out.either(&created, || created.secret.clone());
        }
        args::Key::List => pages!(client, KeyServiceClient.list_keys(ListKeysRequest::default()).keys, usize::MAX),
        args::Key::Revoke { name } => {
            rpc!(client, KeyServiceClient.revoke_key(RevokeKeyRequest { name })).await?.key.into_iter().collect()
        }
    };
    out.table(&keys, ["KEY", "ROLE", "AGENTS", "CREATED", "EXPIRES", "REVOKED"], |key| {
        [
            key.name.clone(),
            word(key.role().as_str_name()),
            key.agents.join(","),
            show::time(key.create_time),
            show::time(key.expire_time),
            show::time(key.revoke_time),
        ]
    })
}
