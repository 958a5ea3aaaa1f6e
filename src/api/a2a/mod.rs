//! Stored plans as A2A agents: their cards, and the way from a request to the handler.

mod handler;
mod tasks;

use std::{collections::HashMap, sync::Arc};

use a2a::{
    AgentCapabilities, AgentCard, AgentInterface, AgentSkill, HttpAuthSecurityScheme, SecurityScheme,
    TRANSPORT_PROTOCOL_GRPC, TRANSPORT_PROTOCOL_JSONRPC,
};
use a2a_grpc::GrpcHandler;
use a2a_pb::proto::a2a_service_server::A2aServiceServer;
use axum::{
    Router,
    extract::{Path, Request, State},
    http::Uri,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use tonic::codegen::Service;

use super::{Api, origins::authority};
use crate::{
    auth::Caller,
    types::{Code, Fault, Name, shorten},
};

/// The config's `[a2a]`.
pub struct Published {
    pub plans: Vec<Name>,
    /// Where others reach the server, if that is not where their request for a card came to.
    pub url: Option<reqwest::Url>,
    pub has_tls: bool,
}

/// Who calls, and the plan in the path if there is one.
#[derive(Clone)]
struct Visit {
    caller: Caller,
    plan: Option<String>,
}

tokio::task_local! {
    /// The protocol's crates hand a handler nothing of a request but its headers.
    static VISIT: Visit;
}

async fn visit(plan: Option<String>, request: Request, serve: impl AsyncFnOnce(Request) -> Response) -> Response {
    match request.extensions().get::<Caller>().cloned() {
        Some(caller) => VISIT.scope(Visit { caller, plan }, serve(request)).await,
        None => Code::PermissionDenied.because("the request did not pass the guard").into_response(),
    }
}

pub fn routes(api: &Api) -> Router<Api> {
    let rpc = a2a_server::jsonrpc::jsonrpc_router(Arc::new(api.clone()));
    let forward = async move |Path(plan): Path<String>, mut request: Request| {
        *request.uri_mut() = Uri::from_static("/");
        visit(Some(plan), request, async move |request| rpc.clone().call(request).await.into_response()).await
    };
    Router::new().route("/a2a/{plan}", post(forward)).route("/a2a/{plan}/.well-known/agent-card.json", get(card))
}

pub fn grpc(api: &Api, most_bytes: usize) -> Router {
    let service = A2aServiceServer::new(GrpcHandler::new(Arc::new(api.clone()))).max_decoding_message_size(most_bytes);
    let enter =
        async |request: Request, next: Next| visit(None, request, async move |request| next.run(request).await).await;
    Router::new().route_service("/lf.a2a.v1.A2AService/{*method}", service).route_layer(middleware::from_fn(enter))
}

impl Published {
    fn require(&self, plan: &str) -> Result<&Name, Fault> {
        self.plans.iter().find(|name| *name == plan).ok_or_else(|| {
            Code::NotFound.because(format!(
                "no plan {:?} is published; the operator lists those under a2a.plans",
                shorten(plan, 128)
            ))
        })
    }
}

async fn card(State(api): State<Api>, Path(plan): Path<String>, request: Request) -> Response {
    let own = || {
        format!(
            "{}://{}",
            if api.published.has_tls { "https" } else { "http" },
            authority(&request).map(|it| it.to_string()).unwrap_or_default()
        )
    };
    let base = api.published.url.as_ref().map_or_else(own, |url| url.as_str().trim_end_matches('/').into());
    api.card(&plan, &base).await.map(axum::Json).into_response()
}

impl Api {
    async fn card(&self, plan: &str, base: &str) -> Result<AgentCard, Fault> {
        let row = self.engine.stored_plan(self.published.require(plan)?, None).await?;
        let description = if row.description.is_empty() { format!("Runs the plan {plan}.") } else { row.description };
        let modes = vec!["text/plain".to_owned(), "application/json".to_owned()];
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
