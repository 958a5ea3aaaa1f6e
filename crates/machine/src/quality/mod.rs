//! Figures on how well plans and agents do, worked out from events. It reads nothing itself.

mod history;
mod paired;
mod rating;
mod retention;
mod spending;
mod tally;
mod timeline;

pub use history::{History, HistoryReader};
pub use paired::{Figure, Paired, Verdict};
pub use rating::{Rating, Ratings};
pub use spending::{Spender, Spending, SpendingKey, Spent, SpentOn};
pub use tally::{AgentTally, Counts, Latencies, PlanTally, Tally, TrialTally};
pub use timeline::Interval;
