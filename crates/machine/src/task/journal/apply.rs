//! How the events of an attempt change its job's journal.

use ripieno_core::{Code, Digest, FrameId, Layer, Limit, Payload};

use super::{ChildRecord, EntryPlace, Journal, Record, Stamp, results::BUDGET};
use crate::task::{AttemptRef, Awaits, Call, Causes, Claim, Event, MemoryEntry, Outcome, Settlement, StepResult, Task};

impl Task {
    pub(super) fn journal_at(&mut self, job: FrameId, event: &Event) -> Option<(&mut Journal, Stamp)> {
        let job = self.frames.get_mut(job.0 as usize)?.job.as_deref_mut()?;
        let stamp = Stamp { sequence: event.sequence, time: event.time, assigned: job.assigned };
        Some((job.journal.get_or_insert_default(), stamp))
    }

    /// An attempt has opened a child, or asked for one that an earlier attempt opened.
    pub(in crate::task) fn claim_child(&mut self, id: FrameId, claim: &Claim, event: &Event) -> Option<()> {
        let frame = self.frames.get_mut(id.0 as usize)?;
        let (job, is_sent) = (frame.parent?, frame.is_sent());
        let is_awaited = frame.is_open() && !is_sent;
        let call = frame.extras.as_mut()?.child_call.as_mut()?;
        call.claim = claim.clone();
        let (entry, is_effect) = (call.entry(), call.kind.is_effect());
        let (journal, at) = self.journal_at(job, event)?;
        if journal.child(&entry).is_some_and(|child| child.frame == id && !(is_awaited && child.ended.is_some())) {
            journal.claim(&entry, at);
        } else {
            let ended = is_sent.then_some(at.sequence);
            journal.put(&entry, Record::Child(ChildRecord { frame: id, is_effect, ended, is_due: false }), at);
        }
        journal.current.child_calls.insert(claim.id.clone(), entry);
        journal.current.awaited.extend(is_awaited.then_some(id));
        self.follow_awaited(job);
        Some(())
    }

    pub(in crate::task) fn child_ended(&mut self, id: FrameId, sequence: u64) -> Option<()> {
        let (job, entry) = (self[id].parent?, self[id].child_call()?.entry());
        let (took, is_sent) = (self.time.since(self[id].opened), self[id].is_sent());
        let journal = self.frames[job.0 as usize].job.as_mut()?.journal.as_deref_mut()?;
        if !is_sent {
            journal.end_child(&entry, id, sequence, took);
        }
        if journal.current.awaited.remove(&id) {
            journal.current.activity = sequence;
        }
        self.follow_awaited(job);
        Some(())
    }

    pub(in crate::task) fn call_started(&mut self, call: &Call, is_reused: bool, event: &Event) -> Option<()> {
        let attempt = call.attempt?;
        let (journal, at) = self.journal_at(attempt.frame, event)?;
        let entry = Journal::locate(Some(journal), &call.place, call.request);
        if is_reused {
            journal.claim(&entry, at);
        } else {
            journal.start_call(&call.id, attempt.number, entry, at);
        }
        Some(())
    }

    /// The job may have succeeded meanwhile, and so have no journal.
    pub(in crate::task) fn call_ended(&mut self, call: &Call, settlement: &Settlement, event: &Event) -> Option<()> {
        let frame = call.attempt?.frame;
        let running = self[frame].job.as_ref().filter(|job| job.journal.is_some())?.attempts;
        let (journal, at) = self.journal_at(frame, event)?;
        journal.end_call(&call.id, &event.message.as_ref()?.payload, settlement, running, at);
        Some(())
    }

    pub(in crate::task) fn attempt_adopted(&mut self, attempt: AttemptRef, event: &Event) -> Option<()> {
        let journal = self.frames.get_mut(attempt.frame.0 as usize)?.job.as_mut()?.journal.as_deref_mut()?;
        journal.current.adopted = event.sequence;
        Some(())
    }

    pub(in crate::task) fn result_recorded(&mut self, result: &StepResult, event: &Event) -> Option<()> {
        self.records += 1;
        self.output_bytes += result.value.size;
        let (journal, at) = self.journal_at(result.attempt.frame, event)?;
        let entry = Journal::locate(Some(journal), &result.place, Digest::default());
        if !result.failed {
            journal.close_scope(&result.inner_scope);
        }
        journal.put(&entry, Record::Result { value: result.value.reference(), failed: result.failed }, at);
        journal.has_results = true;
        Some(())
    }

    pub(in crate::task) fn result_reused(
        &mut self,
        attempt: AttemptRef,
        place: &EntryPlace,
        event: &Event,
    ) -> Option<()> {
        let (journal, at) = self.journal_at(attempt.frame, event)?;
        journal.claim(&Journal::locate(Some(journal), place, Digest::default()), at);
        Some(())
    }

    /// The signals that its waits have taken are unread again, as their senders will not repeat them.
    pub(in crate::task) fn drop_journal(&mut self, job: FrameId) -> Option<()> {
        let journal = self.frames.get_mut(job.0 as usize)?.job.as_mut()?.journal.take()?;
        let mut children: Vec<_> = journal.children().map(|child| (child.ended, child.frame)).collect();
        children.sort();
        for (_, id) in children.into_iter().rev() {
            let frame = &self.frames[id.0 as usize];
            let taken = frame.outcome().and_then(Outcome::output).filter(|_| !frame.is_abandoned());
            if let (Some(Awaits::Signal(name)), Some(value)) = (frame.awaits(), taken) {
                self.inbox.put_back(name, value);
            }
        }
        Some(())
    }

    pub(in crate::task) fn budget_read(
        &mut self,
        attempt: AttemptRef,
        place: &EntryPlace,
        remaining: Limit,
        event: &Event,
    ) -> Option<()> {
        self.records += 1;
        let (journal, at) = self.journal_at(attempt.frame, event)?;
        journal.keep(&Journal::locate(Some(journal), place, BUDGET), Record::Budget(remaining), at);
        Some(())
    }

    pub(in crate::task) fn memory_read(&mut self, read: &MemoryEntry, event: &Event) -> Option<()> {
        self.records += 1;
        let (journal, at) = self.journal_at(read.attempt?.frame, event)?;
        let key = (read.layer, read.key.clone());
        if let Some(value) = &read.value {
            journal.current.reads.insert(read.into());
            journal.current.values.insert(key.clone(), (read.into(), value.clone()));
            if read.layer == Layer::Knowledge {
                journal.current.knowledge.insert((read.into(), value.digest), value.clone());
            }
        }
        let Some(access) = &read.access else { return Some(()) };
        let kept = MemoryEntry { value: read.value.as_ref().map(Payload::reference), ..read.clone() };
        if access.is_update {
            journal.current.bases.insert(key, kept);
        } else {
            let entry = Journal::locate(Some(journal), &access.place, access.request);
            journal.keep(&entry, Record::Read(Box::new(kept)), at);
        }
        Some(())
    }

    /// With `is_reused`, the write was made by an earlier attempt.
    pub(in crate::task) fn memory_written(
        &mut self,
        write: &MemoryEntry,
        is_reused: bool,
        event: &Event,
    ) -> Option<()> {
        if write.request.is_empty() && write.access.is_none() {
            return Some(());
        }
        let (journal, at) = self.journal_at(write.attempt?.frame, event)?;
        let version = write.version;
        journal.current.writes.extend((!write.request.is_empty()).then(|| (write.request.clone(), version)));
        let Some(access) = &write.access else { return Some(()) };
        let entry = Journal::locate(Some(journal), &access.place, access.request);
        let base = journal.current.bases.get(&(write.layer, write.key.clone())).filter(|_| access.is_update).cloned();
        match base {
            _ if is_reused => journal.claim(&entry, at),
            Some(base) => journal.put(&entry, Record::Update { version, base: Box::new(base) }, at),
            None => journal.put(&entry, Record::Write { version, is_built_on: false }, at),
        }
        Some(())
    }

    pub(in crate::task) fn attempt_failed(&mut self, attempt: AttemptRef, code: Code, causes: &Causes, revises: bool) {
        let job = attempt.frame.0 as usize;
        let Some(mut journal) = self.frames[job].job.as_mut().and_then(|job| job.journal.take()) else { return };
        journal.rewind(attempt.number, code, causes, &self.frames);
        if revises {
            journal.revise(attempt.number);
        }
        if let Some(job) = &mut self.frames[job].job {
            job.journal = Some(journal);
        }
    }
}
