//! Listing and answering what waits for a person or a signal.

use ripieno_core::shorten;

use super::{
    args::Answer,
    client::{Client, pages, rpc},
    exit::Stop,
    run::{new_id, read_json},
    show::{self, Printer, plain, word},
};
use crate::proto::{task_service_client::TaskServiceClient, *};

pub async fn list(client: &Client, task: Option<String>, out: Printer) -> Result<(), Stop> {
    let request = ListApprovalsRequest { task_id: task.unwrap_or_default(), ..Default::default() };
    let approvals = pages!(client, TaskServiceClient.list_approvals(request).approvals, usize::MAX);
    out.table(&approvals, ["TASK", "STEP", "KIND", "SINCE", "QUESTION", "CONTENT"], |approval| {
        [
            approval.task_id.clone(),
            approval.step.clone(),
            word(approval.kind().as_str_name()),
            show::time(approval.time),
            shorten(&approval.question, 200).into(),
            approval.content.as_ref().map(|content| show::start(content).into()).unwrap_or_default(),
        ]
    })
}

pub async fn decide(
    client: &Client,
    answer: Answer,
    approved: bool,
    value: Option<String>,
    out: Printer,
) -> Result<(), Stop> {
    let Answer { task: task_id, step, comment } = answer;
    let value_json = value.map(|value| read_json("the value", &value)).transpose()?.unwrap_or_default();
    let request = DecideApprovalRequest {
        task_id,
        step: step.clone(),
        approved,
        value_json,
        comment: comment.unwrap_or_default(),
        request_id: uuid::Uuid::now_v7().to_string(),
        ..Default::default()
    };
    let task = rpc!(client, TaskServiceClient.decide_approval(request)).await?.task.unwrap_or_default();
    out.either(&task, || {
        format!("{} {} of task {}", if approved { "approved" } else { "rejected" }, plain(&step), task.task_id)
    })
}

pub async fn answer(
    client: &Client,
    task_id: String,
    step: Option<String>,
    value: &str,
    out: Printer,
) -> Result<(), Stop> {
    let request = AnswerQuestionRequest {
        task_id,
        step: step.unwrap_or_default(),
        value_json: read_json("the value", value)?,
        request_id: new_id(),
        ..Default::default()
    };
    let task = rpc!(client, TaskServiceClient.answer_question(request)).await?.task.unwrap_or_default();
    out.either(&task, || format!("answered task {}", task.task_id))
}

pub async fn signal(
    client: &Client,
    task_id: String,
    name: String,
    value: Option<String>,
    id: Option<String>,
    out: Printer,
) -> Result<(), Stop> {
    let value_json = value.map(|value| read_json("the value", &value)).transpose()?.unwrap_or_default();
    let request = SignalTaskRequest { task_id, name: name.clone(), value_json, signal_id: id.unwrap_or_else(new_id) };
    let task = rpc!(client, TaskServiceClient.signal_task(request)).await?.task.unwrap_or_default();
    out.either(&task, || format!("sent {} to task {}", plain(&name), task.task_id))
}
