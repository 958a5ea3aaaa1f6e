//! Which prices apply to a call: the dearest that it can reach for its hold, and those it was served at for its charge.

use std::{
    collections::BTreeMap,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, SystemTime},
};

use ripieno_core::{Amount, Json, shorten};
use ripieno_machine::ledger::{Hold, Prices, Usage};

use super::{
    bound::Needs,
    catalog::Model,
    family::Family,
    presets::Listing,
    price_list::{self, Band},
    provider::Api,
    usage,
};

const PRIORITY: &str = "priority";
const FAST: &str = "fast";
/// It is never dearer than the standard tier.
const FLEX: &str = "flex";
/// What a tier without a known price is taken to cost, where no budget needs to be sure. Most cost double.
const UNKNOWN_TIER_PERCENT: i64 = 200;
/// What OpenAI and Anthropic charge for keeping a call in one region.
const REGIONAL_PERCENT: i64 = 110;
/// Some prices follow the time of day, so a hold also covers the prices of this much later.
const LOOK_AHEAD: Duration = Duration::from_secs(3600);

/// The level of service that a request asks for, or that a reply was served at.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Tier {
    /// The account's settings at the provider decide.
    #[default]
    Unset,
    /// The same, but said outright.
    Auto,
    Standard,
    Named(String),
}

impl Tier {
    /// From a `service_tier`.
    pub fn of_service(word: &str, model: &Model) -> Self {
        match word {
            "auto" if model.provider.preset.name == "mistral" => Tier::Named(PRIORITY.into()),
            "auto" => Tier::Auto,
            "" | "default" | "standard" | "standard_only" | "on_demand" | "scale" => Tier::Standard,
            FAST => Tier::Named(PRIORITY.into()),
            _ => Tier::Named(shorten(word, 64).into()),
        }
    }

    /// From Anthropic's `speed`.
    pub fn of_speed(word: &str) -> Self {
        if word == "standard" { Tier::Standard } else { Tier::Named(shorten(word, 64).into()) }
    }

    /// For a request with several such fields. Two names make one that no price is known for.
    pub fn add(&mut self, other: Tier) {
        match (&mut *self, other) {
            (Tier::Named(name), Tier::Named(other)) if *name != other => *name = format!("{name} and {other}"),
            (Tier::Named(_), _) | (_, Tier::Unset) => {}
            (_, other) => *self = other,
        }
    }

    fn name(&self) -> Option<&str> {
        if let Tier::Named(name) = self { Some(name) } else { None }
    }
}

/// The prices that the config gives a model.
#[derive(Default)]
pub struct ConfiguredPrices {
    pub standard: Option<Prices>,
    pub tiers: BTreeMap<String, Prices>,
}

pub struct Bill {
    pub usage: Usage,
    pub charge: Amount,
    /// The call was served at a tier whose price is not known.
    pub estimated: bool,
}

impl Model {
    /// Whether its prices are looked up in the built-in list, which takes a moment the first time.
    pub fn uses_price_list(&self) -> bool {
        self.prices.standard.is_none() && self.provider.preset.listing != Listing::None
    }

    /// The list's prices for a model of this model's provider, by the provider's name for it.
    fn listed(&self, name: &str, service_tier: Option<&'static str>, time: SystemTime) -> Vec<Band> {
        let maker = Family::of(name).maker();
        let (provider, name) = match self.provider.preset.listing {
            Listing::None => (None, name),
            // Its list has open models too, which only others serve.
            Listing::Under("openai") => (maker.filter(|&maker| maker == "openai"), name),
            Listing::Under(provider) => (Some(provider), name.strip_prefix("models/").unwrap_or(name)),
            Listing::Unknown => match self.provider.listed_as() {
                Some(provider) => (Some(provider), name),
                None => (maker, name.rsplit('/').next().unwrap_or(name)),
            },
        };
        let Some(provider) = provider else { return Vec::new() };
        let mut bands = price_list::bands(provider, name, service_tier, time).to_vec();
        for Band { prices, .. } in &mut bands {
            // The list lacks OpenAI's twelve-hour cache, which costs twice its usual one.
            if prices.cache_write > prices.input && prices.cache_write_1h == prices.cache_write {
                prices.cache_write_1h.0 = prices.cache_write.0.saturating_mul(2);
            }
            if self.provider.is_regional() && self.family.has_regional_surcharge() {
                *prices = prices.scaled(REGIONAL_PERCENT);
            }
        }
        bands
    }

    /// Its prices at the standard tier. Empty if it has none.
    pub fn standard_bands(&self, time: SystemTime) -> Vec<Band> {
        match self.prices.standard {
            Some(prices) => vec![Band { from_input: 1, prices, date: None }],
            None => self.listed(&self.remote, None, time),
        }
    }

    /// Its prices at the tier and in the region that its `options` ask for. Empty if those are not known.
    pub fn usual_bands(&self, time: SystemTime) -> Vec<Band> {
        let needs = Needs::of(&self.options, self);
        let percent = if needs.region.is_some() { REGIONAL_PERCENT } else { 100 };
        let is_configured = self.has_configured_price();
        let at_tier = |band: Band| {
            let prices = self.prices_for(needs.tier.name(), band.from_input, time)?.scaled(percent);
            Some(Band { prices, date: band.date.filter(|_| !is_configured), ..band })
        };
        let mut bands: Vec<_> = self.standard_bands(time).into_iter().map_while(at_tier).collect();
        bands.dedup_by_key(|band| band.prices);
        bands
    }

    /// Whether `usual_bands` come from the config.
    pub fn has_configured_price(&self) -> bool {
        let tier = Needs::of(&self.options, self).tier;
        self.prices.standard.is_some() || tier.name().and_then(|tier| self.configured_tier(tier)).is_some()
    }

    fn configured_tier(&self, tier: &str) -> Option<Prices> {
        // OpenAI has two names for this tier.
        self.prices.tiers.get(tier).or_else(|| self.prices.tiers.get(FAST).filter(|_| tier == PRIORITY)).copied()
    }

    /// The prices of a call with this much input, if they are known. No `tier` is the standard one.
    fn prices_for(&self, tier: Option<&str>, input: i64, time: SystemTime) -> Option<Prices> {
        let standard = at_input(&self.standard_bands(time), input);
        let Some(tier) = tier else { return standard };
        let listed = || {
            let tier = [PRIORITY, FLEX, FAST].into_iter().find(|&known| known == tier && self.uses_price_list())?;
            at_input(&self.listed(&self.remote, Some(tier), time), input).filter(|&prices| Some(prices) != standard)
        };
        let unchanged = standard.filter(|prices| tier == FLEX || prices.is_free());
        self.configured_tier(tier).or_else(listed).or(unchanged)
    }

    pub fn hold(&self, needs: &Needs) -> Hold {
        let (now, name, seen) = (SystemTime::now(), &self.name, &self.provider.defaults_seen);
        let dearest = |tier: Option<&str>| {
            let times = [now, now + LOOK_AHEAD].into_iter();
            times.filter_map(|time| self.prices_for(tier, needs.input_tokens, time)).reduce(Prices::dearer)
        };
        let (standard, mut unknown) = (dearest(None), Vec::new());
        if standard.is_none() {
            let listed =
                if self.uses_price_list() { "no built-in price" } else { "its provider has no built-in prices" };
            unknown.push(format!("model {name:?} has no usd_per_mtok in the config, and {listed}"));
        }
        let mut prices = standard.unwrap_or_default();
        let may_be_upgraded = needs.tier == Tier::Auto || (needs.tier == Tier::Unset && seen.priority.load(Relaxed));
        if let Some(tier) = needs.tier.name() {
            prices = prices.dearer(dearest(Some(tier)).unwrap_or_else(|| {
                unknown.push(format!(
                    "the request's service_tier or speed is {tier:?}, and model {name:?} has no price for that under tiers"
                ));
                prices.scaled(UNKNOWN_TIER_PERCENT)
            }));
        } else if may_be_upgraded && let Some(priority) = dearest(Some(PRIORITY)) {
            prices = prices.dearer(priority);
        }
        if let Some(region) = needs.region.as_ref().filter(|&region| region != "us" && !prices.is_free()) {
            unknown.push(format!("the price of the inference_geo {:?} is not known", shorten(region, 64)));
        }
        if needs.region.is_some() || (self.uses_price_list() && seen.regional.load(Relaxed)) {
            prices = prices.scaled(REGIONAL_PERCENT);
        }
        for (is_needed, price, key) in [
            (needs.audio_input, prices.audio_input, "audio_input"),
            (needs.audio_output, prices.audio_output, "audio_output"),
        ] {
            if is_needed && price.is_none() && !prices.is_free() {
                unknown.push(format!("the request has audio, and the usd_per_mtok of model {name:?} has no {key}"));
            }
        }
        // Prices that this request cannot reach are left out. A file may be audio.
        let reachable = Prices {
            audio_input: prices.audio_input.filter(|_| needs.audio_input || needs.files),
            audio_output: prices.audio_output.filter(|_| needs.audio_output),
            cache_write_1h: if needs.long_cache || self.provider.api == Api::Anthropic {
                prices.cache_write_1h
            } else {
                prices.cache_write
            },
            ..prices
        };
        Hold {
            leaves_room: false,
            amount: reachable.worst_case(needs.input_tokens, needs.output_tokens),
            unbounded: needs.unbounded.clone(),
            unpriced: unknown.into_iter().next(),
        }
    }

    /// The tier that the reply says it was served at, or else the one that was asked for.
    fn served_tier(&self, needs: &Needs, reply: &Json) -> Tier {
        let reported = |key: &str| usage::report(reply)?.get(key)?.as_str();
        // Anthropic's `service_tier` is capacity that is paid for in advance.
        let in_usage = reported("service_tier").filter(|_| self.provider.api != Api::Anthropic);
        let service = reply.get("service_tier").and_then(Json::as_str).or(in_usage).filter(|&word| word != "auto");
        let mut tier = service.map_or(Tier::Unset, |word| Tier::of_service(word, self));
        tier.add(reported("speed").map_or(Tier::Unset, Tier::of_speed));
        if tier == Tier::Unset { needs.tier.clone() } else { tier }
    }

    /// `None` if the reply has no usage that can be believed.
    pub fn bill(&self, needs: &Needs, reply: &Json) -> Option<Bill> {
        let (passes, now, seen) = (usage::passes(reply)?, SystemTime::now(), &self.provider.defaults_seen);
        let tier = self.served_tier(needs, reply);
        if needs.tier == Tier::Unset && tier.name() == Some(PRIORITY) {
            seen.priority.store(true, Relaxed);
        }
        // The config's price is taken to cover whatever the account's own settings add.
        let is_listed = self.uses_price_list();
        let region = usage::report(reply).and_then(|usage| usage.get("inference_geo")?.as_str());
        let is_regional = needs.region.is_some() || (is_listed && region == Some("us"));
        if is_regional && needs.region.is_none() {
            seen.regional.store(true, Relaxed);
        }
        let (mut charge, mut estimated) = (Amount::default(), false);
        for pass in &passes {
            let input = pass.metered.usage.input;
            let other = pass.other_model.as_ref().and_then(|name| at_input(&self.listed(name, None, now), input));
            let prices = other.or_else(|| self.prices_for(tier.name(), input, now)).or_else(|| {
                let standard = self.prices_for(None, input, now)?;
                estimated = is_listed || needs.tier.name().is_some();
                Some(if estimated { standard.scaled(UNKNOWN_TIER_PERCENT) } else { standard })
            });
            let prices = prices.unwrap_or_default().scaled(if is_regional { REGIONAL_PERCENT } else { 100 });
            charge = charge + prices.charge(pass.metered);
        }
        let reports_cost = matches!(self.provider.preset.name, "openrouter" | "xai");
        if reports_cost
            && (is_listed || estimated || !needs.other_models.is_empty())
            && let Some(cost) = usage::reported_cost(reply)
        {
            (charge.nano_usd, estimated) = (cost, false);
        }
        Some(Bill { usage: usage::sum(&passes), charge: Amount { calls: 1, ..charge }, estimated })
    }
}

fn at_input(bands: &[Band], input: i64) -> Option<Prices> {
    bands.iter().rfind(|band| band.from_input <= input.max(1)).map(|band| band.prices)
}
