//! A provider: where it is, its quirks, and whether it should be left alone for a while.

use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use reqwest::{
    Client, RequestBuilder, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};
use tokio::time::Instant;
use toml::Spanned;

use super::{Dialect, ProviderConfig};
use crate::{
    ledger::Rates,
    setting::{ConfigError, environment},
    tls,
    types::{Fault, Name},
};

const FAILURES_BEFORE_A_PAUSE: u32 = 5;
const PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Api {
    OpenAi,
    Anthropic,
}

/// How a provider can be told to answer in JSON.
#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StructuredOutput {
    JsonSchema,
    JsonObject,
    None,
}

#[derive(Clone, Copy)]
pub struct Preset {
    pub structured_output: StructuredOutput,
    name: &'static str,
    api: Api,
    base_url: &'static str,
    key_env: Option<&'static str>,
    /// The one that it honours. A cap that is silently ignored would break the budget.
    cap_field: &'static str,
    /// A field that caps thinking, where the cap on output does not.
    pub thinking_cap_field: Option<&'static str>,
    /// Words in an error that mean that trying again will not help, whatever its status.
    pub final_errors: &'static [&'static str],
}

const PLAIN: Preset = Preset {
    structured_output: StructuredOutput::JsonSchema,
    name: "",
    api: Api::OpenAi,
    base_url: "",
    key_env: None,
    cap_field: "max_tokens",
    thinking_cap_field: None,
    final_errors: &["insufficient_quota"],
};

const PRESETS: [Preset; 7] = [
    Preset {
        name: "openai",
        base_url: "https://api.openai.com/v1",
        key_env: Some("OPENAI_API_KEY"),
        cap_field: "max_completion_tokens",
        ..PLAIN
    },
    Preset {
        name: "anthropic",
        api: Api::Anthropic,
        base_url: "https://api.anthropic.com/v1",
        key_env: Some("ANTHROPIC_API_KEY"),
        ..PLAIN
    },
    Preset {
        name: "deepseek",
        structured_output: StructuredOutput::JsonObject,
        base_url: "https://api.deepseek.com/v1",
        key_env: Some("DEEPSEEK_API_KEY"),
        ..PLAIN
    },
    Preset {
        name: "dashscope",
        structured_output: StructuredOutput::JsonObject,
        base_url: "https://dashscope.aliyuncs.com/compatible-mode/v1",
        key_env: Some("DASHSCOPE_API_KEY"),
        thinking_cap_field: Some("thinking_budget"),
        // Its `insufficient_quota` is a throttle that lifts within a minute.
        final_errors: &["Arrearage"],
        ..PLAIN
    },
    Preset { name: "ollama", base_url: "http://127.0.0.1:11434/v1", ..PLAIN },
    Preset { name: "vllm", base_url: "http://127.0.0.1:8000/v1", ..PLAIN },
    Preset { name: "llama.cpp", base_url: "http://127.0.0.1:8080/v1", ..PLAIN },
];

impl Preset {
    /// That of the hosted service at this address, if it is one.
    fn of_url(url: &str) -> Preset {
        let host =
            |url: &str| Url::parse(&url.replace("dashscope-intl.", "dashscope.")).ok()?.domain().map(str::to_owned);
        PRESETS.into_iter().find(|preset| host(url).is_some() && host(preset.base_url) == host(url)).unwrap_or(PLAIN)
    }
}

pub struct Provider {
    pub name: Name,
    pub api: Api,
    pub preset: Preset,
    pub cap_fields: Vec<String>,
    pub rates: Rates,
    pub timeout: Duration,
    pub retries: u8,
    base_url: Url,
    key: Option<String>,
    client: OnceLock<Result<Client, Fault>>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    failures: u32,
    paused_until: Option<Instant>,
}

impl Provider {
    fn new(name: Name, api: Api, preset: Preset, base_url: &str, key: Option<String>) -> Result<Self, String> {
        let base_url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut base_url = base_url.ok_or_else(|| {
            format!("provider {name:?} needs a base_url that starts with http:// or https://, or a preset")
        })?;
        let path = base_url.path().trim_end_matches('/').to_owned();
        base_url.set_path(&if api == Api::Anthropic && !path.ends_with("/v1") { path + "/v1" } else { path });
        if key.as_ref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(format!("the key of provider {name:?} has characters that cannot be sent in a header"));
        }
        let (cap_fields, timeout) = (vec![preset.cap_field.into()], Duration::from_secs(600));
        Ok(Self {
            name,
            api,
            preset,
            cap_fields,
            rates: Rates::default(),
            timeout,
            retries: 2,
            base_url,
            key,
            client: OnceLock::new(),
            health: Mutex::default(),
        })
    }

    pub fn from_environment(api: Api) -> Result<Option<Arc<Self>>, ConfigError> {
        let prefix = api.to_string().to_uppercase();
        let (key, url) = (environment(&format!("{prefix}_API_KEY")), environment(&format!("{prefix}_BASE_URL")));
        if key.is_none() && url.is_none() {
            return Ok(None);
        }
        let url = url.unwrap_or_else(|| PRESETS[api as usize].base_url.into());
        let provider = Self::new(api.to_string().into(), api, Preset::of_url(&url), &url, key);
        provider
            .map(|provider| Some(Arc::new(provider)))
            .map_err(|why| ConfigError(0..0, format!("{prefix}_BASE_URL or {prefix}_API_KEY: {why}")))
    }

    pub fn configured(name: &Spanned<Name>, config: ProviderConfig) -> Result<Self, ConfigError> {
        let url = config.base_url.as_ref().map(|url| url.get_ref().as_str());
        let preset = match &config.preset {
            Some(word) => PRESETS
                .into_iter()
                .find(|preset| preset.name.eq_ignore_ascii_case(word.get_ref()))
                .ok_or_else(|| {
                    ConfigError(
                        word.span(),
                        format!(
                            "there is no preset {:?}; use one of {}",
                            word.get_ref(),
                            PRESETS.map(|preset| preset.name).join(", ")
                        ),
                    )
                })?,
            None => Preset::of_url(url.unwrap_or_default()),
        };
        let api = match &config.api {
            Some(word) => word.get_ref().parse().map_err(|_| {
                ConfigError(word.span(), format!("api cannot be {:?}; use openai or anthropic", word.get_ref()))
            })?,
            None => preset.api,
        };
        let key = match &config.api_key_env {
            // The name is not repeated, as people paste the key itself here.
            Some(name) => Some(environment(name.get_ref()).ok_or_else(|| {
                ConfigError(name.span(), "api_key_env names an environment variable that is not set".into())
            })?),
            None => preset.key_env.and_then(environment),
        };
        let place = config.base_url.as_ref().map_or(name.span(), Spanned::span);
        let base = Self::new(name.get_ref().clone(), api, preset, url.unwrap_or(preset.base_url), key)
            .map_err(|why| ConfigError(place, why))?;
        if let Some(fields) = config.cap_fields.as_ref().filter(|fields| fields.get_ref().is_empty()) {
            return Err(ConfigError(
                fields.span(),
                "cap_fields needs at least one field, or nothing would cap the output".into(),
            ));
        }
        Ok(Self {
            cap_fields: config.cap_fields.map_or(base.cap_fields, Spanned::into_inner),
            rates: Rates { rpm: config.rpm, tpm: config.tpm, concurrency: config.concurrency },
            timeout: config.timeout.unwrap_or(base.timeout),
            retries: config.retries.unwrap_or(base.retries),
            preset: Preset {
                structured_output: config.structured_output.unwrap_or(base.preset.structured_output),
                ..base.preset
            },
            ..base
        })
    }

    pub fn post(&self, dialect: Dialect, passed: &HeaderMap) -> Result<RequestBuilder, Fault> {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), dialect.path()));
        let request = self
            .client
            .get_or_init(|| tls::http_client(&self.base_url))
            .clone()?
            .post(url)
            .header(CONTENT_TYPE, "application/json");
        Ok(match (self.api, &self.key) {
            (Api::OpenAi, None) => request,
            (Api::OpenAi, Some(key)) => request.bearer_auth(key),
            (Api::Anthropic, key) => {
                key.iter().fold(request.header("anthropic-version", "2023-06-01"), |request, key| {
                    request.header("x-api-key", key)
                })
            }
        }
        .headers(passed.clone()))
    }

    /// Some providers quote the key in their errors. One too short to be a secret would only mangle the text.
    pub fn redact(&self, text: &str) -> String {
        let secrets =
            self.key.as_deref().into_iter().chain(self.base_url.password()).filter(|secret| secret.len() >= 6);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }

    fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.health().paused_until.filter(|&until| until > Instant::now())
    }

    pub fn succeeded(&self) {
        self.health().failures = 0;
    }

    /// `retry_after` is what the provider asked for. It binds every caller on this node.
    pub fn failed(&self, retry_after: Option<Duration>) {
        let mut health = self.health();
        health.failures = health.failures.saturating_add(1);
        let pause = retry_after.or((health.failures >= FAILURES_BEFORE_A_PAUSE).then_some(PAUSE));
        health.paused_until = health.paused_until.max(pause.map(|pause| Instant::now() + pause));
    }
}
