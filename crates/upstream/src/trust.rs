//! Decides whether a server's certificate is believed.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use oblique_tls::{crypto, pem};
use parking_lot::Mutex;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore};
use serde::{Deserialize, Deserializer};

use crate::Error;

/// The authorities whose certificates are believed.
#[derive(Clone, Debug, Default)]
pub enum Trust {
    /// The operating system's, or Mozilla's on macOS and where it has none.
    #[default]
    System,
    /// These alone.
    Only(Arc<RootCertStore>),
    /// No authority is asked. Pins, if there are any, still count.
    Anyone,
}

/// Why a file of authorities cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    /// The file is missing, or holds no PEM certificate. The message names it.
    #[error(transparent)]
    Unreadable(#[from] pem::PemFileError),
    /// One of its certificates cannot serve as a root.
    #[error("{}: {cause}", file.display())]
    NotAnAuthority {
        /// The file.
        file: PathBuf,
        /// What is wrong with the certificate.
        cause: rustls::Error,
    },
}

impl Trust {
    /// Trusts the authorities in a PEM file, or the system's if there is no file.
    pub fn load(file: Option<&Path>) -> Result<Self, TrustError> {
        let Some(file) = file else { return Ok(Self::System) };
        let mut roots = RootCertStore::empty();
        for certificate in pem::certificates(file)? {
            roots
                .add(certificate)
                .map_err(|cause| TrustError::NotAnAuthority { file: file.into(), cause })?;
        }
        Ok(Self::Only(roots.into()))
    }

    fn roots(&self) -> Option<Arc<RootCertStore>> {
        static SYSTEM: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            #[cfg(not(target_os = "macos"))]
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            if roots.is_empty() {
                roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
            }
            roots.into()
        });
        match self {
            Self::System => Some(SYSTEM.clone()),
            Self::Only(roots) => Some(roots.clone()),
            Self::Anyone => None,
        }
    }
}

/// A SHA-256 hash that a server's certificate must match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    /// Of its public key (SPKI), written in base64.
    Key([u8; 32]),
    /// Of its signed part, as DNS stamps give it.
    Certificate([u8; 32]),
}

/// The text given for a [`Pin`] is none.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a SHA-256 hash in base64")]
pub struct InvalidPin(String);

impl Pin {
    fn matches(&self, certificate: &CertificateDer<'_>) -> bool {
        let Ok((_, parsed)) = x509_parser::parse_x509_certificate(certificate) else {
            return false;
        };
        match self {
            Self::Key(hash) => digest(&SHA256, parsed.public_key().raw).as_ref() == hash,
            Self::Certificate(hash) => {
                digest(&SHA256, parsed.tbs_certificate.as_ref()).as_ref() == hash
            }
        }
    }
}

impl FromStr for Pin {
    type Err = InvalidPin;

    fn from_str(text: &str) -> Result<Self, InvalidPin> {
        let encoded = text.trim().trim_start_matches("sha256//");
        let hash = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        hash.try_into().map(Self::Key).map_err(|_| InvalidPin(text.to_owned()))
    }
}

impl<'de> Deserialize<'de> for Pin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        oblique_service::config::parsed(deserializer)
    }
}

/// Checks chains and pins. It also records what it saw, because QUIC does not pass that on.
#[derive(Debug)]
pub(crate) struct Verifier {
    authorities: Option<Arc<WebPkiServerVerifier>>,
    pins: Vec<Pin>,
    checks: AtomicU64,
    last_error: Mutex<Option<rustls::Error>>,
}

impl Verifier {
    pub(crate) fn new(trust: &Trust, pins: &[Pin]) -> Result<Self, Error> {
        Ok(Self {
            authorities: trust.roots().map(chain_verifier).transpose()?,
            pins: pins.to_vec(),
            checks: AtomicU64::new(0),
            last_error: Mutex::default(),
        })
    }

    /// Returns how many certificates it has checked. A resumed handshake presents none.
    pub(crate) fn checks(&self) -> u64 {
        self.checks.load(Ordering::Relaxed)
    }

    pub(crate) fn take_error(&self) -> Option<rustls::Error> {
        self.last_error.lock().take()
    }

    /// Blames a certificate's dates only if nothing else is wrong with it. The library looks at them
    /// first, and a stub takes such an error for a sign that its own clock is wrong.
    fn check(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let Err(error) = self.check_at(leaf, issuers, name, now) else { return Ok(()) };
        let Some(then) = nearest_valid_time(&error) else { return Err(error) };
        let other = self.check_at(leaf, issuers, name, then).err();
        Err(other.filter(|other| nearest_valid_time(other).is_none()).unwrap_or(error))
    }

    fn check_at(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        if let Some(authorities) = &self.authorities {
            authorities.verify_server_cert(leaf, issuers, name, &[], now)?;
        }
        if self.pins.is_empty() || self.is_pinned(leaf) {
            return Ok(());
        }
        // Anyone can append a pinned certificate to a chain, so it must really have issued it.
        for issuer in issuers.iter().filter(|issuer| self.is_pinned(issuer)) {
            let mut roots = RootCertStore::empty();
            if roots.add(issuer.clone()).is_ok()
                && let Ok(only_issuer) = chain_verifier(roots.into())
                && only_issuer.verify_server_cert(leaf, issuers, name, &[], now).is_ok()
            {
                return Ok(());
            }
        }
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn is_pinned(&self, certificate: &CertificateDer<'_>) -> bool {
        self.pins.iter().any(|pin| pin.matches(certificate))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.checks.fetch_add(1, Ordering::Relaxed);
        let verdict = self.check(leaf, issuers, name, now);
        *self.last_error.lock() = verdict.clone().err();
        verdict.map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &crypto().signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &crypto().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        crypto().signature_verification_algorithms.supported_schemes()
    }
}

/// Returns a time at which the certificate would have been valid, if `error` is about its dates.
fn nearest_valid_time(error: &rustls::Error) -> Option<UnixTime> {
    match error {
        rustls::Error::InvalidCertificate(
            CertificateError::ExpiredContext { not_after: time, .. }
            | CertificateError::NotValidYetContext { not_before: time, .. },
        ) => Some(*time),
        _ => None,
    }
}

fn chain_verifier(roots: Arc<RootCertStore>) -> Result<Arc<WebPkiServerVerifier>, Error> {
    let built = WebPkiServerVerifier::builder_with_provider(roots, crypto()).build();
    built.map_err(|error| Error::Tls(error.to_string()))
}
