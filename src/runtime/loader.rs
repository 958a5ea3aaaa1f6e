//! Answers the node's reads. Short tasks are loaded at once, in a few queries for all; long ones in the background.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use ripieno_core::{Code, Contents, Digest, Error, Json, TaskId, catch};
use ripieno_machine::{
    log::Record,
    node::{Input, Load, Loaded, LoadedTask, MANY_EVENTS, Reads, Replay, Rows},
};

use super::{offload, run::Run};
use crate::store::Driver;

/// What is loaded under the lock at most, of one task and in one transaction.
const MAX_TASK_EVENTS: u64 = 512;
const MAX_PLAN_BYTES: usize = 64 << 10;
const MAX_EVENTS: u64 = 4096;
const MAX_BYTES: usize = 8 << 20;
/// A task with more content is loaded without it.
const MAX_PRELOAD_BYTES: usize = 512 << 10;
const EVENTS_PER_PAGE: usize = 2048;
/// So that a store which fails is not asked again at once.
const RETRY_AFTER: Duration = Duration::from_millis(200);

/// What one transaction may still load under the lock.
pub struct Allowance {
    events: u64,
    bytes: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { events: MAX_EVENTS, bytes: MAX_BYTES }
    }
}

impl Allowance {
    fn take(&mut self, load: &Load) -> bool {
        let submission = &load.row.summary.submission;
        let plans = submission.plan.size + submission.library.as_ref().map_or(0, |library| library.size);
        let fits = load.events() <= MAX_TASK_EVENTS.min(self.events)
            && (load.stale.is_some() || plans <= MAX_PLAN_BYTES.min(self.bytes));
        if fits {
            (self.events, self.bytes) = (self.events - load.events(), self.bytes.saturating_sub(plans));
        }
        fits
    }
}

impl Run {
    /// `db` is the writer, which holds the lock.
    pub(super) async fn read(
        self: &Arc<Self>,
        db: &dyn Driver,
        reads: Reads,
        allowance: &mut Allowance,
    ) -> Result<Rows, Error> {
        let Reads {
            accounts,
            chains,
            knowledge,
            past_knowledge,
            spaces,
            versions,
            rows,
            keys,
            plans,
            triggers,
            cache,
            queues,
            subjects,
            content,
            workers,
            nodes,
            holds,
            tasks,
        } = reads;
        let (short, long): (Vec<_>, Vec<_>) = tasks.into_iter().partition(|load| allowance.take(load));
        long.into_iter().for_each(|load| drop(tokio::spawn(self.clone().load_in_background(load))));
        let mut plan_versions = Vec::new();
        for name in plans {
            plan_versions.extend(db.plan_versions(&name).await?);
        }
        Ok(Rows {
            accounts: db.accounts(&accounts).await?,
            chains: db.heads(&chains).await?,
            knowledge: db.knowledge(&knowledge).await?,
            past_knowledge: db.past_knowledge(&past_knowledge).await?,
            spaces: db.space_owners(&spaces).await?,
            versions: db.knowledge_writers(&versions).await?,
            rows: db.tasks(&rows).await?,
            keys: db.keys(&keys).await?,
            plans: plan_versions,
            triggers: db.triggers(&triggers).await?,
            cache: db.cached(&cache).await?,
            queues: db.queues(&queues).await?,
            subjects: db.subjects(&subjects).await?,
            content: db.contents(&content.into_iter().collect()).await?,
            workers: if workers { db.workers().await? } else { Vec::new() },
            nodes: if nodes { db.nodes().await? } else { Default::default() },
            holds: if holds { db.holds().await? } else { Vec::new() },
            tasks: self.load_together(db, short, allowance).await?,
        })
    }

    fn replay(&self, load: Load) -> Replay {
        let id = load.row.id.clone();
        Replay::new(load, || Contents::new(self.engine.content_source(&id)))
    }

    async fn load_together(
        &self,
        db: &dyn Driver,
        loads: Vec<Load>,
        allowance: &mut Allowance,
    ) -> Result<Vec<Loaded>, Error> {
        let replays: Vec<Replay> = loads.into_iter().map(|load| self.replay(load)).collect();
        let after: Vec<_> = replays.iter().map(|replay| (replay.id().clone(), replay.position())).collect();
        let mut tails: HashMap<TaskId, Vec<Record>> = HashMap::new();
        for record in db.tails(&after).await? {
            tails.entry(record.chain.clone()).or_default().push(record);
        }
        let (mut replayed, mut keys) = (Vec::new(), HashSet::new());
        for mut replay in replays {
            let (id, most) = (replay.id().clone(), MAX_PRELOAD_BYTES.min(allowance.bytes));
            let wanted = apply(&mut replay, &tails.remove(&id).unwrap_or_default()).and_then(|()| replay.wanted(most));
            for (digest, size) in wanted.iter().flatten() {
                keys.insert((id.clone(), *digest));
                allowance.bytes = allowance.bytes.saturating_sub(*size);
            }
            replayed.push((id, replay, wanted));
        }
        let mut found = db.contents(&keys).await?;
        let finish = |(id, replay, wanted): (TaskId, Replay, Result<_, Error>)| Loaded {
            result: wanted.and_then(|wanted| self.finish(replay, wanted, &mut found)),
            id,
        };
        Ok(replayed.into_iter().map(finish).collect())
    }

    fn finish(
        &self,
        replay: Replay,
        wanted: HashMap<Digest, usize>,
        found: &mut HashMap<(TaskId, Digest), Json>,
    ) -> Result<Box<LoadedTask>, Error> {
        for digest in wanted.into_keys() {
            replay.preload(digest, found.remove(&(replay.id().clone(), digest)))?;
        }
        catch(|| replay.finish(|submission| self.engine.plans.program(submission, &self.engine.limits)))?
    }

    async fn load_in_background(self: Arc<Self>, load: Load) {
        let (id, pool) = (load.row.id.clone(), &self.engine.pool);
        // A few long replays must not hold up the many that merely came too many at once.
        let _turn = if load.events() <= MAX_TASK_EVENTS { &pool.short_loads } else { &pool.long_loads }.acquire().await;
        let result = self.load_alone(load).await;
        if result.as_ref().is_err_and(|error| error.code == Code::Unavailable) {
            tokio::time::sleep(RETRY_AFTER).await;
        }
        self.hand_back(Input::Loaded(Loaded { id, result }));
    }

    async fn load_alone(self: &Arc<Self>, load: Load) -> Result<Box<LoadedTask>, Error> {
        let (db, id) = (&*self.engine.store, load.row.id.clone());
        let may_have_snapshot = load.stale.is_none() && load.events() >= MANY_EVENTS;
        let mut replay = self.replay(load);
        if may_have_snapshot
            && let Some(snapshot) = db.snapshot(&id).await?
            && let Some(last) = db.events(Some(&id), snapshot.position - 1, 1).await?.pop()
        {
            let restore = move || {
                catch(|| snapshot.task()).into_iter().flatten().for_each(|task| replay.restore(task, &last));
                Ok(replay)
            };
            replay = offload(usize::MAX, restore).await?;
        }
        while !replay.is_complete() {
            let records = db.events(Some(&id), replay.position(), EVENTS_PER_PAGE).await?;
            if records.is_empty() {
                break;
            }
            replay = offload(records.len() * 256, move || apply(&mut replay, &records).map(|()| replay)).await?;
        }
        let (replay, wanted) =
            offload(usize::MAX, move || replay.wanted(MAX_PRELOAD_BYTES).map(|wanted| (replay, wanted))).await?;
        let mut found = db.contents(&wanted.keys().map(|digest| (id.clone(), *digest)).collect()).await?;
        let run = self.clone();
        offload(usize::MAX, move || run.finish(replay, wanted, &mut found)).await
    }
}

fn apply(replay: &mut Replay, records: &[Record]) -> Result<(), Error> {
    catch(|| records.iter().try_for_each(|record| replay.apply(record)))?
}
