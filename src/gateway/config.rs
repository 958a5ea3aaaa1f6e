//! The operator's tables of providers, models and agents, as they are written.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use ripieno_core::{Limit, Name, NanoUsd};
use ripieno_machine::ledger::{Budget, Period};
use serde::{Deserialize, Deserializer, de::Error};
use toml::Spanned;

use crate::setting::duration;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderConfig {
    pub(super) preset: Option<Spanned<String>>,
    pub(super) api: Option<Spanned<String>>,
    pub(super) base_url: Option<Spanned<String>>,
    pub(super) api_key_env: Option<Spanned<String>>,
    pub(super) cap_fields: Option<Spanned<Vec<String>>>,
    pub(super) rpm: Option<NonZeroU32>,
    pub(super) tpm: Option<NonZeroU32>,
    pub(super) concurrency: Option<NonZeroU32>,
    #[serde(default, deserialize_with = "duration")]
    pub(super) timeout: Option<Duration>,
    pub(super) retries: Option<u8>,
    pub(super) structured_output: Option<super::StructuredOutput>,
    pub(super) responses_api: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    pub(super) provider: Spanned<Name>,
    pub(super) name: Option<String>,
    pub(super) usd_per_mtok: Option<PricesConfig>,
    #[serde(default)]
    pub(super) tiers: BTreeMap<String, PricesConfig>,
    #[serde(default)]
    pub(super) options: BTreeMap<Spanned<String>, serde_json::Value>,
    pub(super) max_tokens: Option<NonZeroU32>,
    #[serde(default)]
    pub(super) fallback: Vec<Spanned<Name>>,
    pub(super) tokenizer: Option<Spanned<String>>,
    pub(super) overhead_tokens: Option<u32>,
    pub(super) image_tokens: Option<u32>,
    pub(super) file_tokens: Option<u32>,
    pub(super) context_tokens: Option<u32>,
    pub(super) reasoning_tokens: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { input = 0.15, output = 0.6 }")]
pub(super) struct PricesConfig {
    pub input: Usd,
    pub output: Usd,
    pub cached_input: Option<Usd>,
    pub cache_write: Option<Usd>,
    pub cache_write_1h: Option<Usd>,
    pub audio_input: Option<Usd>,
    pub audio_output: Option<Usd>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentConfig {
    pub(super) allow_models: Option<Vec<Spanned<Name>>>,
    pub(super) rpm: Option<NonZeroU32>,
    pub(super) tpm: Option<NonZeroU32>,
    pub(super) concurrency: Option<NonZeroU32>,
    pub(super) budget: Option<BudgetConfig>,
    // The rest is not the gateway's business, but shares its table.
    pub allow_tools: Option<Vec<Spanned<Name>>>,
    pub model: Option<Spanned<Name>>,
    pub prompt: Option<String>,
    pub description: Option<String>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<NonZeroU32>,
    pub input_schema: Option<Spanned<serde_json::Value>>,
    pub output_schema: Option<Spanned<serde_json::Value>>,
    pub tools: Option<Vec<Spanned<Name>>>,
    pub delegates: Option<Vec<Name>>,
    pub max_turns: Option<NonZeroU32>,
    pub context_tokens: Option<NonZeroU32>,
    pub summarize: Option<Spanned<Name>>,
    pub options: Option<serde_json::Map<String, serde_json::Value>>,
    pub examples: Option<Vec<ExampleConfig>>,
    pub a2a: Option<Spanned<String>>,
    pub api_key_env: Option<Spanned<String>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExampleConfig {
    pub input: serde_json::Value,
    pub output: serde_json::Value,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { usd = 5 }")]
pub(super) struct BudgetConfig {
    tokens: Option<u64>,
    usd: Option<Usd>,
    calls: Option<u64>,
    #[serde(default, deserialize_with = "period")]
    per: Period,
}

impl From<BudgetConfig> for Budget {
    fn from(config: BudgetConfig) -> Self {
        let count = |count: Option<u64>| count.map(|count| count.try_into().unwrap_or(i64::MAX));
        Budget {
            limit: Limit {
                tokens: count(config.tokens),
                nano_usd: config.usd.map(|usd| usd.0),
                calls: count(config.calls),
            },
            period: config.per,
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Usd(pub NanoUsd);

impl TryFrom<f64> for Usd {
    type Error = String;
    fn try_from(usd: f64) -> Result<Self, String> {
        NanoUsd::from_usd(usd).map(Self).ok_or_else(|| format!("{usd} is not an amount of dollars"))
    }
}

fn period<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Period, D::Error> {
    let word = String::deserialize(deserializer)?;
    word.parse().map_err(|_| D::Error::custom(format!("per cannot be {word:?}; use hour, day or month")))
}
