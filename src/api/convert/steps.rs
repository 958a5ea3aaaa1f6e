//! Steps on their way out.

use ripieno_machine::task::{Elements, Span, StepStatus, StepView};

use super::{Encoder, span};
use crate::proto::{self, timestamp};

impl Encoder<'_> {
    pub fn step(&self, step: &StepView) -> proto::Step {
        let status = match step.status {
            StepStatus::Queued => proto::StepStatus::Queued,
            StepStatus::Running => proto::StepStatus::Running,
            StepStatus::Waiting => proto::StepStatus::Waiting,
            StepStatus::Succeeded => proto::StepStatus::Succeeded,
            StepStatus::Failed => proto::StepStatus::Failed,
            StepStatus::Skipped => proto::StepStatus::Skipped,
            StepStatus::Cancelled => proto::StepStatus::Cancelled,
        };
        proto::Step {
            step: step.name.to_string(),
            step_id: step.id.0,
            parent_id: step.parent.0,
            status: status.into(),
            dropped: step.is_dropped,
            superseded: step.is_superseded,
            cached: step.is_cached,
            agent: step.agent.to_string(),
            tool: step.tool.to_string(),
            attempts: step.attempts,
            start_time: Some(timestamp(step.start)),
            end_time: step.end.map(timestamp),
            queue_time: span(step.queue_time),
            queue_spans: step.queue_spans.iter().map(Into::into).collect(),
            spent: Some(step.spent.into()),
            elements: step.elements.as_ref().map(Into::into),
            input: step.input.as_ref().map(|input| self.payload(input)),
            output: step.output.as_ref().map(|output| self.payload(output)),
            first_draft: step.first_draft.as_ref().map(|draft| self.payload(draft)),
            error: step.failure.as_ref().map(|failure| self.error(failure, &step.name)),
            unsupported: self.1.strings(self.0, step.unsupported.as_ref()),
            forced_by: step.forced_by.map_or("", Into::into).into(),
            approval: step.question.as_ref().map(|question| self.approval(&step.name, question)),
        }
    }
}

impl From<&Span> for proto::TimeSpan {
    fn from(span: &Span) -> Self {
        Self { start_time: Some(timestamp(span.start)), end_time: span.end.map(timestamp) }
    }
}

impl From<&Elements> for proto::ElementCounts {
    fn from(&Elements { open, succeeded, failed, cancelled, total, .. }: &Elements) -> Self {
        Self { total, open, succeeded, failed, cancelled }
    }
}
