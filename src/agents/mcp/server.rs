//! One MCP server: started or reached when it is first needed, and again whenever it has gone.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError, RwLock},
    time::{Duration, Instant},
};

use humantime::format_duration;
use ripieno_core::{Code, Error, Json, Name, TaskId, shorten};
use ripieno_machine::task::ToolInvocation;
use ripieno_plan::Schema;
use rmcp::{ServiceError, model::CallToolRequestParams};
use smol_str::format_smolstr;
use tokio::{
    sync::Mutex,
    time::{timeout, timeout_at},
};

use super::{
    CallFailure, Tool,
    config::fits,
    meta::request_meta,
    result::ToolResult,
    session::{Address, Session, describe},
    wire::{PARSE_ERROR, exact_text},
};

/// A server has its `timeout` to start in, or this if it is longer.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server that is running has to list its tools again.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// How much of each end of a long error is kept. Both fit in the message of a step's error.
const ERROR_END_BYTES: usize = 7500;

pub struct Server {
    pub name: Name,
    address: Address,
    secrets: Vec<String>,
    pub config: CallConfig,
    link: Mutex<Link>,
}

/// What the operator says of the calls to a server.
pub struct CallConfig {
    /// These two are patterns for its tools.
    pub confirm: Vec<Name>,
    pub idempotent: Vec<Name>,
    /// The keys of a task's metadata that it is told.
    pub pass_metadata: Vec<Name>,
    pub timeout: Duration,
}

enum Link {
    Closed,
    Open(Arc<Connection>),
    Failed(Instant, Error),
}

struct Connection {
    session: Session,
    catalog: RwLock<Arc<Catalog>>,
    /// When `catalog` was asked for. It is locked while the server is asked, so that those who wait share one answer.
    listed_at: Mutex<Instant>,
}

/// A server's tools at one time.
pub struct Catalog {
    pub tools: BTreeMap<Name, Arc<Tool>>,
    /// As the server gave them, so that the same schemas are not compiled again.
    source: Vec<rmcp::model::Tool>,
}

pub struct Listed {
    pub catalog: Arc<Catalog>,
    /// Set if the server is too busy to answer, or hangs. The catalog is then the last that it gave.
    pub stale: Option<Error>,
}

impl Connection {
    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Server {
    pub fn new(name: Name, address: Address, secrets: Vec<String>, config: CallConfig) -> Self {
        Self { name, address, secrets, config, link: Mutex::new(Link::Closed) }
    }

    /// The tools that it last listed, unless it has said that they changed.
    pub async fn known_tools(self: &Arc<Self>) -> Result<Arc<Catalog>, Error> {
        let connection = self.connection().await?;
        if connection.session.tools_changed() { Ok(self.list_tools().await?.catalog) } else { Ok(connection.catalog()) }
    }

    /// Asks the server, as a redeploy changes its tools without notice.
    pub async fn list_tools(self: &Arc<Self>) -> Result<Listed, Error> {
        let asked = Instant::now();
        let connection = self.connection().await?;
        match timeout(LIST_TIMEOUT, self.refresh(&connection, asked)).await {
            Ok(Ok(())) => Ok(Listed { catalog: connection.catalog(), stale: None }),
            // A redeploy also ends the session. If more is wrong, opening another says what.
            Ok(Err(_)) => {
                self.close(&connection).await;
                Ok(Listed { catalog: self.connection().await?.catalog(), stale: None })
            }
            Err(_) => {
                let why = format!("it did not list its tools within {}", format_duration(LIST_TIMEOUT));
                Ok(Listed { catalog: connection.catalog(), stale: Some(self.error("does not answer", &why)) })
            }
        }
    }

    /// Makes the catalog no older than `since`.
    async fn refresh(&self, connection: &Connection, since: Instant) -> Result<(), String> {
        let mut listed_at = connection.listed_at.lock().await;
        if *listed_at < since {
            let asked = Instant::now();
            let source = connection.session.list_tools().await?;
            if source != connection.catalog().source {
                let catalog = Arc::new(self.catalog(source)?);
                *connection.catalog.write().unwrap_or_else(PoisonError::into_inner) = catalog;
            }
            *listed_at = asked;
        }
        Ok(())
    }

    /// In a task of its own, so that a slow start goes on when its caller stops waiting.
    async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>, Error> {
        let server = self.clone();
        let connecting = tokio::spawn(async move { server.connect().await });
        connecting.await.map_err(|error| Code::Internal.error(error.to_string()))?
    }

    async fn connect(&self) -> Result<Arc<Connection>, Error> {
        let asked = Instant::now();
        let mut link = self.link.lock().await;
        match &*link {
            Link::Open(connection) if connection.session.is_alive().await => return Ok(connection.clone()),
            // Those who waited behind a start that failed share its failure, and do not each wait for their own.
            Link::Failed(when, error) if *when > asked => return Err(error.clone()),
            _ => *link = Link::Closed,
        }
        tracing::info!(server = %self.name, "connecting to a tool server");
        let allowed = self.config.timeout.max(MIN_START_TIMEOUT);
        let opened = timeout(allowed, self.open()).await.unwrap_or_else(|_| {
            Err(format!(
                "it did not answer within {}; raise its `timeout` if it needs longer",
                format_duration(allowed)
            ))
        });
        let opened = opened.map(Arc::new).map_err(|why| self.error("cannot be used", &why));
        *link = opened.clone().map_or_else(|error| Link::Failed(Instant::now(), error), Link::Open);
        opened
    }

    async fn open(&self) -> Result<Connection, String> {
        let session = Session::connect(&self.address).await.map_err(|error| {
            // For the operator alone. Once a server has had calls, its stderr may hold users' content, and is dropped.
            if let Some(stderr) = error.stderr.map(|stderr| self.redact(&stderr)) {
                tracing::warn!(server = %self.name, ?stderr, "a tool server did not start");
            }
            match &self.address {
                Address::Program(program) => error.reason + &program.advice(),
                Address::Url { .. } => error.reason,
            }
        })?;
        let listed_at = Mutex::new(Instant::now());
        let catalog = RwLock::new(Arc::new(self.catalog(session.list_tools().await?)?));
        Ok(Connection { session, catalog, listed_at })
    }

    async fn close(&self, connection: &Arc<Connection>) {
        let mut link = self.link.lock().await;
        if matches!(&*link, Link::Open(current) if Arc::ptr_eq(current, connection)) {
            *link = Link::Closed;
        }
    }

    fn catalog(&self, source: Vec<rmcp::model::Tool>) -> Result<Catalog, String> {
        // A typing mistake must not leave a dangerous tool unguarded.
        let guards_nothing = |pattern: &&Name| !source.iter().any(|tool| self.guards(pattern, &tool.name));
        for (key, patterns) in [("confirm", &self.config.confirm), ("idempotent", &self.config.idempotent)] {
            if let Some(pattern) = patterns.iter().find(guards_nothing) {
                return Err(format!("`{key}` names {pattern:?}, which is none of its tools"));
            }
        }
        let tools = source.iter().map(|tool| self.describe(tool)).map(|tool| (tool.name.clone(), Arc::new(tool)));
        Ok(Catalog { tools: tools.collect(), source })
    }

    fn guards(&self, pattern: &str, tool: &str) -> bool {
        fits(pattern, tool) || fits(pattern, &format!("{}.{tool}", self.name))
    }

    fn describe(&self, tool: &rmcp::model::Tool) -> Tool {
        let source = Json::of(&tool.input_schema);
        let is_among = |patterns: &[Name]| patterns.iter().any(|pattern| self.guards(pattern, &tool.name));
        let hints = tool.annotations.iter().flat_map(|it| [it.read_only_hint, it.idempotent_hint]);
        Tool {
            name: format_smolstr!("{}.{}", self.name, tool.name),
            description: tool.description.as_deref().unwrap_or_default().into(),
            schema: Schema::compile_declared(&source),
            source,
            confirm: is_among(&self.config.confirm),
            is_idempotent: is_among(&self.config.idempotent) || hints.flatten().any(|hint| hint),
            is_read_only: tool.annotations.as_ref().is_some_and(|it| it.read_only_hint == Some(true)),
        }
    }

    /// The server is told to cancel the call if it times out, or if the future is dropped.
    pub async fn call(
        self: &Arc<Self>,
        tool: &Tool,
        task: &TaskId,
        call: &ToolInvocation,
    ) -> Result<Json, CallFailure> {
        let arguments = serde_json::from_str(call.arguments.text())
            .map_err(|error| Code::InvalidArgument.error(error.to_string()))?;
        let mut request =
            CallToolRequestParams::new(tool.name[self.name.len() + 1..].to_owned()).with_arguments(arguments);
        request.meta = Some(request_meta(task, call, &self.config.pass_metadata).into());
        let deadline = tokio::time::Instant::now() + self.config.timeout;
        let late =
            || Code::Timeout.error(format!("it ran past its timeout of {}", format_duration(self.config.timeout)));
        let connection = timeout_at(deadline, self.connection()).await.map_err(|_| late())??;
        let Ok(answer) = timeout_at(deadline, connection.session.call(request)).await else {
            connection.session.mark_suspect();
            return Err(CallFailure::ResultLost(late()));
        };
        match answer {
            Ok(result) if result.is_error == Some(true) => {
                Err(Code::ToolError.error(without_middle(self.redact(&ToolResult::from(result).message()))).into())
            }
            Ok(result) => Ok(ToolResult::from(result).output()),
            Err(ServiceError::McpError(error)) => {
                let is_lost = error.code.0 == PARSE_ERROR;
                let what = if is_lost { "gave no result" } else { "refused the call" };
                let data = error.data.filter(|data| !data.is_null()).map(|data| format!("\n{}", exact_text(&data)));
                let why = self.redact(&format!("{}{}", error.message, data.unwrap_or_default()));
                let error = Code::ToolError.error(without_middle(format!("tool server {:?} {what}: {why}", self.name)));
                Err(if is_lost { CallFailure::ResultLost(error) } else { CallFailure::Failed(error) })
            }
            Err(error) => {
                self.close(&connection).await;
                Err(CallFailure::ResultLost(
                    self.error("broke off, so the call's outcome is unknown", &describe(&error)),
                ))
            }
        }
    }

    pub fn error(&self, what: &str, why: &str) -> Error {
        Code::ToolError.error(format!("tool server {:?} {what}: {}", self.name, shorten(&self.redact(why), 2000)))
    }

    /// One too short to be a secret would only mangle the text.
    fn redact(&self, text: &str) -> String {
        let url = if let Address::Url { url, .. } = &self.address { Some(url.as_str()) } else { None };
        let secrets = url.into_iter().chain(self.secrets.iter().map(String::as_str)).filter(|secret| secret.len() >= 6);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }
}

/// A long error is often a log or a trace, with its cause at the end.
fn without_middle(mut message: String) -> String {
    if message.len() > 2 * ERROR_END_BYTES {
        let middle =
            message.floor_char_boundary(ERROR_END_BYTES)..message.ceil_char_boundary(message.len() - ERROR_END_BYTES);
        message.replace_range(middle.clone(), &format!("\n[{} bytes are left out here]\n", middle.len()));
    }
    message
}
