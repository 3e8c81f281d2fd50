//! `[tls]`: the certificates that listeners show.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oblique_service::Failure;
use oblique_service::config::ConfigPath;
use oblique_tls::{CertificateWatch, KeyFile};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};
use zeroize::Zeroizing;

/// The `[tls]` table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct TlsSettings {
    /// The PEM certificate chain, with the server's own first.
    pub certificate: Option<ConfigPath>,
    /// Its private key.
    pub key: Option<KeySetting>,
    /// How many signatures a hardware token is asked for at once.
    pub token_sessions: Option<usize>,
    /// Certificates for other names.
    pub extra: Vec<ExtraCertificate>,
}

/// A `[[tls.extra]]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExtraCertificate {
    /// The PEM certificate chain.
    pub certificate: ConfigPath,
    /// Its private key.
    pub key: KeySetting,
}

impl TlsSettings {
    /// Reads and checks the main certificate, for a daemon whose keys are all in files.
    pub fn load(&self) -> Result<Arc<CertificateWatch>, Failure> {
        load_files(self.required_certificate()?, self.required_key()?)
    }

    /// Reads and checks the certificates for other names, likewise.
    pub fn load_extras(&self) -> Result<Vec<Arc<CertificateWatch>>, Failure> {
        self.extra.iter().map(|extra| load_files(&extra.certificate, &extra.key)).collect()
    }

    /// Returns the main certificate's file, or says how to give one.
    pub fn required_certificate(&self) -> Result<&Path, Failure> {
        self.certificate.as_deref().ok_or_else(|| {
            Failure::usage("no certificate: give --domain or --certificate, or set one under [tls]")
        })
    }

    /// Returns its key, likewise.
    pub fn required_key(&self) -> Result<&KeySetting, Failure> {
        let missing = || Failure::usage("no private key: give --key, or set it under [tls]");
        self.key.as_ref().ok_or_else(missing)
    }
}

fn load_files(certificate: &Path, key: &KeySetting) -> Result<Arc<CertificateWatch>, Failure> {
    let KeySetting::File(path) = key else {
        return Err(Failure::new(
            "only the target and the proxy can use a key in a PKCS #11 token",
        ));
    };
    Ok(CertificateWatch::new(certificate, Arc::new(KeyFile(path.clone())))?)
}

/// A private key as the operator names it: by a file's path, or by a PKCS #11 URI.
#[derive(Clone, PartialEq)]
pub enum KeySetting {
    /// A PEM file.
    File(PathBuf),
    /// A key in a hardware token.
    Token {
        /// The URI, which may hold a PIN.
        uri: Zeroizing<String>,
        /// The folder that relative paths in the URI start from.
        folder: PathBuf,
    },
}

impl KeySetting {
    /// Reads a path or a URI that was written in `folder`.
    pub fn new(value: &Path, folder: &Path) -> Self {
        let is_uri = |text: &&str| {
            text.split_once(':').is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("pkcs11"))
        };
        match value.to_str().map(str::trim).filter(is_uri) {
            Some(uri) => Self::Token { uri: uri.to_owned().into(), folder: folder.to_owned() },
            None => Self::File(folder.join(value)),
        }
    }
}

impl<'de> Deserialize<'de> for KeySetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Zeroizing::new(String::deserialize(deserializer)?);
        // The empty path resolves to the config file's own folder.
        let folder = ConfigPath::deserialize(IntoDeserializer::<D::Error>::into_deserializer(""))?;
        Ok(Self::new(Path::new(text.trim()), &folder))
    }
}

impl fmt::Debug for KeySetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            Self::Token { .. } => f.write_str("pkcs11:.."),
        }
    }
}
