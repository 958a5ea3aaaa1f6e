//! The cache of steps' outputs, and who is connected: what tasks ask about the world outside them.

use std::time::Duration;

use ripieno_core::{Digest, Error, Json, Name, TaskId, object};
use ripieno_machine::{
    rows::{AgentRow, CacheRow, CopyKind},
    task::{self, CacheLookup, Cacheable, Contributor, Definition, SERVER, Task},
};

use super::Node;
use crate::store::Driver;

/// How long an entry says that a step is at work. If it takes longer, a twin may run beside it.
const IN_FLIGHT: Duration = Duration::from_secs(24 * 3600);

pub struct Registration<'a> {
    pub worker: &'a Name,
    pub agent: &'a AgentRow,
}

impl Node {
    pub(super) async fn load_roster(&mut self, db: &dyn Driver) -> Result<(), Error> {
        if self.round.roster.is_none() {
            self.round.roster = Some(db.workers().await?);
        }
        Ok(())
    }

    /// Each agent as each of its workers registered it, oldest first, with this round's comings and goings. The roster
    /// must have been loaded in this round.
    pub(super) fn registered(&self) -> impl Iterator<Item = Registration<'_>> {
        let changes = &self.round.batch.workers;
        let stored = self.round.roster.iter().flatten().filter(|row| !changes.contains_key(&row.lease_owner));
        let mut workers: Vec<_> = stored.chain(changes.values().flatten()).collect();
        workers.sort_by_key(|worker| worker.connected);
        workers
            .into_iter()
            .flat_map(|row| row.agents.iter().map(|agent| Registration { worker: &row.lease_owner.worker, agent }))
    }

    /// `None` if the roster has not been loaded in this round.
    pub(super) fn describe_agents(&self) -> Option<Json> {
        self.round.roster.as_ref()?;
        let schema = |text: &String| Json::parse(text.clone()).ok();
        let describe = |agent: &AgentRow| {
            object! {
                "name": agent.name,
                "description": agent.description,
                "input_schema": schema(&agent.input_schema),
                "output_schema": schema(&agent.output_schema),
            }
        };
        let newest: std::collections::BTreeMap<&str, &AgentRow> =
            self.registered().map(|row| (row.agent.name.as_str(), row.agent)).collect();
        let described: Vec<Json> = newest.values().map(|agent| describe(agent)).collect();
        Some(Json::map(newest.into_keys().zip(&described)))
    }

    /// Without the store's secret, an id would confirm a guess at an input.
    fn entry_id(&self, lookup: &CacheLookup) -> Digest {
        Digest::of(&[&self.engine.identity.secret, &lookup.key.0])
    }

    /// Answers a task's lookups, apart from those whose twin is still at work. Those ask again, ever less often.
    pub(super) async fn look_up(&mut self, db: &dyn Driver, id: &TaskId) -> Result<(), Error> {
        let now = self.now;
        let Some(task) = self.cache.get_mut(id).map(|cached| &mut cached.task) else { return Ok(()) };
        let lookups = task.due_lookups(now);
        let Some(youngest) = lookups.iter().map(|lookup| now.since(lookup.since)).min() else { return Ok(()) };
        task.look_again(now + (youngest / 10).clamp(Duration::from_millis(20), Duration::from_secs(1)));
        let ids: Vec<Digest> = lookups.iter().map(|lookup| self.entry_id(lookup)).collect();
        let stored = db.cached(&ids).await?;
        self.load_roster(db).await?;
        for (entry, lookup) in ids.into_iter().zip(lookups) {
            let row = self.round.batch.cache.get(&entry).or(stored.get(&entry)).cloned();
            let is_uncacheable = row.as_ref().is_some_and(|row| row.uncacheable && row.expires >= now);
            let answer = match row.filter(|_| !is_uncacheable) {
                Some(row) if row.output.is_none() && self.is_at_work(db, &row).await? => continue,
                Some(row) => self.reuse(db, id, row, &lookup).await?,
                None => None,
            };
            if answer.is_none() && !is_uncacheable {
                let row = CacheRow {
                    task: id.clone(),
                    frame: lookup.step,
                    time: now,
                    expires: now + IN_FLIGHT,
                    output: None,
                    contributors: Vec::new(),
                    uncacheable: false,
                };
                self.round.batch.cache.insert(entry, row);
            }
            let answer = Ok(answer.unwrap_or_else(Json::null));
            _ = self.decide(id, task::Command::Answer { frame: lookup.frame, answer }, &SERVER);
        }
        Ok(())
    }

    async fn is_at_work(&mut self, db: &dyn Driver, row: &CacheRow) -> Result<bool, Error> {
        self.load(db, vec![row.task.clone()]).await?;
        Ok(self.cache.get(&row.task).is_some_and(|cached| cached.task.is_filling_cache(row.frame)))
    }

    async fn reuse(
        &mut self,
        db: &dyn Driver,
        id: &TaskId,
        row: CacheRow,
        lookup: &CacheLookup,
    ) -> Result<Option<Json>, Error> {
        let (Some(mut output), Some(cached)) = (row.output, self.cache.get(id)) else { return Ok(None) };
        let is_current = |contributor| self.is_current(contributor, &cached.task, lookup);
        if self.now > row.expires.min(row.time + lookup.max_age) || !row.contributors.iter().all(is_current) {
            return Ok(None);
        }
        db.fetch(vec![(&row.task, &mut output)]).await?;
        let Some(output) = output.body else { return Ok(None) };
        self.round.batch.removals.copied(&row.task, id, CopyKind::Cache);
        Ok(Some(object! {"output": output, "task_id": row.task}))
    }

    /// Whether the agent would do for this task what it did for the cached one. While it has no worker, it is taken to.
    fn is_current(&self, Contributor { agent, definition }: &Contributor, task: &Task, lookup: &CacheLookup) -> bool {
        let workers: Vec<_> = self.registered().filter(|row| row.agent.name == *agent).collect();
        match (task.declared(lookup.frame, agent), definition) {
            (Some(declared), _) => *definition == Definition::Declared(declared.version()),
            (None, Definition::Declared(_)) => false,
            (None, Definition::Version(version)) => workers.last().is_none_or(|row| row.agent.version == *version),
            (None, Definition::Worker(worker)) => {
                workers.last().is_none_or(|row| row.agent.version.is_empty())
                    && (workers.is_empty() || workers.iter().any(|row| row.worker == worker))
            }
        }
    }

    pub(super) fn keep_output(&mut self, id: &TaskId, Cacheable { lookup, output, contributors }: Cacheable) {
        let row = CacheRow {
            task: id.clone(),
            frame: lookup.step,
            time: self.now,
            expires: self.now + lookup.max_age,
            uncacheable: output.is_none(),
            output,
            contributors,
        };
        self.round.batch.cache.insert(self.entry_id(&lookup), row);
    }
}
