//! Reading what a provider says that a call used, from a whole reply in any dialect.

use ripieno_core::{Json, NanoUsd};
use ripieno_machine::ledger::{Metered, Usage};

/// One model call that the provider made for a request. Most requests have one.
pub struct Pass {
    pub metered: Metered,
    /// The provider's name for the model, if it was an advisor or a fallback.
    pub other_model: Option<String>,
}

/// The reply's object with the counts.
pub fn report(reply: &Json) -> Option<&Json> {
    reply.get("usage").filter(|usage| !usage.is_null()).or_else(|| reply.get("x_groq")?.get("usage"))
}

/// `None` if the provider gave no count that can be believed.
pub fn passes(reply: &Json) -> Option<Vec<Pass>> {
    let (usage, is_embedding) = (report(reply)?, reply.get("data").is_some());
    let (mut passes, mut has_answer) = (Vec::new(), false);
    // Anthropic's totals leave out compaction and advisors. Its `iterations` have every pass.
    for iteration in usage.get("iterations").and_then(Json::as_list).unwrap_or_default() {
        let kind = iteration.get("type").and_then(Json::as_str).unwrap_or("message");
        let is_other = !matches!(kind, "message" | "compaction");
        has_answer |= matches!(kind, "message" | "fallback_message");
        passes.push(Pass {
            metered: counts(iteration, false)?,
            other_model: iteration.get("model").and_then(Json::as_str).filter(|_| is_other).map(str::to_owned),
        });
    }
    if !has_answer {
        passes.push(Pass { metered: counts(usage, is_embedding)?, other_model: None });
    }
    // These are reported only for the request as a whole.
    let last = &mut passes.last_mut()?.metered;
    last.searches = searches(reply, usage);
    if has_answer {
        last.usage.reasoning = counts(usage, false).map_or(0, |whole| whole.usage.reasoning);
    }
    passes.iter().any(|pass| pass.metered.usage.input > 0).then_some(passes)
}

pub fn total(reply: &Json) -> Option<Usage> {
    passes(reply).map(|passes| sum(&passes))
}

pub fn sum(passes: &[Pass]) -> Usage {
    passes.iter().fold(Usage::default(), |sum, pass| sum + pass.metered.usage)
}

/// The cost in the provider's own reckoning: xAI gives it in tenths of a nano-dollar, and OpenRouter in dollars.
pub fn reported_cost(reply: &Json) -> Option<NanoUsd> {
    let usage = report(reply)?;
    if let Some(ticks) = usage.get("cost_in_usd_ticks").and_then(Json::as_i64).filter(|&ticks| ticks > 0) {
        return Some(NanoUsd(ticks.saturating_add(9) / 10));
    }
    let dollars = |value: &Json| NanoUsd::from_usd(value.text().parse().ok()?);
    let cost = dollars(usage.get("cost")?)?;
    if !usage.get("is_byok").is_some_and(Json::is_true) {
        return Some(cost);
    }
    // With the customer's own key, `cost` is only the router's fee.
    let upstream = dollars(usage.get("cost_details")?.get("upstream_inference_cost")?)?;
    Some(NanoUsd(cost.0.saturating_add(upstream.0)))
}

fn searches(reply: &Json, usage: &Json) -> i64 {
    let counted = usage.get("server_tool_use").and_then(|tools| tools.get("web_search_requests")?.as_i64());
    let items = reply.get("output").and_then(Json::as_list).unwrap_or_default();
    let is_search = |item: &&Json| item.get("type").and_then(Json::as_str) == Some("web_search_call");
    counted.unwrap_or_else(|| items.iter().filter(is_search).count() as i64).max(0)
}

fn counts(usage: &Json, is_embedding: bool) -> Option<Metered> {
    let at = |path: &str| path.split('.').try_fold(usage, Json::get)?.as_i64();
    let first = |paths: &[&str]| paths.iter().find_map(|path| at(path));
    let mut is_credible = true;
    // A proxy may fill one spelling with the count and another with zero.
    let mut largest = |paths: &[&str]| {
        let found = paths.iter().filter_map(|path| at(path));
        found.inspect(|&count| is_credible &= count >= 0).max().unwrap_or(0)
    };
    let cache_read = largest(&[
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "prompt_cache_hit_tokens",
        "cache_read_input_tokens",
    ]);
    let written = largest(&[
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "prompt_tokens_details.cache_creation_input_tokens",
        "cache_creation_input_tokens",
    ]);
    let written_for_long = largest(&[
        "cache_creation.ephemeral_1h_input_tokens",
        "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
    ]);
    let reasoning = largest(&[
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
        "output_tokens_details.thinking_tokens",
    ]);
    let audio_input = largest(&["prompt_tokens_details.audio_tokens", "input_tokens_details.audio_tokens"]);
    let audio_output = largest(&["completion_tokens_details.audio_tokens", "output_tokens_details.audio_tokens"]);
    // Anthropic counts its cache beside the input, and OpenAI inside it.
    let beside = largest(&["cache_read_input_tokens"]).saturating_add(largest(&["cache_creation_input_tokens"]));

    let total = at("total_tokens");
    let input = at("prompt_tokens")
        .or_else(|| Some(at("input_tokens")?.saturating_add(beside)))
        .or(total.filter(|_| is_embedding))?;
    let beyond_input = total.map(|total| total.saturating_sub(input)).filter(|&rest| rest > 0);
    let stated =
        first(&["completion_tokens", "output_tokens"]).or((is_embedding || beyond_input.is_some()).then_some(0))?;
    // xAI and Gemini leave reasoning out of the count of output, and have it only in the total.
    let with_reasoning = if reasoning > stated { stated.saturating_add(reasoning) } else { stated };
    let output = beyond_input.filter(|&rest| rest >= reasoning).unwrap_or(with_reasoning).max(stated);
    if !is_credible || input < 0 || stated < 0 {
        return None;
    }
    let cache_read = cache_read.min(input);
    let written = written.min(input - cache_read);
    let cache_write_1h = written_for_long.min(written);
    let usage = Usage {
        input,
        cache_read,
        cache_write: written - cache_write_1h,
        cache_write_1h,
        output,
        reasoning: reasoning.max(output - stated),
    };
    Some(Metered { usage, audio_input, audio_output, searches: 0 })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn no_count_that_the_provider_gives_exceeds_what_is_charged(counts in prop::array::uniform6(0..1000i64)) {
            let [input, output, all, reasoning, read, written] = counts;
            let usage = total(&Json::of(&json!({"usage": {
                "prompt_tokens": input + 1,
                "completion_tokens": output,
                "total_tokens": all,
                "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
                "completion_tokens_details": {"reasoning_tokens": reasoning},
            }}))).unwrap();
            prop_assert!(usage.input + usage.output >= all && usage.output >= output.max(usage.reasoning));
            prop_assert!(usage.cache_read + usage.cache_write + usage.cache_write_1h <= usage.input);
        }
    }
}
