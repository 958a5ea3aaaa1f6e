use std::{mem, time::Duration};

use futures_util::{Stream, StreamExt, TryStreamExt};
use ripieno_core::{Code, Error, Json, Limits};
use tokio::time::{Instant, timeout_at};
use tonic::{Request, Response, Status};

use super::{Replies, Reply, open};
use crate::{
    api::{
        Api,
        auth::Caller,
        convert::{self, Paging, model_call},
        models::{calling_agent, model_request},
        status::grpc_status,
    },
    gateway::{Completion, Dialect, Mode, ModelOverview, ModelRequest, Output, Outputs, PRICE_LIST_DATE},
    proto::{self, model_service_server::ModelService, stream_chat_response::Part, *},
    runtime::offload,
};

/// Text that comes sooner than this after a delta is gathered into the next, as each message costs a client far more than
/// its bytes do.
const BETWEEN_DELTAS: Duration = Duration::from_millis(15);
const GATHERED_BYTES: usize = 16 << 10;

impl Api {
    async fn converse(
        &self,
        caller: &Caller,
        conversation: Option<Conversation>,
        streams: bool,
    ) -> Result<Outputs, Error> {
        let (mut conversation, engine) = (conversation.unwrap_or_default(), self.engine.clone());
        let place = convert::place(conversation.place.take())?;
        let mode = if conversation.diagnostic { Mode::Diagnostic } else { Mode::Conversation };
        let body = offload(conversation.messages_json.len() + conversation.options_json.len(), move || {
            body(conversation, streams, &engine.limits)
        })
        .await?;
        Ok(self.gateway.call(ModelRequest { mode, place, ..model_request(caller, Dialect::Chat, body) }))
    }
}

fn body(conversation: Conversation, streams: bool, limits: &Limits) -> Result<Json, Error> {
    let Conversation { model, messages_json, max_tokens, temperature, options_json, .. } = conversation;
    let messages = limits.admit("messages_json", messages_json, Code::InvalidArgument)?;
    let options = if options_json.is_empty() {
        Json::map([])
    } else {
        limits.admit("options_json", options_json, Code::InvalidArgument)?
    };
    let (true, Some(options)) = (messages.is_list(), options.as_map()) else {
        return Err(Code::InvalidArgument.error("messages_json must be a list, and options_json an object"));
    };
    let mut fields = options.clone();
    fields.shift_remove("stream");
    let own = [
        ("model", Some(Json::of(&model))),
        ("messages", Some(messages)),
        ("max_tokens", (max_tokens > 0).then(|| Json::of(&max_tokens))),
        ("temperature", temperature.map(|temperature| Json::of(&temperature))),
        ("stream", streams.then(|| Json::of(&true))),
    ];
    fields.extend(own.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
    let body = Json::map(fields.iter().map(|(key, value)| (key.as_str(), value)));
    body.hash();
    limits.check_payload("the request", &body).map(|()| body)
}

fn reply(mut completion: Box<Completion>) -> Result<proto::Reply, Error> {
    let reply = completion.take_answer()?.reply;
    let message = reply.message.to_json();
    Ok(proto::Reply {
        text: reply.message.content.text(),
        finish_reason: reply.ending.finish_reason().into(),
        tool_calls_json: message.get("tool_calls").map(|calls| calls.text().into()).unwrap_or_default(),
        message_json: message.text().into(),
        held_output_tokens: completion.held_output_tokens,
        call: Some(model_call(&completion.call, Some(&completion.settlement))),
        raw_json: completion.body.text().into(),
    })
}

fn parts(mut outputs: Outputs) -> impl Stream<Item = Result<Part, Status>> {
    async_stream::stream! {
        let (mut text, mut next_delta) = (String::new(), Instant::now());
        let end = loop {
            let output = if text.is_empty() { Ok(outputs.recv().await) } else { timeout_at(next_delta, outputs.recv()).await };
            match output {
                Ok(Some(Ok(Output::StreamEvent(frame)))) => text += &frame.text,
                Ok(Some(Ok(Output::Done(completion)))) => break Some(reply(completion).map(Part::Reply).map_err(grpc_status)),
                Ok(Some(Err(error))) => break Some(Err(error.into())),
                Ok(None) => break None,
                Err(_) => {}
            }
            if !text.is_empty() && (Instant::now() >= next_delta || text.len() >= GATHERED_BYTES) {
                next_delta = Instant::now() + BETWEEN_DELTAS;
                yield Ok(Part::Delta(mem::take(&mut text)));
            }
        };
        if !text.is_empty() {
            yield Ok(Part::Delta(text));
        }
        if let Some(end) = end {
            yield end;
        }
    }
}

fn model(overview: ModelOverview) -> Model {
    let source = match overview.bands.first() {
        None => PriceSource::Unspecified,
        Some(_) if overview.has_configured_price => PriceSource::Config,
        Some(_) => PriceSource::BuiltIn,
    };
    let prices = overview.bands.iter().map(|band| ModelPrices {
        above_input_tokens: band.from_input - 1,
        input: band.prices.input.0,
        cached_input: band.prices.cache_read.0,
        cache_write: band.prices.cache_write.0,
        output: band.prices.output.0,
    });
    Model {
        name: overview.name.into(),
        provider: overview.provider.into(),
        provider_model: overview.remote,
        configured: overview.is_configured,
        price_source: source.into(),
        prices: prices.collect(),
        price_date: overview.bands.first().and_then(|band| band.date).unwrap_or_default().into(),
    }
}

serve! {
    ModelService:
    stream StreamChatStream = StreamChatResponse;
    fn list_models(ListModelsRequest) -> ListModelsResponse;
    fn chat(ChatRequest) -> ChatResponse;
    fn stream_chat(StreamChatRequest) -> Self::StreamChatStream;
}

impl Api {
    async fn list_models(&self, request: Request<ListModelsRequest>) -> Reply<ListModelsResponse> {
        let (caller, request) = open(request)?;
        let paging = Paging::new(request.page_size, &request.page_token)?;
        let (agent, gateway) = (calling_agent(self, &caller).await?, self.gateway.clone());
        let (models, next_page_token) = offload(usize::MAX, move || {
            if !request.name.is_empty() {
                return Ok((vec![model(gateway.catalog().overview(agent.as_ref(), &request.name)?)], String::new()));
            }
            let models = gateway.catalog().overviews(agent.as_ref(), &paging.after).map(model);
            Ok(paging.cut(models.map(|model| (model.name.clone(), model))))
        })
        .await?;
        Ok(Response::new(ListModelsResponse { models, next_page_token, price_list_date: PRICE_LIST_DATE.into() }))
    }

    async fn chat(&self, request: Request<ChatRequest>) -> Reply<ChatResponse> {
        let (caller, request) = open(request)?;
        match self.converse(&caller, request.conversation, false).await?.recv().await.transpose()? {
            Some(Output::Done(completion)) => {
                self.budgets.reserve_reply(completion.body.size()).await;
                Ok(Response::new(ChatResponse { reply: Some(reply(completion)?) }))
            }
            _ => Err(Code::Internal.error("the call ended without an answer").into()),
        }
    }

    async fn stream_chat(&self, request: Request<StreamChatRequest>) -> Reply<Replies<StreamChatResponse>> {
        let (caller, request) = open(request)?;
        let parts = parts(self.converse(&caller, request.conversation, true).await?);
        Ok(Response::new(parts.map_ok(|part| StreamChatResponse { part: Some(part) }).boxed()))
    }
}
