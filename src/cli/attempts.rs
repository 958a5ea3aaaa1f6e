//! `ripieno task show TASK STEP` and `ripieno task calls`.

use super::{
    client::{Client, pages, rpc},
    exit::Stop,
    show::{self, Printer, plain, plain_lines},
};
use crate::proto::{task_service_client::TaskServiceClient, *};

/// Under its label, and indented so that no line of it can pass for one of ours. Nothing if it is empty.
fn block(label: &str, text: &str) -> String {
    let lines: String = plain_lines(text).lines().map(|line| format!("\n    {line}")).collect();
    if lines.is_empty() { lines } else { format!("\n  {label}:{lines}") }
}

pub async fn show(client: &Client, task_id: String, step: String, out: Printer) -> Result<(), Stop> {
    let request = ListAttemptsRequest { task_id, step: step.clone(), ..Default::default() };
    let attempts = pages!(client, TaskServiceClient.list_attempts(request).attempts, usize::MAX);
    if attempts.is_empty() && !out.json {
        return out.line(&format!("no agent has made an attempt at step {}", plain(&step)));
    }
    attempts.iter().try_for_each(|attempt| {
        out.either(attempt, || {
            let Attempt { agent, version, worker_id, worker_name, status, .. } = attempt;
            let version = if version.is_empty() { String::new() } else { format!(" {version}") };
            let heading = format!("attempt {} of {agent}{version}: {status}", attempt.attempt);
            let times = format!("{} to {}", show::time(attempt.start_time), show::time(attempt.end_time));
            [
                plain(&heading),
                format!("\n  worker: {}", plain(format!("{worker_name} ({worker_id})").trim_start())),
                format!("\n  time: {}", times.trim_end_matches(" to ")),
                block("log", &attempt.log_lines.join("\n")),
                block("error", &attempt.error.as_ref().map(show::error).unwrap_or_default()),
                block("traceback", &attempt.traceback),
            ]
            .concat()
        })
    })
}

pub async fn calls(client: &Client, task_id: String, step: Option<String>, out: Printer) -> Result<(), Stop> {
    let request = ListCallsRequest { task_id: task_id.clone(), step: step.unwrap_or_default(), ..Default::default() };
    for mut call in pages!(client, TaskServiceClient.list_calls(request).calls, usize::MAX) {
        for payload in call.request.iter_mut().chain(&mut call.reply).filter(|payload| !payload.preview.is_empty()) {
            let whole = GetPayloadRequest { task_id: task_id.clone(), digest: payload.digest.clone() };
            (payload.json, payload.preview) =
                (rpc!(client, TaskServiceClient.get_payload(whole)).await?.json, String::new());
        }
        out.either(&call, || {
            let what = match &call.model_call {
                Some(model) => format!("model {}, {}", model.model, show::amount(model.charge)),
                None => format!("tool {}", call.tool),
            };
            let text = |payload: &Option<Payload>| match payload {
                Some(payload) if payload.json.is_empty() => "(not kept)".into(),
                payload => payload.as_ref().map(|payload| payload.json.clone()).unwrap_or_default(),
            };
            [
                plain(&format!("{} {}, attempt {}: {what}", show::time(call.start_time), call.step, call.attempt)),
                block("request", &text(&call.request)),
                block("reply", &text(&call.reply)),
                block("error", &call.error.as_ref().map(show::error).unwrap_or_default()),
            ]
            .concat()
        })?;
    }
    Ok(())
}
