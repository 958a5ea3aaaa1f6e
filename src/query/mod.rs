//! Answers from the store. They are read beside the writer, so reading never holds up writing.

mod advice;
mod attempts;
mod audit;
mod cursors;
mod expiry;
mod histories;
mod memory;
mod previews;
mod replay;
mod reply;
mod rosters;
mod scan;
mod stats;
mod tasks;
mod watch;

pub use advice::PlanAdvice;
pub use attempts::{AttemptView, CallView};
pub use previews::Previews;
pub use replay::Replayed;
pub use reply::{ReplyChange, TokenCounts};
pub use rosters::{AgentView, BudgetView};
pub use stats::{Stats, StatsQuery};
pub use tasks::TaskView;
pub use watch::{Entry, Filter, Page};
