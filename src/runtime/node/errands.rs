//! Attempts' requests for children, and the callers that wait here for those to end.

use ripieno_core::{AttemptId, Fault, FrameId, Name, TaskId};
use ripieno_machine::task::{self, Progress, Request, Wish};
use smol_str::format_smolstr;

use super::Node;
use crate::runtime::command::{Errand, Reply};

pub struct Waiter {
    awaited: Awaited,
    reply: Reply<Errand>,
}

enum Awaited {
    /// The end of an attempt's request, or of the attempt.
    Request { attempt: AttemptId, id: Name },
    /// The end of a tool call, which can outlive the attempt that made it.
    ToolCall(FrameId),
}

impl Node {
    pub(super) fn errand(&mut self, attempt: AttemptId, mut request: Request, reply: Reply<Errand>) {
        if let Wish::Tool { node, .. } = &mut request.wish {
            *node = self.id;
        }
        let id = request.id.clone();
        let decided = self
            .attempt_task(&attempt)
            .map(|task| (task.frames().len(), task[attempt.frame].agent()))
            .and_then(|(frames, agent)| {
                let command = task::Command::Errand { attempt: (&attempt).into(), request };
                self.decide(&attempt.task, command, &format_smolstr!("@agent:{agent}"))?;
                let task = self.attempt_task(&attempt)?;
                Ok(match task.progress((&attempt).into(), &id)? {
                    // Only the request that opened the call is to make it.
                    Progress::Open(frame) if frame.0 as usize >= frames => {
                        task.tool_arguments(frame).map(|arguments| Errand::Call(frame, arguments))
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

    pub(super) fn watch_tool_call(&mut self, task: TaskId, frame: FrameId, reply: Reply<Errand>) {
        let awaited = Awaited::ToolCall(frame);
        match self.waiter_answer(&task, &awaited) {
            Some(answer) => self.reply(reply, answer),
            None => self.waiters.entry(task).or_default().push(Waiter { awaited, reply }),
        }
    }

    /// `None` while what is awaited is open.
    fn waiter_answer(&self, task: &TaskId, awaited: &Awaited) -> Option<Result<Errand, Fault>> {
        match awaited {
            Awaited::Request { attempt, id } => {
                match self.attempt_task(attempt).and_then(|task| task.progress(attempt.into(), id)) {
                    Ok(Progress::Open(_)) => None,
                    Ok(Progress::Confirmed) => Some(Ok(Errand::AskAgain)),
                    Ok(Progress::Done(step, outcome)) => Some(Ok(Errand::Done(step, outcome))),
                    Err(fault) => Some(Err(fault)),
                }
            }
            Awaited::ToolCall(frame) => {
                match self.cache.get(task).and_then(|cached| cached.task.frames().get(frame.0 as usize)) {
                    Some(call) => Some(Ok(Errand::Done(call.step.clone(), Some(call.outcome()?.clone())))),
                    None => Some(Ok(Errand::Done(Name::default(), None))),
                }
            }
        }
    }

    /// The waiters of a task that need wait no longer, with what each is to be told.
    pub(super) fn take_answered(&mut self, id: &TaskId) -> Vec<(Reply<Errand>, Result<Errand, Fault>)> {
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
