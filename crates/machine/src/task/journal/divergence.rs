//! Telling an attempt that has left its journal from one that only replays it in another order.
//!
//! A new effect may come from a concurrent branch that has got ahead, or it may stand in place of a recorded one, which
//! it would repeat. Only time tells them apart. So the new effect is held until the recorded ones have been asked for,
//! and the attempt has diverged if that takes far longer than it took the attempt that made them.

use std::time::Duration;

use ripieno_core::{Code, Error, FrameId, Time, shorten};

use super::{Entry, Journal, Record};
use crate::task::{AttemptRef, ChildCallKind, JobState, Request, Task};

const GRACE: Duration = Duration::from_secs(5);
/// A request that is held this near its attempt's timeout ends the attempt, which then names the true cause.
const LAST_MOMENT: Duration = Duration::from_secs(1);

/// What is to become of an effect that is not in the journal.
#[derive(Debug, PartialEq)]
pub enum Replay {
    Proceed,
    /// It is to be asked for again shortly.
    Hold,
    Diverged(Error),
}

impl Task {
    pub fn check_replay(&self, attempt: AttemptRef, request: &Request, now: Time) -> Replay {
        let Some(journal) = self[attempt.frame].journal() else { return Replay::Proceed };
        let (kind, place, id) = self.locate_child(attempt.frame, request);
        if !kind.is_effect() || journal.current.child_calls.contains_key(&request.id) || journal.get(&id).is_some() {
            return Replay::Proceed;
        }
        let could_be_repeated = |entry: &&Entry| {
            let Record::Child(child) = &entry.record else { return false };
            let Some(recorded) = self[child.frame].child_call() else { return false };
            match (place.key, recorded.place.key) {
                (None, None) => true,
                (Some(_), Some(_)) => false,
                // A deploy may have given the call a name, or taken it away.
                _ => recorded.kind.verb() == kind.verb() && self.target(child.frame) == request.target,
            }
        };
        let Some(entry) = journal.unclaimed(&place.scope).find(could_be_repeated) else { return Replay::Proceed };
        let Record::Child(child) = &entry.record else { return Replay::Proceed };
        if !self.is_overdue(attempt, journal, entry, Some(request.held), now) {
            return Replay::Hold;
        }
        let asked = format!("{} with {}", describe(kind, &request.target), shorten(request.shown().text(), 300));
        let frame = &self[child.frame];
        let kind = frame.child_call().map(|call| describe(call.kind, &self.target(child.frame))).unwrap_or_default();
        let shown = frame.question().map(|question| &question.text).or(frame.input.as_ref());
        // It is not worth a read of the store, as the step's name leads to it.
        let shown = shown.and_then(|payload| self.contents.as_ref()?.resident(&payload.digest));
        let shown = shown.map(|json| format!(" with {}", shorten(json.text(), 300))).unwrap_or_default();
        let recorded = format!("{kind}{shown}, which is step {:?}", frame.step);
        Replay::Diverged(self.diverged(attempt, &asked, &recorded))
    }

    fn target(&self, child: FrameId) -> String {
        if self[child].job.is_some() { self[child].agent() } else { self[child].tool() }.into()
    }

    /// Whether the attempt should have asked for the entry by now. `held` is how long another request has waited for that.
    pub(in crate::task) fn is_overdue(
        &self,
        attempt: AttemptRef,
        journal: &Journal,
        entry: &Entry,
        held: Option<Duration>,
        now: Time,
    ) -> bool {
        let Some(job) = self[attempt.frame].job.as_deref() else { return true };
        let JobState::Running { deadline, .. } = job.state else { return true };
        let expected = (job.assigned + entry.offset * 2).max(journal.current.replayed);
        let has_waited = |least| held.is_none_or(|held| held >= least);
        now >= expected + GRACE && has_waited(GRACE)
            || now + LAST_MOMENT >= deadline && !job.clock.is_stopped() && has_waited(LAST_MOMENT / 4)
    }

    pub(in crate::task) fn diverged(&self, attempt: AttemptRef, asked: &str, recorded: &str) -> Error {
        Code::Diverged.error(format!(
            "attempt {} asked for {asked}, but did not ask for what an earlier attempt did next: {recorded}. It was \
             stopped so that nothing is done twice. Its code has changed, or a request depends on the time, on chance \
             or on outside data: new code can get such values in a named step, or give a call a key. `ripieno task resume {}` tries \
             again, and with --fresh it drops the record and repeats the step's effects",
            attempt.number, self.id
        ))
    }
}

fn describe(kind: ChildCallKind, target: &str) -> String {
    match kind {
        ChildCallKind::Call => format!("a call to agent {target:?}"),
        ChildCallKind::Send => format!("a message to agent {target:?}"),
        ChildCallKind::Confirm | ChildCallKind::Tool(_) | ChildCallKind::CodeTool => {
            format!("a call to the tool {target}")
        }
        ChildCallKind::Question => "a question".into(),
        ChildCallKind::Approval => "an approval".into(),
        ChildCallKind::Signal | ChildCallKind::Sleep => "a wait".into(),
    }
}
