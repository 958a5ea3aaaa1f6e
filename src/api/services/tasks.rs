use tonic::{Request, Response};

use super::{Reply, open, oversees};
use crate::{
    api::{
        Api,
        convert::{self, Paging, Shown},
    },
    engine::{Previews, TaskView},
    proto::{task_service_server::TaskService, *},
    store::{TaskFilter, TaskRow},
    task::Outcome,
    types::{self, Code, Digest, Fault, TaskId, check_name},
};

/// A task's output is fetched whole or not at all.
fn shown_payloads(view: &TaskView) -> impl Iterator<Item = (&TaskId, &types::Payload)> {
    let (id, summary) = (&view.row.id, &view.row.summary);
    let failure = summary.end.as_ref().and_then(|(_, outcome)| outcome.failure()).map(|failure| &failure.message);
    [&summary.submission.plan, &summary.submission.input]
        .into_iter()
        .chain(&summary.submission.metadata)
        .chain(failure)
        .map(move |payload| (id, payload))
}

impl Api {
    async fn show(&self, row: TaskRow) -> Result<Option<Task>, Fault> {
        let view = self.engine.view(row).await?;
        let previews = Previews::fetch(&*self.engine.store, shown_payloads(&view)).await?;
        Ok(Some(Shown(&view.row.id, &previews).task(&view)))
    }
}

#[tonic::async_trait]
impl TaskService for Api {
    async fn submit_task(&self, request: Request<SubmitTaskRequest>) -> Reply<SubmitTaskResponse> {
        let (caller, request) = open(request)?;
        let (row, created) = self.engine.submit(convert::new_task(request, &caller)?).await?;
        Ok(Response::new(SubmitTaskResponse { task: self.show(row).await?, created }))
    }

    async fn run_task(&self, request: Request<RunTaskRequest>) -> Reply<RunTaskResponse> {
        use {run_task_request as run, submit_task_request as submit};
        let (caller, RunTaskRequest { task_id, source, argument, metadata, wait }) = open(request)?;
        let source = source.map(|source| match source {
            run::Source::Plan(text) => submit::Source::Plan(text),
            run::Source::PlanName(name) => submit::Source::PlanName(name),
        });
        let argument = argument.map(|argument| match argument {
            run::Argument::InputJson(text) => submit::Argument::InputJson(text),
            run::Argument::Input(value) => submit::Argument::Input(value),
        });
        let task = convert::new_task(SubmitTaskRequest { task_id, source, argument, metadata }, &caller)?;
        let row = self.engine.run(task, convert::duration("wait", wait)?).await?;
        Ok(Response::new(RunTaskResponse { task: self.show(row).await? }))
    }

    async fn get_task(&self, request: Request<GetTaskRequest>) -> Reply<GetTaskResponse> {
        let (caller, request) = open(request)?;
        let wait = convert::duration("wait", request.wait)?.unwrap_or_default();
        let row = self.engine.wait(&TaskId::parse(&request.task_id)?, caller.confinement(), wait).await?;
        Ok(Response::new(GetTaskResponse { task: self.show(row).await? }))
    }

    async fn list_tasks(&self, request: Request<ListTasksRequest>) -> Reply<ListTasksResponse> {
        let (caller, request) = open(request)?;
        let (paging, wanted) = (Paging::new(request.page_size, &request.page_token)?, request.status());
        let status = match wanted {
            TaskStatus::Unspecified => None,
            TaskStatus::Running | TaskStatus::Waiting => Some(TaskRow::OPEN),
            TaskStatus::Succeeded => Some("succeeded"),
            TaskStatus::Failed => Some("failed"),
            TaskStatus::Cancelled => Some("cancelled"),
        };
        let plan =
            (!request.plan_name.is_empty()).then(|| check_name("plan name", &request.plan_name, &['-'])).transpose()?;
        let filter = TaskFilter { owner: caller.confinement().cloned(), plan, status };
        let views = self.engine.list_tasks(&filter, paging.number()?.unwrap_or(i64::MAX), paging.limit()).await?;
        let previews = Previews::fetch(&*self.engine.store, views.iter().flat_map(shown_payloads)).await?;
        let (mut tasks, next_page_token) = paging
            .cut(views.iter().map(|view| (view.row.created.to_string(), Shown(&view.row.id, &previews).task(view))));
        // Whether an open task waits depends on who is connected, which the store's index cannot know.
        tasks.retain(|task| status.is_none() || task.status() == wanted);
        Ok(Response::new(ListTasksResponse { tasks, next_page_token }))
    }

    async fn list_steps(&self, request: Request<ListStepsRequest>) -> Reply<ListStepsResponse> {
        let (caller, request) = open(request)?;
        let paging = Paging::new(request.page_size, &request.page_token)?;
        let row = self.engine.task(&TaskId::parse(&request.task_id)?, caller.confinement()).await?;
        let task = self.engine.replay(&row).await?;
        let later = task.frames().iter().enumerate().skip((paging.number()?.unwrap_or(0) as usize).saturating_add(1));
        let frames: Vec<_> = later.filter(|(_, frame)| frame.part.is_empty()).take(paging.limit()).collect();
        let payloads = frames.iter().flat_map(|(_, frame)| {
            let failure = frame.outcome().and_then(Outcome::failure).map(|failure| &failure.message);
            frame
                .input
                .iter()
                .chain(frame.outcome().and_then(Outcome::output))
                .chain(failure)
                .map(|payload| (&row.id, payload))
        });
        let previews = Previews::fetch(&*self.engine.store, payloads.collect::<Vec<_>>()).await?;
        let (steps, next_page_token) =
            paging.cut(frames.iter().map(|(place, frame)| (place.to_string(), Shown(&row.id, &previews).step(frame))));
        Ok(Response::new(ListStepsResponse { steps, next_page_token }))
    }

    async fn cancel_task(&self, request: Request<CancelTaskRequest>) -> Reply<CancelTaskResponse> {
        let (caller, request) = open(request)?;
        let id = self.engine.task(&TaskId::parse(&request.task_id)?, caller.confinement()).await?.id;
        let row = self.engine.cancel(id, request.reason, caller.name).await?;
        Ok(Response::new(CancelTaskResponse { task: self.show(row).await? }))
    }

    async fn get_payload(&self, request: Request<GetPayloadRequest>) -> Reply<GetPayloadResponse> {
        let (caller, request) = open(request)?;
        let id = TaskId::parse(&request.task_id)?;
        if id.is_task() || !oversees(&caller) {
            self.engine.task(&id, caller.confinement()).await?;
        }
        let digest = Digest::parse(&request.digest)
            .ok_or_else(|| Code::InvalidArgument.because("a digest is 64 hexadecimal digits"))?;
        let json = self
            .engine
            .store
            .payload(&id, digest)
            .await?
            .ok_or_else(|| Code::NotFound.because(format!("task {id} keeps no payload {digest}")))?;
        Ok(Response::new(GetPayloadResponse { json: json.text().into() }))
    }
}
