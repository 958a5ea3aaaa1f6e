use ripieno_core::{Digest, Json, check_name};
use ripieno_machine::{node::Published, rows, triggers::TriggerRow};
use ripieno_plan::{Schedule, TriggerSource, check_topic};
use tonic::{Request, Response};

use super::{Reply, acting, open};
use crate::{
    api::{
        Api,
        auth::Caller,
        convert::{self, Paging},
    },
    proto::{trigger_service_server::TriggerService, *},
    runtime::NewMessage,
};

serve! {
    TriggerService:
    fn list_triggers(ListTriggersRequest) -> ListTriggersResponse;
    fn pause_triggers(PauseTriggersRequest) -> PauseTriggersResponse;
    fn resume_triggers(ResumeTriggersRequest) -> ResumeTriggersResponse;
    fn publish(PublishRequest) -> PublishResponse;
}

impl Api {
    async fn list_triggers(&self, request: Request<ListTriggersRequest>) -> Reply<ListTriggersResponse> {
        let paging = Paging::new(request.get_ref().page_size, &request.get_ref().page_token)?;
        let rows = self.engine.store.list_triggers(&paging.after, paging.limit()).await?;
        // A page never ends inside a plan.
        let plan = |row: TriggerRow| {
            (row.plan.to_string(), ListTriggersResponse { triggers: triggers(row), ..Default::default() })
        };
        let (plans, next_page_token) = paging.cut(rows.into_iter().map(plan));
        let triggers = plans.into_iter().flat_map(|plan| plan.triggers).collect();
        Ok(Response::new(ListTriggersResponse { triggers, next_page_token }))
    }

    async fn pause_triggers(&self, request: Request<PauseTriggersRequest>) -> Reply<PauseTriggersResponse> {
        let (caller, request) = open(request)?;
        let row =
            self.engine.pause_triggers(check_name("plan name", &request.plan, &['-'])?, true, caller.name).await?;
        Ok(Response::new(PauseTriggersResponse { triggers: triggers(row) }))
    }

    async fn resume_triggers(&self, request: Request<ResumeTriggersRequest>) -> Reply<ResumeTriggersResponse> {
        let (caller, request) = open(request)?;
        let row =
            self.engine.pause_triggers(check_name("plan name", &request.plan, &['-'])?, false, caller.name).await?;
        Ok(Response::new(ResumeTriggersResponse { triggers: triggers(row) }))
    }

    async fn publish(&self, request: Request<PublishRequest>) -> Reply<PublishResponse> {
        let traceparent = convert::traceparent(request.metadata().as_ref());
        let (caller, PublishRequest { topic, value_json, id, place }) = open(request)?;
        let value = self.json("the message's value", value_json).await?.unwrap_or_else(|| Json::map([]));
        let id = match place.filter(|_| !id.is_empty()) {
            Some(JournalPlace { scope, key, occurrence }) => {
                let content = if key.is_empty() { *value.hash() } else { Default::default() };
                Digest::of(&[&content, Json::of(&(id, scope, key, occurrence.unwrap_or(0))).text().as_bytes()])
                    .to_string()
            }
            None => id,
        };
        Ok(Response::new(self.publish_as(caller, &topic, value, id, traceparent).await?))
    }

    pub(in crate::api) async fn publish_as(
        &self,
        caller: Caller,
        topic: &str,
        value: Json,
        id: String,
        traceparent: Option<ripieno_core::TraceParent>,
    ) -> Result<PublishResponse, ripieno_core::Error> {
        let attempt = acting(&caller).map(|acting| acting.attempt);
        let is_admin = caller.role() == Some(rows::Role::Admin);
        let message =
            NewMessage { topic: check_topic(topic)?, value, id, owner: caller.name, is_admin, attempt, traceparent };
        let Published { results, is_duplicate } = self.engine.publish(message).await?;
        let deliveries = results.into_iter().map(|result| {
            let plan = result.plan.to_string();
            match result.task {
                Ok(task) => Delivery { plan, task_id: task.to_string(), error: None },
                Err(error) => {
                    let error = Some(Error { code: error.code.as_str().into(), message: error.message });
                    Delivery { plan, task_id: String::new(), error }
                }
            }
        });
        Ok(PublishResponse { deliveries: deliveries.collect(), duplicate: is_duplicate })
    }
}

fn triggers(row: TriggerRow) -> Vec<Trigger> {
    let mut triggers = Vec::new();
    for state in row.triggers {
        let mut trigger = Trigger {
            plan: row.plan.to_string(),
            paused: row.paused,
            owner: state.schedule().map(|_| row.owner.to_string()).unwrap_or_default(),
            next_run_time: state.next.map(timestamp),
            last_run_time: state.last_run.as_ref().map(|run| timestamp(run.time)),
            last_task_id: state.last_run.map(|run| run.task.to_string()).unwrap_or_default(),
            last_skip_time: state.last_skip.as_ref().map(|skip| timestamp(skip.time)),
            last_skip_reason: state.last_skip.map(|skip| skip.reason).unwrap_or_default(),
            ..Trigger::default()
        };
        match state.source {
            TriggerSource::Topic(topic) => trigger.topic = topic.into(),
            TriggerSource::Schedule(Schedule::Cron { line, timezone }) => {
                (trigger.cron, trigger.timezone) = (line, timezone.into())
            }
            TriggerSource::Schedule(Schedule::Every { seconds }) => {
                trigger.every = Some(prost_types::Duration { seconds, nanos: 0 })
            }
        }
        triggers.push(trigger);
    }
    triggers
}
