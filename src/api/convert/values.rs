//! Small values on their way out.

use std::time::Duration;

use ripieno_core::{Amount, Limit, Priority};
use ripieno_machine::{
    ledger::Period,
    plans::{PlanRow, PlanState, PlanVersions},
    rows::{KeyRow, Role},
    task::{CheckedClaim, Confidence, Hop, Quote, Support, TextSpan},
};

use crate::proto::{self, timestamp};

pub fn span(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}

impl From<Amount> for proto::Amount {
    fn from(amount: Amount) -> Self {
        Self { tokens: amount.tokens, nano_usd: amount.nano_usd.0, calls: amount.calls }
    }
}

impl From<Limit> for proto::Limit {
    fn from(limit: Limit) -> Self {
        Self { tokens: limit.tokens, nano_usd: limit.nano_usd.map(|usd| usd.0), calls: limit.calls }
    }
}

impl From<Priority> for proto::Priority {
    fn from(priority: Priority) -> Self {
        match priority {
            Priority::Low => Self::Low,
            Priority::Normal => Self::Normal,
            Priority::High => Self::High,
        }
    }
}

impl From<Period> for proto::Period {
    fn from(period: Period) -> Self {
        match period {
            Period::Hour => Self::Hour,
            Period::Day => Self::Day,
            Period::Month => Self::Month,
            Period::Ever => Self::Unspecified,
        }
    }
}

impl From<Role> for proto::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Admin => Self::Admin,
            Role::Client => Self::Client,
            Role::Worker => Self::Worker,
            Role::Approver => Self::Approver,
            Role::Viewer => Self::Viewer,
        }
    }
}

impl proto::Plan {
    pub fn of(row: PlanRow, versions: &PlanVersions) -> Self {
        let status = match row.state {
            PlanState::Released if row.version < versions.current.version => proto::PlanStatus::Replaced,
            PlanState::Released => proto::PlanStatus::Current,
            PlanState::Trial(_) => proto::PlanStatus::Trial,
            PlanState::RolledBack => proto::PlanStatus::RolledBack,
        };
        Self {
            name: row.name.into(),
            version: row.version,
            description: row.description,
            text: row.text,
            create_time: Some(timestamp(row.created)),
            status: status.into(),
            share: versions.share_of(row.version),
            trial_version: versions.trial().map_or(0, |(trial, _)| trial.version),
        }
    }
}

/// The current version.
impl From<PlanVersions> for proto::Plan {
    fn from(versions: PlanVersions) -> Self {
        Self::of(versions.current.clone(), &versions)
    }
}

impl From<KeyRow> for proto::Key {
    fn from(row: KeyRow) -> Self {
        Self {
            name: row.name.into(),
            role: proto::Role::from(row.role).into(),
            agents: row.agents.into_iter().map(Into::into).collect(),
            create_time: Some(timestamp(row.created)),
            expire_time: row.expires.map(timestamp),
            revoke_time: row.revoked.map(timestamp),
        }
    }
}

impl From<Option<Confidence>> for proto::Confidence {
    fn from(confidence: Option<Confidence>) -> Self {
        match confidence {
            None => Self::Unspecified,
            Some(Confidence::Quoted) => Self::Quoted,
            Some(Confidence::Inferred) => Self::Inferred,
            Some(Confidence::Unsupported) => Self::Unsupported,
        }
    }
}

impl From<Hop> for proto::Hop {
    fn from(hop: Hop) -> Self {
        Self {
            uri: hop.uri,
            sources: hop.sources,
            origin: hop.is_origin,
            excerpt: hop.excerpt,
            author: hop.author.into(),
            version: hop.version.into(),
            tool: hop.tool.into(),
            models: hop.models.into_iter().map(Into::into).collect(),
            spent: hop.spent.map(Into::into),
            confidence: proto::Confidence::from(hop.confidence).into(),
            unsupported: hop.unsupported,
            document: hop.document,
            task_id: hop.task.map(|task| task.to_string()).unwrap_or_default(),
            unverified: hop.is_unverified,
        }
    }
}

impl From<TextSpan> for proto::TextSpan {
    fn from(TextSpan { text, pointer, range }: TextSpan) -> Self {
        Self { text, pointer, start: range.start as u32, end: range.end as u32 }
    }
}

impl From<&CheckedClaim> for proto::Claim {
    fn from(claim: &CheckedClaim) -> Self {
        let verdict = match claim.verdict {
            Support::Supported => proto::ClaimVerdict::Supported,
            Support::Unsupported => proto::ClaimVerdict::Unsupported,
            Support::Unchecked => proto::ClaimVerdict::Unchecked,
            Support::Cited => proto::ClaimVerdict::Cited,
        };
        let Quote { text: passage, source, document, .. } = claim.quote().cloned().unwrap_or_default();
        Self { span: Some(claim.span().into()), verdict: verdict.into(), passage, source, document }
    }
}
