use ripieno_core::{Code, Error, Name, nearest};
use ripieno_machine::ledger::{self, Scope};
use tonic::{Request, Response};

use super::{Reply, open};
use crate::{
    api::{
        Api,
        auth::ANONYMOUS,
        convert::{self, Paging},
    },
    proto::{budget_service_server::BudgetService, *},
    query::BudgetView,
};

impl Api {
    /// A budget under a mistyped name would bound nothing. An agent may get one before it first connects, so its name
    /// is refused only if it looks like a slip for one that is connected.
    async fn require_scope(&self, scope: &Scope) -> Result<(), Error> {
        let store = &self.engine.store;
        let (kind, name, known): (_, _, Vec<Name>) = match scope {
            Scope::Key(name) if store.keys(std::slice::from_ref(name)).await?.contains_key(name) => return Ok(()),
            Scope::Key(name) if self.auth.keys_are_on() => {
                ("key", name, store.list_keys("", 1000).await?.into_iter().map(|key| key.name).collect())
            }
            Scope::Key(name) => ("key", name, vec![ANONYMOUS]),
            Scope::Agent(name) => {
                let agents = store.workers().await?.into_iter().flat_map(|worker| worker.agents);
                ("agent", name, agents.map(|agent| agent.name).collect())
            }
            Scope::Provider(_) => return Ok(()),
        };
        if known.contains(name) || store.has_account(scope).await? {
            return Ok(());
        }
        let advice = match (nearest(name, known.iter().map(Name::as_str)), scope) {
            (Some(near), Scope::Agent(_)) => {
                format!("did you mean {near:?}? If not, connect it first, or give it a budget in the config")
            }
            (Some(near), _) => format!("did you mean {near:?}?"),
            (None, Scope::Agent(_)) => return Ok(()),
            (None, _) if self.auth.keys_are_on() => "`ripieno key list` shows the keys".into(),
            (None, _) => format!("this server has no keys, and its callers share key:{ANONYMOUS}"),
        };
        Err(Code::NotFound.error(format!("there is no {kind} named {name:?}; {advice}")))
    }

    async fn budgets(&self, scopes: &[Scope]) -> Result<impl Iterator<Item = Budget>, Error> {
        let views = self.engine.budgets(scopes, |scope| self.gateway.catalog().policy(scope)).await?;
        Ok(views.into_iter().map(|BudgetView { scope, budget, balance }| Budget {
            scope: scope.to_string(),
            limit: Some(budget.limit.into()),
            period: Period::from(budget.period).into(),
            spent: Some(balance.spent.into()),
            held: Some(balance.held.into()),
            left: Some(budget.limit.less(balance.spent + balance.held).into()),
        }))
    }
}

serve! {
    BudgetService:
    fn list_budgets(ListBudgetsRequest) -> ListBudgetsResponse;
    fn set_budget(SetBudgetRequest) -> SetBudgetResponse;
}

impl Api {
    async fn list_budgets(&self, request: Request<ListBudgetsRequest>) -> Reply<ListBudgetsResponse> {
        let paging = Paging::new(request.get_ref().page_size, &request.get_ref().page_token)?;
        let mut scopes = self.engine.store.list_scopes(&paging.after, paging.limit()).await?;
        scopes.extend(self.gateway.catalog().budgeted().filter(|scope| scope.to_string() > paging.after));
        scopes.sort();
        scopes.dedup();
        let (budgets, next_page_token) =
            paging.cut(self.budgets(&scopes).await?.map(|budget| (budget.scope.clone(), budget)));
        Ok(Response::new(ListBudgetsResponse { budgets, next_page_token }))
    }

    async fn set_budget(&self, request: Request<SetBudgetRequest>) -> Reply<SetBudgetResponse> {
        let (caller, request) = open(request)?;
        let scope: Scope = request.scope.parse()?;
        if !self.gateway.catalog().budgeted().any(|budgeted| budgeted == scope) {
            self.require_scope(&scope).await?;
        }
        let period = match request.period() {
            Period::Unspecified => ledger::Period::Ever,
            Period::Hour => ledger::Period::Hour,
            Period::Day => ledger::Period::Day,
            Period::Month => ledger::Period::Month,
        };
        let budget = request.limit.map(convert::limit).transpose()?.map(|limit| ledger::Budget { limit, period });
        self.engine.set_budget(scope.clone(), budget, caller.name).await?;
        Ok(Response::new(SetBudgetResponse { budget: self.budgets(&[scope]).await?.next() }))
    }
}
