//! Drives one task: decide, store, and after a crash rebuild it from what was stored.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use ripieno_core::{ContentSource, Contents, Digest, Error, Json, Limits, Salt, TaskId, Time};
use ripieno_plan::Program;

use super::checker::Checker;
use crate::task::{Command, Context, Event, Knowledge, SERVER, Submission, Task, TaskHistory, TaskInput};

const SALT: Salt = Salt([7; 16]);

#[derive(Clone, Default)]
struct Payloads(Arc<Mutex<HashMap<Digest, Json>>>);

impl ContentSource for Payloads {
    fn fetch(&self, digests: &[Digest]) -> Result<HashMap<Digest, Json>, Error> {
        let stored = self.0.lock().unwrap();
        let read = |digest: &Digest| Some((*digest, Json::parse(stored.get(digest)?.text().into()).unwrap()));
        Ok(digests.iter().filter_map(read).collect())
    }
}

pub struct Driver {
    pub task: Task,
    pub now: Time,
    pub log: Vec<String>,
    pub checker: Checker,
    payloads: Payloads,
    contents: Arc<Contents>,
    snapshot: Option<Vec<u8>>,
    program: Program,
    limits: Limits,
}

impl Driver {
    pub fn submit(program: Program, order: TaskInput) -> Self {
        let (now, payloads) = (Time(1), Payloads::default());
        let contents = Contents::new(Box::new(payloads.clone()));
        let submission = Submission::new(&SALT, &program, 0, order, SERVER, now.into());
        let (task, first) =
            Task::submit(TaskId::trusted("t"), SALT, program.clone(), submission, &contents, now).unwrap();
        let (log, checker, snapshot, limits) = Default::default();
        let mut driver = Self { task, now, log, checker, payloads, contents, snapshot, program, limits };
        driver.commit(&[first]);
        driver.decide(Command::Start, true).unwrap();
        driver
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
            let bodies =
                event.payloads().into_iter().filter_map(|payload| Some((payload.digest, payload.body.take()?)));
            self.payloads.0.lock().unwrap().extend(bodies);
        }
        self.payloads.0.lock().unwrap().extend(self.contents.take_unwritten());
        self.contents.mark_saved();
        let summary = self.task.summary();
        assert_eq!((summary.end.is_some(), summary.closed), (self.checker.has_ended(), self.checker.is_closed()));
        assert!(
            summary.end.is_some() || !summary.needs.is_empty() || summary.approvals > 0 || !summary.signals.is_empty(),
            "the task waits for nothing"
        );
    }

    pub fn stored(&self) -> Vec<Event> {
        let read = |text: &String| {
            let mut event: Event = serde_json::from_str(text).unwrap();
            for payload in event.payloads().into_iter().filter(|payload| !payload.withheld) {
                payload.body = Some(self.payloads.fetch(&[payload.digest]).unwrap()[&payload.digest].clone());
            }
            event
        };
        self.log.iter().map(read).collect()
    }

    /// About one crash in four leaves a snapshot, through which the next one goes.
    pub fn crash(&mut self) {
        let events: Vec<Event> = self.log.iter().map(|text| serde_json::from_str(text).unwrap()).collect();
        let before = self.task.summary();
        let catch_up = |mut task: Task| {
            events[task.sequence as usize..].iter().for_each(|event| task.apply(event).unwrap());
            task.rescan(before.needs.unfinished);
            task
        };
        let mut task = catch_up(Task::begin(self.task.id.clone(), SALT, &events[0]).unwrap());
        if let Some(snapshot) = self.snapshot.take() {
            let restored = catch_up(Task::read_snapshot(&snapshot[..]).expect("a snapshot cannot be read"));
            assert!(is_same_state(&restored, &task), "a snapshot gives {restored:?}, and the log {task:?}");
            task = restored;
        } else if self.log.len().is_multiple_of(3) {
            self.task.write_snapshot(self.snapshot.insert(Vec::new())).unwrap();
        }
        self.contents = Contents::new(Box::new(self.payloads.clone()));
        task.use_contents(&self.contents);
        task.attach(self.program.clone());
        self.task = task;
        let mut after = self.task.summary();
        after.needs.unfinished = before.needs.unfinished;
        assert_eq!(after, before, "a crash lost something that was committed");
    }

    pub fn history(&self) -> TaskHistory {
        TaskHistory::new(self.task.id.clone(), SALT, self.program.clone(), self.stored(), Vec::new()).unwrap()
    }
}

/// It goes by `Debug`, which also shows any field that a snapshot leaves out, and ignores order because of hash maps.
fn is_same_state(one: &Task, other: &Task) -> bool {
    fn pieces(text: &str) -> Vec<&str> {
        let mut pieces: Vec<&str> = text.split([',', '{', '}']).map(str::trim).collect();
        pieces.sort_unstable();
        pieces
    }
    let (one, other) = (format!("{one:?}"), format!("{other:?}"));
    one == other || pieces(&one) == pieces(&other)
}
