//! The server's tree of a task's steps, kept up to date by asking for what has changed.

use std::{collections::BTreeMap, iter};

use super::{
    client::{Client, rpc},
    exit::Stop,
};
use crate::proto::{task_service_client::TaskServiceClient, *};

/// Every page as one. Its `sequence` is the first page's, so that nothing which changed meanwhile is missed later.
pub async fn list(client: &Client, request: ListStepsRequest) -> Result<ListStepsResponse, Stop> {
    let mut request = ListStepsRequest { page_size: 1000, ..request };
    let mut all = rpc!(client, TaskServiceClient.list_steps(request.clone())).await?;
    request.page_token = std::mem::take(&mut all.next_page_token);
    while !request.page_token.is_empty() {
        let page = rpc!(client, TaskServiceClient.list_steps(request.clone())).await?;
        all.steps.extend(page.steps);
        request.page_token = page.next_page_token;
    }
    Ok(all)
}

/// By id, which is the order of starting.
#[derive(Default)]
pub struct Steps(pub BTreeMap<u32, Step>);

impl Steps {
    pub fn update(&mut self, changed: Vec<Step>) {
        for step in changed {
            _ = if step.dropped { self.0.remove(&step.step_id) } else { self.0.insert(step.step_id, step) };
        }
    }

    /// The ids from the outermost step down to this one. Sorting by it puts each step below the one that it is inside.
    pub fn ancestry(&self, step: &Step) -> Vec<u32> {
        let outwards = iter::successors(Some(step), |step| self.0.get(&step.parent_id));
        let mut ids: Vec<u32> = outwards.map(|step| step.step_id).collect();
        ids.reverse();
        ids
    }
}

/// Such as "3 of 20 succeeded, 1 failed". Empty unless the step has `for_each`.
pub fn elements(step: &Step) -> String {
    let Some(ElementCounts { total, succeeded, failed, .. }) = step.elements else { return String::new() };
    let of = total.map(|total| format!(" of {total}")).unwrap_or_default();
    let failures = if failed > 0 { format!(", {failed} failed") } else { String::new() };
    format!("{succeeded}{of} succeeded{failures}")
}
