//! A step's attempts and a task's calls, gathered from the log a page at a time.

use std::collections::HashMap;

use ripieno_core::{CallId, Error, FrameId, Name, Payload, Time};
use ripieno_machine::{
    rows::TaskRow,
    task::{AttemptRef, Call, ChildCallKind, Event, EventData, Evidence, Failure, Outcome, Settlement},
};
use ripieno_plan::AgentCall;

use crate::runtime::{Engine, offload};

const EVENTS_PER_READ: usize = 2048;

/// Its payloads have yet to be fetched.
pub struct AttemptView {
    /// Of its assignment, in the log.
    pub position: i64,
    pub attempt: AttemptRef,
    pub agent: Name,
    pub version: Name,
    pub worker: Name,
    pub start: Time,
    pub end: Option<Time>,
    pub status: &'static str,
    pub failure: Option<Failure>,
    pub evidence: Option<Box<Evidence>>,
    /// Each is a list of lines.
    pub logs: Vec<Payload>,
}

pub struct CallView {
    /// Of its start, in the log.
    pub position: i64,
    pub step: Name,
    pub attempt: u32,
    pub start: Time,
    pub model: Option<(Box<Call>, Option<Box<Settlement>>)>,
    pub tool: Name,
    pub request: Option<Payload>,
    pub reply: Option<Payload>,
    pub failure: Option<Failure>,
}

impl Engine {
    /// Gives `take` each of the task's events after a position, until it returns false.
    async fn read_events(
        &self,
        row: &TaskRow,
        mut after: i64,
        mut take: impl FnMut(i64, Event) -> bool,
    ) -> Result<(), Error> {
        while after < row.head.position {
            let _turn = self.history_lock.lock().await;
            let records = self.store.events(Some(&row.id), after, EVENTS_PER_READ).await?;
            after = records.last().ok_or_else(|| Error::pruned(&row.id))?.position;
            let read =
                move || records.iter().map(|it| Ok((it.position, it.event()?))).collect::<Result<Vec<_>, Error>>();
            if !offload(usize::MAX, read).await?.into_iter().all(|(position, event)| take(position, event)) {
                break;
            }
        }
        Ok(())
    }

    /// Up to `limit` of those that began after a position.
    pub async fn attempts(
        &self,
        row: &TaskRow,
        step: &str,
        after: i64,
        limit: usize,
    ) -> Result<Vec<AttemptView>, Error> {
        let mut views = Vec::<AttemptView>::new();
        let take = |position, event: Event| {
            if event.step != step {
                return true;
            }
            let mut end = |is_it: &dyn Fn(&AttemptRef) -> bool, status, failure, evidence| {
                if let Some(view) = views.iter_mut().rfind(|view| is_it(&view.attempt) && view.end.is_none()) {
                    (view.end, view.status, view.failure, view.evidence) =
                        (Some(event.time), status, failure, evidence);
                }
            };
            match event.data {
                EventData::AttemptFailed { attempt, failure, evidence, .. } => {
                    end(&|it| *it == attempt, "failed", Some(failure), evidence)
                }
                EventData::Released { attempt, suspended } => {
                    end(&|it| *it == attempt, if suspended { "suspended" } else { "released" }, None, None)
                }
                EventData::Ended { frame, outcome, .. } => {
                    end(&|it| it.frame == frame, outcome.status(), outcome.failure().cloned(), None)
                }
                EventData::Logged { attempt, lines } => views
                    .iter_mut()
                    .rfind(|view| view.attempt == attempt)
                    .into_iter()
                    .for_each(|view| view.logs.push(lines.clone())),
                EventData::Assigned { attempt, lease_owner, version, .. } if views.len() < limit => {
                    views.push(AttemptView {
                        position,
                        attempt,
                        agent: event.agent,
                        version,
                        worker: lease_owner.worker,
                        start: event.time,
                        end: None,
                        status: "running",
                        failure: None,
                        evidence: None,
                        logs: Vec::new(),
                    })
                }
                _ => {}
            }
            views.len() < limit || views.iter().any(|view| view.end.is_none())
        };
        self.read_events(row, after, take).await?;
        Ok(views)
    }

    /// Up to `limit` of those that began after a position. With a step, they are its own and those of the steps inside it.
    pub async fn calls(&self, row: &TaskRow, step: &str, after: i64, limit: usize) -> Result<Vec<CallView>, Error> {
        #[derive(PartialEq, Eq, Hash)]
        enum Open {
            Model(CallId),
            Tool(FrameId),
        }
        let (mut views, mut open) = (Vec::<CallView>::new(), HashMap::new());
        let is_inside = |name: &str| {
            step.is_empty()
                || name.strip_prefix(step).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '.', '[', '#']))
        };
        let take = |position, event: Event| {
            let (has_room, said) = (views.len() < limit && is_inside(&event.step), event.message.map(|it| it.payload));
            let view = |attempt, model, request| CallView {
                position,
                step: event.step.clone(),
                attempt,
                start: event.time,
                model,
                tool: event.tool.clone(),
                request,
                reply: None,
                failure: None,
            };
            match event.data {
                EventData::CallStarted(call) if has_room => {
                    open.insert(Open::Model(call.id.clone()), views.len());
                    views.push(view(call.attempt.map_or(0, |it| it.number), Some((call, None)), said));
                }
                EventData::CallEnded(call, settlement) => {
                    if let Some(view) = open.remove(&Open::Model(call.id.clone())).map(|place| &mut views[place]) {
                        view.failure = settlement.failure.clone();
                        (view.reply, view.model) =
                            (said.filter(|_| view.failure.is_none()), Some((call, Some(settlement))));
                    }
                }
                EventData::Opened(opening) if has_room && !event.tool.is_empty() && event.agent != AgentCall::PLAN => {
                    let call = opening.child_call.as_deref();
                    if call.is_none_or(|call| call.kind != ChildCallKind::Confirm) {
                        open.insert(Open::Tool(opening.frame), views.len());
                        views.push(view(call.map_or(0, |call| call.claim.attempt), None, opening.input));
                    }
                }
                // A person may have edited the arguments of a tool in code.
                EventData::Decided(frame, _, decision) if decision.approved => {
                    if let Some(&place) = open.get(&Open::Tool(frame)) {
                        views[place].request = decision.value;
                    }
                }
                EventData::Ended { frame, outcome, .. } => {
                    if let Some(view) = open.remove(&Open::Tool(frame)).map(|place| &mut views[place]) {
                        (view.reply, view.failure) = (Outcome::output(&outcome).cloned(), outcome.failure().cloned());
                    }
                }
                _ => {}
            }
            views.len() < limit || !open.is_empty()
        };
        self.read_events(row, after, take).await?;
        Ok(views)
    }
}
