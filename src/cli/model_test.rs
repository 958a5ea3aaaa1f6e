//! `ripieno model test`: a few small calls that show whether a model's provider does what the server counts on.

use ripieno_core::{Json, NanoUsd, shorten};
use serde::Serialize;
use serde_json::{Value, json};
use tonic::Status;
use tonic_types::StatusExt;

use super::{
    client::{Client, rpc},
    exit::Stop,
    show::{self, Printer},
};
use crate::proto::{Amount, ChatRequest, Conversation, ModelCall, Reply, model_service_client::ModelServiceClient};

/// The lowest that every API takes.
const SMALL_CAP: u32 = 16;
/// Room for a model that reasons before it answers.
const LARGE_CAP: u32 = 2048;
const TOOL: &str = "get_weather";

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Verdict {
    Ok,
    Failed,
    /// The model lacks the feature. Nothing is wrong with its calls that do not use it.
    Unsupported,
    /// The calls could not show it either way.
    Unknown,
}

struct Finding {
    verdict: Verdict,
    detail: String,
}

impl Verdict {
    fn because(self, detail: impl Into<String>) -> Finding {
        Finding { verdict: self, detail: detail.into() }
    }
}

impl From<Status> for Finding {
    fn from(status: Status) -> Self {
        Verdict::Failed.because(status.message())
    }
}

struct Tester<'a> {
    client: &'a Client,
    model: &'a str,
    out: Printer,
    calls: Vec<ModelCall>,
    failed: Vec<&'static str>,
}

pub async fn test(client: &Client, model: &str, out: Printer) -> Result<(), Stop> {
    let mut tester = Tester { client, model, out, calls: Vec::new(), failed: Vec::new() };
    match tester.ask(question("Count from 1 to 500, one number a line."), SMALL_CAP, json!({})).await {
        Err(status) if !is_from_provider(&status) => return Err(status.into()),
        // The provider's words say whether it is the key, an option or the model's name.
        Err(status) if status.code() == tonic::Code::InvalidArgument => tester.report("request", status.into())?,
        Err(status) => tester.report("key", status.into())?,
        Ok(reply) => {
            let call = reply.call.clone().unwrap_or_default();
            let answered = format!("provider {:?} answered as {:?}", call.provider, call.model_version);
            tester.report("key", Verdict::Ok.because(answered))?;
            tester.report("cap", judge_cap(&reply, &call))?;
            let tools = tester.try_tools().await.unwrap_or_else(Finding::from);
            let structured = tester.try_structured_output().await.unwrap_or_else(Finding::from);
            tester.report("usage", judge_usage(&tester.calls))?;
            tester.report("tools", tools)?;
            tester.report("structured output", structured)?;
        }
    }
    if !out.json && !tester.calls.is_empty() {
        let charges = tester.calls.iter().filter_map(|call| call.charge);
        let spent = charges.fold(Amount::default(), |sum, charge| Amount {
            tokens: sum.tokens.saturating_add(charge.tokens),
            nano_usd: sum.nano_usd.saturating_add(charge.nano_usd),
            calls: sum.calls.saturating_add(charge.calls),
        });
        out.line(&format!("Spent {}.", show::amount(Some(spent))))?;
    }
    match tester.failed.as_slice() {
        [] => Ok(()),
        failed => Err(Stop::Failed(format!("model {model:?} failed: {}", failed.join(", ")))),
    }
}

fn question(text: &str) -> Vec<Value> {
    vec![json!({"role": "user", "content": text})]
}

/// Any other error is the server's own, such as an unknown model or a spent budget.
fn is_from_provider(status: &Status) -> bool {
    status.get_details_error_info().is_some_and(|info| info.reason == "PROVIDER_ERROR")
}

fn is_refused(result: &Result<Reply, Status>) -> bool {
    result.as_ref().is_err_and(|status| is_from_provider(status) && status.code() == tonic::Code::InvalidArgument)
}

fn city_schema() -> Value {
    let city = json!({"type": "string", "enum": ["Paris", "Rome"]});
    json!({"type": "object", "properties": {"city": city}, "required": ["city"], "additionalProperties": false})
}

fn names_a_city(text: &str) -> bool {
    serde_json::from_str::<Value>(text).is_ok_and(|value| value["city"] == "Paris" || value["city"] == "Rome")
}

fn judge_cap(reply: &Reply, call: &ModelCall) -> Finding {
    // No word is less than a token, so this holds even if the usage is missing or wrong.
    let words = reply.text.split_whitespace().count() as i64;
    let written = words.max(call.output_tokens - call.reasoning_tokens);
    let advice = "so a budget can be overspent. Set the provider's cap_fields to the field that it reads";
    if written > SMALL_CAP.into() {
        Verdict::Failed.because(format!("the cap of {SMALL_CAP} tokens was ignored: {written} came, {advice}"))
    } else if call.output_tokens > reply.held_output_tokens {
        let Reply { held_output_tokens: held, .. } = reply;
        let output = call.output_tokens;
        Verdict::Failed.because(format!("the cap leaves out reasoning: {output} tokens came and {held} were held"))
    } else if reply.finish_reason == "length" {
        Verdict::Ok.because(format!("the reply stopped at the cap of {SMALL_CAP} tokens"))
    } else {
        Verdict::Unknown.because(format!("the model stopped by itself within the cap of {SMALL_CAP} tokens"))
    }
}

fn judge_usage(calls: &[ModelCall]) -> Finding {
    if calls.iter().any(|call| call.estimated && call.input_tokens == 0) {
        return Verdict::Failed.because("the provider reports none, so each call is charged its whole hold");
    }
    if let Some(overrun) = calls.iter().find_map(|call| call.overrun) {
        let (tokens, cost) = (overrun.tokens, NanoUsd(overrun.nano_usd));
        return Verdict::Failed.because(format!("a call went over its hold by {tokens} tokens and {cost}"));
    }
    Verdict::Ok.because("reported for every call, and within its hold")
}

impl Tester<'_> {
    async fn ask(&mut self, messages: Vec<Value>, max_tokens: u32, options: Value) -> Result<Reply, Status> {
        let conversation = Conversation {
            model: self.model.into(),
            messages_json: Value::from(messages).to_string(),
            max_tokens,
            options_json: options.to_string(),
            diagnostic: true,
            ..Conversation::default()
        };
        let request = ChatRequest { conversation: Some(conversation) };
        let reply = rpc!(self.client, ModelServiceClient.chat(request)).await?.reply.unwrap_or_default();
        self.calls.extend(reply.call.clone());
        Ok(reply)
    }

    fn report(&mut self, check: &'static str, Finding { verdict, detail }: Finding) -> Result<(), Stop> {
        if verdict == Verdict::Failed {
            self.failed.push(check);
        }
        self.out.line(&if self.out.json {
            Json::of(&json!({"check": check, "result": verdict, "detail": detail})).text().to_owned()
        } else {
            format!("{check:<17}  {:<11}  {}", verdict.to_string(), show::plain(&detail))
        })
    }

    /// Makes the model call a tool, and sends the result back with the model's reasoning.
    async fn try_tools(&mut self) -> Result<Finding, Status> {
        let mut messages = question(&format!("Call {TOOL} for Paris. Say nothing else."));
        let function =
            json!({"name": TOOL, "description": "Gives the weather in a city.", "parameters": city_schema()});
        let tools = json!([{"type": "function", "function": function}]);
        let mut result =
            self.ask(messages.clone(), LARGE_CAP, json!({"tools": tools, "tool_choice": "required"})).await;
        // Many reasoning models cannot be made to call one.
        if is_refused(&result) {
            result = self.ask(messages.clone(), LARGE_CAP, json!({"tools": tools})).await;
        }
        let reply = result?;
        let message: Value = serde_json::from_str(&reply.message_json).unwrap_or_default();
        let Some(calls) = message["tool_calls"].as_array().cloned() else {
            let input = |reply: &Reply| reply.call.as_ref().map_or(0, |call| call.input_tokens);
            let without_tools = input(&self.ask(messages, SMALL_CAP, json!({})).await?);
            return Ok(if without_tools > 0 && input(&reply) <= without_tools {
                Verdict::Unsupported.because("the provider does not show tools to this model, so it can use none")
            } else {
                Verdict::Failed.because(format!("the model called no tool, and said {:?}", shorten(&reply.text, 80)))
            });
        };
        let is_right = |call: &Value| {
            call["function"]["name"] == TOOL && call["function"]["arguments"].as_str().is_some_and(names_a_city)
        };
        if let Some(wrong) = calls.iter().find(|call| !is_right(call)) {
            let call = wrong["function"].to_string();
            return Ok(Verdict::Failed.because(format!("the call does not fit the tool: {}", shorten(&call, 120))));
        }
        messages.push(message);
        messages
            .extend(calls.iter().map(|call| json!({"role": "tool", "tool_call_id": call["id"], "content": "Sunny"})));
        self.ask(messages, LARGE_CAP, json!({"tools": tools})).await?;
        Ok(Verdict::Ok.because("the model called a tool, and took its result"))
    }

    /// In the provider's mode for a schema, or else in its mode for any JSON.
    async fn try_structured_output(&mut self) -> Result<Finding, Status> {
        let prompt = format!("Name the capital of France. Answer with JSON alone, of this schema: {}", city_schema());
        let by_schema = json!({"name": "answer", "strict": true, "schema": city_schema()});
        for format in [json!({"type": "json_schema", "json_schema": by_schema}), json!({"type": "json_object"})] {
            let result = self.ask(question(&prompt), LARGE_CAP, json!({"response_format": format})).await;
            if is_refused(&result) {
                continue;
            }
            let (text, mode) = (result?.text, format["type"].as_str().unwrap_or_default());
            return Ok(if names_a_city(&text) {
                Verdict::Ok.because(format!("the answer fits its schema, with {mode}"))
            } else {
                Verdict::Failed.because(format!("with {mode}, the answer does not fit: {:?}", shorten(&text, 80)))
            });
        }
        Ok(Verdict::Unsupported.because("the provider refuses both JSON modes, so only the prompt can ask for JSON"))
    }
}
