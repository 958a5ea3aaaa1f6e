//! Putting a task's new events into the batch, with all that follows from them for the node and the other tables.

use ripieno_core::TaskId;

use super::{Action, LoadedTask, News, Node, step_cache};
use crate::{
    rows::ApprovalRow,
    task::{Event, EventData},
};

impl Node {
    pub(super) fn record(&mut self, id: &TaskId, events: Vec<Event>) {
        self.transaction.touch(id);
        let Some(loaded) = self.tasks.get_mut(id) else { return };
        if loaded.created == 0 {
            loaded.created = self.transaction.position + 1;
        }
        let first = loaded.first.take().map(|first| *first);
        for (digest, json) in loaded.contents.take_unwritten() {
            self.transaction.add_content(id, digest, json);
        }
        for mut event in first.into_iter().chain(events) {
            let Some(LoadedTask { task, head, contents, .. }) = self.tasks.get_mut(id) else { return };
            self.transaction.link(id, head, &task.submission.owner, &event);
            self.transaction.batch.spending.add(&event, &task.submission.owner, Some(&task.submission));
            // The task has taken over the content of all but messages.
            if event.message.is_some() {
                for payload in event.payloads() {
                    if let Some(json) = payload.body.clone().filter(|_| contents.resident(&payload.digest).is_none()) {
                        self.transaction.add_content(id, payload.digest, json);
                    }
                }
            }
            self.follow(id, &event);
            self.follow_queue(id, &event);
        }
    }

    fn follow(&mut self, id: &TaskId, event: &Event) {
        let Self { tasks, tables, workers, waiters, transaction, config, .. } = self;
        let Some(LoadedTask { task, .. }) = tasks.get(id) else { return };
        config.environment.observe(Some(task), event);
        tables.note_knowledge_read(task, event, transaction);
        // Whatever an attempt does beside a wait puts off its suspension.
        if let Some(attempt) = event.data.acting().filter(|attempt| task[attempt.frame].is_blocked()) {
            workers.follow(task, attempt.frame);
        }
        match &event.data {
            EventData::Assigned { lease_owner, attempt, .. } => {
                if let Some(mut assignment) = task.assignment(event) {
                    assignment.traceparent = config.environment.traceparent(task, *attempt).or(assignment.traceparent);
                    workers.grant(lease_owner, task, *attempt, transaction.position, false);
                    workers.tell(lease_owner, |next| next.frame.assignments.push(assignment));
                }
            }
            EventData::AttemptFailed { attempt, failure, .. } => {
                workers.revoke(id, attempt.frame, failure.code.as_str());
                waiters.wake(id, Some(task), Some(attempt.frame), transaction);
            }
            EventData::Released { attempt, .. } => {
                workers.revoke(id, attempt.frame, "it was released");
                waiters.wake(id, Some(task), Some(attempt.frame), transaction);
                // Its caller may now have nothing to do but wait.
                task[attempt.frame].parent.into_iter().for_each(|caller| workers.follow(task, caller));
            }
            EventData::Answered { attempt, .. } => {
                workers.revoke(id, attempt.frame, "it has given its output");
                waiters.wake(id, Some(task), Some(attempt.frame), transaction);
            }
            EventData::Requeued(frame) => {
                task[*frame].parent.into_iter().for_each(|caller| workers.follow(task, caller))
            }
            EventData::Opened(opening) if opening.child_call.is_some() => workers.follow(task, opening.parent),
            EventData::Joined { frame, .. } => {
                task[*frame].parent.into_iter().for_each(|job| workers.follow(task, job))
            }
            EventData::Asked(frame, question) => {
                let (owner, step, mut question) =
                    (task.submission.owner.clone(), event.step.clone(), (**question).clone());
                question.payloads().into_iter().for_each(|payload| *payload = payload.reference());
                let key = (id.clone(), question.sequence);
                let row = ApprovalRow { position: transaction.position, task: id.clone(), owner, step, question };
                transaction.batch.approvals.insert(key, Some(row));
                transaction.signal(Action::ApprovalAsked);
                if let Some(caller) = task[*frame].parent.filter(|_| task[*frame].job.is_some()) {
                    workers.follow(task, caller);
                }
            }
            // A job goes on after its question, where any other frame ends.
            EventData::Decided(frame, question, _) if task[*frame].job.is_some() => {
                transaction.batch.approvals.insert((id.clone(), question.sequence), None);
                task[*frame].parent.into_iter().for_each(|caller| workers.follow(task, caller));
            }
            EventData::Wrote(entry) => tables.write_for_task(task, entry, event, transaction),
            EventData::Ended { frame, outcome, .. } => {
                let ended = &task[*frame];
                workers.revoke(id, *frame, outcome.status());
                waiters.wake(id, Some(task), Some(*frame), transaction);
                if let Some(job) = ended.child_call().and(ended.parent) {
                    workers.follow(task, job);
                    waiters.wake(id, Some(task), Some(job), transaction);
                }
                if let Some(question) = ended.question() {
                    transaction.batch.approvals.insert((id.clone(), question.sequence), None);
                }
                if let Some(cacheable) = task.cacheable(*frame) {
                    step_cache::keep(id, cacheable, &config.secret, transaction);
                }
            }
            EventData::Submitted(_)
            | EventData::Started(_)
            | EventData::Opened(_)
            | EventData::Passed(..)
            | EventData::Reopened(_)
            | EventData::Adopted { .. }
            | EventData::Extended { .. }
            | EventData::ReplyForced { .. }
            | EventData::ClockStepped { .. }
            | EventData::Logged { .. }
            | EventData::Recorded(_)
            | EventData::ResultReused { .. }
            | EventData::BudgetRead { .. }
            | EventData::JournalDropped(_)
            | EventData::Abandoned(_)
            | EventData::Signalled { .. }
            | EventData::SignalTaken(_)
            | EventData::WriteReused(_)
            | EventData::Decided(..)
            | EventData::Read(_)
            | EventData::Queried(_)
            | EventData::CallStarted(_)
            | EventData::CallEnded(..)
            | EventData::CallReused(_)
            | EventData::Noted(_) => {}
        }
    }

    /// Brings the task's row and its place in the scheduler up to date.
    pub(super) fn seal(&mut self, id: &TaskId) {
        let now = self.transaction.now.steady();
        self.tasks.touch(id, now);
        let Some(loaded) = self.tasks.get_mut(id).filter(|loaded| loaded.first.is_none()) else { return };
        let row = loaded.row();
        self.scheduler.set(id, &row.summary.needs, now);
        let has_grown = std::mem::replace(&mut loaded.row_position, row.head.position) < row.head.position;
        // Work that was left over may come to nothing, and so end without an event.
        let was_unfinished = std::mem::replace(&mut loaded.is_unfinished, row.summary.needs.unfinished);
        if has_grown {
            self.transaction.actions.push(Action::Changed(id.clone(), News::of(&row)));
        }
        if has_grown || was_unfinished != loaded.is_unfinished {
            self.transaction.batch.tasks.insert(id.clone(), row);
        }
    }
}
