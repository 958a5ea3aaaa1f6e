//! The TLS side of a connection. Its files are read for each one, so a renewed certificate needs no restart.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use ripieno_core::{Code, Error};
use rustls::{
    SupportedProtocolVersion,
    crypto::CryptoProvider,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verifier::{Trust, Verifier};
use crate::tls::{self, certificates, unusable};

#[derive(Clone, Copy, PartialEq)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub enum Roots {
    /// `~/.postgresql/root.crt`, if there is one.
    Default,
    File(PathBuf),
    System,
}

pub struct TlsSettings {
    pub mode: SslMode,
    pub roots: Roots,
    pub sends_certificate: bool,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// By SNI.
    pub sends_name: bool,
    pub versions: Vec<&'static SupportedProtocolVersion>,
}

fn default_file(name: &str) -> Option<PathBuf> {
    let folder = if cfg!(windows) {
        Path::new(&env::var_os("APPDATA")?).join("postgresql")
    } else {
        env::home_dir()?.join(".postgresql")
    };
    Some(folder.join(name)).filter(|path| path.exists())
}

impl TlsSettings {
    /// Blocks while it reads files.
    pub fn load(&self) -> Result<MakeRustlsConnect, Error> {
        let builder = tls::client_with_versions(&self.versions);
        let provider = builder.crypto_provider().clone();
        let verifier = Verifier { trust: self.trust()?, algorithms: provider.signature_verification_algorithms };
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity(&provider)? {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        Ok(MakeRustlsConnect::new(config))
    }

    /// A file of root certificates turns verification on in every mode.
    fn trust(&self) -> Result<Option<Trust>, Error> {
        let file = match &self.roots {
            Roots::Default => default_file("root.crt"),
            Roots::File(path) => Some(path.clone()),
            Roots::System => None,
        };
        let Some(file) = file else {
            // Anyone can get a certificate from a public authority, so the name is checked under verify-ca too.
            let system = || Trust { roots: rustls_native_certs::load_native_certs().certs, checks_name: true };
            return Ok(matches!(self.mode, SslMode::VerifyCa | SslMode::VerifyFull).then(system));
        };
        if let Some(list) = default_file("root.crl") {
            return Err(unusable(&list, "ripieno does not support certificate revocation lists (sslcrl)"));
        }
        let roots = certificates(&file)
            .map_err(|error| error.within("the database's root certificate (sslrootcert or db_ca)"))?;
        Ok(Some(Trust { roots, checks_name: self.mode == SslMode::VerifyFull }))
    }

    fn identity(&self, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, Error> {
        let certificate = self.certificate.clone().or_else(|| default_file("postgresql.crt"));
        let Some(certificate) = certificate.filter(|_| self.sends_certificate) else { return Ok(None) };
        let chain = certificates(&certificate).map_err(|error| error.within("sslcert"))?;
        let no_key = || Code::InvalidArgument.error(format!("{} has no key; set sslkey", certificate.display()));
        let path = self.key.clone().or_else(|| default_file("postgresql.key")).ok_or_else(no_key)?;
        let key = private_key(&path)
            .and_then(|key| provider.key_provider.load_private_key(key).map_err(|error| unusable(&path, error)));
        // `CertifiedKey::from_der` would refuse an X.509 v1 certificate.
        Ok(Some(CertifiedKey::new(chain, key.map_err(|error| error.within("sslkey"))?)))
    }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    // Windows has no such modes, and libpq checks nothing there.
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let metadata = fs::metadata(path).map_err(|error| unusable(path, error))?;
        // A key that root owns may be shared with a group.
        let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
        if metadata.mode() & forbidden != 0 {
            return Err(unusable(path, "others have access to it; run chmod 600 on it"));
        }
    }
    let bytes = fs::read(path).map_err(|error| unusable(path, error))?;
    let key = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| PrivateKeyDer::try_from(bytes).ok());
    key.ok_or_else(|| {
        unusable(path, "it has no private key in PEM or DER, or the key is encrypted (sslpassword is not supported)")
    })
}
