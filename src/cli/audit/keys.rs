//! The key that signs checkpoints, and the one that is trusted to have signed them. Neither is ever sent to a server.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::signature::Ed25519KeyPair;
use ripieno_machine::log::{Checkpoint, PublicKey, Signed};
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer, pem::PemObject};

use crate::cli::{check::read_text, exit::Stop};

/// What comes before an Ed25519 key's 32 bytes in DER (RFC 8410).
const PRIVATE_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn default_path() -> Option<PathBuf> {
    let folder = path_in("XDG_CONFIG_HOME")
        .or_else(|| if cfg!(windows) { path_in("APPDATA") } else { Some(path_in("HOME")?.join(".config")) })?;
    Some(folder.join("ripieno/audit-key.pem"))
}

fn read(path: &Path) -> Result<Ed25519KeyPair, Stop> {
    let der = PrivatePkcs8KeyDer::from_pem_slice(read_text(path)?.as_bytes()).ok();
    der.and_then(|der| Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok()).ok_or_else(|| {
        let advice = "make one with `openssl genpkey -algorithm ed25519`";
        Stop::Usage(format!("{} is not an unencrypted Ed25519 private key in PEM; {advice}", path.display()))
    })
}

fn create(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let der = BASE64_STANDARD.encode([PRIVATE_PREFIX, &rand::random::<[u8; 32]>()].concat());
    let mut options = File::options();
    // On Windows a file is as private as its folder.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(path)?;
    let written = file.write_all(format!("-----BEGIN PRIVATE KEY-----\n{der}\n-----END PRIVATE KEY-----\n").as_bytes());
    written.and_then(|()| file.sync_all()).inspect_err(|_| _ = fs::remove_file(path))
}

/// Only the default one is made if it is missing: a path that someone typed is more likely to be mistyped.
pub fn signing_key(named: Option<PathBuf>) -> Result<Ed25519KeyPair, Stop> {
    if let Some(path) = named.or_else(|| path_in("RIPIENO_AUDIT_KEY")) {
        return read(&path);
    }
    let path =
        default_path().ok_or_else(|| Stop::Usage("there is no HOME to keep a key in; pass --signing-key".into()))?;
    if !path.exists() {
        create(&path)
            .map_err(|error| Stop::Usage(format!("cannot make {}: {error}; pass --signing-key", path.display())))?;
        eprintln!("made the signing key {}; keep it from whoever can write to the database", path.display());
    }
    read(&path)
}

/// The one that was named, or else the user's own, if they have one.
pub fn trusted_key(named: Option<&str>) -> Result<Option<PublicKey>, Stop> {
    let Some(named) = named else {
        let own = path_in("RIPIENO_AUDIT_KEY").or_else(|| default_path().filter(|path| path.exists()));
        return own.map(|path| Ok((&read(&path)?).into())).transpose();
    };
    let from_hex = |text: &str| hex::decode(text.trim()).ok()?.try_into().ok();
    let from_file = || {
        let text = read_text(Path::new(named)).ok()?;
        let der = || SubjectPublicKeyInfoDer::from_pem_slice(text.as_bytes()).ok();
        from_hex(&text).or_else(|| der()?.strip_prefix(PUBLIC_PREFIX)?.try_into().ok())
    };
    let wrong = || {
        Stop::Usage(
            "--public-key takes 64 hexadecimal digits, or a file with those or with an Ed25519 public key in PEM"
                .into(),
        )
    };
    from_hex(named).or_else(from_file).map(|key| Some(PublicKey(key))).ok_or_else(wrong)
}

pub fn open_checkpoint(path: &Path, trusted: Option<PublicKey>) -> Result<Checkpoint, Stop> {
    let signed: Signed = serde_json::from_str(&read_text(path)?)
        .map_err(|error| Stop::Usage(format!("{} is not a checkpoint: {error}", path.display())))?;
    let trusted = trusted.ok_or_else(|| {
        Stop::Usage(format!(
            "the checkpoint says that the key {} signed it, as a forged one could; \
             ask its signer for their public key, and pass that as --public-key",
            signed.public_key
        ))
    })?;
    signed.open(trusted).map_err(|why| Stop::Failed(format!("the checkpoint {} {why}", path.display())))
}
