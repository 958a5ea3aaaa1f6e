use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use ripieno_core::{Code, Name};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Streaming};

use super::{Replies, Reply, open};
use crate::{
    api::{
        Api,
        auth::AttemptKey,
        convert::{self, Encoder, Paging, span},
        guard::WorkerStream,
        status::grpc_status,
    },
    proto::{agent_service_server::AgentService, *},
    query::{AgentView, Previews},
    runtime::{Outgoing, ToWorker},
};

/// A frame is cut at about this size, unless it holds one assignment.
const FRAME_BYTES: usize = 1 << 20;

serve! {
    AgentService:
    stream ConnectStream = ConnectResponse;
    fn connect(Streaming<ConnectRequest>) -> Self::ConnectStream;
    fn list_agents(ListAgentsRequest) -> ListAgentsResponse;
}

impl Api {
    async fn connect(&self, request: Request<Streaming<ConnectRequest>>) -> Reply<Replies<ConnectResponse>> {
        let reader = request.extensions().get().and_then(WorkerStream::take);
        let mut reader = reader.ok_or_else(|| Code::Internal.error("the guard did not pass on the worker's stream"))?;
        let (caller, _) = open(request)?;
        let engine = self.engine.clone();
        let first = tokio::time::timeout(engine.lease, self.first_frame(&mut reader)).await;
        let first = first.map_err(|_| no_hello())??;
        let hello = first.and_then(|frame| frame.hello).ok_or_else(no_hello)?;
        let hello = convert::hello(hello, &caller, &engine.limits)?;

        if let Some(agent) = hello.agents.iter().find(|agent| self.builtin_agents.contains_key(&agent.name)) {
            let message = format!("{:?} is an agent of the server's config, so no worker can serve it", agent.name);
            return Err(Code::InvalidArgument.error(message).into());
        }

        // A broken connection is the stream's end, and the worker may return. Only its own mistakes are errors.
        let frames = self.clone().later_frames(reader).take_while(|frame| {
            std::future::ready(
                !frame.as_ref().is_err_and(|error| matches!(error.code, Code::Cancelled | Code::Unavailable)),
            )
        });
        // The guard cuts off the reply, but that is not polled while a worker refuses to read.
        let frames = frames.take_until(caller.ended());
        let to_worker = ReceiverStream::new(engine.connect(hello, frames).await?);

        let welcome = Welcome {
            heartbeat: span(engine.heartbeat()),
            lease: span(engine.lease),
            max_payload_bytes: engine.limits.payload_bytes as i64,
            max_log_bytes: engine.limits.attempt_log_bytes as i64,
        };
        let first = ConnectResponse { welcome: Some(welcome), ..Default::default() };
        let rest = to_worker
            .map_err(grpc_status)
            .map_ok(move |Outgoing { frame, transit }| {
                // The next message is asked for only when the connection has room for it.
                stream::iter(responses(frame, &engine.identity.secret)).inspect(move |_| _ = &transit).map(Ok)
            })
            .try_flatten();
        Ok(Response::new(stream::iter([Ok(first)]).chain(rest).boxed()))
    }

    async fn list_agents(&self, request: Request<ListAgentsRequest>) -> Reply<ListAgentsResponse> {
        let paging = Paging::new(request.get_ref().page_size, &request.get_ref().page_token)?;
        let later = self.engine.agents().await?.into_iter().filter(|(name, _)| name.as_str() > paging.after.as_str());
        let (agents, next_page_token) = paging.cut(later.map(|(name, view)| (name.to_string(), agent(name, view))));
        Ok(Response::new(ListAgentsResponse { agents, next_page_token }))
    }
}

fn no_hello() -> ripieno_core::Error {
    Code::InvalidArgument.error("a worker's first frame must hold `hello`")
}

fn responses(frame: ToWorker, secret: &[u8]) -> Vec<ConnectResponse> {
    let (mut responses, mut last, mut bytes, previews) =
        (Vec::new(), ConnectResponse::default(), 0, Previews::default());
    for assignment in frame.assignments {
        let assignment =
            Encoder(&assignment.id.task, &previews).assignment(&assignment, AttemptKey::issue(&assignment, secret));
        let size = prost::Message::encoded_len(&assignment);
        if bytes > 0 && bytes + size > FRAME_BYTES {
            responses.push(std::mem::take(&mut last));
            bytes = 0;
        }
        bytes += size;
        last.assignments.push(assignment);
    }
    last.cancellations = frame
        .cancellations
        .into_iter()
        .map(|(id, reason)| Cancellation { attempt_id: id.to_string(), reason })
        .collect();
    last.acknowledgements = frame
        .acknowledgements
        .into_iter()
        .map(|(id, stale)| Acknowledgement { attempt_id: id.to_string(), stale })
        .collect();
    let offer = |offer: ripieno_machine::node::SuspensionOffer| SuspensionOffer {
        attempt_id: offer.attempt.to_string(),
        offer_id: offer.idle.activity,
        waiting_requests: offer.idle.requests,
    };
    last.suspension_offers = frame.offers.into_iter().map(offer).collect();
    responses.push(ConnectResponse { drained: frame.drained, ..last });
    responses
}

fn agent(name: Name, view: AgentView) -> Agent {
    let newest = view.workers.last().map(|(_, agent)| agent.clone()).unwrap_or_default();
    let spec = AgentSpec {
        name: name.into(),
        description: newest.description,
        version: newest.version.into(),
        slots: view.workers.iter().fold(0, |sum, (_, agent)| agent.slots.saturating_add(sum)),
        input_schema_json: newest.input_schema,
        output_schema_json: newest.output_schema,
        timeout: newest.timeout_ms.map(Duration::from_millis).and_then(span),
        retries: newest.retries,
        tool: newest.is_tool,
        confirm: newest.confirm,
        delegates: newest.delegates.map(|agents| Delegates { agents: agents.into_iter().map(Into::into).collect() }),
    };
    let workers = view.workers.into_iter().map(|(worker, agent)| Worker {
        worker_id: worker.lease_owner.worker.into(),
        name: worker.name,
        slots: agent.slots,
        version: agent.version.into(),
        connect_time: Some(timestamp(worker.connected)),
    });
    Agent { spec: Some(spec), workers: workers.collect(), queued: view.queued as i64 }
}
