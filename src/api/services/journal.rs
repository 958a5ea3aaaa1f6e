use ripieno_core::{Code, Error, Json, Name, check_signal_name};
use ripieno_machine::task::{self, CallKind, Outcome};
use ripieno_plan::Schema;
use tonic::{Request, Response};

use super::{Reply, open, require_acting};
use crate::{
    api::{Api, convert, guard::take_request_bytes, signals::SignalToken},
    proto::{journal_service_server::JournalService, wait_request::What, *},
    runtime::{Payer, offload},
};

const MAX_QUESTION_BYTES: usize = 64 << 10;

serve! {
    JournalService:
    fn get_result(GetResultRequest) -> GetResultResponse;
    fn record_result(RecordResultRequest) -> RecordResultResponse;
    fn wait(WaitRequest) -> WaitResponse;
    fn abandon_wait(AbandonWaitRequest) -> AbandonWaitResponse;
    fn get_remaining_budget(GetRemainingBudgetRequest) -> GetRemainingBudgetResponse;
    fn get_signal_url(GetSignalUrlRequest) -> GetSignalUrlResponse;
}

fn result_place(place: Option<JournalPlace>) -> Result<task::JournalPlace, Error> {
    let place = Some(convert::place(place)?).filter(|place| !place.key.is_empty() && place.occurrence.is_some());
    place.ok_or_else(|| Code::InvalidArgument.error("a result needs a name and an occurrence"))
}

fn question_text(text: &str) -> Result<Json, Error> {
    if text.trim().is_empty() || text.len() > MAX_QUESTION_BYTES {
        let why =
            format!("the text of a question must be 1 to {MAX_QUESTION_BYTES} bytes, and is {}", text.trim().len());
        return Err(Code::InvalidArgument.error(why));
    }
    Ok(Json::of(text))
}

impl Api {
    async fn get_result(&self, request: Request<GetResultRequest>) -> Reply<GetResultResponse> {
        let (caller, request) = open(request)?;
        let result = self.engine.result(require_acting(&caller)?.attempt, result_place(request.place)?).await?;
        self.budgets.reserve_reply(result.as_ref().map_or(0, |result| result.value.size)).await;
        let response =
            result.map(|it| GetResultResponse { value_json: it.value.json().text().into(), failed: it.failed });
        Ok(Response::new(response.unwrap_or_default()))
    }

    async fn record_result(&self, request: Request<RecordResultRequest>) -> Reply<RecordResultResponse> {
        let (caller, RecordResultRequest { place, value_json, failed }) = open(request)?;
        let value = self.json("the step's result", value_json).await?;
        let value = value.ok_or_else(|| Code::InvalidArgument.error("a result needs a value"))?;
        self.engine.record_result(require_acting(&caller)?.attempt, result_place(place)?, value, failed).await?;
        Ok(Response::new(RecordResultResponse {}))
    }

    async fn wait(&self, request: Request<WaitRequest>) -> Reply<WaitResponse> {
        let (caller, WaitRequest { request_id, place, what, timeout, peek }) = open(request)?;
        let (attempt, timeout) = (require_acting(&caller)?.attempt, convert::duration("timeout", timeout)?);
        let (mut target, mut input) = (Name::default(), Json::null());
        let kind = match what.ok_or_else(|| Code::InvalidArgument.error("say what to wait for"))? {
            What::Signal(name) => {
                target = check_signal_name(&name)?;
                CallKind::Signal { timeout }
            }
            What::Sleep(duration) => CallKind::Sleep(convert::duration("sleep", Some(duration))?.unwrap_or_default()),
            What::Question(QuestionRequest { text, schema_json }) => CallKind::Question {
                text: question_text(&text)?,
                schema: self.answer_schema(schema_json).await?,
                timeout,
            },
            What::Approval(ApprovalRequest { text, content_json }) => {
                input = self.json("the content to approve", content_json).await?.unwrap_or(input);
                CallKind::Approval { text: question_text(&text)?, timeout }
            }
        };
        let wait = task::Request::new(convert::request_id(&request_id)?, convert::place(place)?, target, input, kind);
        let (step, outcome) =
            self.engine.child(&attempt, task::Request { peeks: peek, ..wait }, take_request_bytes()).await?;
        self.budgets.reserve_reply(outcome.as_ref().and_then(Outcome::output).map_or(0, |output| output.size)).await;
        let (output_json, error) = convert::child_call(&attempt.task, &step, outcome.as_ref());
        Ok(Response::new(WaitResponse { step: step.into(), output_json, error }))
    }

    async fn answer_schema(&self, text: String) -> Result<Option<Json>, Error> {
        if text.len() > MAX_QUESTION_BYTES {
            return Err(
                Code::LimitExceeded.error(format!("a question's schema can be at most {MAX_QUESTION_BYTES} bytes"))
            );
        }
        let Some(schema) = self.json("the question's schema", text).await? else { return Ok(None) };
        let wrong = |why| Code::InvalidArgument.error(format!("the question's schema {why}"));
        offload(usize::MAX, move || Schema::compile_declared(&schema).map(|_| Some(schema.clone())).map_err(wrong))
            .await
    }

    async fn abandon_wait(&self, request: Request<AbandonWaitRequest>) -> Reply<AbandonWaitResponse> {
        let (caller, request) = open(request)?;
        self.engine.abandon_wait(require_acting(&caller)?.attempt, convert::request_id(&request.request_id)?).await?;
        Ok(Response::new(AbandonWaitResponse {}))
    }

    async fn get_remaining_budget(
        &self,
        request: Request<GetRemainingBudgetRequest>,
    ) -> Reply<GetRemainingBudgetResponse> {
        let (caller, request) = open(request)?;
        let acting = require_acting(&caller)?;
        let payer = Payer { attempt: Some((acting.attempt.clone(), acting.agent)), owner: caller.name };
        let (place, scopes) = (convert::place(request.place)?, self.gateway.catalog().budgets(&payer));
        let remaining = self.engine.remaining_budget(acting.attempt, place, scopes).await?;
        Ok(Response::new(GetRemainingBudgetResponse { remaining: Some(remaining.into()) }))
    }

    async fn get_signal_url(&self, request: Request<GetSignalUrlRequest>) -> Reply<GetSignalUrlResponse> {
        let (caller, request) = open(request)?;
        let attempt = require_acting(&caller)?.attempt;
        let token = SignalToken { task: attempt.task.clone(), name: check_signal_name(&request.name)? };
        self.engine.require_running(attempt).await?;
        let path = token.path(&self.engine.identity.secret);
        Ok(Response::new(GetSignalUrlResponse { path, base_url: self.public_url.to_string() }))
    }
}
