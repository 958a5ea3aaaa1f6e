//! Erasing a task together with every copy that the server made of its content.

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, Instant},
};

use ripieno_core::{Code, Error, Name, TaskId};
use ripieno_machine::{
    node::{Admin, Command, Reply},
    rows::{CopyRow, MemoryRow, TaskRow},
    task::Version,
};

use super::{Engine, chores::Chore, stopping};

const WAIT_FOR_READERS: Duration = Duration::from_secs(3);
const IDS_PER_QUERY: usize = 512;
/// One commit empties at most this many versions of knowledge, or stops once their size passes the other.
const VERSIONS_PER_COMMIT: usize = 1024;
const BYTES_PER_COMMIT: usize = 8 << 20;

pub struct ErasureScope {
    pub task: TaskId,
    /// More other tasks than this, and nothing is erased.
    pub max_copies: usize,
}

impl ErasureScope {
    pub const MAX_COPIES: usize = 100;
}

/// What holds content of a task, besides the task itself.
#[derive(Default)]
pub struct Erasure {
    /// Each comes after the task that it was copied from.
    pub copies: Vec<CopyRow>,
    pub knowledge: Vec<MemoryRow>,
    /// Why it cannot be erased yet.
    obstacle: Option<Error>,
    /// The task was pruned, so only its copies are left.
    is_pruned: bool,
}

impl Erasure {
    pub(super) fn is_empty(&self) -> bool {
        self.copies.is_empty() && self.knowledge.is_empty()
    }

    pub(super) fn extend(&mut self, other: Erasure) {
        self.copies.extend(other.copies);
        self.knowledge.extend(other.knowledge);
    }

    /// `earlier` is how many copies of `what` have been erased already.
    pub(super) fn require_erasable(&self, earlier: usize, max_copies: usize, what: &str) -> Result<(), Error> {
        self.obstacle.clone().map_or(Ok(()), Err)?;
        let count = earlier + self.copies.len();
        if count > max_copies {
            return Err(Code::FailedPrecondition.error(format!(
                "{count} other tasks hold copies of the content of {what}, and would be erased with it; \
                 see them with --dry-run, and allow it with --max-copies {count}"
            )));
        }
        Ok(())
    }
}

impl Engine {
    /// Changes nothing. It passes through tasks that are already erased or pruned, and leaves them out.
    pub(super) async fn find_copies_of(&self, ids: &[TaskId]) -> Result<Erasure, Error> {
        let mut found = Erasure::default();
        // The other chains are not copied from, and knowledge that an admin wrote is deleted by its key.
        let mut unvisited: Vec<TaskId> = ids.iter().filter(|id| id.is_task()).cloned().collect();
        let mut seen: HashSet<TaskId> = ids.iter().cloned().collect();
        while !unvisited.is_empty() {
            let sources = unvisited.split_off(unvisited.len().saturating_sub(IDS_PER_QUERY));
            found.knowledge.extend(self.store.knowledge_written_by(&sources).await?);
            let mut copies = self.store.copies_of(&sources).await?;
            copies.extend(self.store.holders_of_files(&sources).await?);
            copies.retain(|copy| seen.insert(copy.target.clone()));
            for copies in copies.chunks(IDS_PER_QUERY) {
                let targets: Vec<TaskId> = copies.iter().map(|copy| copy.target.clone()).collect();
                let rows = self.store.tasks(&targets).await?;
                for copy in copies {
                    let Some(Ok(row)) = rows.get(&copy.target) else { continue };
                    if !row.head.is_erased() {
                        let id = if let [id] = ids { id } else { &copy.source };
                        let held = |error: Error| error.within(format_args!("another task holds a copy of task {id}"));
                        found.obstacle = found.obstacle.or_else(|| row.require_closed().err().map(held));
                        found.copies.push(copy.clone());
                    }
                }
                unvisited.extend(targets);
            }
        }
        Ok(found)
    }

    /// As `find_copies_of`, for one chain that must exist.
    pub async fn find_copies(&self, id: &TaskId) -> Result<Erasure, Error> {
        let mut found = self.find_copies_of(std::slice::from_ref(id)).await?;
        let missing = || Code::NotFound.error(format!("there is no task {id}"));
        match self.store.task(id).await {
            Ok(Some(row)) => found.obstacle = TaskRow::require_closed(&row).err().or(found.obstacle),
            Ok(None) if id.is_task() => return Err(missing()),
            Ok(None) => _ = self.store.heads(std::slice::from_ref(id)).await?.remove(id).ok_or_else(missing)?,
            Err(error) if error.code == Code::Pruned && !found.is_empty() => found.is_pruned = true,
            Err(error) => return Err(error),
        }
        Ok(found)
    }

    /// Returns what it reached, once the content is out of the store's files.
    pub async fn erase(
        &self,
        ErasureScope { task: id, max_copies }: ErasureScope,
        actor: Name,
    ) -> Result<Erasure, Error> {
        let (mut found, mut erased) = (self.find_copies(&id).await?, Erasure::default());
        loop {
            found.require_erasable(erased.copies.len(), max_copies, &format!("task {id}"))?;
            if !found.is_pruned {
                self.erase_chain(&id, &actor).await?;
            }
            self.erase_copies(&found, &actor).await?;
            erased.extend(found);
            self.sweep().await?;
            // Until the sweep, another task could still take a copy.
            found = match self.find_copies(&id).await {
                Err(error) if error.code == Code::Pruned => break,
                Ok(found) if found.is_empty() => break,
                found => found?,
            };
        }
        let row = self.store.tasks(std::slice::from_ref(&id)).await?.remove(&id).and_then(Result::ok);
        self.forget_emptied(Vec::from_iter(row.and_then(|row| row.summary.submission.conversation)), &actor).await?;
        self.require_scrubbed(&format!("task {id}")).await.map(|()| erased)
    }

    pub(super) async fn erase_copies(&self, found: &Erasure, actor: &Name) -> Result<(), Error> {
        self.empty_knowledge(&found.knowledge, actor, Admin::EraseKnowledge).await?;
        for copy in &found.copies {
            match self.erase_chain(&copy.target, actor).await {
                Err(error) if error.code != Code::Pruned => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) async fn require_scrubbed(&self, what: &str) -> Result<(), Error> {
        // A key that an agent has just deleted may still have passages.
        self.update_all_indexes().await?;
        if self.scrub().await? {
            return Ok(());
        }
        Err(Code::FailedPrecondition.error(format!(
            "{what} is erased, but another program, such as a backup, is reading the database and keeps \
             the content in its files; erase it again once that has ended"
        )))
    }

    pub(super) async fn erase_chain(&self, id: &TaskId, actor: &Name) -> Result<(), Error> {
        if self.stopping.is_cancelled() {
            return Err(stopping());
        }
        self.ask((id.clone(), 0), |reply| Command::Erase { actor: actor.clone(), reply }).await
    }

    /// Returns once the versions are out of the search index too.
    pub(super) async fn empty_knowledge(
        &self,
        rows: &[MemoryRow],
        actor: &Name,
        act: fn(Vec<Version>, Reply<()>) -> Admin,
    ) -> Result<(), Error> {
        let spaces = BTreeSet::from_iter(rows.iter().map(|row| &row.memo.space));
        let mut rows = rows.iter().peekable();
        while rows.peek().is_some() {
            let (mut versions, mut bytes) = (Vec::new(), 0);
            while let Some(row) = rows.next_if(|_| versions.len() < VERSIONS_PER_COMMIT && bytes < BYTES_PER_COMMIT) {
                bytes += row.memo.value.as_ref().map_or(0, |value| value.size);
                versions.push(Version::from(&row.memo));
            }
            self.perform(actor, |reply| act(versions, reply)).await?;
        }
        for space in spaces {
            self.update_index(space).await?;
        }
        Ok(())
    }

    /// Whether the store's files could be rid of what was deleted.
    pub(super) async fn scrub(&self) -> Result<bool, Error> {
        let began = Instant::now();
        while !self.chore(Chore::Scrub).await? {
            if began.elapsed() > WAIT_FOR_READERS {
                return Ok(false);
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok(true)
    }
}
