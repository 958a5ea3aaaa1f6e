//! The commands that work on a store directly.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

use super::{
    args::{Db, LogFormat, Serve, StoreArgs},
    exit::Stop,
};
use crate::server::{self, Options, Server};

impl From<StoreArgs> for Options {
    fn from(args: StoreArgs) -> Self {
        Self { config: args.config, db: args.db.filter(|db| !db.is_empty()), ..Self::default() }
    }
}

pub async fn serve(args: Serve) -> Result<(), Stop> {
    // Only ripieno's own: libraries log queries' parameters and requests' headers.
    let level = std::env::var("RIPIENO_LOG").unwrap_or_else(|_| "info".into());
    let filter = EnvFilter::try_new(format!("ripieno={level}"))
        .map_err(|_| Stop::Usage("RIPIENO_LOG must be off, error, warn, info, debug or trace".into()))?;
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match args.log_format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    let told_to_stop = stop_signal()?;
    // A write past a limit on file size must fail as one to a full disk does, and not kill the process.
    let _too_large = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::from_raw(25))?;
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let server = Server::start(Options {
        listen: args.listen,
        insecure: args.insecure,
        new_config: args.new_config,
        ..args.store.into()
    })
    .await?;
    println!("listening on {}", server.url);
    tracing::info!("the dashboard is at {}/", server.url);
    let outcome = tokio::select! {
        () = told_to_stop => Ok(()),
        error = server.config_replaced() => Err(error.into()),
    };
    tracing::info!("shutting down");
    server.stop().await;
    outcome
}

/// SIGTERM or Ctrl-C, from this call on.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub async fn db(command: Db) -> Result<(), Stop> {
    match command {
        Db::Backup { file, store } => {
            server::backup(store.into(), &file)?;
            eprintln!("backed up to {}", file.display());
        }
        Db::Copy { target, store } => eprintln!("copied {} events", server::copy(store.into(), target).await?),
        Db::Reclaim { store } => match server::reclaim(store.into()).await? {
            true => eprintln!("the store can be served again; never serve its copy as well"),
            false => eprintln!("the store had not been copied"),
        },
    }
    Ok(())
}
