//! Metrics and traces, made from the events that this node commits. It changes nothing, and no user's content is in it.

mod metrics;
mod otlp;
mod spans;

use opentelemetry_proto::tonic::trace::v1::Span;

pub use self::metrics::Metrics;
use self::{metrics::Sample, otlp::Exporter};
use crate::{
    task::{Event, Task, Try},
    types::{Fault, TraceParent},
};

pub struct Telemetry {
    pub metrics: Metrics,
    exporter: Option<Exporter>,
}

/// What a round's events will have to say, once they are committed.
#[derive(Default)]
pub struct Observations {
    samples: Vec<Sample>,
    spans: Vec<Span>,
}

impl Telemetry {
    pub fn start() -> Result<Self, Fault> {
        Ok(Self { metrics: Metrics::new(), exporter: Exporter::from_environment()? })
    }

    fn traces(&self, task: &Task) -> bool {
        self.exporter.is_some() && task.submission.traceparent.is_none_or(|parent| parent.sampled)
    }

    /// `task` has the event behind it. A model call may belong to none.
    pub fn observe(&self, task: Option<&Task>, event: &Event, into: &mut Observations) {
        into.samples.extend(Sample::of(task, event));
        into.spans
            .extend(task.filter(|task| self.traces(task)).into_iter().flat_map(|task| spans::ended_by(task, event)));
    }

    pub fn publish(&self, observations: Observations) {
        observations.samples.into_iter().for_each(|sample| self.metrics.add(sample));
        if let Some(exporter) = &self.exporter {
            exporter.send(observations.spans);
        }
    }

    /// That of an attempt's span, if it is to have one.
    pub fn traceparent(&self, task: &Task, attempt: Try) -> Option<TraceParent> {
        self.traces(task).then(|| spans::of_attempt(task, attempt))
    }

    pub async fn flush(&self) {
        if let Some(exporter) = &self.exporter {
            exporter.flush().await;
        }
    }
}
