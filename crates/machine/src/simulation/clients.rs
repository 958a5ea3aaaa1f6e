//! Those who submit, cancel and resume tasks, and know what each should give.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use rand::{RngExt, rngs::StdRng, seq::IteratorRandom};
use ripieno_core::{Code, Error, Json, Limits, Name, TaskId};
use ripieno_plan::{Overlap, Program, compile};
use serde_json::json;

use super::{FAULTS_END, World, process::Asker, workers::padding};
use crate::{
    node::{Command, Enqueue, Submit, Submitted},
    task::{self, Names, Outcome, TaskInput},
};

pub const CLIENT: Name = Name::new_static("client");
pub const TASK_BUDGET: i64 = 400;
/// The id and the plan of a task that has enough events for a snapshot, most of which need no worker.
pub const LONG: &str = "long";
/// The plan of a conversation in which each message interrupts.
const HASTY: &str = "hasty";

static PROGRAMS: LazyLock<[Program; 3]> = LazyLock::new(|| {
    [("short", 0), (LONG, 1100), (HASTY, 0)].map(|(name, filler)| {
        let work = |input| json!({"agent": "work", "input": input, "backoff": "10ms"});
        let mut each = work(json!({"n": "${{ steps.first.output.n * item }}"}));
        each["for_each"] = json!([2, 3]);
        // It is the same in every task, so they wait for each other.
        let mut shared = work(json!({"n": 99}));
        shared["cache"] = json!("3s");
        let steps = json!({
            "shared": shared,
            "filler": {"for_each": vec![0; filler], "value": 0},
            "first": work(json!("${{ input }}")),
            "each": each,
            "last": work(json!({"n": "${{ steps.each.output[0].n + steps.each.output[1].n }}"})),
        });
        let output = "${{ steps.last.output.n + steps.shared.output.n }}";
        let mut text = json!({"name": name, "budget": {"tokens": TASK_BUDGET}, "steps": steps, "output": output});
        text["conversation"] = json!({"overlap": if name == HASTY { "interrupt" } else { "queue" }});
        let text = text.to_string();
        let plan = compile(&text, &Limits::default()).map_err(|problems| problems.into_error(&text)).unwrap();
        Program { plan: Arc::new(plan), library: BTreeMap::new() }
    })
});

/// Each attempt adds one to its input.
fn right_output(n: i64) -> i64 {
    ((n + 1) * 2 + 1) + ((n + 1) * 3 + 1) + 1 + 100
}

pub fn program(name: &str) -> Program {
    PROGRAMS
        .iter()
        .find(|program| program.plan.name == name)
        .cloned()
        .or_else(|| super::triggers::program(name))
        .unwrap()
}

pub struct Clients {
    orders: BTreeMap<TaskId, Order>,
}

struct Order {
    n: i64,
    plan: &'static str,
    input: Json,
    names: Names,
    queue: Option<Enqueue>,
    /// When it is next sent, unless it has been acknowledged by then.
    send_at: u64,
    is_acknowledged: bool,
    may_be_cancelled: bool,
}

impl Clients {
    pub fn new(dice: &mut StdRng, has_long_task: bool) -> Self {
        let order = |n| {
            let is_long = has_long_task && n == 0;
            let turn = |conversation| {
                (
                    Names::parse(conversation, "ann").unwrap(),
                    Some(Enqueue::Turn { refusal: None, trials: Default::default(), handles: None }),
                )
            };
            let (plan, (names, queue)) = match n {
                12..17 => ("short", turn("patient")),
                17..20 => (HASTY, turn("hasty")),
                20.. => ("short", (Names::default(), Some(Enqueue::Named { id: "q".into(), overlap: Overlap::Queue }))),
                _ => (if is_long { LONG } else { "short" }, Default::default()),
            };
            // A long message would be left out of the history.
            let padding = padding(dice, if queue.is_some() { 0.0 } else { 0.2 });
            let order = Order {
                n,
                plan,
                input: Json::trusted(format!(r#"{{"n":{n},"padding":"{padding}"}}"#)),
                names,
                queue,
                send_at: if is_long { 0 } else { dice.random_range(0..FAULTS_END) },
                is_acknowledged: false,
                may_be_cancelled: plan == HASTY,
            };
            (TaskId::trusted(if is_long { LONG.into() } else { format!("t{n}") }), order)
        };
        Self { orders: (0..22).map(order).collect() }
    }

    pub fn ids(&self) -> impl Iterator<Item = &TaskId> {
        self.orders.keys()
    }

    pub fn unacknowledged(&self) -> Option<&TaskId> {
        self.orders.iter().find(|(_, order)| !order.is_acknowledged).map(|(id, _)| id)
    }
}

impl World {
    pub fn step_clients(&mut self) {
        let is_due = |(_, order): &(&TaskId, &Order)| !order.is_acknowledged && order.send_at <= self.now;
        let due: Vec<TaskId> = self.clients.orders.iter().filter(is_due).map(|(id, _)| id.clone()).collect();
        for id in due {
            // An impatient client has the same task on its way through two nodes.
            if self.fault(0.5) {
                self.submit(id.clone());
            }
            self.submit(id);
        }
        if self.fault(0.003) {
            self.cancel();
        }
        if self.fault(0.005) {
            self.resume();
        }
    }

    fn submit(&mut self, id: TaskId) {
        let Some(process) = self.any_process() else { return };
        let order = self.clients.orders.get_mut(&id).unwrap();
        order.send_at = self.now + self.dice.random_range(0..1000);
        let input = TaskInput {
            isolation: None,
            input: order.input.clone(),
            metadata: None,
            inheritance: None,
            traceparent: None,
            confined: false,
            names: order.names.clone(),
        };
        let submit = Box::new(Submit {
            program: program(order.plan),
            version: 0,
            input,
            actor: CLIENT,
            copy_of: None,
            queue: order.queue.clone(),
        });
        let reply = self.expect_reply(process, Asker::Submit(id.clone()));
        self.post(process, id, Command::Submit { submit, reply });
    }

    pub fn submitted(&mut self, id: &TaskId, result: Result<Submitted, Error>) {
        match result {
            Ok(_) => {
                assert!(self.store.tasks.contains_key(id), "a task was acknowledged that is not stored");
                self.clients.orders.get_mut(id).unwrap().is_acknowledged = true;
            }
            Err(error) => assert_eq!(error.code, Code::Unavailable, "a submit was refused: {error}"),
        }
    }

    fn cancel(&mut self) {
        let open = self.store.tasks.values().filter(|row| row.summary.end.is_none()).map(|row| row.id.clone());
        let open = open.filter(|id| self.clients.orders.contains_key(id));
        let Some((id, process)) = open.choose(&mut self.dice).zip(self.any_process()) else { return };
        self.clients.orders.get_mut(&id).unwrap().may_be_cancelled = true;
        self.decide(process, id, task::Command::Cancel { reason: "enough".into() });
    }

    fn resume(&mut self) {
        let cancelled = self.store.tasks.values().filter(|row| row.status() == "cancelled").map(|row| row.id.clone());
        let Some((id, process)) = cancelled.choose(&mut self.dice).zip(self.any_process()) else { return };
        self.decide(process, id, task::Command::Resume { budget: None, fresh: false });
    }

    fn decide(&mut self, process: usize, id: TaskId, command: task::Command) {
        let reply = self.expect_reply(process, Asker::Decide);
        self.post(process, id, Command::Decide { command: Box::new(command), actor: CLIENT, reply });
    }

    /// Under their old ids, so that what the workers still have of them meets new tasks.
    pub fn resubmit_lost_tasks(&mut self) {
        for (id, order) in &mut self.clients.orders {
            order.is_acknowledged &= self.store.tasks.contains_key(id);
        }
    }

    pub fn check_outputs(&self) {
        for (id, order) in &self.clients.orders {
            match &self.store.tasks[id].summary.end {
                Some((_, Outcome::Succeeded(output))) => {
                    let output = self.store.payloads.get(id, output.digest).unwrap();
                    assert_eq!(output.as_i64(), Some(right_output(order.n)), "task {id} has a wrong output");
                }
                Some((_, Outcome::Cancelled(_))) if order.may_be_cancelled => {}
                other => panic!("task {id} ended as {other:?}"),
            }
        }
    }
}
