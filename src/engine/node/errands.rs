//! Attempts' requests for children, and the callers that wait here for those to end.

use smol_str::format_smolstr;

use super::Node;
use crate::{
    engine::command::{Errand, Reply},
    task::{self, Progress, Request, Wish},
    types::{AttemptId, Fault, Name, TaskId},
};

pub struct Waiter {
    attempt: AttemptId,
    request: Name,
    reply: Reply<Errand>,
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
            None => self.waiters.entry(attempt.task.clone()).or_default().push(Waiter { attempt, request: id, reply }),
        }
    }

    /// The waiters of a task that need wait no longer, with what each is to be told.
    pub(super) fn take_answered(&mut self, id: &TaskId) -> Vec<(Reply<Errand>, Result<Errand, Fault>)> {
        let (mut answered, mut waiting) = (Vec::new(), Vec::new());
        for waiter in self.waiters.remove(id).into_iter().flatten().filter(|waiter| !waiter.reply.is_closed()) {
            match self
                .attempt_task(&waiter.attempt)
                .and_then(|task| task.progress((&waiter.attempt).into(), &waiter.request))
            {
                Ok(Progress::Open(_)) => waiting.push(waiter),
                Ok(Progress::Confirmed) => answered.push((waiter.reply, Ok(Errand::AskAgain))),
                Ok(Progress::Done(step, outcome)) => answered.push((waiter.reply, Ok(Errand::Done(step, outcome)))),
                Err(fault) => answered.push((waiter.reply, Err(fault))),
            }
        }
        self.waiters.extend((!waiting.is_empty()).then(|| (id.clone(), waiting)));
        answered
    }
}
