//! One caller's call, through its retries and fallbacks. Each try takes a hold of its own, and settles it.

use std::{sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::Instant};

use super::{
    CallError, Completion, Dialect, Inner, ModelRequest, Output,
    admission::Ticket,
    catalog::Model,
    dialect,
    exchange::{Ending, Remedy},
    request::{self, Prepared},
    usage,
};
use crate::{
    engine::{Engine, Reservation, aside},
    ledger::{Policy, Scope},
    task::{Call, CallEnd, Settlement},
    types::{Amount, CallId, Code, Digest, Fault, Name, shorten},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);

pub struct Caller<'a> {
    pub gateway: &'a Inner,
    pub request: &'a ModelRequest,
    pub out: &'a mpsc::Sender<Result<Output, CallError>>,
}

impl Caller<'_> {
    fn agent(&self) -> Option<&Name> {
        self.request.payer.attempt.as_ref().map(|(_, agent)| agent)
    }

    pub async fn run(&self) -> Result<Completion, CallError> {
        let candidates = self.candidates()?;
        let mut last = None;
        for (place, (model, dialect)) in candidates.iter().enumerate() {
            let prepared = self.prepare(model, *dialect).await?;
            for retry in 0..=model.provider.retries {
                let has_fallback =
                    candidates[place + 1..].iter().any(|(model, _)| model.provider.paused_until().is_none());
                match model.provider.paused_until() {
                    Some(_) if has_fallback => break,
                    Some(until) if until >= self.request.deadline && last.is_some() => break,
                    None if retry > 0 => {
                        let backoff = (FIRST_BACKOFF * (1 << (retry - 1).min(5))).mul_f64(rand::random_range(1.0..1.5));
                        self.patiently("its next try", tokio::time::sleep(backoff)).await?;
                    }
                    _ => {}
                }
                let (error, remedy) = match self.try_once(model, &prepared).await {
                    Ok(completion) => return Ok(completion),
                    Err(failure) => failure,
                };
                match remedy {
                    Remedy::None => return Err(error),
                    Remedy::Retry(_) => last = Some(error),
                    Remedy::Fallback => {
                        last = Some(error);
                        break;
                    }
                }
            }
        }
        Err(last.unwrap_or_else(|| Code::ProviderError.because("every provider of this model is paused").into()))
    }

    /// The model that was asked for, then those of its fallbacks that this caller may use on this route.
    fn candidates(&self) -> Result<Vec<(Arc<Model>, Dialect)>, Fault> {
        let (catalog, ModelRequest { body, dialect, translate, .. }) = (&self.gateway.catalog, self.request);
        let name = body.get("model").and_then(|name| name.as_str()).filter(|name| !name.is_empty());
        let first =
            catalog.model(name.ok_or_else(|| {
                Code::InvalidArgument.because("the request must be a JSON object that names a model")
            })?)?;
        let usable = |model: Arc<Model>| {
            catalog.check_allowed(self.agent(), &model.name)?;
            let mismatch = || {
                format!(
                    "model {:?} is served in the {} API, which has no /v1/{}",
                    model.name,
                    model.provider.api,
                    dialect.path()
                )
            };
            let dialect = request::dialect_for(&model, *dialect, *translate)
                .ok_or_else(|| Code::InvalidArgument.because(mismatch()))?;
            Ok((model, dialect))
        };
        let fallbacks = first.fallback.iter().filter_map(|name| catalog.model(name).and_then(usable).ok());
        Ok([usable(first.clone())?].into_iter().chain(fallbacks).collect())
    }

    async fn prepare(&self, model: &Arc<Model>, dialect: Dialect) -> Result<Prepared, Fault> {
        let (body, from, shared) = (self.request.body.clone(), self.request.dialect, model.clone());
        let is_slow = model.tokenizer.is_some() || model.uses_price_list();
        let prepared = aside(if is_slow { usize::MAX } else { body.size() }, move || {
            let body = shared.with_options(&body, from);
            let body = if from == dialect { body } else { dialect::to_messages(&body)? };
            request::prepare(&body, dialect, &shared)
        })
        .await?;
        self.gateway.catalog.check_other_models(self.agent(), model, &prepared.needs.other_models)?;
        Ok(prepared)
    }

    fn reservation(&self, model: &Model, prepared: &Prepared) -> Reservation {
        let (catalog, payer, provider) = (&self.gateway.catalog, &self.request.payer, &model.provider);
        let budgeted = self.agent().cloned().map(Scope::Agent).into_iter().chain([Scope::Key(payer.owner.clone())]);
        let mut scopes: Vec<_> = budgeted.map(|scope| (scope.clone(), catalog.policy(&scope))).collect();
        if provider.rates != Default::default() {
            scopes.push((Scope::Provider(provider.name.clone()), Policy { budget: None, rates: provider.rates }));
        }
        Reservation {
            id: CallId(uuid::Uuid::now_v7().simple().to_string().into()),
            payer: payer.clone(),
            model: model.name.clone(),
            provider: provider.name.clone(),
            embeds: self.request.dialect == super::Dialect::Embeddings,
            hold: prepared.hold.clone(),
            scopes,
            request: self.request.body.clone(),
            record: catalog.record,
            behind: None,
        }
    }

    async fn try_once(&self, model: &Model, prepared: &Prepared) -> Result<Completion, (CallError, Remedy)> {
        let (engine, reservation) = (&self.gateway.engine, self.reservation(model, prepared));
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
        };
        let ticket = self.admit(reservation, &model.provider).await.map_err(|fault| {
            // A cheaper or smaller model may yet fit.
            let may_fit = matches!(fault.code, Code::BudgetExhausted | Code::UnboundedCall | Code::LimitExceeded);
            (fault.into(), if may_fit { Remedy::Fallback } else { Remedy::None })
        })?;
        let (position, step) = match ticket {
            Ticket::Held(position, step) => (position, step),
            Ticket::Recorded(reply) => {
                return self.replay(call, reply.digest).await.map_err(|fault| (fault.into(), Remedy::None));
            }
        };

        let started = Instant::now();
        let Ending { reply, was_served, last_frame } = self.exchange(model, prepared, position, step).await;
        let body = reply.as_ref().ok();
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
            failure: None,
        };
        match &reply {
            Ok(body) => {
                body.hash();
                model.provider.succeeded();
            }
            Err((_, Remedy::Retry(retry_after))) => model.provider.failed(*retry_after),
            Err(_) => {}
        }
        let recorded = reply.as_ref().cloned().map_err(|(error, _)| error.fault.clone());
        let end = CallEnd {
            settlement: settlement.clone(),
            reply: recorded,
            record: self.gateway.catalog.record && body.is_none_or(|body| body.size() <= engine.limits.payload_bytes),
            started: 0,
        };
        settle(engine, &call.id, end).await.map_err(|fault| (fault.into(), Remedy::None))?;
        let body = reply?;
        // Only now, so that a caller that has seen the end of its stream finds the charge made.
        if let Some(frame) = last_frame {
            _ = self.out.send(Ok(Output::Frame(frame))).await;
        }
        Ok(Completion { body, call, settlement })
    }

    async fn replay(&self, call: Call, reply: Digest) -> Result<Completion, Fault> {
        let task = self.request.payer.attempt.as_ref().map(|(attempt, _)| &attempt.task);
        let missing = || Code::Internal.because("the recorded reply is missing");
        let body = self.gateway.engine.store.payload(task.ok_or_else(missing)?, reply).await?.ok_or_else(missing)?;
        if request::streams(&self.request.body) {
            let with_usage = self
                .request
                .body
                .get("stream_options")
                .and_then(|options| options.get("include_usage"))
                .is_some_and(|include| include.text() == "true");
            for frame in dialect::restream(&body, with_usage) {
                _ = self.patiently("its caller", self.out.send(Ok(Output::Frame(frame)))).await?;
            }
        }
        let settlement = Settlement { usage: usage::total(&body).unwrap_or_default(), ..Settlement::default() };
        Ok(Completion { body, call: Call { hold: Amount::default(), ..call }, settlement })
    }

    /// The hold may have been committed although the answer said not. Nothing was sent, so it costs nothing.
    pub fn release_in_doubt(&self, id: CallId, fault: Fault) {
        let (engine, end) = (
            self.gateway.engine.clone(),
            CallEnd { settlement: Settlement::default(), reply: Err(fault), record: false, started: 0 },
        );
        tokio::spawn(async move { settle(&engine, &id, end).await });
    }
}

/// Bears with the database for a lease. After that another run of a node charges the whole hold.
async fn settle(engine: &Engine, id: &CallId, end: CallEnd) -> Result<(), Fault> {
    let give_up = Instant::now() + engine.lease;
    loop {
        match engine.settle(id.clone(), end.clone()).await {
            Err(_) if Instant::now() < give_up => tokio::time::sleep(Duration::from_millis(100)).await,
            result => return result,
        }
    }
}
