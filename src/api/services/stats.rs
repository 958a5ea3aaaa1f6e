use std::time::Duration;

use ripieno_core::{Code, TaskId, check_name};
use ripieno_machine::quality::Rating;
use tonic::{Request, Response};

use super::{Reply, open, oversees};
use crate::{
    api::{Api, convert},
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
    fn rate_task(RateTaskRequest) -> RateTaskResponse;
}

impl Api {
    async fn get_stats(&self, request: Request<GetStatsRequest>) -> Reply<GetStatsResponse> {
        let (caller, GetStatsRequest { window, plan_name, max_tasks }) = open(request)?;
        if max_tasks > MAX_TASKS {
            return Err(Code::LimitExceeded
                .error(format!("max_tasks is {max_tasks}, over the limit of {MAX_TASKS}"))
                .into());
        }
        let plan = (!plan_name.is_empty()).then(|| check_name("plan name", &plan_name, &['-'])).transpose()?;
        let query = StatsQuery {
            window: convert::duration("window", window)?.unwrap_or(WINDOW),
            most_tasks: if max_tasks == 0 { TASKS } else { max_tasks } as usize,
            outside_calls: plan.is_none() && oversees(&caller),
            tasks: TaskFilter { owner: caller.confinement().cloned(), plan, only_live: true, ..Default::default() },
        };
        Ok(Response::new(self.engine.stats(query).await?.into()))
    }

    async fn rate_task(&self, request: Request<RateTaskRequest>) -> Reply<RateTaskResponse> {
        let (caller, request) = open(request)?;
        let detail = Rating::detail(request.score, &request.comment)?;
        let row = self.engine.task(&TaskId::parse(&request.task_id)?, caller.confinement()).await?;
        self.engine.rate(row, detail, caller.name).await?;
        Ok(Response::new(RateTaskResponse {}))
    }
}
