//! The node's counters, for Prometheus. Users choose the names of agents and models, so only so many become labels.

use std::{
    collections::HashSet,
    sync::{Mutex, PoisonError, atomic::AtomicU64},
    time::Duration,
};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use ripieno_core::{Code, FrameId, Name, NanoUsd};
use ripieno_machine::{
    ledger::Usage,
    task::{Event, EventData, Task},
};

const MAX_NAMES: usize = 200;
const OTHER: &str = "@other";

type Labels = Vec<(&'static str, &'static str)>;
type Latencies = Family<Labels, Histogram, fn() -> Histogram>;

pub enum Sample {
    Task(&'static str),
    Attempt { agent: Name, failure: Option<Code>, latency: Duration },
    Call { agent: Name, model: Name, failure: Option<Code>, latency: Duration, usage: Usage, cost: NanoUsd },
}

impl Sample {
    pub fn of(task: Option<&Task>, event: &Event) -> Option<Self> {
        let attempt = |frame: FrameId, failure| {
            let job = task?[frame].job.as_ref()?;
            Some(Sample::Attempt { agent: job.agent.clone(), failure, latency: event.time.since(job.assigned) })
        };
        match &event.data {
            EventData::Ended { frame: FrameId::ROOT, outcome, .. } => Some(Sample::Task(outcome.status())),
            EventData::Ended { frame, attempt: Some(_), .. } => attempt(*frame, None),
            EventData::AttemptFailed { attempt: failed, failure, .. } => attempt(failed.frame, Some(failure.code)),
            EventData::CallEnded(call, settlement) => Some(Sample::Call {
                agent: event.agent.clone(),
                model: call.model.clone(),
                failure: settlement.failure.as_ref().map(|failure| failure.code),
                latency: Duration::from_millis(settlement.latency_ms),
                usage: settlement.usage,
                cost: settlement.charge.nano_usd,
            }),
            _ => None,
        }
    }
}

/// The names of one kind that have become labels.
#[derive(Default)]
struct Names(Mutex<HashSet<&'static str>>);

impl Names {
    fn label(&self, name: &str) -> &'static str {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(label) = known.get(name) {
            return label;
        }
        // The encoder does not escape.
        if known.len() >= MAX_NAMES || name.contains(|c: char| c.is_control() || matches!(c, '"' | '\\')) {
            return OTHER;
        }
        let label = String::from(name).leak();
        known.insert(label);
        label
    }
}

pub struct Metrics {
    registry: Registry,
    agents: Names,
    models: Names,
    tasks: Family<Labels, Counter>,
    attempts: Family<Labels, Counter>,
    attempt_seconds: Latencies,
    calls: Family<Labels, Counter>,
    call_seconds: Latencies,
    tokens: Family<Labels, Counter>,
    usd: Family<Labels, Counter<f64, AtomicU64>>,
    queued_steps: Family<Labels, Gauge>,
    queued_commands: Gauge,
    commit_seconds: Histogram,
}

fn outcome(failure: Option<Code>) -> (&'static str, &'static str) {
    ("outcome", failure.map_or("succeeded", Code::as_str))
}

impl Metrics {
    pub(super) fn new() -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone>(
            registry: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("ripieno");
        let (to, latencies) =
            (&mut registry, || Latencies::new_with_constructor(|| Histogram::new(exponential_buckets(0.005, 3.0, 12))));
        Self {
            tasks: add(to, "tasks", "Tasks that have ended", Family::default()),
            attempts: add(to, "attempts", "Attempts that gave a result or failed", Family::default()),
            attempt_seconds: add(to, "attempt_seconds", "From an assignment to its result or failure", latencies()),
            calls: add(to, "model_calls", "Requests to providers that have ended", Family::default()),
            call_seconds: add(to, "model_call_seconds", "From a request to its last byte", latencies()),
            tokens: add(to, "model_tokens", "Tokens that providers have reported", Family::default()),
            usd: add(to, "model_usd", "Dollars charged, estimates included", Family::default()),
            queued_steps: add(to, "queued_steps", "Steps that wait for a slot, over all nodes", Family::default()),
            queued_commands: add(to, "queued_commands", "Requests that wait for the writer", Gauge::default()),
            commit_seconds: add(
                to,
                "commit_seconds",
                "Writing and syncing one transaction",
                Histogram::new(exponential_buckets(0.000_25, 2.5, 12)),
            ),
            agents: Names::default(),
            models: Names::default(),
            registry,
        }
    }

    pub(super) fn add(&self, sample: Sample) {
        match sample {
            Sample::Task(status) => _ = self.tasks.get_or_create(&vec![("status", status)]).inc(),
            Sample::Attempt { agent, failure, latency } => {
                let agent = ("agent", self.agents.label(&agent));
                self.attempts.get_or_create(&vec![agent, outcome(failure)]).inc();
                self.attempt_seconds.get_or_create(&vec![agent]).observe(latency.as_secs_f64());
            }
            Sample::Call { agent, model, failure, latency, usage, cost } => {
                let (agent, model) = (("agent", self.agents.label(&agent)), ("model", self.models.label(&model)));
                self.calls.get_or_create(&vec![agent, model, outcome(failure)]).inc();
                self.call_seconds.get_or_create(&vec![agent, model]).observe(latency.as_secs_f64());
                for (kind, count) in [("input", usage.input), ("output", usage.output)] {
                    self.tokens.get_or_create(&vec![agent, model, ("kind", kind)]).inc_by(count.max(0) as u64);
                }
                self.usd.get_or_create(&vec![agent, model]).inc_by(cost.0 as f64 / 1e9);
            }
        }
    }

    pub fn committed(&self, took: Duration) {
        self.commit_seconds.observe(took.as_secs_f64());
    }

    /// In OpenMetrics' text format, with the depths of the queues as they are now.
    pub fn text(&self, commands: usize, steps: impl IntoIterator<Item = (Name, usize)>) -> String {
        static SCRAPING: Mutex<()> = Mutex::new(());
        let (_turn, mut text) = (SCRAPING.lock(), String::new());
        self.queued_commands.set(commands as i64);
        self.queued_steps.clear();
        for (agent, count) in steps {
            self.queued_steps.get_or_create(&vec![("agent", self.agents.label(&agent))]).inc_by(count as i64);
        }
        _ = encode(&mut text, &self.registry);
        text
    }
}
