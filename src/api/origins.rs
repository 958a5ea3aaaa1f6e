//! Keeps web pages out. A browser lets any page send requests to loopback, and by rebinding a host name, read the answers.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderName, HeaderValue, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use ripieno_core::{Code, Error, shorten};
use tower_http::cors::{AllowHeaders, AllowMethods, CorsLayer};

use super::status::ErrorFormat;
use crate::api::auth::Auth;

pub struct Origins {
    pub origins: Vec<HeaderValue>,
    pub hosts: Vec<String>,
    /// The operator has opened a server without keys to the network, where programs reach it by any name.
    pub insecure: bool,
}

/// The host and port that a request was sent to.
pub(super) fn authority(request: &Request) -> Option<Authority> {
    request
        .uri()
        .authority()
        .cloned()
        .or_else(|| Authority::try_from(request.headers().get(header::HOST)?.as_bytes()).ok())
}

impl Origins {
    pub(super) fn cors(&self) -> CorsLayer {
        let exposed = ["grpc-status", "grpc-message", "grpc-status-details-bin", "retry-after", "x-should-retry"]
            .map(HeaderName::from_static);
        let cors = CorsLayer::new().allow_origin(self.origins.clone()).expose_headers(exposed);
        cors.allow_headers(AllowHeaders::mirror_request()).allow_methods(AllowMethods::mirror_request())
    }

    fn admit(&self, request: &Request, keys_are_on: bool) -> Result<(), Error> {
        let headers = request.headers();
        let authority = authority(request);
        let origin = headers.get(header::ORIGIN);
        // No page can set `te`, and every gRPC client does.
        let is_program = self.insecure && origin.is_none() && headers.contains_key(header::TE);
        if let Some(host) = authority.as_ref().map(Authority::host).filter(|_| !keys_are_on && !is_program) {
            let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
            if !is_address
                && !self
                    .hosts
                    .iter()
                    .map(String::as_str)
                    .chain(["localhost"])
                    .any(|known| known.eq_ignore_ascii_case(host))
            {
                let message = format!(
                    "a server without keys does not answer to the name {:?}; add it to server.allowed_hosts",
                    shorten(host, 100)
                );
                return Err(Code::PermissionDenied.error(message));
            }
        }
        let Some(origin) = origin.filter(|origin| !self.origins.contains(origin)) else { return Ok(()) };
        let origin = String::from_utf8_lossy(origin.as_bytes());
        if authority.is_some_and(|own| origin.split_once("://").is_some_and(|(_, theirs)| own == theirs)) {
            return Ok(());
        }
        Err(Code::PermissionDenied.error(format!(
            "pages from {:?} may not call this server; add it to server.allowed_origins",
            shorten(&origin, 100)
        )))
    }
}

pub(super) async fn check(
    State((origins, auth)): State<(Arc<Origins>, Auth)>,
    request: Request,
    next: Next,
) -> Response {
    match origins.admit(&request, auth.keys_are_on()) {
        Ok(()) => next.run(request).await,
        Err(error) if request.headers().contains_key(header::TE) => {
            ErrorFormat::of(request.uri().path(), request.headers()).refuse(error)
        }
        Err(error) => ErrorFormat::of(request.uri().path(), &Default::default()).refuse(error),
    }
}
