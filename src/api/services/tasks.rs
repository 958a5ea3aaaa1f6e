use std::time::Duration;

use ripieno_core::{Code, Digest, Error, Name, TaskId, Time, check_name};
use ripieno_machine::{
    rows::{ApprovalRow, Role, SubjectKind, TaskRow},
    task::{Names, Verdict},
};
use tonic::{Request, Response};

use super::{Reply, chain, open, oversees};
use crate::{
    api::{
        Api,
        auth::Caller,
        convert::{self, Encoder, Paging},
        guard::{shrink_reply, take_request_bytes},
    },
    byte_budget::SMALL_BYTES,
    proto::{task_service_server::TaskService, *},
    query::{Previews, TaskView},
    runtime::NewTask,
    store::TaskFilter,
};

/// A task's output is fetched whole or not at all.
fn shown_payloads(view: &TaskView) -> impl Iterator<Item = (&TaskId, &ripieno_core::Payload)> {
    let (id, summary) = (&view.row.id, &view.row.summary);
    let failure = summary.end.as_ref().and_then(|(_, outcome)| outcome.failure()).map(|failure| &failure.message);
    [&summary.submission.plan, &summary.submission.input]
        .into_iter()
        .chain(&summary.submission.metadata)
        .chain(&summary.submission.names)
        .chain(&summary.unsupported)
        .chain(failure)
        .map(move |payload| (id, payload))
}

fn asked_payloads(row: &ApprovalRow) -> impl Iterator<Item = &ripieno_core::Payload> {
    row.question.content.iter().chain(&row.question.schema).chain(&row.question.unsupported).chain([&row.question.text])
}

impl Api {
    /// For a list whose keys are positions in the log, which mean something else after a restore.
    pub(super) async fn page_position(&self, paging: &Paging) -> Result<Option<i64>, Error> {
        let Some(cursor) = paging.cursor()? else { return Ok(None) };
        Ok(Some(self.engine.check_position(cursor).await?.position))
    }

    /// Adds to a token what `page_position` checks.
    pub(super) async fn marked(&self, token: String) -> Result<String, Error> {
        let Some(position) = Paging::new(0, &token)?.number()? else { return Ok(token) };
        Ok(Paging::token(&self.engine.cursor_at(position).await?.to_string()))
    }

    pub(in crate::api) async fn show(&self, row: TaskRow) -> Result<Option<Task>, Error> {
        let output = row.summary.end.as_ref().and_then(|(_, outcome)| outcome.output());
        self.budgets.reserve_reply(output.into_iter().chain(&row.summary.unsupported).map(|it| it.size).sum()).await;
        self.describe(row).await.map(Some)
    }

    /// As `show`, for a caller that has made room for the reply.
    pub(super) async fn describe(&self, row: TaskRow) -> Result<Task, Error> {
        let view = self.engine.view(row).await?;
        let previews = Previews::fetch(&*self.engine.store, shown_payloads(&view)).await?;
        Ok(Encoder(&view.row.id, &previews).task(&view))
    }

    /// The handles that a name has, under each key whose tasks the caller sees. `None` if it is given and has none.
    async fn handles(
        &self,
        caller: &Caller,
        kind: SubjectKind,
        name: Option<Name>,
    ) -> Result<Option<Vec<Name>>, Error> {
        let Some(name) = name else { return Ok(Some(Vec::new())) };
        let mut rows = self.engine.store.subjects_named(kind, &[name]).await?;
        rows.retain(|row| caller.confinement().is_none_or(|key| row.key.owner == *key));
        Ok((!rows.is_empty()).then(|| rows.into_iter().map(|row| row.handle).collect()))
    }

    /// Submits a task and waits for it. A large request is let go of at the commit, as the task may need its room.
    pub(in crate::api) async fn submit_and_wait(
        &self,
        task: NewTask,
        wait: Option<Duration>,
    ) -> Result<TaskRow, Error> {
        let Some(bytes) = take_request_bytes() else { return self.engine.run(task, wait).await };
        let id = self.engine.submit(task).await?.0.id;
        drop(bytes);
        self.engine.wait(&id, None, wait).await
    }
}

serve! {
    TaskService:
    fn submit_task(SubmitTaskRequest) -> SubmitTaskResponse;
    fn run_task(RunTaskRequest) -> RunTaskResponse;
    fn get_task(GetTaskRequest) -> GetTaskResponse;
    fn list_tasks(ListTasksRequest) -> ListTasksResponse;
    fn list_steps(ListStepsRequest) -> ListStepsResponse;
    fn cancel_task(CancelTaskRequest) -> CancelTaskResponse;
    fn resume_task(ResumeTaskRequest) -> ResumeTaskResponse;
    fn list_approvals(ListApprovalsRequest) -> ListApprovalsResponse;
    fn decide_approval(DecideApprovalRequest) -> DecideApprovalResponse;
    fn signal_task(SignalTaskRequest) -> SignalTaskResponse;
    fn answer_question(AnswerQuestionRequest) -> AnswerQuestionResponse;
    fn list_attempts(ListAttemptsRequest) -> ListAttemptsResponse;
    fn list_calls(ListCallsRequest) -> ListCallsResponse;
    fn get_payload(GetPayloadRequest) -> GetPayloadResponse;
}

impl Api {
    async fn submit_task(&self, request: Request<SubmitTaskRequest>) -> Reply<SubmitTaskResponse> {
        let (traceparent, (caller, request)) = (convert::traceparent(request.metadata().as_ref()), open(request)?);
        let task = convert::new_task(request, &caller, traceparent)?;
        let id = task.id.clone();
        let (row, created) = self.engine.submit(task).await?;
        Ok(Response::new(SubmitTaskResponse { answered: row.id != id, task: self.show(row).await?, created }))
    }

    async fn run_task(&self, request: Request<RunTaskRequest>) -> Reply<RunTaskResponse> {
        use {run_task_request as run, submit_task_request as submit};
        let traceparent = convert::traceparent(request.metadata().as_ref());
        let (
            caller,
            RunTaskRequest { task_id, source, argument, metadata, wait, conversation, user, isolation, plan_version },
        ) = open(request)?;
        let source = source.map(|source| match source {
            run::Source::Plan(text) => submit::Source::Plan(text),
            run::Source::PlanName(name) => submit::Source::PlanName(name),
        });
        let argument = argument.map(|argument| match argument {
            run::Argument::InputJson(text) => submit::Argument::InputJson(text),
            run::Argument::Input(value) => submit::Argument::Input(value),
        });
        let request =
            SubmitTaskRequest { task_id, source, argument, metadata, conversation, user, isolation, plan_version };
        let task = convert::new_task(request, &caller, traceparent)?;
        let row = self.submit_and_wait(task, convert::duration("wait", wait)?).await?;
        Ok(Response::new(RunTaskResponse { task: self.show(row).await? }))
    }

    async fn get_task(&self, request: Request<GetTaskRequest>) -> Reply<GetTaskResponse> {
        let (caller, request) = open(request)?;
        let wait = convert::duration("wait", request.wait)?.unwrap_or_default();
        let row = self.engine.wait(&TaskId::parse(&request.task_id)?, caller.confinement(), Some(wait)).await?;
        Ok(Response::new(GetTaskResponse { task: self.show(row).await? }))
    }

    async fn list_tasks(&self, request: Request<ListTasksRequest>) -> Reply<ListTasksResponse> {
        let (caller, request) = open(request)?;
        let (mut paging, wanted) = (Paging::new(request.page_size, &request.page_token)?, request.status());
        let status = match wanted {
            TaskStatus::Unspecified => None,
            TaskStatus::Running | TaskStatus::Waiting => Some(TaskRow::OPEN),
            TaskStatus::Succeeded => Some("succeeded"),
            TaskStatus::Failed => Some("failed"),
            TaskStatus::Cancelled => Some("cancelled"),
        };
        let plan =
            (!request.plan_name.is_empty()).then(|| check_name("plan name", &request.plan_name, &['-'])).transpose()?;
        let names = Names::parse(&request.conversation, &request.user)?;
        let conversations = self.handles(&caller, SubjectKind::Conversation, names.conversation).await?;
        let Some((conversations, users)) =
            conversations.zip(self.handles(&caller, SubjectKind::User, names.user).await?)
        else {
            return Ok(Response::new(ListTasksResponse::default()));
        };
        let filter = TaskFilter {
            owner: caller.confinement().cloned(),
            plan,
            status,
            conversations,
            users,
            search: convert::search(&request.search)?,
            created_from: self.position_at(request.start_time).await?.unwrap_or(0),
            awaits_signal: request.awaits_signal,
            only_live: request.awaits_signal,
        };
        let before = match self.page_position(&paging).await? {
            Some(position) => position,
            None => self.position_at(request.end_time).await?.unwrap_or(i64::MAX),
        };
        let mut views = self.engine.list_tasks(&filter, before, paging.limit()).await?;
        paging.fit(&mut views, |view| Previews::bytes(shown_payloads(view).map(|(_, payload)| payload)));
        let previews = Previews::fetch(&*self.engine.store, views.iter().flat_map(shown_payloads)).await?;
        let (mut tasks, token) = paging
            .cut(views.iter().map(|view| (view.row.created.to_string(), Encoder(&view.row.id, &previews).task(view))));
        // Whether an open task waits depends on who is connected, which the store's index cannot know.
        tasks.retain(|task| status.is_none() || task.status() == wanted);
        // Metadata is content, which no index holds.
        tasks.retain(|task| request.metadata.iter().all(|(key, value)| task.metadata.get(key) == Some(value)));
        Ok(Response::new(ListTasksResponse { tasks, next_page_token: self.marked(token).await? }))
    }

    async fn position_at(&self, time: Option<prost_types::Timestamp>) -> Result<Option<i64>, Error> {
        let Some(time) = time else { return Ok(None) };
        let millis = time.seconds.saturating_mul(1000).saturating_add(i64::from(time.nanos) / 1_000_000);
        self.engine.store.position_at(Time(millis)).await.map(Some)
    }

    async fn list_steps(&self, request: Request<ListStepsRequest>) -> Reply<ListStepsResponse> {
        let (caller, request) = open(request)?;
        let row = self.engine.task(&TaskId::parse(&request.task_id)?, caller.confinement()).await?;
        Ok(Response::new(self.steps(&row, request).await?))
    }

    async fn cancel_task(&self, request: Request<CancelTaskRequest>) -> Reply<CancelTaskResponse> {
        let (caller, request) = open(request)?;
        let id = self.engine.task(&TaskId::parse(&request.task_id)?, caller.confinement()).await?.id;
        let row = self.engine.cancel(id, request.reason, caller.name).await?;
        Ok(Response::new(CancelTaskResponse { task: self.show(row).await? }))
    }

    async fn resume_task(&self, request: Request<ResumeTaskRequest>) -> Reply<ResumeTaskResponse> {
        let (caller, request) = open(request)?;
        let row = self.engine.task(&TaskId::parse(&request.task_id)?, caller.confinement()).await?;
        let seen = request.unless_resumed_after;
        if seen > 0 && self.engine.replay(&row).await?.tree().is_resumed_after(seen) {
            return Ok(Response::new(ResumeTaskResponse { task: self.show(row).await? }));
        }
        if caller.role() == Some(Role::Approver)
            && (request.budget.is_some() || request.fresh || row.summary.end.is_some())
        {
            let message = "an approver may retry what `on_failure: ask` has paused, but not change a budget, drop a journal or resume a task that has ended";
            return Err(Code::PermissionDenied.error(message).into());
        }
        let row = self
            .engine
            .resume(row.id, request.budget.map(convert::limit).transpose()?, request.fresh, caller.name)
            .await?;
        Ok(Response::new(ResumeTaskResponse { task: self.show(row).await? }))
    }

    async fn list_approvals(&self, request: Request<ListApprovalsRequest>) -> Reply<ListApprovalsResponse> {
        let (caller, request) = open(request)?;
        let (mut paging, task) = (Paging::new(request.page_size, &request.page_token)?, chain(&request.task_id)?);
        if let Some(id) = &task {
            self.engine.task(id, caller.confinement()).await?;
        }
        let after = self.page_position(&paging).await?.unwrap_or(0);
        let mut rows = self.engine.store.approvals(task.as_ref(), caller.confinement(), after, paging.limit()).await?;
        paging.fit(&mut rows, |row| Previews::bytes(asked_payloads(row)));
        let payloads = rows.iter().flat_map(|row| asked_payloads(row).map(|payload| (&row.task, payload)));
        let previews = Previews::fetch(&*self.engine.store, payloads.collect::<Vec<_>>()).await?;
        let (approvals, token) =
            paging.cut(rows.iter().map(|row| {
                (row.position.to_string(), Encoder(&row.task, &previews).approval(&row.step, &row.question))
            }));
        Ok(Response::new(ListApprovalsResponse { approvals, next_page_token: self.marked(token).await? }))
    }

    async fn decide_approval(&self, request: Request<DecideApprovalRequest>) -> Reply<DecideApprovalResponse> {
        const MAX_COMMENT_BYTES: usize = 16 << 10;
        let (caller, DecideApprovalRequest { task_id, step, approved, value_json, comment, approval_id, request_id }) =
            open(request)?;
        let task = self.engine.task(&TaskId::parse(&task_id)?, caller.confinement()).await?;
        let id = task.id.clone();
        if comment.len() > MAX_COMMENT_BYTES {
            return Err(Code::LimitExceeded
                .error(format!("the comment is {} bytes, over the limit of {MAX_COMMENT_BYTES}", comment.len()))
                .into());
        }
        if !approved && !value_json.is_empty() {
            return Err(Code::InvalidArgument.error("a rejection has no value; say why in the comment").into());
        }
        let (question, value) = (convert::question_id(&approval_id, &id)?, self.json("the value", value_json).await?);
        let request_id = (!request_id.is_empty()).then(|| convert::request_id(&request_id)).transpose()?;
        if let Some(value) = &value {
            self.engine.give_files(&task, value, caller.giver()).await?;
        }
        let verdict =
            Verdict { step: Some(step.into()), question, approved, value, comment, request_id, is_answer: false };
        let row = self.engine.answer(id, verdict, caller.name).await?;
        Ok(Response::new(DecideApprovalResponse { task: self.show(row).await? }))
    }

    async fn get_payload(&self, request: Request<GetPayloadRequest>) -> Reply<GetPayloadResponse> {
        let (caller, request) = open(request)?;
        let id = TaskId::parse(&request.task_id)?;
        if id.is_task() || !oversees(&caller) {
            self.engine.task(&id, caller.confinement()).await?.require_content()?;
        }
        let digest = Digest::parse(&request.digest)
            .ok_or_else(|| Code::InvalidArgument.error("a digest is 64 hexadecimal digits"))?;
        let missing = || Code::NotFound.error(format!("task {id} keeps no payload {digest}"));
        let starts = self.engine.store.payload_starts(&[(id.clone(), digest)].into(), SMALL_BYTES + 1).await?;
        let start = starts.into_values().next().ok_or_else(missing)?;
        if start.len() <= SMALL_BYTES {
            return Ok(Response::new(GetPayloadResponse { json: String::from_utf8_lossy(&start).into() }));
        }
        // Its size is not known until it is read.
        self.budgets.reserve_reply(self.engine.limits.payload_bytes).await;
        let json = self.engine.store.payload(&id, digest).await?.ok_or_else(missing)?;
        shrink_reply(json.size());
        Ok(Response::new(GetPayloadResponse { json: json.text().into() }))
    }
}
