//! Reads the operator's file, and reports a mistake with its line.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use axum::http::{HeaderValue, Uri};
use ripieno_core::{Code, Error, Limit, Limits, Name, NanoUsd};
use ripieno_plan::Lookalike;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::{
    DEFAULT_DB,
    agents::{builtin_agents, grants},
    cluster::SharedConfig,
    webhook::{Webhook, WebhookConfig},
};
use crate::{
    agents::{
        builtin::BuiltinAgent,
        mcp::{ServerConfig, ToolRegistry},
    },
    api::{McpConfig, Published},
    gateway::{AgentConfig, Catalog, ModelConfig, ProviderConfig},
    setting::{ConfigError, duration, http_url},
    store::Location,
    tls,
};

const DEFAULT_FILE: &str = "ripieno.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    server: Settings,
    limits: Limits,
    providers: BTreeMap<Spanned<Name>, ProviderConfig>,
    models: BTreeMap<Name, ModelConfig>,
    agents: BTreeMap<Spanned<Name>, AgentConfig>,
    tools: BTreeMap<Spanned<Name>, ServerConfig>,
    webhook: Option<WebhookConfig>,
    a2a: A2a,
    mcp: McpConfig,
    #[serde(skip)]
    shared: SharedConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct A2a {
    plans: Vec<Name>,
    url: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: Option<String>,
    db: Option<String>,
    db_ca: Option<PathBuf>,
    #[serde(deserialize_with = "lease")]
    pub lease: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub shutdown_grace: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub suspend_after: Option<Duration>,
    /// The address at which others reach this server, without a slash at its end.
    #[serde(deserialize_with = "public_url")]
    pub public_url: String,
    #[serde(deserialize_with = "retention")]
    pub retention: Option<Duration>,
    allowed_origins: Vec<Spanned<String>>,
    pub allowed_hosts: Vec<String>,
    tls: Option<TlsFiles>,
    record_calls: Option<Spanned<String>>,
    pub task_budget: TaskBudget,
}

fn public_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let is_base = |url: &reqwest::Url| {
        matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).or(url.password()).is_none()
    };
    let url = reqwest::Url::parse(String::deserialize(deserializer)?.trim()).ok().filter(is_base);
    let wrong = || serde::de::Error::custom("public_url must be an address such as https://agents.example.com");
    Ok(url.ok_or_else(wrong)?.as_str().trim_end_matches('/').into())
}

/// For each task whose plan has no budget. `None` if it is turned off.
pub struct TaskBudget(pub Option<Limit>);

impl TaskBudget {
    const DEFAULT: Limit = Limit { tokens: Some(25_000_000), nano_usd: Some(NanoUsd(25_000_000_000)), calls: None };
}

impl Default for TaskBudget {
    fn default() -> Self {
        Self(Some(Self::DEFAULT))
    }
}

/// A unit that the table leaves out keeps its default, so a limit in dollars alone still bounds a model with no price.
impl<'de> Deserialize<'de> for TaskBudget {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Units {
            tokens: Option<u64>,
            usd: Option<f64>,
            calls: Option<u64>,
        }
        let wrong = |why: &str| serde::de::Error::custom(format!("task_budget {why}"));
        let units: Units = match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(false) => return Ok(Self(None)),
            table @ toml::Value::Table(_) => {
                table.try_into().map_err(|error| wrong(&format!("is wrong: {}", error.message())))?
            }
            _ => return Err(wrong("must be false, or a table such as { usd = 25, tokens = 25_000_000 }")),
        };
        let usd = units.usd.map(|usd| NanoUsd::from_usd(usd).ok_or_else(|| wrong("needs a number of dollars in usd")));
        let count = |count: Option<u64>| count.map(|count| count.try_into().unwrap_or(i64::MAX));
        Ok(Self(Some(Limit {
            tokens: count(units.tokens).or(Self::DEFAULT.tokens),
            nano_usd: usd.transpose()?.or(Self::DEFAULT.nano_usd),
            calls: count(units.calls),
        })))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TlsFiles {
    cert: Spanned<PathBuf>,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

fn lease<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let lease = duration(deserializer)?;
    if lease < Some(Duration::from_secs(1)) {
        Err(serde::de::Error::custom("the lease must be at least 1s"))
    } else {
        Ok(lease)
    }
}

/// Zero is refused, as it often means "for ever" and here would delete each task as it ends.
fn retention<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let is_short = |age: &Option<Duration>| *age < Some(Duration::from_secs(1));
    let refusal = || serde::de::Error::custom("the retention must be at least 1s; leave it out to keep tasks for ever");
    Some(duration(deserializer)?).filter(|age| !is_short(age)).ok_or_else(refusal)
}

pub struct Config {
    pub server: Settings,
    pub limits: Limits,
    pub catalog: Catalog,
    pub tool_registry: ToolRegistry,
    pub builtin_agents: BTreeMap<Name, BuiltinAgent>,
    pub published: Published,
    pub mcp: McpConfig,
    pub webhook: Option<Webhook>,
    pub tls: Option<rustls::ServerConfig>,
    pub origins: Vec<HeaderValue>,
    pub shared: SharedConfig,
    /// What the file's paths are relative to.
    folder: PathBuf,
}

/// UTF-8, or UTF-16 with its byte order mark.
fn read_text(file: &Path) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(&fs::read(file).map_err(|error| error.to_string())?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err("it is not UTF-8; save it in that encoding".into()),
    }
}

/// Names a character on the error's line that only looks like TOML's, as the parser would speak of its grammar.
fn explain(text: &str, error: &toml::de::Error) -> ConfigError {
    let span = error.span().unwrap_or_default();
    let start = text[..text.floor_char_boundary(span.start)].rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next().filter(|_| span.end > 0).unwrap_or_default();
    let slip = Lookalike::find(line).map(|(_, found)| format!("{}; {}", found.cause(), found.advice()));
    ConfigError(span, slip.unwrap_or_else(|| error.message().into()))
}

/// The message never shows the line itself, which may hold a password.
fn with_file<T>(path: Option<&Path>, build: impl FnOnce(File, &Path) -> Result<T, ConfigError>) -> Result<T, Error> {
    let file = path.unwrap_or(Path::new(DEFAULT_FILE));
    let text = if path.is_some() || file.exists() { read_text(file) } else { Ok(String::new()) };
    let text = text.map_err(|error| Code::InvalidArgument.error(format!("cannot read {}: {error}", file.display())))?;
    let parsed = toml::from_str(&text).map_err(|error| explain(&text, &error));
    let parsed = parsed.map(|file| File { shared: SharedConfig::of(&text.parse().unwrap_or_default()), ..file });
    parsed.and_then(|parsed| build(parsed, file.parent().unwrap_or(Path::new("")))).map_err(|ConfigError(span, why)| {
        let line = text[..text.floor_char_boundary(span.start)].matches('\n').count() + 1;
        Code::InvalidArgument.error(if span.end == 0 { why } else { format!("{}, line {line}: {why}", file.display()) })
    })
}

pub fn limits(path: Option<&Path>) -> Result<Limits, Error> {
    with_file(path, |file, _| Ok(file.limits))
}

impl Config {
    pub fn read(path: Option<&Path>) -> Result<Self, Error> {
        with_file(
            path,
            |File { server, limits, providers, models, agents, tools, webhook, a2a, mcp, shared }, folder| {
                let record = match &server.record_calls {
                    Some(word) if word.get_ref().eq_ignore_ascii_case("digests") => false,
                    Some(word) if !word.get_ref().eq_ignore_ascii_case("full") => {
                        return Err(ConfigError(word.span(), "record_calls must be \"full\" or \"digests\"".into()));
                    }
                    _ => true,
                };
                let tls = server.tls.as_ref().map(|TlsFiles { cert, key, client_ca }| {
                    let client_ca = client_ca.as_ref().map(|path| folder.join(path));
                    tls::server(&folder.join(cert.get_ref()), &folder.join(key), client_ca.as_deref())
                        .map_err(|error| ConfigError(cert.span(), error.message))
                });
                let origins = server.allowed_origins.iter().map(origin).collect::<Result<_, _>>()?;
                Ok(Self {
                    tool_registry: ToolRegistry::new(tools, grants(&agents), folder)?,
                    builtin_agents: builtin_agents(&agents)?,
                    published: Published {
                        plans: a2a.plans,
                        url: a2a.url.as_ref().map(http_url).transpose()?,
                        has_tls: tls.is_some(),
                    },
                    webhook: webhook.map(Webhook::new).transpose()?,
                    catalog: Catalog::new(providers, models, agents, record)?,
                    tls: tls.transpose()?,
                    mcp,
                    origins,
                    shared,
                    server,
                    limits,
                    folder: folder.into(),
                })
            },
        )
    }

    pub fn location(&self, flag: Option<String>) -> Result<Location, Error> {
        let ca = self.server.db_ca.as_ref().map(|path| self.folder.join(path));
        match (flag, &self.server.db) {
            (None, Some(db)) => Ok(match Location::parse(db, ca)? {
                Location::Sqlite(path) => Location::Sqlite(self.folder.join(path)),
                location => location,
            }),
            (flag, _) => Location::parse(flag.as_deref().unwrap_or(DEFAULT_DB), ca),
        }
    }
}

fn origin(text: &Spanned<String>) -> Result<HeaderValue, ConfigError> {
    let origin = text.get_ref().trim_end_matches('/').to_lowercase();
    let is_origin =
        origin.parse::<Uri>().is_ok_and(|uri| uri.scheme().is_some() && uri.path() == "/") && !origin.contains('*');
    let wrong = || {
        ConfigError(
            text.span(),
            "an origin is a scheme, a host and perhaps a port, such as \"https://app.example.com\"".into(),
        )
    };
    HeaderValue::from_str(&origin).ok().filter(|_| is_origin).ok_or_else(wrong)
}
