//! One connection to an MCP server, in whichever version of the protocol the server speaks.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use rmcp::{
    ClientHandler, RoleClient, ServiceError,
    model::{
        CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, ClientRequest, Implementation,
        PingRequest, ProtocolVersion, Tool,
    },
    service::{
        ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, NotificationContext, RunningService,
        serve_client_with_lifecycle,
    },
    transport::{
        StreamableHttpClientTransport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};

use super::{http::HttpClient, program::Program};
use crate::tls;

const PING_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CONCURRENT_REQUESTS: usize = 256;

pub enum Address {
    Program(Program),
    Url { url: reqwest::Url, key: Option<String> },
}

/// Why no session was opened. Its texts may hold secrets.
#[derive(Default)]
pub struct ConnectError {
    pub reason: String,
    /// The end of what a program wrote before it exited.
    pub stderr: Option<String>,
    /// The server may accept another version of the protocol.
    is_refusal: bool,
}

impl From<String> for ConnectError {
    fn from(reason: String) -> Self {
        Self { reason, ..Self::default() }
    }
}

#[derive(Clone, Default)]
struct Client {
    tools_changed: Arc<AtomicBool>,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(ClientCapabilities::default(), Implementation::new("ripieno", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.store(true, Ordering::Relaxed);
    }
}

pub struct Session {
    service: RunningService<RoleClient, Client>,
    /// The tools may differ from the last list.
    tools_changed: Arc<AtomicBool>,
    /// A call has timed out, so the server may hang.
    is_suspect: AtomicBool,
}

impl Session {
    /// Offers the `initialize` handshake, and protocol 2026-07-28 to a server that refuses it. The other order would
    /// lose the older servers that exit or hang on a method they do not know.
    pub async fn connect(address: &Address) -> Result<Self, ConnectError> {
        let refusal = match Self::connect_by(address, ClientLifecycleMode::Initialize).await {
            Err(error) if error.is_refusal => error.reason,
            other => return other,
        };
        let discover = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
        Self::connect_by(address, discover).await.map_err(|mut error| {
            if error.reason != refusal {
                error.reason = format!("{refusal}; and with protocol 2026-07-28: {}", error.reason);
            }
            error
        })
    }

    async fn connect_by(address: &Address, lifecycle: ClientLifecycleMode) -> Result<Self, ConnectError> {
        let refused = |error| ConnectError { reason: describe_start(&error), stderr: None, is_refusal: true };
        let client = Client::default();
        let service = match address {
            Address::Program(program) => {
                let (child, stderr) = program.spawn()?;
                match serve_client_with_lifecycle(client.clone(), child, lifecycle).await {
                    Ok(service) => service,
                    Err(ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::TransportError { .. }) => {
                        let reason = "it exited before it answered; ripieno's log has the end of its stderr".into();
                        return Err(ConnectError { reason, stderr: Some(stderr.read().await), is_refusal: false });
                    }
                    Err(error) => return Err(refused(error)),
                }
            }
            Address::Url { url, key } => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                (config.auth_header, config.max_concurrent_requests) = (key.clone(), MAX_CONCURRENT_REQUESTS);
                let http = tls::http_client(url).map_err(|error| error.to_string())?;
                let transport = StreamableHttpClientTransport::with_client(HttpClient(http), config);
                serve_client_with_lifecycle(client.clone(), transport, lifecycle).await.map_err(refused)?
            }
        };
        // It would hide a new tool, and a server that is down, behind an earlier list.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        Ok(Self { service, tools_changed: client.tools_changed, is_suspect: AtomicBool::new(false) })
    }

    pub async fn is_alive(&self) -> bool {
        if self.is_suspect.load(Ordering::Relaxed) {
            let ping = self.service.send_request(ClientRequest::PingRequest(PingRequest::default()));
            // A refusal is a sign of life too.
            if !matches!(tokio::time::timeout(PING_TIMEOUT, ping).await, Ok(Ok(_) | Err(ServiceError::McpError(_)))) {
                return false;
            }
            self.is_suspect.store(false, Ordering::Relaxed);
        }
        !self.service.is_transport_closed()
    }

    pub fn mark_suspect(&self) {
        self.is_suspect.store(true, Ordering::Relaxed);
    }

    pub fn tools_changed(&self) -> bool {
        self.tools_changed.load(Ordering::Relaxed)
    }

    pub async fn list_tools(&self) -> Result<Vec<Tool>, String> {
        self.tools_changed.store(false, Ordering::Relaxed);
        self.service.list_all_tools().await.map_err(|error| format!("it did not list its tools: {}", describe(&error)))
    }

    /// Dropping the future tells the server that the call is cancelled.
    pub async fn call(&self, request: CallToolRequestParams) -> Result<CallToolResult, ServiceError> {
        let result = self.service.call_tool(request).await;
        // After a redeploy, a refusal can mean that the tool or the session is gone.
        self.tools_changed.fetch_or(result.is_err(), Ordering::Relaxed);
        result
    }
}

fn describe_start(error: &ClientInitializeError) -> String {
    match error {
        _ if error.is_authorization_required() => "it refused the request as unauthorized; check `api_key_env`".into(),
        ClientInitializeError::TransportError { error, .. } => with_cause(&*error.error),
        _ => error.to_string(),
    }
}

pub fn describe(error: &ServiceError) -> String {
    match error {
        ServiceError::TransportSend(error) => with_cause(&*error.error),
        _ => error.to_string(),
    }
}

/// The last error in the chain is the one that says "connection refused" or "unknown issuer".
fn with_cause(error: &(dyn Error + 'static)) -> String {
    // The transport's error does not give the HTTP client's as its source.
    if let Some(StreamableHttpError::<reqwest::Error>::Client(error)) = error.downcast_ref() {
        return with_cause(error);
    }
    let text = error.to_string();
    match std::iter::successors(error.source(), |&cause| cause.source()).last().map(ToString::to_string) {
        Some(cause) if !text.contains(&cause) => format!("{text}: {cause}"),
        _ => text,
    }
}
