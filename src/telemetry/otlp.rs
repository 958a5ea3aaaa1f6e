//! Sends spans to a collector by OTLP over HTTP, as OpenTelemetry's own variables say. It never makes anyone wait.

use std::time::Duration;

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::InstrumentationScope,
    resource::v1::Resource,
    trace::v1::{ResourceSpans, ScopeSpans, Span},
};
use prost::Message;
use reqwest::{
    RequestBuilder, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName},
};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::spans::text;
use crate::{
    setting::environment,
    tls,
    types::{Code, Fault},
};

/// Beyond these, spans are dropped.
const QUEUED: usize = 16_384;
const SPANS_A_REQUEST: usize = 1024;
const GATHER_FOR: Duration = Duration::from_millis(200);
const TRIES: u32 = 3;

pub struct Exporter {
    queue: mpsc::Sender<Span>,
    closing: CancellationToken,
    sender: TaskTracker,
}

fn setting(name: &str) -> Option<String> {
    environment(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| environment(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn headers() -> Option<HeaderMap> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value = percent_encoding::percent_decode_str(value.trim()).collect::<Vec<u8>>();
        Some((HeaderName::try_from(name.trim()).ok()?, value.try_into().ok()?))
    };
    setting("HEADERS").unwrap_or_default().split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect()
}

impl Exporter {
    pub fn from_environment() -> Result<Option<Self>, Fault> {
        let general =
            || Some(format!("{}/v1/traces", environment("OTEL_EXPORTER_OTLP_ENDPOINT")?.trim_end_matches('/')));
        let is_off = environment("OTEL_SDK_DISABLED").is_some_and(|word| word.eq_ignore_ascii_case("true"));
        let Some(url) = environment("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(general).filter(|_| !is_off) else {
            return Ok(None);
        };
        if setting("PROTOCOL").is_some_and(|protocol| !protocol.eq_ignore_ascii_case("http/protobuf")) {
            tracing::warn!(
                "no traces are sent, as the only OTEL_EXPORTER_OTLP_PROTOCOL that ripieno speaks is http/protobuf"
            );
            return Ok(None);
        }
        let wrong = |why| Code::InvalidArgument.because(why);
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| wrong("OTEL_EXPORTER_OTLP_ENDPOINT must be an http:// or https:// URL"))?;
        let headers = headers()
            .ok_or_else(|| wrong("OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE, or several with commas between"))?;
        let request = tls::http_client(&url)?.post(url).headers(headers).header(CONTENT_TYPE, "application/x-protobuf");
        let ((queue, spans), closing, sender) = (mpsc::channel(QUEUED), CancellationToken::new(), TaskTracker::new());
        sender.spawn(export(spans, request.timeout(Duration::from_secs(10)), closing.clone()));
        sender.close();
        Ok(Some(Self { queue, closing, sender }))
    }

    pub fn send(&self, spans: Vec<Span>) {
        spans.into_iter().for_each(|span| _ = self.queue.try_send(span));
    }

    /// Sends what is queued, and nothing after it.
    pub async fn flush(&self) {
        self.closing.cancel();
        self.sender.wait().await;
    }
}

async fn export(mut queue: mpsc::Receiver<Span>, request: RequestBuilder, closing: CancellationToken) {
    let service = environment("OTEL_SERVICE_NAME").unwrap_or_else(|| "ripieno".into());
    let resource = Resource { attributes: vec![text("service.name", &service)], ..Resource::default() };
    let scope = InstrumentationScope {
        name: "ripieno".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    while !(closing.is_cancelled() && queue.is_empty()) {
        if queue.len() < SPANS_A_REQUEST {
            closing.run_until_cancelled(tokio::time::sleep(GATHER_FOR)).await;
        }
        let spans: Vec<Span> = std::iter::from_fn(|| queue.try_recv().ok()).take(SPANS_A_REQUEST).collect();
        if !spans.is_empty() {
            let scope_spans = vec![ScopeSpans { scope: Some(scope.clone()), spans, ..Default::default() }];
            let resource_spans =
                vec![ResourceSpans { resource: Some(resource.clone()), scope_spans, ..Default::default() }];
            deliver(&request, ExportTraceServiceRequest { resource_spans }.encode_to_vec().into()).await;
        }
    }
}

async fn deliver(request: &RequestBuilder, body: bytes::Bytes) {
    for tries in 1..=TRIES {
        let Some(request) = request.try_clone() else { break };
        match request.body(body.clone()).send().await.map(|response| response.status().as_u16()) {
            Ok(200..300) => return,
            Ok(429 | 502..=504) | Err(_) if tries < TRIES => {
                tokio::time::sleep(Duration::from_secs(tries.into())).await
            }
            answer => {
                return tracing::warn!(
                    status = answer.ok(),
                    "the collector did not take some spans, which are dropped"
                );
            }
        }
    }
}
