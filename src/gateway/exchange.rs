//! One request to a provider and its answer, whole or streamed.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use eventsource_stream::{EventStreamError, Eventsource};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::Response;
use ripieno_core::{Code, Error, Json, Limits, Name, object, shorten};
use tokio::time::Instant;

use super::{
    Mode, Output, StreamEvent,
    call::Caller,
    catalog::Model,
    conversation::{Reply, ThoughtFilter, has_output},
    dialect::{Assembly, Heard, restream},
    failure::{Failure, Remedy, retry_after},
    opening::{is_json, read_opening},
    provider::Provider,
    request::Prepared,
};
use crate::{
    byte_budget::Reserved,
    runtime::{Live, LiveKind, offload, stopping},
};

/// A stream says in about this many bytes what a whole reply says in one.
const STREAM_OVERHEAD: usize = 16;
/// A stream that has said nothing for this many events is passed on all the same, so that its caller hears its pings.
const MAX_HELD_FRAMES: usize = 8;
/// Few requests and replies are larger than this.
pub const LARGE_BYTES: usize = 256 << 10;
/// How often a call in flight asks whether its attempt still runs.
const ATTEMPT_CHECK: Duration = Duration::from_secs(1);

trait Chunks: Stream<Item = Result<Bytes, Failure>> + Send {}
impl<T: Stream<Item = Result<Bytes, Failure>> + Send> Chunks for T {}

pub struct Exchanged {
    pub reply: Result<Json, Failure>,
    /// What the provider said of a call that failed, which may include its usage.
    pub report: Option<Json>,
    /// Whether the provider may have done work that it will bill.
    pub was_served: bool,
    /// If so, another try would repeat it.
    pub caller_has_output: bool,
    /// The end of a stream, held back until the call is charged.
    pub unsent: Vec<StreamEvent>,
    /// The room for a large reply.
    pub reserved: Option<Reserved>,
}

struct Exchange<'a> {
    caller: &'a Caller<'a>,
    model: &'a Model,
    provider: &'a Provider,
    prepared: &'a Prepared,
    live: Option<Live>,
    report: Option<Json>,
    was_served: bool,
    caller_has_output: bool,
    /// Until content comes, the events that open a stream wait here, so that a failure can still be retried.
    unsent: Vec<StreamEvent>,
    reserved: Option<Reserved>,
}

impl Caller<'_> {
    /// A plain OpenAI client does not hang up when its attempt is cancelled.
    async fn attempt_ended(&self) -> Error {
        let Some((attempt, _)) = &self.request.payer.attempt else { return std::future::pending().await };
        loop {
            tokio::time::sleep(ATTEMPT_CHECK).await;
            match self.gateway.engine.require_running(attempt.clone()).await {
                Err(error) if error.code == Code::StaleAttempt => return error,
                _ => {}
            }
        }
    }

    pub async fn exchange(&self, model: &Model, prepared: &Prepared, after: i64, step: Name) -> Exchanged {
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
                offset: Some(0),
            }
        });
        let mut exchange = Exchange {
            caller: self,
            model,
            provider,
            prepared,
            live,
            report: None,
            was_served: false,
            caller_has_output: false,
            unsent: Vec::new(),
            reserved: None,
        };
        let give_up = |error: Error| Err(Failure::new(error, Remedy::None));
        let timed_out = |_| {
            let timeout = humantime::format_duration(provider.timeout);
            Err(Failure::broken(provider, &format!("gave no full answer within its timeout of {timeout}")))
        };
        // It may have been paused while the hold was committed.
        let reply = match self.outwait_pause(provider).await {
            Err(error) => give_up(error),
            Ok(()) => tokio::select! {
                biased;
                () = self.out.closed() => give_up(Code::Cancelled.error("the caller hung up")),
                () = self.gateway.abort.cancelled() => give_up(stopping()),
                () = tokio::time::sleep_until(self.request.deadline) => give_up(Code::Timeout.error("the call's deadline came before its answer")),
                error = self.attempt_ended() => give_up(error),
                reply = tokio::time::timeout_at(Instant::now() + provider.timeout, exchange.run()) => reply.unwrap_or_else(timed_out),
            },
        };
        let Exchange { report, was_served, caller_has_output, unsent, reserved, .. } = exchange;
        Exchanged { reply, report, was_served, caller_has_output, unsent, reserved }
    }
}

impl<'a> Exchange<'a> {
    async fn run(&mut self) -> Result<Json, Failure> {
        let (provider, limits) = (self.provider, &self.caller.gateway.engine.limits);
        let request = provider
            .post(self.prepared.dialect, &self.caller.request.headers)
            .map_err(|error| Failure::new(error, Remedy::Fallback))?;
        self.was_served = true;
        let response = request.body(Bytes::from_owner(self.prepared.body.clone())).send().await.map_err(|error| {
            self.was_served = !error.is_connect();
            Failure::unreachable(provider, error)
        })?;
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        let most = self.prepared.reply_bytes(limits.payload_bytes);
        let length = response.content_length().map_or(most, |length| most.min(length as usize));
        if !status.is_success() {
            self.was_served = false;
            let body = self.whole(self.bounded(self.bytes(response), most), length).await.unwrap_or_default();
            return Err(Failure::refused(provider, status.as_u16(), &body, retry_after));
        }
        let most_streamed = most.saturating_mul(STREAM_OVERHEAD);
        let mut chunks = std::pin::pin!(self.bounded(self.bytes(response), most_streamed));
        let opening = read_opening(&mut chunks).await?;
        let is_stream = self.prepared.streams && !is_json(&opening);
        let chunks = stream::iter([Ok(opening)]).chain(chunks);
        let body =
            if is_stream { self.stream(chunks).await? } else { self.whole(self.bounded(chunks, most), length).await? };
        let limits = Limits { payload_bytes: most, ..Limits::clone(limits) };
        let body = offload(body.len(), move || limits.admit("the provider's reply", body, Code::ProviderError))
            .await
            .map_err(|error| Failure::new(error, Remedy::Fallback))?;
        let body = self.without_error(body)?;
        if self.prepared.streams && !is_stream {
            self.unsent = self.as_events(&body)?;
        }
        Ok(body)
    }

    /// A reply that came whole, for a caller that asked for a stream.
    fn as_events(&self, body: &Json) -> Result<Vec<StreamEvent>, Failure> {
        if !["choices", "content", "output"].iter().any(|key| body.get(key).and_then(Json::as_list).is_some()) {
            let what =
                format!("sent neither a stream nor a reply: {}", shorten(&self.provider.redact(body.text()), 1000));
            return Err(Failure { remedy: Remedy::Fallback, ..Failure::broken(self.provider, &what) });
        }
        if self.caller.request.mode == Mode::PassThrough {
            return Ok(restream(body, !self.prepared.hide_usage));
        }
        let reply = Reply::read(body, self.model.origin(), Default::default(), self.model.family.may_reason_in_tags());
        Ok(vec![StreamEvent { text: reply.message.content.text(), ..StreamEvent::default() }])
    }

    fn without_error(&mut self, body: Json) -> Result<Json, Failure> {
        let Some(error) = reported_error(&body) else { return Ok(body) };
        let has_output = has_output(&body);
        let has = |key| body.get(key).is_some_and(|value| !value.is_null());
        if has_output && (has("usage") || !has("error")) {
            // The caller can read in it how it ended.
            return Ok(body);
        }
        self.was_served = has_output || self.caller_has_output;
        self.report = Some(body);
        Err(Failure::reported(self.provider, error.text()))
    }

    fn bytes(&self, response: Response) -> impl Chunks + use<'a> {
        let provider = self.provider;
        response.bytes_stream().map_err(move |error| Failure::unreachable(provider, error))
    }

    fn bounded<C: Chunks>(&self, chunks: C, most: usize) -> impl Chunks + use<'a, C> {
        let (limits, mut size) = (&self.caller.gateway.engine.limits, 0);
        chunks.map(move |chunk| {
            let chunk = chunk?;
            size += chunk.len();
            let too_large = || {
                Limits::exceeded(
                    format_args!("the provider's reply reached {size} bytes"),
                    "payload_bytes",
                    limits.payload_bytes,
                )
            };
            if size > most { Err(Failure::new(too_large(), Remedy::None)) } else { Ok(chunk) }
        })
    }

    /// `length` is the most that it can be.
    async fn whole(&mut self, chunks: impl Chunks, length: usize) -> Result<String, Failure> {
        let (mut chunks, mut bytes) = (std::pin::pin!(chunks), Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LARGE_BYTES && self.reserved.is_none() {
                self.reserved = Some(self.caller.gateway.replies.reserve(length).await);
            }
        }
        self.reserved.iter_mut().for_each(|reserved| reserved.shrink_to(bytes.len()));
        Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    async fn stream(&mut self, chunks: impl Chunks) -> Result<String, Failure> {
        let (provider, passes_through) = (self.provider, self.caller.request.mode == Mode::PassThrough);
        let mut events = std::pin::pin!(chunks.eventsource());
        let mut assembly = Assembly::new(self.prepared.dialect, self.prepared.hide_usage);
        let (mut thoughts, mut last) = (ThoughtFilter::default(), None);
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| match error {
                EventStreamError::Transport(failure) => failure,
                _ => Failure::broken(provider, "sent a stream that cannot be read"),
            })?;
            match assembly.push(event.event, event.data) {
                Heard::Nothing => {}
                Heard::Unreadable => return Err(Failure::broken(provider, "sent an event that is not valid JSON")),
                Heard::Error(body) => {
                    let counted = Json::parse(body.clone()).ok();
                    let counted = counted.filter(|event| event.get("usage").is_some_and(|usage| !usage.is_null()));
                    self.was_served = assembly.has_content();
                    self.report = counted.or_else(|| (!assembly.has_content()).then(|| assembly.opening()));
                    return Err(Failure::reported(provider, &body));
                }
                Heard::Last(frame) => {
                    last = Some(frame);
                    break;
                }
                Heard::StreamEvent(frame) if passes_through => {
                    self.unsent.push(frame);
                    if self.caller_has_output || assembly.has_content() || self.unsent.len() > MAX_HELD_FRAMES {
                        for frame in std::mem::take(&mut self.unsent) {
                            self.send(frame).await;
                        }
                    }
                }
                Heard::StreamEvent(frame) => {
                    if !self.model.family.may_reason_in_tags() || assembly.has_reasoning() {
                        thoughts.turn_off();
                    }
                    self.send_text(thoughts.push(&frame.text)).await;
                }
            }
        }
        let whole = assembly.finish(last.is_some());
        let whole = whole.ok_or_else(|| Failure::broken(provider, "ended its stream before the reply was complete"))?;
        if passes_through {
            self.unsent.extend(last);
        } else {
            self.send_text(thoughts.finish()).await;
        }
        Ok(whole)
    }

    /// The caller of a conversation gets only its text.
    async fn send_text(&mut self, text: String) {
        if !text.is_empty() {
            self.send(StreamEvent { text, ..StreamEvent::default() }).await;
        }
    }

    async fn send(&mut self, frame: StreamEvent) {
        if let Some(live) = self.live.as_mut().filter(|_| !frame.text.is_empty()) {
            let token = Live { text: frame.text.clone(), time: SystemTime::now().into(), ..live.clone() };
            live.offset = live.offset.map(|offset| offset + frame.text.len());
            self.caller.gateway.engine.feed.show(token);
        }
        self.caller_has_output = true;
        _ = self.caller.out.send(Ok(Output::StreamEvent(frame))).await;
    }
}

/// The body of an error that a provider reports inside a reply with a status of 200.
fn reported_error(reply: &Json) -> Option<Json> {
    // Gemini sends the body of an error in a list.
    let reply = reply.as_list().and_then(<[Json]>::first).unwrap_or(reply);
    let error = |part: &Json| part.get("error").filter(|error| !error.is_null()).cloned();
    if error(reply).is_some() {
        return Some(reply.clone());
    }
    let choice = reply.get("choices").and_then(|choices| choices.as_list()?.first());
    let ending = choice.map_or_else(|| reply.get("status"), |choice| choice.get("finish_reason"));
    let word = ending.and_then(Json::as_str).filter(|word| matches!(*word, "error" | "failed"));
    let unexplained = || word.map(|word| object! {"message": format!("the reply ended with {word:?}")});
    choice.and_then(error).or_else(unexplained).map(|error| object! {"error": error})
}
