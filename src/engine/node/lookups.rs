//! The cache of steps' outputs, and who is connected: what tasks ask about the world outside them.

use std::time::Duration;

use super::Node;
use crate::{
    store::{AgentRow, CacheRow, Driver},
    task::{self, Cacheable, SERVER, Sought},
    types::{Digest, Fault, Json, TaskId, object},
};

/// How long an entry says that a step is at work. If it takes longer, a twin may run beside it.
const IN_FLIGHT: Duration = Duration::from_secs(24 * 3600);

impl Node {
    pub(super) async fn load_roster(&mut self, db: &dyn Driver) -> Result<(), Fault> {
        if self.round.roster.is_none() {
            self.round.roster = Some(db.workers().await?);
        }
        Ok(())
    }

    /// Each agent as each of its workers registered it, oldest first, with this round's comings and goings.
    fn registered(&self) -> Option<impl Iterator<Item = &AgentRow>> {
        let changes = &self.round.batch.workers;
        let stored = self.round.roster.as_ref()?.iter().filter(|row| !changes.contains_key(&row.holder));
        let mut workers: Vec<_> = stored.chain(changes.values().flatten()).collect();
        workers.sort_by_key(|worker| worker.connected);
        Some(workers.into_iter().flat_map(|worker| &worker.agents))
    }

    /// `None` if the roster has not been loaded in this round.
    pub(super) fn describe_agents(&self) -> Option<Json> {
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
            self.registered()?.map(|agent| (agent.name.as_str(), agent)).collect();
        let described: Vec<Json> = newest.values().map(|agent| describe(agent)).collect();
        Some(Json::map(newest.into_keys().zip(&described)))
    }

    /// Without the store's secret, an id would confirm a guess at an input.
    fn entry_id(&self, sought: &Sought) -> Digest {
        Digest::of(&[&self.engine.identity.secret, &sought.key.0])
    }

    /// Answers a task's lookups, apart from those whose twin is still at work. Those ask again, ever less often.
    pub(super) async fn look_up(&mut self, db: &dyn Driver, id: &TaskId) -> Result<(), Fault> {
        let now = self.now;
        let Some(task) = self.cache.get_mut(id).map(|cached| &mut cached.task) else { return Ok(()) };
        let lookups = task.due_lookups(now);
        let Some(youngest) = lookups.iter().map(|sought| now.since(sought.since)).min() else { return Ok(()) };
        task.look_again(now + (youngest / 10).clamp(Duration::from_millis(20), Duration::from_secs(1)));
        let ids: Vec<Digest> = lookups.iter().map(|sought| self.entry_id(sought)).collect();
        let stored = db.cached(&ids).await?;
        self.load_roster(db).await?;
        for (entry, sought) in ids.into_iter().zip(lookups) {
            let answer = match self.round.batch.cache.get(&entry).or(stored.get(&entry)).cloned() {
                Some(row) if row.output.is_none() && self.is_at_work(db, &row).await? => continue,
                Some(row) => self.reusable(db, row, &sought).await?,
                None => None,
            };
            if answer.is_none() {
                let row = CacheRow {
                    task: id.clone(),
                    frame: sought.step,
                    time: now,
                    expires: now + IN_FLIGHT,
                    output: None,
                };
                self.round.batch.cache.insert(entry, row);
            }
            let answer = Ok(answer.unwrap_or_else(Json::null));
            _ = self.decide(id, task::Command::Answer { frame: sought.frame, answer }, &SERVER);
        }
        Ok(())
    }

    async fn is_at_work(&mut self, db: &dyn Driver, row: &CacheRow) -> Result<bool, Fault> {
        self.load(db, vec![row.task.clone()]).await?;
        Ok(self.cache.get(&row.task).is_some_and(|cached| cached.task.is_filling_cache(row.frame)))
    }

    async fn reusable(&mut self, db: &dyn Driver, row: CacheRow, sought: &Sought) -> Result<Option<Json>, Fault> {
        let Some((mut output, version)) = row.output else { return Ok(None) };
        // With no worker connected, the entry's version is the last one known.
        let newest = self.registered().into_iter().flatten().filter(|agent| agent.name == sought.agent).last();
        let current = sought.version.as_ref().or(newest.map(|agent| &agent.version));
        if current.is_some_and(|current| *current != version) || self.now > row.expires.min(row.time + sought.max_age) {
            return Ok(None);
        }
        db.fetch(vec![(&row.task, &mut output)]).await?;
        Ok(output.body.map(|output| object! {"output": output, "task_id": row.task}))
    }

    pub(super) fn keep_output(&mut self, id: &TaskId, Cacheable { sought, output }: Cacheable) {
        if output.is_some() {
            let row = CacheRow {
                task: id.clone(),
                frame: sought.step,
                time: self.now,
                expires: self.now + sought.max_age,
                output,
            };
            self.round.batch.cache.insert(self.entry_id(&sought), row);
        }
    }
}
