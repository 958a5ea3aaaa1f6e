//! Puts a node together, and takes it down in order.

mod agent_check;
mod agents;
mod cluster;
mod config;
mod listener;
mod webhook;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ripieno_core::{Code, Error};
use tokio::{net::TcpListener, task::JoinHandle};

use self::{agent_check::ServerAgentCheck, cluster::SharedConfig, config::Config};
pub use crate::runtime::STACK_BYTES;
use crate::{
    agents::{builtin, mcp::Tools, prompt::Prompter},
    api::{Api, Origins, auth::Auth},
    gateway::Gateway,
    runtime::{self, Engine},
    setting::environment,
    store::{self, Location, Store},
    telemetry::Telemetry,
};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7717";
const DEFAULT_DB: &str = "ripieno.db";

/// Each wins over the config.
#[derive(Default)]
pub struct Options {
    pub config: Option<PathBuf>,
    pub listen: Option<String>,
    pub db: Option<String>,
    pub insecure: bool,
    /// The config replaces that of the nodes that are running.
    pub new_config: bool,
}

pub struct Server {
    pub url: String,
    api: Api,
    grace: Duration,
    shared: SharedConfig,
    listener: JoinHandle<()>,
}

impl Server {
    pub async fn start(options: Options) -> Result<Self, Error> {
        let config = Config::read(options.config.as_deref())?;
        let location = config.location(options.db)?;
        let Config {
            server: settings,
            limits,
            catalog,
            tool_registry,
            builtin_agents,
            published,
            mcp,
            webhook,
            tls,
            origins,
            shared,
            ..
        } = config;
        let address = options.listen.or(settings.listen).unwrap_or_else(|| DEFAULT_ADDRESS.into());
        let unusable = |error| Code::InvalidArgument.error(format!("cannot listen on {address}: {error}"));
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(&address).await.map_err(unusable)?.collect();

        let mut store = Store::open(&location).await?;
        let first_key = environment("RIPIENO_ADMIN_KEY");
        let has_keys = first_key.is_some() || !store.reader.list_keys("", 1).await?.is_empty();
        if !has_keys && !options.insecure && addresses.iter().any(|address| !address.ip().is_loopback()) {
            let message = format!(
                "without keys a server listens on loopback only, not on {address}; set RIPIENO_ADMIN_KEY, or pass --insecure"
            );
            return Err(Code::InvalidArgument.error(message));
        }
        if !has_keys && options.insecure {
            tracing::warn!("with --insecure and no keys, whoever can reach {address} is this server's admin");
        }
        if first_key.as_ref().is_some_and(|key| key.len() < 16) {
            tracing::warn!("RIPIENO_ADMIN_KEY is short enough to guess; use 32 random characters or more");
        }
        let socket = TcpListener::bind(&addresses[..]).await.map_err(unusable)?;
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, socket.local_addr().map_err(unusable)?);

        shared.join(&mut store, options.new_config).await?;
        let lease = settings.lease.unwrap_or(Duration::from_secs(30));
        let limits = limits.within_memory(memory_limit());
        let suspend_after = settings.suspend_after.unwrap_or(Duration::from_secs(30));
        let announces_ends = webhook.as_ref().is_some_and(|webhook| webhook.announces_ends);
        let engine_settings =
            runtime::Settings { limits, lease, suspend_after, task_budget: settings.task_budget.0, announces_ends };
        let catalog = Arc::new(catalog);
        let models = catalog.clone();
        let telemetry = Telemetry::start(move |name| models.remote_model(name))?;
        let engine = Engine::start(store, engine_settings, telemetry).await?;
        let (gateway, tools) = (Gateway::new(engine.clone(), catalog), Tools::new(engine.clone(), tool_registry));
        engine.set_agent_check(ServerAgentCheck { gateway: gateway.clone(), tools: tools.clone() });
        let (auth, agents) = (Auth::start(engine.clone(), first_key.as_deref()).await?, Arc::new(builtin_agents));
        builtin::start(
            Prompter { engine: engine.clone(), gateway: gateway.clone(), tools: tools.clone() },
            agents.clone(),
        )
        .await?;
        tokio::spawn(engine.clone().clear_out(settings.retention));
        tokio::spawn(engine.clone().expire_conversations());
        tokio::spawn(engine.clone().run_schedules());
        tokio::spawn(engine.clone().maintain_knowledge());
        webhook.map(|webhook| tokio::spawn(webhook.serve(engine.clone())));
        let budgets = Arc::new(crate::api::Budgets::new(gateway.request_budget()));
        let (published, public_url) = (Arc::new(published), settings.public_url.into());
        let api = Api {
            engine,
            gateway,
            tools,
            auth,
            budgets,
            builtin_agents: agents,
            published,
            mcp: Arc::new(mcp),
            public_url,
        };
        let router = api.clone().router(Origins { origins, hosts: settings.allowed_hosts, insecure: options.insecure });
        let listener = tokio::spawn(listener::serve(
            socket,
            tls,
            router,
            api.engine.limits.connections,
            api.engine.stopping.clone(),
        ));
        Ok(Self { url, api, grace: settings.shutdown_grace.unwrap_or(Duration::from_secs(10)), shared, listener })
    }

    /// Completes, with the reason, once another node has replaced the config that this one has.
    pub async fn config_replaced(&self) -> Error {
        self.shared.until_replaced(&self.api.engine).await
    }

    /// Streams end at once, so that their clients go to another node. Model and tool calls in flight get the grace period.
    pub async fn stop(self) {
        const LAST_WORDS: Duration = Duration::from_millis(500);
        self.api.engine.stopping.cancel();
        tokio::join!(self.api.gateway.drain(self.grace), self.api.tools.drain(self.grace));
        _ = tokio::time::timeout(LAST_WORDS, self.listener).await;
        _ = tokio::time::timeout(Duration::from_secs(5), self.api.engine.stop()).await;
        _ = tokio::time::timeout(Duration::from_secs(2), self.api.engine.telemetry.flush()).await;
    }
}

/// That of the process's control group, or else of the machine.
fn memory_limit() -> usize {
    let Ok(mut system) = sysinfo::System::new() else { return usize::MAX };
    let own = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_memory();
    let only = sysinfo::ProcessesToUpdate::Some(&[own]);
    system.refresh_processes_specifics(only, false, sysinfo::ProcessRefreshKind::nothing());
    let group = system.process(own).and_then(sysinfo::Process::cgroup_limits).map(|limits| limits.total_memory);
    let known = group.into_iter().chain([system.total_memory()]).filter(|&bytes| bytes > 0).min();
    known.map_or(usize::MAX, |bytes| bytes as usize)
}

pub fn backup(options: Options, target: &Path) -> Result<(), Error> {
    match Config::read(options.config.as_deref())?.location(options.db)? {
        Location::Sqlite(source) => store::backup(&source, target),
        Location::Postgres { .. } => {
            Err(Code::InvalidArgument.error("this backs up SQLite; for PostgreSQL, use pg_dump"))
        }
    }
}

/// Returns the number of events.
pub async fn copy(options: Options, target: String) -> Result<i64, Error> {
    let config = Config::read(options.config.as_deref())?;
    store::copy(&config.location(options.db)?, &config.location(Some(target))?).await
}

/// Returns whether the store had been copied.
pub async fn reclaim(options: Options) -> Result<bool, Error> {
    store::reclaim(&Config::read(options.config.as_deref())?.location(options.db)?).await
}

/// Whether a server started here would accept its config.
pub fn check_config(config: Option<&Path>) -> Result<(), Error> {
    Config::read(config).map(drop)
}

/// The limits that a server started here would have.
pub fn limits(config: Option<&Path>) -> Result<ripieno_core::Limits, Error> {
    config::limits(config)
}
