//! Sends a reply that holds a part of a budget. A task of its own hands it over in pieces, as hyper would take a large
//! message at once and keep it, uncounted, for as long as the client does not read.

use axum::{
    body::{Body, HttpBody},
    http::header,
    response::Response,
};
use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use ripieno_core::Code;
use tokio::sync::mpsc;

use super::memory::Call;
use crate::byte_budget::{Pace, SMALL_BYTES};

const PIECE_BYTES: usize = 64 << 10;

type Piece = Result<Frame<Bytes>, axum::Error>;

pub fn in_pieces(response: Response, call: Call) -> Response {
    // A gRPC error is only headers, and a client reads its status only if those end the stream.
    if response.body().is_end_stream() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    if let Some(length) = body.size_hint().exact().filter(|&length| length > 0) {
        head.headers.insert(header::CONTENT_LENGTH, length.into());
    }
    let (sender, mut pieces) = mpsc::channel(1);
    let sending = tokio::spawn(call.clone().scope(async move {
        tokio::select! {
            ended = hand_over(body, &sender, &call) => ended,
            () = sender.closed() => None,
        }
    }));
    let frames = async_stream::stream! {
        while let Some(piece) = pieces.recv().await {
            yield piece;
        }
        if !matches!(sending.await, Ok(Some(()))) {
            yield Err(axum::Error::new(Code::Unavailable.error("the reply was read too slowly while others waited")));
        }
    };
    Response::from_parts(head, Body::new(StreamBody::new(frames)))
}

/// `None` if it gave up.
async fn hand_over(mut body: Body, sender: &mpsc::Sender<Piece>, call: &Call) -> Option<()> {
    while let Some(frame) = body.frame().await {
        let mut pace = Pace::start();
        let Some(data) = frame.as_ref().ok().and_then(Frame::data_ref).filter(|data| data.len() > SMALL_BYTES) else {
            send(frame, sender, call, &pace).await?;
            continue;
        };
        // It is encoded now, and its other copies are gone.
        call.held().reply.iter_mut().for_each(|reserved| reserved.keep(data.len()));
        for piece in data.chunks(PIECE_BYTES) {
            // A copy, as a slice would keep the whole message in memory.
            send(Ok(Frame::data(Bytes::copy_from_slice(piece))), sender, call, &pace).await?;
            pace.moved(piece.len());
        }
        call.held().reply = None;
    }
    Some(())
}

async fn send(piece: Piece, sender: &mpsc::Sender<Piece>, call: &Call, pace: &Pace) -> Option<()> {
    let budget = {
        let held = call.held();
        held.reply.as_ref().or(held.scan.as_ref()).map(|reserved| reserved.budget().clone())
    };
    let Some(budget) = budget else { return sender.send(piece).await.ok() };
    tokio::select! {
        biased;
        sent = sender.send(piece) => sent.ok(),
        () = budget.wanted_after(pace.deadline) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_error_after_room_was_reserved_still_ends_with_its_headers() {
        let refusal = tonic::Status::unavailable("the database failed").into_http::<Body>();
        assert!(in_pieces(refusal, Call::default()).body().is_end_stream());
    }
}
