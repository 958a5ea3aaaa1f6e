//! A2A's methods, each under the rule of the call of ripieno's own that it stands for.

use a2a::*;
use a2a_server::{RequestHandler, ServiceParams};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};

use super::{VISIT, Visit, tasks::CONTEXT};
use crate::{
    api::{Api, convert::Paging, rules::require},
    auth::Caller,
    engine::{NewTask, PlanSource},
    outside::from_parts,
    store::{TaskFilter, TaskRow},
    task::Verdict,
    types::{self, Code, Digest, Fault, Json, Name, shorten},
};

type Updates = BoxStream<'static, Result<StreamResponse, A2AError>>;

const CONTEXT_BYTES: usize = 256;

impl From<Fault> for A2AError {
    fn from(fault: Fault) -> Self {
        let code = match fault.code {
            Code::NotFound | Code::Pruned => error_code::TASK_NOT_FOUND,
            Code::InvalidArgument
            | Code::InvalidInput
            | Code::InvalidOutput
            | Code::LimitExceeded
            | Code::AlreadyExists => error_code::INVALID_PARAMS,
            Code::FailedPrecondition | Code::PermissionDenied => error_code::UNSUPPORTED_OPERATION,
            _ => error_code::INTERNAL_ERROR,
        };
        Self::new(code, fault.message)
    }
}

/// A person's answer: `{"approved": …, "value": …, "comment": …, "step": …}`, or yes or no and then a comment.
fn verdict(answer: &Json, step: Name) -> Result<Verdict, Fault> {
    let text = |key| answer.get(key).and_then(Json::as_str);
    let said = answer.as_str().map(|said| said.trim().split_once([' ', ',', ':', '\n']).unwrap_or((said.trim(), "")));
    let word = said.map(|(word, _)| word.to_lowercase()).or_else(|| answer.get("approved").map(|it| it.text().into()));
    let approved = match word.as_deref() {
        Some("yes" | "approve" | "true") => true,
        Some("no" | "reject" | "false") => false,
        _ => return Err(Code::InvalidArgument.because("answer yes or no, or with data that has `approved`")),
    };
    let comment = said.map(|(_, comment)| comment.trim()).or(text("comment")).unwrap_or_default();
    let value = answer.get("value").filter(|_| approved).cloned();
    Ok(Verdict {
        step: text("step").map_or(step, Name::new),
        question: None,
        approved,
        value,
        comment: shorten(comment, 16 << 10).into(),
    })
}

impl Api {
    /// The caller, if it may make that call of ripieno's own, and the plan that it has come for.
    fn visitor(&self, call: &str, tenant: Option<String>) -> Result<(Caller, Name), Fault> {
        let Visit { caller, plan } =
            VISIT.try_with(Visit::clone).map_err(|_| Code::Internal.because("the call has no caller"))?;
        require(&format!("TaskService/{call}"), caller.role())?;
        let plan = plan.or(tenant).ok_or_else(|| Code::InvalidArgument.because("give the plan's name as `tenant`"))?;
        Ok((caller, self.published.require(&plan)?.clone()))
    }

    async fn visited(&self, call: &str, tenant: Option<String>, id: &str) -> Result<(Caller, TaskRow), Fault> {
        let (caller, plan) = self.visitor(call, tenant)?;
        let row = self.engine.task(&types::TaskId::parse(id)?, caller.confinement()).await?;
        if row.summary.submission.plan_name != plan {
            return Err(Code::NotFound.because(format!("plan {plan:?} has no task {id}")));
        }
        Ok((caller, row))
    }

    /// Starts a task, or answers the one that the message names.
    async fn receive(&self, headers: &ServiceParams, request: SendMessageRequest) -> Result<TaskRow, Fault> {
        let SendMessageRequest { message, tenant, .. } = request;
        let content = from_parts(&message.parts)?;
        if let Some(id) = &message.task_id {
            let (caller, row) = self.visited("DecideApproval", tenant, id).await?;
            let asked = self.engine.store.approvals(Some(&row.id), None, 0, 1).await?.pop();
            let asked =
                asked.ok_or_else(|| Code::FailedPrecondition.because(format!("task {id} waits for no answer")))?;
            self.engine.limits.check_payload("the answer", &content)?;
            return self.engine.answer(row.id, verdict(&content, asked.step)?, caller.name).await;
        }
        let (caller, plan) = self.visitor("SubmitTask", tenant)?;
        if message.message_id.is_empty() || message.context_id.as_ref().is_some_and(|id| id.len() > CONTEXT_BYTES) {
            return Err(Code::InvalidArgument
                .because(format!("a message needs an id, and its context's is at most {CONTEXT_BYTES} bytes")));
        }
        // The same message again joins the same task.
        let id = Digest(*Json::of(&(&caller.name, &plan, &message.message_id)).hash()).to_string();
        let task = NewTask {
            id: types::TaskId::trusted(&id[..32]),
            plan: PlanSource::Stored(plan),
            input: content.text().into(),
            metadata: message.context_id.map(|id| Json::map([(CONTEXT, &Json::of(&id))])),
            traceparent: headers.get("traceparent").and_then(|values| values.first()?.parse().ok()),
            actor: caller.name,
        };
        Ok(self.engine.submit(task).await?.0)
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
        if waits {
            self.a2a_updates(row.clone()).try_for_each(async |_| Ok(())).await?;
            row = self.engine.task(&row.id, None).await?;
        }
        Ok(SendMessageResponse::Task(self.a2a_task(row).await?))
    }

    async fn send_streaming_message(
        &self,
        headers: &ServiceParams,
        request: SendMessageRequest,
    ) -> Result<Updates, A2AError> {
        Ok(self.a2a_updates(self.receive(headers, request).await?).err_into().boxed())
    }

    async fn get_task(&self, _: &ServiceParams, request: GetTaskRequest) -> Result<Task, A2AError> {
        Ok(self.a2a_task(self.visited("GetTask", request.tenant, &request.id).await?.1).await?)
    }

    async fn list_tasks(&self, _: &ServiceParams, request: ListTasksRequest) -> Result<ListTasksResponse, A2AError> {
        let (caller, plan) = self.visitor("ListTasks", request.tenant)?;
        let paging =
            Paging::new(request.page_size.unwrap_or(50).clamp(1, 100) as u32, &request.page_token.unwrap_or_default())?;
        let filter = TaskFilter { owner: caller.confinement().cloned(), plan: Some(plan), status: None };
        let rows = self.engine.store.list_tasks(&filter, paging.number()?.unwrap_or(i64::MAX), paging.limit()).await?;
        let (page, next_page_token) = paging.cut(rows.iter().map(|row| (row.created.to_string(), ())));
        let since = request.status_timestamp_after.map_or(0, |time| time.timestamp_millis());
        let mut tasks = Vec::new();
        for row in rows
            .into_iter()
            .take(page.len())
            .filter(|row| row.summary.end.as_ref().is_none_or(|(time, _)| time.0 >= since))
        {
            let task = self.a2a_task(row).await?;
            let fits = request.context_id.as_ref().is_none_or(|id| *id == task.context_id)
                && request.status.as_ref().is_none_or(|state| *state == task.status.state);
            tasks.extend(fits.then(|| Task {
                artifacts: task.artifacts.filter(|_| request.include_artifacts == Some(true)),
                ..task
            }));
        }
        Ok(ListTasksResponse { total_size: tasks.len() as i32, tasks, next_page_token, page_size: paging.size as i32 })
    }

    async fn cancel_task(&self, _: &ServiceParams, request: CancelTaskRequest) -> Result<Task, A2AError> {
        let (caller, row) = self.visited("CancelTask", request.tenant, &request.id).await?;
        let task = self.a2a_task(self.engine.cancel(row.id, String::new(), caller.name).await?).await?;
        if task.status.state == TaskState::Canceled { Ok(task) } else { Err(A2AError::task_not_cancelable(&task.id)) }
    }

    async fn subscribe_to_task(&self, _: &ServiceParams, request: SubscribeToTaskRequest) -> Result<Updates, A2AError> {
        let (_, row) = self.visited("GetTask", request.tenant, &request.id).await?;
        if row.summary.end.is_some() {
            return Err(A2AError::unsupported_operation(format!("task {} has ended", row.id)));
        }
        Ok(self.a2a_updates(row).err_into().boxed())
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
        Err(A2AError::extended_card_not_configured())
    }
}
