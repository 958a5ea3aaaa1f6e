//! One caller's call, through its retries and fallbacks. Each try takes a hold of its own, and settles it.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use ripieno_core::{Amount, CallId, Code, Digest, Error, Json, Name, Payload, shorten};
use ripieno_machine::{
    ledger::{Hold, Policy, Scope, Usage},
    task::{Call, CallEnd, Settlement},
};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::Instant,
};

use super::{
    Answered, CallError, Completion, Dialect, Inner, Mode, ModelRequest, Output, StreamEvent,
    admission::{Extension, Ticket},
    catalog::Model,
    conversation::{Adjustment, Apis, Conversation, Target},
    dialect,
    exchange::{Exchanged, LARGE_BYTES},
    failure::{Failure, Remedy},
    provider::Api,
    request::{self, Prepared},
    usage,
};
use crate::{
    byte_budget::SMALL_BYTES,
    runtime::{Reservation, offload},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// The longest that a caller without a journal waits for its call's charge to be committed.
const SETTLE_WAIT: Duration = Duration::from_secs(5);
const LONGEST_SETTLE_PAUSE: Duration = Duration::from_secs(1);

pub struct Caller<'a> {
    pub gateway: &'a Inner,
    pub request: &'a ModelRequest,
    pub out: &'a mpsc::Sender<Result<Output, CallError>>,
}

/// The request for one model, and the adjustments that are in it.
struct Draft {
    prepared: Prepared,
    adjustments: Vec<Adjustment>,
}

/// A settlement that goes on whether or not anybody waits for it.
struct Settling {
    /// Hears when the first try has ended.
    tried: oneshot::Receiver<()>,
    /// False if it may not be in the log, as when another node has charged the hold meanwhile.
    recorded: JoinHandle<bool>,
}

impl Caller<'_> {
    fn agent(&self) -> Option<&Name> {
        self.request.payer.attempt.as_ref().map(|(_, agent)| agent)
    }

    pub async fn run(&self) -> Result<Completion, CallError> {
        AssertUnwindSafe(self.try_candidates()).catch_unwind().await.unwrap_or_else(|_| Err(panicked().into()))
    }

    async fn try_candidates(&self) -> Result<Completion, CallError> {
        let candidates = self.candidates()?;
        let size = self.request.body.size();
        let _reserved = match self.request.reserved {
            None if size > SMALL_BYTES => {
                Some(self.queue("memory", &mut Extension::new(), self.gateway.requests.reserve(size)).await?)
            }
            _ => None,
        };
        let mut last = None;
        for (place, model) in candidates.iter().enumerate() {
            let mut draft = self.prepare(model, Vec::new()).await?;
            for retry in 0..=model.provider.retries {
                let has_fallback = candidates[place + 1..].iter().any(|model| model.provider.paused_until().is_none());
                let too_late = self.request.deadline.min(Instant::now() + model.provider.timeout);
                match model.provider.paused_until() {
                    Some(_) if has_fallback => break,
                    Some(until) if until >= too_late && last.is_some() => break,
                    None if retry > 0 => {
                        let backoff = (FIRST_BACKOFF * (1 << (retry - 1).min(5))).mul_f64(rand::random_range(1.0..1.5));
                        self.patiently("its next try", tokio::time::sleep(backoff)).await?;
                    }
                    _ => {}
                }
                let Failure { error, remedy, had_output } = match self.try_adjusting(model, &mut draft).await {
                    Ok(completion) => return Ok(completion),
                    Err(failure) => failure,
                };
                match remedy {
                    _ if had_output => return Err(error),
                    Remedy::None => return Err(error),
                    Remedy::Retry(_) => last = Some(error),
                    Remedy::Fallback => {
                        last = Some(error);
                        break;
                    }
                }
            }
        }
        Err(last.unwrap_or_else(|| Code::ProviderError.error("every provider of this model is paused").into()))
    }

    /// The model that was asked for, then those of its fallbacks that this caller may use on this route.
    fn candidates(&self) -> Result<Vec<Arc<Model>>, Error> {
        let (catalog, ModelRequest { body, dialect, mode, .. }) = (&self.gateway.catalog, self.request);
        let name = body.get("model").and_then(|name| name.as_str()).filter(|name| !name.is_empty());
        let first =
            catalog.model(name.ok_or_else(|| {
                Code::InvalidArgument.error("the request must be a JSON object that names a model")
            })?)?;
        let usable = |model: Arc<Model>| {
            catalog.check_allowed(self.agent(), &model.name)?;
            let api = model.provider.api;
            if *mode == Mode::PassThrough && (api == Api::Anthropic) != (*dialect == Dialect::Messages) {
                let (name, path) = (&model.name, dialect.path());
                let message = format!("model {name:?} is served in the {api} API, which has no /v1/{path}");
                return Err(Code::InvalidArgument.error(message));
            }
            Ok(model)
        };
        let fallbacks = first.fallback.iter().filter(|_| *mode != Mode::Diagnostic);
        let fallbacks = fallbacks.filter_map(|name| catalog.model(name).and_then(usable).ok());
        Ok([usable(first.clone())?].into_iter().chain(fallbacks).collect())
    }

    async fn prepare(&self, model: &Arc<Model>, adjustments: Vec<Adjustment>) -> Result<Draft, Error> {
        let ModelRequest { dialect, mode, .. } = *self.request;
        let (body, shared) = (self.request.body.clone(), model.clone());
        let is_slow = model.tokenizer.is_some_and(|it| !it.is_quick(body.size())) || model.uses_price_list();
        let turn = match body.size() {
            size if size > LARGE_BYTES => self.gateway.preparing.clone().acquire_owned().await.ok(),
            _ if is_slow => self.gateway.counting.clone().acquire_owned().await.ok(),
            _ => None,
        };
        let draft = offload(if is_slow { usize::MAX } else { body.size() }, move || {
            let _turn = turn;
            // A value keeps the parts that it is taken apart into, so that is done to a copy that does not last.
            let body = if body.size() > SMALL_BYTES { Json::trusted(body.text().into()) } else { body };
            let (body, model) = (shared.with_options(&body, dialect), shared);
            let body = if mode == Mode::Diagnostic { request::fit_thinking_to_cap(&body) } else { body };
            if mode == Mode::PassThrough {
                return Ok(Draft { prepared: request::prepare(&body, dialect, &model)?, adjustments });
            }
            let apis = match model.provider.api {
                Api::Anthropic => Apis::Messages,
                Api::OpenAi if model.provider.responses_api => Apis::ChatAndResponses,
                Api::OpenAi => Apis::Chat,
            };
            let target =
                Target { origin: model.origin(), apis, default_cap: model.max_tokens, adjustments: &adjustments };
            let written = Conversation::read(&body)?.write(&target);
            Ok(Draft { prepared: request::prepare(&written.body, written.dialect, &model)?, adjustments })
        })
        .await?;
        self.gateway.catalog.check_other_models(self.agent(), model, &draft.prepared.needs.other_models)?;
        Ok(draft)
    }

    /// One try. If the provider's refusal of a conversation says what to change, that is sent as part of the same try.
    /// Each adjustment is made at most once, so this ends.
    async fn try_adjusting(&self, model: &Arc<Model>, draft: &mut Draft) -> Result<Completion, Failure> {
        loop {
            let failure = match self.try_once(model, &draft.prepared).await {
                Ok(completion) => return Ok(completion),
                Err(failure) => failure,
            };
            let refusal = failure.error.refusal.as_ref().filter(|_| self.request.mode != Mode::PassThrough);
            let mut new = refusal.map(|(status, body)| Adjustment::called_for(*status, body)).unwrap_or_default();
            new.retain(|adjustment| !draft.adjustments.contains(adjustment));
            if new.is_empty() || failure.had_output {
                return Err(failure);
            }
            match self.prepare(model, [draft.adjustments.as_slice(), &new].concat()).await {
                Ok(adjusted) if adjusted.prepared.body != draft.prepared.body => *draft = adjusted,
                _ => return Err(failure),
            }
        }
    }

    fn reservation(&self, model: &Model, prepared: &Prepared) -> Reservation {
        let (catalog, payer, provider) = (&self.gateway.catalog, &self.request.payer, &model.provider);
        let mut scopes = catalog.budgets(payer);
        if provider.rates != Default::default() {
            scopes.push((Scope::Provider(provider.name.clone()), Policy { budget: None, rates: provider.rates }));
        }
        Reservation {
            id: CallId(uuid::Uuid::now_v7().simple().to_string().into()),
            payer: payer.clone(),
            model: model.name.clone(),
            provider: provider.name.clone(),
            embeds: self.request.dialect == Dialect::Embeddings,
            hold: Hold { leaves_room: self.request.leaves_room, ..prepared.hold.clone() },
            scopes,
            request: self.request.body.clone(),
            place: self.request.place.clone(),
            record: catalog.record,
            behind: None,
        }
    }

    async fn try_once(&self, model: &Model, prepared: &Prepared) -> Result<Completion, Failure> {
        let reservation = self.reservation(model, prepared);
        let (id, model_name, provider, hold) =
            (reservation.id.clone(), model.name.clone(), model.provider.name.clone(), prepared.hold.amount);
        let call = Call {
            embeds: reservation.embeds,
            id,
            attempt: None,
            caller: Name::default(),
            model: model_name,
            provider,
            hold,
            request: Digest::default(),
            place: Default::default(),
        };
        let ticket = self.admit(reservation, &model.provider).await.map_err(|error| {
            // A cheaper or smaller model may yet fit.
            let may_fit = matches!(error.code, Code::BudgetExhausted | Code::UnboundedCall | Code::LimitExceeded);
            Failure::new(error, if may_fit { Remedy::Fallback } else { Remedy::None })
        })?;
        let (position, step) = match ticket {
            Ticket::Held(position, step) => (position, step),
            Ticket::Refused(message, status) => {
                let message = self.recorded(&message).await.map_err(|error| Failure::new(error, Remedy::None))?;
                let inner = Code::ProviderError.error(message.as_str().unwrap_or_default());
                let refusal = status.map(|status| (status, String::new()));
                return Err(Failure::new(CallError { inner, refusal, is_final: false }, Remedy::None));
            }
            Ticket::Recorded(recorded) => {
                return self.replay(call, recorded, model).await.map_err(|error| Failure::new(error, Remedy::None));
            }
        };
        let id = call.id.clone();
        if let Ok(result) = AssertUnwindSafe(self.spend(call, model, prepared, position, step)).catch_unwind().await {
            return result;
        }
        // The request may have been sent.
        let settlement = Settlement { charge: hold, estimated: true, ..Settlement::default() };
        self.settle(id, CallEnd { settlement, reply: Err(panicked()), record: false, started: 0 }).await;
        Err(Failure::new(panicked(), Remedy::None))
    }

    /// Sends a call that has its hold, and settles it. `position` is that of its `call.started`.
    async fn spend(
        &self,
        call: Call,
        model: &Model,
        prepared: &Prepared,
        position: i64,
        step: Name,
    ) -> Result<Completion, Failure> {
        let (engine, hold, started) = (&self.gateway.engine, call.hold, Instant::now());
        let Exchanged { reply, report, was_served, caller_has_output, unsent, reserved } =
            self.exchange(model, prepared, position, step).await;
        let body = reply.as_ref().ok().or(report.as_ref());
        let bill = body.and_then(|body| model.bill(&prepared.needs, body));
        let settlement = Settlement {
            charge: match &bill {
                Some(bill) => bill.charge,
                None if was_served => hold,
                None => Amount::default(),
            },
            usage: bill.as_ref().map(|bill| bill.usage).unwrap_or_default(),
            estimated: bill.map_or(was_served, |bill| bill.estimated),
            latency_ms: started.elapsed().as_millis() as u64,
            model_version: body
                .and_then(|body| body.get("model")?.as_str())
                .map(|name| shorten(name, 128).into())
                .unwrap_or_default(),
            status: reply.as_ref().err().and_then(|failure| Some(failure.error.refusal.as_ref()?.0)),
            failure: None,
        };
        // A reply that is no answer is charged, and recorded as a failure so that it is never served again.
        let reply = reply.and_then(|body| Ok((self.read(&body, settlement.usage, model)?, body)));
        match &reply {
            Ok((_, body)) => {
                body.hash();
                model.provider.succeeded();
            }
            Err(Failure { remedy: Remedy::Retry(retry_after), .. }) => model.provider.failed(*retry_after),
            Err(_) => {}
        }
        let is_too_large = reply.as_ref().is_ok_and(|(_, body)| body.size() > engine.limits.payload_bytes);
        let end = CallEnd {
            settlement: settlement.clone(),
            reply: reply.as_ref().map(|(_, body)| body.clone()).map_err(|failure| failure.error.inner.clone()),
            record: self.gateway.catalog.record && !is_too_large,
            started: 0,
        };
        if end.record && end.reply.is_ok() && self.request.payer.attempt.is_some() {
            self.settle_into_journal(call.id.clone(), end).await.map_err(|error| Failure::new(error, Remedy::None))?;
        } else {
            self.settle(call.id.clone(), end).await;
        }
        let (answer, body) = reply.map_err(|failure| Failure { had_output: caller_has_output, ..failure })?;
        // Only now, so that a caller that has seen the end of its stream finds the charge made.
        for frame in unsent {
            _ = self.out.send(Ok(Output::StreamEvent(frame))).await;
        }
        Ok(Completion {
            body,
            answer,
            call,
            settlement,
            held_output_tokens: prepared.needs.output_tokens,
            _reserved: reserved,
        })
    }

    /// A conversation's reply must also be an answer. Any other passes through as it is.
    fn read(&self, body: &Json, usage: Usage, model: &Model) -> Result<Option<Answered>, Failure> {
        (self.request.mode != Mode::PassThrough).then(|| Answered::read(body, usage, model, self.request)).transpose()
    }

    async fn recorded(&self, payload: &Payload) -> Result<Json, Error> {
        let task = self.request.payer.attempt.as_ref().map(|(attempt, _)| &attempt.task);
        let missing = || Code::Internal.error("the recorded reply is missing");
        self.gateway.engine.store.payload(task.ok_or_else(missing)?, payload.digest).await?.ok_or_else(missing)
    }

    async fn replay(&self, call: Call, recorded: Payload, asked: &Model) -> Result<Completion, CallError> {
        let body = self.recorded(&recorded).await?;
        let usage = usage::total(&body).unwrap_or_default();
        let answer = self.read(&body, usage, asked).map_err(|failure| failure.error)?;
        if request::streams(&self.request.body) {
            let with_usage = self.request.body.get("stream_options").and_then(|options| options.get("include_usage"));
            let frames = match &answer {
                Some(answer) => {
                    vec![StreamEvent { text: answer.reply.message.content.text(), ..StreamEvent::default() }]
                }
                None => dialect::restream(&body, with_usage.is_some_and(Json::is_true)),
            };
            for frame in frames {
                _ = self.patiently("its caller", self.out.send(Ok(Output::StreamEvent(frame)))).await?;
            }
        }
        let call = Call { hold: Amount::default(), ..call };
        let settlement = Settlement { usage, ..Settlement::default() };
        Ok(Completion { body, answer, call, settlement, held_output_tokens: 0, _reserved: None })
    }

    /// The hold may have been committed although the answer said not. Nothing was sent, so it costs nothing.
    pub fn release_in_doubt(&self, id: CallId, error: Error) {
        let end = CallEnd { settlement: Settlement::default(), reply: Err(error), record: false, started: 0 };
        drop(self.begin_settling(id, end));
    }

    /// Waits for the commit, unless the store is failing or slow. The reply is paid for, and the hold covers it meanwhile.
    async fn settle(&self, id: CallId, end: CallEnd) {
        _ = tokio::time::timeout(SETTLE_WAIT, self.begin_settling(id, end).tried).await;
    }

    /// Waits for as long as the store takes. A handler that acted on a reply which its journal lacks would be told
    /// something else in a replay, and could not go on.
    async fn settle_into_journal(&self, id: CallId, end: CallEnd) -> Result<(), Error> {
        match self.begin_settling(id, end).recorded.await {
            Ok(true) => Ok(()),
            _ => Err(Code::Unavailable.error("the node lost its database while it recorded the reply; ask again")),
        }
    }

    /// Goes on until it succeeds or the node stops, when another node charges the whole hold.
    fn begin_settling(&self, id: CallId, end: CallEnd) -> Settling {
        let (engine, abort, (tried, has_tried)) =
            (self.gateway.engine.clone(), self.gateway.abort.clone(), oneshot::channel());
        let recorded = self.gateway.calls.spawn(async move {
            let mut result = engine.settle(id.clone(), end.clone()).await;
            _ = tried.send(());
            let mut pause = Duration::from_millis(50);
            while result.is_err() && !abort.is_cancelled() {
                abort.run_until_cancelled(tokio::time::sleep(pause)).await;
                pause = LONGEST_SETTLE_PAUSE.min(pause * 2);
                result = engine.settle(id.clone(), end.clone()).await;
            }
            result.unwrap_or(false)
        });
        Settling { tried: has_tried, recorded }
    }
}

fn panicked() -> Error {
    Code::Internal.error("the server failed while it made this call; its log has the cause")
}
