//! One MCP server: started or reached when it is first needed, and again whenever it has gone.

use std::{collections::BTreeMap, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use rmcp::{
    RoleClient, ServiceError, ServiceExt,
    model::{CallToolRequestParams, CallToolResult},
    service::RunningService,
    transport::{
        StreamableHttpClientTransport, TokioChildProcess, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use smol_str::format_smolstr;
use tokio::sync::Mutex;

use super::{Tool, config::fits};
use crate::{
    plan::Schema,
    tls,
    types::{Code, Fault, Json, Name, shorten},
};

const START_WITHIN: Duration = Duration::from_secs(30);

pub enum Address {
    Command { command: Vec<String>, env: BTreeMap<String, String>, folder: PathBuf },
    Url { url: reqwest::Url, key: Option<String> },
}

pub struct Server {
    name: Name,
    address: Address,
    secrets: Vec<String>,
    confirm: Vec<Name>,
    pub timeout: Duration,
    session: Mutex<Option<Arc<Session>>>,
}

pub struct Session {
    service: RunningService<RoleClient, ()>,
    pub tools: BTreeMap<Name, Arc<Tool>>,
}

impl Server {
    pub fn new(name: Name, address: Address, secrets: Vec<String>, confirm: Vec<Name>, timeout: Duration) -> Self {
        Self { name, address, secrets, confirm, timeout, session: Mutex::default() }
    }

    pub async fn session(&self) -> Result<Arc<Session>, Fault> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !session.service.is_transport_closed()) {
            return Ok(session.clone());
        }
        tracing::info!(server = %self.name, "connecting to a tool server");
        let opened = tokio::time::timeout(START_WITHIN, self.open()).await;
        let opened = opened.unwrap_or_else(|_| Err(format!("it did not answer within {} s", START_WITHIN.as_secs())));
        Ok(current.insert(Arc::new(opened.map_err(|why| self.fault("cannot be used", &why))?)).clone())
    }

    async fn open(&self) -> Result<Session, String> {
        let service = match &self.address {
            Address::Command { command, env, folder } => {
                let (program, arguments) = command.split_first().ok_or("its command is empty")?;
                // Found on the server's own PATH, which the program does not get.
                let found =
                    which::which_in(program, std::env::var_os("PATH"), std::path::absolute(folder).map_err(text)?);
                let mut process =
                    tokio::process::Command::new(found.map_err(|_| format!("there is no program {program:?}"))?);
                process.args(arguments).env_clear().envs(env).current_dir(folder).kill_on_drop(true);
                // What it logs may hold users' content or its secrets.
                let (child, _) = TokioChildProcess::builder(process).stderr(Stdio::null()).spawn().map_err(text)?;
                ().serve(child).await
            }
            Address::Url { url, key } => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                config.auth_header.clone_from(key);
                ().serve(StreamableHttpClientTransport::with_client(tls::http_client(url).map_err(text)?, config)).await
            }
        };
        let service = service.map_err(text)?;
        let listed = service.list_all_tools().await.map_err(text)?;
        let tools: BTreeMap<Name, Arc<Tool>> =
            listed.iter().map(|tool| self.describe(tool)).map(|tool| (tool.name.clone(), Arc::new(tool))).collect();
        // A slip of the pen must not leave a dangerous tool unguarded.
        let guards_nothing = |pattern: &&Name| !listed.iter().any(|tool| self.guards(pattern, &tool.name));
        match self.confirm.iter().find(guards_nothing) {
            Some(pattern) => Err(format!("`confirm` names {pattern:?}, which is none of its tools")),
            None => Ok(Session { service, tools }),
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
                self.session.lock().await.take_if(|current| Arc::ptr_eq(current, &session));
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
