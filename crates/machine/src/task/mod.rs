//! The state machine of one task. It knows nothing of tokio, SQL, clocks or randomness.
//!
//! A task is a tree of *frames*, one for each op of the plan that has been reached. A frame that an agent runs has a
//! *job*, and what the agent asks for meanwhile are its *errands*. Any other frame with children is driven by a *flow*,
//! which looks at how they ended and says what to open next.
//!
//! [`Task::decide`] turns a command into events, and applies each as it goes. [`Task::apply`] alone changes state,
//! and needs neither the plan nor any payload's content, so replaying the log rebuilds a task exactly.

mod apply;
mod approval_gate;
mod attempts;
mod calls;
mod citations;
mod dossier;
mod ending;
mod errands;
mod event;
mod flows;
mod frames;
mod inheritance;
mod lookups;
mod marks;
mod memory;
mod patterns;
mod people;
mod resume;
mod routing;
mod scope;
mod sources;
mod state;
mod summary;
mod turn;

pub use attempts::{Assignment, Report, Terms};
pub use calls::{Admission, CallEnd};
pub use citations::{Citation, Testimony};
pub use dossier::{Dossier, Hop, differences};
pub use errands::{Progress, Request, Wish};
pub use event::*;
pub use lookups::{Cacheable, Contributor, Definition, Sought};
pub use memory::{Change, Entry, Knowledge, Writer};
pub use people::{PendingToolCall, Verdict};
pub use routing::{routed_line, split_line};
pub use state::{Frame, JobState, PROMPT_LINE, Task};
pub use summary::{Needs, Summary};
pub use turn::{Command, Context, Order};

#[cfg(test)]
mod simulation;
