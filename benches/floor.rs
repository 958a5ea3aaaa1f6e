//! The floor under a durable remote step: one message each way on a tonic stream, and three hashed rows in a SQLite
//! group commit. It has no plans, tasks or indexes.
//!
//! Without arguments it serves. Given a URL and a number of steps, it keeps 64 in flight and prints their rate.

use std::{error::Error, sync::mpsc, time::Instant};

use axum::{Router, extract::Request, routing::post, serve::ListenerExt};
use futures_util::StreamExt;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Response, Status, Streaming,
    codegen::{BoxStream, http::uri::PathAndQuery},
    server::StreamingService,
    transport::Endpoint,
};
use tonic_prost::ProstCodec;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PATH: &str = "/floor.Floor/Steps";
const IN_FLIGHT: usize = 64;

type Step = Vec<u8>;
type Queued = (Step, UnboundedSender<Step>);

fn commit(queue: mpsc::Receiver<Queued>) -> rusqlite::Result<()> {
    let mut db = rusqlite::Connection::open("floor.db")?;
    db.execute_batch("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE log (body BLOB, hash BLOB)")?;
    let mut hash = [0; 32];
    while let Ok(first) = queue.recv() {
        let batch: Vec<Queued> = [first].into_iter().chain(queue.try_iter()).collect();
        let transaction = db.transaction()?;
        for body in batch.iter().flat_map(|(step, _)| [step; 3]) {
            hash = Sha256::new().chain_update(hash).chain_update(body).finalize().into();
            transaction.prepare_cached("INSERT INTO log VALUES (?, ?)")?.execute((body, &hash))?;
        }
        transaction.commit()?;
        batch.into_iter().for_each(|(step, back)| _ = back.send(step));
    }
    Ok(())
}

struct Floor(mpsc::Sender<Queued>);

impl StreamingService<Step> for Floor {
    type Response = Step;
    type ResponseStream = BoxStream<Step>;
    type Future = std::future::Ready<Result<Response<BoxStream<Step>>, Status>>;

    fn call(&mut self, request: tonic::Request<Streaming<Step>>) -> Self::Future {
        let (mut steps, queue, (back, committed)) = (request.into_inner(), self.0.clone(), unbounded_channel());
        tokio::spawn(async move {
            while let Ok(Some(step)) = steps.message().await {
                _ = queue.send((step, back.clone()));
            }
        });
        std::future::ready(Ok(Response::new(UnboundedReceiverStream::new(committed).map(Ok).boxed())))
    }
}

async fn serve() -> Result<(), Box<dyn Error>> {
    let (queue, queued) = mpsc::channel();
    std::thread::spawn(|| commit(queued).expect("the floor's database works"));
    let handle = async move |request: Request| {
        tonic::server::Grpc::new(ProstCodec::default()).streaming(Floor(queue), request).await
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), Router::new().route(PATH, post(handle)))
        .await?)
}

async fn drive(url: String, steps: usize) -> Result<(), Box<dyn Error>> {
    let mut client = tonic::client::Grpc::new(Endpoint::from_shared(url)?.connect().await?);
    client.ready().await?;
    let (send, outgoing) = unbounded_channel::<Step>();
    let request = tonic::Request::new(UnboundedReceiverStream::new(outgoing));
    let mut answers =
        client.streaming(request, PathAndQuery::from_static(PATH), ProstCodec::default()).await?.into_inner();
    let start = Instant::now();
    (0..IN_FLIGHT).try_for_each(|_| send.send(vec![b'x'; 200]))?;
    for _ in 0..steps {
        send.send(answers.message().await?.ok_or("the stream ended")?)?;
    }
    println!("{}", steps as f64 / start.elapsed().as_secs_f64());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    match (std::env::args().nth(1), std::env::args().nth(2)) {
        (Some(url), Some(steps)) => drive(url, steps.parse()?).await,
        _ => serve().await,
    }
}
