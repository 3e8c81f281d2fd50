//! A certificate for the stub's own DoH and DoT.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oblique_service::{Failure, files};
use oblique_tls::{CertificateWatch, KeyFile};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256,
};
use zeroize::Zeroizing;

struct Files {
    authority: PathBuf,
    certificate: PathBuf,
    key: PathBuf,
}

/// Returns the certificate in `folder`, and makes one for those addresses if there is none.
pub(crate) fn load_or_generate(
    folder: &Path,
    addresses: &[SocketAddr],
) -> Result<Arc<CertificateWatch>, Failure> {
    let paths = Files {
        authority: folder.join("local-ca.pem"),
        certificate: folder.join("local.pem"),
        key: folder.join("local.key"),
    };
    if !paths.certificate.exists() {
        generate(&paths, addresses)?;
    }
    tracing::info!(file = %paths.authority.display(), "clients of the local DoH and DoT must trust this authority");
    Ok(CertificateWatch::new(&paths.certificate, Arc::new(KeyFile(paths.key)))?)
}

/// The authority's key is never saved, so whoever trusts it trusts this one certificate.
fn generate(paths: &Files, addresses: &[SocketAddr]) -> Result<(), Failure> {
    let mut authority = CertificateParams::default();
    let authority_name = format!("Oblique stub {:08x}", rand::random::<u32>());
    authority.distinguished_name.push(DnType::CommonName, authority_name);
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority =
        CertifiedIssuer::self_signed(authority, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)?;

    let mut names: Vec<String> = ["localhost", "127.0.0.1", "::1"].map(String::from).into();
    for address in addresses.iter().map(SocketAddr::ip) {
        if !address.is_unspecified() && !address.is_loopback() {
            names.push(address.to_string());
        }
    }
    let mut subject = CertificateParams::new(names)?;
    subject.distinguished_name.push(DnType::CommonName, "localhost");
    subject.use_authority_key_identifier_extension = true;
    let pair = Zeroizing::new(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?);

    files::write_secret(&paths.key, Zeroizing::new(pair.serialize_pem()))?;
    files::write_public(&paths.authority, authority.pem())?;
    // This comes last, since its presence says that the others are whole.
    files::write_public(&paths.certificate, subject.signed_by(&*pair, &authority)?.pem())?;
    Ok(())
}
