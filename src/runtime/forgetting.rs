//! Erasing a whole conversation or user: at an admin's word, or when a plan's `expire` has run out.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use ripieno_core::{Code, Error, Name, TaskId, Time};
use ripieno_machine::{
    ledger::Scope,
    node::{Admin, Forgetting},
    rows::{SubjectKind, SubjectRow},
    task::SERVER,
};

use super::{Engine, Erasure};
use crate::store::{OwnTask, TaskFilter};

/// How long the model calls of a task that has just been cancelled may take to settle.
const WAIT_FOR_CALLS: Duration = Duration::from_secs(10);
/// So many share a commit.
const ERASED_AT_ONCE: usize = 64;
const ROWS_PER_QUERY: usize = 256;
const EXPIRE_EVERY: Duration = Duration::from_secs(1);
/// Someone who writes as fast as they are erased is given up on after this many rounds.
const MAX_ROUNDS: usize = 20;

/// A conversation or a user, as an admin names it.
pub struct Subject {
    pub kind: SubjectKind,
    pub name: Name,
    /// `None` takes the one key that has it.
    pub owner: Option<Name>,
}

#[derive(Default)]
pub struct Forgotten {
    /// How many tasks of its own.
    pub tasks: usize,
    pub others: Erasure,
}

impl Subject {
    pub fn missing(&self) -> Error {
        Code::NotFound.error(format!("there is no {} {:?}", <&str>::from(self.kind), self.name))
    }
}

impl Engine {
    pub async fn find_subject(&self, Subject { kind, name, owner }: &Subject) -> Result<Option<SubjectRow>, Error> {
        let mut rows = self.store.subjects_named(*kind, std::slice::from_ref(name)).await?;
        rows.retain(|row| owner.as_ref().is_none_or(|owner| row.key.owner == *owner));
        if rows.len() > 1 {
            let owners: Vec<&str> = rows.iter().take(20).map(|row| row.key.owner.as_str()).collect();
            return Err(Code::FailedPrecondition.error(format!(
                "several keys have a {} {name:?}: {}; choose one with --owner",
                <&str>::from(*kind),
                owners.join(", ")
            )));
        }
        Ok(rows.pop())
    }

    /// Its own tasks, and whatever else holds their content.
    async fn content_of(&self, row: &SubjectRow) -> Result<(Vec<OwnTask>, Erasure), Error> {
        let own = self.store.tasks_of(row).await?;
        let mut sources = self.store.pruned_tasks_of(row).await?;
        sources.extend(own.iter().map(|task| task.id.clone()));
        Ok((own, self.find_copies_of(&sources).await?))
    }

    /// What `forget` would erase.
    pub async fn find_subjects_content(&self, subject: &Subject) -> Result<Forgotten, Error> {
        let row = self.find_subject(subject).await?.ok_or_else(|| subject.missing())?;
        let (own, others) = self.content_of(&row).await?;
        Ok(Forgotten { tasks: own.iter().filter(|task| !task.is_erased).count(), others })
    }

    /// Its name goes last, so that a try that was cut short can be made again.
    pub async fn forget(&self, subject: &Subject, max_copies: usize, actor: &Name) -> Result<Forgotten, Error> {
        let mut erased = Forgotten::default();
        for round in 0..MAX_ROUNDS {
            let row = self.find_subject(subject).await?;
            let (own, found) = if let Some(row) = &row { self.content_of(row).await? } else { Default::default() };
            if own.iter().any(|task| !task.is_erased) || !found.is_empty() {
                found.require_erasable(erased.others.copies.len(), max_copies, "its tasks")?;
                erased.tasks += self.erase_own(&own, actor).await?;
                self.erase_copies(&found, actor).await?;
                erased.others.extend(found);
                continue;
            }
            if subject.kind == SubjectKind::User {
                self.forget_emptied(own.into_iter().map(|task| task.conversation).collect(), actor).await?;
            }
            let budget = self.own_budget(subject, row.as_ref()).await?;
            let is_known = row.is_some() || budget.is_some();
            let forgetting = Box::new(Forgetting { subject: row, budget });
            if !is_known || self.perform(actor, |reply| Admin::Forget(forgetting, reply)).await? {
                self.sweep().await?;
                self.require_scrubbed(&format!("the {}", <&str>::from(subject.kind))).await?;
                return if is_known || round > 0 { Ok(erased) } else { Err(subject.missing()) };
            }
        }
        Err(Code::FailedPrecondition
            .error("new tasks come as fast as the old ones are erased; stop them, and try again"))
    }

    /// The user's name, if it has a budget that no other key's user of that name needs.
    async fn own_budget(&self, subject: &Subject, row: Option<&SubjectRow>) -> Result<Option<Name>, Error> {
        let name = &subject.name;
        let is_own = subject.kind == SubjectKind::User
            && self.store.has_account(&Scope::User(name.clone())).await?
            && self.store.subjects_named(subject.kind, std::slice::from_ref(name)).await?.len()
                == usize::from(row.is_some());
        Ok(is_own.then(|| name.clone()))
    }

    /// Cancels those that are open, the newest first so that none begins. Returns how many it erased.
    async fn erase_own(&self, tasks: &[OwnTask], actor: &Name) -> Result<usize, Error> {
        for task in tasks.iter().filter(|task| task.is_open) {
            self.cancel(task.id.clone(), "it is being erased".into(), actor.clone()).await?;
        }
        let left: Vec<TaskId> = tasks.iter().filter(|task| !task.is_erased).map(|task| task.id.clone()).collect();
        let (count, (engine, actor)) = (left.len(), (self.clone(), actor.clone()));
        let erasures = stream::iter(left).map(move |id| engine.clone().erase_once_settled(id, actor.clone()));
        erasures.buffer_unordered(ERASED_AT_ONCE).try_collect::<()>().await.map(|()| count)
    }

    async fn erase_once_settled(self, id: TaskId, actor: Name) -> Result<(), Error> {
        let began = Instant::now();
        loop {
            match self.erase_chain(&id, &actor).await {
                Err(error) if error.code == Code::FailedPrecondition && began.elapsed() < WAIT_FOR_CALLS => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                Err(error) if error.code != Code::Pruned => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    /// Forgets those of these conversations that have no turn left to read.
    pub(super) async fn forget_emptied(&self, handles: Vec<Name>, actor: &Name) -> Result<(), Error> {
        let handles = Vec::from_iter(handles.into_iter().filter(|handle| !handle.is_empty()).collect::<BTreeSet<_>>());
        for handles in handles.chunks(ROWS_PER_QUERY) {
            for row in self.store.emptied_conversations(handles).await? {
                let forgetting = Box::new(Forgetting { subject: Some(row), budget: None });
                self.perform(actor, |reply| Admin::Forget(forgetting, reply)).await?;
            }
        }
        Ok(())
    }

    /// Until the node stops.
    pub async fn expire_conversations(self) {
        while let Some(result) = self.stopping.run_until_cancelled(self.expire_due()).await {
            if let Err(error) = result {
                tracing::warn!("cannot erase expired conversations now: {error}");
            }
            self.stopping.run_until_cancelled(tokio::time::sleep(EXPIRE_EVERY)).await;
        }
    }

    async fn expire_due(&self) -> Result<(), Error> {
        let (now, mut after, mut has_erased) = (self.clock.now().wall, Time(0), false);
        loop {
            let due = self.store.expired_conversations(after, now, ROWS_PER_QUERY).await?;
            let Some(last) = due.last().and_then(SubjectRow::expires) else { break };
            after = last;
            for row in due {
                if row.tasks == 0 {
                    // Only tokens have named this conversation or user, and the last has expired.
                    let forgetting = Box::new(Forgetting { subject: Some(row), budget: None });
                    has_erased |= self.perform(&SERVER, |reply| Admin::Forget(forgetting, reply)).await?;
                    continue;
                }
                if !self.has_rested(&row, now).await? {
                    continue;
                }
                let turns = self.store.tasks_of(&row).await?;
                // A message that has just come is not among them.
                if self.store.subjects(std::slice::from_ref(&row.key)).await?.contains(&row) {
                    // Other tasks that hold copies are other people's, and no timer erases those.
                    self.erase_own(&turns, &SERVER).await?;
                    self.forget_emptied(vec![row.handle], &SERVER).await?;
                    has_erased = true;
                }
            }
        }
        if has_erased {
            self.sweep().await?;
            self.scrub().await?;
        }
        Ok(())
    }

    /// Whether nothing has happened in it for as long as its `expire`. A question that nobody answers is nothing.
    async fn has_rested(&self, row: &SubjectRow, now: Time) -> Result<bool, Error> {
        let Some(expiry) = &row.expiry else { return Ok(false) };
        let filter = TaskFilter { conversations: vec![row.handle.clone()], ..TaskFilter::default() };
        let turns = self.store.queues(std::slice::from_ref(&row.handle)).await?.remove(&row.handle);
        let Some(first) = turns.and_then(|queue| queue.tasks.into_iter().next()) else { return Ok(true) };
        let newest = self.store.list_tasks(&filter, i64::MAX, 1).await?.pop();
        let running = self.store.tasks(std::slice::from_ref(&first)).await?.remove(&first).and_then(Result::ok);
        let since = match running.as_ref().map(|turn| &turn.summary.end) {
            None => Some(row.updated),
            // The next turn is about to begin.
            Some(Some(_)) if newest.is_some_and(|newest| newest.summary.end.is_none()) => None,
            Some(Some((ended, _))) => Some(*ended),
            Some(None) => running.as_ref().filter(|turn| turn.summary.has_question).map(|_| row.updated),
        };
        Ok(since.is_some_and(|since| since + expiry.after <= now))
    }
}
