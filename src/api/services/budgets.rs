use std::collections::HashMap;

use ripieno_core::{Code, Error, Name, nearest};
use ripieno_machine::{
    ledger::{self, Policy, Scope},
    rows::SubjectKind,
};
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
            // A user may get a budget before their first task.
            Scope::Provider(_) | Scope::User(_) | Scope::UserHandle(_) => return Ok(()),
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
        Ok(views.into_iter().map(Budget::from))
    }

    /// One for each key that has a user of the name, or else one that has spent nothing.
    async fn user_budgets(&self, names: &[Name]) -> Result<Vec<Budget>, Error> {
        let store = &self.engine.store;
        let named: Vec<Scope> = names.iter().cloned().map(Scope::User).chain([Scope::EVERY_USER]).collect();
        let set: HashMap<Scope, _> =
            store.accounts(&named).await?.into_iter().map(|(it, row)| (it, row.budget)).collect();
        let users = store.subjects_named(SubjectKind::User, names).await?;
        let own: Vec<Scope> = users.iter().map(|user| Scope::UserHandle(user.handle.clone())).collect();
        let mut accounts: HashMap<&Name, Vec<_>> = HashMap::new();
        for (user, (_, account)) in users.iter().zip(store.accounts(&own).await?) {
            accounts.entry(&user.key.name).or_default().push((user.key.owner.to_string(), account));
        }
        let mut budgets = Vec::new();
        for (name, scope) in names.iter().zip(&named) {
            let policy = Policy { budget: set[scope].or(set[&Scope::EVERY_USER]), ..Policy::default() };
            for (owner, account) in accounts.remove(name).unwrap_or_else(|| vec![Default::default()]) {
                let budget = account.budget(&policy);
                let balance = account.balance(budget.period, self.engine.clock.now());
                budgets.push(Budget { owner, ..BudgetView { scope: scope.clone(), budget, balance }.into() });
            }
        }
        Ok(budgets)
    }

    /// A page has all the budgets of each name that it reaches.
    async fn list_user_budgets(&self, after: &str, names: usize) -> Result<ListBudgetsResponse, Error> {
        let found = self.engine.store.user_names(after, names + 1).await?;
        let page = &found[..found.len().min(names)];
        let last = page.last().map_or("", Name::as_str);
        let next_page_token = if found.len() > names { Paging::token(&format!("user:{last}")) } else { String::new() };
        Ok(ListBudgetsResponse { budgets: self.user_budgets(page).await?, next_page_token })
    }
}

impl From<BudgetView> for Budget {
    fn from(BudgetView { scope, budget, balance }: BudgetView) -> Self {
        Self {
            scope: scope.to_string(),
            limit: Some(budget.limit.into()),
            period: Period::from(budget.period).into(),
            spent: Some(balance.spent.into()),
            held: Some(balance.held.into()),
            left: Some(budget.limit.less(balance.spent + balance.held).into()),
            owner: String::new(),
        }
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
        if let Some(after) = paging.after.strip_prefix("user:") {
            return Ok(Response::new(self.list_user_budgets(after, paging.size).await?));
        }
        let mut scopes = self.engine.store.list_scopes(&paging.after, paging.limit()).await?;
        scopes.extend(self.gateway.catalog().budgeted().filter(|scope| scope.to_string() > paging.after));
        scopes.sort();
        scopes.dedup();
        let (budgets, next_page_token) =
            paging.cut(self.budgets(&scopes).await?.map(|budget| (budget.scope.clone(), budget)));
        if !next_page_token.is_empty() {
            return Ok(Response::new(ListBudgetsResponse { budgets, next_page_token }));
        }
        let users = self.list_user_budgets("", paging.size - budgets.len()).await?;
        Ok(Response::new(ListBudgetsResponse { budgets: [budgets, users.budgets].concat(), ..users }))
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
        let budget = match scope {
            Scope::User(name) => self.user_budgets(&[name]).await?.into_iter().next(),
            scope => self.budgets(&[scope]).await?.next(),
        };
        Ok(Response::new(SetBudgetResponse { budget }))
    }
}
