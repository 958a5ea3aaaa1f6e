//! Whether the process is alive, whether it can serve, and its metrics.

use std::time::Duration;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    routing::get,
};
use futures_util::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus, health_server::Health,
};

use super::{Api, versions};

pub fn routes() -> Router<Api> {
    let ready = async |State(api): State<Api>| {
        if api.engine.is_ready().await {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
    };
    let metrics = async |State(api): State<Api>| {
        (
            [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            api.engine.metrics().await,
        )
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}

impl Api {
    async fn health(&self, service: &str) -> HealthCheckResponse {
        let status = match service {
            _ if !service.is_empty() && !service.starts_with("ripieno.v1.") => ServingStatus::ServiceUnknown,
            _ if self.engine.is_ready().await => ServingStatus::Serving,
            _ => ServingStatus::NotServing,
        };
        HealthCheckResponse { status: status.into() }
    }
}

#[tonic::async_trait]
impl Health for Api {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>, Status> {
        if let Some(sdk) = request.get_ref().service.strip_prefix(versions::QUESTION) {
            versions::require_fit(sdk).map_err(super::status::grpc_status)?;
            return Ok(Response::new(HealthCheckResponse { status: ServingStatus::Serving.into() }));
        }
        let response = self.health(&request.get_ref().service).await;
        if response.status() == ServingStatus::ServiceUnknown {
            Err(Status::not_found("no such service"))
        } else {
            Ok(Response::new(response))
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let api = self.clone();
        // It needs no key, so nothing else would bound how many there are.
        let permit = self.auth.keyless_meter().admit(&self.engine.limits).map_err(super::status::grpc_status)?;
        let changes = async_stream::stream! {
            let _permit = permit;
            let mut last = None;
            while !api.engine.stopping.is_cancelled() {
                let now = api.health(&request.get_ref().service).await;
                if last.replace(now) != Some(now) {
                    yield Ok(now);
                }
                api.engine.stopping.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await;
            }
        };
        Ok(Response::new(changes.boxed()))
    }
}
