//! `ripieno task case`: past tasks, or their steps, as cases.

use std::collections::HashSet;

use clap::{ArgGroup, Args};
use ripieno_core::{Json, object};

use super::feedback::{self, Wanted};
use crate::{
    cli::{
        client::{Client, pages, rpc},
        exit::Stop,
        show::{Printer, word},
    },
    proto::{task_service_client::TaskServiceClient, *},
};

#[derive(Args)]
#[command(group(ArgGroup::new("feedback").multiple(true).conflicts_with("task")))]
pub struct SaveCase {
    #[arg(required_unless_present = "feedback")]
    task: Option<String>,
    /// Take this step's input and output, for a suite that runs its agent
    step: Option<String>,
    /// The case's name [default: the task's id, and the step]
    #[arg(long, conflicts_with = "feedback")]
    name: Option<String>,
    /// In place of one task, take those whose mean rating is at least this
    #[arg(long, value_name = "SCORE", group = "feedback", value_parser = clap::value_parser!(u8).range(1..=5))]
    rated: Option<u8>,
    /// In place of one task, take those in which an approver changed what was shown
    #[arg(long, group = "feedback")]
    edited: bool,
    /// Take only this plan's tasks
    #[arg(long, value_name = "NAME", conflicts_with = "task")]
    plan: Option<String>,
    /// Take this agent's inputs and outputs in those tasks, with the corrections
    #[arg(long, value_name = "NAME", conflicts_with = "task")]
    agent: Option<String>,
    /// How many of the newest tasks to look at
    #[arg(long, value_name = "N", default_value_t = 1000, conflicts_with = "task")]
    max_tasks: usize,
}

pub(super) async fn all_steps(client: &Client, task: &str) -> Result<Vec<Step>, Stop> {
    let request = ListStepsRequest { task_id: task.into(), ..Default::default() };
    Ok(pages!(client, TaskServiceClient.list_steps(request).steps, usize::MAX))
}

/// Those of a task's steps that have these names.
pub(super) async fn find_steps(client: &Client, task: &str, names: &HashSet<&str>) -> Result<Vec<Step>, Stop> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let mut steps = all_steps(client, task).await?;
    steps.retain(|step| names.contains(step.step.as_str()));
    Ok(steps)
}

pub(super) async fn whole(client: &Client, task: &str, payload: Option<&Payload>) -> Result<Option<Json>, Stop> {
    let Some(Payload { json, digest, .. }) = payload.cloned() else { return Ok(None) };
    let request = GetPayloadRequest { task_id: task.into(), digest };
    let json = if json.is_empty() { rpc!(client, TaskServiceClient.get_payload(request)).await?.json } else { json };
    Ok(Json::parse(json).ok())
}

pub async fn save_case(client: &Client, args: SaveCase, out: Printer) -> Result<(), Stop> {
    let SaveCase { task, step, name, rated, edited, plan, agent, max_tasks } = args;
    // In JSON a line can end only between tokens.
    let print = |case: Json| out.line(&case.text().replace(['\n', '\r'], ""));
    if let Some(id) = task {
        return print(case_of(client, id, step, name).await?);
    }
    let (wanted, mut count) = (Wanted { plan: plan.as_deref().unwrap_or_default(), rated, edited, max_tasks }, 0);
    for reviewed in feedback::find(client, &wanted).await? {
        let id = &reviewed.task.task_id;
        let cases = match &agent {
            None => vec![case_of(client, id.clone(), None, None).await?],
            Some(agent) => (reviewed.exchanges(client, agent).await?.into_iter())
                .map(|it| object! {"name": format!("{id}/{}", it.step), "input": it.input, "expect": it.output})
                .collect(),
        };
        count += cases.len();
        cases.into_iter().try_for_each(print)?;
    }
    eprintln!(
        "{count} case{}, from at most the newest {max_tasks} tasks that succeeded",
        if count == 1 { "" } else { "s" }
    );
    Ok(())
}

async fn case_of(client: &Client, id: String, step: Option<String>, name: Option<String>) -> Result<Json, Stop> {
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
    match (status.as_str(), output) {
        ("succeeded", Some(output)) => Ok(object! {"name": name, "input": input, "expect": output}),
        // Whoever saves a failure wants it mended.
        ("failed" | "cancelled", _) => Ok(object! {"name": name, "input": input}),
        (status, _) => Err(refuse(&format!("it is {status}"))),
    }
}
