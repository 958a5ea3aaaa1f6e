//! Figures on how well plans and agents do, worked out from events. It reads nothing itself.

mod history;
mod rating;
mod retention;
mod tally;
mod timeline;

pub use history::{Charge, History};
pub use rating::{Rating, Ratings};
pub use tally::{AgentTally, Counts, Latencies, PlanTally, Tally};
pub use timeline::Interval;
