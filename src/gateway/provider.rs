//! A provider: where it is, how it is called, and whether it should be left alone for a while.

use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, atomic::AtomicBool},
    time::Duration,
};

use reqwest::{
    Client, RequestBuilder, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};
use ripieno_core::{Error, Name};
use ripieno_machine::ledger::Rates;
use tokio::time::Instant;
use toml::Spanned;

use super::{
    Dialect, ProviderConfig,
    presets::{Listing, Preset},
    price_list,
};
use crate::{
    setting::{ConfigError, environment},
    tls,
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

pub struct Provider {
    pub name: Name,
    pub api: Api,
    pub preset: Preset,
    /// From the config, in place of the preset's.
    pub cap_fields: Option<Vec<String>>,
    /// Whether prompt agents and `ctx.chat` may use the Responses API.
    pub responses_api: bool,
    pub defaults_seen: DefaultsSeen,
    pub rates: Rates,
    pub timeout: Duration,
    pub retries: u8,
    base_url: Url,
    key: Option<String>,
    client: OnceLock<Result<Client, Error>>,
    listed_as: OnceLock<Option<&'static str>>,
    health: Mutex<Health>,
}

/// Dearer service that replies have shown the account to get without asking. Later holds cover it.
#[derive(Default)]
pub struct DefaultsSeen {
    pub priority: AtomicBool,
    pub regional: AtomicBool,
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
            let example = if preset.name == "azure" { "such as https://NAME.openai.azure.com" } else { "or a preset" };
            format!("provider {name:?} needs a base_url that starts with http:// or https://, {example}")
        })?;
        let path = base_url.path().trim_end_matches('/').to_owned();
        // Azure's addresses of single deployments have no Responses API.
        let responses_api = preset.responses_api && api == Api::OpenAi && !path.contains("/deployments/");
        base_url.set_path(&match api {
            Api::Anthropic if !path.ends_with("/v1") => path + "/v1",
            Api::OpenAi if preset.name == "azure" && matches!(path.as_str(), "" | "/openai") => "/openai/v1".into(),
            _ => path,
        });
        if key.as_ref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(format!("the key of provider {name:?} has characters that cannot be sent in a header"));
        }
        Ok(Self {
            name,
            api,
            preset,
            cap_fields: None,
            responses_api,
            defaults_seen: DefaultsSeen::default(),
            rates: Rates::default(),
            timeout: Duration::from_secs(600),
            retries: 2,
            base_url,
            key,
            client: OnceLock::new(),
            listed_as: OnceLock::new(),
            health: Mutex::default(),
        })
    }

    pub fn from_environment(api: Api) -> Result<Option<Arc<Self>>, ConfigError> {
        let prefix = api.to_string().to_uppercase();
        let (key, url) = (environment(&format!("{prefix}_API_KEY")), environment(&format!("{prefix}_BASE_URL")));
        if key.is_none() && url.is_none() {
            return Ok(None);
        }
        let url = url.unwrap_or_else(|| Preset::of_api(api).base_url.into());
        let preset = Preset::of_url(&url);
        // An unknown address that needs no key is a local server rather than a proxy.
        let listing = if key.is_none() && preset.listing == Listing::Unknown { Listing::None } else { preset.listing };
        let provider = Self::new(api.to_string().into(), api, Preset { listing, ..preset }, &url, key);
        provider
            .map(|provider| Some(Arc::new(provider)))
            .map_err(|why| ConfigError(0..0, format!("{prefix}_BASE_URL or {prefix}_API_KEY: {why}")))
    }

    pub fn configured(name: &Spanned<Name>, config: ProviderConfig) -> Result<Self, ConfigError> {
        let url = config.base_url.as_ref().map(|url| url.get_ref().as_str());
        let preset = match &config.preset {
            Some(word) => Preset::named(word.get_ref()).map_err(|why| ConfigError(word.span(), why))?,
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
            cap_fields: config.cap_fields.map(Spanned::into_inner),
            responses_api: api == Api::OpenAi && config.responses_api.unwrap_or(base.responses_api),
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

    /// The price list's id for a provider that has no preset, if the list knows its address.
    pub fn listed_as(&self) -> Option<&'static str> {
        let url = &self.base_url;
        *self.listed_as.get_or_init(|| {
            url.domain().filter(|domain| domain.contains('.'))?;
            price_list::provider_at(&format!("{}{}", url.origin().ascii_serialization(), url.path()))
        })
    }

    /// Whether it is one of OpenAI's hosts that keep calls within a region.
    pub fn is_regional(&self) -> bool {
        self.base_url.domain().is_some_and(|domain| domain.ends_with(".api.openai.com"))
    }

    pub fn post(&self, dialect: Dialect, passed: &HeaderMap) -> Result<RequestBuilder, Error> {
        self.post_to(dialect.path(), passed)
    }

    /// `path` is below the base URL.
    pub fn post_to(&self, path: &str, passed: &HeaderMap) -> Result<RequestBuilder, Error> {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        let request = self
            .client
            .get_or_init(|| tls::http_client(&self.base_url))
            .clone()?
            .post(url)
            .header(CONTENT_TYPE, "application/json");
        Ok(match (self.api, &self.key) {
            (Api::OpenAi, None) => request,
            // A token from Microsoft Entra is a JWT, and goes as a bearer token.
            (Api::OpenAi, Some(key)) if self.preset.name == "azure" && !key.starts_with("eyJ") => {
                request.header("api-key", key)
            }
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

    pub fn host(&self) -> &str {
        self.base_url.host_str().unwrap_or_default()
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
