//! The cache of steps' outputs, which tasks share. Its rows are in steady time.

use std::time::Duration;

use ripieno_core::{Digest, Json, TaskId, object};

use super::{Blocked, Node, sessions::Registration, transaction::Transaction};
use crate::{
    rows::{CacheRow, CopyKind},
    task::{self, CacheLookup, Cacheable, Contributor, Definition, SERVER, Task},
};

/// How long an entry says that a step is at work. If it takes longer, a twin may run beside it.
const IN_FLIGHT: Duration = Duration::from_secs(24 * 3600);
/// One tick answers hits until their outputs pass this. The rest wait for the next.
const MAX_BYTES_PER_TICK: usize = 1 << 20;

enum Finding {
    Hit {
        source: TaskId,
        output: Digest,
    },
    /// The step is to run. Its twins wait for it, unless its output is known to be of no use to them.
    Miss {
        claims: bool,
    },
    TwinAtWork,
}

/// Without the store's secret, an id would confirm a guess at an input.
fn entry_id(lookup: &CacheLookup, secret: &[u8]) -> Digest {
    Digest::of(&[secret, &lookup.key.0])
}

pub fn keep(id: &TaskId, cacheable: Cacheable, secret: &[u8], transaction: &mut Transaction) {
    let (Cacheable { lookup, output, contributors }, now) = (cacheable, transaction.now.steady());
    let row = CacheRow {
        task: id.clone(),
        frame: lookup.step,
        time: now,
        expires: now + lookup.max_age,
        uncacheable: output.is_none(),
        output: output.map(|output| output.reference()),
        contributors,
    };
    transaction.batch.cache.insert(entry_id(&lookup, secret), row);
}

/// Whether the agent would do for this task what it did for the cached one. While it has no worker, it is taken to.
fn is_current(contributor: &Contributor, task: &Task, lookup: &CacheLookup, registered: &[Registration]) -> bool {
    let Contributor { agent, definition } = contributor;
    let workers: Vec<_> = registered.iter().filter(|it| it.agent.name == *agent).collect();
    match (task.declared(lookup.frame, agent), definition) {
        (Some(declared), _) => *definition == Definition::Declared(declared.version()),
        (None, Definition::Declared(_)) => false,
        (None, Definition::Version(version)) => workers.last().is_none_or(|it| it.agent.version == *version),
        (None, Definition::Worker(worker)) => {
            workers.last().is_none_or(|it| it.agent.version.is_empty())
                && (workers.is_empty() || workers.iter().any(|it| it.worker == worker))
        }
    }
}

impl Node {
    /// Answers a task's lookups, apart from those whose twin is still at work. Those ask again, ever less often.
    pub(super) fn look_up(&mut self, id: &TaskId) -> Result<(), Blocked> {
        self.follow_clock(id);
        let now = self.transaction.now;
        self.deciding = Some(id.clone());
        let mut lookups = self.tasks.get(id).map(|loaded| loaded.task.due_lookups(now.wall)).unwrap_or_default();
        self.deciding = None;
        let Some(youngest) = lookups.iter().map(|lookup| now.wall.since(lookup.since)).min() else { return Ok(()) };
        let entries: Vec<Digest> = lookups.iter().map(|lookup| entry_id(lookup, &self.config.secret)).collect();
        self.tables.cache.require(&entries).and(self.tables.workers.require([&()]))?;

        // All that the answers need is read first, in one go.
        let (mut bytes, mut reads, mut count) = (0, Ok(()), 0);
        for (entry, lookup) in entries.iter().zip(&lookups) {
            if bytes > MAX_BYTES_PER_TICK {
                break;
            }
            count += 1;
            match self.find(id, entry, lookup) {
                Ok(Finding::Hit { source, output }) => {
                    bytes += self.cache_row(entry)?.and_then(|row| row.output).map_or(0, |output| output.size);
                    reads = reads.and(self.tables.content.require([&(source, output)]));
                }
                found => reads = reads.and(found.map(drop)),
            }
        }
        reads?;
        let delay = (youngest / 10).clamp(Duration::from_millis(20), Duration::from_secs(1));
        if let Some(loaded) = self.tasks.get_mut(id) {
            loaded.task.look_again(if count < lookups.len() { now.wall } else { now.wall + delay });
        }
        lookups.truncate(count);
        for (entry, lookup) in entries.into_iter().zip(lookups) {
            // An earlier answer may have made this lookup the twin of a step that is now at work.
            let (answer, claims) = match self.find(id, &entry, &lookup).unwrap_or(Finding::TwinAtWork) {
                Finding::TwinAtWork => continue,
                Finding::Miss { claims } => (None, claims),
                Finding::Hit { source, output } => match self.tables.content.peek(&(source.clone(), output)) {
                    None => continue,
                    Some(None) => (None, true),
                    Some(Some(output)) => {
                        self.transaction.batch.removals.copied(&source, id, CopyKind::Cache);
                        (Some(object! {"output": output, "task_id": source}), false)
                    }
                },
            };
            if claims {
                let (time, frame) = (now.steady(), lookup.step);
                let (output, contributors, uncacheable) = Default::default();
                let row = CacheRow {
                    task: id.clone(),
                    frame,
                    time,
                    expires: time + IN_FLIGHT,
                    output,
                    contributors,
                    uncacheable,
                };
                self.transaction.batch.cache.insert(entry, row);
            }
            let answer = Ok(answer.unwrap_or_else(Json::null));
            _ = self.decide_here(id, task::Command::Answer { frame: lookup.frame, answer }, &SERVER);
        }
        Ok(())
    }

    fn cache_row(&mut self, entry: &Digest) -> Result<Option<CacheRow>, Blocked> {
        Ok(self.transaction.batch.cache.get(entry).or(self.tables.cache.get(entry)?.as_ref()).cloned())
    }

    fn find(&mut self, id: &TaskId, entry: &Digest, lookup: &CacheLookup) -> Result<Finding, Blocked> {
        if self.tasks.get(id).is_some_and(|loaded| loaded.task.is_isolated()) {
            return Ok(Finding::Miss { claims: false });
        }
        let now = self.transaction.now.steady();
        let Some(row) = self.cache_row(entry)? else { return Ok(Finding::Miss { claims: true }) };
        let Some(output) = &row.output else {
            if row.uncacheable {
                return Ok(Finding::Miss { claims: row.expires < now });
            }
            let is_at_work = match self.tasks.load(&row.task, false, &mut self.tables) {
                Err(Blocked::Task) => true,
                loaded => {
                    loaded? && self.tasks.get(&row.task).is_some_and(|twin| twin.task.is_filling_cache(row.frame))
                }
            };
            return Ok(if is_at_work { Finding::TwinAtWork } else { Finding::Miss { claims: true } });
        };
        let registered = self.tables.registered(&self.transaction.batch)?;
        let is_usable = now <= row.expires.min(row.time + lookup.max_age)
            && self.tasks.get(id).is_some_and(|loaded| {
                row.contributors.iter().all(|contributor| is_current(contributor, &loaded.task, lookup, &registered))
            });
        if !is_usable {
            return Ok(Finding::Miss { claims: true });
        }
        // The store does not have it yet.
        let key = (row.task.clone(), output.digest);
        if let Some(json) = self.transaction.batch.payloads.get(&key) {
            self.tables.content.set(key, Some(json.clone()));
        }
        Ok(Finding::Hit { source: row.task, output: output.digest })
    }
}
