//! A connection's settings, with `sslmode` meaning what it means to every other PostgreSQL client.

use std::{path::Path, sync::Arc};

use rustls::{
    DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio_postgres::{Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    tls,
    types::{Code, Fault},
};

pub fn configure(url: &str, ca: Option<&Path>) -> Result<(Config, MakeRustlsConnect), Fault> {
    // tokio-postgres knows the modes that say whether to encrypt, and leaves verifying to us.
    let plain = url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
    // The parser's error may quote a part of the URL, and so of a password.
    let wrong = "the database's URL cannot be read; write postgres://USER:PASSWORD@HOST:PORT/NAME?sslmode=MODE, with special characters percent-encoded";
    let mut config: Config = plain.parse().map_err(|_| Code::InvalidArgument.because(wrong))?;
    let builder = tls::client();
    let algorithms = builder.crypto_provider().signature_verification_algorithms;
    let builder = if ca.is_some() || plain != url {
        config.ssl_mode(SslMode::Require);
        builder.with_root_certificates(tls::roots(ca)?)
    } else {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
    };
    Ok((config, MakeRustlsConnect::new(builder.with_no_client_auth())))
}

/// For `prefer` and `require`, which encrypt without asking who answers.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
