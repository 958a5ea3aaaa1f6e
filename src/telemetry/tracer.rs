//! Samples tasks, and hands their finished spans to the OpenTelemetry SDK, which sends them in batches.
//!
//! The SDK's own `Tracer` is not used: it draws ids at random, and needs one process to hold a span from start to end.

use std::{sync::Arc, time::Duration};

use opentelemetry::{
    Context, KeyValue,
    trace::{SpanKind, TraceContextExt, TraceId},
};
use opentelemetry_sdk::{
    Resource,
    resource::{EnvResourceDetector, ResourceDetector, TelemetryResourceDetector},
    trace::{BatchConfigBuilder, BatchSpanProcessor, Config, SamplingDecision, SpanData, SpanProcessor},
};
use percent_encoding::percent_decode_str;
use ripieno_core::Error;
use ripieno_machine::task::Task;

use super::{exporter::Exporter, spans};
use crate::setting::environment;

/// In place of the SDK's defaults, whose queue of 2,048 spans one large commit can overflow.
const MAX_QUEUED_SPANS: usize = 16_384;
const EXPORT_DELAY: Duration = Duration::from_millis(200);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Tracer {
    /// The sampler and the limits, which the SDK reads from the environment.
    config: Config,
    processor: Arc<BatchSpanProcessor>,
}

impl Tracer {
    /// `None` unless traces are to be sent.
    pub fn from_environment() -> Result<Option<Self>, Error> {
        let Some(exporter) = Exporter::from_environment()? else { return Ok(None) };
        let mut batches = BatchConfigBuilder::default();
        if environment("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
            batches = batches.with_max_queue_size(MAX_QUEUED_SPANS);
        }
        if environment("OTEL_BSP_SCHEDULE_DELAY").is_none() {
            batches = batches.with_scheduled_delay(EXPORT_DELAY);
        }
        let mut processor = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build();
        processor.set_resource(&resource());
        warn_of_ignored_sampler();
        Ok(Some(Self { config: Config::default(), processor: Arc::new(processor) }))
    }

    /// It depends only on the trace's id and the submitter's decision, so it is the same on every node, at any time.
    pub fn samples(&self, task: &Task) -> bool {
        let parent = task.submission.traceparent;
        let parent = parent.map(|parent| Context::new().with_remote_span_context(spans::context(parent)));
        let trace = TraceId::from_bytes(spans::trace(task));
        let result = self.config.sampler.should_sample(parent.as_ref(), trace, "", &SpanKind::Internal, &[], &[]);
        result.decision == SamplingDecision::RecordAndSample
    }

    /// Never waits: a span that finds the queue full is dropped.
    pub fn send(&self, mut span: SpanData) {
        let limit = self.config.span_limits.max_attributes_per_span as usize;
        span.dropped_attributes_count = span.attributes.len().saturating_sub(limit) as u32;
        span.attributes.truncate(limit);
        self.processor.on_end(span);
    }

    /// Sends what is queued, and nothing after it.
    pub async fn flush(&self) {
        let processor = self.processor.clone();
        _ = tokio::task::spawn_blocking(move || processor.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
    }
}

/// The specification asks for two things that the SDK's default leaves out: values are percent-decoded, and
/// `OTEL_SERVICE_NAME` wins over a `service.name` among the attributes.
fn resource() -> Resource {
    let given = EnvResourceDetector::new().detect();
    let given = given.iter().map(|(key, value)| {
        KeyValue::new(key.clone(), percent_decode_str(&value.as_str()).decode_utf8_lossy().into_owned())
    });
    Resource::builder_empty()
        .with_service_name("ripieno")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_attributes(given)
        .with_attributes(environment("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// The SDK falls back to sampling everything, and does not say so.
fn warn_of_ignored_sampler() {
    let Some(sampler) = std::env::var("OTEL_TRACES_SAMPLER").ok().filter(|name| !name.is_empty()) else { return };
    match sampler.strip_prefix("parentbased_").unwrap_or(&sampler) {
        "always_on" | "always_off" => {}
        "traceidratio" => {
            let is_ratio = |text: &str| text.parse::<f64>().is_ok_and(|ratio| (0.0..=1.0).contains(&ratio));
            if std::env::var("OTEL_TRACES_SAMPLER_ARG").is_ok_and(|text| !text.is_empty() && !is_ratio(&text)) {
                tracing::warn!("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1");
            }
        }
        _ => tracing::warn!(
            "OTEL_TRACES_SAMPLER={sampler:?} is ignored; use always_on, always_off or traceidratio, \
             with or without parentbased_ before it"
        ),
    }
}
