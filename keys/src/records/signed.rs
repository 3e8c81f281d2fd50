//! Records as they are stored. Each is signed over its name and its body.

use std::collections::BTreeMap;

use oblique_credentials::Blob;
use oblique_service::files::{self, FormatError, Stored};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::crypto::{self, CryptoError};

/// The text of records, by name.
pub type Records = BTreeMap<String, String>;

/// A record as it is stored.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Signed {
    version: u32,
    /// The machine that claims to have signed it, or `None` for the authority.
    pub(crate) signer: Option<String>,
    body: String,
    signature: Blob,
}

impl Signed {
    /// Returns the text to store under `name`.
    pub(crate) fn write(
        name: &str,
        body: &impl Serialize,
        signer: Option<&str>,
        signing_seed: &Blob,
    ) -> Result<String, CryptoError> {
        let body = serde_json::to_string(body)?;
        let signature = crypto::sign(signing_seed, signed_message(name, &body).as_bytes())?;
        let signer = signer.map(str::to_owned);
        Ok(serde_json::to_string(&Self { version: VERSION, signer, body, signature })?)
    }

    pub(crate) fn parse(text: &str) -> Result<Self, FormatError> {
        files::from_versioned_json(text.as_bytes(), VERSION)
    }

    /// Returns the body of the record `name`, if it is there and `verifying_key` signed it.
    pub(crate) fn read<T: DeserializeOwned>(
        records: &Records,
        name: &str,
        verifying_key: &Blob,
    ) -> Option<T> {
        let signed = Self::parse(records.get(name)?).ok()?;
        signed.is_signed_by(name, verifying_key).then(|| signed.unverified_body())?
    }

    pub(crate) fn is_signed_by(&self, name: &str, verifying_key: &Blob) -> bool {
        let message = signed_message(name, &self.body);
        crypto::verifies(verifying_key, message.as_bytes(), &self.signature)
    }

    pub(crate) fn unverified_body<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.body).ok()
    }

    pub(super) fn fingerprint(&self) -> String {
        crypto::fingerprint(self.body.as_bytes())
    }
}

fn signed_message(name: &str, body: &str) -> String {
    format!("oblique record v{VERSION}\0{name}\0{body}")
}

/// The file in which a machine keeps the records that it believes. It lets the machine start while
/// the store is down, and refuse a rollback after a restart.
#[derive(Deserialize, Serialize)]
pub(crate) struct StoreCopy {
    pub(crate) records: Records,
}

impl Stored for StoreCopy {}

const VERSION: u32 = 1;
