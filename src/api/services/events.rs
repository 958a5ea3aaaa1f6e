use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Request, Response, Status};

use super::{Replies, Reply, chain, open, oversees};
use crate::{
    api::{Api, convert},
    engine::{Filter, Page},
    journal::Cursors,
    proto::{WatchEventsRequest, WatchEventsResponse, event_service_server::EventService},
};

const RESPONSE_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl EventService for Api {
    type WatchEventsStream = Replies<WatchEventsResponse>;

    async fn watch_events(&self, request: Request<WatchEventsRequest>) -> Reply<Self::WatchEventsStream> {
        let (caller, request) = open(request)?;
        let cursors = self.engine.cursors.clone();
        let after = if request.cursor.is_empty() {
            request.from_start.then_some(0)
        } else {
            Some(cursors.position(&request.cursor)?)
        };
        let filter = Filter {
            chain: chain(&request.task_id)?,
            agent: (!request.agent.is_empty()).then(|| request.agent.into()),
            types: request.types,
            owner: caller.confinement().cloned(),
            tasks_only: !oversees(&caller),
        };
        let pages = self.engine.watch(filter, after, request.heartbeats).await?.map_err(Status::from);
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
    responses.push(WatchEventsResponse { events, cursor: cursors.at(page.position) });
    responses
}
