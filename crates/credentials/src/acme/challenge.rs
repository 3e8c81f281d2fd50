//! The certificates that answer tls-alpn-01 challenges (RFC 8737).

use std::collections::HashMap;
use std::sync::Arc;

use oblique_tls::{Certificates, KeyInMemory};
use oblique_wire::Name;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::sign::CertifiedKey;

use super::error::AcmeError;
use super::issuance::Challenges;

/// Has the listeners answer these challenges, and no others.
pub(super) fn show(challenges: &Challenges, certificates: &Certificates) -> Result<(), AcmeError> {
    let mut shown = HashMap::new();
    // rcgen panics on a digest of another length, and these may come from another machine.
    for (domain, digest) in challenges.iter().filter(|(_, digest)| digest.len() == SHA256_LEN) {
        shown.insert(server_name(domain), Arc::new(answer(domain, digest)?));
    }
    certificates.set_acme_challenges(shown);
    Ok(())
}

/// TLS has no way to ask for an address, so the CA asks for its reverse name (RFC 8738).
fn server_name(domain: &str) -> String {
    match domain.parse() {
        Ok(address) => Name::reverse_of(address).to_string().trim_end_matches('.').to_owned(),
        Err(_) => domain.to_owned(),
    }
}

fn answer(domain: &str, digest: &[u8]) -> Result<CertifiedKey, AcmeError> {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let mut subject = CertificateParams::new([domain.to_owned()])?;
    subject.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
    let certificate = subject.self_signed(&key)?;
    Ok(CertifiedKey::new(vec![certificate.into()], KeyInMemory::from_der(key.serialized_der())?.0))
}

const SHA256_LEN: usize = 32;
