//! The state machine of one task. It knows nothing of tokio, SQL, clocks or randomness.
//!
//! A task is a tree of *frames*, one for each op of the plan that has been reached. A frame that an agent runs has a
//! *job*, and what the agent asks for meanwhile are its *child calls*, which are kept with all else that
//! it was told in the job's *journal*. Any other frame with children is driven by a *flow*, which looks at how they ended
//! and says what to open next.
//!
//! [`Task::decide`] turns a command into events, and applies each as it goes. [`Task::apply`] alone changes state,
//! and needs neither the plan nor any payload's content, so replaying the log rebuilds a task exactly.

mod answers;
mod apply;
mod approval_gate;
mod approvals;
mod attempts;
mod calls;
mod child_calls;
mod citations;
mod claims;
mod code_tools;
mod conversation;
mod cost;
mod ending;
mod event;
mod flows;
mod frames;
mod history;
mod inbox;
mod inheritance;
mod isolation;
mod journal;
mod lookups;
mod marks;
mod memory;
mod patterns;
mod people;
mod publishing;
mod queues;
mod resume;
mod scope;
mod snapshot;
mod sources;
mod state;
mod summary;
mod suspension;
mod timeouts;
mod tool_calls;
mod turn;
mod view;

pub use attempts::{AgentDefaults, Assignment, Diagnostics, Report};
pub use calls::{Admission, CallEnd};
pub use child_calls::{CallKind, Progress, Request};
pub use citations::{Citation, Citations};
pub use claims::{Claim as CheckedClaim, Findings, Format, Quote, ReaderReport, Support};
pub use code_tools::CodeTool;
pub use conversation::{Handover, History, Legacy, MAX_MESSAGE_BYTES, Names, Place, Start, readings};
pub use cost::Cost;
pub use event::*;
pub use history::{Hop, Lead, TaskHistory, Trace, differences};
pub use inbox::Signal;
pub use isolation::{Isolation, IsolationRequest};
pub use journal::{
    EntryPlace, JournalPlace, Journaled, Match, MemoryQuery, Outstanding, QueryResult, RecordedResult, Replay,
    WriteReplay,
};
pub use lookups::{CacheLookup, Cacheable, Contributor, Definition};
pub use memory::{Change, Knowledge, Known, MemoryVersion, Writer};
pub use people::{PendingToolCall, QuestionId, Verdict};
pub use queues::{LARGE_INPUT_BYTES, Queue};
pub use ripieno_grounding::Span as TextSpan;
pub use state::{Frame, JobState, PROMPT_QUEUE, Task};
pub use summary::{Needs, Summary, Want};
pub use suspension::Idle;
pub use tool_calls::{ToolInvocation, ToolPolicy};
pub use turn::{Command, Context, TaskInput};
pub use view::{CriticalPath, Elements, Span, StepStatus, StepView, Tree};

#[cfg(test)]
mod simulation;
