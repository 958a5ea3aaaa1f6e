//! Reading the log with its payloads, a page at a time.
//!
//! No snapshot is held, so a chain may be erased or pruned halfway through. The scan then goes on as far as the act
//! that says so, and a verifier finds whatever is missing accounted for.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use ripieno_core::{Code, Digest, Error, TaskId};
use ripieno_machine::{
    log::{Head, Line, Record, Selection},
    task::Summary,
};

use crate::store::Driver;

const PAGE: usize = 512;
const PAGE_BYTES: usize = 16 << 20;

/// What the store has of a chain beside its events.
pub struct Stored {
    pub head: Head,
    pub summary: Option<Summary>,
}

pub enum Piece {
    Line(Box<Line>),
    /// A chain should have got this far by now.
    End(TaskId, Box<Stored>),
}

/// A chain that has begun and not yet reached its head.
#[derive(Default)]
struct Open {
    stored: Option<Box<Stored>>,
    is_pruned: bool,
    has_lines: bool,
    seen: HashSet<Digest>,
    /// The hash of its last event, if that was left out.
    skipped: Option<Digest>,
}

pub struct Scan {
    store: Arc<dyn Driver>,
    selection: Selection,
    /// For the first line.
    filter: Option<Selection>,
    open: HashMap<TaskId, Open>,
    position: i64,
    pub end: i64,
    is_over: bool,
}

impl Scan {
    pub async fn begin(store: Arc<dyn Driver>, selection: Selection) -> Result<Self, Error> {
        // A chain's head is read after this, so one that ends at or before it is complete in the scan.
        let end = store.position().await?;
        let filter = (!selection.is_whole()).then(|| selection.clone());
        let mut scan = Self { store, selection, filter, open: HashMap::new(), position: 0, end, is_over: false };
        if let Some(id) = scan.selection.task_id.clone() {
            scan.require_kept().await?;
            scan.meet(vec![id.clone()]).await?;
            if scan.open.get(&id).is_none_or(|chain| chain.stored.is_none()) {
                return Err(Code::NotFound.error(format!("there is no task {id}")));
            }
        }
        Ok(scan)
    }

    /// A scan of one chain does not get to see the act that pruned it.
    async fn require_kept(&self) -> Result<(), Error> {
        let pruned = self.store.pruned(self.selection.task_id.as_slice()).await?;
        pruned.iter().next().map_or(Ok(()), |id| Err(Error::pruned(id)))
    }

    async fn meet(&mut self, mut ids: Vec<TaskId>) -> Result<(), Error> {
        ids.retain(|id| !self.open.contains_key(id));
        ids.sort();
        ids.dedup();
        let (tasks, others): (Vec<_>, Vec<_>) = ids.iter().cloned().partition(TaskId::is_task);
        let heads = self.store.heads(&others).await?.into_iter().map(|(id, head)| (id, Stored { head, summary: None }));
        let rows = self.store.tasks(&tasks).await?.into_values().flatten();
        let rows = rows.map(|row| (row.id, Stored { head: row.head, summary: Some(row.summary) }));
        let mut stored: HashMap<_, _> = heads.chain(rows).collect();
        let absent: Vec<_> = ids.iter().filter(|id| !stored.contains_key(id)).cloned().collect();
        let pruned = self.store.pruned(&absent).await?;
        for id in ids {
            let chain =
                Open { stored: stored.remove(&id).map(Box::new), is_pruned: pruned.contains(&id), ..Open::default() };
            self.open.insert(id, chain);
        }
        Ok(())
    }

    /// A page may be empty although more follow.
    pub async fn next(&mut self) -> Result<Option<Vec<Piece>>, Error> {
        if self.is_over {
            return Ok(None);
        }
        let mut records = self.store.events(self.selection.task_id.as_ref(), self.position, PAGE).await?;
        records.retain(|record| record.position <= self.end);
        if records.is_empty() {
            return self.conclude().await.map(Some);
        }
        self.meet(records.iter().map(|record| record.chain.clone()).collect()).await?;
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        for record in records {
            let id = record.chain.clone();
            if bytes >= PAGE_BYTES || !self.open.contains_key(&id) {
                break;
            }
            self.position = record.position;
            pieces.extend(self.line(record, &mut bytes).map(|line| Piece::Line(Box::new(line))));
            if self.open[&id].stored.as_ref().is_some_and(|stored| stored.head.position == self.position) {
                pieces
                    .extend(self.open.remove(&id).and_then(|chain| chain.stored).map(|stored| Piece::End(id, stored)));
            }
        }
        self.fill(&mut pieces).await?;
        Ok(Some(pieces))
    }

    /// Its payloads are named, and still empty.
    fn line(&mut self, record: Record, bytes: &mut usize) -> Option<Line> {
        let chain = self.open.get_mut(&record.chain).filter(|chain| !chain.is_pruned)?;
        // An event that cannot be read still goes out, for the verifier to name.
        let mut event = record.event().ok();
        if !self.selection.admits(&record, event.as_ref().map(|event| event.time)) {
            chain.skipped = Some(record.hash);
            return None;
        }
        let head = chain.stored.as_ref().map(|stored| &stored.head);
        let is_erased = head.is_some_and(Head::is_erased);
        let named = event.iter_mut().flat_map(|event| event.payloads());
        let fresh = named.filter(|payload| !is_erased && !payload.withheld && chain.seen.insert(payload.digest));
        let payloads =
            fresh.inspect(|payload| *bytes += payload.size).map(|payload| (payload.digest, String::new())).collect();
        let salt = head.filter(|_| !is_erased && !chain.has_lines).map(|head| head.salt);
        chain.has_lines = true;
        Some(Line { record, filter: self.filter.take(), previous: chain.skipped.take(), salt, payloads })
    }

    async fn fill(&self, pieces: &mut [Piece]) -> Result<(), Error> {
        let lines = pieces.iter_mut().filter_map(|piece| if let Piece::Line(line) = piece { Some(line) } else { None });
        let lines: Vec<_> = lines.collect();
        let keys =
            lines.iter().flat_map(|line| line.payloads.keys().map(|digest| (line.record.chain.clone(), *digest)));
        let mut bodies = self.store.payload_starts(&keys.collect(), usize::MAX).await?;
        for line in lines {
            let id = line.record.chain.clone();
            line.payloads.retain(|digest, text| {
                bodies
                    .remove(&(id.clone(), *digest))
                    .map(|body| *text = String::from_utf8_lossy(&body).into())
                    .is_some()
            });
        }
        Ok(())
    }

    async fn conclude(&mut self) -> Result<Vec<Piece>, Error> {
        self.require_kept().await?;
        let removal = self.store.last_removal().await?.min(self.store.position().await?);
        self.is_over = removal <= self.end;
        if !self.is_over {
            self.end = removal;
            return Ok(Vec::new());
        }
        let stored = self.open.drain().filter_map(|(id, chain)| Some((id, chain.stored?)));
        Ok(stored
            .filter(|(_, stored)| stored.head.position <= self.end)
            .map(|(id, stored)| Piece::End(id, stored))
            .collect())
    }
}
