//! The CLI's connection: several addresses, the key, TLS, and trying again.

use std::{
    fs,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;
use tonic::{
    Code, Request, Response, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use tonic_types::StatusExt;

use super::exit::Stop;
use crate::{
    proto::{Event, WatchEventsRequest, event_service_client::EventServiceClient},
    server::DEFAULT_ADDRESS,
    setting::environment,
};

/// How long a server that has answered before may stay away.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a node that should be talking may be silent before it counts as frozen.
const SILENCE: Duration = Duration::from_secs(7);

pub type Link = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        self.0.iter().for_each(|key| _ = request.metadata_mut().insert("authorization", key.clone()));
        Ok(request)
    }
}

pub struct Client {
    nodes: Vec<(String, Link)>,
    current: AtomicUsize,
    has_answered: AtomicBool,
}

/// Calls `$method` of a service, on any node that answers.
macro_rules! rpc {
    ($client:expr, $service:ident.$method:ident($request:expr)) => {{
        let request = $request;
        $client.call(async move |link| {
            $service::new(link).max_decoding_message_size(usize::MAX).$method(request.clone()).await
        })
    }};
}
pub(super) use rpc;

/// Collects up to `$most` items from the pages of a list.
macro_rules! pages {
    ($client:expr, $service:ident.$method:ident($request:expr).$items:ident, $most:expr) => {{
        let (mut request, mut items) = ($request, Vec::new());
        request.page_size = usize::min($most, 1000) as u32;
        loop {
            let page = rpc!($client, $service.$method(request.clone())).await?;
            items.extend(page.$items);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() || items.len() >= $most {
                items.truncate($most);
                break items;
            }
        }
    }};
}
pub(super) use pages;

/// Gives the value of a variable of the environment.
type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

fn tls(variable: Lookup) -> Result<ClientTlsConfig, Stop> {
    let read = |name: &str| {
        variable(name)
            .map(|path| fs::read(&path).map_err(|error| Stop::Usage(format!("{name}: cannot read {path}: {error}"))))
            .transpose()
    };
    let config = read("RIPIENO_TLS_CA")?.map_or_else(
        || ClientTlsConfig::new().with_native_roots(),
        |ca| ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
    );
    match (read("RIPIENO_TLS_CERT")?, read("RIPIENO_TLS_KEY")?) {
        (Some(cert), Some(key)) => Ok(config.identity(Identity::from_pem(cert, key))),
        (None, None) => Ok(config),
        _ => Err(Stop::Usage("set both RIPIENO_TLS_CERT and RIPIENO_TLS_KEY, or neither".into())),
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}

/// Whether the same call may succeed later or elsewhere. A status without ripieno's details comes from the transport.
pub fn is_passing(status: &Status) -> bool {
    let is_transport = status.get_details_error_info().is_none()
        && matches!(status.code(), Code::Unknown | Code::Internal | Code::Cancelled | Code::DeadlineExceeded);
    is_transport || status.code() == Code::Unavailable || status.get_details_retry_info().is_some()
}

impl Client {
    pub fn new(servers: Option<&str>) -> Result<Self, Stop> {
        Self::with_variables(servers, &environment)
    }

    pub fn with_variables(servers: Option<&str>, variable: Lookup) -> Result<Self, Stop> {
        let key = variable("RIPIENO_KEY").map(|key| AsciiMetadataValue::try_from(format!("Bearer {key}"))).transpose();
        let bearer = Bearer(key.map_err(|_| Stop::Usage("RIPIENO_KEY has characters that no key has".into()))?);
        let node = |address: &str| {
            let url = if address.contains("://") {
                address.trim_end_matches('/').to_owned()
            } else {
                format!("http://{address}")
            };
            let wrong = |error: tonic::transport::Error| {
                Stop::Usage(format!("the server {address:?} cannot be used: {}", root_cause(&error)))
            };
            let mut endpoint =
                Endpoint::from_shared(url.clone()).map_err(wrong)?.connect_timeout(Duration::from_secs(3));
            if url.starts_with("https://") {
                endpoint = endpoint.tls_config(tls(variable)?).map_err(wrong)?;
            }
            Ok((url, InterceptedService::new(endpoint.connect_lazy(), bearer.clone())))
        };
        let nodes: Vec<_> = servers
            .unwrap_or(DEFAULT_ADDRESS)
            .split(',')
            .map(str::trim)
            .filter(|address| !address.is_empty())
            .map(node)
            .collect::<Result<_, Stop>>()?;
        if nodes.is_empty() {
            return Err(Stop::Usage("--server names no address".into()));
        }
        Ok(Self { nodes, current: AtomicUsize::new(0), has_answered: AtomicBool::new(false) })
    }

    /// The node in use, and its URL.
    pub fn node(&self) -> &(String, Link) {
        &self.nodes[self.current.load(Relaxed) % self.nodes.len()]
    }

    pub fn move_on(&self) {
        self.current.fetch_add(1, Relaxed);
    }

    /// A slow call is left alone for as long as its node answers anything else.
    async fn until_frozen(link: Link) -> Status {
        let mut health = tonic_health::pb::health_client::HealthClient::new(link);
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            if tokio::time::timeout(
                SILENCE - Duration::from_secs(2),
                health.check(tonic_health::pb::HealthCheckRequest::default()),
            )
            .await
            .is_err()
            {
                return Status::unavailable("it does not answer");
            }
        }
    }

    /// Gives up after one turn of the addresses if none has ever answered, as a mistyped one should not be waited for.
    pub async fn call<T>(&self, call: impl AsyncFn(Link) -> Result<Response<T>, Status>) -> Result<T, Status> {
        let (mut give_up, mut failures) = (None, 0);
        loop {
            let (url, link) = self.node();
            let status = tokio::select! {
                result = call(link.clone()) => match result {
                    Ok(response) => {
                        self.has_answered.store(true, Relaxed);
                        return Ok(response.into_inner());
                    }
                    Err(status) => status,
                },
                status = Self::until_frozen(link.clone()) => status,
            };
            if !is_passing(&status) {
                return Err(status);
            }
            let delay = status.get_details_retry_info().and_then(|info| info.retry_delay);
            let is_ours = status.get_details_error_info().is_some();
            failures += 1;
            let patient = is_ours || self.has_answered.load(Relaxed) || failures < self.nodes.len();
            if !patient || *give_up.get_or_insert(Instant::now() + PATIENCE) < Instant::now() {
                let why = std::error::Error::source(&status).map_or_else(|| status.message().into(), root_cause);
                return Err(if is_ours {
                    status
                } else {
                    Status::unavailable(format!("cannot reach the server at {url}: {why}"))
                });
            }
            if delay.is_none() {
                self.move_on();
            }
            tokio::time::sleep(delay.unwrap_or(Duration::from_millis(if failures < self.nodes.len() {
                0
            } else {
                250
            })))
            .await;
        }
    }

    /// For a task that has ended.
    pub async fn events(&self, request: WatchEventsRequest) -> Result<Vec<Event>, Stop> {
        let mut all = Vec::new();
        let collect = async |events| {
            all.extend(events);
            Ok(())
        };
        self.watch(request, collect).await.map(|()| all)
    }

    /// Hands over each response's events, of which there may be none, and resumes by cursor whenever the stream breaks.
    pub async fn watch(
        &self,
        mut request: WatchEventsRequest,
        mut each: impl AsyncFnMut(Vec<Event>) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        request.heartbeats = true;
        loop {
            let mut stream = rpc!(self, EventServiceClient.watch_events(request.clone())).await?;
            loop {
                match tokio::time::timeout(SILENCE, stream.message()).await {
                    Ok(Ok(None)) => return Ok(()),
                    Ok(Ok(Some(response))) => {
                        request.cursor = response.cursor;
                        each(response.events).await?;
                    }
                    Ok(Err(status)) if !is_passing(&status) => return Err(status.into()),
                    _ => break,
                }
            }
            self.move_on();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
