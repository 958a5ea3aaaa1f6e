//! A caller's request as one model's provider is to get it: capped, bounded, and otherwise untouched.

use indexmap::IndexMap;
use ripieno_core::{Code, Error, Json};
use ripieno_machine::ledger::Hold;

use super::{Dialect, bound::Needs, catalog::Model, conversation::given_cap, presets::ReasoningCap};

/// Whatever some provider takes as the cap on output. Each is replaced, so that none can override ours.
const CAPS: [&str; 4] = ["max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"];
/// Whatever some provider takes as the number of answers.
const COUNTS: [&str; 3] = ["n", "best_of", "n_cmpl"];
/// The other fields that the server sets.
const CONTROLS: [&str; 3] = ["model", "stream", "stream_options"];
/// The least that is held for a summary which the provider writes of the input.
const SUMMARY_TOKENS: i64 = 8192;
/// The most texts that providers embed in one call, and the longest vector that they give unasked.
const MAX_EMBEDDINGS: usize = 2048;
const MAX_DIMENSIONS: usize = 4096;
/// One number of a vector, as indented JSON.
const DIMENSION_BYTES: usize = 32;

type Fields = IndexMap<String, Json>;

pub struct Prepared {
    pub dialect: Dialect,
    pub body: Json,
    pub needs: Needs,
    pub hold: Hold,
    pub streams: bool,
    /// The caller did not ask for the chunk with the usage, so it is not to get it.
    pub hide_usage: bool,
}

impl Prepared {
    /// The most that the whole reply may be. Vectors are many times the size of their texts, so they come on top.
    pub fn reply_bytes(&self, payload_bytes: usize) -> usize {
        let texts = self.body.get("input").filter(|_| self.dialect == Dialect::Embeddings);
        let vectors =
            texts.map_or(0, |texts| texts.count().filter(|_| texts.is_list()).unwrap_or(1).min(MAX_EMBEDDINGS));
        payload_bytes.saturating_add(vectors * MAX_DIMENSIONS * DIMENSION_BYTES)
    }
}

pub fn streams(body: &Json) -> bool {
    body.get("stream").is_some_and(|stream| stream.text() == "true")
}

fn invalid(message: String) -> Error {
    Code::InvalidArgument.error(message)
}

fn count(fields: &Fields, key: &str, least: i64) -> Result<Option<i64>, Error> {
    let value = fields.get(key).filter(|value| !value.is_null());
    let count = |value: &Json| value.as_i64().filter(|count| (least..=i64::from(u32::MAX)).contains(count));
    value
        .map(|value| count(value).ok_or_else(|| invalid(format!("{key} must be a whole number, {least} or more"))))
        .transpose()
}

/// The field that the server sets which this key names in any letter case, as servers written in Go would take it.
fn own_field(key: &str) -> Option<&'static str> {
    let key = key.to_uppercase();
    CAPS.into_iter().chain(COUNTS).chain(CONTROLS).find(|own| own.eq_ignore_ascii_case(&key))
}

/// Why a model's `options` cannot have this field, if they cannot.
pub fn check_option(key: &str) -> Result<(), String> {
    match own_field(key) {
        Some(cap) if CAPS.contains(&cap) => Err(format!("options cannot set {key}; set max_tokens on the model")),
        None if !matches!(key, "messages" | "input") => Ok(()),
        _ => Err(format!("options cannot set {key}, which belongs to each call")),
    }
}

/// The request's own value wins, and two objects are merged.
fn add_missing(fields: &mut Fields, key: &str, default: &Json) {
    let merged = match fields.get(key).filter(|own| !own.is_null()).map(|own| (own.as_map(), default.as_map())) {
        None => default.clone(),
        Some((Some(own), Some(defaults))) => {
            // Objects of different types have different fields.
            if own.get("type").zip(defaults.get("type")).is_some_and(|(own, default)| own != default) {
                return;
            }
            let mut own = own.clone();
            defaults.iter().for_each(|(key, default)| _ = own.entry(key.clone()).or_insert_with(|| default.clone()));
            object(&own)
        }
        Some(_) => return,
    };
    fields.insert(key.into(), merged);
}

impl Model {
    /// The request with the model's `options` added.
    pub fn with_options(&self, body: &Json, dialect: Dialect) -> Json {
        let Some(fields) = body.as_map().filter(|_| !self.options.is_empty()) else { return body.clone() };
        let mut fields = fields.clone();
        for (key, value) in &self.options {
            match (key.as_str(), dialect) {
                ("reasoning_effort", Dialect::Responses) => {
                    add_missing(&mut fields, "reasoning", &Json::map([("effort", value)]));
                }
                ("reasoning_effort", Dialect::Messages) => {
                    add_missing(&mut fields, "output_config", &Json::map([("effort", value)]));
                }
                _ => add_missing(&mut fields, key, value),
            }
        }
        object(&fields)
    }
}

/// For a test of a model, whose caps are small. Providers refuse a budget for thinking that is not below the cap.
pub fn fit_thinking_to_cap(body: &Json) -> Json {
    const LOWEST_BUDGET: i64 = 1024;
    let (Some(mut fields), Some(cap)) = (body.as_map().cloned(), given_cap(body)) else { return body.clone() };
    for (outer, key) in [("thinking", "budget_tokens"), ("reasoning", "max_tokens")] {
        let Some(mut settings) = fields.get(outer).and_then(Json::as_map).cloned() else { continue };
        match settings.get(key).and_then(Json::as_i64) {
            Some(budget) if budget >= cap && cap > LOWEST_BUDGET => {
                settings.insert(key.into(), Json::of(&LOWEST_BUDGET));
                fields.insert(outer.into(), object(&settings));
            }
            Some(budget) if budget >= cap => _ = fields.shift_remove(outer),
            _ => {}
        }
    }
    object(&fields)
}

fn fields_for(body: &Json, model: &Model) -> Fields {
    let mut fields = body.as_map().cloned().unwrap_or_default();
    fields.retain(|key, _| own_field(key).is_none_or(|own| own == key));
    fields.insert("model".into(), Json::of(&model.remote));
    fields
}

/// A request for a count of tokens, under the provider's name for the model.
pub fn for_counting(body: &Json, model: &Model) -> Json {
    object(&fields_for(body, model))
}

/// `body` is in the provider's dialect.
pub fn prepare(body: &Json, dialect: Dialect, model: &Model) -> Result<Prepared, Error> {
    let mut fields = fields_for(body, model);
    if fields.get("background").is_some_and(|background| !matches!(background.text(), "false" | "null")) {
        return Err(invalid("background is not supported, as the call would end before its cost is known".into()));
    }
    if fields.get("stream").is_some_and(|stream| !matches!(stream.text(), "true" | "false" | "null")) {
        return Err(invalid("stream must be true or false".into()));
    }
    let mut needs = Needs::of(&fields, model);
    if dialect != Dialect::Embeddings {
        cap_output(&mut fields, dialect, model, &mut needs)?;
    }

    let (streams, mut hide_usage) = (streams(body) && dialect != Dialect::Embeddings, false);
    if !model.provider.preset.takes_stream_options {
        fields.shift_remove("stream_options");
    } else if streams && dialect == Dialect::Chat {
        let mut options = fields.get("stream_options").and_then(Json::as_map).cloned().unwrap_or_default();
        hide_usage = options.insert("include_usage".into(), Json::of(&true)) != Some(Json::of(&true));
        fields.insert("stream_options".into(), object(&options));
    }
    Ok(Prepared { dialect, body: object(&fields), hold: model.hold(&needs), needs, streams, hide_usage })
}

/// Sets the cap, and adds to `needs` the most output that the provider may bill.
fn cap_output(fields: &mut Fields, dialect: Dialect, model: &Model, needs: &mut Needs) -> Result<(), Error> {
    let given = |keys: &[&str], least| {
        keys.iter().filter_map(|key| count(fields, key, least).transpose()).collect::<Result<Vec<_>, _>>()
    };
    // Anthropic takes a cap of zero as a request to fill its cache.
    let cap = given(&CAPS, i64::from(dialect != Dialect::Messages))?.into_iter().min().unwrap_or(model.max_tokens);
    let answers = given(&COUNTS, 1)?.into_iter().max().unwrap_or(1);
    fields.retain(|key, _| !CAPS.contains(&key.as_str()));
    match dialect {
        Dialect::Responses => _ = fields.insert("max_output_tokens".into(), Json::of(&cap)),
        Dialect::Messages => _ = fields.insert("max_tokens".into(), Json::of(&cap)),
        _ => fields.extend(model.cap_fields.iter().map(|field| (field.clone(), Json::of(&cap)))),
    }
    let reasoning = reasoning_beyond_cap(fields, dialect, model, cap)?.unwrap_or_else(|| {
        let why = "is not limited by the output cap, and the config gives it no reasoning_tokens";
        needs.unbounded.get_or_insert(format!("the reasoning of model {:?} {why}", model.name));
        cap.max(model.max_tokens)
    });
    // The part of a predicted output that the model rejects is billed as output too.
    let prediction = fields.get("prediction").map_or(0, Json::size) as i64;
    needs.output_tokens = (cap + reasoning + prediction).saturating_mul(answers);
    if needs.compacts {
        // One pass reads the input and writes a summary. The next reads at most both, and answers.
        let summary = cap.max(SUMMARY_TOKENS);
        needs.input_tokens = needs.input_tokens * 2 + summary;
        needs.output_tokens = needs.output_tokens.saturating_add(summary);
    }
    Ok(())
}

/// Caps the reasoning where that takes a field of its own. Returns the most that can be billed beyond the output
/// cap, or `None` if that is not known.
fn reasoning_beyond_cap(fields: &mut Fields, dialect: Dialect, model: &Model, cap: i64) -> Result<Option<i64>, Error> {
    let inner = |outer: &str, key: &str| fields.get(outer)?.get(key);
    let effort = fields.get("reasoning_effort").filter(|effort| !effort.is_null());
    let effort = effort.or_else(|| inner("reasoning", "effort")).and_then(Json::as_str);
    let is_off = fields.get("enable_thinking").is_some_and(|enabled| enabled.text() == "false")
        || inner("thinking", "type").and_then(Json::as_str) == Some("disabled");
    let stated = model.reasoning_tokens;
    Ok(match model.reasoning_cap {
        _ if effort == Some("none") => Some(0),
        ReasoningCap::Included => stated.or(Some(0)),
        ReasoningCap::None => stated,
        ReasoningCap::ThinkingBudget if is_off => Some(0),
        ReasoningCap::ThinkingBudget => {
            let own = match dialect {
                Dialect::Chat => count(fields, "thinking_budget", 0)?.filter(|&budget| budget > 0),
                _ => inner("thinking", "budget_tokens").and_then(Json::as_i64).filter(|&n| (1..1 << 32).contains(&n)),
            };
            let stated = stated.filter(|&tokens| tokens > 0);
            match (own, effort) {
                (Some(_), _) => own,
                _ if dialect != Dialect::Chat => stated,
                (None, None) => {
                    let budget = stated.unwrap_or(cap);
                    fields.insert("thinking_budget".into(), Json::of(&budget));
                    Some(budget)
                }
                // DashScope refuses a budget beside an effort. The models that take an effort also take a cap on
                // thinking and answer together, which must exceed the budget that the effort stands for.
                (None, Some(effort)) => {
                    let budget = stated.unwrap_or(if matches!(effort, "minimal" | "low") { 8192 } else { 32_768 });
                    fields.insert("max_completion_tokens".into(), Json::of(&(cap + budget)));
                    Some(budget)
                }
            }
        }
    })
}

fn object(fields: &Fields) -> Json {
    Json::map(fields.iter().map(|(key, value)| (key.as_str(), value)))
}
