//! Approvals, memory and the ends of child calls on their way out.

use ripieno_core::{Layer, TaskId, Time};
use ripieno_machine::task::{MemoryEntry, Outcome, Question};
use ripieno_plan::About;

use super::Encoder;
use crate::{
    proto::{self, timestamp},
    query::Previews,
};

impl Encoder<'_> {
    pub fn approval(&self, step: &str, question: &Question) -> proto::Approval {
        let kind = match question.about {
            About::Step => proto::ApprovalKind::Step,
            About::Failure => proto::ApprovalKind::Failure,
            About::Tool => proto::ApprovalKind::Tool,
            About::Question => proto::ApprovalKind::Question,
            About::Handler => proto::ApprovalKind::Handler,
        };
        proto::Approval {
            approval_id: question.approval_id(self.0),
            task_id: self.0.to_string(),
            step: step.into(),
            kind: kind.into(),
            question: self.1.string(self.0, &question.text),
            content: question.content.as_ref().map(|content| self.payload(content)),
            schema: question.schema.as_ref().map(|schema| self.payload(schema)),
            time: Some(timestamp(question.time)),
            deadline: question.deadline.map(timestamp),
            unsupported: self.1.strings(self.0, question.unsupported.as_ref()),
        }
    }

    pub fn memory(&self, memo: &MemoryEntry, step: &str, time: Option<Time>) -> proto::MemoryEntry {
        let layer = match memo.layer {
            Layer::Working => proto::MemoryLayer::Working,
            Layer::Project => proto::MemoryLayer::Project,
            Layer::Knowledge => proto::MemoryLayer::Knowledge,
            Layer::Conversation => proto::MemoryLayer::Conversation,
            Layer::Private => proto::MemoryLayer::Private,
        };
        proto::MemoryEntry {
            layer: layer.into(),
            space: memo.space.to_string(),
            key: memo.key.to_string(),
            version: memo.version,
            value: memo.value.as_ref().map(|value| self.payload(value)),
            writer: memo.writer.to_string(),
            task_id: self.0.to_string(),
            step: step.into(),
            time: time.map(timestamp),
            expire_time: memo.expires.map(timestamp),
        }
    }
}

/// A child's output or error. Its payloads carry their content.
pub fn child_call(task: &TaskId, step: &str, outcome: Option<&Outcome>) -> (String, Option<proto::Error>) {
    let output = outcome.and_then(Outcome::output).map(|output| output.json().text().into());
    let error =
        outcome.and_then(Outcome::failure).map(|failure| Encoder(task, &Previews::default()).error(failure, step));
    (output.unwrap_or_default(), error)
}
