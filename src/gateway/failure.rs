//! How a try at a provider failed, and what might still get the caller an answer.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use ripieno_core::{Code, Error, Json, shorten};

use super::{CallError, provider::Provider};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub enum Remedy {
    /// Not before the delay, if the provider gave one.
    Retry(Option<Duration>),
    Fallback,
    None,
}

pub struct Failure {
    pub error: CallError,
    pub remedy: Remedy,
    /// Some of the reply has reached the caller, so no other try may follow.
    pub had_output: bool,
}

impl Failure {
    pub fn new(error: impl Into<CallError>, remedy: Remedy) -> Self {
        Self { error: error.into(), remedy, had_output: false }
    }

    pub fn broken(provider: &Provider, what: &str) -> Self {
        let message = provider.redact(&format!("provider {:?} {what}", provider.name));
        Self::new(Code::ProviderError.error(message), Remedy::Retry(None))
    }

    pub fn unreachable(provider: &Provider, error: reqwest::Error) -> Self {
        let what = if error.is_connect() { "cannot be reached" } else { "broke off" };
        let error = error.without_url();
        let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| (*error).source()).last();
        Self::broken(provider, &format!("{what}: {}", cause.map(ToString::to_string).unwrap_or_default()))
    }

    pub fn refused(provider: &Provider, status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let body = provider.redact(&shorten(body, 64 << 10));
        let error = error_in(&body);
        let said = error.as_str().or_else(|| error.get("message")?.as_str()).unwrap_or(&body);
        let message = format!("provider {:?} answered {status}: {}", provider.name, shorten(said, 2000));
        let remedy = match status {
            _ if provider.preset.is_final(&body) => Remedy::Fallback,
            408 | 409 | 429 | 500.. => Remedy::Retry(retry_after),
            400 | 413 | 422 => Remedy::None,
            _ => Remedy::Fallback,
        };
        let error = Error { retry_after, ..Code::ProviderError.error(message) };
        Self::new(CallError { refusal: Some((status, body)), ..error.into() }, remedy)
    }

    /// An error that came after a status of 200. It is treated as the status that it would otherwise have had.
    pub fn reported(provider: &Provider, body: &str) -> Self {
        let error = error_in(body);
        let given = error.get("code").and_then(Json::as_i64).and_then(|code| u16::try_from(code).ok());
        let named = ["code", "type"].into_iter().find_map(|key| match error.get(key)?.as_str()? {
            // Groq's word for a call that the model wrote badly, which another try may write well.
            "tool_use_failed" => Some(502),
            "insufficient_quota" | "rate_limit_error" | "rate_limit_exceeded" => Some(429),
            "invalid_request_error" | "invalid_prompt" | "context_length_exceeded" => Some(400),
            word if word.contains("policy") || word.starts_with("invalid_image") => Some(400),
            _ => None,
        });
        Self::refused(provider, given.filter(|code| (400..600).contains(code)).or(named).unwrap_or(502), body, None)
    }
}

/// The part of an error's body that describes it. Gemini sends the body in a list.
fn error_in(body: &str) -> Json {
    let body = Json::parse(body.into()).unwrap_or_else(|_| Json::null());
    let body = body.as_list().and_then(<[Json]>::first).unwrap_or(&body);
    body.get("error").unwrap_or(body).clone()
}

pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds = |name, unit: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok();
    let date = || httpdate::parse_http_date(header("retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
    seconds("retry-after-ms", 0.001)
        .or_else(|| seconds("retry-after", 1.0))
        .or_else(date)
        .map(|delay| delay.min(LONGEST_RETRY_AFTER))
}
