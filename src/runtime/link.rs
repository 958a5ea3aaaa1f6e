//! One worker's stream, whatever carries it: heartbeats, live output and schemas, none of which the commit loop sees.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use futures_util::{Stream, StreamExt};
use ripieno_core::{AttemptId, Code, Error, Json, Limits, Name, shorten};
use ripieno_machine::{
    rows::AgentRow,
    task::{Assignment, Citations, Report},
};
use ripieno_plan::{Issue, Schema};
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior},
};

use super::{
    Engine, HEAVY, Live, LiveKind,
    command::{Command, Connect, Session},
    offload, stopping, unavailable,
};

/// How long a worker whose connection closed has to come back.
const RETURN_WITHIN: Duration = Duration::from_secs(5);
const UNREAD_FRAMES: usize = 4096;

pub struct Hello {
    pub key: Name,
    pub worker: Name,
    pub name: String,
    pub agents: Vec<AgentRow>,
    pub attempts: Vec<AttemptId>,
    pub drain: bool,
}

#[derive(Default)]
pub struct FromWorker {
    pub received: Vec<AttemptId>,
    pub progress: Vec<(AttemptId, LiveKind, String, Option<f64>)>,
    pub results: Vec<(AttemptId, Answer)>,
    pub drain: bool,
}

#[derive(Clone)]
pub enum Answer {
    /// Not yet known to be JSON.
    Output(String, Citations),
    Oversize(usize),
    /// A model's text that is no whole answer, and why.
    Unusable(String, String),
    Failure {
        error: Error,
        fatal: bool,
    },
}

#[derive(Default)]
pub struct ToWorker {
    pub assignments: Vec<Assignment>,
    pub cancellations: Vec<(AttemptId, String)>,
    /// Each says whether the result was stale.
    pub acknowledgements: Vec<(AttemptId, bool)>,
    pub drained: bool,
}

/// What one commit has for one worker.
#[derive(Default)]
pub struct Delivery {
    pub frame: ToWorker,
    /// The attempts that are the worker's from now on.
    pub granted: Vec<(AttemptId, Grant)>,
}

pub struct Grant {
    pub agent: Name,
    pub step: Name,
    pub owner: Name,
    /// The step's, and that of an agent of the plan.
    pub schemas: [Option<Arc<Schema>>; 2],
    pub position: i64,
}

#[derive(Clone, Default)]
struct Schemas {
    input: Option<Arc<Schema>>,
    input_id: Name,
    output: Option<Arc<Schema>>,
}

struct Link {
    engine: Engine,
    session: Session,
    schemas: HashMap<Name, Schemas>,
    attempts: HashMap<AttemptId, Grant>,
    /// When each assignment that the worker has not confirmed was sent.
    unconfirmed: HashMap<AttemptId, Instant>,
    unsent: HashSet<AttemptId>,
    out: mpsc::Sender<Result<ToWorker, Error>>,
}

/// How many of this node's streams serve each agent.
#[derive(Default)]
pub struct Served(Mutex<HashMap<Name, isize>>);

impl Served {
    fn count<'a>(&self, agents: impl Iterator<Item = &'a Name>, change: isize) {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for agent in agents {
            let count = counts.remove(agent).unwrap_or(0) + change;
            counts.extend((count > 0).then(|| (agent.clone(), count)));
        }
    }

    pub fn has_all<'a>(&self, agents: impl IntoIterator<Item = &'a Name>) -> bool {
        let counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        agents.into_iter().all(|agent| counts.contains_key(agent))
    }
}

/// Why a link ends, and how long its worker then has to come back.
struct Parting(Option<Error>, Duration);

impl Engine {
    pub fn heartbeat(&self) -> Duration {
        (self.lease / 4).min(Duration::from_secs(2))
    }

    /// Registers a worker and serves it until either side goes.
    pub async fn connect(
        &self,
        hello: Hello,
        frames: impl Stream<Item = Result<FromWorker, Error>> + Send + 'static,
    ) -> Result<mpsc::Receiver<Result<ToWorker, Error>>, Error> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let Hello { key, worker, name, agents, attempts, drain } = hello;
        let (agents, schemas) = offload(HEAVY, move || compile(&agents).map(|schemas| (agents, schemas))).await?;
        let (outbox, deliveries) = mpsc::unbounded_channel();
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let connect = Box::new(Connect { key, worker, serial, name, agents, attempts, drain, outbox });
        let (out, to_worker) = mpsc::channel(UNREAD_FRAMES);
        let (joined, has_joined) = tokio::sync::oneshot::channel();
        let engine = self.clone();
        // A task of its own from here on: once the loop knows of the worker, it must also hear of its going.
        self.links.spawn(async move {
            let lease_owner = match engine.try_send(|reply| Command::Connect(connect, reply)).await {
                Ok(lease_owner) => lease_owner,
                Err(error) => return drop(joined.send(Err(error))),
            };
            engine.served.count(schemas.keys(), 1);
            _ = joined.send(Ok(()));
            let session = Session { lease_owner, serial };
            let mut link = Link { engine, session, schemas, attempts: HashMap::new(), unconfirmed: HashMap::new(), unsent: HashSet::new(), out };
            let Err(Parting(error, grace)) = link.serve(frames, deliveries).await;
            link.engine.served.count(link.schemas.keys(), -1);
            tracing::info!(worker = %link.session.lease_owner.worker, reason = error.as_ref().map_or("it closed its stream", |error| error.code.as_str()), "a worker left");
            _ = error.map(|error| link.out.try_send(Err(error)));
            _ = link.engine.commands.send(Command::Disconnect(link.session, grace)).await;
        });
        has_joined.await.map_err(|_| unavailable())?.map(|()| to_worker)
    }
}

fn compile(agents: &[AgentRow]) -> Result<HashMap<Name, Schemas>, Error> {
    let schema = |agent: &AgentRow, which: &str, text: &str| {
        let schema = Json::parse(text.into())
            .map_err(|error| format!("is not JSON: {error}"))
            .and_then(|json| Schema::compile_declared(&json));
        let wrong = |why| Code::InvalidArgument.error(format!("the {which} schema of agent {:?} {why}", agent.name));
        (!text.is_empty()).then(|| schema.map(Arc::new).map_err(wrong)).transpose()
    };
    let both = |agent: &AgentRow| {
        Ok((
            agent.name.clone(),
            Schemas {
                input: schema(agent, "input", &agent.input_schema)?,
                input_id: agent.input_schema_id(),
                output: schema(agent, "output", &agent.output_schema)?,
            },
        ))
    };
    agents.iter().map(both).collect()
}

impl Link {
    async fn serve(
        &mut self,
        frames: impl Stream<Item = Result<FromWorker, Error>>,
        mut deliveries: mpsc::UnboundedReceiver<Delivery>,
    ) -> Result<std::convert::Infallible, Parting> {
        let (engine, out, lease) = (self.engine.clone(), self.out.clone(), self.engine.lease);
        let (mut frames, mut stop, mut closed) = (pin!(frames), pin!(engine.stopping.cancelled()), pin!(out.closed()));
        let mut pulse = tokio::time::interval(engine.heartbeat());
        pulse.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Counted in pulses, not read from a clock, so that a node that was itself frozen does not blame its workers.
        let (mut silent, mut pulses) = (Duration::ZERO, 0u64);
        let dropped = || {
            Parting(
                Some(Code::Unavailable.error("this stream was replaced, or the node lost its database; connect again")),
                lease,
            )
        };
        // The first says which of its attempts the worker still has, which must be known before any result is read.
        self.deliver(deliveries.recv().await.ok_or_else(dropped)?).await?;
        loop {
            tokio::select! {
                delivery = deliveries.recv() => self.deliver(delivery.ok_or_else(dropped)?).await?,
                frame = frames.next() => {
                    let frame = frame.ok_or(Parting(None, RETURN_WITHIN.min(lease)))?;
                    self.receive(frame.map_err(|error| Parting(Some(error), Duration::ZERO))?).await?;
                    silent = Duration::ZERO;
                }
                _ = pulse.tick() => {
                    let give_up = |why: &str| Parting(Some(Code::Unavailable.error(format!("the worker {why} for a whole lease"))), Duration::ZERO);
                    if silent >= lease {
                        return Err(give_up("was silent"));
                    }
                    // Only a worker that has been heard from lately can be said to ignore an assignment.
                    if silent.is_zero() && self.unconfirmed.values().any(|sent| sent.elapsed() > lease + engine.heartbeat()) {
                        return Err(give_up("left an assignment unconfirmed"));
                    }
                    silent += engine.heartbeat();
                    pulses += 1;
                    if pulses > 1 {
                        self.send(ToWorker::default())?;
                    }
                }
                () = &mut closed => return Err(Parting(None, RETURN_WITHIN.min(lease))),
                () = &mut stop => return Err(Parting(Some(stopping()), lease)),
            }
        }
    }

    fn send(&self, frame: ToWorker) -> Result<(), Parting> {
        self.out.try_send(Ok(frame)).map_err(|_| Parting(None, RETURN_WITHIN.min(self.engine.lease)))
    }

    async fn command(&self, command: Command) -> Result<(), Parting> {
        self.engine.commands.send(command).await.map_err(|_| Parting(Some(unavailable()), Duration::ZERO))
    }

    async fn deliver(&mut self, delivery: Delivery) -> Result<(), Parting> {
        let Delivery { mut frame, granted } = delivery;
        self.attempts.extend(granted);
        let mut refused = Vec::new();
        for assignment in std::mem::take(&mut frame.assignments) {
            match self.check_input(&assignment).await {
                Ok(()) => {
                    self.unconfirmed.insert(assignment.id.clone(), Instant::now());
                    frame.assignments.push(assignment);
                }
                Err(error) => {
                    // A plan's own agent has one schema, whichever worker runs it.
                    let report = match self.schemas.get(&assignment.agent).filter(|_| assignment.declared.is_none()) {
                        Some(schemas) => {
                            Report::Unfit { error, schema: schemas.input_id.clone(), connected: Vec::new() }
                        }
                        None => Report::fatal(error),
                    };
                    refused.push((assignment.id, report));
                }
            }
        }
        // The worker hears nothing of an attempt that it was never sent.
        self.unsent.extend(refused.iter().map(|(id, _)| id.clone()));
        frame.acknowledgements.retain(|(id, _)| {
            self.attempts.remove(id);
            !self.unsent.remove(id)
        });
        for (id, _) in &frame.cancellations {
            self.unconfirmed.remove(id);
            self.attempts.remove(id);
        }
        if !refused.is_empty() {
            self.command(Command::Results(self.session.clone(), refused)).await?;
        }
        let is_empty = frame.assignments.is_empty()
            && frame.cancellations.is_empty()
            && frame.acknowledgements.is_empty()
            && !frame.drained;
        if is_empty { Ok(()) } else { self.send(frame) }
    }

    async fn check_input(&self, assignment: &Assignment) -> Result<(), Error> {
        let registered = || self.schemas.get(&assignment.agent)?.input.clone();
        let Some(schema) = assignment.declared.as_ref().map_or_else(registered, |agent| agent.input_schema.clone())
        else {
            return Ok(());
        };
        let (input, agent) = (assignment.message.payload.json(), assignment.agent.clone());
        offload(input.size(), move || {
            schema.require(
                &input,
                Code::InvalidInput,
                &format!("the input does not match the schema of agent {agent:?}"),
            )
        })
        .await
    }

    async fn receive(&mut self, frame: FromWorker) -> Result<(), Parting> {
        frame.received.iter().for_each(|id| _ = self.unconfirmed.remove(id));
        for (id, kind, text, fraction) in frame.progress {
            let Some(Grant { agent, step, owner, position, .. }) = self.attempts.get(&id) else { continue };
            let (agent, step, owner, time) = (agent.clone(), step.clone(), owner.clone(), SystemTime::now().into());
            self.engine.feed.show(Live {
                kind,
                task: id.task,
                owner,
                step,
                agent,
                attempt: id.number,
                time,
                text,
                fraction,
                after: *position,
            });
        }
        let (mut results, mut stale) = (Vec::new(), Vec::new());
        for (id, answer) in frame.results {
            self.unconfirmed.remove(&id);
            let Some(grant) = self.attempts.get(&id) else {
                stale.push((id, true));
                continue;
            };
            let report = match answer {
                Answer::Failure { error, fatal } => Ok(Report::Failed { error, fatal }),
                Answer::Unusable(text, detail) => Ok(Report::Rejected {
                    output: Json::of(&shorten(&text, 4096)),
                    issues: vec![Issue { item: "/".into(), detail }],
                }),
                Answer::Oversize(size) => Err(Limits::exceeded(
                    format_args!("the output is {size} bytes"),
                    "payload_bytes",
                    self.engine.limits.payload_bytes,
                )),
                Answer::Output(text, cited) => {
                    let [step, declared] = grant.schemas.clone();
                    let schemas = [declared.or_else(|| self.schemas.get(&grant.agent)?.output.clone()), step];
                    let engine = self.engine.clone();
                    offload(text.len(), move || check_output(text, cited, schemas, &engine.limits)).await
                }
            };
            results.push((id, report.unwrap_or_else(Report::fatal)));
        }
        if !stale.is_empty() {
            self.send(ToWorker { acknowledgements: stale, ..ToWorker::default() })?;
        }
        if !results.is_empty() {
            self.command(Command::Results(self.session.clone(), results)).await?;
        }
        if frame.drain {
            self.command(Command::Drain(self.session.clone())).await?;
        }
        Ok(())
    }
}

fn check_output(
    text: String,
    cited: Citations,
    schemas: [Option<Arc<Schema>>; 2],
    limits: &Limits,
) -> Result<Report, Error> {
    cited.check(text.len(), limits)?;
    let start = shorten(&text, 1024).into_owned();
    let output = match limits.admit("the output", text, Code::InvalidOutput) {
        Err(error) if error.code == Code::InvalidOutput => {
            return Ok(Report::Rejected {
                output: Json::of(&start),
                issues: vec![Issue { item: "/".into(), detail: error.message }],
            });
        }
        output => output?,
    };
    let mut issues = Vec::new();
    for schema in schemas.into_iter().flatten() {
        let new: Vec<Issue> = schema.issues(&output)?.into_iter().filter(|issue| !issues.contains(issue)).collect();
        issues.extend(new);
    }
    Ok(if issues.is_empty() { Report::Output(output, cited) } else { Report::Rejected { output, issues } })
}
