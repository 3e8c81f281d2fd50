//! Certificates and private keys from PEM files.

use std::path::Path;

use oblique_service::{Context, Failure, read_text};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

/// Every certificate in the file; never none.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    parse_certificates(&read_text(path)?).context(path.display())
}

/// Every certificate in the text; never none.
pub fn parse_certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(tidy(text).as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|error| damaged(&error))?;
    if chain.is_empty() {
        return Err(Failure::new("no PEM certificate in it"));
    }
    if chain.iter().any(|certificate| x509_parser::parse_x509_certificate(certificate).is_err()) {
        return Err(Failure::new("a certificate in it is damaged"));
    }
    Ok(chain)
}

/// The first private key in the file.
pub fn private_key(path: &Path) -> Result<Zeroizing<PrivateKeyDer<'static>>, Failure> {
    let text = Zeroizing::new(read_text(path)?);
    let key = PrivateKeyDer::from_pem_slice(tidy(&text).as_bytes()).map_err(|error| match error {
        _ if text.contains("ENCRYPTED") => Failure::new("the key has a passphrase; remove it"),
        pem::Error::NoItemsFound => Failure::new("no PEM private key in it"),
        _ => damaged(&error),
    });
    key.map(Zeroizing::new).context(path.display())
}

/// When a certificate expires, in Unix seconds.
pub fn expiry(certificate: &CertificateDer<'_>) -> Option<i64> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(parsed.validity().not_after.timestamp())
}

fn tidy(text: &str) -> Zeroizing<String> {
    Zeroizing::new(text.lines().map(str::trim).collect::<Vec<_>>().join("\n"))
}

/// The library's own message may quote a line of a key.
fn damaged(error: &pem::Error) -> Failure {
    Failure::new(match error {
        pem::Error::MissingSectionEnd { .. } => "the PEM text is cut short",
        _ => "the PEM text is damaged",
    })
}
