//! A task as a node runs it: decide, store, and after a crash rebuild it from what was stored.

use std::collections::HashMap;

use ripieno_core::{Digest, Error, Json, Limits, Salt, TaskId, Time};
use ripieno_plan::Program;

use super::checker::Checker;
use crate::task::{Command, Context, Event, Knowledge, SERVER, Submission, Task, TaskHistory, TaskInput};

const SALT: Salt = Salt([7; 16]);

pub struct Driver {
    pub task: Task,
    pub now: Time,
    pub log: Vec<String>,
    pub checker: Checker,
    payloads: HashMap<Digest, String>,
    program: Program,
    limits: Limits,
}

impl Driver {
    pub fn submit(program: Program, order: TaskInput) -> Self {
        let (now, limits, knowledge) = (Time(1), Limits::default(), Knowledge::new());
        let context = Context { now, actor: &SERVER, limits: &limits, knowledge: Some(&knowledge) };
        let submission = Submission::new(&SALT, &program, 0, order, context);
        let (task, events) = Task::submit(TaskId::trusted("t"), SALT, program.clone(), submission, context).unwrap();
        let mut node =
            Self { task, now, log: Vec::new(), checker: Checker::default(), payloads: HashMap::new(), program, limits };
        node.commit(&events);
        node
    }

    /// Unless it is `thorough`, the turn leaves all that follows from the command for a later one.
    pub fn decide(&mut self, command: Command, thorough: bool) -> Result<Vec<Event>, Error> {
        let (knowledge, before) = (Knowledge::new(), self.task.sequence);
        let context =
            Context { now: self.now, actor: &SERVER, limits: &self.limits, knowledge: thorough.then_some(&knowledge) };
        let events = self.task.decide(command, context);
        assert!(events.is_ok() || self.task.sequence == before, "a refusal changed the task");
        events.inspect(|events| self.commit(events))
    }

    fn commit(&mut self, events: &[Event]) {
        for mut event in events.iter().cloned() {
            let text = serde_json::to_string(&event).unwrap();
            self.checker.read(&text);
            self.log.push(text);
            let bodies = event
                .payloads()
                .into_iter()
                .filter_map(|payload| Some((payload.digest, payload.body.as_ref()?.text().into())));
            self.payloads.extend(bodies);
        }
        let summary = self.task.summary();
        assert_eq!((summary.end.is_some(), summary.closed), (self.checker.has_ended(), self.checker.is_closed()));
        assert!(
            summary.end.is_some() || !summary.needs.is_empty() || summary.approvals > 0,
            "the task waits for nothing"
        );
    }

    pub fn stored(&self) -> Vec<Event> {
        let read = |text: &String| {
            let mut event: Event = serde_json::from_str(text).unwrap();
            for payload in event.payloads().into_iter().filter(|payload| !payload.withheld) {
                payload.body = Some(Json::parse(self.payloads[&payload.digest].clone()).unwrap());
            }
            event
        };
        self.log.iter().map(read).collect()
    }

    pub fn crash(&mut self) {
        let (events, before) = (self.stored(), self.task.summary());
        self.task = Task::begin(self.task.id.clone(), SALT, &events[0]).unwrap();
        self.task.attach(self.program.clone());
        events[1..].iter().for_each(|event| self.task.apply(event).unwrap());
        self.task.rescan(before.needs.unfinished);
        let mut after = self.task.summary();
        after.needs.unfinished = before.needs.unfinished;
        assert_eq!(after, before, "a crash lost something that was committed");
    }

    pub fn history(&self) -> TaskHistory {
        TaskHistory::new(self.task.id.clone(), SALT, self.program.clone(), self.stored(), Vec::new()).unwrap()
    }
}
