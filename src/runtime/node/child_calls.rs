//! Attempts' requests for children, and the callers that wait here for those to end.

use ripieno_core::{AttemptId, Error, FrameId, Name, TaskId};
use ripieno_machine::task::{self, CallKind, Progress, Request};
use smol_str::format_smolstr;

use super::Node;
use crate::runtime::command::{ChildCall, Reply};

pub struct Waiter {
    awaited: Awaited,
    reply: Reply<ChildCall>,
}

enum Awaited {
    /// The end of an attempt's request, or of the attempt.
    Request { attempt: AttemptId, id: Name },
    /// The end of a tool call, which can outlive the attempt that made it.
    ToolCall(FrameId),
}

impl Node {
    pub(super) fn child_call(&mut self, attempt: AttemptId, mut request: Request, reply: Reply<ChildCall>) {
        if let CallKind::Tool { node, .. } = &mut request.kind {
            *node = self.id;
        }
        let id = request.id.clone();
        let decided = self
            .attempt_task(&attempt)
            .map(|task| (task.frames().len(), task[attempt.frame].agent()))
            .and_then(|(frames, agent)| {
                let command = task::Command::ChildCall { attempt: (&attempt).into(), request };
                self.decide(&attempt.task, command, &format_smolstr!("@agent:{agent}"))?;
                let task = self.attempt_task(&attempt)?;
                Ok(match task.progress((&attempt).into(), &id)? {
                    // Only the request that opened the call is to make it.
                    Progress::Open(frame) if frame.0 as usize >= frames => {
                        task.tool_arguments(frame).map(|arguments| ChildCall::Call(frame, arguments))
                    }
                    _ => None,
                })
            });
        match decided.transpose() {
            Some(answer) => self.reply(reply, answer),
            None => {
                let waiters = self.waiters.entry(attempt.task.clone()).or_default();
                waiters.push(Waiter { awaited: Awaited::Request { attempt, id }, reply });
            }
        }
    }

    pub(super) fn watch_tool_call(&mut self, task: TaskId, frame: FrameId, reply: Reply<ChildCall>) {
        let awaited = Awaited::ToolCall(frame);
        match self.waiter_answer(&task, &awaited) {
            Some(answer) => self.reply(reply, answer),
            None => self.waiters.entry(task).or_default().push(Waiter { awaited, reply }),
        }
    }

    /// `None` while what is awaited is open.
    fn waiter_answer(&self, task: &TaskId, awaited: &Awaited) -> Option<Result<ChildCall, Error>> {
        match awaited {
            Awaited::Request { attempt, id } => {
                match self.attempt_task(attempt).and_then(|task| task.progress(attempt.into(), id)) {
                    Ok(Progress::Open(_)) => None,
                    Ok(Progress::Confirmed) => Some(Ok(ChildCall::AskAgain)),
                    Ok(Progress::Done(step, outcome)) => Some(Ok(ChildCall::Done(step, outcome))),
                    Err(error) => Some(Err(error)),
                }
            }
            Awaited::ToolCall(frame) => {
                match self.cache.get(task).and_then(|cached| cached.task.frames().get(frame.0 as usize)) {
                    Some(call) => Some(Ok(ChildCall::Done(call.step.clone(), Some(call.outcome()?.clone())))),
                    None => Some(Ok(ChildCall::Done(Name::default(), None))),
                }
            }
        }
    }

    /// The waiters of a task that need wait no longer, with what each is to be told.
    pub(super) fn take_answered(&mut self, id: &TaskId) -> Vec<(Reply<ChildCall>, Result<ChildCall, Error>)> {
        let (mut answered, mut waiting) = (Vec::new(), Vec::new());
        for waiter in self.waiters.remove(id).into_iter().flatten().filter(|waiter| !waiter.reply.is_closed()) {
            match self.waiter_answer(id, &waiter.awaited) {
                Some(answer) => answered.push((waiter.reply, answer)),
                None => waiting.push(waiter),
            }
        }
        self.waiters.extend((!waiting.is_empty()).then(|| (id.clone(), waiting)));
        answered
    }
}
