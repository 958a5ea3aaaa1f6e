//! gRPC, gRPC-Web and HTTP on one router. It converts, authorises and calls, and decides nothing.

mod a2a;
pub mod auth;
mod convert;
mod dashboard;
mod files;
mod fronts;
mod guard;
mod health;
mod models;
mod origins;
mod reflection;
mod rules;
mod services;
mod signals;
mod status;
mod tasks;
mod topics;
mod versions;

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
    middleware,
    response::IntoResponse,
};
use ripieno_core::Name;
use tonic::{Status, service::Routes};

pub use self::{
    a2a::Published,
    fronts::McpConfig,
    guard::{Budgets, CONNECTION_WINDOW, STREAM_WINDOW},
    origins::Origins,
};
use crate::{
    agents::{builtin::BuiltinAgent, mcp::Tools},
    api::auth::Auth,
    gateway::Gateway,
    proto::*,
    runtime::Engine,
};

#[derive(Clone)]
pub struct Api {
    pub engine: Engine,
    pub gateway: Gateway,
    pub tools: Tools,
    pub auth: Auth,
    pub budgets: Arc<Budgets>,
    /// Those of the config, whose names no worker may take.
    pub builtin_agents: Arc<BTreeMap<Name, BuiltinAgent>>,
    pub published: Arc<Published>,
    pub mcp: Arc<McpConfig>,
    /// Empty if the config has none.
    pub public_url: Arc<str>,
}

impl Api {
    pub fn router(self, origins: Origins) -> Router {
        let most = guard::max_message_bytes(&self.engine.limits);
        let grpc =
            Routes::new(agent_service_server::AgentServiceServer::new(self.clone()).max_decoding_message_size(most))
                .add_service(task_service_server::TaskServiceServer::new(self.clone()).max_decoding_message_size(most))
                .add_service(plan_service_server::PlanServiceServer::new(self.clone()).max_decoding_message_size(most))
                .add_service(
                    model_service_server::ModelServiceServer::new(self.clone()).max_decoding_message_size(most),
                )
                .add_service(
                    message_service_server::MessageServiceServer::new(self.clone()).max_decoding_message_size(most),
                )
                .add_service(
                    memory_service_server::MemoryServiceServer::new(self.clone()).max_decoding_message_size(most),
                )
                .add_service(tool_service_server::ToolServiceServer::new(self.clone()).max_decoding_message_size(most))
                .add_service(
                    provenance_service_server::ProvenanceServiceServer::new(self.clone())
                        .max_decoding_message_size(most),
                )
                .add_service(
                    journal_service_server::JournalServiceServer::new(self.clone()).max_decoding_message_size(most),
                )
                .add_service(file_service_server::FileServiceServer::new(self.clone()).max_decoding_message_size(most))
                .add_service(
                    conversation_service_server::ConversationServiceServer::new(self.clone())
                        .max_decoding_message_size(most),
                )
                .add_service(
                    trigger_service_server::TriggerServiceServer::new(self.clone()).max_decoding_message_size(most),
                )
                .add_service(reply_service_server::ReplyServiceServer::new(self.clone()))
                .add_service(event_service_server::EventServiceServer::new(self.clone()))
                .add_service(budget_service_server::BudgetServiceServer::new(self.clone()))
                .add_service(stats_service_server::StatsServiceServer::new(self.clone()))
                .add_service(key_service_server::KeyServiceServer::new(self.clone()))
                .add_service(audit_service_server::AuditServiceServer::new(self.clone()))
                .add_service(tonic_health::pb::health_server::HealthServer::new(self.clone()));
        let guard = middleware::from_fn_with_state(self.clone(), guard::guard);
        // gRPC-Web is translated outside the guard, so that its refusals are translated too.
        let grpc = grpc
            .into_axum_router()
            .merge(reflection::routes())
            .merge(a2a::grpc(&self, most))
            .route_layer(guard.clone())
            .route_layer(tonic_web::GrpcWebLayer::new());
        let http = models::routes()
            .merge(health::routes())
            .merge(tasks::routes())
            .merge(signals::routes())
            .merge(files::routes())
            .merge(topics::routes())
            .merge(fronts::routes())
            .merge(dashboard::routes())
            .merge(a2a::routes(&self))
            .route_layer(guard)
            .with_state(self.clone());
        let cors = origins.cors();
        let origins = middleware::from_fn_with_state((Arc::new(origins), self.auth), origins::check);
        grpc.merge(http)
            .fallback(async |headers: HeaderMap| match headers.get(header::CONTENT_TYPE) {
                Some(kind) if kind.as_bytes().starts_with(b"application/grpc") => {
                    Status::unimplemented("ripieno has no such service").into_http()
                }
                _ => (StatusCode::NOT_FOUND, "ripieno has no such route\n").into_response(),
            })
            .layer(cors)
            .layer(origins)
    }
}
