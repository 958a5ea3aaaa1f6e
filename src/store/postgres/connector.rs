//! Opens a session on the first host that accepts one and can write.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use ripieno_core::{Code, Error};
use tokio::time::timeout;
use tokio_postgres::{Client, Config, Socket, config::SslMode as Encryption, error::SqlState, tls::MakeTlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    SESSION, describe, failed, passfile,
    settings::{Host, Settings, default_socket_folder},
    tls::SslMode,
};
use crate::tls;

pub type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

#[derive(Clone)]
pub struct Connector {
    settings: Arc<Settings>,
    /// The host that last gave a session. It is tried first, so that a dead one before it delays only one connection.
    preferred: Arc<AtomicUsize>,
}

/// What it takes to log in to one host.
struct Login {
    config: Config,
    tls: MakeRustlsConnect,
    /// The ways to try, in order.
    encryptions: &'static [Encryption],
    /// Why there is no password.
    no_password: Option<String>,
}

/// Why a host gave no session.
struct Failure {
    why: String,
    /// The server refused the login. As in libpq, no other host is then tried.
    is_final: bool,
}

impl Failure {
    fn unreachable(why: impl ToString) -> Self {
        Self { why: why.to_string(), is_final: false }
    }
}

impl Connector {
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), preferred: Arc::default() }
    }

    /// Long enough to try every host.
    pub fn time_limit(&self) -> Duration {
        (self.settings.timeout * self.settings.hosts.len() as u32 + Duration::from_secs(1)).max(Duration::from_secs(10))
    }

    pub async fn connect(&self) -> Result<(Client, Connection), Error> {
        let (hosts, first) = (&self.settings.hosts, self.preferred.load(Relaxed));
        let mut reasons = Vec::new();
        for index in (first..hosts.len()).chain(0..first) {
            let (settings, host) = (self.settings.clone(), &hosts[index]);
            let login = tokio::task::spawn_blocking(move || Login::load(&settings, &settings.hosts[index])).await;
            let login = login.map_err(|error| Code::Internal.error(error.to_string()))??;
            match self.connect_host(host, &login).await {
                Ok(session) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(session);
                }
                Err(failure) => {
                    reasons.push(format!("{:?}, port {}: {}", host.name, host.port, failure.why));
                    if failure.is_final {
                        break;
                    }
                }
            }
        }
        Err(Code::Unavailable.error(format!("the database failed: {}", reasons.join("; "))))
    }

    async fn connect_host(&self, host: &Host, login: &Login) -> Result<(Client, Connection), Failure> {
        let limit = self.settings.timeout;
        let late = || Failure::unreachable(format!("no answer in {} s", limit.as_secs()));
        let addresses: Vec<Option<IpAddr>> = if host.is_socket() || host.address.is_some() {
            vec![host.address]
        } else {
            let found = timeout(limit, tokio::net::lookup_host((host.name.as_str(), host.port))).await;
            found.map_err(|_| late())?.map_err(Failure::unreachable)?.map(|address| Some(address.ip())).collect()
        };
        let mut reasons = Vec::new();
        for address in addresses {
            match timeout(limit, login.connect(address)).await.unwrap_or_else(|_| Err(late())) {
                Err(failure) if !failure.is_final => reasons.push(failure.why),
                result => return result,
            }
        }
        reasons.dedup();
        Err(Failure::unreachable(reasons.join("; ")))
    }
}

impl Login {
    /// Blocks while it reads files.
    fn load(settings: &Settings, host: &Host) -> Result<Self, Error> {
        let mut config = settings.config.clone();
        config.host(&host.name).port(host.port);
        let mut no_password = None;
        if let Some(path) = settings.passfile.as_ref().filter(|_| config.get_password().is_none()) {
            let name = if host.name == default_socket_folder() { "localhost" } else { &host.name };
            let (database, user) = (config.get_dbname().unwrap_or_default(), config.get_user().unwrap_or_default());
            let found = passfile::look_up(path, [name, &host.port.to_string(), database, user]);
            match found {
                Ok(password) => _ = config.password(password),
                Err(why) => no_password = Some(why),
            }
        }
        // PostgreSQL has no TLS on a Unix socket.
        let mode = if host.is_socket() { SslMode::Disable } else { settings.tls.mode };
        let encryptions: &[Encryption] = match mode {
            SslMode::Disable => &[Encryption::Disable],
            SslMode::Allow => &[Encryption::Disable, Encryption::Prefer],
            SslMode::Prefer => &[Encryption::Prefer, Encryption::Disable],
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => &[Encryption::Require],
        };
        let tls = if mode == SslMode::Disable {
            let trusts_nobody = tls::client().with_root_certificates(rustls::RootCertStore::empty());
            MakeRustlsConnect::new(trusts_nobody.with_no_client_auth())
        } else {
            settings.tls.load()?
        };
        Ok(Self { config, tls, encryptions, no_password })
    }

    /// The second way is tried only if `pg_hba.conf` refuses the first. After a failed handshake or a wrong password,
    /// going on without TLS would show the password and the data to the network.
    async fn connect(&self, address: Option<IpAddr>) -> Result<(Client, Connection), Failure> {
        let mut config = self.config.clone();
        if let Some(address) = address {
            config.hostaddr(address);
        }
        let (mut reasons, mut is_final) = (Vec::new(), false);
        for &encryption in self.encryptions {
            let error = match config.ssl_mode(encryption).connect(self.tls.clone()).await {
                Ok((client, connection)) => return require_writable(client, connection).await,
                Err(error) => error,
            };
            reasons.push(match (describe(&error), &self.no_password) {
                (why, Some(hint)) if why.ends_with("password missing") => {
                    format!("it asks for a password, but the connection string and PGPASSWORD have none, and {hint}")
                }
                (why, _) => why,
            });
            is_final = error.code().is_some_and(|code| *code != SqlState::CANNOT_CONNECT_NOW);
            if error.code() != Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) {
                break;
            }
        }
        reasons.dedup();
        Err(Failure { why: reasons.join("; "), is_final })
    }
}

async fn require_writable(client: Client, mut connection: Connection) -> Result<(Client, Connection), Failure> {
    let row = tokio::select! {
        row = client.query_one("SELECT current_setting('transaction_read_only') = 'on'", &[]) => row,
        _ = &mut connection => return Err(Failure::unreachable("it closed the connection")),
    };
    match row.and_then(|row| row.try_get::<_, bool>(0)) {
        Ok(false) => Ok((client, connection)),
        Ok(true) => Err(Failure::unreachable("it is a standby or read-only, and ripieno needs to write")),
        Err(error) => Err(Failure::unreachable(describe(&error))),
    }
}

impl managed::Manager for Connector {
    type Type = ClientWrapper;
    type Error = Error;

    async fn create(&self) -> Result<ClientWrapper, Error> {
        let (client, connection) = self.connect().await?;
        let driver = tokio::spawn(async {
            if let Err(error) = connection.await {
                tracing::debug!("a connection to the database ended: {}", describe(&error));
            }
        });
        let client = ClientWrapper::new(client, driver);
        client.batch_execute(SESSION).await.map_err(failed)?;
        Ok(client)
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<Error> {
        if client.is_closed() { Err(RecycleError::message("the connection is closed")) } else { Ok(()) }
    }
}
