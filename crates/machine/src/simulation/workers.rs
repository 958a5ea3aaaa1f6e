//! Workers and their streams. Each attempt adds one to its input, and signs its output.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use rand::{RngExt, rngs::StdRng, seq::IteratorRandom};
use ripieno_core::{AttemptId, Code, Error, Json, LeaseOwner, Name, Payload, TaskId, object};
use smol_str::format_smolstr;

use super::{LEASE, World, clients::LONG, process::Asker};
use crate::{
    node::{AttemptRequest, ChildCallAnswer, Command, Connect, Session, ToWorker},
    rows::AgentRow,
    task::{Assignment, CallKind, LARGE_INPUT_BYTES, Outcome, Report, Request},
};

pub const AGENT: Name = Name::new_static("work");
/// An attempt of [`AGENT`] may have this one do its sum.
const HELPER: Name = Name::new_static("help");

pub struct Worker {
    name: Name,
    /// For each of the two agents.
    slots: u32,
    link: Option<Link>,
    offline_until: u64,
    pub running: BTreeMap<AttemptId, Attempt>,
    /// Until they are acknowledged.
    pub results: BTreeMap<AttemptId, Report>,
    /// Of every attempt that it was ever given.
    inputs: BTreeMap<AttemptId, i64>,
}

pub struct Link {
    pub process: usize,
    pub serial: u64,
    /// `None` until the node has answered.
    session: Option<Session>,
    in_transit: VecDeque<ToWorker>,
}

pub struct Attempt {
    agent: Name,
    n: i64,
    due: u64,
    child: Child,
}

#[derive(Clone, Copy, PartialEq)]
enum Child {
    None,
    /// A sleep, after which it asks for its sum.
    ToSleep,
    Sleeping,
    ToAsk,
    Asked,
    /// Without a sum if the attempt has ended. A restore may bring it back, so it still has to report its failure.
    Answered(Option<i64>),
}

/// Now and then enough to have a task evaluated on another thread, and seldom enough for any result to be.
pub fn padding(dice: &mut StdRng, chance: f64) -> String {
    let large = if dice.random_bool(0.03) { 1100 << 10 } else { 130 << 10 };
    "x".repeat(if dice.random_bool(chance) { large } else { 0 })
}

impl Worker {
    pub fn new(number: usize, slots: u32) -> Self {
        let (link, offline_until, running, results, inputs) = Default::default();
        Self { name: format_smolstr!("w{number}"), slots, link, offline_until, running, results, inputs }
    }

    fn output(&self, id: &AttemptId, n: i64, padding: &str) -> Report {
        let text = format!(r#"{{"n":{n},"attempt":"{id}","worker":"{}","padding":"{padding}"}}"#, self.name);
        Report::Output(Json::trusted(text), Default::default())
    }
}

impl World {
    pub fn step_worker(&mut self, worker: usize) {
        let Worker { link, offline_until, .. } = &self.workers[worker];
        match link {
            None if *offline_until <= self.now => self.connect(worker),
            // It gives up on a node that is silent.
            Some(link) if self.processes[link.process].idle_until > self.now && self.dice.random_bool(0.02) => {
                self.disconnect(worker, 0)
            }
            _ => {}
        }
        while !self.fault(0.3)
            && let Some(frame) = self.workers[worker].link.as_mut().and_then(|link| link.in_transit.pop_front())
        {
            self.receive(worker, frame);
        }
        let due = self.workers[worker].running.iter().filter(|(_, attempt)| attempt.due <= self.now);
        for (id, child) in Vec::from_iter(due.map(|(id, attempt)| (id.clone(), attempt.child))) {
            match child {
                Child::None => self.finish(worker, &id, Some(self.workers[worker].running[&id].n + 1)),
                Child::ToSleep | Child::ToAsk if self.fault(0.05) => {
                    self.end(worker, &id, Report::Released { offer: None })
                }
                Child::ToSleep | Child::ToAsk => self.ask_child(worker, id),
                Child::Sleeping | Child::Asked => {}
                Child::Answered(n) => self.finish(worker, &id, n),
            }
        }
    }

    fn connect(&mut self, worker: usize) {
        let Some(process) = self.any_process() else { return };
        let serial = self.next_serial();
        let Worker { name, slots, link, running, results, .. } = &mut self.workers[worker];
        *link = Some(Link { process, serial, session: None, in_transit: VecDeque::new() });
        let (timeout_ms, retries) = (Some(self.attempt_timeout), Some(1000));
        let agent = |name| AgentRow { name, slots: *slots, timeout_ms, retries, ..AgentRow::default() };
        let connect = Box::new(Connect {
            key: "workers".into(),
            worker: name.clone(),
            serial,
            name: name.to_string(),
            agents: vec![agent(AGENT), agent(HELPER)],
            attempts: running.keys().chain(results.keys()).cloned().collect(),
            drain: false,
        });
        let reply = self.expect_reply(process, Asker::Connect { serial });
        self.post(process, TaskId::NODE, Command::Connect { connect, reply });
    }

    fn worker_on(&self, serial: u64) -> Option<usize> {
        self.workers.iter().position(|worker| worker.link.as_ref().is_some_and(|link| link.serial == serial))
    }

    pub fn connected(&mut self, serial: u64, result: Result<LeaseOwner, Error>) {
        let Ok(lease_owner) = result else { return };
        let process = self.processes.iter().position(|process| process.id() == Some(lease_owner.node)).unwrap();
        let session = Session { lease_owner, serial };
        let Some(worker) = self.worker_on(serial) else { return self.post_disconnect(process, session) };
        self.workers[worker].link.as_mut().unwrap().session = Some(session);
        for (id, report) in self.workers[worker].results.clone() {
            self.report(worker, id, report);
        }
    }

    fn post_disconnect(&mut self, process: usize, session: Session) {
        self.post(process, TaskId::NODE, Command::Disconnect { session, grace: Duration::from_millis(LEASE) });
    }

    pub fn disconnect(&mut self, worker: usize, away_for: u64) {
        self.workers[worker].offline_until = self.now + away_for;
        if let Some(Link { process, session: Some(session), .. }) = self.workers[worker].link.take() {
            self.post_disconnect(process, session);
        }
    }

    pub fn close_streams(&mut self, is_closed: impl Fn(&Link) -> bool) {
        self.workers.iter_mut().for_each(|worker| drop(worker.link.take_if(|link| is_closed(link))));
    }

    fn session(&self, worker: usize) -> Option<(usize, Session)> {
        let link = self.workers[worker].link.as_ref()?;
        Some((link.process, link.session.clone()?))
    }

    pub fn deliver(&mut self, process: usize, serial: u64, frame: ToWorker) {
        if let Some(link) = self.worker_on(serial).and_then(|worker| self.workers[worker].link.as_mut()) {
            assert_eq!(link.process, process, "a node wrote to another's stream");
            link.in_transit.push_back(frame);
        }
    }

    fn content(&self, task: &TaskId, payload: &Payload) -> Option<Json> {
        self.store.payloads.get(task, payload.digest)
    }

    fn receive(&mut self, worker: usize, frame: ToWorker) {
        let has_assignments = !frame.assignments.is_empty();
        frame.assignments.into_iter().for_each(|assignment| self.start_attempt(worker, assignment));
        for offer in frame.offers {
            if self.workers[worker].running.get(&offer.attempt).is_some_and(|attempt| attempt.child == Child::Sleeping)
            {
                self.end(worker, &offer.attempt, Report::Released { offer: Some(offer.idle.activity) });
            }
        }
        if frame.acknowledgements.iter().any(|(_, is_stale)| *is_stale) {
            self.meet("a stale result");
        }
        let Worker { name, slots, running, results, .. } = &mut self.workers[worker];
        frame.cancellations.iter().for_each(|(id, _)| drop(running.remove(id)));
        frame.acknowledgements.iter().for_each(|(id, _)| drop(results.remove(id)));
        for agent in [AGENT, HELPER] {
            // One that has waited for a child gave its slot back, and goes on even if none is free.
            let busy = running.values().filter(|attempt| attempt.agent == agent && attempt.child == Child::None);
            assert!(!has_assignments || busy.count() <= *slots as usize, "worker {name} has more attempts than slots");
        }
    }

    fn start_attempt(&mut self, worker: usize, Assignment { id, agent, message, .. }: Assignment) {
        // Only a restore takes an input away.
        let Some(input) = self.content(&id.task, &message.payload) else { return self.disconnect(worker, 0) };
        if let Some((process, session)) = self.session(worker).filter(|_| input.size() >= LARGE_INPUT_BYTES) {
            self.post(process, TaskId::NODE, Command::Sent { session, attempts: vec![id.clone()] });
        }
        // A task has to rest for a while before it gets a snapshot.
        let shortest = if id.task.as_str() == LONG && self.has_faults() { 5000 } else { 0 };
        let longest = shortest + if self.fault(0.15) { 3 * LEASE } else { 500 };
        let child = if self.dice.random_bool(0.5) { Child::ToSleep } else { Child::ToAsk };
        let attempt = Attempt {
            n: input.field("n").unwrap().as_i64().unwrap(),
            due: self.now + self.dice.random_range(shortest..longest),
            child: if agent == AGENT && self.dice.random_bool(0.15) { child } else { Child::None },
            agent,
        };
        assert!(self.workers[worker].inputs.insert(id.clone(), attempt.n).is_none(), "an attempt was delivered twice");
        self.workers[worker].running.insert(id, attempt);
    }

    fn ask_child(&mut self, worker: usize, id: AttemptId) {
        let Some(process) = self.any_process() else { return };
        let attempt = self.workers[worker].running.get_mut(&id).unwrap();
        let request = Box::new(if attempt.child == Child::ToSleep {
            attempt.child = Child::Sleeping;
            let sleep = CallKind::Sleep(Duration::from_millis(1500));
            Request::new("nap".into(), Default::default(), Name::default(), Json::null(), sleep)
        } else {
            attempt.child = Child::Asked;
            let kind = CallKind::Message { wait: true, priority: None, reply_to: None };
            Request::new("sum".into(), Default::default(), HELPER, object! {"n": attempt.n}, kind)
        });
        let reply = self.expect_reply(process, Asker::ChildCall { worker, attempt: id.clone() });
        let receipt = self.expect_reply(process, Asker::Receipt);
        let request = AttemptRequest::ChildCall { request, reply, receipt };
        self.post(process, id.task.clone(), Command::Attempt { attempt: id, request });
    }

    pub fn child_answered(&mut self, worker: usize, id: &AttemptId, result: Result<ChildCallAnswer, Error>) {
        let sleeps = self.workers[worker].running.get(id).is_some_and(|attempt| attempt.child == Child::Sleeping);
        let result = result.map(|answer| if let ChildCallAnswer::Early(answer, _) = answer { *answer } else { answer });
        let child = match result {
            Ok(ChildCallAnswer::Done { outcome: Some(Outcome::Succeeded(output)), .. })
                if output.size == "null".len() =>
            {
                Child::ToAsk
            }
            Err(error) if error.code == Code::Unavailable && sleeps => Child::ToSleep,
            Ok(ChildCallAnswer::Done { outcome: Some(Outcome::Succeeded(output)), .. }) => {
                self.meet("an answer from a child");
                Child::Answered(self.content(&id.task, &output).unwrap().field("n").unwrap().as_i64())
            }
            Err(error) if error.code == Code::Unavailable => Child::ToAsk,
            Err(error) if error.code != Code::StaleAttempt => panic!("a child call was refused: {error}"),
            _ => Child::Answered(None),
        };
        if let Some(attempt) = self.workers[worker].running.get_mut(id) {
            attempt.child = child;
        }
    }

    fn finish(&mut self, worker: usize, id: &AttemptId, sum: Option<i64>) {
        let report = match sum.filter(|_| !self.fault(0.05)) {
            Some(n) => self.workers[worker].output(id, n, &padding(&mut self.dice, 0.02)),
            None => Report::failed(Code::AgentError.error("oops")),
        };
        self.end(worker, id, report);
    }

    fn end(&mut self, worker: usize, id: &AttemptId, report: Report) {
        self.workers[worker].running.remove(id);
        self.workers[worker].results.insert(id.clone(), report.clone());
        self.report(worker, id.clone(), report);
    }

    fn report(&mut self, worker: usize, attempt: AttemptId, report: Report) {
        let Some((process, session)) = self.session(worker) else { return };
        let receipt = self.dice.random_bool(0.5).then(|| self.expect_reply(process, Asker::Receipt));
        let (mailbox, report) = (attempt.task.clone(), Box::new(report));
        self.post(process, mailbox, Command::Report { session, attempt, report, receipt });
    }

    /// The worker sends a result for an earlier attempt at a step that it is running again.
    pub fn report_late(&mut self, worker: usize) {
        let Worker { running, inputs, .. } = &self.workers[worker];
        let is_rerun = |old: &AttemptId| running.keys().any(|id| id.task == old.task && id.frame == old.frame);
        let earlier = inputs.iter().filter(|(id, _)| !running.contains_key(id) && is_rerun(id));
        if let Some((id, n)) = earlier.choose(&mut self.dice) {
            self.report(worker, id.clone(), self.workers[worker].output(id, n + 1, ""));
        }
    }

    /// The worker sends a result for an attempt that another is running.
    pub fn report_for_another(&mut self, worker: usize) {
        let others = self.workers.iter().enumerate().filter(|(other, _)| *other != worker);
        let attempts = others.flat_map(|(_, other)| &other.running);
        if let Some((id, attempt)) = attempts.choose(&mut self.dice) {
            self.report(worker, id.clone(), self.workers[worker].output(id, attempt.n + 1, ""));
        }
    }
}
