//! The state machine of one task. It knows nothing of tokio, SQL, clocks or randomness.
//!
//! A task is a tree of *frames*, one for each op of the plan that has been reached. A frame that an agent runs has a
//! *job*. A frame with children is driven by a *flow*, which looks at how they ended and says what to open next.
//!
//! [`Task::decide`] turns a command into events, and applies each as it goes. [`Task::apply`] alone changes state,
//! and needs neither the plan nor any payload's content, so replaying the log rebuilds a task exactly.

mod apply;
mod attempts;
mod calls;
mod event;
mod flows;
mod frames;
mod scope;
mod state;
mod summary;
mod turn;

pub use attempts::{Assignment, Report, Terms};
pub use calls::{Admission, CallEnd};
pub use event::{Call, Envelope, Event, Fact, Failure, Opening, Outcome, SERVER, Settlement, Submission, Try};
pub use state::{Frame, JobState, Task};
pub use summary::{Needs, Summary};
pub use turn::{Command, Context};

#[cfg(test)]
mod simulation;
