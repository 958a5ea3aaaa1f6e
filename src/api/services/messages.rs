use ripieno_core::{Json, check_name};
use ripieno_machine::task::{self, CallKind, Outcome};
use tonic::{Request, Response};

use super::{Reply, open, require_acting};
use crate::{
    api::{Api, convert, guard::take_request_bytes},
    proto::{message_service_server::MessageService, *},
};

serve! {
    MessageService:
    fn send_message(SendMessageRequest) -> SendMessageResponse;
}

impl Api {
    async fn send_message(&self, request: Request<SendMessageRequest>) -> Reply<SendMessageResponse> {
        let (caller, request) = open(request)?;
        let attempt = require_acting(&caller)?.attempt;
        let priority = match request.priority() {
            Priority::Unspecified => None,
            Priority::Low => Some(ripieno_core::Priority::Low),
            Priority::Normal => Some(ripieno_core::Priority::Normal),
            Priority::High => Some(ripieno_core::Priority::High),
        };
        let reply_to = convert::sequence("reply_to", &request.reply_to, &attempt.task)?;
        let (kind, place) =
            (CallKind::Message { wait: request.wait, priority, reply_to }, convert::place(request.place)?);
        let (id, agent) =
            (convert::request_id(&request.request_id)?, check_name("agent name", &request.agent, &['-'])?);
        let input = self.json("the message's input", request.input_json).await?.unwrap_or_else(|| Json::map([]));
        let message = task::Request::new(id, place, agent, input, kind);
        let (step, outcome) = self.engine.child(&attempt, message, take_request_bytes()).await?;
        self.budgets.reserve_reply(outcome.as_ref().and_then(Outcome::output).map_or(0, |output| output.size)).await;
        let (output_json, error) = convert::child_call(&attempt.task, &step, outcome.as_ref());
        Ok(Response::new(SendMessageResponse { step: step.into(), output_json, error }))
    }
}
