//! Which models there are, who may call them, and at what price.

use std::{collections::BTreeMap, sync::Arc};

use indexmap::IndexMap;
use ripieno_core::{Code, Error, Json, Name, NanoUsd, check_name, nearest, shorten};
use ripieno_machine::ledger::{Policy, Prices, Rates, Scope};
use toml::Spanned;

use super::{
    AgentConfig, ModelConfig, ProviderConfig,
    bound::OtherModels,
    config::PricesConfig,
    family::Family,
    presets::{Listing, Preset, ReasoningCap},
    price_list,
    pricing::ConfiguredPrices,
    provider::{Api, Provider},
    request,
    tokenizer::Tokenizer,
};
use crate::{setting::ConfigError, telemetry::RemoteModel};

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
    pub family: Family,
    pub prices: ConfiguredPrices,
    /// Added to each of its requests.
    pub options: IndexMap<String, Json>,
    /// The fields of a chat request in which the output cap is sent.
    pub cap_fields: Vec<String>,
    pub reasoning_cap: ReasoningCap,
    pub max_tokens: i64,
    pub fallback: Vec<Name>,
    pub tokenizer: Option<Tokenizer>,
    pub overhead_tokens: i64,
    pub image_tokens: Option<i64>,
    pub file_tokens: Option<i64>,
    pub context_tokens: Option<i64>,
    pub reasoning_tokens: Option<i64>,
}

impl Model {
    fn new(name: Name, provider: Arc<Provider>, remote: String) -> Self {
        let (tokenizer, preset) = (Tokenizer::of_model(&remote), provider.preset);
        // A local server answers to any name.
        let family = if preset.is_local { Family::default() } else { Family::of(&remote) };
        let is_proxied_reasoner = preset.name.is_empty() && family.refuses_max_tokens();
        let cap_field = if is_proxied_reasoner { "max_completion_tokens" } else { preset.cap_field };
        let cap_fields = provider.cap_fields.clone().unwrap_or_else(|| vec![cap_field.into()]);
        let reasoning_cap = match family.maker() {
            _ if family.never_reasons() => ReasoningCap::Included,
            Some("x-ai") => ReasoningCap::None,
            _ => preset.reasoning_cap,
        };
        Self {
            name,
            provider,
            remote,
            family,
            prices: ConfiguredPrices::default(),
            options: IndexMap::new(),
            cap_fields,
            reasoning_cap,
            max_tokens: 4096,
            fallback: Vec::new(),
            tokenizer,
            overhead_tokens: 64,
            image_tokens: None,
            file_tokens: None,
            context_tokens: None,
            reasoning_tokens: None,
        }
    }

    fn configured(name: &Name, config: ModelConfig, provider: Arc<Provider>) -> Result<Self, ConfigError> {
        let base = Self::new(name.clone(), provider, config.name.unwrap_or_else(|| name.to_string()));
        let tokenizer = config.tokenizer.map(|word| {
            let unknown = format!("tokenizer cannot be {:?}; use o200k_base or cl100k_base", word.get_ref());
            word.get_ref().parse().map_err(|_| ConfigError(word.span(), unknown))
        });
        let option = |(key, value): (Spanned<String>, serde_json::Value)| {
            let is_cap = base.cap_fields.contains(key.get_ref());
            request::check_option(if is_cap { "max_tokens" } else { key.get_ref() })
                .map_err(|why| ConfigError(key.span(), why))?;
            Ok((key.into_inner(), Json::of(&value)))
        };
        let options = config.options.into_iter().map(option).collect::<Result<_, ConfigError>>()?;
        let prices = ConfiguredPrices {
            standard: config.usd_per_mtok.map(|config| prices(config, &base.provider)),
            tiers: config
                .tiers
                .into_iter()
                .map(|(tier, config)| (tier.to_lowercase(), prices(config, &base.provider)))
                .collect(),
        };
        Ok(Self {
            prices,
            options,
            max_tokens: config.max_tokens.map_or(base.max_tokens, |count| count.get().into()),
            fallback: config.fallback.into_iter().map(Spanned::into_inner).collect(),
            tokenizer: tokenizer.transpose()?.or(base.tokenizer),
            overhead_tokens: config.overhead_tokens.map_or(base.overhead_tokens, i64::from),
            image_tokens: config.image_tokens.map(i64::from),
            file_tokens: config.file_tokens.map(i64::from),
            context_tokens: config.context_tokens.map(i64::from),
            reasoning_tokens: config.reasoning_tokens.map(i64::from),
            ..base
        })
    }
}

fn prices(config: PricesConfig, provider: &Provider) -> Prices {
    let input = config.input.0;
    // Providers that report writes to their cache charge a quarter more for them, and still more for long-lived ones.
    let percent = |percent: i64| NanoUsd(input.0.saturating_mul(percent) / 100);
    let cache_write = config.cache_write.map_or(percent(if provider.preset.is_local { 100 } else { 125 }), |usd| usd.0);
    let long_write =
        if provider.api == Api::Anthropic { percent(200) } else { NanoUsd(cache_write.0.saturating_mul(2)) };
    Prices {
        input,
        output: config.output.0,
        cache_read: config.cached_input.map_or(input, |usd| usd.0),
        cache_write,
        cache_write_1h: config.cache_write_1h.map_or(long_write, |usd| usd.0),
        audio_input: config.audio_input.map(|usd| usd.0),
        audio_output: config.audio_output.map(|usd| usd.0),
        searches: NanoUsd(0),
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

        let named = models.values().flat_map(|model| &model.fallback).chain(
            agents
                .values()
                .flat_map(|agent| agent.allow_models.iter().flatten().chain(&agent.model).chain(&agent.summarize)),
        );
        if let Some(name) = named
            .into_iter()
            .find(|name| openai.is_none() && anthropic.is_none() && !models.contains_key(name.get_ref()))
        {
            return Err(ConfigError(name.span(), missing("model", name.get_ref(), models.keys())));
        }
        for name in
            agents.keys().filter(|name| name.get_ref() != DEFAULTS && *name.get_ref() != ripieno_plan::AgentCall::PLAN)
        {
            check_name("agent name", name.get_ref(), &['-'])
                .map_err(|error| ConfigError(name.span(), error.message))?;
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

    pub(super) fn model(&self, name: &str) -> Result<Arc<Model>, Error> {
        if let Some(model) = self.models.get(name) {
            return Ok(model.clone());
        }
        let provider = if name.starts_with("claude") {
            self.anthropic.as_ref().or(self.openai.as_ref())
        } else {
            self.openai.as_ref().or(self.anthropic.as_ref())
        };
        let provider = provider.ok_or_else(|| Code::NotFound.error(missing("model", name, self.models.keys())))?;
        let name = check_name("model name", name, &['-', '.', ':', '/', '@', '+'])?;
        // Its provider's name for a model of the config must not be a way round that model's price and caps.
        let configured =
            self.models.values().find(|model| model.remote == name && Arc::ptr_eq(&model.provider, provider));
        Ok(configured.cloned().unwrap_or_else(|| Arc::new(Model::new(name.clone(), provider.clone(), name.into()))))
    }

    pub fn remote_model(&self, name: &str) -> Option<RemoteModel> {
        let model = self.model(name).ok()?;
        let provider = &model.provider;
        let kind = if provider.preset.name.is_empty() { provider.api.to_string() } else { provider.preset.name.into() };
        Some(RemoteModel { name: model.remote.clone(), provider: kind, host: provider.host().into() })
    }

    pub fn structured_output(&self, model: &str) -> Result<super::StructuredOutput, Error> {
        self.model(model).map(|model| model.provider.preset.structured_output)
    }

    /// For a plan's submission. A provider from the environment takes any name, so one that the price list does not
    /// know either, and that is close to a model of the config, is taken for a slip.
    pub fn require_model(&self, agent: Option<&Name>, name: &Name) -> Result<(), Error> {
        let model = self.model(name)?;
        if !self.models.contains_key(&model.name)
            && nearest(name, self.models.keys().map(Name::as_str)).is_some()
            && model.standard_bands(std::time::SystemTime::now()).is_empty()
        {
            let message = missing("model", name, self.models.keys());
            return Err(Code::NotFound.error(format!("{message} If not, add it under [models] in the config")));
        }
        if !self.allows(agent, &model.name) {
            return Err(
                Code::PermissionDenied.error(format!("model {name:?} is not among its allow_models in the config"))
            );
        }
        Ok(())
    }

    /// The agent's own setting, or else the default for all.
    fn setting<'a, T>(&'a self, agent: &str, get: impl Fn(&'a AgentConfig) -> Option<T>) -> Option<T> {
        [agent, DEFAULTS].into_iter().find_map(|name| get(self.agents.get(name)?))
    }

    /// `None` is a caller that is no agent. It may use every model, like an agent without `allow_models`.
    fn allowed(&self, agent: Option<&Name>) -> Option<&Vec<Spanned<Name>>> {
        self.setting(agent?, |config| config.allow_models.as_ref())
    }

    pub(super) fn allows(&self, agent: Option<&Name>, model: &Name) -> bool {
        self.allowed(agent).is_none_or(|allowed| allowed.iter().any(|name| name.get_ref() == model))
    }

    pub(super) fn check_allowed(&self, agent: Option<&Name>, model: &Name) -> Result<(), Error> {
        match agent {
            Some(name) if !self.allows(agent, model) => Err(Code::PermissionDenied
                .error(format!("model {model:?} is not among the allow_models of agent {name:?}"))),
            _ => Ok(()),
        }
    }

    /// Holds the models that a request to `model` lets its provider call to the agent's `allow_models` too.
    pub(super) fn check_other_models(
        &self,
        agent: Option<&Name>,
        model: &Model,
        others: &OtherModels,
    ) -> Result<(), Error> {
        let (Some(agent), Some(allowed)) = (agent, self.allowed(agent)) else { return Ok(()) };
        let deny = |what: String| {
            Err(Code::PermissionDenied.error(format!("{what} not among the allow_models of agent {agent:?}")))
        };
        if let Some(what) = &others.unnamed {
            return deny(format!("{what} lets the provider choose models, which may be"));
        }
        // The provider reads these names, so they are compared with its own, and not with the config's.
        let is_allowed = |remote: &str| {
            let mut models = allowed.iter().filter_map(|name| self.model(name.get_ref()).ok());
            models.any(|allowed| allowed.remote == remote && Arc::ptr_eq(&allowed.provider, &model.provider))
        };
        match others.named.iter().find(|remote| !is_allowed(remote)) {
            Some(remote) => deny(format!("the request lets the provider call {:?}, which is", shorten(remote, 128))),
            None => Ok(()),
        }
    }

    pub(super) fn is_configured(&self, model: &Name) -> bool {
        self.models.contains_key(model)
    }

    /// The names that the built-in price list has for the providers from the environment.
    pub(super) fn listed_names(&self) -> impl Iterator<Item = &'static str> {
        let id = |provider: &Arc<Provider>| match (provider.preset.listing, Preset::of_api(provider.api).listing) {
            (Listing::Under(id), _) => Some(id),
            (Listing::Unknown, Listing::Under(id)) => provider.listed_as().or(Some(id)),
            _ => None,
        };
        self.openai.iter().chain(&self.anthropic).filter_map(id).flat_map(price_list::models)
    }

    /// The config's models that the caller may use, each with its provider.
    pub fn list(&self, agent: Option<&Name>) -> impl Iterator<Item = (&Name, &Name)> {
        self.models
            .values()
            .filter(move |model| self.allows(agent, &model.name))
            .map(|model| (&model.name, &model.provider.name))
    }

    /// Those outside its task that a payer's calls count against.
    pub fn budgets(&self, payer: &crate::runtime::Payer) -> Vec<(Scope, Policy)> {
        let agent = payer.attempt.as_ref().map(|(_, agent)| Scope::Agent(agent.clone()));
        agent
            .into_iter()
            .chain([Scope::Key(payer.owner.clone())])
            .map(|scope| (scope.clone(), self.policy(&scope)))
            .collect()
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
