//! The agent card of a published plan.

use std::collections::HashMap;

use a2a::{
    AgentCapabilities, AgentCard, AgentInterface, AgentSkill, HttpAuthSecurityScheme, SecurityScheme,
    TRANSPORT_PROTOCOL_GRPC, TRANSPORT_PROTOCOL_JSONRPC,
};
use axum::{
    extract::{Path, Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use ripieno_core::{Error, Json};

use crate::api::{Api, status::HttpError};

const CACHE_CONTROL: &str = "max-age=300";

pub async fn serve(State(api): State<Api>, Path(plan): Path<String>, request: Request) -> Response {
    let base = api.published.base(&request);
    let body = match api.card(&plan, &base).await {
        Ok(card) => Json::of(&card),
        Err(error) => return HttpError::from(error).into_response(),
    };
    let etag = format!("\"{}\"", hex::encode(&body.hash()[..16]));
    let is_cached = is_listed(request.headers(), &etag);
    let caching = [(header::CACHE_CONTROL, CACHE_CONTROL.to_owned()), (header::ETAG, etag)];
    if is_cached {
        return (StatusCode::NOT_MODIFIED, caching).into_response();
    }
    (caching, [(header::CONTENT_TYPE, "application/json")], body.text().to_owned()).into_response()
}

/// Whether `If-None-Match` has the tag, which a proxy that compresses may have marked as weak.
fn is_listed(headers: &HeaderMap, etag: &str) -> bool {
    let lists = headers.get_all(header::IF_NONE_MATCH).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim).any(|tag| tag == "*" || tag.trim_start_matches("W/") == etag)
}

impl Api {
    async fn card(&self, plan: &str, base: &str) -> Result<AgentCard, Error> {
        let row = self.engine.plan_versions(self.published.require(plan)?).await?.current;
        let description = if row.description.is_empty() { format!("Runs the plan {plan}.") } else { row.description };
        let modes = ["text/plain", "application/json", "*/*"].map(String::from).to_vec();
        let bearer = HttpAuthSecurityScheme { scheme: "Bearer".into(), description: None, bearer_format: None };
        let has_keys = self.auth.keys_are_on();
        let skill = AgentSkill {
            id: plan.into(),
            name: plan.into(),
            description: description.clone(),
            tags: vec!["plan".into()],
            examples: None,
            input_modes: None,
            output_modes: None,
            security_requirements: None,
        };
        Ok(AgentCard {
            name: plan.into(),
            description,
            version: row.version.to_string(),
            supported_interfaces: vec![
                AgentInterface::new(format!("{base}/a2a/{plan}"), TRANSPORT_PROTOCOL_JSONRPC),
                AgentInterface { tenant: Some(plan.into()), ..AgentInterface::new(base, TRANSPORT_PROTOCOL_GRPC) },
            ],
            capabilities: AgentCapabilities {
                streaming: Some(true),
                push_notifications: Some(false),
                extensions: None,
                extended_agent_card: None,
            },
            default_input_modes: modes.clone(),
            default_output_modes: modes,
            skills: vec![skill],
            provider: None,
            documentation_url: None,
            icon_url: None,
            security_schemes: has_keys.then(|| HashMap::from([("key".into(), SecurityScheme::HttpAuth(bearer))])),
            security_requirements: has_keys.then(|| vec![HashMap::from([("key".into(), Vec::new())])]),
            signatures: None,
        })
    }
}
