use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use ripieno_machine::log::{Cursor, Cursors};
use tonic::{Request, Response};

use super::{Replies, Reply, chain, open, oversees};
use crate::{
    api::{Api, convert, status::grpc_status},
    proto::{WatchEventsRequest, WatchEventsResponse, event_service_server::EventService},
    query::{Filter, Page},
};

const RESPONSE_BYTES: usize = 1 << 20;

serve! {
    EventService:
    stream WatchEventsStream = WatchEventsResponse;
    fn watch_events(WatchEventsRequest) -> Self::WatchEventsStream;
}

impl Api {
    async fn watch_events(&self, request: Request<WatchEventsRequest>) -> Reply<Replies<WatchEventsResponse>> {
        let (caller, request) = open(request)?;
        let cursors = self.engine.cursors.clone();
        let after = if request.cursor.is_empty() {
            request.from_start.then_some(Cursor::default())
        } else {
            Some(cursors.read(&request.cursor)?)
        };
        let filter = Filter {
            chain: chain(&request.task_id)?,
            agent: (!request.agent.is_empty()).then(|| request.agent.into()),
            types: request.types,
            owner: caller.confinement().cloned(),
            tasks_only: !oversees(&caller),
        };
        let pages = self.engine.watch(filter, after, request.heartbeats).await?.map_err(grpc_status);
        Ok(Response::new(
            pages.map_ok(move |page| stream::iter(responses(page, &cursors)).map(Ok)).try_flatten().boxed(),
        ))
    }
}

fn responses(page: Page, cursors: &Cursors) -> Vec<WatchEventsResponse> {
    let (mut responses, mut events, mut bytes) = (Vec::new(), Vec::new(), 0);
    for event in convert::events(&page, cursors) {
        bytes += event.encoded_len();
        let cut = (bytes > RESPONSE_BYTES && !event.cursor.is_empty()).then(|| event.cursor.clone());
        events.push(event);
        if let Some(cursor) = cut {
            responses.push(WatchEventsResponse { events: std::mem::take(&mut events), cursor });
            bytes = 0;
        }
    }
    responses.push(WatchEventsResponse { events, cursor: cursors.write(page.cursor) });
    responses
}
