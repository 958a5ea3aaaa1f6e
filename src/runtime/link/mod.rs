//! One worker's stream, whatever carries it: heartbeats, live output and schemas, none of which the node sees.

mod inputs;
mod logs;
mod schemas;

use std::{
    collections::HashMap,
    mem,
    pin::pin,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use futures_util::{Stream, StreamExt};
use ripieno_core::{AttemptId, Code, Error, Json, Limits, Name, TaskId, shorten};
use ripieno_machine::{
    node::{Command, Connect, Delivery, Grant, Session, ToWorker},
    rows::AgentRow,
    task::{Citations, Diagnostics, LARGE_INPUT_BYTES, Report},
};
use ripieno_plan::Issue;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, MissedTickBehavior},
};

use self::{
    inputs::{Prepared, Transit},
    schemas::{Schemas, check_output, compile},
};
use super::{
    Engine, HEAVY, Live, LiveKind, offload,
    requests::{self, Message},
    stopping, unavailable,
};
use crate::byte_budget::Reserved;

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
    pub logs: Vec<(AttemptId, Vec<String>)>,
    pub results: Vec<(AttemptId, Answer)>,
    pub drain: bool,
    /// The frame's share of memory, which is held until its results are committed.
    pub reserved: Option<Reserved>,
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
    /// A failure of a worker's handler.
    Raised {
        error: Error,
        fatal: bool,
        traceback: String,
        failed_results: Vec<ripieno_machine::task::JournalPlace>,
    },
    /// As [`Report::Released`].
    Release {
        offer: Option<u64>,
    },
}

/// A frame for a worker, whose assignments carry their inputs.
pub struct Outgoing {
    pub frame: ToWorker,
    /// To be dropped once the frame has been sent.
    pub transit: Option<Transit>,
}

struct Link {
    engine: Engine,
    session: Session,
    /// The worker's, for people.
    name: String,
    schemas: HashMap<Name, Schemas>,
    /// Those that the worker has, and has sent no result for.
    attempts: foldhash::HashMap<AttemptId, Grant>,
    /// Those whose result has gone to the node, which will acknowledge it.
    reported: foldhash::HashSet<AttemptId>,
    /// When each assignment that the worker has not confirmed was sent.
    unconfirmed: foldhash::HashMap<AttemptId, Instant>,
    unsent: foldhash::HashSet<AttemptId>,
    large_inputs: JoinSet<Result<(Vec<Prepared>, Transit), Error>>,
    /// The worker is told once it has been sent all of those.
    is_drained: bool,
    out: mpsc::Sender<Result<Outgoing, Error>>,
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
    ) -> Result<mpsc::Receiver<Result<Outgoing, Error>>, Error> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let Hello { key, worker, name, agents, attempts, drain } = hello;
        let (agents, schemas) = offload(HEAVY, move || compile(&agents).map(|schemas| (agents, schemas))).await?;
        let (outbox, deliveries) = mpsc::unbounded_channel();
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let connect = Box::new(Connect { key, worker, serial, name: name.clone(), agents, attempts, drain });
        let (out, to_worker) = mpsc::channel(UNREAD_FRAMES);
        let (joined, has_joined) = tokio::sync::oneshot::channel();
        let engine = self.clone();
        // A task of its own from here on: once the node knows of the worker, it must also hear of its going.
        self.links.spawn(async move {
            let command = |reply| {
                _ = engine.messages.send(Message::Link(serial, outbox));
                Command::Connect { connect, reply }
            };
            let lease_owner = match engine.try_ask((TaskId::NODE, 0), command).await {
                Ok(lease_owner) => lease_owner,
                Err(error) => return drop(joined.send(Err(error))),
            };
            engine.served.count(schemas.keys(), 1);
            _ = joined.send(Ok(()));
            let session = Session { lease_owner, serial };
            let (attempts, reported, unconfirmed, unsent, large_inputs, is_drained) = Default::default();
            let mut link = Link {
                engine,
                session,
                name,
                schemas,
                attempts,
                reported,
                unconfirmed,
                unsent,
                large_inputs,
                is_drained,
                out,
            };
            let Err(Parting(error, grace)) = link.serve(frames, deliveries).await;
            link.engine.served.count(link.schemas.keys(), -1);
            let reason = error.as_ref().map_or("it closed its stream", |error| error.code.as_str());
            tracing::info!(worker = %link.session.lease_owner.worker, reason, "a worker left");
            if let Some(error) = error {
                _ = link.out.try_send(Err(error));
            }
            link.engine.post(TaskId::NODE, Command::Disconnect { session: link.session, grace }, Vec::new());
        });
        has_joined.await.map_err(|_| unavailable())?.map(|()| to_worker)
    }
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
        // The first delivery says which of its attempts the worker still has, and no result is read before it.
        let mut is_reclaimed = false;
        loop {
            tokio::select! {
                delivery = deliveries.recv() => {
                    self.deliver(delivery.ok_or_else(|| self.dropped())?).await?;
                    is_reclaimed = true;
                }
                Some(done) = self.large_inputs.join_next() => {
                    let (prepared, transit) = done.ok().and_then(Result::ok).ok_or_else(|| self.dropped())?;
                    self.send_with(ToWorker::default(), prepared, Some(transit))?;
                }
                frame = frames.next(), if is_reclaimed => {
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
                    if is_reclaimed {
                        silent += engine.heartbeat();
                    }
                    pulses += 1;
                    if pulses > 1 {
                        self.send(ToWorker::default(), None)?;
                    }
                }
                () = &mut closed => return Err(Parting(None, RETURN_WITHIN.min(lease))),
                () = &mut stop => return Err(Parting(Some(stopping()), lease)),
            }
        }
    }

    fn dropped(&self) -> Parting {
        let why = "this stream was replaced, or the node lost its database; connect again";
        Parting(Some(Code::Unavailable.error(why)), self.engine.lease)
    }

    fn send(&self, frame: ToWorker, transit: Option<Transit>) -> Result<(), Parting> {
        self.out
            .try_send(Ok(Outgoing { frame, transit }))
            .map_err(|_| Parting(None, RETURN_WITHIN.min(self.engine.lease)))
    }

    fn report(&mut self, attempt: AttemptId, report: Report, reserved: Option<Arc<Reserved>>) {
        let (receipt, pending) =
            reserved.map(requests::Answer::new).map(|(reply, pending, _)| (reply, pending)).unzip();
        let (session, report, task) = (self.session.clone(), Box::new(report), attempt.task.clone());
        self.attempts.remove(&attempt);
        self.reported.insert(attempt.clone());
        self.engine.post(task, Command::Report { session, attempt, report, receipt }, Vec::from_iter(pending));
    }

    async fn deliver(&mut self, Delivery { mut frame, granted }: Delivery) -> Result<(), Parting> {
        self.attempts.extend(granted);
        self.is_drained |= mem::take(&mut frame.drained);
        // The worker hears nothing of an attempt that it was never sent.
        frame.acknowledgements.retain(|(id, _)| {
            self.reported.remove(id);
            !self.unsent.remove(id)
        });
        for (id, _) in &frame.cancellations {
            self.unconfirmed.remove(id);
            self.attempts.remove(id);
        }
        let mut small = Vec::new();
        for assignment in mem::take(&mut frame.assignments) {
            let schemas = self.schemas.get(&assignment.agent).cloned();
            if assignment.message.payload.size < LARGE_INPUT_BYTES {
                small.push((assignment, schemas));
            } else {
                self.large_inputs.spawn(self.engine.clone().prepare_large(self.session.clone(), assignment, schemas));
            }
        }
        let prepared = self.engine.prepare(small).await.map_err(|_| self.dropped())?;
        self.send_with(frame, prepared, None)
    }

    fn send_with(
        &mut self,
        mut frame: ToWorker,
        prepared: Vec<Prepared>,
        transit: Option<Transit>,
    ) -> Result<(), Parting> {
        for Prepared { assignment, refusal } in prepared {
            match refusal {
                // It has been cancelled meanwhile.
                _ if !self.attempts.contains_key(&assignment.id) => {}
                Some(report) => {
                    self.unsent.insert(assignment.id.clone());
                    self.report(assignment.id, report, None);
                }
                None => {
                    self.unconfirmed.insert(assignment.id.clone(), Instant::now());
                    frame.assignments.push(assignment);
                }
            }
        }
        frame.drained = self.large_inputs.is_empty() && mem::take(&mut self.is_drained);
        let ToWorker { assignments, cancellations, acknowledgements, drained, offers } = &frame;
        let is_empty = assignments.len() + cancellations.len() + acknowledgements.len() + offers.len() == 0 && !drained;
        if is_empty { Ok(()) } else { self.send(frame, transit) }
    }

    async fn receive(&mut self, frame: FromWorker) -> Result<(), Parting> {
        frame.received.iter().for_each(|id| _ = self.unconfirmed.remove(id));
        for (id, kind, text, fraction) in frame.progress {
            let Some(Grant { agent, step, owner, position, streamed_bytes, .. }) = self.attempts.get_mut(&id) else {
                continue;
            };
            let streamed = streamed_bytes.as_mut().filter(|_| kind == LiveKind::Delta);
            let offset = streamed.map(|bytes| mem::replace(bytes, *bytes + text.len()));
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
                offset,
            });
        }
        let (reserved, mut stale) = (frame.reserved.map(Arc::new), Vec::new());
        frame.logs.into_iter().for_each(|(id, lines)| self.log(id, lines, reserved.clone()));
        for (id, answer) in frame.results {
            self.unconfirmed.remove(&id);
            let Some(grant) = self.attempts.get(&id) else {
                stale.extend((!self.reported.contains(&id)).then_some((id, true)));
                continue;
            };
            let report = match answer {
                Answer::Failure { error, fatal } => Ok(Report::Failed { error, fatal, diagnostics: None }),
                Answer::Raised { error, fatal, traceback, failed_results } => {
                    let diagnostics = Diagnostics { worker: self.name.clone(), traceback, failed_results };
                    Ok(Report::Failed { error, fatal, diagnostics: Some(Box::new(diagnostics)) })
                }
                Answer::Release { offer } => Ok(Report::Released { offer }),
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
                    let (step, declared) = (grant.step_schema.clone(), grant.declared_schema.clone());
                    let schemas = [declared.or_else(|| self.schemas.get(&grant.agent)?.output.clone()), step];
                    let engine = self.engine.clone();
                    offload(text.len(), move || check_output(text, cited, schemas, &engine.limits)).await
                }
            };
            self.report(id, report.unwrap_or_else(Report::fatal), reserved.clone());
        }
        if !stale.is_empty() {
            self.send(ToWorker { acknowledgements: stale, ..ToWorker::default() }, None)?;
        }
        if frame.drain {
            self.engine.post(TaskId::NODE, Command::Drain(self.session.clone()), Vec::new());
        }
        Ok(())
    }
}
