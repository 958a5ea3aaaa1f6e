//! Checks PostgreSQL's certificate by libpq's rules.
//!
//! rustls checks the chain whenever it can. It refuses three things that PostgreSQL's manual tells people to make: an
//! X.509 v1 certificate, a server certificate that is marked as an authority, and a host name in the common name.

use std::net::IpAddr;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime},
    server::ParsedCertificate,
};
use x509_cert::{
    Certificate, Version,
    der::{
        Decode, Encode,
        oid::{
            AssociatedOid,
            db::{rfc4519::COMMON_NAME, rfc5280::ID_KP_SERVER_AUTH},
        },
    },
    ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName, name::GeneralName},
    spki::AlgorithmIdentifierOwned,
};

const MAX_INTERMEDIATES: usize = 8;

#[derive(Debug)]
pub struct Verifier {
    /// `None` encrypts without asking who answers.
    pub trust: Option<Trust>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub struct Trust {
    pub roots: Vec<CertificateDer<'static>>,
    pub checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let chain = Certificate::from_der(end_entity).ok().map(|leaf| Chain::new(leaf, intermediates, &trust.roots));
        match &chain {
            Some(chain) if chain.needs_own_check() => chain.verify(now, self.algorithms.all)?,
            _ => {
                let is_usable = |root: &Certificate| may_sign(root, 0) && check_dates(root, now).is_ok();
                let roots = trust
                    .roots
                    .iter()
                    .filter(|root| Certificate::from_der(root).ok().is_none_or(|root| is_usable(&root)));
                let mut anchors = RootCertStore::empty();
                anchors.add_parsable_certificates(roots.cloned());
                let leaf = ParsedCertificate::try_from(end_entity)?;
                verify_server_cert_signed_by_trust_anchor(&leaf, &anchors, intermediates, now, self.algorithms.all)?;
            }
        }
        if trust.checks_name {
            match &chain {
                // rustls holds only the alternative names to an authority's constraints, so no other name may count.
                Some(chain) if !chain.may_be_constrained => check_name(&chain.leaf, name)?,
                _ => verify_server_name(&ParsedCertificate::try_from(end_entity)?, name)?,
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Ok(signer) = Certificate::from_der(certificate) else {
            return crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms);
        };
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| algorithms.iter());
        if algorithms.any(|algorithm| has_signed(&signer, *algorithm, message, signed.signature())) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::from_der(certificate)
            .and_then(|signer| signer.tbs_certificate.subject_public_key_info.to_der());
        match key.map(SubjectPublicKeyInfoDer::from) {
            Ok(key) => crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms),
            Err(_) => crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

struct Chain {
    leaf: Certificate,
    intermediates: Vec<Certificate>,
    roots: Vec<Certificate>,
    /// An authority above the leaf has name constraints, or is one that could not be read here.
    may_be_constrained: bool,
}

impl Chain {
    fn new(leaf: Certificate, sent: &[CertificateDer], trusted: &[CertificateDer]) -> Self {
        let parse = |der: &CertificateDer| Certificate::from_der(der).ok();
        let intermediates: Vec<_> = sent.iter().take(MAX_INTERMEDIATES).filter_map(parse).collect();
        let mut roots: Vec<_> = trusted.iter().filter_map(parse).collect();
        let has_unread = intermediates.len() < sent.len() || roots.len() < trusted.len();
        roots.retain(|root| intermediates.iter().chain([&leaf]).any(|child| names_as_issuer(child, root)));
        let may_be_constrained = has_unread || roots.iter().chain(&intermediates).any(has_name_constraints);
        Self { leaf, intermediates, roots, may_be_constrained }
    }

    fn needs_own_check(&self) -> bool {
        let leaf = &self.leaf.tbs_certificate;
        let is_authority = matches!(leaf.get::<BasicConstraints>(), Ok(Some((_, constraints))) if constraints.ca);
        leaf.extensions.is_none() || is_authority || self.roots.contains(&self.leaf)
    }

    /// Follows signatures from the leaf up to a root.
    fn verify(&self, now: UnixTime, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> Result<(), Error> {
        let mut child = &self.leaf;
        check_use(child, now)?;
        for below in 0..=MAX_INTERMEDIATES {
            if self.roots.contains(child) {
                return Ok(());
            }
            // Only a root may be an authority without saying so.
            let intermediates =
                self.intermediates.iter().filter(|issuer| issuer.tbs_certificate.version == Version::V3);
            let issuer = self.roots.iter().chain(intermediates).find(|issuer| {
                may_sign(issuer, below) && check_use(issuer, now).is_ok() && has_issued(issuer, child, algorithms)
            });
            child = issuer.ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer.into())
    }
}

fn names_as_issuer(child: &Certificate, issuer: &Certificate) -> bool {
    child.tbs_certificate.issuer == issuer.tbs_certificate.subject
}

fn has_name_constraints(certificate: &Certificate) -> bool {
    certificate.tbs_certificate.extensions.iter().flatten().any(|extension| extension.extn_id == NameConstraints::OID)
}

/// `below` is the number of authorities between it and the leaf.
fn may_sign(issuer: &Certificate, below: usize) -> bool {
    let key_signs = match issuer.tbs_certificate.get::<KeyUsage>() {
        Ok(usage) => usage.is_none_or(|(_, usage)| usage.key_cert_sign()),
        Err(_) => false,
    };
    let is_authority = match issuer.tbs_certificate.get::<BasicConstraints>() {
        Ok(Some((_, limits))) => limits.ca && limits.path_len_constraint.is_none_or(|most| below <= usize::from(most)),
        Ok(None) => names_as_issuer(issuer, issuer) && issuer.tbs_certificate.version == Version::V1,
        Err(_) => false,
    };
    key_signs && is_authority
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = &certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet);
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}

/// Whether it may be part of a server's chain now. A restriction that is not checked here is refused.
fn check_use(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    check_dates(certificate, now)?;
    let understood = [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
    let mut extensions = certificate.tbs_certificate.extensions.iter().flatten();
    if has_name_constraints(certificate) || extensions.any(|it| it.critical && !understood.contains(&it.extn_id)) {
        return Err(CertificateError::UnhandledCriticalExtension);
    }
    match certificate.tbs_certificate.get::<ExtendedKeyUsage>() {
        Ok(usage) if usage.as_ref().is_none_or(|(_, usage)| usage.0.contains(&ID_KP_SERVER_AUTH)) => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

fn has_issued(issuer: &Certificate, child: &Certificate, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
    let (Ok(signed), Some(signature)) = (child.tbs_certificate.to_der(), child.signature.as_bytes()) else {
        return false;
    };
    names_as_issuer(child, issuer)
        && algorithms.iter().any(|algorithm| {
            is_algorithm(&child.tbs_certificate.signature, &algorithm.signature_alg_id())
                && has_signed(issuer, *algorithm, &signed, signature)
        })
}

fn has_signed(
    signer: &Certificate,
    algorithm: &dyn SignatureVerificationAlgorithm,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
        && key
            .subject_public_key
            .as_bytes()
            .is_some_and(|key| algorithm.verify_signature(key, message, signature).is_ok())
}

/// `encoded` is as rustls has it: DER without the outer tag and length.
fn is_algorithm(identifier: &AlgorithmIdentifierOwned, encoded: &[u8]) -> bool {
    let (Ok(oid), Ok(parameters)) = (identifier.oid.to_der(), identifier.parameters.to_der()) else { return false };
    encoded == [oid, parameters].concat()
}

/// The common name counts only if there is no alternative name of the host's kind: a DNS name or an IP address.
fn check_name(leaf: &Certificate, host: &ServerName) -> Result<(), CertificateError> {
    let expected = host.to_str();
    let is_address = matches!(host, ServerName::IpAddress(_));
    let alternatives = leaf.tbs_certificate.get::<SubjectAltName>().map_err(|_| CertificateError::BadEncoding)?;
    let (mut presented, mut reads_common_name) = (Vec::new(), true);
    for name in alternatives.into_iter().flat_map(|(_, names)| names.0) {
        match name {
            GeneralName::DnsName(name) => {
                reads_common_name &= is_address;
                presented.push(name.as_str().to_owned());
            }
            GeneralName::IpAddress(octets) => {
                reads_common_name &= !is_address;
                let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
                let address = v4.or_else(|_| <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from));
                presented.push(address.map_err(|_| CertificateError::BadEncoding)?.to_string());
            }
            _ => {}
        }
    }
    let mut attributes = leaf.tbs_certificate.subject.0.iter().flat_map(|names| names.0.iter());
    if reads_common_name && let Some(common_name) = attributes.find(|attribute| attribute.oid == COMMON_NAME) {
        presented.push(String::from_utf8_lossy(common_name.value.value()).into_owned());
    }
    let parent = expected.split_once('.').map(|(_, parent)| parent).filter(|_| !is_address);
    let fits = |name: &String| match name.strip_prefix("*.") {
        Some(domain) => parent.is_some_and(|parent| parent.eq_ignore_ascii_case(domain)),
        None => name.eq_ignore_ascii_case(&expected),
    };
    if presented.iter().any(fits) {
        return Ok(());
    }
    let presented = presented.iter().map(|name| name.escape_debug().to_string()).collect();
    Err(CertificateError::NotValidForNameContext { expected: host.to_owned(), presented })
}
