//! The runtime round a node: its transactions, its work on other threads, and its restarts.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use rand::{RngExt, seq::IteratorRandom};
use ripieno_core::{AttemptId, CallId, Code, Error, Name, NodeId, TaskId};

use super::{LEASE, START, World};
use crate::node::{
    Action, Clock, Command, Config, Evaluation, Input, Load, Loaded, LoadedTask, Node, Past, Reading, Reply, RequestId,
    Response, Start,
};

#[derive(Default)]
pub struct Process {
    pub run: Option<Run>,
    /// Until then it is frozen, or without a run it is down.
    pub idle_until: u64,
    /// `None` until it is first read.
    clock: Option<Clock>,
    runs: HashSet<NodeId>,
}

pub struct Run {
    node: Node,
    is_registered: bool,
    inbox: Vec<Input>,
    pub unanswered: BTreeMap<RequestId, Asker>,
    /// Each with the time at which it is done.
    jobs: Vec<(u64, Job)>,
    /// Steady time less real time, as of its last transaction.
    steady_offset: i64,
}

enum Job {
    Load(Box<Load>),
    Evaluate(Box<Evaluation>),
    Snapshot(Box<LoadedTask>),
}

#[derive(Debug)]
pub enum Asker {
    Submit(TaskId),
    Decide,
    Connect { serial: u64 },
    ChildCall { worker: usize, attempt: AttemptId },
    Fire,
    Publish,
    Receipt,
    CountQueued { stored: BTreeMap<Name, usize> },
    Reserve(CallId),
    Settle(CallId),
}

impl Process {
    /// Whether it takes commands. One that is frozen does, and runs them when it thaws.
    pub fn is_up(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.is_registered)
    }

    pub fn id(&self) -> Option<NodeId> {
        self.run.as_ref().map(|run| run.node.id())
    }

    pub fn has_had(&self, run: NodeId) -> bool {
        self.runs.contains(&run) || self.id() == Some(run)
    }
}

impl World {
    pub fn any_process(&mut self) -> Option<usize> {
        (0..self.processes.len()).filter(|&process| self.processes[process].is_up()).choose(&mut self.dice)
    }

    fn run_of(&mut self, process: usize) -> &mut Run {
        self.processes[process].run.as_mut().unwrap()
    }

    pub fn post(&mut self, process: usize, mailbox: TaskId, command: Command) {
        self.run_of(process).inbox.push(Input::Command(mailbox, command));
    }

    pub fn expect_reply<T: Send + 'static>(&mut self, process: usize, asker: Asker) -> Reply<T> {
        let request = RequestId(self.next_serial());
        self.run_of(process).unanswered.insert(request, asker);
        Reply::new(request)
    }

    fn answer(&mut self, request: RequestId, asker: Asker, result: Result<Response, Error>) {
        fn open<T: Send + 'static>(request: RequestId, result: Result<Response, Error>) -> Result<T, Error> {
            result.map(|response| Reply::new(request).open(response))
        }
        match asker {
            Asker::Submit(id) => self.submitted(&id, open(request, result)),
            Asker::Connect { serial } => self.connected(serial, open(request, result)),
            Asker::ChildCall { worker, attempt } => self.child_answered(worker, &attempt, open(request, result)),
            Asker::Fire => self.fired(open(request, result)),
            Asker::Publish => self.published(open(request, result)),
            Asker::Reserve(call) => self.admitted(&call, open(request, result)),
            Asker::Settle(call) => self.settled(&call, open::<bool>(request, result).map(drop)),
            Asker::CountQueued { stored } => {
                if let Ok(counted) = open::<BTreeMap<Name, usize>>(request, result) {
                    assert_eq!(counted, stored, "an idle node's queues differ from the store");
                }
            }
            Asker::Decide | Asker::Receipt => {}
        }
    }

    /// The process lives on, and starts another run.
    pub fn drop_run(&mut self, process: usize) {
        let Some(run) = self.processes[process].run.take() else { return };
        self.processes[process].runs.insert(run.node.id());
        self.close_streams(|link| link.process == process);
        for (request, asker) in run.unanswered {
            self.answer(request, asker, Err(Code::Unavailable.error("the run has ended")));
        }
    }

    pub fn crash(&mut self, process: usize, down_for: u64) {
        self.drop_run(process);
        self.gateway.forget_calls_of(process);
        self.processes[process] = Process { idle_until: self.now + down_for, ..Process::default() };
    }

    fn start_run(&mut self, process: usize) {
        let config = Config {
            limits: Arc::default(),
            lease: Duration::from_millis(LEASE),
            suspend_after: std::time::Duration::from_millis(400),
            task_budget: None,
            is_shared: self.is_shared,
            secret: vec![1; 32],
            environment: Arc::new(self.store.payloads.clone()),
        };
        let (runs, calls) = (self.processes[process].runs.clone(), self.gateway.calls_of(process));
        let start = Start {
            id: NodeId(self.next_serial() as i64),
            seed: self.dice.random(),
            position: self.store.position(),
            past: Past { runs, calls, quarantined: HashSet::new() },
        };
        let (is_registered, inbox, unanswered, jobs, steady_offset) = Default::default();
        let node = Node::new(config, start);
        self.processes[process].run = Some(Run { node, is_registered, inbox, unanswered, jobs, steady_offset });
    }

    pub fn step_process(&mut self, process: usize) {
        if self.now < self.processes[process].idle_until {
            return;
        }
        if self.processes[process].run.is_none() {
            self.start_run(process);
            return self.transact(process);
        }
        self.finish_jobs(process);
        if !self.processes[process].is_up() {
            return;
        }
        // It hears of other nodes' commits soon, but not always before its next transaction.
        if self.dice.random_bool(0.3) && self.may_go_on(process) {
            self.catch_up(process);
        }
        let (now, run) = (self.now as i64, self.run_of(process));
        if !run.inbox.is_empty() || run.node.next_wake().is_some_and(|wake| wake.0 <= now + run.steady_offset) {
            self.transact(process);
        } else if run.jobs.is_empty() && self.dice.random_bool(0.1) {
            // Otherwise a node that had lost track of a job would get away with it, as long as another served it.
            let reply = self.expect_reply(process, Asker::CountQueued { stored: self.store.queued_jobs() });
            self.post(process, TaskId::NODE, Command::CountQueued(reply));
            self.transact(process);
        }
    }

    /// What the runtime checks under the lock.
    fn may_go_on(&self, process: usize) -> bool {
        let Run { node, is_registered, .. } = self.processes[process].run.as_ref().unwrap();
        let is_alive = !is_registered || self.store.nodes.get(&node.id()).is_some_and(|beat| *beat >= 0);
        is_alive && self.store.position() >= node.position()
    }

    fn catch_up(&mut self, process: usize) {
        let position = self.run_of(process).node.position();
        if self.store.position() > position {
            let changes = self.store.changes_after(position);
            let actions = self.run_of(process).node.catch_up(changes);
            self.act(process, actions);
        }
    }

    fn transact(&mut self, process: usize) {
        if !self.may_go_on(process) {
            self.meet("a fenced node");
            return self.drop_run(process);
        }
        self.catch_up(process);
        let (real, wall) = (Duration::from_millis(self.now), START.shifted(self.now as i64 + self.skew));
        let clock = &mut self.processes[process].clock;
        self.is_time_in_doubt |= clock.is_none() && self.store.clock.skew != self.skew;
        let now = clock.get_or_insert_default().read(Reading { wall, before: real, after: real }, self.store.clock);
        assert!(self.is_time_in_doubt || now.skew == self.skew, "steady time does not follow real time");

        let (steady_offset, run) = (now.steady().0 - self.now as i64, self.run_of(process));
        run.steady_offset = steady_offset;
        run.node.begin(now);
        mem::take(&mut run.inbox).into_iter().for_each(|input| run.node.handle(input));
        for round in 0.. {
            assert!(round < 1000, "a transaction reads without end");
            let Some(mut reads) = self.run_of(process).node.run() else { break };
            let loads = mem::take(&mut reads.tasks);
            let mut rows = self.store.read(reads);
            for load in loads {
                if self.dice.random_bool(0.7) {
                    rows.tasks.push(self.load(load));
                } else {
                    self.start_job(process, Job::Load(Box::new(load)));
                }
            }
            self.run_of(process).node.supply(rows);
        }
        let batch = self.run_of(process).node.flush();

        let fails = self.fault(0.004);
        if !fails || self.dice.random_bool(0.5) {
            self.commit(process, batch);
        }
        if fails {
            return self.drop_run(process);
        }
        let run = self.processes[process].run.as_mut().unwrap();
        let actions = run.node.committed();
        if !mem::replace(&mut run.is_registered, true) {
            let mut active: Vec<_> = self.store.tasks.values().filter(|row| !row.summary.needs.is_empty()).collect();
            active.sort_by_key(|row| row.created);
            active.into_iter().for_each(|row| run.node.index(&row.id, &row.summary.needs));
        }
        self.act(process, actions);
    }

    fn act(&mut self, process: usize, actions: Vec<Action>) {
        for action in actions {
            match action {
                Action::Reply(request, result) => {
                    let asker = self.run_of(process).unanswered.remove(&request);
                    self.answer(request, asker.expect("a request was answered twice"), result);
                }
                Action::Deliver(serial, delivery) => self.deliver(process, serial, delivery.frame),
                Action::Close(serial) => self.close_streams(|link| link.serial == serial),
                Action::Evaluate(evaluation) => self.start_job(process, Job::Evaluate(evaluation)),
                Action::Snapshot(loaded) => self.start_job(process, Job::Snapshot(loaded)),
                Action::TaskSetAside(_, error) => panic!("{error}"),
                Action::NodeLost(node) => self.declare_dead(process, node),
                Action::Changed(..)
                | Action::FundsReleased
                | Action::ApprovalAsked
                | Action::PlanStored
                | Action::Discard(_) => {}
            }
        }
    }

    fn start_job(&mut self, process: usize, job: Job) {
        let longest = if self.fault(0.1) { 2 * LEASE } else { 200 };
        let done = self.now + self.dice.random_range(0..longest);
        self.run_of(process).jobs.push((done, job));
    }

    fn finish_jobs(&mut self, process: usize) {
        let now = self.now;
        let due: Vec<_> = self.run_of(process).jobs.extract_if(.., |(done, _)| *done <= now).collect();
        for (_, job) in due {
            let input = match job {
                Job::Load(load) if self.fault(0.05) => {
                    Input::Loaded(Loaded { id: load.row.id, result: Err(Code::Unavailable.error("a read failed")) })
                }
                Job::Load(load) => Input::Loaded(self.load(*load)),
                Job::Evaluate(evaluation) => self.evaluate(*evaluation),
                Job::Snapshot(mut loaded) => {
                    let (id, mut bytes) = (loaded.task.id.clone(), Vec::new());
                    loaded.task.write_snapshot(&mut bytes).unwrap();
                    loaded.snapshot = loaded.task.sequence;
                    self.store.snapshots.insert(id.clone(), bytes);
                    if self.fault(0.5) {
                        return self.crash(process, 0);
                    }
                    Input::Loaded(Loaded { id, result: Ok(loaded) })
                }
            };
            self.run_of(process).inbox.push(input);
        }
    }

    fn load(&mut self, load: Load) -> Loaded {
        let is_fresh = load.stale.is_none();
        let loaded = self.store.load(load, if self.dice.random_bool(0.1) { 0 } else { 64 << 10 });
        if is_fresh && loaded.result.as_ref().is_ok_and(|loaded| loaded.snapshot > 0) {
            self.meet("a snapshot that was loaded");
        }
        loaded
    }

    fn evaluate(&mut self, evaluation: Evaluation) -> Input {
        self.meet("an evaluation");
        if self.dice.random_bool(0.3) {
            evaluation.release_content();
        }
        let evaluated = evaluation.run();
        // Storing it beforehand is only to keep the batch small.
        if self.dice.random_bool(0.5) {
            let content = evaluated.content().into_iter();
            self.store.payloads.table().extend(content.map(|(digest, json)| ((evaluated.id().clone(), digest), json)));
        }
        Input::Evaluated(evaluated)
    }
}
