//! The file that makes a machine one of the fleet.

use std::path::Path;
use std::sync::Arc;

use oblique_credentials::Blob;
use oblique_service::FileError;
use oblique_service::files::{self, Stored};
use rcgen::{CertificateParams, KeyPair};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::crypto::{self, CryptoError};
use crate::key_kind::{Kind, Purpose, signing_key};
use crate::records::View;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct MachineFile {
    #[serde(flatten)]
    pub(crate) identity: Identity,
    /// Signs the machine's records.
    pub(crate) signing_seed: Blob,
    /// Unwraps the machine's attribute keys.
    pub(crate) wrapping_seed: Blob,
}

impl Stored for MachineFile {}

impl MachineFile {
    /// `least_serial` is that of the manifest that will enrol the machine.
    pub(crate) fn generate(
        name: &str,
        authority: Blob,
        least_serial: u64,
    ) -> Result<Self, CryptoError> {
        let transport_key = Kind::Ed25519.generate()?;
        Ok(Self {
            identity: Identity { name: name.to_owned(), authority, least_serial, transport_key },
            signing_seed: crypto::random_seed()?,
            wrapping_seed: crypto::random_seed()?,
        })
    }

    pub(crate) fn read(path: &Path) -> Result<Self, FileError> {
        files::load_existing(path)
    }
}

/// The part of a machine file that the network process may have. It opens no key and signs no
/// record.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Identity {
    pub(crate) name: String,
    /// The authority's verifying key.
    pub(crate) authority: Blob,
    /// The serial of the manifest that enrolled the machine. Nothing older is believed.
    least_serial: u64,
    /// The machine's key for mutual TLS with the others.
    transport_key: Blob,
}

impl Identity {
    /// Returns an empty view that trusts this machine's authority.
    pub(crate) fn new_view(&self) -> View {
        View::new(&self.authority, &self.name, self.least_serial)
    }

    pub(crate) fn transport_pin(&self) -> Result<Blob, CryptoError> {
        let (_, public_key) = Purpose::Tls.describe(&self.transport_key)?;
        Ok(crypto::sha256(&public_key))
    }

    /// Returns a self-signed certificate. Other machines look its key up in the manifest.
    pub(crate) fn certificate(&self) -> Result<Arc<CertifiedKey>, CryptoError> {
        let key = Zeroizing::new(KeyPair::try_from(&self.transport_key[..])?);
        let certificate = CertificateParams::default().self_signed(&*key)?;
        Ok(Arc::new(CertifiedKey::new(vec![certificate.into()], signing_key(&self.transport_key)?)))
    }
}
