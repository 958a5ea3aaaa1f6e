//! `ListAttempts` and `ListCalls`: what a step did, for whoever debugs it.

use ripieno_core::{Code, Error, Payload, TaskId, nearest, shorten};
use ripieno_machine::rows::TaskRow;
use tonic::{Request, Response};

use super::{Reply, open};
use crate::{
    api::{
        Api,
        convert::{self, Encoder, Paging},
    },
    proto::{Attempt, Call, ListAttemptsRequest, ListAttemptsResponse, ListCallsRequest, ListCallsResponse, timestamp},
    query::{AttemptView, CallView, Previews},
};

/// Those that are shown whole.
fn texts(view: &mut AttemptView) -> impl Iterator<Item = &mut Payload> {
    let evidence = view.evidence.iter_mut().flat_map(|evidence| [&mut evidence.worker, &mut evidence.traceback]);
    view.failure.iter_mut().map(|failure| &mut failure.message).chain(evidence).chain(&mut view.logs)
}

fn size(view: &AttemptView) -> usize {
    let traceback = view.evidence.iter().map(|evidence| &evidence.traceback);
    view.failure.iter().map(|failure| &failure.message).chain(traceback).chain(&view.logs).map(|it| it.size).sum()
}

fn payloads(view: &CallView) -> impl Iterator<Item = &Payload> {
    view.request.iter().chain(&view.reply).chain(view.failure.iter().map(|failure| &failure.message))
}

impl Api {
    /// An empty list should mean that a step has none, and not that its name is misspelt.
    async fn require_step(&self, row: &TaskRow, step: &str) -> Result<(), Error> {
        let task = self.engine.replay(row).await?;
        let names = || task.frames().iter().skip(1).map(|frame| frame.step.as_str());
        if names().any(|name| name == step) {
            return Ok(());
        }
        let step = shorten(step, 200);
        let advice = nearest(&step, names().take(10_000)).map(|near| format!("; did you mean {near:?}?"));
        Err(Code::NotFound.error(format!(
            "no step {step:?} has started in task {}{}",
            row.id,
            advice.unwrap_or_default()
        )))
    }

    pub(super) async fn list_attempts(&self, request: Request<ListAttemptsRequest>) -> Reply<ListAttemptsResponse> {
        let (caller, request) = open(request)?;
        let row = self.engine.task(&TaskId::parse(&request.task_id)?, caller.confinement()).await?;
        let mut paging = Paging::new(request.page_size, &request.page_token)?;
        let after = self.page_position(&paging).await?.unwrap_or(0);
        let mut views = self.engine.attempts(&row, &request.step, after, paging.limit()).await?;
        if views.is_empty() {
            self.require_step(&row, &request.step).await?;
        }
        paging.fit(&mut views, size);
        self.budgets.reserve_reply(views.iter().map(size).sum()).await;
        self.engine.store.fetch(views.iter_mut().flat_map(texts).map(|payload| (&row.id, payload)).collect()).await?;
        let (workers, previews) = (self.engine.store.workers().await?, Previews::default());
        let attempt = |view: &AttemptView| {
            let connected = || workers.iter().find(|it| it.lease_owner.worker == view.worker).map(|it| it.name.clone());
            let evidence = view.evidence.as_deref();
            Attempt {
                attempt: view.attempt.number,
                agent: view.agent.to_string(),
                version: view.version.to_string(),
                worker_id: view.worker.to_string(),
                worker_name: evidence
                    .map(|it| previews.string(&row.id, &it.worker))
                    .or_else(connected)
                    .unwrap_or_default(),
                start_time: Some(timestamp(view.start)),
                end_time: view.end.map(timestamp),
                status: view.status.into(),
                error: view.failure.as_ref().map(|failure| Encoder(&row.id, &previews).error(failure, &request.step)),
                traceback: evidence.map(|it| previews.string(&row.id, &it.traceback)).unwrap_or_default(),
                log_lines: view.logs.iter().flat_map(|lines| previews.strings(&row.id, Some(lines))).collect(),
            }
        };
        let (attempts, token) = paging.cut(views.iter().map(|view| (view.position.to_string(), attempt(view))));
        Ok(Response::new(ListAttemptsResponse { attempts, next_page_token: self.marked(token).await? }))
    }

    pub(super) async fn list_calls(&self, request: Request<ListCallsRequest>) -> Reply<ListCallsResponse> {
        let (caller, request) = open(request)?;
        let row = self.engine.task(&TaskId::parse(&request.task_id)?, caller.confinement()).await?;
        let mut paging = Paging::new(request.page_size, &request.page_token)?;
        let after = self.page_position(&paging).await?.unwrap_or(0);
        let mut views = self.engine.calls(&row, &request.step, after, paging.limit()).await?;
        if views.is_empty() && !request.step.is_empty() {
            self.require_step(&row, &request.step).await?;
        }
        paging.fit(&mut views, |view| Previews::bytes(payloads(view)));
        let wanted: Vec<_> = views.iter().flat_map(payloads).map(|payload| (&row.id, payload)).collect();
        let previews = Previews::fetch(&*self.engine.store, wanted).await?;
        let encoder = Encoder(&row.id, &previews);
        let call = |view: &CallView| Call {
            step: view.step.to_string(),
            attempt: view.attempt,
            start_time: Some(timestamp(view.start)),
            model_call: view.model.as_ref().map(|(call, settlement)| convert::model_call(call, settlement.as_deref())),
            tool: view.tool.to_string(),
            request: view.request.as_ref().map(|request| encoder.payload(request)),
            reply: view.reply.as_ref().map(|reply| encoder.payload(reply)),
            error: view.failure.as_ref().map(|failure| encoder.error(failure, &view.step)),
        };
        let (calls, token) = paging.cut(views.iter().map(|view| (view.position.to_string(), call(view))));
        Ok(Response::new(ListCallsResponse { calls, next_page_token: self.marked(token).await? }))
    }
}
