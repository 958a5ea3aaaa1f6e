//! Traces, forks and replays: reading a whole task, and starting another from it.

use std::collections::BTreeSet;

use ripieno_core::{Code, Contents, Error, Json, Limits, Name, TaskId, catch};
use ripieno_machine::{
    node::Submit,
    rows::{CopyKind, TaskRow},
    task::{EventData, Lead, MemoryEntry, TaskHistory, Trace, Version},
};

use super::{Engine, Giver, NewIsolation, PlanSource, offload, plans::Chosen};
use crate::query::Previews;

const EVENTS_PER_PAGE: usize = 4096;
/// The smallest payloads are read together, up to this much. The rest are fetched when they are needed.
const PRELOAD_BYTES: usize = 12 << 20;
/// Each takes a query. A trace has no room for more.
const MAX_KNOWLEDGE: usize = 1000;
/// A trace goes into another task at most this often, as each time reads all of that task.
const MAX_LEADS: usize = 50;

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
    pub async fn load_history<T: Send + 'static>(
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
        let versions = Vec::from_iter(versions.into_iter().take(MAX_KNOWLEDGE));
        let (mut memos, mut findings) = (Vec::new(), self.store.knowledge_findings(&versions).await?);
        for Version { space, key, number, .. } in &versions {
            let size = (1, self.limits.payload_bytes.max(Previews::WHOLE_BYTES));
            for (mut row, text) in self.store.knowledge_history((space, key), number - 1, size).await? {
                let body = Json::parse(String::from_utf8_lossy(&text).into()).ok();
                row.memo.value.take_if(|_| body.is_none());
                row.memo.value.iter_mut().for_each(|value| value.body = body.clone());
                row.memo.findings = findings.remove(&(&row.memo).into()).flatten();
                memos.push(row.memo);
            }
        }
        Ok(memos)
    }

    /// It goes on into the earlier tasks that `client` may read, which are all of them for `None`.
    pub async fn trace(
        &self,
        row: &TaskRow,
        step: Option<String>,
        find: Option<String>,
        client: Option<&Name>,
    ) -> Result<Trace, Error> {
        let mut trace = self.load_history(row, move |history| history.trace(step.as_deref(), find.as_deref())).await?;
        let mut loads = 0;
        while let Some((place, lead)) =
            trace.hops.iter_mut().enumerate().find_map(|(at, hop)| Some((at, hop.lead.take()?)))
        {
            let Some(earlier) = self.task_behind(&lead, client).await? else { continue };
            if loads == MAX_LEADS {
                trace.is_cut = true;
                break;
            }
            loads += 1;
            let wordings = trace.wordings.clone();
            match self.load_history(&earlier, move |history| Ok(history.follow(&lead, wordings))).await {
                Ok(further) => trace.continue_in(place, &earlier.id, further),
                Err(error) if error.code == Code::Unavailable => return Err(error),
                // It is too large to read, or has been removed meanwhile.
                Err(_) => trace.is_cut = true,
            }
        }
        trace.quote_source();
        self.trace_files(row, &mut trace.hops).await?;
        Ok(trace)
    }

    /// `None` if a key wrote the knowledge, or the task is gone or is not the client's.
    async fn task_behind(&self, lead: &Lead, client: Option<&Name>) -> Result<Option<TaskRow>, Error> {
        let id = match lead {
            Lead::Fork { task, .. } => Some(task.clone()),
            Lead::Knowledge(Version { space, key, number, .. }) => {
                self.store.knowledge_history((space, key), number - 1, (1, 1)).await?.pop().map(|(row, _)| row.chain)
            }
        };
        let Some(id) = id.filter(|id| *id != TaskId::ADMIN) else { return Ok(None) };
        match self.task(&id, client).await {
            Err(error) if error.code == Code::Unavailable => Err(error),
            found => Ok(found.ok().filter(|row| row.require_content().is_ok())),
        }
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
