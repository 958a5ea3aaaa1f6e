//! Prices that the crate's list lacks, or has too low. Remove a row once the crate has caught up with it.

use ripieno_core::NanoUsd;
use ripieno_machine::ledger::Prices;

use super::Band;

/// The day on which these were read from genai-prices 0.4.1, the Python package of the same project.
const DATE: &str = "2026-12-29";

/// The rules by which a provider's other prices follow from those in a row.
struct Terms {
    provider: &'static str,
    /// In percent of the input price.
    cache_write: i64,
    cache_write_1h: i64,
    /// Above this much input, all input costs double and output half as much again.
    long_input: Option<i64>,
    /// For a thousand, in dollars.
    searches: i64,
    /// Each in percent of the standard prices.
    tiers: &'static [(&'static str, i64)],
}

const PLAIN: Terms =
    Terms { provider: "", cache_write: 100, cache_write_1h: 100, long_input: None, searches: 0, tiers: &[] };
const OPENAI: Terms = Terms {
    provider: "openai",
    cache_write: 125,
    cache_write_1h: 250,
    long_input: Some(272_000),
    searches: 10,
    tiers: &[("priority", 200)],
};
const OPENAI_WITH_FLEX: Terms = Terms { tiers: &[("priority", 200), ("flex", 50)], ..OPENAI };
const ANTHROPIC: Terms = Terms { provider: "anthropic", cache_write: 125, cache_write_1h: 200, searches: 10, ..PLAIN };
const ANTHROPIC_WITH_FAST: Terms = Terms { tiers: &[("fast", 200)], ..ANTHROPIC };
const GOOGLE: Terms = Terms { provider: "google", searches: 14, tiers: &[("priority", 180), ("flex", 50)], ..PLAIN };
const GROQ: Terms = Terms { provider: "groq", ..PLAIN };
const MISTRAL: Terms = Terms { provider: "mistral", ..PLAIN };

struct Row {
    terms: Terms,
    name: &'static str,
    /// In dollars for a million tokens.
    input: f64,
    cached: f64,
    output: f64,
}

const fn row(terms: Terms, name: &'static str, [input, cached, output]: [f64; 3]) -> Row {
    Row { terms, name, input, cached, output }
}

static ROWS: [Row; 17] = [
    row(OPENAI_WITH_FLEX, "gpt-5.6", [5.0, 0.5, 30.0]),
    row(OPENAI_WITH_FLEX, "gpt-5.6-sol", [5.0, 0.5, 30.0]),
    row(OPENAI, "gpt-6.2-sol", [2.0, 0.1, 10.0]),
    row(OPENAI, "gpt-6.2-astra", [8.0, 0.4, 40.0]),
    row(OPENAI, "gpt-6.3-astra", [8.0, 0.4, 40.0]),
    row(ANTHROPIC, "claude-sonnet-5-6", [2.0, 0.1, 10.0]),
    row(ANTHROPIC_WITH_FAST, "claude-opus-5-6", [4.0, 0.2, 20.0]),
    row(ANTHROPIC_WITH_FAST, "claude-fable-5-2", [8.0, 0.2, 40.0]),
    row(ANTHROPIC_WITH_FAST, "claude-mythos-5-2", [8.0, 0.2, 40.0]),
    row(GOOGLE, "gemini-4-carbon", [4.0, 0.2, 20.0]),
    row(GOOGLE, "gemini-4-neon", [3.0, 0.15, 15.0]),
    row(GOOGLE, "gemini-4-hydrogen", [1.5, 0.075, 7.5]),
    row(GROQ, "openai/gpt-oss-120b", [0.33, 0.17, 0.71]),
    row(GROQ, "openai/gpt-oss-20b", [0.17, 0.09, 0.36]),
    row(GROQ, "openai/gpt-oss-safeguard-20b", [0.17, 0.09, 0.36]),
    row(MISTRAL, "mistral-5-flash", [0.21, 0.025, 0.6]),
    row(MISTRAL, "mistral-5-nano", [0.105, 0.0125, 0.3]),
];

pub fn models(provider: &'static str) -> impl Iterator<Item = &'static str> {
    ROWS.iter().filter(move |row| row.terms.provider == provider).map(|row| row.name)
}

/// An unknown tier has the standard prices.
pub fn bands(provider: &str, model: &str, tier: Option<&str>) -> Option<Vec<Band>> {
    let model = model.to_lowercase();
    let is_version = |suffix: &str| matches!(suffix, "" | "-latest") || suffix.starts_with("-20");
    // As in the crate, Azure has the standard prices of a model's maker.
    let is_resold = |terms: &Terms| provider == "azure" && matches!(terms.provider, "openai" | "anthropic");
    let row = ROWS.iter().find(|row| {
        (row.terms.provider == provider || is_resold(&row.terms))
            && model.strip_prefix(row.name).is_some_and(is_version)
    })?;
    let (terms, input) = (&row.terms, NanoUsd::from_usd(row.input)?);
    let (cached, output) = (NanoUsd::from_usd(row.cached)?, NanoUsd::from_usd(row.output)?);
    let of_tier = terms.tiers.iter().find(|(name, _)| Some(*name) == tier && !is_resold(terms));
    let band = |from_input: i64, input_percent: i64, output_percent: i64| {
        let percent = |price: NanoUsd, percent: i64| NanoUsd(price.0 * percent / 100);
        let (input, output) = (percent(input, input_percent), percent(output, output_percent));
        let prices = Prices {
            input,
            cache_read: percent(cached, input_percent),
            cache_write: percent(input, terms.cache_write),
            cache_write_1h: percent(input, terms.cache_write_1h),
            output,
            audio_input: Some(input),
            audio_output: Some(output),
            searches: NanoUsd(terms.searches * 1_000_000_000_000),
        };
        Band { from_input, prices: prices.scaled(of_tier.map_or(100, |&(_, percent)| percent)), date: Some(DATE) }
    };
    Some([band(1, 100, 100)].into_iter().chain(terms.long_input.map(|most| band(most + 1, 200, 150))).collect())
}
