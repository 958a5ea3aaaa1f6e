//! The one catalogue of what can go wrong, as users see it. `docs/errors.md` describes each code.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::TaskId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Code {
    AgentError,
    AlreadyExists,
    BoundReached,
    BudgetExhausted,
    Cancelled,
    Conflict,
    CursorExpired,
    Diverged,
    Erased,
    ExpressionError,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    InvalidInput,
    InvalidOutput,
    InvalidPlan,
    LimitExceeded,
    NotFound,
    Overloaded,
    Parked,
    PermissionDenied,
    ProviderError,
    Pruned,
    Rejected,
    StaleAttempt,
    Timeout,
    ToolError,
    Unauthenticated,
    Unavailable,
    UnboundedCall,
    Undecided,
    Undelivered,
    WorkerLost,
}

impl Code {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether trying again would only meet the same bound, or the same person.
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Code::BoundReached
                | Code::BudgetExhausted
                | Code::Diverged
                | Code::LimitExceeded
                | Code::Rejected
                | Code::Undecided
        )
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), retry_after: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Error {
    pub fn overloaded(message: impl Into<String>, retry_after: Duration) -> Self {
        Self { retry_after: Some(retry_after), ..Code::Overloaded.error(message) }
    }

    pub fn erased(task: &TaskId) -> Self {
        Code::Erased.error(format!("task {task} was erased: its events are kept, and its content is gone for good"))
    }

    pub fn pruned(task: &TaskId) -> Self {
        Code::Pruned.error(format!("task {task} was pruned, and is gone for good"))
    }

    /// Says where it happened, ahead of what happened.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}
