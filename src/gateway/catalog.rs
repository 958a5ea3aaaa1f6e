//! Which models there are, who may call them, and at what price.

use std::{collections::BTreeMap, sync::Arc};

use toml::Spanned;

use super::{
    AgentConfig, ModelConfig, ProviderConfig,
    bound::Tokenizer,
    config::PricesConfig,
    provider::{Api, Provider},
};
use crate::{
    ledger::{Policy, Prices, Rates, Scope},
    setting::ConfigError,
    types::{Code, Fault, Name, NanoUsd, check_name, nearest, shorten},
};

const DEFAULTS: &str = "*";

pub struct Catalog {
    models: BTreeMap<Name, Arc<Model>>,
    agents: BTreeMap<Name, AgentConfig>,
    /// From the environment. They serve the models that the config does not name.
    openai: Option<Arc<Provider>>,
    anthropic: Option<Arc<Provider>>,
    /// Whether requests and replies are stored, or only their digests.
    pub(super) record: bool,
}

pub(super) struct Model {
    pub name: Name,
    pub provider: Arc<Provider>,
    /// The provider's name for it.
    pub remote: String,
    pub prices: Option<Prices>,
    pub max_tokens: i64,
    pub fallback: Vec<Name>,
    pub tokenizer: Option<Tokenizer>,
    pub overhead_tokens: i64,
    pub image_tokens: i64,
    pub file_tokens: Option<i64>,
    pub context_tokens: Option<i64>,
}

impl Model {
    fn new(name: Name, provider: Arc<Provider>, remote: String) -> Self {
        let tokenizer = Tokenizer::of_model(&remote);
        Self {
            name,
            provider,
            remote,
            prices: None,
            max_tokens: 4096,
            fallback: Vec::new(),
            tokenizer,
            overhead_tokens: 64,
            image_tokens: 4096,
            file_tokens: None,
            context_tokens: None,
        }
    }

    fn configured(name: &Name, config: ModelConfig, provider: Arc<Provider>) -> Result<Self, ConfigError> {
        let base = Self::new(name.clone(), provider, config.name.unwrap_or_else(|| name.to_string()));
        let tokenizer = config.tokenizer.map(|word| {
            let unknown = format!("tokenizer cannot be {:?}; use o200k_base or cl100k_base", word.get_ref());
            word.get_ref().parse().map_err(|_| ConfigError(word.span(), unknown))
        });
        Ok(Self {
            prices: config.usd_per_mtok.map(|config| prices(config, base.provider.api)),
            max_tokens: config.max_tokens.map_or(base.max_tokens, |count| count.get().into()),
            fallback: config.fallback.into_iter().map(Spanned::into_inner).collect(),
            tokenizer: tokenizer.transpose()?.or(base.tokenizer),
            overhead_tokens: config.overhead_tokens.map_or(base.overhead_tokens, i64::from),
            image_tokens: config.image_tokens.map_or(base.image_tokens, i64::from),
            file_tokens: config.file_tokens.map(i64::from),
            context_tokens: config.context_tokens.map(i64::from),
            ..base
        })
    }
}

fn prices(config: PricesConfig, api: Api) -> Prices {
    let input = config.input.0;
    let write =
        |percent: i64| NanoUsd(if api == Api::Anthropic { input.0.saturating_mul(percent) / 100 } else { input.0 });
    Prices {
        input,
        output: config.output.0,
        cache_read: config.cached_input.map_or(input, |usd| usd.0),
        cache_write: config.cache_write.map_or(write(125), |usd| usd.0),
        cache_write_1h: config.cache_write_1h.map_or(write(200), |usd| usd.0),
    }
}

fn missing<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a Name>) -> String {
    let known: Vec<&str> = known.into_iter().map(Name::as_str).collect();
    let advice = match nearest(name, known.iter().copied()) {
        Some(near) => format!("did you mean {near:?}?"),
        None if known.is_empty() => {
            "set OPENAI_API_KEY, OPENAI_BASE_URL or ANTHROPIC_API_KEY for the server, or add one to its config".into()
        }
        None => format!("the config has {}", known.join(", ")),
    };
    format!("there is no {what} {:?}; {advice}", shorten(name, 128))
}

impl Catalog {
    pub fn new(
        providers: BTreeMap<Spanned<Name>, ProviderConfig>,
        models: BTreeMap<Name, ModelConfig>,
        agents: BTreeMap<Spanned<Name>, AgentConfig>,
        record: bool,
    ) -> Result<Self, ConfigError> {
        let (openai, anthropic) =
            (Provider::from_environment(Api::OpenAi)?, Provider::from_environment(Api::Anthropic)?);
        let mut known: BTreeMap<Name, Arc<Provider>> =
            openai.iter().chain(&anthropic).map(|provider| (provider.name.clone(), provider.clone())).collect();
        for (name, config) in providers {
            known.insert(name.get_ref().clone(), Arc::new(Provider::configured(&name, config)?));
        }
        // A table of the same name replaces a provider from the environment, so that its rates cover every model.
        let [openai, anthropic] = [openai, anthropic].map(|provider| known.get(&provider?.name).cloned());

        let named = models
            .values()
            .flat_map(|model| &model.fallback)
            .chain(agents.values().flat_map(|agent| agent.allow_models.iter().flatten().chain(&agent.model)));
        if let Some(name) = named
            .into_iter()
            .find(|name| openai.is_none() && anthropic.is_none() && !models.contains_key(name.get_ref()))
        {
            return Err(ConfigError(name.span(), missing("model", name.get_ref(), models.keys())));
        }
        for name in agents.keys().filter(|name| name.get_ref() != DEFAULTS) {
            check_name("agent name", name.get_ref(), &['-'])
                .map_err(|fault| ConfigError(name.span(), fault.message))?;
        }
        let model = |(name, config): (Name, ModelConfig)| {
            let unknown =
                || ConfigError(config.provider.span(), missing("provider", config.provider.get_ref(), known.keys()));
            let provider = known.get(config.provider.get_ref()).ok_or_else(unknown)?.clone();
            Ok((name.clone(), Arc::new(Model::configured(&name, config, provider)?)))
        };
        let models = models.into_iter().map(model).collect::<Result<_, _>>()?;
        Ok(Self {
            models,
            agents: agents.into_iter().map(|(name, config)| (name.into_inner(), config)).collect(),
            openai,
            anthropic,
            record,
        })
    }

    pub(super) fn model(&self, name: &str) -> Result<Arc<Model>, Fault> {
        if let Some(model) = self.models.get(name) {
            return Ok(model.clone());
        }
        let provider = if name.starts_with("claude") {
            self.anthropic.as_ref().or(self.openai.as_ref())
        } else {
            self.openai.as_ref().or(self.anthropic.as_ref())
        };
        let provider = provider.ok_or_else(|| Code::NotFound.because(missing("model", name, self.models.keys())))?;
        let name = check_name("model name", name, &['-', '.', ':', '/', '@', '+'])?;
        // Its provider's name for a model of the config must not be a way round that model's price and caps.
        let configured =
            self.models.values().find(|model| model.remote == name && Arc::ptr_eq(&model.provider, provider));
        Ok(configured.cloned().unwrap_or_else(|| Arc::new(Model::new(name.clone(), provider.clone(), name.into()))))
    }

    pub fn structured_output(&self, model: &str) -> Result<super::StructuredOutput, Fault> {
        self.model(model).map(|model| model.provider.preset.structured_output)
    }

    /// The agent's own setting, or else the default for all.
    fn setting<'a, T>(&'a self, agent: &str, get: impl Fn(&'a AgentConfig) -> Option<T>) -> Option<T> {
        [agent, DEFAULTS].into_iter().find_map(|name| get(self.agents.get(name)?))
    }

    /// `None` is a caller that is no agent.
    pub(super) fn allows(&self, agent: Option<&Name>, model: &Name) -> bool {
        let allowed = agent.and_then(|agent| self.setting(agent, |config| config.allow_models.as_ref()));
        allowed.is_none_or(|allowed| allowed.iter().any(|name| name.get_ref() == model))
    }

    /// The config's models that the caller may use, each with its provider.
    pub fn list(&self, agent: Option<&Name>) -> impl Iterator<Item = (&Name, &Name)> {
        self.models
            .values()
            .filter(move |model| self.allows(agent, &model.name))
            .map(|model| (&model.name, &model.provider.name))
    }

    pub fn policy(&self, scope: &Scope) -> Policy {
        let Scope::Agent(agent) = scope else { return Policy::default() };
        let rate = |get: fn(&AgentConfig) -> Option<_>| self.setting(agent, get);
        let rates = Rates {
            rpm: rate(|config| config.rpm),
            tpm: rate(|config| config.tpm),
            concurrency: rate(|config| config.concurrency),
        };
        Policy { budget: self.setting(agent, |config| config.budget).map(Into::into), rates }
    }

    /// The agents that the config gives a budget by name.
    pub fn budgeted(&self) -> impl Iterator<Item = Scope> {
        let agents = self.agents.keys().filter(|name| *name != DEFAULTS).cloned().map(Scope::Agent);
        agents.filter(|scope| self.policy(scope).budget.is_some())
    }
}
