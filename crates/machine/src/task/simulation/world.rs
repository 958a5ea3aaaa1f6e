//! Workers, people, providers and a clock, each of which acts at random and sometimes badly.

use std::{collections::HashMap, time::Duration};

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use ripieno_core::{Amount, CallId, Code, FrameId, Json, Layer, LeaseOwner, Limit, Name, NodeId, Time, object};
use smol_str::format_smolstr;

use super::driver::Driver;
use crate::{
    ledger::Hold,
    task::{
        Admission, AgentDefaults, Assignment, AttemptRef, Call, CallEnd, CallKind, Change, Command, Event, Report,
        Request, Settlement, Signal, Verdict, Writer,
    },
};

/// What a careless parser would change.
pub const EXACT: &str = r#"{"z":9007199254740993,"a":"\u0000中文","n":1.10}"#;

const HOLDER: LeaseOwner =
    LeaseOwner { node: NodeId(1), key: Name::new_static("key"), worker: Name::new_static("worker") };
const ROWDY_MOVES: usize = 60;
const MAX_MOVES: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Crashes {
    Never,
    /// And turns are cut short too.
    AtRandom,
    Always,
}

pub struct World {
    pub driver: Driver,
    dice: StdRng,
    crashes: Crashes,
    /// Every one that was sent, including those that have long ended.
    assignments: Vec<Assignment>,
    keys: HashMap<FrameId, String>,
    calls: Vec<Call>,
    serial: usize,
}

impl World {
    pub fn new(driver: Driver, dice: StdRng, crashes: Crashes) -> Self {
        Self { driver, dice, crashes, assignments: Vec::new(), keys: HashMap::new(), calls: Vec::new(), serial: 0 }
    }

    /// Runs the task to its end, with faults at first if it is `rowdy`.
    pub fn run(&mut self, rowdy: bool) {
        for turn in 0..MAX_MOVES {
            if self.driver.checker.is_closed() {
                return;
            }
            if rowdy && turn < ROWDY_MOVES && self.dice.random_bool(0.5) { self.misbehave() } else { self.cooperate() }
        }
        panic!("the task does not end");
    }

    pub fn resume(&mut self) {
        let budget = self.dice.random_bool(0.5).then_some(Limit { tokens: Some(2000), ..Limit::default() });
        let fresh = self.dice.random_bool(0.2);
        self.send(Command::Resume { budget, fresh });
    }

    fn send(&mut self, command: Command) -> Option<Vec<Event>> {
        let is_random = self.crashes == Crashes::AtRandom;
        let events = self.driver.decide(command, !(is_random && self.dice.random_bool(0.1))).ok();
        for assignment in events.iter().flatten().filter_map(|event| self.driver.task.assignment(event)) {
            let key = self.keys.entry(assignment.id.frame).or_insert_with(|| assignment.idempotency_key.clone());
            assert_eq!(*key, assignment.idempotency_key, "a retry has another idempotency key");
            assert!(
                assignment.message.payload.json().get("exact").is_none_or(|exact| exact.text() == EXACT),
                "JSON was changed"
            );
            if assignment.agent == "refund" {
                assert_eq!(assignment.message.payload.json(), Json::of("edited"), "a tool ran without its approval");
            }
            self.assignments.push(assignment);
        }
        if self.crashes == Crashes::Always || is_random && self.dice.random_bool(0.05) {
            self.driver.crash();
        }
        events
    }

    fn is_running(&self, assignment: &Assignment) -> bool {
        self.driver.checker.is_running(assignment.id.frame.0 as usize, assignment.id.number.into())
    }

    /// Those that are running and wait for no child.
    fn free(&self) -> Vec<Assignment> {
        let is_free = |it: &&Assignment| self.is_running(it) && !self.driver.task[it.id.frame].is_blocked();
        self.assignments.iter().filter(is_free).cloned().collect()
    }

    fn cooperate(&mut self) {
        let (task, free) = (&self.driver.task, self.free());
        let (needs, lookups) = (task.needs(), task.due_lookups(Time(i64::MAX)));
        let waits: Vec<Name> = task.waits.iter().map(|&id| task[id].step.clone()).collect();
        let tools: Vec<FrameId> = task.tools.iter().copied().collect();
        let signals = task.summary().signals;
        let counts = [
            needs.wants.len(),
            free.len(),
            lookups.len(),
            waits.len(),
            self.calls.len(),
            tools.len(),
            signals.len(),
            needs.unfinished.into(),
        ];
        let possible: Vec<usize> = (0..counts.len()).filter(|&kind| counts[kind] > 0).collect();
        let Some(&kind) = possible.choose(&mut self.dice) else {
            self.driver.now = self.driver.now.max(needs.wake_at.expect("the task is stuck"));
            return drop(self.send(Command::Tick));
        };
        let nth = self.dice.random_range(0..counts[kind]);
        let command = match kind {
            0 => Command::Assign {
                queue: needs.wants[nth].queue(),
                lease_owner: HOLDER,
                defaults: AgentDefaults {
                    tool: (needs.wants[nth].agent == "refund")
                        .then_some(crate::task::CodeTool { confirm: true, schema: None }),
                    ..AgentDefaults::default()
                },
            },
            1 => return self.answer(&free[nth]),
            2 => {
                let answer = if self.dice.random_bool(0.3) {
                    object! {"output": "kept"}
                } else {
                    Json::null()
                };
                Command::Answer { frame: lookups[nth].frame, answer: Ok(answer) }
            }
            3 => {
                let approved = self.dice.random_bool(0.8);
                let value = approved.then(|| Json::of("edited"));
                Command::Decide(Verdict {
                    step: Some(waits[nth].clone()),
                    question: None,
                    approved,
                    value,
                    comment: String::new(),
                    request_id: None,
                    is_answer: false,
                })
            }
            4 => self.end_call(nth),
            5 => Command::Answer { frame: tools[nth], answer: Ok(Json::of("it is 4711")) },
            6 => Command::Signal(Signal { name: signals[nth].clone(), value: Json::of("go"), id: String::new() }),
            _ => Command::Tick,
        };
        assert!(self.send(command).is_some(), "a sound command was refused");
    }

    fn answer(&mut self, assignment: &Assignment) {
        let (input, heads) = (assignment.message.payload.json(), self.dice.random_bool(0.5));
        let is_final = input.get("final").is_some_and(Json::is_true);
        let output = match assignment.agent.as_str() {
            "voter" => Json::of(["yes", "no", "maybe"].choose(&mut self.dice).unwrap()),
            "tiebreaker" => object! {"verdict": input.get("tied").unwrap().as_list().unwrap()[0]},
            "judge" => object! {"converged": heads, "verdict": "so"},
            "critic" => object! {"issues": Vec::from_iter(heads.then(|| object! {"item": "tone", "detail": "flat"}))},
            "boss" if heads || is_final => object! {"done": "done"},
            "boss" => {
                let agent = ["work", "work", "forbidden"].choose(&mut self.dice);
                object! {"plan": object! {"steps": object! {"sub": object! {"agent": agent}}}}
            }
            "scribe" => object! {"note": heads, "why": "The board is never exact."},
            "checker" => {
                let count = input.get("claims").unwrap().count().unwrap() + usize::from(self.dice.random_bool(0.1));
                let passage = [Some(0), Some(0), None, Some(99)].choose(&mut self.dice).unwrap();
                object! {"verdicts": vec![object! {"supported": heads, "passage": passage}; count]}
            }
            _ if self.dice.random_bool(0.4) => Json::of("The count is exact. Nobody has read it twice."),
            _ if heads => Json::of("about 4711 of them"),
            _ => object! {"exact": Json::trusted(EXACT.into())},
        };
        let events = self.report(assignment, Report::Output(output.clone(), Default::default()));
        // The same turn may also take the draft of a job whose judge has ended.
        let own = events.iter().filter(|event| event.step == assignment.step);
        let mut results = own.filter_map(|event| event.message.as_ref()).filter(|message| message.kind == "result");
        assert!(results.next().is_none_or(|result| result.payload.json() == output), "JSON was changed");
    }

    fn report(&mut self, assignment: &Assignment, report: Report) -> Vec<Event> {
        let is_current = self.is_running(assignment);
        let events = self.send(Command::Report { attempt: (&assignment.id).into(), lease_owner: HOLDER, report });
        assert_eq!(events.is_some(), is_current, "fencing is wrong about an attempt");
        events.unwrap_or_default()
    }

    fn misbehave(&mut self) {
        let pool = if self.dice.random_bool(0.8) { self.free() } else { self.assignments.clone() };
        let Some(assignment) = pool.choose(&mut self.dice).cloned() else { return self.cooperate() };
        let (attempt, heads) = (AttemptRef::from(&assignment.id), self.dice.random_bool(0.5));
        self.serial += 1;
        let id = format_smolstr!("{}", self.serial);
        let child_call = |kind| Command::ChildCall {
            attempt,
            request: Request::new(id.clone(), Default::default(), "work".into(), Json::of(&heads), kind),
        };
        let command = match self.dice.random_range(0..100) {
            0..10 => return self.answer(&assignment),
            10..25 => return drop(self.report(&assignment, Report::failed(Code::AgentError.error("oops")))),
            25..32 => return drop(self.report(&assignment, Report::fatal(Code::AgentError.error("no")))),
            32..42 => return drop(self.report(&assignment, Report::failed(Code::WorkerLost.error("gone")))),
            42..47 => {
                return drop(self.report(&assignment, Report::Rejected { output: Json::null(), issues: Vec::new() }));
            }
            47..54 => {
                self.driver.now = self.driver.now + Duration::from_secs(self.dice.random_range(1..1200));
                Command::Tick
            }
            54..55 => Command::Cancel { reason: "enough".into() },
            55..57 => return self.resume(),
            57..65 => child_call(CallKind::Message { wait: heads, priority: None, reply_to: None }),
            65..70 => child_call(CallKind::Tool {
                policy: crate::task::ToolPolicy {
                    has_effects: true,
                    confirm: heads,
                    is_idempotent: false,
                    timeout: Duration::from_secs(30),
                },
                node: NodeId(1),
                lost: Vec::new(),
            }),
            70..76 => {
                let stored = self.driver.task.history(Layer::Working, "k").len() as i64;
                let change = Change {
                    if_changed: false,
                    expire: None,
                    layer: Layer::Working,
                    key: "k".into(),
                    value: Some(Json::of(&4711)),
                    if_version: None,
                    request: id,
                    journaled: Some(Default::default()),
                };
                Command::Write { writer: Writer::Attempt(attempt), change, stored: (stored, stored > 0) }
            }
            76..78 => child_call(CallKind::Signal { timeout: heads.then_some(Duration::from_secs(60)) }),
            78..80 => child_call(CallKind::Sleep(Duration::from_secs(3600))),
            80..81 => child_call(CallKind::Question { text: Json::of("Which?"), schema: None, timeout: None }),
            81..82 => child_call(CallKind::Approval { text: Json::of("May I?"), timeout: None }),
            82..88 => {
                let idle = |it: &Assignment| Some((it.clone(), self.driver.task.idleness(it.id.frame)?.activity));
                let waiting = self.assignments.iter().filter(|it| self.is_running(it)).find_map(idle);
                let (assignment, offer) = waiting.map_or((assignment, None), |(it, offer)| (it, Some(offer)));
                return drop(self.report(&assignment, Report::Released { offer }));
            }
            _ => return self.call_model(attempt, id),
        };
        self.send(command);
    }

    fn end_call(&mut self, nth: usize) -> Command {
        let call = self.calls.swap_remove(nth);
        let charge = Amount { tokens: self.dice.random_range(0..=call.hold.tokens), ..call.hold };
        let settlement = Settlement { charge, ..Settlement::default() };
        let end = CallEnd { settlement, reply: Ok(Json::of("a reply")), record: true, started: 1 };
        Command::EndCall { call, end: Box::new(end) }
    }

    fn call_model(&mut self, attempt: AttemptRef, id: Name) {
        let amount = Amount { tokens: self.dice.random_range(1..200), calls: 1, ..Amount::default() };
        // Most calls are alike and many end at once, or a later attempt would hardly ever meet a recorded reply.
        let (request, name) = (Json::of(&self.dice.random_bool(0.1)), Name::new_static("m"));
        let digest = self.driver.task.salt.digest(&request);
        let call = Call {
            id: CallId(id),
            attempt: Some(attempt),
            caller: name.clone(),
            model: name.clone(),
            provider: name,
            embeds: false,
            hold: amount,
            request: digest,
            place: Default::default(),
        };
        match self.driver.task.admit(attempt, &call, &Hold { amount, ..Hold::default() }) {
            Ok(Admission::Recorded(..)) => _ = self.send(Command::ReuseCall { call }).unwrap(),
            Ok(Admission::Subject(obstacles)) if obstacles.is_empty() => {
                self.calls.push(call.clone());
                self.send(Command::StartCall { call, request: Some(request) }).unwrap();
                if !self.calls.is_empty() && self.dice.random_bool(0.5) {
                    let command = self.end_call(self.calls.len() - 1);
                    self.send(command).unwrap();
                }
            }
            _ => {}
        }
    }
}
