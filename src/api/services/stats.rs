use std::time::Duration;

use ripieno_core::{Code, TaskId, check_name};
use ripieno_machine::quality::Rating;
use tonic::{Request, Response};

use super::{Reply, open, oversees};
use crate::{
    api::{Api, auth::Caller, convert},
    proto::{stats_service_server::StatsService, *},
    query::StatsQuery,
    store::TaskFilter,
};

const WINDOW: Duration = Duration::from_secs(7 * 24 * 3600);
const TASKS: u32 = 1000;
const MAX_TASKS: u32 = 10_000;

serve! {
    StatsService:
    fn get_stats(GetStatsRequest) -> GetStatsResponse;
    fn advise_plan(AdvisePlanRequest) -> AdvisePlanResponse;
    fn rate_task(RateTaskRequest) -> RateTaskResponse;
}

/// Of the caller's tasks of every plan.
fn query(
    caller: &Caller,
    window: Option<prost_types::Duration>,
    max_tasks: u32,
) -> Result<StatsQuery, ripieno_core::Error> {
    if max_tasks > MAX_TASKS {
        return Err(Code::LimitExceeded.error(format!("max_tasks is {max_tasks}, over the limit of {MAX_TASKS}")));
    }
    Ok(StatsQuery {
        window: convert::duration("window", window)?.unwrap_or(WINDOW),
        most_tasks: if max_tasks == 0 { TASKS } else { max_tasks } as usize,
        outside_calls: false,
        tasks: TaskFilter { owner: caller.confinement().cloned(), only_live: true, ..Default::default() },
    })
}

impl Api {
    async fn get_stats(&self, request: Request<GetStatsRequest>) -> Reply<GetStatsResponse> {
        let (caller, GetStatsRequest { window, plan_name, max_tasks }) = open(request)?;
        let mut query = query(&caller, window, max_tasks)?;
        query.tasks.plan = (!plan_name.is_empty()).then(|| check_name("plan name", &plan_name, &['-'])).transpose()?;
        query.outside_calls = query.tasks.plan.is_none() && oversees(&caller);
        Ok(Response::new(self.engine.stats(query).await?.into()))
    }

    async fn advise_plan(&self, request: Request<AdvisePlanRequest>) -> Reply<AdvisePlanResponse> {
        use {advise_plan_request as advise, submit_task_request as submit};
        let (caller, AdvisePlanRequest { source, plan_version, window, max_tasks }) = open(request)?;
        let source = source.map(|source| match source {
            advise::Source::Plan(text) => submit::Source::Plan(text),
            advise::Source::PlanName(name) => submit::Source::PlanName(name),
        });
        let (plan, query) = (convert::plan_source(source, plan_version)?, query(&caller, window, max_tasks)?);
        Ok(Response::new(self.engine.advise(plan, query).await?.into()))
    }

    async fn rate_task(&self, request: Request<RateTaskRequest>) -> Reply<RateTaskResponse> {
        let (caller, request) = open(request)?;
        let detail = Rating::detail(request.score, &request.comment)?;
        let row = self.engine.task(&TaskId::parse(&request.task_id)?, caller.confinement()).await?;
        self.engine.rate(row, detail, caller.name).await?;
        Ok(Response::new(RateTaskResponse {}))
    }
}
