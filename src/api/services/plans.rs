use ripieno_core::{Limits, Name, check_name};
use ripieno_machine::{
    node::{EndTrial, StoredVersion},
    plans::Share,
};
use tonic::{Request, Response};

use super::{Reply, open};
use crate::{
    api::{Api, convert::Paging},
    proto::{plan_service_server::PlanService, *},
    runtime::offload,
};

impl Problem {
    fn of(problem: &ripieno_plan::Problem, text: &str) -> Self {
        let (line, column) = problem.position(text);
        Self {
            line: line as u32,
            column: column as u32,
            message: problem.message.clone(),
            suggestion: problem.suggestion.clone().unwrap_or_default(),
        }
    }
}

impl CheckPlanResponse {
    /// `ripieno check` gives the same answer without a server.
    pub fn of(text: &str, checked: &Result<ripieno_plan::Plan, ripieno_plan::Problems>, limits: &Limits) -> Self {
        let show =
            |problems: &[ripieno_plan::Problem]| problems.iter().map(|problem| Problem::of(problem, text)).collect();
        match checked {
            Ok(plan) => {
                let ripieno_plan::WorstCase { attempts, spend, notes } = ripieno_plan::worst_case(plan, limits);
                Self {
                    problems: Vec::new(),
                    warnings: show(&plan.warnings),
                    worst_case: Some(WorstCase { attempts, spend: Some(spend.into()), notes }),
                    outline: None,
                }
            }
            Err(problems) => {
                Self { problems: show(&problems.list), warnings: show(&problems.warnings), ..Self::default() }
            }
        }
    }
}

serve! {
    PlanService:
    fn put_plan(PutPlanRequest) -> PutPlanResponse;
    fn get_plan(GetPlanRequest) -> GetPlanResponse;
    fn list_plans(ListPlansRequest) -> ListPlansResponse;
    fn list_plan_versions(ListPlanVersionsRequest) -> ListPlanVersionsResponse;
    fn promote_plan(PromotePlanRequest) -> PromotePlanResponse;
    fn roll_back_plan(RollBackPlanRequest) -> RollBackPlanResponse;
    fn check_plan(CheckPlanRequest) -> CheckPlanResponse;
    fn get_plan_schema(GetPlanSchemaRequest) -> GetPlanSchemaResponse;
}

impl Api {
    async fn put_plan(&self, request: Request<PutPlanRequest>) -> Reply<PutPlanResponse> {
        let (caller, PutPlanRequest { plan, expected_version, share }) = open(request)?;
        let share = share.map(Share::from_fraction).transpose()?;
        let StoredVersion { row, versions } = self.engine.put_plan(plan, expected_version, share, caller.name).await?;
        Ok(Response::new(PutPlanResponse { plan: Some(Plan::of(row, &versions)) }))
    }

    async fn get_plan(&self, request: Request<GetPlanRequest>) -> Reply<GetPlanResponse> {
        let GetPlanRequest { name, version } = request.into_inner();
        let name = check_name("plan name", &name, &['-'])?;
        let versions = self.engine.plan_versions(&name).await?;
        let plan = match version {
            0 => versions.into(),
            _ => Plan::of(self.engine.plan_version(&name, version).await?, &versions),
        };
        Ok(Response::new(GetPlanResponse { plan: Some(plan) }))
    }

    async fn list_plans(&self, request: Request<ListPlansRequest>) -> Reply<ListPlansResponse> {
        let paging = Paging::new(request.get_ref().page_size, &request.get_ref().page_token)?;
        let rows = self.engine.store.list_plans(&paging.after, paging.limit()).await?;
        let (plans, next_page_token) =
            paging.cut(rows.into_iter().map(|row| (row.current.name.to_string(), row.into())));
        Ok(Response::new(ListPlansResponse { plans, next_page_token }))
    }

    async fn get_plan_schema(&self, _: Request<GetPlanSchemaRequest>) -> Reply<GetPlanSchemaResponse> {
        Ok(Response::new(GetPlanSchemaResponse { schema_json: ripieno_plan::editor_schema().to_string() }))
    }

    async fn list_plan_versions(&self, request: Request<ListPlanVersionsRequest>) -> Reply<ListPlanVersionsResponse> {
        let ListPlanVersionsRequest { name, page_size, page_token } = request.into_inner();
        let (name, paging) = (check_name("plan name", &name, &['-'])?, Paging::new(page_size, &page_token)?);
        let versions = self.engine.plan_versions(&name).await?;
        let before = paging.number()?.unwrap_or(versions.newest().version + 1);
        let rows = self.engine.store.list_plan_versions(&name, before, paging.limit()).await?;
        let (plans, next_page_token) =
            paging.cut(rows.into_iter().map(|row| (row.version.to_string(), Plan::of(row, &versions))));
        Ok(Response::new(ListPlanVersionsResponse { plans, next_page_token }))
    }

    async fn promote_plan(&self, request: Request<PromotePlanRequest>) -> Reply<PromotePlanResponse> {
        let (caller, PromotePlanRequest { name, version }) = open(request)?;
        let versions = self.engine.end_trial(trial_end(&name, version, true)?, caller.name).await?;
        Ok(Response::new(PromotePlanResponse { plan: Some(versions.into()) }))
    }

    async fn roll_back_plan(&self, request: Request<RollBackPlanRequest>) -> Reply<RollBackPlanResponse> {
        let (caller, RollBackPlanRequest { name, version }) = open(request)?;
        let versions = self.engine.end_trial(trial_end(&name, version, false)?, caller.name).await?;
        Ok(Response::new(RollBackPlanResponse { plan: Some(versions.into()) }))
    }

    async fn check_plan(&self, request: Request<CheckPlanRequest>) -> Reply<CheckPlanResponse> {
        let (request, limits) = (request.into_inner(), self.engine.limits.clone());
        let workers = self.engine.store.workers().await?;
        let served: Vec<Name> = workers.into_iter().flat_map(|worker| worker.agents).map(|agent| agent.name).collect();
        let check = move || {
            let checked = ripieno_plan::check(&request.plan, &limits, &served);
            let outline = checked.as_ref().ok().filter(|_| request.outline).map(|plan| Outline {
                name: plan.name.to_string(),
                input_schema_json: plan
                    .header
                    .input_schema
                    .as_ref()
                    .map(|schema| schema.source().text().into())
                    .unwrap_or_default(),
                steps: ripieno_plan::outline(&plan.root).into_iter().map(Into::into).collect(),
            });
            Ok(CheckPlanResponse { outline, ..CheckPlanResponse::of(&request.plan, &checked, &limits) })
        };
        Ok(Response::new(offload(usize::MAX, check).await?))
    }
}

fn trial_end(name: &str, version: i64, promote: bool) -> Result<EndTrial, ripieno_core::Error> {
    Ok(EndTrial { plan: check_name("plan name", name, &['-'])?, version: (version != 0).then_some(version), promote })
}

impl From<ripieno_plan::Outline> for OutlineStep {
    fn from(step: ripieno_plan::Outline) -> Self {
        Self {
            name: step.name.into(),
            kind: step.kind.into(),
            keys: step.keys.into_iter().map(Into::into).collect(),
            needs: step.needs.into_iter().map(Into::into).collect(),
            agents: step.agents.into_iter().map(Into::into).collect(),
            plan: step.plan.into(),
            steps: step.steps.into_iter().map(Into::into).collect(),
        }
    }
}
