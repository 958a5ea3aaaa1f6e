use tonic::{Request, Response};

use super::{Reply, open};
use crate::{
    api::{
        Api,
        convert::{self, Paging},
    },
    engine::BudgetView,
    ledger::{self, Scope},
    proto::{budget_service_server::BudgetService, *},
    types::Fault,
};

impl Api {
    async fn budgets(&self, scopes: &[Scope]) -> Result<impl Iterator<Item = Budget>, Fault> {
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

#[tonic::async_trait]
impl BudgetService for Api {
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
