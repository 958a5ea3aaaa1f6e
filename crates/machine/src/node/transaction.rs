//! What has been decided since the last commit.

use std::{mem, sync::Arc};

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use ripieno_core::{Digest, Error, Json, Moment, Name, Salt, TaskId};

use super::{Action, Batch, Environment, News, Reply, StoredClock};
use crate::{
    log::Head,
    task::{Event, EventData},
};

/// A batch stops taking on work at either of these, so that none keeps the others waiting long. A unit of effort is
/// about the cost of one event.
const MAX_EFFORT: u64 = 2048;
const MAX_BYTES: usize = 2 << 20;

pub struct Transaction {
    pub now: Moment,
    /// Of the last event that the node knows of, or has decided.
    pub position: i64,
    pub batch: Batch,
    pub actions: Vec<Action>,
    /// The node has not yet run in it.
    pub is_new: bool,
    pub effort: u64,
    bytes: usize,
    is_dispatching: bool,
    touched: IndexSet<TaskId, RandomState>,
    seed: [u8; 32],
    salts: u64,
    environment: Arc<dyn Environment>,
}

impl Transaction {
    pub fn new(position: i64, seed: [u8; 32], environment: Arc<dyn Environment>) -> Self {
        let (now, batch, actions, touched) = Default::default();
        let (effort, bytes, salts, is_new, is_dispatching) = Default::default();
        Self { now, position, batch, actions, is_new, effort, bytes, is_dispatching, touched, seed, salts, environment }
    }

    pub fn begin(&mut self, now: Moment) {
        (self.now, self.is_new, self.is_dispatching) = (now, true, false);
        (self.effort, self.bytes) = (0, 0);
    }

    /// For commands. Once dispatch has begun they wait for the next batch.
    pub fn has_room(&self) -> bool {
        !self.is_dispatching && self.effort < MAX_EFFORT && self.bytes < MAX_BYTES
    }

    /// Dispatch has a share of its own, or a queue of commands that is never empty would starve it.
    pub fn has_room_to_dispatch(&mut self) -> bool {
        if !mem::replace(&mut self.is_dispatching, true) {
            (self.effort, self.bytes) = (0, 0);
        }
        self.effort < MAX_EFFORT && self.bytes < MAX_BYTES
    }

    pub fn flush(&mut self) -> Batch {
        Batch { clock: StoredClock { skew: self.now.skew, steady: self.now.steady() }, ..mem::take(&mut self.batch) }
    }

    /// The task's row and its place in the scheduler are to be brought up to date.
    pub fn touch(&mut self, id: &TaskId) {
        if !self.touched.contains(id) {
            self.touched.insert(id.clone());
        }
    }

    pub fn touched(&self) -> impl Iterator<Item = &TaskId> {
        self.touched.iter()
    }

    pub fn take_touched(&mut self) -> IndexSet<TaskId, RandomState> {
        mem::take(&mut self.touched)
    }

    pub fn new_salt(&mut self) -> Salt {
        self.salts += 1;
        let digest = Digest::of(&[&self.seed, &self.salts.to_be_bytes()]);
        Salt(std::array::from_fn(|place| digest.0[place]))
    }

    /// Even a refusal waits for the commit, as it may rest on something decided in this batch.
    pub fn reply<T: Send + 'static>(&mut self, reply: Reply<T>, result: Result<T, Error>) {
        self.actions.push(Action::Reply(reply.0, result.map(|answer| reply.wrap(answer))));
    }

    pub fn add_content(&mut self, chain: &TaskId, digest: Digest, json: Json) {
        self.count_bytes(json.size());
        self.batch.payloads.insert((chain.clone(), digest), json);
    }

    pub fn count_bytes(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// Gives an event its position, and links it into its chain.
    pub fn link(&mut self, chain: &TaskId, head: &mut Head, owner: &Name, event: &Event) {
        self.position += 1;
        self.effort += 1;
        self.batch.events.push(head.append(chain, owner, event, self.position));
    }

    /// Adds to one of the server's own chains. Returns the event's sequence number.
    pub fn append(&mut self, chain: &TaskId, head: &mut Head, owner: &Name, actor: &Name, draft: Event) -> u64 {
        let mut event = Event { sequence: head.sequence + 1, time: self.now.wall, actor: actor.clone(), ..draft };
        self.link(chain, head, owner, &event);
        if self.batch.chains.insert(chain.clone(), head.clone()).is_none() {
            self.actions.push(Action::Changed(chain.clone(), News::Grew));
        }
        self.batch.spending.add(&event, owner, None);
        self.environment.observe(None, &event);
        for payload in event.payloads() {
            if let Some(json) = payload.body.take() {
                self.add_content(chain, payload.digest, json);
            }
        }
        event.sequence
    }

    /// Logs an administrative act. `admin` is the head of their chain.
    pub fn note(&mut self, admin: &mut Head, kind: &'static str, actor: &Name, detail: serde_json::Value) {
        let draft = Event::draft(kind, EventData::Noted(admin.salt.payload(Json::of(&detail))));
        self.append(&TaskId::ADMIN, admin, &Name::default(), actor, draft);
    }

    /// Adds an action that has no data, unless the batch has it already.
    pub fn signal(&mut self, action: Action) {
        if !self.actions.iter().rev().take(8).any(|other| mem::discriminant(other) == mem::discriminant(&action)) {
            self.actions.push(action);
        }
    }
}
