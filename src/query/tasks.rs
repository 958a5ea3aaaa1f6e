//! Tasks as they stand.

use std::{collections::BTreeSet, future, time::Duration};

use ripieno_core::{Code, Error, Name, TaskId};
use ripieno_machine::{rows::TaskRow, task::Summary};

use crate::{
    runtime::{
        Engine, NewTask,
        feed::{News, Subscription},
        stopping,
    },
    store::TaskFilter,
};

pub struct TaskView {
    pub row: TaskRow,
    /// It cannot go on by itself.
    pub is_waiting: bool,
    pub waiting_for: Vec<String>,
}

impl TaskView {
    fn new(row: TaskRow, connected: &BTreeSet<Name>) -> Self {
        let Summary { needs, asks, approvals, signals, sleeps, busy, follows, .. } = &row.summary;
        let names: Vec<&str> =
            connected.iter().map(Name::as_str).filter(|name| !name.starts_with('@')).take(50).collect();
        let present =
            if names.is_empty() { "no agent is connected".into() } else { format!("connected: {}", names.join(", ")) };
        let absent = needs.wants.iter().filter(|want| !connected.contains(&want.agent));
        let mut waiting_for: Vec<String> =
            absent.map(|want| format!("agent {:?} is not connected; {present}", want.agent)).collect();
        let can_go_on = waiting_for.len() < needs.wants.len() || *busy || *sleeps || needs.unfinished;
        waiting_for.extend(asks.iter().map(|step| format!("step {step:?} waits for a person")));
        waiting_for.extend(
            (*approvals > asks.len()).then(|| format!("{} more steps wait for a person", approvals - asks.len())),
        );
        waiting_for.extend(signals.iter().map(|name| format!("a step waits for the signal {name:?}")));
        waiting_for.extend(
            needs.place.as_ref().map(|_| "an earlier task of its conversation or schedule has not ended".into()),
        );
        let is_waiting = !waiting_for.is_empty() && !can_go_on;
        waiting_for.extend(sleeps.then(|| "a step sleeps".into()));
        waiting_for.extend(follows.then(|| "a cached step waits for the store, or for its twin in flight".into()));
        Self { row, is_waiting, waiting_for }
    }
}

impl Engine {
    /// With `owner`, another key's task is as good as absent.
    pub async fn task(&self, id: &TaskId, owner: Option<&Name>) -> Result<TaskRow, Error> {
        let row =
            self.store.task(id).await?.filter(|row| owner.is_none_or(|owner| row.summary.submission.owner == *owner));
        row.ok_or_else(|| Code::NotFound.error(format!("there is no task {id}")))
    }

    /// Submits a task and waits for its end, for ever if `wait` is `None`.
    pub async fn run(&self, request: NewTask, wait: Option<Duration>) -> Result<TaskRow, Error> {
        let (id, subscription) = (request.id.clone(), self.feed.subscribe_to_end(&request.id));
        let (row, _) = self.submit(request).await?;
        if row.id != id {
            // It answered a turn's question.
            return self.wait(&row.id, None, wait).await;
        }
        self.until_ended(row, subscription, wait).await
    }

    pub async fn wait(&self, id: &TaskId, owner: Option<&Name>, wait: Option<Duration>) -> Result<TaskRow, Error> {
        let subscription = self.feed.subscribe_to_end(id);
        let row = self.task(id, owner).await?;
        if wait == Some(Duration::ZERO) { Ok(row) } else { self.until_ended(row, subscription, wait).await }
    }

    pub(crate) async fn until_ended(
        &self,
        mut row: TaskRow,
        mut subscription: Subscription,
        wait: Option<Duration>,
    ) -> Result<TaskRow, Error> {
        let mut patience = std::pin::pin!(async {
            if let Some(wait) = wait { tokio::time::sleep(wait).await } else { future::pending().await }
        });
        while row.summary.end.is_none() {
            tokio::select! {
                _ = subscription.news.changed() => {}
                () = &mut patience => return self.task(&row.id, None).await,
                () = self.stopping.cancelled() => return Err(stopping()),
            }
            let news = subscription.news.borrow_and_update().clone();
            match news {
                News::Grew => {}
                News::Ended(ended) => row = (*ended).clone(),
                News::Unknown => row = self.task(&row.id, None).await?,
            }
        }
        Ok(row)
    }

    /// With its whole output or error.
    pub async fn view(&self, mut row: TaskRow) -> Result<TaskView, Error> {
        let ending =
            row.summary.end.iter_mut().flat_map(|(_, outcome)| outcome.payloads()).chain(&mut row.summary.unsupported);
        self.store.fetch(ending.map(|payload| (&row.id, payload)).collect()).await?;
        let connected = self.connected_agents([&row]).await?;
        Ok(TaskView::new(row, &connected))
    }

    pub async fn list_tasks(&self, filter: &TaskFilter, before: i64, limit: usize) -> Result<Vec<TaskView>, Error> {
        let rows = self.store.list_tasks(filter, before, limit).await?;
        let connected = self.connected_agents(&rows).await?;
        Ok(rows.into_iter().map(|row| TaskView::new(row, &connected)).collect())
    }

    /// The workers of all nodes are read only if a task wants an agent that this one lacks.
    async fn connected_agents(&self, rows: impl IntoIterator<Item = &TaskRow>) -> Result<BTreeSet<Name>, Error> {
        let wants = rows.into_iter().flat_map(|row| &row.summary.needs.wants);
        let wanted: BTreeSet<Name> = wants.map(|want| want.agent.clone()).collect();
        if self.served.has_all(&wanted) {
            return Ok(wanted);
        }
        Ok(self.store.workers().await?.into_iter().flat_map(|worker| worker.agents).map(|agent| agent.name).collect())
    }
}
