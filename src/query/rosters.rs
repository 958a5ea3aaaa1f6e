//! Agents and budgets as they stand, over all nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ripieno_core::{Error, Name};
use ripieno_machine::{
    ledger::{Balance, Budget, Policy, Scope},
    rows::{AgentRow, WorkerRow},
};

use crate::runtime::Engine;

#[derive(Default)]
pub struct AgentView {
    /// Oldest first, each with the agent as it registered it.
    pub workers: Vec<(WorkerRow, AgentRow)>,
    pub queued: usize,
}

pub struct BudgetView {
    pub scope: Scope,
    pub budget: Budget,
    pub balance: Balance,
}

impl Engine {
    pub async fn agents(&self) -> Result<BTreeMap<Name, AgentView>, Error> {
        let mut agents: BTreeMap<Name, AgentView> = BTreeMap::new();
        let mut workers = self.store.workers().await?;
        workers.sort_by_key(|worker| std::cmp::Reverse(worker.connected));
        // A worker that has moved is still listed by its old node, if that one died.
        let mut seen = BTreeSet::new();
        workers.retain(|worker| seen.insert((worker.lease_owner.key.clone(), worker.lease_owner.worker.clone())));
        for mut worker in workers.into_iter().rev() {
            for agent in std::mem::take(&mut worker.agents) {
                agents.entry(agent.name.clone()).or_default().workers.push((worker.clone(), agent));
            }
        }
        for (agent, count) in self.queued_steps().await? {
            agents.entry(agent).or_default().queued = count;
        }
        agents.remove(&ripieno_machine::task::PROMPT_QUEUE);
        agents.remove(&ripieno_plan::AgentCall::PLAN);
        Ok(agents)
    }

    /// While the database is away, it lacks the steps that are queued.
    pub async fn metrics(&self) -> String {
        let commands = self.queued_commands();
        let steps = tokio::time::timeout(Duration::from_secs(2), self.queued_steps()).await;
        self.telemetry.metrics.text(commands, steps.into_iter().flatten().flatten())
    }

    pub async fn budgets(&self, scopes: &[Scope], policy: impl Fn(&Scope) -> Policy) -> Result<Vec<BudgetView>, Error> {
        let view = |(scope, account): (Scope, ripieno_machine::ledger::Account)| {
            let budget = account.budget(&policy(&scope));
            BudgetView { balance: account.balance(budget.period, self.clock.now()), budget, scope }
        };
        Ok(self.store.accounts(scopes).await?.into_iter().map(view).collect())
    }
}
