//! What a node asks its runtime to do, once the batch that it rests on is committed.

use std::sync::Arc;

use ripieno_core::{AttemptId, Error, Name, NodeId, TaskId};
use ripieno_plan::Schema;

use super::{Evaluation, LoadedTask, RequestId, Response};
use crate::{
    rows::TaskRow,
    task::{Assignment, Idle},
};

pub enum Action {
    Reply(RequestId, Result<Response, Error>),
    /// For the worker's stream that has this serial number.
    Deliver(u64, Delivery),
    /// That stream has been replaced, or its worker is gone.
    Close(u64),
    Changed(TaskId, News),
    /// Calls that wait for a budget or a rate should ask again.
    FundsReleased,
    ApprovalAsked,
    PlanStored,
    /// Run it off the writer, store its content, and hand it back as [`super::Input::Evaluated`].
    Evaluate(Box<Evaluation>),
    /// Save a snapshot of it, and hand it back as [`super::Input::Loaded`].
    Snapshot(Box<LoadedTask>),
    /// It is large enough that freeing it would hold up the writer.
    Discard(Box<LoadedTask>),
    /// These two are for the operator's log.
    TaskSetAside(TaskId, Error),
    NodeLost(NodeId),
}

/// The latest that is known of a chain.
#[derive(Clone)]
pub enum News {
    /// It has new events, and is not a task that has ended.
    Grew,
    Ended(Arc<TaskRow>),
    /// The node was cut off for a while, or the task was erased or pruned.
    Unknown,
}

impl News {
    pub fn of(row: &TaskRow) -> Self {
        if row.summary.end.is_some() { News::Ended(Arc::new(row.clone())) } else { News::Grew }
    }
}

#[derive(Default)]
pub struct ToWorker {
    /// Their content may have to be fetched.
    pub assignments: Vec<Assignment>,
    /// Each with its reason.
    pub cancellations: Vec<(AttemptId, String)>,
    /// Each says whether the result was stale.
    pub acknowledgements: Vec<(AttemptId, bool)>,
    pub drained: bool,
    pub offers: Vec<SuspensionOffer>,
}

pub struct SuspensionOffer {
    pub attempt: AttemptId,
    pub idle: Idle,
}

/// What one commit has for one worker.
#[derive(Default)]
pub struct Delivery {
    pub frame: ToWorker,
    /// The attempts that are the worker's from now on.
    pub granted: Vec<(AttemptId, Grant)>,
}

pub struct Grant {
    pub agent: Name,
    pub step: Name,
    pub owner: Name,
    /// For the output: the step's own, and that of an agent of the plan.
    pub step_schema: Option<Arc<Schema>>,
    pub declared_schema: Option<Arc<Schema>>,
    pub position: i64,
    /// How much of its log has come on this stream.
    pub log_bytes: usize,
    /// How much text it has streamed. `None` if it began on another stream, so that this is not known.
    pub streamed_bytes: Option<usize>,
}
