//! A job's journal: all that its attempts have asked for and been told, from which each later attempt is answered.
//!
//! An entry is found by its scope, by its name or else its request, and by how many like it came before it. Its place
//! among the other entries does not matter, so concurrent requests replay in any order. Like the rest of a task's
//! state, a journal changes only in `apply`.

mod apply;
mod divergence;
mod memory;
mod order;
mod place;
mod queries;
mod results;
mod rewind;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    time::Duration,
};

pub use results::RecordedResult;
use ripieno_core::{CallId, Code, Digest, FrameId, Layer, Limit, Name, Payload, Time};
use serde::{Deserialize, Serialize};

pub use self::{
    divergence::Replay,
    memory::{Journaled, WriteReplay},
    order::Outstanding,
    place::{EntryPlace, JournalPlace},
    queries::{Match, MemoryQuery, QueryResult},
};
use super::{MemoryEntry, Settlement, Version};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    /// By [`EntryPlace::scope`], so the scopes inside one follow it.
    scopes: BTreeMap<Name, Scope>,
    /// The model calls in flight, each with the entry that its reply will be.
    calls: HashMap<CallId, OpenCall>,
    /// What `order.rs` waits for the running attempt to ask for, by [`Entry::asked`].
    overlapping: BTreeMap<u64, Duration>,
    /// Replies to attempts before this one come too late, as the journal was rewound.
    trusted_from: u32,
    /// The last durable entry at the time of the handler's last error.
    failed_after: Option<u64>,
    /// A reply was not stored, so a later attempt cannot retrace this one.
    pub has_gaps: bool,
    pub has_results: bool,
    pub current: Current,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Scope {
    entries: HashMap<Occurrence, Entry>,
    /// The effects that the running attempt has yet to ask for, by [`Entry::sequence`].
    unclaimed: BTreeMap<u64, Occurrence>,
    /// The running attempt's.
    counters: HashMap<Digest, Counter>,
}

/// An entry within its scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Occurrence {
    /// Of its kind, and its name or else its request.
    pub digest: Digest,
    pub nth: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryId {
    pub scope: Name,
    pub occurrence: Occurrence,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Of the event that made it.
    sequence: u64,
    /// How far into its attempt that was.
    offset: Duration,
    /// How long its answer took.
    took: Duration,
    /// What led to it has been dropped, so a later attempt need not ask for it.
    pub is_optional: bool,
    pub record: Record,
}

/// Its payloads are references, which no decision reads.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    Child(ChildRecord),
    Reply {
        reply: Payload,
        started: u64,
    },
    /// The provider refused a model call, or failed. Only a later attempt is told.
    Refusal {
        message: Payload,
        status: Option<u16>,
        attempt: u32,
    },
    Result {
        value: Payload,
        failed: bool,
    },
    Budget(Limit),
    Read(Box<MemoryEntry>),
    Matches(Vec<Match>),
    /// Unless something `is_built_on` it, it stands only while it is the key's newest version.
    Write {
        version: i64,
        is_built_on: bool,
    },
    /// `base` is the read that it began with.
    Update {
        version: i64,
        base: Box<MemoryEntry>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ChildRecord {
    pub frame: FrameId,
    /// A wait for a signal or a time is none.
    pub is_effect: bool,
    /// The sequence number at which it answered the handler. A message that nobody waits for does so at once.
    pub ended: Option<u64>,
    /// It failed, and the next attempt is to try it again rather than be told of the failure.
    pub is_due: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct OpenCall {
    entry: EntryId,
    attempt: u32,
    started: u64,
    time: Time,
}

/// Hands out the lowest number that is not in use.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Counter {
    next: u32,
    returned: BTreeSet<u32>,
}

/// What the running attempt has asked.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Current {
    /// By the ids of their requests.
    pub child_calls: HashMap<Name, EntryId>,
    /// The open children that it waits for.
    pub awaited: BTreeSet<FrameId>,
    pub writes: HashMap<Name, i64>,
    pub reads: BTreeSet<Version>,
    /// What it last read of each key, which it may cite.
    pub values: HashMap<(Layer, Name), (Version, Payload)>,
    /// All the knowledge that it or an earlier attempt was given, as a recorded tool call does not read it again. A
    /// search gives several passages of one version.
    pub knowledge: BTreeMap<(Version, Digest), Payload>,
    /// The last read of each key that it is updating.
    pub bases: HashMap<(Layer, Name), MemoryEntry>,
    /// How many of its model calls are in flight.
    pub calls: u32,
    /// The sequence number of the last thing that it asked for or was told.
    pub activity: u64,
    /// The sequence number at which its worker last came back on a new connection.
    adopted: u64,
    /// When it last asked for something that was recorded.
    replayed: Time,
}

/// When something happens to a journal.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub sequence: u64,
    pub time: Time,
    /// When the job's last attempt began.
    pub assigned: Time,
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.scopes.values().all(|scope| scope.entries.is_empty())
    }

    /// The entry that a request stands for. `request` is a digest of its kind and its content.
    pub fn locate(journal: Option<&Self>, place: &EntryPlace, request: Digest) -> EntryId {
        let digest = place.key.unwrap_or(request);
        let counted = || {
            let counter = journal?.scopes.get(&place.scope)?.counters.get(&digest)?;
            Some(counter.returned.first().copied().unwrap_or(counter.next))
        };
        let nth = place.nth.or_else(counted).unwrap_or(0);
        EntryId { scope: place.scope.clone(), occurrence: Occurrence { digest, nth } }
    }

    pub fn get(&self, id: &EntryId) -> Option<&Entry> {
        self.scopes.get(&id.scope)?.entries.get(&id.occurrence)
    }

    pub fn child(&self, id: &EntryId) -> Option<&ChildRecord> {
        if let Record::Child(child) = &self.get(id)?.record { Some(child) } else { None }
    }

    pub fn end_child(&mut self, id: &EntryId, frame: FrameId, sequence: u64, took: Duration) {
        if let Some(entry) = self.scopes.get_mut(&id.scope).and_then(|scope| scope.entries.get_mut(&id.occurrence))
            && let Record::Child(child) = &mut entry.record
            && child.frame == frame
        {
            (child.ended, entry.took) = (Some(sequence), took);
        }
    }

    /// The running attempt has asked for the entry, which need not exist yet.
    pub fn claim(&mut self, id: &EntryId, at: Stamp) {
        let scope = self.scopes.entry(id.scope.clone()).or_default();
        let Occurrence { digest, nth } = id.occurrence;
        let counter = scope.counters.entry(digest).or_default();
        counter.returned.remove(&nth);
        counter.next = counter.next.max(nth.saturating_add(1));
        self.current.activity = at.sequence;
        if let Some(entry) = scope.entries.get_mut(&id.occurrence) {
            entry.is_optional = false;
            scope.unclaimed.remove(&entry.sequence);
            self.overlapping.remove(&entry.asked());
            self.current.replayed = at.time;
        }
    }

    /// Claims the entry, and gives it this record in place of any other.
    pub fn put(&mut self, id: &EntryId, record: Record, at: Stamp) {
        self.claim(id, at);
        self.insert(id, record, at, Duration::ZERO);
    }

    /// Claims the entry, and gives it this record unless it has one.
    pub fn keep(&mut self, id: &EntryId, record: Record, at: Stamp) {
        if self.get(id).is_some() { self.claim(id, at) } else { self.put(id, record, at) }
    }

    fn insert(&mut self, id: &EntryId, record: Record, at: Stamp, took: Duration) {
        let entry =
            Entry { sequence: at.sequence, offset: at.time.since(at.assigned), took, is_optional: false, record };
        self.scopes.entry(id.scope.clone()).or_default().entries.insert(id.occurrence, entry);
    }

    /// The scope itself, and each one inside it.
    fn inside<'a>(&'a self, scope: &'a str) -> impl Iterator<Item = (&'a Name, &'a Scope)> {
        let later = self.scopes.range::<str, _>((Bound::Included(scope), Bound::Unbounded));
        later.take_while(move |(name, _)| name.starts_with(scope))
    }

    /// For a piece of the handler whose result is recorded, and which will not run again.
    pub fn close_scope(&mut self, scope: &str) {
        for name in self.inside(scope).map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            for entry in self.scopes.remove(&name).into_iter().flat_map(|scope| scope.entries.into_values()) {
                self.overlapping.remove(&entry.asked());
            }
        }
    }

    pub fn start_call(&mut self, call: &CallId, attempt: u32, entry: EntryId, at: Stamp) {
        self.claim(&entry, at);
        self.current.calls += 1;
        self.calls.insert(call.clone(), OpenCall { entry, attempt, started: at.sequence, time: at.time });
    }

    /// `running` is the number of the job's last attempt, which need not be the one that made the call.
    pub fn end_call(&mut self, call: &CallId, reply: &Payload, settlement: &Settlement, running: u32, at: Stamp) {
        let Some(OpenCall { entry, attempt, started, time }) = self.calls.remove(call) else { return };
        if attempt == running {
            self.current.calls = self.current.calls.saturating_sub(1);
            self.current.activity = at.sequence;
        }
        let took = at.time.since(time);
        match &settlement.failure {
            None if reply.withheld => self.has_gaps = true,
            None => {
                // Of two calls for one entry, the handler got the reply of the one that began last.
                let is_newer =
                    |record: &Record| matches!(record, Record::Reply { started: other, .. } if *other > started);
                if attempt >= self.trusted_from && !self.get(&entry).is_some_and(|other| is_newer(&other.record)) {
                    self.insert(&entry, Record::Reply { reply: reply.reference(), started }, at, took);
                }
            }
            Some(failure) if attempt == running => {
                let is_answered = self.get(&entry).is_some_and(|other| matches!(other.record, Record::Reply { .. }));
                if failure.code == Code::ProviderError && !is_answered {
                    let (message, status) = (failure.message.reference(), settlement.status);
                    self.insert(&entry, Record::Refusal { message, status, attempt }, at, took);
                }
                let scope = self.scopes.get_mut(&entry.scope);
                if let Some(counter) = scope.and_then(|scope| scope.counters.get_mut(&entry.occurrence.digest)) {
                    counter.returned.insert(entry.occurrence.nth);
                }
            }
            Some(_) => {}
        }
    }

    /// The oldest update of a key that the running attempt has yet to make again.
    pub fn next_update(&self, scope: &str, layer: Layer, key: &str) -> Option<&Entry> {
        let is_of_key = |entry: &&Entry| matches!(&entry.record, Record::Update { base, .. } if base.layer == layer && base.key == key);
        self.unclaimed(scope).find(is_of_key)
    }

    /// Oldest first.
    fn unclaimed<'a>(&'a self, scope: &str) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let scope = self.scopes.get(scope);
        scope.into_iter().flat_map(|scope| scope.unclaimed.values().filter_map(|id| scope.entries.get(id)))
    }

    /// Its children, in no order.
    pub fn children(&self) -> impl Iterator<Item = &ChildRecord> {
        let entries = self.scopes.values().flat_map(|scope| scope.entries.values());
        entries.filter_map(|entry| if let Record::Child(child) = &entry.record { Some(child) } else { None })
    }
}
