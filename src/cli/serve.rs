//! The commands that work on a store directly.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

use super::{
    args::{Db, LogFormat, Serve, StoreArgs},
    exit::Stop,
    signals::{stop_signal, survive_file_size_limit},
};
use crate::server::{self, Options, Server};

impl From<StoreArgs> for Options {
    fn from(args: StoreArgs) -> Self {
        Self { config: args.config, db: args.db.filter(|db| !db.is_empty()), ..Self::default() }
    }
}

/// How the one line on stdout begins.
pub const LISTENING_ON: &str = "listening on";

pub async fn serve(args: Serve) -> Result<(), Stop> {
    serve_until(args, std::future::pending()).await
}

/// Serves until `end` or a stop signal.
pub async fn serve_until(args: Serve, end: impl Future<Output = ()>) -> Result<(), Stop> {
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
    survive_file_size_limit()?;
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let server = Server::start(Options {
        listen: args.listen,
        insecure: args.insecure,
        new_config: args.new_config,
        ..args.store.into()
    })
    .await?;
    println!("{LISTENING_ON} {}", server.url);
    tracing::info!("the dashboard is at {}/", server.url);
    let outcome = tokio::select! {
        () = told_to_stop => Ok(()),
        () = end => Ok(()),
        error = server.config_replaced() => Err(error.into()),
    };
    tracing::info!("shutting down");
    server.stop().await;
    outcome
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
