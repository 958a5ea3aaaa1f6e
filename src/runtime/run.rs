//! What the writer and the background work of one run of the node share. Nothing of it outlives a failed commit.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use ripieno_core::{ContentSource, Digest, Error, Json, NodeId, TaskId, TraceParent};
use ripieno_machine::{
    node::{Environment, Input},
    task::{AttemptRef, Event, Task},
};
use tokio::{runtime::Handle, task::block_in_place};

use super::{Engine, requests::Message};
use crate::{
    store::{Driver, Encoder},
    telemetry::Observations,
};

pub struct Run {
    pub id: NodeId,
    pub engine: Engine,
    pub encoder: Arc<Encoder>,
    /// Of the transaction that is under way.
    pub observations: Mutex<Observations>,
}

impl Run {
    pub fn new(engine: Engine) -> Arc<Self> {
        let id = NodeId(rand::random_range(1..1 << 53));
        Arc::new(Self { id, engine, encoder: Arc::default(), observations: Mutex::default() })
    }

    /// The writer drops it if this run is over.
    pub fn hand_back(&self, input: Input) {
        _ = self.engine.messages.send(Message::Done(self.id, input));
    }
}

impl Environment for Run {
    fn content_source(&self, task: &TaskId) -> Box<dyn ContentSource> {
        self.engine.content_source(task)
    }

    fn observe(&self, task: Option<&Task>, event: &Event) {
        self.engine.telemetry.observe(task, event, &mut self.observations.lock());
    }

    fn traceparent(&self, task: &Task, attempt: AttemptRef) -> Option<TraceParent> {
        self.engine.telemetry.traceparent(task, attempt)
    }
}

struct StoredContent {
    store: Arc<dyn Driver>,
    task: TaskId,
    runtime: Handle,
}

impl Engine {
    pub(super) fn content_source(&self, task: &TaskId) -> Box<dyn ContentSource> {
        Box::new(StoredContent { store: self.store.clone(), task: task.clone(), runtime: Handle::current() })
    }
}

impl ContentSource for StoredContent {
    fn fetch(&self, digests: &[Digest]) -> Result<HashMap<Digest, Json>, Error> {
        let keys = digests.iter().map(|digest| (self.task.clone(), *digest)).collect();
        let found = block_in_place(|| self.runtime.block_on(self.store.contents(&keys)))?;
        Ok(found.into_iter().map(|((_, digest), json)| (digest, json)).collect())
    }
}
