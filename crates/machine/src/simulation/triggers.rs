//! Schedules that every node offers to run, and messages that are sent until they are acknowledged.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use rand::RngExt;
use ripieno_core::{Code, Error, Json, Limits, Name, TaskId, Time};
use ripieno_plan::{Program, compile};
use serde_json::json;

use super::{
    FAULTS_END, START, World,
    clients::{CLIENT, TASK_BUDGET},
    process::Asker,
};
use crate::{
    node::{Admin, Batch, Command, Fired, Firing, Publication, Published, Submit, Subscriber, Triggered},
    task::TaskInput,
    triggers::{Due, TriggerRow},
};

const TOPIC: &str = "news";
const SUBSCRIBERS: [&str; 2] = ["first_reader", "second_reader"];
const MESSAGES: u64 = 3;

static PROGRAMS: LazyLock<[Program; 4]> = LazyLock::new(|| {
    let triggers = [
        ("skipping", json!({"every": "3s"})),
        ("queueing", json!({"every": "3s", "overlap": "queue"})),
        (SUBSCRIBERS[0], json!({"topic": TOPIC})),
        (SUBSCRIBERS[1], json!({"topic": TOPIC})),
    ];
    triggers.map(|(name, trigger)| {
        let steps = json!({"only": {"agent": "work", "input": {"n": 1}, "backoff": "10ms"}});
        let text = json!({"name": name, "budget": {"tokens": TASK_BUDGET}, "triggers": trigger, "steps": steps});
        let text = text.to_string();
        let plan = compile(&text, &Limits::default()).map_err(|problems| problems.into_error(&text)).unwrap();
        Program { plan: Arc::new(plan), library: BTreeMap::new() }
    })
});

pub fn program(name: &str) -> Option<Program> {
    PROGRAMS.iter().find(|program| program.plan.name == name).cloned()
}

fn submit(plan: &str) -> Submit {
    let input = TaskInput {
        isolation: None,
        input: Json::map([]),
        metadata: None,
        inheritance: None,
        traceparent: None,
        confined: false,
        names: Default::default(),
    };
    Submit { program: program(plan).unwrap(), version: 1, input, actor: CLIENT, copy_of: None, queue: None }
}

fn message_task(plan: &str, message: u64) -> TaskId {
    TaskId::trusted(format!("{plan}:{message}"))
}

impl World {
    fn wall_at(&self, now: u64) -> Time {
        START.shifted(now as i64 + self.skew)
    }

    /// Schedules are left alone once they have passed the end of the faults, so that the run can end.
    fn due_runs(&self) -> Vec<Due> {
        let is_owed = |row: &&TriggerRow| row.next().is_some_and(|next| next <= self.wall_at(FAULTS_END));
        self.store.triggers.values().filter(is_owed).flat_map(|row| row.due(self.wall_at(self.now))).collect()
    }

    fn unpublished(&self) -> impl Iterator<Item = u64> {
        (0..MESSAGES).filter(|&message| !self.store.tasks.contains_key(&message_task(SUBSCRIBERS[0], message)))
    }

    pub fn step_triggers(&mut self) {
        let Some(process) = self.any_process().filter(|_| self.dice.random_bool(0.4)) else { return };
        // A restore may take a plan away again.
        if let Some(missing) = PROGRAMS.iter().find(|it| !self.store.triggers.contains_key(&it.plan.name)) {
            let put = crate::node::PutPlan { plan: missing.plan.clone(), expected: None, trial: None };
            let act = Admin::PutPlan(put, self.expect_reply(process, Asker::Decide));
            return self.post(process, TaskId::ADMIN, Command::Admin { actor: CLIENT, act });
        }
        if self.fault(0.03) {
            let (paused, reply) = (self.dice.random_bool(0.3), self.expect_reply(process, Asker::Decide));
            let act = Admin::PauseTriggers { plan: "skipping".into(), paused, reply };
            self.post(process, TaskId::ADMIN, Command::Admin { actor: CLIENT, act });
        }
        let is_time = |message: &u64| self.now > message * FAULTS_END / MESSAGES;
        let (message, due) = (self.unpublished().find(is_time), self.due_runs());
        // Through two nodes at once, either of which may be frozen with it for long.
        for process in [Some(process), self.any_process()].into_iter().flatten() {
            message.into_iter().for_each(|message| self.publish(process, message));
            for due in due.iter().cloned() {
                let (task, reply) = (due.task.clone(), self.expect_reply(process, Asker::Fire));
                let firing = Box::new(Firing { submit: Ok(submit(&due.plan)), due });
                self.post(process, task, Command::Fire { firing, reply });
            }
        }
    }

    fn publish(&mut self, process: usize, message: u64) {
        let subscribers = Vec::from(SUBSCRIBERS.map(|plan| Subscriber {
            plan: plan.into(),
            task: message_task(plan, message),
            triggered: Ok(Some(Triggered { index: 0, submit: submit(plan) })),
        }));
        let (mailbox, reply) = (subscribers[0].task.clone(), self.expect_reply(process, Asker::Publish));
        let publication = Box::new(Publication { topic: TOPIC.into(), owner: CLIENT, attempt: None, subscribers });
        self.post(process, mailbox, Command::Publish { publication, reply });
    }

    pub fn fired(&mut self, result: Result<Fired, Error>) {
        match result {
            Ok(Fired::Started) => self.meet("a scheduled run"),
            Ok(Fired::Skipped(_)) => self.meet("a skipped run"),
            Ok(Fired::Outdated) => self.meet("an outdated run"),
            Ok(Fired::IdTaken) => panic!("a time that has run was due again"),
            Err(error) => assert_eq!(error.code, Code::Unavailable, "a run was refused: {error}"),
        }
    }

    pub fn published(&mut self, result: Result<Published, Error>) {
        let Published { results, is_duplicate } = match result {
            Ok(published) => published,
            Err(error) => return assert_eq!(error.code, Code::Unavailable, "a message was refused: {error}"),
        };
        let stored = results.iter().filter(|it| it.task.as_ref().is_ok_and(|id| self.store.tasks.contains_key(id)));
        assert_eq!(stored.count(), SUBSCRIBERS.len(), "a message was acknowledged without all of its tasks");
        if is_duplicate {
            self.meet("a duplicate message");
        }
    }

    /// For a batch that is about to be committed.
    pub fn check_triggers(&self, batch: &Batch) {
        let task = |id: &TaskId| batch.tasks.get(id).or(self.store.tasks.get(id));
        for message in 0..MESSAGES {
            let [first, second] = SUBSCRIBERS.map(|plan| task(&message_task(plan, message)).is_some());
            assert_eq!(first, second, "a message started only some of its subscribers");
        }
        let (wall, mut runs) = (self.wall_at(self.now), BTreeSet::new());
        for row in batch.triggers.values().flatten().filter(|row| row.triggers[0].schedule().is_some()) {
            let Some(earlier) = self.store.triggers.get(&row.plan) else { continue };
            let (state, before) = (&row.triggers[0], &earlier.triggers[0]);
            let Some(run) = state.last_run.as_ref().filter(|_| state.last_run != before.last_run) else { continue };
            assert!(run.time <= wall, "a schedule ran early");
            assert!(before.last_run.iter().all(|last| last.time < run.time), "a schedule ran a time twice, or late");
            assert!(!earlier.paused || !row.paused, "a schedule ran during a pause");
            assert!(state.next.is_none_or(|next| next > wall), "a schedule would catch up more than once");
            runs.insert(&run.task);
        }
        let is_scheduled = |plan: &Name| self.store.triggers.contains_key(plan) && !SUBSCRIBERS.contains(&&**plan);
        let new = batch.tasks.values().filter(|row| !self.store.tasks.contains_key(&row.id));
        let created = new.filter(|row| is_scheduled(&row.summary.submission.plan_name)).map(|row| &row.id);
        assert_eq!(BTreeSet::from_iter(created), runs, "the tasks of schedules differ from their rows");
        for plan in ["skipping", "queueing"] {
            let ids = BTreeSet::from_iter(self.store.tasks.keys().chain(batch.tasks.keys()));
            let rows = ids.into_iter().filter_map(task).filter(|row| row.summary.submission.plan_name == plan);
            let running = rows.filter(|row| row.summary.end.is_none() && !row.summary.is_held);
            assert!(running.count() <= 1, "two runs of {plan} overlap");
        }
    }

    pub fn unfinished_triggers(&self) -> Option<String> {
        let due = self.due_runs().pop().map(|due| format!("the run {} is due", due.task));
        let open = self.store.tasks.values().find(|row| !row.summary.closed);
        due.or(self.unpublished().next().map(|message| format!("message {message} is not published")))
            .or(open.map(|row| format!("task {} is open, with {:?}", row.id, row.summary.needs)))
    }
}
