//! Accepts connections: TLS if it is set, then HTTP/1.1 or HTTP/2.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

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
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// For a connection to say something, and then for each handshake or request head.
const PATIENCE: Duration = Duration::from_secs(30);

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
    stopping.run_until_cancelled(tokio::time::timeout(PATIENCE, stream.peek(&mut [0]))).await?.ok()?.ok()?;
    match tls {
        Some(tls) => {
            converse(tokio::time::timeout(PATIENCE, tls.accept(stream)).await.ok()?.ok()?, router, stopping).await
        }
        None => converse(stream, router, stopping).await,
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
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
        .max_concurrent_streams(16_384);
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok()?;
    }
    Some(())
}
