//! Events and tasks on their way out, with as much of their payloads as is at hand.

use std::{collections::BTreeMap, time::Duration};

use ripieno_core::{Code, Error, Json, Payload, TaskId, Time};
use ripieno_machine::{
    log::{Cursor, Cursors, Record},
    task::{Assignment, Call, Envelope, Event, EventData, Failure, Names, Outcome, Settlement},
};

use super::span;
use crate::{
    proto::{self, timestamp},
    query::{Entry, Page, Previews, TaskView},
    runtime::Live,
};

const PREVIEW_BYTES: usize = 1024;

/// Shows things that belong to one chain.
pub struct Encoder<'a>(pub &'a TaskId, pub &'a Previews);

impl Encoder<'_> {
    pub fn payload(&self, payload: &Payload) -> proto::Payload {
        let text = self.1.text(self.0, payload);
        let (json, preview) = if payload.size <= Previews::WHOLE_BYTES {
            (text, "")
        } else {
            ("", &text[..text.floor_char_boundary(PREVIEW_BYTES)])
        };
        proto::Payload { json: json.into(), preview: preview.into(), ..reference(payload) }
    }

    /// As it reads at `step`, which may lie further out than where it began.
    pub fn error(&self, failure: &Failure, step: &str) -> proto::Error {
        let message = self.1.string(self.0, &failure.message);
        let is_from_inside = failure.step.len() > step.len() && failure.step.starts_with(step);
        let message = if is_from_inside { format!("step {:?} failed: {message}", failure.step) } else { message };
        proto::Error { code: failure.code.as_str().into(), message }
    }

    fn metadata(&self, metadata: &Option<Payload>) -> BTreeMap<String, String> {
        metadata
            .as_ref()
            .and_then(|metadata| serde_json::from_str(self.1.text(self.0, metadata)).ok())
            .unwrap_or_default()
    }

    fn message(&self, envelope: &Envelope, sequence: u64, time: Time, payload: proto::Payload) -> proto::Message {
        let id = |sequence| format!("{}/{sequence}", self.0);
        let seen = envelope.sources.iter().map(|uri| proto::SourceRef { uri: uri.to_string(), text: None });
        let cited = envelope.citations.iter().map(|cited| proto::SourceRef {
            uri: self.1.string(self.0, &cited.uri),
            text: Some(self.payload(&cited.text)),
        });
        proto::Message {
            message_id: id(sequence),
            task_id: self.0.to_string(),
            sender: envelope.sender.to_string(),
            receiver: envelope.receiver.to_string(),
            r#type: envelope.kind.to_string(),
            priority: proto::Priority::from(envelope.priority).into(),
            reply_to: envelope.reply_to.map(id).unwrap_or_default(),
            hop_count: envelope.hop_count,
            retry_count: envelope.retry_count,
            time: Some(timestamp(time)),
            deadline: envelope.deadline.map(timestamp),
            payload: Some(payload),
            metadata: self.metadata(&envelope.metadata),
            source_refs: seen.chain(cited).collect(),
            confidence: proto::Confidence::from(envelope.confidence).into(),
        }
    }

    pub fn assignment(&self, assignment: &Assignment, api_key: String) -> proto::Assignment {
        let Assignment { id, message, .. } = assignment;
        proto::Assignment {
            attempt_id: id.to_string(),
            agent: assignment.agent.to_string(),
            step: assignment.step.to_string(),
            attempt: id.number,
            idempotency_key: assignment.idempotency_key.clone(),
            input_json: message.payload.json().text().into(),
            feedback_json: assignment.feedback.as_ref().map(|feedback| feedback.text().into()).unwrap_or_default(),
            message: Some(self.message(message, assignment.sequence, assignment.time, reference(&message.payload))),
            api_key,
            has_results: assignment.has_results,
            isolated: assignment.is_isolated,
            traceparent: assignment.traceparent.map(|parent| parent.to_string()).unwrap_or_default(),
        }
    }

    pub fn event(&self, record: &Record, event: &Event, cursor: String) -> proto::Event {
        let mut shown = proto::Event {
            task_id: self.0.to_string(),
            sequence: event.sequence,
            cursor,
            time: Some(timestamp(event.time)),
            r#type: event.kind.to_string(),
            actor: event.actor.to_string(),
            step: event.step.to_string(),
            part: event.part.to_string(),
            agent: event.agent.to_string(),
            tool: event.tool.to_string(),
            message: event
                .message
                .as_ref()
                .map(|message| self.message(message, event.sequence, event.time, self.payload(&message.payload))),
            hash: record.hash.to_string(),
            ..Default::default()
        };
        let outcome = |outcome: &Outcome| {
            (
                outcome.last_output().map(|output| self.payload(output)),
                outcome.failure().map(|failure| self.error(failure, &event.step)),
            )
        };
        let number = |call: &Call| call.attempt.map_or(0, |attempt| attempt.number);
        match &event.data {
            EventData::Submitted(submission) => shown.input = Some(self.payload(&submission.input)),
            EventData::Opened(opening) => {
                shown.input = opening.input.as_ref().map(|input| self.payload(input));
                shown.feedback = opening.feedback.as_ref().map(|feedback| self.payload(feedback));
            }
            EventData::Passed(_, ending) => (shown.output, shown.error) = outcome(ending),
            EventData::Ended { outcome: ending, attempt, .. } => {
                ((shown.output, shown.error), shown.attempt) = (outcome(ending), attempt.unwrap_or(0))
            }
            EventData::Assigned { attempt, lease_owner, .. } | EventData::Adopted { attempt, lease_owner } => {
                (shown.attempt, shown.worker_id) = (attempt.number, lease_owner.worker.to_string())
            }
            EventData::AttemptFailed { attempt, failure, retry_at, feedback, evidence, .. } => {
                shown.traceback = evidence.as_ref().map(|evidence| self.payload(&evidence.traceback));
                shown.feedback = feedback.as_ref().map(|feedback| self.payload(feedback));
                (shown.attempt, shown.error, shown.retry_time) =
                    (attempt.number, Some(self.error(failure, &event.step)), retry_at.map(timestamp));
            }
            EventData::Extended { attempt, .. }
            | EventData::Released { attempt, .. }
            | EventData::Answered { attempt, .. }
            | EventData::ResultReused { attempt, .. } => shown.attempt = attempt.number,
            EventData::Logged { attempt, lines } => {
                (shown.attempt, shown.output) = (attempt.number, Some(self.payload(lines)))
            }
            EventData::Recorded(result) => {
                (shown.attempt, shown.text) = (result.attempt.number, self.1.string(self.0, &result.name));
                shown.output = Some(self.payload(&result.value));
            }
            EventData::BudgetRead { attempt, remaining, .. } => {
                (shown.attempt, shown.detail_json) = (attempt.number, Json::of(remaining).text().into())
            }
            EventData::Signalled { name, value, .. } => {
                (shown.text, shown.output) = (name.to_string(), Some(self.payload(value)))
            }
            EventData::JournalDropped(_) | EventData::Abandoned(_) | EventData::SignalTaken(_) => {}
            EventData::Started(_)
            | EventData::Requeued(_)
            | EventData::Reopened(_)
            | EventData::ClockStepped { .. } => {}
            EventData::Joined { claim, .. } => shown.attempt = claim.attempt,
            EventData::Asked(_, question) => shown.approval = Some(self.approval(&event.step, question)),
            EventData::Decided(_, question, decision) => {
                shown.approval = Some(self.approval(&event.step, question));
                shown.output = decision.value.as_ref().map(|value| self.payload(value));
                shown.text = self.1.string(self.0, &decision.comment);
            }
            EventData::Wrote(memo) => {
                shown.attempt = memo.attempt.map_or(0, |attempt| attempt.number);
                shown.memory = Some(self.memory(memo, &event.step, Some(event.time)));
            }
            EventData::Read(memo) | EventData::WriteReused(memo) => {
                shown.attempt = memo.attempt.map_or(0, |attempt| attempt.number);
                shown.memory = Some(proto::MemoryEntry { task_id: String::new(), ..self.memory(memo, "", None) });
            }
            EventData::Queried(result) => {
                shown.attempt = result.attempt.number;
                shown.input = Some(self.payload(&result.request));
            }
            EventData::CallStarted(call) => (shown.attempt, shown.call) = (number(call), Some(model_call(call, None))),
            EventData::CallReused(call) => {
                (shown.attempt, shown.call) = (number(call), Some(model_call(call, Some(&Settlement::default()))))
            }
            EventData::CallEnded(call, settlement) => {
                (shown.attempt, shown.call) = (number(call), Some(model_call(call, Some(settlement))));
                shown.error = settlement.failure.as_ref().map(|failure| self.error(failure, &event.step));
            }
            EventData::ReplyForced { attempt, reason } => {
                (shown.attempt, shown.detail_json) =
                    (attempt.number, serde_json::json!({"reason": reason}).to_string());
            }
            EventData::Noted(detail) => shown.detail_json = self.payload(detail).json,
        }
        if shown.output.is_some() {
            shown.unsupported = self.1.strings(self.0, event.origin.unsupported.as_deref());
        }
        shown
    }

    pub fn task(&self, view: &TaskView) -> proto::Task {
        let (summary, submission) = (&view.row.summary, &view.row.summary.submission);
        let outcome = summary.end.as_ref().map(|(_, outcome)| outcome);
        let status = match outcome {
            None if view.is_waiting => proto::TaskStatus::Waiting,
            None => proto::TaskStatus::Running,
            Some(Outcome::Succeeded(_)) => proto::TaskStatus::Succeeded,
            Some(Outcome::Failed(_)) => proto::TaskStatus::Failed,
            Some(_) => proto::TaskStatus::Cancelled,
        };
        let names = submission.names.as_ref().filter(|_| !view.row.head.is_erased());
        let Names { conversation, user } =
            names.and_then(|names| serde_json::from_str(self.1.text(self.0, names)).ok()).unwrap_or_default();
        proto::Task {
            // A fork has the names of its source, and is no turn.
            conversation: conversation.filter(|_| submission.conversation.is_some()).unwrap_or_default().into(),
            user: user.unwrap_or_default().into(),
            task_id: self.0.to_string(),
            status: status.into(),
            plan_name: submission.plan_name.to_string(),
            plan_version: submission.plan_version,
            owner: submission.owner.to_string(),
            create_time: Some(timestamp(summary.created)),
            end_time: summary.end.as_ref().map(|(time, _)| timestamp(*time)),
            output_json: outcome
                .and_then(|outcome| outcome.output()?.body.as_ref())
                .map(|output| output.text().into())
                .unwrap_or_default(),
            error: match outcome.and_then(Outcome::failure) {
                failure if view.row.head.is_erased() => Some(proto::Error {
                    code: failure.map_or(Code::Erased, |failure| failure.code).as_str().into(),
                    message: Error::erased(self.0).message,
                }),
                failure => failure.map(|failure| self.error(failure, "")),
            },
            erased: view.row.head.is_erased(),
            isolated: submission.isolation.is_some(),
            spent: Some(summary.balance.spent.into()),
            held: Some(summary.balance.held.into()),
            waiting_for: view.waiting_for.clone(),
            awaited_signals: summary.signals.iter().map(ToString::to_string).collect(),
            metadata: self.metadata(&submission.metadata),
            input: Some(self.payload(&submission.input)),
            plan: Some(self.payload(&submission.plan)),
            unsupported: self.1.strings(self.0, summary.unsupported.as_ref()),
        }
    }
}

pub fn events<'a>(page: &'a Page, cursors: &'a Cursors) -> impl Iterator<Item = proto::Event> + use<'a> {
    page.entries.iter().map(|entry| match entry {
        Entry::Live(live) => (&**live).into(),
        Entry::Logged(logged) => {
            let (record, event) = &**logged;
            let cursor = cursors.write(Cursor::at(record.position, record.hash));
            Encoder(&record.chain, &page.previews).event(record, event, cursor)
        }
    })
}

fn reference(payload: &Payload) -> proto::Payload {
    proto::Payload { digest: payload.digest.to_string(), size_bytes: payload.size as i64, ..Default::default() }
}

impl From<&Live> for proto::Event {
    fn from(live: &Live) -> Self {
        Self {
            task_id: live.task.to_string(),
            time: Some(timestamp(live.time)),
            r#type: <&str>::from(live.kind).into(),
            actor: format!("@agent:{}", live.agent),
            step: live.step.to_string(),
            agent: live.agent.to_string(),
            attempt: live.attempt,
            text: live.text.clone(),
            fraction: live.fraction,
            ..Self::default()
        }
    }
}

pub fn model_call(call: &Call, settlement: Option<&Settlement>) -> proto::ModelCall {
    let started = proto::ModelCall {
        call_id: call.id.0.to_string(),
        model: call.model.to_string(),
        provider: call.provider.to_string(),
        hold: Some(call.hold.into()),
        ..Default::default()
    };
    let Some(Settlement { charge, usage, estimated, latency_ms, model_version, .. }) = settlement else {
        return started;
    };
    proto::ModelCall {
        charge: Some((*charge).into()),
        input_tokens: usage.input,
        cached_input_tokens: usage.cache_read,
        output_tokens: usage.output,
        reasoning_tokens: usage.reasoning,
        estimated: *estimated,
        overrun: Some(*charge - call.hold).filter(|overrun| !overrun.is_zero()).map(Into::into),
        latency: span(Duration::from_millis(*latency_ms)),
        model_version: model_version.to_string(),
        ..started
    }
}
