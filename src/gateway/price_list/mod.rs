//! The built-in prices, from the `genai-prices` crate. The list is decoded when it is first needed.
//!
//! The crate prices a call in floating point and does not show its rates. So each rate is read off the price of a
//! call that has only that kind of token, and all sums are made in integers.

mod recent;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, PoisonError},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage, UsageKey};
use ripieno_core::NanoUsd;
use ripieno_machine::ledger::Prices;

/// The day of the newest price that was checked for version 0.2.1 of the crate.
pub const DATE: &str = "2026-10-26";

/// No rate in the list changes except on the half hour.
const PERIOD_SECONDS: u64 = 1800;
/// More input than any model takes.
const LARGEST_INPUT: i64 = 1 << 24;
const MILLION: f64 = 1e6;
const MAX_CACHED: usize = 1024;

/// The prices of calls with at least this much input.
#[derive(Clone, Copy, PartialEq)]
pub struct Band {
    pub from_input: i64,
    pub prices: Prices,
    /// Of the list that they are from. Prices from the config have none.
    pub date: Option<&'static str>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Query {
    provider: &'static str,
    model: String,
    service_tier: Option<&'static str>,
    period: u64,
}

/// A model's prices in order of `from_input`, or none if the list lacks it. An unknown tier has the standard prices.
pub fn bands(provider: &'static str, model: &str, service_tier: Option<&'static str>, time: SystemTime) -> Arc<[Band]> {
    static CACHE: LazyLock<Mutex<HashMap<Query, Arc<[Band]>>>> = LazyLock::new(Mutex::default);
    let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let period = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / PERIOD_SECONDS;
    let query = Query { provider, model: model.into(), service_tier, period };
    if let Some(bands) = cache().get(&query) {
        return bands.clone();
    }
    let bands: Arc<[Band]> =
        recent::bands(provider, model, service_tier).or_else(|| query.bands()).unwrap_or_default().into();
    let mut cache = cache();
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(query, bands.clone());
    bands
}

/// The list's id for the service at this origin, such as `https://api.moonshot.cn`.
pub fn provider_at(url: &str) -> Option<&'static str> {
    Some(Calculator::bundled().find_provider(None, Some(url)).ok()??.id())
}

pub fn models(provider: &'static str) -> impl Iterator<Item = &'static str> {
    let listed = Calculator::bundled().find_provider(Some(provider), None).ok().flatten();
    listed.into_iter().flat_map(|listed| listed.models()).map(|model| model.id()).chain(recent::models(provider))
}

impl Query {
    fn bands(&self) -> Option<Vec<Band>> {
        let first = self.prices(1)?;
        // Other models without a price for tokens are billed by the page or the second.
        if first.is_free() && !self.model.ends_with(":free") {
            return None;
        }
        let (mut bands, mut start) = (vec![Band { from_input: 1, prices: first, date: Some(DATE) }], 1);
        while self.main_rates(start)? != self.main_rates(LARGEST_INPUT)? {
            let (rates, mut same, mut different) = (self.main_rates(start)?, start, LARGEST_INPUT);
            while different - same > 1 {
                let middle = same.midpoint(different);
                if self.main_rates(middle)? == rates { same = middle } else { different = middle }
            }
            start = different;
            bands.push(Band { from_input: start, prices: self.prices(start)?, date: Some(DATE) });
        }
        Some(bands)
    }

    fn calculate(&self, input: i64, more: &[(UsageKey, f64)]) -> Option<PriceCalculation> {
        let usage: Usage = [(UsageKey::INPUT_TOKENS, input as f64)].iter().chain(more).cloned().collect();
        let mut request = PriceRequest::new(&self.model, &usage)
            .with_provider_id(self.provider)
            .with_timestamp(UNIX_EPOCH + Duration::from_secs(self.period * PERIOD_SECONDS));
        if let Some(tier) = self.service_tier {
            request = request.with_price_context("service_tier", tier);
        }
        Calculator::bundled().calculate(&request).ok()
    }

    /// The rates of plain input and output.
    fn main_rates(&self, input: i64) -> Option<[NanoUsd; 2]> {
        let price = self.calculate(input, &[(UsageKey::OUTPUT_TOKENS, MILLION)])?;
        // A fee for each request is more than `Prices` can hold, so such a model has no price here.
        if price.total_price - price.input_price - price.output_price > 1e-7 {
            return None;
        }
        Some([NanoUsd::from_usd(price.input_price / input as f64 * MILLION)?, NanoUsd::from_usd(price.output_price)?])
    }

    fn prices(&self, size: i64) -> Option<Prices> {
        let input_rate = |kinds: &[UsageKey]| {
            let more: Vec<_> = kinds.iter().map(|kind| (kind.clone(), size as f64)).collect();
            NanoUsd::from_usd(self.calculate(size, &more)?.input_price / size as f64 * MILLION)
        };
        let output_rate = |kind: UsageKey| {
            NanoUsd::from_usd(
                self.calculate(size, &[(UsageKey::OUTPUT_TOKENS, MILLION), (kind, MILLION)])?.output_price,
            )
        };
        let [input, output] = self.main_rates(size)?;
        let searching = self.calculate(size, &[(UsageKey::WEB_SEARCHES, MILLION)])?;
        let searches = searching.total_price - self.calculate(size, &[])?.total_price;
        Some(Prices {
            input,
            cache_read: input_rate(&[UsageKey::CACHE_READ_TOKENS])?,
            cache_write: input_rate(&[UsageKey::CACHE_WRITE_TOKENS])?,
            cache_write_1h: input_rate(&[UsageKey::CACHE_WRITE_TOKENS, UsageKey::CACHE_WRITE_1H_TOKENS])?,
            output: output.max(output_rate(UsageKey::OUTPUT_REASONING_TOKENS)?),
            audio_input: input_rate(&[UsageKey::INPUT_AUDIO_TOKENS]),
            audio_output: output_rate(UsageKey::OUTPUT_AUDIO_TOKENS),
            searches: NanoUsd::from_usd(searches)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use ripieno_machine::ledger::{Metered, Usage};

    use super::*;

    #[test]
    fn the_date_is_that_of_the_version_in_use() {
        assert!(include_str!("../../../Cargo.lock").contains("name = \"genai-prices\"\nversion = \"0.2.1\""));
    }

    #[test]
    fn the_rates_that_are_read_off_give_the_crates_own_price_on_both_sides_of_each_threshold() {
        let mut compared = 0;
        for provider in ["openai", "anthropic", "x-ai", "deepseek"] {
            for model in models(provider) {
                let query = Query { provider, model: model.into(), service_tier: None, period: 1_000_000 };
                let bands = query.bands().unwrap_or_default();
                for input in bands.iter().flat_map(|band| [(band.from_input - 1).max(900), band.from_input.max(900)]) {
                    let prices = bands.iter().rfind(|band| band.from_input <= input).unwrap().prices;
                    let usage = Usage { input, cache_read: 300, cache_write: 200, output: 77, ..Usage::default() };
                    let ours = prices.charge(Metered { usage, ..Metered::default() }).nano_usd.0;
                    let more = [
                        (UsageKey::CACHE_READ_TOKENS, 300.0),
                        (UsageKey::CACHE_WRITE_TOKENS, 200.0),
                        (UsageKey::OUTPUT_TOKENS, 77.0),
                    ];
                    let theirs = query.calculate(input, &more).unwrap().total_price * 1e9;
                    assert!((ours as f64 - theirs).abs() <= 1.01, "{model} at {input}: {ours} for {theirs}");
                    compared += 1;
                }
            }
        }
        assert!(compared > 300);
    }
}
