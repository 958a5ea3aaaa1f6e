//! The callers that wait at this node for a child call to end.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ripieno_core::{AttemptId, Error, FrameId, Name, NodeId, Payload, TaskId};

use super::{ChildCallAnswer, Reply, RequestId, decide::task_has_ended, transaction::Transaction};
use crate::task::{Outcome, Progress, Task};

#[derive(Default)]
pub struct Waiters(HashMap<TaskId, BTreeMap<FrameId, Vec<Waiter>>>);

pub struct Waiter {
    pub awaited: Awaited,
    pub reply: Reply<ChildCallAnswer>,
    /// Another node, which is making the tool call that it waits for.
    pub tool_caller: Option<NodeId>,
}

pub enum Awaited {
    /// The end of an attempt's request, or of the attempt.
    Request { attempt: AttemptId, id: Name },
    /// The end of a tool call, which can outlive the attempt that made it.
    ToolCall(FrameId),
}

fn done(step: Name, mut outcome: Option<Outcome>) -> ChildCallAnswer {
    outcome.iter_mut().flat_map(Outcome::payloads).for_each(Payload::pin);
    ChildCallAnswer::Done { step, outcome }
}

impl Awaited {
    fn frame(&self) -> FrameId {
        match self {
            Awaited::Request { attempt, .. } => attempt.frame,
            Awaited::ToolCall(frame) => *frame,
        }
    }

    /// `None` while it is open. Without a task, that has ended.
    fn answer(&self, task: Option<&Task>) -> Option<Result<ChildCallAnswer, Error>> {
        match self {
            Awaited::Request { attempt, id } => {
                match task.ok_or_else(task_has_ended).and_then(|task| task.progress(task.attempt(attempt)?, id)) {
                    Ok(Progress::Open(_)) => None,
                    Ok(Progress::Confirmed) => Some(Ok(ChildCallAnswer::AskAgain)),
                    Ok(Progress::Done(step, outcome)) => {
                        Some(Ok(match task.and_then(|task| task.outstanding(attempt.into(), id)) {
                            Some(outstanding) => ChildCallAnswer::Early(Box::new(done(step, outcome)), outstanding),
                            None => done(step, outcome),
                        }))
                    }
                    Err(error) => Some(Err(error)),
                }
            }
            Awaited::ToolCall(frame) => Some(Ok(match task.and_then(|task| task.frames().get(frame.0 as usize)) {
                Some(call) => done(call.step.clone(), Some(call.outcome()?.clone())),
                None => done(Name::default(), None),
            })),
        }
    }
}

impl Waiters {
    pub fn has(&self, id: &TaskId) -> bool {
        self.0.contains_key(id)
    }

    /// Answers it at once if it need not wait.
    pub fn add(&mut self, id: &TaskId, task: Option<&Task>, waiter: Waiter, transaction: &mut Transaction) {
        match waiter.awaited.answer(task) {
            Some(answer) => transaction.reply(waiter.reply, answer),
            None => self.0.entry(id.clone()).or_default().entry(waiter.awaited.frame()).or_default().push(waiter),
        }
    }

    /// Answers those that need wait no longer: among the waiters on one job or tool call, or without a frame among all.
    pub fn wake(&mut self, id: &TaskId, task: Option<&Task>, frame: Option<FrameId>, transaction: &mut Transaction) {
        self.retain(id, frame, |waiter| {
            waiter.awaited.answer(task).map(|answer| transaction.reply(waiter.reply, answer)).is_none()
        });
    }

    /// Those that wait for a tool call of a node that is gone are to ask again, which makes the call anew.
    pub fn wake_orphans(&mut self, is_gone: impl Fn(NodeId) -> bool, transaction: &mut Transaction) {
        let is_orphan = |waiter: &Waiter| waiter.tool_caller.is_some_and(&is_gone);
        let tasks = self.0.iter().filter(|(_, frames)| frames.values().flatten().any(is_orphan));
        let mut ids: Vec<TaskId> = tasks.map(|(id, _)| id.clone()).collect();
        ids.sort();
        for id in ids {
            self.retain(&id, None, |waiter| {
                is_orphan(waiter).then(|| transaction.reply(waiter.reply, Ok(ChildCallAnswer::AskAgain))).is_none()
            });
        }
    }

    pub fn forget(&mut self, id: &TaskId, requests: &[RequestId]) {
        self.retain(id, None, |waiter| !requests.contains(&waiter.reply.0));
    }

    fn retain(&mut self, id: &TaskId, frame: Option<FrameId>, mut keep: impl FnMut(&Waiter) -> bool) {
        let Some(frames) = self.0.get_mut(id) else { return };
        let range = frame.unwrap_or(FrameId::ROOT)..=frame.unwrap_or(FrameId(u32::MAX));
        let is_emptied = |_: &FrameId, waiters: &mut Vec<Waiter>| {
            waiters.retain(&mut keep);
            waiters.is_empty()
        };
        frames.extract_if(range, is_emptied).for_each(drop);
        if frames.is_empty() {
            self.0.remove(id);
        }
    }
}
