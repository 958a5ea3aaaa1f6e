//! `ripieno task case`: a past task, or one step of it, as a case.

use std::collections::HashSet;

use clap::Args;
use ripieno_core::{Json, object};

use crate::{
    cli::{
        client::{Client, pages, rpc},
        exit::Stop,
        show::{Printer, word},
    },
    proto::{task_service_client::TaskServiceClient, *},
};

#[derive(Args)]
pub struct SaveCase {
    task: String,
    /// Take this step's input and output, for a suite that runs its agent
    step: Option<String>,
    /// The case's name [default: the task's id, and the step]
    #[arg(long)]
    name: Option<String>,
}

/// Those of a task's steps that have these names.
pub(super) async fn find_steps(client: &Client, task: &str, names: &HashSet<&str>) -> Result<Vec<Step>, Stop> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let request = ListStepsRequest { task_id: task.into(), ..Default::default() };
    let mut steps = pages!(client, TaskServiceClient.list_steps(request).steps, usize::MAX);
    steps.retain(|step| names.contains(step.step.as_str()));
    Ok(steps)
}

pub(super) async fn whole(client: &Client, task: &str, payload: Option<&Payload>) -> Result<Option<Json>, Stop> {
    let Some(Payload { json, digest, .. }) = payload.cloned() else { return Ok(None) };
    let request = GetPayloadRequest { task_id: task.into(), digest };
    let json = if json.is_empty() { rpc!(client, TaskServiceClient.get_payload(request)).await?.json } else { json };
    Ok(Json::parse(json).ok())
}

pub async fn save_case(client: &Client, SaveCase { task: id, step, name }: SaveCase, out: Printer) -> Result<(), Stop> {
    let (own_name, status, input, output) = match step {
        Some(step) => {
            let found = find_steps(client, &id, &HashSet::from([step.as_str()])).await?.pop();
            let found = found.ok_or_else(|| Stop::Usage(format!("no step {step:?} of task {id} has started")))?;
            let output = whole(client, &id, found.output.as_ref()).await?;
            (format!("{id}/{step}"), word(found.status().as_str_name()), found.input, output)
        }
        None => {
            let request = GetTaskRequest { task_id: id.clone(), wait: None };
            let task = rpc!(client, TaskServiceClient.get_task(request)).await?.task.unwrap_or_default();
            (id.clone(), word(task.status().as_str_name()), task.input, Json::parse(task.output_json).ok())
        }
    };
    let refuse = |why: &str| Stop::Usage(format!("{own_name} cannot be a case: {why}"));
    let input = whole(client, &id, input.as_ref()).await?.ok_or_else(|| refuse("it has no input"))?;
    let name = name.unwrap_or_else(|| own_name.clone());
    let case = match (status.as_str(), output) {
        ("succeeded", Some(output)) => object! {"name": name, "input": input, "expect": output},
        // Whoever saves a failure wants it mended.
        ("failed" | "cancelled", _) => object! {"name": name, "input": input},
        (status, _) => return Err(refuse(&format!("it is {status}"))),
    };
    // In JSON a line can end only between tokens.
    out.line(&case.text().replace(['\n', '\r'], ""))
}
