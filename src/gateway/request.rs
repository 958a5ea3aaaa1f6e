//! A caller's request as one model's provider is to get it: capped, bounded, and otherwise untouched.

use indexmap::IndexMap;

use super::{Dialect, bound, catalog::Model, dialect, provider::Api};
use crate::{
    ledger::Hold,
    types::{Code, Fault, Json},
};

/// Whatever some provider takes as the cap on output. Each is replaced, so that none can override ours.
const CAPS: [&str; 4] = ["max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"];
/// Whatever some provider takes as the number of answers.
const COUNTS: [&str; 3] = ["n", "best_of", "n_cmpl"];

pub struct Prepared {
    pub dialect: Dialect,
    pub body: Json,
    pub hold: Hold,
    pub streams: bool,
    /// The caller did not ask for the chunk with the usage, so it is not to get it.
    pub hide_usage: bool,
}

pub fn streams(body: &Json) -> bool {
    body.get("stream").is_some_and(|stream| stream.text() == "true")
}

/// The dialect in which a model can take the request, if there is one.
pub fn dialect_for(model: &Model, dialect: Dialect, translate: bool) -> Option<Dialect> {
    match (model.provider.api, dialect) {
        (Api::Anthropic, Dialect::Chat) if translate => Some(Dialect::Messages),
        (api, _) => ((api == Api::Anthropic) == (dialect == Dialect::Messages)).then_some(dialect),
    }
}

fn invalid(message: String) -> Fault {
    Code::InvalidArgument.because(message)
}

fn count(fields: &IndexMap<String, Json>, key: &str) -> Result<Option<i64>, Fault> {
    let value = fields.get(key).filter(|value| !value.is_null());
    let count = |value: &Json| value.as_i64().filter(|count| (1..=i64::from(u32::MAX)).contains(count));
    value
        .map(|value| count(value).ok_or_else(|| invalid(format!("{key} must be a whole number, 1 or more"))))
        .transpose()
}

/// `body` is in the dialect `from`, and the provider speaks `dialect`.
pub fn prepare(body: &Json, from: Dialect, dialect: Dialect, model: &Model) -> Result<Prepared, Fault> {
    let body = if from == dialect { body.clone() } else { dialect::to_messages(body)? };
    let mut fields = body.as_map().cloned().unwrap_or_default();
    // Servers written in Go match keys in any letter case.
    let ours = || CAPS.iter().chain(&COUNTS).chain(&["model", "stream", "stream_options"]);
    fields.retain(|key, _| !ours().any(|ours| key != ours && key.to_uppercase() == ours.to_uppercase()));
    if fields.get("background").is_some_and(|background| background.text() == "true") {
        return Err(invalid("background is not supported, as the call would end before its cost is known".into()));
    }
    if fields.get("stream").is_some_and(|stream| !matches!(stream.text(), "true" | "false" | "null")) {
        return Err(invalid("stream must be true or false".into()));
    }
    let mut hold = Hold::default();
    let input = bound::input_tokens(&fields, model, &mut hold.unbounded);
    let output = if dialect == Dialect::Embeddings { 0 } else { cap_output(&mut fields, dialect, model)? };
    hold.amount = model.prices.unwrap_or_default().worst_case(input, output);
    hold.unpriced = model.prices.is_none().then(|| format!("model {:?} has no usd_per_mtok in the config", model.name));

    fields.insert("model".into(), Json::of(&model.remote));
    let (streams, mut hide_usage) = (streams(&body) && dialect != Dialect::Embeddings, false);
    if streams && dialect == Dialect::Chat {
        let mut options = fields.get("stream_options").and_then(Json::as_map).cloned().unwrap_or_default();
        hide_usage = options.insert("include_usage".into(), Json::of(&true)) != Some(Json::of(&true));
        fields.insert("stream_options".into(), object(&options));
    }
    Ok(Prepared { dialect, body: object(&fields), hold, streams, hide_usage })
}

/// Sets the cap, and returns the most output that the provider may bill.
fn cap_output(fields: &mut IndexMap<String, Json>, dialect: Dialect, model: &Model) -> Result<i64, Fault> {
    let given =
        |keys: &[&str]| keys.iter().filter_map(|key| count(fields, key).transpose()).collect::<Result<Vec<_>, _>>();
    let cap = given(&CAPS)?.into_iter().min().unwrap_or(model.max_tokens);
    let answers = given(&COUNTS)?.into_iter().max().unwrap_or(1);
    fields.retain(|key, _| !CAPS.contains(&key.as_str()));
    let mut beyond_cap = 0;
    match dialect {
        Dialect::Responses => _ = fields.insert("max_output_tokens".into(), Json::of(&cap)),
        Dialect::Messages => _ = fields.insert("max_tokens".into(), Json::of(&cap)),
        _ => {
            fields.extend(model.provider.cap_fields.iter().map(|field| (field.clone(), Json::of(&cap))));
            let may_think = fields.get("enable_thinking").is_none_or(|enabled| enabled.text() != "false");
            if let Some(field) = model.provider.preset.thinking_cap_field.filter(|_| may_think) {
                beyond_cap = count(fields, field)?.unwrap_or(cap);
                fields.insert(field.into(), Json::of(&beyond_cap));
            }
            // The part of a predicted output that the model rejects is billed as output too.
            beyond_cap += fields.get("prediction").map_or(0, Json::size) as i64;
        }
    }
    Ok((cap + beyond_cap).saturating_mul(answers))
}

fn object(fields: &IndexMap<String, Json>) -> Json {
    Json::map(fields.iter().map(|(key, value)| (key.as_str(), value)))
}
