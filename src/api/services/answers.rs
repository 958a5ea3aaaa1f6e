//! What a task's owner sends to a task that waits: signals, and answers to questions.

use ripieno_core::{Code, Error, Json, TaskId, check_signal_name};
use ripieno_machine::{
    rows::TaskRow,
    task::{Signal, Verdict},
};
use ripieno_plan::About;
use tonic::{Request, Response};

use super::{Reply, open};
use crate::{
    api::{Api, auth::Caller, convert},
    proto::*,
};

const MAX_SIGNAL_ID_BYTES: usize = 256;
/// How many of a task's waits are looked through for its questions.
const MAX_WAITS: usize = 1000;

pub(in crate::api) fn signal(name: &str, value: Json, id: String) -> Result<Signal, Error> {
    if id.len() > MAX_SIGNAL_ID_BYTES {
        return Err(Code::InvalidArgument.error(format!("a signal's id can be at most {MAX_SIGNAL_ID_BYTES} bytes")));
    }
    Ok(Signal { name: check_signal_name(name)?, value, id })
}

impl Api {
    pub(super) async fn signal_task(&self, request: Request<SignalTaskRequest>) -> Reply<SignalTaskResponse> {
        let (caller, SignalTaskRequest { task_id, name, value_json, signal_id }) = open(request)?;
        let task = self.engine.task(&TaskId::parse(&task_id)?, caller.confinement()).await?;
        let value = self.json("the signal's value", value_json).await?.unwrap_or_else(Json::null);
        self.engine.give_files(&task, &value, caller.giver()).await?;
        let row = self.engine.signal(task.id, signal(&name, value, signal_id)?, caller.name).await?;
        Ok(Response::new(SignalTaskResponse { task: self.show(row).await? }))
    }

    pub(super) async fn answer_question(
        &self,
        request: Request<AnswerQuestionRequest>,
    ) -> Reply<AnswerQuestionResponse> {
        let (caller, request) = open(request)?;
        let row = self.answer(caller, request).await?;
        Ok(Response::new(AnswerQuestionResponse { task: self.show(row).await? }))
    }

    pub(in crate::api) async fn answer(
        &self,
        caller: Caller,
        request: AnswerQuestionRequest,
    ) -> Result<TaskRow, Error> {
        let AnswerQuestionRequest { task_id, step, value_json, approval_id, request_id } = request;
        let row = self.engine.task(&TaskId::parse(&task_id)?, caller.confinement()).await?;
        let value = self.json("the answer", value_json).await?;
        let value = value.ok_or_else(|| Code::InvalidArgument.error("an answer needs a value"))?;
        if step.is_empty() && approval_id.is_empty() && row.summary.approvals > 1 {
            self.require_one_question(&row.id).await?;
        }
        let request_id = (!request_id.is_empty()).then(|| convert::request_id(&request_id)).transpose()?;
        self.engine.give_files(&row, &value, caller.giver()).await?;
        let verdict = Verdict {
            step: (!step.is_empty()).then(|| step.into()),
            question: convert::question_id(&approval_id, &row.id)?,
            ..Verdict::answer(value, request_id)
        };
        self.engine.answer(row.id, verdict, caller.name).await
    }

    async fn require_one_question(&self, task: &TaskId) -> Result<(), Error> {
        let waits = self.engine.store.approvals(Some(task), None, 0, MAX_WAITS).await?;
        let questions = waits.iter().filter(|row| row.question.about == About::Question);
        let steps: Vec<String> = questions.take(10).map(|row| format!("{:?}", row.step)).collect();
        if steps.len() > 1 {
            let why = format!("task {task} has several open questions, so name the step: {}", steps.join(", "));
            return Err(Code::InvalidArgument.error(why));
        }
        Ok(())
    }
}
