//! Metrics and traces, made from the events that this node commits. It changes nothing, and no user's content is in it.

mod exporter;
mod metrics;
mod spans;
mod tracer;

use opentelemetry_sdk::trace::SpanData;
use ripieno_core::{Error, TraceParent};
use ripieno_machine::task::{AttemptRef, Event, Task};

pub use self::{metrics::Metrics, spans::RemoteModel};
use self::{metrics::Sample, spans::ModelLookup, tracer::Tracer};

pub struct Telemetry {
    pub metrics: Metrics,
    tracer: Option<Tracer>,
    models: Box<ModelLookup>,
}

/// What a round's events will have to say, once they are committed.
#[derive(Default)]
pub struct Observations {
    samples: Vec<Sample>,
    spans: Vec<SpanData>,
}

impl Telemetry {
    /// `models` tells what a model's name in the config stands for.
    pub fn start(models: impl Fn(&str) -> Option<RemoteModel> + Send + Sync + 'static) -> Result<Self, Error> {
        Ok(Self { metrics: Metrics::new(), tracer: Tracer::from_environment()?, models: Box::new(models) })
    }

    /// `task` has the event behind it. A model call may belong to none.
    pub fn observe(&self, task: Option<&Task>, event: &Event, into: &mut Observations) {
        into.samples.extend(Sample::of(task, event));
        if let (Some(task), Some(tracer)) = (task, &self.tracer)
            && tracer.samples(task)
        {
            into.spans.extend(spans::ended_by(task, event, &*self.models));
        }
    }

    pub fn publish(&self, observations: Observations) {
        observations.samples.into_iter().for_each(|sample| self.metrics.add(sample));
        if let Some(tracer) = &self.tracer {
            observations.spans.into_iter().for_each(|span| tracer.send(span));
        }
    }

    /// That of an attempt's span, with the decision whether to sample it. `None` if this node sends no traces.
    pub fn traceparent(&self, task: &Task, attempt: AttemptRef) -> Option<TraceParent> {
        let sampled = self.tracer.as_ref()?.samples(task);
        Some(TraceParent { sampled, ..spans::of_attempt(task, attempt) })
    }

    pub async fn flush(&self) {
        if let Some(tracer) = &self.tracer {
            tracer.flush().await;
        }
    }
}
