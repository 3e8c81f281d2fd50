//! Certificates and private keys from PEM files.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use oblique_service::{FileError, read_text};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;
use zeroize::Zeroizing;

/// Returns every certificate in the file. There is at least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, PemFileError> {
    parse_certificates(&read(path)?).map_err(|error| PemFileError::Pem(path.into(), error))
}

/// Returns the first private key in the file.
pub fn private_key(path: &Path) -> Result<Zeroizing<PrivateKeyDer<'static>>, PemFileError> {
    let text = Zeroizing::new(read(path)?);
    parse_private_key(&text).map_err(|error| PemFileError::Pem(path.into(), error))
}

fn read(path: &Path) -> Result<String, PemFileError> {
    read_text(path).map_err(|error| {
        // The usual error would quote the URI, and so perhaps a PIN.
        let is_uri = path.to_string_lossy().to_ascii_lowercase().contains("pkcs11:");
        if is_uri { PemFileError::TokenUri } else { error.into() }
    })
}

/// Returns every certificate in the text. There is at least one.
pub fn parse_certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let text = without_indentation(text);
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?;
    if chain.is_empty() {
        return Err(PemError::NoCertificate);
    }
    if chain.iter().any(|certificate| parse_x509_certificate(certificate).is_err()) {
        return Err(PemError::DamagedCertificate);
    }
    Ok(chain)
}

/// Returns the first private key in the text.
pub fn parse_private_key(text: &str) -> Result<Zeroizing<PrivateKeyDer<'static>>, PemError> {
    match PrivateKeyDer::from_pem_slice(without_indentation(text).as_bytes()) {
        Ok(key) => Ok(Zeroizing::new(key)),
        Err(_) if text.contains("ENCRYPTED") => Err(PemError::EncryptedKey),
        Err(pem::Error::NoItemsFound) => Err(PemError::NoPrivateKey),
        Err(error) => Err(error.into()),
    }
}

/// What a certificate says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CertificateInfo {
    /// Its DNS names, in lower case.
    pub names: Vec<String>,
    /// Its IP addresses.
    pub addresses: Vec<IpAddr>,
    /// When it becomes valid, in Unix seconds.
    pub not_before: u64,
    /// When it expires, in Unix seconds.
    pub not_after: u64,
    /// Its SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
}

impl CertificateInfo {
    /// Reads a certificate in DER.
    pub fn parse(certificate: &CertificateDer<'_>) -> Result<Self, PemError> {
        let (_, parsed) =
            parse_x509_certificate(certificate).map_err(|_| PemError::DamagedCertificate)?;
        let alternative_names =
            parsed.subject_alternative_name().map_err(|_| PemError::DamagedCertificate)?;
        let (mut names, mut addresses) = (Vec::new(), Vec::new());
        for name in alternative_names.iter().flat_map(|list| &list.value.general_names) {
            match *name {
                GeneralName::DNSName(name) => names.push(name.to_ascii_lowercase()),
                GeneralName::IPAddress(bytes) => {
                    addresses.extend(<[u8; 4]>::try_from(bytes).map(IpAddr::from));
                    addresses.extend(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
                }
                _ => {}
            }
        }
        let validity = parsed.validity();
        Ok(Self {
            names,
            addresses,
            not_before: validity.not_before.timestamp().try_into().unwrap_or(0),
            not_after: validity.not_after.timestamp().try_into().unwrap_or(0),
            public_key: parsed.public_key().raw.to_vec(),
        })
    }

    /// Returns whether the certificate has that name or address, or a wildcard that matches it.
    pub fn covers(&self, name: &str) -> bool {
        if let Ok(address) = name.parse() {
            return self.addresses.contains(&address);
        }
        let parent = name.split_once('.').map(|(_, parent)| parent);
        let is_wildcard_for_it = |own: &str| parent.is_some() && own.strip_prefix("*.") == parent;
        self.names.iter().any(|own| own == name || is_wildcard_for_it(own))
    }
}

/// Why a PEM file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum PemFileError {
    /// The file cannot be read.
    #[error(transparent)]
    File(#[from] FileError),
    /// The file's text is not what was asked for.
    #[error("{}: {}", .0.display(), .1)]
    Pem(PathBuf, PemError),
    /// A PKCS #11 URI stands where only a file will do.
    #[error("a pkcs11: URI can name only a server's private key; give a PEM file for the rest")]
    TokenUri,
}

/// Why PEM text cannot be used. No variant quotes the text, which may hold a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum PemError {
    #[error("no PEM certificate in it")]
    NoCertificate,
    #[error("a certificate in it is damaged")]
    DamagedCertificate,
    #[error("no PEM private key in it")]
    NoPrivateKey,
    #[error("the key has a passphrase; remove it")]
    EncryptedKey,
    #[error("the PEM text is cut short")]
    CutShort,
    #[error("the PEM text is damaged")]
    Damaged,
}

impl From<pem::Error> for PemError {
    fn from(error: pem::Error) -> Self {
        match error {
            pem::Error::MissingSectionEnd { .. } => Self::CutShort,
            _ => Self::Damaged,
        }
    }
}

/// PEM that was pasted from a web page or a YAML file often has spaces around its lines.
fn without_indentation(text: &str) -> Zeroizing<String> {
    Zeroizing::new(text.lines().map(str::trim).collect::<Vec<_>>().join("\n"))
}
