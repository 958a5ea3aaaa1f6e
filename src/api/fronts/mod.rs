//! Plans behind the protocols that people's front ends already speak. Each is a reader of the task's reply.

mod ag_ui;
mod mcp;
pub(super) mod plan_model;
mod reply;
mod text;

use axum::{
    Router,
    routing::{get, post},
};
use ripieno_core::{Code, Digest, Error, FileId, Json, Name, TaskId, TraceParent};
use ripieno_machine::{rows::TaskRow, task::Verdict};
use serde::Serialize;

pub use self::mcp::McpConfig;
use super::{Api, auth::Caller, convert};
use crate::proto::{
    SubmitTaskRequest,
    submit_task_request::{Argument, Source},
};

/// As for its messages.
const MAX_TOKEN_ANSWER_BYTES: usize = 256 << 10;

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/v1/tasks/{id}/text", get(text::serve))
        .route("/v1/ag-ui/{plan}", post(ag_ui::serve))
        .route("/mcp", post(mcp::serve))
}

/// The same for each copy of a request. Task ids are shared by all keys, so the caller's name is part of it.
fn derived_id(caller: &Caller, request: &impl Serialize) -> String {
    Digest(*Json::of(&(&caller.name, request)).hash()).to_string()[..32].into()
}

/// Users' JSON may have line breaks between its tokens, which not every client reads in an event.
fn one_line(data: &Json) -> String {
    data.text().replace(['\r', '\n'], " ")
}

fn invalid(message: impl Into<String>) -> Error {
    Code::InvalidArgument.error(message)
}

/// A chat message's `content`: a string, or a list of parts that are all text.
fn content_text(message: &Json) -> Option<String> {
    let content = message.get("content")?;
    let part = |part: &Json| part.get("text")?.as_str().map(String::from);
    let parts = || Some(content.as_list()?.iter().map(part).collect::<Option<Vec<_>>>()?.join("\n"));
    content.as_str().map(String::from).or_else(parts)
}

fn has_role(message: &Json, role: &str) -> bool {
    message.get("role").and_then(Json::as_str) == Some(role)
}

/// A task to start from a stored plan. An empty field is as in `SubmitTaskRequest`.
#[derive(Default)]
struct Start {
    id: String,
    plan: String,
    input: String,
    conversation: String,
    user: String,
    traceparent: Option<TraceParent>,
}

impl Api {
    /// Returns the task to follow, which in a conversation may be a turn whose question the input has answered.
    async fn start(&self, caller: &Caller, start: Start) -> Result<TaskId, Error> {
        let Start { id: task_id, plan, input, conversation, user, traceparent } = start;
        let (source, argument) = (Some(Source::PlanName(plan)), Some(Argument::InputJson(input)));
        let request = SubmitTaskRequest { task_id, source, argument, conversation, user, ..Default::default() };
        Ok(self.engine.submit(convert::new_task(request, caller, traceparent)?).await?.0.id)
    }

    /// The task that a wait's id names, if the caller may see it and it runs this stored plan.
    async fn task_of_wait(&self, caller: &Caller, wait_id: &str, plan: &str) -> Result<TaskRow, Error> {
        let id = TaskId::parse(wait_id.rsplit_once('/').map_or(wait_id, |(task, _)| task))?;
        let row = self.visible_task(caller, &id).await?;
        if stored_plan(&row).is_none_or(|name| name != plan) {
            return Err(Code::NotFound.error(format!("this plan has no task {id}")));
        }
        Ok(row)
    }

    /// Answers a question, and never an approval. The same answer again changes nothing.
    async fn answer_with(&self, caller: &Caller, task: &TaskId, question_id: &str, value: Json) -> Result<(), Error> {
        if caller.token().is_some() && value.size() > MAX_TOKEN_ANSWER_BYTES {
            let why = format!("the answer is over a token's limit of {MAX_TOKEN_ANSWER_BYTES} bytes");
            return Err(Code::LimitExceeded.error(why));
        }
        // The key's files are those of all its users.
        if caller.token().is_some() && !FileId::all_in(value.text()).is_empty() {
            return Err(Code::PermissionDenied.error("a token's answer cannot name a file"));
        }
        let request_id = Name::from(derived_id(caller, &(question_id, value.canonical())));
        let question = convert::question_id(question_id, task)?;
        let verdict = Verdict { question, ..Verdict::answer(value, Some(request_id)) };
        self.engine.answer(task.clone(), verdict, caller.name.clone()).await.map(drop)
    }

    /// For a caller that may have only text. If the question's schema refuses that, the text is read as JSON. So it
    /// is if the question is over, as this may be a repeat of an answer that was read in that way.
    async fn answer_loosely(
        &self,
        caller: &Caller,
        task: &TaskId,
        question_id: &str,
        value: Json,
    ) -> Result<(), Error> {
        let parsed = value.as_str().and_then(|text| self.engine.limits.admit("", text.into(), Code::Internal).ok());
        match (self.answer_with(caller, task, question_id, value).await, parsed) {
            (Err(error), Some(parsed)) if matches!(error.code, Code::InvalidArgument | Code::FailedPrecondition) => {
                self.answer_with(caller, task, question_id, parsed).await
            }
            (result, _) => result,
        }
    }
}

/// A plan that came as text may have any name.
fn stored_plan(row: &TaskRow) -> Option<&Name> {
    let submission = &row.summary.submission;
    (submission.plan_version > 0).then_some(&submission.plan_name)
}
