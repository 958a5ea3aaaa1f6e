//! Accepts connections: TLS if it is set, then HTTP/1.1 or HTTP/2.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use axum::Router;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::codegen::Service;

use crate::api::{CONNECTION_WINDOW, STREAM_WINDOW};

/// For a connection's first request head, handshakes included, and in HTTP/1.1 for each later one.
const PATIENCE: Duration = Duration::from_secs(10);
/// For a request that was already on its way when its connection was told to close.
const CROSSING: Duration = Duration::from_secs(1);

/// Returns once `stopping` is cancelled and every connection has closed.
pub async fn serve(
    socket: TcpListener,
    tls: Option<rustls::ServerConfig>,
    router: Router,
    most: NonZeroU32,
    stopping: CancellationToken,
) {
    let (tls, places, connections) = (
        tls.map(|config| TlsAcceptor::from(Arc::new(config))),
        Arc::new(Semaphore::new(most.get() as usize)),
        TaskTracker::new(),
    );
    // Routes are turned into services now, and not for every request.
    let router = router.with_state(());
    while let Some(accepted) = stopping.run_until_cancelled(socket.accept()).await {
        match (accepted, places.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(place)) => {
                let connection = greet(stream, tls.clone(), router.clone(), stopping.clone());
                connections.spawn(async move { (connection.await, place).0 });
            }
            (Ok(_), Err(_)) => tracing::warn!("refused a connection, as {most} are open (limits.connections)"),
            (Err(error), _) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(socket);
    connections.close();
    connections.wait().await;
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router, stopping: CancellationToken) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let deadline = Instant::now() + PATIENCE;
    match tls {
        Some(tls) => {
            let stream = stopping.run_until_cancelled(timeout_at(deadline, tls.accept(stream))).await?.ok()?.ok()?;
            converse(stream, router, deadline, stopping).await
        }
        None => converse(stream, router, deadline, stopping).await,
    }
}

/// `deadline` is for the first request. hyper has none while it tells the protocols apart, nor in HTTP/2.
async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    deadline: Instant,
    stopping: CancellationToken,
) -> Option<()> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    // Pings find a peer that has vanished. Streams are limited by key, where the refusal can say why.
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(120))
        .keep_alive_timeout(Duration::from_secs(60))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(16_384);
    let used = Arc::new(AtomicBool::new(false));
    let service = TowerToHyperService::new(NotingUse { router, used: used.clone() });
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    let is_unused = || !used.load(Ordering::Relaxed);
    let overdue = async {
        sleep_until(deadline).await;
        is_unused()
    };
    tokio::select! {
        ended = connection.as_mut() => return ended.ok(),
        () = stopping.cancelled() => {}
        true = overdue => {}
    }
    connection.as_mut().graceful_shutdown();
    match timeout(CROSSING, connection.as_mut()).await {
        Ok(ended) => ended.ok(),
        Err(_) if is_unused() => None,
        Err(_) => connection.await.ok(),
    }
}

/// The router of one connection, which notes whether a request has come.
#[derive(Clone)]
struct NotingUse {
    router: Router,
    used: Arc<AtomicBool>,
}

impl<R> Service<R> for NotingUse
where
    Router: Service<R>,
{
    type Response = <Router as Service<R>>::Response;
    type Error = <Router as Service<R>>::Error;
    type Future = <Router as Service<R>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.router.poll_ready(context)
    }

    fn call(&mut self, request: R) -> Self::Future {
        self.used.store(true, Ordering::Relaxed);
        self.router.call(request)
    }
}
