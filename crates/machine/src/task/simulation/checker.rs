//! Holds a log to the promises. It reads the stored text of events, and shares no code with the state machine.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

#[derive(Default)]
struct SeenFrame {
    parent: Option<usize>,
    is_open: bool,
    is_sent: bool,
    has_result: bool,
    last_attempt: u64,
    running: Option<u64>,
    /// The attempt whose output is with a judge.
    answered: Option<u64>,
    budget: Value,
    /// Spent and held together.
    tokens: i64,
    calls: i64,
}

#[derive(Default)]
pub struct Checker {
    frames: Vec<SeenFrame>,
    sequence: u64,
    holds: HashMap<String, i64>,
    /// The steps at the top that have succeeded, and those in which anything has failed or been cancelled.
    succeeded: BTreeSet<String>,
    troubled: BTreeSet<String>,
    /// Those that are never to run again.
    pub settled: BTreeSet<String>,
    pub types: BTreeSet<String>,
}

fn index(value: &Value) -> usize {
    value.as_u64().unwrap_or(0) as usize
}

/// The step at the top of the plan that an event is inside.
pub fn top(step: &str) -> &str {
    step.split_inclusive('_').next().unwrap_or_default()
}

impl Checker {
    pub fn is_running(&self, frame: usize, number: u64) -> bool {
        self.frames[frame].running == Some(number)
    }

    pub fn has_ended(&self) -> bool {
        !self.frames[0].is_open
    }

    pub fn is_closed(&self) -> bool {
        self.has_ended() && self.holds.is_empty()
    }

    /// The steps at the top that succeeded with no trouble in them, nor in any that they rest on.
    pub fn clean<'a>(
        &self,
        reach: &'a [(String, BTreeSet<String>)],
    ) -> impl Iterator<Item = &'a (String, BTreeSet<String>)> {
        reach.iter().filter(|(name, rests)| self.succeeded.contains(name) && rests.is_disjoint(&self.troubled))
    }

    fn outwards(&self, frame: usize) -> Vec<usize> {
        std::iter::successors(Some(frame), |&frame| self.frames[frame].parent).collect()
    }

    pub fn read(&mut self, text: &str) {
        let event: Value = serde_json::from_str(text).unwrap();
        self.sequence += 1;
        assert_eq!(event["sequence"], self.sequence, "the log has a gap");
        let (kind, step) = (event["type"].as_str().unwrap(), event["step"].as_str().unwrap_or_default());
        self.types.insert(kind.into());
        if kind.starts_with("step.") || kind.starts_with("part.") {
            if kind.ends_with(".failed") || kind.ends_with(".cancelled") {
                self.troubled.insert(top(step).into());
            } else if kind == "step.succeeded" && top(step) == step {
                self.succeeded.insert(step.into());
            }
        }
        let (name, data) = event["fact"].as_object().unwrap().iter().next().unwrap();
        match name.as_str() {
            "submitted" => {
                self.frames.push(SeenFrame { is_open: true, budget: data["budget"].clone(), ..SeenFrame::default() })
            }
            "opened" => self.open(data, true),
            "passed" => self.open(&data[0], false),
            "ended" => self.end(data),
            "reopened" => {
                let frame = &mut self.frames[index(&data["frame"])];
                assert!(!frame.has_result, "a step whose result is recorded was reopened");
                (frame.is_open, frame.budget) = (true, data["budget"].clone());
            }
            "assigned" => {
                assert!(!self.settled.contains(top(step)), "finished work was repeated");
                let frame = &mut self.frames[index(&data["attempt"]["frame"])];
                assert!(
                    frame.is_open && frame.running.or(frame.answered).is_none(),
                    "a step was assigned that wants no attempt"
                );
                frame.last_attempt += 1;
                assert_eq!(data["attempt"]["number"], frame.last_attempt, "a fencing token was used twice");
                frame.running = Some(frame.last_attempt);
            }
            "answered" => {
                self.require_running(&data["attempt"]);
                let frame = &mut self.frames[index(&data["attempt"]["frame"])];
                frame.answered = frame.running.take();
            }
            "attempt_failed" | "released" => {
                let frame = &mut self.frames[index(&data["attempt"]["frame"])];
                let running = frame.running.take().or(frame.answered.take());
                assert_eq!(running, data["attempt"]["number"].as_u64(), "a stale failure was recorded");
            }
            // A board takes an output once its judge has ended.
            "wrote" if self.frames[index(&data["attempt"]["frame"])].answered.is_some() => {}
            "wrote" if data["inherited"].is_null() => self.require_running(&data["attempt"]),
            "call_started" => self.hold(data),
            "call_ended" => {
                let held = self.holds.remove(data[0]["id"].as_str().unwrap()).expect("a call was settled twice");
                for frame in self.outwards(index(&data[0]["attempt"]["frame"])) {
                    self.frames[frame].tokens += data[1]["charge"]["tokens"].as_i64().unwrap() - held;
                }
            }
            _ => {}
        }
    }

    fn require_running(&self, attempt: &Value) {
        assert!(
            self.is_running(index(&attempt["frame"]), attempt["number"].as_u64().unwrap()),
            "a stale attempt acted"
        );
    }

    fn open(&mut self, opening: &Value, is_open: bool) {
        let (parent, is_sent) = (index(&opening["parent"]), opening["errand"]["kind"] == "send");
        assert!(self.frames[parent].is_open, "a frame opened inside one that had ended");
        assert_eq!(index(&opening["frame"]), self.frames.len());
        self.frames.push(SeenFrame {
            parent: Some(parent),
            is_open,
            is_sent,
            budget: opening["budget"].clone(),
            ..SeenFrame::default()
        });
    }

    fn end(&mut self, data: &Value) {
        let id = index(&data["frame"]);
        let is_inside =
            |frame: &SeenFrame| id == 0 && frame.parent.is_some() || frame.parent == Some(id) && !frame.is_sent;
        assert!(
            !self.frames.iter().any(|frame| frame.is_open && is_inside(frame)),
            "a frame ended before one inside it"
        );
        let frame = &mut self.frames[id];
        assert!(frame.is_open, "a result was recorded twice");
        if let Some(attempt) = data["attempt"].as_u64() {
            assert_eq!(frame.running.or(frame.answered), Some(attempt), "a stale result was recorded");
            frame.has_result = true;
        }
        (frame.is_open, frame.running, frame.answered) = (false, None, None);
    }

    fn hold(&mut self, call: &Value) {
        self.require_running(&call["attempt"]);
        let tokens = call["hold"]["tokens"].as_i64().unwrap();
        self.holds.insert(call["id"].as_str().unwrap().into(), tokens);
        for frame in self.outwards(index(&call["attempt"]["frame"])) {
            let frame = &mut self.frames[frame];
            (frame.tokens, frame.calls) = (frame.tokens + tokens, frame.calls + 1);
            for (unit, used) in [("tokens", frame.tokens), ("calls", frame.calls)] {
                assert!(frame.budget[unit].as_i64().is_none_or(|most| used <= most), "a budget of {unit} was exceeded");
            }
        }
    }
}
