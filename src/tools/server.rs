//! One MCP server: started or reached when it is first needed, and again whenever it has gone.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use rmcp::{
    RoleClient, ServiceError, ServiceExt,
    model::{CallToolRequestParams, CallToolResult, ClientRequest, PingRequest},
    service::RunningService,
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use smol_str::format_smolstr;
use tokio::sync::Mutex;

use super::{Tool, config::fits, program::Program};
use crate::{
    plan::Schema,
    tls,
    types::{Code, Fault, Json, Name, shorten},
};

const START_WITHIN: Duration = Duration::from_secs(30);
const PONG_WITHIN: Duration = Duration::from_secs(2);
const REQUESTS_AT_ONCE: usize = 256;

pub enum Address {
    Program(Program),
    Url { url: reqwest::Url, key: Option<String> },
}

pub struct Server {
    name: Name,
    address: Address,
    secrets: Vec<String>,
    confirm: Vec<Name>,
    pub timeout: Duration,
    link: Mutex<Link>,
}

enum Link {
    Closed,
    Open(Arc<Session>),
    Failed(Instant, Fault),
}

pub struct Session {
    service: RunningService<RoleClient, ()>,
    pub tools: BTreeMap<Name, Arc<Tool>>,
    /// A call has timed out, so the server may hang.
    is_suspect: AtomicBool,
}

impl Session {
    async fn is_alive(&self) -> bool {
        if self.is_suspect.load(Ordering::Relaxed) {
            let ping = self.service.send_request(ClientRequest::PingRequest(PingRequest::default()));
            // A refusal is a sign of life too.
            if !matches!(tokio::time::timeout(PONG_WITHIN, ping).await, Ok(Ok(_) | Err(ServiceError::McpError(_)))) {
                return false;
            }
            self.is_suspect.store(false, Ordering::Relaxed);
        }
        !self.service.is_transport_closed()
    }
}

impl Server {
    pub fn new(name: Name, address: Address, secrets: Vec<String>, confirm: Vec<Name>, timeout: Duration) -> Self {
        Self { name, address, secrets, confirm, timeout, link: Mutex::new(Link::Closed) }
    }

    pub async fn session(&self) -> Result<Arc<Session>, Fault> {
        let asked = Instant::now();
        let mut link = self.link.lock().await;
        match &*link {
            Link::Open(session) if session.is_alive().await => return Ok(session.clone()),
            // Those who waited behind a start that failed share its failure, and do not each wait for their own.
            Link::Failed(when, fault) if *when > asked => return Err(fault.clone()),
            _ => *link = Link::Closed,
        }
        tracing::info!(server = %self.name, "connecting to a tool server");
        let opened = tokio::time::timeout(START_WITHIN, self.open()).await;
        let opened = opened.unwrap_or_else(|_| Err(format!("it did not answer within {} s", START_WITHIN.as_secs())));
        let opened = opened.map(Arc::new).map_err(|why| self.fault("cannot be used", &why));
        *link = opened.clone().map_or_else(|fault| Link::Failed(Instant::now(), fault), Link::Open);
        opened
    }

    async fn connect(&self) -> Result<RunningService<RoleClient, ()>, String> {
        match &self.address {
            Address::Program(program) => {
                let (child, last_words) = program.spawn()?;
                let Ok(service) = ().serve(child).await else {
                    // For the operator alone. Once it has had calls, its stderr may hold users' content, and is dropped.
                    let stderr = self.redact(&last_words.read().await);
                    tracing::warn!(server = %self.name, ?stderr, "a tool server did not start");
                    return Err("it did not start as an MCP server; ripieno's log has the end of its stderr".into());
                };
                Ok(service)
            }
            Address::Url { url, key } => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                (config.auth_header, config.max_concurrent_requests) = (key.clone(), REQUESTS_AT_ONCE);
                let transport =
                    StreamableHttpClientTransport::with_client(tls::http_client(url).map_err(text)?, config);
                ().serve(transport).await.map_err(text)
            }
        }
    }

    async fn open(&self) -> Result<Session, String> {
        let service = self.connect().await?;
        let listed = service.list_all_tools().await.map_err(text)?;
        let tools: BTreeMap<Name, Arc<Tool>> =
            listed.iter().map(|tool| self.describe(tool)).map(|tool| (tool.name.clone(), Arc::new(tool))).collect();
        // A slip of the pen must not leave a dangerous tool unguarded.
        let guards_nothing = |pattern: &&Name| !listed.iter().any(|tool| self.guards(pattern, &tool.name));
        match self.confirm.iter().find(guards_nothing) {
            Some(pattern) => Err(format!("`confirm` names {pattern:?}, which is none of its tools")),
            None => Ok(Session { service, tools, is_suspect: AtomicBool::new(false) }),
        }
    }

    fn guards(&self, pattern: &str, tool: &str) -> bool {
        fits(pattern, tool) || fits(pattern, &format!("{}.{tool}", self.name))
    }

    fn describe(&self, tool: &rmcp::model::Tool) -> Tool {
        let source = Json::of(&tool.input_schema);
        Tool {
            name: format_smolstr!("{}.{}", self.name, tool.name),
            description: tool.description.as_deref().unwrap_or_default().into(),
            schema: Schema::compile(&source),
            source,
            confirm: self.confirm.iter().any(|pattern| self.guards(pattern, &tool.name)),
        }
    }

    pub async fn call(&self, tool: &Tool, arguments: &Json) -> Result<Json, Fault> {
        let arguments =
            serde_json::from_str(arguments.text()).map_err(|error| Code::InvalidArgument.because(error.to_string()))?;
        let request = CallToolRequestParams::new(tool.name[self.name.len() + 1..].to_owned()).with_arguments(arguments);
        let session = self.session().await?;
        let late = || {
            session.is_suspect.store(true, Ordering::Relaxed);
            Code::Timeout.because(format!("it ran past its timeout of {}", humantime::format_duration(self.timeout)))
        };
        match tokio::time::timeout(self.timeout, session.service.call_tool(request)).await.map_err(|_| late())? {
            Ok(result) if result.is_error == Some(true) => {
                let said = output(&CallToolResult::success(result.content));
                Err(Code::ToolError.because(self.redact(said.as_str().unwrap_or(said.text()))))
            }
            Ok(result) => Ok(output(&result)),
            Err(ServiceError::McpError(error)) => Err(self.fault("refused the call", &error.message)),
            Err(error) => {
                let mut link = self.link.lock().await;
                if matches!(&*link, Link::Open(current) if Arc::ptr_eq(current, &session)) {
                    *link = Link::Closed;
                }
                Err(self.fault("broke off, so the call's outcome is unknown", &error.to_string()))
            }
        }
    }

    fn fault(&self, what: &str, why: &str) -> Fault {
        Code::ToolError.because(format!("tool server {:?} {what}: {}", self.name, shorten(&self.redact(why), 2000)))
    }

    /// One too short to be a secret would only mangle the text.
    fn redact(&self, text: &str) -> String {
        let url = if let Address::Url { url, .. } = &self.address { Some(url.as_str()) } else { None };
        let secrets = url.into_iter().chain(self.secrets.iter().map(String::as_str)).filter(|secret| secret.len() >= 6);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }
}

fn text(error: impl std::fmt::Display) -> String {
    error.to_string()
}

fn output(result: &CallToolResult) -> Json {
    let texts: Option<Vec<&str>> = result.content.iter().map(|block| Some(block.as_text()?.text.as_str())).collect();
    match (&result.structured_content, texts) {
        (Some(structured), _) => Json::of(structured),
        (None, Some(texts)) => Json::of(&texts.join("\n")),
        (None, None) => Json::of(&result.content),
    }
}
