//! Checks a log, line by line, trusting nothing but the hashes and the checkpoint that it is given.
//!
//! What is missing is judged at the end, since the act that accounts for it comes later in the log.

mod trail;

use std::collections::HashMap;

use ripieno_core::{Digest, TaskId, Time};

use self::trail::Trail;
use super::{Checkpoint, ERASED, Head, Line, PRUNED, Point, Pruning, Selection, Tombstone, checkpoint};
use crate::task::{Event, EventData, Summary};

const MAX_FLAWS: usize = 100;

#[derive(Debug, Default)]
pub struct Findings {
    pub events: i64,
    pub chains: i64,
    /// Each with its chain, if it has one, and sequence number.
    pub flaws: Vec<(Option<TaskId>, u64, String)>,
    /// In the whole log, and after the checkpoint.
    pub removed: Removed,
    pub removed_since: Removed,
    /// For a new checkpoint, if one was asked for.
    pub digest: Option<Digest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Removed {
    pub erased: i64,
    pub pruned: i64,
    /// The time of the newest event that was pruned.
    pub newest: Option<Time>,
}

/// Where each chain stood at a position.
struct Tally {
    position: i64,
    /// `None` until the lines have passed that position.
    kept: Option<HashMap<TaskId, Point>>,
    pruned: HashMap<TaskId, Point>,
}

impl Tally {
    fn new(position: i64) -> Self {
        Self { position, kept: None, pruned: HashMap::new() }
    }

    /// The events that are there count, and not what a tombstone says of them.
    fn digest(mut self) -> Digest {
        self.pruned.extend(self.kept.into_iter().flatten());
        checkpoint::digest(&self.pruned)
    }
}

#[derive(Default)]
pub struct Verifier {
    selection: Selection,
    /// Where a live store's log ended when the reading began.
    began: Option<i64>,
    position: i64,
    trails: HashMap<TaskId, Trail>,
    /// The first runs of positions that were passed over, how many were in all, and how many of those were pruned.
    gaps: Vec<(i64, i64)>,
    missing: i128,
    pruned: i128,
    old: Option<(Tally, Digest)>,
    new: Option<Tally>,
    findings: Findings,
}

impl Verifier {
    pub fn new(selection: Selection, checkpoint: Option<&Checkpoint>) -> Self {
        let old = checkpoint.map(|checkpoint| (Tally::new(checkpoint.position), checkpoint.digest));
        Self { selection, old, ..Self::default() }
    }

    /// The lines come from a store, whose log had reached `began`. A new checkpoint may be wanted at a position.
    pub fn live(self, began: i64, checkpoint_at: Option<i64>) -> Self {
        Self { began: Some(began), new: checkpoint_at.map(Tally::new), ..self }
    }

    pub fn check(&mut self, line: &Line) {
        let record = &line.record;
        self.findings.events += 1;
        if record.position <= self.position {
            let flaw = format!(
                "position {} comes after {}, so lines were reordered or repeated",
                record.position, self.position
            );
            self.report(Some(&record.chain), record.sequence, flaw);
        } else {
            self.pass(record.position - 1);
            self.position = record.position;
        }
        let trail = self.trails.entry(record.chain.clone()).or_insert_with(|| {
            self.findings.chains += 1;
            Trail::new(&record.chain, line.salt)
        });
        let checked = trail.extend(line, self.selection.splits_chains());
        trail.flawed |= checked.is_err();
        match checked {
            Ok(Some(event)) if !self.selection.admits(record, Some(event.time)) => {
                self.report(Some(&record.chain), record.sequence, "the export's filter leaves it out".into())
            }
            Ok(Some(event)) if event.kind == ERASED => self.count(|removed| removed.erased += 1),
            Ok(Some(event)) if event.kind == PRUNED && record.chain == TaskId::ADMIN => self.read_pruning(line, &event),
            Ok(_) => {}
            Err(flaw) => self.report(Some(&record.chain), record.sequence, flaw),
        }
    }

    /// Every line up to this position has been seen.
    fn pass(&mut self, position: i64) {
        if position > self.position {
            self.missing += i128::from(position - self.position);
            self.gaps.extend((self.gaps.len() < MAX_FLAWS).then_some((self.position + 1, position)));
        }
        let tallies = self.old.iter_mut().map(|(tally, _)| tally).chain(&mut self.new);
        for tally in tallies.filter(|tally| tally.position <= position) {
            tally.kept.get_or_insert_with(|| self.trails.iter().map(|(id, trail)| (id.clone(), trail.last)).collect());
        }
    }

    fn count(&mut self, add: impl Fn(&mut Removed)) {
        add(&mut self.findings.removed);
        if self.old.as_ref().is_some_and(|(tally, _)| tally.position < self.position) {
            add(&mut self.findings.removed_since);
        }
    }

    fn read_pruning(&mut self, line: &Line, event: &Event) {
        let detail = if let EventData::Noted(detail) = &event.data { line.payloads.get(&detail.digest) } else { None };
        match detail.and_then(|text| serde_json::from_str(text).ok()) {
            Some(Pruning { tasks }) => tasks.iter().for_each(|tombstone| self.prune_chains(tombstone)),
            None => self.report(Some(&TaskId::ADMIN), event.sequence, "it does not say what was pruned".into()),
        }
    }

    fn prune_chains(&mut self, tombstone: &Tombstone) {
        let id = &tombstone.task_id;
        let Some(end) = tombstone.points.last().filter(|_| *id != TaskId::ADMIN) else {
            return self.report(Some(id), 0, "the record of its pruning is not one that a server writes".into());
        };
        let newest = tombstone.points.iter().map(|point| point.time).max();
        self.count(|removed| {
            *removed = Removed { pruned: removed.pruned + 1, newest: removed.newest.max(newest), ..*removed }
        });
        // Its events are there only if it was pruned while they were being read, and then some may be gone.
        let trail = self.trails.remove(id).filter(|_| self.selection.is_whole());
        self.pruned += i128::from(end.sequence) - trail.as_ref().map_or(0, |trail| i128::from(trail.lines));
        let is_torn = trail.is_some_and(|trail| !trail.is_sound() || trail.last != *end);
        let is_excused = self.began.map_or(self.old.is_none(), |began| began < self.position);
        if is_torn && !is_excused {
            let flaw = "it was pruned, and those of its events that are left cannot be checked; read the log again";
            self.report(Some(id), 0, flaw.into());
        }
        for tally in self.old.iter_mut().map(|(tally, _)| tally).chain(&mut self.new) {
            tally.pruned.extend(tombstone.at(tally.position).map(|point| (id.clone(), point)));
            tally.kept.iter_mut().filter(|_| is_torn).for_each(|kept| _ = kept.remove(id));
        }
    }

    /// Says where a store has a chain end, and what it shows of its task.
    pub fn close(&mut self, id: &TaskId, head: &Head, summary: Option<&Summary>) {
        if !self.selection.is_whole() {
            self.trails.entry(id.clone()).or_insert_with(|| Trail::new(id, None));
        }
        let Some(trail) = self.trails.get_mut(id).filter(|trail| trail.is_sound()) else { return };
        trail.rest();
        let Point { sequence, hash, .. } = trail.last;
        let (sequence, flaw) = if (sequence, hash) != (head.sequence, head.hash) {
            (sequence + 1, format!("the chain should end with event {}, whose hash is {}", head.sequence, head.hash))
        } else if summary.is_some_and(|summary| !trail.bears_out(summary)) {
            (sequence, "the record of the task shows another plan, input, owner or result than its events".into())
        } else {
            return;
        };
        trail.flawed = true;
        self.report(Some(id), sequence, flaw);
    }

    pub fn report(&mut self, chain: Option<&TaskId>, sequence: u64, flaw: String) {
        if self.findings.flaws.len() < MAX_FLAWS {
            self.findings.flaws.push((chain.cloned(), sequence, flaw));
        }
    }

    /// `end` is the position that a store says its log has reached.
    pub fn finish(mut self, end: Option<i64>) -> Findings {
        let end = end.unwrap_or(self.position);
        self.pass(end);
        self.judge_trails();
        if self.selection.is_whole() {
            self.judge_gaps();
        }
        if let Some((tally, digest)) = self.old.take() {
            let position = tally.position;
            if !self.selection.is_whole() {
                self.report(
                    None,
                    0,
                    "a checkpoint covers the whole log, so a filtered export cannot be held to it".into(),
                );
            } else if end < position {
                self.report(None, 0, format!("the log ends at position {end}, and the checkpoint saw it reach {position}, so its tail was cut"));
            } else if tally.digest() != digest {
                let flaw = format!(
                    "the log up to position {position} is not the one that the checkpoint was taken of, \
                     so a task was removed, added or rewritten"
                );
                self.report(None, 0, flaw);
            }
        }
        Findings { digest: self.new.map(Tally::digest), ..self.findings }
    }

    fn judge_trails(&mut self) {
        let mut flaws = Vec::new();
        for (id, trail) in self.trails.drain().filter(|(_, trail)| !trail.flawed) {
            // The filter may have left out the event that says so.
            let looks_erased = self.selection.splits_chains() && !trail.has_salt();
            self.findings.removed.erased += i64::from(looks_erased && trail.lack.is_some());
            flaws.extend(trail.hole.or(trail.lack.filter(|_| !looks_erased)).map(|flaw| (id, flaw)));
        }
        flaws.sort();
        flaws.into_iter().for_each(|(id, (sequence, flaw))| self.report(Some(&id), sequence, flaw));
    }

    /// A tombstone has a count of events, not their positions, so a gap can be named only if nothing was pruned.
    fn judge_gaps(&mut self) {
        if self.pruned == 0 {
            for (first, last) in std::mem::take(&mut self.gaps) {
                self.report(None, 0, format!("the log lacks the events at positions {first} to {last}"));
            }
        } else if self.missing != self.pruned {
            self.report(None, 0, format!("the log lacks {} events, and {} were pruned", self.missing, self.pruned));
        }
    }
}

#[cfg(test)]
mod tests;
