//! Advice on its way out.

use ripieno_machine::advice::{Advice, Finding, FindingKind};

use super::span;
use crate::{proto, query::PlanAdvice};

impl From<PlanAdvice> for proto::AdvisePlanResponse {
    fn from(PlanAdvice { name, version, advice }: PlanAdvice) -> Self {
        let Advice { tasks, spent, findings, notes } = advice;
        let findings = findings.into_iter().map(Into::into).collect();
        Self { plan_name: name.into(), plan_version: version, tasks, spent: Some(spent.into()), findings, notes }
    }
}

impl From<Finding> for proto::Finding {
    fn from(Finding { kind, step, agent, evidence, edit, cost }: Finding) -> Self {
        let kind = match kind {
            FindingKind::UnreadOutput => proto::FindingKind::UnreadOutput,
            FindingKind::RepeatedCalls => proto::FindingKind::RepeatedCalls,
            FindingKind::CircularWork => proto::FindingKind::CircularWork,
            FindingKind::CriticNeverObjects => proto::FindingKind::CriticNeverObjects,
            FindingKind::CriticAlwaysObjects => proto::FindingKind::CriticAlwaysObjects,
            FindingKind::RetriesNeverHelp => proto::FindingKind::RetriesNeverHelp,
            FindingKind::Bottleneck => proto::FindingKind::Bottleneck,
        };
        Self {
            kind: kind.into(),
            step: step.into(),
            agent: agent.into(),
            evidence,
            edit,
            spent: Some(cost.spent.into()),
            time: span(cost.time),
            task_ids: cost.examples.iter().map(ToString::to_string).collect(),
        }
    }
}
