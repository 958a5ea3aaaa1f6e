//! An attempt's search or listing of memory. The node says where to look, the runtime looks off the writer, and the
//! node then records what was found.

use std::collections::BTreeMap;

use ripieno_core::{Error, Layer, Name, TaskId};

use super::{Blocked, Node, Reply, decide::task_has_ended, execute::Acting};
use crate::{
    rows::MemoryRow,
    task::{self, Match, MemoryQuery, Version},
};

/// Keys are as the attempt names them, and values may have to be fetched.
pub enum QuerySource {
    /// An earlier attempt was given this answer.
    Journal(Vec<Match>),
    Space(Name),
    /// For an isolated task.
    PastSpace(PastSpace),
    /// The newest versions in a layer of the task's own memory, by key.
    Values(Vec<MemoryRow>),
}

/// A space as it stood at a position, with a task's own writes on top.
pub struct PastSpace {
    pub space: Name,
    pub as_of: i64,
    /// The task's last write of each key, deletions included.
    pub own: BTreeMap<Name, MemoryRow>,
}

impl Node {
    /// The space that the attempt's knowledge is in, if it may read that.
    fn readable_space(&mut self, id: &TaskId, acting: &Acting) -> Result<Result<Name, Error>, Blocked> {
        let Some(task) = self.tasks.get(id).map(|loaded| &loaded.task) else { return Ok(Err(task_has_ended())) };
        let space = task.require_space(acting.attempt).cloned();
        let (Ok(name), Some(client)) = (&space, task.confinement(acting.attempt.frame, false)) else {
            return Ok(space);
        };
        self.tables.spaces.require([name])?;
        Ok(self.tables.check_access(name, client, false).and(space))
    }

    fn recorded_matches(&self, id: &TaskId, acting: &Acting, query: &MemoryQuery) -> Option<Vec<Match>> {
        self.tasks.get(id)?.task.recorded_matches(acting.attempt, query).map(<[Match]>::to_vec)
    }

    pub(super) fn begin_query(
        &mut self,
        id: &TaskId,
        acting: &Acting,
        query: &MemoryQuery,
    ) -> Result<Result<QuerySource, Error>, Blocked> {
        if let Some(matches) = self.recorded_matches(id, acting, query) {
            return Ok(self.record_query(id, acting, query, matches).map(QuerySource::Journal));
        }
        if query.layer == Layer::Knowledge {
            let space = self.readable_space(id, acting)?;
            let isolated = self.tasks.get(id).and_then(|loaded| Some((&loaded.task, loaded.task.knowledge_as_of()?)));
            return Ok(space.map(|space| match isolated {
                Some((task, as_of)) => QuerySource::PastSpace(PastSpace { own: task.own_rows(&space), space, as_of }),
                None => QuerySource::Space(space),
            }));
        }
        let Some(task) = self.tasks.get(id).map(|loaded| &loaded.task) else { return Ok(Err(task_has_ended())) };
        let own = self.own_key(id, acting, query.layer, &Name::default());
        let rows = task.remembered(query.layer).filter_map(|version| {
            let mut row = version.row(id);
            row.memo.key = row.memo.key.strip_prefix(own.as_str())?.into();
            row.memo.value.iter_mut().for_each(|value| value.pin());
            Some(row)
        });
        Ok(Ok(QuerySource::Values(rows.collect())))
    }

    /// The values of `matches` carry their content, unless they are withheld.
    pub(super) fn end_query(
        &mut self,
        id: &TaskId,
        acting: &Acting,
        (query, matches): (&MemoryQuery, &[Match]),
        reply: Reply<Vec<Match>>,
    ) -> Result<(), Blocked> {
        let version = |found: &Match| Version::from(&found.row.memo);
        let is_knowledge = query.layer == Layer::Knowledge;
        let mut allowed = Ok(());
        if is_knowledge {
            // Since the runtime looked, another key may have begun the space, or a version may have been erased.
            let versions = self.tables.versions.require(&Vec::from_iter(matches.iter().map(version)));
            allowed = self.readable_space(id, acting)?.map(drop);
            versions?;
        }
        let matches = self.recorded_matches(id, acting, query).unwrap_or_else(|| {
            let is_own =
                |found: &Match| found.row.chain == *id && self.tasks.get(id).is_some_and(|it| it.task.is_isolated());
            let exists =
                |found: &&Match| !is_knowledge || is_own(found) || self.tables.writer_of(&version(found)).is_some();
            let copy_into_task = |found: &Match| {
                let mut found = found.clone();
                let memo = &mut found.row.memo;
                memo.key = self.own_key(id, acting, query.layer, &memo.key);
                if let Some(content) = memo.value.as_ref().and_then(|value| value.body.clone()) {
                    memo.value = Some(self.tasks.get(id)?.task.salt.payload(content));
                }
                Some(found)
            };
            matches.iter().filter(exists).filter_map(copy_into_task).collect()
        });
        let answer = allowed.and_then(|()| self.record_query(id, acting, query, matches));
        self.reply(reply, answer);
        Ok(())
    }

    /// Returns the matches as the attempt is to see them.
    fn record_query(
        &mut self,
        id: &TaskId,
        acting: &Acting,
        query: &MemoryQuery,
        mut matches: Vec<Match>,
    ) -> Result<Vec<Match>, Error> {
        let command =
            task::Command::RecordQuery { attempt: acting.attempt, query: query.clone(), matches: matches.clone() };
        self.decide_here(id, command, &acting.actor)?;
        let own = self.own_key(id, acting, query.layer, &Name::default());
        for Match { row: MemoryRow { memo, .. }, .. } in &mut matches {
            memo.key = memo.key.strip_prefix(own.as_str()).unwrap_or(&memo.key).into();
        }
        Ok(matches)
    }
}
