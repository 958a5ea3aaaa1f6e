use ripieno_core::{Code, Error, Json, TaskId};
use ripieno_machine::task::{Format, TaskHistory, Trace, differences};
use tonic::{Request, Response};

use super::{Reply, open};
use crate::{
    api::{Api, auth::Caller, convert},
    proto::{provenance_service_server::ProvenanceService, *},
    runtime::{Rerun, offload},
};

const FIND_BYTES: usize = 4096;

fn given(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

fn text(json: Option<Json>) -> String {
    json.map(|json| json.text().into()).unwrap_or_default()
}

impl Api {
    async fn rerun(&self, caller: Caller, task_id: &str, step: String, new_id: &str) -> Result<Rerun, Error> {
        let of = self.engine.task(&TaskId::parse(task_id)?, caller.confinement()).await?;
        Ok(Rerun {
            of,
            step,
            id: convert::new_task_id(new_id)?,
            is_client: caller.confinement().is_some(),
            actor: caller.name,
        })
    }
}

serve! {
    ProvenanceService:
    fn trace_task(TraceTaskRequest) -> TraceTaskResponse;
    fn list_claims(ListClaimsRequest) -> ListClaimsResponse;
    fn get_report(GetReportRequest) -> GetReportResponse;
    fn fork_task(ForkTaskRequest) -> ForkTaskResponse;
    fn replay_step(ReplayStepRequest) -> ReplayStepResponse;
}

impl Api {
    async fn trace_task(&self, request: Request<TraceTaskRequest>) -> Reply<TraceTaskResponse> {
        let (caller, TraceTaskRequest { task_id, step, find }) = open(request)?;
        if find.len() > FIND_BYTES {
            return Err(Code::LimitExceeded
                .error(format!("find is {} bytes, over the limit of {FIND_BYTES}", find.len()))
                .into());
        }
        let row = self.engine.task(&TaskId::parse(&task_id)?, caller.confinement()).await?;
        let Trace { hops, is_cut: truncated, .. } =
            self.engine.trace(&row, given(step), given(find), caller.confinement()).await?;
        Ok(Response::new(TraceTaskResponse { hops: hops.into_iter().map(Into::into).collect(), truncated }))
    }

    async fn list_claims(&self, request: Request<ListClaimsRequest>) -> Reply<ListClaimsResponse> {
        let (caller, ListClaimsRequest { task_id, step, input }) = open(request)?;
        let row = self.engine.task(&TaskId::parse(&task_id)?, caller.confinement()).await?;
        let list = move |history: &TaskHistory| {
            let checked = if input { TaskHistory::checked_input } else { TaskHistory::checked_output };
            let (content, findings) = checked(history, given(step).as_deref())?;
            let marks = findings.places(&content).into_iter().map(Into::into).collect();
            Ok(ListClaimsResponse { marks, claims: findings.claims.iter().map(Into::into).collect() })
        };
        Ok(Response::new(self.engine.load_history(&row, list).await?))
    }

    async fn get_report(&self, request: Request<GetReportRequest>) -> Reply<GetReportResponse> {
        let (caller, GetReportRequest { task_id, step, format }) = open(request)?;
        let format = match ReportFormat::try_from(format) {
            Ok(ReportFormat::Unspecified | ReportFormat::Markdown) => Format::Markdown,
            Ok(ReportFormat::Html) => Format::Html,
            Err(_) => return Err(Code::InvalidArgument.error(format!("there is no report format {format}")).into()),
        };
        let row = self.engine.task(&TaskId::parse(&task_id)?, caller.confinement()).await?;
        let text =
            self.engine.load_history(&row, move |history| history.report(given(step).as_deref(), format)).await?;
        Ok(Response::new(GetReportResponse { text }))
    }

    async fn fork_task(&self, request: Request<ForkTaskRequest>) -> Reply<ForkTaskResponse> {
        let (caller, ForkTaskRequest { task_id, step, new_task_id, plan, output_json, isolation }) = open(request)?;
        let isolation = isolation.map(convert::isolation).transpose()?;
        let (rerun, output) =
            (self.rerun(caller, &task_id, step, &new_task_id).await?, self.json("the output", output_json).await?);
        let row = self.engine.fork(rerun, given(plan), output, isolation).await?;
        Ok(Response::new(ForkTaskResponse { task: self.show(row).await? }))
    }

    async fn replay_step(&self, request: Request<ReplayStepRequest>) -> Reply<ReplayStepResponse> {
        let (caller, ReplayStepRequest { task_id, step, new_task_id }) = open(request)?;
        let (row, recorded) = self.engine.replay_step(self.rerun(caller, &task_id, step, &new_task_id).await?).await?;
        let task = self.show(row).await?;
        let compare = move || {
            let replayed = task.as_ref().and_then(|task| Json::parse(task.output_json.clone()).ok());
            let found = recorded.iter().zip(&replayed).flat_map(|(old, new)| differences(old, new));
            let differences = found
                .map(|(path, old, new)| Difference { path, recorded_json: text(old), replayed_json: text(new) })
                .collect();
            Ok(ReplayStepResponse { task, recorded_output_json: text(recorded), differences })
        };
        Ok(Response::new(offload(usize::MAX, compare).await?))
    }
}
