//! A2A's methods, each under the rule of the call of ripieno's own that it stands for.

use a2a::*;
use a2a_server::{RequestHandler, ServiceParams};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use ripieno_core::{Code, Digest, Error, Json, Name, shorten};
use ripieno_machine::rows::TaskRow;

use super::{
    VISIT, Visit,
    answer::verdict,
    tasks::{CONTEXT, Until},
    validate,
};
use crate::{
    api::{Api, auth::Caller, guard::take_request_bytes, rules::require},
    runtime::{NewTask, PlanSource},
    store::TaskFilter,
};

type Updates = BoxStream<'static, Result<StreamResponse, A2AError>>;

pub fn a2a_error(error: Error) -> A2AError {
    let code = match error.code {
        Code::NotFound | Code::Pruned | Code::Erased => error_code::TASK_NOT_FOUND,
        Code::InvalidArgument
        | Code::InvalidInput
        | Code::InvalidOutput
        | Code::LimitExceeded
        | Code::AlreadyExists => error_code::INVALID_PARAMS,
        Code::FailedPrecondition => error_code::UNSUPPORTED_OPERATION,
        Code::PermissionDenied | Code::Overloaded | Code::Unavailable => {
            _ = VISIT.try_with(|visit| visit.refusal.set(error.clone()));
            error_code::INTERNAL_ERROR
        }
        _ => error_code::INTERNAL_ERROR,
    };
    A2AError::new(code, error.message)
}

impl Api {
    /// The caller, if it may make that call of ripieno's own, and the plan that it has come for.
    fn visitor(&self, call: &str, tenant: Option<String>) -> Result<(Caller, Name), A2AError> {
        let Visit { caller, plan, version, .. } =
            VISIT.try_with(Visit::clone).map_err(|_| A2AError::internal("the call has no caller"))?;
        validate::version(version.as_deref())?;
        require(&format!("TaskService/{call}"), caller.role()).map_err(a2a_error)?;
        let plan = match (plan, tenant) {
            (Some(plan), Some(tenant)) if plan != tenant => {
                return Err(A2AError::invalid_params("`tenant` names another plan than the URL does"));
            }
            (Some(plan), _) | (None, Some(plan)) => plan,
            (None, None) => return Err(A2AError::invalid_params("give the plan's name as `tenant`")),
        };
        Ok((caller, self.published.require(&plan).map_err(a2a_error)?.clone()))
    }

    async fn visited(&self, call: &str, tenant: Option<String>, id: &str) -> Result<(Caller, TaskRow), A2AError> {
        let (caller, plan) = self.visitor(call, tenant)?;
        if id.is_empty() {
            return Err(A2AError::invalid_params("`id` is required"));
        }
        // A2A's ids are opaque, so one that ripieno would never give names no task.
        let missing = || A2AError::task_not_found(&shorten(id, 128));
        let id = ripieno_core::TaskId::parse(id).map_err(|_| missing())?;
        let row = self.engine.task(&id, caller.confinement()).await.map_err(a2a_error)?;
        if row.summary.submission.plan_name != plan || row.head.is_erased() {
            return Err(missing());
        }
        Ok((caller, row))
    }

    /// A large message is let go of at its commit, as its task may need the room.
    async fn receive(&self, headers: &ServiceParams, request: SendMessageRequest) -> Result<TaskRow, A2AError> {
        let row = self.start_or_answer(headers, request).await?;
        if take_request_bytes().is_none() {
            return Ok(row);
        }
        // As it is stored, without the content.
        self.engine.task(&row.id, None).await.map_err(a2a_error)
    }

    /// Starts a task, or answers the one that the message names.
    async fn start_or_answer(&self, headers: &ServiceParams, request: SendMessageRequest) -> Result<TaskRow, A2AError> {
        validate::message(&request)?;
        let SendMessageRequest { mut message, tenant, .. } = request;
        if let Some(id) = message.task_id.clone() {
            return self.receive_answer(tenant, &id, &mut message).await;
        }
        let (caller, plan) = self.visitor("SubmitTask", tenant)?;
        // The same message again joins the same task.
        let id = Digest(*Json::of(&(&caller.name, &plan, &message.message_id)).hash()).to_string();
        let task = NewTask {
            id: ripieno_core::TaskId::trusted(&id[..32]),
            plan: PlanSource::Stored(plan),
            input: self.message_value(&caller, &mut message.parts).await?.text().into(),
            metadata: message.context_id.as_ref().map(|id| Json::map([(CONTEXT, &Json::of(id))])),
            traceparent: headers.get("traceparent").and_then(|values| values.first()?.parse().ok()),
            is_client: caller.confinement().is_some(),
            actor: caller.name,
            names: Default::default(),
            handles: None,
            isolation: None,
        };
        let mut row = self.engine.submit(task).await.map_err(a2a_error)?.0;
        self.require_context(&mut row, &message).await?;
        Ok(row)
    }

    async fn receive_answer(
        &self,
        tenant: Option<String>,
        id: &str,
        message: &mut Message,
    ) -> Result<TaskRow, A2AError> {
        let (_, seen) = self.visited("GetTask", tenant.clone(), id).await?;
        let oldest = self.engine.store.approvals(Some(&seen.id), None, 0, 1).await.map_err(a2a_error)?.pop();
        let is_question = oldest.is_some_and(|wait| wait.question.about == ripieno_plan::About::Question);
        let (caller, mut row) =
            self.visited(if is_question { "AnswerQuestion" } else { "DecideApproval" }, tenant, id).await?;
        self.require_context(&mut row, message).await?;
        let content = self.message_value(&caller, &mut message.parts).await?;
        self.engine.limits.check_payload("the answer", &content).map_err(a2a_error)?;
        self.engine.give_files(&row, &content, caller.giver()).await.map_err(a2a_error)?;
        if is_question {
            let answer = ripieno_machine::task::Verdict::answer(content, Some(message.message_id.as_str().into()));
            return self.engine.answer(row.id, answer, caller.name).await.map_err(a2a_error);
        }
        // Whether a well-formed answer is a retry is for the engine to say, even if nothing waits.
        match verdict(&row.id, &message.message_id, &content) {
            Ok(verdict) => self.engine.answer(row.id, verdict, caller.name).await.map_err(a2a_error),
            Err(error) if row.summary.approvals > 0 => Err(a2a_error(error)),
            Err(_) => Err(A2AError::unsupported_operation(format!("task {} takes no answer: nothing waits", row.id))),
        }
    }

    async fn require_context(&self, row: &mut TaskRow, message: &Message) -> Result<(), A2AError> {
        let Some(context_id) = &message.context_id else { return Ok(()) };
        if self.context_ids(std::slice::from_mut(row)).await.map_err(a2a_error)?.contains(context_id) {
            return Ok(());
        }
        Err(A2AError::invalid_params(format!("`contextId` is not that of task {}, which the message is for", row.id)))
    }
}

#[async_trait::async_trait]
impl RequestHandler for Api {
    async fn send_message(
        &self,
        headers: &ServiceParams,
        request: SendMessageRequest,
    ) -> Result<SendMessageResponse, A2AError> {
        let waits =
            request.configuration.as_ref().and_then(|configuration| configuration.return_immediately) != Some(true);
        let mut row = self.receive(headers, request).await?;
        loop {
            let task = self.a2a_task(row.clone()).await.map_err(a2a_error)?;
            if !waits || Until::Interrupted.is_reached(&task) {
                return Ok(SendMessageResponse::Task(task));
            }
            drop(task);
            self.a2a_updates(row.clone(), Until::Interrupted)
                .try_for_each(async |_| Ok(()))
                .await
                .map_err(a2a_error)?;
            row = self.engine.task(&row.id, None).await.map_err(a2a_error)?;
        }
    }

    async fn send_streaming_message(
        &self,
        headers: &ServiceParams,
        request: SendMessageRequest,
    ) -> Result<Updates, A2AError> {
        Ok(self.a2a_updates(self.receive(headers, request).await?, Until::Interrupted).map_err(a2a_error).boxed())
    }

    async fn get_task(&self, _: &ServiceParams, request: GetTaskRequest) -> Result<Task, A2AError> {
        validate::history_length(request.history_length)?;
        self.a2a_task(self.visited("GetTask", request.tenant, &request.id).await?.1).await.map_err(a2a_error)
    }

    async fn list_tasks(&self, _: &ServiceParams, request: ListTasksRequest) -> Result<ListTasksResponse, A2AError> {
        validate::history_length(request.history_length)?;
        validate::page_size(request.page_size.map(i64::from))?;
        let (caller, plan) = self.visitor("ListTasks", request.tenant.clone())?;
        let visible = TaskFilter { owner: caller.confinement().cloned(), plan: Some(plan), ..Default::default() };
        self.list_a2a_tasks(visible, &request).await.map_err(a2a_error)
    }

    async fn cancel_task(&self, _: &ServiceParams, request: CancelTaskRequest) -> Result<Task, A2AError> {
        let (caller, row) = self.visited("CancelTask", request.tenant, &request.id).await?;
        let task = self
            .a2a_task(self.engine.cancel(row.id, String::new(), caller.name).await.map_err(a2a_error)?)
            .await
            .map_err(a2a_error)?;
        if task.status.state == TaskState::Canceled { Ok(task) } else { Err(A2AError::task_not_cancelable(&task.id)) }
    }

    async fn subscribe_to_task(&self, _: &ServiceParams, request: SubscribeToTaskRequest) -> Result<Updates, A2AError> {
        let (_, row) = self.visited("GetTask", request.tenant, &request.id).await?;
        if row.summary.end.is_some() {
            return Err(A2AError::unsupported_operation(format!("task {} has ended", row.id)));
        }
        Ok(self.a2a_updates(row, Until::Terminal).map_err(a2a_error).boxed())
    }

    async fn create_push_config(
        &self,
        _: &ServiceParams,
        _: TaskPushNotificationConfig,
    ) -> Result<TaskPushNotificationConfig, A2AError> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn get_push_config(
        &self,
        _: &ServiceParams,
        _: GetTaskPushNotificationConfigRequest,
    ) -> Result<TaskPushNotificationConfig, A2AError> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn list_push_configs(
        &self,
        _: &ServiceParams,
        _: ListTaskPushNotificationConfigsRequest,
    ) -> Result<ListTaskPushNotificationConfigsResponse, A2AError> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn delete_push_config(
        &self,
        _: &ServiceParams,
        _: DeleteTaskPushNotificationConfigRequest,
    ) -> Result<(), A2AError> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn get_extended_agent_card(
        &self,
        _: &ServiceParams,
        _: GetExtendedAgentCardRequest,
    ) -> Result<AgentCard, A2AError> {
        Err(A2AError::unsupported_operation("this agent has no extended card"))
    }
}
