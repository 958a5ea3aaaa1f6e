//! Following the log from a position, with live output in between.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::Stream;
use ripieno_core::{Code, Error, Name, TaskId};
use ripieno_machine::{log::Record, task::Event};
use tokio::{
    sync::broadcast::error::{RecvError, TryRecvError},
    time::Instant,
};

use super::{Previews, expiry::Expiry};
use crate::runtime::{
    Engine, Live,
    feed::{LIVE_BACKLOG, News},
    stopping,
};

const PAGE: usize = 256;
const HEARTBEAT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Filter {
    pub chain: Option<TaskId>,
    pub agent: Option<Name>,
    /// Types, or families of them.
    pub types: Vec<String>,
    /// Only this key's tasks.
    pub owner: Option<Name>,
    /// No chain that is not a task.
    pub tasks_only: bool,
}

impl Filter {
    fn admits(&self, chain: &TaskId, kind: &str, agent: &Name, owner: &Name) -> bool {
        let family = kind.split('.').next().unwrap_or(kind);
        (self.types.is_empty()
            || self.types.iter().any(|wanted| wanted.eq_ignore_ascii_case(kind) || wanted.eq_ignore_ascii_case(family)))
            && self.agent.as_ref().is_none_or(|wanted| wanted == agent)
            && self.owner.as_ref().is_none_or(|wanted| wanted == owner)
            && (chain.is_task() || !self.tasks_only)
    }
}

pub enum Entry {
    Logged(Box<(Record, Event)>),
    Live(Arc<Live>),
}

#[derive(Default)]
pub struct Page {
    pub entries: Vec<Entry>,
    pub previews: Previews,
    /// Where to resume after it.
    pub position: i64,
}

impl Engine {
    /// Without a position, one chain is watched from its start and the whole log from now.
    pub async fn watch(
        &self,
        filter: Filter,
        after: Option<i64>,
        heartbeats: bool,
    ) -> Result<impl Stream<Item = Result<Page, Error>> + use<>, Error> {
        let mut subscription = self.feed.subscribe(filter.chain.clone());
        let mut live = subscription.live();
        let task = filter.chain.clone().filter(|chain| chain.is_task() || filter.tasks_only);
        if let Some(id) = &task {
            self.task(id, filter.owner.as_ref()).await?;
        }
        let end = self.store.position().await?;
        let mut position = after.unwrap_or(if filter.chain.is_some() { 0 } else { end });
        if position > end {
            return Err(Code::InvalidArgument.error("the cursor lies past the end of the log, so the store was restored from an older copy; watch again without one"));
        }
        let mut expiry = Expiry::begin(&*self.store, filter.chain.clone(), position).await?;
        let engine = self.clone();
        Ok(async_stream::try_stream! {
            let mut waiting: VecDeque<Arc<Live>> = VecDeque::new();
            let (mut behind, mut may_have_ended, mut due) = (true, true, Some(Instant::now()));
            loop {
                let mut records = Vec::new();
                let mut is_over = false;
                if behind {
                    let is_in_doubt = matches!(*subscription.news.borrow_and_update(), News::Unknown);
                    records = engine.store.events(filter.chain.as_ref(), position, PAGE).await?;
                    expiry.check(&*engine.store, position, &records, is_in_doubt).await?;
                    behind = records.len() == PAGE;
                    may_have_ended |= records.iter().any(|record| record.kind.starts_with("task."));
                    if let Some(id) = task.as_ref().filter(|_| may_have_ended && !behind) {
                        let row = engine.task(id, None).await?;
                        may_have_ended = row.summary.end.is_some();
                        is_over = row.summary.closed && row.head.position <= records.last().map_or(position, |last| last.position);
                    }
                }
                // After the read: live output that came before a result is then sure to be here before that result.
                while let Ok(piece) = live.try_recv().or_else(|error| if let TryRecvError::Lagged(_) = error { live.try_recv() } else { Err(error) }) {
                    waiting.push_back(piece);
                }
                waiting.drain(..waiting.len().saturating_sub(LIVE_BACKLOG));
                let page = engine.page(&filter, position, records, &mut waiting).await?;
                position = page.position;
                if !page.entries.is_empty() || is_over || due.is_some_and(|due| due <= Instant::now()) {
                    yield page;
                    due = heartbeats.then(|| Instant::now() + HEARTBEAT);
                }
                if is_over {
                    break;
                }
                if !behind {
                    tokio::select! {
                        _ = subscription.news.changed() => behind = true,
                        piece = live.recv() => if let Ok::<_, RecvError>(piece) = piece { waiting.push_back(piece) },
                        () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                        () = engine.stopping.cancelled() => {}
                    }
                }
                if engine.stopping.is_cancelled() {
                    Err(stopping())?;
                }
            }
        })
    }

    /// Puts each piece of live output as early as it may go: straight after the event that it follows from.
    async fn page(
        &self,
        filter: &Filter,
        mut position: i64,
        records: Vec<Record>,
        waiting: &mut VecDeque<Arc<Live>>,
    ) -> Result<Page, Error> {
        let (mut entries, mut payloads) = (Vec::new(), Vec::new());
        let mut release = |entries: &mut Vec<Entry>, position| {
            waiting.retain(|live| {
                if live.after <= position && filter.admits(&live.task, live.kind.into(), &live.agent, &live.owner) {
                    entries.push(Entry::Live(live.clone()));
                }
                live.after > position
            });
        };
        release(&mut entries, position);
        for record in records {
            position = record.position;
            if filter.admits(&record.chain, &record.kind, &record.agent, &record.owner) {
                let mut event = record.event()?;
                payloads.extend(event.payloads().into_iter().map(|payload| (record.chain.clone(), payload.clone())));
                entries.push(Entry::Logged(Box::new((record, event))));
            }
            release(&mut entries, position);
        }
        let previews = Previews::fetch(&*self.store, payloads.iter().map(|(chain, payload)| (chain, payload))).await?;
        Ok(Page { entries, previews, position })
    }
}
