//! What must hold of the tasks in keyed queues, event by event.

use std::collections::HashMap;

use ripieno_core::{FrameId, Json, Name, TaskId};

use super::World;
use crate::task::{Event, EventData, Outcome};

/// The tasks of each queue, in the order of their submission.
#[derive(Clone, Default)]
pub struct Queues(HashMap<Name, Vec<Member>>);

#[derive(Clone)]
struct Member {
    id: TaskId,
    has_begun: bool,
    outcome: Option<Outcome>,
}

impl World {
    pub fn check_turn(&mut self, id: &TaskId, event: &Event) {
        let Some(submission) = self.store.tasks.get(id).map(|row| &row.summary.submission) else { return };
        let Some(place) = &submission.place else { return };
        let queue = self.audit.queues.0.entry(place.queue.clone()).or_default();
        if let EventData::Submitted(_) = event.data {
            return queue.push(Member { id: id.clone(), has_begun: false, outcome: None });
        }
        let index = queue.iter().position(|member| member.id == *id).unwrap();
        let is_turn = submission.conversation.is_some();
        match &event.data {
            EventData::Started(start) => {
                assert!(queue[index..].iter().all(|it| !it.has_begun), "{id} began twice, or after a later task");
                queue[index].has_begun = true;
                // A schedule's run may be resumed at any time, so only the one before it is sure to be over.
                let before = if is_turn { 0 } else { queue[..index].iter().rposition(|it| it.has_begun).unwrap_or(0) };
                assert!(queue[before..index].iter().all(|it| it.outcome.is_some()), "{id} began before its turn");
                assert_eq!(start.history.is_some(), is_turn);
                let content = |task: &TaskId, digest| self.store.payloads.get(task, digest).unwrap();
                let mut expected = Vec::new();
                for earlier in queue[..index].iter().filter(|_| is_turn) {
                    let Some(output) = earlier.outcome.as_ref().and_then(Outcome::output) else { continue };
                    let input = &self.store.tasks[&earlier.id].summary.submission.input;
                    expected.extend([input, output].map(|it| content(&earlier.id, it.digest).text().to_owned()));
                }
                let history = start.history.iter().filter_map(|it| content(id, it.digest).field("messages"));
                let text = |message: Json| message.field("content").unwrap().as_str().unwrap().to_owned();
                let seen: Vec<String> = history.flat_map(|messages| messages.elements()).map(text).collect();
                assert_eq!(seen, expected, "{id} does not see the turns before it");
                if self.store.events_of(id, 0).next().unwrap().event().unwrap().time < event.time {
                    self.meet("a turn that waited");
                }
                if seen.len() >= 4 {
                    self.meet("a history of several turns");
                }
            }
            EventData::Ended { frame: FrameId::ROOT, outcome, .. } => {
                let is_interrupted = matches!(outcome, Outcome::Cancelled(_)) && event.actor == crate::task::SERVER;
                queue[index].outcome = Some(outcome.clone());
                if is_interrupted {
                    assert!(index + 1 < queue.len(), "{id} was interrupted by nothing");
                    self.meet("an interrupted turn");
                }
            }
            EventData::Reopened(reopening) if reopening.frame == FrameId::ROOT => {
                let is_passed = queue[index + 1..].iter().any(|it| it.has_begun);
                assert!(!(is_turn && is_passed), "{id} was resumed after a later turn");
                queue[index].outcome = None;
            }
            EventData::Opened(_) | EventData::Passed(..) => assert!(queue[index].has_begun, "{id} worked while held"),
            _ => {}
        }
    }
}
