//! Erasing and pruning. One commit logs the act and makes the chain unreadable; its rows then go in sweeps, each a
//! commit of bounded size, which any node will finish if this one does not.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use ripieno_core::{Error, Name, TaskId, Time};
use ripieno_machine::{
    log::{Point, Tombstone},
    node::Admin,
    task::SERVER,
};

use super::{Engine, chores::Chore, stopping};

const CHAINS_PER_COMMIT: usize = 128;
const PLACES_PER_QUERY: usize = 1024;

/// A chain that may be old enough to prune, with the positions between which its events lie.
struct Candidate {
    id: TaskId,
    first: i64,
    last: i64,
}

impl Engine {
    pub(super) async fn sweep(&self) -> Result<(), Error> {
        while !self.chore(Chore::Sweep).await? {
            if self.stopping.is_cancelled() {
                return Err(stopping());
            }
        }
        Ok(())
    }

    /// Prunes the chains that ended at least `age` ago, and returns their number. Without an actor it only counts.
    pub async fn prune(&self, age: Duration, actor: Option<&Name>) -> Result<usize, Error> {
        let cutoff = Time::from(SystemTime::now()).minus(age);
        let is_old = |time: Time| time <= cutoff;
        let (mut pruned, mut after) = (0, Some(0));
        while let Some(position) = after {
            let (rows, last) = self.store.oldest_tasks(position, CHAINS_PER_COMMIT).await?;
            after = last.filter(|_| rows.last().is_none_or(|row| is_old(row.summary.created)));
            let ended = rows
                .into_iter()
                .filter(|row| row.summary.closed && row.summary.end.as_ref().is_some_and(|(end, _)| is_old(*end)));
            let (candidates, conversations): (Vec<_>, Vec<_>) = ended
                .map(|row| {
                    let conversation = row.summary.submission.conversation.unwrap_or_default();
                    (Candidate { id: row.id, first: row.created, last: row.head.position }, conversation)
                })
                .unzip();
            pruned += self.prune_chains(self.tombstones(&candidates).await?, actor).await?;
            if let Some(actor) = actor {
                self.forget_emptied(conversations, actor).await?;
            }
        }
        for (id, head) in self.store.call_chains().await?.into_iter().filter(|(id, _)| *id < TaskId::calls(cutoff)) {
            let first = self.store.events(Some(&id), 0, 1).await?.first().map_or(0, |record| record.position);
            pruned += self
                .prune_chains(self.tombstones(&[Candidate { id, first, last: head.position }]).await?, actor)
                .await?;
        }
        if pruned > 0 && actor.is_some() {
            self.chore(Chore::Scrub).await?;
        }
        Ok(pruned)
    }

    async fn prune_chains(&self, tombstones: Vec<Tombstone>, actor: Option<&Name>) -> Result<usize, Error> {
        let Some(actor) = actor.filter(|_| !tombstones.is_empty()) else { return Ok(tombstones.len()) };
        let pruned = self.perform(actor, |reply| Admin::Prune(tombstones, reply)).await?;
        self.sweep().await.map(|()| pruned)
    }

    /// Made outside the writer: they depend only on events and checkpoints that come before each chain's last.
    async fn tombstones(&self, chains: &[Candidate]) -> Result<Vec<Tombstone>, Error> {
        let span = chains.iter().map(|chain| chain.first).min().zip(chains.iter().map(|chain| chain.last).max());
        let Some((first, last)) = span else { return Ok(Vec::new()) };
        let checkpoints = self.store.checkpoints(first, last).await?;
        let mut places = chains
            .iter()
            .flat_map(|chain| {
                let during = checkpoints.iter().filter(|position| (chain.first..chain.last).contains(position));
                during.chain([&chain.last]).map(|&position| (chain.id.clone(), position))
            })
            .collect::<Vec<_>>()
            .into_iter();
        let mut points: BTreeMap<TaskId, BTreeMap<i64, Point>> = BTreeMap::new();
        while places.len() > 0 {
            for record in self.store.last_events(&places.by_ref().take(PLACES_PER_QUERY).collect::<Vec<_>>()).await? {
                points
                    .entry(record.chain.clone())
                    .or_default()
                    .extend(Point::of(&record).map(|point| (point.position, point)));
            }
        }
        // A chain whose last event is damaged or missing stays, as evidence of that.
        let tombstone = |chain: &Candidate| {
            let points = points.remove(&chain.id).filter(|points| points.contains_key(&chain.last))?;
            Some(Tombstone { task_id: chain.id.clone(), points: points.into_values().collect() })
        };
        Ok(chains.iter().filter_map(tombstone).collect())
    }

    /// Until the node stops: finishes what a crash or a caller has left half done, and prunes what is past `retention`.
    pub async fn clear_out(self, retention: Option<Duration>) {
        const MINUTE: Duration = Duration::from_secs(60);
        let pause = retention.map_or(MINUTE, |age| (age / 10).clamp(Duration::from_millis(250), MINUTE));
        let once = async || {
            if self.store.has_leftovers().await? || self.store.has_expired_files(self.clock.steady()).await? {
                self.sweep().await?;
                self.chore(Chore::Scrub).await?;
            }
            if self.store.has_uploads().await? {
                while !self.chore(Chore::SweepUploads).await? {}
                self.chore(Chore::Scrub).await?;
            }
            if let Some(age) = retention { self.prune(age, Some(&SERVER)).await.map(drop) } else { Ok(()) }
        };
        while let Some(result) = self.stopping.run_until_cancelled(once()).await {
            if let Err(error) = result {
                tracing::warn!("cannot clear out old tasks now: {error}");
            }
            self.stopping.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }
}
