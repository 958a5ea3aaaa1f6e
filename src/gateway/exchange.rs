//! One request to a provider and its answer, whole or streamed.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use eventsource_stream::Eventsource;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::{Response, header::HeaderMap};
use tokio::time::Instant;

use super::{
    CallError, Frame, Output,
    call::Caller,
    catalog::Model,
    dialect::{Assembly, Heard},
    provider::Provider,
    request::Prepared,
};
use crate::{
    engine::{Live, LiveKind, aside, stopping},
    types::{Code, Fault, Json, Limits, Name, shorten},
};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A stream says in about this many bytes what a whole reply says in one.
const STREAM_OVERHEAD: usize = 16;

/// What might still get the caller an answer.
#[derive(Clone, Copy)]
pub enum Remedy {
    /// Not before the delay, if the provider gave one.
    Retry(Option<Duration>),
    Fallback,
    None,
}

type Failure = (CallError, Remedy);

pub struct Ending {
    pub reply: Result<Json, Failure>,
    /// Whether the provider may have done work that it will bill.
    pub was_served: bool,
    /// The event that closes a stream, held back.
    pub last_frame: Option<Frame>,
}

struct Exchange<'a> {
    caller: &'a Caller<'a>,
    provider: &'a Provider,
    prepared: &'a Prepared,
    live: Option<Live>,
    was_served: bool,
    caller_has_output: bool,
    last_frame: Option<Frame>,
}

impl Caller<'_> {
    pub async fn exchange(&self, model: &Model, prepared: &Prepared, after: i64, step: Name) -> Ending {
        let (provider, payer) = (&*model.provider, &self.request.payer);
        let live = payer.attempt.clone().map(|(attempt, agent)| {
            let (owner, time) = (payer.owner.clone(), SystemTime::now().into());
            Live {
                kind: LiveKind::Token,
                task: attempt.task,
                owner,
                step,
                agent,
                attempt: attempt.number,
                time,
                text: String::new(),
                fraction: None,
                after,
            }
        });
        let mut exchange = Exchange {
            caller: self,
            provider,
            prepared,
            live,
            was_served: false,
            caller_has_output: false,
            last_frame: None,
        };
        let give_up = |fault: Fault| Err((fault.into(), Remedy::None));
        // It may have been paused while the hold was committed.
        let reply = match self.outwait_pause(provider).await {
            Err(fault) => give_up(fault),
            Ok(()) => tokio::select! {
                biased;
                () = self.out.closed() => give_up(Code::Cancelled.because("the caller hung up")),
                () = self.gateway.abort.cancelled() => give_up(stopping()),
                () = tokio::time::sleep_until(self.request.deadline) => give_up(Code::Timeout.because("the call's deadline came before its answer")),
                reply = tokio::time::timeout_at(Instant::now() + provider.timeout, exchange.run()) => {
                    reply.unwrap_or_else(|_| Err(broken(provider, &format!("gave no full answer within its timeout of {}", humantime::format_duration(provider.timeout)))))
                }
            },
        };
        let reply =
            reply.map_err(|(error, remedy)| (error, if exchange.caller_has_output { Remedy::None } else { remedy }));
        Ending { reply, was_served: exchange.was_served, last_frame: exchange.last_frame }
    }
}

impl Exchange<'_> {
    async fn run(&mut self) -> Result<Json, Failure> {
        let (provider, limits) = (self.provider, &self.caller.gateway.engine.limits);
        let request = provider
            .post(self.prepared.dialect, &self.caller.request.headers)
            .map_err(|fault| (fault.into(), Remedy::Fallback))?;
        self.was_served = true;
        let response =
            request.body(bytes::Bytes::from_owner(self.prepared.body.clone())).send().await.map_err(|error| {
                self.was_served = !error.is_connect();
                unreachable(provider, error)
            })?;
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        if !status.is_success() {
            self.was_served = false;
            return Err(refused(
                provider,
                status.as_u16(),
                &self.whole(response).await.unwrap_or_default(),
                retry_after,
            ));
        }
        let body = if self.prepared.streams { self.stream(response).await? } else { self.whole(response).await? };
        let limits = Limits { payload_bytes: self.prepared.reply_bytes(limits.payload_bytes), ..Limits::clone(limits) };
        let body = aside(body.len(), move || limits.admit("the provider's reply", body, Code::ProviderError))
            .await
            .map_err(|fault| (fault.into(), Remedy::Fallback))?;
        match body.get("error").filter(|error| !error.is_null()) {
            Some(_) if body.get("usage").is_none_or(Json::is_null) => Err(refused(provider, 502, body.text(), None)),
            _ => Ok(body),
        }
    }

    fn bytes(&self, response: Response, most: usize) -> impl Stream<Item = Result<bytes::Bytes, Failure>> + use<'_> {
        let (provider, limits, mut size) = (self.provider, &self.caller.gateway.engine.limits, 0);
        response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| unreachable(provider, error))?;
            size += chunk.len();
            let too_large = || {
                Limits::exceeded(
                    format_args!("the provider's reply reached {size} bytes"),
                    "payload_bytes",
                    limits.payload_bytes,
                )
            };
            if size > most { Err((too_large().into(), Remedy::None)) } else { Ok(chunk) }
        })
    }

    async fn whole(&self, response: Response) -> Result<String, Failure> {
        let most = self.prepared.reply_bytes(self.caller.gateway.engine.limits.payload_bytes);
        let bytes: Vec<u8> = self.bytes(response, most).map_ok(Vec::from).try_concat().await?;
        Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    async fn stream(&mut self, response: Response) -> Result<String, Failure> {
        let (caller, provider) = (self.caller, self.provider);
        let reader = Exchange { live: None, last_frame: None, ..*self };
        let mut events = std::pin::pin!(
            reader
                .bytes(response, caller.gateway.engine.limits.payload_bytes.saturating_mul(STREAM_OVERHEAD))
                .eventsource()
        );
        let mut assembly = Assembly::new(self.prepared.dialect, self.prepared.hide_usage);
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| match error {
                eventsource_stream::EventStreamError::Transport(failure) => failure,
                _ => broken(provider, "sent a stream that cannot be read"),
            })?;
            match assembly.hear(event.event, event.data) {
                Heard::Nothing => {}
                Heard::Error(body) => return Err(refused(provider, 502, &body, None)),
                Heard::Last(frame) => {
                    self.last_frame = Some(frame);
                    break;
                }
                Heard::Frame(frame) => {
                    if let Some(live) = self.live.as_ref().filter(|_| !frame.text.is_empty()) {
                        caller.gateway.engine.feed.show(Live {
                            text: frame.text.clone(),
                            time: SystemTime::now().into(),
                            ..live.clone()
                        });
                    }
                    self.caller_has_output = true;
                    _ = caller.out.send(Ok(Output::Frame(frame))).await;
                }
            }
        }
        assembly
            .finish(self.last_frame.is_some())
            .ok_or_else(|| broken(provider, "ended its stream before the reply was complete"))
    }
}

fn broken(provider: &Provider, what: &str) -> Failure {
    (
        Code::ProviderError.because(provider.redact(&format!("provider {:?} {what}", provider.name))).into(),
        Remedy::Retry(None),
    )
}

fn unreachable(provider: &Provider, error: reqwest::Error) -> Failure {
    let what = if error.is_connect() { "cannot be reached" } else { "broke off" };
    let error = error.without_url();
    let cause =
        std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last().map(ToString::to_string);
    broken(provider, &format!("{what}: {}", cause.unwrap_or_default()))
}

fn refused(provider: &Provider, status: u16, body: &str, retry_after: Option<Duration>) -> Failure {
    let body = provider.redact(&shorten(body, 64 << 10));
    let json = Json::parse(body.clone()).ok();
    let said =
        json.as_ref().and_then(|json| json.get("error").unwrap_or(json).get("message")?.as_str()).unwrap_or(&body);
    let fault =
        Code::ProviderError.because(format!("provider {:?} answered {status}: {}", provider.name, shorten(said, 2000)));
    let remedy = match status {
        _ if provider.preset.is_final(&body) => Remedy::Fallback,
        408 | 409 | 429 | 500.. => Remedy::Retry(retry_after),
        400 | 413 | 422 => Remedy::None,
        _ => Remedy::Fallback,
    };
    (CallError { fault: Fault { retry_after, ..fault }, refusal: Some((status, body)) }, remedy)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds = |name, unit: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok();
    let date = || httpdate::parse_http_date(header("retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
    seconds("retry-after-ms", 0.001)
        .or_else(|| seconds("retry-after", 1.0))
        .or_else(date)
        .map(|delay| delay.min(LONGEST_RETRY_AFTER))
}
