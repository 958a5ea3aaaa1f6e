//! One chain, as far as a verifier has followed it.

use std::collections::HashSet;

use ripieno_core::{Digest, Json, Salt, TaskId, Time};

use crate::{
    log::{ERASED, Line, Point, chain},
    task::{Event, EventData, Outcome, Submission, Summary},
};

/// With the sequence number of the first event that does not hold.
type Flaw = (u64, String);

pub struct Trail {
    salt: Option<Salt>,
    /// The last event that held.
    pub last: Point,
    pub lines: u64,
    payloads: HashSet<Digest>,
    /// Only the first flaw of a chain is reported: the rest follow from it.
    pub flawed: bool,
    /// Events are missing. That is a flaw unless the chain turns out to have been pruned.
    pub hole: Option<Flaw>,
    /// Content is missing. That is a flaw unless the chain turns out to have been erased or pruned.
    pub lack: Option<Flaw>,
    /// What the task's row should say of how it began, and of how it last ended.
    beginning: Digest,
    ending: Digest,
}

impl Trail {
    pub fn new(id: &TaskId, salt: Option<Salt>) -> Self {
        let last = Point { position: 0, sequence: 0, time: Time(0), hash: chain::origin(id) };
        let (beginning, ending) = Default::default();
        Self {
            salt,
            last,
            lines: 0,
            payloads: HashSet::new(),
            flawed: false,
            hole: None,
            lack: None,
            beginning,
            ending,
        }
    }

    pub fn is_sound(&self) -> bool {
        !self.flawed && self.hole.is_none()
    }

    pub fn has_salt(&self) -> bool {
        self.salt.is_some()
    }

    /// Returns the event if it holds. With `may_skip`, a line may vouch for the hash before it.
    pub fn extend(&mut self, line: &Line, may_skip: bool) -> Result<Option<Event>, String> {
        let record = &line.record;
        self.lines += 1;
        if !self.is_sound() {
            return Ok(None);
        }
        let expected = self.last.sequence.saturating_add(1);
        let previous = match line.previous {
            _ if record.sequence == expected => self.last.hash,
            Some(previous) if may_skip && record.sequence > expected => previous,
            _ => {
                let flaw =
                    format!("event {} stands in its place, so events were removed or reordered", record.sequence);
                self.hole = Some((expected, flaw));
                return Ok(None);
            }
        };
        if chain::link(previous, record.position, &record.body) != record.hash {
            return Err("it does not match its hash, so it was changed or moved".into());
        }
        let mut event = record.event().map_err(|error| error.message)?;
        if (event.sequence, &event.kind, &event.agent) != (record.sequence, &record.kind, &record.agent) {
            return Err("it is filed under another number, type or agent than its own".into());
        }
        self.check_payloads(line, &mut event)?;
        match (&event.data, event.kind.as_str()) {
            (EventData::Submitted(submission), _) => self.beginning = beginning(submission),
            (EventData::Ended { outcome, .. } | EventData::Passed(_, outcome), kind) if kind.starts_with("task.") => {
                self.ending = ending(outcome)
            }
            (_, ERASED) => self.lack = None,
            _ => {}
        }
        self.last = Point { position: record.position, sequence: record.sequence, time: event.time, hash: record.hash };
        Ok(Some(event))
    }

    fn check_payloads(&mut self, line: &Line, event: &mut Event) -> Result<(), String> {
        for (digest, text) in &line.payloads {
            let salt = self.salt.ok_or("the record of its task is missing, and with it the salt of its payloads")?;
            if salt.digest(&Json::trusted(text.clone())) != *digest {
                return Err(format!("its payload {digest} was changed"));
            }
        }
        for payload in event.payloads().into_iter().filter(|payload| !payload.withheld) {
            if self.payloads.insert(payload.digest) && !line.payloads.contains_key(&payload.digest) {
                let flaw = || (line.record.sequence, format!("its payload {} is missing", payload.digest));
                self.lack.get_or_insert_with(flaw);
            }
        }
        Ok(())
    }

    /// Frees what is needed only while more lines may come. If some do, they bring their payloads again.
    pub fn rest(&mut self) {
        self.payloads = HashSet::new();
    }

    /// Readers are shown a task's row, not its events, so the row has to agree with them.
    pub fn bears_out(&self, summary: &Summary) -> bool {
        self.beginning == beginning(&summary.submission)
            && summary.end.as_ref().is_none_or(|(_, outcome)| self.ending == ending(outcome))
    }
}

fn beginning(submission: &Submission) -> Digest {
    Digest::of(&[&submission.plan.digest.0, &submission.input.digest.0, submission.owner.as_bytes()])
}

fn ending(outcome: &Outcome) -> Digest {
    let content = outcome.output().or(outcome.failure().map(|failure| &failure.message));
    Digest::of(&[&content.map(|payload| payload.digest).unwrap_or_default().0, outcome.status().as_bytes()])
}
