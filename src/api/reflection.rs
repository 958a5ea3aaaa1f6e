//! gRPC reflection. Its index of the protos is built for the first call, as most servers never get one.

use std::sync::LazyLock;

use axum::{Router, extract::Request, routing::any};
use tonic::{codegen::Service, service::Routes};

use crate::{byte_budget::SMALL_BYTES, proto};

static SERVICES: LazyLock<Router> = LazyLock::new(|| {
    const BUILT_IN: &str = "the descriptors are built with the binary";
    let builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Routes::new(builder().build_v1().expect(BUILT_IN).max_decoding_message_size(SMALL_BYTES))
        .add_service(builder().build_v1alpha().expect(BUILT_IN).max_decoding_message_size(SMALL_BYTES))
        .into_axum_router()
});

pub fn routes() -> Router {
    let serve = any(|request: Request| Router::clone(&SERVICES).call(request));
    Router::new()
        .route("/grpc.reflection.v1.ServerReflection/{*rest}", serve.clone())
        .route("/grpc.reflection.v1alpha.ServerReflection/{*rest}", serve)
}
