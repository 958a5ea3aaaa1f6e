//! The dashboard's files, which `clients/dashboard` builds.

use axum::{Router, http::header, routing::get};

use super::Api;

/// Nothing from another origin, no inline script or style, and no way for a string to become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const FILES: [(&str, &str, &str); 5] = [
    ("/", "text/html; charset=utf-8", include_str!("../../clients/dashboard/gen/index.html")),
    ("/app.js", "text/javascript; charset=utf-8", include_str!("../../clients/dashboard/gen/app.js")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../../clients/dashboard/gen/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../../clients/dashboard/gen/icon.svg")),
    ("/licenses.txt", "text/plain; charset=utf-8", include_str!("../../clients/dashboard/gen/licenses.txt")),
];

pub fn routes() -> Router<Api> {
    FILES.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(path, get(async move || (headers, text)))
    })
}
