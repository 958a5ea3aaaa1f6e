//! The text that running attempts have streamed so far, for readers that join late. It is never stored.
//!
//! Every node keeps what it hears. Each piece says where it belongs, so a node that has missed one knows that, and
//! asks the others.

use std::collections::HashMap;

use parking_lot::Mutex;
use ripieno_core::{Name, TaskId};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Live, LiveKind};

/// A longer text stops growing, and its readers get the rest at the task's end.
const MAX_DRAFT_BYTES: usize = 1 << 20;
const MAX_BYTES: usize = 16 << 20;
const BYTES_PER_DRAFT: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DraftKey {
    pub step: Name,
    pub kind: LiveKind,
}

/// One attempt's `ctx.stream`, or one of its model calls.
pub struct Draft {
    /// Its `text` is all that has come without a gap. Its `after` tells it from the step's other drafts.
    pub live: Live,
    /// How long the text is known to be.
    length: usize,
    last_use: u64,
}

impl Draft {
    pub fn has_gap(&self) -> bool {
        self.live.text.len() < self.length
    }

    fn bytes(&self) -> usize {
        BYTES_PER_DRAFT + self.live.text.len()
    }
}

#[derive(Default)]
pub struct Drafts {
    kept: Mutex<Kept>,
    readers: Mutex<HashMap<TaskId, watch::Sender<()>>>,
}

#[derive(Default)]
struct Kept {
    tasks: HashMap<TaskId, HashMap<DraftKey, Draft>>,
    bytes: usize,
    uses: u64,
}

impl Kept {
    /// Drops the drafts that have been still for longest, until half of the room is free.
    fn make_room(&mut self) {
        let mut drafts: Vec<&Draft> = self.tasks.values().flat_map(HashMap::values).collect();
        drafts.sort_unstable_by_key(|draft| draft.last_use);
        let mut cutoff = 0;
        for draft in drafts {
            if self.bytes <= MAX_BYTES / 2 {
                break;
            }
            self.bytes -= draft.bytes();
            cutoff = draft.last_use;
        }
        self.tasks.retain(|_, drafts| {
            drafts.retain(|_, draft| draft.last_use > cutoff);
            !drafts.is_empty()
        });
    }
}

impl Drafts {
    /// A piece may come twice, or overlap what is here.
    pub(super) fn add(&self, piece: &Live) {
        let Some(offset) = piece.offset.filter(|&offset| offset < MAX_DRAFT_BYTES) else { return };
        let mut guard = self.kept.lock();
        let kept = &mut *guard;
        let drafts = kept.tasks.entry(piece.task.clone()).or_default();
        let key = DraftKey { step: piece.step.clone(), kind: piece.kind };
        if drafts.get(&key).is_none_or(|draft| draft.live.after < piece.after) {
            let draft =
                Draft { live: Live { text: String::new(), offset: Some(0), ..piece.clone() }, length: 0, last_use: 0 };
            kept.bytes += draft.bytes();
            kept.bytes -= drafts.insert(key.clone(), draft).as_ref().map_or(0, Draft::bytes);
        }
        let Some(draft) = drafts.get_mut(&key).filter(|draft| draft.live.after == piece.after) else { return };
        let known = draft.live.text.len().checked_sub(offset);
        let new = known.and_then(|known| piece.text.get(known..)).unwrap_or_default();
        draft.live.text.push_str(new);
        draft.length = draft.length.max(offset + piece.text.len());
        kept.bytes += new.len();
        kept.uses += 1;
        draft.last_use = kept.uses;
        if kept.bytes > MAX_BYTES {
            kept.make_room();
        }
        drop(guard);
        if let Some(readers) = self.readers.lock().get(&piece.task) {
            readers.send_replace(());
        }
    }

    pub(super) fn forget(&self, task: &TaskId) {
        let mut kept = self.kept.lock();
        if let Some(drafts) = kept.tasks.remove(task) {
            kept.bytes -= drafts.values().map(Draft::bytes).sum::<usize>();
        }
    }

    pub fn read<T>(&self, task: &TaskId, key: &DraftKey, read: impl FnOnce(&Draft) -> Option<T>) -> Option<T> {
        read(self.kept.lock().tasks.get(task)?.get(key)?)
    }

    pub fn watch(&self, task: &TaskId) -> DraftWatch<'_> {
        let changes = self.readers.lock().entry(task.clone()).or_default().subscribe();
        DraftWatch { changes, task: task.clone(), drafts: self }
    }
}

pub struct DraftWatch<'a> {
    pub changes: watch::Receiver<()>,
    task: TaskId,
    drafts: &'a Drafts,
}

impl Drop for DraftWatch<'_> {
    fn drop(&mut self) {
        let mut readers = self.drafts.readers.lock();
        // Let go under the lock, so that of two that leave together one sees that it is the last.
        self.changes = watch::channel(()).1;
        if readers.get(&self.task).is_some_and(watch::Sender::is_closed) {
            readers.remove(&self.task);
        }
    }
}

/// What nodes say to each other about drafts, besides live output itself.
#[derive(Serialize, Deserialize)]
pub(super) enum DraftSignal {
    /// The sender has this many bytes of the draft that follows this position.
    Wanted {
        task: TaskId,
        key: DraftKey,
        after: i64,
        bytes: usize,
    },
    Piece(Live),
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const KEY: DraftKey = DraftKey { step: Name::new_static("reply"), kind: LiveKind::Delta };

    fn piece(task: &TaskId, after: i64, offset: usize, text: &str) -> Live {
        let (owner, agent, time) = (Name::default(), Name::default(), ripieno_core::Time(0));
        let (DraftKey { step, kind }, offset) = (KEY, Some(offset));
        Live {
            kind,
            task: task.clone(),
            owner,
            step,
            agent,
            attempt: 1,
            time,
            text: text.into(),
            fraction: None,
            after,
            offset,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_lost_repeated_or_late_a_draft_is_a_start_of_its_text(
            pieces in prop::collection::vec((any::<bool>(), 0..8usize, 0..=8usize), 1..30),
        ) {
            let (drafts, task, texts) = (Drafts::default(), TaskId::trusted("t"), ["甲乙丙丁戊己庚辛", "一二三四五六七八"]);
            let mut newest = 0;
            for (is_second, a, b) in pieces {
                let (which, start, end) = (usize::from(is_second), 3 * a.min(b), 3 * a.max(b));
                drafts.add(&piece(&task, which as i64, start, &texts[which][start..end]));
                newest = newest.max(which);
                let (text, has_gap) = drafts.read(&task, &KEY, |it| Some((it.live.text.clone(), it.has_gap()))).unwrap();
                prop_assert!(texts[newest].starts_with(&text));
                prop_assert!(which < newest || has_gap || text.len() >= end);
            }
            drafts.forget(&task);
            prop_assert_eq!(drafts.kept.lock().bytes, 0);
        }
    }

    #[test]
    fn the_drafts_that_have_been_still_for_longest_make_room() {
        let (drafts, busy, text) = (Drafts::default(), TaskId::trusted("busy"), "x".repeat(100_000));
        for number in 0..500 {
            drafts.add(&piece(&TaskId::trusted(number.to_string()), 1, 0, &text));
            drafts.add(&piece(&busy, 1, number, "x"));
            let kept = drafts.kept.lock();
            assert_eq!(kept.bytes, kept.tasks.values().flat_map(HashMap::values).map(Draft::bytes).sum::<usize>());
            assert!(kept.bytes <= MAX_BYTES);
        }
        assert_eq!(drafts.read(&busy, &KEY, |draft| Some(draft.live.text.len())), Some(500));
    }
}
