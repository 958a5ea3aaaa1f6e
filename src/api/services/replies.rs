use futures_util::StreamExt;
use ripieno_core::TaskId;
use tonic::{Request, Response};

use super::{Replies, Reply, open};
use crate::{
    api::{Api, status::grpc_status},
    proto::{reply_service_server::ReplyService, *},
};

serve! {
    ReplyService:
    stream WatchReplyStream = WatchReplyResponse;
    fn watch_reply(WatchReplyRequest) -> Replies<WatchReplyResponse>;
}

impl Api {
    async fn watch_reply(&self, request: Request<WatchReplyRequest>) -> Reply<Replies<WatchReplyResponse>> {
        let (caller, request) = open(request)?;
        let id = self.visible_task(&caller, &TaskId::parse(&request.task_id)?).await?.id;
        let responses = self.reply(&caller, id).map(|update| match update {
            Ok(update) => Ok(WatchReplyResponse { event: update.into_event() }),
            Err(error) => Err(grpc_status(error)),
        });
        Ok(Response::new(responses.boxed()))
    }
}
