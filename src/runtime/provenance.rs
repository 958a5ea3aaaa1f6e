//! Traces, forks and replays: reading a whole task, and starting another from it.

use std::collections::BTreeSet;

use ripieno_core::{Code, Contents, Error, Json, Limits, Name, TaskId, catch};
use ripieno_machine::{
    node::Submit,
    rows::{CopyKind, TaskRow},
    task::{EventData, Hop, MemoryEntry, TaskHistory, Version},
};

use super::{Engine, Giver, NewIsolation, PlanSource, offload, plans::Chosen};
use crate::query::Previews;

const EVENTS_PER_PAGE: usize = 4096;
/// The smallest payloads are read together, up to this much. The rest are fetched when they are needed.
const PRELOAD_BYTES: usize = 12 << 20;
/// Each takes a query. A trace has no room for more.
const MAX_KNOWLEDGE: usize = 1000;

/// Which step of which task is to run again, as what task, and for whom.
pub struct Rerun {
    pub of: TaskRow,
    pub step: String,
    pub id: TaskId,
    pub actor: Name,
    /// The actor has the role `client`, and not an admin's rights.
    pub is_client: bool,
}

impl Engine {
    async fn load_history<T: Send + 'static>(
        &self,
        row: &TaskRow,
        question: impl FnOnce(&TaskHistory) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let _turn = self.history_lock.lock().await;
        let (id, salt) = (row.require_content()?.id.clone(), row.head.salt);
        let (mut events, mut position) = (Vec::new(), 0);
        while position < row.head.position {
            let records = self.store.events(Some(&id), position, EVENTS_PER_PAGE).await?;
            position = records.last().ok_or_else(|| Error::pruned(&id))?.position;
            let read = move || records.iter().map(|record| record.event()).collect::<Result<Vec<_>, _>>();
            events.extend(offload(usize::MAX, read).await?);
        }
        let knowledge = self.versions(events.iter().flat_map(TaskHistory::knowledge_in).cloned().collect()).await?;
        let (contents, mut distinct) = (Contents::new(self.content_source(&id)), BTreeSet::new());
        for payload in events.iter_mut().flat_map(TaskHistory::needs).filter(|payload| !payload.withheld) {
            distinct.insert((payload.size, payload.digest));
            contents.adopt(payload);
        }
        let bytes: usize = distinct.iter().map(|(size, _)| size).sum();
        if bytes > self.limits.task_bytes {
            return Err(Limits::exceeded(
                format_args!("task {id} has {bytes} bytes of content"),
                "task_bytes",
                self.limits.task_bytes,
            ));
        }
        let mut room = PRELOAD_BYTES;
        let small = distinct.into_iter().map_while(|(size, digest)| {
            room = room.checked_sub(size)?;
            Some((id.clone(), digest))
        });
        for ((_, digest), json) in self.store.contents(&small.collect()).await? {
            contents.preload(digest, json);
        }
        let engine = self.clone();
        let answer = move || {
            let Some(EventData::Submitted(submission)) = events.first().map(|event| &event.data) else {
                return Err(Error::pruned(&id));
            };
            let program = engine.plans.program(submission, &engine.limits)?;
            question(&TaskHistory::new(id, salt, program, events, knowledge)?)
        };
        let answer = offload(usize::MAX, move || catch(answer)?).await;
        if answer.as_ref().is_err_and(|error| error.code == Code::Internal) {
            // Content is missing if the task has been erased or pruned meanwhile.
            self.task(&row.id, None).await?.require_content()?;
        }
        answer
    }

    async fn versions(&self, versions: BTreeSet<Version>) -> Result<Vec<MemoryEntry>, Error> {
        let mut memos = Vec::new();
        for Version { space, key, number, .. } in versions.iter().take(MAX_KNOWLEDGE) {
            let size = (1, self.limits.payload_bytes.max(Previews::WHOLE_BYTES));
            for (mut row, text) in self.store.knowledge_history((space, key), number - 1, size).await? {
                let body = Json::parse(String::from_utf8_lossy(&text).into()).ok();
                row.memo.value.take_if(|_| body.is_none());
                row.memo.value.iter_mut().for_each(|value| value.body = body.clone());
                memos.push(row.memo);
            }
        }
        Ok(memos)
    }

    pub async fn trace(
        &self,
        row: &TaskRow,
        step: Option<String>,
        find: Option<String>,
    ) -> Result<(Vec<Hop>, bool), Error> {
        let (mut hops, is_cut) =
            self.load_history(row, move |history| history.trace(step.as_deref(), find.as_deref())).await?;
        self.trace_files(row, &mut hops).await?;
        Ok((hops, is_cut))
    }

    /// Without a plan's text, the fork has the plans that the first task started with.
    pub async fn fork(
        &self,
        rerun: Rerun,
        plan: Option<String>,
        output: Option<Json>,
        isolation: Option<NewIsolation>,
    ) -> Result<TaskRow, Error> {
        let Rerun { of, step, id, actor, is_client } = rerun;
        if let Some(output) = &output {
            self.offer_files(&id, output, Giver { name: &actor, is_admin: !is_client }).await?;
        }
        let (has_new_plan, limits) = (plan.is_some(), self.limits.clone());
        let prepare = move |history: &TaskHistory| {
            let order = if is_client {
                history.fork_for_client(&step, output, has_new_plan, &limits)
            } else {
                history.fork(&step, output, &limits)
            };
            Ok((order?, history.program()))
        };
        let (mut order, program) = self.load_history(&of, prepare).await?;
        let (program, version) = match program.filter(|_| plan.is_none()) {
            Some(program) => (program, of.summary.submission.plan_version),
            None => (self.program_of(PlanSource::Text(plan.unwrap_or_default())).await?.program, 0),
        };
        order.confined = is_client && (version == 0 || of.summary.submission.confined);
        if let Some(asked) = isolation {
            let mut isolation = self.isolate(&id, asked, Giver { name: &actor, is_admin: !is_client }).await?;
            isolation.as_of = isolation.as_of.or(order.isolation.and_then(|inherited| inherited.as_of));
            order.isolation = Some(isolation);
        }
        let copy_of = Some((of.id.clone(), CopyKind::Fork));
        self.start_again(&of, id, Submit { program, version, input: order, actor, copy_of, queue: None }).await
    }

    /// Returns the new task once it has ended, and the output that the agent had given.
    pub async fn replay_step(&self, rerun: Rerun) -> Result<(TaskRow, Option<Json>), Error> {
        let Rerun { of, step, id, actor, is_client } = rerun;
        let limits = self.limits.clone();
        let (mut order, plan, recorded) = self.load_history(&of, move |history| history.replay(&step, &limits)).await?;
        let Chosen { program, version, .. } = self.program_of(PlanSource::Text(plan)).await?;
        let subscription = self.feed.subscribe_to_end(&id);
        order.confined &= is_client;
        let copy_of = Some((of.id.clone(), CopyKind::Replay));
        let row =
            self.start_again(&of, id, Submit { program, version, input: order, actor, copy_of, queue: None }).await?;
        Ok((self.until_ended(row, subscription, None).await?, recorded))
    }

    async fn start_again(&self, of: &TaskRow, id: TaskId, submit: Submit) -> Result<TaskRow, Error> {
        if id == of.id {
            return Err(Code::AlreadyExists.error(format!("task {} is the one to run again; choose another id", of.id)));
        }
        let (order, schema) = (submit.input.clone(), submit.program.plan.header.input_schema.clone());
        offload(usize::MAX, move || {
            order.inheritance.iter().for_each(|inheritance| _ = inheritance.hash());
            schema.map_or(Ok(()), |schema| {
                schema.require(&order.input, Code::InvalidInput, "the task's input does not match input_schema")
            })
        })
        .await?;
        Ok(self.start_task(id, submit).await?.0)
    }
}
