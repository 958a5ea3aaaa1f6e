//! The frames that a worker sends, each read once there is room for it.

use std::pin::pin;

use futures_util::Stream;
use prost::Message;
use ripieno_core::{Code, Error};

use crate::{
    api::{Api, convert, guard::Reader},
    byte_budget::{Reserved, SMALL_BYTES},
    proto::ConnectRequest,
    runtime::FromWorker,
};

/// A hello has its agents' schemas and its attempts' ids. Up to this size it never waits, as leases depend on it.
const MAX_FREE_HELLO_BYTES: usize = 256 << 10;

impl Api {
    /// `None` at the stream's end.
    async fn frame_size(&self, reader: &mut Reader) -> Result<Option<usize>, Error> {
        let mut prefix = Vec::new();
        let size = reader.prefix(&mut prefix, &self.engine.limits).await?;
        if prefix.first().is_some_and(|&is_compressed| is_compressed != 0) {
            return Err(Code::InvalidArgument.error("a worker's frames cannot be compressed"));
        }
        Ok(size)
    }

    pub(super) async fn first_frame(&self, reader: &mut Reader) -> Result<Option<ConnectRequest>, Error> {
        let Some(size) = self.frame_size(reader).await? else { return Ok(None) };
        // Running out of time to say hello is final for a worker, so it is refused for now rather than kept waiting.
        let busy = || Error::overloaded("this node's memory for requests is taken", self.engine.heartbeat());
        let waiting = tokio::time::timeout(self.engine.heartbeat(), self.budgets.requests.admit(size));
        let reserved = if size > MAX_FREE_HELLO_BYTES { Some(waiting.await.map_err(|_| busy())??) } else { None };
        read_frame(reader, size, reserved.as_ref()).await.map(Some)
    }

    pub(super) fn later_frames(self, mut reader: Reader) -> impl Stream<Item = Result<FromWorker, Error>> {
        async_stream::try_stream! {
            while let Some(size) = self.frame_size(&mut reader).await? {
                let mut reserved = None;
                // A frame is never refused, as that would end the stream.
                let mut room = pin!(self.budgets.requests.budget.reserve(size));
                while size > SMALL_BYTES && reserved.is_none() {
                    reserved = tokio::time::timeout(self.engine.heartbeat(), &mut room).await.ok();
                    // The worker's heartbeats are stuck behind this frame, and it must not lose its lease for that.
                    yield FromWorker::default();
                }
                let frame = convert::from_worker(read_frame(&mut reader, size, reserved.as_ref()).await?)?;
                yield FromWorker { reserved, ..frame };
            }
        }
    }
}

async fn read_frame(reader: &mut Reader, size: usize, reserved: Option<&Reserved>) -> Result<ConnectRequest, Error> {
    let mut bytes = Vec::new();
    reader.exactly(&mut bytes, size, reserved).await?;
    ConnectRequest::decode(bytes.as_slice())
        .map_err(|error| Code::InvalidArgument.error(format!("a worker's frame cannot be read: {error}")))
}
