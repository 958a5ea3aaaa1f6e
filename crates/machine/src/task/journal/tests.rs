//! A simulated handler runs concurrent loops of model calls and effects, and is interrupted at random.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use ripieno_core::{Amount, CallId, Code, Error, FrameId, Json, LeaseOwner, Limits, Name, NodeId};
use ripieno_plan::{Program, compile};
use smol_str::format_smolstr;

use super::{JournalPlace, Replay};
use crate::{
    ledger::Hold,
    task::{
        Admission, AgentDefaults, AttemptRef, Call, CallEnd, CallKind, Command, EventData, Progress, Report, Request,
        Settlement, TaskInput, simulation::driver::Driver,
    },
};

const WORKER: LeaseOwner = LeaseOwner { node: NodeId(1), key: Name::new_static("k"), worker: Name::new_static("w") };
const TURNS: usize = 20;

/// One concurrent loop of the handler.
#[derive(Clone, Default)]
struct Branch {
    turn: usize,
    reply: Option<String>,
    /// The id of its effect, once that has been asked for, and for how long it has been held.
    request: Option<Name>,
    held: Duration,
}

struct Run {
    driver: Driver,
    attempt: AttemptRef,
    branches: Vec<Branch>,
    /// Part of every prompt.
    wording: &'static str,
    has_keys: bool,
    serial: usize,
    /// The text of each reply, by its size, which is its own.
    replies: HashMap<usize, String>,
    /// How often each turn of each branch was paid for, and had its effect.
    paid: BTreeMap<(usize, usize), usize>,
    effects: BTreeMap<(usize, usize), usize>,
}

impl Run {
    fn new(branches: usize, has_keys: bool) -> Self {
        let text = r#"{"steps": {"loop": {"agent": "loop", "retries": 1000, "backoff": "0s"}}}"#;
        let program =
            Program { plan: Arc::new(compile(text, &Limits::default()).ok().unwrap()), library: BTreeMap::new() };
        let input = TaskInput {
            isolation: None,
            input: Json::null(),
            metadata: None,
            inheritance: None,
            traceparent: None,
            confined: false,
            names: Default::default(),
        };
        let (driver, attempt) = (Driver::submit(program, input), AttemptRef { frame: FrameId(1), number: 0 });
        let (branches, (serial, replies, paid, effects)) = (vec![Branch::default(); branches], Default::default());
        let mut run = Self { driver, attempt, branches, wording: "", has_keys, serial, replies, paid, effects };
        run.restart();
        run
    }

    fn send(&mut self, command: Command) {
        self.driver.decide(command, true).unwrap();
    }

    fn assign(&mut self, agent: &str) -> Option<(AttemptRef, Json)> {
        let queue = self.driver.task.needs().wants.iter().find(|want| want.agent == agent)?.queue();
        let assign = Command::Assign { queue, lease_owner: WORKER, defaults: AgentDefaults::default() };
        self.driver.decide(assign, true).unwrap().into_iter().find_map(|event| match event.data {
            EventData::Assigned { attempt, .. } => Some((attempt, event.message?.payload.json())),
            _ => None,
        })
    }

    fn restart(&mut self) {
        self.attempt = self.assign("loop").expect("the step wants no attempt").0;
        self.branches.fill(Branch::default());
    }

    fn interrupt(&mut self, report: Report) {
        self.send(Command::Report { attempt: self.attempt, lease_owner: WORKER, report });
        if self.driver.task.is_closed() {
            self.send(Command::Resume { budget: None, fresh: false });
        }
        self.restart();
    }

    /// The provider words each reply differently.
    fn chat(&mut self, branch: usize) -> String {
        self.serial += 1;
        let (turn, name) = (self.branches[branch].turn, Name::new_static("m"));
        let request = Json::of(&(self.wording, branch, turn));
        let call = Call {
            id: CallId(format_smolstr!("{}", self.serial)),
            attempt: Some(self.attempt),
            caller: name.clone(),
            model: name.clone(),
            provider: name,
            embeds: false,
            hold: Amount::default(),
            request: self.driver.task.salt.digest(&request),
            place: Default::default(),
        };
        if let Admission::Recorded(reply, _) = self.driver.task.admit(self.attempt, &call, &Hold::default()).unwrap() {
            self.send(Command::ReuseCall { call });
            return self.replies[&reply.size].clone();
        }
        let text = "x".repeat(self.replies.len());
        let reply = Json::of(&text);
        self.replies.insert(reply.size(), text.clone());
        *self.paid.entry((branch, turn)).or_default() += 1;
        self.send(Command::StartCall { call: call.clone(), request: Some(request) });
        let end = CallEnd { settlement: Settlement::default(), reply: Ok(reply), record: true, started: 1 };
        self.send(Command::EndCall { call, end: Box::new(end) });
        text
    }

    /// Takes one branch a little further.
    fn step(&mut self, branch: usize) -> Result<(), Error> {
        self.driver.now = self.driver.now + Duration::from_millis(1);
        match self.branches[branch].clone() {
            Branch { turn: TURNS, .. } => {}
            Branch { reply: None, .. } => self.branches[branch].reply = Some(self.chat(branch)),
            Branch { turn, reply: Some(reply), request: None, held } => {
                let key = if self.has_keys { format!("{branch} {turn}") } else { String::new() };
                let (id, place) = (format_smolstr!("{branch} {turn}"), JournalPlace { key, ..Default::default() });
                let kind = CallKind::Message { wait: true, priority: None, reply_to: None };
                let request = Request {
                    held,
                    ..Request::new(id.clone(), place, "act".into(), Json::of(&(branch, turn, reply)), kind)
                };
                match self.driver.task.check_replay(self.attempt, &request, self.driver.now) {
                    Replay::Proceed => {
                        self.send(Command::ChildCall { attempt: self.attempt, request });
                        self.branches[branch].request = Some(id);
                    }
                    Replay::Hold => self.branches[branch].held += Duration::from_millis(1),
                    Replay::Diverged(error) => return Err(error),
                }
            }
            Branch { turn, request: Some(id), .. } => match self.driver.task.progress(self.attempt, &id)? {
                Progress::Done(_, outcome) => {
                    assert!(outcome.unwrap().output().is_some(), "an effect failed");
                    self.branches[branch] = Branch { turn: turn + 1, ..Branch::default() };
                }
                _ => self.act(),
            },
        }
        Ok(())
    }

    fn act(&mut self) {
        let Some((attempt, input)) = self.assign("act") else { return };
        let number = |place| input.element(place).unwrap().as_i64().unwrap() as usize;
        *self.effects.entry((number(0), number(1))).or_default() += 1;
        self.send(Command::Report {
            attempt,
            lease_owner: WORKER,
            report: Report::Output(Json::null(), Default::default()),
        });
    }

    fn run_to(&mut self, turn: usize) -> Result<(), Error> {
        while self.branches[0].turn < turn {
            self.step(0)?;
        }
        Ok(())
    }

    fn assert_each_effect_once(&self) {
        assert_eq!(self.effects.len(), self.branches.len() * TURNS);
        assert!(self.effects.values().all(|&times| times == 1), "an effect was repeated: {:?}", self.effects);
    }
}

#[test]
fn interrupted_loops_make_each_effect_once_in_any_order() {
    for seed in 0..40 {
        let mut dice = StdRng::seed_from_u64(seed);
        let (mut run, has_errors) = (Run::new(dice.random_range(1..4), dice.random_bool(0.3)), seed % 2 == 0);
        let mut faults_left = 8;
        while run.branches.iter().any(|branch| branch.turn < TURNS) {
            run.step(dice.random_range(0..run.branches.len())).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            if faults_left == 0 || !dice.random_bool(0.02) {
                continue;
            }
            faults_left -= 1;
            match dice.random_range(0..if has_errors { 7 } else { 6 }) {
                0 => run.driver.crash(),
                1 => run.interrupt(Report::Released { offer: None }),
                2 => run.interrupt(Report::failed(Code::WorkerLost.error("gone"))),
                3 => run.interrupt(Report::failed(Code::Timeout.error("late"))),
                4 => run.interrupt(Report::failed(Code::BudgetExhausted.error("spent"))),
                5 => {
                    run.send(Command::Cancel { reason: "stop".into() });
                    run.send(Command::Resume { budget: None, fresh: false });
                    run.restart();
                }
                _ => run.interrupt(Report::failed(Code::AgentError.error("oops"))),
            }
        }
        run.assert_each_effect_once();
        assert!(has_errors || run.paid.values().all(|&times| times == 1), "seed {seed} paid twice: {:?}", run.paid);
    }
}

#[test]
fn after_its_own_error_a_handler_is_asked_anew_only_what_nothing_rests_on() {
    let mut run = Run::new(1, false);
    run.run_to(10).unwrap();
    run.step(0).unwrap();
    run.interrupt(Report::failed(Code::AgentError.error("the reply cannot be parsed")));
    run.run_to(TURNS).unwrap();
    run.assert_each_effect_once();
    let twice: Vec<_> = run.paid.iter().filter(|(_, times)| **times > 1).map(|(turn, _)| *turn).collect();
    assert_eq!(twice, [(0, 10)]);
}

#[test]
fn a_reworded_prompt_stops_unnamed_effects_and_not_named_ones() {
    for has_keys in [false, true] {
        let mut run = Run::new(1, has_keys);
        run.run_to(10).unwrap();
        run.wording = "reworded";
        run.interrupt(Report::Released { offer: None });
        match run.run_to(TURNS) {
            Ok(()) if has_keys => run.assert_each_effect_once(),
            Err(error) if !has_keys => {
                assert_eq!((error.code, run.effects.values().sum::<usize>()), (Code::Diverged, 10));
                assert!(error.message.contains("loop:call[0]"), "{error}");
            }
            other => panic!("{other:?}"),
        }
    }
}
