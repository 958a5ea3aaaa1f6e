//! Catching a stand-in whose name is misspelt. A tool without a stand-in is refused, but an agent would really run.

use std::collections::BTreeSet;

use ripieno_core::{Limits, Name, fits, nearest};
use ripieno_plan::{Outline, is_code_tool, outline};

use super::load::{Work, plan_text};
use crate::{
    cli::{
        client::{Client, pages, rpc},
        exit::Stop,
    },
    proto::{ListAgentsRequest, agent_service_client::AgentServiceClient, submit_task_request::Source},
};

fn agents_of(steps: Vec<Outline>) -> BTreeSet<Name> {
    steps.into_iter().flat_map(|step| step.agents.into_iter().chain(agents_of(step.steps))).collect()
}

/// Handlers choose what they call as they run, so an unknown name is refused only if it is close to an agent of the plan.
pub async fn check_names(client: &Client, work: &Work, source: &Source) -> Result<(), Stop> {
    if work.cases.iter().all(|case| work.stand_ins(Some(case)).next().is_none()) {
        return Ok(());
    }
    // The server says what is wrong with a plan.
    let Ok(plan) = ripieno_plan::compile(&plan_text(client, source).await?, &Limits::default()) else { return Ok(()) };
    let served = pages!(client, AgentServiceClient.list_agents(ListAgentsRequest::default()).agents, usize::MAX);
    let agents = agents_of(outline(&plan.root));
    let granted = plan.header.agents.values().flat_map(|agent| agent.tools.iter().chain(&agent.delegates));
    let mut known: BTreeSet<&str> = agents.iter().chain(&plan.tools).chain(granted).map(Name::as_str).collect();
    known.extend(served.iter().filter_map(|agent| agent.spec.as_ref()).map(|spec| spec.name.as_str()));

    for case in &work.cases {
        let names: BTreeSet<&str> = work.stand_ins(Some(case)).map(|(name, _)| name.as_str()).collect();
        let would_run = |agent: &&str| {
            !names.contains(agent)
                && !plan.header.agents.contains_key(*agent)
                && !work.real_tools.iter().any(|pattern| fits(pattern, agent))
        };
        for name in names.difference(&known).filter(|name| is_code_tool(name)) {
            if let Some(agent) = nearest(name, agents.iter().map(Name::as_str).filter(would_run)) {
                return Err(Stop::Usage(format!(
                    "{} has a stand-in for {name:?}, which the plan does not name; did you mean {agent:?}? \
                     If that agent is to run, list it under real_tools",
                    work.name
                )));
            }
        }
    }
    Ok(())
}
