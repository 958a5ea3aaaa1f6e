//! The OpenTelemetry SDK's OTLP exporter, set up from the standard variables.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SpanData, SpanExporter},
};
use percent_encoding::percent_decode_str;
use reqwest::{Url, header::HeaderName};
use ripieno_core::{Code, Error};

use crate::{setting::environment, tls};

const DEFAULT_ENDPOINT: &str = "http://localhost:4318/v1/traces";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Logs the failures that the SDK keeps to itself.
#[derive(Debug)]
pub struct Exporter(opentelemetry_otlp::SpanExporter);

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.0.export(batch).await;
        result.inspect_err(|error| tracing::warn!(%error, "the collector did not take some spans, which are dropped"))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

impl Exporter {
    /// `None` unless traces are to be sent.
    pub fn from_environment() -> Result<Option<Self>, Error> {
        let Some(endpoint) = endpoint() else { return Ok(None) };
        if setting("PROTOCOL").is_some_and(|protocol| !protocol.eq_ignore_ascii_case("http/protobuf")) {
            tracing::warn!(
                "no traces are sent, as the only OTEL_EXPORTER_OTLP_PROTOCOL that ripieno speaks is http/protobuf"
            );
            return Ok(None);
        }
        let url = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| invalid("OTEL_EXPORTER_OTLP_ENDPOINT must be an http:// or https:// URL"))?;
        let mut headers = headers()
            .ok_or_else(|| invalid("OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE, or several with commas between"))?;
        if let Some(authorization) = take_credentials(&mut url) {
            headers.entry("authorization".into()).or_insert(authorization);
        }
        let timeout = setting("TIMEOUT").and_then(|millis| millis.parse().ok()).filter(|&millis| millis > 0);
        let timeout = timeout.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(url.as_str())
            .with_timeout(timeout)
            .with_headers(headers)
            .with_http_client(http_client(&url, timeout)?)
            .build();
        // The SDK's message would show the address, which may hold a secret.
        exporter.map(|exporter| Some(Self(exporter))).map_err(|_| invalid("OTEL_EXPORTER_OTLP_ENDPOINT cannot be used"))
    }
}

fn invalid(why: &str) -> Error {
    Code::InvalidArgument.error(why)
}

fn setting(name: &str) -> Option<String> {
    environment(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| environment(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// A server sends nothing unless a variable asks it to, by naming an endpoint or the exporter.
fn endpoint() -> Option<String> {
    if environment("OTEL_SDK_DISABLED").is_some_and(|word| word.eq_ignore_ascii_case("true")) {
        return None;
    }
    let general = || Some(format!("{}/v1/traces", environment("OTEL_EXPORTER_OTLP_ENDPOINT")?.trim_end_matches('/')));
    let named = environment("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(general);
    let Some(exporters) = environment("OTEL_TRACES_EXPORTER").map(|list| list.to_ascii_lowercase()) else {
        return named;
    };
    let exporters: Vec<&str> = exporters.split(',').map(str::trim).collect();
    if let Some(other) = exporters.iter().find(|name| !matches!(**name, "otlp" | "none")) {
        tracing::warn!("OTEL_TRACES_EXPORTER names {other:?}, but ripieno has only otlp and none");
    }
    exporters.contains(&"otlp").then(|| named.unwrap_or_else(|| DEFAULT_ENDPOINT.into()))
}

/// `None` if one is malformed, which the SDK would leave out in silence. The SDK decodes the values.
fn headers() -> Option<HashMap<String, String>> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        Some((HeaderName::try_from(name.trim()).ok()?.to_string(), value.trim().to_owned()))
    };
    setting("HEADERS").unwrap_or_default().split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect()
}

/// Moves an address's user and password into the value of an `Authorization` header.
fn take_credentials(url: &mut Url) -> Option<String> {
    let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_username("").and(url.set_password(None)).ok()?;
    let decoded: Vec<u8> = percent_decode_str(&credentials).collect();
    (credentials != ":").then(|| format!("Basic {}", STANDARD.encode(decoded)))
}

/// A blocking one, as the SDK exports from a thread of its own.
fn http_client(url: &Url, timeout: Duration) -> Result<reqwest::blocking::Client, Error> {
    let [ca, certificate, key] =
        ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|name| setting(name).map(PathBuf::from));
    if certificate.is_some() != key.is_some() {
        return Err(invalid(
            "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY, or neither",
        ));
    }
    let builder = tls::http_builder(url, ca.as_deref(), certificate.as_deref().zip(key.as_deref()))?;
    // It cannot be built on a thread that runs async code.
    let built = std::thread::spawn(move || reqwest::blocking::ClientBuilder::from(builder).timeout(timeout).build());
    let built = built.join().map_err(|_| Code::Internal.error("the client for traces could not be made"))?;
    built.map_err(|error| Code::Internal.error(error.to_string()))
}
