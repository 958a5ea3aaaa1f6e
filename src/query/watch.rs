//! Following the log from a position, with live output in between.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::Stream;
use ripieno_core::{Error, Name, TaskId};
use ripieno_machine::{
    log::{Cursor, Record},
    task::Event,
};
use tokio::{
    sync::broadcast::error::{RecvError, TryRecvError},
    time::Instant,
};

use super::{Previews, expiry::Expiry};
use crate::{
    runtime::{
        Engine, Live,
        feed::{LIVE_BACKLOG, News},
        stopping,
    },
    store::Driver,
};

const PAGE: usize = 256;
/// Of events and the previews of their payloads. One event may cite many sources.
const PAGE_BYTES: usize = 4 << 20;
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

/// Drops the records that are too much for one page. Of the rest, reads the events that the filter admits.
fn admit(filter: &Filter, records: &mut Vec<Record>) -> Result<Vec<Option<Event>>, Error> {
    let (mut events, mut bytes) = (Vec::new(), 0);
    for record in records.iter() {
        if bytes > PAGE_BYTES {
            break;
        }
        let is_admitted = filter.admits(&record.chain, &record.kind, &record.agent, &record.owner);
        let mut event = is_admitted.then(|| record.event()).transpose()?;
        if let Some(event) = &mut event {
            bytes += record.body.len() + Previews::bytes(event.payloads().into_iter().map(|payload| &*payload));
        }
        events.push(event);
    }
    records.truncate(events.len());
    Ok(events)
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
    pub cursor: Cursor,
}

impl Engine {
    /// Without a cursor, one chain is watched from its start and the whole log from now.
    pub async fn watch(
        &self,
        filter: Filter,
        after: Option<Cursor>,
        heartbeats: bool,
    ) -> Result<impl Stream<Item = Result<Page, Error>> + use<>, Error> {
        let mut subscription = self.feed.subscribe(filter.chain.clone());
        let mut live = subscription.live();
        let task = filter.chain.clone().filter(|chain| chain.is_task() || filter.tasks_only);
        if let Some(id) = &task {
            self.task(id, filter.owner.as_ref()).await?;
        }
        let start = match after {
            Some(cursor) => cursor,
            None if filter.chain.is_some() => Cursor::default(),
            None => Cursor::unmarked(self.store.position().await?),
        };
        let mut expiry = Expiry::begin(&*self.store, filter.chain.clone(), start.position).await?;
        let mut cursor = if after.is_none() && start.position == 0 { start } else { self.check_cursor(start).await? };
        let engine = self.clone();
        Ok(async_stream::try_stream! {
            let mut waiting: VecDeque<Arc<Live>> = VecDeque::new();
            let (mut behind, mut may_have_ended, mut due) = (true, true, Some(Instant::now()));
            // It had read the whole log when it last waited, so whatever it reads next is new.
            let mut has_waited = false;
            loop {
                let store = engine.store.for_recent().filter(|_| has_waited).unwrap_or(&*engine.store);
                let (mut records, mut events, position) = (Vec::new(), Vec::new(), cursor.position);
                let mut is_over = false;
                if behind {
                    let is_in_doubt = matches!(*subscription.news.borrow_and_update(), News::Unknown);
                    // The cursor's own event is read again with each page, so that no restore can fall between a check
                    // of the cursor and the read.
                    records = store.events(filter.chain.as_ref(), position - 1, PAGE).await?;
                    behind = records.len() == PAGE;
                    let own = records.first().is_some_and(|first| first.position == position).then(|| records.remove(0));
                    let read = records.len();
                    events = admit(&filter, &mut records)?;
                    behind |= records.len() < read;
                    expiry.check(&*engine.store, position, &records, is_in_doubt).await?;
                    if position > 0 && own.is_none_or(|own| !cursor.fits(own.hash)) {
                        engine.check_cursor(cursor).await?;
                    }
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
                let page = Self::page(store, &filter, cursor, records.into_iter().zip(events).collect(), &mut waiting).await?;
                cursor = page.cursor;
                if !page.entries.is_empty() || is_over || due.is_some_and(|due| due <= Instant::now()) {
                    yield page;
                    due = heartbeats.then(|| Instant::now() + HEARTBEAT);
                }
                if is_over {
                    break;
                }
                has_waited = !behind;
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
        store: &dyn Driver,
        filter: &Filter,
        mut cursor: Cursor,
        records: Vec<(Record, Option<Event>)>,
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
        release(&mut entries, cursor.position);
        for (record, event) in records {
            cursor = Cursor::at(record.position, record.hash);
            if let Some(mut event) = event {
                payloads.extend(event.payloads().into_iter().map(|payload| (record.chain.clone(), payload.clone())));
                entries.push(Entry::Logged(Box::new((record, event))));
            }
            release(&mut entries, cursor.position);
        }
        let previews = Previews::fetch(store, payloads.iter().map(|(chain, payload)| (chain, payload))).await?;
        Ok(Page { entries, previews, cursor })
    }
}
