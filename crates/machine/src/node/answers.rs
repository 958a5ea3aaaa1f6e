//! While a turn waits on a question, the next message of its conversation is the answer, and starts no task.

use ripieno_core::{Code, Digest, Error, Salt, TaskId};

use super::{Blocked, Command, Node, Reply, Submit, Submitted, decide::task_has_ended};
use crate::{
    rows::{Answered, TaskRow},
    task::{self, Verdict},
};

/// A message is sent again soon or never, so only the latest answers are remembered.
const MAX_ANSWERED: usize = 64;

/// What a message that starts no task is to its conversation.
enum Answering {
    /// It is to answer this turn's question.
    Open(TaskId),
    /// It has come before, and answered this turn.
    Repeated(Box<Result<TaskRow, Error>>),
}

/// Tells a message that is sent again from another one with its id.
fn digest(submit: &Submit, salt: &Salt) -> Digest {
    let said = salt.digest(&submit.input.input.canonical());
    let user = submit.input.names.user.as_deref().unwrap_or_default();
    Digest::of(&[&said.0, submit.program.plan.name.as_bytes(), b"/", user.as_bytes()])
}

impl Node {
    fn answering(&mut self, message: &TaskId, submit: &Submit) -> Result<Option<Answering>, Blocked> {
        let [Some(conversation), user] = self.subjects_of(submit)? else { return Ok(None) };
        let queue = self.queue_of(&conversation)?;
        if let Some(earlier) = queue.answered.iter().find(|earlier| earlier.message == *message) {
            let turn = self.current_row(&earlier.turn)?.ok_or_else(|| Error::erased(&earlier.turn));
            let turn = turn.and_then(|turn| {
                if earlier.digest == digest(submit, &turn.head.salt) {
                    return Ok(turn);
                }
                Err(Code::AlreadyExists.error(format!(
                    "message {message} has already answered a question, with another input, plan or user; \
                     choose another id"
                )))
            });
            return Ok(Some(Answering::Repeated(Box::new(turn))));
        }
        let Some(turn) = queue.tasks.first().map(|id| self.current_row(id)).transpose()?.flatten() else {
            return Ok(None);
        };
        // A token must not answer for another plan or user, and a user's words must be erased with them.
        let asker = &turn.summary.submission;
        let is_for_it = asker.plan_name == submit.program.plan.name
            && (asker.plan_version > 0) == (submit.version > 0)
            && asker.user == user.map(|user| user.handle);
        Ok((turn.summary.has_question && is_for_it).then_some(Answering::Open(turn.id)))
    }

    /// False if the message is no answer, and so is to start a task.
    pub(super) fn pass_on_answer(
        &mut self,
        message: &TaskId,
        submit: &Submit,
        reply: Reply<Submitted>,
    ) -> Result<bool, Blocked> {
        match self.answering(message, submit)? {
            None => return Ok(false),
            Some(Answering::Repeated(turn)) => self.reply(reply, turn.map(|task| Submitted { task, created: false })),
            // Only a command in the turn's own mailbox can wait for it to be loaded.
            Some(Answering::Open(turn)) => {
                let (message, submit) = (message.clone(), Box::new(submit.clone()));
                self.mailboxes.post(turn, Command::AnswerWith { message, submit, reply });
            }
        }
        Ok(true)
    }

    pub(super) fn answer_with(
        &mut self,
        turn: &TaskId,
        message: &TaskId,
        submit: &Submit,
        reply: Reply<Submitted>,
    ) -> Result<(), Blocked> {
        self.load(turn, false)?;
        let is_open = matches!(self.answering(message, submit)?, Some(Answering::Open(asker)) if asker == *turn);
        let task = self.tasks.get(turn).map(|loaded| &loaded.task).filter(|_| is_open);
        let asker = task.and_then(|task| Some((task.submission.conversation.clone()?, task.salt)));
        let [conversation, _] = self.subjects_of(submit)?;
        let Some((conversation, (queue, salt))) = conversation.zip(asker) else {
            // Another message came first, so this one starts again.
            self.mailboxes.post(message.clone(), Command::Submit { submit: Box::new(submit.clone()), reply });
            return Ok(());
        };
        let mut row = self.queue_row(&queue)?;
        let mut result = Err(Code::InvalidArgument.error("the message holds no answer"));
        for (index, value) in task::readings(&submit.input.input).into_iter().enumerate() {
            let tried = self.decide_here(turn, task::Command::Decide(Verdict::answer(value, None)), &submit.actor);
            if index == 0 || tried.is_ok() {
                result = tried;
            }
            if result.is_ok() {
                row.answered.drain(..row.answered.len().saturating_sub(MAX_ANSWERED - 1));
                row.answered.push(Answered {
                    message: message.clone(),
                    turn: turn.clone(),
                    digest: digest(submit, &salt),
                });
                self.put_queue(&queue, row);
                self.put_subject(conversation);
                self.transaction.batch.answers.push((message.clone(), turn.clone()));
                break;
            }
        }
        let row = result.and_then(|()| Ok(self.tasks.get(turn).ok_or_else(task_has_ended)?.row()));
        self.reply(reply, row.map(|task| Submitted { task, created: false }));
        Ok(())
    }
}
