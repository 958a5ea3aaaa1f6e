//! Versioned keys that agents share, and who may write them. Knowledge is written through here, but kept by the store,
//! unless the task is isolated.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use ripieno_core::{Code, Error, FrameId, Json, JsonBuilder, Layer, Limits, Name, Payload, TaskId, Time, check_key};
use ripieno_plan::{Header, LayerView};
use serde::{Deserialize, Serialize};
use smol_str::format_smolstr;

use super::{
    AttemptRef, Event, EventData, Findings, Journaled, MemoryEntry, Origin, Task, Version, claims::Repeater, flows,
    turn::Turn,
};
use crate::rows::MemoryRow;

/// By space and key.
pub type Knowledge = HashMap<(Name, Name), Known>;

/// The newest version of a key of knowledge.
#[derive(Clone, Debug)]
pub struct Known {
    pub value: Json,
    pub version: i64,
    /// As [`MemoryEntry::findings`].
    pub findings: Option<Json>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    /// Every version of each key of the task's own layers. Only the newest has its content.
    pub(super) keys: BTreeMap<Layer, Keys>,
    /// The size of each layer's newest values.
    bytes: BTreeMap<Layer, usize>,
    /// For each write that changed the working memory: how many frames there were by then, and which one wrote.
    pub changes: Vec<(usize, Option<FrameId>)>,
    pub writes: usize,
    /// The versions of knowledge that its agents have read or written, and that have findings.
    pub(super) knowledge: BTreeMap<Version, Origin>,
}

/// One layer's keys. A running expression shares them, and has let go before the next write.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Keys(pub(super) Arc<BTreeMap<Name, Vec<MemoryVersion>>>);

impl LayerView for Keys {
    fn get(&self, key: &str) -> Option<Json> {
        self.0.get(key)?.last()?.memo.value.as_ref().map(Payload::json)
    }

    fn is_empty(&self) -> bool {
        !self.0.values().any(|versions| versions.last().is_some_and(|newest| newest.memo.value.is_some()))
    }

    fn whole(&self) -> Json {
        let values = || self.0.iter().filter_map(|(key, versions)| Some((key, versions.last()?.memo.value.as_ref()?)));
        let size: usize = values().map(|(key, value)| key.len() + value.size + r#""":,"#.len()).sum();
        let mut object = JsonBuilder::object(size + 2);
        for ((key, _), value) in values().zip(Payload::each(values().map(|(_, value)| value))) {
            object.field(key, &value);
        }
        object.finish()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryVersion {
    pub memo: MemoryEntry,
    pub origin: Origin,
    pub step: Name,
    pub time: Time,
}

impl MemoryVersion {
    pub fn row(&self, task: &TaskId) -> MemoryRow {
        MemoryRow {
            memo: self.memo.clone(),
            chain: task.clone(),
            step: self.step.clone(),
            time: self.time,
            position: 0,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Writer {
    Attempt(AttemptRef),
    Key(Name),
}

#[derive(Clone, Debug)]
pub struct Change {
    pub layer: Layer,
    pub key: Name,
    /// `None` deletes the key.
    pub value: Option<Json>,
    pub if_version: Option<i64>,
    pub if_changed: bool,
    /// Only for knowledge.
    pub expire: Option<Duration>,
    /// May be empty.
    pub request: Name,
    /// `None` keeps an attempt's write out of its journal.
    pub journaled: Option<Journaled>,
}

impl Change {
    /// The key's newest version, if that makes this change needless.
    pub fn is_met_by(&self, newest: Option<&MemoryEntry>) -> Option<i64> {
        let newest = newest.filter(|newest| self.if_changed && self.expire.is_none() && newest.expires.is_none())?;
        let (old, new) = (newest.value.as_ref()?, self.value.as_ref()?);
        let is_same = old.size == new.size() && old.json().text() == new.text();
        (is_same && self.follow((newest.version, true)).is_ok()).then_some(newest.version)
    }

    /// The version that it makes, given the newest one and whether that has a value.
    pub fn follow(&self, (newest, has_value): (i64, bool)) -> Result<i64, Error> {
        let found = if has_value { newest } else { 0 };
        match self.if_version.filter(|&expected| expected != found) {
            None => Ok(newest + 1),
            Some(expected) => Err(Code::Conflict.error(format!(
                "{:?} is at version {found} and not {expected}, as someone else has written it; read it again",
                self.key
            ))),
        }
    }
}

impl Memory {
    pub fn record(&mut self, memo: &MemoryEntry, event: &Event, frames: usize, is_isolated: bool) {
        self.writes += 1;
        self.note_knowledge(memo, &event.origin);
        let key = match memo.layer {
            Layer::Knowledge if is_isolated => super::isolation::own_key(&memo.space, &memo.key),
            Layer::Knowledge => return,
            _ => memo.key.clone(),
        };
        let versions = Arc::make_mut(&mut self.keys.entry(memo.layer).or_default().0).entry(key).or_default();
        let old = versions.last_mut().and_then(|entry| entry.memo.value.as_mut());
        let size = |value: Option<&Payload>| value.map_or(0, |value| memo.key.len() + value.size);
        let bytes = self.bytes.entry(memo.layer).or_default();
        *bytes = *bytes + size(memo.value.as_ref()) - size(old.as_deref());
        if memo.layer == Layer::Working && old.as_deref() != memo.value.as_ref() {
            self.changes.push((frames, memo.attempt.map(|attempt| attempt.frame)));
        }
        old.into_iter().for_each(|old| old.body = None);
        versions.push(MemoryVersion {
            memo: MemoryEntry { access: None, ..memo.clone() },
            origin: event.origin.clone(),
            step: event.step.clone(),
            time: event.time,
        });
    }

    pub fn note_knowledge(&mut self, memo: &MemoryEntry, origin: &Origin) {
        if memo.layer == Layer::Knowledge && origin.has_findings() {
            self.knowledge.insert(memo.into(), origin.clone());
        }
    }

    pub fn versions(&self, layer: Layer, key: &str) -> &[MemoryVersion] {
        self.keys.get(&layer).and_then(|keys| keys.0.get(key)).map_or(&[], Vec::as_slice)
    }

    pub fn value(&self, layer: Layer, key: &str) -> Option<&Payload> {
        self.versions(layer, key).last()?.memo.value.as_ref()
    }

    pub fn newest(&self, layer: Layer) -> impl Iterator<Item = &MemoryVersion> {
        let entries =
            self.keys.get(&layer).into_iter().flat_map(|keys| keys.0.values().filter_map(|versions| versions.last()));
        entries.filter(|entry| entry.memo.value.is_some())
    }

    pub fn view(&self, layer: Layer) -> Keys {
        self.keys.get(&layer).cloned().unwrap_or_default()
    }
}

impl Task {
    /// Working memory is cleared at the task's end, and is back if the task is resumed.
    fn shows(&self, layer: Layer) -> bool {
        layer != Layer::Working || self[FrameId::ROOT].is_open()
    }

    /// Every version of a key, from the first.
    pub fn history(&self, layer: Layer, key: &str) -> &[MemoryVersion] {
        if self.shows(layer) { self.memory.versions(layer, key) } else { &[] }
    }

    /// The newest version of each key that has a value, by key.
    pub fn remembered(&self, layer: Layer) -> impl Iterator<Item = &MemoryVersion> {
        self.memory.newest(layer).filter(move |_| self.shows(layer))
    }

    pub fn knowledge_reads(&self) -> BTreeSet<&(Name, Name)> {
        self.program.iter().flat_map(|program| program.plans()).flat_map(|plan| &plan.knowledge).collect()
    }

    pub fn space(&self, frame: FrameId) -> Option<&Name> {
        self.headers(frame).find_map(|(_, header)| header.space.as_ref())
    }

    /// The client whose own rights decide whether a frame may read, or write, its space. `None` if a stored plan
    /// grants that, or an admin does.
    pub fn confinement(&self, frame: FrameId, writes: bool) -> Option<&Name> {
        let is_clients = |has: fn(&Header) -> bool| {
            self.headers(frame).find(|(_, header)| has(header)).is_some_and(|(plan, _)| plan == FrameId::ROOT)
        };
        let is_confined = self.submission.confined
            && (is_clients(|header| header.space.is_some())
                || writes && is_clients(|header| header.writers.contains_key(&Layer::Knowledge)));
        is_confined.then_some(&self.submission.owner)
    }

    /// The space that an attempt's knowledge is in.
    pub fn require_space(&self, attempt: AttemptRef) -> Result<&Name, Error> {
        self.require_running(attempt)?;
        self.space(attempt.frame).ok_or_else(|| {
            Code::FailedPrecondition
                .error("the plan names no space of knowledge; give it memory: {knowledge: {space: NAME}}")
        })
    }

    /// What an attempt reads of a key that has no value.
    pub fn absent_entry(&self, attempt: AttemptRef, layer: Layer, key: Name) -> MemoryEntry {
        let space = self.space(attempt.frame).filter(|_| layer == Layer::Knowledge).cloned().unwrap_or_default();
        let (version, value, writer, request, inherited, expires, access, findings) = Default::default();
        MemoryEntry {
            layer,
            space,
            key,
            version,
            value,
            writer,
            attempt: Some(attempt),
            request,
            inherited,
            expires,
            access,
            findings,
        }
    }

    /// The version that this request has already made.
    pub fn written(&self, attempt: AttemptRef, request: &str) -> Option<i64> {
        self.lease_owner(attempt)?;
        self[attempt.frame].journal()?.current.writes.get(request).copied()
    }

    pub fn check_writer(&self, frame: FrameId, layer: Layer) -> Result<(), Error> {
        let agent = self[frame].agent();
        let writers = self.headers(frame).find_map(|(_, header)| header.writers.get(&layer));
        // A supervisor chooses its roles' names, so those earn nothing.
        let home = self.headers(frame).find(|(_, header)| header.agents.contains_key(&agent));
        let is_role = home.is_some_and(|(_, header)| header.is_written);
        if writers.map_or(layer.is_open_to_all(), |writers| writers.contains(&agent) && !is_role) {
            return Ok(());
        }
        let message = format!(
            "agent {agent:?} may not write {layer} memory; the plan lists who may under memory.{layer}.writers"
        );
        Err(Code::PermissionDenied.error(message))
    }
}

impl Turn<'_> {
    pub fn write(&mut self, writer: Writer, change: Change, stored: (i64, bool)) -> Result<(), Error> {
        let (attempt, name) = match writer {
            Writer::Attempt(attempt) => {
                self.task.require_running(attempt)?;
                (Some(attempt), self.task[attempt.frame].agent())
            }
            Writer::Key(_) if !self.task[FrameId::ROOT].is_open() => {
                return Err(Code::FailedPrecondition.error(format!("task {} has ended", self.task.id)));
            }
            Writer::Key(key) => (None, format_smolstr!("@key:{key}")),
        };
        let space =
            attempt.filter(|_| change.layer == Layer::Knowledge).map(|attempt| self.task.require_space(attempt));
        let space = space.transpose()?.cloned().unwrap_or_default();
        self.check_write(attempt, change.layer, [(change.key.as_str(), change.value.as_ref())])?;
        let version = change.follow(stored)?;
        let access = attempt.and_then(|_| self.task.write_access(&change));
        let Change { layer, key, value, request, expire, .. } = change;
        if layer == Layer::Knowledge {
            let place = (space.clone(), key.clone());
            _ = match value.clone() {
                Some(value) => self.task.knowledge.insert(place, Known { value, version, findings: None }),
                None => self.task.knowledge.remove(&place),
            };
        }
        let value = value.map(|value| self.payload(value));
        self.wrote(MemoryEntry {
            layer,
            space,
            key,
            version,
            value,
            writer: name,
            attempt,
            request,
            inherited: 0,
            expires: expire.map(|after| self.now + after),
            access,
            findings: None,
        });
        Ok(())
    }

    /// A layer is given to agents whole, so it is held to the size of one payload.
    fn check_write<'v>(
        &self,
        attempt: Option<AttemptRef>,
        layer: Layer,
        values: impl IntoIterator<Item = (&'v str, Option<&'v Json>)>,
    ) -> Result<(), Error> {
        attempt.map(|attempt| self.task.check_writer(attempt.frame, layer)).transpose()?;
        self.check_room()?;
        let mut total = self.task.memory.bytes.get(&layer).copied().unwrap_or(0);
        for (key, value) in values {
            check_key(key)?;
            total += value.map_or(0, |value| key.len() + value.size());
            total = total.saturating_sub(self.task.memory.value(layer, key).map_or(0, |old| key.len() + old.size));
            value.map(|_| self.task.check_carried(layer, key, total)).transpose()?;
        }
        if layer != Layer::Knowledge && total > self.limits.payload_bytes {
            let found = format_args!("{layer} memory would come to {total} bytes");
            return Err(Limits::exceeded(found, "payload_bytes", self.limits.payload_bytes));
        }
        Ok(())
    }

    fn wrote(&mut self, memo: MemoryEntry) {
        let said = memo.attempt.zip(memo.value.as_ref());
        let origin =
            said.map(|(attempt, value)| self.mark_side_output(attempt.frame, &value.json(), true)).unwrap_or_default();
        self.put_memory(memo, origin);
    }

    pub fn put_memory(&mut self, memo: MemoryEntry, origin: Origin) {
        let frame = memo.attempt.map_or(FrameId::ROOT, |attempt| attempt.frame);
        self.emit(frame, Event { origin, ..Event::draft("memory.written", EventData::Wrote(Box::new(memo))) });
    }

    /// Without a value, the key had none.
    pub fn read(&mut self, memo: MemoryEntry) -> Result<(), Error> {
        let Some(attempt) = memo.attempt else { return Ok(()) };
        self.task.require_running(attempt)?;
        self.check_room()?;
        self.record_read(attempt, memo);
        Ok(())
    }

    /// Knowledge brings its findings into the task.
    pub fn record_read(&mut self, attempt: AttemptRef, mut memo: MemoryEntry) {
        let shared = memo.findings.take().filter(|_| !self.task.memory.knowledge.contains_key(&(&memo).into()));
        let findings = shared.map(|shared| Findings::of_shared(&shared, &self.task.submission.owner));
        let origin = self.record_findings(findings.unwrap_or_default());
        self.emit(attempt.frame, Event { origin, ..Event::draft("memory.read", EventData::Read(Box::new(memo))) });
    }

    /// Merges an output into the working memory, where its flow wants that. It shares a commit with the job's end.
    pub fn absorb(&mut self, attempt: AttemptRef, output: &Payload, findings: &Findings) -> Result<(), Error> {
        let flow = self.task[attempt.frame].parent.and_then(|parent| flows::of(self.task.op(parent)));
        if !flow.is_some_and(|flow| flow.absorbs()) {
            return Ok(());
        }
        let (layer, output) = (Layer::Working, output.json());
        let is_new = |key: &str, value: &Json| {
            self.task.memory.value(layer, key).is_none_or(|old| old.json().canonical() != value.canonical())
        };
        let mut changes = output.fields().filter(|(key, value)| is_new(key, value));
        let changed: Vec<_> = changes.by_ref().take(MAX_MERGED_KEYS + 1).collect();
        if changed.len() > MAX_MERGED_KEYS {
            return Err(Code::LimitExceeded.error(format!(
                "the output would change {} keys of the board, over the limit of {MAX_MERGED_KEYS}",
                changed.len() + changes.count()
            )));
        }
        if !changed.is_empty() {
            self.check_write(Some(attempt), layer, changed.iter().map(|(key, value)| (&**key, Some(value))))?;
        }
        for (key, value) in changed {
            let origin = self.record_findings(findings.repeated_in(&value, Repeater::Server));
            self.wrote_value(attempt, Name::new(key), value.detached(), origin);
        }
        Ok(())
    }

    fn wrote_value(&mut self, attempt: AttemptRef, key: Name, value: Json, origin: Origin) {
        let (layer, writer, value) = (Layer::Working, self.task[attempt.frame].agent(), Some(self.payload(value)));
        let version = self.task.memory.versions(layer, &key).len() as i64 + 1;
        self.put_memory(MemoryEntry { version, value, writer, ..self.task.absent_entry(attempt, layer, key) }, origin);
    }
}

/// Each is an event, in one commit.
const MAX_MERGED_KEYS: usize = 1000;
