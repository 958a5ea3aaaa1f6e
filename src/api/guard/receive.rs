//! Reads requests. A large one is read only once there is room for it, which its announced size tells.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::body::{Body, BodyDataStream, HttpBody};
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use ripieno_core::{Code, Error, Limits};

use super::{max_message_bytes, memory::Queue, too_large};
use crate::byte_budget::{Pace, Reserved, SMALL_BYTES};

/// gRPC puts a flag and a length before each message.
const PREFIX_BYTES: usize = 5;
/// How long the rest of a refused request is read for.
const DISCARD_TIME: Duration = Duration::from_secs(10);

pub struct Reader {
    chunks: BodyDataStream,
    /// What is left of the last chunk.
    rest: Bytes,
}

/// A worker's stream, in place of its request's body. tonic's reader would keep a buffer as large as its largest frame.
#[derive(Clone)]
pub struct WorkerStream(Arc<Mutex<Option<Reader>>>);

impl WorkerStream {
    pub fn new(body: Body) -> Self {
        Self(Arc::new(Mutex::new(Some(Reader::new(body)))))
    }

    pub fn take(&self) -> Option<Reader> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

pub struct Received {
    pub bytes: Vec<u8>,
    pub reserved: Option<Reserved>,
}

fn cut_off() -> Error {
    Code::Cancelled.error("the request was cut off")
}

impl Reader {
    pub fn new(body: Body) -> Self {
        Self { chunks: body.into_data_stream(), rest: Bytes::new() }
    }

    /// Reads on until `into` has `size` bytes or the body ends. A slow sender must make way for those that wait.
    async fn fill(&mut self, into: &mut Vec<u8>, size: usize, reserved: Option<&Reserved>) -> Result<(), Error> {
        let mut pace = reserved.map(|reserved| (Pace::start(), reserved.budget()));
        loop {
            let taken = self.rest.len().min(size.saturating_sub(into.len()));
            into.extend_from_slice(&self.rest[..taken]);
            self.rest.advance(taken);
            if into.len() >= size {
                return Ok(());
            }
            let chunk = match &mut pace {
                None => self.chunks.next().await,
                Some((pace, budget)) => {
                    pace.moved(taken);
                    tokio::select! {
                        biased;
                        chunk = self.chunks.next() => chunk,
                        () = budget.wanted_after(pace.deadline) => return Err(Code::Unavailable.error("the request came too slowly while others waited; send it again")),
                    }
                }
            };
            let Some(chunk) = chunk else { return Ok(()) };
            self.rest = chunk.map_err(|_| cut_off())?;
        }
    }

    /// Reads the prefix of the next gRPC message into `into`, and gives the message's size. `None` at the end.
    pub async fn prefix(&mut self, into: &mut Vec<u8>, limits: &Limits) -> Result<Option<usize>, Error> {
        self.fill(into, PREFIX_BYTES, None).await?;
        let Some([_, size @ ..]) = into.first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
        let size = u32::from_be_bytes(*size) as usize;
        if size > max_message_bytes(limits) { Err(too_large(limits)) } else { Ok(Some(size)) }
    }

    /// Adds exactly `size` bytes to `into`.
    pub async fn exactly(&mut self, into: &mut Vec<u8>, size: usize, reserved: Option<&Reserved>) -> Result<(), Error> {
        let end = into.len() + size;
        // With room for the one more that shows whether the body ends there.
        into.reserve_exact(size + 1);
        self.fill(into, end, reserved).await?;
        if into.len() < end { Err(cut_off()) } else { Ok(()) }
    }

    /// The one message of a gRPC request, with its prefix.
    pub async fn message(&mut self, queue: &Queue, limits: &Limits) -> Result<Received, Error> {
        let mut bytes = Vec::new();
        let Some(size) = self.prefix(&mut bytes, limits).await? else { return Ok(Received { bytes, reserved: None }) };
        let reserved = if size > SMALL_BYTES { Some(queue.admit(size).await?) } else { None };
        self.exactly(&mut bytes, size, reserved.as_ref()).await?;
        let end = bytes.len();
        self.fill(&mut bytes, end + 1, reserved.as_ref()).await?;
        if bytes.len() > end {
            return Err(Code::InvalidArgument.error("this method takes one message"));
        }
        Ok(Received { bytes, reserved })
    }

    /// A plain HTTP body. One without a length is taken to be as large as any, until it ends.
    pub async fn whole(&mut self, queue: &Queue, limits: &Limits) -> Result<Received, Error> {
        let (mut bytes, most) = (Vec::new(), max_message_bytes(limits));
        let length = HttpBody::size_hint(&self.chunks).exact().map(|length| length as usize);
        if length > Some(most) {
            return Err(too_large(limits));
        }
        self.fill(&mut bytes, SMALL_BYTES + 1, None).await?;
        if bytes.len() <= SMALL_BYTES {
            return Ok(Received { bytes, reserved: None });
        }
        let mut reserved = queue.admit(length.unwrap_or(most)).await?;
        bytes.reserve_exact(length.unwrap_or(0).saturating_sub(bytes.len()));
        self.fill(&mut bytes, most.saturating_add(1), Some(&reserved)).await?;
        if bytes.len() > most {
            return Err(too_large(limits));
        }
        reserved.shrink_to(bytes.len());
        Ok(Received { bytes, reserved: Some(reserved) })
    }

    /// The next `size` bytes of a plain HTTP body, or fewer at its end.
    pub async fn piece(&mut self, queue: &Queue, size: usize) -> Result<Received, Error> {
        let mut bytes = Vec::new();
        self.fill(&mut bytes, SMALL_BYTES + 1, None).await?;
        if bytes.len() <= SMALL_BYTES {
            return Ok(Received { bytes, reserved: None });
        }
        let reserved = queue.admit(size).await?;
        bytes.reserve_exact(size - bytes.len());
        self.fill(&mut bytes, size, Some(&reserved)).await?;
        Ok(Received { bytes, reserved: Some(reserved) })
    }

    /// A client of HTTP/1 that is cut off while it sends never reads why.
    pub async fn discard(mut self) {
        _ = tokio::time::timeout(DISCARD_TIME, async { while let Some(Ok(_)) = self.chunks.next().await {} }).await;
    }
}
