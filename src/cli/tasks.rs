//! `ripieno task`.

use std::time::SystemTime;

use ripieno_core::shorten;

use super::{
    args::{ListTasks, Watch},
    client::{Client, pages, rpc},
    exit::Stop,
    show::{self, Printer, plain, word},
    steps::{self, Steps},
};
use crate::proto::{task_service_client::TaskServiceClient, *};

pub async fn list(client: &Client, args: ListTasks, out: Printer) -> Result<(), Stop> {
    let ListTasks { status, plan, conversation, user, metadata, search, date, limit } = args;
    let midnight = date.map(|date| date.duration_since(jiff::civil::date(1970, 1, 1)).as_secs());
    let time = |seconds| prost_types::Timestamp { seconds, nanos: 0 };
    let status = status
        .and_then(|status| TaskStatus::from_str_name(&format!("TASK_STATUS_{}", status.to_uppercase())))
        .unwrap_or_default();
    let request = ListTasksRequest {
        status: status.into(),
        plan_name: plan.unwrap_or_default(),
        conversation: conversation.unwrap_or_default(),
        user: user.unwrap_or_default(),
        metadata: metadata.into_iter().collect(),
        search: search.unwrap_or_default(),
        start_time: midnight.map(time),
        end_time: midnight.map(|seconds| time(seconds + 24 * 3600)),
        ..Default::default()
    };
    let tasks = pages!(client, TaskServiceClient.list_tasks(request).tasks, limit);
    out.table(&tasks, ["TASK", "STATUS", "PLAN", "CREATED", "SPENT", "NOTE"], |task| {
        let note = task.error.as_ref().map(show::error).unwrap_or_else(|| task.waiting_for.join("; "));
        [
            task.task_id.clone(),
            word(task.status().as_str_name()),
            task.plan_name.clone(),
            show::time(task.create_time),
            show::amount(task.spent),
            shorten(&note, 120).into(),
        ]
    })
}

pub async fn show(client: &Client, task_id: String, out: Printer) -> Result<(), Stop> {
    let task = rpc!(client, TaskServiceClient.get_task(GetTaskRequest { task_id: task_id.clone(), wait: None }))
        .await?
        .task
        .unwrap_or_default();
    let listing = steps::list(client, ListStepsRequest { task_id, critical_path: true, ..Default::default() }).await?;
    let mut tree = Steps::default();
    tree.update(listing.steps);
    let mut steps: Vec<Step> = tree.0.values().cloned().collect();
    if !out.json {
        steps.sort_by_cached_key(|step| tree.ancestry(step));
    }
    let critical = listing.critical_step_ids.iter().filter_map(|id| tree.0.get(id)).filter(|step| step.parent_id == 0);
    let critical: Vec<&str> = critical.map(|step| step.step.as_str()).collect();
    out.either(&task, || {
        let version = if task.plan_version > 0 { format!(" version {}", task.plan_version) } else { String::new() };
        let facts = [
            ("task", task.task_id.clone()),
            ("status", word(task.status().as_str_name())),
            ("plan", format!("{}{version}", task.plan_name)),
            ("owner", task.owner.clone()),
            ("user", task.user.clone()),
            ("turn of", task.conversation.clone()),
            ("created", show::time(task.create_time)),
            ("ended", show::time(task.end_time)),
            ("spent", show::amount(task.spent)),
            ("critical", shorten(&critical.join(" → "), 500).into()),
            ("waiting", task.waiting_for.join("; ")),
            ("error", task.error.as_ref().map(show::error).unwrap_or_default()),
            ("output", shorten(&task.output_json, 2000).into()),
            ("warning", show::unsupported(&task.unsupported).unwrap_or_default()),
        ];
        facts
            .iter()
            .filter(|(_, data)| !data.is_empty())
            .map(|(label, data)| format!("{label:8} {}\n", plain(data)))
            .collect()
    })?;
    out.table(&steps, ["STEP", "STATUS", "AGENT", "ATTEMPTS", "TIME", "QUEUED", "SPENT", "RESULT"], |step| {
        let output = step.output.as_ref().map(|output| show::start(output).into());
        let result = step.error.as_ref().map(show::error).or(output).unwrap_or_default();
        let forced = if step.forced_by.is_empty() { String::new() } else { format!("forced by {}", step.forced_by) };
        let result =
            [steps::elements(step), forced, result].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>();
        let moment = |time: Option<prost_types::Timestamp>| SystemTime::try_from(time?).ok();
        let took =
            moment(step.start_time).zip(moment(step.end_time)).and_then(|(start, end)| end.duration_since(start).ok());
        let queued = step.queue_time.filter(|_| step.attempts > 0).and_then(|time| time.try_into().ok());
        let [took, queued] = [took, queued].map(|time| time.map_or_else(|| "-".into(), show::elapsed));
        [
            step.step.clone(),
            word(step.status().as_str_name()),
            if step.tool.is_empty() { &step.agent } else { &step.tool }.clone(),
            step.attempts.to_string(),
            took,
            queued,
            show::amount(step.spent),
            shorten(&result.join("; "), 100).into(),
        ]
    })
}

pub async fn cancel(client: &Client, task_id: String, reason: Option<String>, out: Printer) -> Result<(), Stop> {
    let task =
        rpc!(client, TaskServiceClient.cancel_task(CancelTaskRequest { task_id, reason: reason.unwrap_or_default() }))
            .await?
            .task
            .unwrap_or_default();
    out.either(&task, || format!("task {} {}", task.task_id, word(task.status().as_str_name())))
}

pub async fn watch(client: &Client, args: Watch, out: Printer) -> Result<(), Stop> {
    let Watch { task, agent, types, cursor, from_start } = args;
    let names_task = task.is_none();
    let request = WatchEventsRequest {
        task_id: task.unwrap_or_default(),
        agent: agent.unwrap_or_default(),
        types,
        cursor: cursor.unwrap_or_default(),
        from_start,
        heartbeats: true,
    };
    let line = |event: &Event| {
        format!(
            "{} {}{}",
            show::time(event.time),
            if names_task { format!("{} ", event.task_id) } else { String::new() },
            show::event(event)
        )
    };
    client.watch(request, async |events| events.iter().try_for_each(|event| out.either(event, || line(event)))).await
}
