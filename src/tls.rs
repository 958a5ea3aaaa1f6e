//! The one choice of cryptography, and the reading of certificates, for everything that speaks TLS.

use std::{net::IpAddr, path::Path, sync::Arc, time::Duration};

use ripieno_core::{Code, Error};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, SupportedProtocolVersion, WantsVerifier,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds with only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn client() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    client_with_versions(rustls::DEFAULT_VERSIONS)
}

/// `versions` must not be empty.
pub fn client_with_versions(
    versions: &[&'static SupportedProtocolVersion],
) -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(versions)
        .expect("ring supports every version")
}

/// The authorities in a PEM file, or else the system's.
pub fn roots(ca: Option<&Path>) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        ca.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?,
    );
    Ok(roots)
}

pub fn server(cert: &Path, key: &Path, client_ca: Option<&Path>) -> Result<ServerConfig, Error> {
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| unusable(cert, error))?;
    let builder = match client_ca {
        Some(ca) => {
            let verifier = WebPkiClientVerifier::builder_with_provider(roots(Some(ca))?.into(), provider()).build();
            builder.with_client_cert_verifier(verifier.map_err(|error| unusable(ca, error))?)
        }
        None => builder.with_no_client_auth(),
    };
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, error))?;
    let mut config = builder.with_single_cert(certificates(cert)?, secret).map_err(|error| unusable(key, error))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unusable(path, error))?;
    if found.is_empty() { Err(unusable(path, "it has no certificate in PEM")) } else { Ok(found) }
}

pub fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    Code::InvalidArgument.error(format!("{} cannot be used for TLS: {why}", path.display()))
}

/// For requests to one address of the operator's. Make it on first use, as reading the system's certificates is slow.
pub fn http_client(url: &reqwest::Url) -> Result<reqwest::Client, Error> {
    http_builder(url, None, None)?.build().map_err(|error| Code::Internal.error(error.to_string()))
}

/// `ca` replaces the system's authorities. `identity` is a client certificate and its key.
pub fn http_builder(
    url: &reqwest::Url,
    ca: Option<&Path>,
    identity: Option<(&Path, &Path)>,
) -> Result<reqwest::ClientBuilder, Error> {
    let roots = if url.scheme() == "https" { roots(ca)? } else { RootCertStore::empty() };
    let config = client().with_root_certificates(roots);
    let mut config = match identity {
        Some((cert, key)) => {
            let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, error))?;
            config.with_client_auth_cert(certificates(cert)?, secret).map_err(|error| unusable(key, error))?
        }
        None => config.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    // A redirect would carry the request, and perhaps a key, to an address that the operator never named.
    let builder =
        reqwest::Client::builder().tls_backend_preconfigured(config).redirect(reqwest::redirect::Policy::none());
    let builder = builder.connect_timeout(Duration::from_secs(10)).pool_idle_timeout(Duration::from_secs(4));
    let host = url.host_str().unwrap_or_default();
    let is_local =
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback());
    Ok(if is_local { builder.no_proxy() } else { builder })
}
