//! Tells whoever is waiting that the log has grown, and carries live output. It never holds events: watchers read
//! those from the log, so a slow one costs nothing here.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ripieno_core::{Name, TaskId, Time};
pub use ripieno_machine::node::News;
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, mpsc, watch};

use super::drafts::{DraftKey, DraftSignal, Drafts};
use crate::store::Signal;

/// How many pieces of live output a watcher may fall behind before it misses some.
pub const LIVE_BACKLOG: usize = 1024;
/// Longer text is split, so that a piece fits a signal even when every byte is escaped.
const LIVE_BYTES: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Live {
    pub kind: LiveKind,
    pub task: TaskId,
    pub owner: Name,
    pub step: Name,
    pub agent: Name,
    pub attempt: u32,
    pub time: Time,
    pub text: String,
    pub fraction: Option<f64>,
    /// The position of the event that it must not be shown before.
    pub after: i64,
    /// How many bytes of its draft come before it. `None` if it is part of none.
    #[serde(default)]
    pub offset: Option<usize>,
}

impl Live {
    /// From this byte on. An empty text is one piece.
    fn pieces(mut self, mut start: usize) -> impl Iterator<Item = Live> {
        let (whole, mut is_over) = (std::mem::take(&mut self.text), false);
        std::iter::from_fn(move || {
            let rest = whole.get(start..).filter(|_| !is_over)?;
            let text = &rest[..rest.floor_char_boundary(LIVE_BYTES)];
            let piece = Live { text: text.into(), offset: self.offset.map(|offset| offset + start), ..self.clone() };
            start += text.len();
            is_over = start == whole.len() || self.kind == LiveKind::Progress;
            Some(piece)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum LiveKind {
    #[strum(serialize = "live.progress")]
    Progress,
    #[strum(serialize = "live.delta")]
    Delta,
    #[strum(serialize = "live.token")]
    Token,
}

/// `None` stands for the whole log.
type Topics = HashMap<Option<TaskId>, Topic>;

struct Topic {
    news: watch::Sender<News>,
    /// Someone has wanted to hear of more than its end.
    is_followed: bool,
    /// Made for the first watcher that wants it.
    live: Option<broadcast::Sender<Arc<Live>>>,
}

pub struct Feed {
    topics: Arc<Mutex<Topics>>,
    /// Changes whenever money or a rate may have been freed.
    pub released: watch::Sender<()>,
    /// Changes whenever this node has asked a person something.
    pub asked: watch::Sender<()>,
    /// Changes whenever this node has ended a task that the webhook is to hear of.
    pub ended: watch::Sender<()>,
    pub drafts: Drafts,
    other_nodes: Option<mpsc::Sender<Signal>>,
}

pub struct Subscription {
    pub news: watch::Receiver<News>,
    key: Option<TaskId>,
    topics: Arc<Mutex<Topics>>,
}

fn lock(topics: &Mutex<Topics>) -> MutexGuard<'_, Topics> {
    topics.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Feed {
    pub(super) fn new(other_nodes: Option<mpsc::Sender<Signal>>) -> Self {
        Self {
            topics: Arc::default(),
            released: watch::Sender::new(()),
            asked: watch::Sender::new(()),
            ended: watch::Sender::new(()),
            drafts: Drafts::default(),
            other_nodes,
        }
    }

    pub fn is_shared(&self) -> bool {
        self.other_nodes.is_some()
    }

    /// Subscribe before reading, and nothing can fall between the two.
    pub fn subscribe(&self, key: Option<TaskId>) -> Subscription {
        self.join(key, true)
    }

    /// The same, for one that need not be woken by each step.
    pub fn subscribe_to_end(&self, id: &TaskId) -> Subscription {
        self.join(Some(id.clone()), false)
    }

    fn join(&self, key: Option<TaskId>, follows: bool) -> Subscription {
        let mut topics = lock(&self.topics);
        let new = || Topic { news: watch::Sender::new(News::Grew), is_followed: false, live: None };
        let topic = topics.entry(key.clone()).or_insert_with(new);
        topic.is_followed |= follows;
        Subscription { news: topic.news.subscribe(), key, topics: self.topics.clone() }
    }

    pub(super) fn publish(&self, changed: Vec<(TaskId, News)>) {
        if changed.is_empty() {
            return;
        }
        let topics = lock(&self.topics);
        for (id, news) in changed {
            if matches!(news, News::Ended(_)) {
                self.drafts.forget(&id);
            }
            if let Some(topic) = topics.get(&Some(id)) {
                topic.news.send_if_modified(|latest| {
                    *latest = news;
                    topic.is_followed || !matches!(latest, News::Grew)
                });
            }
        }
        if let Some(topic) = topics.get(&None) {
            topic.news.send_replace(News::Grew);
        }
    }

    pub(super) fn wake_all(&self) {
        lock(&self.topics).values().for_each(|topic| _ = topic.news.send_replace(News::Unknown));
        self.released.send_replace(());
    }

    pub(super) fn signal(&self, signal: impl FnOnce() -> Signal) {
        if let Some(other_nodes) = &self.other_nodes {
            _ = other_nodes.try_send(signal());
        }
    }

    /// Shows live output to the watchers of every node.
    pub fn show(&self, live: Live) {
        for piece in live.pieces(0) {
            self.tell_others(&piece);
            self.show_here(piece);
        }
    }

    fn tell_others(&self, message: &impl Serialize) {
        self.signal(|| Signal::Live(serde_json::to_string(message).unwrap_or_default()));
    }

    /// Asks the other nodes for what this one lacks of a draft.
    pub fn ask_for_draft(&self, task: &TaskId, key: &DraftKey) {
        let had = self.drafts.read(task, key, |draft| Some((draft.live.after, draft.live.text.len())));
        let (after, bytes) = had.unwrap_or_default();
        self.tell_others(&DraftSignal::Wanted { task: task.clone(), key: key.clone(), after, bytes });
    }

    /// Takes in what another node has told.
    pub(super) fn hear(&self, message: &str) {
        if let Ok(live) = serde_json::from_str(message) {
            return self.show_here(live);
        }
        match serde_json::from_str(message) {
            Ok(DraftSignal::Piece(piece)) => self.drafts.add(&piece),
            Ok(DraftSignal::Wanted { task, key, after, bytes }) => {
                let lacking = self.drafts.read(&task, &key, |draft| {
                    let start = if draft.live.after == after { bytes } else { 0 };
                    (draft.live.after >= after && start < draft.live.text.len())
                        .then(|| draft.live.clone().pieces(start))
                });
                for piece in lacking.into_iter().flatten() {
                    self.tell_others(&DraftSignal::Piece(piece));
                }
            }
            Err(_) => {}
        }
    }

    fn show_here(&self, live: Live) {
        self.drafts.add(&live);
        let (live, topics) = (Arc::new(live), lock(&self.topics));
        for key in [Some(live.task.clone()), None] {
            if let Some(watchers) = topics.get(&key).and_then(|topic| topic.live.as_ref()) {
                _ = watchers.send(live.clone());
            }
        }
    }
}

impl Subscription {
    pub fn live(&self) -> broadcast::Receiver<Arc<Live>> {
        let mut topics = lock(&self.topics);
        let topic = topics.get_mut(&self.key).expect("a topic outlives its subscriptions");
        topic.live.get_or_insert_with(|| broadcast::Sender::new(LIVE_BACKLOG)).subscribe()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut topics = lock(&self.topics);
        // Let go under the lock, so that of two that leave together one sees that it is the last.
        self.news = watch::channel(News::Grew).1;
        if topics.get(&self.key).is_some_and(|topic| topic.news.is_closed()) {
            topics.remove(&self.key);
        }
    }
}
